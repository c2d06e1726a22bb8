//! Proves that a check can fail: spoils a passing snippet in one way at a time, and compares each
//! version with the output that was recorded. Nothing runs again.
//!
//! Only alterations that make the page false are tried, so each that passes is a hole in the check.

use crate::book::attributes::Exit;
use crate::book::snippet::{Snippet, Step};
use crate::compare::pattern::{Gap, Pattern};
use crate::run::faults::find_faults;
use crate::run::output::{End, Output};

/// A false claim at one line of a page.
pub(crate) struct Alteration {
    pub line: usize,
    pub what: &'static str,
    pub caught: bool,
}

struct Trials<'a> {
    snippet: &'a Snippet,
    outputs: &'a [Output],
    alterations: Vec<Alteration>,
}

pub(crate) fn try_alterations(snippet: &Snippet, outputs: &[Output]) -> Vec<Alteration> {
    let mut trials = Trials { snippet, outputs, alterations: Vec::new() };
    let last = outputs.last().and_then(|output| output.endings.last());
    if let (Some(Exit::Status(_)) | None, Some(ending)) = (snippet.attributes.exits.last(), last)
        && let End::Status(status) = ending.end
    {
        let other = (0..)
            .find(|&other| other != status && ending.inner_statuses().all(|inner| inner != other))
            .unwrap_or_default();
        trials.attempt(snippet.line, "another exit status", |altered| {
            altered.attributes.exits.pop();
            altered.attributes.exits.push(Exit::Status(other));
        });
    }
    for (at, (step, output)) in snippet.steps.iter().zip(outputs).enumerate().filter(|_| !snippet.attributes.quiet) {
        trials.alter_step(at, step, output);
    }
    for (at, bound) in snippet.bounds.iter().enumerate() {
        trials.attempt(bound.line, "a range of another name", |altered| altered.bounds[at].name.push('ẞ'));
        let values = outputs.iter().flat_map(|output| bound.values(&output.lines).numbers);
        let above_least = values.fold(f64::INFINITY, f64::min).next_up();
        trials.attempt(bound.line, "a range that just misses a value", |altered| {
            altered.bounds[at].low = above_least;
            // With no numbers on the page, only the run's own can be out of range.
            (altered.rules.all_literal, altered.rules.literal_lines) = (false, Vec::new());
            for step in &mut altered.steps {
                step.expected = vec!["...".into()];
            }
        });
    }
    trials.alterations
}

impl Trials<'_> {
    fn attempt(&mut self, line: usize, what: &'static str, spoil: impl FnOnce(&mut Snippet)) {
        let mut altered = self.snippet.clone();
        spoil(&mut altered);
        let caught = !find_faults(&altered, self.outputs).is_empty();
        self.alterations.push(Alteration { line, what, caught });
    }

    fn alter_step(&mut self, at: usize, step: &Step, output: &Output) {
        let rules = &self.snippet.rules;
        let expected = &step.expected;
        self.attempt(step.line(), "an added line", |altered| {
            altered.steps[at].expected.insert(expected.len(), "never printed".into())
        });
        let patterns: Vec<_> = expected.iter().map(|line| Pattern::new(line, rules)).collect();
        // Beside a `...` a page may leave out any line and still be true, as it may what a job printed.
        let is_whole =
            !patterns.iter().any(Pattern::is_any_lines) && output.views().all(|view| view.len() == output.lines.len());
        for index in rules.required_lines(expected).into_iter().filter(|&index| !patterns[index].is_any_lines()) {
            let pattern = &patterns[index];
            let (line, text) = (step.output_line + index, pattern.text());
            if is_whole {
                self.attempt(line, "a removed line", |altered| drop(altered.steps[at].expected.remove(index)));
            }
            let gaps = pattern.gaps();
            let is_fixed = |offset: usize| !gaps.iter().any(|(span, _)| span.contains(&offset));
            let replace_last = |wanted: fn(char) -> bool, with: &str| {
                let (offset, old) = text.char_indices().rfind(|&(offset, c)| wanted(c) && is_fixed(offset))?;
                Some(format!("{}{with}{}", &text[..offset], &text[offset + old.len_utf8()..]))
            };
            let has_regex = gaps.iter().any(|(_, gap)| !matches!(gap, Gap::AnyText));
            let longer = (!has_regex).then(|| format!("{text}ẞ"));
            if let Some(new) = replace_last(char::is_alphabetic, "ẞ").or(longer) {
                self.attempt(line, "a changed word", |altered| altered.steps[at].expected[index] = new);
            }
            // A neighbouring value might be on another line that a wildcard can reach.
            let other = match (is_whole && gaps.is_empty(), text.chars().rfind(char::is_ascii_digit)) {
                (false, _) => "90817263",
                (true, Some('1')) => "2",
                (true, _) => "1",
            };
            if let Some(new) = replace_last(|c| c.is_ascii_digit(), other).filter(|_| !rules.vary_numbers && !has_regex)
            {
                self.attempt(line, "a changed number", |altered| altered.steps[at].expected[index] = new);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::book::config::Config;
    use crate::book::parse::parse;

    /// How many alterations were tried, and how many were missed.
    fn score(shown: &str, printed: &str) -> (usize, usize) {
        let snippets = parse(&format!("```console\n$ x\n{shown}\n```"), &Config::default()).snippets;
        let output = Output { lines: vec![printed.into()], endings: vec![End::Status(0).into()], ..Output::default() };
        let tried = try_alterations(&snippets[0], &[output]);
        (tried.len(), tried.iter().filter(|alteration| !alteration.caught).count())
    }

    #[test]
    fn an_alteration_that_passes_is_reported() {
        assert_eq!(score("a 1", "a 1"), (5, 0));
        assert_eq!(score("...", "never printed"), (2, 1));
    }
}
