//! Tests against the running kernel, in cgroups of their own. Each backend passes the same ones.
//!
//! A test that this host cannot run is listed as ignored, with the reason; `PROOF_REQUIRE` makes it fail instead.
//! `CGPERF_BIN` names the program where cargo's path does not hold, as in a lab guest.

mod backends;
mod privilege;
mod rig;
mod scale;
mod workload;

use std::collections::BTreeMap;

use libtest_mimic::{Arguments, Trial};
use rig::{Cgroup, cgperf};

/// The name of each requirement that is not met, with the reason.
fn unmet() -> BTreeMap<&'static str, String> {
    let mut unmet = BTreeMap::new();
    let refusal = |backend| {
        let cgroup = Cgroup::try_new().map_err(|error| format!("cannot make a cgroup: {error}"))?;
        let output = cgperf(&format!("stat {cgroup} -e task-clock -d 1ms --backend {backend}")).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        // Only a refusal by the host is a reason to skip. Any other failure is for the tests to show.
        let is_refusal =
            ["BPF cannot be used", "counting is denied", "perf_event_open"].iter().any(|text| said.contains(text));
        if output.status.code() == Some(1) && is_refusal {
            Err(said.lines().next().unwrap_or_default().to_owned())
        } else {
            Ok(())
        }
    };
    unmet.extend(refusal("perf").err().map(|why| ("cgroup-perf", why)));
    unmet.extend(refusal("bpf").err().map(|why| ("bpf", why)));
    if !rustix::process::geteuid().is_root() {
        unmet.insert("root", "it takes root to become another user".to_owned());
    }
    let level = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap_or_default();
    if level.trim() != "2" {
        unmet.insert("paranoid-2", format!("perf_event_paranoid is {}, not 2", level.trim()));
    }
    if !std::process::Command::new("setpriv")
        .args(["--bounding-set=-perfmon", "unshare", "-CU", "true"])
        .output()
        .is_ok_and(|output| output.status.success())
    {
        unmet.insert("util-linux", "util-linux's setpriv and unshare do not work here".to_owned());
    }
    if !std::path::Path::new("/sys/bus/event_source/devices/msr/events/tsc").exists() {
        unmet.insert("msr", "there is no msr PMU".to_owned());
    }
    if rig::is_v1() {
        unmet.insert("v2", "perf_event is on cgroup v1".to_owned());
    }
    unmet
}

fn main() {
    workload::run_if_asked();
    let mut arguments = Arguments::from_args();
    arguments.test_threads = Some(1);
    let (unmet, required) = (unmet(), std::env::var("PROOF_REQUIRE").unwrap_or_default());
    let mut trials = Vec::new();
    let mut add = |name: String, needs: &[&str], test: Box<dyn FnOnce() + Send>| {
        let missing = ["cgroup-perf"].iter().chain(needs).find_map(|need| unmet.get_key_value(need));
        trials.push(match missing {
            None => Trial::test(name, || {
                test();
                Ok(())
            }),
            Some((need, why)) => {
                let is_required = required.split('+').any(|name| name == *need);
                if !arguments.list && !is_required {
                    eprintln!("skipped {name}: needs {need}: {why}");
                }
                let message = format!("needs {need}: {why}");
                Trial::test(name, move || Err(message.into())).with_ignored_flag(!is_required)
            }
        });
    };
    for (backend, needs) in [("perf", &[][..]), ("bpf", &["bpf"][..])] {
        for (name, test) in backends::TESTS
            .into_iter()
            .chain([("churn_leaves_nothing_behind", scale::churn_leaves_nothing_behind as fn(_))])
        {
            add(format!("{backend}::{name}"), needs, Box::new(move || test(backend)));
        }
    }
    for (name, needs, test) in scale::TESTS.into_iter().chain(privilege::TESTS) {
        add(name.to_owned(), needs, Box::new(test));
    }
    libtest_mimic::run(&arguments, trials).exit();
}
