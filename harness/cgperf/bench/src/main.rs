//! What per-cgroup counting costs, collector by collector, in one run. Start it with `ci/bench`.

mod collector;
mod jobs;
mod measure;
mod models;
mod report;
mod switches;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Parser, ValueEnum};
use collector::{Collector, Programs};
use measure::Cost;

/// The cgroup whose children are counted, in the private hierarchy that `ci/sandbox` mounts.
const TOP: &str = "/sys/fs/cgroup/b";
const INTERVAL: Duration = Duration::from_millis(250);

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
    /// The perf to measure. For perf-stat-bpf it must have --bpf-counters
    #[arg(long, default_value = "perf")]
    perf: PathBuf,
    /// The cgperf to measure [default: the one beside this program]
    #[arg(long)]
    cgperf: Option<PathBuf>,
    /// Where to write figures.md and plot.svg
    #[arg(long)]
    out: Option<PathBuf>,
}

/// One collector at one size: its cost, or why it could not run.
struct Outcome {
    cgroups: usize,
    collector: Collector,
    cost: Result<Cost, String>,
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
    let cgperf = args.cgperf.clone().unwrap_or_else(|| jobs::own_file().with_file_name("cgperf"));
    let programs = Programs { perf: &args.perf, cgperf: &cgperf, events: models::events().0 };

    let mut outcomes = Vec::new();
    for &cgroups in &args.sizes {
        (0..cgroups).try_for_each(|number| fs::create_dir_all(cgroup(number)))?;
        switches::make_cgroups()?;
        // Collectors take turns, so that a slow spell of the machine falls on all of them.
        let mut rounds: Vec<Vec<Result<Cost, String>>> = vec![Vec::new(); collectors.len()];
        for round in 1..=args.rounds {
            for (collector, rounds) in
                collectors.iter().zip(&mut rounds).filter(|(_, rounds)| rounds.iter().all(Result::is_ok))
            {
                eprintln!("{cgroups} cgroups, round {round}: {}", collector.label());
                let (command, lines) = collector.command(&programs, cgroups);
                rounds.push(measure::collector(command, lines, args.intervals));
            }
        }
        for (&collector, rounds) in collectors.iter().zip(rounds) {
            let cost = rounds.into_iter().collect::<Result<Vec<_>, _>>().map(|rounds| Cost::of_rounds(&rounds));
            outcomes.push(Outcome { cgroups, collector, cost });
        }
        switches::remove_cgroups()?;
        (0..cgroups).try_for_each(|number| fs::remove_dir(cgroup(number)))?;
    }

    let figures = report::figures(&outcomes, &programs, args.rounds * args.intervals, limit.maximum);
    println!("{figures}");
    if let Some(out) = args.out {
        fs::create_dir_all(&out)?;
        fs::write(out.join("figures.md"), figures)?;
        fs::write(out.join("plot.svg"), report::plot(&outcomes))?;
    }
    // Reaching a limit is a result. Any other failure means that the benchmark is broken.
    let broken = outcomes.iter().find_map(|outcome| outcome.cost.as_ref().err().filter(|why| !measure::is_limit(why)));
    broken.map_or(Ok(()), |why| Err(std::io::Error::other(why.clone())))
}
