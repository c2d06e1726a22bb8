//! One long-lived bash, which is sent code and answers with marked lines.
//!
//! Commands print into one pipe, and a [mark](super::marks) ends each one's output.
//! Terminals and background jobs print into channels of their own, which
//! are read whenever the pipe is, so that nothing blocks. `supervisor.sh` ends every process afterwards.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::run::interrupt;
use crate::run::marks::{Done, Event, Mark, Stream};
use crate::run::output::{End, OUTPUT_LIMIT};
use crate::run::supervisor::Supervisor;

const CHUNK: usize = 16 << 10;
/// How often a caller that waits for something on a channel gets to look at the time.
const TICK: Duration = Duration::from_millis(100);

/// The shell's answer to one command.
#[derive(Debug)]
pub(crate) struct Reply {
    pub bytes: Vec<u8>,
    /// The same with what other channels printed meanwhile, in each order that it may have had.
    pub with_jobs: Vec<Vec<u8>>,
    pub end: End,
    /// The shell's state, if the command came to its end.
    pub done: Option<Done>,
    /// Those of the shell's own pipe.
    pub marks: Vec<Mark>,
}

/// A terminal, or a pipe for a background job.
pub(crate) struct Channel {
    /// Gone once every process has closed the other end.
    pub file: Option<File>,
    pub stream: Stream,
}

/// Bytes from a channel that arrived while the pipe grew from one length to the other.
struct Interruption {
    between: [usize; 2],
    bytes: Vec<u8>,
}

pub(crate) struct Shell {
    supervisor: Supervisor,
    unread: Stream,
    /// How many of the unread marks are known not to end a command.
    searched: usize,
    has_ended: bool,
    /// Whether it exited when told to, and so left no command unread.
    has_exited_well: bool,
    interruptions: Vec<Interruption>,
    pub channels: Vec<Channel>,
}

impl Shell {
    /// `start` is the code that starts bash. `scratch` is removed when it ends.
    pub(crate) fn start(supervisor: Supervisor, start: &str, scratch: &Path) -> Self {
        let request = format!("scratch={} start={}", quote(&scratch.to_string_lossy()), quote(start));
        let prelude = without_comments(include_str!("prelude.sh")).replace("@MARK@", &supervisor.secret);
        let unread = Stream::new(&supervisor.secret);
        let (searched, has_ended, has_exited_well, interruptions, channels) = Default::default();
        let mut shell = Self { supervisor, unread, searched, has_ended, has_exited_well, interruptions, channels };
        shell.send(&format!("{}request {}\n{request}{}", shell.tag(), request.len(), in_bulk(&prelude)));
        shell
    }

    /// What starts each of its marks.
    pub(crate) fn tag(&self) -> String {
        format!("\x1e{}", self.supervisor.secret)
    }

    pub(crate) fn send(&mut self, code: &str) {
        // If the shell has gone, `receive` finds that out, together with what it said last.
        if let Some(commands) = &mut self.supervisor.commands {
            let _ = commands.write_all(code.as_bytes());
        }
    }

    /// `file` must not block. Gives the channel's index.
    pub(crate) fn add_channel(&mut self, file: File) -> usize {
        self.channels.push(Channel { file: Some(file), stream: Stream::new(&self.supervisor.secret) });
        self.channels.len() - 1
    }

    /// Lets an idle shell exit by itself. A wrapper may wait for the end of its input.
    pub(crate) fn exit(&mut self, has_wrapper: bool, timeout: Duration) -> io::Result<Reply> {
        self.send("builtin exit 0\n");
        if has_wrapper {
            self.supervisor.commands = None;
        }
        let reply = self.receive(timeout, None, |_| {})?;
        self.has_exited_well = reply.end == End::ShellExited(0) && !has_wrapper;
        Ok(reply)
    }

    /// Ends every process that is left, and tells whether that worked. A supervisor that can start another
    /// shell is left in `spare`.
    pub(crate) fn stop(mut self, timeout: Duration, spare: &mut Option<Supervisor>) -> io::Result<bool> {
        if self.has_exited_well && self.receive_answer(timeout)?.is_some() {
            *spare = Some(self.supervisor);
            return Ok(true);
        }
        self.supervisor.stop()
    }

    /// Waits for the end of a command. If it prints to `channel`, `observe` sees that as it grows.
    pub(crate) fn receive(
        &mut self,
        timeout: Duration,
        channel: Option<usize>,
        mut observe: impl FnMut(&mut Channel),
    ) -> io::Result<Reply> {
        let started = Instant::now();
        let mut reply = loop {
            if let Some(reply) = self.take_finished() {
                break reply;
            }
            let on_channel = channel.map_or(0, |index| self.channels[index].stream.bytes.len());
            let end = if self.has_ended {
                // Only a signal keeps the supervisor from reporting the exit.
                End::ShellExited(128 + 9)
            } else if interrupt::has_come() {
                End::Interrupted
            } else if self.unread.bytes.len() + on_channel > OUTPUT_LIMIT {
                End::Flooded
            } else if let Some(left) = timeout.checked_sub(started.elapsed()) {
                if let Some(index) = channel {
                    observe(&mut self.channels[index]);
                }
                self.read_some(if channel.is_some() { left.min(TICK) } else { left }, channel)?;
                continue;
            } else {
                End::TimedOut(timeout)
            };
            break self.take_reply(self.unread.marks.len(), self.unread.bytes.len(), end, None);
        };
        if let Some(own) = channel.map(|index| &mut self.channels[index]) {
            own.read_available();
            for bytes in reply.with_jobs.iter_mut().chain([&mut reply.bytes]) {
                bytes.extend_from_slice(&own.stream.bytes);
            }
        }
        if reply.end == End::Flooded {
            reply.with_jobs.clear();
            reply.bytes.truncate(CHUNK);
        }
        Ok(reply)
    }

    /// Pauses unless a reply is at hand. Being woken for each line of quick commands costs more than reading it.
    pub(crate) fn let_replies_gather(&self) {
        if self.unread.marks.is_empty() {
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    /// Waits for the text of an `answer` mark. What else arrives stays for the next command.
    pub(crate) fn receive_answer(&mut self, timeout: Duration) -> io::Result<Option<String>> {
        let started = Instant::now();
        loop {
            let is_answer = |mark: &mut Mark| matches!(mark.event, Event::Answer(_));
            if let Some(Mark { event: Event::Answer(text), .. }) = self.unread.marks.extract_if(.., is_answer).next() {
                return Ok(Some(text));
            }
            let is_gone = self.has_ended || self.unread.marks.iter().any(|mark| matches!(mark.event, Event::Exit(_)));
            match timeout.checked_sub(started.elapsed()).filter(|_| !is_gone && !interrupt::has_come()) {
                Some(left) => self.read_some(left, None)?,
                None => return Ok(None),
            }
        }
    }

    /// Waits until the pipe or a channel has something, and reads it. `own` is the running command's channel.
    pub(crate) fn read_some(&mut self, timeout: Duration, own: Option<usize>) -> io::Result<()> {
        let files = self.channels.iter().filter_map(|channel| channel.file.as_ref());
        let mut waiting: Vec<_> = files.map(|file| PollFd::new(file, PollFlags::IN)).collect();
        let pipe = waiting.len();
        waiting.push(PollFd::new(&self.supervisor.output, PollFlags::IN));
        let waker = interrupt::waker();
        waiting.extend(waker.map(|waker| PollFd::new(waker, PollFlags::IN)));
        let timeout = Timespec::try_from(timeout.min(Duration::from_secs(3600))).ok();
        match poll(&mut waiting, timeout.as_ref()) {
            Ok(0) | Err(rustix::io::Errno::INTR) => return Ok(()),
            other => other?,
        };
        let is_ready: Vec<bool> = waiting.iter().map(|file| !file.revents().is_empty()).collect();

        let before = self.unread.bytes.len();
        if is_ready[pipe] {
            let mut chunk = [0; CHUNK];
            let length = self.supervisor.output.read(&mut chunk)?;
            self.has_ended = length == 0;
            self.unread.push(&chunk[..length]);
        }
        let open = self.channels.iter_mut().enumerate().filter(|(_, channel)| channel.file.is_some());
        for ((index, channel), _) in open.zip(is_ready).filter(|(_, is_ready)| *is_ready) {
            let known = channel.stream.bytes.len();
            channel.read_available();
            if own != Some(index) && channel.stream.bytes.len() > known {
                let bytes = channel.stream.bytes[known..].to_vec();
                self.interruptions.push(Interruption { between: [before, self.unread.bytes.len()], bytes });
            }
        }
        Ok(())
    }

    /// The reply up to the first mark that ends a command, if one has arrived.
    fn take_finished(&mut self) -> Option<Reply> {
        while let Some(Mark { offset, event }) = self.unread.marks.get(self.searched) {
            self.searched += 1;
            let (end, done) = match event {
                Event::Done(done) => (End::Status(done.status), Some(done.clone())),
                &Event::Exit(status) => (End::ShellExited(status), None),
                _ => continue,
            };
            return Some(self.take_reply(self.searched, *offset, end, done));
        }
        None
    }

    /// Takes the first `count` marks and `length` bytes that are unread.
    fn take_reply(&mut self, count: usize, length: usize, end: End, done: Option<Done>) -> Reply {
        let (marks, bytes) = self.unread.take(count, length);
        self.searched = 0;
        let interruptions = std::mem::take(&mut self.interruptions);
        let mut with_jobs = Vec::new();
        for side in if interruptions.is_empty() { 0..0 } else { 0..2 } {
            let (mut merged, mut copied) = (Vec::new(), 0);
            for interruption in &interruptions {
                let at = interruption.between[side].clamp(copied, length);
                merged.extend(bytes[copied..at].iter().chain(&interruption.bytes));
                copied = at;
            }
            merged.extend(&bytes[copied..]);
            with_jobs.push(merged);
        }
        Reply { bytes, with_jobs, end, done, marks }
    }
}

impl Channel {
    fn has_room(&self) -> bool {
        const MOST_MARKS: usize = 200_000;
        self.stream.bytes.len() <= OUTPUT_LIMIT && self.stream.marks.len() <= MOST_MARKS
    }

    /// Past the limit, output is read and dropped: a busy server must neither block nor fill the memory.
    fn read_available(&mut self) {
        let mut chunk = [0; CHUNK];
        for _ in 0..=OUTPUT_LIMIT / CHUNK {
            match self.file.as_mut().map(|file| file.read(&mut chunk)) {
                None => return,
                Some(Err(cause)) if cause.kind() == io::ErrorKind::WouldBlock => return,
                // A terminal reports its end as an error.
                Some(Ok(0) | Err(_)) => self.file = None,
                Some(Ok(length)) if self.has_room() => self.stream.push(&chunk[..length]),
                Some(Ok(_)) => {}
            }
        }
    }
}

pub(crate) fn without_comments(code: &str) -> String {
    code.split_inclusive('\n').map(|line| line.trim_start_matches(' ')).filter(|line| !line.starts_with('#')).collect()
}

/// What makes a shell evaluate `code`. Bash reads commands from a pipe one byte at a time, but `read -N` all at once.
pub(crate) fn in_bulk(code: &str) -> String {
    format!("LC_ALL=C builtin read -rN{} __proof_code\n{code}builtin eval \"$__proof_code\"\n", code.len())
}

pub(crate) fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
