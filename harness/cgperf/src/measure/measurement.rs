//! Judges an interval's totals: which counts are known, which groups are sound, and what the metrics come to.

use super::metric::{BoundMetric, MAX_INPUTS};
use super::tally::{GroupTimes, OVERFLOW};
use super::{Layout, Totals};
use crate::event::{MAX_EVENTS, Scope};
use crate::note::{Code, Note};

/// After this long on the PMU in both modes, no working counter of cycles or instructions is still at 0.
const SURELY_BUSY_NS: u128 = 10_000_000;

/// A workload's own counts are what is left when its nested workloads' are taken out. They give ratios only from this
/// share of the nested time on, since the two are read a moment apart...
const MIN_OWN_PERCENT: u128 = 1;
/// ...and from this share on, where either is an estimate.
const MIN_OWN_PERCENT_IF_SCALED: u128 = 20;

/// A row in one word. [`Row::ended`](crate::Row::ended) and [`Row::complete`](crate::Row::complete) tell more.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// Everything was counted, or scaled from a share of the time.
    Ok,
    /// Nothing in the cgroup ran.
    Idle,
    /// It ran, but its events never got a counter.
    NotCounted,
    /// Some of it is missing from the counts.
    Partial,
    /// It ended. The counts are those up to its end, and may be incomplete.
    Gone,
}

impl Status {
    /// The status's name in JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Idle => "idle",
            Self::NotCounted => "not_counted",
            Self::Partial => "partial",
            Self::Gone => "gone",
        }
    }
}

/// What one interval of one workload comes to.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Measurement {
    pub status: Status,
    /// One for each name among the events.
    pub counts: Vec<Option<u64>>,
    /// Bit N is set if count N comes from a sound group.
    pub sound_counts: u32,
    /// One for each of the layout's metrics.
    pub metrics: Vec<Option<f64>>,
    pub running_ratio: Option<f64>,
    /// Time on CPUs.
    pub busy_ns: Option<u64>,
    /// First why it is incomplete, then why else a value is unknown, then what holds for many rows.
    pub notes: Vec<Note>,
    /// Where the first two of those end.
    incomplete_notes: usize,
    own_notes: usize,
}

impl Default for Measurement {
    fn default() -> Self {
        Self {
            status: Status::NotCounted,
            counts: Vec::new(),
            sound_counts: 0,
            metrics: Vec::new(),
            running_ratio: None,
            busy_ns: None,
            notes: Vec::new(),
            incomplete_notes: 0,
            own_notes: 0,
        }
    }
}

/// How far one group's counts can be used.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Trust {
    /// Nothing was counted, although something may have run.
    Unknown,
    /// Something is missing from the counts, or wrongly in them.
    Incomplete,
    /// The counts are right to within an error that would swamp their ratios.
    CountsOnly,
    Sound,
}

/// One event in one group.
#[derive(Debug, Clone, Copy)]
struct Count {
    value: Option<u64>,
    trust: Trust,
}

const UNKNOWN: Count = Count { value: None, trust: Trust::Unknown };

impl Measurement {
    /// Replaces this measurement with that of `totals`, reusing its memory.
    pub(crate) fn set(&mut self, layout: &Layout, totals: &Totals, ended: bool) {
        self.notes.clear();
        for fault in &totals.faults {
            if self.notes.iter().all(|note| note.code != fault.note.code) {
                self.notes.push(fault.note.clone());
            }
        }
        let mut counts = [UNKNOWN; MAX_EVENTS];
        let counts = &mut counts[..layout.events.list.len()];
        self.judge_groups(layout, totals, counts);
        self.withhold_dead_counters(layout, totals, counts);
        // Every note so far is about something that is missing.
        self.incomplete_notes = self.notes.len();
        let is_complete = self.notes.is_empty();

        let busy_ns = totals.groups.iter().map(GroupTimes::own).max().unwrap_or(0);
        let is_idle = is_complete && busy_ns == 0 && counts.iter().all(|count| count.value.unwrap_or(0) == 0);
        let never_ran = totals.faults.is_empty() && totals.groups.iter().all(|times| times.running == 0);
        self.status = if ended {
            Status::Gone
        } else if is_idle {
            Status::Idle
        } else if is_complete {
            Status::Ok
        } else if never_ran {
            Status::NotCounted
        } else {
            Status::Partial
        };
        self.busy_ns = u64::try_from(busy_ns).ok().filter(|_| totals.faults.is_empty());
        let ran = totals.groups.iter().filter(|times| times.own() > 0);
        self.running_ratio = ran.map(|times| times.running as f64 / times.enabled as f64).reduce(f64::min);
        self.choose_counts(layout, counts);
        self.work_out_metrics(layout, counts, is_idle);
        self.own_notes = if is_idle { 0 } else { self.notes.len() };
        self.notes.extend_from_slice(&layout.standing_notes);
    }

    /// Empty if it is complete.
    pub(crate) fn why_incomplete(&self) -> &[Note] {
        &self.notes[..self.incomplete_notes]
    }

    /// The notes that neither its status nor the run's warnings tell already.
    pub(crate) fn own_notes(&self) -> &[Note] {
        &self.notes[..self.own_notes]
    }

    fn judge_groups(&mut self, layout: &Layout, totals: &Totals, counts: &mut [Count]) {
        for (group, times) in totals.groups.iter().enumerate() {
            let has_fault = totals.faults.iter().any(|fault| fault.spoils(group));
            let min_own_percent = if times.nested_was_scaled || times.running < times.enabled {
                MIN_OWN_PERCENT_IF_SCALED
            } else {
                MIN_OWN_PERCENT
            };
            // A group that was never enabled counted a true 0, unless readings are missing.
            let trust = if times.running == 0 && (times.own() > 0 || has_fault) {
                Trust::Unknown
            } else if has_fault || times.was_starved() {
                Trust::Incomplete
            } else if times.own() * 100 < times.nested * min_own_percent {
                Trust::CountsOnly
            } else {
                Trust::Sound
            };
            if times.was_starved() {
                let share = (times.unscheduled * 100 / times.own()).min(100);
                let events = layout.events.group_text(group);
                let message = format!("{events} never got a counter on the CPUs where it spent {share}% of its time");
                self.notes.push(Note::new(Code::NotScheduled, message));
            }
            for place in layout.events.groups[group].clone() {
                if totals.counts[place].is_none() {
                    self.note_once(Code::CountOverflow, OVERFLOW);
                } else if trust != Trust::Unknown && layout.events.list[place].scope(layout.allowed).is_some() {
                    counts[place] = Count { value: totals.counts[place], trust };
                }
            }
        }
    }

    /// Instructions without cycles, or the reverse, is a failed measurement and not a count of 0.
    fn withhold_dead_counters(&mut self, layout: &Layout, totals: &Totals, counts: &mut [Count]) {
        let Some([cycles, instructions]) = layout.cpi_inputs() else { return };
        let sees_everything = layout.events.list[cycles].scope(layout.allowed) == Some(Scope::UserKernel);
        let was_busy = |place: usize| {
            let times = totals.groups[layout.events.group_of(place)];
            times.running.min(times.own()) > SURELY_BUSY_NS
        };
        let is_zero = |place: usize| counts[place].value == Some(0) && counts[place].trust != Trust::CountsOnly;
        let is_positive = |place: usize| counts[place].value > Some(0);
        let no_cycles = is_zero(cycles) && (is_positive(instructions) || (sees_everything && was_busy(cycles)));
        // A few cycles can pass without one instruction being retired.
        let no_instructions =
            is_zero(instructions) && was_busy(instructions) && (is_positive(cycles) || sees_everything);
        for (place, is_dead) in [(cycles, no_cycles), (instructions, no_instructions)] {
            if is_dead {
                counts[place] = UNKNOWN;
                let message = format!("{} stayed at 0 while the workload ran", layout.events.list[place].name);
                self.notes.push(Note::new(Code::DeadCounter, message));
            }
        }
    }

    /// An event that stands in several groups is reported once, from the first of the most trusted.
    fn choose_counts(&mut self, layout: &Layout, counts: &[Count]) {
        let mut chosen = [UNKNOWN; MAX_EVENTS];
        for (place, count) in counts.iter().enumerate() {
            let best = &mut chosen[layout.events.column_of(place)];
            if count.trust > best.trust {
                *best = *count;
            }
        }
        self.counts.clear();
        self.sound_counts = 0;
        for (column, count) in chosen[..layout.events.names().len()].iter().enumerate() {
            self.counts.push(count.value);
            self.sound_counts |= u32::from(count.trust >= Trust::CountsOnly) << column;
        }
    }

    fn work_out_metrics(&mut self, layout: &Layout, counts: &[Count], is_idle: bool) {
        self.metrics.clear();
        for metric in &layout.metrics {
            let value = self.work_out(metric, counts, is_idle);
            self.metrics.push(value);
        }
    }

    fn work_out(&mut self, metric: &BoundMetric, counts: &[Count], is_idle: bool) -> Option<f64> {
        let places = metric.inputs.as_deref()?;
        if is_idle {
            self.note_once(Code::Idle, "nothing ran");
            return None;
        }
        let mut inputs = [0.0; MAX_INPUTS];
        for (input, &place) in inputs.iter_mut().zip(places) {
            match counts[place] {
                Count { value: Some(value), trust: Trust::Sound } => *input = value as f64,
                Count { trust: Trust::CountsOnly, .. } => {
                    let message = "nearly all the work in its cgroup was that of workloads inside it";
                    self.note_once(Code::OwnWorkTooSmall, message);
                    return None;
                }
                _ => return None,
            }
        }
        let value = (metric.definition.formula)(&inputs[..places.len()]);
        if !value.is_finite() {
            self.note_once(Code::ZeroCount, "a count that a metric needs is 0");
            return None;
        }
        Some(value)
    }

    fn note_once(&mut self, code: Code, message: &str) {
        if self.notes.iter().all(|note| note.code != code) {
            self.notes.push(Note::new(code, message));
        }
    }
}
