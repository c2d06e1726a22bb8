//! Takes the records of all CPUs in the order of their times, and follows the processes through them.

use std::collections::{HashMap, HashSet, VecDeque};

use super::processes::Processes;
use super::records::{Record, Sample, What};
use super::tally::Tally;
use super::unwind::{NotYet, Stacks, Taken};
use crate::error::Result;
use crate::host::Host;
use crate::symbols::Files;

/// The stacks of the samples that wait for a file take no more than this.
const MOST_WAITING_BYTES: usize = 64 << 20;

pub(super) struct Collector {
    pub files: Files,
    pub tally: Tally,
    processes: Processes,
    stacks: Stacks,
    /// Those that a record on another CPU may still come before.
    recent: VecDeque<Record>,
    waiting: Vec<Taken>,
    waiting_bytes: usize,
    /// For each thread, its event in each ring. One that starts while events are being opened can get two.
    sources: HashMap<u32, Vec<(u32, u64)>>,
    /// The threads that have inherited events.
    pub inheritors: HashSet<u32>,
}

impl Collector {
    pub(super) fn new(host: &Host, launcher: Option<u32>) -> Result<Self> {
        let mut files = Files::new()?;
        let (tally, recent, waiting, sources, inheritors) = Default::default();
        let (processes, stacks) = (Processes::new(host, launcher), Stacks::new(&mut files));
        Ok(Self { files, tally, processes, stacks, recent, waiting, waiting_bytes: 0, sources, inheritors })
    }

    /// For a process that was there before its events were.
    pub(super) fn read_process(&mut self, pid: u32) {
        self.processes.read(pid, pid, &mut self.files);
    }

    pub(super) fn push(&mut self, record: Record) {
        self.recent.push_back(record);
    }

    /// Takes in the records from before `time`, of which none is still to come.
    pub(super) fn advance_to(&mut self, time: u64) {
        self.recent.make_contiguous().sort_by_key(|record| record.time);
        while let Some(record) = self.recent.pop_front_if(|record| record.time < time) {
            self.take(record);
        }
        if self.files.take_answers() {
            self.take_waiting(true);
        }
    }

    /// Now and then: forgets what has ended, and gives up on files that take too long.
    pub(super) fn tidy(&mut self, now: u64) {
        self.processes.forget_ended(now);
        self.take_waiting(true);
    }

    /// Takes in all that is left, and waits for the files that it needs. `counted` is the number of all events.
    pub(super) fn finish(&mut self, counted: Option<u64>) {
        self.advance_to(u64::MAX);
        // Each answer may lead a stack on into another file.
        while !self.waiting.is_empty() {
            let is_reader_alive = self.files.await_answers();
            self.take_waiting(is_reader_alive);
        }
        counted.into_iter().for_each(|counted| self.tally.add_the_rest(counted, &mut self.files));
        self.files.renew();
        self.files.await_answers();
    }

    fn take(&mut self, Record { time, pid, tid, what }: Record) {
        match what {
            // The idle task, and processes outside this PID namespace.
            What::Sample(_) if pid == 0 => {}
            What::Sample(sample) if !self.is_from_its_own_event(tid, &sample) => {}
            What::Sample(sample) => {
                self.get_to_know(pid, tid);
                let process = self.processes.get(pid).clone();
                self.count(Taken { sample, pid, tid, process }, true);
            }
            What::Mapped { start, end, offset, identity } => {
                self.get_to_know(pid, tid);
                self.processes.map(pid, tid, [start, end], offset, identity, &mut self.files);
            }
            What::Named { name, is_exec: true } => self.processes.exec(pid, &name),
            What::Named { name, .. } if pid == tid => self.processes.rename(pid, &name),
            What::Named { .. } => {}
            What::Forked { parent } => {
                self.inheritors.insert(tid);
                if pid != parent {
                    self.processes.fork(pid, parent);
                }
            }
            What::Exited => {
                self.inheritors.remove(&tid);
                self.sources.remove(&tid);
                if pid == tid {
                    self.processes.exit(pid, time);
                }
            }
            What::Lost(count) => {
                self.tally.lost += count;
                self.processes.doubt_all();
            }
        }
    }

    fn is_from_its_own_event(&mut self, tid: u32, sample: &Sample) -> bool {
        let sources = self.sources.entry(tid).or_default();
        let known = sources.iter().find(|(ring, _)| *ring == sample.source.0).copied();
        sources.extend(known.is_none().then_some(sample.source));
        known.is_none_or(|source| source == sample.source)
    }

    /// `/proc` tells of the present, so it is of no use for the time before an `exec` that is still to be taken in.
    fn get_to_know(&mut self, pid: u32, tid: u32) {
        let is_its_exec =
            |record: &Record| record.pid == pid && matches!(record.what, What::Named { is_exec: true, .. });
        if !self.processes.is_known(pid) && !self.recent.iter().any(is_its_exec) {
            self.processes.read(pid, tid, &mut self.files);
        }
    }

    fn count(&mut self, taken: Taken, may_wait: bool) {
        let may_wait = may_wait && self.waiting_bytes < MOST_WAITING_BYTES;
        match self.stacks.unwind(&taken, &mut self.files, may_wait) {
            Ok(frames) => self.tally.add(&taken, &frames, self.stacks.unknown_callers, &mut self.files),
            Err(NotYet) => {
                self.waiting_bytes += taken.sample.stack.len() + size_of::<Sample>();
                self.waiting.push(taken);
            }
        }
    }

    fn take_waiting(&mut self, may_wait: bool) {
        self.waiting_bytes = 0;
        std::mem::take(&mut self.waiting).into_iter().for_each(|taken| self.count(taken, may_wait));
    }
}
