//! Ends an interval: each entry's tally becomes its row.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::Engine;
use super::entries::State;
use crate::counter::Slot;
use crate::counter::recording::write::Interval;
use crate::measure::{Fault, Row, Source, Tally, Totals};
use crate::monitor::roster::Listing;

impl Engine {
    /// Rows are rewritten in place, since most stand where they stood and most workloads of a large host are idle.
    pub(super) fn make_rows(&mut self, now: Duration) {
        let work_elsewhere = self.take_work_elsewhere();
        let order = self.entries.take_order();
        let nested = self.nested_totals(&order);
        let cgroup_source = self.source().unwrap_or(self.last_source);
        self.last_source = cgroup_source;
        if let (Some(recorder), Some(counters)) = (&mut self.recorder, &self.counters) {
            recorder.set_cpus_and_groups(counters.cpus_and_groups());
        }
        let (mut totals, empty) = (Totals::default(), Tally::default());
        let (mut row_count, mut any_ended) = (0, false);
        for &slot in &order {
            if self.entries[slot].listing == Listing::OnceActive && !self.entries[slot].is_idle() {
                self.entries.show(slot, None);
                self.queue_for_name(slot, now);
            }
            let entry = &mut self.entries[slot];
            let (ended, is_idle) = (entry.state == State::Ended, entry.is_idle());
            any_ended |= ended;
            let end = entry.end.filter(|_| ended).or(entry.read_at).unwrap_or(now).max(entry.since);
            if entry.listing == Listing::OnceActive {
                entry.since = end;
            }
            // One that has only just been found has no interval yet.
            if entry.listing != Listing::Shown || (end == entry.since && is_idle && !ended) {
                continue;
            }
            let (source, layout) = match &self.processes {
                Some((_, layout)) if entry.follows_processes => (Source::Process, layout),
                _ => (cgroup_source, &self.layout),
            };

            if self.rows.get(row_count).is_none_or(|row| !Arc::ptr_eq(&row.subject, &entry.subject)) {
                let row = Row {
                    id: entry.id,
                    subject: entry.subject.clone(),
                    parent: entry.parent.as_ref().map(|(_, cgroup)| cgroup.clone()),
                    source,
                    layout: layout.clone(),
                    elapsed: Duration::ZERO,
                    measurement: None,
                };
                match self.rows.get_mut(row_count) {
                    Some(old) => *old = row,
                    None => self.rows.push(row),
                }
            }
            let row = &mut self.rows[row_count];
            row_count += 1;
            (row.source, row.elapsed) = (source, end - entry.since);

            let tally = entry.tally.as_deref().unwrap_or(&empty);
            let inner = if nested.is_empty() { None } else { nested.get(&slot) };
            let elsewhere = work_elsewhere.of(entry.subject.workload.as_ref());
            let is_plainly_idle = is_idle && !ended && inner.is_none() && elsewhere.is_none();
            if !is_plainly_idle || self.recorder.is_some() {
                totals.set(layout, tally);
            }
            if let (Some(recorder), Some(cgroup)) = (&mut self.recorder, &entry.subject.cgroup) {
                let lack = elsewhere.and_then(|elsewhere| elsewhere.note(totals.busy_ns() as f64 / 1e9));
                let mut faults = totals.faults.clone();
                faults.extend(lack.map(|note| Fault { group: None, note }));
                let (start, faults) = (entry.since, &faults);
                recorder.add(layout, Interval { slot, cgroup, start, end, ended, tally, faults });
            }
            if is_plainly_idle {
                (row.measurement, entry.tally) = (None, None);
            } else {
                inner.into_iter().flatten().for_each(|inner| totals.subtract(inner));
                let measurement = row.measurement.get_or_insert_default();
                measurement.set(layout, &totals, ended);
                measurement.set_work_elsewhere(elsewhere);
                entry.tally.iter_mut().for_each(|tally| tally.clear());
            }
            (entry.since, entry.was_reported) = (end, true);
        }
        self.rows.truncate(row_count);
        self.entries.drop_ended(order, any_ended);
    }

    /// For each entry whose row leaves out the work of others, their totals.
    fn nested_totals(&self, order: &[Slot]) -> HashMap<Slot, Vec<Totals>> {
        let mut nested: HashMap<Slot, Vec<Totals>> = HashMap::new();
        if !self.roster.splits_nested_work() {
            return nested;
        }
        for &slot in order {
            let entry = &self.entries[slot];
            if let (Some((parent, _)), Some(tally)) = (&entry.parent, &entry.tally)
                && let Some(parent) = self.entries.resolve(*parent)
            {
                let mut totals = Totals::default();
                totals.set(&self.layout, tally);
                nested.entry(parent).or_default().push(totals);
            }
        }
        nested
    }
}
