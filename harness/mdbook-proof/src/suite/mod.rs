//! A book as named tests, for `cargo test` and cargo-nextest.
//!
//! Each part runs at most once in a process, whichever test asks first. A snippet that is skipped is an
//! ignored test under both runners, never a pass.

mod alterations;
mod programs;

use std::env;
use std::fs::File;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::OnceLock;

use libtest_mimic::{Arguments, Completion, Failed, Trial};

use crate::book::Book;
use crate::book::page::Page;
use crate::book::part::{Part, Pasting, Stage};
use crate::book::snippet::Snippet;
use crate::book::source::Origin;
use crate::command::cli;
use crate::error::{Error, Result, shown};
use crate::report::records::Records;
use crate::report::{github, log};
use crate::run::options::Options;
use crate::run::runner::{Outcome, Plan, Runner};
use crate::suite::alterations::try_alterations;

/// Runs a book from a test that has `harness = false`.
///
/// ```no_run
/// fn main() -> std::process::ExitCode {
///     mdbook_proof::Suite::new("book").run()
/// }
/// ```
///
/// Each shell of each chapter is a test, such as `intro::live` or `intro::fixture::small`. A
/// snippet that this host cannot run is an ignored test, and results are saved as reports.
#[derive(Debug)]
pub struct Suite {
    book: PathBuf,
    programs: Vec<PathBuf>,
}

const ALTERATIONS: &str = "every_alteration_is_caught";

impl Suite {
    /// `book` is a book's folder or a Markdown file, from the package's folder.
    pub fn new(book: impl Into<PathBuf>) -> Self {
        Self { book: book.into(), programs: Vec::new() }
    }

    /// Puts `env!("CARGO_BIN_EXE_name")` on the snippets' `PATH`, with the package's examples.
    #[must_use]
    pub fn program(mut self, path: impl Into<PathBuf>) -> Self {
        self.programs.push(path.into());
        self
    }

    /// Runs the tests that the command line asks for.
    pub fn run(self) -> ExitCode {
        let called = env::args_os().next().map(PathBuf::from);
        if called.is_some_and(|name| name.ends_with(programs::OWN_NAME)) {
            return cli::main();
        }
        let arguments = Arguments::from_args();
        let trials = self.trials(&arguments).unwrap_or_else(|error| {
            if !arguments.list {
                print!("{}", error.annotations());
            }
            eprintln!("error: {error}");
            std::process::exit(1)
        });
        libtest_mimic::run(&arguments, trials).exit_code()
    }

    fn trials(&self, arguments: &Arguments) -> Result<Vec<Trial>> {
        let test = env::current_exe().map_err(Error::io("the test program".as_ref()))?;
        let mut options = Options::from_env()?;
        options.path.push(programs::own_command(&test)?);
        for folder in self.programs.iter().filter_map(|program| program.parent()) {
            if !arguments.list {
                programs::refresh_examples(folder)?;
            }
            options.path.extend([folder.to_owned(), folder.join("examples")]);
        }
        // Tests must be 'static, and these last as long as the process anyway.
        let (book, options) = &*Box::leak(Box::new((Book::open(&self.book)?, options)));
        let mut parts = [book.parts(), book.pasted_parts(Pasting::Fixtures)].concat();
        if parts.is_empty() {
            return Err(Error::Setup(format!("found no `console` block in {}", shown(&book.config.root))));
        }
        parts.sort_by_key(Part::runs_alone);

        // Probes cost time, so only the parts that may run get them.
        let is_wanted = |name: String| {
            let trial = Trial::test(name, || Ok(())).with_ignored_flag(true);
            !arguments.is_filtered_out(&trial)
        };
        parts.retain(|part| {
            let name = part.name(&book.config);
            part.snippets.iter().any(|snippet| is_wanted(skip_name(&name, part.page, snippet)))
                || is_wanted(name)
                || (is_wanted(ALTERATIONS.into()) && is_altered(part))
        });
        let runner = Runner::new(book, options, &parts)?;
        let records = Records::new(book, options)?;
        if !arguments.list {
            eprint!("{}", log::warnings(book));
        }
        let parts = parts.into_iter().map(|part| (part, OnceLock::new())).collect();
        let run = &*Box::leak(Box::new(Run { book, records, runner, parts, test }));

        let mut trials: Vec<_> = (0..run.parts.len()).flat_map(|i| run.trials(i, arguments.list)).collect();
        trials.push(Trial::ignorable_test(ALTERATIONS, || run.alterations()));
        Ok(trials)
    }
}

struct Run {
    book: &'static Book,
    records: Records<'static>,
    runner: Runner<'static>,
    /// Each part runs at most once, whichever test asks first.
    parts: Vec<(Part<'static>, OnceLock<Vec<Outcome<'static>>>)>,
    test: PathBuf,
}

impl Run {
    /// The part's own test, and an ignored one for each snippet that it leaves out.
    fn trials(&'static self, index: usize, listing: bool) -> Vec<Trial> {
        let part = &self.parts[index].0;
        let name = part.name(&self.book.config);
        let skips = part.snippets.iter().filter_map(|&snippet| match self.runner.plan(snippet) {
            Plan::Skip(why) => Some((skip_name(&name, part.page, snippet), why)),
            Plan::Run | Plan::Fail(_) => None,
        });
        let skips: Vec<_> = skips.collect();
        let runs = skips.len() < part.snippets.len();
        let mut trials = Vec::from_iter(runs.then(|| Trial::test(name, move || self.check(index))));
        for (position, (name, why)) in skips.into_iter().enumerate() {
            let test = move || {
                // Where nothing runs, one skip records them all, so that the badges can give the reasons.
                if !runs && position == 0 {
                    self.record(index)?;
                }
                skip(why)
            };
            // Only the flag makes nextest show a skip, and only a result can carry the reason.
            trials.push(Trial::ignorable_test(name, test).with_ignored_flag(listing));
        }
        trials
    }

    fn outcomes(&self, index: usize) -> &[Outcome<'static>] {
        let (part, outcomes) = &self.parts[index];
        outcomes.get_or_init(|| {
            // A file lock also holds between the processes that nextest starts.
            let lock = File::open(&self.test)
                .and_then(|file| if part.runs_alone() { file.lock() } else { file.lock_shared() }.map(|()| file));
            if let Err(cause) = &lock {
                eprintln!("warning: live chapters may overlap, for want of a file lock: {cause}");
            }
            self.runner.run_part(part, &mut None)
        })
    }

    fn record(&self, index: usize) -> Result<()> {
        let entries: Vec<_> = self.outcomes(index).iter().map(|outcome| self.records.entry(outcome)).collect();
        self.records.save(&self.parts[index].0, &entries)
    }

    fn check(&self, index: usize) -> Result<(), Failed> {
        let (part, outcomes) = (&self.parts[index].0, self.outcomes(index));
        let mut faults: String =
            outcomes.iter().map(|outcome| log::faults(outcome, |line| part.page.place(line))).collect();
        faults.extend(self.record(index).err().map(|error| format!("{error}\n")));
        if faults.is_empty() { Ok(()) } else { Err((faults + &github::annotations(outcomes)).into()) }
    }

    fn alterations(&self) -> Result<Completion, Failed> {
        let (mut tried, mut missed) = (0, Vec::new());
        for index in (0..self.parts.len()).filter(|&index| is_altered(&self.parts[index].0)) {
            let outcomes = self.outcomes(index).iter();
            for outcome in outcomes.filter(|o| o.skipped.is_none() && o.faults.is_empty()) {
                for alteration in try_alterations(outcome.snippet, &outcome.outputs) {
                    tried += 1;
                    if !alteration.caught {
                        missed.push(format!("{}: {} passes", outcome.page.place(alteration.line), alteration.what));
                    }
                }
            }
        }
        match tried {
            0 => skip("no snippet passed, so there was nothing to alter".into()),
            _ if missed.is_empty() => {
                println!("all {tried} alterations were caught");
                Ok(Completion::Completed)
            }
            _ => Err(missed.join("\n").into()),
        }
    }
}

/// nextest gives each test a process, in which the slow parts would have to run again.
fn is_altered(part: &Part<'_>) -> bool {
    match part.stage {
        Stage::Fixture(_) => true,
        Stage::Live => !(under_nextest() && part.runs_alone()),
        Stage::Pasted(..) => false,
    }
}

fn under_nextest() -> bool {
    env::var_os("NEXTEST").is_some()
}

fn skip(why: String) -> Result<Completion, Failed> {
    // nextest was told to skip this. If it runs it all the same, it takes "ignored" for a pass.
    if under_nextest() { Err(why.into()) } else { Ok(Completion::ignored_with(why)) }
}

/// A block from an included file goes by the line of the link, and then its own.
fn skip_name(part: &str, page: &Page, snippet: &Snippet) -> String {
    let Origin { file, line, page_line, .. } = page.source.origin(snippet.line);
    let line = if file == 0 { line.to_string() } else { format!("{page_line}_{line}") };
    match snippet.attributes.skip {
        Some(_) => format!("{part}::line_{line}_never_run"),
        None => format!("{part}::line_{line}_needs_{}", snippet.attributes.needs.join("+")),
    }
}
