//! The pages of a short pool that a larger pool may be the wrong cure for: leftovers, and the program's own.

use super::Attempt;
use crate::hugepages::account::{HolderKind, Holding, touched_bytes};
use crate::hugepages::{Node, cgroups};
use crate::text::size;

pub(super) struct Held {
    /// Files and segments that no process is seen to use.
    leftovers: Vec<Holding>,
    own_bytes: u64,
    /// Otherwise `own_bytes` is a lower bound.
    is_own_exact: bool,
}

fn bytes(holding: &Holding) -> u64 {
    holding.used_bytes.saturating_add(holding.reserved_bytes.unwrap_or(0))
}

impl Held {
    pub(super) fn read(attempt: &Attempt<'_>) -> Self {
        let Attempt { host, program, .. } = attempt;
        let account = cgroups::read_account(host, attempt.hugepages).unwrap_or_default();
        let pool = account.into_iter().find(|pool| pool.size_bytes == attempt.page_size);
        let (leftovers, others): (Vec<Holding>, Vec<Holding>) = (pool.into_iter().flat_map(|pool| pool.holdings))
            .partition(|it| matches!(it.holder.kind, HolderKind::File | HolderKind::Segment));
        let own: Vec<&Holding> = others.iter().filter(|it| Some(&it.holder.name) == program.holder.as_ref()).collect();
        // Anyone may read what a process has touched, but that is of all page sizes together.
        let is_used = |pool: &&crate::hugepages::Pool| pool.free != Some(pool.total);
        let is_only_pool = attempt.hugepages.pools.iter().filter(is_used).all(|it| it.size_bytes == attempt.page_size);
        let touched = program.pid.filter(|_| is_only_pool).and_then(|pid| touched_bytes(host, pid));
        Self {
            own_bytes: own.iter().map(|it| bytes(it)).reduce(u64::saturating_add).or(touched).unwrap_or(0),
            is_own_exact: !own.is_empty() && own.iter().all(|it| !it.is_lower_bound && it.reserved_bytes.is_some()),
            leftovers,
        }
    }

    /// The bytes that a boot frees in the pool, and on the `bound` nodes. `None` if that is not certain.
    pub(super) fn freed_by_boot(&self, bound: &[&Node]) -> Option<(u64, u64)> {
        let (mut all, mut local) = (0, 0);
        for it in &self.leftovers {
            let is_placed = bound.is_empty() || it.nodes.values().sum::<u64>() == it.used_bytes;
            if it.free_command.is_none() || it.reserved_bytes.is_none() || !is_placed {
                return None;
            }
            all += bytes(it);
            local += bound.iter().filter_map(|node| it.nodes.get(&node.id)).sum::<u64>();
        }
        Some((all, local))
    }

    /// Whether the pages asked for may be the very ones that the program has.
    pub(super) fn may_cover(&self, wanted_bytes: u64) -> bool {
        self.own_bytes >= wanted_bytes || (self.own_bytes > 0 && !self.is_own_exact)
    }

    /// What to know before enlarging the pool.
    pub(super) fn remarks(&self, wanted_bytes: u64) -> Vec<String> {
        let mut remarks = Vec::new();
        if self.own_bytes > 0 {
            let own = format!("{}{}", if self.is_own_exact { "" } else { "at least " }, size(self.own_bytes));
            let more = size(wanted_bytes);
            remarks.push(format!("It already holds {own}. This answer is for {more} more, on top of that."));
        }
        if self.may_cover(wanted_bytes) {
            remarks
                .push("If it needs no more, change nothing. For a cure at boot, ask while it is stopped.".to_owned());
        }
        if !self.leftovers.is_empty() {
            let held = size(self.leftovers.iter().map(bytes).fold(0, u64::saturating_add));
            let is_certain = self.leftovers.iter().all(|it| it.free_command.is_some());
            let used = if is_certain { "uses" } else { "is seen to use" };
            remarks.push(format!(
                "Leftover files or segments that no process {used} hold {held}. First see `sudo cgperf hugepages --holders`."
            ));
        }
        remarks
    }
}
