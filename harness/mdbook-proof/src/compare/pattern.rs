//! One line of expected output, and the lines that it accepts.
//!
//! A line always accepts itself. Wildcards, placeholders and a block's [`Rules`] only add to that, and
//! each frees no more than its own stretch of the line. Space at the end of a line never counts,
//! because editors remove it.

use std::cell::OnceCell;
use std::ops::Range;

use regex::Regex;

use crate::compare::number::{self, Comma};

pub(crate) const ANY_TEXT: &str = "[..]";
pub(crate) const ANY_LINES: &str = "...";

/// What may differ between a block's output and a run's.
#[derive(Debug, Clone, Default)]
pub(crate) struct Rules {
    pub vary_numbers: bool,
    pub unordered: bool,
    /// No line has wildcards or placeholders.
    pub all_literal: bool,
    /// Lines that are plain output, whatever they look like.
    pub literal_lines: Vec<String>,
    /// Each placeholder, with its brackets, and what it stands for.
    pub placeholders: Vec<(String, Regex)>,
    /// Text on the page that one of these matches stands for any other text that it matches.
    pub varying: Vec<Regex>,
    /// The lines that one of these touches may be missing from the page, or from the run.
    pub optional: Vec<Regex>,
    /// A tab equals the spaces that a terminal shows for it.
    pub expand_tabs: bool,
}

impl Rules {
    pub(crate) fn is_literal(&self, line: &str) -> bool {
        self.all_literal || self.literal_lines.iter().any(|literal| literal == line.trim())
    }

    /// The indices of the lines that are not optional. An expression may span several lines.
    pub(crate) fn required_lines(&self, lines: &[String]) -> Vec<usize> {
        let (mut text, mut starts) = (String::new(), Vec::new());
        for line in lines {
            starts.push(text.len());
            text.extend([line.trim_end(), "\n"]);
        }
        let mut is_required = vec![true; lines.len()];
        let line_at = |offset: usize| starts.partition_point(|&start| start <= offset) - 1;
        for found in self.optional.iter().flat_map(|regex| regex.find_iter(&text)) {
            if found.start() < text.len() {
                let last = found.end().saturating_sub(1).max(found.start());
                is_required[line_at(found.start())..=line_at(last)].fill(false);
            }
        }
        (0..lines.len()).filter(|&index| is_required[index]).collect()
    }
}

/// A stretch of an expected line that need not be printed as it stands.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Gap<'a> {
    AnyText,
    Placeholder(&'a Regex),
    Varying(&'a Regex),
}

pub(crate) struct Pattern<'a> {
    text: &'a str,
    rules: &'a Rules,
    is_literal: bool,
    /// Compiled only for a line that needs one, and only when it is not matched word for word.
    regex: OnceCell<Option<Regex>>,
}

impl<'a> Pattern<'a> {
    pub(crate) fn new(text: &'a str, rules: &'a Rules) -> Self {
        Self { text: text.trim_end(), rules, is_literal: rules.is_literal(text), regex: OnceCell::new() }
    }

    pub(crate) fn text(&self) -> &'a str {
        self.text
    }

    pub(crate) fn is_any_lines(&self) -> bool {
        !self.is_literal && self.text.trim_start() == ANY_LINES
    }

    /// Whether a reader sees something here that no program printed.
    pub(crate) fn has_wildcard(&self) -> bool {
        self.is_any_lines() || self.gaps().iter().any(|(_, gap)| !matches!(gap, Gap::Varying(_)))
    }

    pub(crate) fn matches(&self, actual: &str) -> bool {
        let actual = actual.trim_end();
        let is_alike = |page: &str, actual: &str| page == actual || (!self.is_literal && glob(page, actual));
        if is_alike(self.text, actual) {
            return true;
        }
        if self.rules.expand_tabs && is_alike(&expand_tabs(self.text), &expand_tabs(actual)) {
            return true;
        }
        if self.rules.vary_numbers {
            for comma in [Comma::Groups, Comma::Separates] {
                if is_alike(&shape(self.text, comma), &shape(actual, comma)) {
                    return true;
                }
            }
        }
        self.regex.get_or_init(|| self.to_regex()).as_ref().is_some_and(|regex| regex.is_match(actual))
    }

    /// The gaps from left to right. Of two that overlap, the one that starts first wins.
    pub(crate) fn gaps(&self) -> Vec<(Range<usize>, Gap<'a>)> {
        let mut found = Vec::new();
        if !self.is_literal {
            let places = |mark| self.text.match_indices(mark).map(|(at, mark)| at..at + mark.len());
            found.extend(places(ANY_TEXT).map(|span| (span, Gap::AnyText)));
            for (mark, regex) in &self.rules.placeholders {
                found.extend(places(mark).map(|span| (span, Gap::Placeholder(regex))));
            }
        }
        for regex in &self.rules.varying {
            let spans = regex.find_iter(self.text).filter(|found| !found.is_empty());
            found.extend(spans.map(|found| (found.range(), Gap::Varying(regex))));
        }
        found.sort_by_key(|(span, _)| span.start);
        found.dedup_by(|(later, _), (earlier, _)| later.start < earlier.end);
        found
    }

    fn to_regex(&self) -> Option<Regex> {
        let gaps = self.gaps();
        if gaps.iter().all(|(_, gap)| matches!(gap, Gap::AnyText)) {
            return None;
        }
        let mut source = String::from(if self.rules.vary_numbers { r"^\s*" } else { "^" });
        let mut copied = 0;
        for (span, gap) in gaps {
            source += &self.fixed_text_to_regex(&self.text[copied..span.start]);
            source += &match gap {
                Gap::AnyText => ".*".into(),
                Gap::Placeholder(regex) | Gap::Varying(regex) => format!("(?:{regex})"),
            };
            copied = span.end;
        }
        source += &self.fixed_text_to_regex(&self.text[copied..]);
        Regex::new(&(source + "$")).ok()
    }

    fn fixed_text_to_regex(&self, text: &str) -> String {
        const NUMBER: &str = r"-?[0-9]+(?:,[0-9]{3})*(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?";
        if !self.rules.vary_numbers {
            return regex::escape(text);
        }
        let mut source = String::new();
        let mut rest = text;
        let mut in_word = false;
        while let Some(first) = rest.chars().next() {
            let number_length = if in_word { 0 } else { number::length(rest, Comma::Groups) };
            let (piece, after) = rest.split_at(number_length.max(first.len_utf8()));
            if number_length > 0 {
                source += NUMBER;
            } else if !first.is_whitespace() {
                source += &regex::escape(piece);
            } else if !source.ends_with(r"\s+") {
                source += r"\s+";
            }
            in_word = first.is_alphanumeric() || first == '_';
            rest = after;
        }
        source
    }
}

/// Whether `text` is `pattern` with some text in place of each `[..]`.
pub(crate) fn glob(pattern: &str, text: &str) -> bool {
    let Some((first, rest)) = pattern.split_once(ANY_TEXT) else {
        return pattern == text;
    };
    let (middle, last) = rest.rsplit_once(ANY_TEXT).unwrap_or(("", rest));
    let Some(mut inside) = text.strip_prefix(first).and_then(|text| text.strip_suffix(last)) else {
        return false;
    };
    for piece in middle.split(ANY_TEXT) {
        let Some((_, after)) = inside.split_once(piece) else { return false };
        inside = after;
    }
    true
}

pub(crate) fn expand_tabs(line: &str) -> String {
    const TAB_STOP: usize = 8;
    let mut expanded = Vec::new();
    for c in line.chars() {
        if c == '\t' {
            expanded.resize((expanded.len() + 1).next_multiple_of(TAB_STOP), ' ');
        } else {
            expanded.push(c);
        }
    }
    expanded.into_iter().collect()
}

/// A line without what `vary` lets differ. Each number becomes one mark, and space remains only
/// between words. Digits that continue a word, as in `node0`, belong to the word.
fn shape(line: &str, comma: Comma) -> String {
    const NUMBER: char = '\0';
    let in_word = |c: char| c.is_alphanumeric() || c == '_';
    let mut shape = String::new();
    let mut rest = line;
    let mut previous = ' ';
    while let Some(first) = rest.chars().next() {
        let is_hyphen = first == '-' && (in_word(previous) || "\0-]".contains(previous));
        let mut length = if is_hyphen { 0 } else { number::length(rest, comma) };
        if length > 0 {
            shape.push(NUMBER);
            previous = NUMBER;
        } else if in_word(first) {
            // A unit stops at the next digit, as in `1m30s`.
            let ends = |c: char| !in_word(c) || (previous == NUMBER && c.is_ascii_digit());
            length = rest.find(ends).unwrap_or(rest.len());
            if shape.ends_with(in_word) {
                shape.push(' ');
            }
            shape.push_str(&rest[..length]);
            previous = first;
        } else {
            length = first.len_utf8();
            shape.extend(Some(first).filter(|c| !c.is_whitespace()));
            previous = first;
        }
        rest = &rest[length..];
    }
    shape
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line_matches(page: &str, actual: &str, vary_numbers: bool) -> bool {
        Pattern::new(page, &Rules { vary_numbers, ..Rules::default() }).matches(actual)
    }

    #[test]
    fn vary_lets_numbers_and_padding_differ() {
        for (page, actual) in [
            ("/apptainer-4242.scope", "/apptainer-7.scope"),
            ("real 0m1.002s", "real\t12m0.5s"),
            ("2031-01-02T03:04:05.678Z", "2032-11-12T13:14:15Z"),
            ("a,100,200,1.5", "a,7,12345,2"),
            ("1,000 of [..] in 2 s", "  12 of any thing in 0.5 s"),
        ] {
            assert!(line_matches(page, actual, true), "{page}");
            assert!(!line_matches(page, actual, false), "{page}");
        }
    }

    #[test]
    fn vary_keeps_words_units_and_the_count_of_numbers() {
        for (page, actual) in
            [("node0", "node1"), ("2 MiB", "2 GiB"), ("1 2", "12"), ("a b", "ab"), ("1.5", "-"), ("1", "NaN")]
        {
            assert!(!line_matches(page, actual, true), "{page}");
        }
    }
}
