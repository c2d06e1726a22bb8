//! `cgperf capture`.

mod save;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use super::options::{How, What, duration};
use super::signals::Signals;
use super::{Context, Outcome, stat};
use crate::app::output::table::csv_line;
use crate::app::output::{self, Format};
use crate::counter::recording::MAX_BYTES;
use crate::error::Error;
use crate::host::RECORDING;
use crate::monitor::Monitor;
use crate::text::printable;
use save::Capture;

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
    Capture::check_free(&args.dir)?;
    let mut options = args.how.options()?;
    options.record = true;
    let signals = Signals::catch()?;
    // Counters open first, so that a refusal leaves no folder behind.
    let monitor =
        args.what.selection().map(|selection| Monitor::start(&context.host, &selection, &options)).transpose()?;
    if monitor.as_ref().is_some_and(Monitor::is_replay) {
        return Err(Error::unsupported("a recording cannot be recorded again")
            .with_fix("copy its folder, or leave out --root and CGPERF_ROOT")
            .into());
    }
    let start = Instant::now();
    let mut capture = Capture::save(&context.host, &args.dir)?;
    let mut intervals = 0;
    if let Some(mut monitor) = monitor {
        let (mut file, mut bytes) = (capture.create(Path::new(RECORDING))?, 0);
        let record = |monitor: &mut Monitor| {
            let goes_on = monitor.sweep().is_some();
            let tape = monitor.tape().expect("a live monitor records when asked to");
            bytes += tape.len();
            if bytes > MAX_BYTES {
                context.host.advise(format!(
                    "the recording stops here, at its limit of {} MiB; use a longer -I",
                    MAX_BYTES >> 20
                ));
                return Ok(false);
            }
            tape.drain_into(&mut file).map_err(|error| Error::file("write into", &args.dir, error))?;
            intervals += usize::from(goes_on);
            context.print_advice();
            Ok(goes_on)
        };
        stat::count(
            &mut monitor,
            &signals,
            start,
            Some(args.duration),
            Some(args.interval),
            &mut || signals.stopped(),
            record,
        )?;
    }
    let (dir, files) = (args.dir.to_string_lossy(), capture.files());
    context.print(&match context.format {
        Format::Json => output::json(serde_json::json!({"dir": dir, "files": files, "intervals": intervals})),
        Format::Csv => {
            csv_line(["dir", "files", "intervals"])
                + &csv_line([dir.into_owned(), files.to_string(), intervals.to_string()])
        }
        Format::Table => format!("Saved to {} (files: {files}, recorded intervals: {intervals})\n", printable(&dir)),
    })?;
    Ok(ExitCode::SUCCESS)
}
