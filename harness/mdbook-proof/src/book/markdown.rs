//! Finds the code blocks and HTML comments of a page, with the parser that mdBook uses.
//! It also looks into the [containers](super::containers) of other dialects.
//!
//! It reports what is there and where. What any of it means is decided in [`parse`](super::parse).

use std::ops::Range;

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

use crate::book::containers::{Masked, count_option_lines};
use crate::book::info::{Info, Role};

/// How deep fenced containers are opened. A snippet that lies deeper is reported as one that would not run.
const MAX_DEPTH: usize = 10;

#[derive(Debug)]
pub(crate) struct Block {
    pub kind: Kind,
    /// Without fences, a directive's options, and the margin of any list or quote around it.
    pub text: String,
    pub span: Range<usize>,
    pub line: usize,
    /// The line at which `text` starts.
    pub text_line: usize,
    pub last_line: usize,
    /// Whether nothing but blank lines lies between it and the block before.
    pub follows_block: bool,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Kind {
    Fenced {
        /// Its backticks or tildes.
        fence: String,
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
    let mut masked = Masked::new(page);
    let mut blocks = scan(page, &masked);
    for _ in 0..MAX_DEPTH {
        if !masked.open_fenced(page, &blocks) {
            break;
        }
        blocks = scan(page, &masked);
    }
    blocks
}

/// Takes the structure from `masked`, and the text from `page`.
fn scan(page: &str, Masked(masked): &Masked) -> Vec<Block> {
    let newlines: Vec<usize> = page.match_indices('\n').map(|(at, _)| at).collect();
    let line_of = |offset: usize| newlines.partition_point(|&at| at < offset) + 1;
    let mut blocks = Vec::new();
    let mut after_block = false;
    let mut events = events(masked);
    while let Some((event, span)) = events.next() {
        let (line, last_line) = (line_of(span.start), line_of(span.end.saturating_sub(1)));
        let follows_block = std::mem::take(&mut after_block);
        let block =
            |kind, text| Block { kind, text, span: span.clone(), line, text_line: line, last_line, follows_block };
        let mut text_until = |end| text_until(&mut events, end, page, masked);
        match event {
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(info))) => {
                let text = text_until(TagEnd::CodeBlock);
                let is_closed = last_line > line + text.lines().count();
                let has_options = Info::parse(&info).role == Role::CodeDirective;
                let options = if has_options { count_option_lines(&text) } else { 0 };
                let fence = split_fence(&masked[span.clone()]).map_or("", |(fence, _)| fence).to_owned();
                let kind = Kind::Fenced { fence, info: info.into_string(), is_closed };
                let text = text.split_inclusive('\n').skip(options).collect();
                blocks.push(Block { text_line: line + 1 + options, ..block(kind, text) });
                after_block = true;
            }
            Event::Start(Tag::CodeBlock(CodeBlockKind::Indented)) => {
                blocks.push(block(Kind::Indented, text_until(TagEnd::CodeBlock)));
                after_block = true;
            }
            Event::Start(Tag::HtmlBlock) => {
                split_comments(block(Kind::Html, text_until(TagEnd::HtmlBlock)), &mut blocks);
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

fn text_until<'a>(
    events: impl Iterator<Item = (Event<'a>, Range<usize>)>,
    end: TagEnd,
    page: &str,
    masked: &str,
) -> String {
    let mut all = String::new();
    for (event, span) in events.take_while(|(event, _)| *event != Event::End(end)) {
        if let Event::Text(text) | Event::Html(text) = event {
            // The parser makes up some text, such as the spaces that are left of a tab.
            all.push_str(if masked.get(span.clone()) == Some(&text) { &page[span] } else { &text });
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
        blocks.push(Block {
            kind,
            text: text.to_owned(),
            span: html.span.clone(),
            line,
            text_line: line,
            last_line,
            follows_block,
        });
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
