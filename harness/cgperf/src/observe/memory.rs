//! A workload's memory: how much, on what pages and nodes, and whether it was killed for it.
//!
//! It comes from a memory cgroup of its own, or else from its processes, whose peak can only be sampled.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::place::{Machine, Place};
use crate::host::cgroup::CgroupPath;
use crate::host::memory::kilobytes;
use crate::host::statistics::{MemoryUse, node_count};
use crate::host::{Host, process};
use crate::report::facts::Memory;

/// Reading a process's pages takes a walk of them all, so it is done again only after this much growth.
const GROWTH: f64 = 1.25;

/// Anonymous memory at one moment.
#[derive(Clone, Default)]
struct Pages {
    anon_bytes: u64,
    huge_bytes: Option<u64>,
    by_node: Option<BTreeMap<u32, u64>>,
}

#[derive(Default)]
pub(super) struct MemoryWatch {
    own: Option<Place>,
    /// Whether it begins with no memory at all, as a command does.
    starts_empty: bool,
    peak_bytes: Option<u64>,
    peak_is_exact: bool,
    largest: Option<Pages>,
    /// At the first look and at the last.
    size_bytes: Option<[u64; 2]>,
    oom_kills: Option<[u64; 2]>,
    /// On v1, where kills are not passed up to the parent: those in each cgroup that has had any.
    kills_by_cgroup: BTreeMap<CgroupPath, u64>,
    /// When its cgroup was last read, and what it held then.
    pub last_reading: Option<(Instant, u64)>,
    /// The resident size at which its processes' pages were last read.
    walked_at_bytes: u64,
}

impl MemoryWatch {
    pub(super) fn new(own: Option<Place>, starts_empty: bool) -> Self {
        let own = own.filter(|Place { tree, cgroup }| tree.memory_use(cgroup).is_some());
        Self { own, starts_empty, ..Self::default() }
    }

    pub(super) fn has_cgroup(&self) -> bool {
        self.own.is_some()
    }

    /// Whether a kill in a cgroup below is still on record once that has been removed.
    pub(super) fn remembers_kills(&self) -> bool {
        self.own.as_ref().is_some_and(|own| own.tree.is_v2())
    }

    pub(super) fn count_from_birth(&mut self) {
        self.starts_empty = true;
        self.oom_kills.iter_mut().for_each(|[first, _]| *first = 0);
    }

    /// In its cgroup and below it.
    fn read_kills(&mut self, Place { tree, cgroup }: &Place) -> Option<u64> {
        let own = tree.oom_kills(cgroup)?;
        if tree.is_v2() {
            return Some(own);
        }
        let with_kills =
            |below: CgroupPath| tree.oom_kills(&below).filter(|&kills| kills > 0).map(|kills| (below, kills));
        self.kills_by_cgroup.extend(tree.subtree(cgroup).into_iter().filter_map(with_kills));
        Some(self.kills_by_cgroup.values().sum())
    }

    pub(super) fn read_cgroup(&mut self, machine: &Machine) -> Option<MemoryUse> {
        let place = self.own.clone()?;
        let Place { tree, cgroup } = &place;
        let now = tree.memory_use(cgroup)?;
        self.peak_bytes = self.peak_bytes.max(now.peak_bytes).max(Some(now.current_bytes));
        self.peak_is_exact = now.peak_bytes.is_some();
        note(&mut self.size_bytes, Some(now.anon_bytes));
        let kills = self.read_kills(&place);
        note(&mut self.oom_kills, kills);
        if kills.is_some() || self.oom_kills.is_none() {
            self.last_reading = Some((Instant::now(), now.current_bytes));
        }
        if self.largest.as_ref().is_none_or(|largest| now.anon_bytes >= largest.anon_bytes) {
            let by_node = (machine.nodes.len() > 1).then(|| tree.anon_by_node(cgroup)).flatten();
            self.largest = Some(Pages { anon_bytes: now.anon_bytes, huge_bytes: now.huge_bytes, by_node });
        }
        Some(now)
    }

    /// `resident_pages` is the sum over `pids`, in which a shared page stands once for each.
    pub(super) fn read_processes(&mut self, machine: &Machine, pids: &BTreeSet<u32>, resident_pages: u64) {
        let resident_bytes = resident_pages.saturating_mul(rustix::param::page_size() as u64);
        if pids.is_empty() {
            return;
        }
        note(&mut self.size_bytes, Some(resident_bytes));
        if resident_bytes as f64 <= self.walked_at_bytes as f64 * GROWTH {
            return;
        }
        self.walked_at_bytes = resident_bytes;
        let host = &machine.host;
        let highest = pids.iter().filter_map(|&pid| host.peak_resident_bytes(pid)).max();
        self.peak_bytes = self.peak_bytes.max(highest);
        if let Some((total_bytes, pages)) = walk(host, pids, machine.nodes.len() > 1) {
            self.peak_bytes = self.peak_bytes.max(Some(total_bytes));
            self.largest = Some(pages);
        }
    }

    pub(super) fn facts(&self, machine: &Machine) -> Memory {
        let largest = self.largest.as_ref();
        let gained_bytes = match self.size_bytes {
            _ if self.starts_empty => largest.map(|pages| pages.anon_bytes),
            sizes => sizes.map(|[first, last]| last.saturating_sub(first)),
        };
        Memory {
            peak_bytes: self.peak_bytes,
            peak_is_exact: self.peak_is_exact,
            oom_kills: self.oom_kills.map(|[_, last]| last),
            recent_oom_kills: self.oom_kills.map_or(0, |[first, last]| last.saturating_sub(first)),
            anon_bytes: largest.map(|pages| pages.anon_bytes),
            huge_bytes: largest.and_then(|pages| pages.huge_bytes),
            gained_pages: gained_bytes.map(|bytes| bytes / rustix::param::page_size() as u64),
            transparent_mode: machine.transparent_mode.clone(),
            // A kernel without NUMA lists no node.
            host_nodes: Some(machine.nodes.len().max(1) as u32),
            anon_by_node: largest.and_then(|pages| pages.by_node.clone()),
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

fn field(text: &str, key: &str) -> Option<u64> {
    kilobytes(process::status_field(text, key)?)
}

/// The resident memory of some processes, each shared page divided among its users, and their anonymous pages.
/// `None` if any is another user's.
fn walk(host: &Host, pids: &BTreeSet<u32>, has_nodes: bool) -> Option<(u64, Pages)> {
    let (mut total_bytes, mut anon_bytes, mut huge_bytes) = (0, 0, 0);
    let mut by_node = BTreeMap::new();
    for &pid in pids {
        let Some(rollup) = host.read(process::file(pid, "smaps_rollup")).ok()? else { continue };
        let value = |key| field(&rollup, key);
        let anon = value("Pss_Anon").or(value("Anonymous")).unwrap_or(0);
        total_bytes += value("Pss").unwrap_or(0);
        anon_bytes += anon;
        huge_bytes += value("AnonHugePages").unwrap_or(0).min(anon);
        let maps = if has_nodes { host.read(process::file(pid, "numa_maps")).ok()? } else { None };
        for mapping in maps.iter().flat_map(|maps| maps.lines()).filter(|line| !line.contains(" file=")) {
            for (node, pages) in mapping.split(' ').filter_map(node_count) {
                *by_node.entry(node).or_default() += pages * rustix::param::page_size() as u64;
            }
        }
    }
    Some((total_bytes, Pages { anon_bytes, huge_bytes: Some(huge_bytes), by_node: has_nodes.then_some(by_node) }))
}
