//! A shell made ready for one part of a page, which runs commands as a reader's would.
//!
//! A command is sent as it stands, in braces that give it its own input and output, so that aliases,
//! `set -x`, traps, `$?` and `$_` behave as at a prompt. What the harness adds around it is silent.

use std::io;
use std::time::Duration;

use crate::book::config::Config;
use crate::book::part::Stage;
use crate::book::snippet::Command;
use crate::book::syntax::Syntax;
use crate::error::{Error, Result};
use crate::run::environment::{normalize_environment, restrict_environment};
use crate::run::faults::describe_bad_ending;
use crate::run::options::Options;
use crate::run::output::{End, Ending, Output};
use crate::run::path_names::PathNames;
use crate::run::pipelines::{Watch, has_pipe, hidden_status};
use crate::run::scratch::Scratch;
use crate::run::shell::{Channel, Reply, Shell, quote};
use crate::run::terminal;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const GRACE: Duration = Duration::from_secs(10);

/// Whose variables a shell gets.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Variables {
    /// A scratch home, and a listed few of the caller's.
    OfReader,
    OfCaller,
}

/// Where a command's input and output are.
pub(crate) enum Streams {
    /// No input, and the shell's own pipe.
    Usual,
    /// No input, and the named pipe of this channel.
    Job(usize, String),
    /// The terminal of this channel.
    Terminal(usize, String),
}

pub(crate) struct Session<'a> {
    // Dropped first: its processes must end before their folder goes.
    pub shell: Shell,
    pub scratch: Scratch,
    pub options: &'a Options,
    /// False if a wrapper has taken the shell to another machine or user.
    pub shares_scratch: bool,
    names: PathNames,
    has_teardown: bool,
    is_usable: bool,
    watch: Watch,
    last_pipeline: Vec<u8>,
}

impl<'a> Session<'a> {
    pub(crate) fn start(
        config: &Config,
        stage: &Stage<'_>,
        options: &'a Options,
        variables: Variables,
    ) -> Result<Self> {
        let scratch = Scratch::new(config, stage)?;
        let variable = config.fixture_variable();
        let live = (*stage == Stage::Live).then_some(&config.live);
        let wrapper = live.map_or("", |live| &live.wrapper);
        let search_path = options.search_path()?;
        let shell = Shell::start(wrapper, &scratch.top, options.scaled(GRACE), |command| {
            if variables == Variables::OfReader {
                restrict_environment(command, &scratch.home, &config.env);
            }
            normalize_environment(command);
            command.current_dir(&scratch.folder).env("PATH", search_path);
            match stage {
                Stage::Fixture(_) => command.env("PROOF_BOOK", &config.root).env(variable, &scratch.folder),
                Stage::Live => command.env("PROOF_BOOK", &config.root).env_remove(variable),
                Stage::Pasted(..) => command.env_remove("PROOF_BOOK").env_remove(variable),
            };
        });

        let teardown = [live.map_or("", |live| &live.teardown), &config.teardown].map(str::trim);
        let teardown: Vec<_> =
            teardown.iter().filter(|code| !code.is_empty()).map(|code| format!("eval {}", quote(code))).collect();
        let mut session = Self {
            shell: shell.map_err(shell_error)?,
            names: PathNames::new(config, stage, &scratch),
            scratch,
            options,
            shares_scratch: true,
            has_teardown: !teardown.is_empty(),
            is_usable: true,
            watch: Watch::default(),
            last_pipeline: Vec::new(),
        };
        if !wrapper.trim().is_empty() {
            let test = format!("[[ ! -O {} ]] || echo shared", quote(&session.scratch.top.to_string_lossy()));
            session.shares_scratch =
                session.run_or_fail("the shell's wrapper", &test)?.lines.iter().any(|line| line == "shared");
        }
        if session.has_teardown {
            // The second runs even if the first fails.
            let code = teardown.join(" || __proof_failed=$?\n") + " && return ${__proof_failed-0}";
            session.run_or_fail("the shell", &format!("__proof_teardown_code={}", quote(&code)))?;
        }
        session.run_or_fail("`setup` in book.toml", &config.setup)?;
        match stage {
            Stage::Live => session.run_or_fail("`live.setup` in book.toml", &config.live.setup)?,
            Stage::Pasted(..) => session.run_or_fail("`paste.setup` in book.toml", &config.paste.setup)?,
            Stage::Fixture(_) => Output::default(),
        };
        Ok(session)
    }

    pub(crate) fn is_usable(&self) -> bool {
        self.is_usable
    }

    pub(crate) fn timeout(&self, timeout: Option<Duration>) -> Duration {
        self.options.scaled(timeout.unwrap_or(DEFAULT_TIMEOUT))
    }

    /// Gives a new terminal's channel and path.
    pub(crate) fn open_terminal(&mut self) -> Result<(usize, String)> {
        let (file, path) =
            terminal::open().map_err(|cause| Error::Setup(format!("cannot open a terminal: {cause}")))?;
        Ok((self.shell.add_channel(file), path))
    }

    /// Runs a command of a page. `observe` sees its channel, if it has one, as that grows.
    pub(crate) fn run_command(
        &mut self,
        command: &Command,
        streams: &Streams,
        timeout: Duration,
        observe: impl FnMut(&mut Channel),
    ) -> Result<(Reply, Ending)> {
        let is_watched = self.watch.is_needed_for(&command.text);
        let mut code = String::new();
        let reads_last_pipeline = command.text.split_once("PIPESTATUS").is_some_and(|(before, _)| !has_pipe(before));
        if reads_last_pipeline && self.last_pipeline.len() > 1 {
            let stages: Vec<_> = self.last_pipeline.iter().map(|status| format!("(exit {status})")).collect();
            code += &format!("{{ {};}}&>/dev/null\n", stages.join("|"));
        } else if is_watched {
            code += &silently("__proof_watch");
        }
        if self.has_teardown && command.text.contains("trap ") && command.text.contains("EXIT") {
            code += &silently("__proof_guard_teardown");
        }
        let (channel, redirections) = match streams {
            Streams::Usual => (None, "</dev/null".into()),
            Streams::Job(channel, pipe) => (Some(*channel), format!("</dev/null &>{}", quote(pipe))),
            Streams::Terminal(channel, path) => (Some(*channel), format!("<>{path} >&0 2>&0")),
        };
        // Only the trap needs the descriptor for replies. Otherwise programs must not inherit it.
        code += &format!("{}{redirections}{}\n", group(command), if is_watched { "" } else { " 97>&-" });
        let reply = self.exchange(code, is_watched, timeout, channel, observe)?;
        let hidden_status = hidden_status(&command.text, &reply.earlier_pipelines, &reply.last_pipeline);
        let ending = Ending { end: reply.end, hidden_status };
        self.last_pipeline.clone_from(&reply.last_pipeline);
        Ok((reply, ending))
    }

    /// Runs code of the harness or of the settings.
    pub(crate) fn run_code(&mut self, code: &str) -> Result<Output> {
        // It may define functions that hold pipelines.
        self.watch.is_needed_for(code);
        let code = format!("{{ builtin eval {};}} </dev/null 97>&-\n", quote(code));
        let reply = self.exchange(code, false, self.timeout(None), None, |_| {})?;
        Ok(Output { endings: vec![reply.end.into()], ..self.output(&reply.bytes) })
    }

    /// The same, for code that must succeed. `what` names it in the error.
    pub(crate) fn run_or_fail(&mut self, what: &str, code: &str) -> Result<Output> {
        if code.trim().is_empty() {
            return Ok(Output::default());
        }
        let output = self.run_code(code)?;
        succeeded(what, &output).map(|()| output)
    }

    /// Calls a function of `prelude.sh` that cannot fail, and does not wait for it.
    pub(crate) fn call(&mut self, function: &str) {
        self.shell.send(&silently(function));
    }

    fn exchange(
        &mut self,
        mut code: String,
        is_watched: bool,
        timeout: Duration,
        channel: Option<usize>,
        observe: impl FnMut(&mut Channel),
    ) -> Result<Reply> {
        code += &silently("__proof");
        if is_watched {
            code += &silently("__proof_unwatch");
        }
        if self.has_teardown {
            code += &silently("__proof_keep_teardown");
        }
        self.shell.send(&code);
        let reply = self.shell.receive(timeout, channel, observe).map_err(shell_error)?;
        self.is_usable = reply.end.leaves_shell_usable();
        Ok(reply)
    }

    /// The lines of `bytes`, with names in place of the paths that differ between runs.
    pub(crate) fn output(&self, bytes: &[u8]) -> Output {
        self.names.output(bytes)
    }

    /// Runs the teardown, and ends every process that the shell started.
    pub(crate) fn finish(mut self) -> Result<()> {
        let mut outcome = Ok(());
        if self.is_usable && self.has_teardown {
            outcome = self.run_or_fail("`teardown` in book.toml", "__proof_teardown").map(drop);
        }
        if self.is_usable {
            let reply = self.shell.exit(self.timeout(None)).map_err(shell_error)?;
            let end = if let End::ShellExited(status) = reply.end { End::Status(status) } else { reply.end };
            let output = Output { endings: vec![end.into()], ..self.output(&reply.bytes) };
            outcome = outcome.and(succeeded("the shell's wrapper", &output));
        }
        if !self.shell.stop().map_err(shell_error)? {
            let why = "a process that a snippet started could not be ended. Stop it in `teardown`";
            return Err(Error::Setup(why.into()));
        }
        outcome
    }
}

/// The command in braces. A syntax error would end the shell there, so what may hold one goes through `eval`.
pub(crate) fn group(command: &Command) -> String {
    let text = &command.text;
    let is_empty = text.trim().is_empty() || text.trim_start().starts_with('#');
    let may_need_extglob = ["?(", "*(", "+(", "@(", "!("].iter().any(|start| text.contains(start));
    if command.syntax != Syntax::Valid || is_empty {
        format!("{{ builtin eval {};}}", quote(text))
    } else if may_need_extglob {
        // The statuses of its last pipeline would not outlast the `eval`.
        format!("{{ builtin eval {};}}", quote(&format!("{text}\n{}", silently("__proof_pass"))))
    } else {
        format!("{{ {text}\n}}")
    }
}

/// Calls a function of `prelude.sh` unseen by `set -x`, `set -e` and traps, and keeps `$_`.
fn silently(function: &str) -> String {
    format!("{{ {function} \"$_\"&&: \"$_\";}}&>/dev/null\n")
}

fn succeeded(what: &str, output: &Output) -> Result<()> {
    match describe_bad_ending(output) {
        None => Ok(()),
        Some(why) => Err(Error::Setup(format!("{what} failed: {why}{}", last_lines(&output.lines)))),
    }
}

/// The end of some output, indented to follow a message.
pub(crate) fn last_lines(lines: &[String]) -> String {
    lines[lines.len().saturating_sub(20)..].iter().map(|line| format!("\n    {line}")).collect()
}

pub(crate) fn shell_error(cause: io::Error) -> Error {
    Error::Setup(format!("cannot run bash, which snippets need on PATH: {cause}"))
}
