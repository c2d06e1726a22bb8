//! Saves reports, each whole or not at all, and each as its owner.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use nix::unistd::geteuid;
use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;

use super::name::DirectoryName;
use super::retention::Retention;
use super::{open_directory, open_top};
use crate::app::private::as_user;
use crate::error::{Error, Result};
use crate::report::runs::LONGEST_GAP_S;

/// Where one report goes.
#[derive(Debug, Clone)]
pub(in crate::app) struct Place {
    /// A report whose owner no host knows is root's.
    pub owner: Option<u32>,
    pub directory: DirectoryName,
    pub file: String,
    /// For a job that may have other nodes, its start in seconds of Unix time.
    pub shared_since: Option<f64>,
}

impl Place {
    pub(in crate::app) fn is_same_file(&self, other: &Self) -> bool {
        let path = |place: &Self| (holder(place.owner.unwrap_or(0)), place.directory.clone(), place.file.clone());
        path(self) == path(other)
    }
}

pub(in crate::app) struct Archive {
    /// It is opened anew each time, so that it may be mounted again.
    pub(super) path: PathBuf,
    /// A retention that was asked for, and that the notice could not take yet.
    pub(super) unsaved_retention: Option<Retention>,
    /// Whether the retention has changed since the last pruning.
    pub(super) must_prune: bool,
    /// Unique among the hosts, for the names of unfinished files.
    pub(super) writer: String,
}

impl Archive {
    /// Makes the directory if need be, and fails unless it can be written.
    pub(in crate::app) fn open(path: &Path, host: &str) -> Result<Self> {
        let writer = super::name::file_name(host, crate::host::unix_time_s());
        let archive = Self { path: path.to_owned(), unsaved_retention: None, must_prune: false, writer };
        let open = || {
            if !path.is_dir() {
                std::fs::create_dir_all(path)?;
                // Whatever the umask, users must get to their own directories.
                rustix::fs::chmod(path, Mode::from(0o755))?;
            }
            Ok::<_, io::Error>(rustix::fs::access(path, rustix::fs::Access::WRITE_OK)?)
        };
        open().map_err(|error| Error::file("save reports in", path, error).with_fix(HOW_TO_PREPARE))?;
        Ok(archive)
    }

    pub(in crate::app) fn save(&self, place: &Place, text: &str) -> Result<()> {
        let save = || {
            let top = open_top(&self.path)?;
            let owner = place.owner.or_else(|| owner_by_other_nodes(&top, place));
            self.put(&top, owner.unwrap_or(0), &place.directory, &place.file, text)?;
            match place.owner {
                Some(uid) if place.shared_since.is_some() => {
                    self.put(&top, 0, &place.directory.without_alias(), OWNER, &uid.to_string())?;
                }
                // An earlier version may have gone to root.
                None if owner.is_some_and(|uid| holder(uid) != holder(0)) => _ = self.remove(place),
                _ => {}
            }
            Ok::<_, io::Error>(())
        };
        let path = self.path.join(holder(place.owner.unwrap_or(0)).to_string()).join(place.directory.to_string());
        save().map_err(|error| Error::file("save a report in", &path, error))
    }

    fn put(&self, top: &OwnedFd, owner: u32, directory: &DirectoryName, file: &str, text: &str) -> io::Result<()> {
        let (holder, directory) = (holder(owner), directory.to_string());
        make_users_directory(top, holder)?;
        as_user(holder, || {
            let own = open_users_directory(top, holder)?;
            make_directory(&own, &directory)?;
            self.replace(open_directory(&own, &directory)?, file, text, 0o600)
        })
    }

    /// For a report that has been saved again under another name.
    pub(in crate::app) fn remove(&self, place: &Place) -> io::Result<()> {
        let (top, holder, directory) =
            (open_top(&self.path)?, holder(place.owner.unwrap_or(0)), place.directory.to_string());
        as_user(holder, || {
            let own = open_users_directory(&top, holder)?;
            rustix::fs::unlinkat(open_directory(&own, &directory)?, &place.file, AtFlags::empty())?;
            // Another host may still have its report there.
            let _ = rustix::fs::unlinkat(&own, &directory, AtFlags::REMOVEDIR);
            Ok(())
        })
    }

    /// Writes under a name that readers skip, and renames the file once it is on the disk.
    pub(super) fn replace(&self, directory: impl AsFd, name: &str, text: &str, mode: u32) -> io::Result<()> {
        let (unfinished, mode) = (format!(".{}{UNFINISHED}", self.writer), Mode::from(mode));
        let write = || {
            let mut file = File::from(rustix::fs::openat(&directory, &unfinished, CREATE_NEW, mode)?);
            rustix::fs::fchmod(&file, mode)?;
            file.write_all(text.as_bytes())?;
            file.sync_all()?;
            Ok(rustix::fs::renameat(&directory, &unfinished, &directory, name)?)
        };
        write().inspect_err(|_: &io::Error| _ = rustix::fs::unlinkat(&directory, &unfinished, AtFlags::empty()))
    }
}

pub(super) const UNFINISHED: &str = ".unfinished";
pub(super) const OWNER: &str = "owner.uid";
pub(super) const CREATE_NEW: OFlags = OFlags::WRONLY.union(OFlags::CREATE).union(OFlags::EXCL).union(OFlags::CLOEXEC);
const HOW_TO_PREPARE: &str = "give a directory that root can write; where NFS squashes root, give it mode 1777";

/// In whose directory an owner's reports go. Only root can write as another user.
fn holder(owner: u32) -> u32 {
    if geteuid().is_root() { owner } else { geteuid().as_raw() }
}

/// On a node where a job starts nothing, no process tells whose it is. So the others write its uid in root's directory.
fn owner_by_other_nodes(top: &OwnedFd, place: &Place) -> Option<u32> {
    let since = place.shared_since?;
    let directory =
        open_directory(open_users_directory(top, holder(0)).ok()?, &place.directory.without_alias().to_string())
            .ok()?;
    let owner_file = rustix::fs::openat(directory, OWNER, OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty()).ok()?;
    // An older owner file belongs to a reused job ID.
    if super::changed(&owner_file).ok()? < since - LONGEST_GAP_S {
        return None;
    }
    io::read_to_string(File::from(owner_file)).ok()?.parse().ok()
}

fn make_directory(parent: impl AsFd, name: &str) -> io::Result<bool> {
    match rustix::fs::mkdirat(parent, name, Mode::from(0o700)) {
        Err(Errno::EXIST) => Ok(false),
        made => Ok(made.map(|()| true)?),
    }
}

/// Where anyone may make a directory, as under NFS that squashes root, the user does. Elsewhere root makes it for them.
fn make_users_directory(top: &OwnedFd, owner: u32) -> io::Result<()> {
    let name = owner.to_string();
    if as_user(owner, || make_directory(top, &name)).is_err() {
        make_directory(top, &name)?;
    }
    // A recorder may have been killed between making it and handing it over.
    if owner != 0 && rustix::fs::statat(top, &name, AtFlags::SYMLINK_NOFOLLOW)?.st_uid == 0 {
        rustix::fs::chownat(top, &name, Some(rustix::fs::Uid::from_raw(owner)), None, AtFlags::SYMLINK_NOFOLLOW)?;
    }
    Ok(())
}

/// Refuses a directory that someone else has made in the user's name.
pub(super) fn open_users_directory(top: &OwnedFd, owner: u32) -> io::Result<OwnedFd> {
    /// Whom NFS takes root for.
    const NOBODY: u32 = 65534;
    let directory = open_directory(top, &owner.to_string())?;
    match rustix::fs::fstat(&directory)?.st_uid {
        found if found == owner || (owner, found) == (0, NOBODY) => Ok(directory),
        found => Err(io::Error::other(format!("the directory of user {owner} belongs to user {found}; remove it"))),
    }
}
