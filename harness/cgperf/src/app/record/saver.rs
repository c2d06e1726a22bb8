//! The thread that writes reports. One that cannot be written waits in memory, and is tried again.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::app::archive::write::{Archive, Place};
use crate::error::{Error, Result};
use crate::host::Host;
use crate::note::Code;

/// The waiting reports take no more memory than this. The oldest give way.
const MOST_WAITING_BYTES: usize = 8 << 20;
/// A job's other nodes get this long to say whose it is.
const OWNER_DELAY: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_secs(5);
const WARNING_PAUSE: Duration = Duration::from_secs(600);
/// At the end, a file server gets this long.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone)]
struct Waiting {
    place: Place,
    text: Arc<str>,
    /// Where earlier versions of it were to go.
    earlier: Vec<Place>,
    not_before: Instant,
}

#[derive(Default)]
struct Queue {
    /// By the number of the workload. A later version of a report replaces the earlier one in the queue.
    waiting: BTreeMap<u64, Waiting>,
    bytes: usize,
    overflow: Vec<String>,
    /// Since when. What fails from then on is not tried again.
    closed: Option<Instant>,
    is_done: bool,
}

impl Queue {
    fn remove(&mut self, number: u64) -> Option<Waiting> {
        self.waiting.remove(&number).inspect(|report| self.bytes -= report.text.len())
    }
}

#[derive(Clone, Default)]
pub(super) struct Saver(Arc<(Mutex<Queue>, Condvar)>);

impl Saver {
    /// Failures become warnings on `host`.
    pub(super) fn start(archive: Archive, host: &Host) -> Result<Self> {
        let (saver, host) = (Self::default(), host.clone());
        let writer = saver.clone();
        let thread = std::thread::Builder::new().name("saver".into()).spawn(move || writer.work(archive, &host));
        thread.map(|_| saver).map_err(|error| Error::system("start a thread", error))
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.0.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `earlier` are the other places to which this workload's report has been sent.
    pub(super) fn save(&self, number: u64, place: Place, earlier: Vec<Place>, text: &str) {
        let mut queue = self.queue();
        queue.remove(number);
        queue.bytes += text.len();
        let awaits_owner = place.owner.is_none() && place.shared_since.is_some();
        let not_before = Instant::now() + if awaits_owner { OWNER_DELAY } else { Duration::ZERO };
        queue.waiting.insert(number, Waiting { place, text: text.into(), earlier, not_before });
        while let Some(&oldest) = queue.waiting.keys().next().filter(|_| queue.bytes > MOST_WAITING_BYTES) {
            let text = queue.remove(oldest).map(|report| report.text.to_string());
            queue.overflow.extend(text);
        }
        self.0.1.notify_all();
    }

    /// The reports for which there was no more room.
    pub(super) fn take_overflow(&self) -> Vec<String> {
        std::mem::take(&mut self.queue().overflow)
    }

    /// Tries each waiting report once more, and returns those that are not saved.
    pub(super) fn finish(&self) -> Vec<String> {
        let (mut queue, now) = (self.queue(), Instant::now());
        queue.closed = Some(now);
        queue.waiting.values_mut().for_each(|report| report.not_before = now);
        self.0.1.notify_all();
        let waited = self.0.1.wait_timeout_while(queue, FLUSH_TIMEOUT, |queue| !queue.is_done);
        let (mut queue, _) = waited.unwrap_or_else(PoisonError::into_inner);
        let mut unsaved = std::mem::take(&mut queue.overflow);
        unsaved.extend(queue.waiting.values().map(|report| report.text.to_string()));
        unsaved
    }

    fn work(&self, mut archive: Archive, host: &Host) {
        let (mut next_pruning, mut next_warning) = (Instant::now(), Instant::now());
        let mut warn = |error: Error, sequel: &str| {
            if Instant::now() >= next_warning {
                next_warning = Instant::now() + WARNING_PAUSE;
                host.warn(Code::NotSaved, format_args!("{}; {sequel}", error.cause()));
            }
        };
        loop {
            match self.next_task(next_pruning) {
                Task::Save(number, report) => {
                    let saved = archive.save(&report.place, &report.text);
                    self.settle(number, &report, saved.is_ok());
                    match saved {
                        Ok(()) => report.earlier.iter().for_each(|place| _ = archive.remove(place)),
                        Err(error) => warn(error, "reports wait in memory, and are tried again"),
                    }
                }
                Task::Prune => {
                    let pause = archive.prune_if_due();
                    next_pruning = Instant::now() + pause;
                }
                Task::Stop => break,
            }
        }
        self.queue().is_done = true;
        self.0.1.notify_all();
    }

    fn next_task(&self, next_pruning: Instant) -> Task {
        let mut queue = self.queue();
        loop {
            let now = Instant::now();
            let first = queue.waiting.iter().min_by_key(|(_, report)| report.not_before);
            match first {
                Some((&number, report)) if report.not_before <= queue.closed.unwrap_or(now) => {
                    return Task::Save(number, report.clone());
                }
                _ if queue.closed.is_some() => return Task::Stop,
                _ if next_pruning <= now => return Task::Prune,
                _ => {}
            }
            let due = first.map_or(next_pruning, |(_, report)| report.not_before.min(next_pruning));
            (queue, _) = self.0.1.wait_timeout(queue, due - now).unwrap_or_else(PoisonError::into_inner);
        }
    }

    fn settle(&self, number: u64, tried: &Waiting, is_saved: bool) {
        let mut queue = self.queue();
        // A later version may have come meanwhile.
        let Some(report) = queue.waiting.get_mut(&number).filter(|report| Arc::ptr_eq(&report.text, &tried.text))
        else {
            return;
        };
        report.not_before = Instant::now() + RETRY_PAUSE;
        if is_saved {
            queue.remove(number);
        }
    }
}

enum Task {
    Save(u64, Waiting),
    Prune,
    Stop,
}
