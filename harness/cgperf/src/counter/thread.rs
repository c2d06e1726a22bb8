//! The counters of one thread.
//!
//! On a hybrid processor each kind of core has its own copy of a group. The kernel holds every copy enabled all the
//! time, so its times cannot tell "on another kind of core" from "waiting for a counter". A pinned counter on each kind,
//! which never waits, gives the time that was spent there.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use super::group::{OpenGroup, Refusal, Words};
use crate::event::Events;
use crate::event::plan::{Attribute, Plan};
use crate::measure::{Differences, Reading, Sample, TIMES, thread_on_kind};

/// The descriptors that all [`ThreadCounters`] hold, which share one limit.
static DESCRIPTORS: AtomicUsize = AtomicUsize::new(0);

/// Counts a thread, and the threads and children that it starts from now on.
pub(super) struct ThreadCounters {
    groups: Vec<ThreadGroups>,
    differences: Differences,
    /// For how long all those had been on a CPU at the last reading.
    enabled_ns: u64,
}

/// A thread's groups on one kind of core, or those that count on all kinds.
struct ThreadGroups {
    /// The thread, and on a hybrid processor the kind.
    id: u32,
    groups: Vec<ThreadGroup>,
    clock: Option<OpenGroup>,
}

struct ThreadGroup {
    number: usize,
    counters: OpenGroup,
    /// The most by which the clock has been ahead of it.
    waited_ns: u64,
}

impl ThreadCounters {
    pub(super) fn open(
        plan: &Plan,
        thread: u32,
        open: impl Fn(&[Attribute]) -> Result<OpenGroup, Refusal>,
    ) -> Result<Self, Refusal> {
        let is_hybrid = plan.kinds.len() > 1;
        let id = if is_hybrid { thread_on_kind(thread, None) } else { thread };
        let (mut everywhere, mut opened) = (ThreadGroups { id, groups: Vec::new(), clock: None }, Vec::new());
        for (place, kind) in plan.kinds.iter().enumerate() {
            let mut groups = Vec::new();
            for (number, attributes) in kind.groups.iter().enumerate() {
                let Some(attributes) = attributes else { continue };
                let is_on_kind = is_hybrid && attributes.iter().any(|attribute| attribute.is_on_core);
                if is_on_kind || place == 0 {
                    let group = ThreadGroup { number, counters: open(attributes)?, waited_ns: 0 };
                    if is_on_kind { &mut groups } else { &mut everywhere.groups }.push(group);
                }
            }
            // It starts last and is read first, so that it is behind every group that never waits.
            if let Some(clock) = kind.clock.as_ref().filter(|_| !groups.is_empty()) {
                let clock = Some(open(std::slice::from_ref(clock))?);
                opened.push(ThreadGroups { id: thread_on_kind(thread, Some(place)), groups, clock });
            }
        }
        opened.push(everywhere);
        let counters = Self { groups: opened, differences: Differences::default(), enabled_ns: 0 };
        DESCRIPTORS.fetch_add(counters.own_descriptors(), Ordering::Relaxed);
        Ok(counters)
    }

    /// How many descriptors the counters of all threads hold.
    pub(super) fn descriptors() -> usize {
        DESCRIPTORS.load(Ordering::Relaxed)
    }

    fn own_descriptors(&self) -> usize {
        let groups = self.groups.iter().flat_map(|kind| &kind.groups).map(|group| group.counters.descriptors().len());
        groups.sum::<usize>() + self.groups.iter().filter(|kind| kind.clock.is_some()).count()
    }

    /// Reads each group once, and emits what it has grown by. Returns the time on CPUs since the last reading.
    pub(super) fn read(&mut self, events: &Events, mut emit: impl FnMut(Sample<'_>)) -> Duration {
        let mut words: Words = [0; _];
        let enabled_before_ns = self.enabled_ns;
        for ThreadGroups { id, groups, clock } in &mut self.groups {
            let on_kind_ns = clock.as_ref().map(|clock| clock.read(&mut words).map(|words| words[1]));
            for group in groups {
                let is_read = group.counters.read(&mut words).is_some() && on_kind_ns != Some(None);
                if is_read {
                    self.enabled_ns = self.enabled_ns.max(words[0]);
                }
                if let Some(on_kind_ns) = on_kind_ns.flatten().filter(|_| is_read) {
                    group.waited_ns = group.waited_ns.max(on_kind_ns.saturating_sub(words[1]));
                    words[0] = words[1] + group.waited_ns;
                }
                let length = TIMES + events.groups[group.number].len();
                let words = is_read.then_some(&words[..length]);
                self.differences.observe(Reading { cpu_or_thread: *id, group: group.number, words }, length, &mut emit);
            }
        }
        self.differences.end_round(emit);
        Duration::from_nanos(self.enabled_ns - enabled_before_ns)
    }
}

impl Drop for ThreadCounters {
    fn drop(&mut self) {
        DESCRIPTORS.fetch_sub(self.own_descriptors(), Ordering::Relaxed);
    }
}
