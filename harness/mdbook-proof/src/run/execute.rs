//! Takes one snippet through a session: its files, its folder, then each command on the streams that it needs.
//!
//! A command that starts a background job gets a pipe of its own, so that what the job prints later is
//! never taken for the output of another command.

use std::collections::VecDeque;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use crate::book::snippet::{File, Snippet, Step, Typed};
use crate::compare::pattern::{Pattern, Rules};
use crate::error::{Error, Result};
use crate::run::output::Output;
use crate::run::pipelines::starts_job;
use crate::run::servers::Servers;
use crate::run::session::{Session, Streams};
use crate::run::shell::{Channel, quote};
use crate::run::terminal::shown_lines;

pub(crate) fn write_file(session: &mut Session<'_>, file: &File) -> Result<()> {
    let word = |path: &str| match path.strip_prefix("~/") {
        Some(rest) => format!("~/{}", quote(rest)),
        None => quote(&format!("./{path}")),
    };
    let mut code = format!("builtin printf %s {} >|{}", quote(&file.text), word(&file.path));
    if let Some(folder) = Path::new(&file.path).parent().filter(|folder| folder != &Path::new("")) {
        code = format!("command -p mkdir -p {} && {code}", word(&format!("{}/", folder.display())));
    }
    session.run_or_fail(&format!("writing `{}`", file.path), &code).map(drop)
}

/// Gives an output for each step that began.
pub(crate) fn run_snippet(session: &mut Session<'_>, servers: &mut Servers, snippet: &Snippet) -> Result<Vec<Output>> {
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
        let (output, job) = run_step(session, ends_in_server.then_some(&mut *servers), snippet, step)?;
        outputs.push(output);
        jobs.push(job);
    }
    // A page may show all that a job printed under the command that started it.
    for (output, job) in outputs.iter_mut().zip(jobs) {
        if let Some(channel) = job {
            output.add_view(session.output(&session.shell.channels[channel].bytes).lines);
        }
    }
    if uses_terminal && session.is_usable() {
        session.call("__proof_leave_terminal");
    }
    Ok(outputs)
}

/// With `servers`, the last command is one. Also gives the channel of a job that the step started.
fn run_step(
    session: &mut Session<'_>,
    mut servers: Option<&mut Servers>,
    snippet: &Snippet,
    step: &Step,
) -> Result<(Output, Option<usize>)> {
    let timeout = session.timeout(snippet.attributes.timeout);
    let mut typist = Typist::new(&step.typed, &snippet.rules, timeout / 2);
    let (mut bytes, mut with_jobs) = (Vec::new(), [Vec::new(), Vec::new()]);
    let (mut endings, mut job) = (Vec::new(), None);
    for (index, command) in step.commands.iter().enumerate() {
        if !session.is_usable() {
            break;
        }
        if let Some(servers) = servers.as_deref_mut().filter(|_| index + 1 == step.commands.len()) {
            let (printed, end) = servers.start(session, snippet, step, timeout)?;
            with_jobs.iter_mut().chain([&mut bytes]).for_each(|all| all.extend_from_slice(&printed));
            endings.push(end.into());
            break;
        }
        let streams = if snippet.attributes.tty {
            let (channel, path) = session.open_terminal()?;
            Streams::Terminal(channel, path)
        } else if starts_job(&command.text) && !redirects_shell(&command.text) && session.shares_scratch {
            let (file, path) =
                session.scratch.make_pipe(session.shell.channels.len()).map_err(Error::io(&session.scratch.top))?;
            Streams::Job(*job.insert(session.shell.add_channel(file)), path)
        } else {
            Streams::Usual
        };
        typist.seen = 0;
        let (reply, ending) = session.run_command(command, &streams, timeout, |channel| typist.observe(channel))?;
        for (side, all) in with_jobs.iter_mut().enumerate() {
            all.extend_from_slice(reply.with_jobs.get(side).unwrap_or(&reply.bytes));
        }
        bytes.extend(reply.bytes);
        endings.push(ending);
    }
    let mut output = Output { endings, ..session.output(&bytes) };
    for merged in with_jobs.iter().filter(|merged| merged.len() > bytes.len()) {
        output.add_view(session.output(merged).lines);
    }
    Ok((output, job))
}

/// Whether a command has an `exec` that redirects, which a redirection around it would undo.
fn redirects_shell(command: &str) -> bool {
    let words: Vec<&str> = command.split_whitespace().collect();
    words.windows(2).any(|pair| pair[0] == "exec" && pair[1].contains(['<', '>']))
}

/// Types each input once the terminal shows the line that asks for it.
struct Typist<'a> {
    inputs: VecDeque<&'a Typed>,
    rules: &'a Rules,
    /// How much the terminal had shown when it was last looked at.
    seen: usize,
    /// After this long, an input is typed anyway, so that a changed prompt gives a diff and not a hang.
    patience: Duration,
    waiting_since: Instant,
}

impl<'a> Typist<'a> {
    fn new(inputs: &'a [Typed], rules: &'a Rules, patience: Duration) -> Self {
        Self { inputs: inputs.iter().collect(), rules, seen: 0, patience, waiting_since: Instant::now() }
    }

    fn observe(&mut self, channel: &mut Channel) {
        const LAST_SCREEN: usize = 8 << 10;
        let Some(input) = self.inputs.front() else { return };
        let has_grown = channel.bytes.len() > std::mem::replace(&mut self.seen, channel.bytes.len());
        let is_asked = input.prompt.as_ref().is_none_or(|prompt| {
            let lines = shown_lines(&channel.bytes[channel.bytes.len().saturating_sub(LAST_SCREEN)..]);
            let is_prompt =
                |line: &String| Pattern::new(prompt, self.rules).matches(line) || line.ends_with(prompt.trim_end());
            has_grown && lines.last().is_some_and(is_prompt)
        });
        if let Some(terminal) =
            channel.file.as_mut().filter(|_| is_asked || self.waiting_since.elapsed() > self.patience)
        {
            let keys = if input.text == "^D" { "\x04".into() } else { format!("{}\n", input.text) };
            // If the command has ended, its output shows that the input is missing.
            let _ = terminal.write_all(keys.as_bytes());
            self.inputs.pop_front();
            self.waiting_since = Instant::now();
        }
    }
}
