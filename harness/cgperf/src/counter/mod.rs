//! Sources of counts, all behind the one trait [`Counters`].
//!
//! | Source | Counts | From |
//! |---|---|---|
//! | `perf` | A perf_event group for each cgroup and CPU | The moment it is opened |
//! | `bpf` | A group for each CPU, credited to cgroups at each switch | A cgroup's first instruction |
//! | `process` | A group for each thread, which needs no privilege | The moment it is opened |
//! | `inherited` | A group that a command inherits from this process | The command's first instruction |
//! | `recording` | What `capture` saved | Its first recorded reading |
//! | `scripted` | What a test says | Either |
//!
//! A source reports what grew since it last reported, and every fault that it knows of. It does no scaling and judges
//! nothing: that is left to `measure`, so that all sources are held to the same rules.
//!
//! Before any source is opened, `choice` decides what to count. It puts groups to a `trial` under one of the `loads`.

pub(crate) mod bpf;
mod cgroup_clock;
pub(crate) mod choice;
pub(crate) mod cpus;
pub(crate) mod group;
pub(crate) mod inherited;
pub(crate) mod loads;
pub(crate) mod perf;
pub(crate) mod probe;
pub(crate) mod process;
pub(crate) mod recording;
#[cfg(test)]
pub(crate) mod scripted;
mod thread;
pub(crate) mod trial;

use std::os::fd::BorrowedFd;
use std::time::Duration;

use crate::error::Result;
use crate::measure::{Sample, Source};
use crate::workload::target::Subject;

/// The number by which the caller knows a counted workload. Small numbers are used first, and used again.
pub(crate) type Slot = usize;

pub(crate) type Sink<'a> = &'a mut dyn FnMut(Slot, Sample<'_>);

/// Why counters should be replaced.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Trouble {
    /// A CPU came or went, so some counters are missing or have stopped for good.
    Hotplug,
    /// More cgroups ran on a CPU than its BPF log holds.
    LogFull,
    /// The counters are multiplexed, on a kernel that does not tell BPF for how long they ran.
    CannotScale,
}

/// Open counters.
///
/// A source either keeps counters for each workload and answers [`Self::read`], or gathers the counts of all
/// workloads by itself and answers [`Self::flush`] and [`Self::drain`]. A full reading calls all three in that order.
pub(crate) trait Counters: Send {
    fn source(&self) -> Source;

    /// Starts to report on `subject`. `id` tells its cgroup from others that had the same path.
    /// The error is of the kind `NotFound` if that cgroup is gone.
    fn watch(&mut self, slot: Slot, id: u64, subject: &Subject) -> Result<()>;

    /// Takes a last reading of the workload's own counters, if it has any, and closes them.
    fn release(&mut self, slot: Slot, sink: Sink<'_>);

    /// Sets aside what has been gathered up to now.
    fn flush(&mut self) {}

    /// Reports what was set aside, for the cgroups that are watched by now, and forgets the rest.
    fn drain(&mut self, _sink: Sink<'_>) {}

    /// Reads each workload's own counters, at the end of an interval.
    fn read(&mut self, _sink: Sink<'_>) {}

    /// For a source that gathers by itself: readable when it wants to be flushed before the interval is over.
    fn flush_requests(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// For a source that follows processes: [`Self::follow`] is due once this is readable, or after this long.
    fn follow_wakeup(&self) -> (Option<BorrowedFd<'_>>, Option<Duration>) {
        (None, None)
    }

    /// Gives counters to the processes that have joined a workload, and takes them from those that have left.
    fn follow(&mut self, _sink: Sink<'_>) {}

    /// The workloads whose end no event of the cgroup tree will tell of, and that have ended.
    fn ended(&self) -> Vec<Slot> {
        Vec::new()
    }

    /// What has gone wrong since the last call.
    fn trouble(&mut self) -> Option<Trouble> {
        None
    }

    /// Each CPU and group that a cgroup is counted in.
    fn cpus_and_groups(&self) -> Vec<(u32, usize)> {
        Vec::new()
    }
}
