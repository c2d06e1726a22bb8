//! Workloads: what people call the things that run in cgroups, and the targets that name them.
//!
//! `shapes` tells from a cgroup's path what kind of workload owns it, `runtime` finds its name, and `target` resolves
//! what a user typed. A path is always recognised and never built from a template, since every runtime can be
//! configured to put its cgroups elsewhere. A workload may have no cgroup of its own; `members` then lists its processes.

pub(crate) mod elsewhere;
pub(crate) mod id;
mod job;
pub(crate) mod members;
pub(crate) mod runtime;
pub(crate) mod selection;
pub(crate) mod shapes;
pub(crate) mod target;

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::error::{Result, listing};
use crate::host::Host;
use crate::host::cgroup::CgroupPath;
use crate::host::hierarchy::Hierarchy;
use crate::host::users::FULL_WAIT;
use crate::note::Code;
use members::Members;
use runtime::job_facts::{Group, JobFacts};
use runtime::{apptainer, container, kubernetes, slurm};
use shapes::Shape;

/// The program that started a workload.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Kind {
    Apptainer,
    Singularity,
    Kubernetes,
    Docker,
    Podman,
    Slurm,
    /// A container whose cgroup does not name its runtime, as under containerd or Docker's `--cgroup-parent`.
    Container,
}

impl Kind {
    /// The kind's name in JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Apptainer => "apptainer",
            Self::Singularity => "singularity",
            Self::Kubernetes => "kubernetes",
            Self::Docker => "docker",
            Self::Podman => "podman",
            Self::Slurm => "slurm",
            Self::Container => "container",
        }
    }

    /// Whether its workloads are containers that belong to no Kubernetes pod.
    pub(crate) fn is_lone_container(self) -> bool {
        matches!(self, Self::Docker | Self::Podman | Self::Container)
    }
}

/// An instance, pod, container or job.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Workload {
    /// Its own cgroup in perf_event's hierarchy. `None` if it only shares one.
    pub cgroup: Option<CgroupPath>,
    /// What started it.
    pub kind: Kind,
    /// A container's id, a pod's UID, a job's number (or else its SLUID), a step's `JOB.STEP`, or an instance's process id.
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
    /// Its owner, by the kernel's word: the credentials of its processes, or who could make its cgroup.
    #[serde(skip)]
    pub(crate) uid: Option<u32>,
    /// What a Slurm job's environment says. `None` until the job has a task whose environment can be read.
    #[serde(skip)]
    pub(crate) job: Option<Arc<JobFacts>>,
    /// The Slurm job in which an instance or container was started.
    #[serde(skip)]
    pub(crate) origin: Option<slurm::Origin>,
    /// A Kubernetes container's runtime, as the scheme of its id, where the cgroup's name tells.
    #[serde(skip)]
    pub(crate) runtime: Option<&'static str>,
    /// How to find its processes when it has no cgroup of its own.
    #[serde(skip)]
    pub(crate) members: Option<Members>,
}

impl Workload {
    fn new(kind: Kind, id: impl Into<String>, cgroup: Option<CgroupPath>) -> Self {
        let id = id.into();
        Self {
            cgroup,
            kind,
            id,
            name: None,
            pod_uid: None,
            pod_name: None,
            namespace: None,
            user: None,
            uid: None,
            job: None,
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

    pub(crate) fn is_step(&self) -> bool {
        self.kind == Kind::Slurm && self.id.contains('.')
    }

    /// The number of the array that a job is a task of, and the task's.
    pub(crate) fn array(&self) -> Option<(u32, u32)> {
        match self.job.as_ref()?.group? {
            Group::Array { array, task } => Some((array, task)),
            Group::Heterogeneous { .. } => None,
        }
    }

    /// What `squeue` calls a task of an array or a component of a heterogeneous job: `6_1` or `2+1`.
    pub(crate) fn job_alias(&self) -> Option<String> {
        match self.job.as_ref()?.group? {
            Group::Array { array, task } => Some(format!("{array}_{task}")),
            Group::Heterogeneous { leader, offset } => Some(format!("{leader}+{}", offset?)),
        }
    }

    /// The number of the array or the heterogeneous job that a job is part of.
    fn group_number(&self) -> Option<u32> {
        let (Group::Array { array: number, .. } | Group::Heterogeneous { leader: number, .. }) =
            self.job.as_ref()?.group?;
        Some(number)
    }

    /// The number of the Slurm job in which an instance or container was started.
    pub(crate) fn in_job(&self) -> Option<&str> {
        self.origin.as_ref().map(|origin| origin.job.as_str())
    }

    /// Whether its owner goes by a number, since no name has been found.
    pub(crate) fn awaits_user_name(&self) -> bool {
        self.uid.is_some_and(|uid| self.user == Some(uid.to_string()))
    }

    /// Whether an empty cgroup of its kind is what one that has ended left behind.
    pub(crate) fn may_leave_cgroup_behind(&self) -> bool {
        self.is_instance() || self.kind == Kind::Slurm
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
        match self.kind {
            Kind::Slurm if self.is_step() => false,
            Kind::Slurm => self.job.is_none() || shapes::is_sluid(&self.id),
            _ => self.name.is_none(),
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
        match (self.kind, &self.namespace, &self.pod_name, &self.name) {
            (Kind::Slurm, ..) => job::target(self),
            (Kind::Apptainer | Kind::Singularity, .., Some(name)) => format!("instance://{name}"),
            (Kind::Apptainer | Kind::Singularity, ..) => match &self.cgroup {
                Some(cgroup) => cgroup.to_string(),
                None => format!("pid:{}", self.id),
            },
            (_, Some(namespace), Some(pod), _) if self.is_pod() => format!("pod:{namespace}/{pod}"),
            (_, Some(namespace), Some(pod), Some(name)) => format!("pod:{namespace}/{pod}/{name}"),
            _ if self.is_pod() => format!("pod:{}", self.id),
            _ => format!("container:{:.12}", self.id),
        }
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
        slurm::add_v1_jobs(self, &mut workloads)?;
        Ok(workloads)
    }

    /// Names the workloads that counting by cgroup passes over. Slurm's jobs on cgroup v1 are among them, unless
    /// `follows_v1_jobs`.
    pub(crate) fn warn_of_workloads_without_cgroups(&self, follows_v1_jobs: bool) -> Result<()> {
        let hierarchy = self.hierarchy("perf_event")?;
        let instances = apptainer::find(self, hierarchy.as_ref());
        let mut workloads: Vec<Workload> = instances.iter().map(|instance| instance.workload(self)).collect();
        if !follows_v1_jobs {
            if let Some(tree) = &hierarchy {
                workloads.extend(slurm::v1_cgroups(tree).iter().filter_map(identify));
            }
            slurm::add_v1_jobs(self, &mut workloads)?;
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

/// How hard to look for instances, which takes a scan of every process.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Search {
    /// Always, so as to find those without a cgroup too.
    Thorough,
    /// Only to name a cgroup that looks like an instance's.
    ForNames,
}

/// The workload that owns a cgroup, as far as its path tells. No file is read, so it has no name yet.
pub(crate) fn identify(cgroup: &CgroupPath) -> Option<Workload> {
    let owned_by = |kind, id: &str| Workload::new(kind, id, Some(cgroup.clone()));
    Some(match shapes::classify(cgroup)? {
        Shape::Pod { uid } => Workload { pod_uid: Some(uid.clone()), ..owned_by(Kind::Kubernetes, &uid) },
        Shape::PodContainer { uid, id, runtime } => {
            Workload { pod_uid: Some(uid), runtime, ..owned_by(Kind::Kubernetes, &id) }
        }
        Shape::Container { kind, id } => owned_by(kind, &id),
        Shape::Job { id } => owned_by(Kind::Slurm, &id),
        Shape::Instance { kind, pid } => owned_by(kind, &pid),
    })
}

/// The Kubernetes pods of a hierarchy, with their names. A pod inside a pod is another kubelet's, and is left out.
pub(crate) fn pods(tree: &Hierarchy) -> Vec<Workload> {
    let logs = LazyCell::new(|| kubernetes::PodLogs::read(tree.host()));
    let pod = |cgroup: &CgroupPath| identify(cgroup).filter(Workload::is_pod);
    let cgroups = tree.subtree_down_to(&tree.top, |cgroup| pod(cgroup).is_some());
    cgroups.iter().filter_map(pod).map(|pod| logs.name(pod)).collect()
}

/// The workloads that own any of `cgroups`, with their names, and in a thorough search the instances that own none.
/// It looks up no user: see [`name_owners`].
pub(crate) fn in_cgroups<'a>(
    host: &Host,
    hierarchy: Option<&Hierarchy>,
    cgroups: impl IntoIterator<Item = &'a CgroupPath>,
    search: Search,
) -> Vec<Workload> {
    let logs = LazyCell::new(|| kubernetes::PodLogs::read(host));
    let steps = LazyCell::new(|| slurm::steps(host, hierarchy));
    let mut containers = container::ContainerNames::default();
    let mut jobs = slurm::JobReader::default();
    let instances = LazyCell::new(|| apptainer::find(host, hierarchy));
    let instances_by_cgroup = LazyCell::new(|| {
        let with_cgroup = instances.iter().rev().filter_map(|instance| Some((instance.cgroup.clone()?, instance)));
        with_cgroup.collect::<HashMap<_, _>>()
    });
    let (mut workloads, mut listed_monitors) = (Vec::new(), HashSet::new());
    for cgroup in cgroups {
        let workload = identify(cgroup);
        if (search == Search::Thorough || workload.as_ref().is_some_and(Workload::is_instance))
            && let Some(instance) = instances_by_cgroup.get(cgroup)
        {
            listed_monitors.insert(instance.monitor);
            workloads.push(instance.workload(host));
            continue;
        }
        let Some(mut workload) = workload else { continue };
        if workload.may_leave_cgroup_behind() && hierarchy.is_some_and(|tree| tree.is_empty(cgroup)) {
            continue;
        }
        match workload.kind {
            Kind::Kubernetes => workload = logs.name(workload),
            Kind::Slurm => {
                if let Some(tree) = hierarchy {
                    if shapes::is_sluid(&workload.id)
                        && let Some(number) = slurm::job_in(tree, cgroup, &steps)
                    {
                        workload.id = number;
                    }
                    jobs.describe(tree, cgroup, &mut workload);
                }
            }
            // A container that is no instance.
            Kind::Apptainer | Kind::Singularity => {
                workload.uid = hierarchy.and_then(|tree| tree.maker(cgroup));
                let monitor = apptainer::monitor_of(host, &workload.id);
                workload.origin = monitor.and_then(|monitor| slurm::job_around(host, monitor));
            }
            Kind::Docker | Kind::Podman | Kind::Container => {
                workload.uid = hierarchy.and_then(|tree| tree.maker(cgroup));
                let monitor = containers.name(host, &mut workload);
                workload.origin = monitor.and_then(|monitor| slurm::job_that_started(host, monitor));
            }
        }
        workloads.push(workload);
    }
    if search == Search::Thorough {
        let unlisted = instances.iter().filter(|instance| !listed_monitors.contains(&instance.monitor));
        workloads.extend(unlisted.map(|instance| instance.workload(host)));
    }
    kubernetes::name_pods_after_containers(&mut workloads);
    workloads
}

/// Names the users of jobs and rootless containers. One whose name is not known in time goes by the uid, as in `ps`.
pub(crate) fn name_owners(host: &Host, workloads: &mut [Workload], timeout: Duration) {
    let owner = |workload: &Workload| {
        workload.uid.filter(|&uid| workload.kind == Kind::Slurm || (workload.kind.is_lone_container() && uid != 0))
    };
    let names = host.user_names(&workloads.iter().filter_map(owner).collect(), timeout);
    for workload in workloads {
        if let Some(uid) = owner(workload) {
            workload.user = Some(names.get(&uid).cloned().unwrap_or_else(|| uid.to_string()));
        }
    }
}
