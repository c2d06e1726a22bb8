//! Tables of saved reports: a list of them, and the hosts of one.

use super::report::percent;
use super::{column, report_columns};
use crate::report::{HostSummary, Report};
use crate::text::or_unknown;

/// Of a larger job, half this many hosts are shown from each end.
pub(super) const SHOWN_HOSTS: usize = 8;

pub(crate) fn list(reports: &[Report]) -> String {
    column::table(&report_columns::LIST, reports)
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

/// Nothing for a report of one host.
pub(super) fn hosts(report: &Report) -> String {
    if report.per_host.is_empty() {
        return String::new();
    }
    let table = column::table(&report_columns::HOSTS, shown_hosts(report));
    let more = match report.per_host.len() {
        count if count > SHOWN_HOSTS => format!("These are the busiest and the idlest of {count} hosts.\n"),
        _ => String::new(),
    };
    format!("{:<13}{}\n\n{table}{more}", "Imbalance", or_unknown(report.imbalance, percent))
}
