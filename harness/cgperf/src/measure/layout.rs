//! What every row of a run has in common, worked out once.

use super::metric::{self, BoundMetric, CPI, METRICS, Metric};
use super::{Measurement, Tally, Totals};
use crate::event::{Events, Scope};
use crate::note::{Code, Note};

#[derive(Debug, Clone)]
pub(crate) struct Layout {
    pub events: Events,
    pub metrics: Vec<BoundMetric>,
    /// One word for the processor modes that are counted.
    pub scope: &'static str,
    /// The most that may be counted.
    pub(super) allowed: Scope,
    /// Why some values are unknown in every row.
    pub standing_notes: Vec<Note>,
    /// The result of an interval in which nothing ran, which most rows of a large host share.
    pub(super) idle: Measurement,
}

impl Layout {
    /// `asked` are the groups that `-M` named. `shortfall` says why the events are not the usual ones.
    pub(crate) fn new(events: Events, allowed: Scope, asked: &[Events], shortfall: Option<Note>) -> Self {
        Self::with_table(METRICS, events, allowed, asked, shortfall)
    }

    pub(crate) fn with_table(
        table: &'static [Metric],
        events: Events,
        allowed: Scope,
        asked: &[Events],
        shortfall: Option<Note>,
    ) -> Self {
        let mut standing_notes = Vec::from_iter(shortfall);
        let unavailable = events.distinct().filter(|event| event.scope(allowed).is_none());
        let unavailable: Vec<&str> = unavailable.map(|event| event.name.as_str()).collect();
        if !unavailable.is_empty() {
            let message = format!("unavailable in user mode: {}", unavailable.join(", "));
            standing_notes.push(Note::new(Code::UserModeOnly, message));
        }
        let mut metrics = metric::bind(table, &events);
        for group in asked {
            for wanted in metric::bind(table, group) {
                if metrics.iter().all(|known| known.name != wanted.name) {
                    let message = format!("{} is unknown: it needs {group}, which cannot be had here", wanted.name);
                    standing_notes.push(Note::new(Code::EventsMissing, message));
                    metrics.push(BoundMetric { inputs: None, ..wanted });
                }
            }
        }
        let scope = events.scope_name(allowed);
        let mut layout = Self { events, metrics, scope, allowed, standing_notes, idle: Measurement::default() };
        let (mut totals, mut idle) = (Totals::default(), Measurement::default());
        totals.set(&layout, &Tally::default());
        idle.set(&layout, &totals, false);
        layout.idle = idle;
        layout
    }

    /// The place of a metric among [`Self::metrics`].
    pub(crate) fn metric(&self, name: &str) -> Option<usize> {
        self.metrics.iter().position(|metric| metric.name == name)
    }

    /// Every metric but CPI, which has a place of its own in each output, with its place among all of them.
    pub(crate) fn metrics_after_cpi(&self) -> impl Iterator<Item = (usize, &BoundMetric)> {
        self.metrics.iter().enumerate().filter(|(_, metric)| metric.name != CPI)
    }

    /// The places among the events of the cycles and instructions that give CPI.
    pub(crate) fn cpi_inputs(&self) -> Option<[usize; 2]> {
        self.metrics[self.metric(CPI)?].inputs.as_deref()?.try_into().ok()
    }
}
