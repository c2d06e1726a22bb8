//! A report's CPU time, limits, OOM kills and memory, in the situations that hide each from the usual source.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::privilege::forbid;
use crate::rig::{Cgroup, Process, Stream, cgperf, program, run, through, wait_until};
use crate::scale::Test;
use crate::workload::BURN;

const V1: &[&str] = &["v1-limits"];
const MI: u64 = 1 << 20;

pub(crate) const TESTS: [Test; 11] = [
    ("run_counts_children_that_nobody_waits_for", &["limits", "may-count"], counts_children_that_nobody_waits_for),
    ("run_leaves_the_callers_limits_where_runtimes_look", &["limits"], leaves_the_callers_limits_where_runtimes_look),
    ("run_keeps_its_limits_beside_an_ended_child", &["limits"], keeps_its_limits_beside_an_ended_child),
    ("run_owns_an_oom_kill_that_the_command_survives", &["limits"], owns_an_oom_kill_that_the_command_survives),
    ("run_does_not_own_a_bystanders_oom_kill", &["limits"], does_not_own_a_bystanders_oom_kill),
    ("explain_counts_hits_of_a_limit_that_covers_swap", V1, counts_hits_of_a_limit_that_covers_swap),
    ("explain_does_not_deny_an_oom_kill_whose_cgroup_is_gone", V1, does_not_deny_an_oom_kill_whose_cgroup_is_gone),
    ("explain_tells_page_cache_from_need", V1, tells_page_cache_from_need),
    ("explain_does_not_take_a_frozen_job_for_one_that_waits", &["v1-freezer"], frozen_job_waits_for_nothing),
    ("run_counts_a_shared_address_space_once", &[], counts_a_shared_address_space_once),
    ("run_gives_the_hugepage_share_while_it_computed", &["thp"], gives_the_hugepage_share_while_it_computed),
];

/// A cgroup with one controller, on v1 or v2. It is removed when it is dropped.
struct Limited {
    dir: PathBuf,
    is_v2: bool,
}

impl Limited {
    fn new(controller: &str) -> Self {
        let own = fs::read_to_string("/proc/self/cgroup").unwrap();
        let has_controller = |line: &&str| line.split([':', ',']).any(|word| word == controller);
        let v1_path = own.lines().find(has_controller).map(|line| line.splitn(3, ':').last().unwrap());
        let parent = v1_path.map_or("/sys/fs/cgroup".to_owned(), |path| format!("/sys/fs/cgroup/{controller}{path}"));
        Self::make(PathBuf::from(parent).join(format!("cgperf-test-{}", std::process::id())), v1_path.is_none())
    }

    fn make(dir: PathBuf, is_v2: bool) -> Self {
        fs::create_dir(&dir).unwrap();
        Self { dir, is_v2 }
    }

    fn with_memory(bytes: u64) -> Self {
        let cgroup = Self::new("memory");
        cgroup.set("memory.max", "memory.limit_in_bytes", bytes);
        let (swap, with_swap) = (cgroup.dir.join("memory.swap.max"), cgroup.dir.join("memory.memsw.limit_in_bytes"));
        for (file, bytes) in [(swap, 0), (with_swap, bytes)].into_iter().filter(|(file, _)| file.exists()) {
            fs::write(file, bytes.to_string()).unwrap();
        }
        cgroup
    }

    fn set(&self, v2: &str, v1: &str, value: u64) {
        fs::write(self.dir.join(if self.is_v2 { v2 } else { v1 }), value.to_string()).unwrap();
    }

    /// A shell in it. `$JOB` starts one of `workload`'s jobs, and `$RUN` is `cgperf run`.
    fn shell(&self, script: &str) -> Command {
        let mut shell = Command::new("bash");
        shell.args(["-c", &format!("echo $$ > {}/cgroup.procs; {script}", self.dir.display())]);
        shell.env("JOB", format!("{} --job", std::env::current_exe().unwrap().display()));
        shell.env("RUN", format!("{} run --format json --", program().display())).env_remove("CGPERF_ROOT");
        shell
    }
}

impl Drop for Limited {
    fn drop(&mut self) {
        wait_until("the cgroup is removed", || fs::remove_dir(&self.dir).is_ok() || !self.dir.exists());
    }
}

fn report_of(command: &mut Command) -> Value {
    let (_, said) = run(command, 0);
    serde_json::from_str(said.lines().rfind(|line| line.starts_with('{')).unwrap()).unwrap()
}

fn run_job(job: &str) -> Value {
    report_of(through(&[], &program(), "run --").arg(std::env::current_exe().unwrap()).args(["--job", job]))
}

fn finding<'a>(report: &'a Value, id: &str) -> Option<&'a Value> {
    report["findings"].as_array().unwrap().iter().find(|finding| finding["id"] == id)
}

fn why_unchecked<'a>(report: &'a Value, id: &str) -> Option<&'a str> {
    report["unchecked"].as_array().unwrap().iter().find(|unchecked| unchecked["id"] == id)?["why"].as_str()
}

fn counts_children_that_nobody_waits_for() {
    // Inside a job or under a limit, the command gets no cgroup that would account for them.
    let cgroup = Limited::with_memory(512 * MI);
    let caller = Cgroup::new();
    let scope = caller.child(format!("docker-{:064x}.scope", 7));
    let join = if cgroup.is_v2 { cgroup.dir.clone() } else { scope.dir() };
    for how in ["ignore", "no-zombies"] {
        let script = format!("echo $$ > {}/cgroup.procs; exec $RUN $JOB unwaited={how}", join.display());
        let report = report_of(&mut cgroup.shell(&script));
        let cpu_s = report["cpu"]["used"].as_f64().unwrap() * report["elapsed_s"].as_f64().unwrap();
        assert!(report["method"] == "inherited" && report["complete"] == true, "{report}");
        assert!(cpu_s >= 0.95 * BURN.as_secs_f64() && report["cpu"]["user_s"].is_null(), "{report}");

        let mut without_counters = cgroup.shell(&script);
        forbid(&mut without_counters, libc::SYS_perf_event_open);
        let report = report_of(&mut without_counters);
        assert!(report["method"] == "rusage" && report["complete"] == false, "{report}");
        assert!(report["cpu"]["used"].is_null(), "{report}");
    }
}

fn leaves_the_callers_limits_where_runtimes_look() {
    // As Java and Go find them: in the one cgroup that /proc names.
    let read = |controller: &str, v2: &str, v1: &str| {
        format!(
            r#"sh -c 'v1=$(sed -n "s/.*[:,]{controller}\(,[^:]*\)\?://p" /proc/self/cgroup)
            if [ "$v1" ]; then cat /sys/fs/cgroup/{controller}$v1/{v1}
            else cut -d" " -f1 /sys/fs/cgroup$(sed -n s/^0:://p /proc/self/cgroup)/{v2}; fi'"#
        )
    };
    for (controller, v2, v1, value) in
        [("cpu", "cpu.max", "cpu.cfs_quota_us", 150_000), ("memory", "memory.max", "memory.limit_in_bytes", 512 * MI)]
    {
        let cgroup = Limited::new(controller);
        cgroup.set(v2, v1, value);
        assert_eq!(run(&mut cgroup.shell(&format!("$RUN {}", read(controller, v2, v1))), 0).0, [value]);
    }
}

fn keeps_its_limits_beside_an_ended_child() {
    let with_a_zombie = "exec $RUN sh -c 'true & exec $JOB burn'";
    let quota = Limited::new("cpu");
    quota.set("cpu.max", "cpu.cfs_quota_us", 50_000);
    assert_eq!(report_of(&mut quota.shell(with_a_zombie))["cpu"]["allocated"], 0.5);
    drop(quota);
    assert_eq!(report_of(&mut Limited::with_memory(512 * MI).shell(with_a_zombie))["memory"]["limit_bytes"], 512 * MI);
}

fn owns_an_oom_kill_that_the_command_survives() {
    let report = report_of(&mut Limited::with_memory(96 * MI).shell("$RUN sh -c '$JOB hold=256; true'; true"));
    assert!(report["memory"]["oom_kills"] == 1 && finding(&report, "oom-killed").is_some(), "{report}");
}

fn does_not_own_a_bystanders_oom_kill() {
    for joins_late in [false, true] {
        let (cgroup, directory) = (Limited::with_memory(96 * MI), tempfile::tempdir().unwrap());
        let procs = cgroup.dir.join("cgroup.procs");
        let outside = procs.parent().unwrap().with_file_name("cgroup.procs");
        let leave = if joins_late { format!("echo $BASHPID > {}", outside.display()) } else { "true".to_owned() };
        let victim = format!("(echo $BASHPID > {}; exec $JOB hold=256)", procs.display());
        let bystander = format!("{{ {leave}; echo > left; read -r < ready; {victim}; echo > done; }} &");
        let script = format!(
            "mkfifo left ready done; {bystander} read -r < left; $RUN sh -c 'echo > ready; read -r line < done'; wait"
        );
        let report = report_of(cgroup.shell(&script).current_dir(&directory));
        assert!(report["memory"]["oom_kills"].is_null(), "{report}");
        assert!(why_unchecked(&report, "oom-killed").unwrap().contains("victims are unknown"), "{report}");
    }
}

/// A process that obeys its input, in `cgroup` and in a v2 cgroup by which it can be named.
fn start_obedient(cgroup: &Limited, named: &Cgroup) -> Process {
    let mut job = cgroup.shell(&format!("exec $JOB say+obey {}", named.dir().display()));
    let mut job = Process(job.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
    BufReader::new(job.0.stdout.as_mut().unwrap()).skip_until(b'\n').unwrap();
    job
}

fn counts_hits_of_a_limit_that_covers_swap() {
    let (cgroup, named) = (Limited::with_memory(16 * MI), Cgroup::new());
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let mut job = start_obedient(&cgroup, &named);
    writeln!(job.0.stdin.as_mut().unwrap(), "reread={}/file", directory.path().display()).unwrap();
    let capture = directory.path().join("capture");
    run(&mut cgperf(&format!("capture {} {named} -e task-clock -d 2s", capture.display())), 0);
    let saved: Value = serde_json::from_str(&fs::read_to_string(capture.join("statistics.jsonl")).unwrap()).unwrap();
    let limits = saved["facts"]["memory"]["limits"].as_array().unwrap();
    assert!(limits.iter().any(|limit| limit["bytes"] == 16 * MI && limit["hits"].as_u64() > Some(0)), "{saved}");
}

fn tells_page_cache_from_need() {
    let (cgroup, named) = (Limited::with_memory(256 * MI), Cgroup::new());
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let _job = start_obedient(&cgroup, &named);
    assert!(cgroup.shell("head -c 100M /dev/zero > file").current_dir(&directory).status().unwrap().success());
    let memory = &run(&mut cgperf(&format!("explain {named} -e task-clock -d 100ms")), 0).0[0]["memory"];
    assert!(memory["peak_bytes"].as_u64() > Some(100 * MI), "{memory}");
    assert!((1..32 * MI).contains(&memory["needed_bytes"].as_u64().unwrap()), "{memory}");
}

/// Without pressure files, as on a host with only v1, the wait for I/O is the share of the time that is `blocked`.
fn frozen_job_waits_for_nothing() {
    let (freezer, named, directory) = (Limited::new("freezer"), Cgroup::new(), tempfile::tempdir().unwrap());
    let _job = start_obedient(&freezer, &named);
    let (state, capture) = (freezer.dir.join("freezer.state"), directory.path().join("capture"));
    fs::write(&state, "FROZEN").unwrap();
    let captured = cgperf(&format!("capture {} {named} -e task-clock -d 1s", capture.display())).output();
    fs::write(&state, "THAWED").unwrap();
    assert!(captured.unwrap().status.success());
    let saved: Value = serde_json::from_str(&fs::read_to_string(capture.join("statistics.jsonl")).unwrap()).unwrap();
    assert_eq!(saved["facts"]["threads"]["blocked"], 0.0, "{saved}");
}

fn does_not_deny_an_oom_kill_whose_cgroup_is_gone() {
    let (cgroup, named) = (Limited::with_memory(64 * MI), Cgroup::new());
    let _job = start_obedient(&cgroup, &named);
    let explain = |length| cgperf(&format!("explain {named} -e task-clock -d {length}"));
    let kill_a_step = || {
        let step = Limited::make(cgroup.dir.join("step"), false);
        assert!(!step.shell("exec $JOB hold=128").status().unwrap().success());
    };
    assert_eq!(run(&mut explain("100ms"), 0).0[0]["memory"]["oom_kills"], 0);

    // The watcher is stopped meanwhile, so no sample can see the step.
    let watcher = Stream::start(&mut explain("600s"));
    let pid = Pid::from_child(&watcher.process.0);
    watcher.wait_until_watching();
    kill_process(pid, Signal::STOP).unwrap();
    kill_a_step();
    for signal in [Signal::TERM, Signal::CONT] {
        kill_process(pid, signal).unwrap();
    }
    let report = watcher.finish().remove(0);
    assert_eq!(report["memory"]["oom_kills"], 1, "{report}");

    let report = run(&mut explain("100ms"), 0).0.remove(0);
    assert!(report["memory"]["oom_kills"].is_null(), "{report}");
    assert!(why_unchecked(&report, "oom-killed").unwrap().contains("is gone"), "{report}");
}

fn counts_a_shared_address_space_once() {
    let peak = |job| run_job(job)["memory"]["peak_bytes"].as_u64().unwrap() / MI;
    assert!((64..96).contains(&peak("share-address-space+hold=64+burn+burn")));
    assert!((128..160).contains(&peak("hold=64+fork+hold=64+burn+burn+burn")));
}

fn gives_the_hugepage_share_while_it_computed() {
    let computing = "+burn".repeat(6);
    let report = run_job(&format!("hold=160+nap+remap-huge{computing}"));
    assert!(
        report["memory"]["huge_share"].as_f64() > Some(0.6) && finding(&report, "small-pages").is_none(),
        "{report}"
    );
    // What it allocates at the last moment is not what it computed on.
    let report = run_job(&format!("{}+hold=160", &computing[1..]));
    assert!(finding(&report, "small-pages").is_none(), "{report}");
    let report = run_job(&format!("disable-hugepages+hold=256+remap-huge{computing}"));
    assert_eq!(finding(&report, "small-pages").unwrap()["evidence"]["cause"], "prctl", "{report}");
}
