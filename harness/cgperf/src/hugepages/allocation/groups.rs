//! The group that gives a program the right to pool pages.
//!
//! A cure has a program join only a group that exists for that. Any other would also give it that group's files.

use super::{Attempt, Cure};
use crate::host::Host;
use crate::host::directory::first_line_of;

/// The group that cures make.
pub(super) const DEDICATED: &str = "hugepages";

/// The name and id of the group that has `key` as either.
fn find(host: &Host, key: &str) -> Option<(String, u32)> {
    let parse = |line: &str| {
        let fields: Vec<&str> = line.split(':').collect();
        let (name, id) = (*fields.first()?, *fields.get(2)?);
        (name == key || id == key).then_some((name.to_owned(), id.parse().ok()?))
    };
    let listed = host.read("/etc/group").ok().flatten().unwrap_or_default().lines().find_map(parse);
    listed.or_else(|| parse(&host.is_local().then(|| first_line_of("getent", &["group", "--", key]))??))
}

/// Its name, or else its id.
pub(super) fn name(host: &Host, gid: u32) -> String {
    find(host, &gid.to_string()).map_or_else(|| gid.to_string(), |(name, _)| name)
}

/// Whether it is named for hugepages, and is no user's primary group.
pub(super) fn is_dedicated(host: &Host, gid: u32) -> bool {
    let passwd = host.read("/etc/passwd").ok().flatten().unwrap_or_default();
    let is_primary = passwd.lines().any(|line| line.split(':').nth(3) == Some(&gid.to_string()));
    !is_primary && [DEDICATED, "hugetlb", "hugetlbfs"].contains(&name(host, gid).as_str())
}

/// Makes the group [`DEDICATED`], and puts the program in it. `None` if a user's own group has that name.
pub(super) fn enter_dedicated(attempt: &Attempt<'_>) -> Option<Cure> {
    let Some((_, gid)) = find(attempt.host, DEDICATED) else {
        let mut cure = attempt.program.join_group(DEDICATED);
        cure.now.insert(0, format!("sudo groupadd --system --force {DEDICATED}"));
        return Some(cure);
    };
    if attempt.program.identity.as_ref().is_some_and(|identity| identity.is_in(gid)) {
        return Some(Cure::default());
    }
    is_dedicated(attempt.host, gid).then(|| attempt.program.join_group(DEDICATED))
}
