//! Annotations, which GitHub Actions shows beside the line at fault. Elsewhere they are empty.

use std::env;
use std::path::Path;

use crate::error::{Error, shown};
use crate::run::runner::Outcome;

impl Error {
    /// Under GitHub Actions, the commands that show each mistake beside its line.
    pub(crate) fn annotations(&self) -> String {
        let Self::Pages(mistakes) = self else {
            return String::new();
        };
        mistakes.iter().map(|m| annotation(&m.path, m.line, &m.message)).collect()
    }
}

/// Under GitHub Actions, the commands that show faults beside their lines. Otherwise nothing.
pub(crate) fn annotations(outcomes: &[Outcome<'_>]) -> String {
    let mut text = String::new();
    for outcome in outcomes {
        for fault in &outcome.faults {
            let (path, line) = outcome.page.source.locate(fault.line);
            text += &annotation(path, line, &format!("{}\n{}", fault.summary, fault.detail));
        }
    }
    text
}

pub(crate) fn annotation(path: &Path, line: usize, message: &str) -> String {
    if env::var_os("GITHUB_ACTIONS").is_none_or(|value| value != "true") {
        return String::new();
    }
    let escape = |text: &str| text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A");
    let in_workspace = env::var_os("GITHUB_WORKSPACE").and_then(|top| path.strip_prefix(top).ok());
    let file = escape(&shown(in_workspace.unwrap_or(path))).replace(':', "%3A").replace(',', "%2C");
    format!("::error file={file},line={line},title=mdbook-proof::{}\n", escape(message.trim_end()))
}
