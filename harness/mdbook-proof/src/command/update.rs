//! `update`: writes the real output into snippets that show something else.
//!
//! It writes only output that it has reason to trust. That rules out a snippet that failed in any other
//! way, and one that ran after a snippet in its shell had failed or was skipped. A page that changed on
//! disk meanwhile is left alone.

use std::fs;
use std::io::Write;

use regex::Regex;

use crate::book::Book;
use crate::book::attributes::Exit;
use crate::book::markdown::{self, Block, Kind};
use crate::book::page::Page;
use crate::book::part::Part;
use crate::book::snippet::Step;
use crate::book::unrun::line_with_own_fence;
use crate::command::check::Check;
use crate::command::patch::Patch;
use crate::command::rewrite::{self, Change};
use crate::error::{Error, Result, shown};
use crate::files::write_atomically;
use crate::report::log;
use crate::report::results::Report;
use crate::run::captures;
use crate::run::faults::is_shown;
use crate::run::interrupt;
use crate::run::options::Options;
use crate::run::runner::Outcome;

/// What `update` does with one snippet.
enum Decision {
    /// It passed, was skipped, or failed in a way that no text cures.
    Nothing,
    Rewrite(Patch),
    LeaveAlone(String),
}

struct Finished<'a> {
    part: Part<'a>,
    snippets: Vec<(Outcome<'a>, Decision)>,
}

impl Book {
    /// Like [`Book::check`], but writes the real output into snippets that show something else.
    ///
    /// Those count as passed. A wrong exit status or a number out of range still fails, and so does a
    /// snippet in which the new output would replace something that its author wrote.
    pub fn update(&self, options: &Options, log: &mut dyn Write) -> Result<Report> {
        self.update_and_count(options, log).map(|(report, _)| report)
    }

    /// Also tells how many results were reused.
    pub(super) fn update_and_count(&self, options: &Options, log: &mut dyn Write) -> Result<(Report, usize)> {
        let mut check = Check::new(self, options, log)?;
        let mut finished = Vec::new();
        check.run(options, |_, part, outcomes| {
            finished.push(Finished { part: part.clone(), snippets: decide(self, outcomes, options.force) })
        })?;
        if interrupt::has_come() {
            for Finished { part, snippets } in finished.drain(..) {
                let outcomes: Vec<_> = snippets.into_iter().map(|(outcome, _)| outcome).collect();
                let _ = write!(check.log, "{}", log::part(&part, &outcomes));
            }
        }
        for page in &self.pages {
            let mut parts: Vec<_> = finished.extract_if(.., |each| each.part.page.path == page.path).collect();
            parts.sort_by_key(|each| each.part.snippets[0].line);
            let new_page = self.rewrite_page(page, &mut parts).and_then(|new| self.save(page, new));
            let new_page = new_page.unwrap_or_else(|error| {
                let _ = writeln!(check.log, "{error}");
                None
            });
            if let Some(new) = &new_page {
                for (_, file) in
                    page.source.files.iter().zip(&new.source.files).filter(|(old, new)| old.text != new.text)
                {
                    check.records.inputs.forget(&file.path, &self.config);
                }
                check.records.inputs.read_page(new, &self.config)?;
            }
            for part in parts {
                report(&mut check, part, new_page.as_ref());
            }
        }
        check.finish()
    }

    /// The page with each rewrite that reads back as it was meant. The others become refusals.
    fn rewrite_page(&self, page: &Page, parts: &mut [Finished<'_>]) -> Result<Option<Page>> {
        let attempt = |parts: &[Finished<'_>]| {
            let mut changes = Vec::new();
            for (outcome, decision) in parts.iter().flat_map(|part| &part.snippets) {
                if let Decision::Rewrite(patch) = decision {
                    changes.push((outcome, patch));
                }
            }
            if changes.is_empty() { Ok(None) } else { rewrite::apply(self, page, &changes).map(Some) }
        };
        if let Ok(new) = attempt(parts) {
            return Ok(new);
        }
        for (outcome, decision) in parts.iter_mut().flat_map(|part| &mut part.snippets) {
            if let Decision::Rewrite(patch) = decision
                && let Err(why) = rewrite::apply(self, page, &[(outcome, patch)])
            {
                *decision = Decision::LeaveAlone(why);
            }
        }
        attempt(parts).map_err(|why| left_alone(page, &why))
    }

    fn save(&self, old: &Page, new: Option<Page>) -> Result<Option<Page>> {
        let Some(new) = new else { return Ok(None) };
        let mut changed = Vec::new();
        for (before, after) in old.source.files.iter().zip(&new.source.files) {
            let now = fs::read(&before.path).map_err(Error::io(&before.path))?;
            // Another page that includes the file may have made the same change.
            if now != before.text.as_bytes() && now != after.text.as_bytes() {
                return Err(left_alone(old, "it changed while its snippets ran. Run the update again"));
            }
            changed.extend((now != after.text.as_bytes()).then_some(after));
        }
        for file in changed {
            write_atomically(&file.path, &file.text)?;
        }
        Ok(Some(new))
    }
}

fn left_alone(page: &Page, why: &str) -> Error {
    Error::Setup(format!("{} was left alone: {why}", shown(&page.path)))
}

/// Decides on each snippet of one part, in order.
fn decide<'a>(book: &Book, outcomes: Vec<Outcome<'a>>, force: bool) -> Vec<(Outcome<'a>, Decision)> {
    let mut decided = Vec::new();
    // Why this shell's state can no longer be trusted, and where it first lacked a snippet.
    let (mut spoilt, mut first_skip): (Option<String>, Option<String>) = (None, None);
    for outcome in outcomes {
        if outcome.starts_shell {
            (spoilt, first_skip) = (None, None);
        }
        let place = |line| outcome.page.place(line);
        let here = place(outcome.snippet.line);
        let is_updatable = !outcome.faults.is_empty() && outcome.faults.iter().all(|fault| fault.updatable);

        let decision = match is_updatable.then(|| rewrite::plan(&outcome)) {
            None => Decision::Nothing,
            Some(Err(why)) => Decision::LeaveAlone(why),
            Some(Ok(Change { patch, removes_lines, doubt })) => {
                let after_skip = first_skip
                    .as_ref()
                    .filter(|_| removes_lines)
                    .map(|skip| format!("it may rely on {skip}, which did not run"));
                let doubt = doubt
                    .or_else(|| {
                        removes_lines.then(|| unpaired_fence(&outcome).or_else(|| lost_sample(&outcome))).flatten()
                    })
                    .or_else(|| shared_output(book, &outcome));
                match spoilt
                    .clone()
                    .or_else(|| failed_command(&outcome, removes_lines))
                    .or(after_skip)
                    .or(doubt)
                    .filter(|_| !force)
                {
                    Some(why) => Decision::LeaveAlone(format!("{why}. Edit it by hand, or use --force")),
                    None => Decision::Rewrite(patch),
                }
            }
        };
        if outcome.skipped.is_some() {
            first_skip.get_or_insert(here);
        } else if !outcome.faults.is_empty() && !matches!(decision, Decision::Rewrite(_)) {
            spoilt.get_or_insert(format!("it may rely on {here}, which failed"));
        }
        decided.push((outcome, decision));
    }
    decided
}

/// Says so if the new output would be that of a failure which the page did not have before.
fn failed_command(outcome: &Outcome<'_>, removes_lines: bool) -> Option<String> {
    let Outcome { snippet, outputs, .. } = outcome;
    let count = snippet.commands().count();
    let endings = outputs.iter().flat_map(|output| &output.endings);
    for (index, ending) in endings.enumerate() {
        for failure in &ending.failures {
            let is_meant = snippet.attributes.exit(index, count) == Exit::Status(failure.status)
                || is_shown(failure, snippet, outputs)
                || (!removes_lines
                    && (failure.status_reader.is_some() || snippet.attributes.exit(index, count) == Exit::Any));
            if !is_meant {
                let command = failure.command.lines().next().unwrap_or_default();
                return Some(format!("`{command}` failed"));
            }
        }
    }
    None
}

/// Says so if the fences after a snippet do not pair up, as when it was closed by the opening fence of the next block.
fn unpaired_fence(outcome: &Outcome<'_>) -> Option<String> {
    let is_broken = |block: &&Block| {
        matches!(block.kind, Kind::Fenced { is_closed: false, .. }) || line_with_own_fence(block).is_some()
    };
    // Only a fence without a name can close a block, and the block that its partner opens then has none either.
    let is_nameless = |block: &&Block| matches!(&block.kind, Kind::Fenced { info, .. } if info.trim().is_empty());
    // Parsing the page again is needed only if there is a fence before the next snippet.
    let page = outcome.page;
    let next = page.snippets.iter().find(|other| other.line > outcome.snippet.last_line && !other.is_hidden());
    let text = &page.source.text[..next.map_or(page.source.text.len(), |next| next.span.start)];
    let has_fence = ["```", "~~~"]
        .iter()
        .any(|fence| text.get(outcome.snippet.span.end..).is_some_and(|rest| rest.contains(fence)));
    let blocks = if has_fence { markdown::blocks(&page.source.text) } else { Vec::new() };
    let later =
        blocks.iter().filter(|block| block.line > outcome.snippet.line && matches!(block.kind, Kind::Fenced { .. }));
    let broken = later.take_while(is_nameless).find(is_broken)?;
    Some(format!("the fence at {} has no partner, so this block may lack its own", outcome.page.place(broken.line)))
}

/// Says so if new output would replace a line that may hold the sample of a `capture` rule.
fn lost_sample(outcome: &Outcome<'_>) -> Option<String> {
    let (regex, _) = new_samples(outcome).into_iter().next()?;
    Some(format!("`capture {regex}` finds no sample on the page, and later commands may still use the old one"))
}

/// The values of the run that have no sample on the page, and would become samples themselves.
fn new_samples<'a>(outcome: &'a Outcome<'_>) -> Vec<(&'a Regex, &'a str)> {
    let mut samples = Vec::new();
    for regex in &outcome.snippet.captures {
        for (step, output) in outcome.snippet.steps.iter().zip(&outcome.outputs) {
            let known = captures::values(regex, &step.expected).len();
            samples.extend(captures::values(regex, &output.lines).into_iter().skip(known).map(|value| (regex, value)));
        }
    }
    samples
}

/// Says so if a snippet's output is a file of its own, which another command or a `file=` block includes too.
fn shared_output(book: &Book, outcome: &Outcome<'_>) -> Option<String> {
    let file_at = |page: &'_ Page, line| page.source.locate(line).0.to_owned();
    let command = |step: &Step| step.commands.iter().map(|command| command.text.clone()).collect::<Vec<_>>();
    for step in outcome.snippet.steps.iter().filter(|step| !step.expected.is_empty()) {
        let file = file_at(outcome.page, step.output_line);
        if file == file_at(outcome.page, step.commands[0].line) {
            continue;
        }
        for (page, snippet) in book.pages.iter().flat_map(|page| page.snippets.iter().map(move |each| (page, each))) {
            let others =
                snippet.steps.iter().filter(|other| !other.expected.is_empty() && command(other) != command(step));
            let mut lines = others.map(|other| other.output_line).chain(snippet.files.iter().map(|file| file.line + 1));
            if let Some(line) = lines.find(|&line| file_at(page, line) == file) {
                return Some(format!("{} is also included in {}", shown(&file), page.place(line.min(snippet.line))));
            }
        }
    }
    None
}

/// Logs and records one shell's results, at the lines that they have in `new_page` if that was written.
fn report(check: &mut Check<'_>, finished: Finished<'_>, new_page: Option<&Page>) {
    let old_page = finished.part.page;
    let page = new_page.unwrap_or(old_page);
    let (mut entries, mut was_rewritten) = (Vec::new(), false);
    for (old, decision) in finished.snippets {
        let snippet = &page.snippets[old_page.snippets.partition_point(|other| other.line < old.snippet.line)];
        let mut outcome = Outcome { page, snippet, ..old.clone() };
        for fault in &mut outcome.faults {
            fault.line = fault.line + snippet.line - old.snippet.line;
        }
        let here = page.place(snippet.line);
        let text = match decision {
            Decision::Rewrite(_) if new_page.is_some() => {
                outcome.faults.clear();
                was_rewritten = true;
                let hint = |(regex, value)| {
                    format!(
                        "{here}: note: `{value}` is now the sample of `capture {regex}`. Write that in later commands\n"
                    )
                };
                format!("{here}: updated\n") + &new_samples(&old).into_iter().map(hint).collect::<String>()
            }
            Decision::LeaveAlone(why) => {
                log::outcome(&outcome, |line| page.place(line)) + &format!("{here}: left alone: {why}\n")
            }
            _ => log::outcome(&outcome, |line| page.place(line)),
        };
        let _ = write!(check.log, "{text}");
        entries.push(check.records.entry(&outcome));
    }
    // Output that was copied from a run agrees with it, whatever it is. Only another run can earn it a badge.
    if was_rewritten {
        check.add_unrecorded(entries);
    } else {
        check.add(&Part { page, ..finished.part }, entries);
    }
}
