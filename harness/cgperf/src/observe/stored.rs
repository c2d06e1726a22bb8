//! `statistics.jsonl`: the facts of each workload that a capture recorded, one on each line.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Sampler;
use super::observer::Observer;
use super::place::{Machine, Who};
use crate::counter::recording::MAX_BYTES;
use crate::error::{Error, Result};
use crate::host::Host;
use crate::note::{Code, Note};
use crate::report::account::Account;
use crate::report::facts::Facts;
use crate::workload::target::Subject;

/// Where a root keeps them.
pub(crate) const STATISTICS: &str = "/statistics.jsonl";
const FORMAT: u64 = 1;
/// A longer line is cut off there, and so refused.
const MAX_LINE_BYTES: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
struct Line {
    format: u64,
    cgroup: String,
    facts: Facts,
}

/// A workload's line, if it has a cgroup.
pub(crate) fn render(subject: &Subject, facts: Facts) -> Option<String> {
    let line = Line { format: FORMAT, cgroup: subject.cgroup.as_ref()?.to_string(), facts };
    Some(serde_json::to_string(&line).expect("facts are plain data") + "\n")
}

/// Replays them.
pub(crate) struct StoredSampler {
    machine: Machine,
    by_cgroup: HashMap<String, Facts>,
}

impl StoredSampler {
    pub(crate) fn load(host: &Host) -> Result<Self> {
        Ok(Self { machine: Machine::read(host), by_cgroup: load(host)? })
    }
}

impl Sampler for StoredSampler {
    /// Without a line, it has what the capture's other files tell.
    fn account(&mut self, _id: u64, subject: &Subject) -> Account {
        if let Some(facts) = subject.cgroup.as_ref().and_then(|cgroup| self.by_cgroup.get(&cgroup.to_string())) {
            return Account { facts: facts.clone(), ..Account::default() };
        }
        let facts = Observer::new(&self.machine, Who::Workload(subject.clone())).facts(&self.machine);
        let why = Note::new(Code::NoStatistics, "the capture holds no statistics of it; a new capture would");
        Account { facts, why_timeless: Some(why), ..Account::default() }
    }
}

/// By the text of each cgroup's path. Not every capture has the file.
fn load(host: &Host) -> Result<HashMap<String, Facts>> {
    let (mut stored, shown) = (HashMap::new(), host.shown(STATISTICS));
    let Some(file) = host.open_file(Path::new(STATISTICS), MAX_BYTES)? else { return Ok(stored) };
    let mut reader = BufReader::new(file);
    for number in 1.. {
        let mut text = String::new();
        let read = reader.by_ref().take(MAX_LINE_BYTES).read_line(&mut text);
        if read.map_err(|error| Error::file("read", &shown, error))? == 0 {
            break;
        }
        let text = text.trim_start_matches('\u{feff}').trim();
        let place = format!("{}, line {number}", shown.display());
        match serde_json::from_str::<Line>(text) {
            Ok(line) if line.format == FORMAT => drop(stored.insert(line.cgroup, line.facts)),
            Ok(line) => {
                let cause = format!("{place}: it has format {}, and this cgperf reads {FORMAT}", line.format);
                return Err(Error::unsupported(cause).with_fix("use a newer cgperf"));
            }
            Err(_) if text.is_empty() => {}
            Err(_) => return Err(Error::malformed(place, "a workload's statistics, as `capture` writes them", text)),
        }
    }
    Ok(stored)
}
