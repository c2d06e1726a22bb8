//! Adds up one workload's samples over an interval, and scales them for multiplexing.

use std::time::Duration;

use super::{Fault, Layout, Sample, TIMES};
use crate::note::Code;

/// Work that is known to be missing leaves a row complete up to this share of the time that was counted.
const TOLERATED_PERCENT: u128 = 1;

/// The raw sums of one interval. It holds only the CPUs on which the workload ran.
#[derive(Debug, Clone, Default)]
pub(crate) struct Tally {
    /// The CPU or thread and the group, in order, each with its place in `words`.
    counters: Vec<((u32, u8), u32)>,
    words: Vec<u64>,
    faults: Vec<Fault>,
    missed_at_start: Duration,
    misplaced: Duration,
}

impl Tally {
    pub(crate) fn add(&mut self, sample: Sample<'_>) {
        match sample {
            Sample::Counted { cpu_or_thread, group, words } => self.add_counts(cpu_or_thread, group, words),
            Sample::Fault(fault) => add_fault(&mut self.faults, fault),
            Sample::StartedLate(time) => self.missed_at_start += time,
            Sample::Misplaced(time) => self.misplaced += time,
            Sample::ReadAt(_) => {}
        }
    }

    fn add_counts(&mut self, cpu_or_thread: u32, group: usize, words: &[u64]) {
        let key = (cpu_or_thread, group as u8);
        match self.counters.binary_search_by_key(&key, |(key, _)| *key) {
            Ok(place) => {
                for (sum, word) in self.words[self.counters[place].1 as usize..].iter_mut().zip(words) {
                    *sum = sum.checked_add(*word).unwrap_or_else(|| {
                        add_fault(&mut self.faults, Fault::in_group(group, Code::CountOverflow, OVERFLOW));
                        u64::MAX
                    });
                }
            }
            Err(place) => {
                self.counters.insert(place, (key, self.words.len() as u32));
                self.words.extend_from_slice(words);
            }
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.counters.is_empty() && self.faults.is_empty() && (self.missed_at_start + self.misplaced).is_zero()
    }

    /// Empties it for the next interval, and keeps its memory.
    pub(crate) fn clear(&mut self) {
        self.counters.clear();
        self.words.clear();
        self.faults.clear();
        (self.missed_at_start, self.misplaced) = Default::default();
    }

    /// Each CPU or thread and group, with what its times and values grew by.
    pub(crate) fn sums<'a>(&'a self, layout: &'a Layout) -> impl Iterator<Item = (u32, usize, &'a [u64])> {
        self.counters.iter().map(|&((cpu_or_thread, group), start)| {
            let group = usize::from(group);
            (cpu_or_thread, group, &self.words[start as usize..][..TIMES + layout.events.groups[group].len()])
        })
    }
}

pub(super) const OVERFLOW: &str = "a count is too large for 64 bits";

fn add_fault(faults: &mut Vec<Fault>, fault: Fault) {
    if !faults.iter().any(|known| known.group == fault.group && known.note.code == fault.note.code) {
        faults.push(fault);
    }
}

/// One group's times in nanoseconds, summed over CPUs. A cgroup's events are enabled only while it runs.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct GroupTimes {
    pub enabled: u128,
    pub running: u128,
    /// Enabled time on the CPUs where the group never ran.
    pub unscheduled: u128,
    /// Enabled time of nested workloads, whose counts have been taken out.
    pub nested: u128,
    /// Whether any of those counts was an estimate.
    pub nested_was_scaled: bool,
}

impl GroupTimes {
    pub(super) fn own(&self) -> u128 {
        self.enabled.saturating_sub(self.nested)
    }

    /// Whether too much of the time was spent on CPUs where the group never got onto the PMU.
    pub(super) fn was_starved(&self) -> bool {
        self.own() > 0 && self.unscheduled * 100 > self.own() * TOLERATED_PERCENT
    }
}

/// A tally after scaling.
#[derive(Debug, Clone, Default)]
pub(crate) struct Totals {
    pub(super) groups: Vec<GroupTimes>,
    /// One for each event of each group. `None` if it overflowed.
    pub(super) counts: Vec<Option<u64>>,
    pub(crate) faults: Vec<Fault>,
}

impl Totals {
    /// Replaces these totals with those of `tally`. Each CPU is scaled by its own times.
    pub(crate) fn set(&mut self, layout: &Layout, tally: &Tally) {
        self.groups.clear();
        self.groups.resize(layout.events.groups.len(), GroupTimes::default());
        self.counts.clear();
        self.counts.resize(layout.events.list.len(), Some(0));
        self.faults.clone_from(&tally.faults);
        for (_, group, words) in tally.sums(layout) {
            let (enabled, running) = (words[0], words[1].min(words[0]));
            let times = &mut self.groups[group];
            times.enabled += u128::from(enabled);
            times.running += u128::from(running);
            if running == 0 && enabled > 0 {
                times.unscheduled += u128::from(enabled);
                continue;
            }
            for (sum, &count) in self.counts[layout.events.groups[group].clone()].iter_mut().zip(&words[TIMES..]) {
                *sum = sum.and_then(|sum| sum.checked_add(scale(count, enabled, running)?));
            }
        }

        let counted = self.groups.iter().map(|times| times.enabled).max().unwrap_or(0);
        let matters = |time: Duration| time.as_nanos() * 100 > counted * TOLERATED_PERCENT;
        let milliseconds = |time: Duration| time.as_secs_f64() * 1e3;
        if matters(tally.missed_at_start) {
            let missed = milliseconds(tally.missed_at_start);
            let message = format!("it used {missed:.1} ms of CPU, by cpu.stat, before its counters were open");
            self.faults.push(Fault::everywhere(Code::StartedLate, message));
        }
        if matters(tally.misplaced) {
            let misplaced = milliseconds(tally.misplaced);
            let message = format!("a running task was moved, and up to {misplaced:.1} ms went to its old cgroup");
            self.faults.push(Fault::everywhere(Code::MovedWhileRunning, message));
        }
    }

    /// Takes out the counts of a workload that lies inside this one and has a row of its own.
    pub(crate) fn subtract(&mut self, inner: &Self) {
        for (group, (outer, inner_times)) in self.groups.iter_mut().zip(&inner.groups).enumerate() {
            outer.nested += inner_times.enabled;
            outer.nested_was_scaled |= inner_times.running < inner_times.enabled;
            outer.unscheduled = outer.unscheduled.saturating_sub(inner_times.unscheduled);
            if inner_times.was_starved() || inner.faults.iter().any(|fault| fault.spoils(group)) {
                let message = "a workload inside it was not counted in full, so some of that work may be in this row";
                add_fault(&mut self.faults, Fault::in_group(group, Code::NestedIncomplete, message));
            }
        }
        for (outer, inner) in self.counts.iter_mut().zip(&inner.counts) {
            *outer = outer.zip(*inner).map(|(outer, inner)| outer.saturating_sub(inner));
        }
    }
}

/// Estimates a count over the whole enabled time, to the nearest event. `None` if it overflows.
pub(crate) fn scale(count: u64, enabled: u64, running: u64) -> Option<u64> {
    if running >= enabled {
        return Some(count);
    }
    let (count, enabled, running) = (u128::from(count), u128::from(enabled), u128::from(running));
    (count * enabled + running / 2).checked_div(running)?.try_into().ok()
}
