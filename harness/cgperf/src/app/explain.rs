//! `cgperf explain`.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use super::options::{How, What, duration};
use super::output::{self, Format};
use super::{Context, Outcome};
use crate::kubernetes::ended;
use crate::measure::metric;
use crate::monitor::diagnosis::Diagnosis;
use crate::note::Code;
use crate::workload::selection::Selection;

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
    options.request.optional_topics = vec![metric::TOP_DOWN, metric::CACHE, metric::TLB];
    let signals = context.catch_signals()?;
    // An alert often names a pod that has died of what the alert is about.
    let mut diagnosis = Diagnosis::start(&context.host, &selection, &options)
        .map_err(|error| ended::explain_absence(&context.host, &selection, error))?;
    diagnosis.watch(Instant::now() + args.duration, signals.fd())?;
    let reports = diagnosis.reports();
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
