//! Creates files and directories that only their owner can open. Under sudo, that is the user who ran sudo.
//!
//! The mode is set by the call that creates each one, so none is ever open to others. Root creates them with the user's
//! file-system ids where it can, which also works on NFS that squashes root. Elsewhere it changes the owner through the
//! descriptor of something that it has just created, and never by name.

use std::ffi::OsStr;
use std::fs::{File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{OpenOptionsExt, fchown};
use std::path::{Component, Path};
use std::sync::Arc;

use nix::unistd::{Gid, Uid, geteuid, setfsgid, setfsuid};
use rustix::fs::{Dir, FallocateFlags, Mode, OFlags};
use rustix::io::Errno;

use crate::error::{Error, Result};

const FILE_MODE: u32 = 0o600;
const DIRECTORY_MODE: u32 = 0o700;

/// The user who ran sudo to make this process root.
#[derive(Debug, Clone, Copy)]
struct SudoUser {
    uid: u32,
    gid: Option<u32>,
}

impl SudoUser {
    fn find() -> Option<Self> {
        let id = |name: &str| std::env::var(name).ok()?.parse::<u32>().ok();
        let uid = id("SUDO_UID").filter(|&uid| uid != 0 && geteuid().is_root())?;
        // A container can inherit the variable, and have no such user.
        as_user(uid, || Ok(())).ok()?;
        Some(Self { uid, gid: id("SUDO_GID") })
    }

    fn act<T>(self, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let before = self.gid.map(|gid| setfsgid(Gid::from_raw(gid)));
        let result = as_user(self.uid, work);
        before.map(setfsgid);
        result
    }

    fn take(self, created: impl AsFd) -> io::Result<()> {
        fchown(created, Some(self.uid), self.gid)
    }
}

/// Does `work` with a user's rights to files. Other threads keep their own.
pub(super) fn as_user<T>(user: u32, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let (user, before) = (Uid::from_raw(user), setfsuid(Uid::from_raw(user)));
    // The call reports no failure, so it is asked again.
    let result = if setfsuid(user) == user { work() } else { Err(Errno::PERM.into()) };
    setfsuid(before);
    result
}

/// Does `work` as the user who ran sudo. If they may not, or there is none, does it with this process's own rights.
pub(super) fn as_owner_or_self<T>(work: impl Fn() -> io::Result<T>) -> io::Result<T> {
    match SudoUser::find().map(|user| user.act(&work)) {
        Some(result) if !is_denied(&result) => result,
        _ => work(),
    }
}

fn is_denied<T>(result: &io::Result<T>) -> bool {
    result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
}

/// Opens a file for writing, and creates it if need be. One that exists keeps its owner and mode.
pub(super) fn open(path: &Path, options: &OpenOptions) -> io::Result<File> {
    let open_or_create = || options.clone().create(true).mode(FILE_MODE).open(path);
    let Some(user) = SudoUser::find() else { return open_or_create() };
    let opened = user.act(open_or_create);
    if !is_denied(&opened) {
        return opened;
    }
    // O_EXCL follows no link, so this file is nobody else's.
    match options.clone().create_new(true).mode(FILE_MODE).open(path) {
        Ok(file) => user.take(&file).map(|()| file),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => options.open(path),
        Err(error) => Err(error),
    }
}

/// Fails if `path` is a file that holds something else than `kind`, which begins with `start`. `option` has named it.
pub(super) fn check_replaceable(path: &Path, start: &[u8], kind: &str, option: &str) -> Result<()> {
    let mut found = Vec::new();
    if as_owner_or_self(|| path.metadata()).is_ok_and(|metadata| metadata.is_file()) {
        let read = as_owner_or_self(|| File::open(path))
            .and_then(|file| file.take(start.len() as u64).read_to_end(&mut found));
        read.map_err(|error| Error::file("read", path, error))?;
    }
    if found.is_empty() || found.eq_ignore_ascii_case(start) {
        return Ok(());
    }
    let cause = format!("{} is there already, and is not {kind}", path.display());
    Err(Error::usage(cause).with_fix(format!("give {option} the name of a new file")))
}

/// A new file is private, and an old one keeps its owner and mode. A full disk leaves things as they were.
pub(super) fn replace_contents(path: &Path, contents: &[u8]) -> io::Result<()> {
    // Past `ulimit -f` a write then fails, where the signal would end the process.
    signal_hook::flag::register(libc::SIGXFSZ, Arc::default())?;
    let is_new = as_owner_or_self(|| path.symlink_metadata()).is_err();
    let mut file = open(path, File::options().write(true))?;
    let before = file.metadata()?;
    if !before.is_file() {
        return file.write_all(contents);
    }
    let length = contents.len() as u64;
    let written = match rustix::fs::fallocate(&file, FallocateFlags::empty(), 0, length) {
        Ok(()) | Err(Errno::OPNOTSUPP) => file.write_all(contents).and_then(|()| file.set_len(length)),
        Err(errno) => file.set_len(before.len()).and(Err(errno.into())),
    };
    if written.is_err() && is_new {
        let _ = as_owner_or_self(|| std::fs::remove_file(path));
    }
    written
}

/// A new directory. Its owner may rename it or put links in it, so it is filled through its descriptor, with their rights.
pub(super) struct PrivateDir {
    pub handle: File,
    user: Option<SudoUser>,
}

impl PrivateDir {
    pub(super) fn create(path: &Path) -> io::Result<Self> {
        let create = || {
            rustix::fs::mkdir(path, Mode::from(DIRECTORY_MODE))?;
            open_directory(rustix::fs::CWD, path.as_os_str()).map(File::from)
        };
        let Some(user) = SudoUser::find() else { return Ok(Self { handle: create()?, user: None }) };
        let mut handle = user.act(create);
        if is_denied(&handle) {
            let created = create()?;
            // Between mkdir and open, another directory could have been put in its place.
            let status = rustix::fs::fstat(&created)?;
            if status.st_uid != 0 || status.st_mode & 0o077 != 0 || Dir::read_from(&created)?.count() > 2 {
                return Err(io::Error::other("something else took its place"));
            }
            handle = user.take(&created).map(|()| created);
        }
        Ok(Self { handle: handle?, user: Some(user) })
    }

    /// Creates a file inside, and the directories above it. `/` and `..` in `path` are skipped.
    pub(super) fn create_file(&self, path: &Path) -> io::Result<File> {
        let create = || {
            let mut names =
                path.components().filter(|part| matches!(part, Component::Normal(_))).map(Component::as_os_str);
            let name = names.next_back().ok_or(Errno::ISDIR)?;
            let mut parent = OwnedFd::from(self.handle.try_clone()?);
            for name in names {
                match rustix::fs::mkdirat(&parent, name, Mode::from(DIRECTORY_MODE)) {
                    Ok(()) | Err(Errno::EXIST) => parent = open_directory(&parent, name)?,
                    Err(errno) => return Err(errno.into()),
                }
            }
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            Ok(rustix::fs::openat(parent, name, flags, Mode::from(FILE_MODE))?.into())
        };
        match self.user {
            Some(user) => user.act(create),
            None => create(),
        }
    }
}

fn open_directory(parent: impl AsFd, name: &OsStr) -> io::Result<OwnedFd> {
    Ok(rustix::fs::openat(parent, name, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?)
}
