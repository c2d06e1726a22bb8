//! `cgperf stat`.

use std::collections::HashSet;
use std::ffi::OsString;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use super::options::{How, What, duration};
use super::output::Format;
use super::signals::{Signals, Ticker};
use super::stat_command::{Prepared, Running};
use super::{Context, Outcome, Stop};
use crate::app::output::stat::StatWriter;
use crate::measure::{Source, Sweep};
use crate::monitor::{Monitor, Wake};
use crate::note::{Code, Note};
use crate::text::printable;

/// More rows than this may not fit in a pipe of the usual size.
const MANY_ROWS: usize = 100;

#[derive(Debug, clap::Args)]
#[command(mut_group("selection", |group| group.required(true)))]
pub(super) struct Args {
    #[command(flatten)]
    what: What,
    #[command(flatten)]
    how: How,
    /// Count for this long, such as 10s [default: until Ctrl-C or the targets end]
    #[arg(short, long, value_parser = duration, value_name = "TIME")]
    duration: Option<Duration>,
    /// Print the counts of each interval of this length, such as 100ms
    #[arg(short = 'I', long, value_parser = duration, value_name = "TIME")]
    interval: Option<Duration>,
    /// Count for as long as this runs. It is not itself a target
    #[arg(last = true, conflicts_with = "duration")]
    command: Vec<OsString>,
}

pub(super) fn run(args: Args, context: &mut Context) -> Outcome {
    let selection = args.what.selection().expect("clap requires a selection");
    let mut options = args.how.options()?;
    options.replay_whole = args.interval.is_none();
    options.await_restarts = args.interval.is_some();
    let signals = context.catch_signals()?;
    let command = args.command.split_first().filter(|_| !context.host.has_recording());
    let command = command.map(|(program, arguments)| Prepared::new(program, arguments, context.format)).transpose()?;
    let mut monitor = Monitor::start(&context.host, &selection, &options)?;
    let start = Instant::now();
    let mut writer =
        StatWriter::new(context.format, monitor.layout(), context.host.hostname(), args.interval.is_some());
    let mut explained = HashSet::new();
    let mut report = |monitor: &mut Monitor, context: &mut Context| {
        let Some(sweep) = monitor.sweep() else { return Ok(false) };
        context.print_warnings();
        let warnings = if sweep.rows.is_empty() { Vec::new() } else { context.take_warnings() };
        if sweep.rows.len() > MANY_ROWS {
            context.out.enlarge_pipe();
        }
        writer.write(sweep, &warnings, &mut context.out)?;
        if context.format != Format::Json {
            explained.extend(warnings.iter().map(Note::code));
            explain_notes(sweep, &mut explained, context);
        }
        Ok::<_, Stop>(true)
    };

    // A recording has its own intervals, and nothing in it need be waited for.
    if monitor.source() == Some(Source::Replay) {
        if !args.command.is_empty() {
            context.host.warn(Code::CommandNotRun, "the command is not run, since a recording has its own length");
        }
        while !signals.stopped() && report(&mut monitor, context)? {}
        return Ok(ExitCode::SUCCESS);
    }
    if args.duration.is_none() && args.interval.is_none() && args.command.is_empty() {
        context.host.warn(Code::NoDuration, "counting until Ctrl-C; -d 10s sets a length");
    }
    context.print_warnings();
    let mut command = match command.map(|command| command.start(&signals, context)).transpose()?.transpose() {
        Ok(command) => command,
        Err(status) => return Ok(status),
    };
    let mut should_stop = || signals.stopped() || command.as_mut().is_some_and(Running::has_ended);
    count(&mut monitor, &signals, start, args.duration, args.interval, &mut should_stop, |monitor| {
        report(monitor, context)
    })?;
    drop(monitor);
    context.print_warnings();
    Ok(command.map_or(ExitCode::SUCCESS, Running::finish))
}

/// A table and CSV have room only for a note's code. Its message is told once, with the first row that has it.
fn explain_notes(sweep: Sweep<'_>, explained: &mut HashSet<&'static str>, context: &mut Context) {
    for row in sweep.rows {
        for note in row.measurement().own_notes().iter().filter(|note| explained.insert(note.code())) {
            let title = row.subject.title();
            context.tell(format_args!("note: {}: {}: {}", printable(&title), note.code(), note.message()));
        }
    }
}

/// Calls `report` at the end of each interval and of the run, until it returns false.
pub(super) fn count(
    monitor: &mut Monitor,
    signals: &Signals,
    start: Instant,
    length: Option<Duration>,
    interval: Option<Duration>,
    should_stop: &mut dyn FnMut() -> bool,
    mut report: impl FnMut(&mut Monitor) -> Result<bool, Stop>,
) -> Result<(), Stop> {
    let end = length.map(|length| start + length);
    let mut ticker = interval.map(|interval| Ticker::new(start, interval));
    loop {
        let deadline = [end, ticker.as_ref().map(|ticker| ticker.next)].into_iter().flatten().min();
        let wake = monitor.wait(deadline, signals.fd())?;
        if wake == Wake::Interrupt && !should_stop() {
            continue;
        }
        let is_last = wake != Wake::Deadline || end.is_some_and(|end| Instant::now() >= end);
        if !report(monitor)? || is_last {
            return Ok(());
        }
        if let (Some(ticker), Some(interval)) = (&mut ticker, interval) {
            ticker.advance(interval);
        }
    }
}
