//! Attributes and rules that a block has without naming them: from the `defaults` setting, and from a
//! `<!-- proof default` comment further up its page.
//!
//! A block's own attribute wins over the page's, and that over the setting's. `no-NAME` takes a default away.

use std::collections::BTreeMap;

use crate::book::attributes::Attributes;
use crate::book::directives::{Directive, parse_directive};
use crate::book::info::{Info, key};
use crate::book::problem::{Parsed, Problem};

/// The defaults for this language apply to every block that runs.
pub(super) const EVERY_SNIPPET: &str = "console";

pub(super) struct Defaults<'a> {
    /// The attributes for each language.
    settings: &'a BTreeMap<String, String>,
    /// In the page's order. The last for a language is in force.
    comments: Vec<Comment>,
}

struct Comment {
    line: usize,
    language: String,
    words: Vec<String>,
    rules: Vec<Directive>,
    is_used: bool,
}

impl<'a> Defaults<'a> {
    pub(super) fn new(settings: &'a BTreeMap<String, String>) -> Self {
        Self { settings, comments: Vec::new() }
    }

    /// `text` follows `default`, from `line` on: `[LANGUAGE] ATTRIBUTES`, and then a rule on each line.
    pub(super) fn add(&mut self, text: &str, line: usize) -> Parsed<()> {
        let first = text.lines().next().unwrap_or_default();
        let (language, attributes) = match first.trim().split_once(char::is_whitespace).unwrap_or((first.trim(), "")) {
            (word, _) if word.is_empty() || word.contains('=') || is_attribute(word) => (EVERY_SNIPPET.into(), first),
            (word, rest) => (word.trim_matches('"').to_lowercase(), rest),
        };
        check(&language, attributes).map_err(|why| Problem::error(line, why))?;
        let rules = (line..).zip(text.lines()).skip(1).filter(|(_, rule)| !rule.trim().is_empty());
        let rules = rules.map(|(line, rule)| parse_rule(rule.trim(), line)).collect::<Parsed<Vec<_>>>()?;
        let words = Info::parse_words(attributes).words;
        let ends_earlier_one = words.is_empty() && rules.is_empty() && self.in_force(&language).is_some();
        self.comments.push(Comment { line, language, words, rules, is_used: ends_earlier_one });
        Ok(())
    }

    /// Adds the default attributes to a block's `info`, and gives its default rules.
    pub(super) fn apply(&mut self, info: &mut Info, is_session: bool) -> Vec<Directive> {
        let mut rules = Vec::new();
        let mut words = self.of(&info.language, &mut rules);
        if info.has("ignore") || info.has("output") {
            return Vec::new();
        }
        if is_session || info.has("run") {
            // The block itself says what kind it is.
            words.retain(|word| !matches!(key(word), "run" | "file"));
        }
        let runs = is_session || info.has("run") || words.iter().any(|word| word == "run");
        if runs && info.language != EVERY_SNIPPET {
            words = merge(self.of(EVERY_SNIPPET, &mut rules), &words);
        }
        if info.has("run") {
            words.retain(|word| word != "ignore");
        }
        info.words = merge(words, &info.words);
        rules
    }

    /// A problem for each comment that no block took.
    pub(super) fn unused(&self) -> impl Iterator<Item = Problem> {
        self.comments.iter().filter(|comment| !comment.is_used).map(|Comment { line, language, .. }| {
            let fix = "Write `default LANGUAGE ATTRIBUTES` above the blocks";
            Problem::error(*line, format!("this default would do nothing: no `{language}` block follows. {fix}"))
        })
    }

    fn in_force(&mut self, language: &str) -> Option<&mut Comment> {
        self.comments.iter_mut().rfind(|comment| comment.language == language)
    }

    /// Gives the attributes for `language`, and adds its rules to `rules`.
    fn of(&mut self, language: &str, rules: &mut Vec<Directive>) -> Vec<String> {
        let words = self.settings.get(language).map(|words| Info::parse_words(words).words).unwrap_or_default();
        let Some(comment) = self.in_force(language) else { return words };
        comment.is_used = true;
        rules.extend(comment.rules.iter().cloned());
        merge(words, &comment.words)
    }
}

fn parse_rule(text: &str, line: usize) -> Parsed<Directive> {
    let fix = match parse_directive(text, line) {
        Ok(rule @ (Directive::Varies(_) | Directive::Optional(_) | Directive::Placeholder(..))) => return Ok(rule),
        Ok(_) => "Only `varies`, `optional` and `placeholder` can be defaults. Put it after its block".into(),
        Err(fix) => fix,
    };
    Err(Problem::error(line, format!("cannot read `{text}`. {fix}")))
}

/// Refuses default `attributes` that no block of `language` could have.
pub(super) fn check(language: &str, attributes: &str) -> Result<(), String> {
    let mut info = Info::parse_words(attributes);
    if language == EVERY_SNIPPET && (info.has("run") || info.value("file").is_some()) {
        return Err("`file=` and `run` are defaults for another language. Name it first, as in `sh run`".into());
    }
    let cancels = |word: &str| word.starts_with("no-") && is_attribute(word);
    info.words.retain(|word| !(word == "ignore" || word.starts_with("file=") || cancels(word)));
    Attributes::parse(&info).map(drop)
}

fn is_attribute(word: &str) -> bool {
    Attributes::NAMES.contains(&word.trim_start_matches("no-"))
}

/// `own`, and those of `defaults` that it neither sets nor cancels.
fn merge(mut defaults: Vec<String>, own: &[String]) -> Vec<String> {
    let mut kept = Vec::new();
    for word in own {
        let cancelled = word.strip_prefix("no-").filter(|name| defaults.iter().any(|default| key(default) == *name));
        defaults.retain(|default| key(default) != cancelled.unwrap_or(key(word)));
        if cancelled.is_none() {
            kept.push(word.clone());
        }
    }
    defaults.extend(kept);
    defaults
}
