//! What the recorder holds of one workload, and the report that this comes to.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::saver::Saver;
use crate::app::archive::name::{FolderName, file_name};
use crate::app::archive::unix_time_s;
use crate::app::archive::write::Place;
use crate::app::output;
use crate::measure::Row;
use crate::note::{Code, Note};
use crate::observe::life::{Account, Life, Surroundings};
use crate::report::counted::RowSum;
use crate::report::facts::{Facts, Reservation};
use crate::report::timeline::Steps;
use crate::report::{self, Report};
use crate::workload::target::Subject;
use crate::workload::{Kind, Workload};

/// A running workload's report is saved this often, so that a crash loses little.
const SAVE_PERIOD: Duration = Duration::from_secs(600);
/// A cgroup that stays empty for this long has been left behind.
const LEFT_BEHIND: Duration = Duration::from_secs(2);
/// The kernel's accounting speaks for a workload if it covers this share of the time.
const LEAST_READ: f64 = 0.99;

pub(super) struct Recorded {
    /// Its place among all that this recorder has seen.
    number: u64,
    subject: Arc<Subject>,
    /// `None` if its cgroup was gone before the first look.
    life: Option<Life>,
    is_watched: bool,
    from_birth: bool,
    /// The start of its first row, by both clocks, and the length of all its rows.
    since: Instant,
    started: f64,
    elapsed: Duration,
    rows: RowSum,
    steps: Steps,
    has_unseen_work: bool,
    was_seen_working: bool,
    pub has_ended: bool,
    last_saved: Option<Instant>,
    places: Vec<Place>,
}

impl Recorded {
    pub(super) fn new(number: u64, subject: &Arc<Subject>, age: Duration) -> Self {
        Self {
            number,
            subject: subject.clone(),
            life: None,
            is_watched: false,
            from_birth: true,
            since: Instant::now() - age,
            started: unix_time_s() - age.as_secs_f64(),
            elapsed: Duration::ZERO,
            rows: RowSum::default(),
            steps: Steps::default(),
            has_unseen_work: false,
            was_seen_working: false,
            has_ended: false,
            last_saved: None,
            places: Vec::new(),
        }
    }

    /// Begins to look at its cgroup, unless that has been done.
    pub(super) fn watch(&mut self, around: &Surroundings, id: u64, is_newborn: bool) {
        if std::mem::replace(&mut self.is_watched, true) {
            return;
        }
        self.life = Life::new(around, id, &self.subject, is_newborn.then_some(self.since));
        self.from_birth = self.life.as_ref().map_or(is_newborn, Life::is_from_birth);
        self.note_memory();
    }

    pub(super) fn age(&self) -> Option<Duration> {
        self.from_birth.then_some(self.elapsed)
    }

    /// When to look, given the time from which there is `credit`; and when it would like, which decides between equals.
    pub(super) fn next_look(&self, credit: Instant) -> Option<(Instant, Instant)> {
        let life = self.life.as_ref()?;
        let wanted = if self.has_unseen_work { self.since } else { life.due() };
        Some((if life.is_young() || self.has_unseen_work { wanted } else { wanted.max(credit) }, wanted))
    }

    pub(super) fn look(&mut self, around: &Surroundings) {
        self.life.iter_mut().for_each(|life| life.look(around));
        self.has_unseen_work = false;
        self.note_memory();
    }

    pub(super) fn look_in_haste(&mut self, around: &Surroundings) {
        self.life.iter_mut().for_each(|life| life.look_in_haste(around));
    }

    /// True once in its life.
    pub(super) fn has_just_begun_work(&mut self) -> bool {
        let has_worked = self.from_birth && self.life.as_ref().is_some_and(Life::has_worked);
        has_worked && !std::mem::replace(&mut self.was_seen_working, true)
    }

    fn note_memory(&mut self) {
        self.steps.note_memory(self.life.as_ref().and_then(Life::memory_bytes));
    }

    pub(super) fn add(&mut self, row: &Row) {
        let cpu_s = row.cpus().unwrap_or(0.0) * row.elapsed().as_secs_f64();
        let row_began = self.since + self.elapsed;
        // A last row also has the runtime's tidying up.
        let matters = !row.ended() || cpu_s > self.rows.least_cpu_s() * (1.0 - LEAST_READ);
        self.has_unseen_work |= matters && self.life.as_mut().is_some_and(|life| life.note_work(row_began, cpu_s));
        (self.subject, self.has_ended) = (row.subject.clone(), row.ended());
        self.elapsed += row.elapsed();
        self.rows.add(row);
        self.steps.add(row);
    }

    fn node_count(&self) -> Option<u32> {
        self.subject.workload.as_ref()?.job.as_ref()?.node_count
    }

    fn emptied(&self) -> Option<Instant> {
        self.life.as_ref()?.emptied()
    }

    /// Whether its report should be saved, although its cgroup is still there.
    pub(super) fn is_due(&self) -> bool {
        match (self.emptied(), self.last_saved) {
            (Some(emptied), saved) => {
                emptied.elapsed() >= LEFT_BEHIND && saved.is_none_or(|saved| saved < emptied + LEFT_BEHIND)
            }
            (None, Some(saved)) => saved.elapsed() >= SAVE_PERIOD,
            // The job's other nodes learn its owner from the first report.
            (None, None) => self.elapsed >= SAVE_PERIOD || self.node_count() > Some(1),
        }
    }

    pub(super) fn save(&mut self, around: &Surroundings, hostname: &str, saver: &Saver) {
        if self.has_ended {
            self.look_in_haste(around)
        } else {
            self.look(around)
        }
        self.last_saved = Some(Instant::now());
        // Slurm holds a node for a job that starts nothing there. Any other cgroup without work was never a workload.
        let has_worked = self.life.as_ref().is_some_and(Life::has_worked) || self.rows.cpu_s() != Some(0.0);
        let Some(workload) = &self.subject.workload else { return };
        let is_held_for_job = workload.kind == Kind::Slurm && self.life.as_ref().is_some_and(Life::is_held);
        if !has_worked && !is_held_for_job {
            return;
        }
        let report = self.report(around, workload, hostname);
        let place = Place {
            owner: workload.uid,
            shared_since: (workload.kind == Kind::Slurm && self.node_count() != Some(1)).then_some(self.started),
            folder: FolderName::of(workload),
            file: file_name(hostname, self.started),
        };
        self.places.retain(|earlier| !earlier.is_same_file(&place));
        saver.save(self.number, place.clone(), self.places.clone(), &output::json(&report, &[]));
        self.places.push(place);
    }

    fn report(&self, around: &Surroundings, workload: &Workload, hostname: &str) -> Report {
        let elapsed = self.emptied().map_or(self.elapsed, |emptied| self.elapsed.min(emptied - self.since));
        let (elapsed_s, has_ended) = (elapsed.as_secs_f64(), self.has_ended || self.emptied().is_some());
        let account = self.life.as_ref().map(|life| life.account(around, self.has_ended, self.rows.least_cpu_s()));
        let Account { mut facts, unread, id } = account.unwrap_or_default();
        // A cgroup's rows and its files are read a moment apart.
        let covers_all = unread == Some(Duration::ZERO) && self.from_birth && has_ended;
        if covers_all || self.emptied().is_some_and(|_| facts.elapsed_s > elapsed_s) {
            facts.elapsed_s = elapsed_s;
        }
        let is_read = unread.is_some_and(|unread| unread.as_secs_f64() <= elapsed_s * (1.0 - LEAST_READ));
        let charged_s = facts.work.cpu_s.filter(|_| is_read);
        if !is_read {
            self.take_cpu_time_from_counters(&mut facts, elapsed_s);
        }
        take_allocation_from_slurm(&mut facts, workload);

        let mut report = Report::with_counts(&self.subject, &facts, Ok(self.rows.total(charged_s)));
        (report.hosts, report.started, report.elapsed_s) = (vec![hostname.to_owned()], Some(self.started), elapsed_s);
        report.life = Some(report::Life { id, from_birth: self.from_birth, has_ended });
        report.job = (workload.kind == Kind::Slurm).then(|| describe_job(workload));
        if let Some(alias) = workload.job_alias() {
            report.title = Some(format!("job:{alias}"));
        }
        report.timelines = vec![self.steps.timeline(Some(hostname.to_owned()), self.started, elapsed_s)];
        if !self.from_birth {
            let why = "it was running before the recorder saw it; only its peak memory and OOM kills include that time";
            report.mark_incomplete(&Note::new(Code::StartedBefore, why));
        }
        if !has_ended {
            let why = "it was still running when this was saved: it runs yet, or the recorder was stopped";
            report.mark_incomplete(&Note::new(Code::StillRunning, why));
        }
        if self.life.is_none() {
            report.mark_incomplete(&Note::new(Code::EndedEarly, "its cgroup was gone before it could be read"));
        } else if let Some(unread) = unread.filter(|_| !is_read) {
            let why = format!(
                "its cgroup was last read {:.2} s before its end, and what came after is missing from the kernel's figures",
                unread.as_secs_f64()
            );
            report.mark_incomplete(&Note::new(Code::EndedEarly, why));
        }
        report
    }

    /// The counters run to the very end, but do not tell user from system time. If they have gaps, the last reading stands.
    fn take_cpu_time_from_counters(&self, facts: &mut Facts, elapsed_s: f64) {
        if facts.elapsed_s == 0.0 {
            facts.elapsed_s = elapsed_s;
        }
        // The other figures are those of a shorter time, by which all of them are divided.
        if let Some(cpu_s) = self.rows.cpu_s() {
            facts.work.cpu_s = Some(cpu_s * facts.elapsed_s / elapsed_s).filter(|cpu_s| cpu_s.is_finite());
            (facts.work.user_s, facts.work.system_s) = (None, None);
        }
    }
}

/// Without `ConstrainCores`, a job may run on all the node's CPUs, whatever it was given.
fn take_allocation_from_slurm(facts: &mut Facts, workload: &Workload) {
    if workload.kind == Kind::Slurm && facts.reservation != Reservation::Job {
        facts.allowed_cpus = workload.job.as_ref().and_then(|job| job.cpus);
        facts.reservation = Reservation::Job;
    }
}

fn describe_job(workload: &Workload) -> report::Job {
    let Some(job) = &workload.job else { return report::Job::default() };
    report::Job {
        cluster: job.cluster.clone(),
        array_task: workload.array().map(|(array, task)| format!("{array}_{task}")),
        restarts: job.nodes.as_ref().map(|_| job.restarts),
        nodes: job.nodes.clone(),
        node_count: job.node_count,
        node: job.node.clone(),
    }
}
