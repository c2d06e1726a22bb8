//! Captured values: the page shows a sample, such as a job's id, and the real one is used in its place.
//!
//! Commands get the real value. Output is turned back into the page's terms before it is compared, but only
//! where the page shows the sample, since a real id of `2` must not be taken for every other 2.

use std::borrow::Cow;
use std::ops::Range;

use regex::Regex;

use crate::book::snippet::{Snippet, Step};
use crate::compare::pattern::{Pattern, Rules};
use crate::run::output::Output;

/// What the samples of one shell stand for.
#[derive(Default)]
pub(crate) struct Captures(Vec<Capture>);

struct Capture {
    sample: String,
    /// `None` if the run did not give one.
    real: Option<String>,
}

impl Captures {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Learns the values that a step's output gives. Without output, as after a skip, they become unknown.
    pub(crate) fn learn(&mut self, snippet: &Snippet, step: &Step, printed: &[String]) {
        for regex in &snippet.captures {
            let mut found = values(regex, printed).into_iter();
            for sample in values(regex, &step.expected) {
                // It goes into commands as it is, so it must mean nothing to the shell.
                let is_inert = |real: &&str| real.chars().all(|c| c.is_alphanumeric() || "_@%+=:,./-".contains(c));
                let real = found.next().filter(is_inert).map(String::from);
                self.0.retain(|capture| capture.sample != sample);
                self.0.push(Capture { sample: sample.to_owned(), real });
            }
        }
    }

    /// `text` with the real values. An error is a sample whose value is unknown.
    pub(crate) fn fill_in<'a>(&self, text: &'a str) -> Result<Cow<'a, str>, String> {
        let places = self.places(text, |capture| Some(&capture.sample));
        let mut filled = Cow::Borrowed(text);
        for (span, capture) in places.into_iter().rev() {
            filled.to_mut().replace_range(span, capture.real.as_ref().ok_or_else(|| capture.sample.clone())?);
        }
        Ok(filled)
    }

    /// Puts the samples into `output`.
    pub(crate) fn hide_in(&self, output: &mut Output, snippet: &Snippet, step: &Step) {
        if self.is_empty() {
            return;
        }
        let has_sample = |line: &&String| !self.places(line, |capture| Some(&capture.sample)).is_empty();
        let shown: Vec<&String> = step.expected.iter().filter(has_sample).collect();
        let failures = output.endings.iter_mut().flat_map(|ending| &mut ending.failures);
        let last_lines = failures.filter_map(|failure| failure.last_line.as_mut());
        for line in output.other_views.iter_mut().flatten().chain(&mut output.lines).chain(last_lines) {
            *line = self.as_shown(line, &shown, snippet);
        }
    }

    /// A line of output with samples in those places that make it one of `shown`, or else in the likely places.
    fn as_shown(&self, line: &str, shown: &[&String], snippet: &Snippet) -> String {
        const MOST_PLACES: usize = 8;
        const DISTINCTIVE_LENGTH: usize = 3;
        let places = self.places(line, |capture| capture.real.as_ref());
        let with_samples = |is_chosen: &dyn Fn(usize) -> bool| {
            let mut text = line.to_owned();
            for (_, (span, capture)) in places.iter().enumerate().rev().filter(|(index, _)| is_chosen(*index)) {
                text.replace_range(span.clone(), &capture.sample);
            }
            text
        };
        for choice in (1..1_usize << places.len().min(MOST_PLACES)).rev() {
            let text = with_samples(&|index| choice >> index.min(MOST_PLACES - 1) & 1 == 1);
            if let Some(found) = shown.iter().find_map(|shown| fit(shown, &text, &snippet.rules)) {
                return found;
            }
        }
        let captured: Vec<_> = snippet.captures.iter().flat_map(|regex| spans(regex, line)).collect();
        with_samples(&|index| places[index].0.len() >= DISTINCTIVE_LENGTH || captured.contains(&places[index].0))
    }

    /// Where one side of each capture stands in `text` as a whole word, from left to right.
    fn places(&self, text: &str, side: impl Fn(&Capture) -> Option<&String>) -> Vec<(Range<usize>, &Capture)> {
        let mut places = Vec::new();
        for capture in self.0.iter().rev() {
            for (at, word) in side(capture).into_iter().flat_map(|word| text.match_indices(word.as_str())) {
                let (before, after) = (&text[..at], &text[at + word.len()..]);
                if !before.ends_with(char::is_alphanumeric) && !after.starts_with(char::is_alphanumeric) {
                    places.push((at..at + word.len(), capture));
                }
            }
        }
        places.sort_by_key(|(span, _)| (span.start, std::cmp::Reverse(span.end)));
        places.dedup_by(|(later, _), (earlier, _)| later.start < earlier.end);
        places
    }
}

/// `actual` in a form that `shown` accepts, if it has one. A value of another length moves a table's padding.
fn fit(shown: &str, actual: &str, rules: &Rules) -> Option<String> {
    if Pattern::new(shown, rules).matches(actual) {
        return Some(actual.to_owned());
    }
    let mut words = actual.split_whitespace();
    let mut padded = String::new();
    for piece in shown.split_inclusive(' ') {
        let word = piece.trim_end_matches(' ');
        padded += if word.is_empty() { word } else { words.next()? };
        padded += &piece[word.len()..];
    }
    (words.next().is_none() && Pattern::new(shown, rules).matches(&padded)).then_some(padded)
}

/// What a rule captures in `lines`, in order.
pub(crate) fn values<'a>(regex: &Regex, lines: &'a [String]) -> Vec<&'a str> {
    lines.iter().flat_map(|line| spans(regex, line).into_iter().map(|span| &line[span])).collect()
}

/// The groups of each match, or the whole of it if the expression has none.
fn spans(regex: &Regex, line: &str) -> Vec<Range<usize>> {
    let first = usize::from(regex.captures_len() > 1);
    let groups =
        |found: regex::Captures<'_>| -> Vec<_> { found.iter().skip(first).flatten().map(|m| m.range()).collect() };
    regex.captures_iter(line).flat_map(groups).filter(|span| !span.is_empty()).collect()
}
