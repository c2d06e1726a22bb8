//! Each pod's totals, which outlive its containers.

use std::collections::{BTreeMap, HashSet};

use slab::Slab;

use super::exposition::{Exposition, Labels};
use super::identity::Naming;
use super::moment::Moment;
use super::totals::Totals;
use crate::measure::Row;
use crate::note::Code;
use crate::workload::Workload;

/// The sum of a pod's containers, past and present.
#[derive(Default)]
struct Pod {
    /// `None` until it has its name.
    labels: Option<Labels>,
    totals: Totals,
    /// The last sweep that had a row for it.
    last_seen: Moment,
    /// Whether all of those rows were added.
    was_added: bool,
}

#[derive(Default)]
pub(super) struct Pods {
    pods: Slab<Pod>,
    by_uid: BTreeMap<String, usize>,
}

impl Pods {
    pub(super) fn len(&self) -> usize {
        self.pods.len()
    }

    /// The key of the pod that `member` is, or is a container of. The pod takes its name from the first that knows it.
    pub(super) fn join(&mut self, member: &Workload, naming: &Naming) -> Option<usize> {
        let key = *self.by_uid.entry(member.pod_uid.clone()?).or_insert_with(|| self.pods.insert(Pod::default()));
        let pod = &mut self.pods[key];
        pod.labels = pod.labels.take().or_else(|| naming.of_pod(member));
        Some(key)
    }

    /// `was_added` says whether the row went into its own workload's totals.
    pub(super) fn add(&mut self, key: usize, row: &Row, was_added: bool, now: Moment) {
        // Its work is in the row of the pod's sandbox.
        if row.measurement().why_incomplete().iter().any(|note| note.code == Code::Sandboxed) {
            return;
        }
        let pod = &mut self.pods[key];
        pod.was_added = was_added && (pod.was_added || pod.last_seen.sweeps < now.sweeps);
        pod.last_seen = now;
        if was_added {
            pod.totals.add(row, now.time);
        }
    }

    pub(super) fn keep_only(&mut self, keys: &HashSet<usize>) {
        self.pods.retain(|key, _| keys.contains(&key));
        self.by_uid.retain(|_, key| keys.contains(key));
    }

    pub(super) fn render(&self, page: &mut Exposition, events: &[Labels], now: Moment) {
        let mut family =
            page.counter("cgperf_pod_events_total", "The events of all of a pod's containers, past and present.");
        for pod in self.by_uid.values().map(|&key| &self.pods[key]) {
            let has_ended = pod.last_seen.sweeps < now.sweeps;
            let is_shown = if has_ended { now.still_shows(pod.last_seen) } else { pod.was_added };
            if let Some(labels) = pod.labels.as_ref().filter(|_| is_shown) {
                pod.totals.render(&mut family, labels, events, now.time);
            }
        }
    }
}
