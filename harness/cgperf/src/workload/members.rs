//! The processes of a workload, for when its cgroup cannot speak for them.

use std::collections::BTreeSet;

use crate::error::Result;
use crate::host::cgroup::CgroupPath;
use crate::host::hierarchy::Hierarchy;
use crate::host::{Host, process};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Members {
    /// Those in and below a cgroup of the hierarchy that has `controller`.
    Cgroup { controller: &'static str, cgroup: CgroupPath },
    /// What descends from an instance's monitor, which is its init and the helpers that serve its image, and whatever
    /// `exec instance://` put into its PID namespace.
    Instance { init: u32, monitor: u32 },
}

impl Members {
    /// The tree and the cgroup that list them, if any does.
    pub(super) fn home(&self, host: &Host) -> Option<(Hierarchy, CgroupPath)> {
        let Self::Cgroup { controller, cgroup } = self else { return None };
        Some((host.hierarchy(controller).ok()??, cgroup.clone()))
    }

    /// The processes now, or `None` if the host does not list them.
    pub(crate) fn pids(&self, host: &Host) -> Result<Option<BTreeSet<u32>>> {
        match self {
            Self::Cgroup { controller, cgroup } => {
                let Some(hierarchy) = host.hierarchy(controller)? else { return Ok(None) };
                Ok(hierarchy.processes(cgroup)?.map(BTreeSet::from_iter))
            }
            Self::Instance { init, monitor } => {
                let parents = host.parents();
                let namespace = host.pid_namespace(*init).filter(|own| {
                    host.pid_namespace(*monitor)
                        .or_else(|| host.pid_namespace(std::process::id()))
                        .is_some_and(|outer| outer != *own)
                });
                // The id of a monitor that was killed may have gone to another process.
                let top = BTreeSet::from([if parents.get(init) == Some(monitor) { *monitor } else { *init }]);
                let is_member = |&pid: &u32| {
                    (pid != *monitor && process::descends(&parents, pid, &top))
                        || (namespace.is_some() && host.pid_namespace(pid) == namespace)
                };
                Ok(parents.contains_key(init).then(|| parents.keys().copied().filter(is_member).collect()))
            }
        }
    }

    /// Whether the workload has ended. Cheap enough to ask several times a second.
    pub(crate) fn ended(&self, host: &Host) -> bool {
        match self {
            Self::Cgroup { .. } => self.home(host).is_some_and(|(tree, cgroup)| !tree.exists(&cgroup)),
            Self::Instance { init, .. } => host.status(*init).is_none_or(|status| {
                process::status_field(&status, "State").is_some_and(|state| state.starts_with('Z'))
            }),
        }
    }
}
