//! Finds the smallest edit that turns a sequence with wildcards into one that matches.
//!
//! It serves for the lines of a command's output, and for the words of one line. A wildcard is never
//! edited out, except past [`MAX_PAIRS`], where everything is replaced.

/// One step of an edit. The numbers are indices into the expected and the actual items.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Edit {
    Keep(usize),
    Remove(usize),
    Add(usize),
    Replace(usize, usize),
}

/// An expected line or word.
pub(crate) trait Expected {
    fn text(&self) -> &str;
    /// Whether it stands for any number of actual items.
    fn is_wildcard(&self) -> bool;
    fn accepts(&self, actual: &str) -> bool;
}

/// The cost of adding or removing an item. Replacing one costs less, so a line that changed beside
/// a `...` is corrected instead of vanishing into it.
const GAP: u32 = 16;
const MAX_PAIRS: usize = 1 << 20;

#[derive(Clone, Copy)]
enum Move {
    Keep,
    Replace,
    Remove,
    Add,
    /// The wildcard takes one more actual item.
    Absorb,
    LeaveWildcard,
}

pub(crate) fn align(expected: &[impl Expected], actual: &[impl AsRef<str>]) -> Vec<Edit> {
    let (rows, columns) = (expected.len(), actual.len());
    if rows * columns > MAX_PAIRS {
        return (0..rows).map(Edit::Remove).chain((0..columns).map(Edit::Add)).collect();
    }
    // best[e][a] is the cost and the first move of the cheapest way to turn expected[e..] into actual[a..].
    let mut best = vec![vec![(0, Move::Keep); columns + 1]; rows + 1];
    let mut moves = Vec::new();
    for e in (0..=rows).rev() {
        for a in (0..=columns).rev() {
            let cost = |e: usize, a: usize| best[e][a].0;
            match (expected.get(e), actual.get(a).map(AsRef::as_ref)) {
                (None, None) => continue,
                (None, Some(_)) => moves.push((cost(e, a + 1) + GAP, Move::Add)),
                (Some(old), new) if old.is_wildcard() => {
                    moves.push((cost(e + 1, a), Move::LeaveWildcard));
                    if new.is_some() {
                        moves.push((cost(e, a + 1), Move::Absorb));
                    }
                }
                (Some(_), None) => moves.push((cost(e + 1, a) + GAP, Move::Remove)),
                (Some(old), Some(new)) => {
                    if old.accepts(new) {
                        moves.push((cost(e + 1, a + 1), Move::Keep));
                    } else {
                        moves.push((cost(e + 1, a + 1) + replacement_cost(old.text(), new), Move::Replace));
                    }
                    moves.push((cost(e + 1, a) + GAP, Move::Remove));
                    moves.push((cost(e, a + 1) + GAP, Move::Add));
                }
            }
            best[e][a] = moves.drain(..).min_by_key(|(cost, _)| *cost).expect("each case has a move");
        }
    }
    let mut edits = Vec::new();
    let (mut e, mut a) = (0, 0);
    while e < rows || a < columns {
        let next = best[e][a].1;
        match next {
            Move::Keep | Move::LeaveWildcard => edits.push(Edit::Keep(e)),
            Move::Replace => edits.push(Edit::Replace(e, a)),
            Move::Remove => edits.push(Edit::Remove(e)),
            Move::Add => edits.push(Edit::Add(a)),
            Move::Absorb => {}
        }
        e += usize::from(!matches!(next, Move::Add | Move::Absorb));
        a += usize::from(!matches!(next, Move::Remove | Move::LeaveWildcard));
    }
    edits
}

/// Just under [`GAP`], less the more that the items' ends have in common.
fn replacement_cost(old: &str, new: &str) -> u32 {
    let same = |(old, new): &(u8, u8)| old == new;
    let start = old.bytes().zip(new.bytes()).take_while(same).count();
    let end = old.bytes().rev().zip(new.bytes().rev()).take_while(same).count();
    let longest = old.len().max(new.len()).max(1);
    GAP - 1 - (4 * (start + end).min(longest) / longest) as u32
}
