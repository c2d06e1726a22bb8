//! The one table of metrics.
//!
//! An entry in [`METRICS`] is all that a metric needs. It gets a column in the table, in CSV and in `top`, a key in
//! JSON and a series in the exporter whenever its events are counted, and `-M` can ask for its group by name.

use crate::error::{Error, Result, listing};
use crate::event::names::{CYCLES, Code, INSTRUCTIONS};
use crate::event::{Event, Events, Scope, Spec};

/// A number that is worked out from counts.
#[derive(Debug)]
pub(crate) struct Metric {
    /// Its key in JSON and CSV. `{}` stands for the name of its first input.
    pub name: &'static str,
    /// The same for tables.
    pub heading: &'static str,
    pub inputs: &'static [Input],
    /// From the inputs' counts. A result that is not finite, such as one divided by 0, is shown as unknown.
    pub formula: fn(&[f64]) -> f64,
    pub decimals: usize,
    /// Each name that `-M` knows it by, with the group of events that is then counted for it.
    pub groups: &'static [(&'static str, &'static str)],
}

#[derive(Debug)]
pub(crate) enum Input {
    Event(Code),
    /// Any event that counts cache, TLB or branch misses.
    Misses,
}

pub(crate) const CPI: &str = "cpi";
/// How the names of the miss rates end.
pub(crate) const PER_KILO_INSTRUCTION: &str = "/ki";
/// No formula has more inputs than this.
pub(super) const MAX_INPUTS: usize = 8;

pub(crate) static METRICS: &[Metric] = &[
    Metric {
        name: CPI,
        heading: "CPI",
        inputs: &[Input::Event(CYCLES), Input::Event(INSTRUCTIONS)],
        formula: |counts| if counts[0] > 0.0 { counts[0] / counts[1] } else { f64::NAN },
        decimals: 3,
        groups: &[(CPI, "cycles,instructions")],
    },
    Metric {
        name: "{}/ki",
        heading: "{}/ki",
        inputs: &[Input::Misses, Input::Event(INSTRUCTIONS)],
        formula: |counts| counts[0] * 1000.0 / counts[1],
        decimals: 2,
        groups: &[
            ("cache", "cache-misses,instructions"),
            ("branch", "branch-misses,instructions"),
            ("tlb", "dTLB-load-misses,instructions"),
        ],
    },
];

/// A metric, tied to the events of one run.
#[derive(Debug, Clone)]
pub(crate) struct BoundMetric {
    pub name: String,
    pub heading: String,
    pub definition: &'static Metric,
    /// The places of its inputs among the events. `None` if it was asked for and they are not counted.
    pub inputs: Option<Vec<usize>>,
}

/// The group of events that `-M NAME` asks for.
pub(crate) fn group_for(name: &str) -> Result<Events> {
    let known = || METRICS.iter().flat_map(|metric| metric.groups);
    match known().find(|(known, _)| known.eq_ignore_ascii_case(name.trim())) {
        Some((_, events)) => format!("{{{events}}}").parse(),
        None => Err(Error::usage(format!("there is no metric named {name:?}"))
            .with_fix(format!("choose from {}", listing(known().map(|(name, _)| name))))),
    }
}

/// Every metric of `table` whose inputs are among `events`.
pub(crate) fn bind(table: &'static [Metric], events: &Events) -> Vec<BoundMetric> {
    let mut bound: Vec<BoundMetric> = Vec::new();
    for definition in table {
        for (first, event) in events.list.iter().enumerate() {
            if !definition.inputs[0].accepts(event) {
                continue;
            }
            let Some(inputs) = find_inputs(definition, events, first) else { continue };
            let metric = BoundMetric {
                name: definition.name.replace("{}", &event.name),
                heading: definition.heading.replace("{}", &event.name),
                definition,
                inputs: Some(inputs),
            };
            match bound.iter_mut().find(|known| known.name == metric.name) {
                None => bound.push(metric),
                Some(known) if metric.is_in_one_group(events) && !known.is_in_one_group(events) => *known = metric,
                Some(_) => {}
            }
        }
    }
    bound
}

/// The places of a metric's inputs, all in the scope of the first. Events of the first's own group are preferred: they
/// are on the PMU at the same times, so their ratio is exact.
fn find_inputs(definition: &Metric, events: &Events, first: usize) -> Option<Vec<usize>> {
    let scope = events.list[first].scope(Scope::UserKernel);
    let mut places = vec![first];
    for input in &definition.inputs[1..] {
        let mut candidates = events.groups[events.group_of(first)].clone().chain(0..events.list.len());
        let fits = |event: &Event| input.accepts(event) && event.scope(Scope::UserKernel) == scope;
        places.push(candidates.find(|&place| fits(&events.list[place]))?);
    }
    Some(places)
}

impl Input {
    fn accepts(&self, event: &Event) -> bool {
        match self {
            Self::Event(code) => event.is(*code),
            Self::Misses => matches!(event.spec, Spec::Code(code) if code.counts_misses()),
        }
    }
}

impl BoundMetric {
    fn is_in_one_group(&self, events: &Events) -> bool {
        self.inputs
            .as_ref()
            .is_some_and(|inputs| inputs.iter().all(|&place| events.group_of(place) == events.group_of(inputs[0])))
    }
}
