//! Sets what was seen against the kernel's counters. It is pure, and all sizes are bytes.
//!
//! The kernel shows a pool's reservations only as a sum, and a page's node only while a process maps it. So a figure
//! that was not seen is filled in where the counters leave one possibility, and otherwise stays in the remainder.

use crate::hugepages::mappings::Placement;

/// How well a count of used pages is known, best first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Precision {
    Exact,
    /// It has the pages that could be told apart in processes' page tables. There may be more.
    MappedOnly,
    /// The count was given up.
    Partial,
}

/// Pages that are reserved and not yet touched.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Reservation {
    /// What the mapping reserved, less what it has touched. Only a program that gives pages back has less.
    Expected(u64),
    /// It has reserved this much, a part of it, or nothing.
    AtMost(u64),
}

impl Reservation {
    pub(super) fn most(self) -> u64 {
        let (Self::Expected(bytes) | Self::AtMost(bytes)) = self;
        bytes
    }

    pub(super) fn known(self) -> Option<u64> {
        match self {
            Self::Expected(bytes) | Self::AtMost(bytes @ 0) => Some(bytes),
            Self::AtMost(_) => None,
        }
    }
}

/// One holder's part of a pool.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Share {
    pub used: u64,
    pub precision: Precision,
    pub reservation: Reservation,
    /// The nodes of as many used pages as are known.
    pub nodes: Placement,
}

impl Share {
    pub(super) fn add(&mut self, other: &Self) {
        self.used = self.used.saturating_add(other.used);
        self.precision = self.precision.max(other.precision);
        let most = self.reservation.most().saturating_add(other.reservation.most());
        let are_known = self.reservation.known().and(other.reservation.known()).is_some();
        self.reservation = if are_known { Reservation::Expected(most) } else { Reservation::AtMost(most) };
        add_placement(&mut self.nodes, &other.nodes);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.used == 0 && self.reservation.most() == 0 && self.precision != Precision::Partial
    }

    pub(super) fn unplaced(&self) -> u64 {
        self.used.saturating_sub(sum(self.nodes.values().copied()))
    }
}

/// The kernel's counters of one pool.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Totals {
    pub used: u64,
    pub reserved: Option<u64>,
    /// Used pages, on the nodes that have any. `None` if the nodes' counters are missing, or do not add up.
    pub nodes: Option<Placement>,
}

pub(super) fn sum(figures: impl IntoIterator<Item = u64>) -> u64 {
    figures.into_iter().fold(0, u64::saturating_add)
}

pub(super) fn add_placement(sum: &mut Placement, more: &Placement) {
    for (&node, &bytes) in more.iter().filter(|(_, bytes)| **bytes > 0) {
        let on_node = sum.entry(node).or_default();
        *on_node = on_node.saturating_add(bytes);
    }
}

impl Totals {
    /// The used pages that no share has. `None` if the shares have more than the pool.
    pub(super) fn used_left(&self, shares: &[Share]) -> Option<u64> {
        self.used.checked_sub(sum(shares.iter().map(|share| share.used)))
    }

    pub(super) fn reserved_left(&self, shares: &[Share]) -> Option<u64> {
        self.reserved?.checked_sub(sum(shares.iter().filter_map(|share| share.reservation.known())))
    }

    /// Each node's used pages that no share is known to have there.
    pub(super) fn nodes_left(&self, shares: &[Share]) -> Option<Placement> {
        let mut left = self.nodes.clone()?;
        for (node, &bytes) in shares.iter().flat_map(|share| &share.nodes) {
            let on_node = left.get_mut(node)?;
            *on_node = on_node.checked_sub(bytes)?;
        }
        left.retain(|_, bytes| *bytes > 0);
        Some(left)
    }

    /// Decides the reservations that the pool's total decides. `has_every_holder` says that none can be hidden.
    pub(super) fn settle_reservations(&self, shares: &mut [Share], has_every_holder: bool) {
        if self.reserved.is_some() && self.reserved_left(shares).is_none() {
            shares.iter_mut().for_each(|share| share.reservation = Reservation::AtMost(share.reservation.most()));
        }
        let Some(left) = self.reserved_left(shares) else { return };
        let mut open: Vec<&mut Share> = shares.iter_mut().filter(|share| share.reservation.known().is_none()).collect();
        let most = sum(open.iter().map(|share| share.reservation.most()));
        match &mut open[..] {
            open if left == 0 => open.iter_mut().for_each(|share| share.reservation = Reservation::Expected(0)),
            open if left == most => {
                open.iter_mut().for_each(|share| share.reservation = Reservation::Expected(share.reservation.most()));
            }
            [only] if has_every_holder && left < most => only.reservation = Reservation::Expected(left),
            _ => {}
        }
    }

    /// Places the pages that can be in only one place.
    pub(super) fn settle_nodes(&self, shares: &mut [Share]) {
        let Some(left) = self.nodes_left(shares).filter(|_| self.used_left(shares).is_some()) else { return };
        for share in shares {
            let certain = part_of(&left, share.unplaced());
            add_placement(&mut share.nodes, &certain);
        }
    }
}

/// What is certain about where `bytes` of the pages in `whole` are: a node has those that the other nodes cannot have.
pub(super) fn part_of(whole: &Placement, bytes: u64) -> Placement {
    let others = sum(whole.values().copied()).saturating_sub(bytes);
    whole.iter().map(|(&node, on_node)| (node, on_node.saturating_sub(others))).filter(|&(_, it)| it > 0).collect()
}

#[cfg(test)]
mod tests {
    use super::Reservation::{AtMost, Expected};
    use super::*;

    fn share(used: u64, reservation: Reservation, nodes: &[(u32, u64)]) -> Share {
        Share { used, precision: Precision::Exact, reservation, nodes: nodes.iter().copied().collect() }
    }

    fn settled(reserved: u64, reservations: &[Reservation], has_every_holder: bool) -> (Vec<Option<u64>>, u64) {
        let totals = Totals { used: 0, reserved: Some(reserved), nodes: None };
        let mut shares: Vec<Share> = reservations.iter().map(|&reservation| share(0, reservation, &[])).collect();
        totals.settle_reservations(&mut shares, has_every_holder);
        (shares.iter().map(|share| share.reservation.known()).collect(), totals.reserved_left(&shares).unwrap())
    }

    #[test]
    fn a_reservation_is_given_only_where_the_total_decides_it() {
        let seen = [Expected(4), AtMost(6), AtMost(2)];
        assert_eq!(settled(12, &seen, true), (vec![Some(4), Some(6), Some(2)], 0));
        assert_eq!(settled(4, &seen, true), (vec![Some(4), Some(0), Some(0)], 0));
        assert_eq!(settled(6, &seen, true), (vec![Some(4), None, None], 2));
        assert_eq!(settled(7, &seen[..2], true), (vec![Some(4), Some(3)], 0));
        assert_eq!(settled(7, &seen[..2], false), (vec![Some(4), None], 3));
        assert_eq!(settled(20, &seen[..2], true), (vec![Some(4), None], 16));
    }

    #[test]
    fn expectations_that_the_kernel_refutes_are_dropped() {
        assert_eq!(settled(5, &[Expected(4), Expected(4)], true), (vec![None, None], 5));
        assert_eq!(settled(3, &[Expected(4), Expected(0)], true), (vec![Some(3), Some(0)], 0));
    }

    #[test]
    fn pages_are_placed_only_where_nothing_else_is_possible() {
        let totals = Totals { used: 10, reserved: None, nodes: Some([(0, 4), (1, 6)].into()) };
        let placed = |seen: &[(u64, &[(u32, u64)])]| {
            let mut shares: Vec<Share> = seen.iter().map(|(used, nodes)| share(*used, Expected(0), nodes)).collect();
            totals.settle_nodes(&mut shares);
            (Vec::from_iter(shares.iter().map(Share::unplaced)), Vec::from_iter(totals.nodes_left(&shares).unwrap()))
        };
        assert_eq!(placed(&[(4, &[(0, 4)]), (2, &[]), (3, &[])]), (vec![0, 0, 0], vec![(1, 1)]));
        assert_eq!(placed(&[(2, &[(0, 2)]), (8, &[])]), (vec![0, 0], vec![]));
        assert_eq!(placed(&[(2, &[(0, 2)]), (7, &[])]), (vec![0, 1], vec![(0, 1), (1, 1)]));
        assert_eq!(placed(&[(4, &[]), (6, &[])]), (vec![4, 4], vec![(0, 4), (1, 4)]));
    }

    #[test]
    fn shares_beyond_the_pool_leave_no_remainder() {
        let totals = Totals { used: 4, reserved: Some(0), nodes: Some([(0, 4)].into()) };
        let shares = [share(6, Expected(0), &[(1, 6)])];
        assert_eq!((totals.used_left(&shares), totals.nodes_left(&shares)), (None, None));
    }
}
