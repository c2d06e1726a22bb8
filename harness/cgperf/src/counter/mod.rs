//! Raw cumulative readings, from perf_event, BPF, a workload's threads or a recording.

pub(crate) mod bpf;
mod cgroup_clock;
pub(crate) mod group;
pub(crate) mod hotplug;
pub(crate) mod perf;
pub(crate) mod probe;
pub(crate) mod recording;
pub(crate) mod threads;

use std::fs::File;

use crate::error::Result;
pub(crate) use crate::measure::{Reading, TIMES};

/// Takes readings, which come in the same order of lanes and groups every time.
pub(crate) type Sink<'a> = &'a mut dyn FnMut(Reading<'_>);

/// A cgroup's place in a [`CgroupCounters`].
pub(crate) type Slot = usize;

/// A way to count cgroups on the CPUs that were online when it was made.
pub(crate) trait CgroupCounters: Send {
    /// Whether this many cgroups can be watched at once.
    fn has_room_for(&self, cgroups: usize) -> bool;

    /// Starts counting the cgroup whose folder is `dir`. `slot` is free, and under the most cgroups watched at once.
    fn watch(&mut self, slot: Slot, dir: &File) -> Result<()>;

    fn release(&mut self, slot: Slot);

    /// Brings every slot up to date. Call it before a round of reads.
    /// Returns false if anything since the last call was lost, or may have gone to the wrong cgroup.
    fn flush(&mut self) -> bool {
        true
    }

    fn read(&self, slot: Slot, sink: Sink<'_>);
}
