//! Adds up one workload's samples over an interval, and scales them for multiplexing.

use std::cmp::Reverse;
use std::time::Duration;

use super::{Fault, Layout, Sample, TIMES};
use crate::event::MAX_EVENTS;
use crate::note::Code;

/// Work that is known to be missing leaves a row complete up to this share of the time that was counted.
const TOLERATED_PERCENT: u128 = 1;

/// A group's multiplexing slot on a CPU is a sliver, too little to scale from, if it was shorter than this...
const SLIVER_NS: u64 = 1_000_000;
/// ...and would be multiplied by more than this. Nor are the other CPUs' counts stretched further than this.
const MOST_SCALING: u64 = 20;
/// However long a group ran in all, it had only slivers if it would be multiplied by more than this. Where tasks
/// alternate in step with the groups, a task meets some group only at the edges of its time slices, but at each of them.
const MOST_SCALING_OF_MANY_SLOTS: u64 = 100;
/// Groups rotate every few milliseconds, so a workload that ran for less than this on a CPU may just have missed a slot.
const LONGEST_WAIT_NS: u64 = 10_000_000;
/// The least time counted on all CPUs together that may speak for such a CPU.
const LEAST_POOL_NS: u128 = 50_000;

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
    /// On how many CPUs or threads it was enabled.
    pub places: u32,
    /// Enabled time on the CPUs where the group ran too little to tell what happened.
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

/// The scaled counts of some CPUs.
#[derive(Debug, Clone, Default)]
pub(super) struct Sums {
    pub groups: Vec<GroupTimes>,
    /// One for each event of each group. `None` if it overflowed.
    pub counts: Vec<Option<u64>>,
    /// Where in `counts` a clock is, if one was counted.
    clock: Option<usize>,
}

fn is_sliver(enabled: u64, running: u64) -> bool {
    let most_scaling = if running < SLIVER_NS { MOST_SCALING } else { MOST_SCALING_OF_MANY_SLOTS };
    running.saturating_mul(most_scaling) < enabled
}

impl Sums {
    /// Each CPU is scaled by its own times. One on which a group missed its slot goes by the rates of all of them.
    fn set(&mut self, layout: &Layout, tally: &Tally, is_wanted: impl Fn(u32) -> bool) {
        self.groups.clear();
        self.groups.resize(layout.events.groups.len(), GroupTimes::default());
        self.counts.clear();
        self.counts.resize(layout.events.list.len(), Some(0));
        let readings = || tally.sums(layout).filter(|&(cpu_or_thread, ..)| is_wanted(cpu_or_thread));
        let times = |words: &[u64]| (words[0], words[1].min(words[0]));
        let missed_its_turn = |(enabled, running)| is_sliver(enabled, running) && enabled <= LONGEST_WAIT_NS;
        let mut missed_ns = [0_u64; MAX_EVENTS];
        for (_, group, words) in readings() {
            let (enabled, running) = times(words);
            self.groups[group].enabled += u128::from(enabled);
            self.groups[group].running += u128::from(running);
            self.groups[group].places += u32::from(enabled > 0);
            missed_ns[group] += if missed_its_turn((enabled, running)) { enabled - running } else { 0 };
        }
        for (_, group, words) in readings() {
            let (enabled, running) = times(words);
            let (pool_ns, missed_ns) = (self.groups[group].running, u128::from(missed_ns[group]));
            let can_pool = pool_ns >= LEAST_POOL_NS && missed_ns <= pool_ns * u128::from(MOST_SCALING);
            let is_pooled = can_pool && missed_its_turn((enabled, running));
            if is_sliver(enabled, running) && !is_pooled {
                self.groups[group].unscheduled += u128::from(enabled);
            }
            if running == 0 && enabled > 0 {
                continue;
            }
            for (sum, &count) in self.counts[layout.events.groups[group].clone()].iter_mut().zip(&words[TIMES..]) {
                let own = if is_pooled { Some(count) } else { scale(count, enabled, running) };
                let for_others = if can_pool { u128::from(count) * missed_ns / pool_ns } else { 0 };
                *sum = sum.and_then(|sum| sum.checked_add(own?)?.checked_add(for_others.try_into().ok()?));
            }
        }
        let groups = layout.events.groups.iter().zip(&self.groups);
        let counted = groups.filter(|(_, times)| times.running > 0 && !times.was_starved());
        self.clock = counted.flat_map(|(events, _)| events.clone()).find(|&place| layout.events.list[place].is_clock());
    }

    fn subtract(&mut self, inner: &Self) {
        for (outer, inner) in self.groups.iter_mut().zip(&inner.groups) {
            outer.nested += inner.enabled;
            outer.nested_was_scaled |= inner.running < inner.enabled;
            outer.unscheduled = outer.unscheduled.saturating_sub(inner.unscheduled);
        }
        for (outer, inner) in self.counts.iter_mut().zip(&inner.counts) {
            *outer = outer.zip(*inner).map(|(outer, inner)| outer.saturating_sub(inner));
        }
    }

    /// Time on CPUs. A clock event tells it best, since a recording may hold enabled times that ran ahead.
    /// Otherwise it goes by the first of the groups that saw the most CPUs. Groups are read one
    /// after another, so the longest time would be that of a late read, in every interval anew.
    pub(super) fn busy_ns(&self) -> u128 {
        match self.clock.and_then(|place| self.counts[place]) {
            Some(clock_ns) => clock_ns.into(),
            None => self.groups.iter().min_by_key(|times| Reverse(times.places)).map_or(0, GroupTimes::own),
        }
    }
}

/// A tally after scaling.
#[derive(Debug, Clone, Default)]
pub(crate) struct Totals {
    pub(super) all: Sums,
    /// On a hybrid processor, the same for each kind of core.
    pub(super) by_kind: Vec<Sums>,
    pub(crate) faults: Vec<Fault>,
}

impl Totals {
    /// Replaces these totals with those of `tally`.
    pub(crate) fn set(&mut self, layout: &Layout, tally: &Tally) {
        self.all.set(layout, tally, |_| true);
        self.by_kind.resize_with(layout.kinds().len(), Sums::default);
        for (kind, sums) in self.by_kind.iter_mut().enumerate() {
            sums.set(layout, tally, |cpu_or_thread| layout.kind_of(cpu_or_thread) == Some(kind));
        }
        self.faults.clone_from(&tally.faults);

        let counted = self.all.groups.iter().map(|times| times.enabled).max().unwrap_or(0);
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

    /// Time on CPUs. On a hybrid processor, no one group may have seen all of it.
    pub(crate) fn busy_ns(&self) -> u128 {
        self.all.busy_ns().max(self.by_kind.iter().map(Sums::busy_ns).sum())
    }

    /// Takes out the counts of a workload that lies inside this one and has a row of its own.
    pub(crate) fn subtract(&mut self, inner: &Self) {
        for (group, inner_times) in inner.all.groups.iter().enumerate() {
            if inner_times.was_starved() || inner.faults.iter().any(|fault| fault.invalidates(group)) {
                let message = "a workload inside it was not counted in full, so some of that work may be in this row";
                add_fault(&mut self.faults, Fault::in_group(group, Code::NestedIncomplete, message));
            }
        }
        self.all.subtract(&inner.all);
        self.by_kind.iter_mut().zip(&inner.by_kind).for_each(|(outer, inner)| outer.subtract(inner));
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
