//! The pool at the next boot.
//!
//! One tmpfiles.d file for each page size states every node's count, so two cures cannot undo each other. It is applied
//! after the sysctls, and so never states less than they do, nor less than it does already.

use std::collections::BTreeMap;

use super::Attempt;
use crate::host::Host;
use crate::host::memory::{NODES, POOLS};
use crate::hugepages::{Node, Pool};

/// Pages by node.
pub(super) type Layout = BTreeMap<u32, u64>;

/// A pool with at least `total` pages, and `least` on some nodes. `None` if the nodes are unknown, or lack the memory.
pub(super) fn layout(attempt: &Attempt<'_>, pool: &Pool, total: u64, least: &Layout) -> Option<Layout> {
    let page = pool.size_bytes;
    let stored = attempt.host.read(file(page)).ok()?.unwrap_or_default();
    let nodes: Vec<&Node> = attempt.hugepages.nodes.iter().filter(|node| node.memory_bytes != Some(0)).collect();
    let (mut layout, mut rooms) = (Layout::new(), Vec::new());
    for node in nodes {
        let now = node.pool(page)?.total;
        let path = counter(attempt.host, page, node.id);
        let in_line = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["w", target, .., count] if target == path => count.parse().ok(),
            _ => None,
        };
        let count = stored.lines().filter_map(in_line).chain(least.get(&node.id).copied()).fold(now, u64::max);
        layout.insert(node.id, count);
        rooms.push((node.spare_bytes.map_or(u64::MAX, |bytes| (now + bytes / page).saturating_sub(count)), node.id));
    }
    let by_sysctl = stored_sysctl(attempt.host, "vm.nr_hugepages").filter(|_| attempt.default_size == Some(page));
    let mut lacking = layout.values().fold(total.max(by_sysctl.unwrap_or(0)), |rest, &it| rest.saturating_sub(it));
    // Evenly, as the kernel would. What a small node cannot take goes to the larger ones.
    rooms.sort_unstable();
    for (place, &(room, id)) in rooms.iter().enumerate() {
        let added = room.min(lacking / (rooms.len() - place) as u64);
        *layout.get_mut(&id)? += added;
        lacking -= added;
    }
    (lacking == 0).then_some(layout)
}

/// The command that stores `layout`.
pub(super) fn command(host: &Host, page_size: u64, layout: &Layout) -> String {
    let values = |(id, count)| if host.exists(NODES) { format!(" {id} {count}") } else { format!(" {count}") };
    let values: String = layout.iter().map(values).collect();
    format!("printf 'w {} - - - - %s\\n'{values} | sudo tee {}", counter(host, page_size, "%s"), file(page_size))
}

fn file(page_size: u64) -> String {
    format!("/etc/tmpfiles.d/zz-hugepages-{}kB.conf", page_size / 1024)
}

/// A kernel without NUMA has no folder for its one node.
fn counter(host: &Host, page_size: u64, node: impl std::fmt::Display) -> String {
    let parent = if host.exists(NODES) { format!("{NODES}/node{node}/hugepages") } else { POOLS.to_owned() };
    format!("{parent}/hugepages-{}kB/nr_hugepages", page_size / 1024)
}

/// What the files in `/etc` set a sysctl to at boot. The last setting wins.
pub(super) fn stored_sysctl(host: &Host, name: &str) -> Option<u64> {
    let mut names = host.names("/etc/sysctl.d").unwrap_or_default();
    names.sort();
    let last_in = |path: &str| {
        host.read(path).ok()??.lines().rev().find_map(|line| {
            let (key, value) = line.split_once('=')?;
            (key.trim().trim_start_matches('-').replace('/', ".") == name).then(|| value.trim().parse::<u64>().ok())?
        })
    };
    let mut files = names.iter().rev().filter(|name| name.ends_with(".conf"));
    // Whether sysctl.conf is read, and when, depends on the distribution.
    files.find_map(|name| last_in(&format!("/etc/sysctl.d/{name}"))).max(last_in("/etc/sysctl.conf"))
}
