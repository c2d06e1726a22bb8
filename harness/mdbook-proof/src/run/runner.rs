//! Runs parts: decides what this host can run, gives each part a shell, and schedules the shells.
//!
//! Parts run side by side, except live ones with requirements, which may be measuring the host, and those
//! that share a working directory. These run alone, after the others.

use std::collections::BTreeSet;
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use crate::book::Book;
use crate::book::page::Page;
use crate::book::part::{Part, Pasting, Stage};
use crate::book::program::Program;
use crate::book::snippet::{Form, Snippet};
use crate::error::{Error, Result, shown};
use crate::run::execute::{State, is_plain, run_snippet, write_file};
use crate::run::faults::{Fault, find_faults};
use crate::run::interrupt;
use crate::run::options::{Kind, Options};
use crate::run::output::{End, Ending, Output};
use crate::run::probes::{Unmet, probe};
use crate::run::session::{Session, Variables, last_lines};
use crate::run::supervisor::Supervisor;

const STATE: &str = "the `paste.unchanged` setting";

/// What became of one snippet.
#[derive(Debug, Clone)]
pub(crate) struct Outcome<'a> {
    pub page: &'a Page,
    pub snippet: &'a Snippet,
    pub outputs: Vec<Output>,
    pub faults: Vec<Fault>,
    /// Why it was left out.
    pub skipped: Option<String>,
    /// Whether an earlier failure kept it from running. It then has a fault that says so.
    pub not_reached: bool,
    pub time: Duration,
    /// The programs that it ran, and that no earlier snippet of its shell did.
    pub programs: Vec<Program>,
    /// Its shell's `PATH`.
    pub search_path: String,
    /// Whether it is the first of its shell, and so relies on no other snippet.
    pub starts_shell: bool,
}

impl<'a> Outcome<'a> {
    pub(crate) fn new(page: &'a Page, snippet: &'a Snippet) -> Self {
        let (outputs, faults, skipped, not_reached, time, programs, search_path, starts_shell) = Default::default();
        Self { page, snippet, outputs, faults, skipped, not_reached, time, programs, search_path, starts_shell }
    }

    fn fail(&mut self, summary: String) {
        self.faults.push(Fault { line: self.snippet.line, summary, detail: String::new(), updatable: false });
    }

    /// Whether it failed for a reason other than Ctrl-C.
    fn has_failed_by_itself(&self) -> bool {
        let mut endings = self.outputs.iter().flat_map(|output| &output.endings);
        self.faults.len() > usize::from(endings.any(|ending| ending.end == End::Interrupted))
    }

    /// Adds the failures of the jobs that the command at `line` started, if it is one of this snippet's.
    fn add_job_failures(&mut self, line: usize, found: &Ending) {
        let endings = self.outputs.iter_mut().flat_map(|output| &mut output.endings);
        for (_, ending) in self.snippet.commands().zip(endings).filter(|(command, _)| command.line == line) {
            ending.failures.extend_from_slice(&found.failures);
            if ending.hidden_status.is_none() {
                (ending.hidden_status, ending.hidden_stage) = (found.hidden_status, found.hidden_stage.clone());
            }
        }
    }

    fn is_waiting(&self) -> bool {
        self.skipped.is_none() && self.faults.is_empty() && self.outputs.is_empty()
    }
}

/// What this host can do for a snippet.
pub(crate) enum Plan {
    Run,
    Skip(String),
    Fail(String),
}

pub(crate) struct Runner<'a> {
    book: &'a Book,
    options: &'a Options,
    unmet: Unmet<'a>,
}

/// The parts that `options` selects, in the book's order.
pub(crate) fn select<'a>(book: &'a Book, options: &Options) -> Result<Vec<Part<'a>>> {
    let parts = if options.kind == Some(Kind::Pasted) { book.pasted_parts(options.pasting) } else { book.parts() };
    for place in &options.only {
        if !parts.iter().any(|part| place.reach(part).is_some()) {
            let line = place.line.map(|line| format!(":{line}")).unwrap_or_default();
            return Err(Error::Setup(format!("there is no snippet at {}{line}", shown(&place.file))));
        }
    }
    Ok(parts.into_iter().filter_map(|part| options.select(part)).collect())
}

impl<'a> Runner<'a> {
    /// Probes the requirements that `parts` name.
    pub(crate) fn new(book: &'a Book, options: &'a Options, parts: &[Part<'a>]) -> Result<Self> {
        for name in options.require.iter().chain(&options.needing) {
            book.config.requirement(name).map_err(Error::Setup)?;
        }
        let unmet = probe(&book.config, &parts.iter().flat_map(Part::needs).collect(), options)?;
        Ok(Self { book, options, unmet })
    }

    pub(crate) fn plan(&self, snippet: &Snippet) -> Plan {
        if let Some(reason) = &snippet.attributes.skip {
            return Plan::Skip(format!("never run: {reason}"));
        }
        let mut reasons = Vec::new();
        for name in &snippet.attributes.needs {
            let Some(why) = self.unmet.get(name.as_str()) else { continue };
            if self.options.require.contains(name) {
                return Plan::Fail(format!("PROOF_REQUIRE demands {name}, but {why}"));
            }
            reasons.push(format!("{name} ({why})"));
        }
        if reasons.is_empty() { Plan::Run } else { Plan::Skip(format!("needs {}", reasons.join(", "))) }
    }

    /// Runs `parts`, and calls `finished` on this thread as each one ends.
    pub(crate) fn run_all(&self, parts: &[Part<'a>], mut finished: impl FnMut(&Part<'a>, Vec<Outcome<'a>>)) {
        let (alone, together): (Vec<_>, Vec<_>) = parts.iter().partition(|part| part.runs_alone());
        for (parts, jobs) in [(together, self.options.jobs.get()), (alone, 1)] {
            let threads = jobs.min(parts.len());
            let queue = Mutex::new(parts.into_iter());
            let next_part = || queue.lock().ok()?.next().filter(|_| !interrupt::has_come());
            let (sender, receiver) = mpsc::channel();
            thread::scope(|scope| {
                for sender in vec![sender; threads] {
                    scope.spawn(move || {
                        let mut spare = None;
                        while let Some(part) = next_part() {
                            let _ = sender.send((part, self.run_part(part, &mut spare)));
                        }
                    });
                }
                for (part, outcomes) in receiver.iter().filter(|(_, outcomes)| !outcomes.is_empty()) {
                    finished(part, outcomes);
                }
            });
        }
    }

    /// Gives an outcome for each of the part's snippets, in order. After Ctrl-C, it gives them only as far as
    /// the last that had failed.
    pub(crate) fn run_part(&self, part: &Part<'a>, spare: &mut Option<Supervisor>) -> Vec<Outcome<'a>> {
        let mut outcomes = Vec::new();
        for &snippet in &part.snippets {
            let mut outcome = Outcome::new(part.page, snippet);
            match self.plan(snippet) {
                Plan::Run => {}
                Plan::Skip(why) => outcome.skipped = Some(why),
                Plan::Fail(why) => outcome.fail(why),
            }
            outcomes.push(outcome);
        }
        let mut rest = &mut outcomes[..];
        while !rest.is_empty() {
            let (of_shell, later) = rest.split_at_mut(first_shell_length(part, rest));
            of_shell[0].starts_shell = true;
            self.run_in_one_shell(part, of_shell, spare);
            rest = later;
        }
        if interrupt::has_come() {
            let has_failed = |outcome: &Outcome<'_>| !outcome.not_reached && outcome.has_failed_by_itself();
            outcomes.truncate(outcomes.iter().rposition(has_failed).map_or(0, |last| last + 1));
        }
        outcomes
    }

    fn run_in_one_shell(&self, part: &Part<'a>, outcomes: &mut [Outcome<'a>], spare: &mut Option<Supervisor>) {
        let Some(last) = outcomes.iter().rposition(Outcome::is_waiting) else { return };
        let is_fresh = outcomes.iter().any(|outcome| outcome.snippet.attributes.fresh);
        let mut programs = Vec::new();
        let session =
            Session::start(&self.book.config, &part.stage, self.options, Variables::OfReader, is_fresh, spare);
        let result = session.and_then(|mut session| {
            let result = self.run_snippets(&mut session, part, &mut outcomes[..=last]);
            result.and(session.finish(&mut programs, spare))
        });
        for (line, program) in programs {
            outcomes[outcomes.partition_point(|outcome| outcome.snippet.line < line)].programs.push(program);
        }
        for outcome in outcomes.iter_mut().filter(|outcome| !outcome.outputs.is_empty()) {
            outcome.faults.splice(..0, find_faults(outcome.snippet, &outcome.outputs));
        }
        if let Some(error) = result.err().filter(|_| !interrupt::has_come()) {
            // The first snippet that did not get to run takes the blame, or else the last that did.
            let blamed = outcomes.iter().position(Outcome::is_waiting).unwrap_or(last);
            outcomes[blamed].fail(error.to_string());
        }
        let mut last_failure = 0;
        for outcome in outcomes {
            if outcome.is_waiting() {
                outcome.not_reached = true;
                outcome.fail(format!("not run, because its shell was lost at line {last_failure}"));
            } else if let Some(fault) = outcome.faults.last() {
                last_failure = part.page.source.origin(fault.line).page_line;
            }
        }
    }

    fn run_snippets(&self, session: &mut Session<'_>, part: &Part<'a>, outcomes: &mut [Outcome<'a>]) -> Result<()> {
        let config = &self.book.config;
        let mut state = State::default();
        let unchanged = match part.stage {
            Stage::Pasted(_, Pasting::Everything) => config.paste.unchanged.as_str(),
            _ => "",
        };
        let before = session.run_or_fail(STATE, unchanged)?;
        let last_command = outcomes.last().and_then(|outcome| outcome.snippet.commands().last());
        for index in 0..outcomes.len() {
            if state.captures.is_empty() && !matches!(part.stage, Stage::Pasted(..)) {
                let plain = outcomes[index..].iter().take_while(|next| next.is_waiting() && is_plain(next.snippet));
                session.send_ahead(plain.flat_map(|next| next.snippet.commands()), last_command)?;
            }
            let outcome = &mut outcomes[index];
            let snippet = outcome.snippet;
            session.line = snippet.line;
            // Later snippets may need the files of one that is skipped.
            for file in &snippet.files {
                write_file(session, &state.captures, file)?;
            }
            if outcome.is_waiting() {
                if let Stage::Pasted(..) = part.stage {
                    let line = config.paste.line(snippet.attributes.fixture.as_deref());
                    session.run_or_fail("the `paste.fixture` setting", &line)?;
                }
                let started = Instant::now();
                outcome.outputs = run_snippet(session, &mut state, snippet)?;
                outcome.time = started.elapsed();
                outcome.search_path.clone_from(&session.state.search_path);
            } else {
                snippet.steps.iter().for_each(|step| state.captures.learn(snippet, step, &[]));
            }
            let is_last = index + 1 == outcomes.len() || !session.is_usable();
            if is_last {
                for (line, found) in session.job_failures()? {
                    outcomes.iter_mut().for_each(|outcome| outcome.add_job_failures(line, &found));
                }
            }
            if snippet.stops_servers || is_last {
                for (line, why) in state.servers.stop_all(session)? {
                    let owner = outcomes.partition_point(|outcome| outcome.snippet.line < line);
                    outcomes[owner].fail(why);
                }
            }
            if !session.is_usable() {
                return Ok(());
            }
        }
        let after = session.run_or_fail(STATE, unchanged)?;
        if let (Some(changes), Some(last)) = (changes(&before.lines, &after.lines), outcomes.last_mut()) {
            last.fail(format!("the page left things changed (- before, + after){changes}"));
        }
        Ok(())
    }
}

/// How many of `outcomes` come before the next block with `fresh`, and the hidden set-up of that block.
fn first_shell_length(part: &Part<'_>, outcomes: &[Outcome<'_>]) -> usize {
    let is_set_up = |outcome: &&Outcome<'_>| outcome.snippet.form == Form::Hidden && !outcome.snippet.attributes.fresh;
    let fresh = (0..outcomes.len()).filter(|&index| outcomes[index].snippet.attributes.fresh);
    let mut starts = fresh.map(|index| index - outcomes[..index].iter().rev().take_while(is_set_up).count());
    // A reader pastes the whole page into one shell.
    starts.find(|&start| start > 0 && !matches!(part.stage, Stage::Pasted(..))).unwrap_or(outcomes.len())
}

/// The lines that only one side has, indented to follow a message.
fn changes(before: &[String], after: &[String]) -> Option<String> {
    let (before, after) = (BTreeSet::from_iter(before), BTreeSet::from_iter(after));
    let removed = before.difference(&after).map(|line| format!("- {line}"));
    let added = after.difference(&before).map(|line| format!("+ {line}"));
    let lines: Vec<_> = removed.chain(added).collect();
    (!lines.is_empty()).then(|| last_lines(&lines))
}
