//! Reads a recording whole, so that a fault in it is reported before any number is.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{BufRead, BufReader, Read};
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use super::{FORMAT, Header, Line, MAX_BYTES, MAX_LINE_BYTES};
use crate::error::{Error, ErrorKind, Result, Topic};
use crate::event::{Event, Events, MAX_EVENTS, Scope};
use crate::host::cgroup::CgroupPath;
use crate::host::{Host, RECORDING};
use crate::measure::{Fault, Reading, TIMES};
use crate::note::{Code, Note};

const HEADER: &str = r#"a header such as {"format":1,"events":["cycles","instructions"],"scope":"user+kernel"}"#;
const READING: &str =
    "a reading with t_ns, cgroup, cpu, enabled_ns, running_ns and values, all whole numbers but cgroup";

/// Readings closer than this, of different counters, belong to one sweep.
pub(super) const SWEEP_GAP: Duration = Duration::from_millis(5);

#[derive(Debug)]
pub(crate) struct Recording {
    pub events: Events,
    pub scope: Scope,
    pub started_s: f64,
    pub cgroups: Vec<CgroupPath>,
    /// In order of time.
    pub records: Vec<Record>,
    /// The records of each sweep.
    pub sweeps: Vec<Range<usize>>,
    /// Whether the file ends in the middle of a line.
    pub cut_off: bool,
    pub(super) header: Header,
    words: Vec<u64>,
}

#[derive(Debug)]
pub(crate) struct Record {
    pub t_ns: u64,
    /// An index into `cgroups`.
    pub cgroup: usize,
    pub gone: bool,
    /// A failure of no CPU in particular.
    pub fault: Option<Box<Fault>>,
    /// The CPU and group, if it is about one.
    counter: Option<(u32, usize)>,
    /// Empty if the read failed.
    words: Range<usize>,
    line: usize,
}

impl Recording {
    pub(crate) fn load(host: &Host) -> Result<Self> {
        let shown = host.shown(RECORDING);
        let file = host.open_file(Path::new(RECORDING), MAX_BYTES)?.ok_or_else(|| {
            Error::not_found(format!("there is nothing to count: {} is missing, and the root has no live cgroup mount", shown.display())).about(Topic::Captures)
                .with_fix("record counters with `cgperf capture DIR TARGET -d 5s`, or count this host by leaving out --root and CGPERF_ROOT")
        })?;
        let recording = Self::parse(BufReader::new(file), &shown)?;
        if recording.cut_off {
            let message = format!("{} is cut off in its last line; replaying what comes before", shown.display());
            host.warn(Code::RecordingCutOff, message);
        }
        Ok(recording)
    }

    pub(crate) fn parse(input: impl BufRead, shown: &Path) -> Result<Self> {
        let mut lines = Lines { input, shown, number: 0, text: Vec::new() };
        lines.advance()?;
        let header = lines.header()?;
        let header_fault = lines.malformed("a header whose events, groups and scope fit together and fit the readings");
        let mut lengths: BTreeMap<usize, usize> = header.groups.iter().flatten().copied().enumerate().collect();
        let (mut records, mut words, mut cut_off) = (Vec::new(), Vec::new(), false);
        let (mut cgroups, mut indices) = (Vec::new(), HashMap::new());
        while lines.advance()? {
            let is_last = !lines.has_more();
            let line: Line = match serde_json::from_slice(lines.trimmed()) {
                Ok(line) => line,
                Err(error) if (error.is_eof() && is_last) || lines.is_unfinished() => {
                    cut_off = true;
                    break;
                }
                Err(_) => return Err(lines.malformed(READING)),
            };
            let path =
                if header.escaped_paths { CgroupPath::from_text(&line.cgroup) } else { CgroupPath::new(&*line.cgroup) };
            let path = path.ok_or_else(|| lines.malformed("a cgroup path without `..`"))?;
            let cgroup = *indices.entry(path).or_insert_with_key(|path| {
                cgroups.push(path.clone());
                cgroups.len() - 1
            });
            let (group, gone) = (line.group.unwrap_or(0), line.gone == Some(true));
            let failed = line.error.as_ref().is_some_and(|error| *error != false);
            let start = words.len();
            let counter = match (line.cpu, line.enabled_ns, line.running_ns, &line.values) {
                (cpu, ..) if failed && !gone => cpu.map(|cpu| (cpu, group)),
                (Some(cpu), Some(enabled), Some(running), Some(values)) if !(gone && (failed || values.is_empty())) => {
                    let whole = header.events.len();
                    let expected = *lengths.entry(group).or_insert(if (1..=whole).contains(&values.len()) {
                        values.len()
                    } else {
                        whole
                    });
                    if values.len() != expected {
                        return Err(lines.malformed(&format!("{expected} values, one for each event of group {group}")));
                    }
                    words.extend([enabled, running].iter().chain(values.iter()));
                    Some((cpu, group))
                }
                _ if gone => None,
                _ => return Err(lines.malformed(READING)),
            };
            let fault = (failed && !gone && counter.is_none()).then(|| Box::new(fault_of(&line)));
            records.push(Record {
                t_ns: line.t_ns,
                cgroup,
                gone,
                fault,
                counter,
                words: start..words.len(),
                line: lines.number,
            });
        }
        let events = grouped(&header.events, &lengths).ok_or(header_fault.clone())?;
        let scope =
            header.scope.as_deref().map_or(Some(Scope::UserKernel), Scope::from_name).ok_or(header_fault.clone())?;
        if records.iter().filter_map(Record::group).any(|group| group >= events.groups.len()) {
            return Err(header_fault);
        }
        records.sort_by_key(|record| record.t_ns);
        let sweeps = sweeps(&records).map_err(|line| {
            Error::malformed(
                format_args!("{}:{line}", shown.display()),
                "one reading for each time, cgroup, CPU and group",
                "a second one",
            )
        })?;
        let started_s = header.started_s.unwrap_or(0.0);
        Ok(Self { events, scope, started_s, cgroups, records, sweeps, cut_off, header, words })
    }

    pub(crate) fn reading(&self, record: &Record) -> Option<Reading<'_>> {
        let (cpu, group) = record.counter?;
        let words = Some(&self.words[record.words.clone()]).filter(|words| !words.is_empty());
        Some(Reading { cpu_or_thread: cpu, group, words })
    }

    /// Drops every event but `wanted` and those at the places in `also`. They keep their recorded names and groups.
    pub(super) fn keep_only(&mut self, wanted: &Events, also: &[usize]) -> Result<()> {
        let scope = self.scope;
        let same = |a: &Event, b: &Event| a.spec == b.spec && a.scope(scope) == b.scope(scope);
        if let Some(missing) =
            wanted.list.iter().find(|event| !self.events.list.iter().any(|recorded| same(recorded, event)))
        {
            return Err(Error::unsupported(format!("the recording does not hold {}", missing.name))
                .about(Topic::Captures)
                .with_fix(format!(
                    "choose from {}, or capture again with -e",
                    self.events.names().collect::<Vec<_>>().join(",")
                )));
        }
        let is_kept =
            |at: usize| also.contains(&at) || wanted.list.iter().any(|event| same(&self.events.list[at], event));
        let kept: Vec<Vec<usize>> =
            self.events.groups.iter().map(|group| group.clone().filter(|&at| is_kept(at)).collect()).collect();
        let new_number = |group: usize| {
            (!kept[group].is_empty()).then(|| kept[..group].iter().filter(|kept| !kept.is_empty()).count())
        };
        for record in &mut self.records {
            if let Some(fault) = &mut record.fault
                && let Some(group) = fault.group
            {
                match new_number(group) {
                    Some(group) => fault.group = Some(group),
                    None => record.fault = None,
                }
            }
            let Some((cpu, group)) = record.counter else { continue };
            record.counter = new_number(group).map(|group| (cpu, group));
            if !record.words.is_empty() {
                let values = record.words.start + TIMES;
                for (to, at) in kept[group].iter().enumerate() {
                    self.words[values + to] = self.words[values + at - self.events.groups[group].start];
                }
                record.words.end = values + kept[group].len();
            }
        }
        let events_at = |places: &Vec<usize>| places.iter().map(|&at| self.events.list[at].clone()).collect();
        self.events = Events::from_groups(kept.iter().filter(|kept| !kept.is_empty()).map(events_at).collect())?;
        Ok(())
    }
}

impl Record {
    fn group(&self) -> Option<usize> {
        self.counter.map(|(_, group)| group).or(self.fault.as_ref().and_then(|fault| fault.group))
    }
}

/// The fault that a line with `error` and no CPU stands for. A code that this version does not know invalidates every group.
fn fault_of(line: &Line<'_>) -> Fault {
    let message = line.error.as_ref().and_then(|error| error.as_str()).unwrap_or("the recording notes an error");
    match line.code.as_ref().and_then(|code| code.as_str()?.parse().ok()) {
        Some(code) => Fault { group: line.group, note: Note::new(code, message) },
        None => Fault::everywhere(Code::RecordedError, message),
    }
}

/// Deals the header's events out to groups of the given lengths.
fn grouped(names: &[String], lengths: &BTreeMap<usize, usize>) -> Option<Events> {
    let mut rest = names;
    let mut groups = Vec::new();
    for number in 0..lengths.len().max(1) {
        let length = if lengths.is_empty() { names.len() } else { *lengths.get(&number)? };
        let group;
        (group, rest) = rest.split_at_checked(length).filter(|_| length > 0)?;
        groups.push(group.iter().map(|name| Event::parse(name, "").ok()).collect::<Option<_>>()?);
    }
    Events::from_groups(groups).ok().filter(|_| rest.is_empty())
}

/// Cuts records into sweeps, or gives the line that repeats a reading.
fn sweeps(records: &[Record]) -> Result<Vec<Range<usize>>, usize> {
    let mut sweeps: Vec<Range<usize>> = Vec::new();
    let mut in_sweep = HashSet::new();
    let mut end = 0;
    for moment in records.chunk_by(|a, b| a.t_ns == b.t_ns) {
        let mut read = HashSet::new();
        if let Some(repeat) =
            moment.iter().find(|record| !record.words.is_empty() && !read.insert((record.cgroup, record.counter)))
        {
            return Err(repeat.line);
        }
        let start = end;
        end += moment.len();
        match sweeps.last_mut() {
            Some(last)
                if Duration::from_nanos(moment[0].t_ns - records[start - 1].t_ns) < SWEEP_GAP
                    && !read.is_empty()
                    && read.is_disjoint(&in_sweep) =>
            {
                last.end = end;
                in_sweep.extend(read);
            }
            _ => {
                sweeps.push(start..end);
                in_sweep = read;
            }
        }
    }
    Ok(sweeps)
}

struct Lines<'a, R> {
    input: R,
    shown: &'a Path,
    number: usize,
    text: Vec<u8>,
}

impl<R: BufRead> Lines<'_, R> {
    /// Moves to the next line that is not blank.
    fn advance(&mut self) -> Result<bool> {
        loop {
            self.text.clear();
            self.number += 1;
            let read = (&mut self.input).take(MAX_LINE_BYTES + 1).read_until(b'\n', &mut self.text);
            match read.map_err(|error| Error::file("read", self.shown, error))? as u64 {
                0 => return Ok(false),
                length if length > MAX_LINE_BYTES => {
                    let cause = format!(
                        "{}:{}: the line is over the limit of {} KiB",
                        self.shown.display(),
                        self.number,
                        MAX_LINE_BYTES >> 10
                    );
                    return Err(Error::new(ErrorKind::Limit, cause)
                        .about(Topic::Captures)
                        .with_fix("check that the file has one reading on each line"));
                }
                _ if self.trimmed().is_empty() => {}
                _ => return Ok(true),
            }
        }
    }

    fn trimmed(&self) -> &[u8] {
        self.text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.text).trim_ascii()
    }

    fn has_more(&mut self) -> bool {
        self.input.fill_buf().is_ok_and(|rest| !rest.trim_ascii().is_empty())
    }

    /// Whether the file ends here, inside an object.
    fn is_unfinished(&self) -> bool {
        !self.text.ends_with(b"\n") && !self.trimmed().ends_with(b"}")
    }

    fn header(&self) -> Result<Header> {
        let value: serde_json::Value = serde_json::from_slice(self.trimmed()).map_err(|_| self.malformed(HEADER))?;
        if let Some(format) = value["format"].as_u64().filter(|&format| format > FORMAT) {
            let cause =
                format!("{} is in format {format}, and this cgperf reads up to format {FORMAT}", self.shown.display());
            return Err(Error::unsupported(cause).about(Topic::Captures).with_fix("upgrade cgperf"));
        }
        let is_valid = |header: &Header| {
            header.format == FORMAT
                && (1..=MAX_EVENTS).contains(&header.events.len())
                && header.units.values().all(|unit| unit.scale > 0.0)
        };
        serde_json::from_value(value).ok().filter(is_valid).ok_or_else(|| self.malformed(HEADER))
    }

    fn malformed(&self, expected: &str) -> Error {
        Error::malformed(
            format_args!("{}:{}", self.shown.display(), self.number),
            expected,
            &String::from_utf8_lossy(self.trimmed()),
        )
    }
}
