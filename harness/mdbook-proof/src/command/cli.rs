//! The `mdbook-proof` command.
//!
//! It exits with 0 if nothing failed, with 1 after any failure or error, and with 2 for a usage error.

use std::io::{self, IsTerminal, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::error::ErrorKind::MissingSubcommand;
use clap::{Args, CommandFactory, Parser, Subcommand};

use crate::book::Book;
use crate::book::part::Pasting;
use crate::command::init::init;
use crate::command::list;
use crate::command::watch::watch;
use crate::error::{Error, Result};
use crate::report::evidence::Evidence;
use crate::report::log;
use crate::report::results::{Report, Status};
use crate::run::interrupt;
use crate::run::options::{Kind, Options, Place, Reuse};
use crate::site::preprocess;

const ENVIRONMENT: &str = "\
Environment:
  PROOF_REQUIRE=A+B      Fail, instead of skipping, where requirement A or B is unmet
  PROOF_TIMEOUT_SCALE=N  Multiply every timeout by N, for a slow machine
  PROOF_LABEL=NAME       What reports call this machine [default: host]";

/// Tests the console sessions in a README, an mdBook or any other Markdown.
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
    Check {
        #[command(flatten)]
        run: Run,
        /// Paste all of each page's blocks into a shell, with no wrapper. They act on this very machine
        #[arg(long, conflicts_with_all = ["part", "changed"])]
        paste: bool,
    },
    /// Run the snippets, and write the real output into those that differ
    #[command(after_help = ENVIRONMENT)]
    Update {
        #[command(flatten)]
        run: Run,
        /// Also replace lines that look like the author's, and output after a failure or a skip
        #[arg(long)]
        force: bool,
    },
    /// List the commands that a check would run, and any mistakes, without running anything
    List {
        /// Books, directories or Markdown files
        #[arg(value_name = "PATH", default_value = ".")]
        paths: Vec<PathBuf>,
    },
    /// Check, and check again what changes each time that a file is saved
    #[command(after_help = ENVIRONMENT)]
    Watch {
        /// A book, a directory or a Markdown file
        #[arg(default_value = ".")]
        path: PathBuf,
        /// Shell code to run before each round, such as `cargo build`
        #[arg(long, value_name = "COMMAND")]
        build: Option<String>,
    },
    /// Merge reports, and fail if a snippet failed anywhere or ran nowhere
    Coverage {
        /// The directory of the settings
        #[arg(default_value = ".")]
        book: PathBuf,
        /// Reports, or folders of them [default: the `reports` setting]
        reports: Vec<PathBuf>,
    },
    /// Add settings to an mdBook or a directory, and list what a check would run
    Init {
        /// A book, or any directory of Markdown files
        #[arg(default_value = ".")]
        directory: PathBuf,
    },
    /// Tell mdBook whether a renderer is supported
    #[command(hide = true)]
    Supports { renderer: String },
}

#[derive(Args)]
struct Run {
    /// Books, directories, or Markdown files as FILE or FILE:LINE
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
    /// Run only the shells that failed or changed since this machine last ran them
    #[arg(long)]
    changed: bool,
    /// How many shells may run at once [default: the CPUs plus one, or 1 on a single CPU]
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
    let cli = Cli::parse();
    let outcome = match cli.command {
        Some(Command::Check { run, paste: false }) => run.with(Book::check_and_count, |_| {}),
        Some(Command::Check { run, paste: true }) => run.with(Book::check_and_count, |options| {
            options.kind = Some(Kind::Pasted);
            options.pasting = Pasting::Everything;
        }),
        Some(Command::Update { run, force }) => run.with(Book::update_and_count, |options| options.force = force),
        Some(Command::Watch { path, build }) => Options::from_env()
            .and_then(|options| watch(&path, build.as_deref(), options, &mut io::stdout()))
            .map(|()| true),
        Some(Command::List { paths }) => list_all(&paths),
        Some(Command::Coverage { book, reports }) => coverage(book, &reports),
        Some(Command::Init { directory }) => init(&directory, &mut io::stdout()).map(|()| true),
        Some(Command::Supports { renderer }) => Ok(renderer == "html"),
        None if io::stdin().is_terminal() => Cli::command().error(MissingSubcommand, "a command is needed").exit(),
        None => preprocess::filter(io::stdin().lock(), io::stdout().lock()).map(|()| true),
    };
    match outcome {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            let _ = write!(io::stdout(), "{}", error.annotations());
            let _ = writeln!(io::stderr(), "error: {error}");
            interrupt::end_process_if_caught();
            ExitCode::FAILURE
        }
    }
}

/// `check` or `update`. It gives a report, and how many of its entries were reused.
type Action = fn(&Book, &Options, &mut dyn Write) -> Result<(Report, usize)>;

impl Run {
    fn with(self, action: Action, adjust: impl FnOnce(&mut Options)) -> Result<bool> {
        let mut options = Options::from_env()?;
        options.kind = self.part;
        options.needing = self.needing;
        options.jobs = self.jobs.unwrap_or(options.jobs);
        options.reuse = if self.changed { Reuse::UnlessFailed } else { Reuse::Nothing };
        adjust(&mut options);
        let mut books = Vec::new();
        for place in &self.paths {
            books.push(Book::load(&place.file)?.without_errors()?);
        }
        interrupt::catch().map_err(|cause| Error::Setup(format!("cannot handle Ctrl-C: {cause}")))?;
        let mut merged: Option<Report> = None;
        let (mut ignored, mut reused) = (0, 0);
        for (book, place) in books.iter().zip(self.paths) {
            options.only = self.only.clone();
            options.only.extend(place.line.is_some().then_some(place));
            let (report, more_reused) = action(book, &options, &mut io::stdout())?;
            ignored += book.ignored();
            reused += more_reused;
            match &mut merged {
                Some(merged) => merged.snippets.extend(report.snippets),
                None => merged = Some(report),
            }
        }
        let Some(report) = merged.filter(|report| !report.snippets.is_empty()) else {
            let ignored = if ignored > 0 { format!(" ({ignored} ignored)") } else { String::new() };
            return Err(Error::Setup(format!(
                "found no `console` block to run{ignored}. Check the path and any filter"
            )));
        };
        if let Some(path) = &self.report {
            report.write(path)?;
        }
        if let Some(path) = &self.junit {
            report.write_junit(path)?;
        }
        let _ = writeln!(io::stdout(), "{}", log::summary(&report, ignored, reused));
        if report.count(Status::Skipped) == report.snippets.len() {
            return Err(Error::Setup("every snippet was skipped, so nothing was checked".into()));
        }
        Ok(report.count(Status::Failed) == 0)
    }
}

fn list_all(paths: &[PathBuf]) -> Result<bool> {
    let books = paths.iter().map(|path| Book::load(path)).collect::<Result<Vec<_>>>()?;
    let lists: String = books.iter().map(list::list).collect();
    let _ = writeln!(io::stdout(), "{lists}{}", list::summary(&books));
    let mistakes: Vec<_> = books.into_iter().flat_map(|book| book.errors).collect();
    if mistakes.is_empty() { Ok(true) } else { Err(Error::Pages(mistakes)) }
}

fn coverage(book: PathBuf, reports: &[PathBuf]) -> Result<bool> {
    let book = Book::open(book)?;
    let evidence = if reports.is_empty() { Evidence::of(&book) } else { Evidence::read(reports) }?;
    Ok(evidence.covers(&book, &mut io::stdout()))
}
