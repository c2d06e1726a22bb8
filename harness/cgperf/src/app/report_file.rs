//! The file of `-o`, to which reports are appended as lines of JSON.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::{output, private};
use crate::error::{Error, Result, Topic};
use crate::report::Report;

pub(super) struct ReportFile {
    file: File,
    path: PathBuf,
}

impl ReportFile {
    /// A new file is private, since reports hold command lines.
    pub(super) fn open(path: &Path) -> Result<Self> {
        let file = private::open(path, File::options().append(true)).map_err(|error| {
            Error::file("open", path, error).with_fix("give -o a file that you may write").about(Topic::Reports)
        })?;
        Ok(Self { file, path: path.to_owned() })
    }

    /// One write, so that several tasks can share a file.
    pub(super) fn append(&mut self, report: &Report) -> Result<()> {
        let line = output::json(report, &[]);
        let line = if self.ends_within_a_line() { format!("\n{line}") } else { line };
        self.file
            .write_all(line.as_bytes())
            .map_err(|error| Error::file("write", &self.path, error).about(Topic::Reports))
    }

    /// A full disk leaves half a line, which the next report must not continue.
    fn ends_within_a_line(&self) -> bool {
        let (length, mut last) = (self.file.metadata().map_or(0, |metadata| metadata.len()), [b'\n']);
        let reader = || private::as_owner_or_self(|| File::open(&self.path));
        length > 0 && reader().and_then(|file| file.read_exact_at(&mut last, length - 1)).is_ok() && last != [b'\n']
    }
}
