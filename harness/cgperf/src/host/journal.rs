//! Keeps what readers read, so that a capture holds just what they need and has no list of its own.
//!
//! Only the kernel's descriptions of the host are kept unasked: files in `/sys`, in `/proc/sys`, directly in `/proc`,
//! and in a cgroup mount. Any other file may be private. Its reader says with [`Host::keep`] what little of it a
//! replay needs, and reads past the journal with [`Host::unjournaled`] what no replay should have.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use super::Host;
use crate::error::Result;

#[derive(Debug, Default)]
pub(crate) struct Journal {
    /// Each file's bytes when it was first read. `None` for a folder.
    entries: Mutex<BTreeMap<PathBuf, Option<Vec<u8>>>>,
}

impl Journal {
    pub(crate) fn take(&self) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
        std::mem::take(&mut self.entries.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn add(&self, path: &Path, bytes: Option<&[u8]>) {
        let mut entries = self.entries.lock().unwrap_or_else(PoisonError::into_inner);
        if !entries.contains_key(path) {
            entries.insert(path.to_owned(), bytes.map(<[u8]>::to_vec));
        }
    }
}

impl Host {
    pub(crate) fn with_own_warnings(&self) -> Result<Self> {
        Self::open(&self.shared.shown)
    }

    /// The same host with warnings of its own, whose readers leave what they read in the journal.
    pub(crate) fn journaled(&self) -> Result<(Self, Arc<Journal>)> {
        let journal = Arc::<Journal>::default();
        Ok((Self { journal: Some(journal.clone()), ..self.with_own_warnings()? }, journal))
    }

    pub(crate) fn unjournaled(&self) -> Self {
        Self { shared: self.shared.clone(), journal: None }
    }

    pub(crate) fn is_journaled(&self) -> bool {
        self.journal.is_some()
    }

    /// Whether a capture is to have anything in this folder.
    pub(super) fn has_kept_from(&self, folder: &Path) -> bool {
        self.journal.as_ref().is_some_and(|journal| {
            let entries = journal.entries.lock().unwrap_or_else(PoisonError::into_inner);
            entries.range(folder.to_owned()..).next().is_some_and(|(path, _)| path.starts_with(folder))
        })
    }

    /// Gives a capture a file with these bytes, unless it has that file already.
    pub(crate) fn keep(&self, path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) {
        if let Some(journal) = &self.journal {
            journal.add(path.as_ref(), Some(bytes.as_ref()));
        }
    }

    /// Adds a line to a capture's file, unless that has it already.
    pub(crate) fn keep_line(&self, path: impl AsRef<Path>, line: &str) {
        let Some(journal) = &self.journal else { return };
        let mut entries = journal.entries.lock().unwrap_or_else(PoisonError::into_inner);
        let bytes = entries.entry(path.as_ref().to_owned()).or_default().get_or_insert_default();
        if !bytes.split(|&byte| byte == b'\n').any(|kept| kept == line.as_bytes()) {
            bytes.extend(line.bytes().chain([b'\n']));
        }
    }

    pub(crate) fn keep_directory(&self, path: impl AsRef<Path>) {
        if let Some(journal) = &self.journal {
            journal.add(path.as_ref(), None);
        }
    }

    /// Notes that a file, or with `None` a folder, was read.
    pub(super) fn journal_read(&self, path: &Path, bytes: Option<&[u8]>) {
        if let Some(journal) = &self.journal
            && self.describes_the_host(path)
        {
            journal.add(path, bytes);
        }
    }

    fn describes_the_host(&self, path: &Path) -> bool {
        let in_cgroups =
            || self.mount_table().is_ok_and(|table| table.mounts.iter().any(|mount| path.starts_with(&mount.point)));
        let is_process = path.file_name().is_some_and(|name| name.as_encoded_bytes().iter().all(u8::is_ascii_digit));
        path.starts_with("/sys")
            || path.starts_with("/proc/sys")
            || (path.parent() == Some(Path::new("/proc")) && !is_process)
            || in_cgroups()
    }
}
