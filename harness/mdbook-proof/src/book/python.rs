//! Splits a block that starts at Python's `>>>` into statements and their expected output, as doctest reads it.

use crate::book::snippet::{Command, Snippet, Step, is_comment};
use crate::book::steps::trim_blank_lines;
use crate::book::syntax::Syntax;

/// The fence name of such blocks.
pub(crate) const LANGUAGE: &str = "pycon";
const PROMPTS: [&str; 2] = [">>> ", "... "];

/// Whether the first line that is not blank or a comment has Python's prompt.
pub(crate) fn starts_session(text: &str) -> bool {
    let first = text.lines().find(|line| !line.trim().is_empty() && !is_comment(line));
    first.is_some_and(|line| after(PROMPTS[0], line).is_some())
}

/// Gives the comments before the first statement, and the steps. `lines` start at `first_line`.
pub(super) fn parse_session(lines: &[&str], first_line: usize) -> (Vec<String>, Vec<Step>) {
    let (mut heading, mut steps) = (Vec::new(), Vec::<Step>::new());
    for (line, &text) in (first_line..).zip(lines) {
        if let Some(start) = after(PROMPTS[0], text) {
            let command = Command { line, text: start.to_owned(), syntax: Syntax::Valid, prompts: PROMPTS };
            steps.push(Step { commands: vec![command], output_line: line + 1, ..Step::default() });
            continue;
        }
        match (steps.last_mut(), after(PROMPTS[1], text)) {
            (Some(step), Some(more)) if step.expected.is_empty() => {
                step.commands[0].text += &format!("\n{more}");
                step.output_line += 1;
            }
            (Some(step), _) if text.trim() == "<BLANKLINE>" => step.expected.push(String::new()),
            (Some(step), _) => step.expected.push(text.to_owned()),
            (None, _) => heading.push(text.to_owned()),
        }
    }
    steps.iter_mut().for_each(|step| trim_blank_lines(&mut step.expected));
    (heading, steps)
}

/// What the copy button gives. At the prompt, a statement with a body ends at an empty line.
pub(crate) fn copied(snippet: &Snippet) -> String {
    let ended = |text: &str| text.trim_end().to_owned() + if text.contains('\n') { "\n" } else { "" };
    Vec::from_iter(snippet.command_texts().into_iter().map(ended)).join("\n")
}

/// Editors remove the space of a prompt that has nothing after it.
fn after<'a>(prompt: &str, line: &'a str) -> Option<&'a str> {
    line.strip_prefix(prompt).or((line == prompt.trim_end()).then_some(""))
}
