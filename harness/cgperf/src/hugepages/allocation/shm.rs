//! What `shmget` checks before it reserves pages.

use super::groups::{self, DEDICATED};
use super::program::is_in_a_user_namespace;
use super::{Attempt, Check, Cure, Failure, sysctl_cure, sysctl_file};
use crate::hugepages::MAX_BYTES;

const GROUP_CHECK: &str = "hugetlb_shm_group";
/// From this version on, a limit on locked memory no longer stands in for the group.
const GROUP_ONLY_SINCE: (u32, u32) = (5, 16);

pub(super) fn checks(attempt: &Attempt<'_>) -> Vec<Check> {
    let host = attempt.host;
    let has_our_limits = host.is_live() && attempt.program.pid.is_none_or(|pid| !has_other_namespace(attempt, pid));
    let sizes = has_our_limits.then(|| [largest_segment(attempt), all_segments(attempt)]);
    sizes.into_iter().flatten().flatten().chain([group(attempt)]).collect()
}

/// Each IPC namespace has its own limits, and begins with none.
fn has_other_namespace(attempt: &Attempt<'_>, pid: u32) -> bool {
    attempt.host.link_target(&crate::host::process::file(pid, "ns"), "ipc").is_some()
        && !attempt.host.shares_namespace(pid, "ipc")
}

fn setting(attempt: &Attempt<'_>, path: &str) -> Option<u64> {
    attempt.host.known(attempt.host.number(path))
}

/// There is no check where the limit is, as by default, beyond any machine.
fn largest_segment(attempt: &Attempt<'_>) -> Option<Check> {
    let most = setting(attempt, "/proc/sys/kernel/shmmax").filter(|&bytes| bytes < MAX_BYTES)?;
    let check = Check::of_room("shmmax", attempt.bytes, most, "the largest segment", Failure::Einval);
    Some(check.with_cure(|| sysctl_cure(attempt.host, "kernel.shmmax", attempt.bytes)))
}

fn all_segments(attempt: &Attempt<'_>) -> Option<Check> {
    let small_page = rustix::param::page_size() as u64;
    let most = setting(attempt, "/proc/sys/kernel/shmall").filter(|&pages| pages < MAX_BYTES / small_page)?;
    let segments = attempt.host.tolerate(attempt.host.segments())?;
    let taken = segments.iter().map(|segment| segment.size_bytes.div_ceil(small_page)).fold(0, u64::saturating_add);
    let room = most.saturating_sub(taken) * small_page;
    let check = Check::of_room("shmall", attempt.bytes, room, "what other segments leave of it", Failure::Enospc);
    Some(
        check
            .with_cure(|| sysctl_cure(attempt.host, "kernel.shmall", taken.saturating_add(attempt.bytes / small_page))),
    )
}

fn group(attempt: &Attempt<'_>) -> Check {
    let Some(identity) = &attempt.program.identity else {
        return Check::unknown(GROUP_CHECK, "its user and groups are not known");
    };
    if attempt.host.is_local() && is_in_a_user_namespace(attempt.host, std::process::id()) {
        let reason = "the ids in this user namespace are not the host's; ask outside it, with --for pid:N";
        return Check::unknown(GROUP_CHECK, reason);
    }
    if identity.may_lock_memory {
        return Check::new(GROUP_CHECK, Some(true), "it has CAP_IPC_LOCK", Failure::Eperm);
    }
    let setting = attempt.host.parse("/proc/sys/vm/hugetlb_shm_group", "a group id", |text| text.parse::<i64>().ok());
    let Some(group) = attempt.host.known(setting).map(|gid| gid as u32) else {
        return Check::unknown(GROUP_CHECK, "vm.hugetlb_shm_group cannot be read");
    };
    let name = groups::name(attempt.host, group);
    if identity.is_in(group) {
        return Check::new(GROUP_CHECK, Some(true), format!("it is in group {name}"), Failure::Eperm);
    }
    let reason = format!("it is not in group {name}, and lacks CAP_IPC_LOCK");
    let check = if attempt.host.kernel_version().is_some_and(|version| version < GROUP_ONLY_SINCE) {
        Check::unknown(GROUP_CHECK, reason + "; this older kernel may accept a `ulimit -l` that is high enough")
    } else {
        Check::new(GROUP_CHECK, Some(false), reason, Failure::Eperm)
    };
    // Root has the capability, so group 0 serves nobody. Any other group has members who would lose the right.
    let cure = || match group {
        0 => groups::enter_dedicated(attempt).map(name_dedicated_group),
        _ => groups::is_dedicated(attempt.host, group).then(|| attempt.program.join_group(&name)),
    };
    let by_hand = || {
        let note = format!(
            "Do not join group {name}, which would give it that group's files too. Make a group for hugepages alone, add \
             this user and all who need the right now, and then set vm.hugetlb_shm_group to its id."
        );
        Cure { note: Some(note), ..Cure::default() }
    };
    check.with_cure(|| cure().unwrap_or_else(by_hand))
}

/// The sysctl takes an id, which a group that is still to be made does not have.
fn name_dedicated_group(mut cure: Cure) -> Cure {
    let setting = format!("vm.hugetlb_shm_group=$(getent group {DEDICATED} | cut -d: -f3)");
    cure.now.push(format!("sudo sysctl {setting}"));
    cure.at_boot.push(format!("echo {setting} | sudo tee {}", sysctl_file("vm.hugetlb_shm_group")));
    cure
}
