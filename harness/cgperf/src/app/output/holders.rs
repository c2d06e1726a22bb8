//! The account of the pools, as a table and as CSV.

use super::table::{Table, csv_line};
use crate::hugepages::Hugepages;
use crate::hugepages::account::{HolderKind, Holding, PoolAccount, Remainder};
use crate::hugepages::cgroups::UsageSource;
use crate::hugepages::mappings::Placement;
use crate::text::{UNKNOWN, or_empty, or_unknown, printable, size};

pub(super) fn table(hugepages: &Hugepages, account: &[PoolAccount], is_live: bool) -> String {
    let mut table = Table::new(["HOLDER", "USER", ">PAGE", ">USED", ">UNTOUCHED", "NODES", "IN"]);
    let mut notes = Vec::new();
    for pool in account {
        let page = size(pool.size_bytes);
        for holding in &pool.holdings {
            table.push([
                title(holding),
                or_unknown(holding.holder.user.clone(), |user| user),
                page.clone(),
                format!("{}{}", if holding.is_lower_bound { "≥" } else { "" }, size(holding.used_bytes)),
                or_unknown(holding.reserved_bytes, size),
                or_unknown(nodes(&holding.nodes, unplaced(holding), size), |nodes| nodes),
                or_unknown(holding.backing.clone(), |backing| backing),
            ]);
        }
        let Remainder { used_bytes, reserved_bytes, nodes: placement, reasons } = &pool.unattributed;
        let [used, reserved] = [used_bytes, reserved_bytes].map(|bytes| or_unknown(*bytes, size));
        let placement = or_unknown(placement.as_ref().zip(*used_bytes).and_then(remainder_nodes), |nodes| nodes);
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

fn unplaced(holding: &Holding) -> u64 {
    holding.nodes.values().fold(holding.used_bytes, |rest, &bytes| rest.saturating_sub(bytes))
}

/// `N?` stands for the pages whose node is not known. `None` if there are no pages.
fn nodes(placement: &Placement, unplaced: u64, show: fn(u64) -> String) -> Option<String> {
    let known = placement.iter().map(|(node, &bytes)| format!("N{node}={}", show(bytes)));
    let parts: Vec<String> = known.chain((unplaced > 0).then(|| format!("N?={}", show(unplaced)))).collect();
    (!parts.is_empty()).then(|| parts.join(" "))
}

/// The remainder's nodes also count the `N?` pages of other rows, and then do not tell where its own pages are.
fn remainder_nodes((placement, used_bytes): (&Placement, u64)) -> Option<String> {
    match placement.values().sum::<u64>() == used_bytes {
        true => nodes(placement, 0, size),
        false => nodes(&Placement::new(), used_bytes, size),
    }
}

fn removals(account: &[PoolAccount], is_live: bool) -> String {
    let commands = account.iter().flat_map(|pool| &pool.holdings).filter_map(|holding| holding.free_command.as_ref());
    let lines: String = commands.map(|command| format!("  {}\n", printable(command))).collect();
    match (lines.is_empty(), is_live) {
        (true, _) => lines,
        (false, true) => format!("To free what no process uses, and lose the data in it:\n{lines}"),
        // A name or an id may since have come to stand for something else.
        (false, false) => {
            "To free what no process uses, run `sudo cgperf hugepages --holders` on that host.\n".to_owned()
        }
    }
}

/// Each pool's holdings and then its remainder, so that its rows add up to the kernel's counters.
pub(super) fn csv(account: &[PoolAccount]) -> String {
    let figures = ["used_bytes", "reserved_bytes", "nodes", "is_lower_bound", "free_command", "reasons"];
    let mut csv = csv_line(["size_bytes", "kind", "name", "user", "pid", "backing"].into_iter().chain(figures));
    let in_bytes = |placement, unplaced| or_empty(nodes(placement, unplaced, |bytes| bytes.to_string()));
    for pool in account {
        for holding in &pool.holdings {
            csv += &csv_line([
                pool.size_bytes.to_string(),
                <&str>::from(holding.holder.kind).to_owned(),
                holding.holder.name.clone(),
                or_empty(holding.holder.user.as_ref()),
                or_empty(holding.pid),
                or_empty(holding.backing.as_ref()),
                holding.used_bytes.to_string(),
                or_empty(holding.reserved_bytes),
                in_bytes(&holding.nodes, unplaced(holding)),
                holding.is_lower_bound.to_string(),
                or_empty(holding.free_command.as_ref()),
                String::new(),
            ]);
        }
        let Remainder { used_bytes, reserved_bytes, nodes, reasons } = &pool.unattributed;
        let mut row: [String; 12] = Default::default();
        [row[0], row[1]] = [pool.size_bytes.to_string(), "unattributed".to_owned()];
        [row[6], row[7]] = [*used_bytes, *reserved_bytes].map(or_empty);
        [row[8], row[11]] = [or_empty(nodes.as_ref().map(|nodes| in_bytes(nodes, 0))), reasons.join(". ")];
        csv += &csv_line(row);
    }
    csv
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_remainder_shows_its_nodes_only_if_they_add_up() {
        let placement = Placement::from([(0, 20 << 20), (1, 26 << 20)]);
        let shown = |mebibytes: u64| remainder_nodes((&placement, mebibytes << 20));
        assert_eq!([shown(46), shown(16), shown(0)], [Some("N0=20Mi N1=26Mi".into()), Some("N?=16Mi".into()), None]);
    }
}
