//! Results as text for a terminal. Each problem starts with `file:line`, which editors can open.

use std::fmt::Write;

use crate::book::part::{Part, Stage};
use crate::error::shown;
use crate::run::runner::Outcome;

/// Each fault as `file:line`, the cause, the command and a diff.
pub(crate) fn faults(outcome: &Outcome<'_>, file: &str) -> String {
    let faults = outcome.faults.iter();
    faults.map(|f| format!("{file}:{}: {}\n{}", f.line, f.summary, f.detail)).collect()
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
        Stage::Pasted(_) => "pasted".into(),
    };
    let counts = counts(&[(passed, "passed"), (failed, "failed"), (skipped, "skipped")]);
    let mut text = format!("{word:<4} {file} ({shell}): {counts}\n");
    for outcome in outcomes {
        if let Some(why) = &outcome.skipped {
            let _ = writeln!(text, "{file}:{}: skipped, {why}", outcome.snippet.line);
        }
        text += &faults(outcome, &file);
    }
    text
}

/// The counts that are not zero.
pub(crate) fn counts(counts: &[(usize, &str)]) -> String {
    let counts = counts.iter().filter(|(count, _)| *count > 0);
    counts.map(|(count, what)| format!("{count} {what}")).collect::<Vec<_>>().join(", ")
}
