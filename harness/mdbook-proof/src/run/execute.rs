//! Takes one snippet through a session: its files, its folder, then each command on the streams that it needs.
//!
//! A command that starts a background job gets a pipe of its own, so that what the job prints later is
//! never taken for the output of another command.

use std::path::Path;

use crate::book::snippet::{Command, File, Form, Snippet, Step, Typed};
use crate::error::{Error, Result};
use crate::run::captures::Captures;
use crate::run::failures::find_typed;
use crate::run::output::Output;
use crate::run::python::{Python, run_statement};
use crate::run::servers::Servers;
use crate::run::session::{Session, Streams};
use crate::run::shell::quote;
use crate::run::terminal::COLUMNS;
use crate::run::tracing::starts_job;
use crate::run::typist::Typist;

/// What lasts from one snippet of a shell to the next, outside the shell.
#[derive(Default)]
pub(crate) struct State {
    pub servers: Servers,
    pub captures: Captures,
    python: Option<Python>,
}

pub(crate) fn write_file(session: &mut Session<'_>, captures: &Captures, file: &File) -> Result<()> {
    let word = |path: &str| match path.strip_prefix("~/") {
        Some(rest) => format!("~/{}", quote(rest)),
        None => quote(&format!("./{path}")),
    };
    let mut code = format!("builtin printf %s {} >|{}", quote(&fill_in(captures, &file.text)?), word(&file.path));
    if let Some(folder) = Path::new(&file.path).parent().filter(|folder| folder != &Path::new("")) {
        code = format!("command -p mkdir -p {} && {code}", word(&format!("{}/", folder.display())));
    }
    session.run_or_fail(&format!("writing `{}`", file.path), &code).map(drop)
}

/// Whether running a snippet takes nothing but sending its commands.
pub(crate) fn is_plain(snippet: &Snippet) -> bool {
    let attributes = &snippet.attributes;
    let uses_terminal = attributes.tty || attributes.server || snippet.steps.iter().any(|step| step.has_interpreter);
    let has_extras = !snippet.files.is_empty() || !snippet.captures.is_empty() || snippet.stops_servers;
    !uses_terminal && !has_extras && attributes.cwd.is_none() && snippet.form != Form::Python
}

/// Gives an output for each step that began.
pub(crate) fn run_snippet(session: &mut Session<'_>, state: &mut State, snippet: &Snippet) -> Result<Vec<Output>> {
    if let Some(folder) = &snippet.attributes.cwd {
        let path = session.scratch.folder.join(folder);
        session.run_or_fail(&format!("`cwd={folder}`"), &format!("builtin cd {}", quote(&path.to_string_lossy())))?;
    }
    let uses_terminal = snippet.attributes.tty || snippet.attributes.server;
    if uses_terminal {
        session.call("__proof_enter_terminal");
    }
    let (mut outputs, mut jobs) = (Vec::new(), Vec::new());
    for (index, step) in snippet.steps.iter().enumerate() {
        if !session.is_usable() {
            break;
        }
        let ends_in_server = snippet.attributes.server && index + 1 == snippet.steps.len();
        let (mut output, job) = if snippet.form == Form::Python {
            let statement = fill_in(&state.captures, &step.commands[0].text)?;
            (run_statement(session, &mut state.python, snippet, &statement)?, None)
        } else {
            run_step(session, state, ends_in_server, snippet, step)?
        };
        state.captures.learn(snippet, step, &output.lines);
        state.captures.hide_in(&mut output, snippet, step);
        outputs.push(output);
        jobs.push(job);
    }
    // A page may show all that a job printed under the command that started it.
    for (output, job) in outputs.iter_mut().zip(jobs) {
        if let Some(channel) = job {
            output.add_view(session.names.output(&session.shell.channels[channel].stream.bytes, &snippet.rules).lines);
        }
    }
    if uses_terminal && session.is_usable() {
        session.call("__proof_leave_terminal");
    }
    Ok(outputs)
}

/// Also gives the channel of a job that the step started.
fn run_step(
    session: &mut Session<'_>,
    state: &mut State,
    ends_in_server: bool,
    snippet: &Snippet,
    step: &Step,
) -> Result<(Output, Option<usize>)> {
    let timeout = session.timeout(snippet.attributes.timeout);
    let filled = |typed: &Typed| Ok(Typed { text: fill_in(&state.captures, &typed.text)?, ..typed.clone() });
    let inputs = step.typed.iter().map(filled).collect::<Result<_>>()?;
    let mut typist = Typist::new(snippet, inputs, step.has_interpreter, timeout / 2);
    let (mut bytes, mut with_jobs) = (Vec::new(), [Vec::new(), Vec::new()]);
    let (mut endings, mut job) = (Vec::new(), None);
    for (index, command) in step.commands.iter().enumerate() {
        if !session.is_usable() {
            break;
        }
        let command = &Command { text: fill_in(&state.captures, &command.text)?, ..command.clone() };
        if ends_in_server && index + 1 == step.commands.len() {
            let (printed, ending) = state.servers.start(session, snippet, step, command, timeout)?;
            with_jobs.iter_mut().chain([&mut bytes]).for_each(|all| all.extend_from_slice(&printed));
            endings.push(ending);
            break;
        }
        let streams = if snippet.attributes.tty || step.has_interpreter {
            let (channel, path) = session.open_terminal(columns(step))?;
            Streams::Terminal(channel, path)
        } else if starts_job(&command.text) && !redirects_shell(&command.text) && session.shares_scratch {
            let (file, path) =
                session.scratch.make_pipe(session.shell.channels.len()).map_err(Error::io(&session.scratch.top))?;
            Streams::Job(*job.insert(session.shell.add_channel(file)), path)
        } else {
            Streams::Usual
        };
        typist.next_terminal();
        let (mut reply, ending) = session.run_command(command, &streams, timeout, |channel| typist.observe(channel))?;
        // The page ends before the prompt at which its input was ended.
        if let (Some(start), Streams::Terminal(channel, _)) = (typist.last_prompt, &streams) {
            let unshown = session.shell.channels[*channel].stream.bytes.len() - start;
            for printed in reply.with_jobs.iter_mut().chain([&mut reply.bytes]) {
                printed.truncate(printed.len().saturating_sub(unshown));
            }
        }
        for (side, all) in with_jobs.iter_mut().enumerate() {
            all.extend_from_slice(reply.with_jobs.get(side).unwrap_or(&reply.bytes));
        }
        bytes.extend(reply.bytes);
        endings.push(ending);
    }
    let mut output = Output { endings, ..session.names.output(&bytes, &snippet.rules) };
    for merged in with_jobs.iter().filter(|merged| merged.len() > bytes.len()) {
        output.add_view(session.names.output(merged, &snippet.rules).lines);
    }
    if let Some(ending) = output.endings.last_mut().filter(|_| step.has_interpreter) {
        ending.failures.extend(find_typed(snippet, step, &output.lines));
    }
    for typed in &step.typed {
        session.program_names.note(snippet.line, &typed.text, &[], &session.state);
    }
    Ok((output, job))
}

/// A command must never run with a sample, which may be the id of something real.
fn fill_in(captures: &Captures, text: &str) -> Result<String> {
    captures.fill_in(text).map(String::from).map_err(|sample| {
        let causes = "Its block was skipped, did not print it, or printed a value with spaces or shell syntax";
        Error::Setup(format!("not run, because no value was captured for `{sample}`. {causes}"))
    })
}

/// An interpreter would redraw input that reaches the edge of its terminal.
fn columns(step: &Step) -> u16 {
    let longest = step.typed.iter().filter_map(|typed| step.expected.get(typed.row)).map(String::len).max();
    let needed = longest.filter(|_| step.has_interpreter).map_or(0, |length| length + 8);
    u16::try_from(needed).unwrap_or(u16::MAX).max(COLUMNS)
}

/// Whether a command has an `exec` that redirects, which a redirection around it would undo.
fn redirects_shell(command: &str) -> bool {
    let words: Vec<&str> = command.split_whitespace().collect();
    words.windows(2).any(|pair| pair[0] == "exec" && pair[1].contains(['<', '>']))
}
