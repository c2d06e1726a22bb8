//! `serve` and `topology --publish`, against real servers on loopback. `ci/fleet` installs those.
//!
//! Each test lists its [`needs`].

mod cluster;
mod deploy;
mod kubelet;
mod live;
#[path = "../needs/mod.rs"]
mod needs;
mod node;
mod prometheus;
mod publish;
mod rig;
mod serve;

use libtest_mimic::Arguments;
use needs::Needs;

/// A name, what it needs, and the test.
type Test = (&'static str, &'static [&'static str], fn());

/// Lists functions as tests with the same needs.
#[macro_export]
macro_rules! tests {
    ($needs:tt: $($test:ident),+ $(,)?) => { &[$((stringify!($test), &$needs, $test as fn())),+] };
}

fn main() {
    let arguments = Arguments::from_args();
    let mut host = Needs::new(&arguments);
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
    let mut trials = Vec::new();
    for (module, tests) in modules {
        for &(name, needs, test) in tests {
            trials.push(host.trial(format!("{module}::{name}"), needs, test));
        }
    }
    let conclusion = libtest_mimic::run(&arguments, trials);
    cluster::stop_shared();
    conclusion.exit();
}
