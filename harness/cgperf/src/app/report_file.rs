//! The file of `-o`, to which reports are appended as lines of JSON.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::{output, private};
use crate::error::{Error, Result, Topic};
use crate::report::Report;

pub(super) struct ReportFile {
    file: File,
    path: PathBuf,
    /// An interim report that is in the file: where it starts, and its line.
    interim: Option<(u64, String)>,
}

impl ReportFile {
    /// A new file is private, since reports hold command lines.
    pub(super) fn open(path: &Path) -> Result<Self> {
        let file = private::open(path, File::options().append(true)).map_err(|error| {
            Error::file("open", path, error).with_fix("give -o a file that you may write").about(Topic::Reports)
        })?;
        Ok(Self { file, path: path.to_owned(), interim: None })
    }

    /// It takes the place of an interim report.
    pub(super) fn append(&mut self, report: &Report) -> Result<()> {
        self.append_line(&output::json(report, &[]))
    }

    /// For a report that stays only if no other follows it.
    pub(super) fn append_interim(&mut self, report: &Report) -> Result<()> {
        let line = output::json(report, &[]);
        self.append_line(&line)?;
        let start = self.file.stream_position().ok().and_then(|end| end.checked_sub(line.len() as u64));
        self.interim = start.map(|start| (start, line));
        Ok(())
    }

    /// One write, so that several tasks can share a file.
    fn append_line(&mut self, line: &str) -> Result<()> {
        let separator = if self.ends_within_a_line() { "\n" } else { "" };
        let written = self.file.write_all([separator, line].concat().as_bytes());
        let written = written.and_then(|()| self.blank_out_interim());
        written.map_err(|error| Error::file("write", &self.path, error).about(Topic::Reports))
    }

    /// Others may have appended since, so its line becomes spaces in front of the next.
    fn blank_out_interim(&mut self) -> io::Result<()> {
        let Some((start, line)) = self.interim.take() else { return Ok(()) };
        // A descriptor that appends cannot write elsewhere.
        let reopen = || File::options().read(true).write(true).open(&self.path);
        let mut found = vec![0; line.len()];
        match private::as_owner_or_self(reopen) {
            Ok(file) if file.read_exact_at(&mut found, start).is_ok() && found == line.as_bytes() => {
                file.write_all_at(" ".repeat(line.len()).as_bytes(), start)
            }
            _ => Ok(()),
        }
    }

    /// A full disk leaves half a line, which the next report must not continue.
    fn ends_within_a_line(&self) -> bool {
        let (length, mut last) = (self.file.metadata().map_or(0, |metadata| metadata.len()), [b'\n']);
        let reader = || private::as_owner_or_self(|| File::open(&self.path));
        length > 0 && reader().and_then(|file| file.read_exact_at(&mut last, length - 1)).is_ok() && last != [b'\n']
    }
}
