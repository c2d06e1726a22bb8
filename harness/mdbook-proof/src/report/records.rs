//! Keeps this machine's latest result for each shell in the book's reports folder.
//!
//! Every way of checking a book writes the same files, so a later run replaces an earlier one without
//! any clock being compared. A record never replaces another machine's. One that holds a failure has the
//! machine in its name, so that copying several machines' folders together cannot overwrite it either.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::time::SystemTime;

use crate::book::Book;
use crate::book::inputs::{Inputs, hash_texts};
use crate::book::part::{Part, Stage};
use crate::book::program::{Program, read_declared};
use crate::error::{Error, Result};
use crate::files::{relative_path, without_parent_steps, write_atomically_unsynced};
use crate::report::results::{Entry, Report, Status};
use crate::run::options::{Options, Reuse};
use crate::run::runner::Outcome;

pub(crate) struct Records<'a> {
    book: &'a Book,
    options: &'a Options,
    /// As they were before anything ran.
    pub inputs: Inputs,
    /// This run's report, without entries.
    pub heading: Report,
}

impl<'a> Records<'a> {
    pub(crate) fn new(book: &'a Book, options: &'a Options) -> Result<Self> {
        let mut heading = Report::new(&options.label);
        let search_path = options.search_path()?;
        heading.programs = read_declared(&book.config, &search_path);
        if let Some(name) = book.config.programs.iter().find(|name| !heading.programs.contains_key(*name)) {
            let fix = "Build it, or give its path from the directory of the settings";
            return Err(Error::Setup(format!("the `programs` setting names `{name}`, which was not found. {fix}")));
        }
        heading.search_path = hash_texts(&[search_path.to_string_lossy()]);
        // Books may share a reports folder. Each is known by the way from there to itself.
        let folder = without_parent_steps(&book.reports_folder());
        heading.book = relative_path(&folder, &book.config.root).display().to_string();
        Ok(Self { book, options, inputs: Inputs::read(book)?, heading })
    }

    pub(crate) fn entry(&self, outcome: &Outcome<'_>) -> Entry {
        Entry::new(outcome, self.inputs.of(outcome.page, outcome.snippet, &self.book.config))
    }

    /// The recorded results of a part, if they can stand in for running it.
    pub(crate) fn reusable(&self, part: &Part<'_>) -> Option<Vec<Entry>> {
        let keeps_failures = match &self.options.reuse {
            Reuse::Nothing => return None,
            Reuse::UnlessFailed => false,
            Reuse::UnlessFailedIn(files) => !part.page.source.files.iter().any(|file| files.contains(&file.path)),
        };
        let (_, record) = self.read(part).filter(|(_, record)| self.has_same_programs(record))?;
        let mut recorded = record.snippets.into_iter();
        let mut entries = Vec::new();
        for &snippet in &part.snippets {
            let now = self.entry(&Outcome::new(part.page, snippet));
            let entry = recorded.find(|old| (&old.file, &old.id, &old.inputs) == (&now.file, &now.id, &now.inputs))?;
            let is_required = snippet.attributes.needs.iter().any(|name| self.options.require.contains(name));
            match entry.status {
                Status::Failed if !keeps_failures => return None,
                Status::Skipped if is_required => return None,
                _ => entries.push(Entry { line: now.line, ..entry }),
            }
        }
        Some(entries)
    }

    /// Whether a run now would find the programs that `record` tested.
    fn has_same_programs(&self, record: &Report) -> bool {
        (&record.programs, &record.search_path) == (&self.heading.programs, &self.heading.search_path)
            && !record.snippets.iter().flat_map(|entry| &entry.ran).any(Program::has_changed)
    }

    /// Records `entries`, which are the results of `part` or of its start.
    pub(crate) fn save(&self, part: &Part<'_>, entries: &[Entry]) -> Result<()> {
        if !self.book.has_settings || matches!(part.stage, Stage::Pasted(..)) {
            return Ok(());
        }
        let [plain, own] = self.paths(part);
        let old = self.read(part);
        let mut record = self.heading.clone();
        record.snippets = entries.to_vec();
        if let Some((_, old)) = old.as_ref().filter(|(_, old)| self.has_same_programs(old)) {
            // What this run did not get to still holds: the rest of the shell, or a page with a like name.
            let mut not_run: HashSet<&str> = part.page.snippets.iter().map(|snippet| snippet.id.as_str()).collect();
            for entry in entries {
                not_run.remove(entry.id.as_str());
            }
            let still_holds = |entry: &&Entry| entry.file != part.page.name || not_run.contains(entry.id.as_str());
            record.snippets.extend(old.snippets.iter().filter(still_holds).cloned());
        }
        let is_taken = old.as_ref().is_none_or(|(path, _)| *path != plain)
            && Report::read(&plain).is_ok_and(|other| !other.machine.is_empty());
        let path = if is_taken || record.count(Status::Failed) > 0 { own } else { plain.clone() };
        write_atomically_unsynced(&path, &record.to_json()).map_err(|cause| {
            let fix = "An older one may still count. Make the directory writable, or change the `reports` setting";
            Error::Setup(format!("a result could not be recorded: {cause}. {fix}"))
        })?;
        for replaced in [old.as_ref().map(|(path, _)| path), (!is_taken).then_some(&plain)].into_iter().flatten() {
            if *replaced != path {
                match fs::remove_file(replaced) {
                    Err(cause) if cause.kind() != io::ErrorKind::NotFound => return Err(Error::io(replaced)(cause)),
                    _ => {}
                }
            }
        }
        let results = |report: &Report| -> Vec<_> {
            report
                .snippets
                .iter()
                .map(|entry| {
                    (entry.id.clone(), entry.inputs.clone(), entry.status, entry.reason().to_owned(), entry.ran.clone())
                })
                .collect()
        };
        if old.is_none_or(|(_, old)| old.programs != record.programs || results(&old) != results(&record)) {
            self.wake_server();
        }
        Ok(())
    }

    /// `mdbook serve` does not watch what git ignores, such as the reports. It does watch `book.toml`.
    fn wake_server(&self) {
        let _ =
            File::open(self.book.config.root.join("book.toml")).and_then(|file| file.set_modified(SystemTime::now()));
    }

    /// The usual name of a part's record, and one that only this machine and book use.
    fn paths(&self, part: &Part<'_>) -> [PathBuf; 2] {
        let Report { label, machine, kernel, architecture, book, .. } = &self.heading;
        let name = format!("{label}::{}", part.name(&self.book.config)).replace("::", ".").replace(['/', ' '], "-");
        let name = &name[..name.floor_char_boundary(200)];
        let owner = hash_texts(&[label, machine, kernel, architecture, book]);
        [format!("{name}.json"), format!("{name}.{}.json", &owner[..8])]
            .map(|file| self.book.reports_folder().join(file))
    }

    fn read(&self, part: &Part<'_>) -> Option<(PathBuf, Report)> {
        let heading = &self.heading;
        let is_ours = |record: &Report| {
            record.is_same_machine(heading) && (&record.label, &record.book) == (&heading.label, &heading.book)
        };
        let mut paths = self.paths(part).into_iter().rev().filter(|_| self.book.has_settings);
        paths.find_map(|path| Report::read(&path).ok().filter(is_ours).map(|record| (path, record)))
    }
}
