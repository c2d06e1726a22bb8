//! Lengths and moments of time, for people.

use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::text::or_unknown;

/// `4.2 s`, or from a minute on as a clock shows it.
pub(super) fn length(seconds: f64) -> String {
    if seconds < 59.95 { format!("{seconds:.1} s") } else { clock_length(seconds) }
}

/// As Slurm writes it: `01:02:03`, or `2-01:02:03`.
pub(super) fn clock_length(seconds: f64) -> String {
    let whole = seconds.round() as u64;
    let days = if whole >= 86_400 { format!("{}-", whole / 86_400) } else { String::new() };
    format!("{days}{:02}:{:02}:{:02}", whole / 3600 % 24, whole / 60 % 60, whole % 60)
}

pub(super) fn local_time(unix_s: f64) -> String {
    formatted_time(unix_s, "%Y-%m-%d %H:%M:%S %Z")
}

pub(super) fn formatted_time(unix_s: f64, format: &str) -> String {
    let time = Timestamp::from_second(unix_s as i64).ok();
    or_unknown(time, |time| time.to_zoned(TimeZone::system()).strftime(format).to_string())
}
