//! What the statistics sampler knows of one workload: briefly after each interval, and in full on request.

use std::time::Duration;

use super::facts::{Facts, Work};
use crate::note::Note;

/// How a workload's cgroup came to be sampled.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    /// It was made for the workload, after sampling began.
    Created,
    /// An earlier workload left it behind, and this one has just moved in, as a requeued job does.
    Reused,
    /// The workload was there first.
    Preexisting,
    /// It was found at work in a cgroup that an earlier one left behind.
    Unknown,
}

impl Origin {
    pub(crate) fn is_from_start(self) -> bool {
        matches!(self, Self::Created | Self::Reused)
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Progress {
    pub origin: Origin,
    /// Whether it has had a process that does its work, and whether it has had any, if only its runtime's.
    pub has_worked: bool,
    pub has_had_process: bool,
    /// If its work has ended and left its cgroup empty: for how long it had been sampled then.
    pub emptied_after: Option<Duration>,
    /// The most that a sample found in the last interval.
    pub memory_bytes: Option<u64>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Account {
    pub facts: Facts,
    /// `None` if its cgroup was gone before the first sample, or is a capture's.
    pub progress: Option<Progress>,
    /// Why `facts` cover no time at all, if they do not.
    pub why_timeless: Option<Note>,
    /// The time since its CPU time was read, or 0 if it has done nothing since. `None` if no cgroup accounts for that.
    pub unread: Option<Duration>,
    /// The same for as long as its cgroup lives, and for no other.
    pub cgroup_id: Option<String>,
    /// For a preexisting workload: when its cgroup was made, in Unix time, and the CPU times since then.
    pub since_creation: Option<(f64, Work)>,
}
