//! Notices CPUs that come or go. Counters on a CPU that went offline stay stopped, silently, even after it returns.

use std::time::Duration;

use super::group::{OpenGroup, Words, reserve_descriptors};
use crate::error::Result;
use crate::events::plan::{Attribute, plain};
use crate::events::{Scope, names};
use crate::host::Host;
use crate::host::cpus::CpuSet;

/// Long enough for the coarsest scheduler clock to move.
const CLOCK_TICK: Duration = Duration::from_millis(11);

/// An event on each CPU that counts nothing, and whose enabled time stops if the CPU goes offline.
pub(crate) struct CpuWatch {
    pub cpus: CpuSet,
    sentinels: Vec<OpenGroup>,
}

impl CpuWatch {
    pub(crate) fn new(host: &Host) -> Result<Self> {
        let cpus = host.require_online_cpus()?;
        reserve_descriptors(cpus.len(), || "one for each CPU".to_owned())?;
        let dummy = [Attribute { name: "on a CPU".to_owned(), builder: plain(names::DUMMY, Scope::UserKernel) }];
        let open = |&cpu: &u32| {
            OpenGroup::open(&dummy, |builder| {
                builder.any_pid().one_cpu(cpu as usize);
            })
            .map_err(|refusal| refusal.explain(None))
        };
        Ok(Self { sentinels: cpus.iter().map(open).collect::<Result<_>>()?, cpus })
    }

    /// Whether any CPU has come or gone since this watch was made.
    pub(crate) fn changed(&self, host: &Host) -> bool {
        let stopped = |sentinel: &OpenGroup| {
            let mut words: Words = [0; _];
            let mut enabled = || sentinel.read(&mut words).map(|words| words[0]);
            let first = enabled();
            enabled() == first && {
                std::thread::sleep(CLOCK_TICK);
                enabled() == first
            }
        };
        matches!(host.online_cpus(), Ok(Some(cpus)) if cpus != self.cpus) || self.sentinels.iter().any(stopped)
    }
}
