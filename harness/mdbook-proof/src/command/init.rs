//! `init`: adds to a book what it lacks, changes nothing that it has, and lists what a check would run.
//!
//! It runs no snippet, since a book that was never checked may hold commands that do harm. A book that
//! built before builds afterwards, even where `mdbook-proof` is not installed.

use std::collections::BTreeSet;
use std::fmt::Write as _;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use crate::book::attributes::Info;
use crate::book::config::Config;
use crate::book::markdown::{Kind, blocks};
use crate::book::unrun::{SESSION_LANGUAGES, starts_with_prompt};
use crate::book::{Book, chapters};
use crate::error::{Error, Result, shown};
use crate::files::write_atomically;
use crate::site::evidence_page::MARKER;

const TABLE: &str = r#"
[preprocessor.proof]
renderers = ["html"]
# Where mdbook-proof is not installed, the book builds without badges.
optional = true
# The fences, besides `console`, whose blocks are run if they start with `$ `.
fences = [@FENCES@]
# To adopt one chapter at a time, list those that are ready.
# pages = ["intro.md", "tutorial/*"]
# A block with fixture=NAME runs in a copy of this folder's NAME.
fixtures = "fixtures"
# Results are kept here, for the badges and the evidence page. Have git ignore it.
reports = "target/proof"

# A block with needs=git is skipped, with this reason, where the probe fails.
# [preprocessor.proof.needs.git]
# probe = "command -v git"
# reason = "git is not installed"
"#;

pub(super) fn init(root: &Path, log: &mut dyn Write) -> Result<()> {
    let settings = root.join("book.toml");
    if !settings.is_file() {
        return Err(Error::Setup(format!("{} has no book.toml. Run `mdbook init` there first", shown(root))));
    }
    let old_settings = fs::read_to_string(&settings).map_err(Error::io(&settings))?;
    let book = Book::load(root)?;
    let table = old_settings.parse::<toml::Table>().unwrap_or_default();
    if table.get("preprocessor").and_then(|all| all.get("proof")).is_some() {
        let _ = writeln!(log, "{} is set up already", shown(&settings));
    } else {
        let new_settings = append(&old_settings, &TABLE.replace("@FENCES@", &session_fences(&book)));
        if new_settings.parse::<toml::Table>().is_err() {
            return Err(Error::Setup(format!("cannot extend {}. Add [preprocessor.proof] by hand", shown(&settings))));
        }
        let mut changes = evidence_page(root, &book.config)?;
        if changes.is_empty() {
            let _ = writeln!(log, "For an evidence page, put `{MARKER}` in a chapter");
        }
        changes.push((settings, new_settings));
        for (path, text) in changes {
            write_atomically(&path, &text)?;
            let _ = writeln!(log, "wrote {}", shown(&path));
        }
    }
    let _ = write!(log, "{}", survey(&Book::load(root)?, root));
    Ok(())
}

/// The other fence names under which the book has sessions, as the items of a TOML list.
fn session_fences(book: &Book) -> String {
    let mut names = BTreeSet::new();
    for block in book.pages.iter().flat_map(|page| blocks(&page.source.text)) {
        let Kind::Fenced { info, .. } = &block.kind else { continue };
        let info = Info::parse(info);
        if SESSION_LANGUAGES.contains(&info.language.as_str()) && !info.has("ignore") && starts_with_prompt(&block.text)
        {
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
    let mut text = String::new();
    let mut count = 0;
    for page in &book.pages {
        for snippet in page.snippets.iter().filter(|snippet| snippet.attributes.skip.is_none()) {
            count += 1;
            for command in snippet.commands() {
                let (first, rest) = command.text.split_once('\n').unwrap_or((&command.text, ""));
                let more = if rest.is_empty() { "" } else { " …" };
                let _ = writeln!(text, "{}: would run: {first}{more}", page.place(command.line));
            }
        }
    }
    for mistake in book.errors.iter().chain(&book.warnings) {
        let _ = writeln!(text, "{mistake}");
    }
    let check = format!("`mdbook-proof check {}`", shown(root));
    let next = match (count, book.errors.len()) {
        (0, 0) => format!("write a `console` block, then run {check}"),
        (_, 0) => format!("add `ignore` to each block that must not run on this machine, then run {check}"),
        _ => format!("mend those, or list the chapters that are ready under `pages` in book.toml. Then run {check}"),
    };
    text + &format!("Snippets found: {count}. Mistakes: {}\nNext: {next}\n", book.errors.len())
}

/// Adds lines with the line ending that the file uses.
fn append(old: &str, lines: &str) -> String {
    let lines = if old.ends_with('\n') { lines.to_owned() } else { format!("\n{lines}") };
    old.to_owned() + &if old.contains("\r\n") { lines.replace('\n', "\r\n") } else { lines }
}
