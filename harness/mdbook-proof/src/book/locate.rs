//! Finds the settings that apply to a file or a directory, and the Markdown files of a directory that is no book.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ignore::{DirEntry, WalkBuilder};

use crate::book::config::{BOOK_TOML, Config, PROOF_TOML};
use crate::error::{Error, Result, shown};

/// Names that people give to the settings file by mistake.
const WRONG_NAMES: [&str; 4] = [".proof.toml", "mdbook-proof.toml", ".mdbook-proof.toml", "Proof.toml"];

/// The nearest settings at or above `path`, and the way to `path` from their directory. A file may instead be
/// named under `also` by a book beside it.
pub(super) fn settings_for(path: &Path) -> Result<Option<(Config, PathBuf)>> {
    // Settings hold shell code, so those that another user left in /tmp must not apply.
    let owner = |path: &Path| fs::metadata(path).ok().map(|found| found.uid());
    let trusted = [owner(path), Some(0), Some(rustix::process::geteuid().as_raw())];
    let has = |directory: &Path, name: &str| {
        owner(&directory.join(name)).is_some_and(|uid| directory == path || trusted.contains(&Some(uid)))
    };
    for root in path.ancestors() {
        let config = match (has(root, BOOK_TOML), has(root, PROOF_TOML)) {
            (true, true) => return Err(ignored(root, PROOF_TOML, "Move it under [preprocessor.proof] in book.toml")),
            (true, false) => Config::read_book(root)?,
            (false, true) => Config::read_standalone(root)?,
            (false, false) => match WRONG_NAMES.iter().find(|name| has(root, name)) {
                Some(name) => return Err(ignored(root, name, "Rename it to proof.toml")),
                None => continue,
            },
        };
        return Ok(Some((config, path.strip_prefix(root).unwrap_or(path).to_owned())));
    }
    let Some(Ok(neighbours)) = path.parent().filter(|_| path.is_file()).map(fs::read_dir) else {
        return Ok(None);
    };
    for root in neighbours.flatten().map(|entry| entry.path()).filter(|root| has(root, BOOK_TOML)) {
        let Ok(config) = Config::read_book(&root) else { continue };
        let is_file = |name: &&PathBuf| root.join(name).canonicalize().is_ok_and(|named| named == path);
        if let Some(name) = config.also.iter().find(is_file).cloned() {
            return Ok(Some((config, name)));
        }
    }
    Ok(None)
}

fn ignored(directory: &Path, name: &str, fix: &str) -> Error {
    Error::Setup(format!("{} would be ignored. {fix}", shown(&directory.join(name))))
}

/// The Markdown files below `directory`, sorted. Fixtures, and what is hidden, ignored by git or installed by a
/// package manager, are not the project's documents.
pub(crate) fn markdown_files(directory: &Path, config: &Config) -> Result<Vec<PathBuf>> {
    let fixtures = config.root.join(config.fixtures()).canonicalize().ok();
    let is_skipped = move |entry: &DirEntry| {
        let is_generated = || ["CACHEDIR.TAG", "pyvenv.cfg"].iter().any(|mark| entry.path().join(mark).exists());
        entry.file_type().is_some_and(|kind| kind.is_dir())
            && (entry.file_name() == "node_modules" || Some(entry.path()) == fixtures.as_deref() || is_generated())
    };
    let mut walk = WalkBuilder::new(directory);
    // Only the project's own .gitignore files count, so that every checkout has the same pages.
    walk.ignore(false).git_global(false).git_exclude(false).filter_entry(move |entry| !is_skipped(entry));
    let mut files = Vec::new();
    for entry in walk.sort_by_file_name(Ord::cmp).build() {
        let path =
            entry.map_err(|cause| Error::Setup(format!("cannot list {}: {cause}", shown(directory))))?.into_path();
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        if matches!(extension.to_str(), Some("md" | "markdown" | "mdx")) && !path.is_dir() {
            files.push(path);
        }
    }
    Ok(files)
}

/// Refuses a `file` that a directory below `root` has other settings for.
pub(super) fn refuse_nested_settings(file: &Path, root: &Path) -> Result<()> {
    let has_settings =
        |directory: &&Path| [BOOK_TOML, PROOF_TOML].iter().any(|name| root.join(directory).join(name).exists());
    match file.ancestors().skip(1).filter(|directory| !directory.as_os_str().is_empty()).find(has_settings) {
        Some(nested) => Err(Error::Setup(format!(
            "{} has settings of its own. Name it and the other files one by one, or leave it out with \
             `pages = [\"!{}/*\"]` in proof.toml",
            shown(&root.join(nested)),
            nested.display()
        ))),
        None => Ok(()),
    }
}
