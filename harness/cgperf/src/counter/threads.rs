//! Counts a workload through its threads, which their owner may do without privilege.

use std::collections::BTreeSet;

use super::group::{OpenGroup, Refusal, Words, reserve_descriptors};
use super::{Reading, Sink, probe};
use crate::error::{Error, ErrorKind, Result};
use crate::event::plan::{Binding, Plan};
use crate::event::{Events, Scope, names};
use crate::host::{Host, process};
use crate::workload::members::Members;
use crate::workload::runtime::slurm;

/// Counters on each thread that was there at the start. Threads and children born later inherit them.
pub(crate) struct ThreadCounters {
    pub scope: Scope,
    members: Members,
    /// The processes that are counted, and those that are left out on purpose.
    counted: BTreeSet<u32>,
    daemons: BTreeSet<u32>,
    /// For each thread and group, one open group for each kind of core.
    lanes: Vec<(u32, usize, Vec<OpenGroup>)>,
    /// Whether some process is known to escape the counters.
    incomplete: bool,
}

impl ThreadCounters {
    pub(crate) fn attach(host: &Host, events: &Events, members: Members) -> Result<Self> {
        if !host.shares_our_pids() {
            return Err(Error::unsupported("its processes are in another PID namespace")
                .with_fix("run on the host, or share the host's PIDs"));
        }
        let scope =
            if probe::own(names::TASK_CLOCK, Scope::UserKernel).is_ok() { Scope::UserKernel } else { Scope::User };
        let plan = Plan::new(host, events, scope, Binding::Thread)?;
        let (daemons, pids): (BTreeSet<u32>, BTreeSet<u32>) =
            members.pids(host)?.into_iter().flatten().partition(|&pid| is_daemon(host, pid));
        let mut threads = Vec::new();
        for &pid in &pids {
            threads.extend(host.threads(pid)?.into_iter().map(|thread| (pid, thread)));
        }
        let each = events.list.len() * plan.kinds.len();
        reserve_descriptors(threads.len() * each, || format!("{} threads x {each} events", threads.len()))?;

        let mut this = Self { scope, members, counted: BTreeSet::new(), daemons, lanes: Vec::new(), incomplete: false };
        // A process in another PID namespace is listed as 0.
        let mut refused: BTreeSet<u32> = pids.get(&0).copied().into_iter().collect();
        for (pid, thread) in threads {
            match this.attach_thread(&plan, events, thread) {
                Ok(()) => drop(this.counted.insert(pid)),
                Err(refusal) if refusal.error.raw_os_error() == Some(libc::ESRCH) => {}
                Err(refusal) if probe::is_denial(&refusal.error) => drop(refused.insert(pid)),
                Err(refusal) => return Err(refusal.explain(None)),
            }
        }
        match (this.counted.len(), refused.len()) {
            (0, 0) => return Err(Error::not_found("it has no process to follow").with_fix("start its work first")),
            (0, _) => return Err(Error::new(ErrorKind::Denied, "counting is denied")),
            (_, 0) => {}
            (counted, refused) => {
                this.incomplete = true;
                host.advise(format!(
                    "{refused} of {} processes are another user's or out of sight, and are not counted",
                    counted + refused
                ));
            }
        }
        Ok(this)
    }

    fn attach_thread(&mut self, plan: &Plan, events: &Events, thread: u32) -> Result<(), Refusal> {
        for (number, range) in events.groups.iter().enumerate() {
            // Software events count on every kind of core, so one copy is all.
            let copies =
                if events.list[range.clone()].iter().all(|event| event.is_software()) { 1 } else { plan.kinds.len() };
            let open = plan.kinds.iter().filter_map(|kind| kind.groups[number].as_ref()).take(copies).map(|group| {
                OpenGroup::open(group, |builder| {
                    builder.observe_pid(thread as i32);
                })
            });
            self.lanes.push((thread, number, open.collect::<Result<_, _>>()?));
        }
        Ok(())
    }

    pub(crate) fn ended(&self, host: &Host) -> bool {
        self.members.ended(host)
    }

    /// Whether the workload has, or has had, a process that the counters do not follow.
    pub(crate) fn misses_processes(&mut self, host: &Host) -> bool {
        let now = self.members.pids(host).ok().flatten().unwrap_or_default();
        let mut new = now.iter().filter(|pid| !self.counted.contains(pid) && !self.daemons.contains(pid)).peekable();
        if !self.incomplete && new.peek().is_some() {
            let parents = host.parents();
            let escapes = |&pid: &u32| {
                parents.contains_key(&pid) && !process::descends(&parents, pid, &self.counted) && !is_daemon(host, pid)
            };
            if new.any(escapes) {
                self.incomplete = true;
                host.advise(
                    "a process joined the workload after counting began and is not followed; count again to include it",
                );
            }
        }
        self.incomplete
    }

    pub(crate) fn read(&self, sink: Sink<'_>) {
        let (mut sum, mut part): (Words, Words) = ([0; _], [0; _]);
        for (lane, group, copies) in &self.lanes {
            sum.fill(0);
            // Each kind of core's copy is enabled all the time, and runs only while the thread is on that kind.
            let length = copies.iter().try_fold(0, |_, copy| {
                let words = copy.read(&mut part)?;
                sum[0] = sum[0].max(words[0]);
                sum.iter_mut().zip(words).skip(1).for_each(|(sum, word)| *sum += word);
                Some(words.len())
            });
            sink(Reading { lane: *lane, group: *group, words: length.map(|length| &sum[..length]) });
        }
    }
}

/// Slurm's step daemon is root's, and is no part of the job's work.
fn is_daemon(host: &Host, pid: u32) -> bool {
    host.title(pid).is_some_and(|title| slurm::parse_title(&title).is_some())
}
