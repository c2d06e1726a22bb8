//! Finds jobs on cgroup v1 as they start. They have no cgroup in perf_event's tree, which `follower` watches.
//!
//! inotify watches the few folders on the way to the jobs, in each tree that a scheduler may use, and any change in them has
//! the jobs listed again. A job has the same path in several trees, and is known by the first in which it is seen.

use std::collections::{HashMap, HashSet};
use std::os::fd::BorrowedFd;

use crate::error::Result;
use crate::host::Host;
use crate::host::cgroup::CgroupPath;
use crate::host::hierarchy::Hierarchy;
use crate::host::notify::{Inotify, Notice, Notifier};
use crate::note::Code;
use crate::workload::job::v1;
use crate::workload::{self, Workload};

/// The depth of `/slurm/uid_N/job_N`. No scheduler's jobs lie deeper.
const JOB_DEPTH: usize = 3;

pub(super) enum JobNews {
    /// It has no name yet. It may have the number of an earlier one, if it was requeued.
    Started(Box<Workload>),
    /// A step of the job with this number has begun.
    Step(String),
}

/// A cgroup's inode number, with its tree's place in the highest bits, since each tree counts from 1.
type FolderId = u64;

fn folder_id(tree: usize, inode: u64) -> FolderId {
    ((tree as u64) << 60) | inode
}

fn job_at(cgroup: &CgroupPath) -> Option<Workload> {
    workload::identify(cgroup).filter(Workload::is_job)
}

pub(super) struct V1Jobs {
    host: Host,
    trees: Vec<Hierarchy>,
    /// Without it, the jobs are listed at every look.
    inotify: Option<Inotify>,
    /// The folders that are watched, each with its cgroup, and its number if it is a job's.
    watched: HashMap<FolderId, (CgroupPath, Option<String>)>,
    /// The tree and the folder by which each job is known, until it has left every tree.
    known: HashMap<String, (usize, FolderId)>,
    needs_listing: bool,
}

/// A job's cgroup in one tree.
struct Sighting {
    number: String,
    tree: usize,
    folder: FolderId,
    cgroup: CgroupPath,
}

impl V1Jobs {
    /// `None` if the host has no v1 tree that a scheduler could use.
    pub(super) fn new(host: &Host) -> Result<Option<Self>> {
        let trees = v1::trees(host)?;
        let (watched, known) = Default::default();
        Ok((!trees.is_empty()).then(|| Self {
            host: host.clone(),
            trees,
            inotify: Inotify::new().ok(),
            watched,
            known,
            needs_listing: true,
        }))
    }

    /// Readable while there may be news.
    pub(super) fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.inotify.as_ref().map(Inotify::fd)
    }

    /// What has happened since the last call. At the first, every job has just started.
    pub(super) fn news(&mut self) -> Vec<JobNews> {
        let (mut news, mut announced) = (Vec::new(), Vec::new());
        for notice in self.inotify.as_mut().map(Inotify::take).unwrap_or_default() {
            let Notice::Touched { parent, name, was_removed } = notice else {
                self.needs_listing = true;
                continue;
            };
            match self.watched.get(&parent) {
                Some((_, Some(_))) if was_removed => {}
                Some((_, Some(number))) => news.push(JobNews::Step(number.clone())),
                above => {
                    let child = above.and_then(|(above, _)| CgroupPath::new(above.as_path().join(&name)));
                    let number = child.filter(|_| !was_removed).and_then(|child| job_at(&child)).map(|job| job.id);
                    announced.extend(number.filter(|number| !self.known.contains_key(number)));
                    self.needs_listing = true;
                }
            }
        }
        if !self.needs_listing && self.inotify.is_some() {
            return news;
        }
        // A listing that fails says nothing about what has ended, so it is tried again at the next look.
        let listed = self.list();
        let Some(sightings) = self.host.tolerate(listed) else { return news };
        self.needs_listing = false;
        news.extend(self.take_in(sightings));
        for number in announced.iter().filter(|number| !self.known.contains_key(*number)) {
            self.host.warn(
                Code::TreeEventsLost,
                format_args!("job:{number} ended before it could be followed, and has no row"),
            );
        }
        news
    }

    fn take_in(&mut self, sightings: Vec<Sighting>) -> Vec<JobNews> {
        let present: HashSet<&String> = sightings.iter().map(|sighting| &sighting.number).collect();
        self.known.retain(|number, _| present.contains(number));
        let counted_tree = self.host.hierarchy("perf_event").ok().flatten();
        let mut news = Vec::new();
        for Sighting { number, tree, folder, cgroup } in sightings {
            let is_new = self.known.get(&number).is_none_or(|&(home, known)| home == tree && known != folder);
            if !is_new {
                continue;
            }
            self.known.insert(number.clone(), (tree, folder));
            // Where perf_event's tree has it too, it is counted there.
            if counted_tree.as_ref().is_none_or(|counted| !counted.exists(&cgroup)) {
                news.extend(job_at(&cgroup).map(|job| JobNews::Started(Box::new(v1::in_tree(&self.trees[tree], job)))));
            }
        }
        news
    }

    /// Each folder is watched before it is listed, so that no job slips between.
    fn list(&mut self) -> Result<Vec<Sighting>> {
        let (mut sightings, mut seen) = (Vec::new(), HashSet::new());
        for tree in 0..self.trees.len() {
            let top = self.trees[tree].top.clone();
            let mut pending = Vec::from_iter(self.trees[tree].id(&top)?.map(|inode| (top.clone(), inode)));
            while let Some((cgroup, inode)) = pending.pop() {
                let folder = folder_id(tree, inode);
                let number = job_at(&cgroup).map(|job| job.id);
                seen.insert(folder);
                if self.watched.insert(folder, (cgroup.clone(), number.clone())).is_none() {
                    self.watch(tree, &cgroup, folder);
                }
                if let Some(number) = number {
                    sightings.push(Sighting { number, tree, folder, cgroup });
                } else if cgroup.depth() < top.depth() + JOB_DEPTH {
                    let children = self.trees[tree].children(&cgroup)?.into_iter().rev();
                    pending.extend(children.filter(|(child, _)| v1::leads_to_jobs(child)));
                }
            }
        }
        for (folder, _) in self.watched.extract_if(|folder, _| !seen.contains(folder)) {
            self.inotify.iter_mut().for_each(|inotify| inotify.unwatch(folder));
        }
        Ok(sightings)
    }

    fn watch(&mut self, tree: usize, cgroup: &CgroupPath, folder: FolderId) {
        let (Some(inotify), Ok(path)) = (&mut self.inotify, self.trees[tree].dir(cgroup)) else { return };
        if let Err(error) = inotify.watch(folder, &self.host.absolute(&path)) {
            self.inotify = None;
            let fix = "raise fs.inotify.max_user_watches";
            self.host.warn(Code::InotifyFailed, format_args!("inotify cannot follow jobs ({error}); {fix}"));
        }
    }
}
