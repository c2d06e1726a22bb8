//! Loads a book, or loose Markdown files, into pages and snippets.
//!
//! A page passes through [`source`] (includes), [`markdown`] (blocks), [`parse`] (what each block is),
//! [`draft`] and [`steps`] (one snippet), and ends as a [`page::Page`]. Loading only reads, and runs no
//! command of a page. A [`Book`] that [`Book::open`] gives has no known mistake, and all mistakes are
//! reported at once, each with its line.

pub(crate) mod attributes;
pub(crate) mod chapters;
pub(crate) mod config;
pub(crate) mod directives;
mod draft;
pub(crate) mod inputs;
pub(crate) mod markdown;
mod misplaced;
mod misspelt;
pub(crate) mod page;
pub(crate) mod parse;
pub(crate) mod part;
mod problem;
pub(crate) mod snippet;
pub(crate) mod source;
mod steps;
pub(crate) mod syntax;
pub(crate) mod unrun;

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::book::chapters::Chapter;
use crate::book::config::Config;
use crate::book::page::Page;
use crate::book::source::{SourceFile, read_page};
use crate::error::{Error, Mistake, Result, shown};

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
    /// False for a file that belongs to no book, and so has nowhere to keep results.
    pub(crate) has_settings: bool,
}

impl Book {
    /// Opens a book's folder, or one Markdown file.
    ///
    /// A file takes its settings from the nearest `book.toml` above it, or from a book beside it
    /// that names it under `also`. It needs neither.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::load(path.as_ref())?.without_errors()
    }

    pub(crate) fn without_errors(self) -> Result<Self> {
        if self.errors.is_empty() { Ok(self) } else { Err(Error::Pages(self.errors)) }
    }

    /// Like [`Book::open`], but keeps the mistakes in pages.
    pub(crate) fn load(path: &Path) -> Result<Self> {
        let path = path.canonicalize().map_err(Error::io(path))?;
        if !path.is_dir() {
            let found = find_settings_for(&path)?;
            let has_settings = found.is_some();
            let folder = path.parent().unwrap_or(&path);
            let (config, file) =
                found.unwrap_or_else(|| (Config::without_book(folder), path.file_name().unwrap_or_default().into()));
            return Ok(Self {
                has_settings,
                ..Self::from_files(config, vec![Chapter { file, title: String::new() }])?
            });
        }
        if !path.join("book.toml").is_file() {
            let why = format!("{} has no book.toml. Name a book's folder, or Markdown files", shown(&path));
            return Err(Error::Setup(why));
        }
        let config = Config::read(&path)?;
        let (chapters, missing) = chapters::read(&config)?;
        let mut book = Self::from_chapters(config, &chapters)?;
        if book.config.create_missing { &mut book.warnings } else { &mut book.errors }.extend(missing);
        Ok(book)
    }

    /// Loads those of `chapters` that the settings select, and the files under `also`.
    pub(crate) fn from_chapters(config: Config, chapters: &[Chapter]) -> Result<Self> {
        let mut files = chapters::select(chapters, &config)?;
        let left_out = chapters.len() - files.len();
        files.extend(config.also.iter().map(|file| Chapter { file: file.clone(), title: String::new() }));
        Ok(Self { left_out, ..Self::from_files(config, files)? })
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

/// The settings of the book that `file` belongs to, and its path from that book's folder.
fn find_settings_for(file: &Path) -> Result<Option<(Config, PathBuf)>> {
    // Settings hold shell code, so those that another user left in /tmp must not apply.
    let owner = |path: &Path| fs::metadata(path).ok().map(|found| found.uid());
    let trusted = [owner(file), Some(0), Some(rustix::process::geteuid().as_raw())];
    let is_book = |root: &Path| owner(&root.join("book.toml")).is_some_and(|uid| trusted.contains(&Some(uid)));
    if let Some(root) = file.ancestors().find(|root| is_book(root)) {
        return Ok(Some((Config::read(root)?, file.strip_prefix(root).unwrap_or(file).to_owned())));
    }
    let Some(Ok(neighbours)) = file.parent().map(fs::read_dir) else {
        return Ok(None);
    };
    for root in neighbours.flatten().map(|entry| entry.path()).filter(|root| is_book(root)) {
        let Ok(config) = Config::read(&root) else { continue };
        let is_file = |name: &&PathBuf| root.join(name).canonicalize().is_ok_and(|path| path == file);
        if let Some(name) = config.also.iter().find(is_file).cloned() {
            return Ok(Some((config, name)));
        }
    }
    Ok(None)
}
