//! A report as JUnit XML, for CI services.

use std::fmt::Write;
use std::path::Path;

use crate::error::Result;
use crate::files::write_atomically;
use crate::report::markup::escape;
use crate::report::results::{Entry, Report, Status};

impl Report {
    /// Saves the report as JUnit XML, with a suite for each page.
    pub fn write_junit(&self, path: &Path) -> Result<()> {
        write_atomically(path, &junit(self))
    }
}

fn junit(report: &Report) -> String {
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
