//! The exporter with no more rights than the DaemonSet and the systemd unit give it.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use rustix::process::Signal;

use crate::cluster::shared;
use crate::live::Parent;
use crate::rig::{CGPERF, Daemon, Exporter, assert_has, eventually, isolated, repo, run};
use crate::{Test, tests};

pub(crate) const DAEMONSET: &[Test] =
    tests!(["kubernetes", "mount-namespace", "bpf", "paranoid-2"]: the_daemonset_s_rights_are_needed_and_enough);
pub(crate) const UNIT: &[Test] =
    tests!(["systemd-analyze", "strace", "mount-namespace", "bpf", "paranoid-2"]: the_unit_s_rights_are_enough);

/// A cgroup with one child, and the options that count it.
fn workload(backend: &str) -> (Parent, Vec<String>) {
    let parent = Parent::new().unwrap();
    fs::create_dir(parent.dir.join("job")).unwrap();
    let args = ["--under", &parent.cgroup, "--backend", backend, "-e", "task-clock", "-I", "50ms"].map(String::from);
    (parent, args.into())
}

fn assert_counts(command: &mut Command, parent: &Parent, backend: &str) -> Exporter {
    let daemon = Daemon::start(command);
    let exporter = Exporter { url: daemon.line(), daemon };
    parent.work_in("job");
    let scrape = exporter.scrape_until("a count", |scrape| scrape.count("/job", "task-clock") > Some(0.0));
    assert_has(&scrape.0, &format!("source=\"{backend}\""));
    assert_has(&scrape.0, "cgperf_numa_memory_bytes");
    exporter
}

/// setpriv's notation for a set of capabilities.
fn only<'a>(capabilities: impl IntoIterator<Item = &'a str>) -> String {
    let added = capabilities.into_iter().map(|name| format!(",+{}", name.trim_start_matches("CAP_").to_lowercase()));
    format!("-all{}", added.collect::<String>())
}

/// Stands in for the kubelet: of the host, the root that the exporter is given holds only `/sys`.
fn the_daemonset_s_rights_are_needed_and_enough() {
    let daemonset = shared().json("get daemonset cgperf --namespace cgperf");
    let container = &daemonset["spec"]["template"]["spec"]["containers"][0];
    let strings = |list: &serde_json::Value| serde_json::from_value::<Vec<String>>(list.clone()).unwrap();
    let granted = strings(&container["securityContext"]["capabilities"]["add"]);
    let root = tempfile::tempdir().unwrap();
    let command = |without: &str, more: &[String]| {
        let script = r#"mount -t tmpfs none "$0" && mkdir "$0/sys" && mount --rbind /sys "$0/sys" && exec "$@""#;
        let kept = only(granted.iter().map(String::as_str).filter(|name| *name != without));
        let mut command = isolated("unshare");
        command.env("CGPERF_ROOT", root.path());
        command.args(["--mount", "sh", "-c", script]).arg(root.path());
        command.args(["setpriv", "--no-new-privs", "--inh-caps=-all", "--bounding-set", &kept, CGPERF]);
        command.args(["serve", "--listen=127.0.0.1:0"]).args(more);
        command
    };
    for (backend, needed) in [("perf", "PERFMON"), ("bpf", "BPF")] {
        let (parent, args) = workload(backend);
        assert_counts(&mut command("", &args), &parent, backend);
        assert_has(&run(&mut command(needed, &args), "", 1).1, &format!("CAP_{needed}"));

        let daemon = Daemon::start(command(needed, &args).arg("--keep-trying"));
        let scrape =
            Exporter { url: daemon.line(), daemon }.scrape_until("the refusal", |it| it.0.contains("not_counting"));
        assert_has(&scrape.0, &format!("CAP_{needed}"));
        assert_has(&scrape.0, "cgperf_numa_memory_bytes");
    }
}

/// Stands in for systemd: an ordinary user with the unit's capabilities, whose system calls are held to its filter.
fn the_unit_s_rights_are_enough() {
    let unit = fs::read_to_string(repo("book/src/deploy/cgperf.service")).unwrap();
    let setting =
        |key: &str| unit.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('=')).unwrap().split(' ');
    let dir = tempfile::tempdir().unwrap();
    fs::set_permissions(dir.path(), Permissions::from_mode(0o755)).unwrap();
    let program = dir.path().join("cgperf");
    run(Command::new("install").arg(CGPERF).arg(&program), "", 0);
    let mut allowed = BTreeSet::new();
    setting("SystemCallFilter").for_each(|name| expand(name, &mut allowed));

    for backend in ["perf", "bpf"] {
        let (parent, more) = workload(backend);
        let (log, capabilities) = (dir.path().join(backend), only(setting("AmbientCapabilities")));
        let args = setting("ExecStart")
            .skip(1)
            .map(|arg| arg.replace("${LISTEN}", "127.0.0.1:0").replace("/run/", &format!("{}/", dir.path().display())));
        let mut command = isolated("strace");
        command.args(["-D", "-f", "-q", "-o"]).arg(&log);
        command.args(["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "--pdeathsig=TERM"]);
        command.args(["--no-new-privs", "--inh-caps", &capabilities, "--ambient-caps", &capabilities]);
        command.args(["--bounding-set", &only(setting("CapabilityBoundingSet"))]);
        let exporter = assert_counts(command.arg(&program).args(args).args(more), &parent, backend);
        exporter.daemon.signal(Signal::TERM);
        assert_eq!(exporter.daemon.end().0, Some(0));

        let log = eventually("the trace", || fs::read_to_string(&log).ok().filter(|log| log.contains("exit_group")));
        let calls = log.rsplit_once("execve(").unwrap().1.lines().skip(1);
        let calls: BTreeSet<String> =
            calls.filter_map(|line| Some(line.split_whitespace().nth(1)?.split_once('(')?.0.to_owned())).collect();
        assert!(calls.contains("perf_event_open"));
        assert_eq!(calls.difference(&allowed).collect::<Vec<_>>(), [""; 0], "outside the filter");
    }
}

/// Adds a system call, or those of a group such as `@system-service`.
fn expand(name: &str, calls: &mut BTreeSet<String>) {
    if calls.insert(name.to_owned()) && name.starts_with('@') {
        let (list, _) = run(isolated("systemd-analyze").args(["syscall-filter", name]), "", 0);
        list.lines().map(str::trim).filter(|line| !line.starts_with('#')).for_each(|member| expand(member, calls));
    }
}
