//! Runs the statements of Python sessions. The sessions of a shell share one `python3`, so they keep their variables.
//!
//! It runs `python.py`, which reads statements from a named pipe, prints on a terminal, and ends each answer with a mark.

use std::fs::File;
use std::io::Write;
use std::time::{Duration, Instant};

use crate::book::snippet::Snippet;
use crate::error::{Error, Result};
use crate::run::interrupt;
use crate::run::marks::Event;
use crate::run::output::{End, Ending, Failure, OUTPUT_LIMIT, Output};
use crate::run::session::{Session, shell_error};
use crate::run::shell::quote;
use crate::run::terminal::COLUMNS;

/// It ends when this is dropped.
pub(crate) struct Python {
    channel: usize,
    statements: File,
    /// Keeps a write to `statements` from failing after Python has gone.
    _reader: File,
    /// The shell's directory and `PATH` when it started.
    place: (String, String),
}

/// Runs one statement in `current`, or in a new Python if there is none, or the shell has moved on since.
pub(crate) fn run_statement(
    session: &mut Session<'_>,
    current: &mut Option<Python>,
    snippet: &Snippet,
    statement: &str,
) -> Result<Output> {
    let mut python = match current.take().filter(|python| python.place == place(session)) {
        Some(python) => python,
        None => Python::start(session)?,
    };
    session.program_names.note(snippet.line, statement, &[], &session.state);
    let line = statement.replace('\n', "\x1d") + "\n";
    python.statements.write_all(line.as_bytes()).map_err(Error::io(&session.scratch.top))?;

    let (end, answer) = python.wait(session, session.timeout(snippet.attributes.timeout))?;
    session.is_usable = end.leaves_shell_usable();
    let stream = &mut session.shell.channels[python.channel].stream;
    let (_, printed) = stream.take(stream.marks.len(), stream.bytes.len());
    let mut output = session.names.output(&printed, &snippet.rules);
    let mut ending = Ending::from(end);
    if answer.as_deref() == Some("failed") {
        let (command, last_line) = (statement.to_owned(), output.lines.last().cloned());
        ending.failures.push(Failure { command, status: 1, last_line, status_reader: None, is_typed: true });
    }
    output.endings.push(ending);
    *current = answer.map(|_| python);
    Ok(output)
}

fn place(session: &Session<'_>) -> (String, String) {
    (session.state.directory.clone(), session.state.search_path.clone())
}

impl Python {
    fn start(session: &mut Session<'_>) -> Result<Self> {
        let (channel, terminal) = session.open_terminal(COLUMNS)?;
        let (reader, pipe) = session.scratch.make_pipe(channel).map_err(Error::io(&session.scratch.top))?;
        let statements = File::options().write(true).open(&pipe).map_err(Error::io(pipe.as_ref()))?;
        let arguments = [include_str!("python.py"), &pipe, &session.shell.tag()].map(quote).join(" ");
        // The page's shell must not see it as a job, for which `wait` would wait.
        let job = "{ python3 -uc \"$@\" && __proof_mark exit 0 || __proof_mark exit $?; } &";
        let code = format!("({{ builtin set +x -- {arguments};}} 2>/dev/null; {job}) >{terminal} 2>&1 97>&1");
        let reply =
            session.exchange(format!("{code} </dev/null\n"), "python3", false, session.timeout(None), None, |_| {})?;
        if reply.end != End::Status(0) {
            return Err(Error::Setup(format!(
                "cannot start Python: {}",
                session.output(&reply.bytes).lines.join("\n")
            )));
        }
        Ok(Self { channel, statements, _reader: reader, place: place(session) })
    }

    /// How a statement ended, and Python's answer if it is still there.
    fn wait(&self, session: &mut Session<'_>, timeout: Duration) -> Result<(End, Option<String>)> {
        let started = Instant::now();
        loop {
            let channel = &session.shell.channels[self.channel];
            let end = match channel.stream.marks.last().map(|mark| &mark.event) {
                _ if channel.stream.bytes.len() > OUTPUT_LIMIT => End::Flooded,
                Some(Event::Answer(answer)) => return Ok((End::Status(0), Some(answer.clone()))),
                Some(&Event::Exit(status)) => End::Status(status),
                _ if interrupt::has_come() => End::Interrupted,
                _ => match timeout.checked_sub(started.elapsed()) {
                    Some(left) => {
                        session.shell.read_some(left, Some(self.channel)).map_err(shell_error)?;
                        continue;
                    }
                    None => End::TimedOut(timeout),
                },
            };
            return Ok((end, None));
        }
    }
}
