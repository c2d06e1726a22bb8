//! Commands that keep running: each is started on a terminal of its own, waited for, and stopped later.
//!
//! A server is ready when it prints the line that `ready` matches, or else the last line that its page
//! shows. It is stopped as Ctrl-C would stop it, and killed if that does not work. One that has failed
//! by then fails its snippet.

use std::time::{Duration, Instant};

use crate::book::snippet::{Snippet, Step};
use crate::compare::pattern::Pattern;
use crate::error::Result;
use crate::run::output::{End, OUTPUT_LIMIT};
use crate::run::session::{Session, group, last_lines, shell_error};
use crate::run::terminal::shown_lines;

/// Follows a server's output when it ends, and is followed by its status.
const EXIT_MARK: &[u8] = b"\x1eexit ";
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
        timeout: Duration,
    ) -> Result<(Vec<u8>, End)> {
        let (channel, terminal) = session.open_terminal()?;
        let command = group(step.commands.last().expect("a step has a command"));
        // With job control it gets a process group, and SIGINT is not ignored in it.
        let job = format!("{{ {command}; builtin printf '\\036exit %d\\n' $?; }} &");
        let code = format!("set -m; {{ {job} }} <>{terminal} >&0 2>&0; set +m; disown; __proof_servers[{channel}]=$!");
        session.run_or_fail("starting the server", &code)?;

        let started = Instant::now();
        let mut readiness = Readiness::new(snippet, step);
        let (length, end) = loop {
            let (printed, status) = split_exit(&session.shell.channels[channel].bytes);
            if let Some(length) = readiness.advance(printed) {
                break (length, End::Serving);
            } else if let Some(status) = status {
                break (printed.len(), End::Status(status));
            }
            let is_possible = session.shell.channels[channel].file.is_some() && printed.len() <= OUTPUT_LIMIT;
            match timeout.checked_sub(started.elapsed()).filter(|_| is_possible) {
                Some(left) => session.shell.read_some(left, Some(channel)).map_err(shell_error)?,
                None => break (printed.len(), End::NotReady(timeout)),
            }
        };
        let printed = session.shell.channels[channel].bytes[..length].to_vec();
        if end != End::Serving || step.is_interrupted {
            stop(session, channel)?;
        } else {
            self.0.push((channel, snippet.line));
        }
        Ok((printed, end))
    }

    /// Stops them all. For each that had failed, gives its snippet's line and a message.
    pub(crate) fn stop_all(&mut self, session: &mut Session<'_>) -> Result<Vec<(usize, String)>> {
        let mut failures = Vec::new();
        while let Some((channel, line)) = self.0.pop().filter(|_| session.is_usable()) {
            session.shell.read_some(Duration::ZERO, None).map_err(shell_error)?;
            // A signal is taken for a later snippet's way of stopping it.
            if let (printed, Some(status @ 1..128)) = split_exit(&session.shell.channels[channel].bytes) {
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
            if session.shell.channels[channel].file.is_none() {
                return Ok(());
            }
            session.shell.read_some(left, Some(channel)).map_err(shell_error)?;
        }
    }
    Ok(())
}

/// What a server printed, and its status if it has ended.
fn split_exit(bytes: &[u8]) -> (&[u8], Option<u8>) {
    let Some(at) = bytes.windows(EXIT_MARK.len()).rposition(|window| window == EXIT_MARK) else {
        return (bytes, None);
    };
    let rest = String::from_utf8_lossy(&bytes[at + EXIT_MARK.len()..]);
    (&bytes[..at], rest.split_once('\n').and_then(|(status, _)| status.trim().parse().ok()))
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
