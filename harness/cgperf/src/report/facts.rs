//! What was observed of one workload over a stretch of time, before anything is made of it.
//!
//! Captures store these, so fields are only ever added, and each has a default that means unknown.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::workload::Kind;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Facts {
    pub hostname: Option<String>,
    pub processor: Option<String>,
    /// Whether the host is known to have no hardware counters.
    pub lacks_pmu: bool,
    /// In seconds of Unix time.
    pub started: Option<f64>,
    pub elapsed_s: f64,
    /// Whether it went away after the last sample, so that its final moments are missing.
    pub has_ended: bool,
    /// What started the workload or, for a command, what it runs inside.
    pub runtime: Option<Kind>,
    pub work: Work,
    /// Whether `work` is a sum over processes, and may lack children that nobody waited for.
    pub may_miss_children: bool,
    pub pressure: Pressure,
    pub threads: Option<Threads>,
    /// How many CPUs it may run on.
    pub allowed_cpus: Option<u32>,
    pub reservation: Reservation,
    /// On a host with SMT, the physical cores of the CPUs that were set aside for it.
    pub reserved_cores: Option<u32>,
    /// Each CPU quota over any of its processes, whether on its own cgroup, an ancestor or a descendant.
    pub quotas: Option<Vec<Quota>>,
    pub neighbours: Neighbours,
    pub memory: Memory,
    /// The pools that it uses or has a limit for. `None` if that cannot be told.
    pub hugetlb: Option<Vec<Hugetlb>>,
}

/// What it did during that time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Work {
    pub cpu_s: Option<f64>,
    pub user_s: Option<f64>,
    pub system_s: Option<f64>,
    pub faults: Option<f64>,
    pub major_faults: Option<f64>,
    /// Pages that were read in again after they had been evicted.
    pub refaults: Option<f64>,
}

/// The kernel's pressure stall information.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Pressure {
    pub cpu: Stall,
    pub memory: Stall,
    pub io: Stall,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Stall {
    /// For how long some thread waited...
    pub some_s: Option<f64>,
    /// ...and for how long none ran meanwhile.
    pub full_s: Option<f64>,
}

/// From samples of its threads, several a second. The figures are means over the time.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Threads {
    pub samples: u32,
    /// Threads that ran or wanted to.
    pub runnable: f64,
    /// The CPUs that those were on: over all the time, and over the time when there were any.
    pub wanted_cpus: f64,
    pub cpus_when_awake: f64,
    /// The processes that those belonged to, over the time when there were any.
    pub busy_processes: f64,
    /// All the CPUs that their affinities allowed.
    pub usable_cpus: u32,
    /// Threads that waited in a run queue, by the scheduler's own accounts.
    pub queued: Option<f64>,
    /// The share of the time for which none was runnable, and some slept uninterruptibly.
    pub blocked: f64,
}

/// Whether the CPUs that it may run on were set aside for it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Reservation {
    #[default]
    None,
    Cpus,
    /// It is a whole batch job, which holds them even while it sleeps.
    Job,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Quota {
    pub cgroup: String,
    /// The kind of workload that this cgroup is, or lies in.
    pub owner: Option<Kind>,
    /// Whether all the workload's processes are under it.
    pub holds_all: bool,
    pub cpus: f64,
    pub period_s: f64,
    pub periods: u64,
    pub throttled_periods: u64,
    /// Summed over CPUs.
    pub throttled_s: f64,
}

/// Who else ran on its CPUs while it waited for them.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Neighbours {
    /// For how long that was watched, and the CPU time of all of them meanwhile.
    pub watched_s: f64,
    pub total_s: f64,
    /// Those that ran the most, first.
    pub busiest: Vec<Neighbour>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Neighbour {
    pub cgroup: Option<String>,
    /// Its workload's name, or else that of its busiest program.
    pub name: String,
    pub ran_s: f64,
    pub cpus: BTreeSet<u32>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Memory {
    pub peak_bytes: Option<u64>,
    pub peak_is_exact: bool,
    /// The most that a sample of its memory cgroup found, without the page cache that no process maps.
    pub needed_bytes: Option<u64>,
    /// Each limit over any of its processes.
    pub limits: Vec<MemoryLimit>,
    /// Since it started, and of those, during this time.
    pub oom_kills: Option<u64>,
    pub recent_oom_kills: u64,
    /// Why the kills are unknown, although a cgroup counted them.
    pub oom_doubt: Option<OomDoubt>,
    /// Its private and shared memory at its largest.
    pub anon_bytes: Option<u64>,
    /// That memory's mean over its CPU time.
    pub in_use: Option<Pages>,
    /// In a capture without `in_use`: the part of `anon_bytes` on transparent hugepages.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub huge_bytes: Option<u64>,
    /// How much anonymous memory it gained, in small pages.
    pub gained_pages: Option<u64>,
    /// The modes of transparent hugepages, for its private and for its shared memory.
    pub transparent_mode: Option<String>,
    pub shared_transparent_mode: Option<String>,
    /// Where each is set, unless that is the host's `enabled` or `shmem_enabled`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode_source: Option<ModeSource>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shared_mode_source: Option<ModeSource>,
    /// Whether its largest process has turned them off with `prctl`, and whether it has asked for them with `madvise`.
    pub has_disabled_hugepages: bool,
    pub asks_for_hugepages: bool,
    /// Whether that process is a JVM, whose heap does not come from `malloc`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_java: bool,
    /// The memory on the whole host that asked for them while its own was allocated, and got small pages.
    pub fallback_bytes: Option<u64>,
    pub host_nodes: Option<u32>,
    pub anon_by_node: Option<BTreeMap<u32, u64>>,
    /// The NUMA nodes whose CPUs it ran on.
    pub local_nodes: BTreeSet<u32>,
}

/// What overrules the host's mode of transparent hugepages.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ModeSource {
    /// The file of one page size.
    File(String),
    /// The option `huge=` of the tmpfs that is mounted here.
    Mount(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum OomDoubt {
    /// The host has had kills, and a cgroup that would have counted the workload's has been removed.
    CgroupGone,
    /// There were kills while a command ran, whose victims may have been its processes or others.
    VictimUnknown,
}

/// Memory that is not backed by files on a disk.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Pages {
    pub private_bytes: u64,
    pub shared_bytes: u64,
    /// The part of both on transparent hugepages.
    pub huge_bytes: Option<u64>,
}

impl Pages {
    pub(crate) fn bytes(&self) -> u64 {
        self.private_bytes.saturating_add(self.shared_bytes)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct MemoryLimit {
    pub cgroup: String,
    pub owner: Option<Kind>,
    pub holds_all: bool,
    pub bytes: u64,
    /// How often it was reached during this time.
    pub hits: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Hugetlb {
    pub size_bytes: u64,
    /// `None` where its cgroup is shared, so that the use is not its alone.
    pub usage_bytes: Option<u64>,
    pub reserved_bytes: Option<u64>,
    /// The tightest of its own and its ancestors'.
    pub limit_bytes: Option<u64>,
    pub limit_hits: u64,
    /// What the pool can still hand out to anyone, and what is free on the NUMA nodes that the workload may use.
    pub available_bytes: Option<u64>,
    pub local_free_bytes: Option<u64>,
}

/// For two accounts of the same CPU time, which always differ by a little.
pub(crate) fn clearly_exceeds(one_s: f64, other_s: f64) -> bool {
    one_s > other_s * 1.05 + 0.02
}

impl Facts {
    /// These facts without a CPU time that lacks some children. `counted_s` is that of complete counters, which have them.
    pub(super) fn with_all_children(&self, counted_s: Option<f64>) -> Cow<'_, Self> {
        let is_confirmed =
            counted_s.zip(self.work.cpu_s).is_some_and(|(counted_s, cpu_s)| !clearly_exceeds(counted_s, cpu_s));
        if !self.may_miss_children || is_confirmed {
            return Cow::Borrowed(self);
        }
        Cow::Owned(Self { work: Work { cpu_s: counted_s, ..Work::default() }, ..self.clone() })
    }

    /// An amount for each second of the time.
    pub(super) fn rate(&self, amount: Option<f64>) -> Option<f64> {
        Some(amount? / self.elapsed_s).filter(|rate| rate.is_finite())
    }

    pub(super) fn share(&self, seconds: Option<f64>) -> Option<f64> {
        self.rate(seconds).map(|share| share.clamp(0.0, 1.0))
    }

    pub(super) fn cpus_used(&self) -> Option<f64> {
        self.rate(self.work.cpu_s)
    }

    pub(super) fn cpus_allocated(&self) -> Option<f64> {
        let quotas = self.quotas.iter().flatten().filter(|quota| quota.holds_all).map(|quota| quota.cpus);
        quotas.chain(self.allowed_cpus.map(f64::from)).reduce(f64::min)
    }

    /// `None` unless some of the CPUs that were set aside for it share a core.
    pub(super) fn cores_allocated(&self) -> Option<f64> {
        self.reserved_cores.map(f64::from).filter(|&cores| Some(cores) < self.cpus_allocated())
    }

    /// How many processes ran at a time. Settings such as `OMP_NUM_THREADS` are for each of them.
    pub(super) fn busy_processes(&self) -> f64 {
        self.threads.as_ref().map_or(1.0, |threads| threads.busy_processes.round().max(1.0))
    }

    /// Without pressure files, it is the share of the runnable threads that were queued.
    pub(super) fn waited_for_cpu(&self) -> Option<f64> {
        self.share(self.pressure.cpu.some_s).or_else(|| {
            let queued = self.threads.as_ref()?.queued?;
            Some(queued / (queued + self.cpus_used()?).max(1.0))
        })
    }

    /// The share of the time for which it wanted a CPU that none of its own threads had.
    pub(super) fn kept_off_cpus(&self) -> Option<f64> {
        self.share(self.pressure.cpu.full_s).or_else(|| {
            let threads = self.threads.as_ref()?;
            let lacked = (threads.wanted_cpus - self.cpus_used()?).min(threads.queued?).max(0.0);
            Some(lacked / threads.wanted_cpus.max(1.0))
        })
    }

    pub(super) fn waited_for_io(&self) -> Option<f64> {
        self.share(self.pressure.io.some_s).or_else(|| Some(self.threads.as_ref()?.blocked))
    }

    /// The share of the time that a quota cost. One that others share may run out while this workload sleeps, so it is
    /// no more than the workload waited.
    pub(super) fn cost_of(&self, quota: &Quota) -> f64 {
        let throttled_s = quota.throttled_s.min(quota.throttled_periods as f64 * quota.period_s);
        let throttled = self.share(Some(throttled_s)).unwrap_or(0.0);
        let waited = if quota.holds_all { self.share(self.pressure.cpu.full_s) } else { None };
        throttled.min(waited.or(self.waited_for_cpu()).unwrap_or(1.0))
    }

    pub(super) fn worst_quota(&self) -> Option<&Quota> {
        self.quotas.iter().flatten().max_by(|a, b| self.cost_of(a).total_cmp(&self.cost_of(b)))
    }

    pub(super) fn waited_for_quota(&self) -> Option<f64> {
        self.quotas.as_ref().map(|_| self.worst_quota().map_or(0.0, |quota| self.cost_of(quota)))
    }

    pub(super) fn throttled_s(&self) -> Option<f64> {
        self.quotas.as_ref().map(|_| self.worst_quota().map_or(0.0, |quota| quota.throttled_s))
    }

    fn pooled_bytes(&self) -> u64 {
        self.hugetlb.iter().flatten().filter_map(|pool| pool.usage_bytes).fold(0, u64::saturating_add)
    }

    /// Its private and shared memory at its largest, and its pool pages.
    pub(super) fn working_bytes(&self) -> Option<u64> {
        Some(self.memory.anon_bytes?.saturating_add(self.pooled_bytes()))
    }

    /// The share of those that was on hugepages while it computed.
    pub(super) fn huge_share(&self) -> Option<f64> {
        let (pages, pooled) = (self.memory.pages_in_use()?, self.pooled_bytes() as f64);
        let share = (pages.huge_bytes? as f64 + pooled) / (pages.bytes() as f64 + pooled);
        share.is_finite().then_some(share.min(1.0))
    }
}

impl Memory {
    /// A sample of processes says nothing if it found none. And it holds the pages of files that other cgroups were
    /// charged for, which only a peak above the limit gives away.
    pub(super) fn peak(&self) -> Option<u64> {
        let is_possible =
            |bytes: &u64| (1..=self.tightest_limit().map_or(u64::MAX, |limit| limit.bytes)).contains(bytes);
        match self.peak_bytes? {
            bytes if self.peak_is_exact || is_possible(&bytes) => Some(bytes),
            _ => self.anon_bytes.filter(is_possible),
        }
    }

    pub(super) fn pages_in_use(&self) -> Option<Pages> {
        self.in_use.or(Some(Pages { private_bytes: self.anon_bytes?, shared_bytes: 0, huge_bytes: self.huge_bytes }))
    }

    /// For samples that missed most of the memory.
    pub(crate) fn forget_pages(&mut self) {
        (self.anon_bytes, self.in_use, self.anon_by_node) = (None, None, None);
    }

    pub(super) fn tightest_limit(&self) -> Option<&MemoryLimit> {
        self.limits.iter().filter(|limit| limit.holds_all).min_by_key(|limit| limit.bytes)
    }

    /// The share of its anonymous memory on NUMA nodes where it did not run. `None` on a host with one node.
    pub(super) fn remote_share(&self) -> Option<f64> {
        let by_node =
            self.anon_by_node.as_ref().filter(|_| self.host_nodes > Some(1) && !self.local_nodes.is_empty())?;
        let remote = by_node.iter().filter(|(node, _)| !self.local_nodes.contains(node));
        let remote = remote.fold(0.0, |sum, (_, &bytes)| sum + bytes as f64);
        let share = remote / by_node.values().map(|&bytes| bytes as f64).sum::<f64>();
        share.is_finite().then_some(share)
    }
}
