//! Hugepages by workload, against the kernel's accounting, and containers whose work cannot be seen.

use std::fs;
use std::os::fd::AsRawFd;

use rustix::fs::MemfdFlags;
use serde_json::{Value, json};

use crate::rig::{Cgroup, cgperf, program, run, through, wait_until};
use crate::scale::Test;
use crate::workload::SEGMENT_BYTES;

pub(crate) const TESTS: [Test; 3] = [
    ("hugepages::a_shared_segment_counts_as_the_kernel_charges_it", &["lab"], a_shared_segment_counts_once),
    ("hugepages::hidden_processes_have_unknown_use", &["root", "util-linux", "cgroup-perf"], hidden_processes),
    ("hugepages::a_sandboxed_container_is_not_idle", &["cgroup-perf"], a_sandboxed_container_is_not_idle),
];

const PAGE: u64 = 2 << 20;

/// A container's id that no other test has.
fn container_id(number: u32) -> String {
    format!("{:032x}{number:032x}", std::process::id())
}

fn row_of(cgroup: &Cgroup, launcher: &[&str]) -> Option<Value> {
    let (report, _) = run(&mut through(launcher, &program(), "hugepages --cgroups"), 0);
    report[0]["cgroups"].as_array()?.iter().find(|row| cgroup.owns(row)).cloned()
}

/// The container has no hugetlb controller, so its processes are summed. Its parent has, which gives the right answer.
fn a_shared_segment_counts_once() {
    // Each process touches a range of pages: the same, apart, overlapping, and one inside another.
    for ranges in [["0:4", "0:4", "0:4"], ["0:2", "2:4", "4:6"], ["0:4", "3:7", "6:9"], ["0:8", "1:2", "7:8"]] {
        let parent = Cgroup::new();
        fs::write(parent.dir().join("hugetlb.2MB.max"), "40M").unwrap();
        let container = parent.child(container_id(1));
        let segment = rustix::fs::memfd_create("segment", MemfdFlags::HUGETLB | MemfdFlags::CLOEXEC).unwrap();
        rustix::fs::ftruncate(&segment, SEGMENT_BYTES as u64).unwrap();
        let path = format!("/proc/{}/fd/{}", std::process::id(), segment.as_raw_fd());
        let _processes = ranges.map(|range| {
            let process = container.start(&format!("touch-segment={path}:{range}+sleep"));
            let name = format!("/proc/{}/comm", process.0.id());
            wait_until("it has touched its pages", || fs::read_to_string(&name).unwrap() == "touched\n");
            process
        });
        let charged: u64 =
            fs::read_to_string(parent.dir().join("hugetlb.2MB.current")).unwrap().trim().parse().unwrap();
        assert!(charged >= 4 * PAGE);

        let row = row_of(&container, &[]).unwrap();
        let pool = row["pools"].as_array().unwrap().iter().find(|pool| pool["size_bytes"] == PAGE).unwrap();
        assert_eq!(
            json!([row["source"], pool["usage_bytes"], pool["effective_limit_bytes"], pool["effective_limit_cgroup"]]),
            json!(["process", charged, 40 << 20, parent.to_string()]),
            "{ranges:?}"
        );
    }
}

fn hidden_processes() {
    let parent = Cgroup::new();
    let container = parent.child(container_id(2));
    let _process = container.start("sleep");
    assert!(row_of(&container, &[]).is_none_or(|row| row["source"] == "process"));

    // Root sees through hidepid by its right to trace, and by its group.
    let hide = r#"mount -t proc -o hidepid=2 proc /proc &&
        exec setpriv --regid 65534 --clear-groups --bounding-set -sys_ptrace "$0" "$@""#;
    let hidepid = ["unshare", "--mount", "--propagation", "private", "sh", "-c", hide];
    for launcher in [&hidepid[..], &["unshare", "--pid", "--fork", "--mount-proc"]] {
        let row = row_of(&container, launcher).unwrap_or_else(|| panic!("left out as using nothing: {launcher:?}"));
        assert_eq!(json!([row["source"], row["transparent_bytes"]]), json!([null, null]), "{launcher:?}");
    }
}

fn a_sandboxed_container_is_not_idle() {
    let top = Cgroup::new();
    let pods = top.child("kubepods");
    let pod = pods.child(format!("pod{:032x}", std::process::id()));
    let [sandbox, sandboxed, asleep] = [3, 4, 5].map(|number| pod.child(container_id(number)));
    let _processes = [sandbox.start("tick"), asleep.start("sleep")];
    let (rows, _) = run(&mut cgperf(&format!("stat --under {pod} -e task-clock -I 300ms -d 900ms")), 0);
    let rows_of = |cgroup: &Cgroup| rows.iter().filter(|row| cgroup.owns(row)).collect::<Vec<_>>();

    assert!(!rows_of(&sandboxed).is_empty());
    for row in rows_of(&sandboxed) {
        assert!(row["status"] != "idle" && row["complete"] == false && row.to_string().contains("sandboxed"), "{row}");
    }
    assert!(rows_of(&asleep).iter().all(|row| !row.to_string().contains("sandboxed")), "{rows:?}");
    assert_eq!(rows_of(&asleep).last().unwrap()["status"], "idle");
}
