//! The evidence page: each chapter's results, the machines that they came from, and every snippet that
//! has not passed, with the reason. Results that are out of date count for no machine.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::ops::Range;

use pulldown_cmark::{Event, Tag};

use crate::book::markdown;
use crate::book::page::Page;
use crate::report::evidence::{Standing, Verdict};
use crate::report::log::counts;
use crate::report::markup::plain;
use crate::report::results::{Report, Status};
use crate::site::badge::anchor;
use crate::site::{Site, appearance, describe};

/// A paragraph that holds only this is replaced with the evidence.
pub(crate) const MARKER: &str = "{{#proof evidence}}";

pub(super) fn marker(text: &str) -> Option<Range<usize>> {
    if !text.contains(MARKER) {
        return None;
    }
    let paragraphs = markdown::events(text).filter(|(event, _)| *event == Event::Start(Tag::Paragraph));
    paragraphs.map(|(_, span)| span).find(|span| text[span.clone()].trim() == MARKER)
}

/// The evidence as Markdown.
pub(super) fn render(site: &Site<'_>, to_top: &str) -> String {
    let all: Vec<&Verdict<'_>> = site.verdicts.iter().flatten().collect();
    let mut text = String::new();
    for warning in site.warnings {
        let _ = writeln!(text, "> [!WARNING]\n> {}\n", plain(warning));
    }
    if all.iter().all(|verdict| verdict.runs.is_empty() && verdict.standing != Standing::OutOfDate) {
        return text
            + "> [!WARNING]\n> This copy of the book was built without a report on its snippets, so it has no \
               evidence to show.\n";
    }
    let _ = writeln!(text, "**The snippets of this build: {}.**\n", tally(&all));
    let book = site.book;
    let unchecked = [
        (book.left_out, "chapters that the settings leave out"),
        (book.ignored(), "sessions marked to be ignored"),
        (book.errors.len() + book.warnings.len(), "mistakes or warnings"),
    ];
    let unchecked = unchecked.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{what} ({count})"));
    let unchecked = Vec::from_iter(unchecked).join(", ");
    if !unchecked.is_empty() {
        let _ = writeln!(text, "Not counted: {unchecked}.\n");
    }
    text + &machines(&all) + &chapters(site, to_top) + &exceptions(site, to_top)
}

fn machines(verdicts: &[&Verdict<'_>]) -> String {
    let mut machines: BTreeMap<_, (&Report, Vec<Status>)> = BTreeMap::new();
    for run in verdicts.iter().flat_map(|verdict| &verdict.runs) {
        let Report { label, kernel, architecture, machine, time, .. } = run.report;
        let (latest, statuses) =
            machines.entry((label, kernel, architecture, machine)).or_insert((run.report, Vec::new()));
        statuses.push(run.entry.status);
        if *time > latest.time {
            *latest = run.report;
        }
    }
    if machines.is_empty() {
        return String::new();
    }
    let mut text =
        "## Machines\n\n| Machine | Kernel | Architecture | Last run (UTC) | Results |\n|---|---|---|---|---|\n"
            .to_owned();
    for (latest, statuses) in machines.into_values() {
        let time = format!("{:.16}", latest.time).replace('T', " ");
        let cells = [&latest.label, &latest.kernel, &latest.architecture, &time].map(|cell| plain(cell));
        let count = |wanted| statuses.iter().filter(|&&status| status == wanted).count();
        let results = counts(&[
            (count(Status::Passed), "passed"),
            (count(Status::Failed), "failed"),
            (count(Status::Skipped), "skipped"),
        ]);
        let _ = writeln!(text, "| {} | {results} |", cells.join(" | "));
    }
    text
}

fn chapters(site: &Site<'_>, to_top: &str) -> String {
    let mut text = "\n## Chapters\n\n| Chapter | Snippets | Ran on |\n|---|---|---|\n".to_owned();
    for (page, verdicts) in site.book.pages.iter().zip(&site.verdicts).filter(|(_, verdicts)| !verdicts.is_empty()) {
        let runs = verdicts.iter().flat_map(|verdict| &verdict.runs).filter(|run| run.entry.status != Status::Skipped);
        let places: BTreeSet<_> =
            runs.map(|run| format!("{} ({})", plain(&run.report.label), plain(&run.report.kernel))).collect();
        let places = Vec::from_iter(places).join("<br>");
        let tally = tally(&Vec::from_iter(verdicts));
        let _ = writeln!(text, "| {} | {tally} | {places} |", link(site, page, to_top, ""));
    }
    text
}

fn exceptions(site: &Site<'_>, to_top: &str) -> String {
    let mut rows = String::new();
    for (page, verdicts) in site.book.pages.iter().zip(&site.verdicts) {
        for (snippet, verdict) in
            page.snippets.iter().zip(verdicts).filter(|(_, verdict)| verdict.standing != Standing::Passed)
        {
            let mut why = format!("{} {}", appearance(verdict.standing).1, describe(verdict));
            let needs = &snippet.attributes.needs;
            if matches!(verdict.standing, Standing::NeverRun | Standing::NeedsRealHardware) && !needs.is_empty() {
                why += &format!(" ({})", needs.join(" + "));
            }
            let (fragment, note) =
                if snippet.is_hidden() { (String::new(), " (hidden)") } else { (format!("#{}", anchor(snippet)), "") };
            let place = link(site, page, to_top, &fragment);
            let _ = writeln!(rows, "| {place} | <code>{}</code>{note} | {} |", plain(snippet.title()), plain(&why));
        }
    }
    if rows.is_empty() {
        rows
    } else {
        format!("\n## Snippets without a pass\n\n| Chapter | First command | Why |\n|---|---|---|\n{rows}")
    }
}

fn tally(verdicts: &[&Verdict<'_>]) -> String {
    use Standing::{Excused, Failed, NeedsRealHardware, NeverRun, NotReached, OutOfDate, Passed, Skipped};
    let count = |wanted| (verdicts.iter().filter(|verdict| verdict.standing == wanted).count(), appearance(wanted).2);
    counts(&[Passed, Failed, NotReached, OutOfDate, Skipped, NeverRun, NeedsRealHardware, Excused].map(count))
}

fn link(site: &Site<'_>, page: &Page, to_top: &str, fragment: &str) -> String {
    match site.paths.get(&page.path) {
        Some(path) => format!("[{}](<{to_top}{path}{fragment}>)", plain(&page.title)),
        None => plain(page.name.trim_start_matches("../")),
    }
}
