//! The cgroup tree as the loop sees it: a stream of cgroups that come and go.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use crate::host::cgroup::CgroupPath;
use crate::host::notify::Notifier;

/// `id` tells a cgroup from every other that has had its path.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Change {
    /// `counted_from` is its time of birth, if the counters have covered it from then on without being asked.
    Created {
        id: u64,
        cgroup: CgroupPath,
        counted_from: Option<Duration>,
    },
    Removed {
        id: u64,
        at: Duration,
    },
    /// A cgroup was made here and removed again before it could be looked at.
    Missed {
        cgroup: CgroupPath,
    },
}

pub(super) trait Tree: Send {
    /// What has happened since the last call; at the first, every cgroup is new.
    /// A parent is created before its children, and a cgroup is removed before its path is used again.
    fn changes(&mut self, now: Duration) -> Vec<Change>;

    /// Readable while there are changes.
    fn fd(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// Takes its news from `notifier` from now on, or without one from inotify.
    fn listen(&mut self, _notifier: Option<Box<dyn Notifier>>) {}

    /// The CPU time that a cgroup has used since it was made. `None` if it may have used some, and none can tell.
    fn cpu_time(&self, _cgroup: &CgroupPath, _id: u64) -> Option<Duration> {
        None
    }

    /// Whether a cgroup is known to hold no process.
    fn is_empty(&self, _cgroup: &CgroupPath) -> bool {
        false
    }
}
