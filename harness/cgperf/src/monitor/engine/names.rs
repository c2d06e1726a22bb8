//! Gives workloads their names, which turn up late: a runtime makes the cgroup first.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::Engine;
use super::entries::{Handle, State};
use crate::counter::Slot;
use crate::monitor::roster::Listing;
use crate::workload::Workload;
use crate::workload::target::Subject;

/// The pause before each attempt to find a name. The last comes about a minute after the workload's birth.
const PAUSES: [Duration; 5] = [
    Duration::from_millis(100),
    Duration::from_millis(400),
    Duration::from_secs(3),
    Duration::from_secs(12),
    Duration::from_secs(45),
];

/// The entries without a name, by the time and number of their next attempt.
#[derive(Default)]
pub(super) struct NameQueue(BTreeSet<(Duration, usize, Handle)>);

impl NameQueue {
    pub(super) fn next_due(&self) -> Option<Duration> {
        self.0.first().map(|(due, ..)| *due)
    }
}

impl Engine {
    pub(super) fn queue_for_name(&mut self, slot: Slot, born: Duration) {
        if self.entries[slot].subject.workload.as_ref().is_some_and(Workload::awaits_name) {
            self.names.0.insert((born + PAUSES[0], 0, self.entries.handle(slot)));
        }
    }

    /// Makes the attempts that are due. With them go all first attempts, which share the reading of the same files.
    pub(super) fn look_up_names(&mut self) {
        let now = self.clock.now();
        let mut attempts = Vec::new();
        while let Some(&(_, number, handle)) = self.names.0.first().filter(|(due, ..)| *due <= now + PAUSES[0]) {
            self.names.0.pop_first();
            attempts.extend(self.entries.resolve(handle).map(|slot| (slot, number)));
        }
        if attempts.is_empty() {
            return;
        }
        let cgroups: Vec<_> =
            attempts.iter().filter_map(|&(slot, _)| self.entries[slot].subject.cgroup.clone()).collect();
        let found = self.roster.look_up_names(&cgroups);
        for (slot, number) in attempts {
            if let Some(workload) = self.entries[slot].subject.cgroup.as_ref().and_then(|cgroup| found.get(cgroup)) {
                self.rename(slot, workload);
            }
            let awaits_name = self.entries[slot].subject.workload.as_ref().is_some_and(Workload::awaits_name);
            let next_pause = PAUSES.get(number + 1).filter(|_| awaits_name);
            if let Some(pause) = next_pause {
                self.names.0.insert((now + *pause, number + 1, self.entries.handle(slot)));
            }
            if self.entries[slot].listing != Listing::OnceClaimed {
                continue;
            }
            match self.roster.claim(&self.entries[slot].subject) {
                Some(rank) => self.entries.show(slot, Some(rank)),
                None if next_pause.is_none() && self.entries[slot].state != State::Ended => self.give_way(slot, now),
                None => {}
            }
        }
    }

    fn rename(&mut self, slot: Slot, workload: &Workload) {
        let entry = &mut self.entries[slot];
        let names_known = |workload: &Workload| (!workload.awaits_name(), workload.pod_name.is_some());
        // kubelet removes the logs before the cgroup, and the old names are still right.
        if entry.subject.workload.as_ref().is_none_or(|known| names_known(workload) > names_known(known)) {
            log::debug!("{} is {}", entry.subject.title(), workload.target());
            entry.subject = Arc::new(Subject::from(workload.clone()));
        }
    }
}
