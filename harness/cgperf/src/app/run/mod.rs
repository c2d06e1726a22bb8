//! `cgperf run`: a command's report on standard error, and otherwise as if the command had been run alone.
//!
//! `runner` measures one run, `child` starts the command and passes signals on, and `cgroup` gives it a cgroup.

mod cgroup;
mod child;
pub(super) mod runner;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use super::options::Counted;
use super::output::{self, Format};
use super::{Context, Outcome, complaint};
use crate::error::{Error, Result, Topic};
use crate::report::{Exit, Report};
use crate::text::shell_word;
use runner::{Failure, Runner};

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

pub(super) fn run(args: Args, context: &mut Context) -> Outcome {
    let (program, arguments) = args.command.split_first().expect("clap requires a command");
    let words: Vec<String> = args.command.iter().map(|word| shell_word(&word.to_string_lossy())).collect();
    // The file is not worth the job, so trouble with it changes neither what runs nor the exit status.
    let mut file = args.output.as_deref().map(ReportFile::open);
    if let Some(Err(error)) = &file {
        context.tell(complaint(error));
    }
    let mut runner = Runner::new(&context.host, args.counted.options()?)?;
    let mut reports = Vec::<Report>::new();
    for _ in 0..args.repeat {
        let report = match runner.run(Command::new(program).args(arguments), &words.join(" ")) {
            Ok(report) => report,
            Err(Failure::Other(error)) => return Err(error.into()),
            Err(Failure::NoProgram(error)) => return Ok(refuse(&words[0], error, context)),
        };
        if let Some(Ok(open)) = &mut file
            && let Err(error) = open.append(&report)
        {
            context.tell(complaint(&error));
            file = Some(Err(error));
        }
        if matches!(file, Some(Err(_))) {
            context.tell(format_args!("not saved: {}", output::json(&report, &[]).trim_end()));
        }
        let is_last = report.has_failed() || runner.is_told_to_stop();
        reports.push(report);
        if is_last {
            break;
        }
    }
    drop(runner);

    let text = match context.format {
        Format::Table => output::report::runs(&reports),
        format => output::report::render(&reports, format, &[]),
    };
    context.print_warnings();
    context.tell(text.trim_end());
    let last = reports.last().expect("there is at least one run");
    Ok(last.exit.map_or(ExitCode::SUCCESS, pass_on))
}

/// With a shell's statuses for a program that is missing, or cannot be run.
fn refuse(program: &str, error: io::Error, context: &mut Context) -> ExitCode {
    let status = if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 };
    context.tell(complaint(&Error::cannot_run(program, error)));
    ExitCode::from(status)
}

fn pass_on(exit: Exit) -> ExitCode {
    // A shell leaves a loop only if its child died of Ctrl-C, and not if it exited with 130.
    if exit.signal == Some(libc::SIGINT) {
        let _ = signal_hook::low_level::raise(libc::SIGINT);
    }
    ExitCode::from(exit.code.or(exit.signal.map(|signal| 128 + signal)).unwrap_or(1) as u8)
}

/// Opened before the command runs, so that a wrong name is told at once.
struct ReportFile {
    file: File,
    path: PathBuf,
}

impl ReportFile {
    fn open(path: &Path) -> Result<Self> {
        let file = File::options().append(true).create(true).open(path);
        let file = file.map_err(|error| {
            Error::file("open", path, error).with_fix("give -o a file that you may write").about(Topic::Reports)
        })?;
        Ok(Self { file, path: path.to_owned() })
    }

    /// One write, so that several tasks can share a file.
    fn append(&mut self, report: &Report) -> Result<()> {
        let line = output::json(report, &[]);
        let line = if self.ends_within_a_line() { format!("\n{line}") } else { line };
        self.file
            .write_all(line.as_bytes())
            .map_err(|error| Error::file("write", &self.path, error).about(Topic::Reports))
    }

    fn ends_within_a_line(&self) -> bool {
        let (length, mut last) = (self.file.metadata().map_or(0, |metadata| metadata.len()), [b'\n']);
        length > 0
            && File::open(&self.path).and_then(|file| file.read_exact_at(&mut last, length - 1)).is_ok()
            && last != [b'\n']
    }
}
