//! One long-lived bash that runs commands one at a time.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, PipeWriter, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// The most that one command may print.
pub(crate) const OUTPUT_LIMIT: usize = 4 << 20;

/// What a command did.
#[derive(Debug, Clone)]
pub(crate) struct Output {
    /// stdout and stderr together, without blank lines at the end.
    pub lines: Vec<String>,
    pub end: End,
}

/// After any end but `Status`, the shell cannot be used again.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum End {
    Status(u8),
    TimedOut(Duration),
    Flooded,
    ShellExited(u8),
}

pub(crate) struct Shell {
    supervisor: Child,
    commands: Option<ChildStdin>,
    output: ChildStdout,
    /// Closing it tells the supervisor to end every process.
    lifeline: Option<PipeWriter>,
    /// Starts the line that follows each command's output. No command can know it.
    mark: String,
    unread: Vec<u8>,
}

impl Shell {
    /// Starts bash under `wrapper`. `scratch` is removed when it ends, and processes that have
    /// been asked to stop get `grace` to do so. `prepare` sets the folder and the environment.
    pub(crate) fn start(
        wrapper: &str,
        scratch: &Path,
        grace: Duration,
        prepare: impl FnOnce(&mut Command),
    ) -> io::Result<Self> {
        let mark = format!("\x1e{:016x}", RandomState::new().hash_one(scratch));
        let (lifeline_end, lifeline) = io::pipe()?;
        let mut command = Command::new("bash");
        command.args(["--norc", "-c", include_str!("supervisor.sh"), "bash", wrapper.trim(), &mark]);
        command.arg(scratch).arg(grace.as_secs().max(2).to_string());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(lifeline_end);
        prepare(&mut command);
        adopt_descendants(&mut command);
        let mut supervisor = command.spawn()?;
        let commands = supervisor.stdin.take();
        let output = supervisor.stdout.take().expect("stdout is piped");
        // The mark goes to a descriptor of its own, so `exec >file` cannot divert it. The status
        // is passed on, so the next command can read `$?`.
        let prelude = format!(
            "exec 2>&1 97>&1; __proof() {{ builtin printf '%s done %d\\n' '{mark}' $1 >&97; \
             return $1; }}\n"
        );
        let mut shell = Self { supervisor, commands, output, lifeline: Some(lifeline), mark, unread: Vec::new() };
        shell.send(&prelude);
        Ok(shell)
    }

    pub(crate) fn run(&mut self, command: &str, timeout: Duration) -> io::Result<Output> {
        self.send(&format!("eval {} </dev/null 97>&-;__proof $? &&:\n", quote(command)));
        self.receive(timeout)
    }

    /// Lets an idle shell and its wrapper exit by themselves.
    pub(crate) fn exit(&mut self, timeout: Duration) -> io::Result<Output> {
        self.send("exit 0\n");
        self.commands = None;
        self.receive(timeout)
    }

    /// Ends every process that is left, and tells whether that worked.
    pub(crate) fn stop(&mut self) -> io::Result<bool> {
        self.commands = None;
        self.lifeline = None;
        Ok(self.supervisor.wait()?.success())
    }

    fn send(&mut self, code: &str) {
        // If the shell has gone, `receive` finds that out, together with its last words.
        if let Some(commands) = &mut self.commands {
            let _ = commands.write_all(code.as_bytes());
        }
    }

    fn receive(&mut self, timeout: Duration) -> io::Result<Output> {
        let started = Instant::now();
        let mut searched = 0;
        let mut chunk = [0; 16 << 10];
        let end = loop {
            if let Some(output) = self.take_finished(searched) {
                return Ok(output);
            }
            searched = self.unread.len().saturating_sub(2 * self.mark.len());
            if self.unread.len() > OUTPUT_LIMIT {
                break End::Flooded;
            }
            let Some(left) = timeout.checked_sub(started.elapsed()) else {
                break End::TimedOut(timeout);
            };
            let left = Timespec::try_from(left.min(Duration::from_secs(3600))).ok();
            match poll(&mut [PollFd::new(&self.output, PollFlags::IN)], left.as_ref()) {
                Ok(0) | Err(rustix::io::Errno::INTR) => continue,
                other => other?,
            };
            match self.output.read(&mut chunk)? {
                // Only a signal keeps the supervisor from reporting the exit.
                0 => break End::ShellExited(128 + 9),
                length => self.unread.extend_from_slice(&chunk[..length]),
            }
        };
        Ok(Output { lines: lines(&std::mem::take(&mut self.unread)), end })
    }

    /// Takes the output up to the first whole mark at or after `from`.
    fn take_finished(&mut self, from: usize) -> Option<Output> {
        let mark = self.mark.as_bytes();
        let start = from + self.unread[from..].windows(mark.len()).position(|w| w == mark)?;
        let rest = &self.unread[start + mark.len()..];
        let length = rest.iter().position(|&byte| byte == b'\n')?;
        let (kind, status) = str::from_utf8(&rest[..length]).ok()?.trim().split_once(' ')?;
        let status = status.parse().ok()?;
        let end = if kind == "done" { End::Status(status) } else { End::ShellExited(status) };
        if let (End::ShellExited(_), Some(lifeline)) = (end, &mut self.lifeline) {
            let _ = lifeline.write_all(b"finished");
        }
        let lines = lines(&self.unread[..start]);
        self.unread.drain(..=start + mark.len() + length);
        Some(Output { lines, end })
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}

/// Gives the process a session of its own, away from the terminal and its Ctrl-C, and makes it
/// the parent of every orphan below it.
#[allow(unsafe_code)]
fn adopt_descendants(command: &mut Command) {
    let in_child = || {
        rustix::process::setsid()?;
        // A harness started with `&` or nohup ignores these, and bash could not undo that.
        for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT] {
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

pub(crate) fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

pub(crate) fn lines(bytes: &[u8]) -> Vec<String> {
    String::from_utf8_lossy(bytes).trim_end().lines().map(as_at_a_prompt).collect()
}

/// Drops the line number that bash adds to its messages when it is not interactive.
fn as_at_a_prompt(line: &str) -> String {
    let numbered = line.strip_prefix("bash: line ").or(line.strip_prefix("bash: eval: line "));
    match numbered.and_then(|rest| rest.split_once(": ")) {
        Some((number, message)) if number.parse::<u32>().is_ok() => {
            format!("bash: {}", message.trim_end())
        }
        _ => line.trim_end().to_owned(),
    }
}
