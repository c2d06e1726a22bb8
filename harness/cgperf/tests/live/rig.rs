//! Cgroups and processes that clean up after themselves, and cgperf's output as it comes.

use std::fs;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{LazyLock, mpsc};
use std::time::{Duration, Instant};

use serde_json::Value;

pub(crate) use crate::needs::program;

/// Only a hang takes this long, even in an emulated guest.
const PATIENCE: Duration = Duration::from_secs(300);

/// Where perf_event's hierarchy is mounted.
static MOUNT: LazyLock<PathBuf> = LazyLock::new(|| {
    let table = fs::read_to_string("/proc/self/mounts").unwrap();
    let mounts = table.lines().rev().map(|line| line.split(' ').collect::<Vec<_>>());
    let mut mounts = mounts.filter(|fields| Path::new(fields[1]).join("cgroup.procs").exists());
    let v1 = mounts.clone().find(|fields| fields[2] == "cgroup" && fields[3].contains("perf_event"));
    let chosen = v1.or_else(|| mounts.find(|fields| fields[2] == "cgroup2"));
    chosen.expect("no cgroup hierarchy is mounted")[1].into()
});

/// cgperf with JSON output. `args` is split at spaces.
pub(crate) fn cgperf(args: &str) -> Command {
    through(&[], &program(), args)
}

/// The same, started by `launcher`, such as `unshare -C`.
pub(crate) fn through(launcher: &[&str], program: &Path, args: &str) -> Command {
    let mut words = launcher.iter().map(Path::new).chain([program]);
    let mut command = Command::new(words.next().unwrap());
    command.args(words).args(["--format", "json"]).args(args.split(' ')).env_remove("CGPERF_ROOT");
    command
}

/// The JSON lines and the standard error of a command that must exit with `code`.
pub(crate) fn run(command: &mut Command, code: i32) -> (Vec<Value>, String) {
    let output = command.output().unwrap();
    let (out, said) = (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap());
    assert_eq!(output.status.code(), Some(code), "{command:?}\n{out}{said}");
    (out.lines().map(parse_row).collect(), said)
}

/// How many times slower than usual this machine is said to be.
pub(crate) fn slowness() -> f64 {
    std::env::var("PROOF_TIMEOUT_SCALE").map_or(1.0, |scale| scale.parse().unwrap())
}

pub(crate) fn online_cpus() -> usize {
    fs::read_to_string("/proc/stat").unwrap().lines().filter(|line| line.starts_with("cpu")).count() - 1
}

pub(crate) fn count(row: &Value, event: &str) -> u64 {
    row["counts"][event].as_u64().unwrap_or_else(|| panic!("no count of {event} in {row}"))
}

pub(crate) fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// A cgroup that is removed when it is dropped. It displays as its path in the hierarchy.
pub(crate) struct Cgroup(String);

impl Cgroup {
    pub(crate) fn new() -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        Self::make(format!("/cgperf-test-{}-{}", std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed))).unwrap()
    }

    pub(crate) fn child(&self, name: impl std::fmt::Display) -> Self {
        Self::make(format!("{self}/{name}")).unwrap()
    }

    fn make(path: String) -> io::Result<Self> {
        fs::create_dir(MOUNT.join(&path[1..])).map(|()| Self(path))
    }

    pub(crate) fn dir(&self) -> PathBuf {
        MOUNT.join(&self.0[1..])
    }

    /// What the kernel has charged to it, by `cpu.stat`.
    pub(crate) fn cpu_time_ns(&self) -> u64 {
        let stat = fs::read_to_string(self.dir().join("cpu.stat")).unwrap();
        stat.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() * 1000
    }

    pub(crate) fn owns(&self, row: &Value) -> bool {
        row["cgroup"] == self.0
    }

    /// Starts one of `workload`'s jobs in the cgroup, and waits until it is there.
    pub(crate) fn start(&self, job: &str) -> Process {
        let process = Process(crate::workload::command(Some(self), job).spawn().unwrap());
        let is_listed = || {
            fs::read_to_string(self.dir().join("cgroup.procs"))
                .unwrap()
                .lines()
                .any(|pid| pid == process.0.id().to_string())
        };
        wait_until("the job is in its cgroup", is_listed);
        process
    }
}

impl std::fmt::Display for Cgroup {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        // A process that has just been killed can hold it for a moment.
        for _ in 0..1000 {
            if !fs::remove_dir(self.dir()).is_err_and(|error| error.kind() == io::ErrorKind::ResourceBusy) {
                return;
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

/// A child that is killed when it is dropped.
pub(crate) struct Process(pub Child);

impl Process {
    /// The CPU time that the scheduler has charged it, rounded down to clock ticks.
    pub(crate) fn cpu_time(&self) -> Duration {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.0.id())).unwrap();
        let (_, after_name) = stat.rsplit_once(") ").unwrap();
        let user_and_system = after_name.split(' ').skip(11).take(2);
        let ticks: u32 = user_and_system.map(|ticks| ticks.parse::<u32>().unwrap()).sum();
        Duration::from_secs(1) * ticks / rustix::param::clock_ticks_per_second() as u32
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

static SAW_HIDDEN_SWITCH: AtomicBool = AtomicBool::new(false);

pub(crate) fn parse_row(line: &str) -> Value {
    SAW_HIDDEN_SWITCH.fetch_or(line.contains(r#""code":"switch_missed""#), Ordering::Relaxed);
    serde_json::from_str(line).unwrap()
}

/// Some kernels hide a few switches from every tracer. A row that one touched says so, and has no exact counts, so a
/// test that fails after such a row gets two more tries.
pub(crate) fn despite_hidden_switches(test: impl Fn() + std::panic::RefUnwindSafe) {
    for _ in 0..2 {
        SAW_HIDDEN_SWITCH.store(false, Ordering::Relaxed);
        match std::panic::catch_unwind(&test) {
            Ok(()) => return,
            Err(_) if SAW_HIDDEN_SWITCH.load(Ordering::Relaxed) => eprintln!("the kernel hid a switch; trying again"),
            Err(panic) => std::panic::resume_unwind(panic),
        }
    }
    test();
}

/// A running cgperf and its rows.
pub(crate) struct Stream {
    pub process: Process,
    lines: mpsc::Receiver<String>,
}

impl Stream {
    pub(crate) fn start(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let (sender, lines) = mpsc::channel();
        let output = BufReader::new(child.stdout.take().unwrap());
        std::thread::spawn(move || output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
        Self { process: Process(child), lines }
    }

    /// Skips to the next row for which `wanted` holds.
    pub(crate) fn until(&self, mut wanted: impl FnMut(&Value) -> bool) -> Value {
        let deadline = Instant::now() + PATIENCE;
        let mut last = Value::Null;
        while Instant::now() < deadline {
            let line =
                self.lines.recv_timeout(PATIENCE).unwrap_or_else(|error| panic!("{error}; the last row was {last}"));
            last = parse_row(&line);
            if wanted(&last) {
                return last;
            }
        }
        panic!("the row never came; the last was {last}");
    }

    /// The remaining rows of a cgperf that ends by itself, with success.
    pub(crate) fn finish(self) -> Vec<Value> {
        self.finish_with(ExitStatus::default())
    }

    pub(crate) fn finish_with(mut self, status: ExitStatus) -> Vec<Value> {
        wait_until("cgperf ends", || self.process.0.try_wait().unwrap().is_some());
        assert_eq!(self.process.0.wait().unwrap(), status);
        self.lines.iter().map(|line| parse_row(&line)).collect()
    }

    /// For `explain`, which holds a pidfd of each workload before it first sleeps.
    pub(crate) fn wait_until_watching(&self) {
        let is_asleep = || fs::read_to_string(format!("/proc/{}/wchan", self.process.0.id())).unwrap().contains("poll");
        wait_until("explain has begun", || {
            self.descriptors().iter().any(|target| target.contains("pidfd")) && is_asleep()
        });
    }

    pub(crate) fn descriptors(&self) -> Vec<String> {
        let entries = fs::read_dir(format!("/proc/{}/fd", self.process.0.id())).unwrap();
        let targets = entries.filter_map(|entry| Some(fs::read_link(entry.ok()?.path()).ok()?.display().to_string()));
        // A file that is being read at this moment is not being held.
        targets.filter(|target| !target.starts_with("/sys") && !target.starts_with("/proc")).collect()
    }

    /// A number from `/proc/PID/status`.
    pub(crate) fn status(&self, key: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.0.id())).unwrap();
        status.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().nth(1)?.parse().ok()).unwrap()
    }
}
