//! A shell made ready for one part of a page, which runs commands as a reader's would.
//!
//! A command is sent as it stands, in braces that give it its own input and output, so that aliases,
//! `set -x`, traps, `$?` and `$_` behave as at a prompt. What the harness adds around it is silent.

use std::collections::HashSet;
use std::io;
use std::time::Duration;

use crate::book::config::Config;
use crate::book::part::Stage;
use crate::book::program::Program;
use crate::book::snippet::Command;
use crate::book::syntax::Syntax;
use crate::compare::pattern::Rules;
use crate::error::{Error, Result};
use crate::run::environment::{normalize_environment, restrict_environment};
use crate::run::faults::describe_bad_ending;
use crate::run::jobs::Jobs;
use crate::run::marks::{Done, traps};
use crate::run::options::Options;
use crate::run::output::{End, Ending, Output};
use crate::run::path_names::PathNames;
use crate::run::pipelines::has_pipe;
use crate::run::programs::{self, Names};
use crate::run::scratch::Scratch;
use crate::run::shell::{Channel, Reply, Shell, in_bulk, quote, without_comments};
use crate::run::supervisor::Supervisor;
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
    pub names: PathNames,
    has_teardown: bool,
    has_wrapper: bool,
    has_set_trap: bool,
    has_helpers: bool,
    /// How many commands have been sent, and not yet waited for.
    sent_ahead: usize,
    pub(super) is_usable: bool,
    /// The shell's state after its last command.
    pub state: Done,
    /// The names of its functions and aliases, unless a command may have changed them since they were asked for.
    pub(super) definitions: Option<HashSet<String>>,
    pub(super) jobs: Jobs,
    pub(super) program_names: Names,
    /// The line of the snippet that is running.
    pub line: usize,
}

impl<'a> Session<'a> {
    /// Takes `spare`, if there is one. It must come from a session with the same settings and `variables`.
    pub(crate) fn start(
        config: &Config,
        stage: &Stage<'_>,
        options: &'a Options,
        variables: Variables,
        is_fresh: bool,
        spare: &mut Option<Supervisor>,
    ) -> Result<Self> {
        let scratch = Scratch::new(config, stage, is_fresh)?;
        let variable = config.fixture_variable();
        let live = (*stage == Stage::Live).then_some(&config.live);
        let wrapper = live.map_or("", |live| &live.wrapper);
        let search_path = options.search_path()?;
        let new_supervisor = || {
            Supervisor::start(options.scaled(GRACE), |command| {
                if variables == Variables::OfReader {
                    restrict_environment(command, &config.env);
                }
                normalize_environment(command);
                command.env("PATH", search_path).env_remove("PROOF_BOOK").env_remove(variable);
            })
        };
        let supervisor = spare.take().map_or_else(new_supervisor, Ok).map_err(shell_error)?;
        let own_variables = [
            (variables == Variables::OfReader).then_some(("HOME", &scratch.home)),
            (!matches!(stage, Stage::Pasted(..))).then_some(("PROOF_BOOK", &config.root)),
            matches!(stage, Stage::Fixture(_)).then_some((variable, &scratch.folder)),
        ];
        let mut start = format!("cd {} && unset OLDPWD && ", quote(&scratch.folder.to_string_lossy()));
        for (name, path) in own_variables.into_iter().flatten() {
            start += &format!("export {} && ", quote(&format!("{name}={}", path.display())));
        }
        let launcher = if wrapper.trim().is_empty() { "exec" } else { wrapper.trim() };
        start += &format!("eval {}", quote(&format!("{launcher} bash --noprofile --norc")));

        let teardown = [live.map_or("", |live| &live.teardown), &config.teardown].map(str::trim);
        let teardown: Vec<_> =
            teardown.iter().filter(|code| !code.is_empty()).map(|code| format!("eval {}", quote(code))).collect();
        let mut session = Self {
            shell: Shell::start(supervisor, &start, &scratch.top),
            names: PathNames::new(config, stage, &scratch),
            scratch,
            options,
            shares_scratch: true,
            has_teardown: !teardown.is_empty(),
            has_wrapper: !wrapper.trim().is_empty(),
            has_set_trap: false,
            has_helpers: false,
            sent_ahead: 0,
            is_usable: true,
            state: Done::default(),
            definitions: (variables == Variables::OfReader && wrapper.trim().is_empty()).then(HashSet::new),
            jobs: Jobs::default(),
            program_names: Names::default(),
            line: 0,
        };
        if session.has_wrapper {
            let test = format!("[[ ! -O {} ]] || echo shared", quote(&session.scratch.top.to_string_lossy()));
            session.shares_scratch =
                session.run_or_fail("the shell's wrapper", &test)?.lines.iter().any(|line| line == "shared");
        }
        if session.has_teardown {
            // The second runs even if the first fails.
            let code = teardown.join(" || __proof_failed=$?\n") + " && return ${__proof_failed-0}";
            session.run_or_fail("the shell", &format!("__proof_teardown_code={}", quote(&code)))?;
        }
        session.set_up("the `setup` setting", &config.setup)?;
        match stage {
            Stage::Live => session.set_up("the `live.setup` setting", &config.live.setup)?,
            Stage::Pasted(..) => session.set_up("the `paste.setup` setting", &config.paste.setup)?,
            Stage::Fixture(_) => {}
        }
        Ok(session)
    }

    pub(crate) fn is_usable(&self) -> bool {
        self.is_usable
    }

    pub(crate) fn timeout(&self, timeout: Option<Duration>) -> Duration {
        self.options.scaled(timeout.unwrap_or(DEFAULT_TIMEOUT))
    }

    /// Gives a new terminal's channel and path.
    pub(crate) fn open_terminal(&mut self, columns: u16) -> Result<(usize, String)> {
        let (file, path) =
            terminal::open(columns).map_err(|cause| Error::Setup(format!("cannot open a terminal: {cause}")))?;
        Ok((self.shell.add_channel(file), path))
    }

    /// Sends those of `commands` that the shell can run one after another without the harness, which saves a round
    /// trip for each. They must be the next that [`Session::run_command`] is given, on the usual streams.
    /// `last` is the last command that the shell will get.
    pub(crate) fn send_ahead<'c>(
        &mut self,
        commands: impl Iterator<Item = &'c Command>,
        last: Option<&Command>,
    ) -> Result<()> {
        const MOST: usize = 100;
        // A shell with a trap of its own might go on with them after it was told to stop.
        // And what a job printed meanwhile could not be put under the right command.
        let has_job = self.shell.channels.iter().any(|channel| channel.file.is_some());
        if self.sent_ahead > 0 || self.has_set_trap || has_job || self.state.flags.contains(['a', 'v', 'x']) {
            return Ok(());
        }
        let mut batch = Vec::new();
        for command in commands.take(MOST) {
            if command.syntax != Syntax::Valid || command.text.contains('$') || self.needs_traps(&command.text)? {
                break;
            }
            batch.push(command);
        }
        // These lose `$?` and `$_`, which the command after the last one may read.
        batch.pop_if(|command| last.is_none_or(|last| last.line != command.line));
        if !batch.is_empty() {
            let mark = format!(
                "builtin printf '{}done\x1f%d\x1f\x1f%s\x1f\x1f%s\x1f%s\\n' $? \"$-\" \"${{PWD-}}\" \"${{PATH-}}\" >&97",
                self.shell.tag()
            );
            let code: String = batch.iter().map(|command| format!("97>&- {}\n{mark}\n", command.text)).collect();
            self.shell.send(&in_bulk(&format!("{{ {code}}} </dev/null\n")));
            self.sent_ahead = batch.len();
        }
        Ok(())
    }

    /// Runs a command of a page. `observe` sees its channel, if it has one, as that grows.
    pub(crate) fn run_command(
        &mut self,
        command: &Command,
        streams: &Streams,
        timeout: Duration,
        observe: impl FnMut(&mut Channel),
    ) -> Result<(Reply, Ending)> {
        let text = &command.text;
        if self.sent_ahead > 0 {
            self.sent_ahead -= 1;
            if self.sent_ahead >= 3 {
                self.shell.let_replies_gather();
            }
            let reply = self.wait(text, &[], timeout, None, observe)?;
            let ending = reply.end.into();
            return Ok((reply, ending));
        }
        let is_traced = self.needs_traps(text)?;
        let mut code = if is_traced { silently("__proof_trace") } else { String::new() };
        let reads_last_pipeline = text.split_once("PIPESTATUS").is_some_and(|(before, _)| !has_pipe(before));
        let restored = Some(self.state.stages.clone()).filter(|stages| reads_last_pipeline && stages.len() > 1);
        if let Some(stages) = &restored {
            // The traps pass over a command that mentions `__proof`.
            let stages: Vec<_> = stages.iter().map(|status| format!("(exit {status} ${{__proof_none-}})")).collect();
            code += &format!("{{ {};}}&>/dev/null\n", stages.join("|"));
        }
        if self.has_teardown && text.contains("trap ") && text.contains("EXIT") {
            code += &silently("__proof_guard_teardown");
        }
        let (channel, redirections) = match streams {
            Streams::Usual => (None, "</dev/null".into()),
            Streams::Job(channel, pipe) => (Some(*channel), format!("</dev/null &>{}", quote(pipe))),
            Streams::Terminal(channel, path) => (Some(*channel), format!("<>{path} >&0 2>&0")),
        };
        // The traps' marks go where the output does. Without traps, programs need not inherit their descriptor.
        let marks_to = if !is_traced { " 97>&-" } else { channel.map_or("", |_| " 97>&1") };
        code += &format!("{}{redirections}{marks_to}\n", group(command));
        let reply = self.exchange(code, text, is_traced, timeout, channel, observe)?;

        let ending = self.inspect(command, streams, &reply, restored.as_deref())?;
        Ok((reply, ending))
    }

    /// Runs a setting's code. It is traced, so that the traps that it sets are known to be its own.
    fn set_up(&mut self, what: &str, code: &str) -> Result<()> {
        if code.trim().is_empty() {
            return Ok(());
        }
        let traced = format!("{}{{ builtin eval {};}} </dev/null\n", silently("__proof_trace"), quote(code));
        let reply = self.exchange(traced, code, true, self.timeout(None), None, |_| {})?;
        succeeded(what, &Output { endings: vec![reply.end.into()], ..self.output(&reply.bytes) })
    }

    /// Runs code of the harness or of the settings.
    pub(crate) fn run_code(&mut self, code: &str) -> Result<Output> {
        let grouped = format!("{{ builtin eval {};}} </dev/null 97>&-\n", quote(code));
        let reply = self.exchange(grouped, code, false, self.timeout(None), None, |_| {})?;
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
        self.load_helpers();
        self.shell.send(&silently(function));
    }

    /// A page of simple commands needs none of them, and starts sooner without.
    fn load_helpers(&mut self) {
        if !std::mem::replace(&mut self.has_helpers, true) {
            let code = [include_str!("helpers.sh"), include_str!("traps.sh")].map(without_comments).concat();
            self.shell.send(&(silently(&format!("__proof_load {}", code.len())) + &code));
        }
    }

    /// Sends `code`, which runs `text`, and waits for its end.
    pub(super) fn exchange(
        &mut self,
        mut code: String,
        text: &str,
        is_traced: bool,
        timeout: Duration,
        channel: Option<usize>,
        observe: impl FnMut(&mut Channel),
    ) -> Result<Reply> {
        let variables = programs::variables(text);
        let done: String = variables.iter().fold("__proof".into(), |call, name| format!("{call} \"${{{name}-}}\""));
        // Hiding the call takes a dozen system calls, so it is done only where something could show it.
        let is_seen = is_traced || self.state.flags.contains('x') || !self.state.own_traps.is_empty();
        code += &if is_seen { silently(&done) } else { format!("{done} \"$_\"&&: \"$_\"\n") };
        if self.has_teardown {
            code += &silently("__proof_keep_teardown");
        }
        if is_traced || self.has_teardown {
            self.load_helpers();
        }
        self.shell.send(&code);
        if is_traced {
            self.definitions = None;
        }
        self.wait(text, &variables, timeout, channel, observe)
    }

    fn wait(
        &mut self,
        text: &str,
        variables: &[&str],
        timeout: Duration,
        channel: Option<usize>,
        observe: impl FnMut(&mut Channel),
    ) -> Result<Reply> {
        let reply = self.shell.receive(timeout, channel, observe).map_err(shell_error)?;
        self.is_usable = reply.end.leaves_shell_usable();
        self.has_set_trap |=
            text.contains("trap ") || traps(&reply.marks).any(|(_, inner)| inner.command.starts_with("trap "));
        if let Some(done) = &reply.done {
            self.state.clone_from(done);
        }
        self.program_names.note(self.line, text, variables, &self.state);
        Ok(reply)
    }

    /// The lines of `bytes`, with names in place of the paths that differ between runs.
    pub(crate) fn output(&self, bytes: &[u8]) -> Output {
        self.names.output(bytes, &Rules::default())
    }

    /// Runs the teardown, and ends every process that the shell started. Adds the programs that it ran to
    /// `programs`, each with the line of the first snippet that did.
    pub(crate) fn finish(mut self, programs: &mut Vec<(usize, Program)>, spare: &mut Option<Supervisor>) -> Result<()> {
        let mut outcome = Ok(());
        if self.is_usable && self.has_teardown {
            outcome = self.run_or_fail("the `teardown` setting", "__proof_teardown").map(drop);
        }
        programs.extend(std::mem::take(&mut self.program_names).resolve(&self.scratch));
        if self.is_usable {
            let reply = self.shell.exit(self.has_wrapper, self.timeout(None)).map_err(shell_error)?;
            let end = if let End::ShellExited(status) = reply.end { End::Status(status) } else { reply.end };
            let output = Output { endings: vec![end.into()], ..self.output(&reply.bytes) };
            outcome = outcome.and(succeeded("the shell's wrapper", &output));
        }
        let timeout = self.timeout(None);
        if !self.shell.stop(timeout, spare).map_err(shell_error)? {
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
        format!("{{ builtin eval {};}}", quote(&format!("{text}\n{}", silently("__proof_return $?"))))
    } else {
        format!("{{ {text}\n}}")
    }
}

/// Calls a function of `prelude.sh` unseen by `set -x`, `set -e` and traps, and keeps `$_`.
pub(crate) fn silently(function: &str) -> String {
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
