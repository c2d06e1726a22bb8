//! Which CPUs there are to count on, and whether any has come or gone.
//!
//! The kernel is asked by opening counters, since `cpu/online` can be untrue: lxcfs shows a container a shorter list.
//! Counters on a CPU that went offline stay stopped, silently, even after it returns.

use super::group::{OpenGroup, Refusal, Words, reserve_descriptors};
use crate::error::Result;
use crate::event::plan::{Attribute, plain};
use crate::event::{Scope, names};
use crate::host::Host;
use crate::host::cpus::{CpuSet, MAX_CPUS, OnlineFile};

/// The descriptors that are held for each CPU.
pub(super) const DESCRIPTORS_PER_CPU: usize = 2;

/// Holds a group of two counters on each CPU, which the kernel takes apart if the CPU goes offline.
///
/// The group is never enabled, so it adds no work to a context switch, and reading it interrupts no CPU.
pub(crate) struct CpuWatch {
    pub cpus: CpuSet,
    sentinels: Vec<OpenGroup>,
    online: OnlineFile,
    /// The CPUs that may come online without `online` changing.
    unlisted_offline: Vec<u32>,
}

impl CpuWatch {
    pub(crate) fn new(host: &Host) -> Result<Self> {
        // Opened first, so that a change while the CPUs are tried shows as a change.
        let online = host.open_online_cpus()?;
        let listed = host.require_online_cpus()?;
        let (mut cpus, mut sentinels, mut offline) = (CpuSet::new(), Vec::new(), Vec::new());
        for cpu in 0..MAX_CPUS {
            reserve_descriptors((sentinels.len() + 1) * DESCRIPTORS_PER_CPU, || "two for each CPU".to_owned())?;
            match open_sentinel(cpu) {
                Ok(sentinel) => {
                    cpus.insert(cpu);
                    sentinels.push(sentinel);
                }
                Err(refusal) if refusal.error.raw_os_error() == Some(libc::ENODEV) => offline.push(cpu),
                // The id is past the last that this kernel can have.
                Err(refusal) if refusal.error.raw_os_error() == Some(libc::EINVAL) && !cpus.is_empty() => break,
                Err(refusal) => return Err(refusal.explain(None)),
            }
        }
        log::debug!("counting on CPUs {cpus:?}; sysfs lists {listed:?}");
        let unlisted_offline = if cpus == listed { Vec::new() } else { offline };
        Ok(Self { cpus, sentinels, online, unlisted_offline })
    }

    /// Whether any CPU has come or gone since this watch was made.
    pub(crate) fn changed(&self) -> bool {
        let mut words: Words = [0; _];
        self.online.has_changed()
            || self.sentinels.iter().any(|sentinel| sentinel.read(&mut words).is_none())
            || self.unlisted_offline.iter().any(|&cpu| open_sentinel(cpu).is_ok())
    }
}

fn open_sentinel(cpu: u32) -> Result<OpenGroup, Refusal> {
    let dummy =
        Attribute { name: "on a CPU".to_owned(), is_on_core: false, builder: plain(names::DUMMY, Scope::UserKernel) };
    OpenGroup::open_disabled(&[dummy.clone(), dummy], |builder| {
        builder.any_pid().one_cpu(cpu as usize);
    })
}
