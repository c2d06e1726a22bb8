//! The process that runs `supervisor.sh`, and the pipes to it and to its shells.
//!
//! Starting one costs as much as starting a shell, so a supervisor whose shell ended well is used again.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::time::Duration;

pub(crate) struct Supervisor {
    process: Child,
    pub commands: Option<ChildStdin>,
    pub output: PipeReader,
    /// Closing it tells the supervisor to end every process, and itself.
    lifeline: Option<PipeWriter>,
    /// The tag of its marks, and of its shells'.
    pub secret: String,
}

impl Supervisor {
    /// Processes that have been asked to stop get `grace` to do so. `prepare` sets the environment.
    pub(crate) fn start(grace: Duration, prepare: impl FnOnce(&mut Command)) -> io::Result<Self> {
        let secret = format!("{:016x}", RandomState::new().hash_one(grace));
        let (lifeline_end, lifeline) = io::pipe()?;
        let (output, output_end) = io::pipe()?;
        let spare_reader = OwnedFd::from(output.try_clone()?);
        let mut command = Command::new("bash");
        command.args(["--norc", "-c", include_str!("supervisor.sh"), "bash", &format!("\x1e{secret}")]);
        command.arg(grace.as_secs().max(2).to_string()).arg(spare_reader.as_raw_fd().to_string());
        command.stdin(Stdio::piped()).stdout(output_end).stderr(lifeline_end);
        prepare(&mut command);
        adopt_descendants(&mut command, spare_reader);
        let mut process = command.spawn()?;
        Ok(Self { commands: process.stdin.take(), process, output, lifeline: Some(lifeline), secret })
    }

    /// Ends every process that is left, and tells whether that worked.
    pub(crate) fn stop(&mut self) -> io::Result<bool> {
        self.commands = None;
        self.lifeline = None;
        Ok(self.process.wait()?.success())
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}

/// Gives the process a session of its own, away from the terminal and its Ctrl-C, and makes it
/// the parent of every orphan below it. It also inherits `inherited`.
#[allow(unsafe_code)]
fn adopt_descendants(command: &mut Command, inherited: OwnedFd) {
    let in_child = move || {
        rustix::io::fcntl_setfd(&inherited, rustix::io::FdFlags::empty())?;
        rustix::process::setsid()?;
        // A harness started with `&` or nohup ignores these, and bash could not undo that.
        for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGUSR1] {
            // SAFETY: the default action involves no handler.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        // Emulators may refuse this. The process group still covers all but daemons.
        #[cfg(target_os = "linux")]
        let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
        Ok(())
    };
    // SAFETY: the closure makes only system calls. It neither allocates nor takes a lock.
    unsafe { command.pre_exec(in_child) };
}
