//! Finds marks of ours that would spoil a page, since MkDocs is stricter about fences and comments than CommonMark.

use std::path::Path;

use super::project;
use crate::book::attributes::Attributes;
use crate::book::directives;
use crate::book::info::{Info, key};
use crate::book::markdown::{self, Block, Kind};
use crate::book::problem::Problem;

/// A problem for each fence or comment of ours that MkDocs would show as plain text, if `page` is in its site.
pub(crate) fn examine(page: &Path, text: &str) -> Vec<Problem> {
    if !project(page).is_some_and(|project| page.starts_with(project.join("docs"))) {
        return Vec::new();
    }
    let is_ours = |word: &String| Attributes::NAMES.contains(&key(word).trim_start_matches("no-"));
    let lines: Vec<&str> = text.lines().collect();
    let examine = |block: Block| {
        let why = match &block.kind {
            Kind::Fenced { info, .. } if !info.contains('{') && Info::parse(info).words.iter().any(is_ours) => {
                let (language, words) = info.split_once([',', ' '])?;
                format!("MkDocs would not show this block as code. Start it with `{{ .{language} {words} }}`")
            }
            Kind::Comment { .. } if directives::body(&block.text).is_some() => {
                let lines = lines.get(block.line - 1..block.last_line)?;
                let is_shown = lines[0].starts_with([' ', '\t']) && lines.iter().any(|line| line.trim().is_empty());
                is_shown.then(|| "MkDocs would show this indented comment to readers. Remove its blank lines".into())?
            }
            _ => return None,
        };
        Some(Problem::error(block.line, why))
    };
    markdown::blocks(text).into_iter().filter_map(examine).collect()
}
