//! The mdBook preprocessor: a badge on each snippet, and the evidence page.
//!
//! It reads pages and reports. It never runs a snippet or writes a file, and a mistake in a page or a
//! report only makes it warn, so adopting it cannot break a build. What readers see is the text that
//! mdBook hands over, with other preprocessors' edits. Text from pages and reports is always escaped.

mod badge;
pub(crate) mod evidence_page;
pub(crate) mod preprocess;
mod transcript;

use std::collections::HashMap;
use std::path::PathBuf;

use crate::book::Book;
use crate::book::page::Page;
use crate::book::snippet::Snippet;
use crate::report::evidence::{Evidence, Run, Standing, Verdict};
use crate::report::results::Status;

/// The book as it is on disk, what is known about it, and where its pages will be.
pub(crate) struct Site<'a> {
    pub book: &'a Book,
    /// For each snippet of each page.
    pub verdicts: Vec<Vec<Verdict<'a>>>,
    /// Results from other builds, which count for nothing in this one.
    pub recorded: &'a Evidence,
    pub warnings: &'a [String],
    /// For each page that is a chapter, its path in the built book.
    pub paths: HashMap<PathBuf, String>,
    pub evidence_page: Option<String>,
}

/// The CSS class of a standing, the sign that goes with it, and its name in a count.
fn appearance(standing: Standing) -> (&'static str, char, &'static str) {
    match standing {
        Standing::Passed => ("passed", '✓', "passed"),
        Standing::Failed => ("failed", '✗', "failed"),
        Standing::NotReached => ("unreached", '⊘', "not reached"),
        Standing::OutOfDate => ("stale", '↻', "out of date"),
        Standing::Skipped => ("skipped", '»', "skipped"),
        Standing::NeverRun => ("unknown", '○', "not run"),
        Standing::NeedsRealHardware => ("hardware", '!', "left to real hardware"),
        Standing::Excused => ("unchecked", '–', "not checked"),
    }
}

/// Styles and a script, on one line. They travel in the page, so a book has no copy to install or to keep up to date.
fn inline_assets(css: &str, script: &str) -> String {
    format!("<style>{}{css}</style><script>{script}</script>", include_str!("standing.css")).replace(['\r', '\n'], " ")
}

/// A verdict in one line of plain text. `aside` goes before its reason.
fn describe(verdict: &Verdict<'_>, aside: &str) -> String {
    const NAMED: usize = 3;
    let machines = |status| {
        let labels = verdict.labels(status);
        match labels.split_at_checked(NAMED) {
            Some((named, more @ [_, ..])) => format!("{} and {} more", named.join(", "), more.len()),
            _ => labels.join(", "),
        }
    };
    let reason = &verdict.reason;
    match verdict.standing {
        Standing::Passed => format!("Passed on {}", machines(Status::Passed)),
        Standing::Failed => format!("Failed on {}{aside}: {reason}", machines(Status::Failed)),
        Standing::NotReached => format!("Not reached on {}{aside}: {reason}", machines(Status::Failed)),
        Standing::OutOfDate => format!("Out of date{aside}: {reason} since it ran"),
        Standing::Skipped => format!("Skipped on {}{aside}: {reason}", machines(Status::Skipped)),
        Standing::NeverRun => format!("Not run for this build{aside}"),
        Standing::NeedsRealHardware => format!("Not run{aside}: needs real hardware"),
        Standing::Excused => format!("Not checked{aside}: {reason}"),
    }
}

/// What another build found for a snippet and its hidden checks, if this build has no result.
fn recorded_run<'a>(site: &Site<'a>, page: &Page, snippets: &[Snippet], verdict: &Verdict<'_>) -> Option<Run<'a>> {
    if matches!(verdict.standing, Standing::Passed | Standing::Failed | Standing::NotReached | Standing::Excused) {
        return None;
    }
    let runs: Vec<_> = snippets.iter().map(|snippet| site.recorded.last_runs(page, snippet)).collect();
    match runs.iter().flatten().find(|run| run.entry.status == Status::Failed) {
        Some(failure) => Some(*failure),
        None if runs.iter().any(Vec::is_empty) => None,
        None => runs[0].iter().max_by_key(|run| &run.report.time).copied(),
    }
}

fn describe_recorded(run: &Run<'_>) -> String {
    format!("Recorded elsewhere: {} on {}, {:.10}", appearance(run.standing()).2, run.report.label, run.report.time)
}
