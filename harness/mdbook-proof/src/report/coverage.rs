//! `coverage`: whether every snippet of a book passed on some machine and failed on none.

use std::io::Write;

use crate::book::Book;
use crate::error::shown;
use crate::report::evidence::{Evidence, Standing};
use crate::report::github::annotation;
use crate::report::log::{counts, warnings};
use crate::report::results::Status;

impl Evidence {
    /// Lists each snippet that has not passed, and tells whether all of those have an excuse:
    /// `skip=`, or requirements that `book.toml` lists under `real-hardware`.
    pub fn covers(&self, book: &Book, log: &mut dyn Write) -> bool {
        let mut text = warnings(book);
        text.extend(self.warnings.iter().map(|warning| format!("warning: {warning}\n")));
        let verdicts = match self.verdicts(book) {
            Ok(verdicts) => verdicts,
            Err(error) => {
                let _ = writeln!(log, "{text}error: {error}");
                return false;
            }
        };
        let (mut passed, mut failed, mut ran_nowhere, mut real_hardware, mut excused) = (0, 0, 0, 0, 0);
        for (page, verdicts) in book.pages.iter().zip(verdicts) {
            for (snippet, verdict) in page.snippets.iter().zip(verdicts) {
                let needs = snippet.attributes.needs.join("+");
                let (count, message) = match verdict.standing {
                    Standing::Passed => {
                        passed += 1;
                        continue;
                    }
                    Standing::Excused => (&mut excused, format!("never run: {}", verdict.reason)),
                    Standing::NeedsRealHardware => (&mut real_hardware, format!("needs real hardware ({needs})")),
                    Standing::Failed | Standing::NotReached => {
                        let failures = verdict.runs.iter().filter(|run| run.entry.status == Status::Failed);
                        let files: Vec<_> = failures.map(|run| shown(run.path)).collect();
                        let labels = verdict.labels(Status::Failed).join(", ");
                        (&mut failed, format!("FAILED on {labels}: {} (in {})", verdict.reason, files.join(", ")))
                    }
                    _ if needs.is_empty() => (&mut ran_nowhere, "RAN NOWHERE as it is now".into()),
                    _ => (&mut ran_nowhere, format!("RAN NOWHERE as it is now (needs {needs})")),
                };
                *count += 1;
                text += &format!("{}: {message}\n", page.place(snippet.line));
                if !matches!(verdict.standing, Standing::Excused | Standing::NeedsRealHardware) {
                    let (path, line) = page.source.locate(snippet.line);
                    text += &annotation(path, line, &message);
                }
            }
        }
        let summary = counts(&[
            (passed, "passed"),
            (failed, "failed"),
            (ran_nowhere, "ran nowhere"),
            (real_hardware, "left to real hardware"),
            (excused, "never run"),
        ]);
        let _ = writeln!(log, "{text}{}", if summary.is_empty() { "no snippets" } else { &summary });
        !summary.is_empty() && failed + ran_nowhere == 0
    }
}
