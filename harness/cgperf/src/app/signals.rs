//! Signals as something to poll, and the times at which intervals end.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::error::{Error, Result};
use crate::launch::inherited::Inherited;

/// Readable after SIGINT, SIGTERM or SIGHUP.
pub(super) struct Signals {
    pipe: UnixStream,
    waker: Arc<Waker>,
}

/// Lets a thread do what a signal would.
pub(super) struct Waker {
    pipe: UnixStream,
    stop: Arc<AtomicBool>,
}

impl Waker {
    pub(super) fn wake(&self) {
        let _ = (&self.pipe).write(b"!");
    }

    pub(super) fn stop(&self) {
        self.stop.store(true, Ordering::SeqCst);
        self.wake();
    }
}

impl Signals {
    /// A signal that asks for a stop sets `stop`.
    pub(super) fn catch(stop: Arc<AtomicBool>) -> Result<Self> {
        // Under nohup, a hangup stays ignored.
        let mut stops = vec![SIGINT, SIGTERM];
        stops.extend((!Inherited::get().ignores(SIGHUP)).then_some(SIGHUP));
        let register = || {
            let (pipe, writer) = UnixStream::pair()?;
            pipe.set_nonblocking(true)?;
            writer.set_nonblocking(true)?;
            for signal in stops {
                signal_hook::flag::register(signal, stop.clone())?;
                signal_hook::low_level::pipe::register(signal, writer.try_clone()?)?;
            }
            Ok(Self { pipe, waker: Arc::new(Waker { pipe: writer, stop }) })
        };
        register().map_err(|error: io::Error| Error::system("catch signals", error))
    }

    pub(super) fn waker(&self) -> Arc<Waker> {
        self.waker.clone()
    }

    pub(super) fn fd(&self) -> BorrowedFd<'_> {
        self.pipe.as_fd()
    }

    /// Sleeps until `end`, or until we are told to stop.
    #[cfg_attr(not(any(feature = "kube", feature = "serve")), expect(dead_code, reason = "only daemons sleep"))]
    pub(super) fn sleep_until(&self, end: Instant) {
        while let Some(left) = end.checked_duration_since(Instant::now()).filter(|_| !self.stopped()) {
            let _ = poll(&mut [PollFd::new(&self.pipe, PollFlags::IN)], left.try_into().ok().as_ref());
        }
    }

    /// Whether we have been told to stop. It empties the pipe, so call it after each wake.
    pub(super) fn stopped(&self) -> bool {
        while (&self.pipe).read(&mut [0; 64]).is_ok_and(|length| length > 0) {}
        self.waker.stop.load(Ordering::SeqCst)
    }
}

/// Ends of intervals that do not drift, and that skip ahead after a stall instead of bunching up.
pub(super) struct Ticker {
    pub next: Instant,
}

impl Ticker {
    pub(super) fn new(start: Instant, interval: Duration) -> Self {
        Self { next: start + interval }
    }

    pub(super) fn advance(&mut self, interval: Duration) {
        let now = Instant::now();
        self.next = if self.next + interval > now { self.next + interval } else { now + interval };
    }
}
