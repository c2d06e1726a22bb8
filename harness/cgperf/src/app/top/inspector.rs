//! What `top` shows beside the counts: each workload's waits, and the explanation of one.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use crate::app::{explain, output};
use crate::error::Result;
use crate::host::Host;
use crate::host::hierarchy::Hierarchy;
use crate::measure::{Row, Status};
use crate::observe::{Watch, stored};
use crate::report::Report;
use crate::report::facts::Facts;
use crate::workload::target::Subject;

/// Up to this many rows, idle ones are read too: one that does nothing but wait for I/O is idle.
const FEW_ROWS: usize = 300;

/// For the CPU, memory and I/O.
pub(super) type Waits = [Option<f64>; 3];

pub(super) struct Inspector {
    host: Host,
    /// The counted tree, if it has pressure files.
    tree: Option<Hierarchy>,
    /// By row: when its pressure was last read, and the seconds then.
    stalled: HashMap<u64, (Instant, Waits)>,
    stored: HashMap<String, Facts>,
    /// The last row of each workload that is still there.
    rows: HashMap<u64, Row>,
    /// The row that is being explained, and on a live host the watch on it.
    open: Option<(u64, Arc<Subject>, Option<Watch>)>,
}

impl Inspector {
    pub(super) fn new(host: &Host) -> Result<Self> {
        let has_pressure = |tree: &Hierarchy| host.has_live_counters() && tree.pressure(&tree.top, "cpu").is_some();
        let tree = host.hierarchy("perf_event")?.filter(has_pressure);
        let stored = if host.has_recording() { stored::load(host)? } else { HashMap::new() };
        Ok(Self { host: host.clone(), tree, stalled: HashMap::new(), stored, rows: HashMap::new(), open: None })
    }

    pub(super) fn knows_waits(&self) -> bool {
        self.tree.is_some()
    }

    /// Takes in an interval's rows, and gives each one's shares of the time since its last.
    pub(super) fn waits(&mut self, rows: &[Row]) -> HashMap<u64, Waits> {
        self.rows = rows.iter().map(|row| (row.id, row.clone())).collect();
        let (before, mut shares) = (std::mem::take(&mut self.stalled), HashMap::new());
        for row in rows.iter().filter(|row| rows.len() <= FEW_ROWS || row.status() != Status::Idle) {
            let Some((tree, cgroup)) = self.tree.as_ref().zip(row.cgroup()) else { continue };
            let now = ["cpu", "memory", "io"].map(|resource| tree.pressure(cgroup, resource).map(|(some_s, _)| some_s));
            self.stalled.insert(row.id, (Instant::now(), now));
            if let Some((then, before)) = before.get(&row.id) {
                let share = |at: usize| Some(((now[at]? - before[at]?) / then.elapsed().as_secs_f64()).clamp(0.0, 1.0));
                shares.insert(row.id, std::array::from_fn(share));
            }
        }
        shares
    }

    /// The explanation of the row `id`, which is watched from the first call on. `None` ends that.
    pub(super) fn explain(&mut self, id: Option<u64>) -> Option<String> {
        if self.open.as_ref().map(|(open, ..)| *open) != id {
            self.open = id.and_then(|id| self.rows.get(&id)).map(|row| {
                let subjects = std::slice::from_ref(&*row.subject);
                (
                    row.id,
                    row.subject.clone(),
                    self.host.has_live_counters().then(|| Watch::workloads(&self.host, subjects)),
                )
            });
        }
        let (id, subject, watch) = self.open.as_ref()?;
        let (row, gone) = (self.rows.get(id), crate::error::Error::not_found("it has ended"));
        let report = match watch {
            Some(watch) => Report::new(subject, &watch.facts().remove(0), row.ok_or(&gone)),
            None => explain::replay(&self.host, &self.stored, row?),
        };
        Some(output::report::screen(&report))
    }

    /// Looks at the workload that is being explained, if that is due, and says when it is next.
    pub(super) fn keep_up(&mut self) -> Option<Instant> {
        let watch = self.open.as_mut()?.2.as_mut()?;
        if watch.due() <= Instant::now() {
            watch.sample();
        }
        Some(watch.due())
    }
}
