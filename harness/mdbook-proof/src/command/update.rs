//! Writes real output into failing snippets, and changes no other byte.

use std::fs;

use crate::book::page::{self, Page};
use crate::book::snippet::{Snippet, Step, strip_prompt};
use crate::compare::diff::{Edit, align};
use crate::compare::pattern::{self, ANY_TEXT};
use crate::error::{Error, Result, shown};
use crate::files::write_atomically;
use crate::run::faults::find_faults;
use crate::run::runner::Outcome;
use crate::run::shell::Output;

/// Whether the snippet failed, and only in ways that its real output cures.
pub(crate) fn is_updatable(outcome: &Outcome<'_>) -> bool {
    !outcome.faults.is_empty() && outcome.faults.iter().all(|fault| fault.updatable)
}

/// Rewrites `outcomes`, which are updatable snippets of `page` in order, and gives the new text.
pub(crate) fn update_page(page: &Page, outcomes: &[&Outcome<'_>]) -> Result<String> {
    let refuse = |why: &str| Error::Setup(format!("{} was left alone: {why}", shown(&page.path)));
    let text = rewrite(page, outcomes)
        .ok_or_else(|| refuse("the new output would not read back as it was written. Edit the page by hand"))?;
    if fs::read(&page.path).map_err(Error::io(&page.path))? != page.text.as_bytes() {
        return Err(refuse("it changed while its snippets ran. Run the update again"));
    }
    write_atomically(&page.path, &text)?;
    Ok(text)
}

/// The page's new text, provided that it parses and passes.
pub(crate) fn rewrite(page: &Page, outcomes: &[&Outcome<'_>]) -> Option<String> {
    let source: Vec<&str> = page.text.split_inclusive('\n').collect();
    let mut text = String::new();
    let mut copied = 0;
    for &&Outcome { snippet, ref outputs, .. } in outcomes {
        let margin = page::margin(&page.text, snippet.span.start);
        let newline = if source[snippet.line - 1].ends_with("\r\n") { "\r\n" } else { "\n" };
        let fence = fence(&page.text[snippet.span.clone()]);
        for (step, output) in snippet.steps.iter().zip(outputs) {
            let first = step.output_line() - 1;
            text.extend(source[copied..first].iter().copied());
            copied = first + step.expected.len();
            for edit in edits(snippet, step, output) {
                match edit {
                    Edit::Keep(index) => text.push_str(source[first + index]),
                    Edit::Remove(_) => {}
                    Edit::Add(line) if line.is_empty() => text.extend([margin.trim_end(), newline]),
                    Edit::Add(line) => text.extend([&margin, &escape_output_line(&line, fence), newline]),
                }
            }
        }
    }
    text.extend(source[copied..].iter().copied());

    let reread = page::parse(&page.path, &text).ok()?;
    let passes = |outcome: &&Outcome<'_>| {
        let index = page.snippets.partition_point(|other| other.line < outcome.snippet.line);
        reread[index].steps.len() == outcome.outputs.len() && find_faults(&reread[index], &outcome.outputs).is_empty()
    };
    (reread.len() == page.snippets.len() && outcomes.iter().all(passes)).then_some(text)
}

fn edits(snippet: &Snippet, step: &Step, output: &Output) -> Vec<Edit> {
    let in_range =
        |lines: &[String]| snippet.bounds.iter().all(|bound| bound.values(lines).into_iter().all(|v| bound.allows(v)));
    let vary = snippet.attributes.vary;
    if pattern::matches(&step.expected, &output.lines, vary) && in_range(&step.expected) {
        return (0..step.expected.len()).map(Edit::Keep).collect();
    }
    let keeping_numbers = align(&step.expected, &output.lines, vary);
    let result = keeping_numbers.iter().filter_map(|edit| match edit {
        Edit::Keep(index) => Some(step.expected[*index].clone()),
        Edit::Add(line) => Some(line.clone()),
        Edit::Remove(_) => None,
    });
    // Old numbers are kept only while they are valid.
    if in_range(&result.collect::<Vec<_>>()) { keeping_numbers } else { align(&step.expected, &output.lines, false) }
}

/// The run of backticks or tildes that opens `block`.
pub(crate) fn fence(block: &str) -> &str {
    let mark = if block.starts_with('~') { '~' } else { '`' };
    &block[..block.len() - block.trim_start_matches(mark).len()]
}

/// Hides behind a wildcard whatever would not be read back as output.
fn escape_output_line(line: &str, fence: &str) -> String {
    let line = line.replace(|c: char| c.is_control() && c != '\t', ANY_TEXT);
    let line = line.replace("{{#", "{[..]#");
    if strip_prompt(&line).is_some() {
        line.replacen('$', ANY_TEXT, 1)
    } else if line.trim_start().starts_with(fence) || pattern::is_any_lines(&line) {
        format!("{ANY_TEXT}{line}")
    } else {
        line
    }
}
