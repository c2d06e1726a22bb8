//! Runs loads whose behaviour is known, and checks that the counts and shares move as they must.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::{Check, Verdict};
use crate::counter::Counters;
use crate::counter::choice::{self, Request};
use crate::counter::inherited::InheritedCounters;
use crate::counter::loads::{self, Chain, Guesses};
use crate::counter::trial::on_kind;
use crate::error::{Error, Result};
use crate::host::Host;
use crate::host::processor::CoreKind;
use crate::measure::metric::{BRANCH, CACHE, CPI, FREQUENCY, TLB, TOP_DOWN, Topic};
use crate::measure::{Choice, Layout, Measurement, Tally, Totals};

const LOOP_INSTRUCTIONS: u64 = 200_000_000;
/// Interrupts add to the count where the kernel is counted too.
const LOOP_TOLERANCE: f64 = 0.02;
/// More than a core can keep in any cache, but for the largest servers' last level.
const CHAIN_BYTES: usize = 256 << 20;
/// Long enough for groups to take many turns.
const LOAD_TIME: Duration = Duration::from_millis(200);
/// Each set of topics is counted in a pass of its own, so that the first has the PMU to itself.
const PASSES: [&[Topic]; 3] = [&[FREQUENCY], &[TOP_DOWN], &[CACHE, BRANCH, TLB]];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Load {
    Loop,
    Chase,
    Branches,
}

/// A metric that a load must drive to `floor`, and to `factor` times what the plain loop has.
struct Expectation {
    name: &'static str,
    /// The first of these that is counted.
    metrics: &'static [&'static str],
    load: Load,
    floor: f64,
    factor: f64,
}

const fn rises(name: &'static str, metrics: &'static [&str], load: Load, floor: f64, factor: f64) -> Expectation {
    Expectation { name, metrics, load, floor, factor }
}

const EXPECTATIONS: [Expectation; 10] = [
    rises("verify: cpi", &[CPI], Load::Chase, 0.5, 2.0),
    rises("verify: l1d", &["l1d_mpki", "cache-misses/ki"], Load::Chase, 1.0, 10.0),
    rises("verify: l2", &["l2_mpki"], Load::Chase, 1.0, 10.0),
    rises("verify: llc", &["llc_mpki"], Load::Chase, 0.5, 10.0),
    rises("verify: tlb", &["dtlb_mpki", "dTLB-load-misses/ki"], Load::Chase, 1.0, 10.0),
    rises("verify: branches", &["branch_mpki", "branch-misses/ki"], Load::Branches, 1.0, 10.0),
    rises("verify: backend", &["backend_bound", "backend_stalls"], Load::Chase, 0.4, 1.0),
    rises("verify: memory", &["memory_bound"], Load::Chase, 0.3, 2.0),
    rises("verify: speculation", &["bad_speculation"], Load::Branches, 0.05, 2.0),
    rises("verify: frequency", &["ghz"], Load::Loop, 0.2, 1.0),
];

/// By load and name: each metric that was counted, and the instructions.
type Figures = BTreeMap<(Load, String), Option<f64>>;

impl Load {
    /// Also the name of its thread.
    fn name(self) -> &'static str {
        match self {
            Self::Loop => "loop",
            Self::Chase => "chase",
            Self::Branches => "branches",
        }
    }
}

pub(super) fn run(host: &Host) -> Result<Vec<Check>> {
    let request = |topics: &[Topic]| Request { optional_topics: topics.to_vec(), ..Request::default() };
    let passes =
        PASSES.iter().map(|topics| choice::choose(host, &request(topics), false)).collect::<Result<Vec<_>>>()?;
    let mut chain =
        Chain::new(CHAIN_BYTES).map_err(|error| Error::system("map memory for the pointer chase", error))?;
    let events: Vec<String> = passes.iter().map(|pass| pass.events.to_string()).collect();
    let kernel = host.kernel_text("osrelease").unwrap_or_default();
    let mut checks = vec![
        Check::new("verify: versions", Verdict::Note, format!("cgperf {}, Linux {kernel}", env!("CARGO_PKG_VERSION"))),
        Check::new("verify: events", Verdict::Note, events.join("; ")),
    ];
    let processor = &passes[0].processor;
    for kind in &processor.kinds {
        let mut figures = Figures::new();
        for pass in &passes {
            for load in [Load::Loop, Load::Chase, Load::Branches] {
                for (name, value) in measure(host, kind, pass, load, &mut chain)? {
                    figures.entry((load, name)).or_insert(value);
                }
            }
        }
        let place = if processor.is_hybrid() { format!("{}: ", kind.pmu_name()) } else { String::new() };
        checks.extend(judge(&figures).map(|check| Check { detail: format!("{place}{}", check.detail), ..check }));
    }
    Ok(checks)
}

/// Empty if this process may not run on that kind of core.
fn measure(
    host: &Host,
    kind: &CoreKind,
    choice: &Choice,
    load: Load,
    chain: &mut Chain,
) -> Result<Vec<(String, Option<f64>)>> {
    let count = |is_there: bool| {
        if !is_there {
            return Ok(Vec::new());
        }
        let (mut guesses, mut tally) = (Guesses::new(), Tally::default());
        let (mut counters, start) = (InheritedCounters::of_this_thread(host, &choice.events)?, Instant::now());
        let is_counted_loop = load == Load::Loop && loads::retire(LOOP_INSTRUCTIONS);
        while load != Load::Loop && start.elapsed() < LOAD_TIME {
            if load == Load::Chase { chain.chase(10_000) } else { guesses.make(100_000) }
        }
        counters.read(&mut |_, sample| tally.add(sample));

        let layout = Layout::new(choice.clone(), counters.scope);
        let (mut totals, mut measurement) = (Totals::default(), Measurement::default());
        totals.set(&layout, &tally);
        measurement.set(&layout, &totals, false);
        let mut figures: Vec<_> =
            layout.metrics.iter().map(|metric| metric.name.clone()).zip(measurement.metrics).collect();
        if let Some([_, instructions]) = layout.cpi_inputs().filter(|_| is_counted_loop) {
            let count = measurement.counts[layout.events.column_of(instructions)];
            figures.push(("instructions".to_owned(), count.map(|count| count as f64)));
        }
        Ok(figures)
    };
    on_kind(kind, load.name(), count).map_err(|error| Error::system("start a thread", error))?
}

fn judge(figures: &Figures) -> impl Iterator<Item = Check> {
    let figure = |load, name: &str| figures.get(&(load, name.to_owned())).copied();
    let verdict = |holds| if holds { Verdict::Ok } else { Verdict::Fail };
    let (status, detail) = match figure(Load::Loop, "instructions") {
        Some(Some(count)) => (
            verdict((count / LOOP_INSTRUCTIONS as f64 - 1.0).abs() <= LOOP_TOLERANCE),
            format!("a loop of {LOOP_INSTRUCTIONS} instructions counted {count}"),
        ),
        Some(None) => (Verdict::Fail, "the loop got no count".to_owned()),
        None => (Verdict::Unknown, "not checked: the counted loop cannot run here".to_owned()),
    };
    let expect = move |&Expectation { name, metrics, load, floor, factor }: &Expectation| {
        let Some(metric) = metrics.iter().find(|metric| figure(load, metric).is_some()) else {
            return Check::new(name, Verdict::Unknown, format!("not checked: there is no {} here", metrics[0]));
        };
        let Some((value, usual)) = figure(load, metric).flatten().zip(figure(Load::Loop, metric).flatten()) else {
            return Check::new(name, Verdict::Fail, format!("{metric} is counted, but came to no number"));
        };
        let least = floor.max(usual * factor);
        let (load, against) = match load {
            Load::Loop => (load.name(), String::new()),
            _ => (load.name(), format!(" and {usual:.2} in the loop")),
        };
        Check::new(
            name,
            verdict(value >= least),
            format!("{metric} is {value:.2} in the {load}{against}; expected {least:.2} or more"),
        )
    };
    [Check::new("verify: instructions", status, detail)].into_iter().chain(EXPECTATIONS.iter().map(expect))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_that_does_not_move_fails_and_one_that_is_missing_does_not_pass() {
        let figures = [
            (Load::Loop, "instructions", Some(190e6)),
            (Load::Loop, "cpi", Some(0.5)),
            (Load::Chase, "cpi", Some(9.0)),
            (Load::Loop, "cache-misses/ki", Some(3.0)),
            (Load::Chase, "cache-misses/ki", Some(3.0)),
            (Load::Loop, "l2_mpki", Some(0.0)),
            (Load::Chase, "l2_mpki", None),
        ];
        let figures = figures.into_iter().map(|(load, name, value)| ((load, name.to_owned()), value)).collect();
        let verdicts: Vec<Verdict> = judge(&figures).map(|check| check.status).take(5).collect();
        assert_eq!(verdicts, [Verdict::Fail, Verdict::Ok, Verdict::Fail, Verdict::Fail, Verdict::Unknown]);
    }
}
