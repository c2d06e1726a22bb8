//! Samples a workload for as long as it lives, and takes its last figures before its cgroup is removed.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Started;
use super::exits::{ExitPoll, ExitWatch};
use super::observer::Observer;
use super::pacing::FEWEST_SAMPLES;
use super::place::{Machine, Who};
use crate::measure::Row;
use crate::report::account::{Account, Origin, Progress};
use crate::workload::target::Subject;

/// For this long after its start and after its first work, the pause between two samples is half the time since.
const START_UP: Duration = Duration::from_secs(6);
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
/// Later it is a tenth, up to this.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// After start-up, its limits are looked for again at least once in this many samples.
const SAMPLES_BETWEEN_LIMITS: u32 = 32;
/// A runtime's own housekeeping takes less CPU time than this.
const NO_WORK_S: f64 = 0.05;
/// A last row holds the runtime's clean-up, which is taken for that up to this share of the CPU time.
const CLEAN_UP_SHARE: f64 = 0.01;

pub(super) struct Lifetime {
    id: u64,
    subject: Arc<Subject>,
    origin: Origin,
    /// The start of its first row.
    since: Instant,
    /// For a preexisting workload, in Unix time.
    created_s: Option<f64>,
    pub observer: Observer,
    pub has_own_threads: bool,
    exit_watch: ExitWatch,

    /// The start of sampling or, once there has been any, of its work.
    start_up_began: Instant,
    samples: u32,
    /// The sample at which to look for its limits again.
    limits_due: u32,
    last_read: Instant,
    threads_sampled: Instant,

    has_worked: bool,
    has_told_of_work: bool,
    has_had_process: bool,
    /// Since when it has had no process but its runtime's own, and since when none at all.
    work_ended: Option<Instant>,
    emptied: Option<Instant>,
    /// The most since the last row.
    memory_bytes: Option<u64>,

    /// From its rows: their length, their CPU time, whether that shows work which no sample saw, and whether it has ended.
    counted_for: Duration,
    counted_s: f64,
    has_unseen_work: bool,
    has_ended: bool,
}

impl Lifetime {
    /// `None` if it is gone already.
    pub(super) fn new(machine: &Machine, exits: &ExitPoll, workload: &Started) -> Option<Self> {
        let now = Instant::now();
        let since = now.checked_sub(workload.age).unwrap_or(now);
        let mut observer = Observer::new(machine, Who::Workload(Subject::clone(&workload.subject)));
        if observer.has_ended || workload.cgroup_id.is_some_and(|id| observer.cgroup_id() != Some(id)) {
            return None;
        }
        // More CPU time than its age has room for shows that the news of its creation came late.
        let is_older =
            |(at, cpu_s): (Instant, f64)| cpu_s > (at - since).as_secs_f64() * machine.cpu_count() + NO_WORK_S;
        let origin = match workload.origin {
            Origin::Created if observer.last_cpu_time().is_some_and(is_older) => Origin::Preexisting,
            origin => origin,
        };
        match origin {
            Origin::Created => observer.count_from_creation(since),
            Origin::Reused => observer.leave_out_earlier_use(),
            Origin::Preexisting | Origin::Unknown => {}
        }
        let mut lifetime = Self {
            id: workload.id,
            subject: workload.subject.clone(),
            origin,
            since,
            created_s: (origin == Origin::Preexisting).then(|| observer.creation_time_s(machine)).flatten(),
            observer,
            has_own_threads: !workload.is_container_of_others,
            exit_watch: ExitWatch::default(),
            start_up_began: now,
            samples: 0,
            limits_due: 1,
            last_read: now,
            threads_sampled: now,
            has_worked: false,
            has_told_of_work: false,
            has_had_process: false,
            work_ended: None,
            emptied: None,
            memory_bytes: None,
            counted_for: Duration::ZERO,
            counted_s: 0.0,
            has_unseen_work: false,
            has_ended: false,
        };
        lifetime.note_processes(machine, exits, now);
        Some(lifetime)
    }

    fn is_starting_up(&self) -> bool {
        self.origin.is_from_start()
            && (self.last_read < self.start_up_began + START_UP || self.samples < FEWEST_SAMPLES)
    }

    /// Whether its next sample must not be put off.
    pub(super) fn is_urgent(&self) -> bool {
        self.is_starting_up() || self.has_unseen_work
    }

    pub(super) fn due(&self) -> Instant {
        if self.has_unseen_work {
            return self.last_read;
        }
        let age = self.last_read.saturating_duration_since(self.start_up_began);
        let pause = if self.is_starting_up() { (age / 2).max(SHORTEST_PAUSE) } else { age.max(START_UP) / 10 };
        self.last_read + pause.min(LONGEST_PAUSE)
    }

    /// True once, for a workload that was seen from its start.
    pub(super) fn has_just_begun_work(&mut self) -> bool {
        self.origin.is_from_start() && self.has_worked && !std::mem::replace(&mut self.has_told_of_work, true)
    }

    pub(super) fn sample(&mut self, machine: &Machine, exits: &ExitPoll) {
        self.read_with(machine, exits, Observer::sample);
        (self.threads_sampled, self.has_unseen_work) = (self.last_read, false);
    }

    /// For a process's end, or the workload's. Such a moment tells nothing about how its threads usually fare.
    pub(super) fn read_totals(&mut self, machine: &Machine, exits: &ExitPoll) {
        self.read_with(machine, exits, |observer, machine| {
            observer.read_cgroup_only(machine);
            observer.list_processes(machine);
        });
    }

    fn read_with(&mut self, machine: &Machine, exits: &ExitPoll, read: impl FnOnce(&mut Observer, &Machine)) {
        let now = Instant::now();
        let pids_before_work = (self.origin == Origin::Created && !self.has_worked).then(|| self.observer.pids.clone());
        read(&mut self.observer, machine);
        self.note_processes(machine, exits, now);
        self.samples += 1;
        if self.work_ended.is_none() && (self.is_starting_up() || self.samples >= self.limits_due) {
            self.observer.renew_limits(machine);
            self.limits_due = self.samples + self.samples.min(SAMPLES_BETWEEN_LIMITS);
        }
        // A runtime sets the controllers and limits up after it has made the cgroup, and before the work starts.
        if pids_before_work.is_some_and(|pids| !self.observer.pids.is_subset(&pids)) && !self.observer.has_ended {
            let mut observer = Observer::new(machine, Who::Workload(Subject::clone(&self.subject)));
            if !observer.has_ended && observer.cgroup_id() == self.observer.cgroup_id() {
                observer.count_from_creation(self.since);
                (self.observer, self.start_up_began, self.samples, self.limits_due) = (observer, now, 0, 1);
            }
        }
    }

    fn note_processes(&mut self, machine: &Machine, exits: &ExitPoll, now: Instant) {
        let none = BTreeSet::new();
        let pids = if self.observer.has_ended { &none } else { &self.observer.pids };
        let is_job = self.subject.workload.as_ref().is_some_and(|workload| workload.is_job());
        let is_working = self.exit_watch.choose(&machine.host, exits, self.id, pids, is_job);
        self.has_worked |= is_working;
        self.has_had_process |= !pids.is_empty();
        self.work_ended = self.work_ended.or(Some(now)).filter(|_| !is_working);
        self.emptied = self.emptied.or(Some(now)).filter(|_| pids.is_empty());
        self.last_read = now;
        let memory = self.observer.memory.last_reading.filter(|(at, _)| *at >= self.since);
        self.memory_bytes = self.memory_bytes.max(memory.map(|(_, bytes)| bytes));
    }

    pub(super) fn add_row(&mut self, row: &Row) -> Progress {
        let cpu_s = row.cpus().unwrap_or(0.0) * row.elapsed().as_secs_f64();
        let is_clean_up = row.ended() && cpu_s <= self.counted_s * CLEAN_UP_SHARE;
        let row_began = self.since + self.counted_for;
        if cpu_s > NO_WORK_S && !is_clean_up && self.work_ended.is_some_and(|ended| ended < row_began) {
            (self.work_ended, self.emptied, self.has_unseen_work) = (None, None, true);
        }
        self.counted_for += row.elapsed();
        self.counted_s += row.cpu_s().unwrap_or(0.0);
        self.has_ended = row.ended();
        let progress = self.progress();
        self.memory_bytes = None;
        progress
    }

    fn progress(&self) -> Progress {
        Progress {
            origin: self.origin,
            has_worked: self.has_worked,
            has_had_process: self.has_had_process,
            emptied_after: self.emptied.filter(|_| self.has_worked).map(|emptied| emptied - self.since),
            memory_bytes: self.memory_bytes,
        }
    }

    pub(super) fn account(&mut self, machine: &Machine, exits: &ExitPoll) -> Account {
        if self.has_ended || !self.has_own_threads {
            self.read_totals(machine, exits);
        } else {
            self.sample(machine, exits);
        }
        let mut facts = self.observer.facts(machine);
        let read_s = self.observer.last_cpu_time().map_or(0.0, |(_, cpu_s)| cpu_s);
        let housekeeping_s = if self.has_had_process { NO_WORK_S } else { 0.0 };
        let has_worked_unseen = !self.has_worked && self.counted_s > 2.0 * read_s + housekeeping_s;
        let work_ended = self.work_ended.filter(|_| !has_worked_unseen);
        let is_over = self.has_ended || self.observer.has_ended;
        let is_final = |read_at: Instant| !is_over || work_ended.is_some_and(|ended| read_at >= ended);

        // Drop the thread statistics if only start-up was sampled.
        let end = self.work_ended.filter(|_| self.has_worked).unwrap_or(self.last_read);
        if end.saturating_duration_since(self.threads_sampled).as_secs_f64() > facts.elapsed_s / 2.0 {
            facts.threads = None;
        }
        let is_memory_final = self.observer.memory.last_reading.is_some_and(|(at, _)| is_final(at));
        facts.memory.peak_is_exact &= is_memory_final;
        self.observer.oom.fill_in(&mut facts.memory, machine, !is_memory_final);
        let unread = self.observer.last_cpu_time().map(|(at, _)| match is_final(at) {
            true => Duration::ZERO,
            false => self.last_read.saturating_duration_since(at),
        });
        facts.has_ended = is_over && unread != Some(Duration::ZERO);
        Account {
            facts,
            progress: Some(self.progress()),
            unread,
            since_creation: self.created_s.zip(self.observer.cpu_times_since_creation()),
            ..Account::default()
        }
    }
}
