//! When and where the recorder saves one workload's report.

use std::time::Duration;

use super::saver::Saver;
use crate::app::archive::name::{DirectoryName, file_name};
use crate::app::archive::write::Place;
use crate::app::output;
use crate::report::account::Account;
use crate::report::lifetime::Totals;

/// A running workload's report is saved this often, so that a crash loses little.
const SAVE_PERIOD: Duration = Duration::from_secs(600);
/// A cgroup that stays empty for this long has been left behind.
const LEFT_BEHIND: Duration = Duration::from_secs(2);

pub(super) struct Recorded {
    /// Its place among all that this recorder has seen.
    number: u64,
    pub totals: Totals,
    /// How long it had run when it was last saved.
    saved_after: Option<Duration>,
    places: Vec<Place>,
}

impl Recorded {
    pub(super) fn new(number: u64, totals: Totals) -> Self {
        Self { number, totals, saved_after: None, places: Vec::new() }
    }

    fn node_count(&self) -> Option<u32> {
        self.totals.subject.workload.as_ref()?.job.as_ref()?.node_count
    }

    /// Whether its report should be saved, although its cgroup is still there.
    pub(super) fn is_due(&self) -> bool {
        let due = match (self.totals.emptied_after(), self.saved_after) {
            (Some(emptied), Some(saved)) if saved >= emptied + LEFT_BEHIND => return false,
            (Some(emptied), _) => emptied + LEFT_BEHIND,
            (None, Some(saved)) => saved + SAVE_PERIOD,
            // The job's other nodes learn its owner from the first report.
            (None, None) if self.node_count() > Some(1) => Duration::ZERO,
            (None, None) => SAVE_PERIOD,
        };
        self.totals.elapsed >= due
    }

    pub(super) fn save(&mut self, account: Account, hostname: &str, saver: &Saver) {
        self.saved_after = Some(self.totals.elapsed);
        let (Some(report), Some(workload)) = (self.totals.report(account, hostname), &self.totals.subject.workload)
        else {
            return;
        };
        let place = Place {
            owner: workload.uid,
            shared_since: (workload.is_job() && self.node_count() != Some(1)).then_some(self.totals.started),
            directory: DirectoryName::of(workload),
            file: file_name(hostname, self.totals.started),
        };
        self.places.retain(|earlier| !earlier.is_same_file(&place));
        saver.save(self.number, place.clone(), self.places.clone(), &output::json(&report, &[]));
        self.places.push(place);
    }
}
