//! The profile of the selected workload, which `top` takes for as long as it is on show.

use crate::app::{complaint, output};
use crate::host::Host;
use crate::monitor::Monitor;
use crate::profile::{Profiler, Request};

#[derive(Default)]
pub(super) struct ProfilePane {
    /// The id of the row that was last asked for, and why it has no profile.
    row: Option<u64>,
    refusal: Option<String>,
}

impl ProfilePane {
    /// The profile of the row `id` since the first call for it. `None` ends the sampling.
    pub(super) fn show(&mut self, monitor: &mut Monitor, host: &Host, id: Option<u64>) -> Option<String> {
        if std::mem::replace(&mut self.row, id) != id {
            (monitor.profiler, self.refusal) = (None, None);
            let (row, _) = monitor.rows_with_progress().find(|(row, _)| Some(row.id) == id)?;
            match Profiler::of_workloads(host, &Request::default(), std::slice::from_ref(&*row.subject)) {
                Ok(profiler) => monitor.profiler = Some(profiler),
                Err(error) => self.refusal = Some(complaint(&error) + "\n"),
            }
        }
        monitor.profiler.as_ref().map(|profiler| output::profile::screen(&profiler.profile())).or(self.refusal.clone())
    }
}
