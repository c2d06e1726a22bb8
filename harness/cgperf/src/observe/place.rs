//! Where a workload is: its processes, and its cgroups in each controller's tree.
//!
//! On cgroup v1 and hybrid hosts each controller has a tree of its own, in which a workload may have another path, or
//! share a cgroup with everything else.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::transparent::Mode;
use crate::counter::probe;
use crate::host::Host;
use crate::host::cgroup::CgroupPath;
use crate::host::cpus::CpuSet;
use crate::host::hierarchy::{Hierarchy, keyed};
use crate::host::memory::{POOLS, THP};
use crate::host::oom::OomLog;
use crate::report::facts::Facts;
use crate::workload::members::Members;
use crate::workload::target::Subject;
use crate::workload::{self, Kind};

/// What holds for every workload on a host.
pub(super) struct Machine {
    pub host: Host,
    pub hostname: Option<String>,
    pub processor: Option<String>,
    pub lacks_pmu: bool,
    pub has_smt: bool,
    pub online: Option<CpuSet>,
    /// Each NUMA node's CPUs.
    pub nodes: BTreeMap<u32, CpuSet>,
    pub transparent_mode: Mode,
    pub shared_transparent_mode: Mode,
    transparent_page_bytes: Option<u64>,
    oom_log: Mutex<OomLog>,
    /// The page size of each pool, in bytes.
    pub hugepage_sizes: Vec<u64>,
    /// The v2 tree, which has pressure files whatever its controllers are.
    pub unified: Option<Hierarchy>,
    pub perf_event: Option<Hierarchy>,
    pub cpu: Option<Hierarchy>,
    pub cpuacct: Option<Hierarchy>,
    pub cpuset: Option<Hierarchy>,
    pub memory: Option<Hierarchy>,
    pub hugetlb: Option<Hierarchy>,
}

impl Machine {
    pub(super) fn read(host: &Host) -> Self {
        let tree = |controller| host.hierarchy(controller).ok().flatten();
        let transparent_page_bytes = host.number(Path::new(THP).join("hpage_pmd_size")).ok().flatten();
        let mode = |file| Mode::of_host(host, file, transparent_page_bytes);
        let node_cpus = |(node, dir): (u32, PathBuf)| Some((node, host.node_cpus(&dir).ok()??));
        let processor = host.processor();
        Self {
            host: host.clone(),
            hostname: host.hostname(),
            has_smt: processor.has_smt == Some(true),
            processor: processor.name,
            lacks_pmu: probe::lacks_pmu(host),
            online: host.online_cpus().ok().flatten(),
            nodes: host.node_dirs().unwrap_or_default().into_iter().filter_map(node_cpus).collect(),
            transparent_mode: mode("enabled"),
            shared_transparent_mode: mode("shmem_enabled"),
            transparent_page_bytes,
            oom_log: Mutex::new(OomLog::open(host)),
            hugepage_sizes: host.pool_dirs(Path::new(POOLS)).unwrap_or_default().into_keys().collect(),
            unified: host.unified_hierarchy(),
            perf_event: tree("perf_event"),
            cpu: tree("cpu"),
            cpuacct: tree("cpuacct"),
            cpuset: tree("cpuset"),
            memory: tree("memory"),
            hugetlb: tree("hugetlb"),
        }
    }

    /// What holds for any workload here.
    pub(super) fn facts(&self) -> Facts {
        let Self { hostname, processor, lacks_pmu, .. } = self;
        Facts { hostname: hostname.clone(), processor: processor.clone(), lacks_pmu: *lacks_pmu, ..Facts::default() }
    }

    /// Infinite if it is unknown.
    pub(super) fn cpu_count(&self) -> f64 {
        self.online.as_ref().map_or(f64::INFINITY, |online| online.len() as f64)
    }

    pub(super) fn oom_log(&self) -> MutexGuard<'_, OomLog> {
        self.oom_log.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The bytes that have asked for transparent hugepages and got small pages, since the host started.
    pub(super) fn hugepage_fallbacks(&self) -> Option<u64> {
        let counts = self.host.read("/proc/vmstat").ok()??;
        let pages =
            keyed(&counts, "thp_fault_fallback")?.checked_add(keyed(&counts, "thp_file_fallback").unwrap_or(0))?;
        pages.checked_mul(self.transparent_page_bytes?)
    }
}

#[expect(clippy::large_enum_variant, reason = "only `run` has a command, and only one")]
pub(super) enum Who {
    Workload(Subject),
    /// This process's descendants, but for `others` and theirs. They start in `cgroup` of the v2 tree, or else in our own.
    Command {
        cgroup: Option<CgroupPath>,
        others: BTreeSet<u32>,
    },
}

/// A cgroup and the tree that it is in.
#[derive(Clone)]
pub(super) struct Place {
    pub tree: Hierarchy,
    pub cgroup: CgroupPath,
}

impl Place {
    /// Tells it from any other cgroup that has had its name, or will.
    pub(super) fn id(&self) -> Option<u64> {
        self.tree.id(&self.cgroup).ok()?
    }
}

impl Who {
    pub(super) fn is_command(&self) -> bool {
        matches!(self, Self::Command { .. })
    }

    /// `None` if its processes cannot be seen.
    pub(super) fn pids(&self, host: &Host) -> Option<BTreeSet<u32>> {
        let mut pids = match self {
            Self::Workload(subject) => subject.members()?.pids(host).ok()??,
            Self::Command { others, .. } => host.descendants(std::process::id(), others),
        };
        // A process in another PID namespace is listed as 0.
        if pids.contains(&0) || !host.is_live() {
            return None;
        }
        pids.remove(&std::process::id());
        Some(pids)
    }

    /// The cgroup by which it is known.
    pub(super) fn home(&self, machine: &Machine) -> Option<Place> {
        let (tree, cgroup) = match self {
            Self::Command { cgroup, .. } => (machine.unified.clone()?, cgroup.clone()?),
            Self::Workload(subject) => match subject.members()? {
                Members::Cgroup { controller, cgroup } => (machine.host.hierarchy(controller).ok()??, cgroup),
                Members::Instance { .. } => return None,
            },
        };
        Some(Place { tree, cgroup })
    }

    /// Its cgroup in `tree`, if it has one that holds all of it and nothing else. `pids` are its processes.
    pub(super) fn own_place(&self, machine: &Machine, tree: Option<&Hierarchy>, pids: &BTreeSet<u32>) -> Option<Place> {
        let (tree, home) = (tree?, self.home(machine));
        let place = |cgroup| Some(Place { tree: tree.clone(), cgroup });
        match home {
            Some(home) if home.tree.mount.point == tree.mount.point => return Some(home),
            _ if self.is_command() => return None,
            Some(home) if tree.exists(&home.cgroup) => {
                let is_there = |&pid: &u32| cgroup_of(tree, pid).is_none_or(|found| home.cgroup.contains(&found));
                if pids.first().is_none_or(is_there) {
                    return place(home.cgroup);
                }
            }
            _ => {}
        }
        let common = pids.iter().filter_map(|&pid| cgroup_of(tree, pid)).reduce(|common, cgroup| {
            common.and_ancestors().find(|ancestor| ancestor.contains(&cgroup)).unwrap_or_else(CgroupPath::root)
        });
        let common = common.filter(|common| !common.is_root())?;
        let is_ours = |pid: &u32| pids.contains(pid) || *pid == std::process::id();
        if tree.processes(&common).ok()??.iter().all(is_ours) { place(common) } else { None }
    }

    /// A cgroup in `tree` that holds it at the start, perhaps among others.
    pub(super) fn enclosing(
        &self,
        own: Option<&Place>,
        tree: Option<&Hierarchy>,
        pids: &BTreeSet<u32>,
    ) -> Option<Place> {
        own.cloned().or_else(|| {
            let (tree, own_pid) = (tree?, self.is_command().then(std::process::id));
            let cgroup = own_pid.iter().chain(pids).find_map(|&pid| cgroup_of(tree, pid))?;
            Some(Place { tree: tree.clone(), cgroup })
        })
    }
}

pub(super) fn cgroup_of(tree: &Hierarchy, pid: u32) -> Option<CgroupPath> {
    tree.cgroup_of(pid).ok()?
}

/// The kind of the nearest workload that a cgroup is, or lies in.
pub(super) fn owner(cgroup: &CgroupPath) -> Option<Kind> {
    cgroup.and_ancestors().find_map(|ancestor| workload::identify(&ancestor)).map(|workload| workload.kind)
}
