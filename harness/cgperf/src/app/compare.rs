//! `cgperf compare`.

use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};

use super::archive::read::read_file;
use super::options::Counted;
use super::run::runner::{Failure, Runner};
use super::{Context, Outcome, output};
use crate::error::{Error, ErrorKind, Result, Topic};
use crate::report::{Report, compare};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Two files of reports, from `cgperf run -r N -o FILE`
    #[arg(value_names = ["A", "B"], num_args = 1..=2, required_unless_present = "run", conflicts_with_all = ["run", "repeat", "events", "metrics"])]
    files: Vec<PathBuf>,
    /// A shell command; give two. Their standard output is thrown away
    #[arg(long, value_name = "COMMAND")]
    run: Vec<String>,
    /// Run each this many times, in turn, after once to warm up
    #[arg(short, long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    repeat: u32,
    #[command(flatten)]
    counted: Counted,
}

pub(super) fn run(args: Args, context: &mut Context) -> Outcome {
    let (names, [a, b]) = match (&args.files[..], &args.run[..]) {
        ([a, b], []) => (
            [a, b].map(|file| file.display().to_string()),
            [read_file(&context.host, a)?, read_file(&context.host, b)?],
        ),
        ([], [a, b]) => {
            let mut runner = Runner::new(&context.host, args.counted.options()?)?;
            ([a.clone(), b.clone()], alternate(&mut runner, [a, b], args.repeat)?)
        }
        _ => return Err(Error::usage("compare takes two sides").with_fix("give two files, or --run twice").into()),
    };
    context.warn_of_replays(a.iter().chain(&b));
    let comparison = compare::compare(&a, &b);
    comparison.doubts.iter().for_each(|doubt| context.host.add_warning(doubt.clone()));
    let warnings = context.take_warnings();
    context.print(&output::compare::render(&comparison, &names, context.format, &warnings))?;
    Ok(ExitCode::SUCCESS)
}

/// Alternating the commands spreads a slow period of the machine over both. A signal leaves the rounds that are whole.
fn alternate(runner: &mut Runner, commands: [&String; 2], rounds: u32) -> Result<[Vec<Report>; 2]> {
    let mut sides = [Vec::new(), Vec::new()];
    for round in 0..=rounds {
        for (side, text) in commands.into_iter().enumerate() {
            let mut shell = Command::new("sh");
            shell.args(["-c", text]).stdin(Stdio::null()).stdout(Stdio::null());
            let report = runner.run(&mut shell, text).map_err(|failure| match failure {
                Failure::NoProgram(error) => Error::system("run sh", error),
                Failure::Other(error) => error,
            })?;
            if runner.is_told_to_stop() {
                sides[0].truncate(sides[1].len());
                let too_soon = Error::usage("a signal ended the runs before any counted").with_fix("give them longer");
                return if sides[1].is_empty() { Err(too_soon) } else { Ok(sides) };
            }
            if let Some(exit) = report.exit.filter(|_| report.has_failed()) {
                let cause = format!("`{text}` ended with {}", exit.describe());
                return Err(Error::new(ErrorKind::Io, cause)
                    .about(Topic::Command)
                    .with_fix("fix it, or add `|| true` if that is expected"));
            }
            // The first round warms caches up.
            sides[side].extend((round > 0).then_some(report));
        }
    }
    Ok(sides)
}
