//! `range NAME LOW..HIGH`: finds the numbers that a name stands for, and bounds them.

use std::fmt;
use std::ops::Range;

use crate::compare::number::{self, quantity};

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
            let (low, high) = limits.split_once("..").filter(|_| !limits.contains("..."))?;
            let end = |text: &str, open| match text {
                "" => Some(open),
                _ => text.replace('_', "").parse().ok(),
            };
            let (low, high) = (end(low, f64::NEG_INFINITY)?, end(high, f64::INFINITY)?);
            let bounded = low <= high && (low.is_finite() || high.is_finite());
            (bounded && !name.is_empty()).then_some(Self { line, name, low, high })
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
                let (start, rest) = (&line[..span.start], &line[span.end..]);
                if rest.trim_start_matches('"').starts_with([':', '=']) {
                    values.extend(after(rest).or_else(|| before(start)));
                    continue;
                }
                let rows = lines[index + 1..]
                    .iter()
                    .take_while(|row| !row.trim().is_empty() && occurrences(row, &self.name).next().is_none());
                let column: Vec<_> = rows.filter_map(|row| cell(line, &span, row)).collect();
                // A neighbouring heading such as `2M` is not this name's value.
                let is_header = !column.is_empty() && !line.split_whitespace().any(is_bare_number);
                match after(rest).or_else(|| before(start)) {
                    Some(value) if !is_header => values.push(value),
                    _ => values.extend(column),
                }
            }
        }
        values
    }
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let end = |value: f64| {
            if value.is_finite() { value.to_string() } else { String::new() }
        };
        write!(f, "{} {}..{}", self.name, end(self.low), end(self.high))
    }
}

fn is_bare_number(word: &str) -> bool {
    number::split(word).is_some_and(|(_, unit)| unit.is_empty())
}

/// Where `name` stands as a whole word.
fn occurrences<'a>(line: &'a str, name: &'a str) -> impl Iterator<Item = Range<usize>> + 'a {
    let joins = |c: char| c.is_alphanumeric() || c == '_' || c == '-';
    let spans = line.match_indices(name).map(|(at, _)| at..at + name.len());
    spans.filter(move |at| !line[..at.start].ends_with(joins) && !line[at.end..].starts_with(joins))
}

/// `NAME 1`, `NAME: 1`, `NAME=1`, `"NAME": 1`, or `NAME{labels} 1` as Prometheus has it.
fn after(rest: &str) -> Option<f64> {
    let labelled = rest.strip_prefix('{').and_then(|rest| rest.rsplit_once('}'));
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
        let mut neighbours = left.rsplit(separator).take(1).chain(right.split(separator).take(1));
        if header.contains(separator) && neighbours.all(beside) {
            let mut quoted = false;
            let mut cells = row.split(|c| {
                quoted ^= c == '"';
                c == separator && !quoted
            });
            return quantity(cells.nth(left.matches(separator).count())?.split_whitespace().next()?);
        }
    }
    let start = left.chars().count();
    let end = start + header[span.clone()].chars().count();
    let words = words(row);
    let aligned = words.iter().position(|(at, _)| at.start == start || at.end == end);
    let counted = (words.len() == header.split_whitespace().count()).then(|| left.split_whitespace().count());
    let overlapping = words.iter().position(|(at, _)| at.start < end && start < at.end);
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

#[cfg(test)]
mod tests {
    use super::Bound;

    #[track_caller]
    fn finds(name: &str, output: &str, values: &[f64]) {
        let bound = Bound::parse(&format!("range {name} 0..1"), 1).unwrap();
        assert_eq!(bound.values(&output.lines().map(String::from).collect::<Vec<_>>()), values);
    }

    #[test]
    fn numbers_beside_a_label() {
        finds("cpi", "cpi: 1.5, cpi=-2 max_cpi=9 cpi-max 9", &[1.5, -2.0]);
        finds("cpi", "{\"n\":9,\"cpi\":1e-2}\n{\"n\":9,\"cpi\":null}\n9", &[0.01]);
        finds("total", "# TYPE total counter\ntotal{cpu=\"9\"} 12", &[12.0]);
        finds("cycles", "  1,234,567      cycles    # 9.1 GHz", &[1_234_567.0]);
        finds("task-clock", "  12.5 msec task-clock   /9  # 9 CPUs", &[12.5]);
        finds("\"insn per cycle\"", "  9  instructions  #  0.5  insn per cycle", &[0.5]);
    }

    #[test]
    fn a_scope_after_an_event_is_not_a_label() {
        finds("cycles", "  1,234  cycles:u\n  9  other", &[1234.0]);
    }

    #[test]
    fn numbers_in_a_column() {
        let table =
            "NAME    CPU TIME   CPI  RUN\nweb 1      2 min  1.25  50%\nidle           -     -   0%\n\n9 9 9 9 9";
        finds("CPI", table, &[1.25]);
        finds("RUN", table, &[50.0, 0.0]);
        finds("CPU TIME", table, &[2.0]);
        finds("B", "A B\n1000 2\nA B\n1 3", &[2.0, 3.0]);
        finds("cpi", "name,cpi,n\n\"a,b\",1.5,100\nc,,9", &[1.5]);
        finds("B", "| A | B |\n|---|---|\n| 9 | 2 MiB |", &[2.0]);
    }

    #[test]
    fn an_empty_cell_does_not_borrow_its_neighbour() {
        finds("B", "A    B    C\n9         9", &[]);
    }

    #[test]
    fn a_heading_beside_a_numeric_heading_is_still_a_column() {
        finds("FREE", "NODE  FREE  2M  1G\n   0     5   9   9", &[5.0]);
    }
}
