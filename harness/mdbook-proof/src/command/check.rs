//! `check`: a run, told to a log, recorded for the badges, and summed up in a report.

use std::io::Write;

use crate::book::Book;
use crate::book::part::Part;
use crate::error::{Error, Result};
use crate::report::records::Records;
use crate::report::results::{Entry, Report};
use crate::report::{github, log};
use crate::run::interrupt;
use crate::run::options::Options;
use crate::run::runner::{Outcome, Runner, select};

/// A run in progress. Each part's result is added as it becomes known.
pub(super) struct Check<'a> {
    book: &'a Book,
    pub records: Records<'a>,
    pub log: &'a mut dyn Write,
    entries: Vec<Entry>,
    /// How many entries come from the records, and not from this run.
    pub reused: usize,
    /// Why a result could not be recorded. The run goes on, so that its failures are still told.
    unrecorded: Option<Error>,
}

impl Book {
    /// Runs the snippets, and writes each part's result to `log` as it ends. A book also keeps the
    /// results in its [reports folder](Book::reports_folder).
    ///
    /// A failing snippet is not an error: look at the report.
    pub fn check(&self, options: &Options, log: &mut dyn Write) -> Result<Report> {
        self.check_and_count(options, log).map(|(report, _)| report)
    }

    /// Also tells how many results were reused.
    pub(super) fn check_and_count(&self, options: &Options, log: &mut dyn Write) -> Result<(Report, usize)> {
        let mut check = Check::new(self, options, log)?;
        check.run(options, |check, part, outcomes| {
            let _ = write!(check.log, "{}{}", log::part(part, &outcomes), github::annotations(&outcomes));
            let entries = outcomes.iter().map(|outcome| check.records.entry(outcome)).collect();
            check.add(part, entries);
        })?;
        check.finish()
    }
}

impl<'a> Check<'a> {
    pub(super) fn new(book: &'a Book, options: &'a Options, log: &'a mut dyn Write) -> Result<Self> {
        let _ = write!(log, "{}", log::warnings(book));
        Ok(Self { book, records: Records::new(book, options)?, log, entries: Vec::new(), reused: 0, unrecorded: None })
    }

    /// Runs each selected part whose record cannot be reused, and calls `finished` as each ends.
    pub(super) fn run(
        &mut self,
        options: &'a Options,
        mut finished: impl FnMut(&mut Self, &Part<'a>, Vec<Outcome<'a>>),
    ) -> Result<()> {
        let mut parts = Vec::new();
        for part in select(self.book, options)? {
            match self.records.reusable(&part) {
                Some(entries) => {
                    self.reused += entries.len();
                    self.entries.extend(entries);
                }
                None => parts.push(part),
            }
        }
        let runner = Runner::new(self.book, options, &parts)?;
        runner.run_all(&parts, |part, outcomes| finished(self, part, outcomes));
        Ok(())
    }

    pub(super) fn add(&mut self, part: &Part<'_>, entries: Vec<Entry>) {
        if let Err(error) = self.records.save(part, &entries) {
            self.unrecorded.get_or_insert(error);
        }
        self.add_unrecorded(entries);
    }

    pub(super) fn add_unrecorded(&mut self, entries: Vec<Entry>) {
        self.entries.extend(entries);
    }

    /// The report, in the book's order, and how many of its entries were reused.
    pub(super) fn finish(mut self) -> Result<(Report, usize)> {
        if interrupt::has_come() {
            return Err(Error::Setup("interrupted".into()));
        }
        if let Some(error) = self.unrecorded {
            return Err(error);
        }
        let pages = &self.book.pages;
        self.entries.sort_by_cached_key(|entry| (pages.iter().position(|page| page.name == entry.file), entry.line));
        let mut report = self.records.heading;
        report.snippets = self.entries;
        Ok((report, self.reused))
    }
}
