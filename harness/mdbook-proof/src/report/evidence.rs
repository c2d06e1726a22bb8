//! Merges reports from several machines into what is known about each snippet as it is now.
//!
//! A result counts only if the snippet, its inputs and the programs that it ran are what they were. Among
//! results that count, any failure outweighs every pass. Labels and clocks play no part in that, so a
//! failure stands until the report that holds it is replaced or removed.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::book::Book;
use crate::book::inputs::Inputs;
use crate::book::page::Page;
use crate::book::program::{Program, read_declared};
use crate::book::snippet::Snippet;
use crate::error::{Error, Result, shown};
use crate::report::results::{Entry, Report, Status};
use crate::run::options::Options;

/// A set of reports.
#[derive(Debug, Default)]
pub struct Evidence {
    reports: Vec<(PathBuf, Report)>,
    /// Files among the reports that were passed over, and why.
    pub(crate) warnings: Vec<String>,
}

/// What the reports say about one snippet, from the worst to the best.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Standing {
    Failed,
    /// An earlier failure in its shell kept it from running.
    NotReached,
    /// It ran, but it or its inputs have changed since.
    OutOfDate,
    /// Each machine that tried lacked a requirement.
    Skipped,
    NeverRun,
    NeedsRealHardware,
    /// It has `skip=`.
    Excused,
    /// It passed somewhere, and failed nowhere.
    Passed,
}

/// One machine's result for a snippet.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Run<'a> {
    pub path: &'a Path,
    pub report: &'a Report,
    pub entry: &'a Entry,
}

impl Run<'_> {
    /// What this result would say by itself.
    pub(crate) fn standing(&self) -> Standing {
        match self.entry.status {
            Status::Passed => Standing::Passed,
            Status::Failed if self.entry.not_reached => Standing::NotReached,
            Status::Failed => Standing::Failed,
            Status::Skipped => Standing::Skipped,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Verdict<'a> {
    pub standing: Standing,
    /// The results that count, one for each machine: its worst.
    pub runs: Vec<Run<'a>>,
    /// Why it has not passed, for people. It is empty where the standing says all.
    pub reason: String,
}

impl Verdict<'_> {
    /// The labels of the machines on which it ended with `status`.
    pub(crate) fn labels(&self, status: Status) -> Vec<&str> {
        let runs = self.runs.iter().filter(|run| run.entry.status == status);
        let mut labels: Vec<&str> = runs.map(|run| run.report.label.as_str()).collect();
        labels.dedup();
        labels
    }
}

impl Evidence {
    /// Reads report files, and the `*.json` files of folders.
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let (evidence, errors) = Self::read_what_can_be_read(paths);
        errors.into_iter().next().map_or(Ok(evidence), Err)
    }

    /// Reads the book's own reports, of which there may be none yet.
    pub fn of(book: &Book) -> Result<Self> {
        Self::read(&own_folder(book))
    }

    /// The same for a build, which a damaged report must not stop. It becomes a warning.
    pub(crate) fn for_build(book: &Book) -> Self {
        Self::read_with_warnings(&own_folder(book))
    }

    /// The reports that are kept with the book, for a build.
    pub(crate) fn recorded(book: &Book) -> Self {
        let folder = book.config.recorded.as_ref().map(|folder| book.config.root.join(folder));
        Self::read_with_warnings(folder.as_slice())
    }

    /// The last results of the snippet as it is written now, whatever its inputs were: one for each label.
    pub(crate) fn last_runs(&self, page: &Page, snippet: &Snippet) -> Vec<Run<'_>> {
        let mut runs = Vec::new();
        for (path, report) in &self.reports {
            let entries = report.snippets.iter().filter(|entry| entry.id == snippet.id && entry.file == page.name);
            runs.extend(entries.filter(|entry| entry.status != Status::Skipped).map(|entry| Run {
                path,
                report,
                entry,
            }));
        }
        runs.sort_by_key(|run| (&run.report.label, std::cmp::Reverse(&run.report.time)));
        runs.dedup_by_key(|run| &run.report.label);
        runs
    }

    fn read_with_warnings(paths: &[PathBuf]) -> Self {
        let (mut evidence, errors) = Self::read_what_can_be_read(paths);
        evidence.warnings.extend(errors.iter().map(Error::to_string));
        evidence
    }

    fn read_what_can_be_read(paths: &[PathBuf]) -> (Self, Vec<Error>) {
        let (mut evidence, mut errors) = (Self::default(), Vec::new());
        for path in paths {
            let files = report_files(path).unwrap_or_else(|cause| {
                errors.push(Error::io(path)(cause));
                Vec::new()
            });
            for file in files {
                match Report::read(&file) {
                    Ok(report) => evidence.reports.push((file, report)),
                    Err(_) if path.is_dir() && is_other_json(&file) => {
                        evidence.warnings.push(format!("{} is not a report, and was passed over", shown(&file)));
                    }
                    Err(error) => errors.push(error),
                }
            }
        }
        (evidence, errors)
    }

    /// A verdict for each snippet of each page.
    pub(crate) fn verdicts<'a>(&'a self, book: &Book) -> Result<Vec<Vec<Verdict<'a>>>> {
        let inputs = Inputs::read(book)?;
        let mut here = Report::new("");
        here.programs = read_declared(&book.config, &Options::default().search_path()?);
        let mut by_page: HashMap<&str, PageRuns<'a>> = HashMap::new();
        for (path, report) in &self.reports {
            for (entry, changed_program) in report.snippets.iter().zip(changed_programs(report, &here)) {
                let runs = by_page.entry(&entry.file).or_default();
                runs.by_id.entry(&entry.id).or_default().push((Run { path, report, entry }, changed_program));
            }
        }
        let mut verdicts = Vec::new();
        for page in &book.pages {
            let runs = by_page.remove(page.name.as_str()).unwrap_or_default();
            let orphans = runs.orphans(page);
            verdicts.push(
                page.snippets.iter().map(|snippet| runs.verdict(book, page, snippet, &inputs, &orphans)).collect(),
            );
        }
        Ok(verdicts)
    }
}

/// The results for one page. With each goes the name of a program that has changed since, if one has.
#[derive(Default)]
struct PageRuns<'a> {
    by_id: HashMap<&'a str, Vec<(Run<'a>, Option<&'a str>)>>,
}

impl<'a> PageRuns<'a> {
    /// The results of snippets that ran, and that the page no longer has in that form.
    fn orphans(&self, page: &Page) -> Vec<&'a Entry> {
        let mut by_id = self.by_id.clone();
        for snippet in &page.snippets {
            by_id.remove(snippet.id.as_str());
        }
        by_id
            .into_values()
            .flatten()
            .map(|(run, _)| run.entry)
            .filter(|entry| entry.status != Status::Skipped)
            .collect()
    }

    fn verdict(&self, book: &Book, page: &Page, snippet: &Snippet, inputs: &Inputs, orphans: &[&Entry]) -> Verdict<'a> {
        let current = inputs.of(page, snippet, &book.config);
        let (mut runs, mut change) = (Vec::new(), None);
        for &(run, changed_program) in self.by_id.get(snippet.id.as_str()).into_iter().flatten() {
            let has_same_inputs = run.entry.inputs.as_ref() == Some(&current);
            match changed_program {
                None if has_same_inputs => runs.push(run),
                _ if run.entry.status == Status::Skipped => {}
                None => change = Some("its fixture, settings or files have changed".into()),
                Some(name) => change = Some(format!("{name} has changed")),
            }
        }
        let severity = |run: &Run<'_>| match run.entry.status {
            Status::Failed => u8::from(run.entry.not_reached),
            Status::Passed => 2,
            Status::Skipped => 3,
        };
        let machine =
            |run: &Run<'a>| (&run.report.label, &run.report.kernel, &run.report.architecture, &run.report.machine);
        runs.sort_by_key(|run| (machine(run), severity(run), std::cmp::Reverse(&run.report.time)));
        runs.dedup_by_key(|run| machine(run));

        let line = page.source.origin(snippet.line).page_line;
        let was_edited = || orphans.iter().any(|entry| entry.line == line || entry.command == snippet.title());
        let worst = runs.iter().min_by_key(|run| severity(run)).map(|run| run.entry);
        let (standing, reason) = match (&snippet.attributes.skip, worst, change) {
            (Some(reason), ..) => (Standing::Excused, reason.clone()),
            (_, Some(entry), _) if entry.not_reached => (Standing::NotReached, "an earlier snippet failed".into()),
            (_, Some(entry), _) if entry.status == Status::Failed => (Standing::Failed, entry.reason().into()),
            (_, Some(entry), _) if entry.status == Status::Passed => (Standing::Passed, String::new()),
            _ if book.config.needs_real_hardware(&snippet.attributes.needs) => {
                (Standing::NeedsRealHardware, worst.map(Entry::reason).unwrap_or_default().into())
            }
            (_, _, Some(change)) => (Standing::OutOfDate, change),
            (_, Some(entry), _) => (Standing::Skipped, entry.reason().into()),
            _ if was_edited() => (Standing::OutOfDate, "it or a command before it was edited".into()),
            _ => (Standing::NeverRun, String::new()),
        };
        Verdict { standing, runs, reason }
    }
}

/// For each entry of `report`, a program that it tested and that is now another.
///
/// Another machine has its own builds, which cannot be seen from `here`. Its results hold until `inputs` change.
fn changed_programs<'a>(report: &'a Report, here: &Report) -> Vec<Option<&'a str>> {
    if !report.is_same_machine(here) {
        return vec![None; report.snippets.len()];
    }
    // A declared program that is not on `PATH` now is looked for where it was.
    let has_changed = |(name, tested): &(&String, &Program)| {
        here.programs.get(*name).map_or_else(|| tested.has_changed(), |now| now.sha256 != tested.sha256)
    };
    let declared = report.programs.iter().find(has_changed).map(|(name, _)| name.as_str());
    let mut by_page: HashMap<&str, Option<&str>> = HashMap::new();
    let of_entry = |entry: &'a Entry| {
        let changed = by_page.entry(&entry.file).or_insert(declared);
        *changed = changed.or_else(|| entry.ran.iter().find(|program| program.has_changed()).map(Program::name));
        *changed
    };
    report.snippets.iter().map(of_entry).collect()
}

fn own_folder(book: &Book) -> Vec<PathBuf> {
    let folder = book.reports_folder();
    if folder.exists() { vec![folder] } else { Vec::new() }
}

/// Whether a file is whole JSON that was never a report. A damaged report might have held a failure.
fn is_other_json(path: &Path) -> bool {
    let json = fs::read(path).ok().and_then(|bytes| serde_json::from_slice::<serde_json::Value>(&bytes).ok());
    json.is_some_and(|json| json.get("snippets").is_none())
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
