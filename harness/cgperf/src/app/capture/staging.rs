//! Makes a capture appear whole or not at all.
//!
//! It is written into a hidden folder, which takes its place at the end. A capture that fails removes that folder, and
//! one that is killed leaves it to the next attempt, which a lock tells that nobody is using it.

use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use crate::error::{Error, ErrorKind, Result, Topic};
use crate::host::UNFINISHED_CAPTURE;

pub(super) struct Staging {
    destination: PathBuf,
    pub folder: PathBuf,
    /// Whether the destination was there, empty. It may be a mount point, so it is filled and not replaced.
    is_inside: bool,
    lock: File,
}

impl Staging {
    /// Fails unless `destination` is missing or an empty folder.
    pub(super) fn begin(destination: &Path) -> Result<Self> {
        let is_inside = fs::symlink_metadata(destination).is_ok();
        let is_empty = || {
            fs::read_dir(destination).is_ok_and(|mut entries| {
                entries.all(|entry| entry.is_ok_and(|entry| entry.file_name() == UNFINISHED_CAPTURE))
            })
        };
        let folder = match destination.file_name() {
            _ if is_inside && is_empty() => destination.join(UNFINISHED_CAPTURE),
            Some(name) if !is_inside => {
                destination.with_file_name(OsString::from_iter([".".as_ref(), name, UNFINISHED_CAPTURE.as_ref()]))
            }
            _ => {
                let cause = format!("{} already exists, and a capture never overwrites", destination.display());
                return Err(Error::new(ErrorKind::Io, cause)
                    .about(Topic::Captures)
                    .with_fix("name a new or empty folder"));
            }
        };
        if File::open(&folder).is_ok_and(|left| matches!(left.try_lock(), Err(TryLockError::WouldBlock))) {
            let cause = format!("another capture is being written to {}", destination.display());
            return Err(Error::new(ErrorKind::Io, cause)
                .about(Topic::Captures)
                .with_fix("wait for it, or name another folder"));
        }
        let lock = make_anew(&folder).map_err(|error| Error::file("create", destination, error))?;
        // Some network file systems cannot lock a folder, which only loses the check above.
        let _ = lock.try_lock();
        Ok(Self { destination: destination.to_owned(), folder, is_inside, lock })
    }

    pub(super) fn finish(self) -> Result<()> {
        self.move_into_place().map_err(|error| Error::file("finish", &self.destination, error))
    }

    fn move_into_place(&self) -> io::Result<()> {
        if !self.is_inside {
            return fs::rename(&self.folder, &self.destination);
        }
        // Until the hidden folder is gone, no command takes the destination for a capture.
        for entry in fs::read_dir(&self.folder)?.collect::<io::Result<Vec<_>>>()? {
            fs::rename(entry.path(), self.destination.join(entry.file_name()))?;
        }
        fs::remove_dir(&self.folder)
    }
}

fn make_anew(folder: &Path) -> io::Result<File> {
    if fs::symlink_metadata(folder).is_ok() {
        fs::remove_dir_all(folder)?;
    }
    if let Some(parent) = folder.parent() {
        fs::create_dir_all(parent)?;
    }
    fs::create_dir(folder)?;
    File::open(folder)
}

impl Drop for Staging {
    fn drop(&mut self) {
        // After `finish` there is nothing here to remove.
        let _ = fs::remove_dir_all(&self.folder);
        let _ = self.lock.unlock();
    }
}
