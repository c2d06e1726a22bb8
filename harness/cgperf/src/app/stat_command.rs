//! The command of `stat -- COMMAND`, which sets how long to count.
//!
//! A thread of its own waits for it, so that its signals are passed on even while a reader of the rows has stalled.

use std::ffi::OsString;
use std::io;
use std::process::{Command, ExitCode, ExitStatus};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use super::output::Format;
use super::signals::Signals;
use super::{Context, run};
use crate::error::{Error, Result};
use crate::launch::{self, Launcher, Refusal, Relay};

/// How long the command has to end after SIGTERM, when `stat` has failed.
const GRACE: Duration = Duration::from_secs(2);

/// Make it before the counters, whose threads must have the signals blocked too.
pub(super) struct Prepared {
    launcher: Launcher,
    command: Command,
    relay: Relay,
}

/// It never outlives cgperf.
pub(super) struct Running {
    pid: Pid,
    ending: Receiver<ExitStatus>,
    status: Option<ExitStatus>,
}

impl Prepared {
    pub(super) fn new(program: &OsString, arguments: &[OsString], format: Format) -> Result<Self> {
        let mut command = Command::new(program);
        command.args(arguments);
        // Its output must not end up in the middle of JSON or CSV.
        if format != Format::Table {
            command.stdout(io::stderr());
        }
        let launcher = Launcher::new().map_err(|error| Error::system("catch signals", error))?;
        let relay = launcher.prepare(&command, None);
        Ok(Self { launcher, command, relay })
    }

    /// `signals` is woken at its end, and told of each request to stop. The inner error is the status to exit with.
    pub(super) fn start(self, signals: &Signals, context: &mut Context) -> Result<Result<Running, ExitCode>> {
        let Self { mut launcher, mut command, relay } = self;
        let failed = |error| Error::system("start a process", error);
        let waker = signals.waker();
        let mut child = match launcher.spawn(&mut command, None, relay) {
            Ok(child) => child,
            Err(Refusal::NoProcess(error)) => return Err(failed(error)),
            Err(Refusal::NoProgram(error)) => {
                return Ok(Err(run::refuse(&command.get_program().to_string_lossy(), error, context)));
            }
        };
        let (pid, (tell_end, ending)) = (child.pid, channel());
        let wait = move || {
            while child.status.is_none() {
                launcher.wait(&mut child, None);
                if launcher.is_told_to_end() {
                    waker.stop();
                }
            }
            let status = child.status;
            // This thread stays, as the only one in which `signals` can now catch a request to stop.
            drop((child, launcher));
            status.into_iter().for_each(|status| _ = tell_end.send(status));
            waker.wake();
            loop {
                std::thread::park();
            }
        };
        std::thread::Builder::new().name("command".into()).spawn(wait).map_err(failed)?;
        Ok(Ok(Running { pid, ending, status: None }))
    }
}

impl Running {
    pub(super) fn has_ended(&mut self) -> bool {
        self.status = self.status.or_else(|| self.ending.try_recv().ok());
        self.status.is_some()
    }

    /// Waits for the command, and ends as it did.
    pub(super) fn finish(mut self) -> ExitCode {
        self.status = self.status.or_else(|| self.ending.recv().ok());
        self.status.map_or(ExitCode::FAILURE, launch::end_like)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if !self.has_ended() {
            let _ = kill_process(self.pid, Signal::TERM);
            let _ = self.ending.recv_timeout(GRACE);
        }
    }
}
