//! Lines up the reports of a job's hosts, whose clocks may differ.
//!
//! Each host measures its own part's length on a monotonic clock, and only its start on the wall clock. The host that runs
//! the batch script has the job from its start to its end. So the longest part is the job, and the others lie within it.

use super::Report;
use crate::error::listing;
use crate::note::{Code, Note};

/// Nodes start and end a job within about this time of each other.
const LAUNCH_SPREAD_S: f64 = 5.0;

/// Parts that were moved by more than [`LAUNCH_SPREAD_S`].
pub(super) struct Skew {
    pub note: Note,
    /// A shorter part may truly have run before or after the longest, as the steps of an `salloc` can.
    pub is_in_doubt: bool,
}

/// Moves each part by the least that puts it within the longest.
pub(super) fn align(hosts: &mut [Report]) -> Option<Skew> {
    let longest = hosts.iter().rev().max_by(|a, b| a.elapsed_s.total_cmp(&b.elapsed_s))?;
    // The job may reach beyond a part that the recorder did not see whole.
    if longest.life.is_some() && !longest.is_whole_life() {
        return None;
    }
    let (job_start, job_s, reference) = (longest.started?, longest.elapsed_s, longest.hosts.join(" "));
    let (mut moved, mut is_in_doubt) = (Vec::new(), false);
    for host in hosts {
        let Some(started) = host.started else { continue };
        let slack_s = job_s - host.elapsed_s;
        let aligned = started.min(job_start + slack_s).max(job_start);
        let shift_s = aligned - started;
        host.started = Some(aligned);
        host.timelines.iter_mut().for_each(|timeline| timeline.started += shift_s);
        if shift_s.abs() > LAUNCH_SPREAD_S {
            moved.push(format!("{} ({:+.0} s)", host.hosts.join(" "), -shift_s));
            is_in_doubt |= slack_s > LAUNCH_SPREAD_S.max(job_s / 100.0);
        }
    }
    if moved.is_empty() {
        return None;
    }
    let doubt = if is_in_doubt { ", or the job ran there at another time and was longer" } else { "" };
    let message = format!("the job's time is that on {reference}; the clock differs on {}{doubt}", listing(moved));
    Some(Skew { note: Note::new(Code::ClocksDiffer, message), is_in_doubt })
}
