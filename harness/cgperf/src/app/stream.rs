//! Standard output and standard error, written so that a reader that has stalled cannot keep cgperf from ending.

use std::io::{self, IsTerminal, Write};
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

/// How long a reader has to take more, once cgperf has been told to stop.
const STALL_TIMEOUT: Duration = Duration::from_secs(1);
const POLL: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
/// What a pipe with any room takes without blocking.
const PIPE_BUF: usize = 4096;
/// The most that Linux lets an ordinary user give a pipe, unless it is configured otherwise.
const LARGE_PIPE: usize = 1 << 20;

/// Unbuffered, since results are written in whole blocks.
pub(super) struct Stream {
    file: BorrowedFd<'static>,
    /// Set by the signals that tell cgperf to stop.
    stop: Arc<AtomicBool>,
    has_stalled: bool,
    is_enlarged: bool,
}

impl Stream {
    pub(super) fn new(file: BorrowedFd<'static>, stop: &Arc<AtomicBool>) -> Self {
        Self { file, stop: stop.clone(), has_stalled: false, is_enlarged: false }
    }

    /// Whether a short text can be written without waiting for the reader.
    pub(super) fn has_room(&self) -> bool {
        poll(&mut [PollFd::new(&self.file, PollFlags::OUT)], Some(&Timespec::default())) == Ok(1)
    }

    pub(super) fn is_terminal(&self) -> bool {
        self.file.is_terminal()
    }

    /// The columns of its terminal, if it is one that knows its size.
    pub(super) fn terminal_width(&self) -> Option<usize> {
        let size = rustix::termios::tcgetwinsize(self.file).ok()?;
        (size.ws_col > 0).then_some(size.ws_col.into())
    }

    /// Lets a pipe take an interval of some thousand rows without waiting for its reader. Anything else is left alone.
    pub(super) fn enlarge_pipe(&mut self) {
        if !self.is_enlarged {
            let _ = rustix::pipe::fcntl_setpipe_size(self.file, LARGE_PIPE);
            self.is_enlarged = true;
        }
    }
}

impl Write for Stream {
    /// A write that has made progress returns at a signal, but one that has made none is restarted. So it waits for
    /// room first.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut stopping_since = None;
        while !self.has_stalled {
            let has_room =
                !matches!(poll(&mut [PollFd::new(&self.file, PollFlags::OUT)], Some(&POLL)), Ok(0) | Err(Errno::INTR));
            match (has_room, self.stop.load(Ordering::SeqCst)) {
                (true, false) => return Ok(rustix::io::write(self.file, bytes)?),
                (true, true) => return Ok(rustix::io::write(self.file, &bytes[..bytes.len().min(PIPE_BUF)])?),
                (false, true) => {
                    self.has_stalled = stopping_since.get_or_insert_with(Instant::now).elapsed() >= STALL_TIMEOUT
                }
                (false, false) => {}
            }
        }
        Err(io::Error::new(io::ErrorKind::TimedOut, "their reader has stalled"))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
