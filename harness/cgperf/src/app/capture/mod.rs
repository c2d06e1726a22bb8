//! `cgperf capture`.

mod save;
mod staging;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::thread::ScopedJoinHandle;
use std::time::{Duration, Instant};

use super::options::{How, What, duration};
use super::output::table::csv_line;
use super::output::{self, Format};
use super::signals::Signals;
use super::{Context, Outcome, Stop, stat};
use crate::counter::recording::MAX_BYTES;
use crate::error::{Error, Topic};
use crate::host::RECORDING;
use crate::measure::Source;
use crate::monitor::{Monitor, Sampling};
use crate::note::Code;
use crate::observe::live::Pace;
use crate::observe::stored::{self, STATISTICS};
use crate::text::printable;
use staging::Staging;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// A new or empty folder
    dir: PathBuf,
    #[command(flatten)]
    what: What,
    #[command(flatten)]
    how: How,
    /// Record for this long
    #[arg(short, long, value_parser = duration, value_name = "TIME", default_value = "5s", requires = "selection")]
    duration: Duration,
    /// Record a reading this often
    #[arg(short = 'I', long, value_parser = duration, value_name = "TIME", default_value = "1s", requires = "selection")]
    interval: Duration,
}

pub(super) fn run(args: Args, context: &mut Context) -> Outcome {
    let mut options = args.how.options()?;
    (options.record, options.await_restarts) = (true, true);
    options.statistics = Some(Sampling::All(Pace::Intensive));
    let signals = context.catch_signals()?;
    let staging = Staging::begin(&args.dir)?;
    let host = context.host.clone();
    let selection = args.what.selection();
    let monitor = selection.as_ref().map(|selection| Monitor::start(&host, selection, &options)).transpose()?;
    if monitor.as_ref().is_some_and(|monitor| monitor.source() == Some(Source::Replay)) {
        return Err(Error::unsupported("a recording cannot be recorded again")
            .about(Topic::Captures)
            .with_fix("copy its folder, or leave out --root and CGPERF_ROOT")
            .into());
    }
    // The readings, and the statistics.
    let recordings = 2 * usize::from(monitor.is_some());
    // Saving a large host takes seconds, which must not hold up the readings.
    let (saved, recorded) = std::thread::scope(|scope| {
        let saving = scope.spawn(|| save::save(&host, &staging));
        let recorded = match monitor {
            Some(monitor) => record(monitor, &staging, args.duration, args.interval, &signals, context),
            None => Ok(0),
        };
        (join(saving), recorded)
    });
    let (files, intervals) = (saved? + recordings, recorded?);
    staging.finish()?;

    let (dir, warnings) = (args.dir.to_string_lossy(), context.take_warnings());
    context.print(&match context.format {
        Format::Json => {
            output::json(serde_json::json!({"dir": dir, "files": files, "intervals": intervals}), &warnings)
        }
        Format::Csv => {
            csv_line(["dir", "files", "intervals"])
                + &csv_line([dir.into_owned(), files.to_string(), intervals.to_string()])
        }
        Format::Table => format!("Saved to {} (files: {files}, recorded intervals: {intervals})\n", printable(&dir)),
    })?;
    Ok(ExitCode::SUCCESS)
}

fn join<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Writes the readings and the statistics, and returns the number of intervals.
fn record(
    mut monitor: Monitor,
    staging: &Staging,
    length: Duration,
    interval: Duration,
    signals: &Signals,
    context: &mut Context,
) -> Result<usize, Stop> {
    let path = Path::new(RECORDING);
    let mut file = staging.create(path)?;
    let (mut bytes, mut intervals) = (0, 0);
    let write_interval = |monitor: &mut Monitor| {
        let goes_on = monitor.sweep().is_some();
        let lines = monitor.take_recording();
        bytes += lines.len() as u64;
        if bytes > MAX_BYTES {
            let message = format!("the recording stops here, at its limit of {} MiB; use a longer -I", MAX_BYTES >> 20);
            context.host.warn(Code::RecordingFull, message);
            return Ok(false);
        }
        file.write_all(&lines).map_err(|error| staging.cannot_write(path, error))?;
        intervals += usize::from(goes_on);
        context.print_warnings();
        Ok(goes_on)
    };
    let mut should_stop = || signals.stopped();
    stat::count(&mut monitor, signals, Instant::now(), Some(length), Some(interval), &mut should_stop, write_interval)?;
    let mut statistics = String::new();
    for (id, subject) in monitor.sampled() {
        let account = monitor.account(id);
        statistics.extend(stored::render(&subject, account.facts).filter(|_| account.why_timeless.is_none()));
    }
    staging.write(Path::new(STATISTICS), statistics.as_bytes())?;
    Ok(intervals)
}
