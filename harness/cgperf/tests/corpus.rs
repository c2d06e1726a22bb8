//! Public dumps of real hosts, read from the folder in `CGPERF_HOST_CORPUS`. They are not ours to ship.

mod needs;

use std::path::Path;

use libtest_mimic::Arguments;
use needs::Needs;
use serde_json::{Value, json};

/// For each known dump, JSON pointers into its `hugepages` report and what they must give.
fn known(name: &str) -> Vec<(&'static str, Value)> {
    match name {
        "x86-openshift-1g-default" => {
            vec![("/pools/0/total", json!(128)), ("/pools/0/available", Value::Null), ("/pools/1/total", json!(0))]
        }
        "x86-rhel7-2m-pool" => vec![("/pools/0/total", json!(4096)), ("/nodes/1/pools/0/total", json!(2048))],
        "x86-8node-global-pool-only" => vec![
            ("/pools/0/total", json!(513)),
            ("/nodes/0/pools/0/total", json!(65)),
            ("/nodes/7/pools/0/total", json!(64)),
        ],
        "x86-memoryless-nodes" => {
            vec![("/nodes/10/id", json!(10)), ("/nodes/1/memory_bytes", json!(0)), ("/nodes/1/cpus", json!([2, 3]))]
        }
        "x86-cpuless-nodes" => {
            vec![("/nodes/4/cpus", json!([])), ("/nodes/4/memory_bytes", json!(130_023_424u64 << 10))]
        }
        "x86-offline-node0" => vec![("/nodes/0/id", json!(1)), ("/nodes/0/cpus", json!([5, 7, 9, 11, 13, 15, 17, 19]))],
        "x86-k8s-vm-cgroup1" => vec![("/nodes", json!([])), ("/pools/0/size_bytes", json!(2 << 20))],
        "arm64-kunpeng920" => {
            vec![("/pools/0/size_bytes", json!(64 << 10)), ("/nodes/3/pools/2/size_bytes", json!(32 << 20))]
        }
        "ppc64le-power9-gpu" => {
            vec![("/nodes/1/id", json!(8)), ("/nodes/7/id", json!(255)), ("/nodes/1/cpus/15", json!(103))]
        }
        "s390x-no-numa" => vec![("/nodes", json!([])), ("/pools/0/size_bytes", json!(1 << 20))],
        _ => Vec::new(),
    }
}

fn check(root: &Path, name: &str) {
    let run = |args: &str| {
        let output = assert_cmd::cargo::cargo_bin_cmd!("cgperf")
            .args(args.split(' '))
            .args(["--format", "json", "--root"])
            .arg(root)
            .output()
            .unwrap();
        (output.status.success(), serde_json::from_slice::<Value>(&output.stdout).unwrap())
    };
    let (succeeded, report) = run("hugepages --cgroups");
    assert!(succeeded, "{report}");
    for (pointer, expected) in known(name) {
        assert_eq!(report.pointer(pointer), Some(&expected), "{pointer}");
    }
    let nodes = report["nodes"].as_array().unwrap();
    match run("topology --node-name n1") {
        (true, topology) => assert_eq!(topology["zones"].as_array().unwrap().len(), nodes.len()),
        (false, error) => assert!(
            error["error"]["message"].as_str().unwrap().contains("is missing")
                && (nodes.is_empty() || known(name).is_empty()),
            "{error}"
        ),
    }
    let (succeeded, doctor) = run("doctor");
    assert!(succeeded && doctor["live"] == false, "{doctor}");
    assert_eq!(doctor["checks"][0]["status"] == "unknown", !root.join("proc/sys/kernel/perf_event_paranoid").exists());
}

fn main() {
    let arguments = Arguments::from_args();
    let mut host = Needs::new(&arguments);
    let mut trials = Vec::new();
    let corpus = std::env::var_os("CGPERF_HOST_CORPUS").filter(|corpus| !corpus.is_empty());
    for entry in corpus.iter().flat_map(|corpus| std::fs::read_dir(corpus).unwrap()) {
        let root = entry.unwrap().path();
        if root.join("sys").is_dir() {
            let name = root.file_name().unwrap().to_string_lossy().into_owned();
            trials.push(host.trial(name.clone(), &[], move || check(&root, &name)));
        }
    }
    if trials.is_empty() {
        trials.push(host.trial("corpus".into(), &["host-corpus"], || panic!("CGPERF_HOST_CORPUS holds no dump")));
    }
    libtest_mimic::run(&arguments, trials).exit();
}
