//! Arguments that several commands share.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{OsStringValueParser, TypedValueParser};
use jiff::civil::{Date, Time};
use jiff::tz::TimeZone;
use jiff::{Timestamp, Zoned};

use crate::error::Result;
use crate::host::unix_time_s;
use crate::measure::metric;
use crate::monitor::{Backend, Options};
use crate::workload::selection::Selection;
use crate::workload::target::Target;

const MOMENTS: &str =
    "today, yesterday, a date such as 2026-03-01, a time such as 2026-03-01T14:00, or an age such as 7d";
const MAX_DURATION: Duration = Duration::from_secs(10 * 365 * 24 * 60 * 60);

/// What to count.
#[derive(Debug, clap::Args)]
#[group(id = "selection", multiple = false)]
pub(super) struct What {
    /// instance://NAME, pod:NAMESPACE/NAME, container:ID, job:N, pid:N or a cgroup path
    #[arg(value_name = "TARGET")]
    targets: Vec<Target>,
    /// Every workload, as they come and go; a pod is listed by its containers
    #[arg(long)]
    all: bool,
    /// Each direct child of this cgroup, as they come and go
    #[arg(long, value_name = "CGROUP")]
    under: Option<Target>,
}

impl What {
    /// `None` if nothing was named.
    pub(super) fn selection(self) -> Option<Selection> {
        let targets = (!self.targets.is_empty()).then_some(Selection::Targets(self.targets));
        targets.or(self.under.map(Selection::Under)).or(self.all.then_some(Selection::All))
    }
}

/// The events to count.
#[derive(Debug, clap::Args)]
pub(super) struct Counted {
    /// Events by perf's names, with {a,b} groups, :u and :k [default: cycles,instructions]
    #[arg(short, long, alias = "event")]
    events: Vec<String>,
    /// Also count what these metrics need: cpi, topdown, cache, branch, tlb, frequency
    #[arg(short = 'M', long, value_delimiter = ',')]
    metrics: Vec<String>,
}

/// How to count workloads.
#[derive(Debug, clap::Args)]
pub(super) struct How {
    #[command(flatten)]
    counted: Counted,
    /// How cgroups are counted
    #[arg(long, value_enum, default_value_t, hide_possible_values = true, value_name = "auto|perf|bpf")]
    backend: Backend,
}

impl How {
    pub(super) fn options(&self) -> Result<Options> {
        Ok(self.counted.options()?.backend(self.backend))
    }
}

impl Counted {
    pub(super) fn options(&self) -> Result<Options> {
        let mut options = Options::default();
        options.request.topics = self.metrics.iter().map(|name| metric::topic(name)).collect::<Result<_>>()?;
        Ok(if self.events.is_empty() { options } else { options.events(self.events.join(",").parse()?) })
    }
}

/// Parses `100ms`, `1.5s` or `2m`. A bare number is refused: perf would take it for milliseconds and sleep for seconds.
pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err("M could be minutes or months; write m or months".to_owned());
    }
    let text = if text.starts_with('.') { &format!("0{text}") } else { text };
    let parsed =
        humantime::parse_duration(text).map_err(|_| "expected a number and a unit, such as 100ms, 1.5s or 2m")?;
    (Duration::from_millis(1)..=MAX_DURATION)
        .contains(&parsed)
        .then_some(parsed)
        .ok_or_else(|| "expected between 1ms and 10 years".to_owned())
}

/// Parses a day, a local time, or how long ago, into seconds of Unix time. A day stands for its start.
pub(super) fn moment(text: &str) -> Result<f64, String> {
    moment_by(text, Time::midnight())
}

/// The same, where a day stands for its end.
pub(super) fn last_moment(text: &str) -> Result<f64, String> {
    moment_by(text, Time::MAX)
}

fn moment_by(text: &str, time_of_day: Time) -> Result<f64, String> {
    let today = Zoned::now().date();
    let local = match text {
        "today" => Ok(today.to_datetime(time_of_day)),
        "yesterday" => today.yesterday().map(|day| day.to_datetime(time_of_day)),
        _ if text.contains(':') => text.parse(),
        _ if text.contains('-') => text.parse().map(|day: Date| day.to_datetime(time_of_day)),
        _ => {
            return duration(text)
                .map(|ago| unix_time_s() - ago.as_secs_f64())
                .map_err(|_| format!("expected {MOMENTS}"));
        }
    };
    let time = text.parse::<Timestamp>().or_else(|_| Ok(local?.to_zoned(TimeZone::system())?.timestamp()));
    time.map(|time| time.as_duration().as_secs_f64()).map_err(|why: jiff::Error| format!("expected {MOMENTS} ({why})"))
}

/// A path that may be empty, as a variable can be.
pub(super) fn any_path() -> impl TypedValueParser<Value = PathBuf> {
    OsStringValueParser::new().map(|text: OsString| PathBuf::from(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations() {
        assert_eq!([".5s", "1m", "1.5s"].map(|text| duration(text).unwrap().as_millis()), [500, 60_000, 1500]);
        for text in ["1M", "1h 30M", "5", "0s", ".s"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }
}
