//! Results as text for a terminal. Each problem starts with `file:line`, which editors can open.

use std::fmt::Write;

use crate::book::Book;
use crate::book::config::{BOOK_TOML, PROOF_TOML};
use crate::book::part::{Part, Stage};
use crate::error::{Mistake, shown};
use crate::report::results::{Report, Status};
use crate::run::runner::Outcome;

/// Each fault as `file:line`, the cause, the command and a diff.
pub(crate) fn faults(outcome: &Outcome<'_>, place: impl Fn(usize) -> String) -> String {
    outcome.faults.iter().map(|fault| format!("{}: {}\n{}", place(fault.line), fault.summary, fault.detail)).collect()
}

/// A snippet's skip or its faults.
pub(crate) fn outcome(outcome: &Outcome<'_>, place: impl Fn(usize) -> String) -> String {
    if let Some(why) = &outcome.skipped {
        return format!("{}: skipped, {why}\n", place(outcome.snippet.line));
    }
    faults(outcome, place)
}

/// What in a book will not be checked, although nothing stops the rest from running.
pub(crate) fn warnings(book: &Book) -> String {
    let mut text = String::new();
    for Mistake { path, line, message } in &book.warnings {
        let _ = writeln!(text, "{}:{line}: warning: {message}", shown(path));
    }
    if book.left_out > 0 {
        let (file, pages) = if book.config.is_book { (BOOK_TOML, "chapters") } else { (PROOF_TOML, "Markdown files") };
        let _ = writeln!(text, "note: `pages` in {file} leaves out {} of the {pages}", book.left_out);
    }
    text
}

/// A line for the part, then its skips and its faults.
pub(crate) fn part(part: &Part<'_>, outcomes: &[Outcome<'_>]) -> String {
    let file = shown(&part.page.path);
    let skipped = outcomes.iter().filter(|outcome| outcome.skipped.is_some()).count();
    let failed = outcomes.iter().filter(|outcome| !outcome.faults.is_empty()).count();
    let passed = outcomes.len() - skipped - failed;
    let word = match (failed, passed) {
        (0, 0) => "skip",
        (0, _) => "ok",
        _ => "FAIL",
    };
    let shell = match part.stage {
        Stage::Fixture(name) => format!("fixture {name}"),
        Stage::Live => "live".into(),
        Stage::Pasted(..) => "pasted".into(),
    };
    let counts = counts(&[(passed, "passed"), (failed, "failed"), (skipped, "skipped")]);
    let mut text = format!("{word:<4} {file} ({shell}): {counts}\n");
    text.extend(outcomes.iter().map(|each| outcome(each, |line| part.page.place(line))));
    text
}

/// The counts that are not zero.
pub(crate) fn counts(counts: &[(usize, &str)]) -> String {
    let counts = counts.iter().filter(|(count, _)| *count > 0);
    counts.map(|(count, what)| format!("{count} {what}")).collect::<Vec<_>>().join(", ")
}

/// The last line of a run. `reused` of the report's entries come from earlier runs.
pub(crate) fn summary(report: &Report, ignored: usize, reused: usize) -> String {
    let [passed, failed, skipped] =
        [Status::Passed, Status::Failed, Status::Skipped].map(|status| report.count(status));
    let mut text = format!("{passed} passed, {failed} failed, {skipped} skipped");
    if ignored > 0 {
        let _ = write!(text, ", {ignored} ignored");
    }
    if reused > 0 {
        let _ = write!(text, " ({reused} unchanged, and not run again)");
    }
    text
}
