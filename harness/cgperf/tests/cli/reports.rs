//! `cgperf report` on a folder of synthetic reports, laid out as `record` does.

use std::fs;
use std::path::Path;

use assert_cmd::Command;
use predicates::str::contains;
use serde_json::{Value, json};

use crate::root::{Root, cgperf, column, lines};

/// 2026-01-01, at midnight UTC.
const NEW_YEAR: f64 = 1_767_225_600.0;

/// A whole life of 100 s on one host, using `used` of 4 CPUs.
fn part(job: u32, host: &str, used: f64) -> Value {
    json!({"schema": 1, "kind": "slurm", "id": job.to_string(), "name": "solver", "user": "alice", "title": format!("job:{job}"),
        "hosts": [host], "started": NEW_YEAR, "elapsed_s": 100.0, "complete": true,
        "cpu": {"used": used, "allocated": 4.0, "user_s": used * 100.0, "system_s": 0.0, "is_reserved": true},
        "memory": {"peak_bytes": 1000, "peak_is_exact": true, "limit_bytes": 8000, "oom_kills": 0},
        "life": {"id": format!("{host}/{job}"), "from_birth": true, "has_ended": true}, "job": {"nodes": host},
        "timelines": [{"host": host, "started": NEW_YEAR, "end_s": [100.0], "cpus": [used], "cpi": [null], "memory_bytes": [1000]}]})
}

/// `value` with these fields set, each named by a JSON pointer.
fn with(mut value: Value, changes: Value) -> Value {
    for (pointer, new) in changes.as_object().unwrap() {
        *pointer.split('/').fold(&mut value, |value, key| &mut value[key]) = new.clone();
    }
    value
}

fn save_as(root: &Root, uid: u32, folder: &str, report: &Value) -> String {
    let path = format!("{uid}/{folder}/{}+{}.json", report["hosts"][0].as_str().unwrap(), report["started"]);
    root.file(&path, report.to_string());
    path
}

fn save(root: &Root, report: &Value) -> String {
    save_as(root, 1000, &format!("job+{}+", report["id"].as_str().unwrap()), report)
}

fn report(root: &Root, args: &str) -> Command {
    let mut command = cgperf(Path::new("/"), &format!("report {args}"));
    command.current_dir(root.path("")).env("TZ", "UTC0");
    command
}

fn runs(root: &Root, args: &str) -> Vec<Value> {
    lines(&report(root, &format!("--from . --format json {args}")).assert().success())
}

fn codes(report: &Value) -> Value {
    column(report["notes"].as_array().unwrap(), "code")
}

fn counted(report: Value, cycles: u64, instructions: u64, misses: u64) -> Value {
    let (cpi, rate) = (cycles as f64 / instructions as f64, misses as f64 * 1000.0 / instructions as f64);
    let counts = json!({"cycles": cycles, "instructions": instructions});
    with(
        report,
        json!({"counts": counts, "cpi": cpi, "metrics": {"cpi": cpi, "l2_mpki": rate}, "metric_bases/l2_mpki": instructions}),
    )
}

#[test]
fn hosts_merge_by_their_raw_counts() {
    let root = Root::new();
    let memory = |peak: u64, huge: f64| json!({"job/nodes": "n[1-2]", "memory/peak_bytes": peak, "memory/working_bytes": peak, "memory/huge_share": huge});
    let files = [
        save(&root, &with(counted(part(7, "n1", 4.0), 9000, 9000, 9), memory(3000, 1.0))),
        save(&root, &with(counted(part(7, "n2", 1.0), 5000, 1000, 41), memory(1000, 0.0))),
    ];
    let [job] = &runs(&root, "job:7")[..] else { panic!() };
    // The means of the hosts' ratios would be 3, 21 and 0.5.
    assert_eq!([&job["cpi"], &job["metrics"]["l2_mpki"], &job["memory"]["huge_share"]], [1.4, 5.0, 0.75]);
    assert_eq!(job["counts"], json!({"cycles": 14000, "instructions": 10000}));
    assert_eq!([&job["cpu"]["used"], &job["cpu"]["allocated"], &job["cpu"]["user_s"]], [5.0, 8.0, 500.0]);
    assert!(
        job["hosts"] == json!(["n1", "n2"]) && job["complete"] == true && job["memory"]["peak_bytes"] == 3000,
        "{job}"
    );
    assert!(job["imbalance"] == 0.375 && job["findings"][0]["id"] == "imbalance", "{job}");
    insta::assert_snapshot!(String::from_utf8_lossy(&report(&root, "--from . job:7").output().unwrap().stdout));

    // Files merge likewise, a copy counts once, and a merged report stays as it is.
    let named = format!("--format json {} {} {}", files[0], files[1], files[1]);
    assert_eq!(lines(&report(&root, &named).assert().success()), std::slice::from_ref(job));
    root.file("merged.json", job.to_string());
    assert_eq!(lines(&report(&root, "--format json merged.json").assert().success()), std::slice::from_ref(job));
}

#[test]
fn one_idle_node_of_many_is_no_reason_for_fewer_cpus_on_each() {
    let root = Root::new();
    let idle = json!({"findings": [{"id": "idle-cpus", "advice": "Ask for -c1"}]});
    for number in 1..=12 {
        let host =
            with(part(7, &format!("n{number}"), if number == 9 { 0.0 } else { 4.0 }), json!({"job/nodes": "n[1-12]"}));
        save(&root, &if number == 9 { with(host, idle.clone()) } else { host });
    }
    let findings = runs(&root, "job:7")[0]["findings"].as_array().unwrap().clone();
    assert_eq!(column(&findings, "summary"), json!(["it left 1 of its 12 nodes idle: n9"]));
    assert!(findings[0]["advice"].as_str().unwrap().starts_with("Ask for 11 nodes"));
}

#[test]
fn a_host_that_is_missing_or_uncounted_is_never_taken_for_nothing() {
    let root = Root::new();
    let nodes = json!({"job/nodes": "n[08-10]"});
    save(&root, &with(counted(part(7, "n08.cluster", 4.0), 10, 10, 0), nodes.clone()));
    save(&root, &with(with(part(7, "n10.cluster", 4.0), nodes), json!({"memory/oom_kills": null})));
    let job = runs(&root, "job:7").remove(0);
    assert!(
        job["complete"] == false && job["missing_hosts"] == json!(["n09"]) && codes(&job) == json!(["host_missing"]),
        "{job}"
    );
    assert!(job["cpi"].is_null() && job["counts"]["cycles"].is_null() && job["memory"]["oom_kills"].is_null(), "{job}");

    save(&root, &with(part(8, "n1", 4.0), json!({"job/nodes": "n[1-99999999999]", "job/node_count": 2})));
    report(&root, "--from . job:8").assert().success().stdout(contains("no report from 1 of its 2 nodes:"));
    save(&root, &with(part(9, "n1", 4.0), json!({"job/nodes": null})));
    assert_eq!(codes(&runs(&root, "job:9")[0]), json!(["nodes_unknown"]));
}

#[test]
fn a_node_counts_for_the_whole_job_although_its_cgroup_comes_and_goes() {
    let root = Root::new();
    save(&root, &with(part(7, "n1", 4.0), json!({"job/nodes": "n[1-2]"})));
    for (start, life) in [(10.0, "a"), (60.0, "b")] {
        let step = json!({"job/nodes": "n[1-2]", "started": NEW_YEAR + start, "elapsed_s": 25.0, "life/id": life});
        save(&root, &with(part(7, "n2", 4.0), step));
    }
    let [job] = &runs(&root, "job:7")[..] else { panic!() };
    assert_eq!(column(job["per_host"].as_array().unwrap(), "cpus_used"), json!([4.0, 2.0]));
    assert!(job["complete"] == true && job["cpu"]["allocated"] == 8.0 && job["elapsed_s"] == 100.0, "{job}");
}

#[test]
fn a_clock_that_differs_makes_a_job_no_longer() {
    let merged = |skew_s: f64, elapsed_s: f64| {
        let (root, start) = (Root::new(), NEW_YEAR + skew_s);
        let mut skewed =
            with(part(7, "n2", 4.0), json!({"job/nodes": "n[1-2]", "started": start, "elapsed_s": elapsed_s}));
        skewed["timelines"][0]["started"] = json!(start);
        save(&root, &with(part(7, "n1", 4.0), json!({"job/nodes": "n[1-2]"})));
        save(&root, &skewed);
        let [job] = runs(&root, "job:7").try_into().unwrap();
        job
    };
    for skew_s in [200.0, -200.0, 50.0, 3.0] {
        let job = merged(skew_s, 100.0);
        assert_eq!(
            json!([job["elapsed_s"], job["cpu"]["used"], job["complete"], job["findings"]]),
            json!([100.0, 8.0, true, []])
        );
        assert_eq!(column(job["timelines"].as_array().unwrap(), "started"), json!([NEW_YEAR, NEW_YEAR]));
        assert_eq!(codes(&job), if skew_s == 3.0 { json!([]) } else { json!(["clocks_differ"]) });
    }
    // A shorter part may have come after the other.
    let job = merged(200.0, 50.0);
    assert_eq!(json!([job["elapsed_s"], job["complete"], codes(&job)]), json!([100.0, false, ["clocks_differ"]]));
}

/// A part of one cgroup's life, at 2 CPUs and 10 cycles a second. The times are when the kernel's figures start, when
/// counting starts, and when both end.
fn seen(root: &Root, [start, counted_from, end]: [f64; 3], life: Value) {
    let cycles = ((end - counted_from) * 10.0) as u64;
    let times =
        json!({"started": NEW_YEAR + start, "elapsed_s": end - start, "cpu/user_s": 2.0 * (end - start), "life": life});
    let mut report = with(counted(part(7, "n1", 2.0), cycles, cycles, 0), times);
    report["timelines"][0]["started"] = json!(NEW_YEAR + counted_from);
    root.file(&format!("0/job+7+/n1+{counted_from}+{end}.json"), report.to_string());
}

#[test]
fn work_that_two_recorders_saw_counts_once() {
    let life = |from_birth, has_ended| json!({"id": "a", "from_birth": from_birth, "has_ended": has_ended});
    let (whole, head, tail) = (life(true, true), life(true, false), life(false, true));
    let unknown = json!({"id": null, "from_birth": true, "has_ended": true});
    // Expected: the job's time, its CPU time, its cycles, and whether it is complete.
    for (first, second, expected) in [
        (([0.0, 0.0, 100.0], &whole), ([0.5, 0.5, 100.0], &whole), json!([100.0, 200.0, 1000, true])),
        (([0.0, 0.0, 100.0], &unknown), ([0.5, 0.5, 100.0], &unknown), json!([100.0, 200.0, 1000, true])),
        (([0.0, 0.0, 80.0], &head), ([0.5, 0.5, 100.5], &whole), json!([100.0, 200.0, 1000, true])),
        (([0.0, 0.0, 100.0], &whole), ([0.0, 40.0, 100.0], &tail), json!([100.0, 200.0, 1000, true])),
        // Neither saw all of it.
        (([0.0, 0.0, 70.0], &head), ([40.0, 40.0, 100.0], &tail), json!([100.0, 140.0, 700, false])),
        // A restart, without and with the kernel's totals since the start.
        (([0.0, 0.0, 30.0], &head), ([40.0, 40.0, 100.0], &tail), json!([100.0, 180.0, 900, false])),
        (([0.0, 0.0, 30.0], &head), ([0.0, 40.0, 100.0], &tail), json!([100.0, 200.0, 900, false])),
    ] {
        let root = Root::new();
        seen(&root, first.0, first.1.clone());
        seen(&root, second.0, second.1.clone());
        let [job] = runs(&root, "job:7").try_into().unwrap();
        assert_eq!(json!([job["elapsed_s"], job["cpu"]["user_s"], job["counts"]["cycles"], job["complete"]]), expected);
        assert!(job["cpu"]["used"] == 2.0 && job["life"]["has_ended"] == true, "{job}");
    }
}

#[test]
fn a_number_that_comes_again_is_another_run() {
    let root = Root::new();
    for (start, restarts, life) in [(0.0, 0, "a"), (101.0, 0, "b"), (150.0, 1, "c")] {
        for host in ["n1", "n2"] {
            let run = json!({"started": NEW_YEAR + start, "life/id": format!("{host}{life}"), "job": {"nodes": "n[1-2]", "restarts": restarts}});
            save(&root, &with(part(7, host, 1.0), run));
        }
    }
    let found = runs(&root, "job:7");
    assert_eq!(column(&found, "hosts"), json!([["n1", "n2"], ["n1", "n2"], ["n1", "n2"]]));
    assert_eq!(column(&found, "elapsed_s"), json!([100.0, 100.0, 100.0]));
    assert_eq!(found[0]["warnings"][0]["code"], "several_runs");
    assert_eq!(runs(&root, "job:7 --until 2026-01-01T00:01:00").len(), 1);
}

#[test]
fn the_list_has_the_most_wasteful_first_and_can_be_narrowed() {
    let root = Root::new();
    for (job, used) in [(1, 4.0), (2, 0.5), (3, 2.0)] {
        save(&root, &part(job, "n1", used));
    }
    let bobs = json!({"user": "bob", "name": "=a very long name, \u{1b}[31min red", "started": NEW_YEAR + 86400.0, "elapsed_s": 90000.0});
    save_as(&root, 1001, "job+4+", &with(part(4, "n1", 3.0), bobs));
    let container = json!({"kind": "podman", "title": "container:web", "cpu/is_reserved": false, "job": null});
    save_as(&root, 0, "container+5+web", &with(part(5, "n1", 0.1), container));
    let ids = |args| column(&runs(&root, args), "id");
    assert_eq!(ids(""), json!(["4", "2", "3", "1", "5"]));
    assert_eq!(
        [ids("-n 1"), ids("--user 1001"), ids("--since 2026-01-02")],
        [json!(["4"]), json!(["4"]), json!(["4"])]
    );
    assert_eq!([ids("--user root"), ids("container:web"), ids("--since 1s")], [json!(["5"]), json!(["5"]), json!([])]);
    assert_eq!([ids("--since 2026-01-02 --until 2026-01-02"), ids("--since today")], [json!(["4"]), json!([])]);
    insta::assert_snapshot!(String::from_utf8_lossy(&report(&root, "--from .").output().unwrap().stdout));
    report(&root, "--from . --format csv").assert().success().stdout(contains("\"'=a very long name"));
}

#[test]
fn an_arrays_tasks_go_by_either_name() {
    let root = Root::new();
    for (job, task) in [(7, "6_1"), (6, "6_10"), (61, "60_1")] {
        save_as(
            &root,
            1000,
            &format!("job+{job}+{task}"),
            &with(part(job, "n1", 1.0), json!({"job/array_task": task})),
        );
    }
    // This host never saw the job's environment.
    save(&root, &with(part(7, "n2", 1.0), json!({"job": {}})));
    assert_eq!(column(&runs(&root, "job:6_1"), "hosts"), json!([["n1", "n2"]]));
    assert_eq!(column(&runs(&root, "job:6_*"), "id"), json!(["7", "6"]));
    assert_eq!(column(&runs(&root, "job:6"), "id"), json!(["7", "6"]));
    assert_eq!(
        [column(&runs(&root, "job:6_10"), "id"), column(&runs(&root, "job:7"), "id")],
        [json!(["6"]), json!(["7"])]
    );
    report(&root, "--from . job:6").assert().success().stderr("").stdout(contains("IDLE CPU TIME"));
}

#[test]
fn a_heterogeneous_jobs_number_means_all_its_components() {
    let root = Root::new();
    for (job, alias) in [(2, "2%2B0"), (3, "2%2B1"), (21, "20%2B1")] {
        save_as(&root, 1000, &format!("job+{job}+{alias}"), &part(job, "n1", f64::from(job)));
    }
    let ids = |target| column(&runs(&root, target), "id");
    assert_eq!([ids("job:2"), ids("job:2+1"), ids("job:3")], [json!(["2", "3"]), json!(["3"]), json!(["3"])]);
}

#[test]
fn damage_spoils_only_its_own_job_and_is_told() {
    let root = Root::new();
    let whole = save(&root, &part(7, "n1", 1.0));
    save(&root, &part(8, "n1", 1.0));
    root.file("1000/job+7+/n2.json", &fs::read(root.path(&whole)).unwrap()[..50])
        .file("1000/job+8+/.n2.json.unfinished", "{");
    rustix::fs::mkfifoat(rustix::fs::CWD, root.path("1000/job+7+/pipe.json"), 0o600.into()).unwrap();
    std::os::unix::fs::symlink(root.path(&whole), root.path("1000/job+7+/link.json")).unwrap();
    let found = runs(&root, "");
    assert_eq!([column(&found, "id"), column(&found, "complete")], [json!(["7", "8"]), json!([false, true])]);
    assert_eq!((codes(&found[0]), found[0]["warnings"].as_array().unwrap().len()), (json!(["part_unreadable"]), 3));
}

#[test]
fn mistakes_get_their_fix() {
    let root = Root::new();
    let file = save(&root, &part(7, "n1", 1.0));
    for (args, code, fix) in [
        ("--from . job:8", 1, "holds no such report"),
        ("--from . job:7.0", 2, "use job:7"),
        ("--from . 7", 2, "use job:N"),
        ("--from . job:../..", 2, "whole job"),
        ("--from nowhere", 1, "the directory that `cgperf record` writes"),
        ("--from 1000 job:7", 1, "no recorder has written"),
        ("--from . job:solver", 2, "goes by its number"),
        ("--from . --html job:7", 2, "--html FILE TARGET"),
        ("job:7", 1, "--from DIR TARGET"),
        (".", 1, "--from DIR"),
        ("--from . --since 2026-02-30", 2, "an age such as 7d"),
        ("--from . --since 1d --until 2d", 2, "swap them"),
        ("--from . --user no-such-user", 1, "id -u"),
        (&format!("--html {file} {file}"), 2, "is not a web page"),
    ] {
        report(&root, args).assert().code(code).stderr(contains(fix));
    }
    assert_eq!(runs(&root, "job:7").len(), 1);
}

#[test]
fn a_page_keeps_names_as_text() {
    let root = Root::new();
    let name = "</title><script>alert(1)</script>";
    save(
        &root,
        &with(part(7, "n1", 1.0), json!({"name": name, "user": name, "notes": [{"code": "x", "message": name}]})),
    );
    for _ in 0..2 {
        report(&root, "--from . job:7 --html page.html").assert().success();
    }
    let page = fs::read_to_string(root.path("page.html")).unwrap();
    assert!(!page.contains("<script") && page.contains("&lt;script&gt;") && page.contains("M0.0 750H1000.0"), "{page}");
}
