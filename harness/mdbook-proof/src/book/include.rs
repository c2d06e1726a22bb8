//! Checks mdBook's `{{#include}}` links. mdBook itself logs a broken one and exits 0.

use std::fs;
use std::path::Path;

use crate::book::page::{self, Page};
use crate::error::Mistake;

/// mdBook stops expanding at this depth.
const MAX_DEPTH: usize = 10;

pub(crate) fn check(page: &Page) -> Vec<Mistake> {
    let mut mistakes = Vec::new();
    for (offset, target) in links(&page.text) {
        let outcome = if page.snippets.iter().any(|snippet| snippet.span.contains(&offset)) {
            Err("a snippet cannot include a file. Let `mdbook-proof update` write its output".into())
        } else {
            follow(&page.path, target, 0)
        };
        if let Err(message) = outcome {
            let line = page.text[..offset].matches('\n').count() + 1;
            mistakes.push(Mistake { path: page.path.clone(), line, message });
        }
    }
    mistakes
}

/// The offset and the `FILE[:SELECTION]` of each link that is not escaped.
fn links(text: &str) -> impl Iterator<Item = (usize, &str)> {
    text.match_indices("{{").filter_map(|(offset, _)| {
        let link = text[offset + 2..].trim_start().strip_prefix('#')?.split_once("}}")?.0;
        let mut words = link.split_whitespace();
        let includes = matches!(words.next()?, "include" | "rustdoc_include" | "playground");
        (includes && !text[..offset].ends_with('\\')).then_some((offset, words.next()?))
    })
}

fn follow(from: &Path, target: &str, depth: usize) -> Result<(), String> {
    if depth == MAX_DEPTH {
        return Err(format!("`{target}` includes itself. Remove the loop"));
    }
    let (file, selection) = target.split_once(':').unwrap_or((target, ""));
    let path = from.with_file_name("").join(file);
    let text =
        fs::read_to_string(&path).map_err(|cause| format!("cannot include `{file}`: {cause}. Correct the path"))?;
    let text = select(&text, selection)
        .ok_or_else(|| format!("`{file}` has no anchor or line `{selection}`. Correct the link"))?;
    let is_markdown = path.extension().is_some_and(|extension| extension == "md");
    if is_markdown && !page::parse(&path, &text).is_ok_and(|snippets| snippets.is_empty()) {
        return Err(format!("the snippets in `{file}` would never run. Move them into this page"));
    }
    links(&text).try_for_each(|(_, target)| follow(&path, target, depth + 1))
}

/// The lines that `ANCHOR`, `N`, `N:`, `:M` or `N:M` picks, if there are any.
fn select(text: &str, selection: &str) -> Option<String> {
    if selection.is_empty() {
        return Some(text.to_owned());
    }
    let (first, last) = selection.split_once(':').unwrap_or((selection, selection));
    let lines: Vec<&str> = if first.is_empty() || first.parse::<usize>().is_ok() {
        let skipped = first.parse().unwrap_or(1_usize).saturating_sub(1);
        text.lines().take(last.parse().unwrap_or(usize::MAX)).skip(skipped).collect()
    } else {
        let marks = |line: &str, mark: &str| {
            let name = line.split_once(mark).map(|(_, rest)| rest.trim_start());
            let mut words = name?.split(|c: char| !c.is_alphanumeric() && !"_-".contains(c));
            Some(words.next()? == first)
        };
        let from_anchor = text.lines().skip_while(|line| marks(line, "ANCHOR:") != Some(true));
        from_anchor.take_while(|line| marks(line, "ANCHOR_END:") != Some(true)).collect()
    };
    (!lines.is_empty()).then(|| lines.join("\n"))
}
