//! The pages of processes that have no memory cgroup of their own.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use crate::host::statistics::node_count;
use crate::host::{Host, process};
use crate::hugepages::rollup::Rollup;
use crate::report::facts::Pages;

/// Memory at one moment.
#[derive(Clone, Default)]
pub(super) struct Snapshot {
    /// With its page cache.
    pub total_bytes: u64,
    pub pages: Pages,
    /// The private part, on a host with several NUMA nodes.
    pub by_node: Option<BTreeMap<u32, u64>>,
}

/// Each page counts once, however many of the processes share it. `None` if any is another user's.
pub(super) fn walk(host: &Host, pids: &BTreeSet<u32>, has_nodes: bool) -> Option<Snapshot> {
    let mut parts = Vec::new();
    for (stack, pid) in address_spaces(host, pids) {
        parts.extend(read(host, pid, has_nodes)?.map(|part| (stack, pid, part)));
    }
    let mut sum = Snapshot { by_node: has_nodes.then(BTreeMap::new), ..Snapshot::default() };
    let mut unlisted_shared = 0;
    // An exit or an `exec` meanwhile has passed a process's share of the pages on to those that were read later.
    for (_, _, (part, unlisted)) in parts.iter().filter(|(stack, pid, _)| stack_of(host, *pid) == Some(*stack)) {
        unlisted_shared = unlisted_shared.max(*unlisted);
        sum.total_bytes += part.total_bytes;
        sum.pages.private_bytes += part.pages.private_bytes;
        sum.pages.shared_bytes += part.pages.shared_bytes;
        *sum.pages.huge_bytes.get_or_insert(0) += part.pages.huge_bytes.unwrap_or(0);
        for (&node, bytes) in part.by_node.iter().flatten() {
            *sum.by_node.get_or_insert_default().entry(node).or_default() += bytes;
        }
    }
    sum.total_bytes += unlisted_shared;
    sum.pages.shared_bytes += unlisted_shared;
    sum.pages.huge_bytes = sum.pages.huge_bytes.map(|bytes| bytes + unlisted_shared);
    Some(sum)
}

/// With the shared hugepages that it lacks, whose sharers are unknown. The inner `None` is for a process that has ended.
fn read(host: &Host, pid: u32, has_nodes: bool) -> Option<Option<(Snapshot, u64)>> {
    let Some(rollup) = Rollup::read(host, pid).ok()? else { return Some(None) };
    let value = |key| rollup.bytes(key);
    let anonymous = value("Anonymous").unwrap_or(0);
    // Only the sizes called Pss are divided among those who share the pages.
    let own_part = value("Pss_Anon").filter(|_| anonymous > 0).map_or(1.0, |own| own as f64 / anonymous as f64);
    let own = |bytes: u64| (bytes as f64 * own_part) as u64;
    let unlisted = own(rollup.unlisted_private_bytes);
    let private_bytes = value("Pss_Anon").unwrap_or(anonymous) + unlisted;
    let shared_bytes = value("Pss_Shmem").unwrap_or(0);
    let huge_bytes =
        own(value("AnonHugePages").unwrap_or(0)) + unlisted + value("ShmemPmdMapped").unwrap_or(0).min(shared_bytes);

    let mut by_node = BTreeMap::new();
    let maps = if has_nodes { host.read(process::file(pid, "numa_maps")).ok()? } else { None };
    for mapping in maps.iter().flat_map(|maps| maps.lines()).filter(|line| !line.contains(" file=")) {
        for (node, pages) in mapping.split(' ').filter_map(node_count) {
            *by_node.entry(node).or_default() += pages * rustix::param::page_size() as u64;
        }
    }
    let snapshot = Snapshot {
        total_bytes: value("Pss").unwrap_or(0) + unlisted,
        pages: Pages { private_bytes, shared_bytes, huge_bytes: Some(huge_bytes) },
        by_node: has_nodes.then_some(by_node),
    };
    Some(Some((snapshot, rollup.unlisted_shared_bytes)))
}

/// The address of its first stack, which `fork` keeps and `exec` changes.
fn stack_of(host: &Host, pid: u32) -> Option<u64> {
    Some(host.process_stat(pid)?.startstack)
}

/// One process for each address space, with its stack. After `vfork` or `CLONE_VM`, two have one, and each shows all of it.
fn address_spaces(host: &Host, pids: &BTreeSet<u32>) -> Vec<(u64, u32)> {
    let can_compare = host.shares_our_pids();
    let mut spaces: Vec<(u64, u32)> = Vec::new();
    for (stack, pid) in pids.iter().filter_map(|&pid| Some((stack_of(host, pid)?, pid))) {
        // Where the kernel will not tell, a common stack is taken for a common address space, which errs on the low side.
        let order =
            |other| can_compare.then(|| compare_address_spaces(other, pid)).flatten().unwrap_or(Ordering::Equal);
        if let Err(place) =
            spaces.binary_search_by(|&(its_stack, other)| its_stack.cmp(&stack).then_with(|| order(other)))
        {
            spaces.insert(place, (stack, pid));
        }
    }
    spaces
}

#[allow(unsafe_code, reason = "no library has kcmp")]
fn compare_address_spaces(one: u32, other: u32) -> Option<Ordering> {
    const KCMP_VM: i32 = 1;
    // SAFETY: it takes plain numbers, and changes nothing.
    match unsafe { libc::syscall(libc::SYS_kcmp, one, other, KCMP_VM, 0_usize, 0_usize) } {
        0 => Some(Ordering::Equal),
        1 => Some(Ordering::Less),
        2 => Some(Ordering::Greater),
        _ => None,
    }
}
