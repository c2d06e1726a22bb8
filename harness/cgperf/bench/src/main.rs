//! What per-cgroup counting costs, collector by collector, in one run. Start it with `ci/bench`.

mod jobs;
mod measure;
mod models;
mod report;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use clap::{Parser, ValueEnum};
use measure::Cost;

/// The cgroup whose children are counted, in the private hierarchy that `ci/sandbox` mounts.
const TOP: &str = "/sys/fs/cgroup/b";
const INTERVAL: Duration = Duration::from_millis(250);

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Collector {
    PerfStat,
    Reopen,
    Floor,
    Perf,
    Bpf,
}

#[derive(Debug, Parser)]
struct Args {
    /// Numbers of cgroups
    #[arg(long, value_delimiter = ',', default_value = "10,100,1000,10000")]
    sizes: Vec<usize>,
    /// Collectors to run [default: all]
    #[arg(long, value_delimiter = ',')]
    only: Vec<Collector>,
    /// Intervals to take the median of, in each round
    #[arg(long, default_value_t = 5)]
    intervals: usize,
    /// Times that every collector takes its turn
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    /// Where to write figures.md and plot.svg
    #[arg(long)]
    out: Option<PathBuf>,
}

/// One collector at one size: its cost with every cgroup idle and with some busy, or why it could not run.
struct Outcome {
    cgroups: usize,
    collector: Collector,
    costs: Result<[Cost; 2], String>,
}

impl Collector {
    fn label(self) -> &'static str {
        match self {
            Self::PerfStat => "perf stat",
            Self::Reopen => "reopen model",
            Self::Floor => "bare reads",
            Self::Perf => "cgperf perf",
            Self::Bpf => "cgperf bpf",
        }
    }

    /// The command, and the number of lines that it prints for each interval.
    fn command(self, cgroups: usize, events: &str) -> (Command, usize) {
        let milliseconds = INTERVAL.as_millis().to_string();
        match self {
            Self::PerfStat => {
                let names: Vec<String> = (0..cgroups).map(|number| format!("b/{number}")).collect();
                let mut perf = Command::new("perf");
                perf.args([
                    "stat",
                    "-a",
                    "-x,",
                    "--log-fd",
                    "1",
                    "-I",
                    &milliseconds,
                    "-e",
                    &format!("{{{events}}}"),
                    "--for-each-cgroup",
                    &names.join(","),
                ]);
                (perf, 2 * cgroups)
            }
            Self::Reopen | Self::Floor => (jobs::own(if self == Self::Floor { "floor" } else { "reopen" }, cgroups), 1),
            Self::Perf | Self::Bpf => {
                let mut cgperf = Command::new(jobs::own_file().with_file_name("cgperf"));
                cgperf.args([
                    "stat",
                    "--under",
                    TOP,
                    "--format",
                    "json",
                    "-I",
                    &format!("{milliseconds}ms"),
                    "-e",
                    events,
                ]);
                cgperf.args(["--backend", if self == Self::Perf { "perf" } else { "bpf" }]);
                (cgperf, cgroups)
            }
        }
    }
}

fn cgroup(number: usize) -> PathBuf {
    Path::new(TOP).join(number.to_string())
}

fn main() -> std::io::Result<()> {
    jobs::run_if_asked();
    let args = Args::parse();
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit { current: limit.maximum, ..limit },
    )?;
    let collectors = if args.only.is_empty() { Collector::value_variants() } else { &args.only };
    let events = models::events().0;

    let mut outcomes = Vec::new();
    for &cgroups in &args.sizes {
        (0..cgroups).try_for_each(|number| fs::create_dir_all(cgroup(number)))?;
        // Collectors take turns, so that a slow spell of the machine falls on all of them.
        let mut rounds: Vec<Vec<Result<[Cost; 2], String>>> = vec![Vec::new(); collectors.len()];
        for round in 1..=args.rounds {
            for (collector, rounds) in
                collectors.iter().zip(&mut rounds).filter(|(_, rounds)| rounds.iter().all(Result::is_ok))
            {
                eprintln!("{cgroups} cgroups, round {round}: {}", collector.label());
                let (command, lines) = collector.command(cgroups, events);
                rounds.push(measure::collector(command, lines, args.intervals));
            }
        }
        for (&collector, rounds) in collectors.iter().zip(rounds) {
            let median = |rounds: Vec<[Cost; 2]>| {
                [0, 1].map(|load| Cost::median(rounds.iter().map(|costs| costs[load]).collect()))
            };
            outcomes.push(Outcome {
                cgroups,
                collector,
                costs: rounds.into_iter().collect::<Result<_, _>>().map(median),
            });
        }
        (0..cgroups).try_for_each(|number| fs::remove_dir(cgroup(number)))?;
    }

    let figures = report::figures(&outcomes, events, args.rounds * args.intervals, limit.maximum);
    println!("{figures}");
    if let Some(out) = args.out {
        fs::create_dir_all(&out)?;
        fs::write(out.join("figures.md"), figures)?;
        fs::write(out.join("plot.svg"), report::plot(&outcomes))?;
    }
    // Running out of descriptors is a result. Any other failure means that the benchmark is broken.
    let broken = outcomes
        .iter()
        .find_map(|outcome| outcome.costs.as_ref().err().filter(|why| *why != measure::OUT_OF_DESCRIPTORS));
    broken.map_or(Ok(()), |why| Err(std::io::Error::other(why.clone())))
}
