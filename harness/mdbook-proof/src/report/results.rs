//! The record of a run: what passed, on which machine, and with which inputs.
//!
//! The JSON is stored by users and merged across versions. Fields are only ever added, and a report that
//! lacks the later ones still reads.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::book::inputs::hash_texts;
use crate::book::program::Program;
use crate::error::{Error, Result, shown};
use crate::files::write_atomically;
use crate::report::log;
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
    /// A hash that tells apart machines with the same label.
    #[serde(default)]
    pub(crate) machine: String,
    /// The path from the reports folder to the book.
    #[serde(default)]
    pub(crate) book: String,
    /// The builds of the declared programs that it tested.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) programs: BTreeMap<String, Program>,
    /// A hash of the `PATH` that its shells started with.
    #[serde(default)]
    pub(crate) search_path: String,
}

/// The result of one snippet.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Entry {
    /// The page's path from the book's folder.
    pub file: String,
    /// The line of the opening fence, or of the link that includes it.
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) inputs: Option<String>,
    /// Whether it counts as failed only because an earlier failure kept it from running.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) not_reached: bool,
    /// The programs that it ran. It also depends on those of the entries before it on its page.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) ran: Vec<Program>,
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
        let machine_id = fs::read_to_string("/etc/machine-id").unwrap_or_default();
        Self {
            schema: SCHEMA,
            label: label.to_owned(),
            kernel: format!("{name} {release}"),
            architecture: system.machine().to_string_lossy().into_owned(),
            time: humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
            snippets: Vec::new(),
            machine: hash_texts(&[&*system.nodename().to_string_lossy(), &machine_id])[..12].to_owned(),
            book: String::new(),
            programs: BTreeMap::new(),
            search_path: String::new(),
        }
    }

    /// Whether both come from one machine, whatever their labels.
    pub(crate) fn is_same_machine(&self, other: &Self) -> bool {
        (&self.machine, &self.kernel, &self.architecture) == (&other.machine, &other.kernel, &other.architecture)
    }

    pub(crate) fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a report is plain data") + "\n"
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
        write_atomically(path, &self.to_json())
    }
}

impl Entry {
    /// `inputs` is the hash of the snippet's inputs as they were before it ran.
    pub(crate) fn new(outcome: &Outcome<'_>, inputs: String) -> Self {
        let Outcome { page, snippet, .. } = outcome;
        let (status, message) = match &outcome.skipped {
            Some(why) => (Status::Skipped, Some(why.clone())),
            None if outcome.faults.is_empty() => (Status::Passed, None),
            None => (Status::Failed, Some(log::faults(outcome, |line| page.portable_place(line)))),
        };
        Self {
            file: page.name.clone(),
            line: page.source.origin(snippet.line).page_line,
            id: snippet.id.clone(),
            command: snippet.title().into(),
            status,
            message,
            seconds: outcome.time.as_secs_f64(),
            inputs: Some(inputs),
            not_reached: outcome.not_reached,
            ran: outcome.programs.clone(),
        }
    }

    /// The first line of the message, without the place that a failure's starts with.
    pub(crate) fn reason(&self) -> &str {
        let first = self.message.as_deref().and_then(|message| message.lines().next()).unwrap_or_default();
        let after_place = first.split_once(": ").filter(|_| self.status == Status::Failed);
        after_place.map_or(first, |(_, reason)| reason).trim_end_matches(" (- page, + actual)")
    }
}
