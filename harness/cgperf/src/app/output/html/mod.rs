//! Reports as one web page that needs nothing else, and so can be sent by mail.
//!
//! The template escapes every value, and the page has no script and may load nothing.

mod chart;

use maud::{Markup, PreEscaped, html};

use super::jobs::hosts_by_load;
use super::report::{count_lines, evidence, gauges, percent, remarks, title_and_course};
use super::report_columns::HOSTS;
use crate::note::Note;
use crate::report::{Finding, Report};
use crate::text::{UNKNOWN, or_unknown, printable};

pub(crate) const START: &str = "<!DOCTYPE html>";

/// `warnings` head the page, since its reader never sees standard error.
pub(crate) fn page(reports: &[Report], warnings: &[Note]) -> String {
    let title = match reports {
        [report] => title_and_course(report).0,
        _ => format!("{} reports", reports.len()),
    };
    let page = html! {
        (PreEscaped(START))
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (printable(&title)) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                main {
                    @for warning in warnings { p.incomplete { "Note: " (warning.message()) "." } }
                    @for report in reports { (article(report)) }
                }
                footer { "Made by cgperf " (env!("CARGO_PKG_VERSION")) ". A dash is a figure that is unknown." }
            }
        }
    };
    page.into_string()
}

fn article(report: &Report) -> Markup {
    let (title, course) = title_and_course(report);
    let remarks = remarks(report);
    html! {
        article {
            h1 { (printable(&title)) }
            p { (printable(&course)) }
            @if report.complete == Some(false) {
                p.incomplete { "This report is incomplete. The notes at its end say why." }
            }
            h2 { "Findings" }
            @if report.findings.is_empty() {
                p { @if report.unchecked.is_empty() { "None." } @else { "None in what could be checked." } }
            } @else {
                ol { @for each in &report.findings { (finding(each)) } }
            }
            h2 { "Use" }
            (usage(report))
            h2 { "Timeline" }
            (chart::timelines(report))
            @if !report.per_host.is_empty() { (hosts(report)) }
            @if !remarks.is_empty() {
                h2 { "Notes" }
                dl { @for (label, remark) in &remarks { dt { (label) } dd { (printable(remark)) } } }
            }
        }
    }
}

fn finding(finding: &Finding) -> Markup {
    html! {
        li {
            p { b { (printable(&finding.id)) } ": " (printable(&finding.summary)) }
            p { "Try: " (printable(&finding.advice)) }
            @for suspect in &finding.suspects {
                p { "Suspect: " (printable(suspect.name.as_deref().unwrap_or(UNKNOWN))) }
            }
            p.evidence { "Evidence: " (printable(&evidence(&finding.evidence))) }
        }
    }
}

fn usage(report: &Report) -> Markup {
    html! {
        table.usage {
            @for (label, share, figures) in gauges(report) {
                tr {
                    th scope="row" { (label) }
                    td { @if let Some(share) = share { meter value=(format!("{share:.3}")) aria-label=(label) {} } }
                    td { (figures) }
                }
            }
            @for (label, figures) in count_lines(report) {
                tr { th scope="row" { (label) } td colspan="2" { (printable(&figures)) } }
            }
        }
    }
}

fn hosts(report: &Report) -> Markup {
    html! {
        h2 { "Hosts" }
        p { "Imbalance: " (or_unknown(report.imbalance, percent)) }
        div.wide tabindex="0" {
            table.hosts {
                tr {
                    @for column in &HOSTS { th.number[column.is_number()] scope="col" { (column.heading) } }
                }
                @for host in hosts_by_load(report) {
                    tr { @for column in &HOSTS { td.number[column.is_number()] { (printable(&column.show(host))) } } }
                }
            }
        }
    }
}
