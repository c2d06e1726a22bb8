//! The counters of one thread.
//!
//! On a hybrid processor each kind of core has its own copy of a group. The kernel holds every copy enabled all the
//! time, so its times cannot tell "on another kind of core" from "waiting for a counter". A pinned counter on each kind,
//! which never waits, gives the time that was spent there.

use super::group::{OpenGroup, Refusal, Words};
use crate::event::Events;
use crate::event::plan::{Attribute, Plan};
use crate::measure::{Differences, Reading, Sample, TIMES, thread_on_kind};

/// A thread's groups on one kind of core, or those that count on all kinds.
pub(super) struct ThreadGroups {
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

impl ThreadGroups {
    pub(super) fn open(
        plan: &Plan,
        thread: u32,
        open: impl Fn(&[Attribute]) -> Result<OpenGroup, Refusal>,
    ) -> Result<Vec<Self>, Refusal> {
        let is_hybrid = plan.kinds.len() > 1;
        let id = if is_hybrid { thread_on_kind(thread, None) } else { thread };
        let (mut everywhere, mut opened) = (Self { id, groups: Vec::new(), clock: None }, Vec::new());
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
                opened.push(Self { id: thread_on_kind(thread, Some(place)), groups, clock });
            }
        }
        opened.push(everywhere);
        Ok(opened)
    }

    /// Reads each group once, and emits what it has grown by.
    pub(super) fn read_round(
        threads: &mut [Self],
        events: &Events,
        differences: &mut Differences,
        mut emit: impl FnMut(Sample<'_>),
    ) {
        let mut words: Words = [0; _];
        for Self { id, groups, clock } in threads {
            let on_kind_ns = clock.as_ref().map(|clock| clock.read(&mut words).map(|words| words[1]));
            for group in groups {
                let is_read = group.counters.read(&mut words).is_some() && on_kind_ns != Some(None);
                if let Some(on_kind_ns) = on_kind_ns.flatten().filter(|_| is_read) {
                    group.waited_ns = group.waited_ns.max(on_kind_ns.saturating_sub(words[1]));
                    words[0] = words[1] + group.waited_ns;
                }
                let length = TIMES + events.groups[group.number].len();
                let words = is_read.then_some(&words[..length]);
                differences.observe(Reading { cpu_or_thread: *id, group: group.number, words }, length, &mut emit);
            }
        }
        differences.end_round(emit);
    }
}
