//! `koordlet_container_cpi`, which despite its name is a gauge of each container's counts over ten seconds.

use std::collections::VecDeque;
use std::time::Duration;

use super::exposition::{Exposition, Labels};
use crate::workload::target::Subject;

/// koordlet's default window.
const LENGTH: Duration = Duration::from_secs(10);
/// Shorter intervals are merged up to this, so that a window stays small.
const MIN_SLICE: Duration = Duration::from_millis(500);

/// Cycles and instructions.
type Counts = [u64; 2];

/// The latest intervals, each with its counts unless they are in doubt.
#[derive(Debug, Default)]
pub(super) struct Window(VecDeque<(Duration, Option<Counts>)>);

impl Window {
    pub(super) fn add(&mut self, length: Duration, counts: Option<Counts>) {
        match self.0.back_mut() {
            Some((last_length, last)) if *last_length < MIN_SLICE => {
                *last_length += length;
                *last = sum([*last, counts]);
            }
            _ => self.0.push_back((length, counts)),
        }
        let later = |slices: &VecDeque<(Duration, _)>| slices.iter().skip(1).map(|slice| slice.0).sum::<Duration>();
        // The margin keeps intervals that run a little short from adding a whole slice.
        while later(&self.0) > LENGTH - MIN_SLICE / 2 {
            self.0.pop_front();
        }
    }

    fn counts(&self) -> Option<Counts> {
        sum(self.0.iter().map(|slice| slice.1))
    }
}

fn sum(counts: impl IntoIterator<Item = Option<Counts>>) -> Option<Counts> {
    counts.into_iter().flatten().reduce(|a, b| [a[0].saturating_add(b[0]), a[1].saturating_add(b[1])])
}

pub(super) fn render<'a>(page: &mut Exposition, node: &str, windows: impl Iterator<Item = (&'a Subject, &'a Window)>) {
    let fields = ["cycles", "instructions"].map(|field| Labels::new("cpi_field", field));
    let mut family = page.gauge("koordlet_container_cpi", "A container's cycles or instructions in the last 10 s.");
    for (labels, counts) in windows.filter_map(|(subject, window)| labels(subject, node).zip(window.counts())) {
        for (field, count) in fields.iter().zip(counts) {
            family.sample(&[&labels, field], Some(count));
        }
    }
}

/// `None` for all but a pod's named containers. That leaves out sandboxes, as koordlet does.
fn labels(subject: &Subject, node: &str) -> Option<Labels> {
    let container = subject.workload.as_ref().filter(|workload| !workload.is_pod())?;
    let scheme = container.runtime.map(|runtime| format!("{runtime}://")).unwrap_or_default();
    Some(
        Labels::new("node", node)
            .with("container_id", scheme + &container.id)
            .with("container_name", container.name.as_ref()?)
            .with("pod_uid", container.pod_uid.as_ref()?)
            .with("pod_name", container.pod_name.as_ref()?)
            .with("pod_namespace", container.namespace.as_ref()?),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_window_holds_ten_seconds_at_any_interval() {
        for (millis, intervals) in [(10, 1000), (999, 10), (1001, 10), (60_000, 1)] {
            let mut window = Window::default();
            (0..5000).for_each(|_| window.add(Duration::from_millis(millis), Some([3, 2])));
            assert_eq!(window.counts(), Some([3 * intervals, 2 * intervals]), "{millis} ms");
            assert!(window.0.len() <= 21);
        }
    }

    #[test]
    fn a_window_of_doubtful_intervals_has_no_counts() {
        let mut window = Window::default();
        window.add(Duration::from_secs(1), Some([3, 2]));
        (0..10).for_each(|_| window.add(Duration::from_secs(1), None));
        assert_eq!(window.counts(), None);
    }
}
