//! The running total of each event, for a workload or a pod.

use std::time::Duration;

use super::exposition::{Family, Labels};
use crate::measure::Row;

/// How long an event is withheld after it has fallen behind the others: longer than the usual ranges of `rate()`.
pub(super) const WITHHELD_FOR: Duration = Duration::from_secs(15 * 60);

#[derive(Debug, Clone, Copy, Default)]
struct Total {
    /// `None` until it has been counted.
    count: Option<u64>,
    withheld_until: Duration,
}

/// In the order of the events' names.
#[derive(Default)]
pub(super) struct Totals(Vec<Total>);

impl Totals {
    pub(super) fn add(&mut self, row: &Row, now: Duration) {
        self.0.resize(row.counts().len(), Total::default());
        let valid_counts = row.measurement().valid_counts;
        for (column, (total, count)) in self.0.iter_mut().zip(row.counts()).enumerate() {
            match count.filter(|_| valid_counts >> column & 1 == 1) {
                Some(count) => total.count = Some(total.count.unwrap_or(0).saturating_add(count)),
                None => total.withheld_until = now + WITHHELD_FOR,
            }
        }
    }

    pub(super) fn render(&self, family: &mut Family, labels: &Labels, events: &[Labels], now: Duration) {
        for (event, total) in events.iter().zip(&self.0) {
            family.sample(&[labels, event], total.count.filter(|_| total.withheld_until <= now));
        }
    }
}
