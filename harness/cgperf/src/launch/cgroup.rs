//! The command's own cgroup, which is the only one that cgperf ever makes.
//!
//! It is a child of the caller's, with no limit set, so the command stays inside the caller's limits and job.
//! It is not made where the command could tell the difference.

use std::fs::{self, File};
use std::io::{self, PipeWriter, Read};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::time::Duration;

use rustix::process::{Pid, WaitOptions, setsid, waitpid};

use super::process::{fork, release_pipes};
use crate::error::{Error, Result};
use crate::host::Host;
use crate::host::cgroup::CgroupPath;
use crate::host::hierarchy::Hierarchy;
use crate::note::Code;
use crate::workload;

/// The process id of its `run` follows.
const PREFIX: &str = "cgperf-run-";
/// Processes that are starting or are ending can hold a cgroup for a moment.
const ATTEMPTS: u32 = 400;
const PAUSE: Duration = Duration::from_millis(5);

/// Removed when it is dropped or, if this process is killed, by a guard that outlives it.
pub(crate) struct OwnCgroup {
    tree: Hierarchy,
    pub path: CgroupPath,
    /// The guard acts when this pipe closes.
    guard: Option<(Pid, PipeWriter)>,
}

impl OwnCgroup {
    /// Returns it with its open directory.
    pub(crate) fn make(host: &Host) -> Result<(Self, File)> {
        let lacking = || Error::unsupported("this process is in no cgroup v2 tree");
        let tree = host.unified_hierarchy().ok_or_else(lacking)?;
        let parent = tree.cgroup_of(std::process::id())?.ok_or_else(lacking)?;
        check_unnoticed(&tree, &parent)?;
        remove_abandoned(&tree, &parent);
        let path = parent.child(format!("{PREFIX}{}", std::process::id()));
        let directory = tree.dir(&path)?;
        fs::create_dir(&directory).map_err(|error| Error::file("make", &directory, error))?;
        let mut cgroup = Self { tree, path, guard: None };
        cgroup.start_guard().map_err(|error| Error::system("start a process", error))?;
        Ok((cgroup, File::open(&directory).map_err(|error| Error::file("open", &directory, error))?))
    }

    fn start_guard(&mut self) -> io::Result<()> {
        let (mut reader, writer) = io::pipe()?;
        let pid = fork(None, || {
            release_pipes(|fd, _| fd != reader.as_raw_fd());
            // In a session of its own, a signal to the command's process group misses it.
            let _ = setsid();
            let _ = reader.read(&mut [0]);
            let _ = self.remove();
        })?;
        self.guard = Some((pid, writer));
        Ok(())
    }

    /// Processes that are still in it go on in the caller's cgroup, where they would have been without us.
    fn remove(&self) -> Result<()> {
        let directory = |cgroup: &CgroupPath| self.tree.dir(cgroup);
        let own = directory(&self.path)?;
        let callers: PathBuf = own.with_file_name("cgroup.procs");
        let mut attempts = 0;
        loop {
            match fs::remove_dir(&own) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
                Err(_) if attempts < ATTEMPTS => std::thread::sleep(PAUSE * attempts.min(1)),
                removed => return removed.map_err(|error| Error::file("remove", &own, error)),
            }
            attempts += 1;
            for pid in self.tree.processes(&self.path)?.unwrap_or_default().into_iter().filter(|&pid| pid != 0) {
                let _ = fs::write(&callers, pid.to_string());
            }
            for below in self.tree.subtree(&self.path).iter().skip(1).rev() {
                let _ = fs::remove_dir(directory(below)?);
            }
        }
    }
}

/// A `run` that is killed together with its guard leaves its cgroup. The kernel refuses to remove one that is in use.
fn remove_abandoned(tree: &Hierarchy, parent: &CgroupPath) {
    for (cgroup, _) in tree.children(parent).unwrap_or_default() {
        let owner = cgroup.as_path().file_name().and_then(|name| name.to_str()?.strip_prefix(PREFIX)?.parse().ok());
        if owner.is_some_and(|pid| pid == std::process::id() || tree.host().has_ended(pid))
            && let Ok(directory) = tree.dir(&cgroup)
        {
            let _ = fs::remove_dir(directory);
        }
    }
}

/// Fails if a cgroup below `parent` would change what the command does, or what is done to it.
fn check_unnoticed(tree: &Hierarchy, parent: &CgroupPath) -> Result<()> {
    for cgroup in parent.and_ancestors() {
        // A cgroup below one that holds processes has no controllers, and so no files for their limits.
        if tree.quota(&cgroup).is_some() || tree.memory_limit(&cgroup).is_some() {
            return Err(Error::unsupported(format!(
                "runtimes such as Java's and Go's would miss the limits of {cgroup}"
            )));
        }
        if workload::identify(&cgroup).is_some() {
            return Err(Error::unsupported(format!(
                "{cgroup} is a job or container, whose runtime manages its cgroups"
            )));
        }
    }
    Ok(())
}

impl Drop for OwnCgroup {
    fn drop(&mut self) {
        if let Err(error) = self.remove() {
            self.tree.host().warn(Code::CgroupNotRemoved, error.cause());
        }
        if let Some((pid, pipe)) = self.guard.take() {
            drop(pipe);
            let _ = waitpid(Some(pid), WaitOptions::empty());
        }
    }
}
