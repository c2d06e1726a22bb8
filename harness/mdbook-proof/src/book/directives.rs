//! `<!-- proof ... -->` comments: rules for the block before them, and sessions that readers do not see.
//!
//! Directives come first, one on each line. From the first `$ ` on, the comment is a session. Every
//! line must be understood, because a rule that is silently dropped is a false pass.

use regex::Regex;

use crate::book::attributes::Attributes;
use crate::book::info::Info;
use crate::book::interpreter::at_line_start;
use crate::book::problem::{Parsed, Problem};
use crate::book::snippet::strip_prompt;
use crate::compare::range::Bound;

#[derive(Debug, Clone)]
pub(crate) enum Directive {
    Range(Bound),
    Varies(Regex),
    Optional(Regex),
    /// The name has its brackets.
    Placeholder(String, Regex),
    Literal(String),
    Type {
        line: usize,
        text: String,
        after: Option<String>,
    },
    Ready(Regex),
    Capture(Regex),
    Prompt(Regex),
    Stop,
}

#[derive(Debug, Default)]
pub(crate) struct Comment<'a> {
    pub directives: Vec<Directive>,
    /// The words after `proof`, which are the attributes of its session.
    pub info: Info,
    pub session: Vec<&'a str>,
    pub session_line: usize,
}

/// What follows `proof`, if the comment whose inside is `text` is one of ours.
pub(crate) fn body(text: &str) -> Option<&str> {
    text.trim_start().strip_prefix("proof").filter(|body| body.starts_with(char::is_whitespace))
}

/// Parses the [`body`] of a comment, which starts at `first_line`.
pub(crate) fn parse(body: &str, first_line: usize) -> Parsed<Comment<'_>> {
    let mut lines: Vec<&str> = body.lines().collect();
    let mut comment = Comment::default();
    if let Some(start) = lines.iter().position(|line| strip_prompt(line.trim_start()).is_some()) {
        let indent = &lines[start][..lines[start].len() - lines[start].trim_start().len()];
        comment.session = lines.drain(start..).map(|line| line.strip_prefix(indent).unwrap_or(line)).collect();
        comment.session_line = first_line + start;
    }
    for (line, text) in (first_line..).zip(lines) {
        if text.trim().is_empty() {
            continue;
        }
        match parse_directive(text.trim(), line) {
            Ok(directive) => comment.directives.push(directive),
            Err(_) if line == first_line && !comment.session.is_empty() => {
                comment.info = Info::parse_words(text);
                Attributes::parse(&comment.info).map_err(|why| Problem::error(line, why))?;
            }
            Err(fix) => return Err(Problem::error(line, format!("cannot read `{}`. {fix}", text.trim()))),
        }
    }
    Ok(comment)
}

/// An error is the advice on how to write it.
pub(crate) fn parse_directive(text: &str, line: usize) -> Result<Directive, String> {
    let (keyword, rest) = split_word(text);
    match keyword {
        "range" => Bound::parse(text, line).map(Directive::Range).ok_or("Write `range NAME LOW..HIGH`".into()),
        "varies" => regex(rest).map(Directive::Varies),
        "optional" => regex(rest).and_then(|_| regex(&format!("(?m){rest}"))).map(Directive::Optional),
        "ready" => regex(rest).map(Directive::Ready),
        "capture" => regex(rest).map(Directive::Capture),
        "prompt" => regex(rest).and_then(|_| regex(&at_line_start(rest))).map(Directive::Prompt),
        "placeholder" => {
            let (name, source) = split_word(rest);
            Ok(Directive::Placeholder(placeholder(name)?, regex(source)?))
        }
        "literal" if !rest.is_empty() => Ok(Directive::Literal(rest.to_owned())),
        "type" if !rest.is_empty() => {
            let unquote =
                |text: &str| text.strip_prefix('"').and_then(|t| t.strip_suffix('"')).unwrap_or(text).to_owned();
            let (text, after) = match rest.find(" after \"") {
                Some(at) => (&rest[..at], Some(unquote(&rest[at + " after ".len()..]))),
                None => (rest, None),
            };
            Ok(Directive::Type { line, text: unquote(text), after })
        }
        "stop" if rest.is_empty() => Ok(Directive::Stop),
        _ => Err("Write `range NAME LOW..HIGH`, `varies REGEX`, `optional REGEX`, `placeholder NAME REGEX`, \
                  `literal LINE`, `capture REGEX`, `type TEXT`, `prompt REGEX`, `ready REGEX`, `stop` or `$ COMMAND`"
            .into()),
    }
}

fn split_word(text: &str) -> (&str, &str) {
    let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    (word, rest.trim_start())
}

pub(crate) fn regex(source: &str) -> Result<Regex, String> {
    if source.is_empty() {
        return Err("Give it a regular expression".into());
    }
    Regex::new(source).map_err(|cause| format!("Correct its regular expression:\n{cause}"))
}

/// A placeholder's name as it stands in output.
pub(crate) fn placeholder(name: &str) -> Result<String, String> {
    let name = name.trim_matches(['[', ']']);
    if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || c == '_') {
        return Err("A placeholder's name has only letters, digits and `_`".into());
    }
    Ok(format!("[{name}]"))
}
