//! Adds samples up as they come, so that memory follows the distinct stacks and not the time.

use std::collections::HashMap;
use std::sync::Arc;

use super::unwind::Taken;
use crate::symbols::{FileId, Files, Identity, Kind, Location};

/// Past this many distinct frames of stacks, a new stack keeps only its innermost function.
const MOST_NODES: usize = 1 << 20;
/// Past this many processes, new ones are added up by name.
const MOST_PROCESSES: usize = 10_000;
/// A file's lines are read once it has this many samples, and this share of all.
const SAMPLES_FOR_LINES: u64 = 10;
const PERCENT_FOR_LINES: u64 = 2;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Count {
    pub samples: u64,
    /// The events that they stand for.
    pub events: u64,
}

impl std::ops::AddAssign for Count {
    fn add_assign(&mut self, other: Self) {
        self.samples += other.samples;
        self.events = self.events.saturating_add(other.events);
    }
}

/// One frame of the stacks that share all frames above it.
pub(super) struct Node {
    /// The place of its caller's node.
    pub caller: Option<u32>,
    pub frame: Frame,
    /// Of the stacks that end here.
    pub count: Count,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Frame {
    /// The root of each stack.
    Process(Arc<str>),
    Function(Location),
}

/// A process's id, name and rank.
pub(super) type ProcessKey = (Option<u32>, Arc<str>, Option<u32>);

#[derive(Default)]
pub(super) struct Tally {
    pub total: Count,
    pub lost: u64,
    pub processes: HashMap<ProcessKey, Count>,
    /// By the very instruction that was sampled, for the main event and for instructions.
    pub sampled: HashMap<Location, Count>,
    pub instructions: HashMap<Location, Count>,
    /// A caller comes before its callees.
    pub nodes: Vec<Node>,
    places: HashMap<(Option<u32>, Frame), u32>,
    samples_by_file: HashMap<FileId, u64>,
}

impl Tally {
    /// `frames` has the innermost first.
    pub(super) fn add(&mut self, taken: &Taken, frames: &[Location], unknown_callers: Location, files: &mut Files) {
        let (count, leaf) = (Count { samples: 1, events: taken.sample.period }, frames[0]);
        if taken.sample.is_instructions {
            return *self.instructions.entry(leaf).or_default() += count;
        }
        self.total += count;
        *self.sampled.entry(leaf).or_default() += count;
        let name = &taken.process.name;
        let mut key = (Some(taken.pid), name.clone(), taken.process.rank.flatten());
        if self.processes.len() >= MOST_PROCESSES && !self.processes.contains_key(&key) {
            key = (None, name.clone(), None);
        }
        *self.processes.entry(key).or_default() += count;

        let root = self.node(None, Frame::Process(name.clone()));
        let function = |location: &Location| Frame::Function(files.function_of(*location));
        let whole = frames.iter().rev().map(function).try_fold(root, |caller, frame| {
            let has_room = self.nodes.len() < MOST_NODES || self.places.contains_key(&(Some(caller), frame.clone()));
            has_room.then(|| self.node(Some(caller), frame))
        });
        let cut_short =
            || [unknown_callers, leaf].iter().fold(root, |caller, it| self.node(Some(caller), function(it)));
        let node = whole.unwrap_or_else(cut_short);
        self.nodes[node as usize].count += count;

        let in_file = self.samples_by_file.entry(leaf.file).or_default();
        *in_file += 1;
        if *in_file >= SAMPLES_FOR_LINES && *in_file * 100 >= self.total.samples * PERCENT_FOR_LINES {
            files.read_lines(leaf.file);
        }
    }

    /// Adds the events that no sample stands for: those of lost samples, and each thread's since its last.
    pub(super) fn add_the_rest(&mut self, counted: u64, files: &mut Files) {
        const NAME: &str = "[not sampled]";
        let Some(events @ 1..) = counted.checked_sub(self.total.events) else { return };
        let rest = Count { samples: 0, events };
        let location = Location { file: files.add(Identity::of(Kind::Nameless, NAME), || None), offset: 0 };
        self.total += rest;
        self.sampled.insert(location, rest);
        self.processes.insert((None, NAME.into(), None), rest);
        let root = self.node(None, Frame::Process(NAME.into()));
        let node = self.node(Some(root), Frame::Function(location));
        self.nodes[node as usize].count = rest;
    }

    fn node(&mut self, caller: Option<u32>, frame: Frame) -> u32 {
        *self.places.entry((caller, frame)).or_insert_with_key(|(_, frame)| {
            self.nodes.push(Node { caller, frame: frame.clone(), count: Count::default() });
            self.nodes.len() as u32 - 1
        })
    }
}
