//! Notices CPUs that come or go. Counters on a CPU that went offline stay stopped, silently, even after it returns.

use std::time::{Duration, Instant};

use super::group::{OpenGroup, Words, reserve_descriptors};
use crate::error::Result;
use crate::event::plan::{Attribute, plain};
use crate::event::{Scope, names};
use crate::host::Host;
use crate::host::cpus::{CpuSet, OnlineFile};

/// Long enough for the coarsest scheduler clock to move.
const CLOCK_TICK: Duration = Duration::from_millis(11);

/// Less than a CPU takes to go offline and come back.
const TOLERATED_LAG: Duration = Duration::from_millis(1);

/// An event on each CPU that counts nothing, and whose enabled time stops if the CPU goes offline.
pub(crate) struct CpuWatch {
    pub cpus: CpuSet,
    /// Each with its enabled time at the last look.
    sentinels: Vec<(OpenGroup, Duration)>,
    looked: Instant,
    online: OnlineFile,
}

impl CpuWatch {
    pub(crate) fn new(host: &Host) -> Result<Self> {
        // Opened first, so that a change between the two shows as a change.
        let online = host.open_online_cpus()?;
        let cpus = host.require_online_cpus()?;
        reserve_descriptors(cpus.len(), || "one for each CPU".to_owned())?;
        let dummy = [Attribute { name: "on a CPU".to_owned(), builder: plain(names::DUMMY, Scope::UserKernel) }];
        let open = |&cpu: &u32| {
            OpenGroup::open(&dummy, |builder| {
                builder.any_pid().one_cpu(cpu as usize);
            })
            .map(|sentinel| (sentinel, Duration::ZERO))
            .map_err(|refusal| refusal.explain(None))
        };
        Ok(Self { sentinels: cpus.iter().map(open).collect::<Result<_>>()?, cpus, looked: Instant::now(), online })
    }

    /// Whether any CPU has come or gone since this watch was made.
    pub(crate) fn changed(&mut self) -> bool {
        let passed = std::mem::replace(&mut self.looked, Instant::now()).elapsed();
        let stopped = |(sentinel, last): &mut (OpenGroup, Duration)| {
            let mut words: Words = [0; _];
            let mut enabled =
                || sentinel.read(&mut words).map_or(Duration::ZERO, |words| Duration::from_nanos(words[0]));
            let now = enabled();
            // A read interrupts its CPU, so only one whose clock lags gets a second.
            let lags = now.saturating_sub(std::mem::replace(last, now)) + TOLERATED_LAG < passed;
            lags && enabled() == now && {
                std::thread::sleep(CLOCK_TICK);
                enabled() == now
            }
        };
        self.online.has_changed() || self.sentinels.iter_mut().any(stopped)
    }
}
