//! The figures of a report, and the columns that each table and CSV has of them.

use super::column::{Column, Style, Value};
use super::report::{SLOTS, title};
use crate::report::{HostSummary, Report};

type ReportColumn = Column<Report>;

const LONGEST_NAME: usize = 20;

const WORKLOAD: ReportColumn = Column::for_people("WORKLOAD", Style::Text, |report| title(report).into());
const USER: ReportColumn = Column::new("user", "USER", Style::Text, |report| report.user.as_deref().into());
const STARTED: ReportColumn = Column::new("started", "STARTED", Style::Date, |report| report.started.into());
const ELAPSED: ReportColumn = Column::new("elapsed_s", "TIME", Style::Clock, |report| report.elapsed_s.into());
const USED: ReportColumn = Column::new("cpus_used", "CPUS", Style::Decimals(2), |report| report.cpu.used.into());
const ALLOCATED: ReportColumn =
    Column::new("cpus_allocated", "OF", Style::Decimals(2), |report| report.cpu.allocated.into());
const WASTED: ReportColumn =
    Column::new("wasted_cpu_s", "IDLE CPU TIME", Style::Clock, |report| report.wasted_s().into());
const CPI: ReportColumn = Column::new("cpi", "CPI", Style::Decimals(2), |report| report.cpi.into());
const CPU_WAIT: ReportColumn =
    Column::new("waited_cpu", "CPU WAIT", Style::Percent(0), |report| report.waited.cpu.into());
const MEMORY_WAIT: ReportColumn =
    Column::new("waited_memory", "MEM WAIT", Style::Percent(0), |report| report.waited.memory.into());
const IO_WAIT: ReportColumn = Column::new("waited_io", "IO WAIT", Style::Percent(0), |report| report.waited.io.into());
const FINDINGS: ReportColumn =
    Column::for_people("FINDINGS", Style::Text, |report| findings(finding_ids(report), report.complete));

/// For `explain --all`.
pub(super) const OVERVIEW: [ReportColumn; 9] = [
    WORKLOAD,
    USED,
    ALLOCATED,
    CPI,
    CPU_WAIT,
    MEMORY_WAIT,
    IO_WAIT,
    Column::for_people("UNCHECKED", Style::Count, |report| (report.unchecked.len() as u64).into()),
    FINDINGS,
];

/// For `report --from`.
pub(super) const LIST: [ReportColumn; 9] = [
    WORKLOAD,
    Column::for_people("NAME", Style::Text, |report| report.name.as_deref().map(shortened).into()),
    USER,
    STARTED,
    ELAPSED,
    USED,
    Column::for_people("OF", Style::Short, |report| report.cpu.allocated.filter(|_| report.cpu.is_reserved).into()),
    WASTED,
    FINDINGS,
];

pub(super) const HOSTS: [Column<HostSummary>; 6] = [
    Column::for_people("HOST", Style::Text, |host| host.host.as_str().into()),
    Column::for_people("CPUS", Style::Decimals(2), |host| host.cpus_used.into()),
    Column::for_people("OF", Style::Short, |host| host.cpus_allocated.into()),
    Column::for_people("CPI", Style::Decimals(3), |host| host.cpi.into()),
    Column::for_people("PEAK", Style::Bytes, |host| host.peak_bytes.into()),
    Column::for_people("FINDINGS", Style::Text, |host| findings(host.findings.join(" "), host.complete)),
];

/// Columns are only ever added at the end.
pub(super) fn csv() -> Vec<ReportColumn> {
    let column = ReportColumn::for_programs;
    let mut columns = vec![
        column("kind", |report| report.kind.as_deref().into()),
        column("id", |report| report.id.as_deref().into()),
        column("name", |report| report.name.as_deref().into()),
        column("cgroup", |report| report.cgroup.as_deref().into()),
        column("hosts", |report| report.hosts.join(" ").into()),
        STARTED,
        ELAPSED,
        column("exit_code", |report| report.exit.and_then(|exit| exit.code).map(f64::from).into()),
        column("exit_signal", |report| report.exit.and_then(|exit| exit.signal).map(f64::from).into()),
        column("complete", |report| report.complete.into()),
        USED,
        ALLOCATED,
        column("user_s", |report| report.cpu.user_s.into()),
        column("system_s", |report| report.cpu.system_s.into()),
        column("throttled_s", |report| report.cpu.throttled_s.into()),
        column("peak_bytes", |report| report.memory.peak_bytes.into()),
        column("limit_bytes", |report| report.memory.limit_bytes.into()),
        column("oom_kills", |report| report.memory.oom_kills.into()),
        column("huge_share", |report| report.memory.huge_share.into()),
        CPU_WAIT,
        MEMORY_WAIT,
        IO_WAIT,
        CPI,
        column("findings", |report| finding_ids(report).into()),
        column("unchecked", |report| Vec::from_iter(report.unchecked.iter().map(|rule| &*rule.id)).join(" ").into()),
    ];
    fn share(report: &Report, index: usize) -> Value<'_> {
        report.metrics.get(SLOTS[index].0).copied().flatten().into()
    }
    columns.extend((0..SLOTS.len()).map(|index| Column::element(SLOTS[index].0, "", Style::Text, share, index)));
    columns.extend([USER, WASTED, column("imbalance", |report| report.imbalance.into())]);
    columns
}

fn finding_ids(report: &Report) -> String {
    report.findings.iter().map(|finding| finding.id.as_str()).collect::<Vec<_>>().join(" ")
}

fn findings(ids: String, complete: Option<bool>) -> Value<'static> {
    let ids = if ids.is_empty() { "none".to_owned() } else { ids };
    if complete == Some(false) { ids + " (incomplete)" } else { ids }.into()
}

fn shortened(name: &str) -> String {
    name.char_indices().nth(LONGEST_NAME).map_or_else(|| name.to_owned(), |(end, _)| format!("{}…", &name[..end]))
}
