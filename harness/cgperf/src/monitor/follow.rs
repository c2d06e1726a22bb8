//! Keeps a picture of part of the cgroup tree up to date through inotify, so that it is walked only once.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use crate::host::cgroup::CgroupPath;
use crate::host::hierarchy::{Hierarchy, MAX_DEPTH, Tree};

/// The part of the tree to follow.
#[derive(Debug)]
pub(super) enum Extent {
    These(Vec<CgroupPath>),
    ChildrenOf(CgroupPath),
    Everything,
}

pub(super) struct Follower {
    hierarchy: Hierarchy,
    pub extent: Extent,
    pub tree: Tree,
    /// `None` once inotify has failed, after which every update looks at everything.
    inotify: Option<OwnedFd>,
    folders: HashMap<i32, CgroupPath>,
    watches: HashMap<CgroupPath, i32>,
}

impl Follower {
    pub(super) fn new(hierarchy: Hierarchy, extent: Extent) -> Self {
        let mut this = Self {
            hierarchy,
            extent,
            tree: Tree::new(),
            inotify: None,
            folders: HashMap::new(),
            watches: HashMap::new(),
        };
        match inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK) {
            Ok(inotify) => this.inotify = Some(inotify),
            Err(errno) => this.give_up(errno),
        }
        this.scan();
        this
    }

    /// Readable when there is something to update.
    pub(super) fn changes(&self) -> Option<BorrowedFd<'_>> {
        self.inotify.as_ref().map(AsFd::as_fd)
    }

    /// Applies what has happened since the last call, and says whether the tree changed.
    pub(super) fn update(&mut self) -> bool {
        let Some(mut touched) = self.touched() else {
            let before = std::mem::take(&mut self.tree);
            self.scan();
            return self.tree != before;
        };
        touched.sort_unstable();
        touched.dedup();
        touched.into_iter().filter(|cgroup| self.revisit(cgroup)).count() > 0
    }

    /// The cgroups that were made or removed, or `None` if that is not known.
    fn touched(&self) -> Option<Vec<CgroupPath>> {
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut reader = inotify::Reader::new(self.inotify.as_ref()?, &mut buffer);
        let (mut touched, mut overflowed) = (Vec::new(), false);
        while let Ok(event) = reader.next() {
            overflowed |= event.events().contains(ReadFlags::QUEUE_OVERFLOW);
            if let (Some(parent), Some(name)) = (self.folders.get(&event.wd()), event.file_name()) {
                touched.push(parent.child(OsStr::from_bytes(name.to_bytes())));
            }
        }
        (!overflowed).then_some(touched)
    }

    fn scan(&mut self) {
        for cgroup in self.watches.keys().cloned().collect::<Vec<_>>() {
            self.unwatch(&cgroup);
        }
        match &self.extent {
            Extent::These(cgroups) => {
                for cgroup in cgroups.clone() {
                    cgroup.parent().inspect(|parent| self.watch(parent));
                    self.revisit(&cgroup);
                }
            }
            Extent::ChildrenOf(parent) => {
                let parent = parent.clone();
                self.watch(&parent);
                self.tree
                    .extend(self.hierarchy.host().tolerate(self.hierarchy.children(&parent)).into_iter().flatten());
                // Its own parent tells when it is removed or made again.
                parent.parent().inspect(|above| self.watch(above));
            }
            Extent::Everything => self.add_descendants(&self.hierarchy.top.clone()),
        }
    }

    /// Compares one cgroup with what is there now. Events only say where to look, so their order does not matter.
    fn revisit(&mut self, cgroup: &CgroupPath) -> bool {
        match &self.extent {
            Extent::ChildrenOf(parent) if parent == cgroup => {
                self.tree.clear();
                self.scan();
                return true;
            }
            Extent::ChildrenOf(parent) if cgroup.parent().as_ref() != Some(parent) => return false,
            Extent::These(cgroups) if !cgroups.contains(cgroup) => return false,
            _ => {}
        }
        let dir = self.hierarchy.host().tolerate(self.hierarchy.open(cgroup)).flatten();
        let inode = dir.and_then(|dir| dir.metadata().ok()).map(|metadata| metadata.ino());
        if self.tree.get(cgroup) == inode.as_ref() {
            return false;
        }
        let below = self.tree.range(cgroup..).map(|(path, _)| path).take_while(|path| cgroup.contains(path));
        // A named cgroup that is first seen now may hold others that were named before it.
        let stale: Vec<_> = below.filter(|_| self.tree.contains_key(cgroup)).cloned().collect();
        for path in stale {
            self.tree.remove(&path);
            self.unwatch(&path);
        }
        if let Some(inode) = inode {
            self.tree.insert(cgroup.clone(), inode);
            if matches!(self.extent, Extent::Everything) && cgroup.depth() < MAX_DEPTH {
                self.add_descendants(cgroup);
            }
        }
        true
    }

    /// Each folder is watched before it is listed, so that no child slips between the two.
    fn add_descendants(&mut self, top: &CgroupPath) {
        let found = self.hierarchy.clone().walk_with(top, |folder| self.watch(folder));
        self.tree.extend(found);
    }

    fn watch(&mut self, folder: &CgroupPath) {
        let (Some(inotify), Ok(dir)) = (&self.inotify, self.hierarchy.dir(folder)) else { return };
        let flags = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::ONLYDIR;
        match inotify::add_watch(inotify, self.hierarchy.host().absolute(&dir), flags) {
            Ok(watch) => {
                self.folders.insert(watch, folder.clone());
                self.watches.insert(folder.clone(), watch);
            }
            Err(errno @ (Errno::NOSPC | Errno::NOMEM)) => self.give_up(errno),
            // It is gone or unreadable, as listing it will show.
            Err(_) => {}
        }
    }

    fn unwatch(&mut self, folder: &CgroupPath) {
        // A renamed folder keeps its watch, which may be known by its new name already.
        if let (Some(watch), Some(inotify)) = (self.watches.remove(folder), &self.inotify)
            && self.folders.get(&watch) == Some(folder)
        {
            self.folders.remove(&watch);
            let _ = inotify::remove_watch(inotify, watch);
        }
    }

    fn give_up(&mut self, errno: Errno) {
        self.hierarchy.host().advise(format!(
            "inotify cannot follow the cgroups ({errno}), so they are listed at each interval; raise fs.inotify.max_user_watches and max_user_instances"
        ));
        (self.inotify, self.folders, self.watches) = Default::default();
    }
}
