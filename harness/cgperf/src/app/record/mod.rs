//! `cgperf record`.
//!
//! One thread runs the loop: `recorder` adds its rows up, and `recorded` says when and where each report goes. Another, `saver`,
//! writes, so that a slow file server never makes the first miss a cgroup's end.

mod recorded;
mod recorder;
mod saver;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use super::archive::NOTICE;
use super::archive::retention::Retention;
use super::archive::write::Archive;
use super::options::{How, duration};
use super::{Context, Outcome};
use crate::error::{Error, ErrorKind};
use crate::host::Host;
use crate::monitor::{Monitor, Sampling};
use crate::note::Code;
use crate::observe::live::Pace;
use crate::workload::selection::Selection;
use recorder::Recorder;
use saver::Saver;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The directory for the reports, which many hosts may share
    dir: PathBuf,
    /// Change how long the directory keeps reports, for all its recorders [default: as it is; 90d for a new one]
    #[arg(long, value_parser = keep, value_name = "TIME")]
    keep: Option<Keep>,
    #[command(flatten)]
    how: How,
}

/// An empty `--keep`, as the systemd unit gives by default, changes nothing.
#[derive(Debug, Clone, Copy)]
struct Keep(Option<Retention>);

fn keep(text: &str) -> Result<Keep, String> {
    if text.is_empty() {
        return Ok(Keep(None));
    }
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit.eq_ignore_ascii_case("m")) {
        return Err("m could be minutes or months; write 6months or 180d, or 6min".to_owned());
    }
    let time = duration(text).map_err(|_| "expected a number and a unit, such as 90d, up to 10years")?;
    Ok(Keep(Some(Retention::of(time))))
}

/// Sets the directory's retention if one is asked for or it is new, and says in a clause what it is.
fn settle_retention(archive: &mut Archive, asked: Option<Retention>, host: &Host) -> String {
    let before = archive.retention();
    let settled = match asked {
        Some(retention) => archive.set_retention(retention),
        None => archive.set_default_retention(),
    };
    if let Err(error) = settled {
        host.warn(Code::NotSaved, format_args!("{}, so other recorders do not know the retention", error.cause()));
    }
    match (asked.or_else(|| archive.retention()), before) {
        (Some(now), Some(before)) if now != before => format!("reports are now kept for {now}, no longer for {before}"),
        (Some(now), _) => format!("reports are kept for {now}"),
        (None, _) => {
            format!("no report is removed, since no {NOTICE} of its owner's states a retention; set one with --keep")
        }
    }
}

pub(super) fn run(args: Args, context: &mut Context) -> Outcome {
    crate::heap::use_small_pages();
    let mut options = args.how.options()?;
    (options.whole_lives, options.statistics) = (true, Some(Sampling::All(Pace::Sparing)));
    let (host, signals) = (context.host.clone(), context.catch_signals()?);
    let hostname = host.hostname().ok_or_else(|| Error::not_found("this host has no name").with_fix("mount /proc"))?;
    let monitor = Monitor::start(&host, &Selection::All, &options)?;
    let mut archive = Archive::open(&args.dir, &hostname)?;
    let retention = settle_retention(&mut archive, args.keep.and_then(|keep| keep.0), &host);
    let saver = Saver::start(archive, &host)?;
    let mut recorder = Recorder::new(monitor, hostname, &saver);
    for warning in host.take_warnings().into_iter().filter(|warning| warning.code != Code::NoWorkloads) {
        context.tell(format_args!("note: {}", warning.message()));
    }
    context.tell(format_args!("recording to {}, where {retention}", args.dir.display()));
    // Without systemd there is nobody to tell.
    let _ = sd_notify::notify(&[sd_notify::NotifyState::Ready]);

    // The journal keeps what the directory could not take.
    let mut unsaved = 0;
    let mut print_unsaved = |context: &mut Context, reports: Vec<String>| {
        unsaved += reports.len();
        context.print_warnings();
        reports.iter().for_each(|report| _ = context.out.write_all(report.as_bytes()));
    };
    let mut ending = Ok(());
    while !signals.stopped() && ending.is_ok() {
        ending = recorder.step(signals.fd());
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_retention_in_m_is_refused() {
        for text in ["6m", "6M", "6 m", "1y 6m", "6", "0d"] {
            assert!(keep(text).is_err(), "{text}");
        }
        let days = ["6months", "36h", "1d", "6min"].map(|text| keep(text).unwrap().0.unwrap().to_string());
        assert_eq!(days, ["182.64 days", "1.5 days", "1 day", "0.00417 days"]);
    }
}
