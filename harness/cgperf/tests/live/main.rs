//! Tests against the running kernel, in cgroups of their own. Each backend passes the same ones.
//!
//! Each test lists its [`needs`] beyond `make-cgroups`, which all have.

mod allocator;
mod backends;
mod figures;
mod hugepages;
mod jobs;
mod lifetimes;
mod memory_steps;
mod model;
#[path = "../needs/mod.rs"]
mod needs;
mod pool_account;
mod privilege;
mod processes;
mod record;
mod reports;
mod rig;
mod scale;
mod sudo;
mod workload;

use libtest_mimic::Arguments;
use needs::Needs;
use rig::despite_hidden_switches;

fn main() {
    workload::run_if_asked();
    allocator::run_if_asked();
    let mut arguments = Arguments::from_args();
    arguments.test_threads = Some(1);
    let mut host = Needs::new(&arguments);
    let mut trials = Vec::new();
    for (backend, needs) in [("perf", &["make-cgroups"][..]), ("bpf", &["make-cgroups", "bpf"][..])] {
        let churn = ("churn_leaves_nothing_behind", scale::churn_leaves_nothing_behind as fn(_));
        for (name, test) in backends::TESTS.into_iter().chain(lifetimes::BACKEND_TESTS).chain([churn]) {
            trials.push(
                host.trial(format!("{backend}::{name}"), needs, move || despite_hidden_switches(|| test(backend))),
            );
        }
        // The model needs cgroup v2, for its freezer and its cpu.stat.
        let name = format!("{backend}::every_row_agrees_with_the_kernel_or_is_incomplete");
        trials.push(
            host.trial(name, &[needs, &["cgroup-perf"]].concat(), move || {
                despite_hidden_switches(|| model::run(backend))
            }),
        );
    }
    for (name, needs, test) in scale::TESTS
        .into_iter()
        .chain(lifetimes::TESTS)
        .chain(privilege::TESTS)
        .chain(processes::TESTS.iter().copied())
        .chain(reports::TESTS)
        .chain(figures::TESTS)
        .chain(record::TESTS)
        .chain(jobs::TESTS)
        .chain(sudo::TESTS)
        .chain(hugepages::TESTS)
        .chain(pool_account::TESTS)
    {
        trials.push(
            host.trial(name.to_owned(), &[&["make-cgroups"], needs].concat(), move || despite_hidden_switches(test)),
        );
    }
    libtest_mimic::run(&arguments, trials).exit();
}
