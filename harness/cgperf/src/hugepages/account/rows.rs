//! Sums shares into the rows of an account: one for each holder and file, or for each holder that the controller names.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use super::balance::Share;
use super::holders::{Holder, Names};
use super::scan::{Backing, Claim};
use super::{charges, removal};
use crate::hugepages::cgroups::CgroupUsage;

/// A holding whose nodes are still to be settled.
pub(super) struct Row {
    pub holder: Holder,
    pub pid: Option<u32>,
    pub backing: Option<String>,
    pub free_command: Option<String>,
    pub share: Share,
}

/// `shares` are those of `claims`, with their reservations settled. Numbered files of one holder share a row.
pub(super) fn of_claims(
    claims: &[&Claim],
    shares: Vec<Share>,
    file_names: &BTreeSet<PathBuf>,
    names: &mut Names<'_>,
) -> Vec<Row> {
    let mut groups: BTreeMap<(Holder, String), (Vec<&Claim>, Share)> = BTreeMap::new();
    for (claim, share) in claims.iter().copied().zip(shares).filter(|(_, share)| !share.is_empty()) {
        let key = (names.of_claim(claim), claim.backing.name_and_stem().1);
        groups.entry(key).and_modify(|(_, sum)| sum.add(&share)).or_insert((Vec::new(), share)).0.push(claim);
    }
    let row = |((mut holder, stem), (claims, share)): ((Holder, String), (Vec<&Claim>, Share))| {
        let backings: BTreeSet<String> = claims.iter().map(|claim| claim.backing.name_and_stem().0).collect();
        let backing = if backings.len() == 1 { backings.into_iter().next() } else { Some(format!("{stem}*")) };
        let pid = claims.iter().filter_map(|claim| claim.pid).min();
        if pid.is_none() {
            holder.name = backing.clone().unwrap_or_default();
        }
        Row { holder, pid, backing, free_command: free_command(&claims, &stem, file_names), share }
    };
    groups.into_iter().map(row).collect()
}

pub(super) fn of_charges(page_size: u64, usages: &[CgroupUsage], names: &Names<'_>) -> Vec<Row> {
    let mut groups: BTreeMap<Holder, Share> = BTreeMap::new();
    for (cgroup, share) in charges::own_shares(usages, page_size) {
        groups.entry(names.of_cgroup(cgroup)).and_modify(|sum| sum.add(&share)).or_insert(share);
    }
    let row = |(holder, share)| Row { holder, pid: None, backing: None, free_command: None, share };
    groups.into_iter().filter(|(_, share)| !share.is_empty()).map(row).collect()
}

fn free_command(claims: &[&Claim], stem: &str, file_names: &BTreeSet<PathBuf>) -> Option<String> {
    let mut files = Vec::new();
    for claim in claims {
        match &claim.backing {
            Backing::Segment { id, .. } if claim.is_abandoned => return Some(format!("sudo ipcrm -m {id}")),
            Backing::File(file) if claim.is_abandoned => files.push(file),
            _ => return None,
        }
    }
    removal::command(&files, stem, file_names)
}
