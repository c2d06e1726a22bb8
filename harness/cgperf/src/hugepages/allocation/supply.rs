//! Whether the pool has the pages, and has them on the NUMA nodes that the program may use.

use std::collections::BTreeMap;

use super::held::Held;
use super::{Attempt, Check, Cure, Failure, boot, write_command};
use crate::error::listing;
use crate::host::memory::{NODES, POOLS};
use crate::hugepages::{Node, Pool};
use crate::text::size;

/// Pages of this size or more are seldom to be had once a host has run for a while.
const GIGANTIC: u64 = 1 << 30;

/// The counts that decide, in pages.
#[derive(Debug, Clone, Copy)]
struct Supply {
    wanted: u64,
    /// Those of `wanted` that need a new reservation.
    to_reserve: u64,
    available: u64,
    /// What overcommit allows, as far as there is memory for it.
    growth: u64,
    /// The free pages of its nodes, if it is bound to some.
    local_free: Option<u64>,
}

impl Supply {
    fn pool_shortfall(&self) -> u64 {
        self.to_reserve.saturating_sub(self.available)
    }

    /// What a larger pool must add, on the program's nodes.
    fn shortfall(&self) -> u64 {
        self.pool_shortfall().max(self.local_free.map_or(0, |free| self.wanted.saturating_sub(free)))
    }

    /// The supply once `all` pages are given back, `local` of them on its nodes.
    fn with_freed(self, all: u64, local: u64) -> Self {
        Self { available: self.available + all, local_free: self.local_free.map(|free| free + local), ..self }
    }

    /// Whether its nodes have the pages, and the failure if not.
    ///
    /// Overcommit adds what the whole pool lacks. Only some kernels also add what the program's nodes lack.
    fn on_nodes(&self, local_free: u64) -> (Option<bool>, Failure) {
        let local = local_free + self.pool_shortfall().min(self.growth);
        let failure = if self.to_reserve > local { Failure::Enomem } else { Failure::Sigbus };
        let may_grow_there = self.wanted <= local_free.saturating_add(self.growth);
        (if self.wanted <= local { Some(true) } else { (!may_grow_there).then_some(false) }, failure)
    }
}

pub(super) fn checks(attempt: &Attempt<'_>, pool: &Pool, prepaid_bytes: u64) -> Vec<Check> {
    let page = attempt.page_size;
    let (Some(free), Some(reserved), Some(available)) = (pool.free, pool.reserved, pool.available) else {
        return vec![Check::unknown("pool", "its free or reserved pages are unknown")];
    };
    let with_memory = || attempt.hugepages.nodes.iter().filter(|node| node.memory_bytes != Some(0));
    let is_allowed = |node: &&Node| attempt.program.nodes.as_ref().is_none_or(|nodes| nodes.contains(&node.id));
    let nodes: Vec<&Node> = with_memory().filter(is_allowed).collect();
    let is_bound = nodes.len() < with_memory().count();
    let local_free: Option<u64> = nodes.iter().map(|node| node.pool(page)?.free).sum();
    let spare_pages: Option<u64> = nodes.iter().map(|node| Some(node.spare_bytes? / page)).reduce(add).flatten();
    let supply = Supply {
        wanted: attempt.bytes / page,
        to_reserve: attempt.bytes.saturating_sub(prepaid_bytes) / page,
        available,
        growth: pool.growth().unwrap_or(0).min(spare_pages.unwrap_or(u64::MAX)).min(crate::hugepages::MAX_BYTES / page),
        local_free: local_free.filter(|_| is_bound),
    };
    let cure = || {
        let held = attempt.held.get_or_init(|| Held::read(attempt));
        let bound = if is_bound { &nodes[..] } else { &[] };
        let freed = held.freed_by_boot(bound).filter(|_| !held.may_cover(attempt.bytes));
        let at_boot = freed.map_or(0, |(all, local)| supply.with_freed(all / page, local / page).shortfall());
        let cure = enlarge(attempt, pool, bound, [supply.shortfall(), at_boot], spare_pages);
        Cure { first: held.remarks(attempt.bytes), ..cure }
    };

    let mut reason = format!("{free} of {} pages free, {reserved} of them reserved", pool.total);
    if supply.growth > 0 {
        reason += &format!("; overcommit may add {}", supply.growth);
    }
    let name =
        if prepaid_bytes > 0 { format!("pool, with {} of min_size", size(prepaid_bytes)) } else { "pool".into() };
    let room = (available + supply.growth) * page + prepaid_bytes;
    let mut of_pool = Check::of_room(name, attempt.bytes, room, reason, Failure::Enomem).with_cure(cure);
    if of_pool.fits == Some(true) && supply.pool_shortfall() > 0 {
        let pages = supply.pool_shortfall();
        of_pool.risk = Some(format!("overcommit must find {pages} free blocks of {}, or it gets ENOMEM", size(page)));
    }
    if !is_bound {
        return vec![of_pool];
    }

    let name = format!("NUMA node {}", listing(nodes.iter().map(|node| node.id)));
    let Some(local_free) = local_free else {
        return vec![of_pool, Check::unknown(name, "it is bound there, and the free pages there are unknown")];
    };
    let (fits, failure) = supply.on_nodes(local_free);
    let mut reason = format!("it is bound there; {local_free} pages free");
    if fits.is_none() {
        reason += ", and only some kernels overcommit for one node's sake";
    }
    let mut of_nodes = Check { room_bytes: Some(local_free * page), ..Check::new(name, fits, reason, failure) };
    let others = reserved.saturating_sub(supply.wanted - supply.to_reserve);
    if fits == Some(true) && others > 0 && supply.wanted + others > local_free {
        of_nodes.risk = Some(format!(
            "{others} pages are reserved and belong to no node yet; if they are touched on its nodes first, it gets SIGBUS"
        ));
    }
    vec![of_pool, of_nodes.with_cure(cure)]
}

fn add(a: Option<u64>, b: Option<u64>) -> Option<u64> {
    Some(a?.saturating_add(b?))
}

/// Adds `pages` to the pool now, and `lasting` pages at boot: on the `bound` nodes, or with none, on any.
fn enlarge(
    attempt: &Attempt<'_>,
    pool: &Pool,
    bound: &[&Node],
    [pages, lasting]: [u64; 2],
    spare_pages: Option<u64>,
) -> Cure {
    let page = attempt.page_size;
    if let Some(spare) = spare_pages.filter(|&spare| spare < pages) {
        let (lacking, spare) = (size(pages * page), size(spare * page));
        let note = format!(
            "The pool lacks {lacking}, and there is only {spare} of free memory to add to it. Ask for less, or end one of \
             the holders that `cgperf hugepages --holders` lists."
        );
        return Cure { note: Some(note), ..Cure::default() };
    }
    // Writing a count makes surplus pages part of it.
    let total = pool.total + pages;
    let set = |parent: &str, count| write_command(count, format!("{parent}/hugepages-{}kB/nr_hugepages", page / 1024));
    let on_node = |(id, count)| set(&format!("{NODES}/node{id}/hugepages"), count);
    let now = match bound {
        [] if attempt.default_size == Some(page) => vec![format!("sudo sysctl vm.nr_hugepages={total}")],
        [] => vec![set(POOLS, total)],
        _ => node_totals(bound, page, pages).into_iter().map(on_node).collect(),
    };
    let layout = || boot::layout(attempt, pool, pool.total + lasting, &node_totals(bound, page, lasting));
    let layout = (lasting > 0).then(layout).flatten();
    let note = match &layout {
        Some(layout) if page >= GIGANTIC => {
            let counts: Vec<String> = layout.iter().map(|(id, count)| format!("{id}:{count}")).collect();
            let count = if layout.len() == 1 { layout.values().sum::<u64>().to_string() } else { counts.join(",") };
            let parameters = format!("hugepagesz={}G hugepages={count}", page / GIGANTIC);
            format!("Free blocks so large are rare after boot. The kernel's command line is surest: {parameters}")
        }
        _ => "Then ask again: where free memory is fragmented, the kernel adds fewer pages, and says nothing.".into(),
    };
    let at_boot = layout.iter().map(|layout| boot::command(attempt.host, page, layout)).collect();
    Cure { now, at_boot, note: Some(note), ..Cure::default() }
}

/// The new totals of the nodes that get some of `pages`. Those with the most free memory come first.
fn node_totals(nodes: &[&Node], page_size: u64, mut pages: u64) -> BTreeMap<u32, u64> {
    let mut nodes = nodes.to_vec();
    nodes.sort_by_key(|node| std::cmp::Reverse(node.spare_bytes));
    let mut totals = BTreeMap::new();
    for node in nodes {
        let added = pages.min(node.spare_bytes.map_or(pages, |bytes| bytes / page_size));
        if added > 0 {
            totals.insert(node.id, node.pool(page_size).map_or(0, |share| share.total) + added);
            pages -= added;
        }
    }
    totals
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bound_program_needs_its_pages_on_its_nodes() {
        // Pages that it wants, must reserve, that are available, that overcommit allows, and that are free on its nodes.
        for ([wanted, to_reserve, available, growth, local], fits, failure, shortfall) in [
            ([8, 8, 32, 0, 8], Some(true), None, 0),
            ([9, 9, 32, 0, 8], Some(false), Some(Failure::Enomem), 1),
            ([9, 9, 2, 0, 8], Some(false), Some(Failure::Enomem), 7),
            ([9, 9, 32, 1, 8], None, None, 1),
            ([9, 9, 8, 1, 8], Some(true), None, 1),
            ([9, 0, 32, 0, 8], Some(false), Some(Failure::Sigbus), 1),
        ] {
            let supply = Supply { wanted, to_reserve, available, growth, local_free: Some(local) };
            let (found, how) = supply.on_nodes(local);
            let found = (found, (found == Some(false)).then_some(how), supply.shortfall());
            assert_eq!(found, (fits, failure, shortfall), "{supply:?}");
        }
    }
}
