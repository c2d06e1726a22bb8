//! Expands a page's includes by the rules of mdBook and [MkDocs](mkdocs), so what runs is what readers see.
//!
//! Those may only log a broken link; here it is a mistake. Work is bounded by [`MAX_BYTES`], [`MAX_DEPTH`] and [`MAX_LINKS`].

use std::io;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

use crate::book::config::Config;
use crate::book::mkdocs::links::{self as mkdocs, Line};
use crate::book::source::{MAX_BYTES, Origin, Source, SourceFile, read_bounded};
use crate::error::{Mistake, shown};

/// mdBook stops expanding at this depth.
const MAX_DEPTH: usize = 10;
const MAX_LINKS: usize = 10_000;
const MAX_MISTAKES: usize = 20;

/// An escaped link, or a link's kind and arguments.
static LINK: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\\\{\{#.*\}\}|\{\{[[:space:]]*#([[:word:]]+)[[:space:]]+([^}]+)\}\}").expect("a valid expression")
});

/// Expands `files[0]`. Any other `files` stand in for those on disk.
pub(super) fn expand(files: Vec<SourceFile>, config: &Config) -> (Source, Vec<Mistake>) {
    let page = files[0].text.clone();
    let first = Origin { file: 0, line: 1, page_line: 1, indent: 0 };
    let mut expander = Expander {
        config,
        source: Source { text: String::new(), files, origins: vec![first] },
        mistakes: Vec::new(),
        has_reached_limit: false,
        stack: Vec::new(),
        links: 0,
        line_has_text: false,
        margin: String::new(),
    };
    let numbers: Vec<usize> = (1..=page.split('\n').count()).collect();
    expander.add(&page, 0, &numbers, None);
    (expander.source, expander.mistakes)
}

/// Some lines of an included file.
struct Excerpt {
    file: usize,
    numbers: Vec<usize>,
    text: String,
}

struct Expander<'a> {
    config: &'a Config,
    source: Source,
    mistakes: Vec<Mistake>,
    /// Once set, no more links are expanded.
    has_reached_limit: bool,
    /// The file and selection of each link that is being expanded.
    stack: Vec<(usize, String)>,
    links: usize,
    /// Whether the line being built has its origin yet.
    line_has_text: bool,
    /// MkDocs indents what it includes as the link is indented.
    margin: String,
}

impl Expander<'_> {
    /// Adds `text`, whose lines have these `numbers` in `file`. `page_line` is that of the outermost link.
    fn add(&mut self, text: &str, file: usize, numbers: &[usize], page_line: Option<usize>) {
        if self.config.is_book || !text.contains(mkdocs::SCISSORS) {
            return self.add_with_mdbook_links(text, file, numbers, page_line);
        }
        let directories = mkdocs::directories(&self.source.files[0].path, self.config);
        for (row, line) in mkdocs::lines(text, !directories.is_empty()).enumerate() {
            match line {
                Line::Text(text) => self.add_with_mdbook_links(&text, file, &numbers[row..], page_line),
                Line::Include { margin, target } if !self.has_reached_limit => {
                    let link =
                        Origin { file, line: numbers[row], page_line: page_line.unwrap_or(numbers[row]), indent: 0 };
                    let outer = self.margin.len();
                    self.margin += margin;
                    if let Err(why) = self.include_for_mkdocs(target, &directories, link) {
                        self.report(why, link);
                    }
                    self.margin.truncate(outer);
                }
                Line::Include { .. } | Line::Mark => {}
            }
        }
    }

    fn add_with_mdbook_links(&mut self, text: &str, file: usize, numbers: &[usize], page_line: Option<usize>) {
        let indent = self.margin.len();
        let origin =
            |row: usize| Origin { file, line: numbers[row], page_line: page_line.unwrap_or(numbers[row]), indent };
        let (mut copied, mut row) = (0, 0);
        self.start_line_at(origin(0));
        // Most pages have no link, and need not wait for the expression to compile.
        let links = if text.contains("{{") { LINK.captures_iter(text).collect() } else { Vec::new() };
        for link in links {
            if self.has_reached_limit {
                break;
            }
            let whole = link.get_match();
            self.copy(&text[copied..whole.start()], &mut row, origin);
            copied = whole.start();
            let (Some(kind), Some(arguments)) = (link.get(1), link.get(2)) else {
                copied += '\\'.len_utf8();
                continue;
            };
            let target = arguments.as_str().split_whitespace().next().unwrap_or_default();
            let outcome = match kind.as_str() {
                "include" | "rustdoc_include" => self.include(kind.as_str(), target, origin(row)).map(|()| {
                    copied = whole.end();
                    row += whole.as_str().matches('\n').count();
                }),
                // It holds Rust, and so no snippets.
                "playground" => self.select(target, file).map(drop),
                _ => Ok(()),
            };
            if let Err(why) = outcome {
                self.report(why, origin(row));
            }
        }
        self.copy(&text[copied..], &mut row, origin);
    }

    fn start_line_at(&mut self, origin: Origin) {
        if !self.line_has_text {
            *self.source.origins.last_mut().expect("there is always a line") = origin;
        }
    }

    fn copy(&mut self, text: &str, row: &mut usize, origin: impl Fn(usize) -> Origin) {
        for piece in text.split_inclusive('\n') {
            if !piece.trim().is_empty() {
                self.start_line_at(origin(*row));
                if self.source.text.is_empty() || self.source.text.ends_with('\n') {
                    self.source.text += &self.margin;
                }
                self.line_has_text = true;
            }
            self.source.text.push_str(piece);
            if piece.ends_with('\n') {
                *row += 1;
                self.source.origins.push(origin(*row));
                self.line_has_text = false;
            }
        }
    }

    /// Blames the page's own link, and names the link at fault if that is in another file.
    fn report(&mut self, mut message: String, link: Origin) {
        if link.file != 0 {
            message += &format!(" (at {}:{})", shown(&self.source.files[link.file].path), link.line);
        }
        self.mistakes.push(Mistake { path: self.source.files[0].path.clone(), line: link.page_line, message });
        self.has_reached_limit = self.is_over_limit() || self.mistakes.len() == MAX_MISTAKES;
    }

    fn is_over_limit(&self) -> bool {
        let bytes_read: usize = self.source.files.iter().map(|file| file.text.len()).sum();
        self.links > MAX_LINKS || self.source.text.len().max(bytes_read) > MAX_BYTES
    }

    fn include(&mut self, kind: &str, target: &str, from: Origin) -> Result<(), String> {
        let mut excerpt = self.select(target, from.file)?;
        let SourceFile { path, text: whole, .. } = &self.source.files[excerpt.file];
        if kind == "rustdoc_include" && path.extension().is_some_and(|extension| extension == "rs") {
            // The lines that are not selected are only hidden. The program needs them.
            excerpt.text = whole.lines().collect::<Vec<_>>().join("\n");
            excerpt.numbers = (1..=excerpt.text.split('\n').count()).collect();
        }
        self.add_excerpt(target, &excerpt, from)
    }

    fn include_for_mkdocs(&mut self, target: &str, directories: &[PathBuf], from: Origin) -> Result<(), String> {
        let (name, selection) = target.split_once(':').filter(|_| !target.contains("://")).unwrap_or((target, ""));
        let index = self.open_link(name, &mkdocs::find(name, directories)?)?;
        let file = &mut self.source.files[index];
        let lines: Vec<&str> = file.text.trim_start_matches('\u{feff}').lines().collect();
        let missing = || format!("`{name}` has no section or line `{selection}`. Correct the link");
        let mut numbers = mkdocs::select(&lines, selection).ok_or_else(missing)?;
        let text = numbers.iter().flat_map(|number| [lines[number - 1], "\n"]).collect();
        // The last newline starts one more line.
        numbers.push(numbers.last().map_or(1, |last| last + 1));
        file.is_cut_by_number |= !mkdocs::is_section(selection) && !selection.is_empty();
        self.add_excerpt(target, &Excerpt { file: index, numbers, text }, from)
    }

    fn add_excerpt(&mut self, target: &str, excerpt: &Excerpt, from: Origin) -> Result<(), String> {
        let link = (excerpt.file, target.split_once(':').unwrap_or_default().1.to_owned());
        if self.stack.contains(&link) {
            return Err(format!("`{target}` includes itself. Remove the loop"));
        }
        if self.stack.len() == MAX_DEPTH {
            return Err(format!(
                "`{target}` lies more than {MAX_DEPTH} includes deep, where mdBook stops. Include it directly"
            ));
        }
        self.stack.push(link);
        self.add(&excerpt.text, excerpt.file, &excerpt.numbers, Some(from.page_line));
        self.stack.pop();
        Ok(())
    }

    /// What mdBook's `FILE[:SELECTION]` picks, in a link of the file `from`.
    fn select(&mut self, target: &str, from: usize) -> Result<Excerpt, String> {
        let (name, selection) = target.split_once(':').unwrap_or((target, ""));
        let index = self.open_link(name, &self.source.files[from].path.with_file_name("").join(name))?;
        let file = &mut self.source.files[index];
        let lines: Vec<&str> = file.text.lines().collect();
        let (first, last) = selection.split_once(':').unwrap_or((selection, selection));
        let is_anchor = !first.is_empty() && first.parse::<usize>().is_err();
        let mut numbers: Vec<usize> = if is_anchor {
            anchored_lines(&lines, first)
        } else {
            (first.parse().unwrap_or(1).max(1)..=last.parse().unwrap_or(usize::MAX).min(lines.len())).collect()
        };
        let has_anchor = is_anchor && lines.iter().any(|line| anchor_name(line, "ANCHOR:") == Some(first));
        if numbers.is_empty() && !selection.is_empty() && !has_anchor {
            return Err(format!("`{name}` has no anchor or line `{selection}`. Correct the link"));
        }
        let text = numbers.iter().map(|number| lines[number - 1]).collect::<Vec<_>>().join("\n");
        if numbers.is_empty() {
            numbers.push(1);
        }
        file.is_cut_by_number |= !is_anchor && !selection.is_empty();
        Ok(Excerpt { file: index, numbers, text })
    }

    /// Counts a link, and gives the index of its file.
    fn open_link(&mut self, name: &str, path: &Path) -> Result<usize, String> {
        self.links += 1;
        if self.is_over_limit() {
            return Err(format!("this page includes more than {} MiB or {MAX_LINKS} links. Split it", MAX_BYTES >> 20));
        }
        self.open(path).map_err(|cause| format!("cannot include `{name}`: {cause}. Correct the link"))
    }

    fn open(&mut self, path: &Path) -> io::Result<usize> {
        let path = path.canonicalize()?;
        let files = &mut self.source.files;
        if let Some(index) = files.iter().position(|file| file.path == path) {
            return Ok(index);
        }
        let text = String::from_utf8(read_bounded(&path)?).map_err(|_| io::Error::other("it is not UTF-8"))?;
        files.push(SourceFile { path, text, is_cut_by_number: false });
        Ok(files.len() - 1)
    }
}

/// The numbers of the lines between an anchor's marks, without the marks of other anchors.
fn anchored_lines(lines: &[&str], anchor: &str) -> Vec<usize> {
    let mut numbers = Vec::new();
    let mut is_inside = false;
    for (number, line) in (1..).zip(lines) {
        match (anchor_name(line, "ANCHOR:"), anchor_name(line, "ANCHOR_END:")) {
            (_, Some(name)) if is_inside && name == anchor => break,
            (Some(name), _) => is_inside |= name == anchor,
            (None, None) if is_inside => numbers.push(number),
            _ => {}
        }
    }
    numbers
}

fn anchor_name<'a>(line: &'a str, mark: &str) -> Option<&'a str> {
    let rest = line.split_once(mark)?.1.trim_start();
    rest.split(|c: char| !c.is_alphanumeric() && !"_-".contains(c)).next().filter(|name| !name.is_empty())
}
