//! `watch`: checks pages again whenever something that their results depend on is saved.
//!
//! Each round reuses the recorded results of the shells that did not change, so an edit costs one page.
//! Files are polled, as `mdbook serve` polls them, which also works on network and container mounts.

use std::collections::BTreeMap;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use crate::book::Book;
use crate::book::inputs::walk;
use crate::book::locate::markdown_files;
use crate::book::program::{Program, find_declared};
use crate::error::{Error, Result};
use crate::report::log;
use crate::run::options::{Options, Reuse};

const INTERVAL: Duration = Duration::from_millis(250);

/// A mark for the state of each file.
type Snapshot = BTreeMap<PathBuf, String>;

/// Returns only if the book cannot be opened at the start, or `log` is closed.
pub(super) fn watch(path: &Path, build: Option<&str>, mut options: Options, log: &mut dyn Write) -> Result<()> {
    // The last version that could be read. It knows which files to look at.
    let mut book = Book::load(path)?;
    options.reuse = Reuse::UnlessFailed;
    loop {
        let is_built = match build {
            Some(code) => build_until_settled(code, path, &book, &options)?,
            None => true,
        };
        // Taken before the pages are read and run, so that what is saved meanwhile starts another round.
        let earlier = snapshot(path, &book, &options)?;
        let mut outcome = Book::load(path).map(|new| book = new);
        let mut before = snapshot(path, &book, &options)?;
        before.extend(earlier.into_iter().filter(|(file, _)| before.contains_key(file)).collect::<Snapshot>());
        if !is_built {
            outcome = Err(Error::Setup("the build failed, so nothing was checked".into()));
        } else if !book.errors.is_empty() {
            outcome = Err(Error::Pages(book.errors.clone()));
        }
        let mut ran = Vec::new();
        let summary = match outcome.and_then(|()| book.check_and_count(&options, log)) {
            Ok((report, reused)) => {
                // One that the pages themselves replace would start round after round.
                ran.extend(report.snippets.iter().flat_map(|entry| &entry.ran).map(Program::as_it_is_now));
                ran.retain(|program| !program.has_changed());
                log::summary(&report, book.ignored(), reused)
            }
            Err(error) => format!("error: {error}"),
        };
        if writeln!(log, "{summary}\nWatching for changes").is_err() {
            return Ok(());
        }
        let after = loop {
            thread::sleep(INTERVAL);
            let now = snapshot(path, &book, &options)?;
            if now != before || ran.iter().any(Program::has_changed) {
                break now;
            }
        };
        let saved = after.into_iter().filter(|(file, mark)| before.get(file) != Some(mark));
        options.reuse = Reuse::UnlessFailedIn(saved.map(|(file, _)| file).collect());
    }
}

/// Builds again if a file was saved meanwhile, or its results would come from the program before it.
/// A build that itself writes an input each time never settles, so the attempts are few.
fn build_until_settled(code: &str, path: &Path, book: &Book, options: &Options) -> Result<bool> {
    const ATTEMPTS: usize = 3;
    let mut is_built = false;
    for _ in 0..ATTEMPTS {
        let before = snapshot(path, book, options)?;
        is_built = Command::new("bash").args(["-c", code]).status().is_ok_and(|status| status.success());
        if snapshot(path, book, options)? == before {
            break;
        }
    }
    Ok(is_built)
}

fn snapshot(path: &Path, book: &Book, options: &Options) -> Result<Snapshot> {
    let config = &book.config;
    let mut tops = vec![config.root.join(&config.src).join("SUMMARY.md"), config.root.join(config.fixtures())];
    tops.extend(config.inputs.iter().map(|input| config.root.join(input)));
    tops.extend(find_declared(config, &options.search_path()?).into_iter().map(|(_, path)| path));
    tops.extend(book.errors.iter().map(|mistake| mistake.path.clone()));
    for page in &book.pages {
        tops.extend(page.source.files.iter().map(|file| file.path.clone()));
        tops.extend(
            page.snippets.iter().flat_map(|snippet| &snippet.attributes.fixture).map(|name| config.fixture(name)),
        );
    }
    // A chapter or an included file that is missing may yet be written.
    if config.is_book && !(book.errors.is_empty() && book.warnings.is_empty()) {
        tops.push(config.root.join(&config.src));
    }
    if !config.is_book && path.is_dir() {
        // A page may be added. If they cannot be listed, loading them says why.
        tops.extend(path.canonicalize().ok().and_then(|path| markdown_files(&path, config).ok()).unwrap_or_default());
    }
    tops.sort();
    tops.dedup_by(|inner, outer| inner.starts_with(outer));

    let mut snapshot = Snapshot::new();
    for entry in tops.iter().flat_map(|top| walk(top, config)).flatten() {
        let file = entry.metadata().ok().filter(|file| !file.is_dir());
        let mark = file.map(|file| format!("{} {} {} {}", file.ino(), file.len(), file.ctime(), file.ctime_nsec()));
        snapshot.insert(entry.into_path(), mark.unwrap_or_default());
    }
    // Recording a result touches this file, so only its text counts.
    let settings = config.file();
    snapshot.insert(settings.clone(), fs::read_to_string(settings).unwrap_or_default());
    Ok(snapshot)
}
