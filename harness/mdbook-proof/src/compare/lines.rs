//! Matches all the lines of one command's output, and finds the edit that would make them match.
//!
//! The edit is both the diff that a failure shows and the change that `update` makes.

use crate::compare::diff::{Edit, Expected, align};
use crate::compare::pattern::{Pattern, Rules};
use crate::compare::unordered;

impl Expected for Pattern<'_> {
    fn text(&self) -> &str {
        self.text()
    }

    fn is_wildcard(&self) -> bool {
        self.is_any_lines()
    }

    fn accepts(&self, actual: &str) -> bool {
        self.matches(actual)
    }
}

fn patterns<'a>(expected: &'a [String], rules: &'a Rules) -> Vec<Pattern<'a>> {
    expected.iter().map(|line| Pattern::new(line, rules)).collect()
}

pub(crate) fn edits(expected: &[String], actual: &[String], rules: &Rules) -> Vec<Edit> {
    let patterns = patterns(expected, rules);
    if rules.unordered { unordered::edits(&patterns, actual) } else { align(&patterns, actual) }
}

pub(crate) fn matches(expected: &[String], actual: &[String], rules: &Rules) -> bool {
    if rules.optional.is_empty() {
        return matches_all(expected, actual, rules);
    }
    let required = |lines: &[String]| Vec::from_iter(rules.required_lines(lines).iter().map(|&at| lines[at].clone()));
    matches_all(&required(expected), &required(actual), rules)
}

fn matches_all(expected: &[String], actual: &[String], rules: &Rules) -> bool {
    let patterns = patterns(expected, rules);
    if rules.unordered {
        return unordered::edits(&patterns, actual).iter().all(|edit| matches!(edit, Edit::Keep(_)));
    }
    let runs: Vec<&[Pattern<'_>]> = patterns.split(Pattern::is_any_lines).collect();
    let fits = |run: &[Pattern<'_>], at: usize| {
        let lines = actual.get(at..at + run.len());
        lines.is_some_and(|lines| run.iter().zip(lines).all(|(pattern, line)| pattern.matches(line)))
    };
    let [first, middle @ .., last] = &runs[..] else {
        return patterns.len() == actual.len() && fits(&patterns, 0);
    };
    // Each run has a fixed length, so its earliest place leaves the most room for the rest.
    let mut next = first.len();
    for run in middle {
        let Some(at) = (next..=actual.len()).find(|&at| fits(run, at)) else {
            return false;
        };
        next = at + run.len();
    }
    next + last.len() <= actual.len() && fits(first, 0) && fits(last, actual.len() - last.len())
}
