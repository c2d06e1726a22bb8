//! What decides whether this user may count: settings from files, and the answers to real opens.

use std::hint::black_box;
use std::io;

use crate::counter::group::{OpenGroup, Words};
use crate::counter::probe;
use crate::counter::recording::read::Recording;
use crate::error::{Error, Result};
use crate::event::names;
use crate::event::plan::{Binding, Plan};
use crate::event::{Events, Scope};
use crate::host::hierarchy::Hierarchy;
use crate::host::process::status_field;
use crate::host::{Host, pmu};
use crate::measure::{Layout, TIMES};

pub(crate) const PARANOID: &str = "/proc/sys/kernel/perf_event_paranoid";

const CAP_SYS_PTRACE: u32 = 19;
const CAP_SYS_ADMIN: u32 = 21;
const CAP_PERFMON: u32 = 38;

/// The rounds of the loop that tests the PMU. Each takes at least one instruction.
const TEST_ROUNDS: u64 = 500_000;

/// An open's errno, or `Ok`.
pub(super) type Answer = Result<(), i32>;

#[derive(Debug, Clone, Default)]
pub(super) struct Facts {
    pub paranoid: Option<i32>,
    /// Major and minor version.
    pub kernel: Option<(u32, u32)>,
    /// Whether the kernel has CAP_PERFMON, by its last capability. Vendors backport it.
    pub has_perfmon: Option<bool>,
    /// The kernel's build string and the system's name, in lower case.
    pub vendor: String,
    /// `None` in a dump that kept no process's status.
    pub caller: Option<Caller>,
    /// `None` when reasoning from files.
    pub opens: Option<Opens>,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Caller {
    pub perfmon: bool,
    pub sys_admin: bool,
    pub sys_ptrace: bool,
    pub in_user_namespace: bool,
    /// A dump may lack the file that tells.
    pub is_namespace_unknown: bool,
    pub under_seccomp: bool,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Opens {
    pub own_user: Answer,
    pub own_kernel: Answer,
    /// On a cgroup, or on a CPU where there is none to try.
    pub cgroup: Answer,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Pmu {
    Works,
    /// Listed in sysfs, but not tried.
    Listed(String),
    Missing,
    /// It answers, with what cannot be true.
    Implausible(String),
    Unknown(String),
}

impl Facts {
    pub(super) fn gather(host: &Host) -> Result<Self> {
        // The caller is this process, whichever host it looks at.
        let own = if host.is_live() { Host::open("/")? } else { host.clone() };
        let settings = if host.exists(PARANOID) { host } else { &own };
        let system = settings.read("/etc/os-release").ok().flatten().unwrap_or_default();
        let system = system.lines().find(|line| line.starts_with("ID=")).map(str::to_owned);
        let vendor = [settings.kernel_text("version"), settings.read("/proc/version").ok().flatten(), system];
        Ok(Self {
            paranoid: settings.parse(PARANOID, "a level such as 2", |text| text.parse().ok())?,
            kernel: settings.kernel_version(),
            has_perfmon: settings
                .kernel_text("cap_last_cap")
                .and_then(|last| Some(last.parse::<u32>().ok()? >= CAP_PERFMON)),
            vendor: vendor.into_iter().flatten().collect::<String>().to_lowercase(),
            caller: caller(&own)?,
            opens: host.is_live().then(|| try_opens(host)),
        })
    }
}

fn caller(host: &Host) -> Result<Option<Caller>> {
    let effective = |status: &str| {
        let capabilities = u64::from_str_radix(status_field(status, "CapEff")?, 16).ok()?;
        Some((capabilities, status_field(status, "Seccomp") == Some("2")))
    };
    let Some((capabilities, under_seccomp)) =
        host.parse("/proc/self/status", "a line `CapEff:` in hexadecimal", effective)?
    else {
        return Ok(None);
    };
    let has = |capability: u32| capabilities >> capability & 1 == 1;
    let map = host.read("/proc/self/uid_map")?;
    let in_user_namespace = map.as_ref().is_some_and(|map| !map.split_whitespace().eq(["0", "0", "4294967295"]));
    Ok(Some(Caller {
        perfmon: has(CAP_PERFMON),
        sys_admin: has(CAP_SYS_ADMIN),
        sys_ptrace: has(CAP_SYS_PTRACE),
        in_user_namespace,
        // A live kernel lacks it only if it has no user namespaces.
        is_namespace_unknown: map.is_none() && !host.is_live(),
        under_seccomp,
    }))
}

fn try_opens(host: &Host) -> Opens {
    let answer = |result: io::Result<()>| result.map_err(|error| error.raw_os_error().unwrap_or(libc::E2BIG));
    let cpu = host.online_cpus().ok().flatten().and_then(|cpus| cpus.first().copied()).unwrap_or(0);
    let on_cpu = || {
        crate::event::plan::plain(names::TASK_CLOCK, Scope::UserKernel)
            .any_pid()
            .one_cpu(cpu as usize)
            .build()
            .map(drop)
    };
    let on_cgroup = |hierarchy: Hierarchy| {
        // The top can work where its children do not. A child that was just removed answers like one without the controller.
        let children = hierarchy.children(&hierarchy.top).unwrap_or_default().into_iter().map(|(child, _)| child);
        children.chain([hierarchy.top.clone()]).find_map(|cgroup| {
            let opened = probe::cgroup(&hierarchy.open(&cgroup).ok()??, cpu);
            (opened.is_ok() || hierarchy.exists(&cgroup)).then_some(opened)
        })
    };
    Opens {
        own_user: answer(probe::own(names::TASK_CLOCK, Scope::User)),
        own_kernel: answer(probe::own(names::TASK_CLOCK, Scope::UserKernel)),
        cgroup: answer(host.perf_hierarchy().ok().and_then(on_cgroup).unwrap_or_else(on_cpu)),
    }
}

/// Runs a loop of known length under the PMU where that is allowed, and otherwise goes by the files.
pub(super) fn examine_pmu(host: &Host) -> Result<Pmu> {
    if probe::lacks_pmu(host) {
        return Ok(Pmu::Missing);
    }
    if host.is_live() {
        match count_loop(host) {
            Ok(Some([cycles, instructions])) => {
                let plausible = (TEST_ROUNDS..TEST_ROUNDS * 1000).contains(&instructions)
                    && (instructions / 20..instructions * 1000).contains(&cycles);
                let seen =
                    format!("a loop of {TEST_ROUNDS} rounds gave {instructions} instructions and {cycles} cycles");
                return Ok(if plausible { Pmu::Works } else { Pmu::Implausible(seen) });
            }
            Ok(None) => return Ok(Pmu::Unknown("it opens, but other programs hold all its counters".to_owned())),
            Err(_) => {}
        }
    }
    if let Some(seen) = host
        .has_recording()
        .then(|| host.tolerate(Recording::load(host)))
        .flatten()
        .and_then(|recording| implausible(&recording))
    {
        return Ok(Pmu::Implausible(seen));
    }
    let pmus = host.pmus()?;
    let cores: Vec<&str> = pmus.iter().filter(|pmu| pmu.is_core()).map(|pmu| pmu.name.as_str()).collect();
    Ok(match (pmus.is_empty(), cores.is_empty()) {
        (true, _) => Pmu::Unknown(format!("{} is missing", &pmu::DEVICES[1..])),
        (_, true) => Pmu::Unknown("it opens, but sysfs does not list it".to_owned()),
        _ => Pmu::Listed(cores.join(", ")),
    })
}

/// Cycles and instructions of the test loop, or `None` if they never got onto the PMU.
fn count_loop(host: &Host) -> Result<Option<[u64; 2]>> {
    let plan = Plan::new(host, &Events::cpi(), Scope::User, Binding::Thread)?;
    let open = |group| OpenGroup::open(group, |_| {}).map_err(|refusal| Error::system("count cycles", refusal.error));
    let groups = plan
        .kinds
        .iter()
        .flat_map(|kind| kind.groups.iter().flatten())
        .map(|group| open(group))
        .collect::<Result<Vec<_>>>()?;
    for round in 0..TEST_ROUNDS {
        black_box(round);
    }
    let (mut words, mut sum): (Words, [u64; 4]) = ([0; _], [0; _]);
    for group in &groups {
        if let Some(&[enabled, running, cycles, instructions]) = group.read(&mut words) {
            sum = [sum[0].max(enabled), sum[1] + running, sum[2] + cycles, sum[3] + instructions];
        }
    }
    let [enabled, running, cycles, instructions] = sum;
    let scaled = |count| crate::measure::scale(count, enabled, running).filter(|_| running > 0);
    Ok(scaled(cycles).zip(scaled(instructions)).map(Into::into))
}

/// Looks in a recording for a cgroup that was busy for half a second at under 100,000 instructions a second.
fn implausible(recording: &Recording) -> Option<String> {
    let layout = Layout::new(recording.events.clone().into(), recording.scope);
    let [_, instructions] = layout.cpi_inputs().filter(|_| layout.scope == Scope::UserKernel.as_str())?;
    let group = recording.events.group_of(instructions);
    let place = TIMES + instructions - recording.events.groups[group].start;
    let mut first = std::collections::HashMap::new();
    recording.records.iter().filter(|record| !recording.cgroups[record.cgroup].is_root()).find_map(|record| {
        let reading = recording.reading(record).filter(|reading| reading.group == group)?;
        let (now, start) =
            (reading.words?, *first.entry((record.cgroup, reading.cpu_or_thread)).or_insert(reading.words?));
        let (running, count) = (now[1].checked_sub(start[1])?, now[place].checked_sub(start[place])?);
        (running >= 500_000_000 && count < running / 10_000).then(|| {
            format!(
                "the recording has {count} instructions for {:.1} busy seconds of {}",
                running as f64 / 1e9,
                recording.cgroups[record.cgroup]
            )
        })
    })
}
