//! Writes a recording.

use std::io::{self, Write};

use super::{FORMAT, Header, Line};
use crate::counter::{Reading, TIMES};
use crate::event::{Events, Scope};
use crate::host::cgroup::CgroupPath;

/// Lines that wait to be written, so that a file gets whole sweeps.
#[derive(Debug, Default)]
pub(crate) struct Tape(Vec<u8>);

impl Tape {
    pub(crate) fn new(events: &Events, started_s: f64) -> Self {
        let mut tape = Self::default();
        tape.push(&Header {
            format: FORMAT,
            events: events.names().map(str::to_owned).collect(),
            scope: Some(Scope::UserKernel.as_str().to_owned()),
            groups: Some(events.groups.iter().map(|group| group.len()).collect()),
            started_s: Some(started_s),
        });
        tape
    }

    pub(crate) fn reading(&mut self, t_ns: u64, cgroup: &CgroupPath, Reading { lane, group, words }: Reading<'_>) {
        self.push(&Line {
            t_ns,
            cgroup: cgroup.text(),
            cpu: Some(lane),
            group: (group > 0).then_some(group),
            enabled_ns: words.map(|words| words[0]),
            running_ns: words.map(|words| words[1]),
            values: words.map(|words| words[TIMES..].into()),
            gone: None,
            error: words.is_none().then(|| "the read failed".into()),
        });
    }

    /// Notes that a cgroup's readings up to here are incomplete.
    pub(crate) fn error(&mut self, t_ns: u64, cgroup: &CgroupPath, why: &str) {
        self.push(&Line { t_ns, cgroup: cgroup.text(), error: Some(why.into()), ..Line::default() });
    }

    pub(crate) fn gone(&mut self, t_ns: u64, cgroup: &CgroupPath) {
        self.push(&Line { t_ns, cgroup: cgroup.text(), gone: Some(true), ..Line::default() });
    }

    pub(crate) fn len(&self) -> u64 {
        self.0.len() as u64
    }

    pub(crate) fn drain_into(&mut self, file: &mut impl Write) -> io::Result<()> {
        file.write_all(&std::mem::take(&mut self.0))
    }

    fn push(&mut self, line: &impl serde::Serialize) {
        serde_json::to_writer(&mut self.0, line).expect("plain data can be written to memory");
        self.0.push(b'\n');
    }
}
