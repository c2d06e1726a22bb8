//! The one table of metrics.
//!
//! An entry in [`METRICS`] is all that a metric needs. It gets a column in the table, in CSV and in `top`, a key in
//! JSON and a series in the exporter, and `-M` can ask for its events by the name of its topic.

use crate::error::{Error, Result, listing};
use crate::event::names::{BACKEND_STALLS, CYCLES, Code, FRONTEND_STALLS, INSTRUCTIONS};
use crate::event::processor::{Misses, Model, Shares};

/// A name that `-M` takes.
pub(crate) type Topic = &'static str;

pub(crate) const TOP_DOWN: Topic = "topdown";
pub(crate) const CACHE: Topic = "cache";
pub(crate) const BRANCH: Topic = "branch";
pub(crate) const TLB: Topic = "tlb";
pub(crate) const FREQUENCY: Topic = "frequency";
pub(crate) const CPI: &str = "cpi";
/// No generic formula has more inputs than this.
pub(super) const MAX_INPUTS: usize = 8;

/// A number that is worked out from counts.
#[derive(Debug)]
pub(crate) struct Metric {
    /// Its key in JSON and CSV. `{}` stands for the name of its first input.
    pub name: &'static str,
    /// The same for tables.
    pub heading: &'static str,
    pub formula: Formula,
    pub style: Style,
}

#[derive(Debug)]
pub(crate) enum Formula {
    /// From the kernel's generic events, on any processor.
    Generic {
        inputs: &'static [Input],
        /// From the inputs' counts. A result that is not finite, such as one divided by 0, is shown as unknown.
        value: fn(&[f64]) -> f64,
        /// Each topic that asks for it, with the group of events that is then counted. A processor's own events for
        /// that topic take their place.
        groups: &'static [(Topic, &'static str)],
        /// Whether it is shown whenever its events are counted, and not only when it is asked for.
        is_automatic: bool,
    },
    /// Misses for each thousand instructions, from the processor's own events.
    Misses(Topic, fn(&Misses) -> &'static [u64]),
    /// A top-down share, from the processor's own events.
    Share(fn(&Shares) -> f64),
}

#[derive(Debug)]
pub(crate) enum Input {
    Event(Code),
    /// Any generic event that counts cache, TLB or branch misses.
    Misses,
    /// The nanoseconds on a CPU in which the first input counted, which must have been in both processor modes.
    Time,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Style {
    Decimals(usize),
    /// A share from 0 to 1, which tables show in percent.
    Percent,
}

pub(crate) static METRICS: &[Metric] = &[
    Metric {
        name: CPI,
        heading: "CPI",
        formula: Formula::Generic {
            inputs: &[Input::Event(CYCLES), Input::Event(INSTRUCTIONS)],
            value: |counts| if counts[0] > 0.0 { counts[0] / counts[1] } else { f64::NAN },
            groups: &[(CPI, "cycles,instructions")],
            is_automatic: true,
        },
        style: Style::Decimals(3),
    },
    Metric {
        name: "{}/ki",
        heading: "{}/ki",
        formula: Formula::Generic {
            inputs: &[Input::Misses, Input::Event(INSTRUCTIONS)],
            value: |counts| counts[0] * 1000.0 / counts[1],
            groups: &[
                (CACHE, "cache-misses,instructions"),
                (BRANCH, "branch-misses,instructions"),
                (TLB, "dTLB-load-misses,instructions"),
            ],
            is_automatic: true,
        },
        style: Style::Decimals(2),
    },
    share("retiring", "RETIRING", |shares| shares.retiring),
    share("frontend_bound", "FRONTEND", |shares| shares.frontend),
    share("bad_speculation", "BAD SPEC", |shares| shares.bad_speculation),
    share("backend_bound", "BACKEND", |shares| shares.backend),
    share("memory_bound", "MEMORY", |shares| shares.memory),
    share("core_bound", "CORE", |shares| shares.core),
    share("smt_contention", "SMT", |shares| shares.smt),
    stalls(
        "frontend_stalls",
        "FE STALLS",
        &[Input::Event(FRONTEND_STALLS), Input::Event(CYCLES)],
        &[(TOP_DOWN, "cycles,stalled-cycles-frontend")],
    ),
    stalls(
        "backend_stalls",
        "BE STALLS",
        &[Input::Event(BACKEND_STALLS), Input::Event(CYCLES)],
        &[(TOP_DOWN, "cycles,stalled-cycles-backend")],
    ),
    misses("l1d_mpki", "L1D/KI", CACHE, |misses| misses.l1d),
    misses("l2_mpki", "L2/KI", CACHE, |misses| misses.l2),
    misses("llc_mpki", "LLC/KI", CACHE, |misses| misses.llc),
    misses("branch_mpki", "BRANCH/KI", BRANCH, |misses| misses.branch),
    misses("dtlb_mpki", "DTLB/KI", TLB, |misses| misses.dtlb),
    Metric {
        name: "ghz",
        heading: "GHZ",
        formula: Formula::Generic {
            inputs: &[Input::Event(CYCLES), Input::Time],
            value: |counts| if counts[0] > 0.0 { counts[0] / counts[1] } else { f64::NAN },
            groups: &[(FREQUENCY, "cycles")],
            is_automatic: false,
        },
        style: Style::Decimals(2),
    },
];

const fn share(name: &'static str, heading: &'static str, pick: fn(&Shares) -> f64) -> Metric {
    Metric { name, heading, formula: Formula::Share(pick), style: Style::Percent }
}

/// A share of the cycles, which is what a processor without top-down can tell.
const fn stalls(
    name: &'static str,
    heading: &'static str,
    inputs: &'static [Input],
    groups: &'static [(Topic, &'static str)],
) -> Metric {
    let formula = Formula::Generic { inputs, value: |counts| counts[0] / counts[1], groups, is_automatic: false };
    Metric { name, heading, formula, style: Style::Percent }
}

const fn misses(
    name: &'static str,
    heading: &'static str,
    topic: Topic,
    pick: fn(&Misses) -> &'static [u64],
) -> Metric {
    Metric { name, heading, formula: Formula::Misses(topic, pick), style: Style::Decimals(2) }
}

impl Metric {
    pub(crate) fn topics(&self) -> Vec<Topic> {
        match self.formula {
            Formula::Generic { groups, .. } => groups.iter().map(|&(topic, _)| topic).collect(),
            Formula::Misses(topic, _) => vec![topic],
            Formula::Share(_) => vec![TOP_DOWN],
        }
    }

    /// Whether it is one of the processor's own metrics, and this model has the events for it.
    pub(crate) fn is_offered_by(&self, model: &Model) -> bool {
        match self.formula {
            Formula::Generic { .. } => false,
            Formula::Misses(_, pick) => !pick(&model.misses).is_empty(),
            Formula::Share(pick) => model.top_down.iter().any(|method| !pick(&method.dry_run(|_| true)).is_nan()),
        }
    }
}

pub(crate) fn topics() -> Vec<Topic> {
    let mut topics = Vec::new();
    for topic in METRICS.iter().flat_map(Metric::topics) {
        topics.extend((!topics.contains(&topic)).then_some(topic));
    }
    topics
}

/// The topic of this name, or that of the metric of this name.
pub(crate) fn topic(name: &str) -> Result<Topic> {
    let is_named = |candidate: &str| candidate.eq_ignore_ascii_case(name.trim());
    let of_metric = || METRICS.iter().find(|metric| is_named(metric.name))?.topics().pop();
    topics().into_iter().find(|topic| is_named(topic)).or_else(of_metric).ok_or_else(|| {
        Error::usage(format!("there is no metric named {name:?}"))
            .with_fix(format!("choose from {}", listing(topics())))
    })
}

/// Whether a model has events of its own for a topic.
pub(crate) fn has_own_events(model: Option<&Model>, topic: Topic) -> bool {
    model.is_some_and(|model| METRICS.iter().any(|metric| metric.topics() == [topic] && metric.is_offered_by(model)))
}

/// A model's own events that count misses for a topic.
pub(crate) fn miss_events(model: &Model, topic: Topic) -> impl Iterator<Item = u64> {
    let events = move |metric: &Metric| match metric.formula {
        Formula::Misses(of, pick) if of == topic => pick(&model.misses),
        _ => &[],
    };
    METRICS.iter().flat_map(events).copied()
}

/// The groups of generic events that a topic asks for, each with its metric.
pub(crate) fn generic_groups(table: &'static [Metric], topic: Topic) -> Vec<(&'static Metric, crate::event::Events)> {
    let mut found = Vec::new();
    for metric in table {
        let Formula::Generic { groups, .. } = metric.formula else { continue };
        for (_, events) in groups.iter().filter(|(of, _)| *of == topic) {
            found.push((metric, format!("{{{events}}}").parse().expect("the table's groups are valid")));
        }
    }
    found
}
