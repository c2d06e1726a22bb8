//! What to run, and how.
//!
//! A filter never splits a shell: the snippets before a selected one run too, since it may rely on them.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, thread};

use crate::book::part::{Part, Pasting, Stage};
use crate::error::{Error, Result};

/// The settings of a run.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Options {
    /// Requirements whose absence is a failure instead of a skip.
    pub require: Vec<String>,
    /// Multiplies every timeout.
    pub timeout_scale: f64,
    /// What reports call this machine.
    pub label: String,
    /// Folders that go before `PATH`.
    pub path: Vec<PathBuf>,
    /// How many shells may run at once.
    pub jobs: NonZeroUsize,
    /// Only these pages or snippets, unless it is empty.
    pub only: Vec<Place>,
    /// Only parts of this kind.
    pub kind: Option<Kind>,
    /// Only parts in which a snippet has one of these requirements, unless it is empty.
    pub needing: Vec<String>,
    /// Which of this machine's recorded results stand in for a run.
    pub(crate) reuse: Reuse,
    /// Whether `update` also overwrites lines that it would take for the author's.
    pub(crate) force: bool,
    /// What the parts of [`Kind::Pasted`] hold.
    pub(crate) pasting: Pasting,
}

/// A shell's recorded results are reused only while none of its snippets and inputs has changed.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Reuse {
    Nothing,
    UnlessFailed,
    /// Also failures, except on the pages that hold one of these files.
    UnlessFailedIn(Vec<PathBuf>),
}

/// Where a part of a page runs.
#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Kind {
    /// On a copy of a fixture.
    Fixture,
    /// On the host.
    Live,
    /// Each page's fixture snippets in one shell, as a reader pastes them. Never run by default.
    Pasted,
}

/// `FILE` or `FILE:LINE`.
#[derive(Debug, Clone)]
pub struct Place {
    /// A page's path, or the end of it.
    pub file: PathBuf,
    /// A line of a snippet. The snippets before it in its shell run too, as it may rely on them.
    pub line: Option<usize>,
}

impl From<&str> for Place {
    fn from(text: &str) -> Self {
        match text.rsplit_once(':').map(|(file, line)| (file, line.parse())) {
            Some((file, Ok(line))) => Self { file: file.into(), line: Some(line) },
            _ => Self { file: text.into(), line: None },
        }
    }
}

/// A CPU would idle whenever its shell waits for the disk, or for the harness on another CPU. One more shell fills those gaps.
fn default_jobs() -> NonZeroUsize {
    let cpus = thread::available_parallelism().unwrap_or(NonZeroUsize::MIN);
    cpus.saturating_add(usize::from(cpus.get() > 1))
}

impl Default for Options {
    fn default() -> Self {
        Self {
            require: Vec::new(),
            timeout_scale: 1.0,
            label: "host".into(),
            path: Vec::new(),
            jobs: default_jobs(),
            only: Vec::new(),
            kind: None,
            needing: Vec::new(),
            reuse: Reuse::Nothing,
            force: false,
            pasting: Pasting::Fixtures,
        }
    }
}

impl Options {
    /// The defaults, with `PROOF_REQUIRE`, `PROOF_TIMEOUT_SCALE` and `PROOF_LABEL` applied.
    pub fn from_env() -> Result<Self> {
        let variable = |name| {
            let value = env::var_os(name).filter(|value| !value.is_empty());
            value.map(|value| value.to_string_lossy().into_owned())
        };
        let mut options = Self::default();
        if let Some(names) = variable("PROOF_REQUIRE") {
            let names = names.split(['+', ',', ' ']).filter(|name| !name.is_empty());
            options.require = names.map(String::from).collect();
        }
        if let Some(text) = variable("PROOF_TIMEOUT_SCALE") {
            let scale = text.parse().ok().filter(|&scale: &f64| scale > 0.0 && scale.is_finite());
            options.timeout_scale = scale
                .ok_or_else(|| Error::Setup(format!("PROOF_TIMEOUT_SCALE is `{text}`. Set it to a number above 0")))?;
        }
        if let Some(label) = variable("PROOF_LABEL") {
            options.label = label;
        }
        Ok(options)
    }

    pub(crate) fn scaled(&self, timeout: Duration) -> Duration {
        let millis = timeout.as_secs_f64() * 1000.0 * self.timeout_scale;
        Duration::from_millis(millis.ceil() as u64)
    }

    pub(crate) fn search_path(&self) -> Result<OsString> {
        let inherited = env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
        // Snippets run elsewhere, where a relative folder would mean something else.
        let folders = self.path.iter().cloned().chain(env::split_paths(&inherited));
        env::join_paths(folders.filter_map(|folder| std::path::absolute(folder).ok()))
            .map_err(|cause| Error::Setup(format!("cannot extend PATH: {cause}")))
    }

    /// As much of `part` as these options ask for.
    pub(crate) fn select<'a>(&self, mut part: Part<'a>) -> Option<Part<'a>> {
        let kind = match part.stage {
            Stage::Fixture(_) => Kind::Fixture,
            Stage::Live => Kind::Live,
            Stage::Pasted(..) => Kind::Pasted,
        };
        let needed = self.needing.is_empty() || part.needs().any(|n| self.needing.contains(n));
        if !needed || self.kind.is_some_and(|wanted| wanted != kind) {
            return None;
        }
        if !self.only.is_empty() {
            let length = self.only.iter().filter_map(|place| place.reach(&part)).max()?;
            part.snippets.truncate(length);
        }
        Some(part)
    }
}

impl Place {
    /// How many of the part's snippets must run to cover this place.
    pub(crate) fn reach(&self, part: &Part<'_>) -> Option<usize> {
        let source = &part.page.source;
        let canonical = self.file.canonicalize().ok();
        let is_named = |path: &PathBuf| path.ends_with(&self.file) || canonical.as_ref() == Some(path);
        let file = source.files.iter().position(|file| is_named(&file.path))?;
        let is_here = |line| {
            let origin = source.origin(line);
            match self.line {
                Some(wanted) => {
                    (origin.file, origin.line) == (file, wanted) || (file == 0 && origin.page_line == wanted)
                }
                None => file == 0 || origin.file == file,
            }
        };
        let last = part.snippets.iter().rposition(|snippet| (snippet.line..=snippet.last_line).any(is_here))?;
        Some(last + 1)
    }
}
