//! The collectors that are compared, and how each is started.

use std::path::Path;
use std::process::Command;

use clap::ValueEnum;

use crate::{INTERVAL, TOP, jobs};

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Collector {
    PerfStat,
    PerfStatBpf,
    Reopen,
    Floor,
    Perf,
    Bpf,
}

/// The programs under test, and the group of events that they all count.
pub(crate) struct Programs<'a> {
    pub perf: &'a Path,
    pub cgperf: &'a Path,
    pub events: &'a str,
}

impl Collector {
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::PerfStat => "perf stat",
            Self::PerfStatBpf => "perf stat bpf",
            Self::Reopen => "reopen model",
            Self::Floor => "bare reads",
            Self::Perf => "cgperf perf",
            Self::Bpf => "cgperf bpf",
        }
    }

    /// The command, and the number of lines that it prints for each interval.
    pub(crate) fn command(self, programs: &Programs<'_>, cgroups: usize) -> (Command, usize) {
        match self {
            Self::PerfStat => (programs.perf_stat(cgroups, &[]), 2 * cgroups),
            Self::PerfStatBpf => (programs.perf_stat(cgroups, &["--bpf-counters"]), 2 * cgroups),
            Self::Reopen => (jobs::own("reopen", cgroups), 1),
            Self::Floor => (jobs::own("floor", cgroups), 1),
            Self::Perf => (programs.cgperf_stat("perf"), cgroups),
            Self::Bpf => (programs.cgperf_stat("bpf"), cgroups),
        }
    }
}

impl Programs<'_> {
    /// With `-o`, perf buffers its output, which is its cheapest way to print.
    fn perf_stat(&self, cgroups: usize, options: &[&str]) -> Command {
        let names: Vec<String> = (0..cgroups).map(|number| format!("b/{number}")).collect();
        let mut perf = Command::new(self.perf);
        perf.args(["stat", "-a", "-x,", "-o", "/dev/stdout", "-I", &INTERVAL.as_millis().to_string()]).args(options);
        perf.args(["-e", &format!("{{{}}}", self.events), "--for-each-cgroup", &names.join(",")]);
        perf
    }

    fn cgperf_stat(&self, backend: &str) -> Command {
        let mut cgperf = Command::new(self.cgperf);
        cgperf.args(["stat", "--under", TOP, "--format", "json", "--backend", backend, "-e", self.events]);
        cgperf.args(["-I", &format!("{}ms", INTERVAL.as_millis())]);
        cgperf
    }
}
