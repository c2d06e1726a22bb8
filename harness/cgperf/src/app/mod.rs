//! The `cgperf` program: arguments in, exit status out.
//!
//! Each command has a file or a directory, and `output` renders results for all of them. This is the only part of the crate
//! that prints, catches signals or ends the process. Results go to standard output, and everything else to standard error.

mod archive;
mod capture;
mod compare;
mod doctor;
mod explain;
mod hugepages;
mod kubelet;
mod ls;
pub(crate) mod options;
pub(crate) mod output;
mod private;
mod profile;
#[cfg(feature = "kube")]
mod publish;
mod record;
mod report;
mod report_file;
mod run;
#[cfg(feature = "serve")]
mod serve;
mod signals;
mod stat;
mod stat_command;
mod stream;
mod top;
mod topology;

use std::fmt::Display;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use clap::{CommandFactory, Parser, Subcommand};

use crate::error::{Error, ErrorKind};
use crate::host::Host;
use crate::measure::Source;
use crate::note::{Code, Note};
use crate::report::Report;
use crate::symbols::reader;
use crate::text::printable;
use output::Format;
use signals::Signals;
use stream::Stream;

const ROOT_VARIABLE: &str = "CGPERF_ROOT";

/// Cycles per instruction by cgroup, and hugepages by NUMA node
#[derive(Debug, Parser)]
#[command(name = "cgperf", version, max_term_width = 100)]
struct Cli {
    /// Read the host under DIR: a capture, or a host mounted into a container
    #[arg(long, global = true, env = ROOT_VARIABLE, hide_env_values = true, value_name = "DIR", help_heading = "Global options", value_parser = options::any_path())]
    root: Option<PathBuf>,
    /// How to print results
    #[arg(long, global = true, value_enum, default_value_t, help_heading = "Global options")]
    format: Format,
    /// Say on standard error what is read, opened and decided
    #[arg(long, global = true, help_heading = "Global options")]
    debug: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Say whether you may count here, and if not, the smallest change
    Doctor(doctor::Args),
    /// List the workloads on this host, with their cgroups
    Ls,
    /// Run a command, and say what it used and what slowed it down
    Run(run::Args),
    /// Say what running workloads use, and what slows them down
    Explain(explain::Args),
    /// Say which functions and lines a workload or a command spends its time in
    Profile(profile::Args),
    /// Say whether two commands, or two files of reports, differ by more than their noise
    Compare(compare::Args),
    /// Stay running, and save a report of each workload as it ends
    Record(record::Args),
    /// Show saved reports, or list the most wasteful
    Report(report::Args),
    /// Count events and CPI
    Stat(stat::Args),
    /// Watch workloads live, in a sortable table
    Top(top::Args),
    /// Show hugepage pools by size, NUMA node and cgroup
    Hugepages(hugepages::Args),
    /// Print or publish this node's NodeResourceTopology object
    Topology(topology::Args),
    /// Count continuously, and serve /metrics for Prometheus
    #[cfg(feature = "serve")]
    Serve(serve::Args),
    /// Save this host, and raw readings of targets, for replay with --root
    Capture(capture::Args),
    /// Print completions for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Print the manual page, in roff
    Man,
}

impl Command {
    /// The others work on this machine, whatever `--root` says.
    fn reads_root(&self) -> bool {
        if let Self::Profile(args) = self {
            return args.has_targets();
        }
        !matches!(
            self,
            Self::Run(_) | Self::Compare(_) | Self::Record(_) | Self::Report(_) | Self::Completions { .. } | Self::Man
        )
    }
}

/// Why a command stops early.
enum Stop {
    Failed(Error),
    /// The reader of our output has had enough.
    PipeClosed,
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// A bare I/O error is always a failed write of results.
impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::BrokenPipe {
            Self::PipeClosed
        } else {
            Self::Failed(Error::system("write the results", error))
        }
    }
}

type Outcome = Result<ExitCode, Stop>;

/// The most warnings that wait for a place in JSON, which a daemon may never print again.
const MAX_WAITING_WARNINGS: usize = 200;

/// What every command works with.
struct Context {
    host: Host,
    format: Format,
    out: Stream,
    errors: Stream,
    stop: Arc<AtomicBool>,
    /// Those that standard error has had, and JSON has not.
    warnings: Vec<Note>,
}

impl Context {
    fn new(root: Option<PathBuf>, format: Format) -> Result<Self, Stop> {
        // An empty CGPERF_ROOT is an unset one.
        let root = root.filter(|root| !root.as_os_str().is_empty()).unwrap_or_else(|| "/".into());
        let host = Host::open(&root)?;
        let stop = Arc::default();
        let (out, errors) = (Stream::new(rustix::stdio::stdout(), &stop), Stream::new(rustix::stdio::stderr(), &stop));
        let mut context = Self { host, format, out, errors, stop, warnings: Vec::new() };
        if context.host.is_capture() {
            context.announce_capture(&root);
        }
        Ok(context)
    }

    /// A variable that was set an hour ago is easily forgotten, so this is the first thing that a command prints.
    fn announce_capture(&mut self, root: &Path) {
        let is_from_variable = std::env::var_os(ROOT_VARIABLE).is_some_and(|value| value == root);
        let setting = if is_from_variable { ROOT_VARIABLE } else { "--root" };
        let of_host = self.host.hostname().map(|name| format!(" of host {name}")).unwrap_or_default();
        self.host.warn(Code::Capture, format_args!("reading a capture{of_host}, from {setting}"));
        self.print_warnings();
    }

    /// Warns if any of these saved reports was made from a capture.
    fn warn_of_replays<'a>(&self, reports: impl IntoIterator<Item = &'a Report>) {
        if reports.into_iter().any(|report| report.source.as_deref() == Some(Source::Replay.as_str())) {
            self.host.warn(Code::Capture, "figures were replayed from a capture");
        }
    }

    /// From now on, SIGINT, SIGTERM and SIGHUP ask the command to stop instead of ending the process.
    fn catch_signals(&self) -> Result<Signals, Error> {
        Signals::catch(self.stop.clone())
    }

    /// Prints new warnings, then `text`.
    fn print(&mut self, text: &str) -> io::Result<()> {
        self.print_warnings();
        self.out.write_all(text.as_bytes())
    }

    fn print_warnings(&mut self) {
        for warning in self.host.take_warnings() {
            self.tell(format_args!("note: {}", warning.message()));
            if self.warnings.len() < MAX_WAITING_WARNINGS {
                self.warnings.push(warning);
            }
        }
    }

    /// Prints new warnings, and returns all those since the last call.
    fn take_warnings(&mut self) -> Vec<Note> {
        self.print_warnings();
        std::mem::take(&mut self.warnings)
    }

    /// Writes a line to standard error, which may be closed.
    fn tell(&mut self, line: impl Display) {
        let _ = self.errors.write_all(format!("{line}\n").as_bytes());
    }
}

/// Runs the `cgperf` program. Not part of the library's API.
pub fn main() -> ExitCode {
    if std::env::args_os().eq([reader::NAME]) {
        return reader::serve().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    let Cli { root, format, debug, command } = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return refuse_arguments(&error),
    };
    if debug {
        start_logging();
    }
    let root = root.filter(|_| command.reads_root());
    let mut context = match Context::new(root, format) {
        Ok(context) => context,
        Err(stop) => return finish(Err(stop), format, &[], &mut io::stdout(), &mut io::stderr()),
    };
    let outcome = run(command, &mut context);
    let warnings = context.take_warnings();
    finish(outcome, format, &warnings, &mut context.out, &mut context.errors)
}

/// Prints the parser's error, or the help or version that was asked for.
fn refuse_arguments(error: &clap::Error) -> ExitCode {
    if !error.use_stderr() || error.kind() == clap::error::ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        error.exit();
    }
    // There is nowhere left to report a failure of these writes.
    let _ = error.print();
    let _ = writeln!(io::stderr(), "{}", link(ErrorKind::Usage.as_str()));
    ExitCode::from(2)
}

/// The line that names an entry of the guide's Troubleshooting.
fn link(entry: &str) -> String {
    format!("  see: troubleshooting.html#{entry} in the guide")
}

/// An error as standard error gets it.
fn complaint(error: &Error) -> String {
    format!("error: {error}\n{}", link(error.entry()))
}

/// Reports a failure, and gives the exit status.
fn finish(
    outcome: Outcome,
    format: Format,
    warnings: &[Note],
    out: &mut dyn Write,
    errors: &mut dyn Write,
) -> ExitCode {
    let error = match outcome {
        Ok(status) => return status,
        Err(Stop::PipeClosed) => return ExitCode::SUCCESS,
        Err(Stop::Failed(error)) => error,
    };
    // There is nowhere left to report a failure of these writes.
    if format == Format::Json {
        let message = [Some(error.cause()), error.fix()].into_iter().flatten().collect::<Vec<_>>().join("; fix: ");
        let object = serde_json::json!({"error": {"kind": error.kind().as_str(), "message": message}});
        let _ = out.write_all(output::json(object, warnings).as_bytes());
    }
    let _ = errors.write_all(format!("{}\n", complaint(&error)).as_bytes());
    ExitCode::from(if error.kind() == ErrorKind::Usage { 2 } else { 1 })
}

/// Sends this crate's log to standard error. Other crates' logs could hold a cluster's credentials.
fn start_logging() {
    let start = Instant::now();
    env_logger::Builder::new()
        .filter_module("cgperf", log::LevelFilter::Debug)
        .format(move |out, record| {
            let (seconds, module) = (start.elapsed().as_secs_f64(), record.target().trim_start_matches("cgperf::"));
            writeln!(out, "debug: {seconds:.3} s {module}: {}", printable(&record.args().to_string()))
        })
        .init();
}

fn run(command: Command, context: &mut Context) -> Outcome {
    match command {
        Command::Doctor(args) => doctor::run(args, context),
        Command::Ls => ls::run(context),
        Command::Run(args) => run::run(args, context),
        Command::Explain(args) => explain::run(args, context),
        Command::Profile(args) => profile::run(args, context),
        Command::Compare(args) => compare::run(args, context),
        Command::Record(args) => record::run(args, context),
        Command::Report(args) => report::run(args, context),
        Command::Stat(args) => stat::run(args, context),
        Command::Top(args) => top::run(args, context),
        Command::Hugepages(args) => hugepages::run(args, context),
        Command::Topology(args) => topology::run(args, context),
        #[cfg(feature = "serve")]
        Command::Serve(args) => serve::run(args, context),
        Command::Capture(args) => capture::run(args, context),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "cgperf", &mut script);
            context.out.write_all(&script)?;
            Ok(ExitCode::SUCCESS)
        }
        Command::Man => {
            manual(&mut context.out)?;
            Ok(ExitCode::SUCCESS)
        }
    }
}

/// One page for the program and all its commands.
fn manual(out: &mut Stream) -> io::Result<()> {
    let mut program = Cli::command().disable_help_subcommand(true);
    let page = clap_mangen::Man::new(program.clone());
    page.render_title(out)?;
    page.render_name_section(out)?;
    page.render_synopsis_section(out)?;
    page.render_options_section(out)?;
    writeln!(out, ".SH COMMANDS")?;
    program.build();
    for command in program.get_subcommands_mut() {
        let help = command.render_help().to_string().replace('\\', r"\e").replace('-', r"\-").replace('\n', "\n\\&");
        writeln!(out, ".SS {}\n.nf\n{help}\n.fi", command.get_name())?;
    }
    Ok(())
}
