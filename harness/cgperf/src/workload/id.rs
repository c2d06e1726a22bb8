//! The one key for a workload.

use super::target::Subject;
use super::{Kind, Workload};
use crate::host::cgroup::CgroupPath;

/// Tells a workload from every other that runs at the same time, and stays the same while its names turn up.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum WorkloadId {
    Cgroup(CgroupPath),
    /// For one that has no cgroup in perf_event's tree, such as a job on cgroup v1: what its runtime calls it.
    Runtime(Kind, String),
}

impl Workload {
    pub(crate) fn key(&self) -> WorkloadId {
        self.cgroup.clone().map_or_else(|| WorkloadId::Runtime(self.kind, self.id.clone()), WorkloadId::Cgroup)
    }
}

impl Subject {
    pub(crate) fn key(&self) -> WorkloadId {
        match (&self.cgroup, &self.workload) {
            (None, Some(workload)) => workload.key(),
            (cgroup, _) => WorkloadId::Cgroup(cgroup.clone().unwrap_or_else(CgroupPath::root)),
        }
    }
}
