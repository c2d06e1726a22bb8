//! Divides a book into parts, each of which gets a shell of its own.
//!
//! A page has one part for its live snippets and one for each fixture. Parts share nothing, so they can run
//! in any order, and one can be checked again without the others.

use std::path::Path;

use crate::book::Book;
use crate::book::config::{Config, is_include_folder};
use crate::book::page::Page;
use crate::book::snippet::Snippet;

/// The snippets of one page that share a shell.
#[derive(Debug, Clone)]
pub(crate) struct Part<'a> {
    pub page: &'a Page,
    pub stage: Stage<'a>,
    pub snippets: Vec<&'a Snippet>,
    /// Whether the settings give all live shells one working directory.
    pub has_working_folder: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Stage<'a> {
    Fixture(&'a str),
    Live,
    /// A reader's shell, with these fixtures at hand.
    Pasted(Vec<&'a str>, Pasting),
}

/// Which of a page's snippets a reader pastes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Pasting {
    /// Those on fixtures, beside copies of the fixtures.
    Fixtures,
    /// All that the page shows, beside the fixtures themselves and with no wrapper.
    Everything,
}

impl Pasting {
    fn takes(self, snippet: &Snippet) -> bool {
        match (self, snippet.attributes.fixture.as_deref()) {
            (_, Some(name)) if is_include_folder(name) => false,
            (Self::Fixtures, fixture) => fixture.is_some(),
            (Self::Everything, _) => !snippet.is_hidden(),
        }
    }
}

impl Book {
    /// Every snippet is in exactly one of these.
    pub(crate) fn parts(&self) -> Vec<Part<'_>> {
        let has_working_folder = self.config.working_folder.is_some();
        let mut parts: Vec<Part<'_>> = Vec::new();
        for page in &self.pages {
            let first = parts.len();
            for snippet in &page.snippets {
                let stage = snippet.attributes.fixture.as_deref().map_or(Stage::Live, Stage::Fixture);
                match parts[first..].iter_mut().find(|part| part.stage == stage) {
                    Some(part) => part.snippets.push(snippet),
                    None => parts.push(Part { page, stage, snippets: vec![snippet], has_working_folder }),
                }
            }
        }
        parts
    }

    /// Each page's snippets once more. Those on fixtures take a book that tells readers how to paste them.
    pub(crate) fn pasted_parts(&self, pasting: Pasting) -> Vec<Part<'_>> {
        let parts = self.pages.iter().map(|page| {
            let snippets: Vec<_> = page.snippets.iter().filter(|snippet| pasting.takes(snippet)).collect();
            let mut names: Vec<_> = snippets.iter().flat_map(|s| s.attributes.fixture.as_deref()).collect();
            names.sort_unstable();
            names.dedup();
            Part { page, stage: Stage::Pasted(names, pasting), snippets, has_working_folder: false }
        });
        let can_paste = pasting == Pasting::Everything || self.config.paste.selects_fixtures();
        parts.filter(|part| can_paste && !part.snippets.is_empty()).collect()
    }
}

impl Part<'_> {
    /// Such as `intro::live` or `intro::fixture::small`.
    pub(crate) fn name(&self, config: &Config) -> String {
        let page = Path::new(&self.page.name);
        let page = page.strip_prefix(&config.src).unwrap_or(page).with_extension("");
        let page = page.display().to_string().replace("../", "").replace('/', "::");
        match self.stage {
            Stage::Fixture(name) => format!("{page}::fixture::{}", name.replace("../", "").trim_start_matches("./")),
            Stage::Live => format!("{page}::live"),
            Stage::Pasted(..) => format!("{page}::pasted"),
        }
    }

    /// A live part with requirements uses the host itself, and may be measuring it. Parts that work outside
    /// their own scratch directory would race for its files.
    pub(crate) fn runs_alone(&self) -> bool {
        let mut directories = self.snippets.iter().filter_map(|snippet| snippet.attributes.cwd.as_deref());
        match self.stage {
            _ if directories.any(|cwd| cwd.starts_with('/') || cwd.starts_with("..")) => true,
            Stage::Live => self.has_working_folder || self.needs().next().is_some(),
            Stage::Pasted(_, pasting) => pasting == Pasting::Everything,
            Stage::Fixture(_) => false,
        }
    }

    pub(crate) fn needs(&self) -> impl Iterator<Item = &String> {
        let runnable = self.snippets.iter().filter(|snippet| snippet.attributes.skip.is_none());
        runnable.flat_map(|snippet| &snippet.attributes.needs)
    }
}
