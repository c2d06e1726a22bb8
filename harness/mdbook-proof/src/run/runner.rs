//! Runs parts: probes their requirements, gives each a shell, and schedules them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use crate::book::Book;
use crate::book::page::Page;
use crate::book::part::{Part, Stage};
use crate::book::snippet::Snippet;
use crate::error::{Error, Result, shown};
use crate::run::faults::{Fault, describe_bad_ending, find_faults};
use crate::run::options::{Kind, Options};
use crate::run::session::Session;
use crate::run::shell::{End, Output, quote};

/// What became of one snippet.
#[derive(Debug, Clone)]
pub(crate) struct Outcome<'a> {
    pub page: &'a Page,
    pub snippet: &'a Snippet,
    pub outputs: Vec<Output>,
    pub faults: Vec<Fault>,
    /// Why it was not run.
    pub skipped: Option<String>,
    pub time: Duration,
}

impl Outcome<'_> {
    pub(crate) fn fail(&mut self, summary: String) {
        let line = self.snippet.line;
        self.faults.push(Fault { line, summary, detail: String::new(), updatable: false });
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
    /// The reason for each requirement that this host does not meet.
    unmet: BTreeMap<&'a str, &'a str>,
}

impl<'a> Runner<'a> {
    /// Probes the requirements that `parts` name.
    pub(crate) fn new(book: &'a Book, options: &'a Options, parts: &[Part<'a>]) -> Result<Self> {
        for name in options.require.iter().chain(&options.needing) {
            book.config.requirement(name).map_err(Error::Setup)?;
        }
        let names: BTreeSet<&String> = parts.iter().flat_map(Part::needs).collect();
        let mut unmet = BTreeMap::new();
        if !names.is_empty() {
            let mut session = Session::start(book, &Stage::Live, options)?;
            for (name, need) in book.config.needs.iter().filter(|(name, _)| names.contains(name)) {
                // A probe that cannot be parsed is a mistake, and must not pass for a skip.
                let probe = quote(&need.probe);
                let code = format!("bash -nc {probe} || exit; (eval {probe})");
                let output = session.run(&code, None)?;
                match output.end {
                    End::Status(0) => {}
                    End::Status(_) => _ = unmet.insert(name.as_str(), need.reason.as_str()),
                    End::ShellExited(_) => {
                        let why = output.lines.join("\n");
                        return Err(Error::Setup(format!("the probe for `{name}` is broken:\n{why}")));
                    }
                    End::TimedOut(_) | End::Flooded => {
                        let why = describe_bad_ending(&output, 0).unwrap_or_default();
                        return Err(Error::Setup(format!("the probe for `{name}`: {why}")));
                    }
                }
            }
            session.finish()?;
        }
        Ok(Self { book, options, unmet })
    }

    pub(crate) fn plan(&self, snippet: &Snippet) -> Plan {
        if let Some(reason) = &snippet.attributes.skip {
            return Plan::Skip(format!("never run: {reason}"));
        }
        let needs = snippet.attributes.needs.iter();
        let unmet: Vec<_> = needs.filter_map(|n| Some((n, self.unmet.get(n.as_str())?))).collect();
        if let Some((name, why)) = unmet.iter().find(|(n, _)| self.options.require.contains(n)) {
            return Plan::Fail(format!("PROOF_REQUIRE demands {name}, but {why}"));
        }
        let reasons: Vec<_> = unmet.iter().map(|(name, why)| format!("{name} ({why})")).collect();
        if reasons.is_empty() { Plan::Run } else { Plan::Skip(format!("needs {}", reasons.join(", "))) }
    }

    pub(crate) fn run_part(&self, part: &Part<'a>) -> Vec<Outcome<'a>> {
        let mut outcomes = Vec::new();
        let mut runnable = Vec::new();
        for &snippet in &part.snippets {
            let (outputs, faults, time) = Default::default();
            let mut outcome = Outcome { page: part.page, snippet, outputs, faults, skipped: None, time };
            match self.plan(snippet) {
                Plan::Run => runnable.push(outcome),
                Plan::Skip(why) => outcomes.push(Outcome { skipped: Some(why), ..outcome }),
                Plan::Fail(why) => {
                    outcome.fail(why);
                    outcomes.push(outcome);
                }
            }
        }
        if !runnable.is_empty()
            && let Err(error) = self.run_in_one_shell(part, &mut runnable)
        {
            let last = runnable.len() - 1;
            for (index, outcome) in runnable.iter_mut().enumerate() {
                if index == last || (outcome.outputs.is_empty() && outcome.faults.is_empty()) {
                    outcome.fail(error.to_string());
                }
            }
        }
        outcomes.append(&mut runnable);
        outcomes.sort_by_key(|outcome| outcome.snippet.line);
        outcomes
    }

    fn run_in_one_shell(&self, part: &Part<'a>, outcomes: &mut [Outcome<'a>]) -> Result<()> {
        let mut session = Session::start(self.book, &part.stage, self.options)?;
        let mut last_line = 0;
        for outcome in outcomes {
            if !session.is_usable() {
                outcome.fail(format!("not run, because its shell was lost at line {last_line}"));
                continue;
            }
            if let Stage::Pasted(_) = part.stage {
                let line = self.book.config.paste.line(outcome.snippet.attributes.fixture.as_deref());
                session.run_or_fail("`paste.fixture` in book.toml", &line)?;
            }
            let started = Instant::now();
            let mut outputs = Vec::new();
            for step in &outcome.snippet.steps {
                if session.is_usable() {
                    outputs.push(session.run(&step.command, outcome.snippet.attributes.timeout)?);
                    last_line = step.line;
                }
            }
            outcome.time = started.elapsed();
            outcome.faults = find_faults(outcome.snippet, &outputs);
            outcome.outputs = outputs;
        }
        session.finish()
    }
}

/// Runs what `options` selects, and calls `progress` as each part ends. Outcomes are in the
/// book's order.
pub(crate) fn run<'a>(
    book: &'a Book,
    options: &'a Options,
    mut progress: impl FnMut(&Part<'a>, &[Outcome<'a>]),
) -> Result<Vec<Outcome<'a>>> {
    let parts = if options.kind == Some(Kind::Pasted) { book.pasted_parts() } else { book.parts() };
    for place in &options.only {
        if !parts.iter().any(|part| place.reach(part).is_some()) {
            let line = place.line.map(|line| format!(":{line}")).unwrap_or_default();
            return Err(Error::Setup(format!("there is no snippet at {}{line}", shown(&place.file))));
        }
    }
    let parts: Vec<_> = parts.into_iter().filter_map(|part| options.select(part)).collect();
    let runner = Runner::new(book, options, &parts)?;
    let (alone, together): (Vec<_>, Vec<_>) = parts.iter().partition(|part| part.runs_alone());
    let mut all = Vec::new();
    for (parts, jobs) in [(together, options.jobs.get()), (alone, 1)] {
        let threads = jobs.min(parts.len());
        let queue = Mutex::new(parts.into_iter());
        let (sender, receiver) = mpsc::channel();
        thread::scope(|scope| {
            for sender in vec![sender; threads] {
                let (queue, runner) = (&queue, &runner);
                scope.spawn(move || {
                    while let Some(part) = queue.lock().ok().and_then(|mut queue| queue.next()) {
                        let _ = sender.send((part, runner.run_part(part)));
                    }
                });
            }
            for (part, outcomes) in receiver {
                progress(part, &outcomes);
                all.extend(outcomes);
            }
        });
    }
    let position = |page| book.pages.iter().position(|other| std::ptr::eq(other, page));
    all.sort_by_cached_key(|outcome| (position(outcome.page), outcome.snippet.line));
    Ok(all)
}
