//! `serve` and `topology --publish`, against real servers on loopback. `ci/fleet` installs those.
//!
//! A test that this host cannot run is listed as ignored, with the reason; `PROOF_REQUIRE` makes it fail instead.

mod cluster;
mod deploy;
mod live;
mod node;
mod prometheus;
mod publish;
mod rig;
mod serve;

use std::process::Command;

use libtest_mimic::{Arguments, Trial};

/// A name, what it needs, and the test.
type Test = (&'static str, &'static [&'static str], fn());

/// Lists functions as tests with the same needs.
#[macro_export]
macro_rules! tests {
    ($needs:tt: $($test:ident),+ $(,)?) => { &[$((stringify!($test), &$needs, $test as fn())),+] };
}

fn why_unmet(need: &str) -> Option<&'static str> {
    let works = |script: &str| Command::new("sh").args(["-c", script]).output().is_ok_and(|ran| ran.status.success());
    let has = |programs: &str| programs.split(' ').all(|program| works(&format!("command -v {program}")));
    let (is_met, why) = match need {
        "prometheus" => (has("prometheus promtool curl setpriv"), "Prometheus is not installed (see ci/fleet)"),
        "kubernetes" => (
            has("etcd kube-apiserver kubectl openssl curl setpriv"),
            "etcd, kube-apiserver and kubectl are not on PATH (see ci/fleet)",
        ),
        "mount-namespace" => (works("unshare --mount true"), "it takes root to make a mount namespace"),
        "cgroup-perf" => (live::can_count("perf"), "this user may not make and count cgroups"),
        "bpf" => (live::can_count("bpf"), "this user may not count with BPF on this kernel"),
        "paranoid-2" => (works("[ $(cat /proc/sys/kernel/perf_event_paranoid) = 2 ]"), "perf_event_paranoid is not 2"),
        "strace" | "systemd-analyze" => (has(need), "it is not installed (see ci/fleet)"),
        _ => unreachable!("{need} is no requirement"),
    };
    (!is_met).then_some(why)
}

fn main() {
    let arguments = Arguments::from_args();
    let required = std::env::var("PROOF_REQUIRE").unwrap_or_default();
    let modules: [(&str, &[Test]); 8] = [
        ("serve", serve::TESTS),
        ("serve::live", live::TESTS),
        ("prometheus", prometheus::TESTS),
        ("publish", publish::WITHOUT_CLUSTER),
        ("publish", publish::TESTS),
        ("publish", publish::IN_POD),
        ("deploy", deploy::DAEMONSET),
        ("deploy", deploy::UNIT),
    ];
    let tests = modules.into_iter().flat_map(|(module, tests)| tests.iter().map(move |test| (module, test)));
    let trials = tests.map(|(module, &(name, needs, test))| {
        let name = format!("{module}::{name}");
        let Some((need, why)) = needs.iter().find_map(|need| Some((need, why_unmet(need)?))) else {
            return Trial::test(name, move || {
                test();
                Ok(())
            });
        };
        let is_required = required.split('+').any(|name| name == *need);
        if !arguments.list && !is_required {
            eprintln!("skipped {name}: needs {need}: {why}");
        }
        Trial::test(name, move || Err(format!("needs {need}: {why}").into())).with_ignored_flag(!is_required)
    });
    let conclusion = libtest_mimic::run(&arguments, trials.collect());
    cluster::stop_shared();
    conclusion.exit();
}
