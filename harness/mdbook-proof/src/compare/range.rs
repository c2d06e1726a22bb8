//! `range NAME LOW..HIGH`: finds the values that a name stands for, and bounds them.
//!
//! A value stands after its name, before it, or in the column under it. What stands in such a place
//! and is no number is reported too, so that a `NaN` cannot slip past a range.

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
    /// Words that may stand in place of a number, such as `-`.
    pub alternatives: Vec<String>,
}

/// What was found in the places of a name's values.
#[derive(Debug, Default)]
pub(crate) struct Values {
    pub numbers: Vec<f64>,
    pub words: Vec<String>,
}

impl Bound {
    /// Reads `range NAME LOW..HIGH`, which `or WORD...` may follow.
    pub(crate) fn parse(directive: &str, line: usize) -> Option<Self> {
        let rest = directive.trim().strip_prefix("range")?.strip_prefix([' ', '\t'])?;
        if let Some(bound) = Self::parse_name_and_limits(rest, line) {
            return Some(bound);
        }
        let (rest, alternatives) = rest.rsplit_once(" or ")?;
        let alternatives = alternatives.split_whitespace().map(String::from).collect();
        Some(Self { alternatives, ..Self::parse_name_and_limits(rest.trim_end(), line)? })
    }

    fn parse_name_and_limits(text: &str, line: usize) -> Option<Self> {
        let (name, limits) = text.rsplit_once([' ', '\t'])?;
        let name = name.trim().trim_matches('"').to_owned();
        let (low, high) = limits.split_once("..")?;
        let end = |text: &str, open| if text.is_empty() { Some(open) } else { text.replace('_', "").parse().ok() };
        let (low, high) = (end(low, f64::NEG_INFINITY)?, end(high, f64::INFINITY)?);
        let is_valid = low <= high && (low.is_finite() || high.is_finite()) && !limits.contains("...");
        (is_valid && !name.is_empty()).then_some(Self { line, name, low, high, alternatives: Vec::new() })
    }

    pub(crate) fn allows(&self, value: f64) -> bool {
        (self.low..=self.high).contains(&value)
    }

    pub(crate) fn values(&self, lines: &[String]) -> Values {
        let mut values = Values::default();
        for (index, line) in lines.iter().enumerate() {
            for span in occurrences(line, &self.name) {
                self.add_values(line, &span, &lines[index + 1..], &mut values);
            }
        }
        values.words.retain(|word| !word.is_empty() && !self.alternatives.contains(word));
        values
    }

    /// Adds what the name at `span` of `line` stands for.
    fn add_values(&self, line: &str, span: &Range<usize>, below: &[String], values: &mut Values) {
        let (start, rest) = (&line[..span.start], &line[span.end..]);
        let beside = number_after(rest).or_else(|| number_before(start));
        let is_label = rest.trim_start_matches('"').starts_with([':', '=']);
        let rows = below
            .iter()
            .take_while(|row| !is_label && !row.trim().is_empty() && occurrences(row, &self.name).next().is_none());
        let cells: Vec<&str> = rows.filter(|row| !is_rule(row)).filter_map(|row| cell(line, span, row)).collect();
        let has_column = cells.iter().any(|cell| quantity(cell).is_some());
        // A neighbouring heading such as `2M` is not this name's value.
        let is_header = has_column && !line.split_whitespace().any(is_bare_number);
        if let Some(number) = beside
            && !is_header
        {
            values.numbers.push(number);
            values.words.extend(malformed_number(after_label(rest)).map(String::from));
            return;
        }
        for cell in cells {
            match quantity(cell) {
                Some(number) => values.numbers.push(number),
                None if has_column || is_failed_number(cell) => values.words.push(cell.to_owned()),
                None => {}
            }
        }
        let word_after = after_label(rest).split([' ', '\t', ',', '"', '}']).next().unwrap_or_default();
        let word_before = start.split_whitespace().next_back().unwrap_or_default();
        if let Some(perf_says) = ["<not counted>", "<not supported>"].into_iter().find(|text| start.contains(text)) {
            values.words.push(perf_says.to_owned());
        } else if is_label || rest.starts_with('{') || rest.starts_with(" = ") || (!has_column && is_gap(word_after)) {
            values.words.push(word_after.to_owned());
        } else if !has_column && is_failed_number(word_before) {
            values.words.push(word_before.to_owned());
        }
    }
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let end = |value: f64| if value.is_finite() { value.to_string() } else { String::new() };
        write!(f, "{} {}..{}", self.name, end(self.low), end(self.high))?;
        if !self.alternatives.is_empty() {
            write!(f, " or {}", self.alternatives.join(" "))?;
        }
        Ok(())
    }
}

/// `NaN` or an infinity, however it is spelt.
pub(crate) fn is_failed_number(word: &str) -> bool {
    let word = word.trim_matches(['"', '(', ')', '%']);
    word.trim_start_matches(['+', '-']) == "∞" || word.parse::<f64>().is_ok_and(|value| !value.is_finite())
}

/// A word that programs print where they have no number.
fn is_gap(word: &str) -> bool {
    is_failed_number(word) || ["n/a", "null", "none"].contains(&word.to_lowercase().as_str())
}

/// The first word of `text`, if it only starts as a number, as `1.2.3` and `1,5` do.
fn malformed_number(text: &str) -> Option<&str> {
    let (_, rest) = number::split(text)?;
    let goes_on = rest.strip_prefix(['.', ','])?.starts_with(|c: char| c.is_ascii_digit());
    text.split_whitespace().next().filter(|_| goes_on)
}

/// A line that a table draws under its headings.
fn is_rule(row: &str) -> bool {
    let is_drawn = |c: char| " -=+:|".contains(c) || ('\u{2500}'..='\u{257f}').contains(&c);
    row.chars().all(is_drawn) && row.trim() != "-"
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
fn number_after(rest: &str) -> Option<f64> {
    number::split(after_label(rest)).map(|(value, _)| value)
}

fn after_label(rest: &str) -> &str {
    let labelled = rest.strip_prefix('{').and_then(|rest| rest.rsplit_once('}'));
    let rest = labelled.map_or(rest, |(_, rest)| rest);
    let is_bar = |c: char| ('\u{2580}'..='\u{259f}').contains(&c);
    rest.trim_start_matches(|c| " \t:=\"".contains(c) || is_bar(c))
}

/// `1 NAME` or `1 unit NAME`, as `perf stat` has it.
fn number_before(start: &str) -> Option<f64> {
    let mut words = start.strip_suffix([' ', '\t'])?.split_whitespace().rev();
    let nearest = words.next()?;
    let is_unit = nearest.chars().all(char::is_alphabetic);
    quantity(if is_unit { words.next()? } else { nearest })
}

/// The word in `row` under the heading at `span` of `header`.
fn cell<'a>(header: &str, span: &Range<usize>, row: &'a str) -> Option<&'a str> {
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
            return cells.nth(left.matches(separator).count())?.split_whitespace().next();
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
    // The word may be the unit of a cell such as `2 MiB`.
    if let Some((previous_at, previous)) = words[..index].last()
        && previous_at.end + 1 == at.start
        && word.starts_with(char::is_alphabetic)
        && !is_failed_number(word)
        && quantity(previous).is_some()
    {
        return Some(previous);
    }
    Some(word)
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
        assert_eq!(bound.values(&output.lines().map(String::from).collect::<Vec<_>>()).numbers, values);
    }

    #[test]
    fn what_is_no_number_is_reported() {
        for (output, word) in [
            ("A N\n-----\n1 2\n3 NaN", "NaN"),
            ("A  N\nx  1\ny  -", "-"),
            ("a,N\nx,1\ny,error", "error"),
            ("N: 1\nN: -inf", "-inf"),
            ("{\"N\":null}", "null"),
            ("N{cpu=\"0\"} +Inf", "+Inf"),
            ("  <not counted>   N", "<not counted>"),
            ("nan N", "nan"),
            ("N = ?", "?"),
            ("N n/a", "n/a"),
            ("N: 1,5 ms", "1,5"),
        ] {
            let lines: Vec<_> = output.lines().map(String::from).collect();
            assert_eq!(Bound::parse("range N 0..9", 1).unwrap().values(&lines).words, [word], "{output}");
        }
    }

    #[test]
    fn numbers_beside_a_label() {
        finds("cpi", "cpi: 1.5, cpi=-2 max_cpi=9 cpi-max 9", &[1.5, -2.0]);
        finds("cpi", "{\"n\":9,\"cpi\":1e-2}\n{\"n\":9,\"cpi\":null}\n9", &[0.01]);
        finds("Memory", "Memory  ████░  80%", &[80.0]);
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
