//! Loads a book, or loose Markdown files, into pages and snippets.
//!
//! Loading only reads. A [`Book`] that opened has no known mistake: its blocks parse, and every fixture
//! and requirement that they name exists. All mistakes are reported at once, each with its line.

pub(crate) mod config;
mod continuation;
mod include;
pub(crate) mod page;
pub(crate) mod part;
pub(crate) mod snippet;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use pulldown_cmark::{Event, Tag};

use crate::book::config::Config;
use crate::book::page::Page;
use crate::book::snippet::Snippet;
use crate::error::{Error, Mistake, Result, shown};

/// Pages whose snippets have been parsed, with the settings that they run under.
#[derive(Debug)]
pub struct Book {
    pub(crate) root: PathBuf,
    pub(crate) config: Config,
    pub(crate) pages: Vec<Page>,
}

impl Book {
    /// Opens a book's folder, or one Markdown file.
    ///
    /// A file takes its settings from the nearest `book.toml` above it, or from a book beside it
    /// that names it under `also`. It needs neither.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let path = path.canonicalize().map_err(Error::io(path))?;
        if !path.is_dir() {
            let (root, config, name) = find_settings_for(&path)?;
            return Self::load(&root, config, vec![(name, String::new())]);
        }
        if !path.join("book.toml").is_file() {
            return Err(Error::Setup(format!(
                "{} has no book.toml. Name a book's folder, or Markdown files",
                shown(&path)
            )));
        }
        let config = Config::read(&path)?;
        let mut files = chapters(&path, &config.src)?;
        files.extend(config.also.iter().map(|file| (file.clone(), String::new())));
        Self::load(&path, config, files)
    }

    fn load(root: &Path, config: Config, files: Vec<(PathBuf, String)>) -> Result<Self> {
        let mut book = Self { root: root.to_owned(), config, pages: Vec::new() };
        let mut mistakes = Vec::new();
        for (name, title) in files {
            let path = root.join(&name);
            let path = path.canonicalize().map_err(Error::io(&path))?;
            if book.pages.iter().any(|page| page.path == path) {
                continue;
            }
            let text = read_page(&path)?;
            match page::parse(&path, &text) {
                Ok(snippets) => {
                    let name: PathBuf = name.components().collect();
                    let name = name.display().to_string();
                    let page = Page { path, name, title, text, snippets };
                    mistakes.extend(include::check(&page));
                    mistakes.extend(book.unknown_names(&page));
                    book.pages.push(page);
                }
                Err(Error::Pages(more)) => mistakes.extend(more),
                Err(other) => return Err(other),
            }
        }
        if mistakes.is_empty() { Ok(book) } else { Err(Error::Pages(mistakes)) }
    }

    fn unknown_names(&self, page: &Page) -> Vec<Mistake> {
        let mut mistakes = Vec::new();
        for Snippet { attributes, line, .. } in &page.snippets {
            let needs = attributes.needs.iter().filter_map(|n| self.config.requirement(n).err());
            let fixture = attributes.fixture.iter().filter(|name| !self.fixture(name).is_dir());
            let fixture = fixture
                .map(|name| format!("unknown fixture `{name}`: there is no folder {}", shown(&self.fixture(name))));
            let at_fence = |message| Mistake { path: page.path.clone(), line: *line, message };
            mistakes.extend(needs.chain(fixture).map(at_fence));
        }
        mistakes
    }

    pub(crate) fn fixture(&self, name: &str) -> PathBuf {
        self.root.join(&self.config.fixtures).join(name)
    }

    /// The folder where this book's reports are kept.
    pub fn reports_folder(&self) -> PathBuf {
        self.root.join(&self.config.reports)
    }
}

/// The folder and the settings that a single file runs with, and its path from that folder.
fn find_settings_for(file: &Path) -> Result<(PathBuf, Config, PathBuf)> {
    let from = |root: &Path| file.strip_prefix(root).unwrap_or(file).to_owned();
    // Settings hold shell code, so those that another user left in /tmp must not apply.
    let owner = |path: &Path| fs::metadata(path).ok().map(|found| found.uid());
    let trusted = [owner(file), Some(0), Some(rustix::process::geteuid().as_raw())];
    let is_book = |root: &Path| owner(&root.join("book.toml")).is_some_and(|uid| trusted.contains(&Some(uid)));
    if let Some(root) = file.ancestors().find(|root| is_book(root)) {
        return Ok((root.to_owned(), Config::read(root)?, from(root)));
    }
    let folder = file.parent().unwrap_or(file);
    for root in fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
        let Some(Ok(config)) = is_book(&root).then(|| Config::read(&root)) else { continue };
        let is_file = |name: &&PathBuf| root.join(name).canonicalize().is_ok_and(|path| path == file);
        if let Some(name) = config.also.iter().find(is_file).cloned() {
            return Ok((root, config, name));
        }
    }
    Ok((folder.to_owned(), Config::default(), from(folder)))
}

fn read_page(path: &Path) -> Result<String> {
    let bytes = fs::read(path).map_err(Error::io(path))?;
    let mistake = |before: &[u8], message: &str| {
        let line = before.split(|&byte| byte == b'\n').count();
        Error::Pages(vec![Mistake { path: path.to_owned(), line, message: message.into() }])
    };
    let not_utf8 = |at| mistake(&bytes[..at], "this is not UTF-8, as mdBook needs. Save it as UTF-8");
    let text = str::from_utf8(&bytes).map_err(|cause| not_utf8(cause.valid_up_to()))?;
    if let Some(at) = text.find('\0') {
        return Err(not_utf8(at));
    }
    match text.match_indices('\r').find(|&(at, _)| bytes.get(at + 1) != Some(&b'\n')) {
        Some((at, _)) => Err(mistake(&bytes[..at], "a line ends in a bare CR. Save it with LF or CRLF")),
        None => Ok(text.to_owned()),
    }
}

/// The files and titles that `SUMMARY.md` links to.
fn chapters(root: &Path, src: &Path) -> Result<Vec<(PathBuf, String)>> {
    let path = root.join(src).join("SUMMARY.md");
    let text = read_page(&path)?;
    let mut chapters = Vec::new();
    let mut events = page::events(&text);
    while let Some((event, span)) = events.next() {
        let Event::Start(Tag::Link { dest_url, .. }) = event else {
            continue;
        };
        if dest_url.is_empty() {
            continue; // A draft chapter.
        }
        let file = src.join(dest_url.replace("%20", " "));
        if !root.join(&file).is_file() {
            let line = text[..span.start].matches('\n').count() + 1;
            let message = format!("there is no chapter `{dest_url}`. Write it, or remove the link");
            return Err(Error::Pages(vec![Mistake { path, line, message }]));
        }
        let mut title = String::new();
        for (event, _) in events.by_ref().take_while(|(_, inner)| *inner != span) {
            if let Event::Text(words) | Event::Code(words) = event {
                title.push_str(&words);
            }
        }
        chapters.push((file, title));
    }
    Ok(chapters)
}
