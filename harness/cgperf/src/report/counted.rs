//! The counters' part of a report: from one row, or added up over the rows of a whole life.
//!
//! A metric is a ratio of two counts. Wherever parts are put together, both counts are added, so that a part weighs as
//! much as the work that was done in it.

use std::collections::BTreeMap;

use crate::measure::Row;
use crate::note::{Code, Note};
use crate::workload::elsewhere::Elsewhere;

/// A metric speaks for the whole if the parts that have it hold this share of the CPU time.
const LEAST_COVERED: f64 = 0.95;
/// Incomplete intervals leave a life complete if they hold no more than this share of its CPU time, or of one CPU's.
const TOLERATED: f64 = 0.01;

#[derive(Debug, Clone, Default)]
pub(crate) struct Counted {
    pub complete: bool,
    /// The time on CPUs, if nothing is missing from it.
    pub cpu_s: Option<f64>,
    pub source: &'static str,
    pub scope: &'static str,
    pub counts: BTreeMap<String, Option<u64>>,
    pub running_ratio: Option<f64>,
    pub metrics: BTreeMap<String, Option<f64>>,
    pub metric_bases: BTreeMap<String, f64>,
    pub notes: Vec<Note>,
}

fn counts_of(row: &Row) -> impl Iterator<Item = (&str, Option<u64>)> {
    let counts = row.layout.events.distinct().zip(row.counts());
    counts.filter(|(event, _)| !row.layout.is_auxiliary(event)).map(|(event, count)| (event.name.as_str(), *count))
}

impl From<&Row> for Counted {
    fn from(row: &Row) -> Self {
        let known_base = |((name, value), base): ((&str, Option<f64>), _)| Some((name.to_owned(), value.and(base)?));
        Self {
            complete: row.complete(),
            cpu_s: row.cpu_s(),
            source: row.source().as_str(),
            scope: row.scope(),
            counts: counts_of(row).map(|(name, count)| (name.to_owned(), count)).collect(),
            running_ratio: row.running_ratio(),
            metrics: row.metrics().map(|(name, value)| (name.to_owned(), value)).collect(),
            metric_bases: row.metrics().zip(row.metric_bases()).filter_map(known_base).collect(),
            notes: row.notes().to_vec(),
        }
    }
}

/// One metric over several parts.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Ratio {
    numerator: f64,
    base: f64,
    /// The CPU time of the parts that have it.
    covered_s: f64,
    has_gaps: bool,
}

impl Ratio {
    /// A part that did no work leaves no gap.
    pub(super) fn add(&mut self, value: Option<f64>, base: Option<f64>, cpu_s: Option<f64>) {
        match value.zip(base) {
            Some((value, base)) => {
                self.numerator += value * base;
                self.base += base;
                self.covered_s += cpu_s.unwrap_or(0.0);
            }
            None => self.has_gaps |= cpu_s != Some(0.0),
        }
    }

    pub(super) fn join(&mut self, other: &Self) {
        self.numerator += other.numerator;
        self.base += other.base;
        self.covered_s += other.covered_s;
        self.has_gaps |= other.has_gaps;
    }

    /// Its value and base, given the CPU time of all the parts.
    pub(super) fn total(&self, cpu_s: Option<f64>) -> Option<(f64, f64)> {
        let is_covered = !self.has_gaps || cpu_s.is_some_and(|cpu_s| self.covered_s >= cpu_s * LEAST_COVERED);
        Some((self.numerator / self.base, self.base)).filter(|(value, _)| is_covered && value.is_finite())
    }
}

/// The rows of one workload, added up.
#[derive(Debug, Clone, Default)]
pub(crate) struct RowSum {
    /// All but the metrics, and with only the notes that do not make a row incomplete.
    counted: Option<Counted>,
    ratios: BTreeMap<String, Ratio>,
    /// The CPU time in complete rows, and the part of that for which the least served group was on the PMU.
    complete_s: f64,
    running_s: f64,
    elapsed_s: f64,
    /// All but the work elsewhere, which is weighed over the whole life.
    why_incomplete: Vec<Note>,
    elsewhere: Elsewhere,
}

fn add_once(notes: &mut Vec<Note>, more: &[Note]) {
    for note in more {
        if note.code != Code::Idle && notes.iter().all(|known| known.code != note.code) {
            notes.push(note.clone());
        }
    }
}

impl RowSum {
    pub(crate) fn add(&mut self, row: &Row) {
        self.elapsed_s += row.elapsed().as_secs_f64();
        if self.counted.is_none() {
            self.ratios = row.metrics().map(|(name, _)| (name.to_owned(), Ratio::default())).collect();
        } else if row.measurement.is_none() {
            return;
        }
        let counted = self.counted.get_or_insert_with(|| Counted {
            counts: counts_of(row).map(|(name, _)| (name.to_owned(), None)).collect(),
            ..Counted::default()
        });
        (counted.source, counted.scope) = (row.source().as_str(), row.scope());
        for (name, count) in counts_of(row) {
            if let (Some(sum), Some(count)) = (counted.counts.get_mut(name), count) {
                *sum = Some(sum.unwrap_or(0).saturating_add(count));
            }
        }
        let cpu_s = row.measurement().busy_ns.map(|busy_ns| busy_ns as f64 / 1e9);
        for ((name, value), base) in row.metrics().zip(row.metric_bases()) {
            self.ratios.get_mut(name).into_iter().for_each(|ratio| ratio.add(value, base, cpu_s));
        }
        let (why_incomplete, others) = row.notes().split_at(row.measurement().why_incomplete().len());
        let gaps: Vec<Note> = why_incomplete.iter().filter(|note| note.code != Code::WorkElsewhere).cloned().collect();
        if let Some(cpu_s) = cpu_s.filter(|_| gaps.is_empty()) {
            self.complete_s += cpu_s;
            self.running_s += cpu_s * row.running_ratio().unwrap_or(1.0);
        }
        row.measurement().elsewhere.iter().for_each(|elsewhere| self.elsewhere.add(elsewhere));
        add_once(&mut self.why_incomplete, &gaps);
        add_once(&mut counted.notes, others);
    }

    /// The CPU time that was counted, if nothing is missing from it.
    pub(crate) fn cpu_s(&self) -> Option<f64> {
        (self.counted.is_some() && self.why_incomplete.is_empty()).then_some(self.complete_s)
    }

    /// `charged_s` is the CPU time of the same rows by the kernel's accounting, which tells how much a gap matters.
    pub(crate) fn total(&self, charged_s: Option<f64>) -> Counted {
        let mut total = self.counted.clone().unwrap_or_default();
        let cpu_s = self.cpu_s().or(charged_s);
        let lacks_under =
            |whole_s: f64| cpu_s.is_some_and(|cpu_s| cpu_s - self.complete_s <= cpu_s.max(whole_s) * TOLERATED);
        total.cpu_s = self.cpu_s();
        total.complete = lacks_under(self.elapsed_s);
        total.running_ratio = (self.complete_s > 0.0).then(|| self.running_s / self.complete_s);
        for (name, ratio) in &self.ratios {
            let known = ratio.total(cpu_s);
            total.metrics.insert(name.clone(), known.map(|(value, _)| value));
            total.metric_bases.extend(known.map(|(_, base)| (name.clone(), base)));
        }
        if !total.metrics.is_empty() && total.metrics.values().all(Option::is_some) {
            total.notes.retain(|note| note.code == Code::UserModeOnly || note.code == Code::GenericEvents);
        }
        if !lacks_under(0.0) {
            total.notes.splice(..0, self.why_incomplete.iter().cloned());
        }
        if let Some(note) = self.elsewhere.note(cpu_s.unwrap_or(self.complete_s)) {
            total.complete = false;
            total.notes.insert(0, note);
        }
        total
    }
}
