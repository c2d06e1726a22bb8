//! Real opens that tell why the kernel says no, since one errno stands for several causes.

use std::fs::File;
use std::io;

use super::group::{Refusal, build};
use crate::error::{Error, ErrorKind};
use crate::event::Scope;
use crate::event::names::{self, Code};
use crate::event::plan::plain;
use crate::host::Host;
use crate::host::pmu::Pmu;

pub(crate) const NO_PMU: &str = "this host has no hardware counters (no PMU)";
pub(crate) const NO_PMU_FIX: &str =
    "in a VM, turn on its virtual PMU; until then count software events, such as -e task-clock";
pub(crate) const NO_CONTROLLER: &str = "the perf_event controller is not active in this cgroup";
pub(crate) const NO_CONTROLLER_FIX: &str = "on a bare cgroup2 mount, enable any controller in the top cgroup.subtree_control; if /proc/cgroups has perf_event on v1, mount that";

/// Opens an event on this process.
pub(crate) fn own(code: Code, scope: Scope) -> io::Result<()> {
    build(plain(code, scope), None).map(drop)
}

/// Opens a software event on a cgroup.
pub(crate) fn cgroup(dir: &File, cpu: u32) -> io::Result<()> {
    let mut builder = plain(names::TASK_CLOCK, Scope::UserKernel);
    builder.observe_cgroup(dir).one_cpu(cpu as usize).build().map(drop)
}

pub(crate) fn is_denial(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EACCES | libc::EPERM))
}

/// Whether the host is known to have no hardware counters. The kernel is asked, and sysfs where it will not say.
pub(crate) fn lacks_pmu(host: &Host) -> bool {
    let by_kernel = if host.is_live() { refuses_cycles() } else { None };
    by_kernel.unwrap_or_else(|| host.pmus().is_ok_and(|pmus| !pmus.is_empty() && !pmus.iter().any(Pmu::is_core)))
}

/// Whether the kernel has no such event. `None` after any other failure, such as a denial.
fn refuses_cycles() -> Option<bool> {
    match own(names::CYCLES, Scope::User).map_err(|error| error.raw_os_error()) {
        Ok(()) => Some(false),
        // Some PMUs cannot tell user mode from kernel mode.
        Err(Some(libc::ENOENT | libc::EOPNOTSUPP | libc::ENODEV | libc::EINVAL)) => {
            Some(own(names::CYCLES, Scope::UserKernel).is_err())
        }
        Err(_) => None,
    }
}

impl Refusal {
    /// Names the cause. `place` is the cgroup and CPU that were asked for, if any.
    pub(crate) fn explain(self, place: Option<(&File, u32)>) -> Error {
        let Self { event, is_member, is_software, error } = self;
        let no_controller = || {
            place.is_some_and(|(dir, cpu)| {
                cgroup(dir, cpu).is_err_and(|error| error.raw_os_error() == Some(libc::ENOENT))
            })
        };
        match error.raw_os_error() {
            _ if is_denial(&error) => Error::new(ErrorKind::Denied, "counting is denied"),
            Some(libc::ENOSYS) => Error::unsupported("perf_event_open is missing").with_fix("run `cgperf doctor`"),
            Some(libc::ENOENT) if no_controller() => Error::unsupported(NO_CONTROLLER).with_fix(NO_CONTROLLER_FIX),
            Some(libc::ENOENT | libc::EOPNOTSUPP) if !is_software && refuses_cycles() == Some(true) => {
                Error::unsupported(format!("cannot count {event}: {NO_PMU}")).with_fix(NO_PMU_FIX)
            }
            Some(libc::EINVAL | libc::ENOSPC) if is_member => Error::unsupported(format!(
                "cannot count {event}: this processor lacks it, or it does not fit in its group"
            ))
            .with_fix("make the group smaller, or leave the event out"),
            Some(libc::ENOENT | libc::EOPNOTSUPP | libc::EINVAL) => {
                Error::unsupported(format!("cannot count {event}: this processor or kernel does not offer it"))
                    .with_fix("choose another from `perf list`")
            }
            Some(libc::EBUSY) => {
                Error::new(ErrorKind::Limit, format!("cannot count {event}: another program holds the PMU for itself"))
                    .with_fix("stop that profiler")
            }
            _ => Error::system(format_args!("count {event}"), error),
        }
    }
}
