//! Reads the kernel's CPU accounting for a workload: its cgroup's where it has one, or else its processes' own.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::host::Host;
use crate::host::cgroup::CgroupPath;
use crate::host::hierarchy::Hierarchy;
use crate::host::process::{self, ticks};
use crate::workload::members::Members;

/// CPU time so far. Only differences mean anything.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Charged {
    pub total: Duration,
    pub system: Duration,
    /// By how much rounding may have lowered `total`.
    pub rounding: Duration,
    /// Whether it holds all the work, as only a cgroup's accounting does.
    pub is_whole: bool,
}

#[derive(Default)]
pub(super) struct Accounts {
    cgroup: Option<(Hierarchy, CgroupPath)>,
    /// The first reading of the cgroup, and the processes' total at that moment, from which it carries on.
    origin: (Charged, Charged),
    processes: BTreeMap<u32, Process>,
    /// The time of processes that have ended, and whose time has gone to a parent outside the workload.
    ended: Charged,
}

struct Process {
    parent: u32,
    /// With the children that it has waited for.
    charged: Charged,
}

impl Accounts {
    /// `pids` are the workload's processes. `None` if its cgroup is gone.
    pub(super) fn read(&mut self, host: &Host, members: &Members, pids: &BTreeSet<u32>) -> Option<Charged> {
        if let Some((tree, cgroup)) = &self.cgroup {
            let (now, (first, base)) = (of_cgroup(tree, cgroup)?, self.origin);
            let total = base.total + now.total.saturating_sub(first.total);
            return Some(Charged { total, system: base.system + now.system.saturating_sub(first.system), ..now });
        }
        let charged = self.of_processes(host, pids);
        if let Some((tree, cgroup)) = accounting_cgroup(host, members, pids)
            && let Some(first) = of_cgroup(&tree, &cgroup)
        {
            *self = Self { cgroup: Some((tree, cgroup)), origin: (first, charged), ..Self::default() };
            return Some(Charged { total: charged.total, system: charged.system, ..first });
        }
        Some(charged)
    }

    /// Whether the time of a member is in this accounting. On cgroup v1 it may be in another tree's cgroup only.
    pub(super) fn includes(&self, pid: u32) -> bool {
        self.cgroup.as_ref().is_none_or(|(tree, cgroup)| tree.is_v2() || is_in(tree, cgroup, pid))
    }

    /// Never too much, but too little if a process's whole life goes unseen and no member waits for it.
    fn of_processes(&mut self, host: &Host, pids: &BTreeSet<u32>) -> Charged {
        let mut found = BTreeMap::new();
        let read = |pid| {
            let (stat, own) = (host.process_stat(pid)?, process::cpu_time(pid)?);
            let children = stat.cutime.unsigned_abs() + stat.cstime.unsigned_abs();
            let charged = Charged {
                total: own + ticks(children),
                system: ticks(stat.stime + stat.cstime.unsigned_abs()),
                rounding: ticks(if stat.cminflt > 0 { 2 } else { 0 }),
                is_whole: false,
            };
            Some((stat.state, Process { parent: stat.ppid.unsigned_abs(), charged }))
        };
        for &pid in pids {
            found.extend(read(pid).map(|(_, process)| (pid, process)));
            // A zombie is on no list of members, and its time is not yet its parent's.
            for child in host.children(pid).into_iter().filter(|child| !pids.contains(child)) {
                found.extend(read(child).filter(|(state, _)| *state == 'Z').map(|(_, zombie)| (child, zombie)));
            }
        }
        // One that has been waited for meanwhile may be in its parent's time as well.
        found.retain(|&pid, _| process::cpu_time(pid).is_some());
        for (pid, process) in &self.processes {
            if !found.contains_key(pid) && !self.processes.contains_key(&process.parent) {
                self.ended.total += process.charged.total;
                self.ended.system += process.charged.system;
            }
        }
        self.processes = found;
        let mut sum = self.ended;
        for Process { charged, .. } in self.processes.values() {
            sum.total += charged.total;
            sum.system += charged.system;
            sum.rounding += charged.rounding;
        }
        sum
    }
}

/// On cgroup v1, Slurm gives a job the same path in each tree, but uses cpuacct's only with `jobacct_gather/cgroup`.
fn accounting_cgroup(host: &Host, members: &Members, pids: &BTreeSet<u32>) -> Option<(Hierarchy, CgroupPath)> {
    let Members::Cgroup { controller, cgroup } = members else { return None };
    let home = host.hierarchy(controller).ok()??;
    if home.is_v2() {
        return Some((home, cgroup.clone()));
    }
    let tree = host.hierarchy("cpuacct").ok()??;
    (tree.exists(cgroup) && pids.iter().any(|&pid| is_in(&tree, cgroup, pid))).then(|| (tree, cgroup.clone()))
}

fn is_in(tree: &Hierarchy, cgroup: &CgroupPath, pid: u32) -> bool {
    matches!(tree.cgroup_of(pid), Ok(Some(found)) if cgroup.contains(&found))
}

fn of_cgroup(tree: &Hierarchy, cgroup: &CgroupPath) -> Option<Charged> {
    let times = tree.cpu_times(cgroup)?;
    let (total, system) = (Duration::from_secs_f64(times.total_s), Duration::from_secs_f64(times.system_s));
    Some(Charged { total, system, rounding: Duration::ZERO, is_whole: true })
}
