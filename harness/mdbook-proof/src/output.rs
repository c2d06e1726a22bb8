//! Results as text: for people, for GitHub and for JUnit readers.

use std::env;
use std::fmt::Write;
use std::path::Path;

use crate::error::shown;
use crate::part::{Part, Stage};
use crate::report::{Entry, Report, Status};
use crate::run::Outcome;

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

/// Under GitHub Actions, the commands that show faults beside their lines. Otherwise nothing.
pub(crate) fn annotations(outcomes: &[Outcome<'_>]) -> String {
    let each = outcomes.iter().flat_map(|outcome| {
        let (path, faults) = (&outcome.page.path, outcome.faults.iter());
        faults.map(|f| annotation(path, f.line, &format!("{}\n{}", f.summary, f.detail)))
    });
    each.collect()
}

pub(crate) fn annotation(path: &Path, line: usize, message: &str) -> String {
    if env::var_os("GITHUB_ACTIONS").is_none_or(|value| value != "true") {
        return String::new();
    }
    let escape = |text: &str| text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A");
    let in_workspace = env::var_os("GITHUB_WORKSPACE").and_then(|top| path.strip_prefix(top).ok());
    let file = escape(&shown(in_workspace.unwrap_or(path))).replace(':', "%3A").replace(',', "%2C");
    format!("::error file={file},line={line},title=mdbook-proof::{}\n", escape(message.trim_end()))
}

pub(crate) fn junit(report: &Report) -> String {
    let mut xml = String::from("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n");
    for entries in report.snippets.chunk_by(|a, b| a.file == b.file) {
        let count = |status| entries.iter().filter(|entry| entry.status == status).count();
        let file = escape(&entries[0].file);
        let _ = writeln!(
            xml,
            r#"  <testsuite name="{file}" hostname="{}" tests="{}" failures="{}" errors="0" skipped="{}" time="{:.3}">"#,
            escape(&report.label),
            entries.len(),
            count(Status::Failed),
            count(Status::Skipped),
            entries.iter().map(|entry| entry.seconds).sum::<f64>(),
        );
        for Entry { line, command, status, message, seconds, .. } in entries {
            let message = escape(message.as_deref().unwrap_or_default());
            let summary = message.lines().next().unwrap_or_default();
            let inside = match status {
                Status::Passed => String::new(),
                Status::Failed => format!(r#"<failure message="{summary}">{message}</failure>"#),
                Status::Skipped => format!(r#"<skipped message="{summary}"/>"#),
            };
            let _ = writeln!(
                xml,
                r#"    <testcase classname="{file}" name="line {line}: {}" file="{file}" line="{line}" time="{seconds:.3}">{inside}</testcase>"#,
                escape(command),
            );
        }
        xml += "  </testsuite>\n";
    }
    xml + "</testsuites>\n"
}

/// Makes text safe in XML and HTML. XML has no way to write most control characters.
pub(crate) fn escape(text: &str) -> String {
    let text = text.replace(|c: char| c.is_control() && c != '\n' && c != '\t', "\u{fffd}");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
