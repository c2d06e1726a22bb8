//! A finished profile: the shares of its processes, libraries, functions and lines, and its stacks by name.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use super::tally::{Count, Frame, Tally};
use crate::error::listing;
use crate::note::{Code, Note};
use crate::symbols::{FileId, Files, Kind, Location};

/// With this many samples of each event, a function's CPI is within about 14%, two times in three.
const SAMPLES_FOR_CPI: u64 = 100;
/// This many of the hottest functions get this many lines each.
const FUNCTIONS_WITH_LINES: usize = 10;
const LINES_EACH: usize = 5;
/// A file whose names are missing is worth a warning from this share.
const NOTABLE_SHARE: f64 = 0.01;

/// Shares run from 0 to 1, and each list has the largest first.
#[derive(Debug, Default, Serialize)]
pub(crate) struct Profile {
    pub event: String,
    pub scope: &'static str,
    pub samples: u64,
    pub lost: u64,
    /// What was profiled.
    pub title: String,
    /// It has one of these two.
    pub frequency: Option<u32>,
    pub period: Option<u64>,
    pub elapsed_s: f64,
    pub processes: Vec<ProcessShare>,
    pub libraries: Vec<LibraryShare>,
    pub functions: Vec<Function>,
    /// Whether its events are nanoseconds.
    #[serde(skip)]
    pub is_clock: bool,
    /// A caller comes before its callees.
    #[serde(skip)]
    pub nodes: Vec<StackNode>,
}

#[derive(Debug, Serialize)]
pub(crate) struct ProcessShare {
    /// `None` for many processes of one name.
    pub pid: Option<u32>,
    pub name: String,
    pub rank: Option<u32>,
    pub share: f64,
}

#[derive(Debug, Serialize)]
pub(crate) struct LibraryShare {
    pub name: String,
    pub share: f64,
}

#[derive(Debug, Clone, Default, Serialize)]
pub(crate) struct Function {
    pub name: String,
    pub library: String,
    /// In its own code, and with all that it calls.
    #[serde(rename = "self")]
    pub own: f64,
    pub total: f64,
    pub cpi: Option<f64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub lines: Vec<Line>,
}

#[derive(Debug, Clone, Serialize)]
pub(crate) struct Line {
    pub file: String,
    pub line: u32,
    pub share: f64,
}

/// One frame of the stacks that share all frames above it. Each stack's root is the name of its process.
#[derive(Debug)]
pub(crate) struct StackNode {
    pub caller: Option<usize>,
    pub name: std::sync::Arc<str>,
    /// `None` for a root.
    pub library: Option<std::sync::Arc<str>>,
    /// Of the stacks that end here.
    pub samples: u64,
    pub events: u64,
}

impl Profile {
    /// The nodes of the stack that ends in node `place`, the innermost first.
    pub(crate) fn stack(&self, place: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(place), |&place| self.nodes[place].caller)
    }
}

/// What is known of each function, by its name and library. Copies of a file, as in two containers, come together here.
#[derive(Default)]
struct Functions {
    list: Vec<Sums>,
    by_name: HashMap<(String, String), usize>,
    by_location: HashMap<Location, usize>,
}

#[derive(Default)]
struct Sums {
    name: std::sync::Arc<str>,
    library: std::sync::Arc<str>,
    own: Count,
    total: Count,
    instructions: Count,
    sampled: Vec<(Location, Count)>,
}

impl Functions {
    fn place(&mut self, location: Location, files: &Files) -> usize {
        *self.by_location.entry(files.function_of(location)).or_insert_with(|| {
            *self.by_name.entry((files.name(location), files.library(location.file))).or_insert_with_key(
                |(name, library)| {
                    self.list.push(Sums { name: name[..].into(), library: library[..].into(), ..Sums::default() });
                    self.list.len() - 1
                },
            )
        })
    }

    fn of(&mut self, location: Location, files: &Files) -> &mut Sums {
        let place = self.place(location, files);
        &mut self.list[place]
    }
}

/// Fills in all but what the tally does not know. The warnings are about files without names.
pub(super) fn summarize(tally: &Tally, files: &Files) -> (Profile, Vec<Note>) {
    let share = |count: Count| count.events as f64 / tally.total.events.max(1) as f64;
    let (mut functions, mut by_file) = (Functions::default(), BTreeMap::<FileId, Count>::new());
    for (&location, &count) in &tally.sampled {
        let sums = functions.of(location, files);
        sums.own += count;
        sums.sampled.push((location, count));
        *by_file.entry(location.file).or_default() += count;
    }
    for (&location, &count) in &tally.instructions {
        functions.of(location, files).instructions += count;
    }
    let nodes = name_stacks(tally, files, &mut functions);

    let mut hottest = functions.list;
    hottest.retain(|sums| sums.total.events > 0 || sums.own.events > 0);
    hottest.sort_by(|a, b| (b.own.events, b.total.events, &a.name).cmp(&(a.own.events, a.total.events, &b.name)));
    let mut lines = source_lines(&hottest[..hottest.len().min(FUNCTIONS_WITH_LINES)], files, share).into_iter();
    let function = |sums: &Sums| Function {
        name: sums.name.to_string(),
        library: sums.library.to_string(),
        own: share(sums.own),
        total: share(sums.total),
        cpi: (sums.own.samples.min(sums.instructions.samples) >= SAMPLES_FOR_CPI
            && tally.lost * 100 <= tally.total.samples)
            .then(|| sums.own.events as f64 / sums.instructions.events as f64),
        lines: lines.next().unwrap_or_default(),
    };
    let mut profile = Profile {
        samples: tally.total.samples,
        lost: tally.lost,
        functions: hottest.iter().map(function).collect(),
        nodes,
        ..Profile::default()
    };
    for ((pid, name, rank), &count) in &tally.processes {
        profile.processes.push(ProcessShare { pid: *pid, name: name.to_string(), rank: *rank, share: share(count) });
    }
    profile.processes.sort_by(|a, b| b.share.total_cmp(&a.share).then(a.pid.cmp(&b.pid)));
    let mut libraries = BTreeMap::<String, Count>::new();
    by_file.iter().for_each(|(&file, &count)| *libraries.entry(files.library(file)).or_default() += count);
    profile.libraries = libraries.into_iter().map(|(name, count)| LibraryShare { name, share: share(count) }).collect();
    profile.libraries.sort_by(|a, b| b.share.total_cmp(&a.share));

    let mut unnamed = BTreeMap::<&str, Vec<String>>::new();
    for (&file, _) in by_file.iter().filter(|(_, count)| share(**count) >= NOTABLE_SHARE) {
        let name = if files.kind(file) == Kind::Jit { "a process's JIT code".to_owned() } else { files.library(file) };
        files.problem(file).into_iter().for_each(|why| unnamed.entry(why).or_default().push(name.clone()));
    }
    let warning = |(why, mut names): (&str, Vec<String>)| {
        names.dedup();
        Note::new(Code::NoSymbols, format_args!("no names for {}: {why}", listing(names)))
    };
    (profile, unnamed.into_iter().map(warning).collect())
}

/// Merges the stacks that come to the same names, and adds up each function's total.
fn name_stacks(tally: &Tally, files: &Files, functions: &mut Functions) -> Vec<StackNode> {
    let (mut nodes, mut function_of_node) = (Vec::<StackNode>::new(), Vec::<Option<usize>>::new());
    let (mut places, mut merged_into) = (HashMap::new(), Vec::<usize>::new());
    for node in &tally.nodes {
        let caller = node.caller.map(|caller| merged_into[caller as usize]);
        let (function, root) = match &node.frame {
            Frame::Function(location) => (Some(functions.place(*location, files)), None),
            Frame::Process(name) => (None, Some(name)),
        };
        let place = *places.entry((caller, function, root)).or_insert_with(|| {
            let sums = function.map(|function| &functions.list[function]);
            let name = sums.map(|sums| &sums.name).or(root).cloned().unwrap_or_default();
            nodes.push(StackNode { caller, name, library: sums.map(|it| it.library.clone()), samples: 0, events: 0 });
            function_of_node.push(function);
            nodes.len() - 1
        });
        merged_into.push(place);
        nodes[place].samples += node.count.samples;
        nodes[place].events = nodes[place].events.saturating_add(node.count.events);
    }
    // A function that recurses counts once in each stack.
    let mut counted_for = vec![usize::MAX; functions.list.len()];
    for (leaf, &StackNode { samples, events, .. }) in nodes.iter().enumerate().filter(|(_, node)| node.events > 0) {
        let stack = std::iter::successors(Some(leaf), |&place| nodes[place].caller);
        for function in stack.filter_map(|place| function_of_node[place]) {
            if std::mem::replace(&mut counted_for[function], leaf) != leaf {
                functions.list[function].total += Count { samples, events };
            }
        }
    }
    nodes
}

/// The hottest lines of each function. Each file's debug information is opened once.
fn source_lines(functions: &[Sums], files: &Files, share: impl Fn(Count) -> f64) -> Vec<Vec<Line>> {
    let mut by_file = BTreeMap::<FileId, Vec<(usize, u64, Count)>>::new();
    for (place, sums) in functions.iter().enumerate() {
        sums.sampled
            .iter()
            .for_each(|&(at, count)| by_file.entry(at.file).or_default().push((place, at.offset, count)));
    }
    let mut counts = vec![BTreeMap::<(String, u32), Count>::new(); functions.len()];
    for (file, sampled) in by_file {
        let offsets: Vec<u64> = sampled.iter().map(|&(_, offset, _)| offset).collect();
        let lines = files.binary(file).map(|binary| binary.lines(&offsets)).unwrap_or_default();
        for ((place, _, count), line) in sampled.into_iter().zip(lines) {
            line.into_iter().for_each(|line| *counts[place].entry(line).or_default() += count);
        }
    }
    let hottest = |counts: BTreeMap<(String, u32), Count>| {
        let mut lines: Vec<Line> =
            counts.into_iter().map(|((file, line), it)| Line { file, line, share: share(it) }).collect();
        lines.sort_by(|a, b| b.share.total_cmp(&a.share));
        lines.truncate(LINES_EACH);
        lines
    };
    counts.into_iter().map(hottest).collect()
}
