//! `init`: adds to a book or a directory the settings that it lacks, changes nothing that it has, and lists what a check would run.
//!
//! It runs no snippet, since a book that was never checked may hold commands that do harm. A book that
//! built before builds afterwards, even where `mdbook-proof` is not installed.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::slice;

use crate::book::config::{BOOK_TOML, Config, PROOF_TOML};
use crate::book::info::SESSION_LANGUAGES;
use crate::book::unrun::starts_with_prompt;
use crate::book::{Book, chapters, python};
use crate::command::list;
use crate::error::{Error, Result, shown};
use crate::files::write_atomically;
use crate::site::evidence_page::MARKER;

const TABLE_HEADING: &str = r#"
[preprocessor.proof]
renderers = ["html"]
# Where mdbook-proof is not installed, the book builds without badges.
optional = true
"#;

const SETTINGS: &str = r#"# The fences, besides `console`, whose blocks are run if they start with `$ ` or `>>> `.
fences = [@FENCES@]
# To adopt one page at a time, list those that are ready.
# pages = ["intro.md", "tutorial/*"]
# A block with fixture=NAME runs in a copy of this directory's NAME.
fixtures = "fixtures"
# Results are kept here. Have git ignore it.
reports = "target/proof"

# A block with needs=git is skipped, with this reason, where the probe fails.
# needs.git = { probe = "command -v git", reason = "git is not installed" }
"#;

pub(super) fn init(root: &Path, log: &mut dyn Write) -> Result<()> {
    if root.is_file() {
        return Err(Error::Setup(format!("{} is a file. Name the directory that is to get the settings", shown(root))));
    }
    let book = Book::load(root)?;
    let settings = SETTINGS.replace("@FENCES@", &session_fences(&book));
    let changes = if root.join(BOOK_TOML).is_file() {
        extend_book(root, &book.config, &settings, log)?
    } else if book.has_settings {
        Vec::new()
    } else {
        vec![(root.join(PROOF_TOML), format!("# Settings of mdbook-proof.\n\n{settings}"))]
    };
    if changes.is_empty() {
        let _ = writeln!(log, "{} is set up already", shown(&book.config.file()));
    }
    for (path, text) in changes {
        write_atomically(&path, &text)?;
        let _ = writeln!(log, "wrote {}", shown(&path));
    }
    let _ = write!(log, "{}", survey(&Book::load(root)?, root));
    Ok(())
}

/// The files to write for a book. There are none if it has our table already.
fn extend_book(root: &Path, config: &Config, settings: &str, log: &mut dyn Write) -> Result<Vec<(PathBuf, String)>> {
    let path = root.join(BOOK_TOML);
    let old = fs::read_to_string(&path).map_err(Error::io(&path))?;
    let table = old.parse::<toml::Table>().unwrap_or_default();
    if table.get("preprocessor").and_then(|all| all.get("proof")).is_some() {
        return Ok(Vec::new());
    }
    let new = append(&old, &format!("{TABLE_HEADING}{settings}"));
    if new.parse::<toml::Table>().is_err() {
        return Err(Error::Setup(format!("cannot extend {}. Add [preprocessor.proof] by hand", shown(&path))));
    }
    let mut changes = evidence_page(root, config)?;
    if changes.is_empty() {
        let _ = writeln!(log, "For an evidence page, put `{MARKER}` in a chapter");
    }
    changes.push((path, new));
    Ok(changes)
}

/// The other fence names under which the pages have sessions, as the items of a TOML list.
fn session_fences(book: &Book) -> String {
    let mut names = BTreeSet::new();
    for (info, text) in book.fenced_blocks() {
        let language = info.language.as_str();
        let is_shell = SESSION_LANGUAGES.contains(&language) && starts_with_prompt(&text);
        let is_python = !["console", python::LANGUAGE].contains(&language) && python::starts_session(&text);
        if (is_shell || is_python) && !info.has("ignore") {
            names.insert(format!("\"{}\"", info.language));
        }
    }
    Vec::from_iter(names).join(", ")
}

/// The files to write for an evidence page. There are none if its name is taken, or mdBook would not accept the link.
fn evidence_page(root: &Path, config: &Config) -> Result<Vec<(PathBuf, String)>> {
    let src = root.join(&config.src);
    let (summary, page) = (src.join("SUMMARY.md"), src.join("evidence.md"));
    let old = fs::read_to_string(&summary).map_err(Error::io(&summary))?;
    let new = append(&old, "\n[Evidence](evidence.md)\n");
    let count = |text: &str| chapters::links(text).map_or(0, |links| links.len());
    if page.exists() || count(&new) != count(&old) + 1 {
        return Ok(Vec::new());
    }
    Ok(vec![(page, format!("# Evidence\n\n{MARKER}\n")), (summary, new)])
}

/// Each command that a check would run, each thing that would stop it, and what to do next.
fn survey(book: &Book, root: &Path) -> String {
    let mistakes: String = book.errors.iter().map(|mistake| format!("{mistake}\n")).collect();
    let check = format!("`mdbook-proof check {}`", shown(root));
    let next = if !mistakes.is_empty() {
        format!("fix those, or list the pages that are ready under `pages` in the settings. Then run {check}")
    } else if book.pages.iter().all(|page| page.snippets.is_empty()) {
        format!("write a `console` block, then run {check}")
    } else {
        format!("add `ignore` to each block that must not run on this machine, then run {check}")
    };
    format!("{}{mistakes}{}\nNext: {next}\n", list::list(book), list::summary(slice::from_ref(book)))
}

/// Adds lines with the line ending that the file uses.
fn append(old: &str, lines: &str) -> String {
    let lines = if old.ends_with('\n') { lines.to_owned() } else { format!("\n{lines}") };
    old.to_owned() + &if old.contains("\r\n") { lines.replace('\n', "\r\n") } else { lines }
}
