//! A source whose counters read what a test says. Like perf_event, it has cumulative counters for each cgroup and CPU.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};

use super::{Counters, Sink, Slot, Trouble};
use crate::error::{Error, ErrorKind, Result};
use crate::measure::{Differences, Reading, Source};
use crate::workload::target::Subject;

#[derive(Default)]
pub(crate) struct State {
    /// Each CPU and group that is counted, with the length of its reading.
    pub counters: Vec<((u32, usize), usize)>,
    /// What each cgroup has done since it was made, by CPU and group.
    pub work: HashMap<u64, HashMap<(u32, usize), Vec<u64>>>,
    /// The CPUs on which reads fail.
    pub failing_cpus: Vec<u32>,
    /// The most cgroups that can be counted at once.
    pub room: Option<usize>,
    pub trouble: Option<Trouble>,
    /// Runs once, between the flush and the reads.
    pub during_read: Option<Box<dyn FnOnce() + Send>>,
}

/// Shared by the test and by every set of counters that is opened from it.
#[derive(Clone, Default)]
pub(crate) struct Script(Arc<Mutex<State>>);

impl Script {
    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    pub(crate) fn open(&self, source: Source) -> ScriptedCounters {
        ScriptedCounters {
            script: self.clone(),
            source,
            counters: self.state().counters.clone(),
            watched: BTreeMap::new(),
        }
    }
}

pub(crate) struct ScriptedCounters {
    script: Script,
    source: Source,
    /// Those of the time when it was opened.
    counters: Vec<((u32, usize), usize)>,
    watched: BTreeMap<Slot, (u64, Differences)>,
}

impl ScriptedCounters {
    fn read_slot(&mut self, slot: Slot, sink: Sink<'_>) {
        let (state, Some((id, differences))) = (self.script.state(), self.watched.get_mut(&slot)) else { return };
        for &((cpu, group), length) in &self.counters {
            let words = state.work.get(id).and_then(|work| work.get(&(cpu, group))).cloned().unwrap_or(vec![0; length]);
            let words = (!state.failing_cpus.contains(&cpu)).then_some(&words[..]);
            differences.observe(Reading { cpu_or_thread: cpu, group, words }, length, |sample| sink(slot, sample));
        }
        differences.end_round(|sample| sink(slot, sample));
    }
}

impl Counters for ScriptedCounters {
    fn source(&self) -> Source {
        self.source
    }

    fn watch(&mut self, slot: Slot, id: u64, _subject: &Subject) -> Result<()> {
        if self.script.state().room.is_some_and(|room| self.watched.len() >= room) {
            return Err(Error::new(ErrorKind::Limit, "the script has no room"));
        }
        self.watched.insert(slot, (id, Differences::default()));
        self.read_slot(slot, &mut |_, _| {});
        Ok(())
    }

    fn release(&mut self, slot: Slot, sink: Sink<'_>) {
        self.read_slot(slot, sink);
        self.watched.remove(&slot);
    }

    fn read(&mut self, sink: Sink<'_>) {
        let during_read = self.script.state().during_read.take();
        during_read.into_iter().for_each(|happen| happen());
        for slot in self.watched.keys().copied().collect::<Vec<_>>() {
            self.read_slot(slot, sink);
        }
    }

    fn trouble(&mut self) -> Option<Trouble> {
        self.script.state().trouble.take()
    }

    fn cpus_and_groups(&self) -> Vec<(u32, usize)> {
        self.counters.iter().map(|(counter, _)| *counter).collect()
    }
}
