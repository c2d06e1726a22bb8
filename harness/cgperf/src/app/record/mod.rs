//! `cgperf record`.
//!
//! One thread counts and looks: `recorder` decides when, and `subject` makes each workload's report. Another, `saver`,
//! writes, so that a slow file server never makes the first miss a cgroup's end.

mod recorder;
mod saver;
mod subject;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use super::archive::write::Archive;
use super::options::{How, duration};
use super::{Context, Outcome};
use crate::error::{Error, ErrorKind};
use crate::monitor::Monitor;
use crate::note::Code;
use crate::observe::life::Surroundings;
use crate::workload::selection::Selection;
use recorder::Recorder;
use saver::Saver;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The folder for the reports, which many hosts may share
    dir: PathBuf,
    /// Remove reports that are older than this
    #[arg(long, value_parser = duration, value_name = "TIME", default_value = "90d")]
    keep: Duration,
    #[command(flatten)]
    how: How,
}

pub(super) fn run(args: Args, context: &mut Context) -> Outcome {
    crate::heap::use_small_pages();
    let mut options = args.how.options()?;
    options.whole_lives = true;
    let (host, signals) = (context.host.clone(), context.catch_signals()?);
    let hostname = host.hostname().ok_or_else(|| Error::not_found("this host has no name").with_fix("mount /proc"))?;
    let monitor = Monitor::start(&host, &Selection::All, &options)?;
    let saver = Saver::start(Archive::open(&args.dir, args.keep, &hostname)?, &host)?;
    let mut recorder = Recorder::new(monitor, Surroundings::new(&host, signals.fd())?, hostname, &saver);
    for warning in host.take_warnings().into_iter().filter(|warning| warning.code != Code::NoWorkloads) {
        context.tell(format_args!("note: {}", warning.message()));
    }
    context.tell(format_args!("recording to {}", args.dir.display()));
    // Without systemd there is nobody to tell.
    let _ = sd_notify::notify(&[sd_notify::NotifyState::Ready]);

    // The journal keeps what the folder could not take.
    let mut unsaved = 0;
    let mut print_unsaved = |context: &mut Context, reports: Vec<String>| {
        unsaved += reports.len();
        context.print_warnings();
        reports.iter().for_each(|report| _ = context.out.write_all(report.as_bytes()));
    };
    let mut ending = Ok(());
    while !signals.stopped() && ending.is_ok() {
        ending = recorder.step();
        print_unsaved(context, saver.take_overflow());
    }
    recorder.finish();
    print_unsaved(context, saver.finish());
    ending?;
    if unsaved > 0 {
        let cause =
            format!("{unsaved} reports could not be saved in {}, and went to standard output", args.dir.display());
        return Err(Error::new(ErrorKind::Io, cause)
            .with_fix("put those lines in a file, for `cgperf report FILE`")
            .into());
    }
    Ok(ExitCode::SUCCESS)
}
