//! Commands that keep running: each is started on a terminal of its own, waited for, and stopped later.
//!
//! A server is ready when it prints the line that `ready` matches, or else the last line that its page
//! shows. It is stopped as Ctrl-C would stop it, and killed if that does not work. One that has failed
//! by then fails its snippet.

use std::time::{Duration, Instant};

use crate::book::snippet::{Command, Snippet, Step};
use crate::compare::pattern::Pattern;
use crate::error::Result;
use crate::run::interrupt;
use crate::run::marks::{Event, Stream};
use crate::run::output::{End, Ending, OUTPUT_LIMIT};
use crate::run::session::{Session, group, last_lines, shell_error, silently};
use crate::run::terminal::{COLUMNS, shown_lines};

const GRACE: Duration = Duration::from_secs(5);

/// The servers of one shell that have not been stopped: each one's channel, and its snippet's line.
#[derive(Default)]
pub(crate) struct Servers(Vec<(usize, usize)>);

impl Servers {
    /// Starts the last command of `step`, and gives what it printed until it was ready.
    pub(crate) fn start(
        &mut self,
        session: &mut Session<'_>,
        snippet: &Snippet,
        step: &Step,
        command: &Command,
        timeout: Duration,
    ) -> Result<(Vec<u8>, Ending)> {
        let (channel, terminal) = session.open_terminal(COLUMNS)?;
        let trace = if session.needs_traps(&command.text)? { silently("__proof_trace") } else { String::new() };
        // With job control it gets a process group, and SIGINT is not ignored in it.
        let job = format!("{{ {trace}{}; {{ __proof_mark exit $?;}} 2>/dev/null; }} 97>&1 &", group(command));
        let code = format!("set -m; {{ {job} }} <>{terminal} >&0 2>&0; set +m; disown; __proof_servers[{channel}]=$!");
        session.run_or_fail("starting the server", &code)?;

        let started = Instant::now();
        let mut readiness = Readiness::new(snippet, step);
        let (length, end) = loop {
            let (printed, status) = split_exit(&session.shell.channels[channel].stream);
            if let Some(length) = readiness.advance(printed) {
                break (length, End::Serving);
            } else if let Some(status) = status {
                break (printed.len(), End::Status(status));
            } else if interrupt::has_come() {
                break (printed.len(), End::Interrupted);
            }
            let is_possible = session.shell.channels[channel].file.is_some() && printed.len() <= OUTPUT_LIMIT;
            match timeout.checked_sub(started.elapsed()).filter(|_| is_possible) {
                Some(left) => session.shell.read_some(left, Some(channel)).map_err(shell_error)?,
                None => break (printed.len(), End::NotReady(timeout)),
            }
        };
        let stream = &session.shell.channels[channel].stream;
        let printed = stream.bytes[..length].to_vec();
        let marks: Vec<_> = stream.marks.iter().filter(|mark| mark.offset < length).cloned().collect();
        let ending = session.inner_failures(end, &command.text, &marks, &printed, &[])?;
        if end != End::Serving || step.is_interrupted {
            stop(session, channel)?;
        } else {
            self.0.push((channel, snippet.line));
        }
        Ok((printed, ending))
    }

    /// Stops them all. For each that had failed, gives its snippet's line and a message.
    pub(crate) fn stop_all(&mut self, session: &mut Session<'_>) -> Result<Vec<(usize, String)>> {
        let mut failures = Vec::new();
        while let Some((channel, line)) = self.0.pop().filter(|_| session.is_usable()) {
            session.shell.read_some(Duration::ZERO, None).map_err(shell_error)?;
            // A signal is taken for a later snippet's way of stopping it.
            if let (printed, Some(status @ 1..128)) = split_exit(&session.shell.channels[channel].stream) {
                let output = last_lines(&session.output(printed).lines);
                failures.push((line, format!("the server ended by itself, with status {status}{output}")));
            }
            stop(session, channel)?;
        }
        Ok(failures)
    }
}

fn stop(session: &mut Session<'_>, channel: usize) -> Result<()> {
    for signal in ["INT", "TERM", "KILL"] {
        session.run_code(&format!("builtin kill -{signal} -- \"-${{__proof_servers[{channel}]}}\" || :"))?;
        let deadline = Instant::now() + session.options.scaled(GRACE);
        while let Some(left) = deadline.checked_duration_since(Instant::now()) {
            if session.shell.channels[channel].file.is_none() || interrupt::has_come() {
                return Ok(());
            }
            session.shell.read_some(left, Some(channel)).map_err(shell_error)?;
        }
    }
    Ok(())
}

/// What a server printed, and its status if it has ended.
fn split_exit(stream: &Stream) -> (&[u8], Option<u8>) {
    let exit = stream.marks.iter().rev().find_map(|mark| match mark.event {
        Event::Exit(status) => Some((&stream.bytes[..mark.offset], Some(status))),
        _ => None,
    });
    exit.unwrap_or((&stream.bytes, None))
}

/// Looks for the line that says that a server is ready.
struct Readiness<'a> {
    snippet: &'a Snippet,
    last_shown: Option<Pattern<'a>>,
    /// How many more lines must match. The page may show its last line more than once.
    wanted: usize,
    /// The bytes of whole lines that have been looked at.
    read: usize,
}

impl<'a> Readiness<'a> {
    fn new(snippet: &'a Snippet, step: &'a Step) -> Self {
        let mut shown = step.expected.iter().map(|line| Pattern::new(line, &snippet.rules));
        let last_shown = shown.rfind(|pattern| !pattern.is_any_lines() && !pattern.text().is_empty());
        let repeats = step.expected.iter().filter(|line| last_shown.as_ref().is_some_and(|last| last.matches(line)));
        let wanted = if snippet.ready.is_some() { 1 } else { repeats.count() };
        Self { snippet, last_shown, wanted, read: 0 }
    }

    /// How much of `printed` leads up to being ready, if it gets that far.
    fn advance(&mut self, printed: &[u8]) -> Option<usize> {
        while self.wanted > 0 {
            let length = printed.get(self.read..)?.iter().position(|&byte| byte == b'\n')? + 1;
            let line = shown_lines(&printed[self.read..self.read + length]).concat();
            self.read += length;
            let is_sign = match &self.snippet.ready {
                Some(regex) => regex.is_match(&line),
                None => self.last_shown.as_ref().is_some_and(|pattern| pattern.matches(&line)),
            };
            self.wanted -= usize::from(is_sign);
        }
        Some(self.read)
    }
}
