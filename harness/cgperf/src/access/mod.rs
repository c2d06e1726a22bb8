//! May this user count here, and if not, what is the smallest change?
//!
//! `facts` gathers the settings, and on a live host the answers to real opens. `cause` reasons from those facts alone, so
//! it can be tested on any host and works on a dump. `doctor` and the refusals of every counting command both come from
//! here, so they cannot disagree. `verify` tests the counters themselves.

pub(crate) mod cause;
pub(crate) mod facts;
mod verify;

use procfs::{CGroupControllers, FromBufRead};
use serde::Serialize;

use crate::counter::probe;
use crate::error::{Error, ErrorKind, Result};
use crate::event::processor::model_of;
use crate::host::Host;
use crate::host::processor::{CoreKind, Processor};
use cause::{Cause, Fix};
use facts::{Answer, Facts, PARANOID, Pmu};

const NMI_WATCHDOG: &str = "nmi_watchdog";

/// What the user wants to count.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Goal {
    Cgroup,
    OwnProcesses,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Verdict {
    Ok,
    /// Worth knowing, and no obstacle in itself.
    Note,
    Fail,
    Unknown,
}

#[derive(Debug, Serialize)]
pub(crate) struct Check {
    pub name: &'static str,
    pub status: Verdict,
    pub detail: String,
}

impl Check {
    fn new(name: &'static str, status: Verdict, detail: String) -> Self {
        Self { name, status, detail }
    }
}

#[derive(Debug, Serialize)]
pub(crate) struct Report {
    /// Whether real opens were tried. If not, it is all reasoning from files.
    pub live: bool,
    /// Whether the files say who is asking. If not, the answer is for a user without capabilities.
    #[serde(skip)]
    pub knows_caller: bool,
    pub checks: Vec<Check>,
    pub can_count_cgroups: Option<bool>,
    pub can_count_own_processes: Option<bool>,
    pub has_cpi: Option<bool>,
    pub cause: Option<Cause>,
    pub explanation: Option<String>,
    /// The smallest first.
    pub fixes: Vec<Fix>,
    /// Whether the counters passed every check that could be made, if they were verified.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verified: Option<bool>,
}

/// Reads the host's files that [`examine`] reasons from, also those that real opens make needless on a live host.
pub(crate) fn read_settings(host: &Host) -> Result<()> {
    Facts::gather(host)?;
    controller(host)?;
    host.kernel_text(NMI_WATCHDOG);
    host.pmus().map(drop)
}

pub(crate) fn examine(host: &Host) -> Result<Report> {
    let facts = Facts::gather(host)?;
    let (controller, pmu) = (controller(host)?, facts::examine_pmu(host)?);
    let cause = match facts.cause(Goal::Cgroup) {
        None | Some(None) if controller.0 == Verdict::Fail => Some(Some(Cause::MissingController)),
        cause => cause,
    };
    let mut checks = permission_checks(&facts, cause.flatten());
    let mut check = |name, (status, detail)| checks.push(Check { name, status, detail });
    check(
        "controller",
        if cause == Some(Some(Cause::MissingController)) && controller.0 != Verdict::Fail {
            (Verdict::Fail, probe::NO_CONTROLLER.to_owned())
        } else {
            controller
        },
    );
    check(
        "pmu",
        match &pmu {
            Pmu::Works => (Verdict::Ok, "cycles and instructions count a test loop plausibly".to_owned()),
            Pmu::Listed(names) => (Verdict::Ok, format!("sysfs lists {names}; not tried")),
            Pmu::Missing => {
                (Verdict::Note, "none: software events only, and no CPI; in a VM, turn on its virtual PMU".to_owned())
            }
            Pmu::Implausible(seen) => {
                (Verdict::Fail, format!("implausible: {seen}; trust no CPI here, and tell whoever runs the hypervisor"))
            }
            Pmu::Unknown(why) => (Verdict::Unknown, why.clone()),
        },
    );
    if let Some(opens) = facts.opens {
        check("open: own process", tried(opens.own_user));
        check("open: with kernel", tried(opens.own_kernel));
        check("open: cgroup", tried(opens.cgroup));
    }
    if matches!(pmu, Pmu::Works | Pmu::Listed(_)) {
        check("processor", offers(&host.processor()));
        if host.kernel_text(NMI_WATCHDOG).as_deref() == Some("1") {
            let detail =
                "on: it holds a counter on each CPU, so groups take more turns; kernel.nmi_watchdog=0 frees it";
            check("nmi watchdog", (Verdict::Note, detail.to_owned()));
        }
    }
    let refusal = cause.flatten();
    Ok(Report {
        live: facts.opens.is_some(),
        knows_caller: facts.caller.is_some(),
        checks,
        can_count_cgroups: cause.map(|cause| cause.is_none()),
        can_count_own_processes: facts
            .cause(Goal::OwnProcesses)
            .map(|cause| cause.is_none())
            .filter(|_| facts.opens.is_some() || facts.is_patched().is_some()),
        has_cpi: match pmu {
            Pmu::Works | Pmu::Listed(_) => Some(true),
            Pmu::Missing | Pmu::Implausible(_) => Some(false),
            Pmu::Unknown(_) => None,
        },
        cause: refusal,
        explanation: refusal.map(|cause| facts.describe(cause)),
        fixes: refusal.map(|cause| facts.fixes(cause, Goal::Cgroup, &program(host))).unwrap_or_default(),
        verified: None,
    })
}

impl Report {
    /// Adds the results of running loads with known behaviour under the counters.
    pub(crate) fn verify(&mut self, host: &Host) -> Result<()> {
        if !host.is_live() {
            return Err(Error::usage("--verify runs loads on this machine, so it cannot judge a saved one")
                .with_fix("leave out --root and CGPERF_ROOT"));
        }
        let checks = match probe::lacks_pmu(host) {
            true => vec![Check::new("verify", Verdict::Fail, probe::NO_PMU.to_owned())],
            false => verify::run(host)
                .unwrap_or_else(|error| vec![Check::new("verify", Verdict::Fail, error.cause().to_owned())]),
        };
        let has = |status| checks.iter().any(|check| check.status == status);
        self.verified = Some(has(Verdict::Ok) && !has(Verdict::Fail));
        self.checks.extend(checks);
        Ok(())
    }
}

/// What `-M` can give on each kind of core, by cgperf's tables.
fn offers(processor: &Processor) -> (Verdict, String) {
    let of_kind = |kind: &CoreKind| {
        let model = model_of(kind)?;
        let method = model.top_down.first().map(|method| method.dry_run(|_| true));
        let top_down = match method {
            Some(shares) if shares.memory.is_nan() => "top-down level 1",
            Some(_) => "top-down with memory against core",
            None => "no top-down",
        };
        Some(format!("{}: {top_down}, and its own events for misses", model.name))
    };
    match (processor.kinds.iter().map(of_kind).collect::<Option<Vec<_>>>(), &processor.name) {
        (Some(kinds), _) => (Verdict::Ok, kinds.join("; ")),
        (None, Some(name)) => (Verdict::Note, format!("no table for {name}: -M has generic events only")),
        (None, None) => (Verdict::Unknown, "proc/cpuinfo does not say".to_owned()),
    }
}

/// Completes a bare refusal with its cause and smallest fix.
pub(crate) fn explain(host: &Host, error: Error, goal: Goal) -> Error {
    let Ok(facts) = Facts::gather(host) else { return error.with_fix("run `cgperf doctor`") };
    // Where one's own processes may be counted, the ones that were refused are another user's.
    let (goal, whose) = match facts.cause(goal).flatten() {
        None if goal == Goal::OwnProcesses => (Goal::Cgroup, "its processes are another user's, and "),
        _ => (goal, ""),
    };
    let Some(cause) = facts.cause(goal).flatten() else { return error.with_fix("run `cgperf doctor`") };
    let fix = facts.fixes(cause, goal, &program(host)).swap_remove(0);
    let how = if fix.commands.is_empty() { fix.summary } else { fix.commands.join(" && ") };
    let kind = if cause == Cause::MissingPerfEvents { ErrorKind::Unsupported } else { ErrorKind::Denied };
    Error::new(kind, format!("{}: {whose}{}", error.cause(), facts.describe(cause)))
        .with_fix(format!("{how} (`cgperf doctor` gives the security cost)"))
}

fn permission_checks(facts: &Facts, cause: Option<Cause>) -> Vec<Check> {
    let check = |name, blamed: &[Cause], finding: Option<(bool, String)>, source: &str| {
        let (status, detail) = match finding {
            Some((_, detail)) if cause.is_some_and(|cause| blamed.contains(&cause)) => (Verdict::Fail, detail),
            Some((fine, detail)) => (if fine { Verdict::Ok } else { Verdict::Note }, detail),
            None => (Verdict::Unknown, format!("{source} is missing")),
        };
        Check { name, status, detail }
    };
    let level = facts.paranoid.map(|level| {
        let allowed = match level {
            ..=0 => "anyone may count any cgroup",
            1 => "without a capability, own processes only",
            _ if facts.is_patched() == Some(true) => "without CAP_SYS_ADMIN, nothing",
            2 => "without a capability, own processes in user mode only",
            _ => "without a capability, at most own processes in user mode",
        };
        (level <= 0 || cause.is_none(), format!("{level}: {allowed}"))
    });
    let patch = facts.paranoid.map(|level| match facts.is_patched() {
        Some(true) => (false, "in effect: CAP_PERFMON is not enough at this level".to_owned()),
        Some(false) => (true, "none in effect".to_owned()),
        None => (false, format!("unknown: Debian's and Ubuntu's kernels may refuse all but CAP_SYS_ADMIN at {level}")),
    });
    let capabilities = facts.caller.map(|caller| {
        let named = [
            (caller.perfmon, "CAP_PERFMON"),
            (caller.sys_admin, "CAP_SYS_ADMIN"),
            (caller.sys_ptrace, "CAP_SYS_PTRACE"),
        ];
        let held: Vec<&str> = named.iter().filter(|(held, _)| *held).map(|(_, name)| *name).collect();
        (
            caller.perfmon || caller.sys_admin,
            if held.is_empty() { "none that matter".to_owned() } else { held.join(", ") },
        )
    });
    let either = |bad: bool, yes: &str, no: &str| (!bad, if bad { yes } else { no }.to_owned());
    let namespace = facts
        .caller
        .filter(|caller| !caller.is_namespace_unknown)
        .map(|caller| either(caller.in_user_namespace, "inside one: capabilities do not count", "the host's"));
    let seccomp = facts.caller.map(|caller| either(caller.under_seccomp, "a filter is active", "no filter"));
    let mut checks = vec![
        check("paranoid level", &[Cause::ParanoidLevel], level, &PARANOID[1..]),
        check("distribution patch", &[Cause::DistributionPatch], patch, &PARANOID[1..]),
    ];
    if facts.caller.is_some() {
        checks.push(check("capability", &[Cause::Capability], capabilities, ""));
        checks.push(check("user namespace", &[Cause::UserNamespace], namespace, "proc/self/uid_map"));
        checks.push(check("seccomp", &[Cause::Seccomp], seccomp, ""));
    }
    checks
}

fn tried(answer: Answer) -> (Verdict, String) {
    match answer {
        Ok(()) => (Verdict::Ok, "works".to_owned()),
        Err(errno) => (Verdict::Fail, std::io::Error::from_raw_os_error(errno).to_string()),
    }
}

fn controller(host: &Host) -> Result<(Verdict, String)> {
    let table = host.read("/proc/cgroups")?.and_then(|text| CGroupControllers::from_buf_read(text.as_bytes()).ok());
    let listed = table.and_then(|table| table.0.into_iter().find(|controller| controller.name == "perf_event"));
    let has_table = host.is_live() || ["/proc/self/mountinfo", "/proc/mounts"].iter().any(|table| host.exists(table));
    Ok(match (host.hierarchy("perf_event")?, listed) {
        (_, Some(listed)) if !listed.enabled => {
            (Verdict::Fail, "perf_event is disabled on the kernel's command line".to_owned())
        }
        (Some(tree), Some(listed)) if tree.is_v2() && listed.hierarchy != 0 => {
            (Verdict::Fail, "perf_event is bound to a cgroup v1 hierarchy that is not mounted here".to_owned())
        }
        (Some(tree), _) => (
            Verdict::Ok,
            format!(
                "perf_event on cgroup {} at {}",
                if tree.is_v2() { "v2" } else { "v1" },
                tree.mount.point.display()
            ),
        ),
        (None, _) if has_table => (Verdict::Fail, "no hierarchy with perf_event is mounted".to_owned()),
        (None, _) => (Verdict::Unknown, "proc/self/mountinfo and proc/mounts are missing".to_owned()),
    })
}

/// This program's file, as a shell can name it.
fn program(host: &Host) -> String {
    const ON_PATH: &str = r#""$(command -v cgperf)""#;
    let on_path = std::env::var_os("PATH")
        .and_then(|path| std::env::split_paths(&path).map(|dir| dir.join("cgperf")).find(|file| file.is_file()));
    match std::env::current_exe() {
        Ok(own) if host.is_live() && on_path.as_ref() != Some(&own) => crate::text::shell_word(&own.to_string_lossy()),
        _ => ON_PATH.to_owned(),
    }
}
