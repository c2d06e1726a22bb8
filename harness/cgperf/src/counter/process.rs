//! Counts workloads through their threads, which their owner may do without privilege.

use std::collections::{BTreeMap, BTreeSet};

use super::group::{OpenGroup, reserve_descriptors};
use super::thread::ThreadGroups;
use super::{Counters, Sink, Slot, probe};
use crate::error::{Error, ErrorKind, Result};
use crate::event::plan::{Attribute, Binding, Plan};
use crate::event::{Events, Scope, names};
use crate::host::{Host, process};
use crate::measure::{Differences, Fault, Sample, Source};
use crate::note::Code;
use crate::workload::members::Members;
use crate::workload::runtime::slurm;
use crate::workload::target::Subject;

pub(crate) struct ProcessCounters {
    host: Host,
    events: Events,
    pub scope: Scope,
    workloads: BTreeMap<Slot, Threads>,
}

/// Counters on each thread that a workload had at the start. Threads and children born later inherit them.
struct Threads {
    members: Members,
    /// The processes that are counted, and those that are left out on purpose.
    counted: BTreeSet<u32>,
    daemons: BTreeSet<u32>,
    groups: Vec<ThreadGroups>,
    differences: Differences,
    /// Set for good once some process is known to escape the counters.
    escape: Option<Fault>,
}

impl ProcessCounters {
    pub(crate) fn new(host: &Host, events: &Events) -> Self {
        Self { host: host.clone(), events: events.clone(), scope: widest_scope(), workloads: BTreeMap::new() }
    }

    fn attach(&self, members: Members) -> Result<Threads> {
        let (host, events) = (&self.host, &self.events);
        if !host.shares_our_pids() {
            return Err(Error::unsupported("its processes are in another PID namespace")
                .with_fix("run on the host, or share the host's PIDs"));
        }
        let plan = Plan::new(host, events, self.scope, Binding::Thread)?;
        let (daemons, pids): (BTreeSet<u32>, BTreeSet<u32>) =
            members.pids(host)?.into_iter().flatten().partition(|&pid| is_daemon(host, pid));
        let mut threads = Vec::new();
        for &pid in &pids {
            threads.extend(host.threads(pid)?.into_iter().map(|thread| (pid, thread)));
        }
        let each = (events.list.len() + usize::from(plan.kinds.len() > 1)) * plan.kinds.len();
        reserve_descriptors(threads.len() * each, || format!("{} threads x {each} events", threads.len()))?;

        let (mut counted, mut groups) = (BTreeSet::new(), Vec::new());
        // A process in another PID namespace is listed as 0.
        let mut refused: BTreeSet<u32> = pids.get(&0).copied().into_iter().collect();
        for (pid, thread) in threads {
            let open = |attributes: &[Attribute]| {
                OpenGroup::open(attributes, |builder| {
                    builder.observe_pid(thread as i32);
                })
            };
            match ThreadGroups::open(&plan, thread, open) {
                Ok(opened) => {
                    groups.extend(opened);
                    counted.insert(pid);
                }
                Err(refusal) if refusal.error.raw_os_error() == Some(libc::ESRCH) => {}
                Err(refusal) if probe::is_denial(&refusal.error) => {
                    refused.insert(pid);
                }
                Err(refusal) => return Err(refusal.explain(None)),
            }
        }
        let escape = match (counted.len(), refused.len()) {
            (0, 0) => return Err(Error::not_found("it has no process to follow").with_fix("start its work first")),
            (0, _) => return Err(Error::new(ErrorKind::Denied, "counting is denied")),
            (_, 0) => None,
            (counted, refused) => {
                let all = counted + refused;
                let message =
                    format!("{refused} of {all} processes are another user's or out of sight, and are not counted");
                Some(escaped(host, &message))
            }
        };
        Ok(Threads { members, counted, daemons, groups, differences: Differences::default(), escape })
    }
}

/// The modes in which this user may count their own processes.
pub(super) fn widest_scope() -> Scope {
    if probe::own(names::TASK_CLOCK, Scope::UserKernel).is_ok() { Scope::UserKernel } else { Scope::User }
}

impl Threads {
    fn read(&mut self, events: &Events, mut emit: impl FnMut(Sample<'_>)) {
        ThreadGroups::read_round(&mut self.groups, events, &mut self.differences, &mut emit);
        if let Some(escape) = &self.escape {
            emit(Sample::Fault(escape.clone()));
        }
    }

    /// Looks for a process that has joined the workload and inherited no counters.
    fn look_for_newcomers(&mut self, host: &Host) {
        if self.escape.is_some() {
            return;
        }
        let mut newcomers = self.members.pids(host).ok().flatten().unwrap_or_default();
        newcomers.retain(|pid| !self.counted.contains(pid) && !self.daemons.contains(pid));
        if newcomers.is_empty() {
            return;
        }
        let parents = host.parents();
        let escapes = |&pid: &u32| {
            parents.contains_key(&pid) && !process::descends(&parents, pid, &self.counted) && !is_daemon(host, pid)
        };
        if newcomers.iter().any(escapes) {
            let message =
                "a process joined the workload after counting began and is not followed; count again to include it";
            self.escape = Some(escaped(host, message));
        }
    }
}

impl Counters for ProcessCounters {
    fn source(&self) -> Source {
        Source::Process
    }

    fn watch(&mut self, slot: Slot, _id: u64, subject: &Subject) -> Result<()> {
        let members = subject.members().expect("a subject has a cgroup, or else members");
        let mut threads = self.attach(members)?;
        threads.read(&self.events, |_| {});
        self.workloads.insert(slot, threads);
        Ok(())
    }

    fn release(&mut self, slot: Slot, sink: Sink<'_>) {
        if let Some(mut threads) = self.workloads.remove(&slot) {
            threads.read(&self.events, |sample| sink(slot, sample));
        }
    }

    fn read(&mut self, sink: Sink<'_>) {
        for (&slot, threads) in &mut self.workloads {
            threads.look_for_newcomers(&self.host);
            threads.read(&self.events, |sample| sink(slot, sample));
        }
    }

    fn ended(&self) -> Vec<Slot> {
        self.workloads.iter().filter(|(_, threads)| threads.members.ended(&self.host)).map(|(&slot, _)| slot).collect()
    }
}

fn escaped(host: &Host, message: &str) -> Fault {
    host.warn(Code::ProcessMissed, message);
    Fault::everywhere(Code::ProcessMissed, message)
}

/// Slurm's step daemon is root's, and is no part of the job's work.
fn is_daemon(host: &Host, pid: u32) -> bool {
    host.title(pid).is_some_and(|title| slurm::parse_title(&title).is_some())
}
