//! Looks inside the commands of a session: reads what the traps saw, and asks the shell for what they cannot tell.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use crate::book::snippet::Command;
use crate::error::{Error, Result};
use crate::run::failures::{self, Findings};
use crate::run::marks::{Event, Mark, TrapKind, traps};
use crate::run::output::{End, Ending, Failure};
use crate::run::pipelines::hidden_failure;
use crate::run::session::{Session, Streams, shell_error, silently};
use crate::run::shell::{Reply, quote};
use crate::run::tracing::only_call;

/// A shell is kept until its last job is this old, so that one which fails at once is seen to.
const JOB_START: Duration = Duration::from_millis(500);

impl Session<'_> {
    /// How a command of the page ended. `restored` is the `PIPESTATUS` that it was given from the one before.
    pub(super) fn inspect(
        &mut self,
        command: &Command,
        streams: &Streams,
        reply: &Reply,
        restored: Option<&[u8]>,
    ) -> Result<Ending> {
        let (mut marks, mut printed, mut job_channel) = (reply.marks.clone(), reply.bytes.clone(), None);
        if let &Streams::Job(channel, _) | &Streams::Terminal(channel, _) = streams {
            let stream = &self.shell.channels[channel].stream;
            let (before, after): (Vec<_>, Vec<_>) =
                marks.into_iter().partition(|mark| matches!(mark.event, Event::Trap(_)));
            let before = before.into_iter().map(|mark| Mark { offset: 0, ..mark });
            marks = before.chain(stream.marks.iter().cloned()).chain(after).collect();
            printed.clone_from(&stream.bytes);
            job_channel = matches!(streams, Streams::Job(..)).then_some(channel);
        }
        self.jobs.note(command.line, &command.text, job_channel, &marks);
        for inner in traps(&marks).map(|(_, trap)| &trap.command).collect::<HashSet<_>>() {
            self.program_names.note(self.line, inner, &[], &self.state);
        }
        // A job goes on printing, so its channel is read when the shell ends.
        if job_channel.is_some() {
            marks.clear();
        }
        for mark in &mut marks {
            if let Event::Trap(trap) = &mut mark.event
                && trap.kind == TrapKind::Start
                && Some(&trap.stages[..]) == restored
            {
                trap.stages.clear();
            }
        }
        let last_pipeline = reply.done.as_ref().map_or(&[][..], |done| &done.stages);
        self.inner_failures(reply.end, &command.text, &marks, &printed, last_pipeline)
    }

    /// Whether a command may do more than its exit status tells.
    pub(crate) fn needs_traps(&mut self, command: &str) -> Result<bool> {
        let Some(name) = only_call(command) else { return Ok(true) };
        if self.definitions.is_none() {
            let listing = self.ask("builtin declare -F; builtin alias")?;
            let names = listing.lines().filter_map(|line| line.split('=').next()?.rsplit(' ').next());
            self.definitions = Some(names.map(String::from).collect());
        }
        Ok(self.definitions.as_ref().is_some_and(|names| names.contains(name)))
    }

    /// How the command `text` ended, given the marks in what it printed.
    pub(crate) fn inner_failures(
        &mut self,
        end: End,
        text: &str,
        marks: &[Mark],
        printed: &[u8],
        last_pipeline: &[u8],
    ) -> Result<Ending> {
        let status = if let End::Status(status) = end { Some(status) } else { None };
        let Findings { mut failures, mut suspects, waited } = failures::find(marks, printed, status);
        self.jobs.waited.extend(waited);
        let has_error_trap = !self.state.own_traps.contains("ERR");
        suspects.retain(|suspect| suspect.failure.last_line.is_some() || !has_error_trap);
        if !suspects.is_empty() && self.is_usable() {
            let definition = quote(&format!("command_of_page() {{\n{text}\n}}"));
            let code = self.ask(&format!(
                "builtin unset -f $(builtin compgen -A function __proof); builtin eval {definition}; builtin declare -f"
            ))?;
            suspects.retain(|suspect| suspect.is_failure(&code, has_error_trap));
            failures.extend(suspects.into_iter().map(|suspect| suspect.failure));
        }
        for failure in &mut failures {
            // No trap sees a compound command start, so a failed redirection of one is put down to the harness's `:`.
            if failure.command == ": \"$_\"" {
                failure.command = text.to_owned();
            }
            failure.last_line = failure.last_line.take().map(|line| self.names.named(line));
        }
        failures.dedup();
        let (hidden_status, hidden_stage) = hidden_failure(text, marks, last_pipeline).unzip();
        Ok(Ending { end, hidden_status, hidden_stage: hidden_stage.unwrap_or_default(), failures })
    }

    /// What `code` prints in a subshell. The shell is left as it was.
    fn ask(&mut self, code: &str) -> Result<String> {
        self.call(&format!("__proof_answer {}", quote(code)));
        let answer = self.shell.receive_answer(self.timeout(None)).map_err(shell_error)?;
        answer.ok_or_else(|| Error::Setup("the shell stopped answering".into()))
    }

    fn has_running_job(&self) -> bool {
        let mut channels = self.jobs.launches.iter().filter_map(|launch| launch.channel);
        self.jobs.are_running() || channels.any(|channel| self.shell.channels[channel].file.is_some())
    }

    /// What has failed in the background, each with the line of the command that started it.
    pub(crate) fn job_failures(&mut self) -> Result<Vec<(usize, Ending)>> {
        while self.is_usable() && self.has_running_job() {
            let reply = self.exchange(silently("__proof_collect_jobs"), "", true, self.timeout(None), None, |_| {})?;
            self.jobs.note(0, "", None, &reply.marks);
            let age = self.jobs.last_start.as_ref().map(Instant::elapsed).unwrap_or_default();
            if age > self.options.scaled(JOB_START) {
                break;
            }
            if self.has_running_job() {
                self.shell.read_some(JOB_START / 10, None).map_err(shell_error)?;
            }
        }
        let mut found = Vec::new();
        let launches = std::mem::take(&mut self.jobs.launches);
        let mut waited = std::mem::take(&mut self.jobs.waited);
        for launch in launches {
            let stream = launch.channel.map(|channel| &self.shell.channels[channel].stream);
            let (marks, printed) =
                stream.map(|stream| (stream.marks.clone(), stream.bytes.clone())).unwrap_or_default();
            let mut ending = self.inner_failures(End::Status(0), &launch.text, &marks, &printed, &[])?;
            waited.append(&mut self.jobs.waited);
            for (status, is_waited_for) in launch.failed_jobs(&marks, &mut waited) {
                if is_waited_for {
                    ending.failures.retain(|failure| failure.status != status);
                } else {
                    let last_line = failures::last_line(&printed).map(|line| self.names.named(line));
                    let command = launch.text.clone();
                    ending.failures.push(Failure { command, status, last_line, status_reader: None, is_typed: false });
                }
            }
            found.push((launch.line, ending));
        }
        Ok(found)
    }
}
