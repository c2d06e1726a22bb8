//! The `cgperf` program: arguments in, exit status out.
//!
//! Each command has a file or a folder, and `output` renders results for all of them. This is the only part of the crate
//! that prints, catches signals or ends the process. Results go to standard output, and everything else to standard error.

mod capture;
mod doctor;
mod hugepages;
mod ls;
mod options;
pub(crate) mod output;
#[cfg(feature = "kube")]
mod publish;
#[cfg(feature = "serve")]
mod serve;
mod signals;
mod stat;
mod top;
mod topology;

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::error::{Error, ErrorKind};
use crate::host::Host;
use crate::text::printable_message;
use output::Format;

/// Cycles per instruction by cgroup, and hugepages by NUMA node
#[derive(Debug, Parser)]
#[command(name = "cgperf", version, max_term_width = 100)]
struct Cli {
    /// Read the host under DIR: a capture, or a host mounted into a container
    #[arg(long, global = true, env = "CGPERF_ROOT", hide_env_values = true, value_name = "DIR", help_heading = "Global options", value_parser = options::any_path())]
    root: Option<PathBuf>,
    /// How to print results
    #[arg(long, global = true, value_enum, default_value_t, help_heading = "Global options")]
    format: Format,
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Say whether you may count here, and if not, the smallest change
    Doctor,
    /// List the workloads on this host, with their cgroups
    Ls,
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

/// What every command works with.
struct Context {
    host: Host,
    format: Format,
    /// Standard output without std's line buffering, since results are written in whole blocks.
    out: File,
}

impl Context {
    /// Prints pending advice, then `text`.
    fn print(&mut self, text: &str) -> io::Result<()> {
        self.print_advice();
        self.out.write_all(text.as_bytes())
    }

    fn print_advice(&self) {
        for advice in self.host.take_advice() {
            tell(&format!("note: {advice}"));
        }
    }
}

/// Writes to standard error, which may be closed.
fn tell(message: &str) {
    let _ = io::stderr().write_all(format!("{}\n", printable_message(message)).as_bytes());
}

/// Runs the `cgperf` program. Not part of the library's API.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let format = cli.format;
    match run(cli) {
        Ok(status) => status,
        Err(Stop::PipeClosed) => ExitCode::SUCCESS,
        Err(Stop::Failed(error)) => {
            let kind = error.kind().as_str();
            if format == Format::Json {
                let message =
                    [Some(error.cause()), error.fix()].into_iter().flatten().collect::<Vec<_>>().join("; fix: ");
                let _ = io::stdout().write_all(
                    output::json(serde_json::json!({"error": {"kind": kind, "message": message}})).as_bytes(),
                );
            }
            tell(&format!("error: {error}\n  see: troubleshooting.html#{kind} in the guide"));
            ExitCode::from(if error.kind() == ErrorKind::Usage { 2 } else { 1 })
        }
    }
}

fn run(Cli { root, format, command }: Cli) -> Outcome {
    // An empty CGPERF_ROOT is an unset one.
    let host = Host::open(root.filter(|root| !root.as_os_str().is_empty()).unwrap_or_else(|| "/".into()))?;
    let mut context = Context { host, format, out: io::stdout().as_fd().try_clone_to_owned()?.into() };
    let outcome = match command {
        Command::Doctor => doctor::run(&mut context),
        Command::Ls => ls::run(&mut context),
        Command::Stat(args) => stat::run(args, &mut context),
        Command::Top(args) => top::run(args, &mut context),
        Command::Hugepages(args) => hugepages::run(args, &mut context),
        Command::Topology(args) => topology::run(args, &mut context),
        #[cfg(feature = "serve")]
        Command::Serve(args) => serve::run(args, &mut context),
        Command::Capture(args) => capture::run(args, &mut context),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "cgperf", &mut script);
            context.out.write_all(&script).map(|()| ExitCode::SUCCESS).map_err(Stop::from)
        }
        Command::Man => manual(&mut context.out).map(|()| ExitCode::SUCCESS).map_err(Stop::from),
    };
    context.print_advice();
    outcome
}

/// One page for the program and all its commands.
fn manual(out: &mut File) -> io::Result<()> {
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
