//! Lists a book's chapters with mdBook's own parser of `SUMMARY.md`, and applies the `pages` filter.

use std::path::{Path, PathBuf};

use mdbook_summary::{SummaryItem, parse_summary};

use crate::book::config::Config;
use crate::book::source::read_page;
use crate::compare::pattern::{ANY_TEXT, glob};
use crate::error::{Error, Mistake, Result, shown};

#[derive(Debug, Clone)]
pub(crate) struct Chapter {
    /// The path from the book's folder.
    pub file: PathBuf,
    pub title: String,
}

impl Chapter {
    /// A page that no `SUMMARY.md` lists.
    pub(crate) fn untitled(file: PathBuf) -> Self {
        Self { file, title: String::new() }
    }
}

/// The chapters that exist, and a mistake for each link to one that does not.
pub(crate) fn read(config: &Config) -> Result<(Vec<Chapter>, Vec<Mistake>)> {
    let path = config.root.join(&config.src).join("SUMMARY.md");
    let text = read_page(&path)?;
    let links = links(&text).map_err(|why| Error::Setup(format!("{}: {why}", shown(&path))))?;
    let (mut chapters, mut missing) = (Vec::new(), Vec::new());
    for (link, title) in links {
        let file = config.src.join(&link);
        if config.root.join(&file).is_file() {
            chapters.push(Chapter { file, title });
            continue;
        }
        let link = link.display().to_string();
        let line = text.lines().position(|line| line.replace("%20", " ").contains(&link)).unwrap_or(0) + 1;
        let message = format!("there is no chapter `{link}`. Write it, or remove the link");
        missing.push(Mistake { path: path.clone(), line, message });
    }
    Ok((chapters, missing))
}

/// The file and title of each chapter that is not a draft, in the order of the book.
pub(crate) fn links(summary: &str) -> Result<Vec<(PathBuf, String)>, String> {
    let summary = parse_summary(summary.trim_start_matches('\u{feff}')).map_err(|cause| format!("{cause:#}"))?;
    let mut stack = [summary.prefix_chapters, summary.numbered_chapters, summary.suffix_chapters].concat();
    stack.reverse();
    let mut links = Vec::new();
    while let Some(item) = stack.pop() {
        if let SummaryItem::Link(link) = item {
            links.extend(link.location.map(|file| (file, link.name)));
            stack.extend(link.nested_items.into_iter().rev());
        }
    }
    Ok(links)
}

/// The chapters that `pages` selects. The last pattern that matches decides, and `!` leaves out.
pub(crate) fn select(chapters: &[Chapter], config: &Config) -> Result<Vec<Chapter>> {
    let Some(patterns) = &config.pages else {
        return Ok(chapters.to_vec());
    };
    let starts_with_all = patterns.first().is_some_and(|first| first.starts_with('!'));
    let mut is_selected = vec![starts_with_all; chapters.len()];
    for written in patterns {
        let pattern = written.trim_start_matches('!').trim_start_matches("./").replace('*', ANY_TEXT);
        let mut is_used = false;
        for (chapter, is_selected) in chapters.iter().zip(&mut is_selected) {
            let file: PathBuf = chapter.file.components().collect();
            let names: [&Path; 2] = [&file, file.strip_prefix(&config.src).unwrap_or(&file)];
            if names.iter().any(|name| glob(&pattern, &name.to_string_lossy())) {
                (*is_selected, is_used) = (!written.starts_with('!'), true);
            }
        }
        if !is_used {
            let settings = shown(&config.file());
            let page = if config.is_book { "chapter" } else { "Markdown file" };
            return Err(Error::Setup(format!(
                "{settings}: `{written}` in `pages` matches no {page}. Correct or remove it"
            )));
        }
    }
    Ok(chapters
        .iter()
        .zip(is_selected)
        .filter(|(_, is_selected)| *is_selected)
        .map(|(chapter, _)| chapter.clone())
        .collect())
}
