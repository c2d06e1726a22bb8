//! Makes a capture appear whole or not at all.
//!
//! It is written into a hidden directory, which takes its place at the end. A capture that fails removes that directory, and
//! one that is killed leaves it to the next attempt, which a lock tells that nobody is using it.

use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use rustix::fs::Dir;

use crate::app::private::{PrivateDir, as_owner_or_self};
use crate::error::{Error, ErrorKind, Result, Topic};
use crate::host::UNFINISHED_CAPTURE;

pub(super) struct Staging {
    destination: PathBuf,
    directory: PathBuf,
    /// Whether the destination was there, empty. It may be a mount point, so it is filled and not replaced.
    is_inside: bool,
    /// The hidden directory, locked.
    dir: PrivateDir,
}

impl Staging {
    /// Fails unless `destination` is missing or an empty directory.
    pub(super) fn begin(destination: &Path) -> Result<Self> {
        let is_inside = as_owner_or_self(|| fs::symlink_metadata(destination)).is_ok();
        let is_empty = || {
            as_owner_or_self(|| fs::read_dir(destination)).is_ok_and(|mut entries| {
                entries.all(|entry| entry.is_ok_and(|entry| entry.file_name() == UNFINISHED_CAPTURE))
            })
        };
        let directory = match destination.file_name() {
            _ if is_inside && is_empty() => destination.join(UNFINISHED_CAPTURE),
            Some(name) if !is_inside => {
                destination.with_file_name(OsString::from_iter([".".as_ref(), name, UNFINISHED_CAPTURE.as_ref()]))
            }
            _ => {
                let cause = format!("{} already exists, and a capture never overwrites", destination.display());
                return Err(Error::new(ErrorKind::Io, cause)
                    .about(Topic::Captures)
                    .with_fix("name a new or empty directory"));
            }
        };
        if as_owner_or_self(|| File::open(&directory))
            .is_ok_and(|left| matches!(left.try_lock(), Err(TryLockError::WouldBlock)))
        {
            let cause = format!("another capture is being written to {}", destination.display());
            return Err(Error::new(ErrorKind::Io, cause)
                .about(Topic::Captures)
                .with_fix("wait for it, or name another directory"));
        }
        let dir = make_anew(&directory).map_err(|error| Error::file("create", destination, error))?;
        // Some network file systems cannot lock a directory, which only loses the check above.
        let _ = dir.handle.try_lock();
        Ok(Self { destination: destination.to_owned(), directory, is_inside, dir })
    }

    /// Creates the file that the host has at `path`.
    pub(super) fn create(&self, path: &Path) -> Result<File> {
        self.dir.create_file(path).map_err(|error| self.cannot_write(path, error))
    }

    pub(super) fn write(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        self.create(path)?.write_all(bytes).map_err(|error| self.cannot_write(path, error))
    }

    pub(super) fn cannot_write(&self, path: &Path, error: io::Error) -> Error {
        Error::file("write", &self.destination.join(path.strip_prefix("/").unwrap_or(path)), error)
    }

    pub(super) fn finish(self) -> Result<()> {
        as_owner_or_self(|| self.move_into_place()).map_err(|error| Error::file("finish", &self.destination, error))
    }

    fn move_into_place(&self) -> io::Result<()> {
        if !self.is_inside {
            return fs::rename(&self.directory, &self.destination);
        }
        // Until the hidden directory is gone, no command takes the destination for a capture.
        let destination = File::open(&self.destination)?;
        for entry in Dir::read_from(&self.dir.handle)?.collect::<Result<Vec<_>, _>>()? {
            let name = entry.file_name();
            if name != c"." && name != c".." {
                rustix::fs::renameat(&self.dir.handle, name, &destination, name)?;
            }
        }
        fs::remove_dir(&self.directory)
    }
}

fn make_anew(directory: &Path) -> io::Result<PrivateDir> {
    if as_owner_or_self(|| fs::symlink_metadata(directory)).is_ok() {
        as_owner_or_self(|| fs::remove_dir_all(directory))?;
    }
    if let Some(parent) = directory.parent() {
        as_owner_or_self(|| fs::create_dir_all(parent))?;
    }
    PrivateDir::create(directory)
}

impl Drop for Staging {
    fn drop(&mut self) {
        // After `finish` there is nothing here to remove.
        let _ = as_owner_or_self(|| fs::remove_dir_all(&self.directory));
        let _ = self.dir.handle.unlock();
    }
}
