//! The directory of reports that `record` writes and `report --from` reads.
//!
//! ```text
//! DIR/UID/job+ID+ALIAS/HOST+START.json
//! ```
//!
//! Each user's directory is theirs alone, and is only ever written with their own rights. A workload's directory has its
//! names in its own, so that it is found without opening a file. Each host writes only its own files, so there are no
//! locks.

pub(super) mod name;
mod prune;
pub(super) mod read;
pub(super) mod retention;
pub(super) mod write;

use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use rustix::fs::{Dir, Mode, OFlags};
use rustix::io::Result;

const EXTENSION: &str = ".json";
pub(super) const NOTICE: &str = "about-these-reports.txt";
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// Opens a directory inside another, and never through a link.
fn open_directory(parent: impl AsFd, name: &str) -> Result<OwnedFd> {
    rustix::fs::openat(parent, name, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
}

fn open_top(path: &std::path::Path) -> Result<OwnedFd> {
    rustix::fs::open(path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
}

/// The names in a directory that are text, and so may be ours.
fn names_in(directory: impl AsFd) -> Result<Vec<String>> {
    let name = |entry: rustix::fs::DirEntry| entry.file_name().to_str().ok().map(str::to_owned);
    Dir::read_from(directory)?.filter_map(|entry| entry.map(name).transpose()).collect()
}

/// The ids of the users who have a directory.
fn users(top: impl AsFd) -> Result<Vec<u32>> {
    let uid = |name: &String| name.parse::<u32>().ok().filter(|uid| uid.to_string() == *name);
    Ok(names_in(top)?.iter().filter_map(uid).collect())
}

/// When a file or directory was last changed, in seconds of Unix time.
fn changed(file: impl AsFd) -> Result<f64> {
    Ok(rustix::fs::fstat(file)?.st_mtime as f64)
}
