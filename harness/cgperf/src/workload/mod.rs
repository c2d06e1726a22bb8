//! Workloads: what people call the things that run in cgroups, and the targets that name them.
//!
//! `shapes` tells from a cgroup's path what kind of workload owns it, `runtime` finds its name, and `target` resolves
//! what a user typed. A path is always recognised and never built from a template, since every runtime can be
//! configured to put its cgroups elsewhere. A workload may have no cgroup of its own; `members` then lists its processes.

pub(crate) mod members;
pub(crate) mod runtime;
pub(crate) mod shapes;
pub(crate) mod target;

use std::cell::LazyCell;
use std::collections::HashSet;

use serde::Serialize;

use crate::error::Result;
use crate::host::Host;
use crate::host::cgroup::CgroupPath;
use crate::host::hierarchy::Hierarchy;
use members::Members;
use runtime::{apptainer, kubernetes, slurm};
use shapes::Shape;

/// The program that started a workload.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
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
        }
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
    /// A container's id, a pod's UID, a job's number (or else its SLUID), or an instance's process id.
    pub id: String,
    /// The name of the instance, pod or container.
    pub name: Option<String>,
    /// The UID of the pod, for a pod and its containers.
    pub pod_uid: Option<String>,
    /// The name of that pod.
    pub pod_name: Option<String>,
    /// The namespace of that pod.
    pub namespace: Option<String>,
    /// Who started the instance.
    pub user: Option<String>,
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

    /// Whether a name may still turn up: runtimes make the cgroup first.
    pub(crate) fn awaits_name(&self) -> bool {
        match self.kind {
            Kind::Apptainer | Kind::Singularity | Kind::Kubernetes => self.name.is_none(),
            Kind::Slurm => shapes::is_sluid(&self.id),
            Kind::Docker | Kind::Podman => false,
        }
    }

    /// The target that names it, such as `instance://web` or `pod:shop/cart`.
    pub fn target(&self) -> String {
        match (self.kind, &self.namespace, &self.pod_name, &self.name) {
            (Kind::Slurm, ..) => format!("job:{}", self.id),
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
        let cgroups = hierarchy.as_ref().map(|tree| tree.subtree(&tree.top)).unwrap_or_default();
        if !hierarchy.as_ref().is_some_and(|tree| tree.exists(&tree.top)) && !self.has_recording() {
            let missing =
                self.perf_hierarchy().map(|tree| format!("{} is missing", self.shown(&tree.mount.point).display()));
            self.advise(format!(
                "{}, so workloads' cgroups are unknown",
                missing.unwrap_or_else(|error| error.cause().to_owned())
            ));
        }
        let mut workloads = in_cgroups(self, hierarchy.as_ref(), &cgroups, Search::Thorough);
        slurm::add_v1_jobs(self, &mut workloads)?;
        Ok(workloads)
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

/// The workloads that own any of `cgroups`, and in a thorough search the instances that own none.
pub(crate) fn in_cgroups<'a>(
    host: &Host,
    hierarchy: Option<&Hierarchy>,
    cgroups: impl IntoIterator<Item = &'a CgroupPath>,
    search: Search,
) -> Vec<Workload> {
    let logs = LazyCell::new(|| kubernetes::PodLogs::read(host));
    let steps = LazyCell::new(|| slurm::steps(host));
    let instances = LazyCell::new(|| apptainer::find(host, hierarchy));
    let mut workloads = Vec::new();
    for cgroup in cgroups {
        let owned_by = |kind, id: &str| Workload::new(kind, id, Some(cgroup.clone()));
        let shape = shapes::classify(cgroup);
        if (search == Search::Thorough || matches!(shape, Some(Shape::Instance { .. })))
            && let Some(instance) = instances.iter().find(|instance| instance.cgroup.as_ref() == Some(cgroup))
        {
            workloads.push(instance.workload());
            continue;
        }
        workloads.extend(match shape {
            Some(Shape::Pod { uid }) => {
                Some(logs.name(Workload { pod_uid: Some(uid.clone()), ..owned_by(Kind::Kubernetes, &uid) }))
            }
            Some(Shape::PodContainer { uid, id, runtime }) => {
                Some(logs.name(Workload { pod_uid: Some(uid), runtime, ..owned_by(Kind::Kubernetes, &id) }))
            }
            Some(Shape::Container { kind, id }) => Some(owned_by(kind, &id)),
            Some(Shape::Job { id }) if shapes::is_sluid(&id) => {
                let number = hierarchy.and_then(|tree| slurm::job_in(tree, cgroup, &steps));
                Some(owned_by(Kind::Slurm, &number.unwrap_or(id)))
            }
            Some(Shape::Job { id }) => Some(owned_by(Kind::Slurm, &id)),
            // A container that is no instance, unless it is what a killed instance left behind.
            Some(Shape::Instance { kind, pid }) => {
                (!hierarchy.is_some_and(|tree| tree.is_empty(cgroup))).then(|| owned_by(kind, &pid))
            }
            None => None,
        });
    }
    if search == Search::Thorough {
        let unlisted = |workload: &Workload| !workloads.contains(workload);
        let rest: Vec<_> = instances.iter().map(apptainer::Instance::workload).filter(unlisted).collect();
        workloads.extend(rest);
    }
    kubernetes::name_pods_after_containers(&mut workloads);
    workloads
}

/// Keeps the workloads that have a cgroup and hold no other, so that nothing is counted twice.
pub(crate) fn leaves(mut workloads: Vec<Workload>) -> Vec<Workload> {
    workloads.retain(|workload| workload.cgroup.is_some());
    workloads.sort_by(|a, b| a.cgroup.cmp(&b.cgroup));
    // With mismatched cgroup drivers, containers lie outside their pod's cgroup.
    let pods_with_containers: HashSet<String> =
        workloads.iter().filter(|w| !w.is_pod()).filter_map(|w| w.pod_uid.clone()).collect();
    workloads.retain(|workload| !(workload.is_pod() && pods_with_containers.contains(&workload.id)));
    let mut leaves: Vec<Workload> = Vec::new();
    for workload in workloads {
        leaves.pop_if(|last| {
            last.cgroup.as_ref().zip(workload.cgroup.as_ref()).is_some_and(|(outer, inner)| outer.contains(inner))
        });
        leaves.push(workload);
    }
    leaves
}
