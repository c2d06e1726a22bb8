//! The one loop. It takes each workload from its birth, through its intervals, to its last row.
//!
//! The loop knows the world only through three traits: a [`Clock`], a [`Tree`] and [`Counters`]. This file has the
//! order of things; `entries` has the workloads, `counting` opens and reads their counters, `names` names them,
//! `jobs` does what only Slurm's need, `elsewhere` finds their work outside their cgroups, and `rows` ends an interval.

mod counting;
mod elsewhere;
mod entries;
mod jobs;
mod names;
mod requeues;
mod rows;
mod sandboxes;

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use super::backend::Opener;
use super::clock::{Clock, Step};
use super::roster::{Listing, Roster};
use super::tree::{Change, Tree};
use crate::counter::recording::write::Recorder;
use crate::counter::{Counters, Slot};
use crate::host::Host;
use crate::host::cgroup::CgroupPath;
use crate::measure::{Fault, Layout, Row, Sample, Source, Sweep};
use crate::note::Code;
use crate::observe::Started;
use crate::report::account::Origin;
use crate::workload::elsewhere::Tracker;
use elsewhere::ElsewhereSearch;
use entries::{Entries, Handle, State};
use jobs::Jobs;
use names::NameQueue;
#[cfg(feature = "serve")]
pub(crate) use names::length_of_search_in_a_pod;
use requeues::EmptyCgroups;

/// Where the counters miss nothing by it, changes of the tree are gathered for this long, which spares wake-ups.
const CHANGE_DELAY: Duration = Duration::from_millis(500);
/// The same where a cgroup's own files must be read while it lives.
const SHORT_DELAY: Duration = Duration::from_millis(20);
/// How often to look whether followed processes have ended.
const PROCESS_CHECK: Duration = Duration::from_millis(200);

/// What the loop is made of.
pub(super) struct Parts {
    pub host: Host,
    pub layout: Layout,
    pub clock: Box<dyn Clock>,
    pub roster: Roster,
    /// `None` where only processes are followed.
    pub cgroups: Option<(Box<dyn Tree>, Box<dyn Opener>)>,
    pub ending: Ending,
}

/// When a run of named targets is over.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    TargetsEnd,
    /// Not while a pod may still restart one of them.
    PodsEnd,
    ClockStops,
}

pub(super) struct Engine {
    host: Host,
    pub layout: Arc<Layout>,
    pub clock: Box<dyn Clock>,
    roster: Roster,
    tree: Option<Box<dyn Tree>>,
    opener: Option<Box<dyn Opener>>,
    /// For cgroups. `None` also while they cannot be opened again after hotplug.
    counters: Option<Box<dyn Counters>>,
    /// For workloads that are followed through their processes, with the layout of those rows.
    processes: Option<(Box<dyn Counters>, Arc<Layout>)>,
    /// Whether counters have been opened too late for some cgroup since the last look.
    has_missed_work: bool,
    /// Where counts last came from, for the rows of a time without counters.
    last_source: Source,
    ending: Ending,

    entries: Entries,
    /// New entries, whose counters are still to be opened.
    newborn: Vec<Handle>,
    /// Entries whose counters failed to open. They are tried again after each interval.
    failed: Vec<Handle>,
    /// Entries whose cgroup is gone, and whose last counts are still to be read.
    removed: Vec<Handle>,
    names: NameQueue,
    jobs: Jobs,
    empty_cgroups: EmptyCgroups,
    elsewhere: ElsewhereSearch,
    /// The pods' containers that have not been seen to hold a process.
    maybe_sandboxed: Vec<entries::Handle>,
    pub rows: Vec<Row>,
    pub recorder: Option<Recorder>,

    /// `None` until the first interval begins.
    started: Option<Duration>,
    interval_start: Duration,
    /// Changes of the tree wait until then, unless an interval ends first.
    changes_due: Duration,
    /// Whether a new cgroup's own files must be read while it lives.
    pub has_statistics: bool,
}

impl Engine {
    /// Takes stock of the tree. Nothing is counted before [`Self::open_counters`] and [`Self::start`].
    pub(super) fn new(Parts { host, layout, clock, roster, cgroups, ending }: Parts) -> Self {
        let (tree, opener) = cgroups.unzip();
        let mut engine = Self {
            elsewhere: ElsewhereSearch::new(Tracker::new(&host)),
            host,
            layout: Arc::new(layout),
            interval_start: clock.now(),
            clock,
            roster,
            tree,
            opener,
            counters: None,
            processes: None,
            has_missed_work: false,
            last_source: Source::Perf,
            ending,
            entries: Entries::default(),
            newborn: Vec::new(),
            failed: Vec::new(),
            removed: Vec::new(),
            names: NameQueue::default(),
            jobs: Jobs::default(),
            empty_cgroups: EmptyCgroups::default(),
            maybe_sandboxed: Vec::new(),
            rows: Vec::new(),
            recorder: None,
            started: None,
            changes_due: Duration::ZERO,
            has_statistics: false,
        };
        engine.take_changes();
        engine.look_up_names();
        engine
    }

    /// Begins the first interval.
    pub(super) fn start(&mut self, record: bool) {
        self.search_elsewhere();
        let now = self.take_baseline();
        (self.started, self.interval_start) = (Some(now), now);
        for entry in self.entries.iter_mut() {
            entry.since = now;
            if entry.origin == Origin::Created {
                entry.origin = Origin::Preexisting;
            }
        }
        self.watch_empty_cgroups();
        self.recorder = record.then(|| Recorder::new(&self.layout.choice, now, self.clock.unix_time_s()));
    }

    /// Ends the interval and begins the next. `None` once there is nothing more to report.
    pub(super) fn sweep(&mut self) -> Option<Sweep<'_>> {
        if self.is_finished() && !self.has_rows_to_come() {
            return None;
        }
        loop {
            match self.clock.advance() {
                Step::Over => return None,
                Step::IntervalEnd => break,
                Step::Within => {
                    self.follow_tree();
                    self.gather();
                }
            }
        }
        self.follow_tree();
        let mut now = self.read_everything();
        let time_s = self.clock.unix_time_s();
        if self.handle_trouble() {
            now = self.clock.now();
        }
        self.look_up_names();
        let finished_jobs = self.end_finished_jobs(now);
        self.mark_sandboxed_containers(now);
        self.make_rows(now);

        let length = now.saturating_sub(std::mem::replace(&mut self.interval_start, now));
        for (id, cgroup) in self.roster.take_emptied_pods() {
            self.add_cgroup(Some(id), &cgroup, Some(now));
        }
        self.await_jobs(finished_jobs, now);
        self.watch_empty_cgroups();
        self.retry_counters();
        let since_start = now.saturating_sub(self.started.unwrap_or(now));
        log::debug!("{} rows for the interval that ends at {since_start:.3?}", self.rows.len());
        Some(Sweep { time_s, rows: &self.rows, since_start, length })
    }

    pub(super) fn has_rows_to_come(&self) -> bool {
        self.entries.any_shown()
    }

    pub(super) fn follows_whole_lives(&self) -> bool {
        self.roster.follows_whole_lives
    }

    pub(super) fn living(&self) -> impl Iterator<Item = Started> {
        let now = self.clock.now();
        self.entries.living().map(move |entry| Started {
            id: entry.id,
            cgroup_id: entry.cgroup_id(),
            subject: entry.subject.clone(),
            age: now.saturating_sub(entry.since),
            origin: entry.origin,
            is_container_of_others: false,
        })
    }

    pub(super) fn turnover(&self) -> u64 {
        self.entries.turnover()
    }

    /// Whether there is nothing left to count, and nothing more is waited for.
    pub(super) fn is_finished(&self) -> bool {
        let waits = match self.ending {
            Ending::TargetsEnd => false,
            Ending::PodsEnd => self.roster.expects_restart(),
            Ending::ClockStops => true,
        };
        !waits && !self.roster.is_open_ended() && self.entries.living_and_shown() == 0
    }

    /// What a sleeper should wake for in order to call [`Self::keep_up`]: descriptors, and a longest sleep.
    pub(super) fn wakeups(&self) -> ([Option<BorrowedFd<'_>>; 5], Option<Duration>) {
        let now = self.clock.now();
        let flush_requests = self.counters.as_ref().and_then(|counters| counters.flush_requests());
        let is_delayed = now < self.changes_due;
        let changes = self.tree.as_ref().filter(|_| !is_delayed).and_then(|tree| tree.fd());
        let (joins, next_look) = self.processes.as_ref().map_or((None, None), |(counters, _)| counters.follow_wakeup());
        let timers = [
            next_look.map(|wait| now + wait),
            is_delayed.then_some(self.changes_due),
            self.names.next_due().map(|due| due.max(self.changes_due)),
            self.processes.as_ref().map(|_| now + PROCESS_CHECK),
            self.elsewhere.time_to_next_search().map(|wait| now + wait),
        ];
        let descriptors = [flush_requests, changes, joins, self.jobs.fd(), self.empty_cgroups.fd()];
        (descriptors, timers.into_iter().flatten().min().map(|due| due.saturating_sub(now)))
    }

    /// Does what cannot wait for the end of the interval.
    pub(super) fn keep_up(&mut self, is_flush_requested: bool) {
        if let Some((counters, _)) = &mut self.processes {
            counters.follow(&mut |slot, sample| self.entries.add(slot, sample));
        }
        let has_changed = self.follow_tree();
        let gathers_by_itself = self.counters.as_ref().is_some_and(|counters| counters.flush_requests().is_some());
        if is_flush_requested || !gathers_by_itself {
            self.gather();
        }
        self.improve_if_work_was_missed();
        if self.names.next_due().is_some_and(|due| due <= self.clock.now()) {
            self.look_up_names();
        }
        self.search_elsewhere();
        if has_changed && gathers_by_itself && self.roster.is_open_ended() {
            self.changes_due = self.clock.now() + if self.has_statistics { SHORT_DELAY } else { CHANGE_DELAY };
        }
    }

    /// Applies the tree's changes, and opens counters for what is new. Returns whether there were any.
    fn follow_tree(&mut self) -> bool {
        let has_changed = self.take_changes();
        self.watch_newborn();
        self.take_job_news();
        self.take_in_requeues();
        let ended = self.processes.as_ref().map(|(counters, _)| counters.ended()).unwrap_or_default();
        for slot in ended {
            self.mark_removed(slot, self.clock.now());
        }
        has_changed
    }

    fn take_changes(&mut self) -> bool {
        let now = self.clock.now();
        let changes = self.tree.as_mut().map(|tree| tree.changes(now)).unwrap_or_default();
        let has_changed = !changes.is_empty();
        for change in changes {
            if self.started.is_some() {
                log::debug!("{change:?}");
            }
            match change {
                Change::Created { id, cgroup, counted_from } => self.add_cgroup(Some(id), &cgroup, counted_from),
                Change::Missed { cgroup } => self.add_cgroup(None, &cgroup, None),
                Change::Removed { id, at } => {
                    self.roster.forget(id);
                    if let Some(slot) = self.entries.with_id(id) {
                        self.mark_removed(slot, at);
                    }
                }
            }
        }
        has_changed
    }

    /// `id` is `None` for a cgroup that came and went unseen.
    fn add_cgroup(&mut self, id: Option<u64>, cgroup: &CgroupPath, counted_from: Option<Duration>) {
        if self.started.is_some() {
            self.expect_job_name(cgroup);
        }
        let Some(mut admission) = self.roster.admit(id, cgroup) else { return };
        let now = self.clock.now();
        // A clock in a time namespace differs from the kernel's.
        let since = counted_from.unwrap_or(now).min(now).max(self.interval_start);
        if let (Some(workload), Some(_)) = (&admission.subject.workload, id) {
            // A pod is listed by its containers, and a container that Podman gives two cgroups by the inner one.
            let pod = self.roster.pod_replaced_by(workload).and_then(|pod| self.entries.with_id(pod));
            let wrapper = self.entries.holder_of(cgroup).filter(|&holder| {
                let outer = self.entries[holder].subject.workload.as_ref();
                self.roster.splits_nested_work() && outer.is_some_and(|outer| outer.is_same_as(workload))
            });
            for slot in pod.into_iter().chain(wrapper) {
                self.give_way(slot, since);
            }
            let may_be_left_behind =
                self.started.is_none() && self.roster.takes_all() && workload.may_leave_cgroup_behind();
            if may_be_left_behind && self.tree.as_ref().is_some_and(|tree| tree.is_empty(cgroup)) {
                admission.listing = Listing::OnceActive;
            }
        }
        let state = State::Newborn { is_covered: counted_from.is_some() };
        let slot = self.entries.insert(id, admission, state, since);
        self.queue_for_name(slot, since);
        self.note_job(slot);
        self.note_pod_container(slot);
        if id.is_some() {
            self.newborn.push(self.entries.handle(slot));
        } else {
            let fault =
                Fault::everywhere(Code::NeverSeen, "it was made and removed before its counters could be opened");
            self.entries.add(slot, Sample::Fault(fault));
            self.entries.end(slot, now);
            self.has_missed_work = true;
        }
    }

    fn mark_removed(&mut self, slot: Slot, at: Duration) {
        if self.entries[slot].end.is_none() {
            self.entries.mark_removed(slot, at.min(self.clock.now()));
            self.removed.push(self.entries.handle(slot));
            let is_last = self.entries.living_and_shown() == 0 && self.entries[slot].listing == Listing::Shown;
            if is_last && self.ending == Ending::PodsEnd && self.roster.expects_restart() {
                self.host
                    .warn(Code::AwaitingRestart, "a container has ended; waiting for its pod to restart it, or to end");
            }
        }
    }

    /// Ends an entry whose cgroup lives on, because its work is in other rows from now on, or is not wanted.
    fn give_way(&mut self, slot: Slot, at: Duration) {
        self.release(slot);
        self.entries.end(slot, at);
        let entry = &self.entries[slot];
        if !entry.was_reported && entry.is_idle() {
            self.entries.hide(slot);
        }
    }
}
