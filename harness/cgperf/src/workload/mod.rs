//! Workloads: what people call the things that run in cgroups, and the targets that name them.
//!
//! Each `runtime` tells from a cgroup's path which of its workloads owns it, and finds the name; `target` resolves
//! what a user typed. A path is always recognised and never built from a template, since every runtime can be
//! configured to put its cgroups elsewhere. A workload may have no cgroup of its own; `members` then lists its processes.

pub(crate) mod elsewhere;
pub(crate) mod id;
pub(crate) mod job;
pub(crate) mod members;
pub(crate) mod runtime;
pub(crate) mod selection;
pub(crate) mod shapes;
pub(crate) mod target;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use crate::error::{Result, listing};
use crate::host::Host;
use crate::host::cgroup::CgroupPath;
use crate::host::hierarchy::Hierarchy;
use crate::host::users::FULL_WAIT;
use crate::note::Code;
use job::{Group, JobFacts, Origin};
use members::Members;
pub use runtime::Kind;
use runtime::RUNTIMES;
use shapes::CgroupName;

/// An instance, pod, container or job.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Workload {
    /// Its own cgroup in perf_event's hierarchy. `None` if it only shares one.
    pub cgroup: Option<CgroupPath>,
    /// What started it.
    pub kind: Kind,
    /// A container's id, a pod's UID, a Slurm job's number (or else its SLUID), a step's `JOB.STEP`, a PBS job's id, or
    /// an instance's process id.
    pub id: String,
    /// The name of the instance, pod, container or job.
    pub name: Option<String>,
    /// The UID of the pod, for a pod and its containers.
    pub pod_uid: Option<String>,
    /// The name of that pod.
    pub pod_name: Option<String>,
    /// The namespace of that pod.
    pub namespace: Option<String>,
    /// Who started the instance, job or rootless container.
    pub user: Option<String>,
    /// Its owner according to the kernel: the credentials of its processes, or who could make its cgroup.
    #[serde(skip)]
    pub(crate) uid: Option<u32>,
    /// What a job's environment says. `None` until the job has a task whose environment can be read.
    #[serde(skip)]
    pub(crate) job: Option<Arc<JobFacts>>,
    /// The array or heterogeneous job that a job is part of.
    #[serde(skip)]
    pub(crate) group: Option<Group>,
    /// Whether it is one step of a job.
    #[serde(skip)]
    pub(crate) is_step: bool,
    /// The job in which an instance or container was started.
    #[serde(skip)]
    pub(crate) origin: Option<Origin>,
    /// A Kubernetes container's runtime, as the scheme of its id, where the cgroup's name tells.
    #[serde(skip)]
    pub(crate) runtime: Option<&'static str>,
    /// How to find its processes when it has no cgroup of its own.
    #[serde(skip)]
    pub(crate) members: Option<Members>,
}

impl Workload {
    fn new(kind: Kind, id: impl Into<String>) -> Self {
        Self {
            cgroup: None,
            kind,
            id: id.into(),
            name: None,
            pod_uid: None,
            pod_name: None,
            namespace: None,
            user: None,
            uid: None,
            job: None,
            group: None,
            is_step: false,
            origin: None,
            runtime: None,
            members: None,
        }
    }

    pub(crate) fn is_pod(&self) -> bool {
        self.pod_uid.as_ref() == Some(&self.id)
    }

    pub(crate) fn is_instance(&self) -> bool {
        matches!(self.kind, Kind::Apptainer | Kind::Singularity)
    }

    /// The user who could make its cgroup.
    fn maker(&self, tree: Option<&Hierarchy>) -> Option<u32> {
        tree?.maker(self.cgroup.as_ref()?)
    }

    /// Whether its owner goes by a number, since no name has been found.
    pub(crate) fn awaits_user_name(&self) -> bool {
        self.uid.is_some_and(|uid| self.user == Some(uid.to_string()))
    }

    /// Whether an empty cgroup of its kind is what one that has ended left behind.
    pub(crate) fn may_leave_cgroup_behind(&self) -> bool {
        self.is_instance() || self.is_job()
    }

    /// Whether both are the same workload, in whichever of its cgroups.
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        (self.kind, &self.id) == (other.kind, &other.id)
    }

    /// Names the pod that it is, or is a container of.
    pub(crate) fn set_pod_names(&mut self, namespace: &str, pod: &str) {
        if self.is_pod() {
            self.name = Some(pod.to_owned());
        }
        (self.namespace, self.pod_name) = (Some(namespace.to_owned()), Some(pod.to_owned()));
    }

    /// Whether a name may still turn up: runtimes make the cgroup first.
    pub(crate) fn awaits_name(&self) -> bool {
        if self.is_job() {
            !self.is_step && (self.job.is_none() || self.has_provisional_id())
        } else {
            self.name.is_none()
        }
    }

    /// Its user's name, also where that is root.
    pub(crate) fn owner(&self) -> Option<&str> {
        self.user.as_deref().or((self.uid == Some(0)).then_some("root"))
    }

    /// The target by which its user knows it, which unlike [`Self::target`] may fit another workload too.
    pub(crate) fn usual_target(&self) -> String {
        match (self.kind, &self.name, self.job_alias()) {
            (kind, Some(name), _) if kind.is_lone_container() => format!("container:{name}"),
            (.., Some(alias)) => format!("job:{alias}"),
            _ => self.target(),
        }
    }

    /// The target that names it, such as `instance://web` or `pod:shop/cart`.
    pub fn target(&self) -> String {
        self.kind.runtime().target(self)
    }
}

impl Host {
    /// The workloads on this host, each pod just before its containers.
    pub fn workloads(&self) -> Result<Vec<Workload>> {
        let hierarchy = self.hierarchy("perf_event")?;
        let mut workloads = self.workloads_among(&hierarchy.map(|tree| tree.subtree(&tree.top)).unwrap_or_default())?;
        name_owners(self, &mut workloads, FULL_WAIT);
        Ok(workloads)
    }

    /// The same, without [`name_owners`], for a caller that has listed all the cgroups of perf_event's tree.
    pub(crate) fn workloads_among(&self, cgroups: &[CgroupPath]) -> Result<Vec<Workload>> {
        let hierarchy = self.hierarchy("perf_event")?;
        if !hierarchy.as_ref().is_some_and(|tree| tree.exists(&tree.top)) && !self.has_recording() {
            let missing =
                self.perf_hierarchy().map(|tree| format!("{} is missing", self.shown(&tree.mount.point).display()));
            let why = missing.unwrap_or_else(|error| error.cause().to_owned());
            self.warn(Code::FileMissing, format_args!("{why}, so workloads' cgroups are unknown"));
        }
        let mut workloads = in_cgroups(self, hierarchy.as_ref(), cgroups, Search::Thorough);
        job::v1::add_jobs(self, &mut workloads)?;
        Ok(workloads)
    }

    /// Names the workloads that counting by cgroup skips. Jobs on cgroup v1 are among them, unless
    /// `follows_v1_jobs`.
    pub(crate) fn warn_of_workloads_without_cgroups(&self, follows_v1_jobs: bool) -> Result<()> {
        let hierarchy = self.hierarchy("perf_event")?;
        let mut workloads = Vec::from_iter(RUNTIMES.iter().flat_map(|runtime| runtime.scan(self, hierarchy.as_ref())));
        if !follows_v1_jobs {
            workloads.extend(hierarchy.iter().flat_map(job::v1::jobs_in));
            job::v1::add_jobs(self, &mut workloads)?;
        }
        workloads.retain(|workload| workload.cgroup.is_none());
        if !workloads.is_empty() {
            let names = listing(workloads.iter().map(Workload::target));
            self.warn(
                Code::NoCgroup,
                format_args!("left out unless named as targets, because they have no cgroup: {names}"),
            );
        }
        Ok(())
    }
}

/// When to scan every process, which is how instances are found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Search {
    /// Always, so as to find those without a cgroup too.
    Thorough,
    /// Only to name a cgroup that looks like an instance's.
    ForNames,
}

/// The workload that owns a cgroup, as far as its path tells. No file is read, so it has no name yet.
pub(crate) fn identify(cgroup: &CgroupPath) -> Option<Workload> {
    let path = cgroup.text();
    let name = CgroupName::new(&path)?;
    let workload = RUNTIMES.iter().find_map(|runtime| runtime.identify(&name))?;
    Some(Workload { cgroup: Some(cgroup.clone()), ..workload })
}

/// The Kubernetes pods of a hierarchy, with their names. A pod inside a pod is another kubelet's, and is left out.
pub(crate) fn pods(tree: &Hierarchy) -> Vec<Workload> {
    let is_pod = |cgroup: &CgroupPath| identify(cgroup).is_some_and(|workload| workload.is_pod());
    let cgroups = tree.subtree_down_to(&tree.top, is_pod);
    in_cgroups(tree.host(), Some(tree), cgroups.iter().filter(|cgroup| is_pod(cgroup)), Search::ForNames)
}

/// The workloads that own any of `cgroups`, with their names, and in a thorough search the instances that own none.
/// It looks up no user: see [`name_owners`].
pub(crate) fn in_cgroups<'a>(
    host: &Host,
    hierarchy: Option<&Hierarchy>,
    cgroups: impl IntoIterator<Item = &'a CgroupPath>,
    search: Search,
) -> Vec<Workload> {
    let cgroups: Vec<&CgroupPath> = cgroups.into_iter().collect();
    let mut owners: Vec<Option<Workload>> = cgroups.iter().map(|cgroup| identify(cgroup)).collect();
    let mut scanned = Vec::new();
    for runtime in RUNTIMES {
        if search == Search::Thorough || owners.iter().flatten().any(|owner| runtime.has(owner.kind)) {
            scanned.extend(runtime.scan(host, hierarchy));
        }
    }
    let by_cgroup: HashMap<_, _> = scanned.iter().rev().filter_map(|it| Some((it.cgroup.as_ref()?, it))).collect();
    for (cgroup, owner) in cgroups.iter().zip(&mut owners) {
        let is_empty = || hierarchy.is_some_and(|tree| tree.is_empty(cgroup));
        owner.take_if(|owner| by_cgroup.contains_key(cgroup) || (owner.may_leave_cgroup_behind() && is_empty()));
    }
    for runtime in RUNTIMES {
        let mut own: Vec<_> = owners.iter_mut().flatten().filter(|owner| runtime.has(owner.kind)).collect();
        if !own.is_empty() {
            runtime.describe(host, hierarchy, &mut own);
        }
    }
    let owner_of = |(cgroup, owner): (_, Option<Workload>)| owner.or_else(|| by_cgroup.get(cgroup).copied().cloned());
    let mut workloads: Vec<Workload> = cgroups.into_iter().zip(owners).filter_map(owner_of).collect();
    if search == Search::Thorough {
        let listed: HashSet<_> = workloads.iter().map(|workload| (workload.kind, &workload.id)).collect();
        scanned.retain(|workload| !listed.contains(&(workload.kind, &workload.id)));
        workloads.append(&mut scanned);
    }
    workloads
}

/// Names the users of jobs and rootless containers. One whose name is not known in time goes by the uid, as in `ps`.
pub(crate) fn name_owners(host: &Host, workloads: &mut [Workload], timeout: Duration) {
    let owner = |workload: &Workload| {
        workload.uid.filter(|&uid| workload.is_job() || (workload.kind.is_lone_container() && uid != 0))
    };
    let names = host.user_names(&workloads.iter().filter_map(owner).collect(), timeout);
    for workload in workloads {
        if let Some(uid) = owner(workload) {
            workload.user = Some(names.get(&uid).cloned().unwrap_or_else(|| uid.to_string()));
        }
    }
}
