//! Samples the statistics that reports are made from. None of it takes privilege.
//!
//! A cgroup's own statistics are used wherever it has them: `place` finds which cgroups are the workload's own, and
//! `limits` which ones limit it. `threads` samples its threads several times a second, which tells what no cgroup
//! file does and stands in for those that are missing. `neighbours` samples everyone else's, only while it waits.
//! `observer` puts those together, `lifetime` follows one workload from its start, and `exits` tells it of the end while
//! the cgroup is still there. The loop knows only the trait [`Sampler`], which `live` and `stored` implement.
//!
//! A figure of a cgroup that also holds other work is never passed off as the workload's.

pub(crate) mod command;
mod exits;
mod hugetlb;
mod lifetime;
mod limits;
pub(crate) mod live;
mod memory;
mod neighbours;
mod observer;
mod oom;
pub(crate) mod pacing;
mod pages;
mod place;
pub(crate) mod stored;
mod threads;
mod transparent;

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::measure::Row;
use crate::report::account::{Account, Origin, Progress};
use crate::workload::target::Subject;

/// A workload that has started, or was there at the start.
#[derive(Clone)]
pub(crate) struct Started {
    /// That of its rows.
    pub id: u64,
    /// That of its cgroup, if it is followed by that. Another cgroup with the same path is another workload.
    pub cgroup_id: Option<u64>,
    pub subject: Arc<Subject>,
    /// The length of its next row so far.
    pub age: Duration,
    pub origin: Origin,
    /// Whether only its cgroup's totals are wanted, since the workloads inside it have its threads.
    pub is_container_of_others: bool,
}

/// A source of statistics, which the loop drives beside the counters. Workloads go by the ids of their rows.
pub(crate) trait Sampler: Send {
    fn start(&mut self, _workload: &Started) {}

    /// [`Self::sample`] is due once this is readable, or at this time.
    fn wakeup(&mut self) -> (Option<BorrowedFd<'_>>, Option<Instant>) {
        (None, None)
    }

    /// Returns the workloads that have just begun their work, whose names can now be found.
    fn sample(&mut self) -> Vec<u64> {
        Vec::new()
    }

    /// Takes in a workload's counts at the end of an interval.
    fn add_row(&mut self, _row: &Row) -> Option<Progress> {
        None
    }

    /// All that is known of a workload up to now.
    fn account(&mut self, id: u64, subject: &Subject) -> Account;

    fn stop(&mut self, _id: u64) {}
}
