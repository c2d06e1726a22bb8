//! The limits of a program's cgroups, and of its address space.

use super::{Attempt, Check, Cure, Failure, write_command};
use crate::host::cgroup::CgroupPath;
use crate::host::hierarchy::Hierarchy;
use crate::host::statistics::NO_LIMIT_FROM;
use crate::hugepages::controller::{self, Limit};
use crate::text::size;

/// One cgroup's limit, and what is charged against it.
struct Level {
    cgroup: CgroupPath,
    limit: u64,
    charged: u64,
}

impl Level {
    fn room(&self) -> u64 {
        self.limit.saturating_sub(self.charged)
    }

    fn describe(&self) -> String {
        format!("{} has {} of {}", self.cgroup, size(self.charged), size(self.limit))
    }
}

/// A limit on reservations refuses the mapping. Few cgroups have one, so there is no check without it.
pub(super) fn on_reservations(attempt: &Attempt<'_>) -> Option<Check> {
    hugetlb_limit(attempt, Limit::Reservations, "cgroup reservation limit", Failure::Enomem).ok()?
}

/// A limit on use lets the mapping be made, and refuses a page fault.
pub(super) fn on_use(attempt: &Attempt<'_>) -> Option<Check> {
    const NAME: &str = "cgroup limit";
    let has_cgroup = attempt.program.pid.is_some() || attempt.program.cgroup.is_some();
    has_cgroup.then(|| match hugetlb_limit(attempt, Limit::Use, NAME, Failure::Sigbus) {
        Ok(check) => check.unwrap_or_else(|| Check::new(NAME, Some(true), "there is none", Failure::Sigbus)),
        Err(why) => Check::unknown(NAME, why),
    })
}

/// `None` if no cgroup on the way up has such a limit. Fails with why that is not known.
fn hugetlb_limit(attempt: &Attempt<'_>, kind: Limit, name: &str, failure: Failure) -> Result<Option<Check>, String> {
    let Some((tree, own)) = attempt.program.cgroup_in(attempt.host, "hugetlb")? else { return Ok(None) };
    let mut levels = Vec::new();
    for cgroup in own.and_ancestors() {
        let Some(pool) = controller::pool(&tree, &cgroup, attempt.page_size) else { continue };
        let (limit, charged) = match kind {
            Limit::Use => (pool.limit_bytes, pool.usage_bytes),
            Limit::Reservations => (pool.reserved_limit_bytes, pool.reserved_bytes),
        };
        if pool.has_unknown_limit || (limit.is_some() && charged.is_none()) {
            return Ok(Some(Check::unknown(name, format!("the hugetlb files of {cgroup} cannot be read"))));
        }
        levels.extend(limit.zip(charged).map(|(limit, charged)| Level { cgroup, limit, charged }));
    }
    let Some(tightest) = levels.iter().min_by_key(|level| level.room()) else { return Ok(None) };
    let check = Check::of_room(name, attempt.bytes, tightest.room(), tightest.describe(), failure);
    Ok(Some(check.with_cure(|| raise(attempt, &tree, kind, &levels))))
}

fn raise(attempt: &Attempt<'_>, tree: &Hierarchy, kind: Limit, levels: &[Level]) -> Cure {
    let command = |level: &Level| {
        let file = controller::limit_file(tree, &level.cgroup, attempt.page_size, kind)?;
        Some(write_command(level.charged + attempt.bytes, file))
    };
    Cure {
        now: levels.iter().filter(|level| level.room() < attempt.bytes).filter_map(command).collect(),
        note: Some("The limit goes with the cgroup. To keep the new one, change it in whatever sets it.".to_owned()),
        ..Cure::default()
    }
}

/// With the mount option `memory_hugetlb_accounting`, pool pages also count against `memory.max`.
pub(super) fn on_memory(attempt: &Attempt<'_>) -> Option<Check> {
    let host = attempt.host;
    let mounts = host.is_live().then(|| std::fs::read("/proc/self/mountinfo").ok())??;
    String::from_utf8_lossy(&mounts).contains(",memory_hugetlb_accounting").then_some(())?;
    let (tree, own) = attempt.program.cgroup_in(host, "memory").ok()?.filter(|(tree, _)| tree.is_v2())?;
    let level = |cgroup: CgroupPath| {
        let number = |name| host.number(tree.dir(&cgroup).ok()?.join(name)).ok()?;
        let (limit, charged) = (number("memory.max").filter(|&it| it < NO_LIMIT_FROM)?, number("memory.current")?);
        Some(Level { cgroup, limit, charged })
    };
    let levels: Vec<Level> = own.and_ancestors().filter_map(level).collect();
    let tightest = levels.iter().min_by_key(|level| level.room())?;
    let mut check = Check::of_room("memory.max", attempt.bytes, tightest.room(), tightest.describe(), Failure::Sigbus);
    if check.fits == Some(false) {
        (check.fits, check.error) = (None, None);
        check.reason += "; pool pages count there, so a page fault fails or hangs unless enough can be reclaimed";
    }
    let command =
        |it: &Level| Some(write_command(it.limit + attempt.bytes, tree.dir(&it.cgroup).ok()?.join("memory.max")));
    Some(check.with_cure(|| Cure {
        now: levels.iter().filter(|level| level.room() < attempt.bytes).filter_map(command).collect(),
        note: Some("To keep it, raise MemoryMax=, or the job's or the container's memory.".to_owned()),
        ..Cure::default()
    }))
}

pub(super) fn address_space(attempt: &Attempt<'_>) -> Option<Check> {
    let limit = attempt.program.address_space_limit?;
    let reason = "RLIMIT_AS, of which the program's other mappings take a part";
    let note = "Start it after `ulimit -v unlimited`, or as a service with LimitAS=infinity.";
    let check = Check::of_room("address space", attempt.bytes, limit, reason, Failure::Enomem);
    Some(check.with_cure(|| Cure { note: Some(note.to_owned()), ..Cure::default() }))
}
