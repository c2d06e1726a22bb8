//! What every backend must do.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::rig::{Cgroup, Stream, cgperf, count, run, wait_until};
use crate::workload::{self, FAULTS, SLACK};

pub(crate) type Test = (&'static str, fn(&'static str));

pub(crate) const TESTS: [Test; 7] = [
    ("known_faults_reach_the_cgroup_and_its_parent_alone", known_faults_reach_the_cgroup_and_its_parent_alone),
    ("a_task_that_never_yields_is_in_every_interval", a_task_that_never_yields_is_in_every_interval),
    ("a_removed_target_is_gone_and_ends_the_run", a_removed_target_is_gone_and_ends_the_run),
    ("new_cgroups_are_found_and_a_recreated_one_is_new", new_cgroups_are_found_and_a_recreated_one_is_new),
    ("all_follows_leaf_workloads", all_follows_leaf_workloads),
    ("ctrl_c_prints_what_was_counted", ctrl_c_prints_what_was_counted),
    ("a_capture_replays_what_happened", a_capture_replays_what_happened),
];

fn assert_known_faults(row: &serde_json::Value) {
    assert!((FAULTS..FAULTS + SLACK).contains(&count(row, "page-faults")), "{row}");
}

fn known_faults_reach_the_cgroup_and_its_parent_alone(backend: &str) {
    let (top, elsewhere) = (Cgroup::new(), Cgroup::new());
    let (worker, idle) = (top.child("worker"), top.child("idle"));
    let both = r#""$0" --job faults+faults "$1" & "$0" --job faults "$2"; wait"#;
    let mut stat =
        cgperf(&format!("stat {worker} {top} {idle} -e task-clock,{{page-faults,cs}} --backend {backend} --"));
    let (rows, _) = run(
        stat.args(["sh", "-c", both]).arg(std::env::current_exe().unwrap()).args([elsewhere.dir(), worker.dir()]),
        0,
    );
    assert_eq!(rows.iter().map(|row| row["status"].as_str().unwrap()).collect::<Vec<_>>(), ["ok", "ok", "idle"]);
    assert_eq!((&rows[0]["source"], &rows[0]["running_ratio"]), (&backend.into(), &1.0.into()));
    assert_known_faults(&rows[0]);
    assert_eq!(count(&rows[0], "page-faults"), count(&rows[1], "page-faults"));
    assert_eq!((count(&rows[2], "task-clock"), rows[2]["cpi"].is_null()), (0, true));
}

/// Starts `command` with a `-- COMMAND` that sleeps, and returns once that runs, which is after counting has begun.
fn start_counting(command: &mut std::process::Command) -> Stream {
    let dir = tempfile::tempdir().unwrap();
    let started = dir.path().join("started");
    let stat = Stream::start(command.args(["--", "sh", "-c", r#"touch "$0"; exec sleep 600"#]).arg(&started));
    wait_until("counting has begun", || started.exists());
    stat
}

fn interrupt(stat: Stream) -> Vec<serde_json::Value> {
    kill_process(Pid::from_child(&stat.process.0), Signal::TERM).unwrap();
    stat.finish_with(ExitStatus::from_raw(libc::SIGTERM))
}

/// How much CPU the task gets is up to the machine, so the scheduler's own account of it is the known answer.
fn a_task_that_never_yields_is_in_every_interval(backend: &str) {
    let cgroup = Cgroup::new();
    let spinner = cgroup.start("spin");
    let launched = Instant::now();
    let stat = start_counting(&mut cgperf(&format!("stat {cgroup} -e task-clock -I 300ms --backend {backend}")));
    let before = spinner.cpu_time();
    let mut used = Duration::ZERO;
    wait_until("the task has run for a second", || {
        // Waking more often could take the task off its CPU, which is what must not be needed.
        std::thread::sleep(Duration::from_millis(400));
        used = spinner.cpu_time() - before;
        used >= Duration::from_secs(1)
    });
    let rows = interrupt(stat);

    let counted = Duration::from_nanos(rows.iter().map(|row| count(row, "task-clock")).sum());
    // `used` lies within the counted time, but each of its two ends is only exact to a few ticks.
    assert!(counted >= used - Duration::from_millis(50), "counted {counted:?} of {used:?}: {rows:?}");
    assert!(counted <= launched.elapsed(), "counted {counted:?} of one thread in {:?}", launched.elapsed());
    for row in rows.iter().filter(|row| row["elapsed_s"].as_f64() > Some(0.2)) {
        let cpus = count(row, "task-clock") as f64 / 1e9 / row["elapsed_s"].as_f64().unwrap();
        // Time that is credited late leaves one interval empty, and gives another more than one thread can use.
        let is_sound = row["status"] == "ok" || row["notes"][0]["code"] == "switch_missed";
        assert!(is_sound && cpus > 0.0 && cpus < 1.25, "{row}");
    }
}

fn a_removed_target_is_gone_and_ends_the_run(backend: &str) {
    let cgroup = Cgroup::new();
    let stat = Stream::start(&mut cgperf(&format!("stat {cgroup} -e page-faults -I 100ms --backend {backend}")));
    stat.until(|row| row["status"] == "idle");
    workload::command(Some(&cgroup), "faults").status().unwrap();
    drop(cgroup);
    let rows = stat.finish();
    assert_eq!(rows.last().unwrap()["status"], "gone");
    let faults: u64 = rows.iter().map(|row| count(row, "page-faults")).sum();
    assert!((FAULTS..FAULTS + SLACK).contains(&faults), "{rows:?}");
}

fn new_cgroups_are_found_and_a_recreated_one_is_new(backend: &str) {
    let top = Cgroup::new();
    let stat = Stream::start(&mut cgperf(&format!("stat --under {top} -e page-faults -I 100ms --backend {backend}")));
    let first = top.child("job");
    stat.until(|row| first.owns(row));
    drop(first);
    let second = top.child("job");
    let _grandchild = second.child("inner");
    stat.until(|row| row["status"] == "gone");
    stat.until(|row| row["status"] == "idle");
    workload::command(Some(&second), "faults").status().unwrap();
    let mut faults = 0;
    stat.until(|row| {
        assert!(second.owns(row), "{row}");
        faults += count(row, "page-faults");
        faults >= FAULTS
    });
    assert!(faults < FAULTS + SLACK, "{faults}");
}

fn all_follows_leaf_workloads(backend: &str) {
    let top = Cgroup::new();
    let stat = Stream::start(&mut cgperf(&format!("stat --all -e task-clock -I 100ms --backend {backend}")));
    let kubepods = top.child("kubepods");
    let pod = kubepods.child(format!("pod{:032x}", std::process::id()));
    assert_eq!(stat.until(|row| pod.owns(row))["kind"], "kubernetes");
    let container = pod.child("c".repeat(64));
    stat.until(|row| pod.owns(row) && row["status"] == "gone");
    let _ticker = container.start("tick");
    stat.until(|row| {
        assert!(!pod.owns(row), "the pod is counted beside its container");
        container.owns(row) && row["status"] == "ok"
    });
}

fn ctrl_c_prints_what_was_counted(backend: &str) {
    let cgroup = Cgroup::new();
    let stat = start_counting(&mut cgperf(&format!("stat {cgroup} -e page-faults --backend {backend}")));
    workload::command(Some(&cgroup), "faults").status().unwrap();
    let rows = interrupt(stat);
    assert_eq!(rows.len(), 1);
    assert_known_faults(&rows[0]);
}

fn a_capture_replays_what_happened(backend: &str) {
    let top = Cgroup::new();
    let (worker, idle, brief) = (top.child("a"), top.child("b"), top.child("c"));
    let dir = tempfile::tempdir().unwrap();
    let root = dir.path().join("root");
    let capture = Stream::start(&mut cgperf(&format!(
        "capture {} --under {top} -e page-faults -d 1h -I 50ms --backend {backend}",
        root.display()
    )));
    let recorded =
        || std::fs::read_to_string(dir.path().join(".root.cgperf-unfinished/counters.jsonl")).unwrap_or_default();
    wait_until("the recording has begun", || !recorded().is_empty());
    workload::command(Some(&worker), "faults").status().unwrap();
    drop(brief);
    wait_until("the removal is recorded", || recorded().contains("gone"));
    kill_process(Pid::from_child(&capture.process.0), Signal::TERM).unwrap();
    capture.finish();

    let (rows, _) = run(&mut cgperf(&format!("--root {} stat --under {top}", root.display())), 0);
    assert_eq!(rows.iter().map(|row| row["status"].as_str().unwrap()).collect::<Vec<_>>(), ["ok", "idle", "gone"]);
    assert!(rows[0]["source"] == "replay" && idle.owns(&rows[1]));
    assert_known_faults(&rows[0]);
}
