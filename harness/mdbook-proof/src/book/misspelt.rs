//! Recognises rules and fences that were meant to be ours, and that Markdown reads as something else.
//!
//! A rule that is silently dropped is a false pass, so each of these is an error.

use std::sync::LazyLock;

use regex::Regex;

use crate::book::attributes::Attributes;
use crate::book::directives::{self, parse_directive};
use crate::book::info::{Info, SESSION_LANGUAGES, key};
use crate::book::markdown::{Block, Kind, split_fence};
use crate::book::problem::Problem;
use crate::book::snippet::strip_prompt;
use crate::book::unrun::opens_snippet;
use crate::compare::range::Bound;

const NO_EFFECT: &str = "this comment would do nothing. Start it with `<!-- proof` and a space";

/// The words that can follow `proof`, besides attributes.
const KEYWORDS: [&str; 12] = [
    "range",
    "varies",
    "optional",
    "placeholder",
    "literal",
    "type",
    "ready",
    "stop",
    "capture",
    "prompt",
    "next",
    "default",
];

/// How a comment starts in other dialects and template languages, or when HTML's is mistyped or escaped.
const OTHER_COMMENTS: [&str; 13] = ["<!", "<-", "< !", "<?", "!--", "\\<!", "&lt;", "%", "{", "//", "/*", "..", "["];

/// `1..2`, `..2`, `1..` or `1-2` at the end of a line.
static LIMITS: LazyLock<Regex> = LazyLock::new(|| compile(r"(\d *[-–…] *\d[\d.]*|\d\.\.|\.\.\S*\d)\s*$"));
/// A fence that is too short, has the wrong marks or does not start its line, or a template's tag in its place.
static FALSE_FENCE: LazyLock<Regex> =
    LazyLock::new(|| compile(r"[`~'‘’´]{2,} *console\b[^`]*$|^(\{[{%]|:::|///|\.\. |\[source).*\bconsole\b"));

fn compile(source: &str) -> Regex {
    Regex::new(source).expect("a valid expression")
}

/// Examines a comment that does not start with `proof`.
pub(super) fn examine_comment(comment: &Block, follows_snippet: bool) -> Option<Problem> {
    if comment.text.lines().any(|line| split_fence(line).is_some()) {
        return None; // A block that was commented out, with all that belongs to it.
    }
    let (first_word, rest) = split_first_word(&comment.text);
    let is_range = |line: &str| Bound::parse(&line.to_lowercase(), 0).is_some();
    let resembles_range = |line: &str| {
        let (word, _) = split_first_word(line);
        (is_near(&word, "range") || is_near(&word, "proof") || word.starts_with("proof")) && LIMITS.is_match(line)
    };
    let mut lines = comment.text.trim_start_matches(|c: char| !c.is_alphanumeric()).lines().chain(rest.lines());
    // `proof` may be missing altogether, or another word may stand on a line of its own in its place.
    let mut after_heading = comment.text.trim().lines().skip_while(|line| line.split_whitespace().count() == 1);
    let lacks_proof = follows_snippet && after_heading.next().is_some_and(is_rule);
    let is_ours = lacks_proof
        || (is_near(&first_word, "proof") && rest.lines().any(resembles_rule))
        || lines.any(|line| is_range(line) || resembles_range(line));
    is_ours.then(|| Problem::error(comment.line, NO_EFFECT))
}

fn is_rule(line: &str) -> bool {
    strip_prompt(line.trim()).is_some() || parse_directive(line.trim(), 0).is_ok()
}

fn resembles_rule(line: &str) -> bool {
    let (word, _) = split_first_word(line);
    is_rule(line) || KEYWORDS.iter().chain(Attributes::NAMES).any(|known| is_near(&word, known))
}

/// Examines the words on the fence of a block that would be neither run nor written.
pub(super) fn examine_fence(info: &Info, line: usize) -> Option<Problem> {
    let is_shell = SESSION_LANGUAGES.contains(&info.language.as_str()) || is_near(&info.language, "console");
    for word in &info.words {
        let lower = word.to_lowercase();
        let kinds: &[&str] = if word.contains('=') { &["file"] } else { &["run", "output"] };
        let why = if word == "run" || word == "output" {
            "this block would not be checked. `run` goes on an `sh` block, and `output` on one block after it".into()
        } else if let Some(meant) = kinds.iter().find(|kind| is_near(key(&lower), kind)) {
            let sign = if word.contains('=') { "=" } else { "" };
            format!("`{word}` would do nothing. Write `{meant}{sign}`, or add `ignore`")
        } else if word.starts_with("fixture=")
            || word.starts_with("needs=")
            || (is_shell && Attributes::NAMES.contains(&key(word)))
        {
            "this block would not run. Start its fence with `console`".into()
        } else {
            continue;
        };
        return Some(Problem::error(line, why));
    }
    None
}

/// Examines the lines of `page` that lie in no code block or comment.
pub(super) fn examine_prose(page: &str, blocks: &[Block]) -> Vec<Problem> {
    let lines: Vec<&str> = page.lines().map(|line| line.trim_start_matches([' ', '\t', '>', '\u{feff}'])).collect();
    let mut owners: Vec<Option<&Block>> = vec![None; lines.len()];
    for block in blocks.iter().filter(|block| block.kind != Kind::Html) {
        owners.iter_mut().take(block.last_line).skip(block.line - 1).for_each(|owner| *owner = Some(block));
    }
    let mut problems = Vec::new();
    let (mut last_block, mut follows_block) = (None, false);
    for (index, &line) in lines.iter().enumerate().filter(|(_, line)| !line.is_empty()) {
        let is_first = std::mem::replace(&mut follows_block, owners[index].is_some());
        if owners[index].is_some() {
            last_block = owners[index];
            continue;
        }
        let next = lines[index + 1..].iter().copied().find(|next| !next.is_empty()).unwrap_or_default();
        let follows_rules = || last_block.is_some_and(|block| directives::body(&block.text).is_some());
        let why = if opens_other_comment(line, next) || (is_first && Bound::parse(line, 0).is_some()) {
            "this rule would do nothing. Put it between `<!-- proof` and `-->`"
        } else if line.trim_end() == "-->" && follows_rules() {
            "the lines above would do nothing, since an earlier `-->` ended their comment. Remove that one"
        } else if opens_snippet(line, next) {
            "this block would not run: it is part of the text or the HTML above it. Put a blank line before it, and \
             indent it as that text is"
        } else if strip_prompt(next).is_some() && FALSE_FENCE.is_match(line) {
            "this block would not run. Start it with three backticks, on a line of their own"
        } else {
            continue;
        };
        problems.push(Problem::error(index + 1, why));
    }
    problems
}

/// Whether `line` starts our rules in anything but an HTML comment, such as `% proof` or `[//]: # (proof`.
pub(super) fn opens_other_comment(line: &str, next: &str) -> bool {
    if !OTHER_COMMENTS.iter().any(|start| line.starts_with(start)) || (line.starts_with('[') && !line.contains("]:")) {
        return false;
    }
    let after_label = line.split_once("]:").map_or(line, |(_, rest)| rest);
    [line.trim_start_matches("&lt;"), after_label].into_iter().any(|text| {
        let (word, rest) = split_first_word(text);
        let rule = if rest.contains(char::is_alphanumeric) { rest } else { next.trim_start_matches(['%', '/', ' ']) };
        (word == "proof" && line.starts_with("<!")) || (is_near(&word, "proof") && resembles_rule(rule))
    })
}

/// The first word in lower case, without any `mdbook-`, and what follows it and its colon.
fn split_first_word(text: &str) -> (String, &str) {
    let text = text.trim_start_matches(|c: char| !c.is_alphanumeric());
    let has_prefix = text.get(.."mdbook".len()).is_some_and(|start| start.eq_ignore_ascii_case("mdbook"));
    let text = if has_prefix { text["mdbook".len()..].trim_start_matches(['-', '_', ' ']) } else { text };
    let (word, rest) = text.split_at(text.find(|c: char| !c.is_alphanumeric()).unwrap_or(text.len()));
    (word.to_lowercase(), rest.trim_start_matches(':'))
}

/// Whether one slip of the keys, or two in a long word, turns `wanted` into `word`.
pub(super) fn is_near(word: &str, wanted: &str) -> bool {
    let slips = if wanted.len() >= 7 { 2 } else { 1 };
    word.len() <= 2 * wanted.len() && strsim::damerau_levenshtein(word, wanted) <= slips
}
