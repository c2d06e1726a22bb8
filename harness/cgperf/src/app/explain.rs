//! `cgperf explain`.

use std::collections::HashMap;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use super::options::{How, What, duration};
use super::output::{self, Format};
use super::signals::Signals;
use super::{Context, Outcome};
use crate::error::{Error, ErrorKind, Result};
use crate::host::Host;
use crate::measure::{Row, metric};
use crate::monitor::{Monitor, Options, Wake};
use crate::note::{Code, Note};
use crate::observe::{Watch, stored};
use crate::report::Report;
use crate::report::facts::Facts;
use crate::workload::elsewhere::Tracker;
use crate::workload::selection::{self, Selection};
use crate::workload::target::Subject;

#[derive(Debug, clap::Args)]
#[command(mut_group("selection", |group| group.required(true)))]
pub(super) struct Args {
    #[command(flatten)]
    what: What,
    #[command(flatten)]
    how: How,
    /// Watch for this long
    #[arg(short, long, value_parser = duration, value_name = "TIME", default_value = "5s")]
    duration: Duration,
}

pub(super) fn run(args: Args, context: &mut Context) -> Outcome {
    let selection = args.what.selection().expect("clap requires a selection");
    let mut options = args.how.options()?;
    options.replay_whole = true;
    options.request.optional_topics = vec![metric::TOP_DOWN, metric::CACHE, metric::TLB];
    let reports = if context.host.has_live_counters() {
        let signals = context.catch_signals()?;
        watch(&context.host, &selection, &options, args.duration, &signals)?
    } else {
        let mut monitor = Monitor::start(&context.host, &selection, &options)?;
        let stored = stored::load(&context.host)?;
        let rows = monitor.sweep().map(|sweep| sweep.rows).unwrap_or_default();
        rows.iter().map(|row| replay(&context.host, &stored, row)).collect()
    };
    if reports.is_empty() {
        context.host.warn(Code::NoWorkloads, "there is nothing to explain; name a cgroup, or use `cgperf run`");
    }
    let warnings = context.take_warnings();
    context.print(&match (context.format, selection) {
        (Format::Table, Selection::All | Selection::Under(_)) => output::report::overview(&reports),
        (format, _) => output::report::render(&reports, format, &warnings),
    })?;
    Ok(ExitCode::SUCCESS)
}

fn watch(
    host: &Host,
    selection: &Selection,
    options: &Options,
    length: Duration,
    signals: &Signals,
) -> Result<Vec<Report>> {
    let subjects = selection::subjects(host, selection)?;
    if subjects.is_empty() {
        return Ok(Vec::new());
    }
    // What counting has to say goes into the reports, so it gets a host whose warnings nobody prints.
    let mut monitor = match Monitor::start(&host.with_own_warnings()?, selection, options) {
        Err(error) if error.kind() == ErrorKind::Usage => return Err(error),
        started => started,
    };
    let mut watch = Watch::workloads(host, &subjects);
    // Rows tell of work outside a cgroup too, but a user who may not count has none.
    let workloads: Vec<_> = subjects.iter().filter_map(|subject| subject.workload.as_ref()).collect();
    let mut elsewhere = Tracker::new(host);
    elsewhere.search_host(&workloads);
    let end = Instant::now() + length;
    while Instant::now() < end && !signals.stopped() && !watch.has_ended() {
        let due = watch.due().min(end);
        match monitor.as_mut().map(|monitor| monitor.wait(Some(due), signals.fd())) {
            Ok(Ok(Wake::Deadline | Wake::Interrupt)) => {}
            _ => signals.sleep_until(due),
        }
        watch.sample();
        elsewhere.search_host(&workloads);
    }
    let elsewhere = elsewhere.take();
    let rows = monitor.as_mut().map(|monitor| monitor.sweep().map(|sweep| sweep.rows).unwrap_or_default());
    // A cgroup that was made again has two rows, of which the first is the one that was watched.
    let by_title: HashMap<String, &Row> =
        rows.iter().flat_map(|rows| rows.iter().rev()).map(|row| (key(&row.subject), row)).collect();
    let uncounted = Error::not_found("it has no cgroup that was counted");
    let report = |(subject, facts): (&Subject, Facts)| {
        let row = by_title.get(&key(subject)).copied();
        let row = row.ok_or_else(|| rows.as_ref().err().map_or(&uncounted, |error| &**error));
        let mut report = Report::new(subject, &facts, row);
        let lack = elsewhere.of(subject.workload.as_ref()).and_then(|work| work.note(facts.work.cpu_s.unwrap_or(0.0)));
        if let Some(note) = lack.filter(|_| !report.has_work_elsewhere()) {
            report.mark_incomplete(&note);
        }
        report
    };
    Ok(subjects.iter().zip(watch.facts()).map(report).collect())
}

/// What stays the same about a subject while its name is still being found.
fn key(subject: &Subject) -> String {
    match (&subject.cgroup, &subject.workload) {
        (None, Some(workload)) => workload.id.clone(),
        (cgroup, _) => cgroup.as_ref().map(ToString::to_string).unwrap_or_default(),
    }
}

/// The report of a recorded row. Without `stored` facts it has what the row and the capture's other files tell.
pub(super) fn replay(host: &Host, stored: &HashMap<String, Facts>, row: &Row) -> Report {
    if let Some(facts) = stored.get(&key(&row.subject)) {
        return Report::new(&row.subject, facts, Ok(row));
    }
    let mut facts = Watch::workloads(host, std::slice::from_ref(&row.subject)).facts().remove(0);
    (facts.started, facts.elapsed_s) = (None, row.elapsed().as_secs_f64());
    facts.work.cpu_s = row.cpus().map(|cpus| cpus * facts.elapsed_s);
    let mut report = Report::new(&row.subject, &facts, Ok(row));
    report.add_note(&Note::new(Code::NoStatistics, "the capture holds no statistics of it; a new capture would"));
    report
}
