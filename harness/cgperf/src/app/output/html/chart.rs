//! A report's timelines, with a line for each host. Only the lines are SVG, so the labels keep their size on a phone.

use std::fmt::Write;

use maud::{Markup, html};

use crate::app::output::jobs::shown_hosts;
use crate::app::output::time::length;
use crate::report::Report;
use crate::report::timeline::Timeline;
use crate::text::{printable, size};

/// The plot's own units, in both directions.
const EXTENT: f64 = 1000.0;

struct Chart {
    title: &'static str,
    values: fn(&Timeline) -> Vec<Option<f64>>,
    /// What one host may use.
    limit: fn(&Report) -> Option<f64>,
    format: fn(f64) -> String,
    /// Whether a value is a sample, which holds until the next, and not a mean over its step.
    is_sampled: bool,
}

const CHARTS: [Chart; 3] = [
    Chart {
        title: "CPUs in use",
        values: |timeline| timeline.cpus.clone(),
        limit: |report| {
            let most = report.per_host.iter().filter_map(|host| host.cpus_allocated).reduce(f64::max);
            most.or(report.cpu.allocated).filter(|_| report.cpu.is_reserved)
        },
        format: |cpus| format!("{cpus:.1}"),
        is_sampled: false,
    },
    Chart {
        title: "Memory, with its page cache",
        values: |timeline| timeline.memory_bytes.iter().map(|bytes| bytes.map(|bytes| bytes as f64)).collect(),
        limit: |report| report.memory.limit_bytes.map(|bytes| bytes as f64),
        format: |bytes| size(bytes as u64),
        is_sampled: true,
    },
    Chart {
        title: "Cycles per instruction",
        values: |timeline| timeline.cpi.clone(),
        limit: |_| None,
        format: |cpi| format!("{cpi:.2}"),
        is_sampled: false,
    },
];

pub(super) fn timelines(report: &Report) -> Markup {
    let mut hosts: Vec<&str> = shown_hosts(report).into_iter().map(|host| host.host.as_str()).collect();
    if hosts.is_empty() {
        hosts.extend(report.hosts.first().map(String::as_str));
    }
    let colour = |timeline: &Timeline| hosts.iter().position(|host| Some(*host) == timeline.host.as_deref());
    let lines: Vec<_> = report.timelines.iter().filter_map(|timeline| Some((colour(timeline)?, timeline))).collect();
    html! {
        @if lines.is_empty() {
            p { "None: only " code { "cgperf record" } " saves one." }
        } @else if hosts.len() > 1 {
            ul.legend {
                @for (colour, host) in hosts.iter().enumerate() { li class={ "host" (colour) } { (printable(host)) } }
            }
            @if hosts.len() < report.per_host.len() { p { "These are the busiest and the idlest hosts." } }
        }
        @for chart in &CHARTS { (figure(chart, report, &lines)) }
    }
}

fn figure(chart: &Chart, report: &Report, lines: &[(usize, &Timeline)]) -> Markup {
    let highest = lines.iter().flat_map(|(_, timeline)| (chart.values)(timeline)).flatten().reduce(f64::max);
    let Some(highest) = highest else { return html! {} };
    let limit = (chart.limit)(report);
    let top = Some(highest.max(limit.unwrap_or(0.0))).filter(|&top| top > 0.0).unwrap_or(1.0);
    let description = format!("{}, up to {}", chart.title, (chart.format)(highest));
    html! {
        figure {
            figcaption {
                (chart.title)
                @if let Some(limit) = limit { ". The dashed line is a host's allowance, " ((chart.format)(limit)) "." }
            }
            div.values { @for share in [1.0, 0.5, 0.0] { span { ((chart.format)(top * share)) } } }
            svg viewBox={ "0 0 " (EXTENT) " " (EXTENT) } preserveAspectRatio="none" role="img" aria-label=(description) {
                path.grid d={ "M0 " (EXTENT / 2.0) "H" (EXTENT) } {}
                @if let Some(limit) = limit { path.limit d=(format!("M0 {:.0}H{EXTENT}", height(limit, top))) {} }
                @for (colour, timeline) in lines { path class={ "host" (colour) } d=(path(chart, report, timeline, top)) {} }
            }
            div.times { @for share in [0.0, 0.5, 1.0] { span { (length(report.elapsed_s * share)) } } }
        }
    }
}

fn height(value: f64, top: f64) -> f64 {
    EXTENT * (1.0 - value / top).clamp(0.0, 1.0)
}

/// A level for each step, and a gap where a value is unknown.
fn path(chart: &Chart, report: &Report, timeline: &Timeline, top: f64) -> String {
    let offset_s = timeline.started - report.started.unwrap_or(timeline.started);
    let across = |time_s: f64| EXTENT * ((offset_s + time_s) / report.elapsed_s.max(1e-3)).clamp(0.0, 1.0);
    let (mut path, mut start_s, mut last) = (String::new(), 0.0, None);
    for (value, &end_s) in (chart.values)(timeline).into_iter().zip(&timeline.end_s) {
        let value = value.or(last.filter(|_| chart.is_sampled));
        if let Some(value) = value {
            let pen = if last.is_some() { 'L' } else { 'M' };
            let _ = write!(path, "{pen}{:.1} {:.0}H{:.1}", across(start_s), height(value, top), across(end_s));
        }
        (start_s, last) = (end_s, value);
    }
    path
}
