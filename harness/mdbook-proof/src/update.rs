//! Writes real output into failing snippets, and changes no other byte.

use std::fs;
use std::io::Write;
use std::path::Path;

use crate::align::{Edit, align};
use crate::error::{Error, Result, shown};
use crate::page::{self, Page};
use crate::pattern::{self, ANY_TEXT};
use crate::run::Outcome;
use crate::shell::Output;
use crate::snippet::{Snippet, Step, strip_prompt};
use crate::verdict::judge;

/// Whether the snippet failed, and only in ways that its real output cures.
pub(crate) fn is_curable(outcome: &Outcome<'_>) -> bool {
    !outcome.faults.is_empty() && outcome.faults.iter().all(|fault| fault.updatable)
}

/// Rewrites `outcomes`, which are curable snippets of `page` in order, and gives the new text.
pub(crate) fn update_page(page: &Page, outcomes: &[&Outcome<'_>]) -> Result<String> {
    let refuse = |why: &str| Error::Setup(format!("{} was left alone: {why}", shown(&page.path)));
    let text = rewrite(page, outcomes)
        .ok_or_else(|| refuse("the new output would not read back as it was written. Edit the page by hand"))?;
    if fs::read(&page.path).map_err(Error::io(&page.path))? != page.text.as_bytes() {
        return Err(refuse("it changed while its snippets ran. Run the update again"));
    }
    write_atomically(&page.path, &text)?;
    Ok(text)
}

/// The page's new text, provided that it parses and passes.
pub(crate) fn rewrite(page: &Page, outcomes: &[&Outcome<'_>]) -> Option<String> {
    let source: Vec<&str> = page.text.split_inclusive('\n').collect();
    let mut text = String::new();
    let mut copied = 0;
    for &&Outcome { snippet, ref outputs, .. } in outcomes {
        let margin = page::margin(&page.text, snippet.span.start);
        let newline = if source[snippet.line - 1].ends_with("\r\n") { "\r\n" } else { "\n" };
        let fence = fence(&page.text[snippet.span.clone()]);
        for (step, output) in snippet.steps.iter().zip(outputs) {
            let first = step.output_line() - 1;
            text.extend(source[copied..first].iter().copied());
            copied = first + step.expected.len();
            for edit in edits(snippet, step, output) {
                match edit {
                    Edit::Keep(index) => text.push_str(source[first + index]),
                    Edit::Remove(_) => {}
                    Edit::Add(line) if line.is_empty() => text.extend([margin.trim_end(), newline]),
                    Edit::Add(line) => text.extend([&margin, &disarm(&line, fence), newline]),
                }
            }
        }
    }
    text.extend(source[copied..].iter().copied());

    let reread = page::parse(&page.path, &text).ok()?;
    let passes = |outcome: &&Outcome<'_>| {
        let index = page.snippets.partition_point(|other| other.line < outcome.snippet.line);
        reread[index].steps.len() == outcome.outputs.len() && judge(&reread[index], &outcome.outputs).is_empty()
    };
    (reread.len() == page.snippets.len() && outcomes.iter().all(passes)).then_some(text)
}

fn edits(snippet: &Snippet, step: &Step, output: &Output) -> Vec<Edit> {
    let in_range =
        |lines: &[String]| snippet.bounds.iter().all(|bound| bound.values(lines).into_iter().all(|v| bound.allows(v)));
    let vary = snippet.attributes.vary;
    if pattern::matches(&step.expected, &output.lines, vary) && in_range(&step.expected) {
        return (0..step.expected.len()).map(Edit::Keep).collect();
    }
    let gentle = align(&step.expected, &output.lines, vary);
    let result = gentle.iter().filter_map(|edit| match edit {
        Edit::Keep(index) => Some(step.expected[*index].clone()),
        Edit::Add(line) => Some(line.clone()),
        Edit::Remove(_) => None,
    });
    // Old numbers are kept only while they are valid.
    if in_range(&result.collect::<Vec<_>>()) { gentle } else { align(&step.expected, &output.lines, false) }
}

/// The run of backticks or tildes that opens `block`.
pub(crate) fn fence(block: &str) -> &str {
    let mark = if block.starts_with('~') { '~' } else { '`' };
    &block[..block.len() - block.trim_start_matches(mark).len()]
}

/// Hides behind a wildcard whatever would not be read back as output.
fn disarm(line: &str, fence: &str) -> String {
    let line = line.replace(|c: char| c.is_control() && c != '\t', ANY_TEXT);
    let line = line.replace("{{#", "{[..]#");
    if strip_prompt(&line).is_some() {
        line.replacen('$', ANY_TEXT, 1)
    } else if line.trim_start().starts_with(fence) || pattern::is_any_lines(&line) {
        format!("{ANY_TEXT}{line}")
    } else {
        line
    }
}

/// Replaces or creates a file, so that readers see all of the old text or all of the new.
pub(crate) fn write_atomically(path: &Path, text: &str) -> Result<()> {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
    let write = || {
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        if path.exists() && !path.is_file() {
            return fs::write(&path, text); // Such as /dev/stdout.
        }
        let folder = path.parent().unwrap_or(&path);
        fs::create_dir_all(folder)?;
        let usual = fs::Permissions::from_mode(0o666);
        let mut file = tempfile::Builder::new().permissions(usual).tempfile_in(folder)?;
        file.write_all(text.as_bytes())?;
        if let Ok(old) = fs::metadata(&path) {
            // Only root can give a file away, and only root needs to.
            let _ = fchown(file.as_file(), Some(old.uid()), Some(old.gid()));
            file.as_file().set_permissions(old.permissions())?;
        }
        file.as_file().sync_all()?;
        file.persist(&path).map(drop).map_err(|failure| failure.error)
    };
    write().map_err(Error::io(path))
}
