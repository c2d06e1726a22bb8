//! Slurm's jobs: their numbers, names and owners, from their cgroups and processes. No daemon of Slurm's is asked.
//!
//! The owner comes from the kernel. All else is read from the environment of the job's tasks, which a job can change,
//! so it names a job and decides nothing.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use super::job_facts::{self, JobFacts, Variables};
use crate::error::Result;
use crate::host::cgroup::CgroupPath;
use crate::host::hierarchy::Hierarchy;
use crate::host::users::BRIEF_WAIT;
use crate::host::{Host, process};
use crate::workload::members::Members;
use crate::workload::shapes::{self, Shape};
use crate::workload::target::Subject;
use crate::workload::{self, Kind, Workload};

/// The v1 controllers in which Slurm makes job cgroups. perf_event is not among them.
const V1_CONTROLLERS: [&str; 5] = ["freezer", "cpuacct", "cpuset", "memory", "devices"];

/// A process of a job that is not one of its step daemons.
struct Member {
    pid: u32,
    uid: Option<u32>,
    /// Whether a step daemon started it. Its descendants may have become other users, as in a rootless container.
    is_task: bool,
}

/// Finds the names and owners of jobs.
#[derive(Default)]
pub(crate) struct JobReader {
    /// For a capture, whose cgroups do not list their processes: each process's cgroup, by controller.
    placed: HashMap<&'static str, Vec<(u32, CgroupPath)>>,
}

impl JobReader {
    /// Fills in what can be known by now about the job in `cgroup`, but for its owner's name.
    pub(crate) fn describe(&mut self, tree: &Hierarchy, cgroup: &CgroupPath, job: &mut Workload) {
        let host = tree.host();
        // A user can make a cgroup that looks like a job's in a delegated subtree. It is that user's.
        job.uid = match tree.maker(cgroup) {
            Some(0) => uid_in_path(cgroup),
            maker => maker,
        };
        for Member { pid, uid, .. } in self.members(tree, cgroup) {
            let variables = host.variables(pid, job_facts::is_wanted);
            // The extern step's `sleep` and the node's prolog are root's in any job.
            let facts = JobFacts::parse(&job.id, &variables).filter(|_| !job_facts::is_node_script(uid, &variables));
            let has_job_environment = facts.is_some();
            let gives_owner = job.uid.is_none() && (has_job_environment || uid.is_some_and(|uid| uid != 0));
            if gives_owner {
                job.uid = uid;
            }
            if gives_owner || has_job_environment {
                tree.keep_cgroup_of(pid);
                host.keep_process(pid, None);
                host.keep_uid(pid, job.uid);
            }
            if let Some(facts) = facts {
                keep_variables(host, pid, &variables);
                // Under `hidepid`, the step daemon's title is hidden, and a SLUID does not hold the number.
                if let Some(number) = facts.number.filter(|_| shapes::is_sluid(&job.id)) {
                    job.id = number.to_string();
                }
                job.name = facts.name.clone();
                job.job = Some(Arc::new(facts));
                break;
            }
        }
    }

    /// Tasks come first, and then the oldest, which is the batch script where there is one.
    fn members(&mut self, tree: &Hierarchy, cgroup: &CgroupPath) -> Vec<Member> {
        let host = tree.host();
        let mut members = Vec::new();
        for pid in self.pids(tree, cgroup).into_iter().filter(|&pid| !is_step_daemon(host, pid)) {
            let credentials = host.credentials(pid);
            let is_task = credentials.parent.is_some_and(|parent| is_step_daemon(host, parent));
            members.push(Member { pid, uid: credentials.uid, is_task });
        }
        members.sort_by_key(|member| (!member.is_task, member.pid));
        members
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

/// Anyone can take the title, but only root's is the daemon.
fn is_step_daemon(host: &Host, pid: u32) -> bool {
    host.title(pid).is_some_and(|title| parse_title(&title).is_some())
        && host.credentials(pid).uid.is_none_or(|uid| uid == 0)
}

/// On cgroup v1, Slurm puts a job's cgroup in one that is named after the owner.
fn uid_in_path(job: &CgroupPath) -> Option<u32> {
    job.as_path().parent()?.file_name()?.to_str()?.strip_prefix("uid_")?.parse().ok()
}

fn keep_variables(host: &Host, pid: u32, variables: &Variables) {
    let assignments: String = variables.iter().map(|(name, value)| format!("{name}={value}\0")).collect();
    host.keep(process::file(pid, "environ"), assignments);
}

/// The daemon that runs one step of a job.
#[derive(Debug)]
pub(crate) struct Step {
    pid: u32,
    cgroup: Option<CgroupPath>,
    job: String,
}

/// The job number in a title such as `slurmstepd: [7.batch]`.
pub(crate) fn parse_title(title: &str) -> Option<&str> {
    let step = title.strip_prefix("slurmstepd: [")?.strip_suffix(']')?;
    step.split('.').next().filter(|job| shapes::is_number(job))
}

pub(crate) fn steps(host: &Host, hierarchy: Option<&Hierarchy>) -> Vec<Step> {
    let step = |pid| {
        let title = host.title(pid)?;
        let job = parse_title(&title)?.to_owned();
        host.keep_process(pid, Some(&title));
        Some(Step { pid, cgroup: hierarchy.and_then(|tree| tree.cgroup_of(pid).ok()?), job })
    };
    host.pids().into_iter().filter_map(step).collect()
}

/// The number of the job whose step daemon is in `cgroup`.
pub(crate) fn job_in(hierarchy: &Hierarchy, cgroup: &CgroupPath, steps: &[Step]) -> Option<String> {
    let listed: HashSet<u32> = hierarchy.processes(cgroup).ok().flatten().into_iter().flatten().collect();
    let is_inside =
        |step: &&Step| listed.contains(&step.pid) || step.cgroup.as_ref().is_some_and(|own| cgroup.contains(own));
    steps.iter().find(is_inside).map(|step| step.job.clone())
}

/// The job in which a container was started.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Origin {
    pub job: String,
    /// Such as `0` or `batch`.
    pub step: Option<String>,
}

/// The job that a process is in.
pub(crate) fn job_around(host: &Host, pid: u32) -> Option<Origin> {
    let counted_tree = host.hierarchy("perf_event").ok()?;
    for tree in counted_tree.iter().chain(&v1_trees(host).ok()?) {
        let mut step = None;
        for cgroup in std::iter::successors(tree.cgroup_of(pid).ok().flatten(), CgroupPath::parent) {
            let Some(Shape::Job { id }) = shapes::classify(&cgroup) else {
                step = step_name(&cgroup).map(str::to_owned);
                continue;
            };
            tree.keep_cgroup_of(pid);
            let mut job = Workload::new(Kind::Slurm, id, None);
            if shapes::is_sluid(&job.id) {
                match job_in(tree, &cgroup, &steps(host, Some(tree))) {
                    Some(number) => job.id = number,
                    None => JobReader::default().describe(tree, &cgroup, &mut job),
                }
            }
            return Some(Origin { job: job.id, step });
        }
    }
    None
}

/// The job that a process is in or, by its environment, has left. Podman moves its own processes to systemd scopes.
pub(crate) fn job_that_started(host: &Host, pid: u32) -> Option<Origin> {
    job_around(host, pid).or_else(|| {
        let mut variables = host.variables(pid, |name| job_facts::is_wanted(name) || name == "SLURM_STEP_ID");
        let job = JobFacts::of_any_job(&variables)?.number?.to_string();
        keep_variables(host, pid, &variables);
        Some(Origin { job, step: variables.remove("SLURM_STEP_ID").or(Some("batch".to_owned())) })
    })
}

/// The `0` of `step_0`.
pub(crate) fn step_name(cgroup: &CgroupPath) -> Option<&str> {
    cgroup.as_path().file_name()?.to_str()?.strip_prefix("step_")
}

/// The v1 trees in which Slurm may make jobs' cgroups.
pub(crate) fn v1_trees(host: &Host) -> Result<Vec<Hierarchy>> {
    let mut trees = Vec::new();
    for controller in V1_CONTROLLERS {
        trees.extend(host.hierarchy(controller)?.filter(|tree| !tree.is_v2()));
    }
    Ok(trees)
}

/// The job that has `cgroup` in a v1 tree, and none in perf_event's.
pub(crate) fn v1_job(number: String, tree: &Hierarchy, cgroup: CgroupPath) -> Workload {
    let members = Members::Cgroup { controller: tree.controller, cgroup };
    Workload { members: Some(members), ..Workload::new(Kind::Slurm, number, None) }
}

/// Adds the running jobs that have a cgroup only in another v1 hierarchy.
pub(crate) fn add_v1_jobs(host: &Host, workloads: &mut Vec<Workload>) -> Result<()> {
    let jobs = workloads.iter().filter(|known| known.kind == Kind::Slurm);
    let mut known: HashSet<String> = jobs.map(|job| job.id.clone()).collect();
    let mut reader = JobReader::default();
    for tree in v1_trees(host)? {
        for cgroup in v1_cgroups(&tree) {
            let Some(Shape::Job { id }) = shapes::classify(&cgroup) else { continue };
            if !known.contains(&id) && !tree.is_empty(&cgroup) {
                let mut job = v1_job(id.clone(), &tree, cgroup.clone());
                reader.describe(&tree, &cgroup, &mut job);
                workloads.push(job);
                known.insert(id);
            }
        }
    }
    Ok(())
}

/// The tree and the cgroup that list these processes.
fn home(host: &Host, members: Option<Members>) -> Option<(Hierarchy, CgroupPath)> {
    let Members::Cgroup { controller, cgroup } = members? else { return None };
    Some((host.hierarchy(controller).ok()??, cgroup))
}

/// A job of cgroup v1, with what can be known about it by now.
pub(crate) fn described(host: &Host, mut job: Workload) -> Workload {
    if let Some((tree, cgroup)) = home(host, job.members.clone()) {
        JobReader::default().describe(&tree, &cgroup, &mut job);
        workload::name_owners(host, std::slice::from_mut(&mut job), BRIEF_WAIT);
    }
    job
}

/// Whether a job's cgroup is known to hold no process.
pub(crate) fn is_empty(host: &Host, job: &Subject) -> bool {
    home(host, job.members()).is_some_and(|(tree, cgroup)| tree.is_empty(&cgroup))
}

/// The CPU time that the tasks of a job of cgroup v1 have used. `None` if they may have used some, and none can tell.
pub(crate) fn cpu_time_so_far(host: &Host, job: &Workload) -> Option<Duration> {
    let (tree, cgroup) = home(host, job.members.clone())?;
    match tree.cpu_usage_us(&cgroup) {
        Some(microseconds) => Some(Duration::from_micros(microseconds)),
        None => JobReader::default().members(&tree, &cgroup).is_empty().then_some(Duration::ZERO),
    }
}

/// The cgroups that Slurm made in a v1 hierarchy.
pub(crate) fn v1_cgroups(hierarchy: &Hierarchy) -> Vec<CgroupPath> {
    let tops = hierarchy.host().tolerate(hierarchy.children(&hierarchy.top)).unwrap_or_default();
    tops.iter().filter(|(top, _)| top.text().contains("slurm")).flat_map(|(top, _)| hierarchy.subtree(top)).collect()
}
