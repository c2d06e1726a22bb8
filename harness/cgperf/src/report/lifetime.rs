//! The totals of a workload's rows from its start to its end, and the report that they come to.

use std::sync::Arc;
use std::time::Duration;

use super::account::{Account, Origin, Progress};
use super::counted::RowSum;
use super::facts::{Facts, Reservation, Work};
use super::timeline::Steps;
use super::{Job, Life, Report};
use crate::measure::Row;
use crate::note::{Code, Note};
use crate::workload::Workload;
use crate::workload::target::Subject;

/// The kernel's accounting speaks for a workload if it covers this share of the time.
const LEAST_READ: f64 = 0.99;

pub(crate) struct Totals {
    pub subject: Arc<Subject>,
    /// The start of its first row, in Unix time, and the length of all its rows.
    pub started: f64,
    pub elapsed: Duration,
    pub has_ended: bool,
    origin: Origin,
    progress: Option<Progress>,
    rows: RowSum,
    steps: Steps,
}

impl Totals {
    pub(crate) fn new(subject: &Arc<Subject>, started: f64, origin: Origin) -> Self {
        let (rows, steps) = Default::default();
        Self {
            subject: subject.clone(),
            started,
            elapsed: Duration::ZERO,
            has_ended: false,
            origin,
            progress: None,
            rows,
            steps,
        }
    }

    pub(crate) fn add(&mut self, row: &Row, progress: Option<Progress>) {
        (self.subject, self.has_ended, self.progress) = (row.subject.clone(), row.ended(), progress);
        self.origin = progress.map_or(self.origin, |progress| progress.origin);
        self.elapsed += row.elapsed();
        self.rows.add(row);
        self.steps.note_memory(progress.and_then(|progress| progress.memory_bytes));
        self.steps.add(row);
    }

    pub(crate) fn is_from_start(&self) -> bool {
        self.origin.is_from_start()
    }

    /// If its work has ended and left its cgroup empty: after how long.
    pub(crate) fn emptied_after(&self) -> Option<Duration> {
        self.progress?.emptied_after
    }

    /// `None` for a cgroup that was never a workload. A job is one even where it starts nothing, since it holds the node.
    pub(crate) fn report(&self, account: Account, hostname: &str) -> Option<Report> {
        let Account { mut facts, progress, why_timeless, unread, cgroup_id, since_creation } = account;
        let workload = self.subject.workload.as_ref()?;
        let is_job = workload.is_job();
        let was_used = progress.is_some_and(|progress| progress.has_worked || (is_job && progress.has_had_process));
        if !was_used && self.rows.cpu_s() == Some(0.0) {
            return None;
        }
        let emptied_after = progress.and_then(|progress| progress.emptied_after);
        let elapsed_s = emptied_after.map_or(self.elapsed, |emptied| self.elapsed.min(emptied)).as_secs_f64();
        let (has_ended, from_start) = (self.has_ended || emptied_after.is_some(), self.is_from_start());
        // A cgroup's rows and its files are read a moment apart.
        let covers_all = unread == Some(Duration::ZERO) && from_start && has_ended;
        if covers_all || (emptied_after.is_some() && facts.elapsed_s > elapsed_s) {
            facts.elapsed_s = elapsed_s;
        }
        let is_read = unread.is_some_and(|unread| unread.as_secs_f64() <= elapsed_s * (1.0 - LEAST_READ));
        let charged_s = facts.work.cpu_s.filter(|_| is_read);
        if !is_read {
            self.take_cpu_time_from_counters(&mut facts, elapsed_s);
        }
        // Without `ConstrainCores`, a job may run on all the node's CPUs, whatever it was given.
        if is_job && facts.reservation != Reservation::Job {
            facts.allowed_cpus = workload.job.as_ref().and_then(|job| job.cpus);
            facts.reservation = Reservation::Job;
        }
        facts.has_ended = false;

        let mut report = Report::with_counts(&self.subject, &facts, Ok(self.rows.total(charged_s)));
        (report.hosts, report.started, report.elapsed_s) = (vec![hostname.to_owned()], Some(self.started), elapsed_s);
        report.life = Some(Life { id: cgroup_id, from_birth: from_start, has_ended });
        report.job = is_job.then(|| describe_job(workload));
        if let Some(alias) = workload.job_alias() {
            report.title = Some(format!("job:{alias}"));
        }
        report.timelines = vec![self.steps.timeline(Some(hostname.to_owned()), self.started, elapsed_s)];
        if !from_start {
            let included = match since_creation.filter(|_| is_read) {
                Some((created, work)) if extend_back(&mut report, created, work) => "its CPU time, peak memory",
                _ => "its peak memory",
            };
            let why =
                format!("it was running before the recorder saw it; only {included} and OOM kills include that time");
            report.mark_incomplete(&Note::new(Code::StartedBefore, why));
        }
        if !has_ended {
            let why = "it was still running when this was saved: it runs yet, or the recorder was stopped";
            report.mark_incomplete(&Note::new(Code::StillRunning, why));
        }
        let unread_s = unread.filter(|_| !is_read).map(|unread| unread.as_secs_f64());
        let why_short = unread_s.map(|unread_s| {
            let why = "and what came after is missing from the kernel's figures";
            Note::new(Code::EndedEarly, format_args!("its cgroup was last read {unread_s:.2} s before its end, {why}"))
        });
        why_timeless.or(why_short).inspect(|why| report.mark_incomplete(why));
        Some(report)
    }

    /// The counters run to the very end, but do not tell user from system time. If they have gaps, the last reading stands.
    fn take_cpu_time_from_counters(&self, facts: &mut Facts, elapsed_s: f64) {
        if facts.elapsed_s == 0.0 {
            facts.elapsed_s = elapsed_s;
        }
        // The other figures are those of a shorter time, by which all of them are divided.
        if let Some(cpu_s) = self.rows.cpu_s() {
            facts.work.cpu_s = Some(cpu_s * facts.elapsed_s / elapsed_s).filter(|cpu_s| cpu_s.is_finite());
            (facts.work.user_s, facts.work.system_s, facts.may_miss_children) = (None, None, false);
        }
    }
}

/// Makes a report begin when its cgroup was `created`, with the `work` since. Returns whether that was earlier.
fn extend_back(report: &mut Report, created: f64, work: Work) -> bool {
    let (seen_s, whole_s) = (report.elapsed_s, report.ended() - created);
    let Some(cpu_s) = work.cpu_s.filter(|_| whole_s > seen_s) else { return false };
    (report.started, report.elapsed_s) = (Some(created), whole_s);
    (report.cpu.used, report.cpu.user_s, report.cpu.system_s) = (Some(cpu_s / whole_s), work.user_s, work.system_s);
    if seen_s < whole_s / 2.0 {
        report.withdraw("idle-cpus", "most of its time was not seen");
    }
    true
}

fn describe_job(workload: &Workload) -> Job {
    let Some(job) = &workload.job else { return Job::default() };
    Job {
        cluster: job.cluster.clone(),
        array_task: workload.array().map(|(array, task)| format!("{array}_{task}")),
        restarts: job.nodes.as_ref().map(|_| job.restarts),
        nodes: job.nodes.clone(),
        node_count: job.node_count,
        node: job.node.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::measure::tests::{layout, row};

    const JOB: &str = "/slurmstepd.scope/job_7";
    const SECOND: Duration = Duration::from_secs(1);

    fn progress(origin: Origin) -> Progress {
        Progress { origin, has_worked: true, has_had_process: true, emptied_after: None, memory_bytes: Some(5) }
    }

    /// A job that has ended after ten rows of a second, in each of which the counters saw `cpu_ms` of work.
    fn job(progress: Option<Progress>, cpu_ms: u64) -> Totals {
        let (layout, cpu_ns) = (layout("cycles,instructions"), cpu_ms * 1_000_000);
        let mut rows =
            (1..=10).map(|number| row(&layout, JOB, &[(0, 0, vec![cpu_ns, cpu_ns, 2 * cpu_ns, cpu_ns])], number == 10));
        let cgroup = rows.clone().next().unwrap().subject.cgroup.clone().unwrap();
        let subject = Arc::new(Subject::from(crate::workload::identify(&cgroup).unwrap()));
        let mut totals = Totals::new(&subject, 1000.0, Origin::Created);
        rows.by_ref().for_each(|row| totals.add(&Row { subject: subject.clone(), elapsed: SECOND, ..row }, progress));
        totals
    }

    fn work(cpu_s: f64) -> Work {
        Work { cpu_s: Some(cpu_s), user_s: Some(cpu_s), system_s: Some(0.0), ..Work::default() }
    }

    /// The kernel charged it `cpu_s` in `elapsed_s`, and was not read after that.
    fn account(progress: Progress, cpu_s: f64, elapsed_s: f64) -> Account {
        let facts = Facts { elapsed_s, work: work(cpu_s), ..Facts::default() };
        let unread = Some(Duration::from_secs_f64(10.0 - elapsed_s));
        Account { facts, progress: Some(progress), unread, ..Account::default() }
    }

    fn figures(report: &Report) -> (Option<f64>, Option<f64>, Option<bool>, Vec<&str>) {
        (report.used_s(), report.cpu.user_s, report.complete, report.notes.iter().map(|note| &*note.code).collect())
    }

    #[test]
    fn the_cpu_time_is_the_kernels_and_the_cpi_the_counters() {
        for origin in [Origin::Created, Origin::Reused] {
            let report = job(Some(progress(origin)), 300).report(account(progress(origin), 5.0, 10.0), "n1").unwrap();
            assert_eq!((figures(&report), report.cpi), ((Some(5.0), Some(5.0), Some(true), vec![]), Some(2.0)));
        }
    }

    #[test]
    fn the_counters_stand_in_for_a_last_reading_that_came_too_early() {
        let progress = progress(Origin::Created);
        let report = job(Some(progress), 500).report(account(progress, 1.0, 4.0), "n1").unwrap();
        assert_eq!(figures(&report), (Some(5.0), None, Some(false), vec!["ended_early"]));
    }

    #[test]
    fn a_job_that_was_there_first_has_all_the_cpu_time_of_its_cgroup() {
        let progress = progress(Origin::Preexisting);
        let account = Account { since_creation: Some((910.0, work(80.0))), ..account(progress, 0.0, 10.0) };
        let report = job(Some(progress), 0).report(account, "n1").unwrap();
        assert_eq!(figures(&report), (Some(80.0), Some(80.0), Some(false), vec!["started_before"]));
        assert_eq!((report.started, report.elapsed_s), (Some(910.0), 100.0));
    }

    #[test]
    fn a_job_ends_when_its_cgroup_is_emptied() {
        let progress = Progress { emptied_after: Some(4 * SECOND), ..progress(Origin::Created) };
        let report = job(Some(progress), 300).report(account(progress, 3.0, 10.0), "n1").unwrap();
        assert_eq!((report.elapsed_s, report.cpu.used), (4.0, Some(0.75)));
    }

    #[test]
    fn a_cgroup_in_which_nothing_ran_has_no_report() {
        let unused = Progress { has_worked: false, has_had_process: false, ..progress(Origin::Created) };
        assert_eq!(job(Some(unused), 0).report(account(unused, 0.0, 10.0), "n1"), None);
        assert!(job(None, 1).report(Account::default(), "n1").is_some());
    }
}
