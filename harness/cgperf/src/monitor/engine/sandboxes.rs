//! Containers whose work is not in their own cgroup. gVisor and Kata run all of a pod's containers in its sandbox, and
//! leave each container's cgroup empty, which would read as idle.

use std::time::Duration;

use super::Engine;
use crate::counter::Slot;
use crate::measure::{Fault, Sample};
use crate::note::Code;
use crate::workload;

/// A runtime makes a cgroup and puts the first process in within this time.
const TIME_TO_START: Duration = Duration::from_millis(200);

impl Engine {
    /// Takes note of a new entry, if it is a pod's container.
    pub(super) fn note_pod_container(&mut self, slot: Slot) {
        let workload = self.entries[slot].subject.workload.as_ref();
        if workload.is_some_and(|workload| workload.pod_uid.is_some() && !workload.is_pod()) {
            self.maybe_sandboxed.push(self.entries.handle(slot));
        }
    }

    /// Marks the containers that have never had a process although their pod has. Any other is looked into once at most.
    pub(super) fn mark_sandboxed_containers(&mut self, now: Duration) {
        let mut containers = std::mem::take(&mut self.maybe_sandboxed);
        containers.retain(|&handle| {
            let Some(slot) = self.entries.resolve(handle) else { return false };
            let entry = &self.entries[slot];
            if !entry.is_idle() || entry.end.is_some() {
                return false;
            }
            if !entry.was_reported && entry.since > self.interval_start && now < entry.since + TIME_TO_START {
                return true;
            }
            let is_sandboxed = self.is_empty_in_a_running_pod(slot);
            if is_sandboxed {
                let why =
                    "its cgroup holds no process, though its pod's does: a sandbox such as gVisor or Kata may run it";
                self.entries.add(slot, Sample::Fault(Fault::everywhere(Code::Sandboxed, why)));
            }
            is_sandboxed
        });
        self.maybe_sandboxed = containers;
    }

    fn is_empty_in_a_running_pod(&self, slot: Slot) -> bool {
        let (Some(tree), Some(cgroup)) = (&self.tree, &self.entries[slot].subject.cgroup) else { return false };
        let pod = cgroup.parent().filter(|parent| workload::identify(parent).is_some_and(|above| above.is_pod()));
        pod.is_some_and(|pod| tree.is_empty(cgroup) && !tree.is_empty(&pod))
    }
}
