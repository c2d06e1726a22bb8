//! Recognises blocks that a reader would take for a tested session, and that would not run.

use std::sync::LazyLock;

use regex::Regex;

use crate::book::attributes::Info;
use crate::book::directives;
use crate::book::markdown::{Block, Kind, split_fence};
use crate::book::problem::Problem;
use crate::book::snippet::{is_comment, strip_prompt};

/// The fence names that books give to sessions. The empty one is a fence without a name.
pub(crate) const SESSION_LANGUAGES: [&str; 11] =
    ["", "sh", "bash", "zsh", "shell", "shell-session", "shellsession", "sh-session", "terminal", "text", "txt"];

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

/// Examines a block that is not a snippet. `page` is the text that it lies in.
pub(crate) fn examine(block: &Block, page: &str) -> Option<Problem> {
    let problem = |line, why: &str| Some(Problem::error(line, why));
    let inner_fence = |at_least: &str| {
        block.text.lines().position(|line| {
            split_fence(line).is_some_and(|(fence, info)| {
                let info = Info::parse(info);
                fence.starts_with(at_least) && (info.language == "console" || info.has("run"))
            })
        })
    };
    match &block.kind {
        Kind::Fenced { info, is_closed } => {
            let (fence, _) = split_fence(&page[block.span.clone()])?;
            // Inside a longer fence, a block is an example. Inside an equal one, it was swallowed.
            if let Some(index) = inner_fence(if *is_closed { fence } else { "" }) {
                let why = "this block would not run: it lies in one that was never closed. Close the block above";
                return problem(block.line + 1 + index, why);
            }
            let info = Info::parse(info);
            let language = info.language.as_str();
            let is_for_sessions = SESSION_LANGUAGES.contains(&language) || language.contains("console");
            let has_session = (is_for_sessions && language.ends_with("session"))
                || starts_with_prompt(&block.text)
                || (is_for_sessions && block.text.lines().any(has_any_prompt));
            let is_example =
                matches!(language, "markdown" | "md") || block.text.lines().any(|l| split_fence(l).is_some());
            if info.has("ignore") || !has_session || (is_example && !starts_with_prompt(&block.text)) {
                return None;
            }
            let why = "this block looks like a session, but would not run. Start its fence with `console`, list \
                       its name under `fences` in book.toml, or add `ignore`";
            problem(block.line, why)
        }
        Kind::Indented => {
            if block.text.trim_start().strip_prefix("<!--").and_then(directives::body).is_some() {
                return Some(Problem::error(
                    block.line,
                    "this `proof` comment is indented, so it is shown as code. Unindent it",
                ));
            }
            if inner_fence("").is_none() && !starts_with_prompt(&block.text) {
                return None;
            }
            problem(block.line, "this indented block would not run. Unindent it, and fence it as `console`")
        }
        // Markdown takes a fence directly under a tag such as `<details>` for more HTML.
        Kind::Html => {
            if let Some(index) = inner_fence("") {
                let why = "this block is inside HTML and would never run. Put a blank line before it";
                return Some(Problem::error(block.line + index, why));
            }
            let (_, preformatted) = block.text.split_once("<pre")?;
            if !preformatted.split(['>', '\n']).any(has_prompt) {
                return None;
            }
            problem(block.line, "this session is written in HTML, and would not run. Fence it as `console`")
        }
        Kind::Comment { .. } | Kind::InlineComment => None,
    }
}
