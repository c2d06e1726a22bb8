//! Loads a book, or loose Markdown files, into pages and snippets.
//!
//! A page passes through [`includes`], [`markdown`] (blocks), [`parse`] (what each block is),
//! [`draft`] and [`steps`] (one snippet), and ends as a [`page::Page`]. Loading only reads, and runs no
//! command of a page. A [`Book`] that [`Book::open`] gives has no known mistake, and all mistakes are
//! reported at once, each with its line.

pub(crate) mod attributes;
pub(crate) mod chapters;
pub(crate) mod config;
mod containers;
mod defaults;
pub(crate) mod directives;
mod draft;
mod foreign;
mod includes;
pub(crate) mod info;
pub(crate) mod inputs;
pub(crate) mod interpreter;
pub(crate) mod locate;
pub(crate) mod markdown;
mod misplaced;
mod misspelt;
mod mkdocs;
pub(crate) mod page;
pub(crate) mod parse;
pub(crate) mod part;
mod paste;
mod problem;
pub(crate) mod program;
pub(crate) mod python;
pub(crate) mod snippet;
pub(crate) mod source;
mod steps;
pub(crate) mod syntax;
mod unfollowed;
pub(crate) mod unrun;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use crate::book::chapters::Chapter;
use crate::book::config::Config;
use crate::book::info::Info;
use crate::book::page::Page;
use crate::book::source::{SourceFile, read_page};
use crate::error::{Error, Mistake, Result, shown};
use crate::files::{relative_path, without_parent_steps};

/// Pages whose snippets have been parsed, with the settings that they run under.
#[derive(Debug)]
pub struct Book {
    pub(crate) config: Config,
    pub(crate) pages: Vec<Page>,
    pub(crate) errors: Vec<Mistake>,
    /// Chapters that are missing, and that mdBook would create.
    pub(crate) warnings: Vec<Mistake>,
    /// How many chapters the `pages` setting leaves out.
    pub(crate) left_out: usize,
    /// False for pages that have no settings file, and so nowhere to keep results.
    pub(crate) has_settings: bool,
}

impl Book {
    /// Opens a book's directory, any other directory of Markdown files, or one such file.
    ///
    /// The settings come from the nearest `book.toml` or `proof.toml` at or above it, or from a book beside
    /// a file that names it under `also`. None is needed.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::load(path.as_ref())?.without_errors()
    }

    pub(crate) fn without_errors(self) -> Result<Self> {
        if self.errors.is_empty() { Ok(self) } else { Err(Error::Pages(self.errors)) }
    }

    /// Like [`Book::open`], but keeps the mistakes in pages.
    pub(crate) fn load(path: &Path) -> Result<Self> {
        let path = path.canonicalize().map_err(Error::io(path))?;
        let found = locate::settings_for(&path)?;
        let has_settings = found.is_some();
        let book = if path.is_dir() {
            let (config, directory) = found.unwrap_or_else(|| (Config::without_book(&path), PathBuf::new()));
            Self::from_directory(config, &directory)?
        } else {
            let (config, file) = found.unwrap_or_else(|| {
                (Config::without_book(path.parent().unwrap_or(&path)), path.file_name().unwrap_or_default().into())
            });
            Self::from_files(config, vec![Chapter::untitled(file)])?
        };
        Ok(Self { has_settings, ..book })
    }

    /// Loads the pages at or below `directory`, which is a path from the settings.
    fn from_directory(config: Config, directory: &Path) -> Result<Self> {
        let is_whole = directory.as_os_str().is_empty();
        let is_inside = |chapter: &Chapter| {
            without_parent_steps(&config.root.join(&chapter.file)).starts_with(config.root.join(directory))
        };
        let (all, missing) =
            if config.is_book { chapters::read(&config)? } else { (markdown_files(&config, "".as_ref())?, Vec::new()) };
        let mut files = chapters::select(&all, &config)?;
        let mut left_out = all.len() - files.len();
        if !is_whole {
            files.retain(is_inside);
            left_out = all.iter().filter(|chapter| is_inside(chapter)).count() - files.len();
            if files.is_empty() && left_out == 0 {
                // No page of the whole lies there, but it was asked for by name.
                files = markdown_files(&config, directory)?;
            }
        }
        if !config.is_book {
            files.iter().try_for_each(|chapter| locate::refuse_nested_settings(&chapter.file, &config.root))?;
        }
        let also = config.also.iter().cloned().map(Chapter::untitled);
        files.extend(also.filter(|file| is_whole || is_inside(file)));
        let mut book = Self { left_out, ..Self::from_files(config, files)? };
        if book.config.create_missing { &mut book.warnings } else { &mut book.errors }.extend(missing);
        if !book.config.is_book {
            let files = all.iter().map(|chapter| &chapter.file).chain(&book.config.also);
            book.errors.extend(unfollowed::find(&book, files.map(|file| book.config.root.join(file))));
        }
        if is_whole && left_out == 0 && book.errors.is_empty() {
            book.refuse_unused_defaults()?;
        }
        Ok(book)
    }

    /// Loads those of mdBook's `chapters` that the settings select, and the files under `also`.
    pub(crate) fn from_chapters(config: Config, chapters: &[Chapter]) -> Result<Self> {
        let mut files = chapters::select(chapters, &config)?;
        let left_out = chapters.len() - files.len();
        files.extend(config.also.iter().cloned().map(Chapter::untitled));
        Ok(Self { left_out, ..Self::from_files(config, files)? })
    }

    /// A misspelt language under `defaults` would leave its blocks unchecked.
    fn refuse_unused_defaults(&self) -> Result<()> {
        for language in self.config.defaults.keys().filter(|language| *language != defaults::EVERY_SNIPPET) {
            if !self.fenced_blocks().any(|(info, _)| info.language == *language) {
                let file = shown(&self.config.file());
                return Err(Error::Setup(format!(
                    "{file}: `defaults.{language}` matches no block. Correct or remove it"
                )));
            }
        }
        Ok(())
    }

    /// The info string and the text of each fenced block, whether or not it runs.
    pub(crate) fn fenced_blocks(&self) -> impl Iterator<Item = (Info, String)> {
        self.pages.iter().flat_map(|page| markdown::blocks(&page.source.text)).filter_map(|block| match block.kind {
            markdown::Kind::Fenced { info, .. } => Some((Info::parse(&info), block.text)),
            _ => None,
        })
    }

    fn from_files(config: Config, files: Vec<Chapter>) -> Result<Self> {
        let (mut pages, mut errors) = (Vec::new(), Vec::new());
        let mut seen = HashSet::new();
        for Chapter { file, title } in files {
            let path = config.root.join(&file);
            let path = path.canonicalize().map_err(Error::io(&path))?;
            if !seen.insert(path.clone()) {
                continue;
            }
            let text = match read_page(&path) {
                Ok(text) => text,
                Err(Error::Pages(mistakes)) => {
                    errors.extend(mistakes);
                    continue;
                }
                Err(other) => return Err(other),
            };
            let name = file.components().collect::<PathBuf>().display().to_string();
            let page = Page::new(name, title, vec![SourceFile { path, text, is_cut_by_number: false }], &config);
            errors.extend(page.errors.iter().cloned());
            pages.push(page);
        }
        Ok(Self { config, pages, errors, warnings: Vec::new(), left_out: 0, has_settings: true })
    }

    /// The folder where this book's reports are kept.
    pub fn reports_folder(&self) -> PathBuf {
        self.config.reports_folder()
    }

    /// How many sessions have `ignore`.
    pub(crate) fn ignored(&self) -> usize {
        self.pages.iter().map(|page| page.ignored).sum()
    }
}

/// The Markdown files below `directory`. That and they are paths from the settings.
fn markdown_files(config: &Config, directory: &Path) -> Result<Vec<Chapter>> {
    let files = locate::markdown_files(&config.root.join(directory), config)?;
    Ok(files.iter().map(|file| Chapter::untitled(relative_path(&config.root, file))).collect())
}
