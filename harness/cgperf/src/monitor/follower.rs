//! Follows part of a host's cgroup tree, so that it is walked only once and a change costs the same in any size of tree.
//!
//! The follower keeps a picture of the tree. A notice says where to look, and only a difference from the picture is a
//! change, so notices that come twice or out of order do no harm. When some are lost, the tree is walked again.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::os::fd::BorrowedFd;
use std::time::Duration;

use super::tree::{Change, Tree};
use crate::error::{ErrorKind, Result};
use crate::host::cgroup::CgroupPath;
use crate::host::hierarchy::Hierarchy;
use crate::host::notify::{Inotify, Notice, Notifier};
use crate::note::Code;

/// A name that changes faster than it can be looked at must not hold up the others.
const MOST_LOOKS: usize = 8;

/// The part of the tree to follow: some cgroups, some levels below each, and all their ancestors.
#[derive(Debug, Default)]
pub(super) struct Extent {
    levels_below: HashMap<CgroupPath, usize>,
    /// For each ancestor, its children on the way to those cgroups.
    ways_down: HashMap<CgroupPath, BTreeSet<CgroupPath>>,
}

impl Extent {
    pub(super) fn with(mut self, cgroup: &CgroupPath, levels_below: usize) -> Self {
        let known = self.levels_below.entry(cgroup.clone()).or_default();
        *known = levels_below.max(*known);
        let mut child = cgroup.clone();
        while let Some(parent) = child.parent() {
            if !self.ways_down.entry(parent.clone()).or_default().insert(child) {
                break;
            }
            child = parent;
        }
        self
    }

    /// How many levels are followed below `cgroup`, given its parent's number. `None` if it is not followed itself.
    fn levels(&self, cgroup: &CgroupPath, parents_levels: usize) -> Option<usize> {
        let own = self.levels_below.get(cgroup).copied();
        let as_ancestor = self.ways_down.contains_key(cgroup).then_some(0);
        parents_levels.checked_sub(1).max(own).max(as_ancestor)
    }
}

#[derive(Debug, Clone, Copy)]
struct Node {
    id: u64,
    /// How many levels are followed below it.
    levels: usize,
}

/// What is known of a name that notices have mentioned.
#[derive(Debug, Default)]
struct Touch {
    /// How many cgroups were removed from it.
    removals: usize,
    /// Whether it has been looked at since its last notice.
    is_seen: bool,
    found: Option<u64>,
}

/// Where news of changes comes from.
enum News {
    /// Nowhere, so the tree is walked each time.
    None,
    Inotify(Inotify),
    Other(Box<dyn Notifier>),
}

pub(super) struct Follower {
    hierarchy: Hierarchy,
    extent: Extent,
    nodes: BTreeMap<CgroupPath, Node>,
    paths: HashMap<u64, CgroupPath>,
    news: News,
    needs_walk: bool,
    changes: Vec<Change>,
}

impl Follower {
    pub(super) fn new(hierarchy: Hierarchy, extent: Extent) -> Self {
        let (nodes, paths) = Default::default();
        Self { hierarchy, extent, nodes, paths, news: News::None, needs_walk: true, changes: Vec::new() }
    }

    /// A name may go to another cgroup between a notice and the look at it. The notice of that is then waiting, so a
    /// look is believed once no more news of its name has followed it.
    fn apply_notices(&mut self, now: Duration) {
        let mut touched = BTreeMap::new();
        let mut looked = Ok(());
        for _ in 0..MOST_LOOKS {
            self.take_notices(&mut touched);
            let mut unseen = touched.iter_mut().filter(|(_, touch)| !touch.is_seen).peekable();
            if unseen.peek().is_none() {
                break;
            }
            looked = unseen.try_for_each(|(cgroup, touch)| {
                (touch.found, touch.is_seen) = (self.id_of(cgroup)?, true);
                Ok(())
            });
        }
        let revisited = looked.and_then(|()| self.revisit(touched, now));
        self.walk_again_if_failed(revisited);
    }

    fn take_notices(&mut self, touched: &mut BTreeMap<CgroupPath, Touch>) {
        let notices = match &mut self.news {
            News::None => return,
            News::Inotify(inotify) => inotify.take(),
            News::Other(notifier) => notifier.take(),
        };
        for notice in notices {
            match notice {
                Notice::Touched { parent, name, was_removed } => {
                    let cgroup = self.paths.get(&parent).map(|parent| parent.child(name));
                    if let Some(cgroup) = cgroup.filter(|cgroup| self.levels(cgroup).is_some()) {
                        let touch = touched.entry(cgroup).or_default();
                        touch.removals += usize::from(was_removed);
                        touch.is_seen = false;
                    }
                }
                Notice::Created { id, parent, name, at } => {
                    let Some(cgroup) = self.paths.get(&parent).map(|parent| parent.child(name)) else { continue };
                    if let Some(levels) = self.levels(&cgroup).filter(|_| !self.paths.contains_key(&id)) {
                        self.remove(&cgroup, at);
                        self.insert(cgroup, Node { id, levels }, Some(at));
                    }
                }
                Notice::Removed { id, at } => {
                    if let Some(cgroup) = self.paths.get(&id).cloned() {
                        self.remove(&cgroup, at);
                    }
                }
                Notice::Lost => {
                    let message = "cgroups changed too fast to follow; any that came and went just now have no row";
                    self.hierarchy.host().warn(Code::TreeEventsLost, message);
                    self.needs_walk = true;
                }
            }
        }
    }

    /// Compares the picture with what was found under some names.
    fn revisit(&mut self, touched: BTreeMap<CgroupPath, Touch>, now: Duration) -> Result<()> {
        let (mut stale, mut missed, mut fresh) = (Vec::new(), Vec::new(), Vec::new());
        for (cgroup, Touch { removals, found, .. }) in touched {
            let Some(levels) = self.levels(&cgroup) else { continue };
            let known = self.nodes.get(&cgroup).map(|node| node.id);
            let known_has_gone = known.is_some() && known != found;
            if known_has_gone {
                stale.push(cgroup.clone());
            }
            missed.extend((usize::from(known_has_gone)..removals).map(|_| Change::Missed { cgroup: cgroup.clone() }));
            if let Some(id) = found.filter(|_| found != known) {
                fresh.push((cgroup, Node { id, levels }));
            }
        }
        // Removals come first, since cgroup v1 can rename a cgroup, which keeps its id.
        stale.iter().for_each(|cgroup| self.remove(cgroup, now));
        self.changes.extend(missed);
        for (cgroup, node) in fresh {
            for (cgroup, node) in self.walk(cgroup, node)? {
                if !self.nodes.contains_key(&cgroup) {
                    self.insert(cgroup, node, None);
                }
            }
        }
        Ok(())
    }

    /// Compares the whole picture with what is there now.
    fn walk_everything(&mut self, now: Duration) -> Result<()> {
        let top = self.hierarchy.top.clone();
        let found = match (self.id_of(&top)?, self.extent.levels(&top, 0)) {
            (Some(id), Some(levels)) => self.walk(top, Node { id, levels })?,
            _ => BTreeMap::new(),
        };
        log::debug!("walked the cgroup tree, and found {} cgroups to follow", found.len());
        let is_stale = |(cgroup, node): &(&CgroupPath, &Node)| found.get(*cgroup).is_none_or(|now| now.id != node.id);
        let stale: Vec<CgroupPath> = self.nodes.iter().filter(is_stale).map(|(cgroup, _)| cgroup.clone()).collect();
        stale.iter().for_each(|cgroup| self.remove(cgroup, now));
        for (cgroup, node) in found {
            if !self.nodes.contains_key(&cgroup) {
                if !stale.is_empty() {
                    // One that was renamed has just lost its watch under its old name.
                    self.watch(&cgroup, node);
                }
                self.insert(cgroup, node, None);
            }
        }
        Ok(())
    }

    /// A cgroup and all that is followed below it. Each is watched before it is listed, so no child slips between.
    fn walk(&mut self, top: CgroupPath, node: Node) -> Result<BTreeMap<CgroupPath, Node>> {
        let mut found = Vec::new();
        let mut pending = vec![(top, node)];
        while let Some((parent, node)) = pending.pop() {
            self.watch(&parent, node);
            for (child, id) in self.children(&parent, node)? {
                if let Some(levels) = self.extent.levels(&child, node.levels) {
                    pending.push((child, Node { id, levels }));
                }
            }
            found.push((parent, node));
        }
        Ok(found.into_iter().collect())
    }

    fn children(&self, parent: &CgroupPath, node: Node) -> Result<Vec<(CgroupPath, u64)>> {
        if node.levels > 0 {
            return self.unless_short_of_resources(self.hierarchy.children(parent));
        }
        self.hierarchy.warn_if_too_deep(parent);
        let mut children = Vec::new();
        for child in self.extent.ways_down.get(parent).into_iter().flatten() {
            children.extend(self.id_of(child)?.map(|id| (child.clone(), id)));
        }
        Ok(children)
    }

    fn id_of(&self, cgroup: &CgroupPath) -> Result<Option<u64>> {
        self.unless_short_of_resources(self.hierarchy.id(cgroup))
    }

    /// What may not be read is passed over with a warning. A lack of descriptors is no sign that anything is gone.
    fn unless_short_of_resources<T: Default>(&self, result: Result<T>) -> Result<T> {
        match result {
            Err(error) if error.kind() == ErrorKind::Limit => Err(error),
            result => Ok(self.hierarchy.host().tolerate(result).unwrap_or_default()),
        }
    }

    fn walk_again_if_failed(&mut self, result: Result<()>) {
        self.needs_walk |= self.hierarchy.host().tolerate(result).is_none();
    }

    fn levels(&self, cgroup: &CgroupPath) -> Option<usize> {
        self.extent.levels(cgroup, self.nodes.get(&cgroup.parent()?)?.levels)
    }

    fn insert(&mut self, cgroup: CgroupPath, node: Node, counted_from: Option<Duration>) {
        self.paths.insert(node.id, cgroup.clone());
        self.nodes.insert(cgroup.clone(), node);
        self.changes.push(Change::Created { id: node.id, cgroup, counted_from });
    }

    /// Removes a cgroup and all below it, children first.
    fn remove(&mut self, top: &CgroupPath, at: Duration) {
        let below = self.nodes.range(top..).take_while(|(cgroup, _)| top.contains(cgroup));
        let below: Vec<(CgroupPath, u64)> = below.map(|(cgroup, node)| (cgroup.clone(), node.id)).collect();
        for (cgroup, id) in below.into_iter().rev() {
            self.nodes.remove(&cgroup);
            self.paths.remove(&id);
            if let News::Inotify(inotify) = &mut self.news {
                inotify.unwatch(id);
            }
            self.changes.push(Change::Removed { id, at });
        }
    }

    fn watch(&mut self, cgroup: &CgroupPath, node: Node) {
        let News::Inotify(inotify) = &mut self.news else { return };
        if node.levels == 0 && !self.extent.ways_down.contains_key(cgroup) {
            return;
        }
        let Ok(folder) = self.hierarchy.dir(cgroup) else { return };
        if let Err(error) = inotify.watch(node.id, &self.hierarchy.host().absolute(&folder)) {
            self.give_up_inotify(&error);
        }
    }

    fn give_up_inotify(&mut self, error: &std::io::Error) {
        self.news = News::None;
        self.hierarchy.host().warn(
            Code::InotifyFailed,
            format_args!(
                "inotify cannot follow the cgroups ({error}), so they are listed at each interval; \
                 raise fs.inotify.max_user_watches and max_user_instances"
            ),
        );
    }
}

impl Tree for Follower {
    fn changes(&mut self, now: Duration) -> Vec<Change> {
        self.apply_notices(now);
        if std::mem::take(&mut self.needs_walk) || matches!(self.news, News::None) {
            let walked = self.walk_everything(now);
            self.walk_again_if_failed(walked);
        }
        std::mem::take(&mut self.changes)
    }

    fn fd(&self) -> Option<BorrowedFd<'_>> {
        match &self.news {
            News::None => None,
            News::Inotify(inotify) => Some(inotify.fd()),
            News::Other(notifier) => Some(notifier.fd()),
        }
    }

    fn listen(&mut self, notifier: Option<Box<dyn Notifier>>) {
        match notifier {
            Some(notifier) => self.news = News::Other(notifier),
            None if matches!(self.news, News::Inotify(_)) => return,
            None => match Inotify::new() {
                Ok(inotify) => self.news = News::Inotify(inotify),
                Err(error) => self.give_up_inotify(&error),
            },
        }
        self.needs_walk = true;
    }

    fn cpu_time(&self, cgroup: &CgroupPath, id: u64) -> Option<Duration> {
        let time = match self.hierarchy.cpu_usage_us(cgroup) {
            Some(microseconds) => Some(Duration::from_micros(microseconds)),
            None => self.hierarchy.is_empty(cgroup).then_some(Duration::ZERO),
        };
        // The files were read by a name, which may be another cgroup's by now.
        time.filter(|_| matches!(self.hierarchy.id(cgroup), Ok(Some(found)) if found == id))
    }

    fn is_empty(&self, cgroup: &CgroupPath) -> bool {
        self.hierarchy.is_empty(cgroup)
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};
    use std::os::fd::AsFd;
    use std::os::unix::fs::MetadataExt;

    use super::*;

    /// Gives one batch of notices at each call.
    struct Batches(std::vec::IntoIter<Vec<Notice>>, File);

    impl Notifier for Batches {
        fn take(&mut self) -> Vec<Notice> {
            self.0.next().unwrap_or_default()
        }

        fn fd(&self) -> BorrowedFd<'_> {
            self.1.as_fd()
        }
    }

    #[test]
    fn a_name_that_changes_hands_during_a_look_keeps_its_lives_apart() {
        let mount = "1 0 0:1 / /sys/fs/cgroup rw - cgroup2 none rw";
        let (root, host) =
            crate::host::testing::host(&[("proc/self/mountinfo", mount), ("sys/fs/cgroup/cgroup.controllers", "")]);
        let extent = Extent::default().with(&CgroupPath::root(), 1);
        let mut follower = Follower::new(host.perf_hierarchy().unwrap(), extent);
        follower.changes(Duration::ZERO);

        let top = root.path().join("sys/fs/cgroup");
        fs::create_dir(top.join("job")).unwrap();
        fs::write(top.join("job/cpu.stat"), "usage_usec 0").unwrap();
        let [parent, id] = [&top, &top.join("job")].map(|folder| folder.metadata().unwrap().ino());
        let touched = |was_removed| Notice::Touched { parent, name: "job".into(), was_removed };
        let batches = vec![vec![touched(false)], vec![touched(true), touched(false)]];
        follower.news = News::Other(Box::new(Batches(batches.into_iter(), File::open(&top).unwrap())));

        let changes = follower.changes(Duration::ZERO);
        assert!(matches!(changes[..], [Change::Missed { .. }, Change::Created { .. }]), "{changes:?}");
        let cgroup = CgroupPath::root().child("job");
        assert_eq!([id, id + 1].map(|id| follower.cpu_time(&cgroup, id)), [Some(Duration::ZERO), None]);
    }
}
