//! Tells the moment at which a workload's processes end. Its runtime removes the cgroup a few milliseconds later, and
//! with it the peak of its memory and the count of its OOM kills.
//!
//! It is enough to hold a pidfd of any one process, and to choose another when that one ends.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, Timespec, epoll, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::error::{Error, Result};
use crate::host::{Host, process};
use crate::workload::runtime::slurm;

const NO_WAIT: Timespec = Timespec { tv_sec: 0, tv_nsec: 0 };

/// Readable while a watched process has ended.
pub(super) struct ExitPoll(OwnedFd);

impl ExitPoll {
    pub(super) fn new() -> Result<Self> {
        epoll::create(epoll::CreateFlags::CLOEXEC)
            .map(Self)
            .map_err(|errno| Error::system("make an epoll instance", errno))
    }

    fn add(&self, fd: BorrowedFd<'_>, key: u64) -> rustix::io::Result<()> {
        epoll::add(&self.0, fd, epoll::EventData::new_u64(key), epoll::EventFlags::IN)
    }

    pub(super) fn fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    /// The keys of the workloads whose watched process has ended.
    pub(super) fn ended(&self) -> BTreeSet<u64> {
        let mut events = Vec::with_capacity(64);
        let _ = epoll::wait(&self.0, rustix::buffer::spare_capacity(&mut events), Some(&NO_WAIT));
        events.iter().map(|event| event.data.u64()).collect()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Role {
    Worker,
    /// The `sleep` with which Slurm holds a job's extern step open.
    Keeper,
    /// A step daemon, which outlives the cgroup.
    Daemon,
}

fn role_in_job(host: &Host, pid: u32) -> Role {
    let title = host.title(pid).unwrap_or_default();
    let is_extern = || {
        host.read(process::file(pid, "cgroup")).is_ok_and(|text| text.is_some_and(|text| text.contains("/step_extern")))
    };
    if slurm::parse_title(&title).is_some() {
        Role::Daemon
    } else if title.ends_with("sleep") && is_extern() {
        Role::Keeper
    } else {
        Role::Worker
    }
}

fn has_ended(pidfd: &OwnedFd) -> bool {
    poll(&mut [PollFd::new(pidfd, PollFlags::IN)], Some(&NO_WAIT)).is_ok_and(|ready| ready > 0)
}

/// The one process of a workload that is watched.
#[derive(Default)]
pub(super) struct ExitWatch(Option<(u32, Role, OwnedFd)>);

impl ExitWatch {
    /// Chooses among `pids`, and returns whether any of them may still do work.
    pub(super) fn choose(
        &mut self,
        host: &Host,
        exits: &ExitPoll,
        key: u64,
        pids: &BTreeSet<u32>,
        is_job: bool,
    ) -> bool {
        let old = self.0.take();
        if old
            .as_ref()
            .is_some_and(|(pid, role, pidfd)| *role == Role::Worker && pids.contains(pid) && !has_ended(pidfd))
        {
            self.0 = old;
            return true;
        }
        // The lowest id is most often the oldest process, which tends to be the last.
        for &pid in pids {
            let role = if is_job { role_in_job(host, pid) } else { Role::Worker };
            let Some(id) = Pid::from_raw(pid as i32).filter(|_| role != Role::Daemon) else { continue };
            match pidfd_open(id, PidfdFlags::empty()) {
                Ok(pidfd) if has_ended(&pidfd) => continue,
                Ok(pidfd) => self.0 = exits.add(pidfd.as_fd(), key).ok().map(|()| (pid, role, pidfd)),
                Err(rustix::io::Errno::SRCH) => continue,
                // Before Linux 5.3 there are only the regular samples.
                Err(errno) => log::debug!("cannot watch process {pid}: {errno}"),
            }
            if role == Role::Worker {
                return true;
            }
        }
        false
    }
}
