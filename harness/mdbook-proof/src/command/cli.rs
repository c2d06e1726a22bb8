//! The `mdbook-proof` command.

use std::io::{self, IsTerminal, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::error::ErrorKind::MissingSubcommand;
use clap::{Args, CommandFactory, Parser, Subcommand};

use crate::book::Book;
use crate::error::{Error, Result};
use crate::report::evidence::Evidence;
use crate::report::results::{Report, Status};
use crate::run::options::{Kind, Options, Place};

const ENVIRONMENT: &str = "\
Environment:
  PROOF_REQUIRE=A+B      Fail, instead of skipping, where requirement A or B is unmet
  PROOF_TIMEOUT_SCALE=N  Multiply every timeout by N, for a slow machine
  PROOF_LABEL=NAME       What reports call this machine [default: host]";

/// Runs the console snippets of an mdBook, and shows readers how each one was checked.
#[derive(Parser)]
#[command(name = "mdbook-proof", version, after_help = "Without a command, it acts as an mdBook preprocessor.")]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Run the snippets, and compare their output with the pages
    #[command(after_help = ENVIRONMENT)]
    Check(Run),
    /// Run the snippets, and write the real output into those that differ
    #[command(after_help = ENVIRONMENT)]
    Update(Run),
    /// Merge reports, and fail if a snippet failed anywhere or ran nowhere
    Coverage {
        /// The book's folder
        #[arg(default_value = ".")]
        book: PathBuf,
        /// Reports, or folders of them [default: `reports` in book.toml]
        reports: Vec<PathBuf>,
    },
    /// Set up an existing mdBook
    Init {
        /// The book's folder
        #[arg(default_value = ".")]
        book: PathBuf,
    },
    /// Tell mdBook whether a renderer is supported
    #[command(hide = true)]
    Supports { renderer: String },
}

#[derive(Args)]
struct Run {
    /// A book's folder, or Markdown files, each as FILE or FILE:LINE
    #[arg(value_name = "PATH", default_value = ".")]
    paths: Vec<Place>,
    /// Run only this page of a book, or its shell up to this line; may be repeated
    #[arg(long, value_name = "FILE[:LINE]")]
    only: Vec<Place>,
    /// Run only one kind of part
    #[arg(long, value_name = "KIND")]
    part: Option<Kind>,
    /// Run only the parts in which a snippet has one of these requirements
    #[arg(long, value_name = "A+B", value_delimiter = '+')]
    needing: Vec<String>,
    /// How many shells may run at once [default: one for each CPU]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Write a JSON report
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Write a JUnit report
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
}

/// Runs the command with this process's arguments.
pub fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Some(Command::Check(run)) => run.with(Book::check),
        Some(Command::Update(run)) => run.with(Book::update),
        Some(Command::Coverage { book, reports }) => coverage(book, &reports),
        Some(Command::Init { book }) => crate::command::init::init(&book, &mut io::stdout()).map(|()| true),
        Some(Command::Supports { renderer }) => Ok(renderer == "html"),
        None if io::stdin().is_terminal() => Cli::command().error(MissingSubcommand, "a command is needed").exit(),
        None => crate::site::preprocess::filter(io::stdin().lock(), io::stdout().lock()).map(|()| true),
    };
    match outcome {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            let _ = write!(io::stdout(), "{}", error.annotations());
            let _ = writeln!(io::stderr(), "error: {error}");
            ExitCode::FAILURE
        }
    }
}

impl Run {
    fn with(self, action: fn(&Book, &Options, &mut dyn Write) -> Result<Report>) -> Result<bool> {
        let mut options = Options::from_env()?;
        options.kind = self.part;
        options.needing = self.needing;
        options.jobs = self.jobs.unwrap_or(options.jobs);
        let books = self.paths.iter().map(|place| Book::open(&place.file));
        let books = books.collect::<Result<Vec<_>>>()?;
        let mut merged: Option<Report> = None;
        for (book, place) in books.iter().zip(self.paths) {
            options.only = self.only.clone();
            options.only.extend(place.line.is_some().then_some(place));
            let report = action(book, &options, &mut io::stdout())?;
            match &mut merged {
                Some(merged) => merged.snippets.extend(report.snippets),
                None => merged = Some(report),
            }
        }
        let report = merged
            .filter(|report| !report.snippets.is_empty())
            .ok_or_else(|| Error::Setup("found no `console` block to run. Check the path and any filter".into()))?;
        self.report.map(|path| report.write(&path)).transpose()?;
        self.junit.map(|path| report.write_junit(&path)).transpose()?;
        let [passed, failed, skipped] =
            [Status::Passed, Status::Failed, Status::Skipped].map(|status| report.count(status));
        let _ = writeln!(io::stdout(), "{passed} passed, {failed} failed, {skipped} skipped");
        Ok(failed == 0)
    }
}

fn coverage(book: PathBuf, reports: &[PathBuf]) -> Result<bool> {
    let book = Book::open(book)?;
    let evidence = if reports.is_empty() { Evidence::of(&book) } else { Evidence::read(reports) }?;
    Ok(evidence.covers(&book, &mut io::stdout()))
}
