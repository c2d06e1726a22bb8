//! Keeps exactly one set of counters on each of a workload's threads, as processes come and go.
//!
//! The kernel does not tell whether a thread has inherited counters, and a second set would count it twice. So a
//! process gets counters by itself only if it is known to have none. On any doubt, all counters are *replaced*: new
//! ones are opened on every thread, and closing the old ones also closes every inherited copy.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::attachment::{Attachment, Obstacle, Opener};
use super::checkpoint::Times;
use crate::host::Host;
use crate::host::process::{self, Access};
use crate::measure::Sample;
use crate::workload::members::Members;

pub(super) type Emit<'a> = &'a mut dyn FnMut(Sample<'_>);

/// A thread that was born during an attach causes a replacement if it lives this long. Most forked helpers do not.
const SHORT_LIFE: Duration = Duration::from_millis(10);

#[derive(Debug, Clone, PartialEq, Eq)]
enum State {
    /// It has counters, its own or inherited.
    Counted,
    /// It is known to have none.
    Uncounted(Obstacle),
    /// Its parent is outside, but it was not moved in. So it is most likely an orphan, with inherited counters.
    Orphan,
    /// It may have inherited counters, though its parent has none now.
    Doubtful,
    /// It has most likely none: it was moved in, or has run a setuid or execute-only program.
    Late,
}

struct Process {
    state: State,
    /// Its CPU time at the last look.
    cpu_time: Duration,
    /// Whether the kernel guarded it at the last look, as it does a process that runs a setuid program.
    is_guarded: bool,
}

#[derive(Default)]
pub(super) struct Coverage {
    processes: BTreeMap<u32, Process>,
    attachments: Vec<Attachment>,
    /// The threads that were born during an attach, each with its process, and when that attach ended.
    newborn: Vec<(u32, u32, Instant)>,
    /// Counted processes that have left, with their CPU time at the last look.
    departed: BTreeMap<u32, Duration>,
    has_failed_read: bool,
    pub times: Times,
    /// Since the last [`Self::take_culprit`]: the time of processes that met an obstacle, and the busiest of them.
    blamed: Duration,
    culprit: Option<Culprit>,
}

pub(super) struct Culprit {
    pub pid: u32,
    pub program: Option<String>,
    pub obstacle: Obstacle,
    used: Duration,
}

impl Coverage {
    pub(super) fn pids(&self) -> BTreeSet<u32> {
        self.processes.keys().copied().collect()
    }

    /// Whether a process that was there at the last look still exists.
    pub(super) fn has_process(&self) -> bool {
        self.processes.keys().any(|&pid| process::cpu_time(pid).is_some())
    }

    pub(super) fn counts_any(&self) -> bool {
        self.processes.values().any(|process| process.state == State::Counted)
    }

    pub(super) fn obstacles(&self) -> impl Iterator<Item = (u32, &Obstacle)> {
        self.processes.iter().filter_map(|(&pid, process)| match &process.state {
            State::Uncounted(obstacle) => Some((pid, obstacle)),
            _ => None,
        })
    }

    /// Whether a thread's fate is still open, so that another look is due soon.
    pub(super) fn has_newborn(&self) -> bool {
        !self.newborn.is_empty()
    }

    /// Emits what the counters have grown by.
    pub(super) fn read(&mut self, opener: &Opener, emit: Emit<'_>) {
        let mut emit = |sample: Sample<'_>| {
            self.has_failed_read |= matches!(sample, Sample::Fault(_));
            emit(sample);
        };
        self.times.counted += read_all(&mut self.attachments, opener, &mut emit);
    }

    /// Compares the workload's processes with those that are known. `was_moved_into` says that one was moved in.
    pub(super) fn look(&mut self, opener: &Opener, members: &Members, was_moved_into: bool) {
        let host = &opener.host;
        let Some(listed) = self.list(host, members) else { return };
        self.forget_all_but(host, &listed);
        for (&pid, process) in &mut self.processes {
            let used = process.advance(pid);
            if process.state == State::Counted && !used.is_zero() {
                let access = host.access(pid);
                match access {
                    Access::Guarded if !process.is_guarded => process.state = State::Late,
                    Access::Ending => self.times.ended += process.cpu_time,
                    _ => {}
                }
                process.is_guarded = access == Access::Guarded;
            }
            match process.state {
                State::Late => self.times.late += used,
                State::Doubtful => self.times.doubtful += used,
                // Left for `retry`.
                State::Uncounted(_) => process.cpu_time -= used,
                State::Counted | State::Orphan => {}
            }
        }
        // A parent is older than its children, so it has its state before they ask for it.
        let new = listed.iter().filter(|pid| !self.processes.contains_key(pid));
        let mut new: Vec<_> = new.map(|&pid| (pid, host.process_stat(pid))).collect();
        new.sort_by_key(|(pid, stat)| (stat.as_ref().map(|stat| stat.starttime), *pid));
        for (pid, stat) in new {
            let Some(cpu_time) = process::cpu_time(pid) else { continue };
            let parent = stat.as_ref().and_then(|stat| self.processes.get(&stat.ppid.unsigned_abs()));
            let is_guarded = host.access(pid) == Access::Guarded;
            let state = match parent {
                Some(parent) if is_guarded && !parent.is_guarded && parent.state == State::Counted => State::Late,
                Some(parent) if parent.state == State::Counted => State::Counted,
                _ if opener.has_daemon_title(pid) => State::Uncounted(Obstacle::Daemon),
                None if was_moved_into || matches!(members, Members::Instance { .. }) => State::Late,
                None | Some(Process { state: State::Orphan, .. }) => State::Orphan,
                Some(_) => State::Doubtful,
            };
            match state {
                State::Late => self.times.late += cpu_time,
                State::Doubtful => self.times.doubtful += cpu_time,
                _ => {}
            }
            // `retry` finds out what keeps an uncounted one so, and charges its time.
            let cpu_time = if matches!(state, State::Uncounted(_)) { Duration::ZERO } else { cpu_time };
            self.processes.insert(pid, Process { state, cpu_time, is_guarded });
        }
    }

    /// An instance keeps an orphan that no longer descends from its init.
    fn list(&self, host: &Host, members: &Members) -> Option<BTreeSet<u32>> {
        let mut listed = members.pids(host).ok()?.unwrap_or_default();
        if matches!(members, Members::Instance { .. }) {
            for &pid in self.processes.keys() {
                if !listed.contains(&pid) && !host.has_ended(pid) {
                    listed.insert(pid);
                    listed.extend(host.descendants(pid, &BTreeSet::new()));
                }
            }
        }
        // A process in another PID namespace is listed as 0. Only the accounting tells of its work.
        listed.remove(&0);
        Some(listed)
    }

    fn forget_all_but(&mut self, host: &Host, listed: &BTreeSet<u32>) {
        for (pid, mut process) in self.processes.extract_if(.., |pid, _| !listed.contains(pid)) {
            match process.state {
                // It tidies up before it leaves the job's cgroup.
                State::Uncounted(Obstacle::Daemon) => self.times.daemons += process.advance(pid),
                State::Uncounted(_) => {}
                _ if host.has_ended(pid) => self.times.ended += process.cpu_time,
                _ => _ = self.departed.insert(pid, process.cpu_time),
            }
        }
        for (&pid, then) in &mut self.departed {
            let now = process::cpu_time(pid).unwrap_or(*then);
            self.times.departed += now.saturating_sub(std::mem::replace(then, now));
        }
    }

    /// Tries again to attach each uncounted process that has run, since it may have changed its user or its program.
    /// `is_accounted` tells whether a process's time is in the kernel's accounting for the workload.
    pub(super) fn retry(&mut self, opener: &Opener, members: &Members, is_accounted: impl Fn(u32) -> bool) {
        let host = &opener.host;
        let has_run = |pid: &u32| process::cpu_time(*pid).is_some_and(|now| now != self.processes[pid].cpu_time);
        let woken: BTreeSet<u32> = self.obstacles().map(|(pid, _)| pid).filter(has_run).collect();
        let mut has_attached = false;
        for pid in woken {
            let attached = match opener.make_room(&BTreeSet::from([pid])) {
                Ok(()) => opener.attach(pid),
                Err(error) => Err(Obstacle::Failed(error)),
            };
            let process = self.processes.get_mut(&pid).expect("it is among the obstacles");
            let is_new = process.cpu_time.is_zero();
            let used = process.advance(pid);
            match attached {
                Err(Obstacle::Daemon) if is_accounted(pid) => self.times.daemons += used,
                Err(Obstacle::Daemon) => {}
                _ if is_new => self.times.late += used,
                _ => self.times.uncounted += used,
            }
            match attached {
                Ok(None) => {}
                Ok(Some(mut attachment)) => {
                    (process.state, process.is_guarded) = (State::Counted, host.access(pid) == Access::Guarded);
                    read_all(std::slice::from_mut(&mut attachment), opener, &mut |_| {});
                    self.add(attachment);
                    has_attached = true;
                }
                Err(obstacle) => {
                    process.state = State::Uncounted(obstacle.clone());
                    self.blame(host, pid, obstacle, used);
                }
            }
        }
        if has_attached {
            self.find_newborn_processes(host, members);
        }
    }

    /// A process that could not be counted, if such processes explain a good part of `missing`.
    pub(super) fn take_culprit(&mut self, missing: Duration) -> Option<Culprit> {
        let blamed = std::mem::take(&mut self.blamed);
        self.culprit.take().filter(|_| blamed > missing / 4)
    }

    fn blame(&mut self, host: &Host, pid: u32, obstacle: Obstacle, used: Duration) {
        if obstacle == Obstacle::Daemon {
            return;
        }
        self.blamed += used;
        if self.culprit.as_ref().is_none_or(|culprit| used > culprit.used) {
            let program = host.process_stat(pid).map(|stat| stat.comm);
            self.culprit = Some(Culprit { pid, program, obstacle, used });
        }
    }

    fn add(&mut self, mut attachment: Attachment) {
        let (pid, now) = (attachment.pid, Instant::now());
        self.newborn.extend(std::mem::take(&mut attachment.newborn).into_iter().map(|tid| (pid, tid, now)));
        self.attachments.push(attachment);
    }

    /// A child that was born during an attach has a counted parent, yet may have inherited nothing.
    fn find_newborn_processes(&mut self, host: &Host, members: &Members) {
        let now = Instant::now();
        for pid in self.list(host, members).unwrap_or_default() {
            let parent = || self.processes.get(&host.process_stat(pid)?.ppid.unsigned_abs());
            if !self.processes.contains_key(&pid) && parent().is_some_and(|parent| parent.state == State::Counted) {
                self.newborn.push((pid, pid, now));
            }
        }
    }

    /// Whether some thread may have no counters or the wrong ones, or most counters are of processes that have ended.
    pub(super) fn needs_replacing(&mut self, host: &Host) -> bool {
        self.newborn.retain(|&(_, tid, _)| !host.has_ended(tid));
        let is_spent = |attachment: &&Attachment| !self.processes.contains_key(&attachment.pid);
        let spent = self.attachments.iter().filter(is_spent).count();
        self.has_failed_read
            || !self.departed.is_empty()
            || self.newborn.iter().any(|(.., attached)| attached.elapsed() >= SHORT_LIFE)
            || self
                .processes
                .values()
                .any(|process| matches!(process.state, State::Orphan | State::Doubtful | State::Late))
            || (spent > 0 && 2 * spent >= self.attachments.len())
    }

    /// Opens new counters on every thread, and closes the old ones.
    pub(super) fn replace(&mut self, opener: &Opener, members: &Members, emit: Emit<'_>) {
        let host = &opener.host;
        let mut room = opener.make_room(&self.pids());
        if room.is_err() {
            // There are no descriptors for both sets. The accounting will tell what is missed meanwhile.
            self.read(opener, emit);
            self.attachments.clear();
            room = opener.make_room(&self.pids());
        }
        // Every process on this list is older than the new counters, so it has inherited none of them.
        let Some(listed) = self.list(host, members) else { return };
        let (mut fresh, mut states) = (Vec::new(), BTreeMap::new());
        for &pid in &listed {
            let attached = room.clone().map_err(Obstacle::Failed).and_then(|()| opener.attach(pid));
            match attached {
                Ok(None) => {}
                Ok(Some(attachment)) => {
                    fresh.push(attachment);
                    states.insert(pid, State::Counted);
                }
                Err(obstacle) => _ = states.insert(pid, State::Uncounted(obstacle)),
            }
        }

        self.read(opener, emit);
        read_all(&mut fresh, opener, &mut |_| {});
        // What ran between those two readings is in neither set's counts.
        self.times.late += read_all(&mut self.attachments, opener, &mut |_| {});

        let newborn = std::mem::take(&mut self.newborn);
        for &(pid, tid, _) in &newborn {
            self.times.doubtful += Duration::from_nanos(host.scheduler_accounts(pid, tid).map_or(0, |(ran, _)| ran));
        }
        let old = std::mem::take(&mut self.attachments);
        fresh.into_iter().for_each(|attachment| self.add(attachment));
        self.forget_all_but(host, &listed);
        self.departed.clear();
        self.has_failed_read = false;
        self.set_states(host, states);
        self.find_newborn_processes(host, members);
        drop(old);
    }

    fn set_states(&mut self, host: &Host, states: BTreeMap<u32, State>) {
        let mut before = std::mem::take(&mut self.processes);
        for (pid, state) in states {
            let unknown = Process { state: State::Orphan, cpu_time: Duration::ZERO, is_guarded: false };
            let mut process = before.remove(&pid).unwrap_or(unknown);
            // The time of one that stays uncounted is left for `retry`.
            if !matches!((&process.state, &state), (State::Uncounted(_), State::Uncounted(_))) {
                let (so_far, used) = (process.cpu_time, process.advance(pid));
                match process.state {
                    State::Uncounted(_) => self.times.uncounted += used,
                    State::Late => self.times.late += used,
                    State::Doubtful => self.times.doubtful += used,
                    State::Counted | State::Orphan => {}
                }
                if let State::Uncounted(obstacle) = &state {
                    self.blame(host, pid, obstacle.clone(), so_far + used);
                }
            }
            self.processes.insert(pid, Process { state, is_guarded: host.access(pid) == Access::Guarded, ..process });
        }
    }
}

impl Process {
    /// The CPU time that it has used since the last call.
    fn advance(&mut self, pid: u32) -> Duration {
        let now = process::cpu_time(pid).unwrap_or(self.cpu_time);
        now.saturating_sub(std::mem::replace(&mut self.cpu_time, now))
    }
}

/// Returns for how long the counters have run since they were last read.
fn read_all(attachments: &mut [Attachment], opener: &Opener, emit: Emit<'_>) -> Duration {
    let threads = attachments.iter_mut().flat_map(|attachment| &mut attachment.threads);
    threads.map(|thread| thread.read(&opener.events, &mut *emit)).sum()
}
