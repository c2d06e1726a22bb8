//! The record of a run: what passed, and on which machine.

use std::fs;
use std::path::Path;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, shown};
use crate::files::write_atomically;
use crate::run::runner::Outcome;

const SCHEMA: u32 = 1;

/// The results of one run on one machine.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    schema: u32,
    /// The machine's name, such as `host` or a virtual machine's.
    pub label: String,
    /// As `uname -sr` prints it.
    pub kernel: String,
    /// As `uname -m` prints it.
    pub architecture: String,
    /// When the run began, in RFC 3339 form and UTC.
    pub time: String,
    /// One entry for each snippet that was selected.
    pub snippets: Vec<Entry>,
}

/// The result of one snippet.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Entry {
    /// The page's path from the book's folder.
    pub file: String,
    /// The line of the opening fence.
    pub line: usize,
    /// Changes whenever the snippet does, or a command that its shell runs before it.
    pub id: String,
    /// The first line of its first command.
    pub command: String,
    /// How it ended.
    pub status: Status,
    /// Why it failed or was skipped.
    pub message: Option<String>,
    /// How long its commands took.
    pub seconds: f64,
}

/// How a snippet ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// It ran, and did what the page says.
    Passed,
    /// It did something else, or could not run when it had to.
    Failed,
    /// It was not run.
    Skipped,
}

impl Report {
    pub(crate) fn new(label: &str) -> Self {
        let system = rustix::system::uname();
        let (name, release) = (system.sysname().to_string_lossy(), system.release().to_string_lossy());
        Self {
            schema: SCHEMA,
            label: label.to_owned(),
            kernel: format!("{name} {release}"),
            architecture: system.machine().to_string_lossy().into_owned(),
            time: humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
            snippets: Vec::new(),
        }
    }

    /// How many snippets ended with `status`.
    pub fn count(&self, status: Status) -> usize {
        self.snippets.iter().filter(|entry| entry.status == status).count()
    }

    /// Reads a report that [`Report::write`] wrote.
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = fs::read(path).map_err(Error::io(path))?;
        let why = match serde_json::from_slice::<Self>(&bytes) {
            Ok(report) if report.schema == SCHEMA => return Ok(report),
            Ok(report) => format!("its schema is {}, not {SCHEMA}", report.schema),
            Err(cause) => cause.to_string(),
        };
        Err(Error::Setup(format!("{} is not a report: {why}. Remove it", shown(path))))
    }

    /// Saves the report as JSON.
    pub fn write(&self, path: &Path) -> Result<()> {
        let json = serde_json::to_string_pretty(self).expect("a report is plain data");
        write_atomically(path, &(json + "\n"))
    }
}

impl From<&Outcome<'_>> for Entry {
    fn from(outcome: &Outcome<'_>) -> Self {
        let (status, message) = match &outcome.skipped {
            Some(why) => (Status::Skipped, Some(why.clone())),
            None if outcome.faults.is_empty() => (Status::Passed, None),
            None => (Status::Failed, Some(crate::report::log::faults(outcome, &outcome.page.name))),
        };
        Self {
            file: outcome.page.name.clone(),
            line: outcome.snippet.line,
            id: outcome.snippet.id.clone(),
            command: outcome.snippet.steps[0].command.lines().next().unwrap_or_default().into(),
            status,
            message,
            seconds: outcome.time.as_secs_f64(),
        }
    }
}
