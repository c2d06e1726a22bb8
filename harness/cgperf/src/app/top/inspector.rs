//! What `top` shows beside the counts: each workload's waits, and the explanation of one.

use std::collections::HashMap;
use std::time::Instant;

use crate::app::output;
use crate::error::Result;
use crate::host::Host;
use crate::host::hierarchy::Hierarchy;
use crate::measure::{Row, Status};
use crate::monitor::Monitor;
use crate::report::Report;

/// Up to this many rows, idle ones are read too: one that does nothing but wait for I/O is idle.
const FEW_ROWS: usize = 300;

/// For the CPU, memory and I/O.
pub(super) type Waits = [Option<f64>; 3];

pub(super) struct Inspector {
    /// The counted tree, if it has pressure files.
    tree: Option<Hierarchy>,
    /// By row: when its pressure was last read, and the seconds then.
    stalled: HashMap<u64, (Instant, Waits)>,
    /// The last row of the workload that is being explained.
    explained: Option<Row>,
}

impl Inspector {
    pub(super) fn new(host: &Host) -> Result<Self> {
        let has_pressure = |tree: &Hierarchy| host.has_live_counters() && tree.pressure(&tree.top, "cpu").is_some();
        let tree = host.hierarchy("perf_event")?.filter(has_pressure);
        Ok(Self { tree, stalled: HashMap::new(), explained: None })
    }

    pub(super) fn knows_waits(&self) -> bool {
        self.tree.is_some()
    }

    /// Takes in an interval's rows, and gives each one's shares of the time since its last.
    pub(super) fn waits(&mut self, rows: &[Row]) -> HashMap<u64, Waits> {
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

    /// The explanation of the row `id`, which is sampled from the first call on. `None` ends that.
    pub(super) fn explain(&mut self, monitor: &mut Monitor, id: Option<u64>) -> Option<String> {
        monitor.sample_only(id);
        let row = monitor.rows_with_progress().map(|(row, _)| row).find(|row| Some(row.id) == id).cloned();
        // Its last row stays on show after it has ended.
        self.explained = row.or(self.explained.take().filter(|row| Some(row.id) == id));
        let row = self.explained.as_ref()?;
        Some(output::report::screen(&Report::of_interval(&row.subject, monitor.account(row.id), Ok(row))))
    }
}
