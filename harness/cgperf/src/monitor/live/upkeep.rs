//! Keeps live counters in step with the host: cgroups that come and go, names that turn up late, and CPU hotplug.

use std::collections::HashMap;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Feed, Live};
use crate::counter::Slot;
use crate::error::Result;
use crate::monitor::backend::Counters;
use crate::monitor::follow::Extent;
use crate::monitor::selection;
use crate::workload::target::Subject;
use crate::workload::{self, Search, Workload};

/// Between sweeps, changes are applied no oftener than this, and take at most a fiftieth of the time.
const MIN_PAUSE: Duration = Duration::from_millis(20);
const PAUSE_PER_WORK: u32 = 50;
/// How often to look whether followed processes have ended.
const PROCESS_CHECK: Duration = Duration::from_millis(200);
/// After a change, missing names are looked for again after these times.
const NAME_RETRIES: [Duration; 4] =
    [Duration::from_secs(60), Duration::from_secs(15), Duration::from_secs(3), Duration::from_millis(500)];

#[derive(Debug, Default)]
pub(super) struct Schedule {
    /// Changes wait until then, unless a sweep comes first.
    paused_until: Option<Instant>,
    /// The soonest is last.
    name_retries: Vec<Instant>,
}

impl Live {
    /// Whether there is nothing left to count, and nothing more can come.
    pub(in crate::monitor) fn is_finished(&self) -> bool {
        !self.is_open_ended() && self.entries.iter().all(|entry| matches!(entry.feed, Feed::Ended(_)))
    }

    fn is_open_ended(&self) -> bool {
        self.follower.as_ref().is_some_and(|follower| !matches!(follower.extent, Extent::These(_)))
    }

    /// What a sleeper should wake for in order to call [`Self::tend`].
    pub(in crate::monitor) fn next_chore(&self) -> (Option<BorrowedFd<'_>>, Option<Instant>) {
        let now = Instant::now();
        let follows_processes =
            !self.is_open_ended() && self.entries.iter().any(|entry| matches!(entry.feed, Feed::Threads(_)));
        match self.schedule.paused_until.filter(|&until| until > now) {
            Some(until) => (None, Some(until)),
            None => (
                self.follower.as_ref().and_then(|follower| follower.changes()),
                follows_processes.then(|| now + PROCESS_CHECK),
            ),
        }
    }

    /// Applies changes between sweeps.
    pub(in crate::monitor) fn tend(&mut self) {
        let start = Instant::now();
        let has_inotify = self.follower.as_ref().is_none_or(|follower| follower.changes().is_some());
        if has_inotify && self.schedule.paused_until.is_none_or(|until| until <= start) && self.follow_host() {
            self.schedule.paused_until = Some(Instant::now() + MIN_PAUSE.max(start.elapsed() * PAUSE_PER_WORK));
        }
    }

    /// Ends what is gone and starts what is new. Returns whether there was anything to look at.
    pub(super) fn follow_host(&mut self) -> bool {
        let changed = self.follower.as_mut().is_some_and(|follower| follower.update());
        if !self.is_open_ended() {
            let has_ended =
                |&at: &usize| match (&self.entries[at].feed, self.rows[at].cgroup().zip(self.follower.as_ref())) {
                    (Feed::Cgroup { inode, .. }, Some((cgroup, follower))) => follower.tree.get(cgroup) != Some(inode),
                    (Feed::Threads(threads), _) => threads.ended(&self.host),
                    _ => false,
                };
            self.end(&(0..self.entries.len()).filter(has_ended).collect::<Vec<_>>());
            return changed;
        }
        let now = Instant::now();
        let retry = self.schedule.name_retries.pop_if(|at| *at <= now).is_some();
        if changed || retry {
            self.reconcile();
            if !self.rows.iter().filter_map(|row| row.workload()).any(Workload::awaits_name) {
                self.schedule.name_retries.clear();
            } else if changed {
                self.schedule.name_retries = NAME_RETRIES.map(|delay| now + delay).into();
            }
        }
        changed || retry
    }

    /// What an open-ended selection comes to now, with each cgroup's inode.
    pub(super) fn wanted(&self) -> Vec<(u64, Subject)> {
        let Some(follower) = &self.follower else { return Vec::new() };
        let hierarchy = self.host.hierarchy("perf_event").ok().flatten();
        let workloads = workload::in_cgroups(&self.host, hierarchy.as_ref(), follower.tree.keys(), Search::ForNames);
        let subjects = match follower.extent {
            Extent::Everything => workload::leaves(workloads).into_iter().map(Subject::from).collect(),
            _ => selection::named(follower.tree.keys().cloned(), workloads),
        };
        let with_inode = |subject: Subject| Some((*follower.tree.get(subject.cgroup.as_ref()?)?, subject));
        subjects.into_iter().filter_map(with_inode).collect()
    }

    fn reconcile(&mut self) {
        let mut wanted: HashMap<u64, Subject> = self.wanted().into_iter().collect();
        let total = wanted.len();
        let mut ended = Vec::new();
        for (at, (entry, row)) in self.entries.iter().zip(&mut self.rows).enumerate() {
            let Feed::Cgroup { inode, .. } = entry.feed else { continue };
            match wanted.remove(&inode) {
                Some(subject) if subject != *row.subject && names_known(&subject) >= names_known(&row.subject) => {
                    row.subject = Arc::new(subject);
                }
                // kubelet removes the logs before the cgroup, and the old names are still right.
                Some(_) => {}
                None => ended.push(at),
            }
        }
        self.end(&ended);
        if self.counters.as_ref().is_some_and(|counters| counters.is_outgrown_by(total)) {
            self.reopen(total);
        }
        let first = self.entries.len();
        let mut new: Vec<(u64, Subject)> = wanted.into_iter().collect();
        new.sort_unstable_by(|(_, a), (_, b)| a.cgroup.cmp(&b.cgroup));
        for (inode, subject) in new {
            let opened = self.open_cgroup(&subject, inode);
            let slot = self.host.tolerate(opened).flatten();
            self.push(subject, Feed::Cgroup { inode, slot });
        }
        self.take_baselines(first);
    }

    /// Starts counting a cgroup. `None` if its folder is unreadable, gone, or another cgroup's by now.
    pub(super) fn open_cgroup(&mut self, subject: &Subject, inode: u64) -> Result<Option<Slot>> {
        let (Some(hierarchy), Some(counters), Some(cgroup)) = (&self.hierarchy, &mut self.counters, &subject.cgroup)
        else {
            return Ok(None);
        };
        let open = || {
            self.host
                .tolerate(hierarchy.open(cgroup))
                .flatten()
                .filter(|dir| dir.metadata().is_ok_and(|dir| dir.ino() == inode))
        };
        let Some(dir) = open() else { return Ok(None) };
        match counters.watch(&dir) {
            Err(_) if open().is_none() => Ok(None),
            watched => watched.map(Some),
        }
    }

    /// After a CPU came or went, the interval is partial and every counter is opened anew.
    pub(super) fn check_cpus(&mut self) {
        let changed = self.counters.as_mut().map(|counters| counters.cpus.changed());
        let is_cgroup = |at: &usize| matches!(self.entries[*at].feed, Feed::Cgroup { .. });
        // Counters that could not be reopened last time get another try.
        let disturbed =
            changed.unwrap_or_else(|| self.is_open_ended() || (0..self.entries.len()).any(|at| is_cgroup(&at)));
        if disturbed {
            self.host.advise("a CPU went offline or came online, so that interval is partial");
            let cgroups: Vec<usize> = (0..self.entries.len()).filter(is_cgroup).collect();
            let t_ns = self.t_ns(Instant::now());
            cgroups.iter().for_each(|&at| self.mark_incomplete(at, t_ns, "a CPU went offline or came online"));
            self.counters = None;
            self.reopen(cgroups.len());
        }
    }

    /// Moves every cgroup to new counters. Where the old ones still work, they count until the new ones do.
    fn reopen(&mut self, cgroups: usize) {
        let Some(hierarchy) = &self.hierarchy else { return };
        let Some(new) = self.host.tolerate(Counters::open(hierarchy, &self.events, self.backend, cgroups)) else {
            return;
        };
        let source = new.source;
        let old = self.counters.replace(new);
        let mut moved = Vec::new();
        for at in 0..self.entries.len() {
            if let Feed::Cgroup { inode, .. } = self.entries[at].feed {
                let opened = self.open_cgroup(&self.rows[at].subject.clone(), inode);
                moved.push((at, Feed::Cgroup { inode, slot: self.host.tolerate(opened).flatten() }));
            }
        }
        let places: Vec<usize> = moved.iter().map(|(at, _)| *at).collect();
        let new = std::mem::replace(&mut self.counters, old);
        if self.counters.is_some() {
            self.read(places.iter().copied());
        }
        let _old = std::mem::replace(&mut self.counters, new);
        let t_ns = self.t_ns(Instant::now());
        for (at, feed) in moved {
            self.entries[at].feed = feed;
            self.entries[at].tally.forget_counters();
            self.rows[at].source = source;
            // A recording has no other way to say that its counters start over.
            if let Some((tape, cgroup)) = self.tape.as_mut().zip(self.rows[at].cgroup()) {
                tape.error(t_ns, cgroup, "the counters were opened anew");
            }
        }
        self.read(places);
    }
}

fn names_known(subject: &Subject) -> usize {
    let count = |workload: &Workload| usize::from(!workload.awaits_name()) + usize::from(workload.pod_name.is_some());
    subject.workload.as_ref().map_or(0, count)
}
