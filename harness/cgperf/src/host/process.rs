//! Processes, as `/proc` shows them. Any of them may end between two reads, so most answers are optional.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::time::ClockId;
use procfs::FromRead;
use procfs::process::Stat;

use super::Host;
use super::cpus::{self, CpuSet};
use crate::error::{Error, ErrorKind, Result};

/// Enough of a command line for the titles that monitors give themselves.
const TITLE_BYTES: u64 = 512;

/// The flag in `stat` of a thread that has begun to exit.
const PF_EXITING: u32 = 0x4;
/// The kernel gives the namespace that holds all others this number.
const FIRST_PID_NAMESPACE: &str = "pid:[4026531836]";

pub(crate) fn file(pid: u32, name: &str) -> PathBuf {
    format!("/proc/{pid}/{name}").into()
}

/// The value on the line `key: value` of a `status` file.
pub(crate) fn status_field<'a>(status: &'a str, key: &str) -> Option<&'a str> {
    status.lines().find_map(|line| Some(line.strip_prefix(key)?.strip_prefix(':')?.trim()))
}

/// A time that `/proc` gives in clock ticks.
pub(crate) fn ticks(count: u64) -> Duration {
    Duration::from_secs(count) / rustix::param::clock_ticks_per_second() as u32
}

/// The CPU time of all the threads that a process of this machine has had. Anyone may read it, even under `hidepid`.
pub(crate) fn cpu_time(pid: u32) -> Option<Duration> {
    let clock = ClockId::pid_cpu_clock_id(nix::unistd::Pid::from_raw(pid as i32)).ok()?;
    clock.now().ok().map(Duration::from)
}

/// Whether it ignores SIGCHLD, so that its children vanish when they end.
pub(crate) fn ignores_children(stat: &Stat) -> bool {
    stat.sigignore >> (libc::SIGCHLD - 1) & 1 == 1
}

pub(crate) fn own_user() -> u32 {
    rustix::process::getuid().as_raw()
}

/// What the owner of a process's files in `/proc` tells of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Open,
    /// They are root's, or hidden: the process is root's, or runs a setuid or execute-only program.
    Guarded,
    /// They are root's too once it has given up its memory.
    Ending,
}

/// One thread at one moment.
pub(crate) struct ThreadState {
    pub tid: u32,
    /// `R` if it runs or wants to, and `D` in an uninterruptible sleep.
    pub state: char,
    /// The CPU that it is queued on, or last ran on.
    pub cpu: u32,
    /// Its CPU time, in clock ticks.
    pub ticks: u64,
    pub program: String,
}

impl Host {
    fn ids_in(&self, dir: &Path) -> Result<Vec<u32>> {
        Ok(self.names(dir)?.iter().filter_map(|name| name.parse().ok()).collect())
    }

    pub(crate) fn pids(&self) -> Vec<u32> {
        self.tolerate(self.ids_in(Path::new("/proc"))).unwrap_or_default()
    }

    pub(crate) fn threads(&self, pid: u32) -> Result<Vec<u32>> {
        self.ids_in(&file(pid, "task"))
    }

    /// The first word of a command line, which is where a process that renames itself puts its title.
    pub(crate) fn title(&self, pid: u32) -> Option<String> {
        let mut bytes = Vec::with_capacity(TITLE_BYTES as usize);
        self.open_file(&file(pid, "cmdline"), u64::MAX).ok()??.take(TITLE_BYTES).read_to_end(&mut bytes).ok()?;
        Some(String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next()?).trim().to_owned())
    }

    pub(crate) fn processes_running<'a>(&'a self, program: &'a str) -> impl Iterator<Item = u32> + 'a {
        let runs_it = move |&pid: &u32| self.title(pid).is_some_and(|title| Path::new(&title).ends_with(program));
        self.pids().into_iter().filter(runs_it)
    }

    pub(crate) fn status(&self, pid: u32) -> Option<String> {
        self.read(file(pid, "status")).ok()?
    }

    pub(crate) fn process_stat(&self, pid: u32) -> Option<Stat> {
        Stat::from_read(&*self.read_bytes(file(pid, "stat")).ok()??).ok()
    }

    /// Whether a process or thread has ended or is ending, as far as can be seen.
    pub(crate) fn has_ended(&self, pid: u32) -> bool {
        self.process_stat(pid).is_none_or(|stat| stat.flags & PF_EXITING != 0)
    }

    /// For a process of this machine.
    pub(crate) fn age(&self, pid: u32) -> Option<Duration> {
        let since_boot = Duration::try_from(rustix::time::clock_gettime(rustix::time::ClockId::Boottime)).ok()?;
        since_boot.checked_sub(ticks(self.process_stat(pid)?.starttime))
    }

    pub(crate) fn real_user(&self, pid: u32) -> Option<u32> {
        status_field(&self.status(pid)?, "Uid")?.split_whitespace().next()?.parse().ok()
    }

    /// For a process of this machine.
    pub(crate) fn access(&self, pid: u32) -> Access {
        match std::fs::metadata(self.absolute(&file(pid, "stat"))) {
            Ok(metadata) if metadata.uid() != 0 => Access::Open,
            Ok(_) if !self.has_ended(pid) => Access::Guarded,
            Err(_) if cpu_time(pid).is_some() => Access::Guarded,
            _ => Access::Ending,
        }
    }

    /// Adds to the failure to find a target that `hidepid` may be the cause, if it hides even init from this user.
    pub(crate) fn mention_hidepid(&self, error: Error) -> Error {
        let may_be_hidden = matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Denied);
        if !(may_be_hidden && self.is_local() && self.process_stat(1).is_none()) {
            return error;
        }
        error.with_detail(
            "/proc is mounted with hidepid, so another user's is hidden: run cgperf as that user or as root",
        )
    }

    /// A process's children, zombies included. None on a kernel that does not list them.
    pub(crate) fn children(&self, pid: u32) -> Vec<u32> {
        let mut children = Vec::new();
        for thread in self.threads(pid).unwrap_or_default() {
            let list = self.read(file(pid, &format!("task/{thread}/children"))).ok().flatten().unwrap_or_default();
            children.extend(list.split_whitespace().flat_map(str::parse::<u32>));
        }
        children
    }

    /// The time that the hypervisor and interrupts have taken from all CPUs.
    pub(crate) fn stolen_time(&self) -> Duration {
        let stat = self.read("/proc/stat").ok().flatten().unwrap_or_default();
        let irq_softirq_and_steal = stat.split_whitespace().skip(6).take(3);
        ticks(irq_softirq_and_steal.flat_map(str::parse::<u64>).sum())
    }

    /// How often the scheduler brings a running thread's CPU time up to date.
    pub(crate) fn accounting_tick(&self) -> Duration {
        let tickless = self.read("/sys/devices/system/cpu/nohz_full").ok().flatten();
        if tickless.and_then(|list| cpus::parse_list(&list)).is_some_and(|cpus| !cpus.is_empty()) {
            return Duration::from_secs(1);
        }
        rustix::time::clock_getres(rustix::time::ClockId::MonotonicCoarse).try_into().unwrap_or(ticks(1))
    }

    pub(crate) fn peak_resident_bytes(&self, pid: u32) -> Option<u64> {
        super::memory::kilobytes(status_field(&self.status(pid)?, "VmHWM")?)
    }

    /// The parent of every process that has not ended.
    pub(crate) fn parents(&self) -> BTreeMap<u32, u32> {
        let parent = |pid| {
            let status = self.status(pid)?;
            let ended = status_field(&status, "State").is_some_and(|state| state.starts_with('Z'))
                && status_field(&status, "Threads").is_none_or(|threads| threads == "1");
            Some((pid, status_field(&status, "PPid").filter(|_| !ended)?.parse().ok()?))
        };
        self.pids().into_iter().filter_map(parent).collect()
    }

    /// The descendants of a process, but for `others` and theirs.
    pub(crate) fn descendants(&self, pid: u32, others: &BTreeSet<u32>) -> BTreeSet<u32> {
        // Not every kernel lists a thread's children.
        if !self.exists(file(pid, &format!("task/{pid}/children"))) {
            let (parents, ancestor) = (self.parents(), BTreeSet::from([pid]));
            let is_wanted =
                |&it: &u32| it != pid && descends(&parents, it, &ancestor) && !descends(&parents, it, others);
            return parents.keys().copied().filter(is_wanted).collect();
        }
        let (mut found, mut pending) = (BTreeSet::new(), vec![pid]);
        while let Some(parent) = pending.pop() {
            let children = self.children(parent).into_iter();
            pending.extend(children.filter(|child| !others.contains(child) && found.insert(*child)));
        }
        found
    }

    /// A process as a whole, and each of its threads.
    pub(crate) fn thread_states(&self, pid: u32) -> Option<(Stat, Vec<ThreadState>)> {
        let stat = |name: &str| Stat::from_read(&*self.read_bytes(file(pid, name)).ok()??).ok();
        let process = stat("stat")?;
        let state = |stat: &Stat| ThreadState {
            tid: stat.pid.unsigned_abs(),
            state: stat.state,
            cpu: stat.processor.unwrap_or(0).unsigned_abs(),
            ticks: stat.utime + stat.stime,
            program: process.comm.clone(),
        };
        let threads = if process.num_threads == 1 {
            vec![state(&process)]
        } else {
            let threads = self.threads(pid).ok()?;
            threads.iter().filter_map(|tid| Some(state(&stat(&format!("task/{tid}/stat"))?))).collect()
        };
        Some((process, threads))
    }

    /// For how many nanoseconds a thread has run, and has waited in run queues.
    pub(crate) fn scheduler_accounts(&self, pid: u32, tid: u32) -> Option<(u64, u64)> {
        let text = self.read(file(pid, &format!("task/{tid}/schedstat"))).ok()??;
        let mut numbers = text.split_whitespace().map(|number| number.parse().ok());
        numbers.next()?.zip(numbers.next()?)
    }

    /// The CPUs that a thread may run on, and the NUMA nodes that its cpuset lets it take memory from.
    pub(crate) fn affinity(&self, pid: u32, tid: u32) -> Option<(CpuSet, BTreeSet<u32>)> {
        let status = self.read(file(pid, &format!("task/{tid}/status"))).ok()??;
        let list = |key| cpus::parse_list(status_field(&status, key)?);
        Some((list("Cpus_allowed_list")?, list("Mems_allowed_list").unwrap_or_default()))
    }

    /// The name of a process's PID namespace, which only its owner may see.
    pub(crate) fn pid_namespace(&self, pid: u32) -> Option<Vec<u8>> {
        self.link_target(&file(pid, "ns"), "pid")
    }

    /// Whether a cgroup's list may leave processes out: v1 lists only those of the reader's PID namespace.
    pub(crate) fn may_omit_processes(&self) -> bool {
        let is_nested =
            || std::fs::read_link("/proc/self/ns/pid").is_ok_and(|own| own != Path::new(FIRST_PID_NAMESPACE));
        self.is_live() && !self.perf_hierarchy().is_ok_and(|tree| tree.is_v2()) && is_nested()
    }

    /// Whether ids under the root's `/proc` mean the same to this process's system calls.
    pub(crate) fn shares_our_pids(&self) -> bool {
        let status = self.read("/proc/self/status").ok().flatten().unwrap_or_default();
        status_field(&status, "NSpid").or(status_field(&status, "Pid")) == Some(&std::process::id().to_string())
    }
}

/// The value of the first option with one of these names, given as `NAME VALUE` or `NAME=VALUE`.
pub(crate) fn option(arguments: &[String], names: &[&str]) -> Option<String> {
    arguments.iter().enumerate().find_map(|(place, argument)| match argument.split_once('=') {
        Some((name, value)) if names.contains(&name) => Some(value.to_owned()),
        None if names.contains(&argument.as_str()) => arguments.get(place + 1).cloned(),
        _ => None,
    })
}

/// Whether `pid` is one of `ancestors` or descends from one.
pub(crate) fn descends(parents: &BTreeMap<u32, u32>, pid: u32, ancestors: &BTreeSet<u32>) -> bool {
    // The bound ends a cycle, which reused ids can make.
    std::iter::successors(Some(pid), |pid| parents.get(pid).copied())
        .take(parents.len() + 1)
        .any(|pid| ancestors.contains(&pid))
}
