//! Edits to whole lines of a page and of the files that it includes. Every other byte stays as it is.

use std::collections::BTreeMap;

use crate::book::source::{Source, SourceFile};
use crate::error::shown;

#[derive(Debug, Clone, Default)]
struct LineEdit {
    before: Vec<String>,
    is_removed: bool,
    after: Vec<String>,
}

/// Its methods take lines of the expanded text, and it keeps them by file and line on disk.
#[derive(Debug, Clone, Default)]
pub(crate) struct Patch(BTreeMap<(usize, usize), LineEdit>);

impl Patch {
    fn at(&mut self, source: &Source, line: usize) -> &mut LineEdit {
        let origin = source.origin(line);
        self.0.entry((origin.file, origin.line)).or_default()
    }

    pub(super) fn insert_before(&mut self, source: &Source, line: usize, text: &str) {
        self.at(source, line).before.push(as_on_disk(source, line, text));
    }

    pub(super) fn insert_after(&mut self, source: &Source, line: usize, text: &str) {
        self.at(source, line).after.push(as_on_disk(source, line, text));
    }

    /// `text` is what the line holds. It can be removed only if no part of it comes from a link.
    pub(super) fn remove(&mut self, source: &Source, line: usize, text: &str) -> Result<(), String> {
        let origin = source.origin(line);
        let file = &source.files[origin.file];
        let on_disk = if source.files.len() > 1 { file.text.lines().nth(origin.line - 1) } else { None };
        let is_whole =
            on_disk.is_none_or(|on_disk| on_disk.replacen("\\{{#", "{{#", 1).trim_end().ends_with(text.trim()));
        if !is_whole {
            return Err(format!(
                "{}:{} is pieced together by an include. Edit it by hand",
                shown(&file.path),
                origin.line
            ));
        }
        self.at(source, line).is_removed = true;
        Ok(())
    }

    /// Adds the edits of `other`. A file that is included twice gets each of its lines edited once.
    pub(super) fn merge(&mut self, other: &Self) {
        self.0.extend(other.0.clone());
    }

    pub(super) fn apply(&self, source: &Source) -> Vec<SourceFile> {
        let mut files = source.files.clone();
        for (index, file) in files.iter_mut().enumerate() {
            let edits = self.0.range((index, 0)..(index + 1, 0)).map(|(&(_, line), edit)| (line, edit));
            file.text = apply_to_text(&file.text, &edits.collect());
        }
        files
    }
}

/// `text`, which is to stand beside `line`, without the indentation that an include would add to it.
fn as_on_disk(source: &Source, line: usize, text: &str) -> String {
    let indent = text.len() - text.trim_start_matches([' ', '\t']).len();
    text[indent.min(source.origin(line).indent)..].to_owned()
}

fn apply_to_text(text: &str, edits: &BTreeMap<usize, &LineEdit>) -> String {
    let body = text.trim_start_matches('\u{feff}');
    let mut new = text[..text.len() - body.len()].to_owned();
    let mut newline = if body.contains("\r\n") { "\r\n" } else { "\n" };
    // An empty file has a first line to insert at, too.
    for (number, line) in (1..).zip(body.split_inclusive('\n').chain(body.is_empty().then_some(""))) {
        if line.ends_with('\n') {
            newline = if line.ends_with("\r\n") { "\r\n" } else { "\n" };
        }
        let Some(edit) = edits.get(&number) else {
            new += line;
            continue;
        };
        new.extend(edit.before.iter().flat_map(|added| [added, newline]));
        if !edit.is_removed {
            new += line;
            if !edit.after.is_empty() && !line.ends_with('\n') {
                new += newline;
            }
        }
        new.extend(edit.after.iter().flat_map(|added| [added, newline]));
        if !line.is_empty() && !line.ends_with('\n') && new.ends_with(newline) {
            new.truncate(new.len() - newline.len());
        }
    }
    new
}
