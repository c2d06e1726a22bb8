//! Proves that a check can fail: spoils a passing snippet in one way at a time, and compares each
//! version with the output that was recorded.

use crate::book::snippet::Snippet;
use crate::compare::pattern::{ANY_TEXT, is_any_lines};
use crate::run::faults::find_faults;
use crate::run::shell::Output;

/// A false claim at one line of a page.
pub(crate) struct Alteration {
    pub line: usize,
    pub what: &'static str,
    pub caught: bool,
}

pub(crate) fn try_alterations(snippet: &Snippet, outputs: &[Output]) -> Vec<Alteration> {
    let mut alterations = Vec::new();
    let mut attempt = |line, what, spoil: &dyn Fn(&mut Snippet)| {
        let mut altered = snippet.clone();
        spoil(&mut altered);
        alterations.push(Alteration { line, what, caught: !find_faults(&altered, outputs).is_empty() });
    };
    attempt(snippet.line, "another exit status", &|s| s.attributes.exit ^= 1);
    for (at, step) in snippet.steps.iter().enumerate() {
        attempt(step.line, "an added line", &|s| s.steps[at].expected.push("never printed".into()));
        // Beside a `...`, a page may leave out any line and still be true.
        let is_whole = !step.expected.iter().any(|line| is_any_lines(line));
        for (index, text) in step.expected.iter().enumerate() {
            let line = step.output_line() + index;
            if is_whole {
                attempt(line, "a removed line", &|s| drop(s.steps[at].expected.remove(index)));
            }
            let mut change = |what, new: Option<String>| {
                if let Some(new) = new.filter(|_| !is_any_lines(text)) {
                    attempt(line, what, &|s| s.steps[at].expected[index].clone_from(&new));
                }
            };
            change("a changed word", Some(replace_last(text, char::is_alphabetic, "ẞ").unwrap_or(format!("{text}ẞ"))));
            if !snippet.attributes.vary {
                // A neighbouring value might be on another line that a wildcard can reach.
                let near = is_whole && !text.contains(ANY_TEXT);
                let digit = text.chars().rfind(char::is_ascii_digit);
                let other = if !near {
                    "90817263"
                } else if digit == Some('1') {
                    "2"
                } else {
                    "1"
                };
                change("a changed number", replace_last(text, |c| c.is_ascii_digit(), other));
            }
        }
    }
    for (at, bound) in snippet.bounds.iter().enumerate() {
        attempt(bound.line, "a range of another name", &|s| s.bounds[at].name.push('ẞ'));
        let values = outputs.iter().flat_map(|output| bound.values(&output.lines));
        let above_least = values.fold(f64::INFINITY, f64::min).next_up();
        attempt(bound.line, "a range that just misses a value", &|s| {
            s.bounds[at].low = above_least;
            // With no numbers on the page, only the run's own can be out of range.
            s.steps.iter_mut().for_each(|step| step.expected = vec!["...".into()]);
        });
    }
    alterations
}

fn replace_last(text: &str, wanted: fn(char) -> bool, with: &str) -> Option<String> {
    let (before, after) = text.rsplit_once(wanted)?;
    Some([before, with, after].concat())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run::shell::End;

    /// How many alterations were tried, and how many were missed.
    fn score(shown: &str, printed: &str) -> (usize, usize) {
        let page = format!("```console\n$ x\n{shown}\n```");
        let snippets = crate::book::page::parse("".as_ref(), &page).unwrap();
        let output = Output { lines: crate::run::shell::lines(printed.as_bytes()), end: End::Status(0) };
        let tried = try_alterations(&snippets[0], &[output]);
        (tried.len(), tried.iter().filter(|alteration| !alteration.caught).count())
    }

    #[test]
    fn an_alteration_that_passes_is_reported() {
        assert_eq!(score("a 1", "a 1"), (5, 0));
        assert_eq!(score("...", "never printed"), (2, 1));
    }
}
