//! What a cgroup's controllers say about it, in the same terms on v1 and v2. Anyone may read these files.
//!
//! Which of them exist depends on the kernel and on the controllers that are on, so each answer is optional.

use std::collections::BTreeMap;

use super::cgroup::CgroupPath;
use super::cpus::{self, CpuSet};
use super::hierarchy::{Hierarchy, keyed};

/// Kernels write "no limit" as `max` or as a number near 2^63.
pub(crate) const NO_LIMIT_FROM: u64 = 1 << 60;

/// Seconds on CPUs.
#[derive(Debug, Clone, Copy)]
pub(crate) struct CpuTimes {
    pub total_s: f64,
    pub user_s: f64,
    pub system_s: f64,
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Throttling {
    /// The periods in which anything ran, and those in which the quota ran out.
    pub periods: u64,
    pub throttled_periods: u64,
    /// Summed over CPUs.
    pub throttled_s: f64,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct MemoryUse {
    pub current_bytes: u64,
    /// Since the cgroup was made. On v2 it takes Linux 5.19.
    pub peak_bytes: Option<u64>,
    /// The part of `current_bytes` that is page cache which no process maps.
    pub cache_bytes: Option<u64>,
    pub anon_bytes: u64,
    /// Shared memory and tmpfs files that are mapped. v1 does not tell their hugepages, so there they are left out.
    pub shared_bytes: u64,
    /// The part of those two on transparent hugepages.
    pub huge_bytes: Option<u64>,
    pub faults: Option<u64>,
    pub major_faults: Option<u64>,
    /// Pages that were read in again after they had been evicted.
    pub refaults: Option<u64>,
}

fn seconds(microseconds: u64) -> f64 {
    microseconds as f64 / 1e6
}

impl Hierarchy {
    /// With pressure accounting off, its files are there and refuse to be read, so no failure is worth a warning.
    fn file(&self, cgroup: &CgroupPath, name: &str) -> Option<String> {
        let text = self.dir(cgroup).and_then(|dir| self.host().read(dir.join(name)));
        text.inspect_err(|error| log::debug!("{}", error.cause())).ok()?
    }

    fn number(&self, cgroup: &CgroupPath, name: &str) -> Option<u64> {
        self.file(cgroup, name)?.parse().ok()
    }

    /// One of two names, for v2 and for v1.
    fn either<'a>(&self, v2: &'a str, v1: &'a str) -> &'a str {
        if self.is_v2() { v2 } else { v1 }
    }

    /// From v2's tree, or v1's cpuacct.
    pub(crate) fn cpu_times(&self, cgroup: &CgroupPath) -> Option<CpuTimes> {
        if self.is_v2() {
            let stat = self.file(cgroup, "cpu.stat")?;
            let time = |key| keyed(&stat, key).map(seconds);
            let (user_s, system_s) = (time("user_usec")?, time("system_usec")?);
            return Some(CpuTimes { total_s: time("usage_usec")?, user_s, system_s });
        }
        let stat = self.file(cgroup, "cpuacct.stat")?;
        let time = |key| Some(keyed(&stat, key)? as f64 / rustix::param::clock_ticks_per_second() as f64);
        let total_s = self.number(cgroup, "cpuacct.usage")? as f64 / 1e9;
        Some(CpuTimes { total_s, user_s: time("user")?, system_s: time("system")? })
    }

    /// The seconds for which some tasks, and all, were stalled on `resource`: `cpu`, `memory` or `io`. Only v2 has it.
    pub(crate) fn pressure(&self, cgroup: &CgroupPath, resource: &str) -> Option<(f64, Option<f64>)> {
        let text = self.file(cgroup, &format!("{resource}.pressure"))?;
        let total = |kind| {
            let (_, total) = text.lines().find(|line| line.starts_with(kind))?.split_once("total=")?;
            total.trim().parse().ok().map(seconds)
        };
        Some((total("some")?, total("full")))
    }

    /// The CPUs' worth of time that its quota allows, and the period in seconds. `None` if it has no quota.
    pub(crate) fn quota(&self, cgroup: &CgroupPath) -> Option<(f64, f64)> {
        let (quota, period): (u64, u64) = if self.is_v2() {
            let text = self.file(cgroup, "cpu.max")?;
            let (quota, period) = text.split_once(' ')?;
            (quota.parse().ok()?, period.parse().ok()?)
        } else {
            (self.number(cgroup, "cpu.cfs_quota_us")?, self.number(cgroup, "cpu.cfs_period_us")?)
        };
        (period > 0).then(|| (quota as f64 / period as f64, seconds(period)))
    }

    pub(crate) fn throttling(&self, cgroup: &CgroupPath) -> Option<Throttling> {
        let stat = self.file(cgroup, "cpu.stat")?;
        let throttled_us =
            if self.is_v2() { keyed(&stat, "throttled_usec")? } else { keyed(&stat, "throttled_time")? / 1000 };
        Some(Throttling {
            periods: keyed(&stat, "nr_periods")?,
            throttled_periods: keyed(&stat, "nr_throttled")?,
            throttled_s: seconds(throttled_us),
        })
    }

    /// For v1's freezer, whose frozen tasks look as if they waited for a disk.
    pub(crate) fn is_frozen(&self, cgroup: &CgroupPath) -> bool {
        self.file(cgroup, "freezer.state").is_some_and(|state| state != "THAWED")
    }

    /// The CPUs that were set for this very cgroup. `None` if it only inherits some.
    pub(crate) fn own_cpus(&self, cgroup: &CgroupPath) -> Option<CpuSet> {
        self.file(cgroup, "cpuset.cpus").filter(|cpus| !cpus.is_empty())?;
        cpus::parse_list(&self.file(cgroup, self.either("cpuset.cpus.effective", "cpuset.effective_cpus"))?)
    }

    /// The lower of its hard limit and, on v2, the one at which it is slowed down.
    pub(crate) fn memory_limit(&self, cgroup: &CgroupPath) -> Option<u64> {
        let names: &[&str] = if self.is_v2() { &["memory.max", "memory.high"] } else { &["memory.limit_in_bytes"] };
        names.iter().filter_map(|name| self.number(cgroup, name)).min().filter(|&bytes| bytes < NO_LIMIT_FROM)
    }

    /// How often its use has run into a limit.
    pub(crate) fn memory_limit_hits(&self, cgroup: &CgroupPath) -> Option<u64> {
        if !self.is_v2() {
            // Where swap is limited too, the joint limit is checked first, and so takes the hits.
            let with_swap = self.number(cgroup, "memory.memsw.failcnt").unwrap_or(0);
            return self.number(cgroup, "memory.failcnt")?.checked_add(with_swap);
        }
        let events = self.file(cgroup, "memory.events")?;
        keyed(&events, "max")?.checked_add(keyed(&events, "high")?)
    }

    /// On v1 that leaves out the kills in its descendants.
    pub(crate) fn oom_kills(&self, cgroup: &CgroupPath) -> Option<u64> {
        keyed(&self.file(cgroup, self.either("memory.events", "memory.oom_control"))?, "oom_kill")
    }

    /// For v1's memory tree: whether a cgroup below it has been removed. Its page faults then stay in the total.
    pub(crate) fn has_lost_descendants(&self, cgroup: &CgroupPath) -> Option<bool> {
        let faults = |cgroup: &CgroupPath, key| keyed(&self.file(cgroup, "memory.stat")?, key);
        let total = faults(cgroup, "total_pgfault")?;
        Some(total > self.subtree(cgroup).iter().filter_map(|below| faults(below, "pgfault")).sum())
    }

    pub(crate) fn memory_use(&self, cgroup: &CgroupPath) -> Option<MemoryUse> {
        let current_bytes = self.number(cgroup, self.either("memory.current", "memory.usage_in_bytes"))?;
        let stat = self.file(cgroup, "memory.stat")?;
        let value = |v2, v1| keyed(&stat, self.either(v2, v1));
        let file_refaults = value("workingset_refault_file", "total_workingset_refault_file");
        let anon_refaults = value("workingset_refault_anon", "total_workingset_refault_anon");
        let shared = keyed(&stat, "shmem").zip(keyed(&stat, "shmem_thp"));
        let (shared_bytes, huge_shared_bytes) = shared.map_or((0, 0), |(bytes, huge_bytes)| {
            let mapped_bytes = bytes.min(keyed(&stat, "file_mapped").unwrap_or(0));
            (mapped_bytes, huge_bytes.min(mapped_bytes))
        });
        let files = value("active_file", "total_active_file").zip(value("inactive_file", "total_inactive_file"));
        let mapped_bytes = value("file_mapped", "total_mapped_file").unwrap_or(0);
        let mapped_file_bytes = mapped_bytes.saturating_sub(value("shmem", "total_shmem").unwrap_or(0));
        Some(MemoryUse {
            current_bytes,
            cache_bytes: files
                .map(|(active, inactive)| active.saturating_add(inactive).saturating_sub(mapped_file_bytes)),
            peak_bytes: self.number(cgroup, self.either("memory.peak", "memory.max_usage_in_bytes")),
            anon_bytes: value("anon", "total_rss")?,
            shared_bytes,
            huge_bytes: value("anon_thp", "total_rss_huge").map(|bytes| bytes.saturating_add(huge_shared_bytes)),
            faults: value("pgfault", "total_pgfault"),
            major_faults: value("pgmajfault", "total_pgmajfault"),
            refaults: file_refaults.map(|file| file.saturating_add(anon_refaults.unwrap_or(0))),
        })
    }

    /// Its anonymous memory in bytes, by NUMA node.
    pub(crate) fn anon_by_node(&self, cgroup: &CgroupPath) -> Option<BTreeMap<u32, u64>> {
        let stat = self.file(cgroup, "memory.numa_stat")?;
        let line = stat.lines().find(|line| line.starts_with(self.either("anon ", "hierarchical_anon=")))?;
        let unit = if self.is_v2() { 1 } else { rustix::param::page_size() as u64 };
        let in_bytes = |(node, count): (u32, u64)| (node, count.saturating_mul(unit));
        line.split_whitespace().skip(1).map(|word| node_count(word).map(in_bytes)).collect()
    }
}

/// Parses `N1=512`.
pub(crate) fn node_count(word: &str) -> Option<(u32, u64)> {
    let (node, count) = word.strip_prefix('N')?.split_once('=')?;
    Some((node.parse().ok()?, count.parse().ok()?))
}
