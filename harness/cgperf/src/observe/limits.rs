//! The CPU quotas and memory limits over a workload.
//!
//! They are found from where its processes are, up to the root. That covers ancestors and descendants alike, trees with
//! other paths, and a command that moves itself elsewhere.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::place::{Machine, Place, cgroup_of, owner};
use crate::host::cgroup::CgroupPath;
use crate::host::hierarchy::Hierarchy;
use crate::host::process;
use crate::host::statistics::Throttling;
use crate::report::facts::{MemoryLimit, Quota};

/// The limits in one tree, each as a setting and a counter that was read first and last.
struct Found<Setting, Counter> {
    limits: BTreeMap<CgroupPath, (Setting, [Counter; 2])>,
    looked_at: HashSet<CgroupPath>,
    /// The cgroups in which the workload's processes have been.
    occupied: BTreeSet<CgroupPath>,
    /// A workload's own cgroup. A process that is found outside it has left since it was listed.
    home: Option<CgroupPath>,
}

/// The cgroups that were looked at, and those that were occupied.
type Whereabouts = (HashSet<CgroupPath>, BTreeSet<CgroupPath>);

impl<Setting, Counter> Default for Found<Setting, Counter> {
    fn default() -> Self {
        Self { limits: BTreeMap::new(), looked_at: HashSet::new(), occupied: BTreeSet::new(), home: None }
    }
}

impl<Setting, Counter: Copy> Found<Setting, Counter> {
    fn find_above(&mut self, cgroup: &CgroupPath, read: impl Fn(&CgroupPath) -> Option<(Setting, Counter)>) {
        for ancestor in cgroup.and_ancestors() {
            if !self.looked_at.insert(ancestor.clone()) {
                break;
            }
            if let Some((setting, counter)) = read(&ancestor) {
                let first = self.limits.get(&ancestor).map_or(counter, |(_, [first, _])| *first);
                self.limits.insert(ancestor, (setting, [first, counter]));
            }
        }
    }

    /// A cgroup that is gone keeps its last reading.
    fn refresh(&mut self, read: impl Fn(&CgroupPath) -> Option<Counter>) {
        for (cgroup, (_, [_, last])) in &mut self.limits {
            *last = read(cgroup).unwrap_or(*last);
        }
    }

    fn forget(&mut self) -> Whereabouts {
        (std::mem::take(&mut self.looked_at), std::mem::take(&mut self.occupied))
    }

    /// For processes that ended before they could be found again.
    fn restore_if_empty(&mut self, before: Whereabouts) {
        if self.occupied.is_empty() {
            (self.looked_at, self.occupied) = before;
        }
    }

    fn is_within_home(&self, cgroup: &CgroupPath) -> bool {
        self.home.as_ref().is_none_or(|home| home.contains(cgroup))
    }

    fn holds_all(&self, cgroup: &CgroupPath) -> bool {
        self.occupied.iter().all(|occupied| cgroup.contains(occupied))
    }
}

#[derive(Default)]
pub(super) struct Limits {
    quotas: Found<(f64, f64), Throttling>,
    memory: Found<u64, u64>,
    /// Each text of `/proc/PID/cgroup` that has been followed.
    memberships: HashSet<String>,
}

impl Limits {
    /// Starts from the cgroups that hold the workload in the cpu and memory trees.
    pub(super) fn new(cpu: Option<&Place>, memory: Option<&Place>) -> Self {
        let mut limits = Self::default();
        cpu.inspect(|place| limits.add_quotas(&place.tree, &place.cgroup));
        memory.inspect(|place| limits.add_memory_limits(&place.tree, &place.cgroup));
        limits
    }

    pub(super) fn set_homes(&mut self, cpu: Option<&Place>, memory: Option<&Place>) {
        [self.quotas.home, self.memory.home] = [cpu, memory].map(|own| own.map(|own| own.cgroup.clone()));
    }

    fn add_quotas(&mut self, tree: &Hierarchy, cgroup: &CgroupPath) {
        self.quotas.find_above(cgroup, |cgroup| Some((tree.quota(cgroup)?, tree.throttling(cgroup)?)));
    }

    fn add_memory_limits(&mut self, tree: &Hierarchy, cgroup: &CgroupPath) {
        self.memory.find_above(cgroup, |cgroup| Some((tree.memory_limit(cgroup)?, tree.memory_limit_hits(cgroup)?)));
    }

    /// For a workload whose processes cannot be seen: every limit below its own cgroups.
    pub(super) fn add_descendants(&mut self, cpu: Option<&Place>, memory: Option<&Place>) {
        if let Some(Place { tree, cgroup }) = cpu {
            tree.subtree(cgroup).iter().for_each(|below| self.add_quotas(tree, below));
            self.quotas.occupied.insert(cgroup.clone());
        }
        if let Some(Place { tree, cgroup }) = memory {
            tree.subtree(cgroup).iter().for_each(|below| self.add_memory_limits(tree, below));
            self.memory.occupied.insert(cgroup.clone());
        }
    }

    /// Takes in the limits over one process. Returns whether it is in cgroups where none had been before.
    pub(super) fn follow(&mut self, machine: &Machine, pid: u32) -> bool {
        let membership = machine.host.read(process::file(pid, "cgroup")).ok().flatten();
        if !membership.is_some_and(|text| self.memberships.insert(text)) {
            return false;
        }
        if let Some(tree) = &machine.cpu
            && let Some(cgroup) = cgroup_of(tree, pid).filter(|cgroup| self.quotas.is_within_home(cgroup))
        {
            self.add_quotas(tree, &cgroup);
            self.quotas.occupied.insert(cgroup);
        }
        if let Some(tree) = &machine.memory
            && let Some(cgroup) = cgroup_of(tree, pid).filter(|cgroup| self.memory.is_within_home(cgroup))
        {
            self.add_memory_limits(tree, &cgroup);
            self.memory.occupied.insert(cgroup);
        }
        true
    }

    /// Finds them all again from where `pids` are now, since limits get set and changed, and processes moved.
    pub(super) fn renew(&mut self, machine: &Machine, pids: &BTreeSet<u32>) {
        let (quotas, memory) = (self.quotas.forget(), self.memory.forget());
        self.memberships.clear();
        pids.iter().for_each(|&pid| _ = self.follow(machine, pid));
        self.quotas.restore_if_empty(quotas);
        self.memory.restore_if_empty(memory);
    }

    pub(super) fn refresh(&mut self, machine: &Machine) {
        self.quotas.refresh(|cgroup| machine.cpu.as_ref()?.throttling(cgroup));
        self.memory.refresh(|cgroup| machine.memory.as_ref()?.memory_limit_hits(cgroup));
    }

    /// `None` if no cgroup of the workload's could be looked at.
    pub(super) fn quotas(&self) -> Option<Vec<Quota>> {
        let mut quotas = Vec::new();
        for (cgroup, &((cpus, period_s), [first, last])) in &self.quotas.limits {
            quotas.push(Quota {
                cgroup: cgroup.to_string(),
                owner: owner(cgroup),
                holds_all: self.quotas.holds_all(cgroup),
                cpus,
                period_s,
                periods: last.periods.saturating_sub(first.periods),
                throttled_periods: last.throttled_periods.saturating_sub(first.throttled_periods),
                throttled_s: (last.throttled_s - first.throttled_s).max(0.0),
            });
        }
        (!self.quotas.looked_at.is_empty()).then_some(quotas)
    }

    /// Whether any of its processes has been seen in a memory cgroup other than `cgroup`.
    pub(super) fn has_been_outside(&self, cgroup: &CgroupPath) -> bool {
        self.memory.occupied.iter().any(|occupied| occupied != cgroup)
    }

    pub(super) fn memory_limits(&self) -> Vec<MemoryLimit> {
        let limit = |(cgroup, &(bytes, [first, last])): (&CgroupPath, &(u64, [u64; 2]))| MemoryLimit {
            cgroup: cgroup.to_string(),
            owner: owner(cgroup),
            holds_all: self.memory.holds_all(cgroup),
            bytes,
            hits: last.saturating_sub(first),
        };
        self.memory.limits.iter().map(limit).collect()
    }
}
