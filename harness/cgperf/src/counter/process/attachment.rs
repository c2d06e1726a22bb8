//! Opens counters on every thread of a process.

use std::collections::BTreeSet;

use crate::counter::group::{OpenGroup, Refusal, reserve_descriptors};
use crate::counter::probe;
use crate::counter::thread::ThreadCounters;
use crate::error::{Error, Result};
use crate::event::Events;
use crate::event::plan::{Attribute, Plan};
use crate::host::{Host, process};
use crate::workload::runtime::slurm;

/// How often a thread's counters are opened again because it forked while they were only half open.
const MOST_TRIES: usize = 10;

/// What is the same for every workload.
pub(super) struct Opener {
    pub host: Host,
    pub events: Events,
    pub plan: Plan,
}

/// Why a process has no counters.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Obstacle {
    /// Slurm's step daemon is no part of the job's work, nor is a task that is still root's copy of it.
    Daemon,
    /// It is another user's, or runs a setuid or execute-only program.
    Denied,
    /// `/proc` does not show it.
    Hidden,
    Failed(Error),
}

/// The counters of one process, which go on counting its descendants after it has ended.
pub(super) struct Attachment {
    pub pid: u32,
    pub threads: Vec<ThreadCounters>,
    /// The threads that were born meanwhile, which may or may not have inherited counters.
    pub newborn: BTreeSet<u32>,
}

impl Opener {
    /// `Ok(None)` if the process has ended.
    pub(super) fn attach(&self, pid: u32) -> Result<Option<Attachment>, Obstacle> {
        if self.is_daemon(pid) {
            return Err(Obstacle::Daemon);
        }
        let mut tids = self.host.threads(pid).unwrap_or_default();
        if tids.is_empty() {
            return if process::cpu_time(pid).is_some() { Err(Obstacle::Hidden) } else { Ok(None) };
        }
        // The oldest thread is the likeliest to start others.
        tids.sort_unstable_by_key(|&tid| (tid != pid, tid));
        let mut threads = Vec::with_capacity(tids.len());
        for &tid in &tids {
            match self.open(tid) {
                Ok(counters) => threads.push(counters),
                Err(refusal) if refusal.error.raw_os_error() == Some(libc::ESRCH) => {}
                Err(refusal) if probe::is_denial(&refusal.error) => {
                    return Err(if self.has_daemon_title(pid) { Obstacle::Daemon } else { Obstacle::Denied });
                }
                Err(refusal) => return Err(Obstacle::Failed(refusal.explain(None))),
            }
        }
        let mut newborn = BTreeSet::from_iter(self.host.threads(pid).unwrap_or_default());
        for tid in &tids {
            newborn.remove(tid);
        }
        Ok(Some(Attachment { pid, threads, newborn }))
    }

    /// A child that inherits a part of a group makes it unreadable, and can keep the next member from joining it.
    /// A thread that ends meanwhile gives ENODEV, and at the next try ESRCH.
    fn open(&self, tid: u32) -> Result<ThreadCounters, Refusal> {
        let open_group = |attributes: &[Attribute]| {
            let open = || OpenGroup::open(attributes, |builder| _ = builder.observe_pid(tid as i32));
            for _ in 1..MOST_TRIES {
                match open() {
                    Ok(group) if group.has_partial_copy() => {}
                    Err(Refusal { is_member: true, error, .. })
                        if matches!(error.raw_os_error(), Some(libc::EINVAL | libc::ENODEV)) => {}
                    opened => return opened,
                }
            }
            open()
        };
        ThreadCounters::open(&self.plan, tid, open_group)
    }

    /// Makes room for counters on the threads of `pids`, beside those that are open.
    pub(super) fn make_room(&self, pids: &BTreeSet<u32>) -> Result<()> {
        let threads: usize = pids.iter().map(|&pid| self.host.threads(pid).map_or(0, |tids| tids.len())).sum();
        let kinds = self.plan.kinds.len();
        let (each, open) = ((self.events.list.len() + usize::from(kinds > 1)) * kinds, ThreadCounters::descriptors());
        let beside = if open > 0 { format!(", {open} that are open") } else { String::new() };
        reserve_descriptors(threads * each + open, || format!("{threads} threads x {each} events{beside}"))
    }

    /// Whether it is a step daemon, or a task of one that has not yet run its program.
    pub(super) fn has_daemon_title(&self, pid: u32) -> bool {
        self.host.title(pid).is_some_and(|title| slurm::parse_title(&title).is_some())
    }

    fn is_daemon(&self, pid: u32) -> bool {
        self.has_daemon_title(pid) && !self.is_child_of_daemon(pid)
    }

    /// The `sleep` with which Slurm, up to 24.11, keeps a job's extern step alive.
    pub(super) fn is_extern_sleep(&self, pid: u32) -> bool {
        self.host.title(pid).is_some_and(|title| title == "sleep") && self.is_child_of_daemon(pid)
    }

    fn is_child_of_daemon(&self, pid: u32) -> bool {
        self.host.process_stat(pid).is_some_and(|stat| self.has_daemon_title(stat.ppid.unsigned_abs()))
    }
}
