//! `range NAME LOW..HIGH`: finds the numbers that a name stands for, and bounds them.

use std::fmt;
use std::ops::Range;

use crate::number::{self, quantity};

#[derive(Debug, Clone)]
pub(crate) struct Bound {
    pub line: usize,
    pub name: String,
    /// Both ends are included.
    pub low: f64,
    pub high: f64,
}

impl Bound {
    pub(crate) fn parse(directive: &str, line: usize) -> Result<Self, String> {
        let directive = directive.trim();
        let read = || {
            let rest = directive.strip_prefix("range")?.strip_prefix([' ', '\t'])?;
            let (name, limits) = rest.rsplit_once([' ', '\t'])?;
            let name = name.trim().trim_matches('"').to_owned();
            let (low, high) = limits
                .split_once("..")
                .filter(|_| !limits.contains("..."))?;
            let end = |text: &str, open| match text {
                "" => Some(open),
                _ => text.replace('_', "").parse().ok(),
            };
            let (low, high) = (end(low, f64::NEG_INFINITY)?, end(high, f64::INFINITY)?);
            let bounded = low <= high && (low.is_finite() || high.is_finite());
            (bounded && !name.is_empty()).then_some(Self {
                line,
                name,
                low,
                high,
            })
        };
        read().ok_or_else(|| format!("cannot read `{directive}`. Write `range NAME LOW..HIGH`"))
    }

    pub(crate) fn allows(&self, value: f64) -> bool {
        (self.low..=self.high).contains(&value)
    }

    /// Every number after the name, in the column under it, or else just before it.
    pub(crate) fn values(&self, lines: &[String]) -> Vec<f64> {
        let mut values = Vec::new();
        for (index, line) in lines.iter().enumerate() {
            for span in occurrences(line, &self.name) {
                match after(&line[span.end..]).or_else(|| before(&line[..span.start])) {
                    Some(value) => values.push(value),
                    None if line[span.end..]
                        .trim_start_matches('"')
                        .starts_with([':', '=']) => {}
                    None => {
                        let in_table = |row: &&String| {
                            !row.trim().is_empty() && occurrences(row, &self.name).next().is_none()
                        };
                        let rows = lines[index + 1..].iter().take_while(in_table);
                        values.extend(rows.filter_map(|row| cell(line, &span, row)));
                    }
                }
            }
        }
        values
    }
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let end = |value: f64| {
            if value.is_finite() {
                value.to_string()
            } else {
                String::new()
            }
        };
        write!(f, "{} {}..{}", self.name, end(self.low), end(self.high))
    }
}

/// Where `name` stands as a whole word.
fn occurrences<'a>(line: &'a str, name: &'a str) -> impl Iterator<Item = Range<usize>> + 'a {
    let joins = |c: char| c.is_alphanumeric() || c == '_' || c == '-';
    let spans = line.match_indices(name).map(|(at, _)| at..at + name.len());
    spans.filter(move |at| !line[..at.start].ends_with(joins) && !line[at.end..].starts_with(joins))
}

/// `NAME 1`, `NAME: 1`, `NAME=1`, `"NAME": 1`, or `NAME{labels} 1` as Prometheus has it.
fn after(rest: &str) -> Option<f64> {
    let labelled = rest
        .strip_prefix('{')
        .and_then(|rest| rest.rsplit_once('}'));
    let rest = labelled.map_or(rest, |(_, rest)| rest);
    number::split(rest.trim_start_matches([' ', '\t', ':', '=', '"'])).map(|(value, _)| value)
}

/// `1 NAME` or `1 unit NAME`, as `perf stat` has it.
fn before(start: &str) -> Option<f64> {
    let mut words = start.strip_suffix([' ', '\t'])?.split_whitespace().rev();
    let nearest = words.next()?;
    let is_unit = nearest.chars().all(char::is_alphabetic);
    quantity(if is_unit { words.next()? } else { nearest })
}

/// The number in `row` under the heading at `span` of `header`.
fn cell(header: &str, span: &Range<usize>, row: &str) -> Option<f64> {
    let (left, right) = (&header[..span.start], &header[span.end..]);
    for separator in [',', '\t', '|', '│'] {
        let beside = |text: &str| text.trim_matches([' ', '"']).is_empty();
        let mut neighbours = left
            .rsplit(separator)
            .take(1)
            .chain(right.split(separator).take(1));
        if header.contains(separator) && neighbours.all(beside) {
            let mut quoted = false;
            let mut cells = row.split(|c| {
                quoted ^= c == '"';
                c == separator && !quoted
            });
            return quantity(
                cells
                    .nth(left.matches(separator).count())?
                    .split_whitespace()
                    .next()?,
            );
        }
    }
    let start = left.chars().count();
    let end = start + header[span.clone()].chars().count();
    let words = words(row);
    let aligned = words
        .iter()
        .position(|(at, _)| at.start == start || at.end == end);
    let counted =
        (words.len() == header.split_whitespace().count()).then(|| left.split_whitespace().count());
    let overlapping = words
        .iter()
        .position(|(at, _)| at.start < end && start < at.end);
    let index = aligned.or(counted).or(overlapping)?;
    let (at, word) = words.get(index)?;
    quantity(word).or_else(|| {
        // The word may be the unit of a cell such as `2 MiB`.
        let (previous_at, previous) = &words[index.checked_sub(1)?];
        let is_unit = previous_at.end + 1 == at.start && word.starts_with(char::is_alphabetic);
        quantity(previous).filter(|_| is_unit)
    })
}

/// Each word with the columns that it takes up.
fn words(row: &str) -> Vec<(Range<usize>, &str)> {
    let mut next = 0;
    let placed = row.split(' ').map(|word| {
        let columns = next..next + word.chars().count();
        next = columns.end + 1;
        (columns, word)
    });
    placed.filter(|(_, word)| !word.is_empty()).collect()
}
