//! Recognises rules and fences that were meant to be ours, and that Markdown reads as something else.
//!
//! A rule that is silently dropped is a false pass.

use std::sync::LazyLock;

use regex::Regex;

use crate::book::attributes::Info;
use crate::book::directives::parse_directive;
use crate::book::markdown::{Block, Kind, split_fence};
use crate::book::problem::Problem;
use crate::book::snippet::strip_prompt;
use crate::compare::range::Bound;

const NO_EFFECT: &str = "this comment would do nothing. Start it with `<!-- proof` and a space";

/// `1..2`, `..2`, `1..` or `1-2` at the end of a line.
static LIMITS: LazyLock<Regex> = LazyLock::new(|| compile(r"(\d *[-–…] *\d[\d.]*|\d\.\.|\.\.\S*\d)\s*$"));
/// The start of a comment that is none, such as `<!- proof` or `[//]: # (proof`.
static FALSE_COMMENT: LazyLock<Regex> = LazyLock::new(|| compile(r"(?i)^[\s>]*(<!\W*|\[.*\]:\W*)proof\b"));
/// A fence that is too short, has the wrong marks, or does not start its line.
static FALSE_FENCE: LazyLock<Regex> = LazyLock::new(|| compile(r"[`~'‘’´]{2,} *console\b[^`]*$"));

fn compile(source: &str) -> Regex {
    Regex::new(source).expect("a valid expression")
}

/// Examines a comment that does not start with `proof`.
pub(super) fn examine_comment(comment: &Block) -> Option<Problem> {
    if comment.text.lines().any(|line| split_fence(line).is_some()) {
        return None; // A block that was commented out, with all that belongs to it.
    }
    let (first_word, rest) = split_first_word(&comment.text);
    let is_ours = |line: &str| strip_prompt(line.trim()).is_some() || parse_directive(line.trim(), 0).is_ok();
    let is_range = |line: &str| Bound::parse(&line.to_lowercase(), 0).is_some();
    let lines = || comment.text.trim_start_matches(|c: char| !c.is_alphanumeric()).lines();
    if (is_near(&first_word, "proof") && rest.lines().any(is_ours)) || lines().chain(rest.lines()).any(is_range) {
        return Some(Problem::error(comment.line, NO_EFFECT));
    }
    let resembles_range = |line: &str| {
        let (word, _) = split_first_word(line);
        (is_near(&word, "range") || is_near(&word, "proof") || word.starts_with("proof")) && LIMITS.is_match(line)
    };
    lines().any(resembles_range).then(|| Problem::error(comment.line, NO_EFFECT))
}

/// Examines the words on the fence of a block that would be neither run nor written.
pub(super) fn examine_fence(info: &Info, line: usize) -> Option<Problem> {
    let meant = |word: &String| match word.to_lowercase().split_once('=') {
        Some((key, _)) => is_near(key, "file").then_some("file="),
        None => ["run", "output"].into_iter().find(|wanted| is_near(&word.to_lowercase(), wanted)),
    };
    let (word, meant) = info.words.iter().find_map(|word| Some((word, meant(word)?)))?;
    Some(Problem::error(line, format!("`{word}` would do nothing. Write `{meant}`, or add `ignore`")))
}

/// Examines the lines of `page` that lie in no code block or comment.
pub(super) fn examine_prose(page: &str, blocks: &[Block]) -> Vec<Problem> {
    let lines: Vec<&str> = page.lines().map(|line| line.trim_start_matches([' ', '\t', '>'])).collect();
    let mut is_prose = vec![true; lines.len()];
    for block in blocks.iter().filter(|block| block.kind != Kind::Html) {
        is_prose.iter_mut().take(block.last_line).skip(block.line - 1).for_each(|is_prose| *is_prose = false);
    }
    let mut problems = Vec::new();
    let mut follows_block = false;
    for (index, &line) in lines.iter().enumerate().filter(|(_, line)| !line.is_empty()) {
        let is_first = std::mem::replace(&mut follows_block, !is_prose[index]);
        if !is_prose[index] {
            continue;
        }
        let opens_comment = line.starts_with(['<', '[']) && FALSE_COMMENT.is_match(line);
        let precedes_command = lines.get(index + 1).is_some_and(|next| strip_prompt(next).is_some());
        if opens_comment || (is_first && Bound::parse(line, 0).is_some()) {
            let why = "this rule would do nothing. Put it between `<!-- proof` and `-->`";
            problems.push(Problem::error(index + 1, why));
        } else if precedes_command && split_fence(line).is_none() && FALSE_FENCE.is_match(line) {
            let why = "this block would not run. Start it with three backticks, on a line of their own";
            problems.push(Problem::error(index + 1, why));
        }
    }
    problems
}

/// The first word in lower case, without any `mdbook-`, and what follows it and its colon.
fn split_first_word(text: &str) -> (String, &str) {
    let text = text.trim_start_matches(|c: char| !c.is_alphanumeric());
    let (word, rest) = text.split_at(text.find(|c: char| !c.is_alphanumeric() && c != '-').unwrap_or(text.len()));
    (word.to_lowercase().trim_start_matches("mdbook-").to_owned(), rest.trim_start_matches(':'))
}

/// Whether one slip of the keys turns `wanted` into `word`.
pub(super) fn is_near(word: &str, wanted: &str) -> bool {
    word.len() <= 2 * wanted.len() && strsim::damerau_levenshtein(word, wanted) <= 1
}
