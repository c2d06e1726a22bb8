//! Finds the work that is done for the entries outside their cgroups.
//!
//! A loop that takes every workload learns of each container as an entry. Any other has to search the host.

use std::time::{Duration, Instant};

use super::Engine;
use crate::counter::Slot;
use crate::workload::Workload;
use crate::workload::elsewhere::{self, Gathered, Tracker};

pub(super) struct ElsewhereSearch {
    tracker: Tracker,
    /// Whether an entry for a container has been added or named since the last search.
    has_new_container: bool,
    /// Whether the host is being searched at intervals.
    is_periodic: bool,
}

impl ElsewhereSearch {
    pub(super) fn new(tracker: Tracker) -> Self {
        Self { tracker, has_new_container: true, is_periodic: false }
    }

    pub(super) fn time_to_next_search(&self) -> Option<Duration> {
        self.is_periodic.then(|| self.tracker.next_search().saturating_duration_since(Instant::now()))
    }
}

impl Engine {
    /// Takes note of an entry that has been named, if it is a container's.
    pub(super) fn note_container(&mut self, slot: Slot) {
        let workload = self.entries[slot].subject.workload.as_ref();
        self.elsewhere.has_new_container |= workload.is_some_and(elsewhere::is_container);
    }

    pub(super) fn search_elsewhere(&mut self) {
        let search = &mut self.elsewhere;
        let is_due = if self.roster.takes_all() {
            std::mem::take(&mut search.has_new_container)
        } else {
            search.tracker.next_search() <= Instant::now()
        };
        if !is_due {
            return;
        }
        let workloads = || self.entries.living().filter_map(|entry| entry.subject.workload.as_ref());
        let mut owners: Vec<&Workload> = workloads().filter(|workload| elsewhere::may_have_any(workload)).collect();
        if !self.roster.takes_all() {
            search.is_periodic = !owners.is_empty() && self.host.is_live();
            return search.tracker.search_host(&owners);
        }
        // Where rows add up to the host, a job's containers have rows of their own, and their helpers are in the job's.
        if self.roster.splits_nested_work() {
            owners.retain(|workload| !workload.is_job() && workload.in_job().is_none());
        }
        let containers: Vec<&Workload> = workloads().filter(|workload| elsewhere::is_container(workload)).collect();
        search.tracker.search_among(&owners, &containers);
    }

    pub(super) fn take_work_elsewhere(&mut self) -> Gathered {
        self.search_elsewhere();
        self.elsewhere.tracker.take()
    }
}
