//! Finds the numbers, names and owners of jobs from their processes.

use std::collections::HashMap;

use super::Scheduler;
use crate::host::Host;
use crate::host::cgroup::CgroupPath;
use crate::host::hierarchy::Hierarchy;
use crate::workload::Workload;

#[derive(Default)]
pub(super) struct JobReader {
    /// For a capture, whose cgroups do not list their processes: each process's cgroup, by controller.
    placed: HashMap<&'static str, Vec<(u32, CgroupPath)>>,
}

impl JobReader {
    /// Fills in what can be known by now about the job in `cgroup`, but for its owner's name.
    pub(super) fn describe(&mut self, tree: &Hierarchy, cgroup: &CgroupPath, job: &mut Workload) {
        let (host, Some(scheduler)) = (tree.host(), job.kind.scheduler()) else { return };
        // A user can make a cgroup that looks like a job's in a delegated subtree. It is that user's.
        job.uid = match tree.maker(cgroup) {
            Some(0) => scheduler.owner_at(cgroup),
            maker => maker,
        };
        let mut members = Vec::new();
        for pid in self.pids(tree, cgroup) {
            if let Some(number) = job_of_daemon(host, scheduler, pid) {
                if job.has_provisional_id() {
                    host.keep_process(pid, host.title(pid).as_deref());
                    job.id = number;
                }
                continue;
            }
            let credentials = host.credentials(pid);
            let is_task = credentials.parent.is_some_and(|parent| job_of_daemon(host, scheduler, parent).is_some());
            members.push((!is_task, pid, credentials.uid));
        }
        // A task's descendants may have become other users, as in a rootless container. So tasks come first, and then
        // the oldest process, which is the batch script where there is one.
        members.sort_unstable();
        for (_, pid, uid) in members {
            let has_job_environment = scheduler.read_task(host, pid, uid, job);
            // Any job may hold processes of root's, such as the node's prolog.
            let gives_owner = job.uid.is_none() && (has_job_environment || uid.is_some_and(|uid| uid != 0));
            if gives_owner {
                job.uid = uid;
            }
            if gives_owner || has_job_environment {
                tree.keep_cgroup_of(pid);
                host.keep_process(pid, None);
                host.keep_uid(pid, job.uid);
            }
            if has_job_environment {
                break;
            }
        }
    }

    fn pids(&mut self, tree: &Hierarchy, cgroup: &CgroupPath) -> Vec<u32> {
        let listed = tree.processes(cgroup).ok().flatten().unwrap_or_default();
        if tree.host().is_live() || !listed.is_empty() {
            return listed;
        }
        let placed = self.placed.entry(tree.controller).or_insert_with(|| {
            tree.host().pids().into_iter().filter_map(|pid| Some((pid, tree.cgroup_of(pid).ok()??))).collect()
        });
        placed.iter().filter(|(_, own)| cgroup.contains(own)).map(|(pid, _)| *pid).collect()
    }
}

/// The number of the job that a process is the daemon of. Anyone can take the title, but only root's counts.
pub(super) fn job_of_daemon(host: &Host, scheduler: &dyn Scheduler, pid: u32) -> Option<String> {
    let number = scheduler.job_of_daemon(&host.title(pid)?)?.to_owned();
    host.credentials(pid).uid.is_none_or(|uid| uid == 0).then_some(number)
}
