//! `run` and `explain` where they depend on privilege, and against the kernel's accounts. The lab proves the diagnosis.

use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::rig::{Cgroup, Process, Stream, cgperf, count, program, run, through, wait_until};
use crate::scale::Test;
use crate::workload::{self, FAULTS, NOBODY, SLACK};

pub(crate) const TESTS: [Test; 7] = [
    ("run_counts_a_command_below_the_callers_cgroup", &["cgroup-perf"], run_counts_below_the_callers_cgroup),
    ("run_leaves_nothing_when_it_is_killed", &["cgroup-perf"], run_leaves_nothing_when_it_is_killed),
    ("run_says_when_a_command_leaves_its_cgroup", &["cgroup-perf"], run_says_when_a_command_leaves_its_cgroup),
    ("run_inherits_counters_for_an_ordinary_user", &["root", "paranoid-2"], run_inherits_counters_for_a_user),
    ("explain_names_a_neighbour_live_and_from_a_capture", &["cgroup-perf"], explain_names_a_neighbour),
    ("explain_all_counts_nested_and_later_work_once", &["cgroup-perf"], explain_all_counts_nested_and_later_work_once),
    ("top_shows_a_wait_and_explains_it_at_a_key", &["cgroup-perf", "tmux"], top_shows_a_wait_and_explains_it),
];

/// `cgperf run` of one of `workload`'s jobs, started in `caller`.
fn run_job(caller: &Cgroup, job: &str) -> Command {
    let script = format!(r#"echo $$ > {}/cgroup.procs && exec "$0" "$@""#, caller.dir().display());
    let (mut command, worker) =
        (through(&["sh", "-c", &script], &program(), "run -e page-faults --"), workload::command(None, job));
    command.arg(worker.get_program()).args(worker.get_args());
    command
}

fn report_of(command: &mut Command) -> Value {
    let (_, said) = run(command, 0);
    serde_json::from_str(said.lines().last().unwrap()).unwrap()
}

fn children(cgroup: &Cgroup) -> usize {
    std::fs::read_dir(cgroup.dir()).unwrap().flatten().filter(|entry| entry.path().is_dir()).count()
}

fn run_counts_below_the_callers_cgroup() {
    let caller = Cgroup::new();
    let _neighbour = caller.start("tick");
    let _abandoned = caller.child(format_args!("cgperf-run-{}", i32::MAX));
    let report = report_of(&mut run_job(&caller, "faults+fork+faults"));
    assert!((2 * FAULTS..2 * (FAULTS + SLACK)).contains(&count(&report, "page-faults")), "{report}");
    assert!(report["cgroup"].as_str().unwrap().starts_with(&format!("{caller}/")), "{report}");
    assert!(report["method"] == "cgroup" && report["source"] == "perf" && report["complete"] == true, "{report}");
    assert_eq!(children(&caller), 0);
}

fn run_leaves_nothing_when_it_is_killed() {
    let caller = Cgroup::new();
    let mut wrapper = Process(run_job(&caller, "say+sleep").stdout(Stdio::piped()).spawn().unwrap());
    std::io::Read::read_exact(wrapper.0.stdout.as_mut().unwrap(), &mut [0]).unwrap();
    assert_eq!(children(&caller), 1);
    kill_process(Pid::from_child(&wrapper.0), Signal::KILL).unwrap();
    let is_empty = || std::fs::read_to_string(caller.dir().join("cgroup.procs")).unwrap().is_empty();
    wait_until("the command and its cgroup are gone", || children(&caller) == 0 && is_empty());
}

fn run_says_when_a_command_leaves_its_cgroup() {
    let (caller, elsewhere) = (Cgroup::new(), Cgroup::new());
    let job = format!("join={}{}", elsewhere.dir().display(), "+compute+faults".repeat(20));
    let report = report_of(&mut run_job(&caller, &job));
    assert!(report["complete"] == false && report["notes"].to_string().contains("left_cgroup"), "{report}");
    assert!(report["counts"].as_object().unwrap().values().all(Value::is_null), "{report}");
    let cpu_s = report["cpu"]["user_s"].as_f64().unwrap() + report["cpu"]["system_s"].as_f64().unwrap();
    assert!(cpu_s >= 0.95 * elsewhere.cpu_time_ns() as f64 / 1e9, "{report}");
}

fn run_inherits_counters_for_a_user() {
    let folder = tempfile::tempdir().unwrap();
    let copy = |from: &std::path::Path, name: &str, mode: u32| {
        std::fs::copy(from, folder.path().join(name)).unwrap();
        std::fs::set_permissions(folder.path().join(name), PermissionsExt::from_mode(mode)).unwrap();
        folder.path().join(name)
    };
    std::fs::set_permissions(folder.path(), PermissionsExt::from_mode(0o755)).unwrap();
    let (cgperf, user) = (copy(&program(), "cgperf", 0o755), NOBODY.to_string());
    let as_user = |worker: &std::path::Path, job: &str| {
        let launcher = ["setpriv", "--reuid", &user, "--regid", &user, "--clear-groups"];
        report_of(through(&launcher, &cgperf, "run -e page-faults --").arg(worker).args(["--job", job]))
    };
    let worker = std::env::current_exe().unwrap();
    let report = as_user(&copy(&worker, "readable", 0o755), "faults+fork+faults");
    assert!((2 * FAULTS..2 * (FAULTS + SLACK)).contains(&count(&report, "page-faults")), "{report}");
    assert!(report["method"] == "inherited" && report["scope"] == "user" && report["complete"] == true, "{report}");
    // The kernel takes the counters from a program that its user may not read.
    let report = as_user(&copy(&worker, "execute-only", 0o711), &["compute"; 20].join("+"));
    assert!(report["complete"] == false && report["notes"].to_string().contains("process_missed"), "{report}");
}

fn explain_names_a_neighbour() {
    let top = Cgroup::new();
    let (job, rival) = (top.child("job"), top.child("rival"));
    // Several rivals, so that they stand out among whatever else runs here.
    let _running = [&job, &rival, &rival, &rival].map(|cgroup| cgroup.start("pin+spin"));
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().join("root");
    run(&mut cgperf(&format!("capture {} {job} -e task-clock -d 3s", root.display())), 0);
    for args in [format!("explain {job} -e task-clock -d 3s"), format!("--root {} explain {job}", root.display())] {
        let report = run(&mut cgperf(&args), 0).0.remove(0);
        let finding = &report["findings"][0];
        assert!(finding["id"] == "starved" && rival.owns(&finding["suspects"][0]), "{report}");
        let (used, waited) = (report["cpu"]["used"].as_f64().unwrap(), report["waited"]["cpu"].as_f64().unwrap());
        assert!(used < 0.35 && (0.85..1.05).contains(&(used + waited)), "{report}");
    }
}

fn explain_all_counts_nested_and_later_work_once() {
    let (top, number) = (Cgroup::new(), fastrand::u32(1 << 26..1 << 30));
    let scope = top.child("slurmstepd.scope");
    let job = scope.child(format_args!("job_{number}"));
    let _sleeper = job.start("sleep");
    let explain = Stream::start(&mut cgperf("explain --all -e task-clock -d 600s"));
    explain.wait_until_watching();
    let container = job.child(format_args!("docker-{number:064x}.scope"));
    assert!(workload::command(Some(&container), "nap+burn+burn").status().unwrap().success());
    kill_process(Pid::from_child(&explain.process.0), Signal::TERM).unwrap();
    let reports = explain.finish();
    let cpu_s = |cgroup: &Cgroup| {
        let report =
            reports.iter().find(|report| cgroup.owns(report)).unwrap_or_else(|| panic!("{cgroup}: {reports:?}"));
        report["cpu"]["used"].as_f64().unwrap() * report["elapsed_s"].as_f64().unwrap()
    };
    let charged_s = container.cpu_time_ns() as f64 / 1e9;
    assert!((cpu_s(&container) / charged_s - 1.0).abs() < 0.02 && cpu_s(&job) < 0.02 * charged_s, "{reports:?}");
}

fn top_shows_a_wait_and_explains_it() {
    let top = Cgroup::new();
    let (job, rival) = (top.child("job"), top.child("rival"));
    let _running = [&job, &rival, &rival, &rival].map(|cgroup| cgroup.start("pin+spin"));
    let folder = tempfile::tempdir().unwrap();
    let tmux = |args: &[&str]| {
        let mut tmux = Command::new("tmux");
        tmux.args(["-u", "-f", "/dev/null", "-S"]).arg(folder.path().join("socket")).args(args);
        String::from_utf8(tmux.env_remove("CGPERF_ROOT").output().unwrap().stdout).unwrap()
    };
    // When the cgroup goes, so do top and its terminal.
    tmux(&["new-session", "-d", "-x", "160", "-y", "40", program().to_str().unwrap(), "top", &job.to_string()]);
    wait_until("top shows that the job waits for most of the time", || {
        let screen = tmux(&["capture-pane", "-p"]);
        let words = |line| screen.lines().nth(line).unwrap_or_default().split_whitespace();
        let wait = words(1).zip(words(2)).find(|(heading, _)| *heading == "WAIT:CPU");
        wait.and_then(|(_, share)| share.trim_end_matches('%').parse().ok()) >= Some(65)
    });
    tmux(&["send-keys", "e"]);
    wait_until("its report names the rival", || {
        let screen = tmux(&["capture-pane", "-p"]);
        screen.contains("1. starved") && screen.contains(&format!(" in {rival}:"))
    });
}
