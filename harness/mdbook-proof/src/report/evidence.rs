//! Merges reports from several machines into what is known about each snippet as it is now.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::book::Book;
use crate::book::snippet::Snippet;
use crate::error::{Error, Result, shown};
use crate::report::github::annotation;
use crate::report::log::counts;
use crate::report::results::{Report, Status};

/// A set of reports.
#[derive(Debug, Default)]
pub struct Evidence {
    reports: Vec<Report>,
    /// For each snippet's file and id, each machine's latest run: its status and its report.
    runs: HashMap<(String, String), BTreeMap<String, (Status, usize)>>,
}

/// What the reports say about one snippet.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Standing {
    /// It passed somewhere, and failed nowhere.
    Passed,
    Failed,
    /// It has `skip=`.
    Excused,
    NeedsRealHardware,
    RanNowhere,
}

impl Evidence {
    /// Reads report files, and the `*.json` files of folders.
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let mut reports = Vec::new();
        for path in paths {
            for file in report_files(path).map_err(Error::io(path))? {
                reports.push(Report::read(&file)?);
            }
        }
        reports.sort_by(|a, b| a.time.cmp(&b.time));
        let mut runs: HashMap<_, BTreeMap<_, _>> = HashMap::new();
        for (index, report) in reports.iter().enumerate() {
            for entry in report.snippets.iter().filter(|entry| entry.status != Status::Skipped) {
                let machines = runs.entry((entry.file.clone(), entry.id.clone())).or_default();
                machines.insert(report.label.clone(), (entry.status, index));
            }
        }
        Ok(Self { reports, runs })
    }

    /// Reads the book's own reports, of which there may be none yet.
    pub fn of(book: &Book) -> Result<Self> {
        let folder = book.reports_folder();
        if folder.exists() { Self::read(&[folder]) } else { Ok(Self::default()) }
    }

    /// The latest run of the snippet on each machine.
    pub(crate) fn runs(&self, file: &str, snippet: &Snippet) -> Vec<(Status, &Report)> {
        let machines = self.runs.get(&(file.to_owned(), snippet.id.clone()));
        let runs = machines.into_iter().flat_map(BTreeMap::values);
        runs.map(|&(status, index)| (status, &self.reports[index])).collect()
    }

    pub(crate) fn standing(&self, book: &Book, file: &str, snippet: &Snippet) -> Standing {
        let runs = self.runs(file, snippet);
        if snippet.attributes.skip.is_some() {
            Standing::Excused
        } else if runs.iter().any(|(status, _)| *status == Status::Failed) {
            Standing::Failed
        } else if !runs.is_empty() {
            Standing::Passed
        } else if book.config.needs_real_hardware(&snippet.attributes.needs) {
            Standing::NeedsRealHardware
        } else {
            Standing::RanNowhere
        }
    }

    /// Lists each snippet that has not passed, and tells whether all of those have an excuse:
    /// `skip=`, or requirements that `book.toml` lists under `real-hardware`.
    pub fn covers(&self, book: &Book, log: &mut dyn Write) -> bool {
        let mut standings = Vec::new();
        for page in &book.pages {
            for snippet in &page.snippets {
                let standing = self.standing(book, &page.name, snippet);
                standings.push(standing);
                let needs = snippet.attributes.needs.join("+");
                let message = match standing {
                    Standing::Passed => continue,
                    Standing::Excused => {
                        format!("never run: {}", snippet.attributes.skip.as_deref().unwrap_or(""))
                    }
                    Standing::NeedsRealHardware => format!("needs real hardware ({needs})"),
                    Standing::Failed => {
                        let runs = self.runs(&page.name, snippet);
                        let failed = runs.iter().filter(|(status, _)| *status == Status::Failed);
                        let labels: Vec<_> = failed.map(|(_, report)| &*report.label).collect();
                        format!("FAILED on {}", labels.join(", "))
                    }
                    Standing::RanNowhere if needs.is_empty() => "RAN NOWHERE as it is now".into(),
                    Standing::RanNowhere => format!("RAN NOWHERE as it is now (needs {needs})"),
                };
                let _ = writeln!(log, "{}:{}: {message}", shown(&page.path), snippet.line);
                if matches!(standing, Standing::Failed | Standing::RanNowhere) {
                    let _ = write!(log, "{}", annotation(&page.path, snippet.line, &message));
                }
            }
        }
        let count = |wanted| standings.iter().filter(|&&standing| standing == wanted).count();
        let summary = counts(&[
            (count(Standing::Passed), "passed"),
            (count(Standing::Failed), "failed"),
            (count(Standing::RanNowhere), "ran nowhere"),
            (count(Standing::NeedsRealHardware), "left to real hardware"),
            (count(Standing::Excused), "never run"),
        ]);
        let _ = writeln!(log, "{}", if standings.is_empty() { "no snippets" } else { &summary });
        !standings.is_empty() && count(Standing::Failed) + count(Standing::RanNowhere) == 0
    }
}

fn report_files(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let files = fs::read_dir(path)?.map(|entry| Ok(entry?.path()));
    let mut files = files.collect::<io::Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "json"));
    files.sort();
    Ok(files)
}
