//! The evidence page: the totals, the failures, the machines, and a row for every snippet.
//!
//! All counts come from the same rows, and add up as those of `check` do. A result that is out of date counts for
//! no machine. A recorded result is counted apart, and only where this build has none. The page has lists and no
//! tables, so that it fits a phone.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::ops::Range;

use pulldown_cmark::{Event, Tag};

use crate::book::inputs::hash_texts;
use crate::book::markdown;
use crate::book::page::Page;
use crate::book::snippet::{Form, Snippet};
use crate::report::evidence::{Run, Standing, Verdict};
use crate::report::log::counts;
use crate::report::markup::{escape, plain};
use crate::report::results::{Report, Status};
use crate::site::{Site, appearance, badge, describe, describe_recorded, inline_assets, recorded_run};

/// A paragraph that holds only this is replaced with the evidence.
pub(crate) const MARKER: &str = "{{#proof evidence}}";

pub(super) fn marker(text: &str) -> Option<Range<usize>> {
    if !text.contains(MARKER) {
        return None;
    }
    let paragraphs = markdown::events(text).filter(|(event, _)| *event == Event::Start(Tag::Paragraph));
    paragraphs.map(|(_, span)| span).find(|span| text[span.clone()].trim() == MARKER)
}

/// The id of a snippet's row. Snippets' own ids repeat wherever two pages start alike.
pub(super) fn anchor(page: &Page, snippet: &Snippet) -> String {
    let index = page.snippets.partition_point(|other| other.line < snippet.line);
    format!("result-{:.8}-{}", hash_texts(&[&page.name]), index + 1)
}

struct Row<'a> {
    page: &'a Page,
    snippet: &'a Snippet,
    /// The last snippet that readers see, at or before this one.
    visible: Option<&'a Snippet>,
    verdict: &'a Verdict<'a>,
    recorded: Option<Run<'a>>,
}

impl Row<'_> {
    fn has_failed(&self) -> bool {
        matches!(self.verdict.standing, Standing::Failed | Standing::NotReached)
            || self.recorded.is_some_and(|run| run.entry.status == Status::Failed)
    }
}

/// The evidence as Markdown.
pub(super) fn render(site: &Site<'_>, to_top: &str) -> String {
    let mut rows = Vec::new();
    for (page, verdicts) in site.book.pages.iter().zip(&site.verdicts) {
        let mut visible = None;
        for (snippet, verdict) in page.snippets.iter().zip(verdicts) {
            visible = Some(snippet).filter(|snippet| !snippet.is_hidden()).or(visible);
            let recorded = recorded_run(site, page, std::slice::from_ref(snippet), verdict);
            rows.push(Row { page, snippet, visible, verdict, recorded });
        }
    }
    let links = Links { site, to_top };
    let mut text = String::new();
    for warning in site.warnings {
        let _ = writeln!(text, "> [!WARNING]\n> {}\n", plain(warning));
    }
    text += &totals(site, &rows);
    let mut failures: Vec<_> = rows.iter().filter(|row| row.has_failed()).collect();
    failures.sort_by_key(|row| row.verdict.standing);
    text += &section("Failures", &list(failures.iter().map(|row| links.item(row, Place::Failures))));
    let runs = rows.iter().flat_map(|row| row.verdict.runs.iter().map(move |run| (row, run)));
    text += &section("Machines", &machines(runs));
    text += &section(
        "Machines of the recorded results",
        &machines(rows.iter().flat_map(|row| Some(row).zip(row.recorded.as_ref()))),
    );
    let pages = rows.chunk_by(|a, b| a.page.path == b.page.path);
    text += &section("Every snippet", &pages.map(|rows| links.page(rows)).collect::<String>());
    text + &format!("<!---->{}\n", inline_assets(include_str!("evidence.css"), include_str!("evidence.js")))
}

fn totals(site: &Site<'_>, rows: &[Row<'_>]) -> String {
    let has_report = rows.iter().any(|row| !row.verdict.runs.is_empty() || row.verdict.standing == Standing::OutOfDate);
    let recorded = recorded_tally(rows);
    let mut text = match (has_report, recorded.is_empty()) {
        (true, true) => format!("**The snippets of this build: {}.**\n\n", tally(rows)),
        (true, false) => format!(
            "**The snippets of this build: {}.**\n\nAmong those without a result here, {recorded} when last recorded.\n\n",
            tally(rows)
        ),
        (false, false) => {
            let unrecorded = rows.iter().filter(|row| row.recorded.is_none()).count();
            let rest = if unrecorded > 0 { format!(", {unrecorded} without a record") } else { String::new() };
            format!("**The results recorded with the book: {recorded}{rest}.** No snippet was run for this build.\n\n")
        }
        (false, true) => {
            "> [!WARNING]\n> This copy of the book was built without a report on its snippets, so none has a result.\n\n"
                .into()
        }
    };
    let is_outside = |row: &&Row<'_>| !site.paths.contains_key(&row.page.path);
    let outside = rows.iter().filter(is_outside).count();
    let hidden = rows.iter().filter(|row| row.snippet.is_hidden() && !is_outside(row)).count();
    if outside + hidden > 0 {
        let kinds =
            [(rows.len() - outside - hidden, "shown in the chapters"), (hidden, "hidden"), (outside, "in other files")];
        let _ = writeln!(text, "There are {} in all: {}.\n", rows.len(), counts(&kinds));
    }
    let book = site.book;
    let unchecked = [
        (book.left_out, "chapters that the settings leave out"),
        (book.ignored(), "ignored sessions"),
        (book.errors.len() + book.warnings.len(), "mistakes or warnings"),
    ];
    let unchecked = unchecked.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{what} ({count})"));
    let unchecked = Vec::from_iter(unchecked).join(", ");
    if !unchecked.is_empty() {
        let _ = writeln!(text, "Not counted: {unchecked}.\n");
    }
    text
}

/// What each machine found by itself, those with a failure first.
fn machines<'a>(runs: impl Iterator<Item = (&'a Row<'a>, &'a Run<'a>)>) -> String {
    let mut machines: BTreeMap<_, (&Report, Vec<Standing>)> = BTreeMap::new();
    for (row, run) in runs {
        let Report { label, kernel, architecture, machine, time, .. } = run.report;
        let (latest, standings) =
            machines.entry((label, kernel, architecture, machine)).or_insert((run.report, Vec::new()));
        standings.push(if row.verdict.standing == Standing::Excused { Standing::Excused } else { run.standing() });
        if *time > latest.time {
            *latest = run.report;
        }
    }
    let mut machines = Vec::from_iter(machines.into_values());
    machines.sort_by_key(|(_, standings)| !standings.contains(&Standing::Failed));
    list(machines.into_iter().map(|(latest, standings)| {
        let time = format!("{:.16}", latest.time).replace('T', " ");
        let details = escape(&format!("{}, {}, {time} UTC", latest.kernel, latest.architecture));
        format!("<li><b>{}</b>: {}<small>{details}</small></li>", escape(&latest.label), count_standings(&standings))
    }))
}

/// Where a row is listed. One that failed is listed in both places, and its badge leads to the first.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Failures,
    Page,
}

/// Writes the HTML that leads back into the chapters.
struct Links<'a> {
    site: &'a Site<'a>,
    to_top: &'a str,
}

impl Links<'_> {
    /// The rows of one page, folded under their counts.
    fn page(&self, rows: &[Row<'_>]) -> String {
        let recorded = recorded_tally(rows);
        let recorded = if recorded.is_empty() { recorded } else { format!(". Recorded: {recorded}") };
        let items = list(rows.iter().map(|row| self.item(row, Place::Page)));
        let (title, tally) = (self.title(rows[0].page), tally(rows));
        format!(
            r#"<details class="proof-page"><summary>{title}<small>{tally}{recorded}</small></summary>{items}</details>"#
        )
    }

    fn item(&self, row: &Row<'_>, place: Place) -> String {
        let Row { page, snippet, verdict, .. } = *row;
        let command = |snippet: &Snippet| format!("<code>{}</code>", escape(snippet.title()));
        let what = match (snippet.form, row.visible) {
            (Form::HiddenCheck, Some(block)) => {
                format!("Hidden check {} after {}", command(snippet), self.link(page, Some(block), command(block)))
            }
            _ if snippet.is_hidden() => format!("Hidden step {}", command(snippet)),
            _ => self.link(page, Some(snippet), command(snippet)),
        };
        let mut result = describe(verdict, "");
        let needs = &snippet.attributes.needs;
        if matches!(verdict.standing, Standing::NeverRun | Standing::NeedsRealHardware) && !needs.is_empty() {
            result += &format!(" (needs {})", needs.join(" + "));
        }
        let (class, sign, _) = appearance(verdict.standing);
        let mut html = format!(r#"<li class="proof-{class}" style="--proof-sign: '{sign}'""#);
        if row.has_failed() == (place == Place::Failures) {
            let _ = write!(html, r#" id="{}""#, anchor(page, snippet));
        }
        let _ = write!(html, r#">{what}<span class="proof-result">{}</span>"#, escape(&result));
        if let Some(run) = &row.recorded {
            let reason =
                if run.entry.status == Status::Failed { format!(": {}", run.entry.reason()) } else { String::new() };
            let _ =
                write!(html, r#"<span class="proof-recorded">{}</span>"#, escape(&(describe_recorded(run) + &reason)));
        }
        if place == Place::Failures {
            let line = escape(&page.portable_place(snippet.line));
            let chapter = self.site.paths.get(&page.path).map(|_| self.link(page, None, self.title(page)) + ", ");
            let _ = write!(html, "<small>{}{line}</small>", chapter.unwrap_or_default());
        }
        html + "</li>"
    }

    fn title(&self, page: &Page) -> String {
        escape(if self.site.paths.contains_key(&page.path) { &page.title } else { page.name.trim_start_matches("../") })
    }

    /// `html`, as a link to the page or to its snippet if the page is a chapter.
    fn link(&self, page: &Page, snippet: Option<&Snippet>, html: String) -> String {
        let Some(path) = self.site.paths.get(&page.path) else { return html };
        let fragment = snippet.map(|snippet| format!("#{}", badge::anchor(snippet))).unwrap_or_default();
        format!(r#"<a href="{}{}{fragment}">{html}</a>"#, self.to_top, escape(path))
    }
}

/// A heading over some HTML, or nothing if there is none. A blank line in a report's text would end the HTML.
fn section(heading: &str, html: &str) -> String {
    if html.is_empty() { String::new() } else { format!("## {heading}\n\n{}\n\n", html.replace('\n', " ")) }
}

fn list(items: impl Iterator<Item = String>) -> String {
    let items: String = items.collect();
    if items.is_empty() { items } else { format!(r#"<ul class="proof-rows">{items}</ul>"#) }
}

fn tally(rows: &[Row<'_>]) -> String {
    count_standings(&Vec::from_iter(rows.iter().map(|row| row.verdict.standing)))
}

fn recorded_tally(rows: &[Row<'_>]) -> String {
    count_standings(&Vec::from_iter(rows.iter().flat_map(|row| &row.recorded).map(Run::standing)))
}

/// As in the summary of a check, a snippet that was not reached counts as failed.
fn count_standings(standings: &[Standing]) -> String {
    use Standing::{Excused, Failed, NeedsRealHardware, NeverRun, NotReached, OutOfDate, Passed, Skipped};
    let count = |wanted| (standings.iter().filter(|&&standing| standing == wanted).count(), appearance(wanted).2);
    let ((failed, _), (not_reached, _)) = (count(Failed), count(NotReached));
    let name = if not_reached > 0 { format!("failed ({not_reached} of them not reached)") } else { "failed".into() };
    let mut all = vec![(failed + not_reached, name.as_str())];
    all.extend([Passed, OutOfDate, Skipped, NeverRun, NeedsRealHardware, Excused].map(count));
    counts(&all)
}
