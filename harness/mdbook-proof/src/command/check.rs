//! `check` and `update`: a run, told to a log and summed up in a report.

use std::io::Write;

use crate::book::Book;
use crate::book::page;
use crate::command::update;
use crate::error::{Error, Result, shown};
use crate::report::results::{Entry, Report, Status};
use crate::report::{github, log};
use crate::run::options::Options;
use crate::run::runner::{self, Outcome};

impl Book {
    /// Runs the snippets, and writes each part's result to `log` as it ends.
    ///
    /// A failing snippet is not an error: look at the report.
    pub fn check(&self, options: &Options, log: &mut dyn Write) -> Result<Report> {
        let mut report = Report::new(&options.label);
        let outcomes = runner::run(self, options, |part, outcomes| {
            let _ = write!(log, "{}{}", log::part(part, outcomes), github::annotations(outcomes));
        })?;
        report.snippets = outcomes.iter().map(Entry::from).collect();
        Ok(report)
    }

    /// Like [`Book::check`], but writes the real output into snippets that show something else.
    ///
    /// Those count as passed. A wrong exit status or a number out of range still fails.
    pub fn update(&self, options: &Options, log: &mut dyn Write) -> Result<Report> {
        let mut report = Report::new(&options.label);
        let outcomes = runner::run(self, options, |_, _| {})?;
        for outcomes in outcomes.chunk_by(|a, b| a.page.path == b.page.path) {
            let page = outcomes[0].page;
            let updatable: Vec<&Outcome<'_>> = outcomes.iter().filter(|o| update::is_updatable(o)).collect();
            let updated = match updatable[..] {
                [] => None,
                _ => update::update_page(page, &updatable)
                    .and_then(|text| page::parse(&page.path, &text))
                    .inspect_err(|error: &Error| drop(writeln!(log, "{error}")))
                    .ok(),
            };
            let file = shown(&page.path);
            for outcome in outcomes {
                let mut entry = Entry::from(outcome);
                let index = page.snippets.partition_point(|other| other.line < entry.line);
                let now = updated.as_ref().map_or(outcome.snippet, |snippets| &snippets[index]);
                (entry.line, entry.id) = (now.line, now.id.clone());
                let _ = if updated.is_some() && update::is_updatable(outcome) {
                    (entry.status, entry.message) = (Status::Passed, None);
                    writeln!(log, "{file}:{}: updated", now.line)
                } else if let Some(why) = &outcome.skipped {
                    writeln!(log, "{file}:{}: skipped, {why}", now.line)
                } else {
                    let mut moved = outcome.clone();
                    for fault in &mut moved.faults {
                        fault.line = fault.line + now.line - outcome.snippet.line;
                    }
                    write!(log, "{}", log::faults(&moved, &file))
                };
                report.snippets.push(entry);
            }
        }
        Ok(report)
    }
}
