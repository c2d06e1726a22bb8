//! The host's files: cgroups, CPUs, memory, PMUs, mounts and processes.
//!
//! This is the only module that turns a name into a path, and it opens every path under one root directory. The same code
//! therefore reads this machine, a host that is mounted into a container, and a capture.
//!
//! A file that is missing, or that vanishes while it is read, is `None`. A file that is there but malformed is an error.

pub(crate) mod cgroup;
pub(crate) mod confine;
pub(crate) mod cpus;
pub(crate) mod directory;
pub(crate) mod hierarchy;
pub(crate) mod hugetlbfs;
mod journal;
pub(crate) mod memory;
pub(crate) mod mounts;
pub(crate) mod notify;
pub(crate) mod oom;
pub(crate) mod pmu;
pub(crate) mod process;
pub(crate) mod processor;
pub(crate) mod statistics;
pub(crate) mod sysv;
pub(crate) mod users;
mod warnings;

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use nix::sys::statfs;
use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags};

use crate::error::{Error, ErrorKind, Result, Topic};

/// Where a root keeps its recorded counters.
pub(crate) const RECORDING: &str = "/counters.jsonl";

/// The largest kernel or instance file that is read. A mount table of 10,000 containers is a tenth of it.
const MAX_FILE_BYTES: u64 = 64 << 20;

/// Marks a directory that a capture is being written into, or was until it was killed.
pub(crate) const UNFINISHED_CAPTURE: &str = ".cgperf-unfinished";

/// A machine, as the files under one root directory describe it: `/`, a host mounted into a container, or a capture.
#[derive(Debug, Clone)]
pub struct Host {
    shared: Arc<Shared>,
    journal: Option<Arc<journal::Journal>>,
}

#[derive(Debug)]
struct Shared {
    /// The root as it was given, for messages.
    shown: PathBuf,
    canonical: PathBuf,
    dir: OwnedFd,
    mounts: OnceLock<Result<mounts::MountTable>>,
    warnings: Mutex<warnings::Warnings>,
}

/// One name in a directory.
#[derive(Debug)]
pub(crate) struct Entry {
    pub name: OsString,
    pub inode: u64,
}

impl Host {
    /// Opens the host whose files are under `root`. No link or `..` leads out of it.
    pub fn open(root: impl AsRef<Path>) -> Result<Self> {
        let shown = root.as_ref().to_owned();
        let failed = |error: io::Error| {
            Error::file("open the root", &shown, error)
                .about(Topic::Captures)
                .with_fix("give --root or CGPERF_ROOT a directory that holds a host's proc/ and sys/, or a capture")
        };
        let canonical = shown.canonicalize().map_err(failed)?;
        let dir = rustix::fs::open(&canonical, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
            .map_err(|errno| failed(errno.into()))?;
        let shared = Shared { shown, canonical, dir, mounts: OnceLock::new(), warnings: Mutex::default() };
        let host = Self { shared: Arc::new(shared), journal: None };
        if !host.is_local() && host.exists(UNFINISHED_CAPTURE) {
            return Err(Error::not_found(format!("the capture in {} is unfinished", host.shared.shown.display()))
                .about(Topic::Captures)
                .with_fix("wait for `cgperf capture` to end, or run it again"));
        }
        Ok(host)
    }

    /// Whether the root is this process's own `/`.
    pub(crate) fn is_local(&self) -> bool {
        self.shared.canonical.as_os_str() == "/"
    }

    /// Whether the files are the running kernel's, and not a copy.
    pub(crate) fn is_live(&self) -> bool {
        self.is_local() || self.mount_table().is_ok_and(|table| table.live)
    }

    pub(crate) fn has_recording(&self) -> bool {
        !self.is_local() && self.exists(RECORDING)
    }

    /// Whether counts come from the running kernel, and not from a recording.
    pub(crate) fn has_live_counters(&self) -> bool {
        self.is_live() && !self.has_recording()
    }

    /// Whether the root is a saved copy of a host, and not this machine or one that is mounted into a container.
    pub(crate) fn is_capture(&self) -> bool {
        // A container may be given the host's sysfs without the cgroup mounts below it.
        let has_sysfs = || {
            let dir = self.open_dir(Path::new("/sys/devices")).ok().flatten();
            dir.is_some_and(|dir| statfs::fstatfs(dir).is_ok_and(|it| it.filesystem_type() == statfs::SYSFS_MAGIC))
        };
        self.has_recording() || !(self.is_live() || has_sysfs())
    }

    /// `path` as the user would name it.
    pub(crate) fn shown(&self, path: impl AsRef<Path>) -> PathBuf {
        self.shared.shown.join(relative(path.as_ref()))
    }

    /// `path` for the system calls that take no descriptor.
    pub(crate) fn absolute(&self, path: &Path) -> PathBuf {
        self.shared.canonical.join(relative(path))
    }

    pub(crate) fn exists(&self, path: impl AsRef<Path>) -> bool {
        self.try_exists(path.as_ref()).unwrap_or(false)
    }

    /// Fails where a directory on the way is closed to us.
    pub(crate) fn try_exists(&self, path: &Path) -> Result<bool> {
        Ok(self.open_with(path, OFlags::PATH)?.is_some())
    }

    pub(crate) fn open_dir(&self, path: &Path) -> Result<Option<File>> {
        self.open_with(path, OFlags::RDONLY | OFlags::DIRECTORY)
    }

    /// Opens a regular file of at most `limit` bytes. A pipe or a device in a dump would hang a reader.
    pub(crate) fn open_file(&self, path: &Path, limit: u64) -> Result<Option<File>> {
        let Some(file) = self.open_with(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY)? else {
            return Ok(None);
        };
        let Some(metadata) = self.unless_vanished(path, file.metadata())? else { return Ok(None) };
        if !metadata.is_file() {
            let found = if metadata.is_dir() { "a directory" } else { "a pipe or device" };
            return Err(Error::malformed(self.shown(path).display(), "a regular file", found));
        }
        if metadata.len() > limit {
            return Err(self.too_large(path, limit));
        }
        Ok(Some(file))
    }

    /// A file's bytes, or `None` if it is not there or vanishes meanwhile.
    pub(crate) fn read_bytes(&self, path: impl AsRef<Path>) -> Result<Option<Vec<u8>>> {
        let path = path.as_ref();
        let Some(file) = self.open_file(path, MAX_FILE_BYTES)? else { return Ok(None) };
        let mut bytes = Vec::with_capacity(1024);
        let read = self.unless_vanished(path, file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(self.too_large(path, MAX_FILE_BYTES));
        }
        if read.is_some() {
            self.journal_read(path, Some(&bytes));
        }
        Ok(read.map(|_| bytes))
    }

    /// A file's text, without the white space, NULs and byte-order mark that copies pick up at their ends.
    pub(crate) fn read(&self, path: impl AsRef<Path>) -> Result<Option<String>> {
        let padding = |c: char| c.is_whitespace() || c == '\0' || c == '\u{feff}';
        Ok(self.read_bytes(path)?.map(|bytes| String::from_utf8_lossy(&bytes).trim_matches(padding).to_owned()))
    }

    /// Reads a file through `parse`, which returns `None` for text that is not `expected`.
    pub(crate) fn parse<T>(
        &self,
        path: impl AsRef<Path>,
        expected: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let text = self.read(&path)?;
        log::debug!("read {}: {:.60}", path.as_ref().display(), text.as_deref().unwrap_or("missing"));
        let Some(text) = text else { return Ok(None) };
        parse(&text).map(Some).ok_or_else(|| Error::malformed(self.shown(path).display(), expected, &text))
    }

    pub(crate) fn number(&self, path: impl AsRef<Path>) -> Result<Option<u64>> {
        self.parse(path, "a whole number", |text| text.parse().ok())
    }

    /// What a link in `dir` points to. The target need not exist.
    pub(crate) fn link_target(&self, dir: &Path, name: &str) -> Option<Vec<u8>> {
        Some(rustix::fs::readlinkat(self.open_dir(dir).ok()??, name, Vec::new()).ok()?.into_bytes())
    }

    /// A directory's entries by name, or `None` if it is not there.
    pub(crate) fn list(&self, path: impl AsRef<Path>) -> Result<Option<Vec<Entry>>> {
        self.list_where(path.as_ref(), false)
    }

    fn list_where(&self, path: &Path, only_directories: bool) -> Result<Option<Vec<Entry>>> {
        let Some(dir) = self.open_dir(path)? else { return Ok(None) };
        self.journal_read(path, None);
        // A cgroup's directory has a link from each child, which spares reading the dozens of files in a leaf.
        if only_directories && self.is_live() && dir.metadata().is_ok_and(|metadata| metadata.nlink() == 2) {
            return Ok(Some(Vec::new()));
        }
        let read = || -> io::Result<Vec<Entry>> {
            let mut dir = Dir::new(dir)?;
            let mut entries = Vec::new();
            while let Some(entry) = dir.read().transpose()? {
                let name = entry.file_name();
                let file_type = match entry.file_type() {
                    FileType::Unknown => {
                        FileType::from_raw_mode(rustix::fs::statat(dir.fd()?, name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode)
                    }
                    known => known,
                };
                if (file_type == FileType::Directory || !only_directories) && name != c"." && name != c".." {
                    entries.push(Entry { name: OsStr::from_bytes(name.to_bytes()).into(), inode: entry.ino() });
                }
            }
            entries.sort_unstable_by(|a, b| a.name.cmp(&b.name));
            Ok(entries)
        };
        self.unless_vanished(path, read())
    }

    /// The names in a directory that are text; none if it is not there.
    pub(crate) fn names(&self, path: impl AsRef<Path>) -> Result<Vec<String>> {
        Ok(self.list(path)?.into_iter().flatten().filter_map(|entry| entry.name.into_string().ok()).collect())
    }

    /// A file of `/proc/sys/kernel` that only describes the host, so that losing it is no failure.
    pub(crate) fn kernel_text(&self, name: &str) -> Option<String> {
        self.tolerate(self.read(Path::new("/proc/sys/kernel").join(name))).flatten()
    }

    /// The first two numbers of its release.
    pub(crate) fn kernel_version(&self) -> Option<(u32, u32)> {
        let release = self.kernel_text("osrelease")?;
        let mut numbers = release.split(['.', '-']).map(|number| number.parse().ok());
        numbers.next()?.zip(numbers.next()?)
    }

    pub(crate) fn hostname(&self) -> Option<String> {
        self.kernel_text("hostname")
    }

    fn open_with(&self, path: &Path, flags: OFlags) -> Result<Option<File>> {
        let flags = flags | OFlags::CLOEXEC;
        let opened = if self.is_local() {
            rustix::fs::openat(&self.shared.dir, path, flags, Mode::empty())
        } else {
            confine::open(&self.shared.dir, path, flags)
        };
        self.unless_vanished(path, opened.map(File::from).map_err(io::Error::from))
    }

    /// A removed cgroup answers ENODEV and an ended process ESRCH: both are as good as absent.
    fn unless_vanished<T>(&self, path: &Path, result: io::Result<T>) -> Result<Option<T>> {
        match result {
            Ok(value) => Ok(Some(value)),
            Err(error) => match error.raw_os_error() {
                Some(libc::ENOENT | libc::ENOTDIR | libc::ENODEV | libc::ESRCH) => Ok(None),
                _ => Err(Error::file("read", &self.shown(path), error)),
            },
        }
    }

    fn too_large(&self, path: &Path, limit: u64) -> Error {
        let cause = format!("{} is over the limit of {} MiB", self.shown(path).display(), limit >> 20);
        Error::new(ErrorKind::Limit, cause)
            .with_fix("check that it is the right file: no host or capture writes one so large")
    }
}

fn relative(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}

pub(crate) fn unix_time_s() -> f64 {
    std::time::SystemTime::UNIX_EPOCH.elapsed().map_or(0.0, |since| since.as_micros() as f64 / 1e6)
}

#[cfg(test)]
pub(crate) mod testing {
    /// A host made of the given files, which lasts as long as the directory.
    pub(crate) fn host(files: &[(&str, &str)]) -> (tempfile::TempDir, super::Host) {
        let dir = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = dir.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        let host = super::Host::open(dir.path()).unwrap();
        (dir, host)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cgroup_removed_between_open_and_read_is_absent() {
        let (_dir, host) = testing::host(&[]);
        let read = |errno| host.unless_vanished::<()>(Path::new("/x"), Err(io::Error::from_raw_os_error(errno)));
        assert_eq!(read(libc::ENODEV), Ok(None));
        assert_eq!(read(libc::EIO).unwrap_err().kind(), ErrorKind::Io);
    }
}
