//! The account of each pool: who holds its used and its reserved pages, each page once.
//!
//! `scan` finds the holders, with `processes` and `mapped`. Where it is not allowed to, `charges` asks the hugetlb
//! controller instead. `holders` names them, `rows` groups them, and `balance` sets their shares against the kernel's
//! counters. The holdings and the remainder of a pool always add up to those counters.

mod balance;
mod charges;
mod holders;
mod mapped;
mod processes;
mod removal;
mod rows;
mod scan;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use self::balance::{Precision, Share, Totals, sum};
use self::holders::Names;
pub(crate) use self::holders::{Holder, HolderKind};
pub(super) use self::processes::touched_bytes;
use self::rows::Row;
use self::scan::Claim;
pub(super) use self::scan::Scan;
use super::Hugepages;
use super::cgroups::{CgroupUsage, UsageSource};
use super::mappings::Placement;
use crate::host::Host;

/// Where a capture keeps the account, since it has no processes, files or segments to make it from.
const SAVED: &str = "/hugepages.json";
/// How often the holders are looked for, while the pools change meanwhile.
const ATTEMPTS: usize = 3;

/// The account of one pool that is in use. All sizes are bytes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PoolAccount {
    pub size_bytes: u64,
    /// By the kernel's counters: all pages less the free ones.
    pub used_bytes: u64,
    /// By the kernel's counters: promised, and not yet touched.
    pub reserved_bytes: Option<u64>,
    pub source: UsageSource,
    /// Largest first.
    pub holdings: Vec<Holding>,
    pub unattributed: Remainder,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Holding {
    #[serde(flatten)]
    pub holder: Holder,
    /// One of its processes that has the pages.
    pub pid: Option<u32>,
    /// What the pages are in, such as a file. A name that ends in `*` stands for numbered files.
    pub backing: Option<String>,
    pub used_bytes: u64,
    /// It may use more, which is then among the unattributed pages.
    pub is_lower_bound: bool,
    /// `None` leaves its reservation among the unattributed pages.
    pub reserved_bytes: Option<u64>,
    /// The nodes of as many of its used pages as are known.
    pub nodes: Placement,
    /// For a file or segment that no process uses: the command that frees its pages.
    pub free_command: Option<String>,
}

/// What the holdings leave of the kernel's counters. A figure is `None` if they have more than the kernel counts.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Remainder {
    pub used_bytes: Option<u64>,
    pub reserved_bytes: Option<u64>,
    /// Each node's used pages that no holding is known to have there.
    pub nodes: Option<Placement>,
    /// Why. Empty if nothing is left.
    pub reasons: Vec<String>,
}

/// The holders that were found, and the counters that they must add up to.
pub(super) struct Evidence {
    pub scan: Scan,
    pools: BTreeMap<u64, Totals>,
    /// Whether the counters stood still during the scan.
    is_steady: bool,
}

/// The counters of the pools that are in use, by page size.
fn totals(hugepages: &Hugepages) -> BTreeMap<u64, Totals> {
    let totals = |pool: &super::Pool| {
        let used_of = |total: u64, free: Option<u64>| Some((total - free?) * pool.size_bytes);
        let used = used_of(pool.total, pool.free)?;
        let shares = hugepages.nodes.iter().filter_map(|node| Some((node.id, node.pool(pool.size_bytes)?)));
        let nodes: Option<Placement> =
            shares.map(|(id, share)| Some((id, used_of(share.total, share.free)?))).collect();
        let nodes = nodes.filter(|nodes| sum(nodes.values().copied()) == used);
        let nodes = nodes.map(|nodes| nodes.into_iter().filter(|&(_, bytes)| bytes > 0).collect());
        let reserved = pool.reserved.map(|pages| pages * pool.size_bytes);
        (used > 0 || reserved > Some(0)).then_some((pool.size_bytes, Totals { used, reserved, nodes }))
    };
    hugepages.pools.iter().filter_map(totals).collect()
}

impl Evidence {
    pub(super) fn gather(host: &Host, hugepages: &Hugepages) -> Self {
        let page_sizes: Vec<u64> = hugepages.pools.iter().map(|pool| pool.size_bytes).collect();
        let mut pools = totals(hugepages);
        let mut attempts = 1;
        loop {
            let scan = Scan::read(host, &pools, &page_sizes);
            let can_change = host.is_live() && !pools.is_empty();
            let later = can_change.then(|| host.hugepages_without_settings().ok()).flatten().as_ref().map(totals);
            match later.filter(|later| *later != pools) {
                Some(later) if attempts < ATTEMPTS => (pools, attempts) = (later, attempts + 1),
                later => return Self { scan, pools, is_steady: later.is_none() },
            }
        }
    }

    /// `usages` are those of every workload, and of every cgroup that has the hugetlb controller.
    pub(super) fn into_account(self, host: &Host, usages: &[CgroupUsage]) -> Vec<PoolAccount> {
        let account = saved(host).unwrap_or_else(|| {
            let host = &host.unjournaled();
            let mut names = Names::new(host, usages);
            self.pools.keys().map(|&page_size| self.pool_account(page_size, usages, &mut names)).collect()
        });
        if host.is_journaled() && !account.is_empty() {
            host.keep(SAVED, serde_json::to_string(&account).expect("an account is plain data") + "\n");
        }
        account
    }

    fn pool_account(&self, page_size: u64, usages: &[CgroupUsage], names: &mut Names<'_>) -> PoolAccount {
        let totals = &self.pools[&page_size];
        let claims: Vec<&Claim> = self.scan.claims.iter().filter(|claim| claim.page_size == page_size).collect();
        let mut shares: Vec<Share> = claims.iter().map(|claim| claim.share.clone()).collect();
        if self.is_steady {
            totals.settle_reservations(&mut shares, self.scan.gaps.is_empty());
        }
        let rows = rows::of_claims(&claims, shares, &self.scan.file_names, names);
        let seen = self.balance(page_size, totals, UsageSource::Process, rows);
        if self.scan.gaps.is_empty() {
            return seen;
        }
        // Nothing tells which cgroup a file is charged to, so mixing the two sources could count a page twice.
        let charged =
            self.balance(page_size, totals, UsageSource::Controller, rows::of_charges(page_size, usages, names));
        if !charged.holdings.is_empty() && charged.unexplained() < seen.unexplained() { charged } else { seen }
    }

    fn balance(&self, page_size: u64, totals: &Totals, source: UsageSource, rows: Vec<Row>) -> PoolAccount {
        let mut shares: Vec<Share> = rows.iter().map(|row| row.share.clone()).collect();
        if self.is_steady {
            // A row's reservation may be decided where those of its parts were not.
            totals.settle_reservations(&mut shares, self.scan.gaps.is_empty());
            totals.settle_nodes(&mut shares);
        }
        let unattributed = self.remainder(totals, source, &shares);
        let holding = |(Row { holder, pid, backing, free_command, .. }, share): (Row, Share)| Holding {
            holder,
            pid,
            backing,
            used_bytes: share.used,
            is_lower_bound: share.precision != Precision::Exact && unattributed.used_bytes != Some(0),
            reserved_bytes: share.reservation.known(),
            nodes: share.nodes,
            free_command,
        };
        let mut holdings: Vec<Holding> =
            rows.into_iter().zip(shares).filter(|(_, share)| !share.is_empty()).map(holding).collect();
        holdings.sort_by_key(|it| std::cmp::Reverse(it.used_bytes.saturating_add(it.reserved_bytes.unwrap_or(0))));
        let Totals { used, reserved, .. } = *totals;
        PoolAccount {
            size_bytes: page_size,
            used_bytes: used,
            reserved_bytes: reserved,
            source,
            holdings,
            unattributed,
        }
    }

    fn remainder(&self, totals: &Totals, source: UsageSource, shares: &[Share]) -> Remainder {
        let (used, reserved) = (totals.used_left(shares), totals.reserved_left(shares));
        let is_undecided = shares.iter().any(|share| share.reservation.known().is_none());
        let is_miscounted = used.is_none() || (reserved.is_none() && totals.reserved.is_some());
        let is_left = used > Some(0) || reserved > Some(0);
        let has_lower_bounds = used > Some(0) && shares.iter().any(|share| share.precision != Precision::Exact);
        let is_unexplained = (used > Some(0) && !has_lower_bounds) || (reserved > Some(0) && !is_undecided);
        let causes = [
            (!self.is_steady || is_miscounted, "the pool changed while it was read"),
            (has_lower_bounds, "some pages are in no page table that could be read, so a figure with ≥ may be higher"),
            (is_undecided, "the kernel gives only the sum of the reservations, which does not decide each holder's"),
            (
                totals.nodes.is_some()
                    && source == UsageSource::Process
                    && shares.iter().any(|share| share.unplaced() > 0),
                "the node of a page that no process maps cannot be seen, so JSON and CSV count such pages here, by node",
            ),
            (
                is_unexplained && self.is_steady && self.scan.gaps.is_empty(),
                "no process, file or segment here has them; they may be in a container's own mount or IPC namespace, or \
                 pinned by a device",
            ),
        ];
        let gaps = self.scan.gaps.iter().filter(|_| is_left).cloned();
        let reasons = gaps.chain(causes.into_iter().filter(|(applies, _)| *applies).map(|(_, why)| why.to_owned()));
        Remainder {
            used_bytes: used,
            reserved_bytes: reserved,
            nodes: totals.nodes_left(shares),
            reasons: reasons.collect(),
        }
    }
}

impl Holding {
    /// What its command would free.
    #[cfg(feature = "serve")]
    pub(crate) fn abandoned_bytes(&self) -> Option<u64> {
        self.free_command.as_ref().map(|_| self.used_bytes.saturating_add(self.reserved_bytes.unwrap_or(0)))
    }
}

impl PoolAccount {
    fn unexplained(&self) -> u64 {
        let Remainder { used_bytes, reserved_bytes, .. } = self.unattributed;
        used_bytes.unwrap_or(u64::MAX).saturating_add(reserved_bytes.or(self.reserved_bytes).unwrap_or(0))
    }
}

fn saved(host: &Host) -> Option<Vec<PoolAccount>> {
    let parse = |text: &str| serde_json::from_str(text).ok();
    (!host.is_live()).then(|| host.known(host.parse(SAVED, "the account that `cgperf capture` wrote", parse)))?
}
