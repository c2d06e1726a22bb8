//! What sources of counts deliver, and how cumulative readings become differences.

use std::fmt::Display;
use std::time::Duration;

use crate::event::MAX_EVENTS;
use crate::note::{Code, Note};

/// The words of a reading that come before its values: time enabled and time running.
pub(crate) const TIMES: usize = 2;

/// Above every CPU's and thread's id.
const KIND_SHIFT: u32 = 24;

/// Stands for a thread's time on one kind of core of a hybrid processor. Without a kind, for all its time.
pub(crate) fn thread_on_kind(thread: u32, kind: Option<usize>) -> u32 {
    thread | kind.map_or(u32::MAX, |kind| kind as u32 + 1) << KIND_SHIFT
}

/// `None` for a CPU. For all of a thread's time, a kind that there is not.
pub(super) fn kind_of_thread(cpu_or_thread: u32) -> Option<usize> {
    (cpu_or_thread as usize >> KIND_SHIFT).checked_sub(1)
}

/// One group's state on one CPU, or in one thread where threads are followed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Reading<'a> {
    pub cpu_or_thread: u32,
    pub group: usize,
    /// Time enabled, time running, then each event's value. `None` if the read failed.
    pub words: Option<&'a [u64]>,
}

/// A reason not to trust some of an interval's counts.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Fault {
    /// `None` if it invalidates every group.
    pub group: Option<usize>,
    pub note: Note,
}

impl Fault {
    pub(crate) fn everywhere(code: Code, message: impl Display) -> Self {
        Self { group: None, note: Note::new(code, message) }
    }

    pub(crate) fn in_group(group: usize, code: Code, message: impl Display) -> Self {
        Self { group: Some(group), note: Note::new(code, message) }
    }

    pub(crate) fn invalidates(&self, group: usize) -> bool {
        self.group.is_none_or(|invalid| invalid == group)
    }
}

/// One piece of news about a counted workload.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Sample<'a> {
    /// What a group's times and values grew by. Nothing is sent where nothing grew.
    Counted {
        cpu_or_thread: u32,
        group: usize,
        words: &'a [u64],
    },
    Fault(Fault),
    /// It used this much CPU time before its counters were open.
    StartedLate(Duration),
    /// Up to this much CPU time went to a moved task's old cgroup instead of its new one.
    Misplaced(Duration),
    /// Its counters were read at this time, which is not that of the other workloads'.
    ReadAt(Duration),
}

/// One group on one CPU or thread.
#[derive(Debug, Clone, Copy)]
struct Counter {
    cpu_or_thread: u32,
    group: u8,
    /// Whether `last` holds a reading of it.
    has_reading: bool,
    /// Why the next difference from that reading will be invalid.
    invalidated_by: Option<Code>,
    read_this_round: bool,
    /// Its place in `last`.
    start: u32,
}

/// Turns one workload's rounds of cumulative readings into samples.
///
/// The first round is the baseline, and says which counters to expect in the later ones.
#[derive(Debug, Clone, Default)]
pub(crate) struct Differences {
    /// In order of CPU or thread, then of group.
    counters: Vec<Counter>,
    last: Vec<u64>,
    /// Where the next reading's counter is likely to be.
    cursor: usize,
    has_baseline: bool,
}

impl Differences {
    /// `length` is the number of words in a reading of this group.
    pub(crate) fn observe(&mut self, reading: Reading<'_>, length: usize, mut emit: impl FnMut(Sample<'_>)) {
        let Reading { cpu_or_thread, group, words } = reading;
        let place = self.place_of(cpu_or_thread, group, length);
        let counter = &mut self.counters[place];
        counter.read_this_round = true;
        let Some(now) = words else {
            counter.invalidated_by = Some(Code::ReadFailed);
            return emit(fault(group, Code::ReadFailed));
        };
        let last = &mut self.last[counter.start as usize..][..length];
        // A difference that spans several rounds belongs to none of them alone.
        if let Some(code) = counter.invalidated_by.take() {
            emit(fault(group, code));
        }
        if !counter.has_reading || now.iter().zip(&*last).any(|(now, last)| now < last) {
            if self.has_baseline {
                emit(fault(group, Code::CounterReset));
            }
        } else if now != last {
            // Counts without time mean that the kernel has not started the cgroup's clock, which will then jump.
            if now[0] == last[0] && now[TIMES..] != last[TIMES..] {
                counter.invalidated_by = Some(Code::ClockStopped);
                emit(fault(group, Code::ClockStopped));
            }
            let mut difference = [0; TIMES + MAX_EVENTS];
            for (difference, (now, last)) in difference.iter_mut().zip(now.iter().zip(&*last)) {
                *difference = now - last;
            }
            emit(Sample::Counted { cpu_or_thread, group, words: &difference[..length] });
        }
        last.copy_from_slice(now);
        counter.has_reading = true;
    }

    /// Ends a round of readings. An expected counter that was not read is a fault.
    pub(crate) fn end_round(&mut self, mut emit: impl FnMut(Sample<'_>)) {
        for counter in &mut self.counters {
            if !std::mem::take(&mut counter.read_this_round) {
                counter.invalidated_by = Some(Code::ReadFailed);
                emit(fault(counter.group.into(), Code::ReadFailed));
            }
        }
        self.cursor = 0;
        self.has_baseline = true;
    }

    pub(crate) fn has_baseline(&self) -> bool {
        self.has_baseline
    }

    pub(crate) fn has_group(&self, group: usize) -> bool {
        self.counters.iter().any(|counter| usize::from(counter.group) == group)
    }

    fn place_of(&mut self, cpu_or_thread: u32, group: usize, length: usize) -> usize {
        let key = |counter: &Counter| (counter.cpu_or_thread, usize::from(counter.group));
        let wanted = (cpu_or_thread, group);
        let place = if self.counters.get(self.cursor).map(key) == Some(wanted) {
            self.cursor
        } else {
            match self.counters.binary_search_by_key(&wanted, key) {
                Ok(place) => place,
                Err(place) => {
                    let counter = Counter {
                        cpu_or_thread,
                        group: group as u8,
                        has_reading: false,
                        invalidated_by: None,
                        read_this_round: false,
                        start: self.last.len() as u32,
                    };
                    self.counters.insert(place, counter);
                    self.last.resize(self.last.len() + length, 0);
                    place
                }
            }
        };
        self.cursor = place + 1;
        place
    }
}

fn fault(group: usize, code: Code) -> Sample<'static> {
    let message = match code {
        Code::CounterReset => "a counter is new or ran backwards, so its share is missing",
        Code::ClockStopped => "the kernel counted events while the cgroup's clock stood still",
        _ => "a counter could not be read at the start or the end of the interval",
    };
    Sample::Fault(Fault::in_group(group, code, message))
}
