//! Gives workloads their names, which turn up late: a runtime makes the cgroup first.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::Engine;
use super::entries::{Handle, State};
use crate::counter::Slot;
use crate::host::cgroup::CgroupPath;
use crate::monitor::roster::Listing;
use crate::workload::job::v1;
use crate::workload::target::Subject;
use crate::workload::{Kind, Workload};

const FIRST_PAUSE_MS: u64 = 100;
const FIRST_PAUSE: Duration = Duration::from_millis(FIRST_PAUSE_MS);

/// The pause before each attempt to find a name. The last comes about a minute after the workload's birth.
const PAUSES_MS: [u64; 5] = [FIRST_PAUSE_MS, 400, 3_000, 12_000, 45_000];

/// The same in a pod. Its container is linked to its log once it has started, which a low CPU limit can put off for
/// minutes. A pause container never is, so the attempts end.
const POD_PAUSES_MS: [u64; 10] = [FIRST_PAUSE_MS, 400, 3_000, 12_000, 15_000, 30_000, 30_000, 60_000, 150_000, 300_000];

/// For how long a name in a pod is looked for.
#[cfg(feature = "serve")]
pub(crate) fn length_of_search_in_a_pod() -> Duration {
    Duration::from_millis(POD_PAUSES_MS.iter().sum())
}

/// The pauses for a job, whose last pause repeats. Each attempt reads all its processes.
const JOB_PAUSES_MS: [u64; 11] = [FIRST_PAUSE_MS, 100, 200, 200, 400, 400, 800, 3_000, 4_000, 120_000, 1_800_000];

/// The pause before attempt `number`, counted from 0, or `None` if there is to be no such attempt.
///
/// A job's name is in the environment of its tasks. The first may start hours after the job and be short, so the
/// attempts lie closer together, begin anew with each step, and never end.
fn pause_before(number: usize, kind: Kind) -> Option<Duration> {
    let milliseconds = match kind {
        _ if kind.is_job() => JOB_PAUSES_MS.get(number).or(JOB_PAUSES_MS.last()),
        Kind::Kubernetes => POD_PAUSES_MS.get(number),
        _ => PAUSES_MS.get(number),
    };
    milliseconds.copied().map(Duration::from_millis)
}

fn lacks_a_name(workload: &Workload) -> bool {
    workload.awaits_name() || (workload.awaits_user_name() && !workload.is_step)
}

/// The entries without a name. Each has one next attempt.
#[derive(Default)]
pub(super) struct NameQueue {
    by_time: BTreeSet<(Duration, Handle)>,
    /// The time and the number of that attempt.
    by_entry: BTreeMap<Handle, (Duration, usize)>,
}

impl NameQueue {
    pub(super) fn next_due(&self) -> Option<Duration> {
        self.by_time.first().map(|(due, _)| *due)
    }

    fn schedule(&mut self, handle: Handle, due: Duration, number: usize) {
        if let Some((replaced, _)) = self.by_entry.insert(handle, (due, number)) {
            self.by_time.remove(&(replaced, handle));
        }
        self.by_time.insert((due, handle));
    }

    /// Takes an attempt that is due by `time`, with its number.
    fn pop_due(&mut self, time: Duration) -> Option<(Handle, usize)> {
        self.next_due().filter(|&due| due <= time)?;
        let (_, handle) = self.by_time.pop_first()?;
        self.by_entry.remove(&handle).map(|(_, number)| (handle, number))
    }
}

impl Engine {
    pub(super) fn queue_for_name(&mut self, slot: Slot, born: Duration) {
        if self.entries[slot].subject.workload.as_ref().is_some_and(lacks_a_name) {
            self.names.schedule(self.entries.handle(slot), born + FIRST_PAUSE, 0);
        }
    }

    pub(in crate::monitor) fn look_up_name(&mut self, id: u64) {
        let Some(slot) = self.entries.slot_of_row(id) else { return };
        self.queue_for_name(slot, self.clock.now().saturating_sub(FIRST_PAUSE));
        self.look_up_names();
    }

    /// A cgroup that is made inside a job's is a step's or a task's, which brings the job's name.
    pub(super) fn expect_job_name(&mut self, new_cgroup: &CgroupPath) {
        let Some(slot) = self.entries.nearest_above(new_cgroup) else { return };
        if self.entries[slot].subject.workload.as_ref().is_some_and(|workload| workload.is_job()) {
            self.queue_for_name(slot, self.clock.now());
        }
    }

    /// Makes the attempts that are due. With them go all first attempts, which share the reading of the same files.
    pub(super) fn look_up_names(&mut self) {
        let now = self.clock.now();
        let mut attempts = Vec::new();
        while let Some((handle, number)) = self.names.pop_due(now + FIRST_PAUSE) {
            attempts.extend(self.entries.resolve(handle).map(|slot| (slot, number)));
        }
        if attempts.is_empty() {
            return;
        }
        let cgroups: Vec<_> =
            attempts.iter().filter_map(|&(slot, _)| self.entries[slot].subject.cgroup.clone()).collect();
        let found = self.roster.look_up_names(&cgroups);
        for (slot, number) in attempts {
            let named = match &*self.entries[slot].subject {
                Subject { cgroup: Some(cgroup), .. } => found.get(cgroup).cloned(),
                Subject { cgroup: None, workload } => workload.clone().map(|job| v1::described(&self.host, job)),
            };
            if let Some(workload) = named {
                self.rename(slot, &workload);
            }
            let nameless = self.entries[slot].subject.workload.as_ref().filter(|workload| lacks_a_name(workload));
            let next_pause = nameless.and_then(|workload| pause_before(number + 1, workload.kind));
            if let Some(pause) = next_pause {
                self.names.schedule(self.entries.handle(slot), now + pause, number + 1);
            }
            if self.entries[slot].listing != Listing::OnceClaimed {
                continue;
            }
            let is_named = self.entries[slot].subject.workload.as_ref().is_none_or(|workload| !workload.awaits_name());
            match self.roster.claim(&self.entries[slot].subject) {
                Some(rank) => self.entries.show(slot, Some(rank)),
                None if (is_named || next_pause.is_none()) && self.entries[slot].state != State::Ended => {
                    self.give_way(slot, now);
                }
                None => {}
            }
        }
    }

    fn rename(&mut self, slot: Slot, workload: &Workload) {
        let entry = &mut self.entries[slot];
        let names_known = |workload: &Workload| {
            let owner = (workload.uid.is_some(), !workload.awaits_user_name());
            (!workload.awaits_name(), workload.pod_name.is_some(), !workload.has_provisional_id(), owner)
        };
        // kubelet removes the logs before the cgroup, and the old names are still right.
        if entry.subject.workload.as_ref().is_none_or(|known| names_known(workload) > names_known(known)) {
            log::debug!("{} is {}", entry.subject.title(), workload.target());
            entry.subject = Arc::new(Subject::from(workload.clone()));
            self.note_container(slot);
        }
    }
}
