//! The evidence page: each chapter's last results, and the machines that they came from.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::ops::Range;

use pulldown_cmark::{Event, Tag};

use crate::book::page::{self, Page};
use crate::report::evidence::Standing;
use crate::report::log::counts;
use crate::report::results::{Report, Status};
use crate::site::Site;
use crate::site::badge::anchor;

/// A paragraph that holds only this is replaced with the evidence.
pub(crate) const MARKER: &str = "{{#proof evidence}}";

pub(crate) fn marker(text: &str) -> Option<Range<usize>> {
    let paragraphs = page::events(text).filter(|(event, _)| *event == Event::Start(Tag::Paragraph));
    paragraphs.map(|(_, span)| span).find(|span| text[span.clone()].trim() == MARKER)
}

/// What one machine ran.
struct Machine<'a> {
    latest: &'a Report,
    passed: usize,
    failed: usize,
}

/// The evidence as Markdown. Results for snippets that have changed since play no part.
pub(crate) fn render(site: &Site<'_>, to_top: &str) -> String {
    let mut machines: BTreeMap<(&str, &str), Machine<'_>> = BTreeMap::new();
    let (mut chapters, mut exceptions, mut all) = (String::new(), String::new(), Vec::new());
    for page in site.book.pages.iter().filter(|page| !page.snippets.is_empty()) {
        let (mut standings, mut places) = (Vec::new(), BTreeSet::new());
        for snippet in &page.snippets {
            for (status, report) in site.evidence.runs(&page.name, snippet) {
                let fresh = Machine { latest: report, passed: 0, failed: 0 };
                let machine = machines.entry((&report.label, &report.kernel)).or_insert(fresh);
                *if status == Status::Passed { &mut machine.passed } else { &mut machine.failed } += 1;
                if report.time > machine.latest.time {
                    machine.latest = report;
                }
                places.insert(format!("{} ({})", plain(&report.label), plain(&report.kernel)));
            }
            let standing = site.evidence.standing(site.book, &page.name, snippet);
            standings.push(standing);
            let needs = snippet.attributes.needs.join(" + ");
            let why = match standing {
                Standing::Passed => continue,
                Standing::Failed => "Failed".into(),
                Standing::Excused => format!("Never run: {}", snippet.attributes.skip.as_deref().unwrap_or("")),
                Standing::NeedsRealHardware => format!("Needs real hardware: {needs}"),
                Standing::RanNowhere if needs.is_empty() => "Not run for this build".into(),
                Standing::RanNowhere => format!("Not run for this build: needs {needs}"),
            };
            let place = link(site, page, to_top, &format!("#{}", anchor(snippet)));
            let command = snippet.steps[0].command.lines().next().unwrap_or_default();
            let _ = writeln!(exceptions, "| {place} | <code>{}</code> | {} |", plain(command), plain(&why));
        }
        let places = Vec::from_iter(places).join("<br>");
        let _ = writeln!(chapters, "| {} | {} | {places} |", link(site, page, to_top, ""), tally(&standings));
        all.extend(standings);
    }
    if machines.is_empty() {
        return "> [!WARNING]\n> This copy of the book was built without a report on its snippets, so \
                it has no evidence to show.\n"
            .into();
    }
    let mut text = format!("**The snippets of this build: {}.**\n\n## Machines\n\n", tally(&all));
    text += "| Machine | Kernel | Architecture | Last run (UTC) | Results |\n|---|---|---|---|---|\n";
    for Machine { latest, passed, failed } in machines.into_values() {
        let time = format!("{:.16}", latest.time).replace('T', " ");
        let cells = [&latest.label, &latest.kernel, &latest.architecture, &time].map(|cell| plain(cell));
        let results = counts(&[(passed, "passed"), (failed, "failed")]);
        let _ = writeln!(text, "| {} | {results} |", cells.join(" | "));
    }
    text += &format!("\n## Chapters\n\n| Chapter | Snippets | Ran on |\n|---|---|---|\n{chapters}");
    if !exceptions.is_empty() {
        text += "\n## Snippets without a pass\n\n| Chapter | First command | Why |\n|---|---|---|\n";
    }
    text + &exceptions
}

fn tally(standings: &[Standing]) -> String {
    let count = |wanted| standings.iter().filter(|&&standing| standing == wanted).count();
    counts(&[
        (count(Standing::Passed), "passed"),
        (count(Standing::Failed), "failed"),
        (count(Standing::RanNowhere), "not run"),
        (count(Standing::NeedsRealHardware), "left to real hardware"),
        (count(Standing::Excused), "never run"),
    ])
}

fn link(site: &Site<'_>, page: &Page, to_top: &str, fragment: &str) -> String {
    match site.chapters.iter().find(|(chapter, _)| chapter.path == page.path) {
        Some((_, path)) => format!("[{}](<{to_top}{path}{fragment}>)", plain(&page.title)),
        None => plain(page.name.trim_start_matches("../")),
    }
}

/// Text that Markdown shows as it is, even in a table.
fn plain(text: &str) -> String {
    let each = text.chars().map(|c| match c {
        _ if c.is_ascii_punctuation() => format!("\\{c}"),
        _ if c.is_control() => " ".into(),
        _ => c.into(),
    });
    each.collect()
}
