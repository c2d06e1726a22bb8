//! A page's text with its includes expanded, and the place on disk that each line of it comes from.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use crate::error::{Error, Mistake, Result};

/// The most that a page may hold, with all that it includes.
pub(super) const MAX_BYTES: usize = 8 << 20;

#[derive(Debug, Clone)]
pub(crate) struct SourceFile {
    pub path: PathBuf,
    pub text: String,
    /// Whether a link picks its lines by number, so that none can be added or removed.
    pub is_cut_by_number: bool,
}

/// Where a line of the expanded text starts.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Origin {
    /// An index into [`Source::files`].
    pub file: usize,
    pub line: usize,
    /// The line of the page itself that holds it, or the link to it.
    pub page_line: usize,
    /// How many bytes of indentation an include has put before it.
    pub indent: usize,
}

#[derive(Debug, Default)]
pub(crate) struct Source {
    pub text: String,
    /// The page, then each file that it includes.
    pub files: Vec<SourceFile>,
    /// One for each line of `text`.
    pub(super) origins: Vec<Origin>,
}

impl Source {
    pub(crate) fn origin(&self, line: usize) -> Origin {
        self.origins[line.clamp(1, self.origins.len()) - 1]
    }

    /// The file and the line in it.
    pub(crate) fn locate(&self, line: usize) -> (&Path, usize) {
        let origin = self.origin(line);
        (&self.files[origin.file].path, origin.line)
    }
}

pub(super) fn read_bounded(path: &Path) -> io::Result<Vec<u8>> {
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a plain file"));
    }
    if metadata.len() > MAX_BYTES as u64 {
        return Err(io::Error::other(format!("it is larger than {} MiB, the limit for a page", MAX_BYTES >> 20)));
    }
    fs::read(path)
}

/// Reads a Markdown file, and refuses one that mdBook and this crate might read differently.
pub(crate) fn read_page(path: &Path) -> Result<String> {
    let bytes = read_bounded(path).map_err(Error::io(path))?;
    let mistake = |before: &[u8], message: &str| {
        let line = before.split(|&byte| byte == b'\n').count();
        Error::Pages(vec![Mistake { path: path.to_owned(), line, message: message.into() }])
    };
    let not_utf8 = |at| mistake(&bytes[..at], "this is not UTF-8, as Markdown tools need. Save it as UTF-8");
    let text = str::from_utf8(&bytes).map_err(|cause| not_utf8(cause.valid_up_to()))?;
    if let Some(at) = text.find('\0') {
        return Err(not_utf8(at));
    }
    match text.match_indices('\r').find(|&(at, _)| bytes.get(at + 1) != Some(&b'\n')) {
        Some((at, _)) => Err(mistake(&bytes[..at], "a line ends in a bare CR. Save it with LF or CRLF")),
        None => Ok(text.to_owned()),
    }
}
