//! Finds the smallest edit that makes expected output match. It is both the diff that a failure
//! shows and the change that `update` makes, so lines that still match keep their wildcards.

use crate::compare::pattern::{is_any_lines, line_matches};

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Edit {
    /// The expected line at this index stays.
    Keep(usize),
    Remove(usize),
    Add(String),
}

/// Adding or removing a line. Replacing one costs less, so a line that changed beside a `...`
/// is corrected instead of vanishing into it.
const GAP: u32 = 16;
/// Above this many pairs of lines, everything is replaced.
const MAX_PAIRS: usize = 1 << 20;

#[derive(Clone, Copy)]
enum Move {
    Keep,
    Replace,
    Remove,
    Add,
    Absorb,
    LeaveWildcard,
}

pub(crate) fn align(expected: &[String], actual: &[String], vary: bool) -> Vec<Edit> {
    let (rows, columns) = (expected.len(), actual.len());
    if rows * columns > MAX_PAIRS {
        return (0..rows).map(Edit::Remove).chain(actual.iter().cloned().map(Edit::Add)).collect();
    }
    // best[e][a] is the cheapest way to turn expected[e..] into actual[a..].
    let mut best = vec![vec![(0, Move::Keep); columns + 1]; rows + 1];
    for e in (0..=rows).rev() {
        for a in (0..=columns).rev() {
            let cost = |e: usize, a: usize| best[e][a].0;
            let moves = match (expected.get(e), actual.get(a)) {
                (None, None) => continue,
                (Some(line), more) if is_any_lines(line) => {
                    [Some((cost(e + 1, a), Move::LeaveWildcard)), more.map(|_| (cost(e, a + 1), Move::Absorb)), None]
                }
                (old, new) => [
                    old.zip(new).map(|(old, new)| match line_matches(old, new, vary) {
                        true => (cost(e + 1, a + 1), Move::Keep),
                        false => (cost(e + 1, a + 1) + replacement_cost(old, new), Move::Replace),
                    }),
                    old.map(|_| (cost(e + 1, a) + GAP, Move::Remove)),
                    new.map(|_| (cost(e, a + 1) + GAP, Move::Add)),
                ],
            };
            if let Some(cheapest) = moves.into_iter().flatten().min_by_key(|(cost, _)| *cost) {
                best[e][a] = cheapest;
            }
        }
    }
    let mut edits = Vec::new();
    let (mut e, mut a) = (0, 0);
    while e < rows || a < columns {
        let next = best[e][a].1;
        match next {
            Move::Keep | Move::LeaveWildcard => edits.push(Edit::Keep(e)),
            Move::Replace => edits.extend([Edit::Remove(e), Edit::Add(actual[a].clone())]),
            Move::Remove => edits.push(Edit::Remove(e)),
            Move::Add => edits.push(Edit::Add(actual[a].clone())),
            Move::Absorb => {}
        }
        e += usize::from(!matches!(next, Move::Add | Move::Absorb));
        a += usize::from(!matches!(next, Move::Remove | Move::LeaveWildcard));
    }
    for changed in edits.split_mut(|edit| matches!(edit, Edit::Keep(_))) {
        changed.sort_by_key(|edit| matches!(edit, Edit::Add(_)));
    }
    edits
}

/// Just under [`GAP`], less the more that the lines' ends have in common.
fn replacement_cost(old: &str, new: &str) -> u32 {
    let same = |(old, new): &(u8, u8)| old == new;
    let start = old.bytes().zip(new.bytes()).take_while(same).count();
    let end = old.bytes().rev().zip(new.bytes().rev()).take_while(same).count();
    let longest = old.len().max(new.len()).max(1);
    GAP - 1 - (4 * (start + end).min(longest) / longest) as u32
}
