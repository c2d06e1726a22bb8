//! Tables of saved reports: a list of them, and the hosts of one.

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::report::{ids, percent, title, two_places};
use super::table::Table;
use crate::report::{HostSummary, Report};
use crate::text::{UNKNOWN, or_unknown, size};

/// Of a larger job, half this many hosts are shown from each end.
pub(super) const SHOWN_HOSTS: usize = 8;
const LONGEST_NAME: usize = 20;

pub(super) const HOST_HEADINGS: [&str; 6] = ["HOST", ">CPUS", ">OF", ">CPI", ">PEAK", "FINDINGS"];

pub(crate) fn list(reports: &[Report]) -> String {
    let mut table =
        Table::new(["WORKLOAD", "NAME", "USER", "STARTED", ">TIME", ">CPUS", ">OF", ">IDLE CPU TIME", "FINDINGS"]);
    for report in reports {
        let name = report.name.as_deref().unwrap_or(UNKNOWN);
        let cut = name.char_indices().nth(LONGEST_NAME).map(|(end, _)| format!("{}…", &name[..end]));
        table.push([
            title(report).to_owned(),
            cut.unwrap_or_else(|| name.to_owned()),
            report.user.as_deref().unwrap_or(UNKNOWN).to_owned(),
            or_unknown(report.started, |started| formatted_time(started, "%Y-%m-%d %H:%M")),
            clock_length(report.elapsed_s),
            or_unknown(report.cpu.used, two_places),
            or_unknown(report.cpu.allocated.filter(|_| report.cpu.is_reserved), cpus),
            or_unknown(report.wasted_s(), clock_length),
            findings(ids(report), report.complete),
        ]);
    }
    if reports.is_empty() { String::new() } else { table.render() }
}

fn findings(ids: String, complete: Option<bool>) -> String {
    let ids = if ids.is_empty() { "none".to_owned() } else { ids };
    if complete == Some(false) { ids + " (incomplete)" } else { ids }
}

fn cpus(count: f64) -> String {
    ((count * 100.0).round() / 100.0).to_string()
}

/// The busiest first.
pub(super) fn hosts_by_load(report: &Report) -> Vec<&HostSummary> {
    let mut hosts: Vec<&HostSummary> = report.per_host.iter().collect();
    let load = |host: &HostSummary| host.load().or(host.cpus_used).unwrap_or(-1.0);
    hosts.sort_by(|a, b| load(b).total_cmp(&load(a)));
    hosts
}

/// The busiest and the idlest.
pub(super) fn shown_hosts(report: &Report) -> Vec<&HostSummary> {
    let mut hosts = hosts_by_load(report);
    if hosts.len() > SHOWN_HOSTS {
        hosts.drain(SHOWN_HOSTS / 2..hosts.len() - SHOWN_HOSTS / 2);
    }
    hosts
}

pub(super) fn host_cells(host: &HostSummary) -> [String; 6] {
    [
        host.host.clone(),
        or_unknown(host.cpus_used, two_places),
        or_unknown(host.cpus_allocated, cpus),
        or_unknown(host.cpi, |cpi| format!("{cpi:.3}")),
        or_unknown(host.peak_bytes, size),
        findings(host.findings.join(" "), host.complete),
    ]
}

/// Nothing for a report of one host.
pub(super) fn hosts(report: &Report) -> String {
    if report.per_host.is_empty() {
        return String::new();
    }
    let mut table = Table::new(HOST_HEADINGS);
    shown_hosts(report).into_iter().for_each(|host| table.push(host_cells(host)));
    let more = match report.per_host.len() {
        count if count > SHOWN_HOSTS => format!("These are the busiest and the idlest of {count} hosts.\n"),
        _ => String::new(),
    };
    format!("{:<13}{}\n\n{}{more}", "Imbalance", or_unknown(report.imbalance, percent), table.render())
}

/// `4.2 s`, or from a minute on as a clock shows it.
pub(super) fn length(seconds: f64) -> String {
    if seconds < 59.95 { format!("{seconds:.1} s") } else { clock_length(seconds) }
}

/// As Slurm writes it: `01:02:03`, or `2-01:02:03`.
fn clock_length(seconds: f64) -> String {
    let whole = seconds.round() as u64;
    let days = if whole >= 86_400 { format!("{}-", whole / 86_400) } else { String::new() };
    format!("{days}{:02}:{:02}:{:02}", whole / 3600 % 24, whole / 60 % 60, whole % 60)
}

pub(super) fn local_time(unix_s: f64) -> String {
    formatted_time(unix_s, "%Y-%m-%d %H:%M:%S %Z")
}

fn formatted_time(unix_s: f64, format: &str) -> String {
    let time = Timestamp::from_second(unix_s as i64).ok();
    or_unknown(time, |time| time.to_zoned(TimeZone::system()).strftime(format).to_string())
}
