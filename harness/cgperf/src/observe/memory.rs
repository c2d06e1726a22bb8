//! A workload's memory: how much, and on what pages and nodes.
//!
//! It comes from a memory cgroup of its own, or else from its processes, whose peak can only be sampled. Pages are
//! collapsed, split and moved as it runs, so each snapshot weighs as much as the CPU time that was spent on it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::pacing::cpu_time_of;
use super::pages::{Snapshot, walk};
use super::place::{Machine, Place};
use super::transparent::Inspection;
use crate::host::statistics::MemoryUse;
use crate::report::facts::{Memory, Pages};

/// Reading a process's pages takes a walk of them all. It is done again after this much growth...
const GROWTH: f64 = 1.25;
/// ...or after this many times as long as the last walk took.
const PAUSE_BETWEEN_WALKS: u32 = 200;
/// A smaller process has no say in how a workload's memory is paged.
const WORTH_INSPECTING: u64 = 16 << 20;

/// Sums of snapshots, each multiplied by its seconds of CPU time.
#[derive(Default)]
struct Weighted {
    cpu_s: f64,
    private: f64,
    shared: f64,
    huge: Option<f64>,
    by_node: Option<BTreeMap<u32, f64>>,
}

impl Weighted {
    fn add(&mut self, Snapshot { pages, by_node, .. }: &Snapshot, cpu_s: f64) {
        self.cpu_s += cpu_s;
        self.private += pages.private_bytes as f64 * cpu_s;
        self.shared += pages.shared_bytes as f64 * cpu_s;
        if let Some(bytes) = pages.huge_bytes {
            *self.huge.get_or_insert(0.0) += bytes as f64 * cpu_s;
        }
        for (&node, &bytes) in by_node.iter().flatten() {
            *self.by_node.get_or_insert_default().entry(node).or_default() += bytes as f64 * cpu_s;
        }
    }

    fn mean(&self) -> Option<Snapshot> {
        let mean = |sum: f64| (sum / self.cpu_s).round() as u64;
        (self.private + self.shared > 0.0).then(|| Snapshot {
            total_bytes: 0,
            pages: Pages {
                private_bytes: mean(self.private),
                shared_bytes: mean(self.shared),
                huge_bytes: self.huge.map(mean),
            },
            by_node: self.by_node.as_ref().map(|sums| sums.iter().map(|(&node, &sum)| (node, mean(sum))).collect()),
        })
    }
}

#[derive(Default)]
pub(super) struct MemoryWatch {
    own: Option<Place>,
    /// Whether it begins with no memory at all, as a command does.
    starts_empty: bool,
    peak_bytes: Option<u64>,
    peak_is_exact: bool,
    /// Whether its cgroup's peak may be an earlier workload's.
    has_earlier_peak: bool,
    /// The most that its cgroup was seen to hold beside page cache.
    needed_bytes: Option<u64>,
    /// The most private and shared memory that it was seen to hold.
    largest_bytes: Option<u64>,
    latest: Option<Snapshot>,
    weighted: Weighted,
    /// Its total CPU time when a snapshot was last weighed.
    weighed_at_cpu_s: Option<f64>,
    /// At the first sample and at the last.
    size_bytes: Option<[u64; 2]>,
    /// When its cgroup was last read, and what it held then.
    pub last_reading: Option<(Instant, u64)>,
    /// The resident size at which its processes' pages were last read, and when they are due at any size.
    walked_at_bytes: u64,
    next_walk: Option<Instant>,
    largest_process: Inspection,
    /// The size of that process when it was inspected.
    inspected_at_pages: u64,
    hugepage_fallbacks_at_start: Option<u64>,
}

impl MemoryWatch {
    pub(super) fn new(machine: &Machine, own: Option<Place>, starts_empty: bool) -> Self {
        let own = own.filter(|Place { tree, cgroup }| tree.memory_use(cgroup).is_some());
        Self { own, starts_empty, hugepage_fallbacks_at_start: machine.hugepage_fallbacks(), ..Self::default() }
    }

    pub(super) fn cgroup(&self) -> Option<&Place> {
        self.own.as_ref()
    }

    pub(super) fn has_cgroup(&self) -> bool {
        self.own.is_some()
    }

    pub(super) fn count_from_creation(&mut self) {
        self.starts_empty = true;
    }

    pub(super) fn leave_out_earlier_peak(&mut self) {
        self.has_earlier_peak = true;
        (self.peak_bytes, self.peak_is_exact) = (self.last_reading.map(|(_, bytes)| bytes), false);
    }

    pub(super) fn read_cgroup(&mut self, machine: &Machine) -> Option<MemoryUse> {
        let Place { tree, cgroup } = self.own.as_ref()?;
        let now = tree.memory_use(cgroup)?;
        let by_node = (machine.nodes.len() > 1).then(|| tree.anon_by_node(cgroup)).flatten();
        let peak_bytes = now.peak_bytes.filter(|_| !self.has_earlier_peak);
        (self.peak_bytes, self.peak_is_exact) = (self.peak_bytes.max(peak_bytes), peak_bytes.is_some());
        self.needed_bytes = self.needed_bytes.max(now.cache_bytes.map(|cache| now.current_bytes.saturating_sub(cache)));
        note(&mut self.size_bytes, Some(now.anon_bytes));
        let pages = Pages { private_bytes: now.anon_bytes, shared_bytes: now.shared_bytes, huge_bytes: now.huge_bytes };
        self.take(Snapshot { total_bytes: now.current_bytes, pages, by_node });
        Some(now)
    }

    /// `resident_pages` is the sum over `pids`, in which a shared page stands once for each.
    pub(super) fn read_processes(&mut self, machine: &Machine, pids: &BTreeSet<u32>, resident_pages: u64) {
        let resident_bytes = resident_pages.saturating_mul(rustix::param::page_size() as u64);
        if pids.is_empty() {
            return;
        }
        note(&mut self.size_bytes, Some(resident_bytes));
        let has_grown = resident_bytes as f64 > self.walked_at_bytes as f64 * GROWTH;
        if !has_grown && self.next_walk.is_some_and(|due| Instant::now() < due) {
            return;
        }
        let host = &machine.host;
        let cost = cpu_time_of(|| {
            let highest = pids.iter().filter_map(|&pid| host.peak_resident_bytes(pid)).max();
            self.peak_bytes = self.peak_bytes.max(highest);
            walk(host, pids, machine.nodes.len() > 1).into_iter().for_each(|snapshot| self.take(snapshot));
        });
        (self.walked_at_bytes, self.next_walk) = (resident_bytes, Some(Instant::now() + cost * PAUSE_BETWEEN_WALKS));
    }

    fn take(&mut self, snapshot: Snapshot) {
        self.peak_bytes = self.peak_bytes.max(Some(snapshot.total_bytes));
        self.largest_bytes = self.largest_bytes.max(Some(snapshot.pages.bytes()));
        // What is left when its processes have ended says nothing of the pages that they had.
        if snapshot.pages.bytes() > 0 || self.latest.is_none() {
            self.latest = Some(snapshot);
        }
    }

    /// Puts the CPU time since the last call down to the latest snapshot. `cpu_s` is a running total.
    pub(super) fn weigh(&mut self, cpu_s: f64) {
        let before_s = self.weighed_at_cpu_s.replace(cpu_s).unwrap_or(cpu_s);
        if let Some(latest) = self.latest.as_ref().filter(|_| cpu_s > before_s) {
            self.weighted.add(latest, cpu_s - before_s);
        }
    }

    /// Sees what the process with the most memory has said about transparent hugepages, each time that it has doubled.
    pub(super) fn inspect_largest_process(&mut self, machine: &Machine, pid: u32, resident_pages: u64) {
        let resident_bytes = resident_pages.saturating_mul(rustix::param::page_size() as u64);
        if resident_bytes < WORTH_INSPECTING || resident_pages < 2 * self.inspected_at_pages {
            return;
        }
        self.inspected_at_pages = resident_pages;
        self.largest_process = Inspection::of(&machine.host, pid, machine.hugepage_fallbacks() > Some(0));
    }

    pub(super) fn facts(&self, machine: &Machine) -> Memory {
        let gained_bytes = match self.size_bytes {
            _ if self.starts_empty => self.largest_bytes,
            sizes => sizes.map(|[first, last]| last.saturating_sub(first)),
        };
        let in_use = self.weighted.mean().or_else(|| self.latest.clone());
        // Memory that was there before the watch may have been refused hugepages at any time.
        let fallbacks_before = if self.starts_empty { self.hugepage_fallbacks_at_start } else { Some(0) };
        let shared_mode = self.largest_process.shared_mode(&machine.shared_transparent_mode);
        Memory {
            peak_bytes: self.peak_bytes,
            peak_is_exact: self.peak_is_exact,
            needed_bytes: self.needed_bytes.min(self.peak_bytes),
            anon_bytes: self.largest_bytes,
            in_use: in_use.as_ref().map(|in_use| in_use.pages),
            gained_pages: gained_bytes.map(|bytes| bytes / rustix::param::page_size() as u64),
            transparent_mode: machine.transparent_mode.name.clone(),
            shared_transparent_mode: shared_mode.name.clone(),
            mode_source: machine.transparent_mode.source.clone(),
            shared_mode_source: shared_mode.source.clone(),
            has_disabled_hugepages: self.largest_process.has_disabled_hugepages,
            asks_for_hugepages: self.largest_process.asks_for_hugepages,
            is_java: self.largest_process.is_java,
            fallback_bytes: machine
                .hugepage_fallbacks()
                .zip(fallbacks_before)
                .map(|(now, then)| now.saturating_sub(then)),
            // A kernel without NUMA lists no node.
            host_nodes: Some(machine.nodes.len().max(1) as u32),
            anon_by_node: in_use.and_then(|in_use| in_use.by_node),
            ..Memory::default()
        }
    }
}

/// Keeps the first value of a series, and the last.
pub(super) fn note(ends: &mut Option<[u64; 2]>, value: Option<u64>) {
    if let Some(value) = value {
        ends.get_or_insert([value; 2])[1] = value;
    }
}
