//! What a step printed, and how each of its commands ended.

use std::time::Duration;

/// The most that one command may print.
pub(crate) const OUTPUT_LIMIT: usize = 4 << 20;

#[derive(Debug, Clone, Default)]
pub(crate) struct Output {
    /// stdout and stderr together, as a terminal would show them, without blank lines at the end.
    pub lines: Vec<String>,
    /// Other true accounts of it, which a page may show instead: with its control characters, or with
    /// what background jobs printed.
    pub other_views: Vec<Vec<String>>,
    /// Whether a `[..]` in `lines` stands for the working directory, and was not printed.
    pub names_directory: bool,
    /// The temporary directory, if a `varies` rule has kept a path in `lines` as it was printed.
    pub scratch: Option<String>,
    /// One for each command that ran.
    pub endings: Vec<Ending>,
}

impl Output {
    pub(crate) fn views(&self) -> impl Iterator<Item = &Vec<String>> {
        std::iter::once(&self.lines).chain(&self.other_views)
    }

    pub(crate) fn add_view(&mut self, view: Vec<String>) {
        if !self.views().any(|known| *known == view) {
            self.other_views.push(view);
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Ending {
    pub end: End,
    /// The status of a stage that failed in a pipeline, where the pipeline's own status does not show it.
    pub hidden_status: Option<u8>,
    /// Which stage that was, for a message.
    pub hidden_stage: String,
    /// What failed inside the command, or in a job that it started.
    pub failures: Vec<Failure>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Failure {
    pub command: String,
    pub status: u8,
    /// The last line that it printed.
    pub last_line: Option<String>,
    /// The next command, if that reads the status.
    pub status_reader: Option<String>,
    /// Whether it was typed to an interpreter, which reports errors but has no status for them.
    pub is_typed: bool,
}

impl From<End> for Ending {
    fn from(end: End) -> Self {
        Self { end, hidden_status: None, hidden_stage: String::new(), failures: Vec::new() }
    }
}

impl Ending {
    /// The statuses of the failures that its own status may not show.
    pub(crate) fn inner_statuses(&self) -> impl Iterator<Item = u8> {
        self.hidden_status.into_iter().chain(self.failures.iter().map(|failure| failure.status))
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum End {
    Status(u8),
    /// A server that is ready, and goes on.
    Serving,
    /// A server that did not get ready in this time.
    NotReady(Duration),
    TimedOut(Duration),
    Flooded,
    ShellExited(u8),
    /// The harness got Ctrl-C.
    Interrupted,
}

impl End {
    pub(crate) fn leaves_shell_usable(self) -> bool {
        matches!(self, Self::Status(_) | Self::Serving | Self::NotReady(_))
    }
}
