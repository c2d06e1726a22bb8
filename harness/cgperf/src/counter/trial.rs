//! Tries a group of events by running it, since one that opens may still never get onto the PMU, or never count.

use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_setaffinity};

use super::group::{OpenGroup, Words};
use super::loads::{self, Guesses};
use super::probe;
use super::process::widest_scope;
use crate::event::plan::{Binding, Plan};
use crate::event::{Event, Events};
use crate::host::Host;
use crate::host::processor::CoreKind;
use crate::measure::TIMES;

/// A group that shares the PMU gets its turn within a few ticks.
const PATIENCE: Duration = Duration::from_millis(20);
/// The load is run again this often while some count is 0.
const RETRIES: u32 = 3;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Outcome {
    /// What each event counted under a load that misses everywhere.
    Counted(Vec<u64>),
    NeverRan,
    /// The kernel does not have one of the events, or no room for them in one group, or keeps one for the privileged.
    Refused,
    /// This user may count nothing, or may not run on such a core.
    Untried,
}

/// Runs `work` in a thread of its own on one kind of core. Its argument says whether it could be put there.
pub(crate) fn on_kind<T: Send>(kind: &CoreKind, name: &str, work: impl FnOnce(bool) -> T + Send) -> std::io::Result<T> {
    let move_there = || {
        let Some(cpus) = kind.pmu.as_ref().and_then(|pmu| pmu.cpus.as_ref()) else { return true };
        let mut there = CpuSet::new();
        cpus.iter().map(|&cpu| cpu as usize).filter(|&cpu| cpu < CpuSet::MAX_CPU).for_each(|cpu| there.set(cpu));
        sched_setaffinity(None, &there).is_ok()
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().name(name.to_owned()).spawn_scoped(scope, || work(move_there()))?;
        Ok(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

/// `place` is that of `kind` among the processor's.
pub(crate) fn run(host: &Host, place: usize, kind: &CoreKind, group: &[Event]) -> Outcome {
    let events = Events::from_groups(vec![group.to_vec()]);
    let plan = events.and_then(|events| Plan::new(host, &events, widest_scope(), Binding::Thread));
    let Some(plan) = plan.as_ref().ok().and_then(|plan| plan.kinds.get(place)) else { return Outcome::Refused };
    let Some(attributes) = &plan.groups[0] else { return Outcome::Refused };
    let attempt = |is_there| {
        // Where processes are counted, the clock takes a counter too.
        let _clock = plan.clock.as_ref().map(|clock| OpenGroup::open(std::slice::from_ref(clock), |_| {}));
        match OpenGroup::open(attributes, |_| {}) {
            Ok(open) if is_there => count_load(&open),
            Err(refusal) if refusal.is_member || !probe::is_denial(&refusal.error) => Outcome::Refused,
            _ => Outcome::Untried,
        }
    };
    let outcome = on_kind(kind, "trial", attempt).unwrap_or(Outcome::Untried);
    log::debug!("{:?}: {outcome:?}", group.iter().map(|event| &event.name).collect::<Vec<_>>());
    outcome
}

fn count_load(group: &OpenGroup) -> Outcome {
    let (start, mut guesses) = (Instant::now(), Guesses::new());
    let (mut buffer, mut counted_ns, mut turns): (Words, u64, u32) = ([0; _], 0, 0);
    loop {
        let loaded = loads::miss_everything(&mut guesses);
        let Some(words) = group.read(&mut buffer).filter(|_| loaded.is_ok()) else { return Outcome::Untried };
        let (enabled_ns, running_ns, counts) = (words[0], words[1], &words[TIMES..]);
        turns += u32::from(running_ns > std::mem::replace(&mut counted_ns, running_ns));
        if turns > 0 && (turns > RETRIES || !counts.contains(&0)) {
            return Outcome::Counted(counts.to_vec());
        }
        // On a busy host, time can pass without this thread having run.
        if (running_ns == 0 && Duration::from_nanos(enabled_ns) > PATIENCE) || start.elapsed() > 100 * PATIENCE {
            return Outcome::NeverRan;
        }
    }
}
