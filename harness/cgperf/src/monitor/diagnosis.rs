//! One interval's report of each workload in a selection. Counters are used where they can be had.

use std::collections::{HashMap, HashSet};
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::statistics::{Sampling, Statistics};
use super::{Monitor, Options, Wake, live};
use crate::error::{Error, ErrorKind, Result};
use crate::host::Host;
use crate::observe::Started;
use crate::observe::live::Pace;
use crate::report::account::Origin;
use crate::report::{Report, nested};
use crate::workload::elsewhere::Tracker;
use crate::workload::selection::{self, Selection};
use crate::workload::target::Subject;
use crate::workload::{self, Workload};

/// How often to see whether the targets that have no row have ended.
const END_CHECK: Duration = Duration::from_millis(200);

pub(crate) struct Diagnosis {
    monitor: Monitor,
    host: Host,
    /// Whether the reports must add up to the host, with no work in two of them.
    is_whole_host: bool,
    is_open_ended: bool,
    /// Why nothing is counted, if nothing is.
    refusal: Option<Error>,
    /// The workloads at the start. `None` in a recording.
    at_start: Option<Vec<Subject>>,
    /// Those that have no cgroup to count, and the pods that are listed by their containers.
    without_rows: Vec<Started>,
    /// Rows tell of work outside a cgroup too, but only against counts, which a user may not have.
    elsewhere: Tracker,
}

impl Diagnosis {
    pub(crate) fn start(host: &Host, selection: &Selection, options: &Options) -> Result<Self> {
        let sampling = Sampling::All(Pace::Intensive);
        let options = &Options { statistics: Some(sampling), replay_whole: true, ..options.clone() };
        let is_whole_host = *selection == Selection::All;
        let (mut refusal, mut at_start, mut without_rows) = (None, None, Vec::new());
        let monitor = if host.has_live_counters() {
            let subjects = at_start.insert(selection::subjects(host, selection)?);
            // What counting has to say goes into the reports, so it gets a host whose warnings nobody prints.
            let counting_host = host.with_own_warnings()?;
            let engine = match live::start(&counting_host, selection, options) {
                Ok(engine) => engine,
                Err(error) if error.kind() == ErrorKind::Usage => return Err(error),
                Err(error) => {
                    refusal = Some(error);
                    live::start_without_counters(&counting_host, selection)?
                }
            };
            let pods = if is_whole_host { host.hierarchy("perf_event")?.as_ref().map(workload::pods) } else { None };
            without_rows = those_without_rows(engine.living(), subjects, pods.unwrap_or_default());
            let mut statistics = Statistics::open(host, sampling)?;
            without_rows.iter().for_each(|workload| statistics.start(workload));
            let mut monitor = Monitor { engine: Box::new(engine), replay: None, statistics: None, profiler: None };
            monitor.add_statistics(statistics);
            monitor
        } else {
            Monitor::start(host, selection, options)?
        };
        let (is_open_ended, elsewhere) = (!matches!(selection, Selection::Targets(_)), Tracker::new(host));
        Ok(Self {
            monitor,
            host: host.clone(),
            is_whole_host,
            is_open_ended,
            refusal,
            at_start,
            without_rows,
            elsewhere,
        })
    }

    /// Watches until `end`, until `interrupt` is readable, or until every target has ended. A recording takes no time.
    pub(crate) fn watch(&mut self, end: Instant, interrupt: BorrowedFd<'_>) -> Result<()> {
        let Some(subjects) = &self.at_start else { return Ok(()) };
        let workloads: Vec<&Workload> = subjects.iter().filter_map(|subject| subject.workload.as_ref()).collect();
        let has_ended = |subject: &Subject| subject.members().is_none_or(|members| members.ended(&self.host));
        loop {
            self.elsewhere.search_host(&workloads);
            if Instant::now() >= end || (!self.is_open_ended && subjects.iter().all(has_ended)) {
                return Ok(());
            }
            if self.monitor.step(Some(end.min(Instant::now() + END_CHECK)), interrupt)? == Some(Wake::Interrupt) {
                return Ok(());
            }
        }
    }

    pub(crate) fn reports(mut self) -> Vec<Report> {
        let elsewhere = self.elsewhere.take();
        let rows = self.monitor.sweep().map(|sweep| sweep.rows.to_vec()).unwrap_or_default();
        let uncounted = self.refusal.clone().unwrap_or_else(|| Error::not_found("it has no cgroup that was counted"));
        let mut workloads: Vec<_> = rows.iter().map(|row| (row.id, row.subject.clone(), Some(row))).collect();
        workloads.extend(self.without_rows.iter().map(|workload| (workload.id, workload.subject.clone(), None)));
        // Targets come in the order in which they were named.
        let places: HashMap<_, _> = self.at_start.iter().flatten().map(Subject::key).zip(0..).collect();
        workloads.sort_by_key(|(_, subject, _)| places.get(&subject.key()).copied().unwrap_or(usize::MAX));

        let mut reports = Vec::new();
        for (id, subject, row) in workloads {
            let account = self.monitor.account(id);
            let row = row.filter(|_| self.refusal.is_none()).ok_or(&uncounted);
            let mut report = Report::of_interval(&subject, account, row);
            let lack =
                elsewhere.of(subject.workload.as_ref()).and_then(|work| work.note(report.used_s().unwrap_or(0.0)));
            if let Some(note) = lack.filter(|_| !report.has_work_elsewhere()) {
                report.mark_incomplete(&note);
            }
            reports.push((subject, report));
        }
        if self.is_whole_host {
            nested::count_once(&mut reports);
        }
        reports.into_iter().map(|(_, report)| report).collect()
    }
}

fn those_without_rows(
    counted: impl Iterator<Item = Started>,
    subjects: &[Subject],
    pods: Vec<Workload>,
) -> Vec<Started> {
    // Podman gives a container two cgroups.
    let identity = |subject: &Subject| match &subject.workload {
        Some(workload) => Ok((workload.kind, workload.id.clone())),
        None => Err(subject.key()),
    };
    let mut known: HashSet<_> = counted.map(|workload| identity(&workload.subject)).collect();
    let candidates = subjects.iter().map(|subject| (subject.clone(), false));
    let candidates = candidates.chain(pods.into_iter().map(|pod| (Subject::from(pod), true)));
    let started = |((subject, is_container_of_others), id)| {
        let (subject, age, origin) = (Arc::new(subject), Duration::ZERO, Origin::Preexisting);
        Started { id, cgroup_id: None, subject, age, origin, is_container_of_others }
    };
    candidates.filter(|(subject, _)| known.insert(identity(subject))).zip((0..u64::MAX).rev()).map(started).collect()
}
