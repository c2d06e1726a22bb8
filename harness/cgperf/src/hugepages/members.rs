//! A workload's hugepages by its processes, for where no controller counts them.

use std::collections::BTreeSet;

use super::Hugepages;
use super::account::{Scan, touched_bytes};
use super::controller::PoolUsage;
use super::rollup::{Rollup, size_in};
use crate::host::{Host, process};
use crate::workload::target::Subject;

/// The smallest transparent hugepage that `AnonHugePages` counts.
const TRANSPARENT_PAGE: u64 = 2 << 20;
/// A process that shares such a page is spared at least this much of it in its proportional size.
const LEAST_SHARE_OF_A_HUGEPAGE: u64 = TRANSPARENT_PAGE / 2;

/// A workload's processes, or `None` if any is hidden from us.
pub(super) fn pids(host: &Host, subject: &Subject) -> Option<BTreeSet<u32>> {
    let pids = host.known(subject.members()?.pids(host))?;
    // A process in another PID namespace is listed as 0, and a v1 cgroup does not list it at all.
    let is_hidden = |&pid: &u32| {
        pid == 0 || (host.is_live() && !host.exists(process::file(pid, "status")) && process::cpu_time(pid).is_some())
    };
    let may_lack_some = pids.is_empty() && host.may_omit_processes();
    (!may_lack_some && !pids.iter().any(is_hidden)).then_some(pids)
}

/// Each pool's use by `pids`. `None` if the host does not show their mappings.
pub(super) fn pools(host: &Host, pids: &BTreeSet<u32>, hugepages: &Hugepages, scan: &Scan) -> Option<Vec<PoolUsage>> {
    let mut held = scan.held_by(pids);
    let is_unread = |&&pid: &&u32| match host.is_live() {
        true => scan.unreadable.contains(&pid),
        false => scan.unreadable.contains(&pid) || !host.exists(process::file(pid, "smaps")),
    };
    let unread = pids.iter().filter(is_unread).map(|&pid| touched_bytes(host, pid)).filter(|&bytes| bytes != Some(0));
    let with_pages: Vec<_> = hugepages.pools.iter().filter(|pool| pool.total > 0).collect();
    match (&unread.collect::<Vec<_>>()[..], &with_pages[..]) {
        ([], _) => {}
        // The total of one process is still right if only one pool has pages.
        ([Some(bytes)], [only]) if held.is_empty() => drop(held.insert(only.size_bytes, (Some(*bytes), None))),
        _ => return None,
    }
    for pool in &hugepages.pools {
        // The scan passes over a pool whose counters are unknown.
        let nothing = pool.free.map(|_| 0);
        held.entry(pool.size_bytes).or_insert((nothing, nothing.map(|_| Default::default())));
    }
    let pool = |(size_bytes, (usage_bytes, nodes)): (u64, (Option<u64>, _))| PoolUsage {
        size_bytes,
        usage_bytes,
        nodes,
        has_bad_file: usage_bytes.is_none(),
        ..PoolUsage::default()
    };
    Some(held.into_iter().map(pool).collect())
}

/// The transparent hugepages in the private memory of `pids`. `None` if two of them may share some, as after a fork.
pub(super) fn transparent(host: &Host, pids: &BTreeSet<u32>) -> Option<u64> {
    let (mut sum, mut sharers) = (0u64, 0);
    for &pid in pids {
        // A main thread that has ended shows no memory, but the others still do.
        let resident = |id: u32| Some((id, size_in(&host.status(id)?, "RssAnon")?));
        let shown = resident(pid).or_else(|| host.threads(pid).ok()?.into_iter().find_map(resident));
        // `status` spares a small process the walk of its page tables.
        if shown.is_some_and(|(_, bytes)| bytes < TRANSPARENT_PAGE / 2) {
            continue;
        }
        let id = shown.map_or(pid, |(id, _)| id);
        let Ok(Some(rollup)) = Rollup::read(host, id) else {
            if host.is_live() && host.has_ended(id) {
                continue;
            }
            return None;
        };
        let huge = rollup.bytes("AnonHugePages")?.saturating_add(rollup.unlisted_private_bytes);
        let shared = match rollup.bytes("Anonymous").zip(rollup.bytes("Pss_Anon")) {
            Some((whole, proportional)) => whole.saturating_sub(proportional),
            None => rollup.bytes("Shared_Dirty").unwrap_or(0),
        };
        sharers += u32::from(huge > 0 && shared >= LEAST_SHARE_OF_A_HUGEPAGE);
        sum = sum.saturating_add(huge);
    }
    (sharers < 2).then_some(sum)
}
