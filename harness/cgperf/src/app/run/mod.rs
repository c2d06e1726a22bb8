//! `cgperf run`: a command's report on standard error, and otherwise as if the command had been run alone.
//!
//! `runner` runs it once, `measurement` makes the report, and `interim` says when one is due before the end.

mod interim;
mod measurement;
pub(super) mod runner;

use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode, ExitStatus};
use std::time::{Duration, Instant};

use super::options::Counted;
use super::output::{self, Format};
use super::report_file::ReportFile;
use super::{Context, Outcome, complaint};
use crate::error::Error;
use crate::launch;
use crate::report::{Exit, Report};
use crate::text::shell_word;
use runner::{Failure, Run, Runner};

/// An interim report is not shown so soon after another. Slurm may take this long to enforce a time limit.
const INTERIM_SPACING: Duration = Duration::from_secs(60);

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Run it this many times, or until it fails
    #[arg(short, long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    repeat: u32,
    /// Append each run's report to this file, as a line of JSON
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    counted: Counted,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// The file of `-o`. It is not worth the job, so trouble with it changes neither what runs nor the exit status.
enum Saving {
    NotAsked,
    To(ReportFile),
    Failed,
}

impl Saving {
    fn save(&mut self, report: &Report, context: &mut Context) {
        if let Self::To(file) = self
            && let Err(error) = file.append(report)
        {
            context.tell(complaint(&error));
            *self = Self::Failed;
        }
        if matches!(self, Self::Failed) {
            context.tell(format_args!("not saved: {}", output::json(report, &[]).trim_end()));
        }
    }
}

pub(super) fn run(args: Args, context: &mut Context) -> Outcome {
    let (program, arguments) = args.command.split_first().expect("clap requires a command");
    let words: Vec<String> = args.command.iter().map(|word| shell_word(&word.to_string_lossy())).collect();
    let mut saving = match args.output.as_deref().map(ReportFile::open) {
        None => Saving::NotAsked,
        Some(Ok(file)) => Saving::To(file),
        Some(Err(error)) => {
            context.tell(complaint(&error));
            Saving::Failed
        }
    };
    let mut runner = Runner::new(&context.host, args.counted.options()?)?;
    let (mut reports, mut interim_shown) = (Vec::<Report>::new(), None::<Instant>);
    for number in 1..=args.repeat {
        let on_interim = &mut |report: &Report| {
            if let Saving::To(file) = &mut saving {
                // The final report tells of any trouble.
                let _ = file.append_interim(report);
            }
            // Signals are not passed on while this process waits for a reader.
            if interim_shown.is_none_or(|shown| shown.elapsed() > INTERIM_SPACING) && context.errors.has_room() {
                context.tell(render(std::slice::from_ref(report), context.format).trim_end());
                interim_shown = Some(Instant::now());
            }
        };
        let mut command = Command::new(program);
        let (command, name) = (command.args(arguments), &words.join(" "));
        let report = match runner.perform(&mut Run { command, name, is_last: number == args.repeat, on_interim }) {
            Ok(report) => report,
            Err(Failure::Other(error)) => return Err(error.into()),
            Err(Failure::NoProgram(error)) => return Ok(refuse(&words[0], error, context)),
        };
        saving.save(&report, context);
        let is_last = report.has_failed() || runner.is_told_to_stop();
        reports.push(report);
        if is_last {
            break;
        }
    }
    // The signal that ended the command may reach this process only now.
    let _signals = context.catch_signals();
    drop(runner);

    context.print_warnings();
    context.tell(render(&reports, context.format).trim_end());
    let exit = reports.last().and_then(|report| report.exit).expect("each run has ended");
    Ok(launch::end_like(status_of(exit)))
}

fn render(reports: &[Report], format: Format) -> String {
    match format {
        Format::Table => output::report::runs(reports),
        format => output::report::render(reports, format, &[]),
    }
}

/// With a shell's statuses for a program that is missing, or cannot be run.
pub(super) fn refuse(program: &str, error: io::Error, context: &mut Context) -> ExitCode {
    let status = if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 };
    context.tell(complaint(&Error::cannot_run(program, error)));
    ExitCode::from(status)
}

fn status_of(exit: Exit) -> ExitStatus {
    ExitStatus::from_raw(exit.signal.unwrap_or(exit.code.unwrap_or(1) << 8))
}
