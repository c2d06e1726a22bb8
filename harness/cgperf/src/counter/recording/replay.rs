//! A recording as a source of counts.

use std::collections::BTreeMap;

use super::read::SWEEP_GAP;
use super::timeline::Playhead;
use crate::counter::{Counters, Sink, Slot};
use crate::error::Result;
use crate::measure::{Differences, Fault, Sample, Source, TIMES};
use crate::note::Code;
use crate::workload::target::Subject;

/// How far one life has been played.
#[derive(Default)]
struct Playing {
    slot: Option<Slot>,
    differences: Differences,
    rounds_played: usize,
    /// Whether it has had a reading in this interval, other than its baseline.
    was_read: bool,
    /// Whether it has lived through the end of an interval.
    is_established: bool,
}

pub(crate) struct ReplayCounters {
    playhead: Playhead,
    /// The last step that was drained.
    drained: Option<usize>,
    lives: Vec<Playing>,
    /// The life in each slot.
    watched: BTreeMap<Slot, usize>,
}

impl ReplayCounters {
    pub(crate) fn new(playhead: Playhead) -> Self {
        let lives = playhead.timeline.lives.iter().map(|_| Playing::default()).collect();
        Self { playhead, drained: None, lives, watched: BTreeMap::new() }
    }

    fn play_round(&mut self, id: usize, number: usize, sink: Sink<'_>) {
        let (recording, life) = (&self.playhead.timeline.recording, &self.playhead.timeline.lives[id]);
        let (round, playing) = (&life.rounds[number], &mut self.lives[id]);
        let slot = playing.slot;
        let mut emit = |sample: Sample<'_>| {
            if let Some(slot) = slot {
                sink(slot, sample);
            }
        };
        let mut has_reading = false;
        for record in round.records(recording) {
            if let Some(fault) = &record.fault {
                emit(Sample::Fault(Fault::clone(fault)));
            }
            if let Some(reading) = recording.reading(record) {
                playing.differences.observe(reading, TIMES + recording.events.groups[reading.group].len(), &mut emit);
                has_reading = true;
            }
        }
        if has_reading {
            playing.was_read |= playing.differences.has_baseline();
            playing.differences.end_round(&mut emit);
            for group in (0..recording.events.groups.len()).filter(|&group| !playing.differences.has_group(group)) {
                emit(Sample::Fault(Fault::in_group(group, Code::NoReadings, "the recording lacks one of its groups")));
            }
        }
        playing.rounds_played = number + 1;
        emit(Sample::ReadAt(round.time));
        if life.is_gone && playing.rounds_played == life.rounds.len() && !playing.was_read {
            emit(no_readings());
        }
    }
}

fn no_readings() -> Sample<'static> {
    Sample::Fault(Fault::everywhere(Code::NoReadings, "the recording has no reading of it at the end of the interval"))
}

impl Counters for ReplayCounters {
    fn source(&self) -> Source {
        Source::Replay
    }

    fn watch(&mut self, slot: Slot, id: u64, _subject: &Subject) -> Result<()> {
        self.lives[id as usize].slot = Some(slot);
        self.watched.insert(slot, id as usize);
        Ok(())
    }

    fn release(&mut self, slot: Slot, _sink: Sink<'_>) {
        if let Some(id) = self.watched.remove(&slot) {
            self.lives[id].slot = None;
        }
    }

    fn drain(&mut self, sink: Sink<'_>) {
        let Some(step) = self.playhead.step().filter(|&step| Some(step) != self.drained) else { return };
        self.drained = Some(step);
        let timeline = self.playhead.timeline.clone();
        for &(id, round) in timeline.rounds_at(step) {
            self.play_round(id, round, sink);
        }
    }

    /// A cgroup whose readings just stop is neither idle nor complete.
    fn read(&mut self, sink: Sink<'_>) {
        let (Some(step), timeline) = (self.playhead.step(), &self.playhead.timeline) else { return };
        for (&slot, &id) in &self.watched {
            let (life, playing) = (&timeline.lives[id], &mut self.lives[id]);
            let last = &life.rounds[playing.rounds_played.saturating_sub(1)];
            let has_more = playing.rounds_played < life.rounds.len();
            let is_cut_off = timeline.recording.cut_off && !has_more;
            // One that has only had its baseline has no interval yet, unless this is the only one.
            let is_due = playing.is_established || playing.rounds_played > 1 || (timeline.is_whole && last.step < step);
            let fell_silent = !has_more && !life.is_gone && timeline.time_of(step) > last.time + SWEEP_GAP;
            if is_due && !is_cut_off && (!playing.was_read || fell_silent) {
                sink(slot, no_readings());
            }
            sink(slot, Sample::ReadAt(last.time));
            (playing.was_read, playing.is_established) = (false, true);
        }
    }
}
