//! How many of a workload's processes the kernel has killed for lack of memory.
//!
//! A memory cgroup counts them, but the count goes with the cgroup, and on v1 is not passed up to its parent. A command
//! shares its cgroup with others. Where either leaves a doubt, the host's total and the kernel's log may settle it.

use std::collections::{BTreeMap, BTreeSet};

use super::memory::note;
use super::place::{Machine, Place};
use crate::host::cgroup::CgroupPath;
use crate::host::oom::Victim;
use crate::report::facts::{Memory, OomDoubt};

/// A cgroup with more processes than this is too busy for a kill to be put down to the command.
const MOST_BYSTANDERS: usize = 64;

pub(super) struct OomWatch {
    counter: Counter,
    /// By the cgroup's count, at the first sample and at the last.
    kills: Option<[u64; 2]>,
    /// On v1: the count of each cgroup that has had any.
    kills_by_cgroup: BTreeMap<CgroupPath, u64>,
    /// Those of an earlier workload in the same cgroup.
    earlier_kills: u64,
    /// Whether none of its kills can be from before the first sample.
    is_from_creation: bool,
    host_kills_at_start: Option<u64>,
    log_position: usize,
}

enum Counter {
    /// A workload's own memory cgroup.
    Own(Place),
    Command(CommandKills),
    None,
}

struct CommandKills {
    /// The nearest cgroup around it that counts kills.
    shared: Option<Place>,
    /// That cgroup's other processes at the start.
    bystanders: Option<Bystanders>,
    pids_seen: BTreeSet<u32>,
    was_killed: bool,
    /// Of its largest process, which samples may have missed.
    peak_bytes: u64,
}

/// For each process, the page faults of the children that it has waited for. They grow whenever one ends.
type Bystanders = BTreeMap<u32, u64>;

impl OomWatch {
    pub(super) fn of_workload(machine: &Machine, own: Option<Place>) -> Self {
        Self::new(machine, own.map_or(Counter::None, Counter::Own))
    }

    /// `around` is the memory cgroup that the command will start in.
    pub(super) fn of_command(machine: &Machine, around: Option<Place>) -> Self {
        let shared = around.and_then(|place| {
            let cgroup = place.cgroup.and_ancestors().find(|cgroup| place.tree.oom_kills(cgroup).is_some())?;
            Some(Place { cgroup, ..place })
        });
        let bystanders = shared.as_ref().and_then(|shared| bystanders(machine, shared, &BTreeSet::new()));
        Self::new(
            machine,
            Counter::Command(CommandKills {
                shared,
                bystanders,
                pids_seen: BTreeSet::new(),
                was_killed: false,
                peak_bytes: 0,
            }),
        )
    }

    fn new(machine: &Machine, counter: Counter) -> Self {
        Self {
            counter,
            kills: None,
            kills_by_cgroup: BTreeMap::new(),
            earlier_kills: 0,
            is_from_creation: false,
            host_kills_at_start: machine.host.oom_kills(),
            log_position: machine.oom_log().position(),
        }
    }

    pub(super) fn count_from_creation(&mut self) {
        self.is_from_creation = true;
        self.kills.iter_mut().for_each(|[first, _]| *first = 0);
    }

    pub(super) fn leave_out_earlier_kills(&mut self) {
        (self.earlier_kills, self.is_from_creation) = (self.kills.map_or(0, |[first, _]| first), true);
    }

    /// `was_killed` says that the command died of SIGKILL, or as a shell whose child did.
    pub(super) fn note_command(&mut self, pid: u32, was_killed: bool, peak_bytes: u64) {
        if let Counter::Command(command) = &mut self.counter {
            command.pids_seen.insert(pid);
            (command.was_killed, command.peak_bytes) = (was_killed, peak_bytes);
        }
    }

    /// Returns false if a count that could be read before has gone.
    pub(super) fn sample(&mut self, pids: &BTreeSet<u32>) -> bool {
        let kills = match &mut self.counter {
            Counter::Own(Place { tree, cgroup }) if tree.is_v2() => tree.oom_kills(cgroup),
            Counter::Own(Place { tree, cgroup }) => tree.oom_kills(cgroup).map(|_| {
                let with_kills = |below| tree.oom_kills(&below).filter(|&kills| kills > 0).map(|kills| (below, kills));
                self.kills_by_cgroup.extend(tree.subtree(cgroup).into_iter().filter_map(with_kills));
                self.kills_by_cgroup.values().sum()
            }),
            Counter::Command(command) => {
                command.pids_seen.extend(pids);
                command.shared.as_ref().and_then(|Place { tree, cgroup }| tree.oom_kills(cgroup))
            }
            Counter::None => None,
        };
        note(&mut self.kills, kills);
        kills.is_some() || self.kills.is_none()
    }

    /// `is_cut_short` says that some of its work was out of the cgroup's sight: after the last sample or, for a command,
    /// in another memory cgroup.
    pub(super) fn fill_in(&self, memory: &mut Memory, machine: &Machine, is_cut_short: bool) {
        let kills = match &self.counter {
            Counter::Own(place) => {
                let ends = self.kills.map(|ends| ends.map(|kills| kills.saturating_sub(self.earlier_kills)));
                ends.map(|ends| self.own_kills(ends, place, machine, is_cut_short))
            }
            Counter::Command(command) => self.command_kills(command, memory, machine, is_cut_short),
            Counter::None => None,
        };
        memory.oom_kills = kills.and_then(Result::ok).map(|[_, last]| last);
        memory.recent_oom_kills = kills.and_then(Result::ok).map_or(0, |[first, last]| last.saturating_sub(first));
        memory.oom_doubt = kills.and_then(Result::err);
    }

    fn own_kills(
        &self,
        [first, last]: [u64; 2],
        Place { tree, cgroup }: &Place,
        machine: &Machine,
        is_cut_short: bool,
    ) -> Result<[u64; 2], OomDoubt> {
        if !machine.host.is_live() || (tree.is_v2() && !is_cut_short) {
            return Ok([first, last]);
        }
        let host_kills = machine.host.oom_kills();
        let had_none_since = |count: Option<u64>| host_kills.is_some() && host_kills == count;
        let is_past_known = self.is_from_creation || tree.is_v2();
        if had_none_since(if is_past_known { self.host_kills_at_start } else { Some(0) })
            || (!is_cut_short && tree.has_lost_descendants(cgroup) == Some(false))
        {
            return Ok([first, last]);
        }
        let logged = self.logged(machine, |victim| victim.cgroup.as_ref().is_some_and(|its| cgroup.contains(its)));
        match last.max(first + logged) {
            0 => Err(OomDoubt::CgroupGone),
            last => Ok([first, last]),
        }
    }

    fn command_kills(
        &self,
        command: &CommandKills,
        memory: &Memory,
        machine: &Machine,
        has_moved: bool,
    ) -> Option<Result<[u64; 2], OomDoubt>> {
        let host_kills =
            machine.host.oom_kills().zip(self.host_kills_at_start).map(|(now, then)| now.saturating_sub(then));
        let shared_kills = self.kills.map(|[first, last]| last.saturating_sub(first));
        if host_kills.or(shared_kills)? == 0 {
            return Some(Ok([0, 0]));
        }
        // A bystander can also join, and die, unseen. But the kernel kills the largest process.
        let peak_bytes = memory.peak_bytes.unwrap_or(0).max(command.peak_bytes);
        let took_most_memory = memory.limits.iter().any(|limit| peak_bytes >= limit.bytes / 2);
        let had_no_other_victim = || {
            let now = command.shared.as_ref().and_then(|shared| bystanders(machine, shared, &command.pids_seen));
            now.is_some() && now == command.bystanders
        };
        let counted = shared_kills
            .filter(|&kills| kills > 0 && (command.was_killed || (took_most_memory && had_no_other_victim())));
        let logged = self.logged(machine, |victim| command.pids_seen.contains(&victim.pid));
        Some(match counted.unwrap_or(0).max(logged) {
            0 if shared_kills != Some(0) || has_moved || command.was_killed => Err(OomDoubt::VictimUnknown),
            kills => Ok([0, kills]),
        })
    }

    fn logged(&self, machine: &Machine, is_ours: impl Fn(&Victim) -> bool) -> u64 {
        machine.oom_log().since(self.log_position).filter(|victim| is_ours(victim)).count() as u64
    }
}

/// The processes in and below a cgroup, but for this one and the command's. `None` if any cannot be seen.
fn bystanders(machine: &Machine, Place { tree, cgroup }: &Place, commands: &BTreeSet<u32>) -> Option<Bystanders> {
    // The root holds the whole host, which would take long to list.
    if cgroup.is_root() && machine.host.process_stat(2).is_some_and(|kthreadd| kthreadd.ppid == 0) {
        return None;
    }
    let mut pids = tree.processes(cgroup).ok()??;
    pids.retain(|pid| !commands.contains(pid) && *pid != std::process::id());
    let child_faults = |pid| Some((pid, machine.host.process_stat(pid)?.cminflt));
    (pids.len() <= MOST_BYSTANDERS).then(|| pids.into_iter().map(child_faults).collect())?
}
