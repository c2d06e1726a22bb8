//! What the jobs of every batch system have in common. No daemon is asked about them.
//!
//! A job's owner comes from the kernel. All else is read from the environment of the job's tasks, which a job can change,
//! so it names a job and decides nothing.

pub(crate) mod name;
mod reader;
pub(crate) mod v1;

use std::collections::BTreeMap;

use super::runtime::{RUNTIMES, Runtime};
use super::shapes::CgroupName;
use super::target::Subject;
use super::{Kind, Workload, identify};
use crate::host::cgroup::CgroupPath;
use crate::host::hierarchy::Hierarchy;
use crate::host::{Host, process};
use name::JobName;
use reader::JobReader;

/// A batch system.
pub(super) trait Scheduler {
    fn kind(&self) -> Kind;

    fn options(&self) -> JobOptions;

    /// The job that owns a cgroup, as far as the path tells.
    fn job_at(&self, cgroup: &CgroupName<'_>) -> Option<Workload>;

    /// Whether a cgroup of this name at the top of a v1 tree may hold its jobs.
    fn may_hold_jobs(&self, top: &str) -> bool;

    /// Parses what follows `job:`. `None` if it does not begin like one of its names. The error says what is wrong.
    fn parse_name(&self, text: &str) -> Option<Result<JobName, &'static str>>;

    /// Fills in what the environment of one of a job's processes says, or returns false if it is not the job's own.
    fn read_task(&self, host: &Host, pid: u32, uid: Option<u32>, job: &mut Workload) -> bool;

    /// The job that a process's environment names.
    fn origin_of(&self, host: &Host, pid: u32) -> Option<Origin>;

    /// If a process with this title is its daemon inside a job's cgroup: the job's number.
    fn job_of_daemon<'a>(&self, _title: &'a str) -> Option<&'a str> {
        None
    }

    /// The job's owner, where the path of its cgroup tells.
    fn owner_at(&self, _cgroup: &CgroupPath) -> Option<u32> {
        None
    }

    /// The step that has this child of a job's cgroup.
    fn step_at<'a>(&self, _cgroup: &'a CgroupPath) -> Option<&'a str> {
        None
    }

    /// Whether an id from a cgroup's name stands in for the job's number.
    fn is_provisional(&self, _id: &str) -> bool {
        false
    }

    /// What the queue's listing calls a part of a group, where that is not its id.
    fn alias(&self, _group: Group) -> Option<String> {
        None
    }

    /// Where only a job's environment shows its group: the command that lists each part's own number.
    fn group_listing(&self) -> Option<&'static str> {
        None
    }
}

impl<S: Scheduler> Runtime for S {
    fn has(&self, kind: Kind) -> bool {
        kind == self.kind()
    }

    fn identify(&self, cgroup: &CgroupName<'_>) -> Option<Workload> {
        self.job_at(cgroup)
    }

    fn describe(&self, _: &Host, tree: Option<&Hierarchy>, jobs: &mut [&mut Workload]) {
        let mut reader = JobReader::default();
        for job in jobs {
            if let Some((tree, cgroup)) = tree.zip(job.cgroup.clone()) {
                reader.describe(tree, &cgroup, job);
            }
        }
    }

    /// One part has the number of its whole group, and so goes by its alias.
    fn target(&self, job: &Workload) -> String {
        let (number, step) = job.id.split_at(job.id.find('.').unwrap_or(job.id.len()));
        match job.job_alias().filter(|_| job.group_number() == number.parse().ok()) {
            Some(alias) => format!("job:{alias}{step}"),
            None => format!("job:{}", job.id),
        }
    }

    fn as_scheduler(&self) -> Option<&dyn Scheduler> {
        Some(self)
    }
}

fn schedulers() -> impl Iterator<Item = &'static dyn Scheduler> {
    RUNTIMES.iter().filter_map(|runtime| runtime.as_scheduler())
}

/// How a job asks for resources, for advice.
#[derive(Debug, Clone, Copy)]
pub(crate) struct JobOptions {
    /// A number follows it directly.
    pub cpus: &'static str,
    pub memory: &'static str,
    pub exclusive: &'static str,
}

/// What is known about a job once it has a task.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct JobFacts {
    /// How many CPUs it was given on this node. Where only a step was seen, that step's.
    pub cpus: Option<u32>,
    /// Its nodes as Slurm writes them, such as `node[1-4,7]`.
    pub nodes: Option<String>,
    pub node_count: Option<u32>,
    /// The scheduler's name for this node, which need not be the host name.
    pub node: Option<String>,
    /// How often it has been requeued.
    pub restarts: u32,
    pub cluster: Option<String>,
    /// An array that it is either a task of or was submitted from.
    pub possible_array: Option<u32>,
}

/// A job's place among others that were submitted as one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Group {
    Array {
        array: u32,
        task: u32,
    },
    /// The offset is unknown if the job's number is, and several components have this node.
    Heterogeneous {
        leader: u32,
        offset: Option<u32>,
    },
}

/// The job in which a container was started.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Origin {
    pub job: String,
    /// Such as `0` or `batch`.
    pub step: Option<String>,
}

impl Kind {
    fn scheduler(self) -> Option<&'static dyn Scheduler> {
        self.runtime().as_scheduler()
    }

    pub(crate) fn is_job(self) -> bool {
        self.scheduler().is_some()
    }

    pub(crate) fn job_options(self) -> Option<JobOptions> {
        self.scheduler().map(Scheduler::options)
    }
}

impl Workload {
    pub(crate) fn is_job(&self) -> bool {
        self.kind.is_job()
    }

    /// Whether it is a job whose number is still unknown.
    pub(crate) fn has_provisional_id(&self) -> bool {
        self.kind.scheduler().is_some_and(|scheduler| scheduler.is_provisional(&self.id))
    }

    /// The number of the array that a job is a task of, and the task's.
    pub(crate) fn array(&self) -> Option<(u32, u32)> {
        let Group::Array { array, task } = self.group? else { return None };
        Some((array, task))
    }

    /// Such as `6_1` or `2+1`.
    pub(crate) fn job_alias(&self) -> Option<String> {
        self.kind.scheduler()?.alias(self.group?)
    }

    fn group_number(&self) -> Option<u32> {
        let (Group::Array { array: number, .. } | Group::Heterogeneous { leader: number, .. }) = self.group?;
        Some(number)
    }

    /// The id of the job in which an instance or container was started.
    pub(crate) fn in_job(&self) -> Option<&str> {
        self.origin.as_ref().map(|origin| origin.job.as_str())
    }
}

/// Whether a saved report's `kind` is that of a job.
pub(crate) fn is_job_kind(kind: &str) -> bool {
    schedulers().any(|scheduler| scheduler.kind().as_str() == kind)
}

/// Whether a job's cgroup is known to hold no process.
pub(crate) fn is_empty(host: &Host, job: &Subject) -> bool {
    job.members().and_then(|members| members.home(host)).is_some_and(|(tree, cgroup)| tree.is_empty(&cgroup))
}

/// The job that a process is in.
pub(super) fn around(host: &Host, pid: u32) -> Option<Origin> {
    let counted_tree = host.hierarchy("perf_event").ok()?;
    counted_tree.iter().chain(&v1::trees(host).ok()?).find_map(|tree| {
        let cgroups: Vec<CgroupPath> = tree.cgroup_of(pid).ok()??.and_ancestors().collect();
        let job_at = |(place, cgroup)| Some((place, identify(cgroup).filter(Workload::is_job)?));
        let (place, mut job) = cgroups.iter().enumerate().find_map(job_at)?;
        tree.keep_cgroup_of(pid);
        if job.has_provisional_id() {
            JobReader::default().describe(tree, &cgroups[place], &mut job);
        }
        let step = cgroups[..place].last().and_then(|child| job.kind.scheduler()?.step_at(child));
        Some(Origin { job: job.id, step: step.map(str::to_owned) })
    })
}

/// The job that a process is in or, by its environment, has left. Podman moves its own processes to systemd scopes.
pub(super) fn that_started(host: &Host, pid: u32) -> Option<Origin> {
    around(host, pid).or_else(|| schedulers().find_map(|scheduler| scheduler.origin_of(host, pid)))
}

pub(super) type Variables = BTreeMap<String, String>;

/// Gives a capture these variables as the whole environment of a process.
pub(super) fn keep_variables(host: &Host, pid: u32, variables: &Variables) {
    let assignments: String = variables.iter().map(|(name, value)| format!("{name}={value}\0")).collect();
    host.keep(process::file(pid, "environ"), assignments);
}
