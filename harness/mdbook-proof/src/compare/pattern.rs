//! Matches output against what a page shows: `...`, `[..]` and `vary`.

use crate::compare::number::{self, Comma};

pub(crate) const ANY_TEXT: &str = "[..]";

pub(crate) fn is_any_lines(line: &str) -> bool {
    line.trim() == "..."
}

pub(crate) fn matches(expected: &[String], actual: &[String], vary: bool) -> bool {
    let runs: Vec<&[String]> = expected.split(|line| is_any_lines(line)).collect();
    let fits = |run: &[String], at: usize| {
        let lines = actual.get(at..at + run.len());
        lines.is_some_and(|lines| run.iter().zip(lines).all(|(e, a)| line_matches(e, a, vary)))
    };
    let [first, middle @ .., last] = &runs[..] else {
        return expected.len() == actual.len() && fits(expected, 0);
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

/// Space at the end of a line never counts: editors remove it.
pub(crate) fn line_matches(expected: &str, actual: &str, vary: bool) -> bool {
    let (expected, actual) = (expected.trim_end(), actual.trim_end());
    let alike = |comma| glob(&shape(expected, comma), &shape(actual, comma));
    glob(expected, actual) || (vary && (alike(Comma::Groups) || alike(Comma::Separates)))
}

fn glob(pattern: &str, text: &str) -> bool {
    let Some((first, rest)) = pattern.split_once(ANY_TEXT) else {
        return pattern == text;
    };
    let (middle, last) = rest.rsplit_once(ANY_TEXT).unwrap_or(("", rest));
    let inside = text.strip_prefix(first).and_then(|text| text.strip_suffix(last));
    let after = |text, piece| str::split_once(text, piece).map(|(_, after)| after);
    inside.and_then(|text| middle.split(ANY_TEXT).try_fold(text, after)).is_some()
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
    use super::line_matches;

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
