//! Finds sessions that reach readers through an include which is not followed: MyST's, or a template's or plugin's.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::LazyLock;

use regex::Regex;

use crate::book::Book;
use crate::book::parse::parse;
use crate::book::source::read_page;
use crate::error::{Mistake, shown};

/// `{include} FILE` on a fence, `{% include "FILE" %}`, `{% include-markdown "FILE" %}` and `{! FILE !}`.
static INCLUDE: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?:[`~:]{3}\{include\}|\{%-?\s*include[\w-]*\s|\{!>?)\s*["']?([^\s"'!]+)"#;
    Regex::new(pattern).expect("a valid expression")
});

/// A mistake for each such include of a file with snippets, unless that is a page of `book`, or `known`.
pub(super) fn find(book: &Book, known: impl Iterator<Item = PathBuf>) -> Vec<Mistake> {
    let may_include = |text: &str| ["{include}", "{%", "{!"].iter().any(|start| text.contains(start));
    let pages: Vec<_> = book.pages.iter().filter(|page| may_include(&page.source.text)).collect();
    if pages.is_empty() {
        return Vec::new();
    }
    let mut known: HashSet<PathBuf> = known.filter_map(|path| path.canonicalize().ok()).collect();
    known.extend(book.pages.iter().map(|page| page.path.clone()));
    let mut mistakes = Vec::new();
    for page in pages {
        for found in INCLUDE.captures_iter(&page.source.text) {
            let line = page.source.text[..found.get_match().start()].matches('\n').count() + 1;
            let (path, line) = page.source.locate(line);
            // Each tool has its own idea of where a name starts from.
            let mut places = path.ancestors().skip(1).map(|directory| directory.join(found[1].trim_start_matches('/')));
            let Some(file) = places.find_map(|file| file.canonicalize().ok()) else { continue };
            let has_snippets = || read_page(&file).is_ok_and(|text| !parse(&text, &book.config).snippets.is_empty());
            if !known.contains(&file) && has_snippets() {
                let fix = "List that file under `also` in the settings, or add `ignore` to them";
                let message =
                    format!("the sessions of {} would not run, as this include is not followed. {fix}", shown(&file));
                mistakes.push(Mistake { path: path.to_owned(), line, message });
            }
        }
    }
    mistakes
}
