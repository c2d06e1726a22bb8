//! How the kernel tells of cgroups that are made and removed. inotify does so everywhere; BPF brings its own notifier.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

/// A cgroup is known by its folder's inode number, which on cgroup v2 is its id. Times are those of `CLOCK_MONOTONIC`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Notice {
    /// Something happened to this name. Only a look at it can tell what is there now.
    Touched {
        parent: u64,
        name: OsString,
        was_removed: bool,
    },
    Created {
        id: u64,
        parent: u64,
        name: OsString,
        at: Duration,
    },
    Removed {
        id: u64,
        at: Duration,
    },
    /// Some notices were dropped.
    Lost,
}

pub(crate) trait Notifier: Send {
    /// The notices since the last call, oldest first.
    fn take(&mut self) -> Vec<Notice>;

    /// Readable while there are any.
    fn fd(&self) -> BorrowedFd<'_>;
}

pub(crate) struct Inotify {
    fd: OwnedFd,
    cgroups: HashMap<i32, u64>,
    watches: HashMap<u64, i32>,
}

impl Inotify {
    pub(crate) fn new() -> io::Result<Self> {
        let fd = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        Ok(Self { fd, cgroups: HashMap::new(), watches: HashMap::new() })
    }

    /// Asks for notices about the children of a cgroup. Fails only if inotify has run out.
    pub(crate) fn watch(&mut self, id: u64, folder: &Path) -> io::Result<()> {
        let flags = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::ONLYDIR;
        match inotify::add_watch(&self.fd, folder, flags) {
            Ok(watch) => {
                self.cgroups.insert(watch, id);
                self.watches.insert(id, watch);
                Ok(())
            }
            Err(errno @ (Errno::NOSPC | Errno::NOMEM)) => Err(errno.into()),
            // It is gone or unreadable, as listing it will show.
            Err(_) => Ok(()),
        }
    }

    pub(crate) fn unwatch(&mut self, id: u64) {
        if let Some(watch) = self.watches.remove(&id)
            && self.cgroups.get(&watch) == Some(&id)
        {
            self.cgroups.remove(&watch);
            // The kernel may have dropped the watch with its folder.
            let _ = inotify::remove_watch(&self.fd, watch);
        }
    }
}

impl Notifier for Inotify {
    fn take(&mut self) -> Vec<Notice> {
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut reader = inotify::Reader::new(&self.fd, &mut buffer);
        let mut notices = Vec::new();
        while let Ok(event) = reader.next() {
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                notices.push(Notice::Lost);
            } else if let (Some(&parent), Some(name)) = (self.cgroups.get(&event.wd()), event.file_name())
                && event.events().contains(ReadFlags::ISDIR)
            {
                let name = OsStr::from_bytes(name.to_bytes()).to_owned();
                notices.push(Notice::Touched { parent, name, was_removed: event.events().contains(ReadFlags::DELETE) });
            }
        }
        notices
    }

    fn fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
