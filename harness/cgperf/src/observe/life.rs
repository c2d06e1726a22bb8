//! Watches a workload for all its life, however long, and takes its last figures before its cgroup is removed.

use std::collections::BTreeSet;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use super::observer::Observer;
use super::place::{Machine, Who};
use super::sentinels::{Alarm, Sentinel};
use crate::error::Result;
use crate::host::Host;
use crate::report::facts::Facts;
use crate::workload::Kind;
use crate::workload::target::Subject;

/// For this long after its birth and after its first work, the pause between two looks is half the time since.
const YOUTH: Duration = Duration::from_secs(6);
/// The rules need a few looks, however slow the host.
const FEWEST_LOOKS: u32 = 6;
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
/// Later it is a tenth, up to this.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A runtime's own housekeeping takes less CPU time than this.
const NO_WORK_S: f64 = 0.05;

/// What the lives on one host share.
pub(crate) struct Surroundings {
    machine: Machine,
    alarm: Alarm,
    boot_id: Option<String>,
}

impl Surroundings {
    pub(crate) fn new(host: &Host, interrupt: BorrowedFd<'_>) -> Result<Self> {
        Ok(Self {
            machine: Machine::read(host),
            alarm: Alarm::new(interrupt)?,
            boot_id: host.kernel_text("random/boot_id"),
        })
    }

    /// Readable while `interrupt` is, or some life needs [`Life::look_in_haste`].
    pub(crate) fn fd(&self) -> BorrowedFd<'_> {
        self.alarm.fd()
    }

    /// The keys of those lives.
    pub(crate) fn alarms(&self) -> BTreeSet<u64> {
        self.alarm.keys()
    }
}

pub(crate) struct Life {
    key: u64,
    subject: Subject,
    /// `None` if it was there before the watch began.
    born: Option<Instant>,
    /// The start of the watch or, once there has been any, of its work.
    youth_began: Instant,
    observer: Observer,
    sentinel: Sentinel,
    last_look: Instant,
    looks: u32,
    threads_seen: Instant,
    has_worked: bool,
    is_held: bool,
    /// Since when it has had no process but its runtime's own, and since when none at all.
    work_ended: Option<Instant>,
    emptied: Option<Instant>,
}

/// What is known of a life so far.
#[derive(Default)]
pub(crate) struct Account {
    pub facts: Facts,
    /// The time since its CPU time was read, or 0 if it has done nothing since. `None` if no cgroup accounts for that.
    pub unread: Option<Duration>,
    pub id: Option<String>,
}

impl Life {
    /// `key` is how [`Surroundings::alarms`] calls it: for a subject with a cgroup, that cgroup's id.
    /// `None` if it is gone already.
    pub(crate) fn new(around: &Surroundings, key: u64, subject: &Subject, born: Option<Instant>) -> Option<Self> {
        let (now, observer) = (Instant::now(), Observer::new(&around.machine, Who::Workload(subject.clone())));
        if observer.has_ended || (subject.cgroup.is_some() && observer.cgroup_id() != Some(key)) {
            return None;
        }
        // More CPU time than its age has room for shows that the news of its birth came late.
        let cpus = around.machine.online.as_ref().map_or(f64::INFINITY, |online| online.len() as f64);
        let is_possible = |born: &Instant| {
            observer.last_cpu_time().is_none_or(|(at, cpu_s)| cpu_s <= (at - *born).as_secs_f64() * cpus + NO_WORK_S)
        };
        let mut life = Self {
            key,
            subject: subject.clone(),
            born: born.filter(is_possible),
            youth_began: now,
            observer,
            sentinel: Sentinel::default(),
            last_look: now,
            looks: 0,
            threads_seen: now,
            has_worked: false,
            is_held: false,
            work_ended: None,
            emptied: None,
        };
        life.born.into_iter().for_each(|born| life.observer.count_from_birth(born));
        life.take_stock(around, now);
        Some(life)
    }

    pub(crate) fn is_from_birth(&self) -> bool {
        self.born.is_some()
    }

    /// When its last process ended, if its cgroup has been empty since. Runtimes leave some cgroups behind.
    pub(crate) fn emptied(&self) -> Option<Instant> {
        self.emptied.filter(|_| self.has_worked)
    }

    pub(crate) fn has_worked(&self) -> bool {
        self.has_worked
    }

    /// Whether it has had any process, if only its runtime's.
    pub(crate) fn is_held(&self) -> bool {
        self.is_held
    }

    /// Whether it is so young that its looks must not be put off.
    pub(crate) fn is_young(&self) -> bool {
        self.born.is_some() && (self.last_look < self.youth_began + YOUTH || self.looks < FEWEST_LOOKS)
    }

    pub(crate) fn due(&self) -> Instant {
        let age = self.last_look - self.youth_began.min(self.last_look);
        let pause = if self.is_young() { (age / 2).max(SHORTEST_PAUSE) } else { (age / 10).max(YOUTH / 10) };
        self.last_look + pause.min(LONGEST_PAUSE)
    }

    pub(crate) fn look(&mut self, around: &Surroundings) {
        self.look_by(around, Observer::sample);
        self.threads_seen = self.last_look;
    }

    /// For a process's end, or the last look. Such a moment tells nothing about how its threads usually fare.
    pub(crate) fn look_in_haste(&mut self, around: &Surroundings) {
        self.look_by(around, |observer, machine| {
            observer.read_in_haste(machine);
            observer.list_processes(machine);
        });
    }

    fn look_by(&mut self, around: &Surroundings, look: impl FnOnce(&mut Observer, &Machine)) {
        let (now, pids_before_work) =
            (Instant::now(), (self.born.is_some() && !self.has_worked).then(|| self.observer.pids.clone()));
        look(&mut self.observer, &around.machine);
        self.take_stock(around, now);
        self.looks += 1;
        if self.work_ended.is_none()
            && (self.is_young() || self.looks.is_power_of_two() || self.looks.is_multiple_of(32))
        {
            self.observer.renew_limits(&around.machine);
        }
        // A runtime sets the controllers and limits up after it has made the cgroup, and before the work starts.
        if pids_before_work.is_some_and(|pids| !self.observer.pids.is_subset(&pids)) && !self.observer.has_ended {
            let mut observer = Observer::new(&around.machine, Who::Workload(self.subject.clone()));
            if !observer.has_ended && observer.cgroup_id() == self.observer.cgroup_id() {
                self.born.into_iter().for_each(|born| observer.count_from_birth(born));
                (self.observer, self.youth_began, self.looks) = (observer, now, 0);
            }
        }
    }

    fn take_stock(&mut self, around: &Surroundings, now: Instant) {
        let none = BTreeSet::new();
        let pids = if self.observer.has_ended { &none } else { &self.observer.pids };
        let is_job = self.subject.workload.as_ref().is_some_and(|workload| workload.kind == Kind::Slurm);
        let is_working = self.sentinel.choose(&around.machine.host, &around.alarm, self.key, pids, is_job);
        self.has_worked |= is_working;
        self.is_held |= !pids.is_empty();
        self.work_ended = self.work_ended.or(Some(now)).filter(|_| !is_working);
        self.emptied = self.emptied.or(Some(now)).filter(|_| pids.is_empty());
        self.last_look = now;
    }

    /// Takes the counters' word that it used CPU time from `since` on. Returns whether no look has seen that work.
    pub(crate) fn note_work(&mut self, since: Instant, cpu_s: f64) -> bool {
        let is_unseen = cpu_s > NO_WORK_S && self.work_ended.is_some_and(|ended| ended < since);
        if is_unseen {
            (self.work_ended, self.emptied) = (None, None);
        }
        is_unseen
    }

    pub(crate) fn memory_bytes(&self) -> Option<u64> {
        self.observer.memory.last_reading.filter(|(at, _)| *at >= self.last_look).map(|(_, bytes)| bytes)
    }

    /// Look first. `counted_s` is the CPU time that the counters have seen.
    pub(crate) fn account(&self, around: &Surroundings, has_ended: bool, counted_s: f64) -> Account {
        let mut facts = Facts { has_ended: false, ..self.observer.facts(&around.machine) };
        let read_s = self.observer.last_cpu_time().map_or(0.0, |(_, cpu_s)| cpu_s);
        let worked_unseen = !self.has_worked && counted_s > 2.0 * read_s + if self.is_held { NO_WORK_S } else { 0.0 };
        let work_ended = self.work_ended.filter(|_| !worked_unseen);
        let is_last_word = |read_at: Instant| !has_ended || work_ended.is_some_and(|ended| read_at >= ended);
        // Looks at its start alone would pass its launch off as its work.
        let end = self.work_ended.filter(|_| self.has_worked).unwrap_or(self.last_look);
        if end.saturating_duration_since(self.threads_seen).as_secs_f64() > facts.elapsed_s / 2.0 {
            facts.threads = None;
        }
        let memory = &self.observer.memory;
        let is_memory_read = memory.last_reading.is_some_and(|(at, _)| is_last_word(at));
        facts.memory.peak_is_exact &= is_memory_read;
        self.observer.oom.fill_in(&mut facts.memory, &around.machine, !is_memory_read);
        let unread =
            |(at, _)| if is_last_word(at) { Duration::ZERO } else { self.last_look.saturating_duration_since(at) };
        Account {
            facts,
            unread: self.observer.last_cpu_time().map(unread),
            id: around.boot_id.as_ref().zip(self.observer.cgroup_id()).map(|(boot, id)| format!("{boot}/{id}")),
        }
    }
}
