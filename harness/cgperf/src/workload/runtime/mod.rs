//! The runtimes, each behind the trait [`Runtime`]. They read what a runtime leaves on the host: process titles,
//! arguments and environments, instance files and log links. None runs a runtime's programs or connects to its socket.

pub(crate) mod apptainer;
mod container;
pub(crate) mod hostlist;
pub(crate) mod kubernetes;
mod pbs;
pub(crate) mod slurm;
mod slurm_environment;

use serde::{Deserialize, Serialize};

use super::Workload;
use super::job::Scheduler;
use super::shapes::CgroupName;
use crate::host::Host;
use crate::host::hierarchy::Hierarchy;

/// A program that starts workloads. A batch system implements [`Scheduler`], and gets this trait from that.
pub(super) trait Runtime {
    /// Whether workloads of this kind are its own.
    fn has(&self, kind: Kind) -> bool;

    /// The workload that owns a cgroup, as far as the path tells. It reads no file.
    fn identify(&self, cgroup: &CgroupName<'_>) -> Option<Workload>;

    /// Fills in the names and owners of workloads that it has identified. `tree` has their cgroups.
    fn describe(&self, host: &Host, tree: Option<&Hierarchy>, workloads: &mut [&mut Workload]);

    /// The target that names one of its workloads.
    fn target(&self, workload: &Workload) -> String;

    /// The workloads that only a scan of all processes finds. One that has a cgroup replaces what the path suggested.
    fn scan(&self, _host: &Host, _tree: Option<&Hierarchy>) -> Vec<Workload> {
        Vec::new()
    }

    /// The processes that work for one of its workloads outside that one's cgroup.
    fn helpers(&self, _host: &Host, _workload: &Workload) -> Vec<u32> {
        Vec::new()
    }

    /// The running commands that may be waiting for one of its workloads of this kind.
    fn clients(&self, _host: &Host, _kind: Kind) -> Vec<u32> {
        Vec::new()
    }

    fn as_scheduler(&self) -> Option<&dyn Scheduler> {
        None
    }
}

/// In the order in which they may claim a cgroup. The last takes any name that ends in a container's id.
pub(super) const RUNTIMES: &[&dyn Runtime] =
    &[&kubernetes::Kubernetes, &apptainer::Apptainer, &slurm::Slurm, &pbs::Pbs, &container::Containers];

/// The program that started a workload.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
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
    /// A job of OpenPBS.
    Pbs,
}

impl Kind {
    /// The kind's name in JSON.
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    pub(super) fn runtime(self) -> &'static dyn Runtime {
        RUNTIMES.iter().copied().find(|runtime| runtime.has(self)).unwrap_or(&container::Containers)
    }

    /// Whether its workloads are containers that belong to no Kubernetes pod.
    pub(crate) fn is_lone_container(self) -> bool {
        matches!(self, Self::Docker | Self::Podman | Self::Container)
    }
}
