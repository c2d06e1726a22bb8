//! Lets a CommonMark parser see into the containers of other dialects: tabs, notes and directives.
//!
//! The parser is given a copy of the page in which each container's marker is overwritten with CommonMark that
//! nests in the same way. The copy has the same length and the same margins, so every offset holds for the page.

use std::ops::Range;

use crate::book::info::{Info, Role};
use crate::book::markdown::{Block, Kind, split_fence};

/// Starts a list item whose content is indented by four spaces, as that of an MkDocs tab or note is.
const LIST_ITEM: &str = "-   x";
/// Separates blocks, as the fence of a container does.
const THEMATIC_BREAK: &str = "___";

/// The copy of a page that the parser reads.
pub(super) struct Masked(pub String);

impl Masked {
    /// Opens MkDocs's containers. A line that only looks like a marker, inside a code block, stays in that block.
    pub(super) fn new(page: &str) -> Self {
        let mut masked = Self(page.to_owned());
        for (start, _) in lines(page).filter(|(_, line)| is_mkdocs_marker(line)) {
            masked.overwrite(start..page.ceil_char_boundary(start + LIST_ITEM.len()), LIST_ITEM, 'x');
        }
        masked
    }

    /// Opens the outermost fenced containers, given the page's `blocks` so far. Tells whether there were any.
    pub(super) fn open_fenced(&mut self, page: &str, blocks: &[Block]) -> bool {
        let mut has_changed = self.open_colon_fences(page, blocks);
        for block in blocks.iter().filter(|block| holds_blocks(block)) {
            let text = page[block.span.clone()].trim_end();
            let opening = text.lines().next().unwrap_or_default();
            self.overwrite(block.span.start..block.span.start + opening.len(), THEMATIC_BREAK, ' ');
            if let Kind::Fenced { is_closed: true, .. } = block.kind {
                let before_closing = text.trim_end_matches(['`', '~']);
                let closing = block.span.start + before_closing.len()..block.span.start + text.len();
                self.overwrite(closing, THEMATIC_BREAK, ' ');
            }
            has_changed = true;
        }
        has_changed
    }

    /// Turns MyST's `:::{code-block}` into a fence of tildes. CommonMark already sees into its other colon fences.
    fn open_colon_fences(&mut self, page: &str, blocks: &[Block]) -> bool {
        let is_in_block = |at: usize| {
            let next = blocks.partition_point(|block| block.span.end <= at);
            blocks.get(next).is_some_and(|block| block.span.contains(&at))
        };
        let mut has_changed = false;
        let mut open_length = None;
        for (start, line) in lines(page).filter(|(_, line)| line.starts_with(":::")) {
            let info = line.trim_start_matches(':');
            let length = line.len() - info.len();
            match open_length {
                Some(opened) if length >= opened && info.is_empty() => open_length = None,
                None if Info::parse(info).role == Role::CodeDirective && !is_in_block(start) => {
                    open_length = Some(length);
                }
                _ => continue,
            }
            self.overwrite(start..start + length, "", '~');
            has_changed = true;
        }
        has_changed
    }

    /// Writes `start`, and then as much of `fill` as keeps the length.
    fn overwrite(&mut self, range: Range<usize>, start: &str, fill: char) {
        let text: String = start.chars().chain(std::iter::repeat(fill)).take(range.len()).collect();
        self.0.replace_range(range, &text);
    }
}

/// Each line without its margin, and the offset at which that text starts.
fn lines(page: &str) -> impl Iterator<Item = (usize, &str)> {
    let mut end = 0;
    page.split_inclusive('\n').map(move |line| {
        end += line.len();
        let text = line.trim_start_matches([' ', '\t', '>', '\u{feff}']);
        (end - text.len(), text.trim_end())
    })
}

/// `!!! note`, `??? note`, `???+ note` or `=== "Tab"`.
fn is_mkdocs_marker(line: &str) -> bool {
    let Some((marker, rest)) = line.split_at_checked(3) else { return false };
    let rest = rest.trim_start_matches(['+', '!']).trim_start();
    line.len() >= LIST_ITEM.len()
        && match marker {
            "!!!" | "???" => rest.starts_with(|c: char| c.is_alphanumeric() || c == '"'),
            "===" => rest.starts_with('"'),
            _ => false,
        }
}

/// Whether `block` is a container with fences or comments in it. One whose fence is too short for those is left
/// closed, to be reported.
fn holds_blocks(block: &Block) -> bool {
    let Kind::Fenced { fence, info, .. } = &block.kind else { return false };
    let info = Info::parse(info);
    if info.role != Role::Container || info.has("ignore") {
        return false;
    }
    let is_too_short = block.text.lines().filter_map(split_fence).any(|(inner, _)| inner.starts_with(fence));
    !is_too_short && ["```", "~~~", ":::", "<!--"].iter().any(|mark| block.text.contains(mark))
}

/// How many lines at the start of a MyST directive's content are its options, with the blank line after them.
pub(super) fn count_option_lines(content: &str) -> usize {
    let lines: Vec<&str> = content.lines().map(str::trim_end).collect();
    let is_option = |line: &str| {
        let name = line.strip_prefix(':').and_then(|rest| rest.split_once(':'));
        name.is_some_and(|(name, _)| !name.is_empty() && !name.contains(' '))
    };
    let count = match lines.split_first() {
        Some((&"---", rest)) => rest.iter().position(|&line| line == "---").map_or(0, |end| end + 2),
        _ => lines.iter().take_while(|line| is_option(line)).count(),
    };
    count + usize::from(lines.get(count) == Some(&""))
}
