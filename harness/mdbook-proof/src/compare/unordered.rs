//! Matches lines in any order.
//!
//! Each expected line must get an actual line of its own. With wildcards, the first that fits may be
//! one that another line needs, so this is a maximum bipartite matching, found by augmenting paths.

use std::collections::{HashMap, VecDeque};

use crate::compare::diff::Edit;
use crate::compare::pattern::Pattern;

/// Keeps the page's order. New lines replace those that found no partner, or else go at the end.
pub(crate) fn edits(expected: &[Pattern<'_>], actual: &[String]) -> Vec<Edit> {
    let mut pairs = Pairs { of_expected: vec![None; expected.len()], of_actual: vec![None; actual.len()] };
    let wanted = || expected.iter().enumerate().filter(|(_, pattern)| !pattern.is_any_lines());
    // Equal lines are paired first, which leaves little for the slow search.
    let mut by_text: HashMap<&str, Vec<usize>> = HashMap::new();
    for (a, line) in actual.iter().enumerate() {
        by_text.entry(line).or_default().push(a);
    }
    for (e, pattern) in wanted() {
        if let Some(a) = by_text.get_mut(pattern.text()).and_then(Vec::pop) {
            pairs.join(e, a);
        }
    }
    for (e, _) in wanted() {
        if pairs.of_expected[e].is_none() {
            pairs.augment(e, expected, actual);
        }
    }

    let mut unpaired: Vec<usize> = (0..actual.len()).filter(|&a| pairs.of_actual[a].is_none()).collect();
    let mut edits = Vec::new();
    for (e, pattern) in expected.iter().enumerate() {
        if pattern.is_any_lines() || pairs.of_expected[e].is_some() {
            edits.push(Edit::Keep(e));
            continue;
        }
        let distance = |at: &usize| strsim::levenshtein(start_of(pattern.text()), start_of(&actual[unpaired[*at]]));
        match (0..unpaired.len().min(100)).min_by_key(distance) {
            Some(closest) => edits.push(Edit::Replace(e, unpaired.remove(closest))),
            None => edits.push(Edit::Remove(e)),
        }
    }
    if !expected.iter().any(Pattern::is_any_lines) {
        edits.extend(unpaired.into_iter().map(Edit::Add));
    }
    edits
}

/// Enough of a line to tell which others are like it.
fn start_of(line: &str) -> &str {
    &line[..line.floor_char_boundary(80)]
}

struct Pairs {
    of_expected: Vec<Option<usize>>,
    of_actual: Vec<Option<usize>>,
}

impl Pairs {
    fn join(&mut self, e: usize, a: usize) {
        self.of_expected[e] = Some(a);
        self.of_actual[a] = Some(e);
    }

    /// Finds a partner for `start`, if other lines can make room by changing theirs.
    fn augment(&mut self, start: usize, expected: &[Pattern<'_>], actual: &[String]) {
        let mut reached_from = vec![None; actual.len()];
        let mut queue = VecDeque::from([start]);
        while let Some(e) = queue.pop_front() {
            for (a, line) in actual.iter().enumerate() {
                if reached_from[a].is_some() || !expected[e].matches(line) {
                    continue;
                }
                reached_from[a] = Some(e);
                if let Some(holder) = self.of_actual[a] {
                    queue.push_back(holder);
                    continue;
                }
                let mut freed = Some(a);
                while let Some(a) = freed {
                    let taker = reached_from[a].expect("it is on the path");
                    freed = self.of_expected[taker];
                    self.join(taker, a);
                }
                return;
            }
        }
    }
}
