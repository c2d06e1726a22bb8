//! `counters.jsonl`: a header, then cumulative readings, one on each line.
//!
//! `write` makes one. `read` checks a file whole, `timeline` works out from its lines when cgroups lived and intervals
//! ended, `choice` what its events give, and `replay` is the source of counts that plays it.

mod choice;
pub(crate) mod read;
pub(crate) mod replay;
pub(crate) mod timeline;
pub(crate) mod write;

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::measure::Unit;

/// The newest format that can be read, and the one that is written.
pub(crate) const FORMAT: u64 = 1;
/// About eight million readings. `capture` stops before it, so that whatever it writes opens.
pub(crate) const MAX_BYTES: u64 = 1 << 30;
/// A reading of 32 events for the longest path that a cgroup can have is a tenth of it.
const MAX_LINE_BYTES: u64 = 256 << 10;

#[derive(Debug, Serialize, Deserialize)]
struct Header {
    format: u64,
    /// Group by group.
    events: Vec<String>,
    #[serde(default)]
    scope: Option<String>,
    /// The number of events in each group. Without it, the readings tell.
    #[serde(default)]
    groups: Option<Vec<usize>>,
    /// The Unix time at which `t_ns` is 0.
    #[serde(default)]
    started_s: Option<f64>,
    /// Whether each `cgroup` is a path's text with its escapes. Without it, a backslash always stands for itself.
    #[serde(default)]
    escaped_paths: bool,
    /// What `-M` asked for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    metrics: Vec<String>,
    /// The counters of misses that stayed at 0 in a probe. Without it, the readings tell.
    #[serde(default)]
    silent: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    units: BTreeMap<String, Unit>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Line<'a> {
    t_ns: u64,
    #[serde(borrow)]
    cgroup: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cpu: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    group: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    enabled_ns: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    running_ns: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    values: Option<Vec<u64>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    gone: Option<bool>,
    /// Why the read failed, in any form.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<serde_json::Value>,
    /// The code of that error. With one, `group` says which group it invalidates.
    #[serde(skip_serializing_if = "Option::is_none")]
    code: Option<serde_json::Value>,
}
