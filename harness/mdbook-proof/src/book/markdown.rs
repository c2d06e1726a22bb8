//! Finds the code blocks and HTML comments of a page, with the parser that mdBook uses.
//!
//! It reports what is there and where. What any of it means is decided in [`parse`](super::parse).

use std::ops::Range;

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

#[derive(Debug)]
pub(crate) struct Block {
    pub kind: Kind,
    /// Without fences, and without the margin of any list or quote around it.
    pub text: String,
    pub span: Range<usize>,
    pub line: usize,
    pub last_line: usize,
    /// Whether nothing but blank lines lies between it and the block before.
    pub follows_block: bool,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Kind {
    Fenced {
        info: String,
        is_closed: bool,
    },
    Indented,
    /// A comment that is a block of its own. The text is its inside.
    Comment {
        is_closed: bool,
    },
    /// A comment within a paragraph or other HTML.
    InlineComment,
    Html,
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

pub(crate) fn blocks(page: &str) -> Vec<Block> {
    let newlines: Vec<usize> = page.match_indices('\n').map(|(at, _)| at).collect();
    let line_of = |offset: usize| newlines.partition_point(|&at| at < offset) + 1;
    let mut blocks = Vec::new();
    let mut after_block = false;
    let mut events = events(page);
    while let Some((event, span)) = events.next() {
        let (line, last_line) = (line_of(span.start), line_of(span.end.saturating_sub(1)));
        let follows_block = std::mem::take(&mut after_block);
        let block = |kind, text| Block { kind, text, span, line, last_line, follows_block };
        match event {
            Event::Start(Tag::CodeBlock(kind)) => {
                let text = text_until(&mut events, TagEnd::CodeBlock);
                let is_closed = last_line > line + text.lines().count();
                let kind = match kind {
                    CodeBlockKind::Fenced(info) => Kind::Fenced { info: info.into_string(), is_closed },
                    CodeBlockKind::Indented => Kind::Indented,
                };
                blocks.push(block(kind, text));
                after_block = true;
            }
            Event::Start(Tag::HtmlBlock) => {
                split_comments(block(Kind::Html, text_until(&mut events, TagEnd::HtmlBlock)), &mut blocks);
                after_block = true;
            }
            Event::InlineHtml(html) => {
                if let Some(inside) = html.strip_prefix("<!--") {
                    blocks.push(block(Kind::InlineComment, inside.trim_end_matches("-->").to_owned()));
                }
            }
            _ => {}
        }
    }
    blocks
}

fn text_until<'a>(events: impl Iterator<Item = (Event<'a>, Range<usize>)>, end: TagEnd) -> String {
    let mut all = String::new();
    for (event, _) in events.take_while(|(event, _)| *event != Event::End(end)) {
        if let Event::Text(text) | Event::Html(text) = event {
            all.push_str(&text);
        }
    }
    all
}

/// Adds each comment of an HTML block, and each stretch of other HTML.
fn split_comments(html: Block, blocks: &mut Vec<Block>) {
    let (mut rest, mut line) = (html.text.as_str(), html.line);
    let (mut follows_block, mut is_inline) = (html.follows_block, false);
    while !rest.trim().is_empty() {
        let (kind, text, after) = match rest.trim_start().strip_prefix("<!--") {
            Some(inside) => {
                let (text, after) = inside.split_once("-->").unwrap_or((inside, ""));
                let is_closed = text.len() < inside.len();
                (if is_inline { Kind::InlineComment } else { Kind::Comment { is_closed } }, text, after)
            }
            None => {
                is_inline = true;
                let (text, after) = rest.split_at(rest.find("<!--").unwrap_or(rest.len()));
                (Kind::Html, text, after)
            }
        };
        let last_line = line + rest[..rest.len() - after.len()].matches('\n').count();
        blocks.push(Block { kind, text: text.to_owned(), span: html.span.clone(), line, last_line, follows_block });
        (rest, line, follows_block) = (after, last_line, true);
    }
}

/// What continues, on a later line, the lists and quotes that enclose the byte at `offset`.
pub(crate) fn margin(text: &str, offset: usize) -> String {
    let before = text[..offset].rsplit('\n').next().unwrap_or_default();
    let before = before.trim_start_matches('\u{feff}').chars();
    let margin: String = before.map(|c| if matches!(c, '>' | '\t') { c } else { ' ' }).collect();
    // A `>` swallows one space, which must not be the content's.
    if margin.ends_with('>') { margin + " " } else { margin }
}

/// The run of three or more backticks or tildes that starts `line`, and the rest of the line.
pub(crate) fn split_fence(line: &str) -> Option<(&str, &str)> {
    let line = line.trim_start();
    let mark = if line.starts_with('~') { '~' } else { '`' };
    let (fence, rest) = line.split_at(line.len() - line.trim_start_matches(mark).len());
    (fence.len() >= 3).then_some((fence, rest))
}
