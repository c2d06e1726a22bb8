//! Makes a snippet's text show its real output, and proves that the result reads back and passes.
//!
//! Lines that still match are not touched, and a line that changed keeps its wildcards. Output that
//! looks like markup is written as it was printed: the fence grows around backticks, and a hidden
//! `literal` rule marks a line that looks like a command or a wildcard. Nothing here touches the disk.

use crate::book::Book;
use crate::book::info::Info;
use crate::book::markdown::{margin, split_fence};
use crate::book::page::Page;
use crate::book::snippet::{Form, Snippet, Step, strip_prompt};
use crate::book::source::Source;
use crate::command::authored;
use crate::command::patch::Patch;
use crate::compare::diff::Edit;
use crate::compare::pattern::{ANY_TEXT, Pattern, Rules};
use crate::compare::{lines, wildcards};
use crate::error::shown;
use crate::run::faults::{find_faults, matching_view};
use crate::run::output::Output;
use crate::run::runner::Outcome;

pub(crate) struct Change {
    pub patch: Patch,
    pub removes_lines: bool,
    /// Why it might destroy something that the author wrote.
    pub doubt: Option<String>,
}

/// The change that would make a snippet pass. An error says why there is none.
pub(crate) fn plan(outcome: &Outcome<'_>) -> Result<Change, String> {
    let (snippet, source) = (outcome.snippet, &outcome.page.source);
    let mut writer = Writer {
        outcome,
        snippet,
        source,
        margin: margin(&source.text, snippet.output_span.as_ref().unwrap_or(&snippet.span).start),
        change: Change { patch: Patch::default(), removes_lines: false, doubt: None },
        written: Vec::new(),
        literals: Vec::new(),
    };
    for (step, output) in snippet.steps.iter().zip(&outcome.outputs) {
        writer.rewrite_step(step, output)?;
    }
    writer.finish()
}

/// The page with these patches, provided that nothing but output changed and that the snippets now pass.
pub(crate) fn apply(book: &Book, page: &Page, changes: &[(&Outcome<'_>, &Patch)]) -> Result<Page, String> {
    let mut patch = Patch::default();
    for (_, more) in changes {
        patch.merge(more);
    }
    let files = patch.apply(&page.source);
    for (old, new) in page.source.files.iter().zip(&files) {
        let mut uses = book.pages.iter().flat_map(|page| &page.source.files).filter(|file| file.path == old.path);
        if old.text.lines().count() != new.text.lines().count() && uses.any(|file| file.is_cut_by_number) {
            return Err(format!("{} is included by line numbers, which would move. Use anchors", shown(&old.path)));
        }
    }
    let new = Page::new(page.name.clone(), page.title.clone(), files, &book.config);
    let has_same_commands = new.snippets.len() == page.snippets.len()
        && new.snippets.iter().zip(&page.snippets).all(|(new, old)| new.command_texts() == old.command_texts());
    let passes = |(outcome, _): &(&Outcome<'_>, &Patch)| {
        let index = page.snippets.partition_point(|other| other.line < outcome.snippet.line);
        find_faults(&new.snippets[index], &outcome.outputs).is_empty()
    };
    let has_same_files = new.source.files.len() == page.source.files.len();
    if has_same_commands && has_same_files && new.errors.is_empty() && changes.iter().all(passes) {
        Ok(new)
    } else {
        Err("the new output would not read back as it was written. Edit it by hand".into())
    }
}

struct Writer<'a> {
    outcome: &'a Outcome<'a>,
    snippet: &'a Snippet,
    source: &'a Source,
    margin: String,
    change: Change,
    /// Each new line of output.
    written: Vec<String>,
    /// Those of them that need a `literal` rule.
    literals: Vec<String>,
}

impl Writer<'_> {
    fn rewrite_step(&mut self, step: &Step, output: &Output) -> Result<(), String> {
        let (snippet, source) = (self.snippet, self.source);
        let (expected, actual) = (&step.expected, &output.lines);
        let edits = edits(snippet, step, output);
        if let Some((index, why)) = authored::find_loss(expected, output, &edits, self.outcome) {
            let (path, line) = source.locate(step.output_line + index);
            self.change.doubt.get_or_insert(format!("{}:{line} {why}", shown(path)));
        }
        let command = &step.commands[step.commands.len() - 1];
        let removes_first_line = edits.iter().any(|edit| matches!(edit, Edit::Remove(0) | Edit::Replace(0, _)));
        if removes_first_line && command.text.ends_with([' ', '\t']) && command.text.trim_end().ends_with('\\') {
            let (path, line) = source.locate(command.line + command.text.matches('\n').count());
            let why = "has a space after its `\\`, so the command does not go on";
            self.change.doubt.get_or_insert(format!("{}:{line} {why}", shown(path)));
        }
        // The last expected line that has been dealt with.
        let mut previous = None;
        for edit in edits {
            let (removed, added) = match edit {
                Edit::Keep(index) => {
                    previous = Some(index);
                    continue;
                }
                Edit::Remove(index) => (Some(index), None),
                Edit::Add(new) => (None, Some(actual[new].as_str())),
                Edit::Replace(index, new) => (Some(index), Some(actual[new].as_str())),
            };
            if let Some(index) = removed {
                self.change.patch.remove(source, step.output_line + index, &expected[index])?;
                self.change.removes_lines = true;
                previous = removed;
            }
            let Some(added) = added else { continue };
            let old = removed.map(|index| Pattern::new(&expected[index], &snippet.rules)).filter(Pattern::has_wildcard);
            let text = match old.map(|old| self.keep_wildcards(&old, added)) {
                Some(Some(text)) => text,
                _ => {
                    self.refuse_wildcard_in_listing(step, added, output)?;
                    self.as_printed(
                        &self.with_shown_paths(added, removed.map(|index| &expected[index]), output),
                        output,
                    )
                }
            };
            self.written.push(text.clone());
            if snippet.form == Form::Script && snippet.output_span.is_none() {
                continue;
            }
            // The first lines go into the file that holds the output, which may not be the command's.
            let starts_file = source.origin(step.output_line).file != source.origin(step.output_line - 1).file
                && (!step.expected.is_empty()
                    || source.files[source.origin(step.output_line).file].text.trim().is_empty());
            let text = self.indent(&text);
            match previous {
                Some(index) => self.change.patch.insert_after(source, step.output_line + index, &text),
                None if starts_file => self.change.patch.insert_before(source, step.output_line, &text),
                None => self.change.patch.insert_after(source, step.output_line - 1, &text),
            }
        }
        Ok(())
    }

    /// An included listing is shown by other tools too, to which `[..]` means nothing.
    fn refuse_wildcard_in_listing(&self, step: &Step, line: &str, output: &Output) -> Result<(), String> {
        let file = [step.output_line - 1, step.output_line].map(|line| self.source.origin(line).file).into_iter().max();
        let path = &self.source.files[file.unwrap_or_default()].path;
        let is_listing = file != Some(0) && path.extension().is_none_or(|extension| extension != "md");
        if is_listing && output.names_directory && line.contains(ANY_TEXT) {
            let fix = "Let the path differ with a `varies` rule";
            return Err(format!("the output names its temporary directory, which {} cannot show. {fix}", shown(path)));
        }
        Ok(())
    }

    /// `line`, with each path that `varies` covers as the block shows it already: on `old`, or else anywhere.
    /// A new one loses the random name of this run's directory.
    fn with_shown_paths(&self, line: &str, old: Option<&String>, output: &Output) -> String {
        let mut text = line.to_owned();
        for regex in &self.snippet.rules.varying {
            let paths = |line: &str| -> Vec<String> {
                regex.find_iter(line).map(|found| found.as_str().to_owned()).filter(|text| text.contains('/')).collect()
            };
            let all_shown = self.snippet.steps.iter().flat_map(|step| &step.expected);
            for (index, path) in paths(line).iter().enumerate() {
                let last_name = |path: &str| path.rsplit('/').next().map(String::from);
                let in_place = old.and_then(|old| paths(old).into_iter().nth(index));
                let alike =
                    || all_shown.clone().flat_map(|line| paths(line)).find(|other| last_name(other) == last_name(path));
                if let Some(sample) = in_place.or_else(alike) {
                    text = text.replacen(path, &sample, 1);
                }
            }
        }
        if let Some(scratch) = &output.scratch {
            text = text.replace(scratch, "/tmp");
        }
        if Pattern::new(&text, &self.snippet.rules).matches(line) { text } else { line.to_owned() }
    }

    fn keep_wildcards(&mut self, old: &Pattern<'_>, actual: &str) -> Option<String> {
        let is_sound =
            |text: &String| Pattern::new(text, &self.snippet.rules).matches(actual) && strip_prompt(text).is_none();
        let kept = wildcards::carry_over(old, actual).filter(is_sound);
        if kept.is_none() {
            self.change.doubt.get_or_insert(format!("the wildcard in `{}` has no place in the new line", old.text()));
        }
        kept
    }

    fn as_printed(&mut self, line: &str, output: &Output) -> String {
        // A `[..]` that stands for the working folder is meant as a wildcard.
        let printed = if output.names_directory { line.replace(ANY_TEXT, "") } else { line.to_owned() };
        let is_wildcard_too =
            || self.snippet.steps.iter().flat_map(|step| &step.expected).any(|old| old.trim() == line.trim());
        let looks_like_wildcard = Pattern::new(&printed, &self.snippet.rules).has_wildcard() && !is_wildcard_too();
        let looks_like_command =
            strip_prompt(line).is_some() && !matches!(self.snippet.form, Form::Script | Form::Python);
        let is_marked = self.snippet.rules.literal_lines.iter().chain(&self.literals).any(|known| known == line.trim());
        // No comment can hold a `-->`. Unmarked, a wildcard still matches itself.
        if (looks_like_wildcard || looks_like_command)
            && !is_marked
            && !line.contains("-->")
            && !self.snippet.is_hidden()
        {
            self.literals.push(line.trim().to_owned());
        }
        line.to_owned()
    }

    /// A line as it must stand in the file.
    fn indent(&self, text: &str) -> String {
        let link = text.find("{{#").filter(|&at| text[at..].contains("}}"));
        let text = link.map_or(text.to_owned(), |at| format!("{}\\{}", &text[..at], &text[at..]));
        format!("{}{text}", self.margin).trim_end().to_owned()
    }

    /// Sees to the fences, and adds the `literal` rules.
    fn finish(mut self) -> Result<Change, String> {
        let (snippet, source) = (self.snippet, self.source);
        let holder = snippet.output_span.as_ref().unwrap_or(&snippet.span);
        let block = source.text[holder.clone()].trim_end();
        let first_line = source.text[..holder.start].matches('\n').count() + 1;
        let last_line = first_line + block.matches('\n').count();
        let mut trailer = Vec::new();
        if let Some((fence, rest)) = split_fence(block) {
            let inner =
                self.written.iter().filter_map(|line| split_fence(line)).filter(|(inner, _)| inner[..1] == fence[..1]);
            let longer = fence[..1].repeat(inner.map(|(inner, _)| inner.len() + 1).fold(fence.len(), usize::max));
            if snippet.output_span.is_none() {
                // Where the script's fence has no bare `run`, the page's dialect may allow no bare `output` either.
                let info = rest.lines().next().unwrap_or_default();
                if !info.contains('{') && Info::parse(info).has("run") {
                    trailer.extend([String::new(), format!("{longer}text output")]);
                } else {
                    trailer.extend([String::new(), "<!-- proof next output -->".into(), format!("{longer}text")]);
                }
                trailer.extend(self.written.iter().cloned().chain([longer]));
            } else if longer != fence {
                for line in [first_line, last_line] {
                    let text = source.text.lines().nth(line - 1).unwrap_or_default().trim_start_matches('\u{feff}');
                    let (_, rest) = text.split_at(text.find(fence).unwrap_or(0));
                    let own = split_fence(rest).map_or(fence, |(own, _)| own);
                    self.change.patch.remove(source, line, text)?;
                    self.change.patch.insert_before(source, line, &text.replacen(own, &longer, 1));
                }
            }
        }
        if !self.literals.is_empty() {
            trailer.push("<!-- proof".into());
            trailer.extend(self.literals.iter().map(|line| format!("literal {line}")));
            trailer.push("-->".into());
        }
        for text in trailer {
            let text = self.indent(&text);
            self.change.patch.insert_after(source, last_line, &text);
        }
        Ok(self.change)
    }
}

fn edits(snippet: &Snippet, step: &Step, output: &Output) -> Vec<Edit> {
    let is_in_range = |lines: &[String]| {
        snippet.bounds.iter().all(|bound| bound.values(lines).numbers.into_iter().all(|value| bound.allows(value)))
    };
    if snippet.attributes.quiet
        || (matching_view(step, output, &snippet.rules).is_some() && is_in_range(&step.expected))
    {
        return Vec::new();
    }
    let expected = &step.expected;
    let keeping_numbers = lines::edits(expected, &output.lines, &snippet.rules);
    let mut result = Vec::new();
    for edit in &keeping_numbers {
        match *edit {
            Edit::Keep(index) => result.push(expected[index].clone()),
            Edit::Add(new) | Edit::Replace(_, new) => result.push(output.lines[new].clone()),
            Edit::Remove(_) => {}
        }
    }
    // Old numbers are kept only while they are valid. Beside optional lines, they would make a mix that no run printed.
    if is_in_range(&result) && snippet.rules.optional.is_empty() {
        return keeping_numbers;
    }
    lines::edits(expected, &output.lines, &Rules { vary_numbers: false, varying: Vec::new(), ..snippet.rules.clone() })
}
