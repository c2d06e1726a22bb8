//! The account of the pools, as a table.

use super::table::Table;
use crate::hugepages::Hugepages;
use crate::hugepages::account::{HolderKind, Holding, PoolAccount, Remainder};
use crate::hugepages::cgroups::UsageSource;
use crate::hugepages::mappings::Placement;
use crate::text::{UNKNOWN, or_unknown, printable, size};

pub(super) fn table(hugepages: &Hugepages, account: &[PoolAccount], is_live: bool) -> String {
    let mut table = Table::new(["HOLDER", "USER", ">PAGE", ">USED", ">UNTOUCHED", "NODES", "IN"]);
    let mut notes = Vec::new();
    for pool in account {
        let page = size(pool.size_bytes);
        for holding in &pool.holdings {
            let unplaced = holding.nodes.values().fold(holding.used_bytes, |rest, &bytes| rest.saturating_sub(bytes));
            table.push([
                title(holding),
                or_unknown(holding.holder.user.clone(), |user| user),
                page.clone(),
                format!("{}{}", if holding.is_lower_bound { "≥" } else { "" }, size(holding.used_bytes)),
                or_unknown(holding.reserved_bytes, size),
                nodes(&holding.nodes, unplaced),
                or_unknown(holding.backing.clone(), |backing| backing),
            ]);
        }
        let Remainder { used_bytes, reserved_bytes, nodes: placement, reasons } = &pool.unattributed;
        let [used, reserved] = [used_bytes, reserved_bytes].map(|bytes| or_unknown(*bytes, size));
        let placement = or_unknown(placement.as_ref(), |placement| nodes(placement, 0));
        table.push([
            "unattributed".to_owned(),
            UNKNOWN.to_owned(),
            page.clone(),
            used,
            reserved,
            placement,
            UNKNOWN.to_owned(),
        ]);
        notes.extend(reasons.iter().map(|why| format!("Unattributed: {why}.")));
        if pool.source == UsageSource::Controller {
            notes.push(
                "Holders are by the hugetlb controller, which charges a page to the cgroup that first touched it."
                    .to_owned(),
            );
        }
    }
    let unknown = hugepages.pools.iter().filter(|pool| pool.free.is_none()).map(|pool| pool.size_bytes);
    for bytes in unknown.chain(hugepages.unknown_sizes.iter().copied()) {
        notes.push(format!("The {} pool has no account, since its counters are unknown.", size(bytes)));
    }
    if table.is_empty() && notes.is_empty() {
        return "No pool page is used or reserved.\n".to_owned();
    }
    let mut text = if table.is_empty() { String::new() } else { table.render() };
    for (place, note) in notes.iter().enumerate() {
        if !notes[..place].contains(note) {
            text += &format!("{}\n", printable(note));
        }
    }
    text + &removals(account, is_live)
}

fn title(Holding { holder, pid, free_command, .. }: &Holding) -> String {
    match (holder.kind, pid) {
        (HolderKind::Process, Some(pid)) => format!("pid:{pid} ({})", holder.name),
        (HolderKind::File | HolderKind::Segment, _) if free_command.is_some() => "no process".to_owned(),
        (HolderKind::File | HolderKind::Segment, _) => "no process seen".to_owned(),
        (HolderKind::Mount, _) => "a mount".to_owned(),
        _ => holder.name.clone(),
    }
}

/// `N?` stands for the pages whose node is not known.
fn nodes(placement: &Placement, unplaced: u64) -> String {
    let known = placement.iter().map(|(node, &bytes)| format!("N{node}={}", size(bytes)));
    let parts: Vec<String> = known.chain((unplaced > 0).then(|| format!("N?={}", size(unplaced)))).collect();
    if parts.is_empty() { UNKNOWN.to_owned() } else { parts.join(" ") }
}

fn removals(account: &[PoolAccount], is_live: bool) -> String {
    let commands = account.iter().flat_map(|pool| &pool.holdings).filter_map(|holding| holding.free_command.as_ref());
    let lines: String = commands.map(|command| format!("  {}\n", printable(command))).collect();
    match (lines.is_empty(), is_live) {
        (true, _) => lines,
        (false, true) => format!("To free what no process uses, and lose the data in it:\n{lines}"),
        // A name or an id may since have come to stand for something else.
        (false, false) => {
            "To free what no process uses, run `sudo cgperf hugepages --cgroups` on that host.\n".to_owned()
        }
    }
}
