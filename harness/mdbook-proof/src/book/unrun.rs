//! Recognises blocks that a reader would take for a tested session, and that would not run.

use std::sync::LazyLock;

use regex::Regex;

use crate::book::info::{Info, Role, SESSION_LANGUAGES};
use crate::book::markdown::{Block, Kind, split_fence};
use crate::book::misspelt::opens_other_comment;
use crate::book::problem::Problem;
use crate::book::snippet::{is_comment, strip_prompt};
use crate::book::{interpreter, python};

/// The fence names under which a document shows Markdown as an example.
const EXAMPLE_LANGUAGES: [&str; 8] = ["markdown", "md", "mdx", "myst", "", "text", "txt", "plaintext"];

/// Whether the first line that is not blank or a comment has a prompt.
pub(crate) fn starts_with_prompt(text: &str) -> bool {
    let mut lines = text.lines().filter(|line| !line.trim().is_empty() && !is_comment(line));
    lines.next().is_some_and(has_prompt)
}

fn has_prompt(line: &str) -> bool {
    let line = line.trim_start();
    strip_prompt(line).or(line.strip_prefix("$\u{a0}")).is_some_and(|command| !command.trim().is_empty())
}

/// Also one such as `me@host:~$ `, `[me@host dir]$ `, `(venv) $ ` or `% `, which could not be run as it stands.
fn has_any_prompt(line: &str) -> bool {
    static SHELL_PROMPT: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"^\s*(\(\S+\) ?)?((\[\S+@[^\]]+\]|\S+@\S+:\S*)[$#%]|([~/]\S* ?)?[$%❯➜]) +[a-z./]";
        Regex::new(pattern).expect("a valid expression")
    });
    has_prompt(line) || SHELL_PROMPT.is_match(line)
}

/// Whether `line` is the opening fence of a block that is ours, given the `next` line that is not blank.
pub(super) fn opens_snippet(line: &str, next: &str) -> bool {
    let Some((_, info)) = split_fence(line).filter(|(_, info)| !info.contains('`')) else { return false };
    let info = Info::parse(info);
    let is_marked = ["console", python::LANGUAGE].contains(&info.language.as_str())
        || info.has("run")
        || info.has("output")
        || info.value("file").is_some();
    !info.has("ignore") && (is_marked || has_prompt(next))
}

/// Examines a block that is not a snippet.
pub(crate) fn examine(block: &Block) -> Option<Problem> {
    let problem = |line, why: &str| Some(Problem::error(line, why));
    match &block.kind {
        Kind::Fenced { info, .. } => {
            if let Some(problem) = examine_swallowed(block) {
                return Some(problem);
            }
            let info = Info::parse(info);
            let language = info.language.as_str();
            let is_example = EXAMPLE_LANGUAGES.contains(&language);
            if let Some(line) = inner_snippet(block, "").filter(|_| !is_example) {
                let why = "this block would not run: it lies in another. If it is only an example, start the outer \
                           fence with `markdown`, or add `ignore` to that";
                return problem(line, why);
            }
            let is_for_sessions = SESSION_LANGUAGES.contains(&language) || language.contains("console");
            let has_fence = block.text.lines().any(|line| split_fence(line).is_some());
            let names_session =
                |line: &str| has_prompt(line) || [":language: console", ":language: pycon"].contains(&line.trim());
            let has_session = starts_with_prompt(&block.text)
                || (is_for_sessions && !has_fence && language.ends_with("session"))
                || (is_for_sessions && !has_fence && block.text.lines().any(has_any_prompt))
                || (info.role == Role::Container && block.text.lines().any(names_session));
            let is_python = python::starts_session(&block.text);
            if !is_python && starts_in_interpreter(&block.text) {
                let why = "this session would not run, as nothing starts its interpreter. Fence it as `console` and \
                           put that command first, after `$ `, or add `ignore`";
                return problem(block.line, why);
            }
            let name = if is_python { python::LANGUAGE } else { "console" };
            let why = format!(
                "this block looks like a session, but would not run. Start its fence with `{name}`, list \
                 \"{language}\" under `fences` in the settings, or add `ignore`"
            );
            problem(block.line, &why).filter(|_| has_session || is_python)
        }
        Kind::Indented => {
            let lines: Vec<&str> = block.text.lines().map(str::trim).collect();
            let next = |index: usize| lines.get(index + 1).copied().unwrap_or_default();
            if let Some(index) = (0..lines.len()).find(|&index| opens_other_comment(lines[index], next(index)))
                && inner_snippet(block, "").is_none()
            {
                let why = "this `proof` comment is indented, so it is shown as code. Unindent it";
                return problem(block.line + index, why);
            }
            if inner_snippet(block, "").is_none()
                && !starts_with_prompt(&block.text)
                && !starts_in_interpreter(&block.text)
            {
                return None;
            }
            problem(block.line, "this indented block would not run. Unindent it, and fence it as `console`")
        }
        // Markdown takes a fence directly under a tag such as `<details>` for more HTML.
        Kind::Html => {
            if let Some(line) = inner_snippet(block, "") {
                return problem(line, "this block is inside HTML and would never run. Put a blank line before it");
            }
            let (_, preformatted) = block.text.split_once("<pre")?;
            if !preformatted.split(['>', '\n']).any(has_prompt) {
                return None;
            }
            problem(block.line, "this session is written in HTML, and would not run. Fence it as `console`")
        }
        Kind::Comment { is_closed: false } => {
            let why = "this comment is never closed, so the blocks after it would not run. Add `-->`";
            inner_snippet(block, "").and(problem(block.line, why))
        }
        Kind::Comment { .. } | Kind::InlineComment => None,
    }
}

/// Inside a longer fence, a block may be an example. Inside an equal one, it was swallowed.
pub(super) fn examine_swallowed(block: &Block) -> Option<Problem> {
    let Kind::Fenced { fence, is_closed, .. } = &block.kind else { return None };
    let line = inner_snippet(block, if *is_closed { fence } else { "" })?;
    let why = "this block would not run: it lies in one that was never closed. Close the block above, or give that \
               a longer fence than this one";
    Some(Problem::error(line, why))
}

/// A line inside `block` that has the block's own fence and a name, and so was meant to open the next block.
pub(crate) fn line_with_own_fence(block: &Block) -> Option<usize> {
    let Kind::Fenced { fence, .. } = &block.kind else { return None };
    let opens =
        |line: &str| line.starts_with(fence.as_str()) && split_fence(line).is_some_and(|(_, info)| !info.contains('`'));
    block.text.lines().position(opens).map(|index| block.text_line + index)
}

/// Whether a block is a session that starts at an interpreter's prompt, with no command that starts the interpreter.
pub(super) fn starts_in_interpreter(text: &str) -> bool {
    text.lines().find(|line| !line.trim().is_empty() && !is_comment(line)).is_some_and(interpreter::has_known_prompt)
}

/// The first line within `block` that would open a snippet, with a fence that starts with `at_least`.
fn inner_snippet(block: &Block, at_least: &str) -> Option<usize> {
    let lines: Vec<&str> = block.text.lines().map(|line| line.trim_start_matches([' ', '\t', '>'])).collect();
    let opens = |&index: &usize| {
        lines[index].starts_with(at_least) && opens_snippet(lines[index], lines.get(index + 1).unwrap_or(&""))
    };
    (0..lines.len()).find(opens).map(|index| block.text_line + index)
}
