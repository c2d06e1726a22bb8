//! A page's text as mdBook assembles it, and the place on disk that each line of it comes from.
//!
//! `{{#include}}` links are expanded by mdBook's rules, so what runs is what readers see. mdBook only logs
//! a broken link; here it is a problem. Work is bounded by [`MAX_BYTES`], [`MAX_DEPTH`] and [`MAX_LINKS`].

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

use crate::error::{Error, Mistake, Result, shown};

/// The most that a page may hold, with all that it includes.
const MAX_BYTES: usize = 8 << 20;
/// mdBook stops expanding at this depth.
const MAX_DEPTH: usize = 10;
const MAX_LINKS: usize = 10_000;
const MAX_MISTAKES: usize = 20;

/// An escaped link, or a link's kind and arguments.
static LINK: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\\\{\{#.*\}\}|\{\{[[:space:]]*#([[:word:]]+)[[:space:]]+([^}]+)\}\}").expect("a valid expression")
});

#[derive(Debug, Clone)]
pub(crate) struct SourceFile {
    pub path: PathBuf,
    pub text: String,
    /// Whether a link picks its lines by number, so that none can be added or removed.
    pub is_cut_by_number: bool,
}

/// Where a line of the expanded text starts.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Origin {
    /// An index into [`Source::files`].
    pub file: usize,
    pub line: usize,
    /// The line of the page itself that holds it, or the link to it.
    pub page_line: usize,
}

#[derive(Debug, Default)]
pub(crate) struct Source {
    pub text: String,
    /// The page, then each file that it includes.
    pub files: Vec<SourceFile>,
    /// One for each line of `text`.
    origins: Vec<Origin>,
}

impl Source {
    /// Expands `files[0]`. Any other `files` stand in for those on disk.
    pub(crate) fn expand(files: Vec<SourceFile>) -> (Self, Vec<Mistake>) {
        let page = files[0].text.clone();
        let first = Origin { file: 0, line: 1, page_line: 1 };
        let source = Self { text: String::new(), files, origins: vec![first] };
        let mut expander = Expander {
            source,
            mistakes: Vec::new(),
            has_reached_limit: false,
            stack: Vec::new(),
            links: 0,
            line_has_text: false,
        };
        let numbers: Vec<usize> = (1..=page.split('\n').count()).collect();
        expander.add(&page, 0, &numbers, None);
        (expander.source, expander.mistakes)
    }

    pub(crate) fn origin(&self, line: usize) -> Origin {
        self.origins[line.clamp(1, self.origins.len()) - 1]
    }

    /// The file and the line in it.
    pub(crate) fn locate(&self, line: usize) -> (&Path, usize) {
        let origin = self.origin(line);
        (&self.files[origin.file].path, origin.line)
    }
}

struct Expander {
    source: Source,
    mistakes: Vec<Mistake>,
    /// Once set, no more links are expanded.
    has_reached_limit: bool,
    /// The file and selection of each link that is being expanded.
    stack: Vec<(usize, String)>,
    links: usize,
    /// Whether the line being built has its origin yet.
    line_has_text: bool,
}

impl Expander {
    /// Adds `text`, whose lines have these `numbers` in `file`. `page_line` is that of the outermost link.
    fn add(&mut self, text: &str, file: usize, numbers: &[usize], page_line: Option<usize>) {
        let origin = |row: usize| Origin { file, line: numbers[row], page_line: page_line.unwrap_or(numbers[row]) };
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
        let (file, mut numbers, mut text) = self.select(target, from.file)?;
        let SourceFile { path, text: whole, .. } = &self.source.files[file];
        if kind == "rustdoc_include" && path.extension().is_some_and(|extension| extension == "rs") {
            // The lines that are not selected are only hidden. The program needs them.
            text = whole.lines().collect::<Vec<_>>().join("\n");
            numbers = (1..=text.split('\n').count()).collect();
        }
        let link = (file, target.split_once(':').unwrap_or_default().1.to_owned());
        if self.stack.contains(&link) {
            return Err(format!("`{target}` includes itself. Remove the loop"));
        }
        if self.stack.len() == MAX_DEPTH {
            return Err(format!(
                "`{target}` lies more than {MAX_DEPTH} includes deep, where mdBook stops. Include it directly"
            ));
        }
        self.stack.push(link);
        self.add(&text, file, &numbers, Some(from.page_line));
        self.stack.pop();
        Ok(())
    }

    /// The file that `FILE[:SELECTION]` names, and the numbers and the text of the lines that it picks.
    fn select(&mut self, target: &str, from: usize) -> Result<(usize, Vec<usize>, String), String> {
        self.links += 1;
        if self.is_over_limit() {
            return Err(format!("this page includes more than {} MiB or {MAX_LINKS} links. Split it", MAX_BYTES >> 20));
        }
        let (name, selection) = target.split_once(':').unwrap_or((target, ""));
        let path = self.source.files[from].path.with_file_name("").join(name);
        let index = self.open(&path).map_err(|cause| format!("cannot include `{name}`: {cause}. Correct the link"))?;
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
        Ok((index, numbers, text))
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

fn read_bounded(path: &Path) -> io::Result<Vec<u8>> {
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a plain file"));
    }
    if metadata.len() > MAX_BYTES as u64 {
        return Err(io::Error::other(format!("it is larger than {} MiB, the limit for a page", MAX_BYTES >> 20)));
    }
    fs::read(path)
}

/// Reads a Markdown file, and refuses one that mdBook and this crate might read differently.
pub(crate) fn read_page(path: &Path) -> Result<String> {
    let bytes = read_bounded(path).map_err(Error::io(path))?;
    let mistake = |before: &[u8], message: &str| {
        let line = before.split(|&byte| byte == b'\n').count();
        Error::Pages(vec![Mistake { path: path.to_owned(), line, message: message.into() }])
    };
    let not_utf8 = |at| mistake(&bytes[..at], "this is not UTF-8, as Markdown tools need. Save it as UTF-8");
    let text = str::from_utf8(&bytes).map_err(|cause| not_utf8(cause.valid_up_to()))?;
    if let Some(at) = text.find('\0') {
        return Err(not_utf8(at));
    }
    match text.match_indices('\r').find(|&(at, _)| bytes.get(at + 1) != Some(&b'\n')) {
        Some((at, _)) => Err(mistake(&bytes[..at], "a line ends in a bare CR. Save it with LF or CRLF")),
        None => Ok(text.to_owned()),
    }
}
