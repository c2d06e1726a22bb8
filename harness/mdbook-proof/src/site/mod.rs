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
use crate::report::evidence::{Evidence, Standing, Verdict};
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

/// A verdict in one line of plain text.
fn describe(verdict: &Verdict<'_>) -> String {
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
        Standing::Failed => format!("Failed on {}: {reason}", machines(Status::Failed)),
        Standing::NotReached => format!("Not reached on {}: {reason}", machines(Status::Failed)),
        Standing::OutOfDate => format!("Out of date: {reason} since it ran"),
        Standing::Skipped => format!("Skipped on {}: {reason}", machines(Status::Skipped)),
        Standing::NeverRun => "Not run for this build".into(),
        Standing::NeedsRealHardware => "Not run: needs real hardware".into(),
        Standing::Excused => format!("Not checked: {reason}"),
    }
}

/// What another build found for a snippet and its hidden checks, in plain text, if this build has no result.
fn describe_recorded(site: &Site<'_>, page: &Page, snippets: &[Snippet], verdict: &Verdict<'_>) -> Option<String> {
    if matches!(verdict.standing, Standing::Passed | Standing::Failed | Standing::NotReached | Standing::Excused) {
        return None;
    }
    let runs: Vec<_> = snippets.iter().map(|snippet| site.recorded.last_runs(page, snippet)).collect();
    let (word, run) = match runs.iter().flatten().find(|run| run.entry.status == Status::Failed) {
        Some(failure) => ("failed", failure),
        None if runs.iter().any(Vec::is_empty) => return None,
        None => ("passed", runs[0].iter().max_by_key(|run| &run.report.time)?),
    };
    Some(format!("Recorded elsewhere: {word} on {}, {:.10}", run.report.label, run.report.time))
}
