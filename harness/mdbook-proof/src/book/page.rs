//! Finds the snippets of a Markdown page.

use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

use crate::book::snippet::{Attributes, Snippet, parse_steps};
use crate::compare::range::Bound;
use crate::error::{Error, Mistake, Result};

#[derive(Debug)]
pub(crate) struct Page {
    pub path: PathBuf,
    /// The path from the book's folder, which is the same on every machine.
    pub name: String,
    pub title: String,
    pub text: String,
    pub snippets: Vec<Snippet>,
}

/// Parses `text` with the extensions that mdBook turns on. Offsets count a byte order mark.
pub(crate) fn events(text: &str) -> impl Iterator<Item = (Event<'_>, Range<usize>)> {
    let body = text.strip_prefix('\u{feff}').unwrap_or(text);
    let mark = text.len() - body.len();
    let options =
        Options::ENABLE_TABLES | Options::ENABLE_FOOTNOTES | Options::ENABLE_DEFINITION_LIST | Options::ENABLE_GFM;
    let events = Parser::new_ext(body, options).into_offset_iter();
    events.map(move |(event, span)| (event, span.start + mark..span.end + mark))
}

/// What continues, on a later line, the lists and quotes that enclose the byte at `offset`.
pub(crate) fn margin(text: &str, offset: usize) -> String {
    let before = text[..offset].rsplit('\n').next().unwrap_or_default();
    let before = before.trim_start_matches('\u{feff}').chars();
    let margin: String = before.map(|c| if matches!(c, '>' | '\t') { c } else { ' ' }).collect();
    // A `>` swallows one space, which must not be the content's.
    if margin.ends_with('>') { margin + " " } else { margin }
}

/// Gives the snippets of `text`, or every mistake in it.
pub(crate) fn parse(path: &Path, text: &str) -> Result<Vec<Snippet>> {
    let newlines: Vec<usize> = text.match_indices('\n').map(|(at, _)| at).collect();
    let line_of = |offset: usize| newlines.partition_point(|&at| at < offset) + 1;
    let mut snippets: Vec<Snippet> = Vec::new();
    let mut mistakes = Vec::new();
    let mut after_snippet = false;
    let mut events = events(text);
    while let Some((event, span)) = events.next() {
        let line = line_of(span.start);
        let follows = std::mem::take(&mut after_snippet);
        let outcome = match event {
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(info))) => {
                let body = text_until(&mut events, TagEnd::CodeBlock);
                let closed = line_of(span.end - 1) > line + body.lines().count();
                let block = parse_block(&info, &body, line, span, closed);
                after_snippet = !matches!(block, Ok(None));
                block.map(|snippet| snippets.extend(snippet))
            }
            Event::Start(Tag::HtmlBlock) => {
                let html = text_until(&mut events, TagEnd::HtmlBlock);
                after_snippet = follows;
                match (directives(&html), snippets.last_mut()) {
                    (None, _) => swallowed_fence(&html, line),
                    (Some(_), _) if !follows => Err((line, MISPLACED.into())),
                    (Some(directives), Some(snippet)) => add_bounds(snippet, directives, line),
                    (Some(_), None) => Ok(()),
                }
            }
            Event::InlineHtml(html) if directives(&html).is_some() => Err((line, MISPLACED.into())),
            _ => Ok(()),
        };
        if let Err((line, message)) = outcome {
            mistakes.push(Mistake { path: path.to_owned(), line, message });
        }
    }
    if !mistakes.is_empty() {
        return Err(Error::Pages(mistakes));
    }
    identify(&mut snippets);
    Ok(snippets)
}

const MISPLACED: &str = "this `proof` comment applies to nothing. Put it directly after a `console` block";

type Parsed<T> = Result<T, (usize, String)>;

fn text_until<'a>(events: impl Iterator<Item = (Event<'a>, Range<usize>)>, end: TagEnd) -> String {
    let mut all = String::new();
    for (event, _) in events.take_while(|(event, _)| *event != Event::End(end)) {
        if let Event::Text(text) | Event::Html(text) = event {
            all.push_str(&text);
        }
    }
    all
}

fn parse_block(info: &str, body: &str, line: usize, span: Range<usize>, closed: bool) -> Parsed<Option<Snippet>> {
    let Some(attributes) = Attributes::parse(info).map_err(|why| (line, why))? else {
        return Ok(None);
    };
    if !closed {
        return Err((line, "this block is never closed. Add its closing fence".into()));
    }
    let steps = parse_steps(body, line + 1)?;
    Ok(Some(Snippet { line, span, id: String::new(), attributes, steps, bounds: Vec::new() }))
}

/// Markdown takes a fence directly under a tag such as `<details>` for more HTML.
fn swallowed_fence(html: &str, first_line: usize) -> Parsed<()> {
    let is_fence = |line: &str| {
        let line = line.trim_start();
        (line.starts_with("```") || line.starts_with("~~~"))
            && line.trim_start_matches(['`', '~', ' ']).starts_with("console")
    };
    match html.lines().position(is_fence) {
        Some(index) if !html.trim_start().starts_with("<!--") => {
            let why = "this block is inside HTML and would never run. Put a blank line before it";
            Err((first_line + index, why.into()))
        }
        _ => Ok(()),
    }
}

/// The inside of a `<!-- proof ... -->` comment.
fn directives(html: &str) -> Option<&str> {
    let rest = html.trim_start().strip_prefix("<!--")?.trim_start().strip_prefix("proof")?;
    let inside = rest.split_once("-->").map_or(rest, |(inside, _)| inside);
    inside.starts_with(char::is_whitespace).then_some(inside)
}

fn add_bounds(snippet: &mut Snippet, directives: &str, first_line: usize) -> Parsed<()> {
    for (line, text) in (first_line..).zip(directives.lines()) {
        if !text.trim().is_empty() {
            snippet.bounds.push(Bound::parse(text, line).map_err(|why| (line, why))?);
        }
    }
    Ok(())
}

/// Gives each snippet an id that survives edits to the prose, but not to what the snippet runs,
/// shows or inherits from its shell. Reports are matched to pages by it.
fn identify(snippets: &mut [Snippet]) {
    let mut shells: HashMap<Option<String>, Digest> = HashMap::new();
    for snippet in snippets {
        let Attributes { fixture, needs, exit, vary, skip, timeout: _ } = &snippet.attributes;
        let shell = shells.entry(fixture.clone()).or_default();
        let mut digest = *shell;
        snippet.steps.iter().for_each(|step| digest.add(&step.command));
        if skip.is_none() {
            *shell = digest;
        }
        digest.add(fixture.as_deref().unwrap_or_default());
        digest.add(&format!("{} {exit} {vary} {}", needs.join("+"), skip.is_some()));
        snippet.steps.iter().for_each(|step| digest.add(&step.expected.join("\n")));
        snippet.bounds.iter().for_each(|bound| digest.add(&bound.to_string()));
        snippet.id = format!("{:016x}", digest.0);
    }
}

/// FNV-1a. Unlike the standard library's hashers, it is the same in every build.
#[derive(Clone, Copy)]
struct Digest(u64);

impl Default for Digest {
    fn default() -> Self {
        Self(0xcbf2_9ce4_8422_2325)
    }
}

impl Digest {
    fn add(&mut self, text: &str) {
        for byte in text.bytes().chain([0xff]) {
            self.0 = (self.0 ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        }
    }
}
