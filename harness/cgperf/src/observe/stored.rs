//! `statistics.jsonl`: the facts of each workload that a capture recorded, one on each line.

use std::collections::HashMap;
use std::io::{BufRead, BufReader};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::counter::recording::MAX_BYTES;
use crate::error::{Error, Result};
use crate::host::Host;
use crate::report::facts::Facts;
use crate::workload::target::Subject;

/// Where a root keeps them.
pub(crate) const STATISTICS: &str = "/statistics.jsonl";
const FORMAT: u64 = 1;

#[derive(Serialize, Deserialize)]
struct Line {
    format: u64,
    cgroup: String,
    facts: Facts,
}

pub(crate) fn render(subjects: &[Subject], facts: Vec<Facts>) -> String {
    let line = |(subject, facts): (&Subject, Facts)| {
        let line = Line { format: FORMAT, cgroup: subject.cgroup.as_ref()?.to_string(), facts };
        Some(serde_json::to_string(&line).expect("facts are plain data") + "\n")
    };
    subjects.iter().zip(facts).filter_map(line).collect()
}

/// By the text of each cgroup's path. A capture from an older release has none.
pub(crate) fn load(host: &Host) -> Result<HashMap<String, Facts>> {
    let (mut stored, shown) = (HashMap::new(), host.shown(STATISTICS));
    let Some(file) = host.open_file(Path::new(STATISTICS), MAX_BYTES)? else { return Ok(stored) };
    for (number, text) in (1..).zip(BufReader::new(file).lines()) {
        let text = text.map_err(|error| Error::file("read", &shown, error))?;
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
