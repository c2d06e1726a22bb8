//! `record` on cgroups that are named as Slurm's are, against the kernel's accounts. The lab has the real Slurm.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{ChildStderr, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::rig::{Cgroup, Process, cgperf, count, parse_row, program, through, wait_until};
use crate::scale::Test;
use crate::workload::{self, FAULTS, NOBODY, SLACK};

const NEEDS: &[&str] = &["root", "cgroup-perf", "bpf"];

pub(crate) const TESTS: [Test; 11] = [
    ("record_saves_a_whole_job_each_time_its_number_comes", NEEDS, saves_a_whole_job_each_time),
    ("record_has_the_cpu_time_from_before_it_started", NEEDS, has_the_cpu_time_from_before_it_started),
    ("record_notices_a_requeued_job_at_once", NEEDS, notices_a_requeued_job_at_once),
    ("record_lets_only_the_owner_read", NEEDS, lets_only_the_owner_read),
    ("record_says_when_it_saw_only_parts", NEEDS, says_when_it_saw_only_parts),
    ("record_saves_a_job_whose_cgroup_is_left_behind", NEEDS, saves_a_job_that_is_left_behind),
    (
        "record_outlasts_a_full_disk",
        &["root", "cgroup-perf", "bpf", "mount-namespace", "util-linux"],
        outlasts_a_full_disk,
    ),
    ("record_removes_only_its_own_old_reports", NEEDS, removes_only_its_own_old_reports),
    ("record_leaves_the_retention_to_the_directory", NEEDS, leaves_the_retention_to_the_directory),
    ("record_removes_nothing_without_a_known_retention", NEEDS, removes_nothing_without_a_known_retention),
    (
        "record_tells_age_by_the_file_systems_clock",
        &["root", "cgroup-perf", "bpf", "faketime"],
        tells_age_by_the_file_systems_clock,
    ),
];

struct Recorder {
    process: Process,
    messages: BufReader<ChildStderr>,
}

impl Recorder {
    fn start(dir: &Path) -> Self {
        Self::of(cgperf("record -e task-clock,page-faults --backend bpf").arg(dir))
    }

    fn of(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut recorder = Self { messages: BufReader::new(child.stderr.take().unwrap()), process: Process(child) };
        recorder.wait_for_message("recording to");
        recorder
    }

    fn wait_for_message(&mut self, text: &str) {
        let mut lines = (&mut self.messages).lines().map(Result::unwrap).inspect(|line| eprintln!("{line}"));
        assert!(lines.any(|line| line.contains(text)), "the recorder never said {text:?}");
    }

    /// Its exit status and standard output.
    fn stop(mut self, signal: Signal) -> (Option<i32>, String) {
        kill_process(Pid::from_child(&self.process.0), signal).unwrap();
        let mut printed = String::new();
        self.process.0.stdout.take().unwrap().read_to_string(&mut printed).unwrap();
        (self.process.0.wait().unwrap().code(), printed)
    }
}

/// A node's folder of jobs, and a number that no other test's job has.
struct Node {
    scope: Cgroup,
    _top: Cgroup,
    number: u32,
}

impl Node {
    fn new() -> Self {
        let top = Cgroup::new();
        Self { scope: top.child("slurmstepd.scope"), _top: top, number: fastrand::u32(1 << 26..1 << 30) }
    }

    fn job(&self) -> Cgroup {
        self.scope.child(format_args!("job_{}", self.number))
    }

    fn runs(&self, command: &mut Command, dir: &Path) -> Vec<Value> {
        let output = command.arg(dir).arg(format!("job:{}", self.number)).output().unwrap();
        String::from_utf8(output.stdout).unwrap().lines().map(parse_row).filter(|run| run["error"].is_null()).collect()
    }

    /// Waits until that many runs have been saved after their end.
    fn ended_runs(&self, dir: &Path, count: usize) -> Vec<Value> {
        let mut runs = Vec::new();
        wait_until("the job's report is saved", || {
            std::thread::sleep(std::time::Duration::from_millis(100));
            runs = self.runs(&mut cgperf("report --from"), dir);
            runs.len() == count && runs.iter().all(|run| run["life"]["has_ended"] == true)
        });
        runs
    }
}

/// Whether the recorder holds a pidfd of this process.
fn watches(recorder: &Recorder, process: &Process) -> bool {
    let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", recorder.process.0.id())).unwrap().flatten();
    let wanted = format!("Pid:\t{}\n", process.0.id());
    descriptors.filter_map(|entry| fs::read_to_string(entry.path()).ok()).any(|info| info.contains(&wanted))
}

/// Runs a job that ends once the recorder has found it, and returns once the recorder has seen that.
fn run_job(recorder: &Recorder, cgroup: &Cgroup, job: &str) {
    let mut command = workload::command(Some(cgroup), &format!("{job}+say+obey"));
    let mut process = Process(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
    process.0.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    wait_until("the recorder watches the job", || watches(recorder, &process));
    drop(process.0.stdin.take());
    wait_until("the recorder has seen the job end", || !watches(recorder, &process));
    assert!(process.0.wait().unwrap().success());
}

fn has_note(report: &Value, code: &str) -> bool {
    report["notes"].as_array().unwrap().iter().any(|note| note["code"] == code)
}

fn saves_a_whole_job_each_time() {
    let (node, dir) = (Node::new(), tempfile::tempdir().unwrap());
    let recorder = Recorder::start(dir.path());
    let mut charged_ns = Vec::new();
    for work in ["faults+compute", "faults+faults+compute+compute"] {
        let job = node.job();
        // The work of a container inside it is the job's too.
        let container = job.child(format_args!("libpod-{:064x}.scope", node.number));
        assert!(workload::command(Some(&container), "faults").status().unwrap().success());
        run_job(&recorder, &job.child("step_0"), work);
        charged_ns.push(job.cpu_time_ns());
    }
    for (run, (charged_ns, bursts)) in node.ended_runs(dir.path(), 2).iter().zip(charged_ns.into_iter().zip([2, 3])) {
        eprintln!("{run}");
        assert!((bursts * FAULTS..bursts * FAULTS + 2 * SLACK).contains(&count(run, "page-faults")));
        let figure = |pointer| run.pointer(pointer).and_then(Value::as_f64).unwrap();
        let charged_s = charged_ns as f64 / 1e9;
        assert!((figure("/cpu/user_s") + figure("/cpu/system_s") - charged_s).abs() < 0.01 * charged_s);
        assert!((figure("/cpu/used") * figure("/elapsed_s") - charged_s).abs() < 0.01 * charged_s);
        assert!(run["complete"] == true && run["schema"] == 1 && run["kind"] == "slurm");
    }
    assert_eq!(recorder.stop(Signal::TERM), (Some(0), String::new()));
}

fn lets_only_the_owner_read() {
    let (node, dir) = (Node::new(), tempfile::tempdir().unwrap());
    fs::set_permissions(dir.path(), fs::Permissions::from_mode(0o755)).unwrap();
    let copy = dir.path().join("cgperf");
    fs::copy(program(), &copy).unwrap();
    let recorder = Recorder::start(dir.path());
    let job = node.job();
    let mut process = Process(workload::command(None, "nobody+say+sleep").stdout(Stdio::piped()).spawn().unwrap());
    process.0.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    fs::write(job.dir().join("cgroup.procs"), process.0.id().to_string()).unwrap();
    wait_until("the recorder watches the job", || watches(&recorder, &process));
    recorder.stop(Signal::TERM);
    let read_by = |uid| node.runs(through(&[], &copy, "report --from").uid(uid).gid(uid), dir.path()).len();
    assert_eq!([read_by(NOBODY), read_by(NOBODY - 1)], [1, 0]);
}

fn says_when_it_saw_only_parts() {
    let (node, dir) = (Node::new(), tempfile::tempdir().unwrap());
    let (recorder, job) = (Recorder::start(dir.path()), node.job());
    let process = job.start("tick");
    wait_until("the recorder watches the job", || watches(&recorder, &process));
    assert_eq!(recorder.stop(Signal::TERM).0, Some(0));
    let saved = node.runs(&mut cgperf("report --from"), dir.path());
    assert!(saved[0]["complete"] == false && has_note(&saved[0], "still_running"), "{saved:?}");

    Recorder::start(dir.path()).stop(Signal::KILL);
    assert_eq!(node.runs(&mut cgperf("report --from"), dir.path()), saved);

    let _recorder = Recorder::start(dir.path());
    drop((process, job));
    let whole = node.ended_runs(dir.path(), 1).remove(0);
    assert!(
        whole["complete"] == false && has_note(&whole, "seen_in_parts") && !has_note(&whole, "still_running"),
        "{whole}"
    );
    assert!(whole["started"] == saved[0]["started"] && whole["timelines"].as_array().unwrap().len() == 2, "{whole}");
}

fn has_the_cpu_time_from_before_it_started() {
    let (node, dir) = (Node::new(), tempfile::tempdir().unwrap());
    let job = node.job();
    let mut process = Process(workload::command(Some(&job), "burn+say+sleep").stdout(Stdio::piped()).spawn().unwrap());
    process.0.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    Recorder::start(dir.path()).stop(Signal::TERM);
    Recorder::start(dir.path()).stop(Signal::TERM);
    let [run] = &node.runs(&mut cgperf("report --from"), dir.path())[..] else { panic!("it ran once") };
    let cpu_s = run["cpu"]["used"].as_f64().unwrap() * run["elapsed_s"].as_f64().unwrap();
    assert!((cpu_s * 1e9 / job.cpu_time_ns() as f64 - 1.0).abs() < 0.02, "{run}");
}

fn notices_a_requeued_job_at_once() {
    let (node, dir) = (Node::new(), tempfile::tempdir().unwrap());
    let job = node.job();
    assert!(workload::command(Some(&job), "burn+burn").status().unwrap().success());
    let (recorder, earlier_ns) = (Recorder::start(dir.path()), job.cpu_time_ns());
    run_job(&recorder, &job, "nobody+nap+burn");
    let run = node.ended_runs(dir.path(), 1).remove(0);
    let cpu_s = run["cpu"]["used"].as_f64().unwrap() * run["elapsed_s"].as_f64().unwrap();
    assert!((cpu_s * 1e9 / (job.cpu_time_ns() - earlier_ns) as f64 - 1.0).abs() < 0.1, "{run}");
    assert!(run["life"]["from_birth"] == true && run["user"] == "nobody", "{run}");
}

fn saves_a_job_that_is_left_behind() {
    let (node, dir) = (Node::new(), tempfile::tempdir().unwrap());
    let (recorder, job) = (Recorder::start(dir.path()), node.job());
    run_job(&recorder, &job, "faults");
    let first = node.ended_runs(dir.path(), 1).remove(0);
    drop(job);
    recorder.stop(Signal::TERM);
    let last = node.ended_runs(dir.path(), 1).remove(0);
    assert_eq!(
        [&last["elapsed_s"], &last["cpu"], &last["complete"]],
        [&first["elapsed_s"], &first["cpu"], &true.into()]
    );
}

fn outlasts_a_full_disk() {
    let (node, dir) = (Node::new(), tempfile::tempdir().unwrap());
    let script = r#"mount -t tmpfs -o size=256k none "$FOLDER" && exec "$0" "$@" "$FOLDER""#;
    let mut command =
        through(&["unshare", "-m", "sh", "-c", script], &program(), "record -e page-faults --backend bpf");
    let mut recorder = Recorder::of(command.env("FOLDER", dir.path()));
    let inside = PathBuf::from(format!("/proc/{}/root{}", recorder.process.0.id(), dir.path().display()));
    let fill = || assert!(fs::write(inside.join("filler"), vec![1; 1 << 20]).is_err());

    fill();
    run_job(&recorder, &node.job(), "faults");
    recorder.wait_for_message("No space left");
    assert_eq!(node.runs(&mut cgperf("report --from"), &inside), Vec::<Value>::new());
    fs::remove_file(inside.join("filler")).unwrap();
    node.ended_runs(&inside, 1);

    // What cannot be saved by the end is printed.
    fill();
    run_job(&recorder, &node.job(), "faults");
    let (code, printed) = recorder.stop(Signal::TERM);
    assert!(code == Some(1) && printed.contains(&format!(r#""id":"{}""#, node.number)), "{code:?} {printed}");
}

const NOTICE: &str = "about-these-reports.txt";

/// Makes a file look that many days old, and creates it if need be.
fn aged(dir: &Path, name: &str, days: u64) -> PathBuf {
    let path = dir.join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let saved = std::time::SystemTime::now() - std::time::Duration::from_secs(days * 86_400);
    fs::File::options().append(true).create(true).open(&path).unwrap().set_modified(saved).unwrap();
    path
}

/// Runs a recorder that starts by saying `said`, until it has logged `logged`.
fn record_briefly(dir: &Path, keep: &str, said: &str, logged: &str) {
    let mut command = cgperf("--debug record -e task-clock --backend bpf");
    let mut child = command.arg(format!("--keep={keep}")).arg(dir).stderr(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    let (_process, mut start, mut pruning) = (Process(child), None, None);
    for line in lines {
        start = start.or(line.starts_with("recording to").then(|| line.clone()));
        pruning = pruning.or(line.contains("archive::prune: ").then_some(line));
        if let (Some(start), Some(pruning)) = (&start, &pruning) {
            return assert!(start.contains(said) && pruning.contains(logged), "{start}\n{pruning}");
        }
    }
    panic!("the recorder ended");
}

fn removes_only_its_own_old_reports() {
    let dir = tempfile::tempdir().unwrap();
    record_briefly(dir.path(), "", "kept for 90 days", "not due");
    let stage = |name, days| aged(dir.path(), name, days);
    let kept = [
        stage("0/job+1+/a.json", 89),
        stage("0/job+2+/notes.txt", 91),
        stage("0/data/a.json", 91),
        stage("a.json", 91),
        stage(NOTICE, 2),
    ];
    let old = [stage("0/job+1+/b.json", 91), stage("0/job+2+/a.json", 91), stage("0/job+3+/a.json", 91)];
    record_briefly(dir.path(), "", "kept for 90 days", "pruned");
    assert!(!old.iter().any(|path| path.exists()));
    assert!(kept.iter().all(|path| path.exists()) && !dir.path().join("0/job+3+").exists());
    // The next host finds the work done.
    record_briefly(dir.path(), "90d", "kept for 90 days", "not due");
}

fn leaves_the_retention_to_the_directory() {
    let dir = tempfile::tempdir().unwrap();
    let released = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released/08cc25d/recorded");
    fs::copy(Path::new(released).join(NOTICE), dir.path().join(NOTICE)).unwrap();
    let [newer, older, _] = [("0/job+1+/a.json", 100), ("0/job+2+/a.json", 3651), (NOTICE, 2)]
        .map(|(name, days)| aged(dir.path(), name, days));
    record_briefly(dir.path(), "", "kept for 3650 days", "pruned");
    assert!(newer.exists() && !older.exists());

    record_briefly(dir.path(), "2d", "now kept for 2 days, no longer for 3650 days", "pruned");
    assert!(!newer.exists());
    record_briefly(dir.path(), "", "kept for 2 days", "not due");

    // A recorder that is running follows the directory, and not its own --keep.
    let dir = tempfile::tempdir().unwrap();
    let first = aged(dir.path(), "0/job+1+/a.json", 1);
    let _running = Recorder::of(cgperf("record -e task-clock --backend bpf --keep 30s").arg(dir.path()));
    wait_until("its first pruning is over", || !first.parent().unwrap().exists());
    fs::write(dir.path().join("edited"), "A report is removed 2 days after it was saved.").unwrap();
    let [kept, old, edited] = [("0/job+2+/a.json", 1), ("0/job+3+/a.json", 3), ("edited", 1)]
        .map(|(name, days)| aged(dir.path(), name, days));
    fs::rename(edited, dir.path().join(NOTICE)).unwrap();
    wait_until("the old report is gone", || !old.exists());
    assert!(kept.exists());
}

fn removes_nothing_without_a_known_retention() {
    let dir = tempfile::tempdir().unwrap();
    let (report, notice) = (aged(dir.path(), "0/job+1+/a.json", 5000), dir.path().join(NOTICE));
    let assert_kept = || {
        record_briefly(dir.path(), "", "no report is removed", "states no retention");
        assert!(report.exists());
    };
    assert_kept();
    // The last is well formed, and some user's.
    for (days, author) in [("", 0), ("0", 0), ("-1", 0), ("NaN", 0), ("1", NOBODY)] {
        fs::write(&notice, format!("A report is removed {days} days after it was saved.\n")).unwrap();
        std::os::unix::fs::chown(aged(dir.path(), NOTICE, 2), Some(author), None).unwrap();
        assert_kept();
    }
    record_briefly(dir.path(), "1year", "kept for 365.25 days", "pruned");
    assert!(!report.exists());
}

fn tells_age_by_the_file_systems_clock() {
    // faketime would fork, and leave the recorder running when it is killed.
    let library = Command::new("faketime").args(["now", "printenv", "LD_PRELOAD"]).output().unwrap().stdout;
    for offset in ["+400d", "-400d"] {
        let dir = tempfile::tempdir().unwrap();
        let [kept, old] =
            [("0/job+1+/a.json", 0), ("0/job+2+/a.json", 91)].map(|(name, days)| aged(dir.path(), name, days));
        let mut command = cgperf("record -e task-clock --backend bpf --keep 90d");
        command.env("LD_PRELOAD", str::from_utf8(&library).unwrap().trim()).env("FAKETIME", offset);
        let recorder = Recorder::of(command.env("FAKETIME_DONT_FAKE_MONOTONIC", "1").arg(dir.path()));
        wait_until("the old report is gone", || !old.exists());
        recorder.stop(Signal::TERM);
        assert!(kept.exists(), "{offset}");
    }
}
