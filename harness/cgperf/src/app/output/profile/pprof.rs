//! A profile in pprof's format: the fields of its `profile.proto` that are needed for named stacks, gzipped.

use std::collections::HashMap;
use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

use crate::note::Note;
use crate::profile::summary::Profile;

/// Each text is a place in `strings`, whose first is empty. Ids count from 1.
#[derive(Message)]
struct Pprof {
    #[prost(message, repeated, tag = 1)]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = 2)]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = 3)]
    mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = 4)]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = 5)]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = 6)]
    strings: Vec<String>,
    #[prost(uint64, tag = 10)]
    duration_ns: u64,
    #[prost(uint64, repeated, tag = 13)]
    comments: Vec<u64>,
}

#[derive(Message)]
struct ValueType {
    #[prost(uint64, tag = 1)]
    name: u64,
    #[prost(uint64, tag = 2)]
    unit: u64,
}

#[derive(Message)]
struct Sample {
    /// The innermost first.
    #[prost(uint64, repeated, tag = 1)]
    locations: Vec<u64>,
    #[prost(uint64, repeated, tag = 2)]
    values: Vec<u64>,
    #[prost(message, repeated, tag = 3)]
    labels: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(uint64, tag = 1)]
    key: u64,
    #[prost(uint64, tag = 2)]
    text: u64,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(uint64, tag = 5)]
    file: u64,
    /// Keeps pprof from looking for names in a file of that name on the reader's machine.
    #[prost(bool, tag = 7)]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(uint64, tag = 2)]
    mapping: u64,
    #[prost(message, repeated, tag = 4)]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = 1)]
    function: u64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(uint64, tag = 2)]
    name: u64,
}

#[derive(Default)]
struct Builder<'a> {
    pprof: Pprof,
    strings: HashMap<&'a str, u64>,
    mappings: HashMap<&'a str, u64>,
    locations: HashMap<(&'a str, &'a str), u64>,
}

impl<'a> Builder<'a> {
    fn text(&mut self, text: &'a str) -> u64 {
        *self.strings.entry(text).or_insert_with(|| {
            self.pprof.strings.push(text.to_owned());
            self.pprof.strings.len() as u64 - 1
        })
    }

    /// Each function has one location, with the same id.
    fn location(&mut self, function: &'a str, library: &'a str) -> u64 {
        let (name, file) = (self.text(function), self.text(library));
        let mapping = *self.mappings.entry(library).or_insert_with(|| {
            let id = self.pprof.mappings.len() as u64 + 1;
            self.pprof.mappings.push(Mapping { id, file, has_functions: true });
            id
        });
        *self.locations.entry((function, library)).or_insert_with(|| {
            let id = self.pprof.locations.len() as u64 + 1;
            self.pprof.functions.push(Function { id, name });
            self.pprof.locations.push(Location { id, mapping, lines: vec![Line { function: id }] });
            id
        })
    }
}

pub(super) fn render(profile: &Profile, warnings: &[Note]) -> Vec<u8> {
    let mut builder = Builder::default();
    builder.text("");
    let events = if profile.is_clock { ("cpu", "nanoseconds") } else { (&*profile.event, "count") };
    for (name, unit) in [("samples", "count"), events] {
        let sample_type = ValueType { name: builder.text(name), unit: builder.text(unit) };
        builder.pprof.sample_types.push(sample_type);
    }
    for (place, leaf) in profile.nodes.iter().enumerate().filter(|(_, node)| node.events > 0) {
        let mut sample = Sample { values: vec![leaf.samples, leaf.events], ..Sample::default() };
        for node in profile.stack(place).map(|place| &profile.nodes[place]) {
            match &node.library {
                Some(library) => sample.locations.push(builder.location(&node.name, library)),
                None => sample.labels.push(Label { key: builder.text("process"), text: builder.text(&node.name) }),
            }
        }
        builder.pprof.samples.push(sample);
    }
    let comments = [&*profile.title].into_iter().chain(warnings.iter().map(Note::message));
    builder.pprof.comments = comments.map(|comment| builder.text(comment)).collect();
    builder.pprof.duration_ns = (profile.elapsed_s * 1e9) as u64;
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(&builder.pprof.encode_to_vec()).and_then(|()| gzip.finish()).expect("memory takes any write")
}
