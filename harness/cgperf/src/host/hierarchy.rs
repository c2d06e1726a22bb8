//! One cgroup tree: where it is mounted, what is in it, and where a process sits in it.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use procfs::{FromBufRead, ProcessCGroups};
use rustix::fs::OFlags;

use super::Host;
use super::cgroup::CgroupPath;
use super::mounts::Mount;
use crate::error::{Error, ErrorKind, Result};
use crate::note::Code;

/// The deepest cgroup that is walked to. Nested Kubernetes reaches about 12.
pub(crate) const MAX_DEPTH: usize = 64;

#[derive(Debug, Clone)]
pub(crate) struct Hierarchy {
    host: Host,
    /// The controller that it was looked up by.
    pub controller: &'static str,
    pub mount: Mount,
    /// The cgroup at the mount point: the root, unless only a subtree is mounted.
    pub top: CgroupPath,
}

impl Host {
    /// The v1 tree that has `controller`, or else the v2 tree.
    pub(crate) fn hierarchy(&self, controller: &'static str) -> Result<Option<Hierarchy>> {
        let mounts = &self.mount_table()?.mounts;
        let has_controller = |mount: &&Mount| mount.v1_options.iter().flatten().any(|option| option == controller);
        let mut candidates: Vec<&Mount> = mounts.iter().filter(has_controller).collect();
        if candidates.is_empty() {
            candidates.extend(mounts.iter().filter(|mount| mount.v1_options.is_none()));
        }
        let widest = candidates.into_iter().min_by_key(|mount| {
            let (ups, below) = split_ups(&mount.top);
            (!self.exists(&mount.point), below.depth(), std::cmp::Reverse(ups), !mount.point.starts_with("/sys"))
        });
        Ok(widest.map(|mount| {
            let (ups, below) = split_ups(&mount.top);
            let top = if ups == 0 { below } else { CgroupPath::root() };
            Hierarchy { host: self.clone(), controller, mount: mount.clone(), top }
        }))
    }

    /// The v2 tree, whichever controllers it has.
    pub(crate) fn unified_hierarchy(&self) -> Option<Hierarchy> {
        // No v1 tree has a controller of this name.
        self.hierarchy("unified").ok()?
    }

    /// Gives a capture a process, with its title if that is safe to keep, and its cgroup in perf_event's tree.
    pub(crate) fn keep_process(&self, pid: u32, title: Option<&str>) {
        if !self.is_journaled() {
            return;
        }
        self.keep_directory(format!("/proc/{pid}"));
        if let Some(title) = title {
            self.keep(super::process::file(pid, "cmdline"), format!("{title}\0"));
        }
        if let Ok(Some(tree)) = self.hierarchy("perf_event") {
            tree.keep_cgroup_of(pid);
        }
    }

    /// The tree in which cgroups are counted.
    pub(crate) fn perf_hierarchy(&self) -> Result<Hierarchy> {
        self.hierarchy("perf_event")?.ok_or_else(|| {
            if self.is_live() {
                Error::unsupported("no cgroup hierarchy with the perf_event controller is mounted").with_fix(
                    "mount cgroup2, or cgroup v1 with `-o perf_event`; in a container, bind the host's /sys/fs/cgroup",
                )
            } else {
                Error::not_found(format!(
                    "{} names no cgroup mount with perf_event",
                    self.shown("/proc/self/mountinfo").display()
                ))
                .with_fix("save the host with `cgperf capture`, which keeps the mount table")
            }
        })
    }
}

impl Hierarchy {
    pub(crate) fn host(&self) -> &Host {
        &self.host
    }

    pub(crate) fn is_v2(&self) -> bool {
        self.mount.v1_options.is_none()
    }

    /// A cgroup's directory under the host's root.
    pub(crate) fn dir(&self, cgroup: &CgroupPath) -> Result<PathBuf> {
        let inside = cgroup.as_path().strip_prefix(self.top.as_path()).map_err(|_| {
            Error::not_found(format!(
                "cgroup {cgroup} is outside {}, the only part of the hierarchy mounted here",
                self.top
            ))
            .with_fix("run on the host, or bind the host's /sys/fs/cgroup into this container")
        })?;
        Ok(self.mount.point.join(inside))
    }

    pub(crate) fn open(&self, cgroup: &CgroupPath) -> Result<Option<File>> {
        self.host.open_dir(&self.dir(cgroup)?)
    }

    pub(crate) fn exists(&self, cgroup: &CgroupPath) -> bool {
        !matches!(self.open(cgroup), Ok(None))
    }

    /// The inode number of a cgroup's directory, which tells it from any other that has had its path.
    pub(crate) fn id(&self, cgroup: &CgroupPath) -> Result<Option<u64>> {
        let directory = self.host.open_with(&self.dir(cgroup)?, OFlags::PATH | OFlags::DIRECTORY)?;
        Ok(directory.and_then(|directory| directory.metadata().ok()).map(|metadata| metadata.ino()))
    }

    /// The cgroups directly below `parent`, with their ids.
    pub(crate) fn children(&self, parent: &CgroupPath) -> Result<Vec<(CgroupPath, u64)>> {
        let entries = self.host.list_where(&self.dir(parent)?, true)?;
        Ok(entries.into_iter().flatten().map(|entry| (parent.child(entry.name), entry.inode)).collect())
    }

    /// `top` and every cgroup below it, parents first. One that cannot be read becomes a warning.
    pub(crate) fn subtree(&self, top: &CgroupPath) -> Vec<CgroupPath> {
        self.subtree_down_to(top, |_| false)
    }

    /// The same, without what is below a cgroup for which `is_last` holds.
    pub(crate) fn subtree_down_to(&self, top: &CgroupPath, is_last: impl Fn(&CgroupPath) -> bool) -> Vec<CgroupPath> {
        let mut found = Vec::new();
        let mut pending = vec![top.clone()];
        while let Some(parent) = pending.pop() {
            if parent.depth() < MAX_DEPTH && !is_last(&parent) {
                let children = self.host.tolerate(self.children(&parent)).unwrap_or_default();
                pending.extend(children.into_iter().rev().map(|(child, _)| child));
            }
            self.warn_if_too_deep(&parent);
            found.push(parent);
        }
        found
    }

    /// Says so if `cgroup` is on the last level that is walked to, and has children.
    pub(crate) fn warn_if_too_deep(&self, cgroup: &CgroupPath) {
        if cgroup.depth() >= MAX_DEPTH && self.children(cgroup).is_ok_and(|children| !children.is_empty()) {
            let message = format!("cgroups below {cgroup} are left out: they are over the limit of {MAX_DEPTH} levels");
            self.host.warn(Code::TooDeep, message);
        }
    }

    /// The processes in a cgroup and below it, or `None` if no list of them is there.
    pub(crate) fn processes(&self, top: &CgroupPath) -> Result<Option<Vec<u32>>> {
        let mut all: Option<Vec<u32>> = None;
        for cgroup in self.subtree(top) {
            let dir = self.dir(&cgroup)?;
            // A threaded cgroup cannot list processes; its domain lists them.
            if self.host.read(dir.join("cgroup.type"))?.as_deref() == Some("threaded") {
                continue;
            }
            if let Some(pids) = self.own_processes(&dir)? {
                all.get_or_insert_default().extend(pids);
            }
        }
        Ok(all)
    }

    fn own_processes(&self, dir: &Path) -> Result<Option<Vec<u32>>> {
        let parse = |text: &str| text.split_whitespace().map(|pid| pid.parse().ok()).collect();
        // A capture has no processes to go with the list.
        self.host.unjournaled().parse(dir.join("cgroup.procs"), "one process id on each line", parse)
    }

    /// Whether the cgroup is known to hold no process.
    pub(crate) fn is_empty(&self, cgroup: &CgroupPath) -> bool {
        match self.dir(cgroup).and_then(|dir| self.host.read(dir.join("cgroup.events"))) {
            Ok(Some(events)) => keyed(&events, "populated") == Some(0),
            _ => {
                let is_empty =
                    matches!(self.processes(cgroup), Ok(Some(pids)) if pids.is_empty()) && self.has_true_lists();
                if is_empty && let Ok(dir) = self.dir(cgroup) {
                    self.host.keep(dir.join("cgroup.procs"), "");
                }
                is_empty
            }
        }
    }

    /// Some tools copy every file of a cgroup as empty, the root's list of processes too.
    fn has_true_lists(&self) -> bool {
        self.host.is_live() || !matches!(self.own_processes(&self.mount.point), Ok(Some(pids)) if pids.is_empty())
    }

    /// The cgroup of a process, or `None` if there is no such process.
    pub(crate) fn cgroup_of(&self, pid: u32) -> Result<Option<CgroupPath>> {
        let Some(seen) = self.seen_cgroup(&pid.to_string())? else { return Ok(None) };
        // v1 shows a process in the root from the moment that it begins to exit.
        if !self.is_v2() && seen == Path::new("/") && self.host.is_live() && self.host.has_ended(pid) {
            return Ok(None);
        }
        self.leave_namespace(&seen).map(Some).ok_or_else(|| {
            let cause = format!("process {pid} is in {}, outside this cgroup namespace and its mount", seen.display());
            Error::new(ErrorKind::NotFound, cause)
                .with_fix("run on the host, or bind the host's /sys/fs/cgroup into this container")
        })
    }

    /// Gives a capture this tree's line of `/proc/PID/cgroup`.
    pub(crate) fn keep_cgroup_of(&self, pid: u32) {
        if self.host.is_journaled()
            && let Ok(Some(cgroup)) = self.cgroup_of(pid)
        {
            let cgroup = cgroup.as_path().display();
            let line = if self.is_v2() { format!("0::{cgroup}") } else { format!("1:{}:{cgroup}", self.controller) };
            self.host.keep_line(super::process::file(pid, "cgroup"), &line);
        }
    }

    /// What `/proc/PROCESS/cgroup` says for this tree, which is relative to the reader's cgroup namespace.
    fn seen_cgroup(&self, process: &str) -> Result<Option<PathBuf>> {
        let expected = format!("a line for the {} hierarchy", if self.is_v2() { "v2" } else { self.controller });
        self.host.parse(format!("/proc/{process}/cgroup"), &expected, |text| {
            let lines = ProcessCGroups::from_buf_read(text.as_bytes()).ok()?;
            let line = lines.into_iter().find(|line| match self.is_v2() {
                true => line.hierarchy == 0,
                false => line.controllers.iter().any(|name| name == self.controller),
            })?;
            Some(line.pathname.strip_suffix(" (deleted)").unwrap_or(&line.pathname).into())
        })
    }

    /// Turns a path that is relative to our cgroup namespace into one within the mounted tree.
    fn leave_namespace(&self, seen: &Path) -> Option<CgroupPath> {
        let (mount_ups, mount_below) = split_ups(&self.mount.top);
        let (ups, below) = split_ups(seen);
        if ups == 0 && mount_ups == 0 {
            return Some(below);
        }
        if ups == mount_ups {
            return CgroupPath::new(below.as_path().strip_prefix(mount_below.as_path()).ok()?);
        }
        if ups > mount_ups || !mount_below.is_root() {
            return None;
        }
        let start = self.namespace_root(mount_ups)?;
        CgroupPath::new(start.as_path().ancestors().nth(ups)?.join(super::relative(below.as_path())))
    }

    /// The kernel hides the names above our namespace's root, so look for the cgroup that lists this process.
    fn namespace_root(&self, depth: usize) -> Option<CgroupPath> {
        let own = self.seen_cgroup("self").ok()??;
        self.subtree(&self.top).into_iter().filter(|cgroup| cgroup.depth() == depth).find(|cgroup| {
            let listed = self.dir(cgroup).and_then(|dir| self.own_processes(&dir.join(super::relative(&own))));
            matches!(listed, Ok(Some(pids)) if pids.contains(&std::process::id()))
        })
    }

    /// The CPU time that a cgroup has used, in microseconds. Anyone may read it.
    pub(crate) fn cpu_usage_us(&self, cgroup: &CgroupPath) -> Option<u64> {
        let accounting = if self.is_v2() { self.clone() } else { self.host.hierarchy("cpuacct").ok()?? };
        let dir = accounting.dir(cgroup).ok()?;
        if accounting.is_v2() {
            keyed(&self.host.read(dir.join("cpu.stat")).ok()??, "usage_usec")
        } else {
            Some(self.host.number(dir.join("cpuacct.usage")).ok()?? / 1000)
        }
    }
}

/// The number on the line `key NUMBER` of a cgroup file.
pub(crate) fn keyed(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.trim().parse().ok())
}

/// Splits `/../../a/b` into 2 and `/a/b`.
fn split_ups(path: &Path) -> (usize, CgroupPath) {
    let (ups, below): (Vec<_>, Vec<_>) = path.components().partition(|part| *part == Component::ParentDir);
    (ups.len(), CgroupPath::new(below.iter().collect::<PathBuf>()).unwrap_or_else(CgroupPath::root))
}

#[cfg(test)]
mod tests {
    use crate::host::testing::host;

    fn cgroup_of_7(mount_top: &str, seen: &str) -> Result<String, String> {
        let (_dir, host) = host(&[
            ("proc/self/mountinfo", &format!("1 0 0:1 {mount_top} /cg rw - cgroup2 none rw")),
            ("proc/self/cgroup", "0::/leaf"),
            ("proc/7/cgroup", &format!("3:cpu:/elsewhere\n0::{seen}")),
            ("cg/pods/other/leaf/cgroup.procs", "1"),
            ("cg/pods/ours/leaf/cgroup.procs", &std::process::id().to_string()),
        ]);
        let found = host.perf_hierarchy().unwrap().cgroup_of(7);
        found.map(|cgroup| cgroup.unwrap().to_string()).map_err(|error| error.to_string())
    }

    #[test]
    fn paths_are_translated_out_of_a_cgroup_namespace() {
        assert_eq!(cgroup_of_7("/", "/a:b (deleted)").unwrap(), "/a:b");
        assert_eq!(cgroup_of_7("/../..", "/../../system.slice").unwrap(), "/system.slice");
        assert_eq!(cgroup_of_7("/../..", "/../other").unwrap(), "/pods/other");
        assert_eq!(cgroup_of_7("/../..", "/leaf").unwrap(), "/pods/ours/leaf");
        assert!(cgroup_of_7("/", "/../other").unwrap_err().contains("outside this cgroup namespace"));
    }

    #[test]
    fn a_v1_controller_is_preferred_and_a_mounted_subtree_keeps_its_path() {
        let table = "1 0 0:1 / /v2 rw - cgroup2 none rw\n2 0 0:2 /docker/x /v1 rw - cgroup none rw,perf_event";
        let (_dir, host) = host(&[("proc/self/mountinfo", table)]);
        let tree = host.perf_hierarchy().unwrap();
        let dir = |path| tree.dir(&super::CgroupPath::new(path).unwrap());
        assert_eq!(dir("/docker/x/y").unwrap().to_str(), Some("/v1/y"));
        assert!(dir("/docker/z").unwrap_err().cause().contains("the only part of the hierarchy mounted here"));
        assert!(host.hierarchy("hugetlb").unwrap().unwrap().is_v2());
    }
}
