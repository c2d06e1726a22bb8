//! Cgroups that are born, joined, nested and removed while they are counted, and the accidents of a long run.

use std::io::{Read, Write};
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::rig::{Cgroup, Process, Stream, cgperf, count, program, run, through, wait_until};
use crate::scale::Test;
use crate::workload::{self, FAULTS, SLACK};

pub(crate) const TESTS: [Test; 10] = [
    (
        "a_task_with_counters_of_its_own_adds_no_cpu_time",
        &["cgroup-perf", "perf", "util-linux"],
        counted_task_adds_no_cpu_time,
    ),
    ("a_clock_that_an_earlier_count_left_running_adds_nothing", &[], a_clock_left_running_adds_nothing),
    ("bpf_counts_what_came_and_went_while_it_was_stopped", &["bpf"], bpf_counts_what_came_and_went_while_stopped),
    ("perf_says_what_it_missed_while_it_was_stopped", &["cgroup-perf"], perf_says_what_it_missed_while_stopped),
    ("bpf_marks_only_the_cgroups_between_which_a_task_moved_unseen", &["bpf"], bpf_marks_only_a_moved_tasks_cgroups),
    ("bpf_enlarges_a_log_that_overflows", &["bpf"], bpf_enlarges_a_log_that_overflows),
    ("a_cgroup_without_descriptors_is_tried_again", &[], a_cgroup_without_descriptors_is_tried_again),
    ("cpus_that_sysfs_hides_are_counted", &["root", "util-linux"], cpus_that_sysfs_hides_are_counted),
    ("a_signal_ends_stat_while_its_reader_stalls", &[], a_signal_ends_stat_while_its_reader_stalls),
    ("a_capture_is_whole_or_absent", &["root", "util-linux"], a_capture_is_whole_or_absent),
];

pub(crate) const BACKEND_TESTS: [crate::backends::Test; 2] = [
    ("a_joining_task_brings_no_earlier_work_along", a_joining_task_brings_no_earlier_work_along),
    ("a_job_keeps_its_own_work_beside_a_container_inside_it", a_job_keeps_its_own_work_beside_a_container_inside_it),
];

fn a_joining_task_brings_no_earlier_work_along(backend: &str) {
    let (joined, left) = (Cgroup::new(), Cgroup::new());
    let stat = Stream::start(&mut cgperf(&format!("stat {joined} {left} -e page-faults -I 100ms --backend {backend}")));
    stat.until(|row| left.owns(row));
    // The faults before each move are made in one turn on the CPU with the move itself.
    let job = format!("faults+join={}", joined.dir().display());
    for _ in 0..3 {
        workload::command(Some(&left), &job).status().unwrap();
    }
    let rows = stop(stat);
    assert!(faults_of(&rows, &joined) < SLACK, "{rows:?}");
    assert!((3 * FAULTS..3 * (FAULTS + SLACK)).contains(&faults_of(&rows, &left)), "{rows:?}");
    assert!(rows.iter().all(|row| row["complete"] == true), "{rows:?}");
}

fn a_job_keeps_its_own_work_beside_a_container_inside_it(backend: &str) {
    let top = Cgroup::new();
    let slurm = top.child("slurm");
    let job = slurm.child(format!("job_{}", std::process::id()));
    let (step, container) = (job.child("step_0"), job.child(format!("docker-{}.scope", "d".repeat(64))));
    let stat = Stream::start(&mut cgperf(&format!("stat --all -e page-faults -I 100ms --backend {backend}")));
    assert_eq!(stat.until(|row| container.owns(row))["parent"], job.to_string());
    workload::command(Some(&step), "faults").status().unwrap();
    workload::command(Some(&container), "faults+faults").status().unwrap();
    let rows = stop(stat);
    let (own, inner) = (faults_of(&rows, &job), faults_of(&rows, &container));
    assert!((2 * FAULTS..2 * FAULTS + SLACK).contains(&inner), "{inner}");
    // perf_event reads the two a moment apart, which on a loaded machine can put some of the container's on the job.
    let skew = if backend == "perf" { FAULTS } else { 0 };
    assert!((FAULTS..FAULTS + SLACK + skew).contains(&own), "{own}");
}

fn signal(stream: &Stream, signal: Signal) {
    kill_process(Pid::from_child(&stream.process.0), signal).unwrap();
}

/// Ends the run, and returns the rows that have not been taken.
pub(crate) fn stop(stat: Stream) -> Vec<Value> {
    signal(&stat, Signal::INT);
    stat.finish()
}

/// Runs `happen` while cgperf gets no CPU time, as on a host that is far too busy.
fn while_stopped<T>(stat: &Stream, happen: impl FnOnce() -> T) -> T {
    signal(stat, Signal::STOP);
    let status = format!("/proc/{}/status", stat.process.0.id());
    wait_until("cgperf has stopped", || std::fs::read_to_string(&status).unwrap().contains("T (stopped)"));
    let result = happen();
    signal(stat, Signal::CONT);
    result
}

fn faults_of(rows: &[Value], cgroup: impl ToString) -> u64 {
    let cgroup = cgroup.to_string();
    rows.iter().filter(|row| row["cgroup"] == cgroup).filter_map(|row| row["counts"]["page-faults"].as_u64()).sum()
}

fn codes_of(rows: &[Value], cgroup: impl ToString) -> Vec<&str> {
    let cgroup = cgroup.to_string();
    let notes = rows.iter().filter(|row| row["cgroup"] == cgroup).flat_map(|row| row["notes"].as_array().unwrap());
    notes.map(|note| note["code"].as_str().unwrap()).collect()
}

/// The rows and the names of a cgroup that worked and stayed, and of one that worked, in a child, and was removed.
fn born_while_stopped(backend: &str) -> (Vec<Value>, [String; 2]) {
    let top = Cgroup::new();
    let first = top.child("first");
    let stat = Stream::start(&mut cgperf(&format!("stat --under {top} -e page-faults -I 100ms --backend {backend}")));
    stat.until(|row| first.owns(row));
    let (stays, brief) = while_stopped(&stat, || {
        let (stays, brief) = (top.child("stays"), top.child("brief"));
        workload::command(Some(&stays), "faults").status().unwrap();
        workload::command(Some(&brief.child("inner")), "faults").status().unwrap();
        (stays, brief.to_string())
    });
    (stop(stat), [stays.to_string(), brief])
}

fn bpf_counts_what_came_and_went_while_stopped() {
    let (rows, cgroups) = born_while_stopped("bpf");
    for cgroup in cgroups {
        assert!((FAULTS..FAULTS + SLACK).contains(&faults_of(&rows, &cgroup)), "{rows:?}");
        assert!(codes_of(&rows, &cgroup).is_empty(), "{rows:?}");
    }
}

fn perf_says_what_it_missed_while_stopped() {
    let (rows, [stays, brief]) = born_while_stopped("perf");
    assert_eq!([codes_of(&rows, stays), codes_of(&rows, brief)], [["started_late"], ["never_seen"]], "{rows:?}");
}

fn bpf_marks_only_a_moved_tasks_cgroups() {
    let top = Cgroup::new();
    let (from, to, bystander) = (top.child("from"), top.child("to"), top.child("bystander"));
    let (spinner, _ticker) = (from.start("spin"), bystander.start("tick"));
    let stat = Stream::start(&mut cgperf(&format!("stat --under {top} -e task-clock -I 100ms --backend bpf")));
    stat.until(|row| to.owns(row));
    let used_before = to.cpu_time_ns();
    while_stopped(&stat, || {
        std::fs::write(to.dir().join("cgroup.procs"), spinner.0.id().to_string()).unwrap();
        wait_until("it has run in its new cgroup", || to.cpu_time_ns() > used_before + 200_000_000);
        drop(spinner);
    });
    let rows = stop(stat);
    // Whether the move falls inside a turn is up to the scheduler. Either the time is there or the row says why not.
    let counted: u64 =
        rows.iter().filter(|row| to.owns(row)).filter_map(|row| row["counts"]["task-clock"].as_u64()).sum();
    let is_marked = codes_of(&rows, &to).contains(&"moved_while_running");
    assert!(is_marked || counted as f64 > 0.95 * to.cpu_time_ns() as f64, "{rows:?}");
    assert!(codes_of(&rows, &bystander).is_empty(), "{rows:?}");
}

fn bpf_enlarges_a_log_that_overflows() {
    let top = Cgroup::new();
    let (first, deep) = (top.child("first"), top.child("deep"));
    // A record names every ancestor, so a few hundred deep cgroups fill the smallest log.
    let mut chain = vec![deep.child("level")];
    (0..40).for_each(|_| chain.push(chain.last().unwrap().child("level")));
    let leaves: Vec<Cgroup> = (0..250).map(|name| chain.last().unwrap().child(name)).collect();
    let stat = Stream::start(&mut cgperf(&format!("stat --under {top} -e page-faults -I 100ms --backend bpf")));
    let visits: Vec<String> = leaves.iter().map(|leaf| format!("join={}", leaf.dir().display())).collect();
    let job = format!("pin+{}+faults", visits.join("+"));
    let mut overflowed = Vec::new();
    for _ in 0..2 {
        stat.until(|row| first.owns(row) && row["status"] == "idle");
        while_stopped(&stat, || workload::command(None, &job).status().unwrap());
        let row = stat.until(|row| deep.owns(row) && row["status"] != "idle");
        overflowed.push(codes_of(&[row], &deep).contains(&"bpf_log_full"));
    }
    assert_eq!(overflowed, [true, false]);
    drop(leaves);
    chain.into_iter().rev().for_each(drop);
}

fn a_cgroup_without_descriptors_is_tried_again() {
    let top = Cgroup::new();
    let first = top.child("first");
    // cgperf keeps 64 descriptors spare and two for each CPU, so this is room for three cgroups with two events.
    let script = format!(r#"ulimit -n {} && exec "$0" "$@""#, 64 + 8 * crate::rig::online_cpus());
    let args = format!("stat --under {top} -e {{task-clock,page-faults}} -I 100ms --backend perf");
    let stat = Stream::start(&mut through(&["sh", "-c", &script], &program(), &args));
    stat.until(|row| first.owns(row));
    let others = [top.child("a"), top.child("b")];
    let last = top.child("z");
    assert_eq!(stat.until(|row| last.owns(row))["notes"][0]["code"], "not_opened");
    drop(others);
    stat.until(|row| last.owns(row) && row["status"] == "idle");
    workload::command(Some(&last), "faults").status().unwrap();
    assert!((FAULTS..FAULTS + SLACK).contains(&faults_of(&stop(stat), &last)));
}

/// The kernel leaves it running in about half of the tries.
fn a_clock_left_running_adds_nothing() {
    for _ in 0..6 {
        let cgroup = Cgroup::new();
        let spinner = cgroup.start("spin");
        run(&mut cgperf(&format!("stat {cgroup} -e task-clock,page-faults -d 50ms --backend perf")), 0);
        drop(spinner);
        let stat = Stream::start(&mut cgperf(&format!("stat {cgroup} -e page-faults -I 100ms --backend perf")));
        assert_eq!(stat.until(|row| cgroup.owns(row))["status"], "idle");
        workload::command(Some(&cgroup), "faults").status().unwrap();
        assert!((FAULTS..FAULTS + SLACK).contains(&faults_of(&stop(stat), &cgroup)));
    }
}

/// On Linux 7.3, each switch to such a task puts the cgroup's clock ahead.
fn counted_task_adds_no_cpu_time() {
    let cgroup = Cgroup::new();
    // Of the two processes that take turns on one CPU, only the parent is counted.
    let load = "taskset -c 0 perf stat --no-inherit -o /dev/null -e page-faults perf bench sched pipe -l 3000";
    let script = format!("echo $$ > {}/cgroup.procs; exec {load} >&2", cgroup.dir().display());
    let mut stat = cgperf(&format!("stat {cgroup} -e page-faults --backend perf --"));
    let (rows, _) = run(stat.args(["sh", "-c", &script]), 0);
    let counted_ns = rows[0]["cpus"].as_f64().unwrap() * rows[0]["elapsed_s"].as_f64().unwrap() * 1e9;
    let ratio = counted_ns / cgroup.cpu_time_ns() as f64;
    assert!((0.2..2.0).contains(&ratio), "{ratio} times cpu.stat: {rows:?}");
}

/// As lxcfs does, in a mount namespace of the test's own.
fn cpus_that_sysfs_hides_are_counted() {
    let cgroup = Cgroup::new();
    let list = tempfile::NamedTempFile::new().unwrap();
    writeln!(&list, "0").unwrap();
    let script = format!(r#"mount --bind {} /sys/devices/system/cpu/online && exec "$0" "$@""#, list.path().display());
    let mut stat =
        through(&["unshare", "--mount", "sh", "-c", &script], &program(), &format!("stat {cgroup} -e page-faults --"));
    let worker = workload::command(Some(&cgroup), "pin+faults");
    let (rows, _) = run(stat.arg(worker.get_program()).args(worker.get_args()), 0);
    assert!((FAULTS..FAULTS + SLACK).contains(&count(&rows[0], "page-faults")), "{rows:?}");
}

fn a_signal_ends_stat_while_its_reader_stalls() {
    let top = Cgroup::new();
    let _cgroups: Vec<Cgroup> = (0..20).map(|name| top.child(name)).collect();
    let mut command = cgperf(&format!("stat --under {top} -e task-clock -I 1ms --backend perf"));
    let mut stat = Process(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap());
    let unread = |stat: &Process| rustix::io::ioctl_fionread(stat.0.stdout.as_ref().unwrap()).unwrap();
    let mut before = 0;
    wait_until("the pipe is full", || {
        std::thread::sleep(std::time::Duration::from_millis(200));
        let now = unread(&stat);
        std::mem::replace(&mut before, now) == now && now > 40_000
    });
    kill_process(Pid::from_child(&stat.0), Signal::TERM).unwrap();
    wait_until("cgperf ends", || stat.0.try_wait().unwrap().is_some());
    let mut said = String::new();
    stat.0.stderr.take().unwrap().read_to_string(&mut said).unwrap();
    assert!(said.contains("their reader has stalled") && !stat.0.wait().unwrap().success(), "{said}");
}

fn a_capture_is_whole_or_absent() {
    let (cgroup, dir) = (Cgroup::new(), tempfile::tempdir().unwrap());
    let (root, staged) = (dir.path().join("root"), dir.path().join(".root.cgperf-unfinished/counters.jsonl"));
    let args = |length: &str| format!("capture {} {cgroup} -e task-clock -I 20ms -d {length}", root.display());

    let small_disk = format!(r#"mount -t tmpfs -o size=8k none {0} && ! "$0" "$@" && ls -A {0}"#, dir.path().display());
    let (printed, _) = run(&mut through(&["unshare", "--mount", "sh", "-c", &small_disk], &program(), &args("1ms")), 0);
    assert!(matches!(&printed[..], [only] if only["error"]["message"].to_string().contains("No space")), "{printed:?}");

    for (ending, is_whole) in [(Signal::KILL, false), (Signal::HUP, true)] {
        let mut capture = Stream::start(&mut through(&["env", "--default-signal=HUP"], &program(), &args("1h")));
        let descriptors = format!("/proc/{}/fd", capture.process.0.id());
        let is_ours = || {
            std::fs::read_dir(&descriptors)
                .unwrap()
                .flatten()
                .any(|fd| fd.path().read_link().is_ok_and(|file| file == staged))
        };
        wait_until("the recording has begun", || is_ours() && staged.metadata().is_ok_and(|file| file.len() > 0));
        signal(&capture, ending);
        assert_eq!((capture.process.0.wait().unwrap().success(), root.exists()), (is_whole, is_whole));
    }
    assert_eq!(run(&mut cgperf(&format!("--root {} stat {cgroup}", root.display())), 0).0[0]["status"], "idle");
    assert_eq!(std::fs::read_dir(dir.path()).unwrap().count(), 1);
}
