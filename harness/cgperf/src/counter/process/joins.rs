//! Tells at once when a process may have joined a workload: inotify reports each write to a `cgroup.procs`.
//!
//! It only saves time. Without it, and for what it does not report, the periodic look finds the same processes.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use crate::counter::Slot;
use crate::host::Host;
use crate::workload::members::Members;

pub(super) struct Joins {
    fd: OwnedFd,
    /// Each watch with each workload that holds its cgroup.
    watches: BTreeSet<(i32, Slot)>,
}

/// What has happened in a workload's cgroups.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct News {
    pub process_moved_in: bool,
    pub cgroups_changed: bool,
}

impl Joins {
    pub(super) fn new() -> Option<Self> {
        let fd = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
        Some(Self { fd, watches: BTreeSet::new() })
    }

    pub(super) fn fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }

    /// Watches the cgroups that the workload has now, and no others.
    pub(super) fn watch(&mut self, host: &Host, slot: Slot, members: &Members) {
        let Members::Cgroup { controller, cgroup } = members else { return };
        let Ok(Some(tree)) = host.hierarchy(controller) else { return };
        let flags = WatchFlags::MODIFY | WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::ONLYDIR;
        let (mut current, mut pending) = (BTreeSet::new(), vec![cgroup.clone()]);
        // Each is watched before it is listed, so that no child is made unseen.
        while let Some(cgroup) = pending.pop() {
            let Ok(folder) = tree.dir(&cgroup) else { continue };
            let Ok(watch) = inotify::add_watch(&self.fd, host.absolute(&folder), flags) else { continue };
            current.insert(watch);
            pending.extend(tree.children(&cgroup).unwrap_or_default().into_iter().map(|(child, _)| child));
        }
        self.keep_only(slot, &current);
        self.watches.extend(current.into_iter().map(|watch| (watch, slot)));
    }

    pub(super) fn unwatch(&mut self, slot: Slot) {
        self.keep_only(slot, &BTreeSet::new());
    }

    /// The kernel keeps the watch of a removed cgroup, so it must be told.
    fn keep_only(&mut self, slot: Slot, kept: &BTreeSet<i32>) {
        let is_stale = |&(watch, owner): &(i32, Slot)| owner == slot && !kept.contains(&watch);
        for (watch, _) in Vec::from_iter(self.watches.extract_if(.., is_stale)) {
            if self.owners(watch).next().is_none() {
                let _ = inotify::remove_watch(&self.fd, watch);
            }
        }
    }

    fn owners(&self, watch: i32) -> impl Iterator<Item = Slot> {
        self.watches.range((watch, 0)..=(watch, Slot::MAX)).map(|&(_, slot)| slot)
    }

    pub(super) fn take_news(&mut self) -> BTreeMap<Slot, News> {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(&self.fd, &mut buffer);
        let mut all = BTreeMap::<Slot, News>::new();
        while let Ok(event) = reader.next() {
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                let anything = News { process_moved_in: true, cgroups_changed: true };
                all.extend(self.watches.iter().map(|&(_, slot)| (slot, anything)));
            }
            let name = event.file_name().map_or(&[][..], |name| name.to_bytes());
            let is_move = matches!(name, b"cgroup.procs" | b"tasks");
            let is_cgroup = event.events().contains(ReadFlags::ISDIR);
            // cgroup.events changes when the last process ends, which may be the last chance to read cpu.stat.
            if is_move || is_cgroup || name == b"cgroup.events" {
                for slot in self.owners(event.wd()) {
                    let news = all.entry(slot).or_default();
                    news.process_moved_in |= is_move;
                    news.cgroups_changed |= is_cgroup;
                }
            }
        }
        all
    }
}
