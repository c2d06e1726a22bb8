//! From facts to the one cause of a refusal and its smallest fix. Pure reasoning: nothing here reads or opens.

use serde::Serialize;

use super::Goal;
use super::facts::{Answer, Caller, Facts};
use crate::counter::probe;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Cause {
    /// The level forbids it, and the caller has no capability that overrides the level.
    ParanoidLevel,
    DistributionPatch,
    /// The caller has a capability, but the wrong one.
    Capability,
    UserNamespace,
    Seccomp,
    SecurityModule,
    MissingPerfEvents,
    MissingController,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub(crate) struct Fix {
    pub summary: String,
    /// To run in this order.
    pub commands: Vec<String>,
    pub security_cost: String,
}

impl Fix {
    fn new(summary: &str, commands: Vec<String>, security_cost: &str) -> Self {
        Self { summary: summary.to_owned(), commands, security_cost: security_cost.to_owned() }
    }
}

const PERFMON_COST: &str = "whoever may run that file can count every process and cgroup on the host, so on a shared one use a copy that only your group may run";
const LEVEL_2_COST: &str = "every user can count their own processes, which opens the kernel's perf code to them";

impl Facts {
    fn caller(&self) -> Caller {
        self.caller.unwrap_or_default()
    }

    fn knows_perfmon(&self) -> bool {
        self.has_perfmon.unwrap_or_else(|| self.kernel.is_none_or(|version| version >= (5, 8)))
    }

    /// Whether the kernel refuses all of perf at this level: as tried, or else as its vendor's patch has it.
    pub(super) fn is_patched(&self) -> Option<bool> {
        let caller = self.caller();
        match (self.paranoid?, self.opens) {
            (..=2, _) => Some(false),
            (_, Some(opens)) if !caller.sys_admin || caller.in_user_namespace => match opens.own_user {
                Err(libc::EACCES) => Some(true),
                answer => answer.is_ok().then_some(false).filter(|_| !caller.perfmon),
            },
            (3, _) if self.vendor.contains("ubuntu") => None,
            _ => (self.vendor.contains("debian") || self.vendor.contains("ubuntu")).then_some(true),
        }
    }

    /// The kernel's answer for `goal`, as tried or as the files predict it. `None` if they do not say.
    fn answer(&self, goal: Goal) -> Option<Answer> {
        if let Some(opens) = self.opens {
            return Some(if goal == Goal::Cgroup { opens.cgroup } else { opens.own_user });
        }
        let (level, caller) = (self.paranoid?, self.caller());
        let is_allowed = |capabilities_count: bool| {
            let (admin, perfmon) = (caller.sys_admin && capabilities_count, caller.perfmon && capabilities_count);
            admin || (self.is_patched() != Some(true) && (perfmon || level <= 0 || goal == Goal::OwnProcesses))
        };
        let allowed = is_allowed(!caller.in_user_namespace);
        if caller.is_namespace_unknown && allowed != is_allowed(false) {
            return None;
        }
        Some(if allowed { Ok(()) } else { Err(libc::EACCES) })
    }

    /// Why `goal` is refused: `Some(None)` if it is not, and `None` if the files do not say.
    pub(super) fn cause(&self, goal: Goal) -> Option<Option<Cause>> {
        let Err(errno) = self.answer(goal)? else { return Some(None) };
        let caller = self.caller();
        let level_forbids = goal == Goal::Cgroup && self.paranoid.is_none_or(|level| level > 0);
        Some(Some(match errno {
            libc::EPERM | libc::ENOSYS if caller.under_seccomp => Cause::Seccomp,
            libc::ENOENT | libc::EBADF => Cause::MissingController,
            libc::EACCES if level_forbids && caller.in_user_namespace => Cause::UserNamespace,
            libc::EACCES if self.is_patched() == Some(true) => Cause::DistributionPatch,
            libc::EACCES if level_forbids && !caller.perfmon && !caller.sys_admin => {
                if caller.sys_ptrace {
                    Cause::Capability
                } else {
                    Cause::ParanoidLevel
                }
            }
            libc::EACCES if caller.under_seccomp && self.opens.is_some_and(|opens| opens.own_user.is_err()) => {
                Cause::Seccomp
            }
            libc::EACCES | libc::EPERM => Cause::SecurityModule,
            _ => Cause::MissingPerfEvents,
        }))
    }

    pub(super) fn describe(&self, cause: Cause) -> String {
        let level = self.paranoid.map_or("unknown".to_owned(), |level| level.to_string());
        let needed = if self.knows_perfmon() { "CAP_PERFMON" } else { "CAP_SYS_ADMIN before Linux 5.8" };
        match cause {
            Cause::ParanoidLevel => format!("perf_event_paranoid is {level}, and above 0 a cgroup takes {needed}"),
            Cause::Capability => format!(
                "perf_event_paranoid is {level}, and above 0 a cgroup takes {needed}; CAP_SYS_PTRACE does not help"
            ),
            Cause::DistributionPatch => {
                format!("perf_event_paranoid is {level}, where a distribution patch refuses all but CAP_SYS_ADMIN")
            }
            Cause::UserNamespace => {
                format!("perf_event_paranoid is {level}, and capabilities do not count inside a user namespace")
            }
            Cause::Seccomp => "a seccomp filter blocks perf_event_open".to_owned(),
            Cause::SecurityModule => {
                "the level and capabilities allow it, so a security module such as SELinux or AppArmor refuses"
                    .to_owned()
            }
            Cause::MissingPerfEvents => "this kernel or sandbox has no working perf_event_open".to_owned(),
            Cause::MissingController => probe::NO_CONTROLLER.to_owned(),
        }
    }

    /// The smallest fix first. `program` is how a shell names this program's file.
    pub(super) fn fixes(&self, cause: Cause, goal: Goal, program: &str) -> Vec<Fix> {
        let level = |level: i32| format!("sudo sysctl kernel.perf_event_paranoid={level}");
        let level_0 = Fix::new(
            "lower the level for everyone",
            vec![level(0)],
            "every user can count and sample every cgroup and the kernel",
        );
        let setcap = format!("sudo setcap cap_perfmon=ep {program}");
        // Where the files cannot rule the patch out, the fix has to work with it.
        let may_be_patched = self.paranoid > Some(2) && self.is_patched().is_none();
        let cause = if may_be_patched && cause == Cause::ParanoidLevel { Cause::DistributionPatch } else { cause };
        let as_root = Fix::new("run cgperf with sudo", vec![], "cgperf, and any command given to it, runs as root");
        match cause {
            Cause::DistributionPatch if goal == Goal::OwnProcesses || self.caller().perfmon => {
                vec![Fix::new("lower the level to 2", vec![level(2)], LEVEL_2_COST), as_root]
            }
            Cause::ParanoidLevel | Cause::Capability | Cause::DistributionPatch if !self.knows_perfmon() => {
                vec![as_root, level_0]
            }
            Cause::DistributionPatch => {
                let cost = format!("{LEVEL_2_COST}; {PERFMON_COST}");
                vec![
                    Fix::new("lower the level to 2 and give cgperf CAP_PERFMON", vec![level(2), setcap], &cost),
                    as_root,
                ]
            }
            Cause::ParanoidLevel | Cause::Capability => {
                vec![Fix::new("give cgperf CAP_PERFMON", vec![setcap], PERFMON_COST), level_0]
            }
            Cause::UserNamespace => {
                vec![Fix::new("run cgperf on the host, outside the container or `unshare`", vec![], "none"), level_0]
            }
            Cause::Seccomp => vec![Fix::new(
                "allow perf_event_open in the seccomp profile; Docker's does with --cap-add PERFMON, and under CRI-O \
                 before 1.36 a pod needs seccompProfile: {type: Unconfined}",
                vec![],
                "the container reaches the kernel's perf code, and with CAP_PERFMON can observe the whole host",
            )],
            Cause::SecurityModule => vec![Fix::new(
                "find the denial in the audit log, and allow the class perf_event for cgperf",
                vec!["sudo ausearch -m avc -c cgperf".to_owned()],
                "cgperf's domain can use perf as far as the level and its capabilities allow",
            )],
            Cause::MissingPerfEvents => vec![Fix::new(
                "use a kernel with CONFIG_PERF_EVENTS and CONFIG_CGROUP_PERF, outside sandboxes such as gVisor",
                vec![],
                "none",
            )],
            Cause::MissingController => vec![Fix::new(probe::NO_CONTROLLER_FIX, vec![], "none")],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::facts::Opens;
    use super::*;
    use libc::{EACCES, ENOENT, ENOSYS, EPERM};

    fn facts(level: i32, caller: Caller, own_user: Answer, cgroup: Answer) -> Facts {
        Facts {
            paranoid: Some(level),
            caller: Some(caller),
            opens: Some(Opens { own_user, own_kernel: own_user, cgroup }),
            ..Facts::default()
        }
    }

    #[test]
    fn each_refusal_has_its_own_cause() {
        let nobody = Caller::default();
        let perfmon = Caller { perfmon: true, ..nobody };
        for (facts, cause) in [
            (facts(2, perfmon, Ok(()), Ok(())), None),
            (facts(2, nobody, Ok(()), Err(EACCES)), Some(Cause::ParanoidLevel)),
            (facts(3, nobody, Ok(()), Err(EACCES)), Some(Cause::ParanoidLevel)),
            (facts(2, Caller { sys_ptrace: true, ..nobody }, Ok(()), Err(EACCES)), Some(Cause::Capability)),
            (facts(3, perfmon, Err(EACCES), Err(EACCES)), Some(Cause::DistributionPatch)),
            (
                facts(2, Caller { in_user_namespace: true, sys_admin: true, ..perfmon }, Ok(()), Err(EACCES)),
                Some(Cause::UserNamespace),
            ),
            (facts(2, Caller { under_seccomp: true, ..nobody }, Err(EPERM), Err(EPERM)), Some(Cause::Seccomp)),
            (facts(2, Caller { under_seccomp: true, ..nobody }, Ok(()), Err(EACCES)), Some(Cause::ParanoidLevel)),
            (facts(2, perfmon, Ok(()), Err(EACCES)), Some(Cause::SecurityModule)),
            (facts(2, perfmon, Err(ENOSYS), Err(ENOSYS)), Some(Cause::MissingPerfEvents)),
            (facts(2, perfmon, Ok(()), Err(ENOENT)), Some(Cause::MissingController)),
        ] {
            assert_eq!(facts.cause(Goal::Cgroup), Some(cause), "{facts:?}");
        }
    }

    #[test]
    fn a_kernel_without_cap_perfmon_is_not_told_to_use_it() {
        let old = Facts { kernel: Some((5, 4)), ..facts(2, Caller::default(), Ok(()), Err(EACCES)) };
        assert!(
            old.fixes(Cause::ParanoidLevel, Goal::Cgroup, "cgperf")
                .iter()
                .all(|fix| !fix.commands.concat().contains("setcap"))
        );
    }
}
