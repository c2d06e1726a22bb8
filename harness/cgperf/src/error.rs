//! The one error type: a kind for programs, and a cause and a fix for people.
//!
//! Control characters are escaped as an error is made, so a name in it cannot forge a line. Code decides by an error's
//! kind, and never by its text.

use std::fmt;
use std::io;
use std::path::Path;

use crate::text::printable;

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, as `error.kind` gives it in JSON.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument makes no sense on any host.
    Usage,
    /// The kernel refused this user.
    Denied,
    /// The host cannot do it, whoever asks.
    Unsupported,
    /// A workload, cgroup or file is not there.
    NotFound,
    /// A name fits several workloads.
    Ambiguous,
    /// A file does not hold what it should.
    Malformed,
    /// A limit of the host's, or one of ours, is in the way.
    Limit,
    /// Any other failure of the system.
    Io,
}

impl ErrorKind {
    /// The kind's name in JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Usage => "usage",
            Self::Denied => "denied",
            Self::Unsupported => "unsupported",
            Self::NotFound => "not_found",
            Self::Ambiguous => "ambiguous",
            Self::Malformed => "malformed",
            Self::Limit => "limit",
            Self::Io => "io",
        }
    }
}

/// What an error is about, where the entry for its kind in the guide's Troubleshooting would be about something else.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(test, derive(clap::ValueEnum))]
#[cfg_attr(not(all(feature = "kube", feature = "serve")), allow(dead_code, reason = "some belong to those features"))]
pub(crate) enum Topic {
    Captures,
    Cluster,
    Command,
    Files,
    Kubelet,
    Listening,
    Reports,
}

impl Topic {
    fn anchor(self) -> &'static str {
        match self {
            Self::Captures => "captures",
            Self::Cluster => "cluster",
            Self::Command => "command",
            Self::Files => "files",
            Self::Kubelet => "kubelet",
            Self::Listening => "listening",
            Self::Reports => "reports",
        }
    }
}

/// A failure, with its cause and, where one is known, its fix.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    cause: String,
    fix: Option<String>,
    topic: Option<Topic>,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, cause: impl Into<String>) -> Self {
        Self { kind, cause: printable(&cause.into()).into_owned(), fix: None, topic: None }
    }

    pub(crate) fn usage(cause: impl Into<String>) -> Self {
        Self::new(ErrorKind::Usage, cause)
    }

    pub(crate) fn unsupported(cause: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unsupported, cause)
    }

    pub(crate) fn not_found(cause: impl Into<String>) -> Self {
        Self::new(ErrorKind::NotFound, cause)
    }

    /// `place` holds `found` where it should hold `expected`.
    pub(crate) fn malformed(place: impl fmt::Display, expected: &str, found: &str) -> Self {
        const SHOWN: usize = 60;
        let more = if found.chars().nth(SHOWN).is_some() { "..." } else { "" };
        let found: String = found.chars().take(SHOWN).collect();
        Self::new(ErrorKind::Malformed, format!("{place}: expected {expected}, found {found:?}{more}"))
            .with_fix("correct the file, or copy it again from its host")
    }

    /// `action`, a verb, failed on `path`.
    pub(crate) fn file(action: &str, path: &Path, error: impl Into<io::Error>) -> Self {
        let error = Self::system(format_args!("{action} {}", path.display()), error);
        // The entries for these kinds are about workloads and about counting.
        if matches!(error.kind, ErrorKind::NotFound | ErrorKind::Denied) { error.about(Topic::Files) } else { error }
    }

    /// A command of the user's would not start.
    pub(crate) fn cannot_run(program: impl fmt::Display, error: io::Error) -> Self {
        Self::system(format_args!("run {program}"), error)
            .about(Topic::Command)
            .with_fix("check the command after `--`")
    }

    /// The system failed to do `action`.
    pub(crate) fn system(action: impl fmt::Display, error: impl Into<io::Error>) -> Self {
        let error = error.into();
        let cause = format!("cannot {action}: {error}");
        match error.raw_os_error() {
            Some(libc::EACCES | libc::EPERM) => {
                Self::new(ErrorKind::Denied, cause).with_fix("run as a user who may, or change the permissions")
            }
            Some(libc::ENOENT) => Self::not_found(cause),
            Some(libc::EMFILE | libc::ENFILE) => Self::new(ErrorKind::Limit, cause).with_fix("raise `ulimit -n`"),
            Some(libc::ENOSPC | libc::EDQUOT) => {
                Self::new(ErrorKind::Io, cause).with_fix("free some space, and try again")
            }
            _ => Self::new(ErrorKind::Io, cause),
        }
    }

    pub(crate) fn with_fix(mut self, fix: impl Into<String>) -> Self {
        self.fix = Some(printable(&fix.into()).into_owned());
        self
    }

    pub(crate) fn about(mut self, topic: Topic) -> Self {
        self.topic = Some(topic);
        self
    }

    /// The anchor of its entry in the guide's Troubleshooting.
    pub(crate) fn entry(&self) -> &'static str {
        self.topic.map_or(self.kind.as_str(), Topic::anchor)
    }

    /// Adds an indented line to the cause.
    pub(crate) fn with_detail(mut self, detail: impl fmt::Display) -> Self {
        self.cause = format!("{}\n  {}", self.cause, printable(&detail.to_string()));
        self
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Why it went wrong.
    pub fn cause(&self) -> &str {
        &self.cause
    }

    /// What to do about it.
    pub fn fix(&self) -> Option<&str> {
        self.fix.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)?;
        self.fix.iter().try_for_each(|fix| write!(f, "\n  fix: {fix}"))
    }
}

impl std::error::Error for Error {}

/// Joins names for a message, leaving out the tail of a long list.
pub(crate) fn listing(items: impl IntoIterator<Item = impl fmt::Display>) -> String {
    const SHOWN: usize = 12;
    let mut items = items.into_iter();
    let shown: Vec<String> = items.by_ref().take(SHOWN).map(|item| item.to_string()).collect();
    match items.count() {
        0 if shown.is_empty() => "none".to_owned(),
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use clap::ValueEnum;

    use super::ErrorKind::*;
    use super::*;

    #[test]
    fn every_error_names_an_entry_of_the_guide() {
        let page = concat!(env!("CARGO_MANIFEST_DIR"), "/../../book/src/troubleshooting.md");
        let page = std::fs::read_to_string(page).unwrap();
        let by_kind =
            [Usage, Denied, Unsupported, NotFound, Ambiguous, Malformed, Limit, Io].map(|it| Error::new(it, ""));
        let by_topic = Topic::value_variants().iter().map(|topic| Error::new(Io, "").about(*topic));
        for error in by_kind.into_iter().chain(by_topic) {
            assert!(page.contains(&format!(" {{#{}}}\n", error.entry())), "no entry for {error:?}");
        }
    }
}
