//! What it takes to make and map a file in a hugetlbfs mount.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::groups::{self, DEDICATED};
use super::program::Identity;
use super::{Attempt, Check, Cure, Failure, append_command, write_command};
use crate::error::{Error, Result, listing};
use crate::host::hugetlbfs::Mount;
use crate::host::mounts::{escape, unescape};
use crate::host::{Host, users};
use crate::text::{shell_word, size};

const WRITE: u32 = 0o2;
const SEARCH: u32 = 0o1;

/// A directory in a hugetlbfs mount.
pub(super) struct Directory<'a> {
    mount: &'a Mount,
    /// Its path from the mount point.
    inside: PathBuf,
}

impl<'a> Directory<'a> {
    pub(super) fn find(host: &Host, mounts: &'a [Mount], path: &Path, page_size: Option<u64>) -> Result<Self> {
        let within = |mount: &'a Mount| Some(Self { mount, inside: path.strip_prefix(&mount.point).ok()?.to_owned() });
        let found = mounts.iter().filter_map(within).min_by_key(|directory| directory.inside.components().count());
        let word = shell_word(&path.display().to_string());
        let Some(directory) = found else {
            let points = listing(mounts.iter().map(|mount| mount.point.display()));
            let option = page_size.map(|bytes| format!(" -o pagesize={bytes}")).unwrap_or_default();
            let fix = match host.is_local() && hides_nothing(path) {
                true => {
                    format!("name one of those, or make it one: sudo mount --mkdir -t hugetlbfs{option} none {word}")
                }
                false => "name one of those, or a new directory to mount one on".to_owned(),
            };
            let cause = format!("{} is in no hugetlbfs mount; those here: {points}", path.display());
            return Err(Error::not_found(cause).with_fix(fix));
        };
        if std::fs::metadata(directory.path())
            .map_or_else(|it| it.kind() == std::io::ErrorKind::NotFound, |it| !it.is_dir())
        {
            return Err(Error::not_found(format!("{} is no directory", path.display()))
                .with_fix("name the directory in which the program makes its file"));
        }
        if page_size.is_some_and(|bytes| bytes != directory.page_size()) {
            return Err(Error::usage(format!("{} has pages of {}", path.display(), size(directory.page_size())))
                .with_fix("leave out --page-size, or name another mount"));
        }
        Ok(directory)
    }

    /// The mounts that any program might use. Those of the kubelet belong to one pod each.
    pub(super) fn usual(mounts: &'a [Mount], page_size: u64) -> Vec<Self> {
        let is_a_volume = |mount: &Mount| mount.point.to_string_lossy().contains("/kubernetes.io~");
        let mounts = mounts.iter().filter(|mount| mount.page_size == page_size && !is_a_volume(mount));
        mounts.map(|mount| Self { mount, inside: PathBuf::new() }).collect()
    }

    pub(super) fn page_size(&self) -> u64 {
        self.mount.page_size
    }

    pub(super) fn name(&self) -> String {
        self.mount.point.join(&self.inside).components().collect::<PathBuf>().display().to_string()
    }

    fn path(&self) -> PathBuf {
        self.mount.path.join(&self.inside)
    }

    /// What `open` checks when it creates a file.
    pub(super) fn open(&self, attempt: &Attempt<'_>) -> Vec<Check> {
        let name = format!("access to {}", self.name());
        if self.mount.is_read_only {
            let check = Check::new(name, Some(false), "it is mounted read-only", Failure::Erofs);
            return vec![check.with_cure(|| self.another_mount(attempt))];
        }
        let access = match &attempt.program.identity {
            Some(identity) => self.access(attempt, identity, name),
            None => Check::unknown(name, "its user and groups are not known"),
        };
        let inodes = self.mount.max_inodes.zip(self.mount.room()).map(|(most, (_, free))| {
            let (name, reason) =
                (format!("nr_inodes of {}", self.mount.point.display()), format!("{free} of {most} left"));
            Check::new(name, Some(free > 0), reason, Failure::Enospc).with_cure(|| self.another_mount(attempt))
        });
        [access].into_iter().chain(inodes).collect()
    }

    fn access(&self, attempt: &Attempt<'_>, identity: &Identity, name: String) -> Check {
        let (path, shown) = (self.path().components().collect::<PathBuf>(), PathBuf::from(self.name()));
        let mut on_the_way: Vec<(&Path, &Path)> = path.ancestors().zip(shown.ancestors()).collect();
        while let Some((path, shown)) = on_the_way.pop() {
            let Ok(metadata) = std::fs::metadata(path) else {
                return Check::unknown(name, format!("it takes root to examine {}", shown.display()));
            };
            let (mode, uid, gid) = (metadata.mode() & 0o7777, metadata.uid(), metadata.gid());
            let owner = attempt.host.user_names(&[uid].into(), users::BRIEF_WAIT).remove(&uid);
            let (owner, group) = (owner.unwrap_or_else(|| uid.to_string()), groups::name(attempt.host, gid));
            let reason = format!("{} has mode {mode:o}, owner {owner} and group {group}", shown.display());
            let is_last = on_the_way.is_empty();
            if !identity.may(if is_last { WRITE | SEARCH } else { SEARCH }, mode, uid, gid) {
                let cure = || match is_last && identity.uid != uid && !self.is_in_a_container(attempt) {
                    true => self.open_up(attempt, identity, mode, gid).unwrap_or_else(|| self.another_mount(attempt)),
                    false => self.another_mount(attempt),
                };
                return Check::new(name, Some(false), reason, Failure::Eacces).with_cure(cure);
            }
            if is_last {
                return Check::new(name, Some(true), reason, Failure::Eacces);
            }
        }
        Check::unknown(name, "it has no path")
    }

    fn is_in_a_container(&self, attempt: &Attempt<'_>) -> bool {
        !attempt
            .host
            .hugetlbfs_mounts()
            .iter()
            .any(|it| (it.device, &it.point) == (self.mount.device, &self.mount.point))
    }

    /// Lets the directory's group write, and makes that one of the program's. Root's group has no use for it, and is
    /// replaced. `None` if the program would have to join a group that has other uses.
    fn open_up(&self, attempt: &Attempt<'_>, identity: &Identity, mode: u32, gid: u32) -> Option<Cure> {
        let word = shell_word(&self.name());
        let group = if gid == 0 { DEDICATED.to_owned() } else { groups::name(attempt.host, gid) };
        let mut cure = match gid {
            0 => groups::enter_dedicated(attempt)?,
            _ if identity.is_in(gid) => Cure::default(),
            _ => groups::is_dedicated(attempt.host, gid).then(|| attempt.program.join_group(&group))?,
        };
        if gid == 0 || mode & 0o030 != 0o030 {
            // The sticky bit keeps it from removing others' files.
            let new_mode = mode | 0o1070;
            cure.now.push(format!("sudo chgrp {} {word} && sudo chmod {new_mode:o} {word}", shell_word(&group)));
            let path = escape(Path::new(&self.name()));
            let file = format!("/etc/tmpfiles.d/zz{}.conf", path.replace(['/', '\\'], "-"));
            cure.at_boot.push(write_command(
                format!("d {} {new_mode:o} - {}", path.replace('%', "%%"), escape(Path::new(&group))),
                file,
            ));
        }
        Some(cure)
    }

    /// What `mmap` checks against the mount's `size=`.
    pub(super) fn size(&self, attempt: &Attempt<'_>) -> Option<Check> {
        let (most, name) = (self.mount.max_bytes?, format!("size of {}", self.mount.point.display()));
        let Some((room, _)) = self.mount.room() else { return Some(Check::unknown(name, "it cannot be examined")) };
        let reason = format!("its files have {} of {}", size(most.saturating_sub(room)), size(most));
        Some(
            Check::of_room(name, attempt.bytes, room, reason, Failure::Enomem)
                .with_cure(|| self.another_mount(attempt)),
        )
    }

    /// What is left of the mount's `min_size=`, which the pool has reserved for its files.
    pub(super) fn prepaid_bytes(&self) -> u64 {
        let Some(minimum) = self.mount.min_bytes else { return 0 };
        let by_limit = || Some(self.mount.max_bytes?.saturating_sub(self.mount.room()?.0));
        let by_files = || {
            let (files, failures) = self.mount.files();
            let sizes = files.iter().map(|(_, inode)| inode.size_bytes.max(inode.used_bytes));
            failures.is_empty().then(|| sizes.fold(0, u64::saturating_add))
        };
        by_limit().or_else(by_files).map_or(0, |taken| minimum.saturating_sub(taken))
    }

    /// hugetlbfs ignores new limits on a remount, and to unmount it would lose its files.
    fn another_mount(&self, attempt: &Attempt<'_>) -> Cure {
        let for_one = attempt.program.identity.as_ref().map(|identity| format!("uid={},mode=700", identity.uid));
        let access = for_one.unwrap_or_else(|| "mode=1777".to_owned());
        let candidates = (1..).map(|number| format!("/mnt/hugepages-{number}"));
        let point = candidates.take(100).find(|point| !attempt.host.exists(point)).unwrap_or_default();
        let options = format!("pagesize={},size={},{access}", self.page_size(), attempt.bytes);
        let step = if self.is_in_a_container(attempt) {
            "Then bind it into the container"
        } else {
            "Then point the program there"
        };
        Cure {
            now: vec![format!("sudo mkdir -p {point} && sudo mount -t hugetlbfs -o {options} none {point}")],
            at_boot: vec![append_command(format!("none {point} hugetlbfs {options} 0 0"), "/etc/fstab")],
            note: Some(format!("That makes another mount, and leaves this one and its files alone. {step}: {point}")),
            ..Cure::default()
        }
    }
}

/// Whether a mount on `path` would cover nothing: it is missing, or an empty directory that is no mount point. One with
/// the sticky bit is everyone's, like `/tmp`, even while it is empty.
fn hides_nothing(path: &Path) -> bool {
    if let Err(error) = path.symlink_metadata() {
        return error.kind() == std::io::ErrorKind::NotFound;
    }
    let is_unused = || -> std::io::Result<bool> {
        let (path, table) = (path.canonicalize()?, std::fs::read("/proc/self/mountinfo")?);
        let is_at_path = |line: &str| line.split(' ').nth(4).is_some_and(|point| unescape(point) == path);
        let is_mount_point = String::from_utf8_lossy(&table).lines().any(is_at_path);
        Ok(!is_mount_point && path.metadata()?.mode() & 0o1000 == 0 && path.read_dir()?.next().is_none())
    };
    is_unused().unwrap_or(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_is_offered_only_where_it_hides_nothing() {
        let dir = tempfile::tempdir().unwrap();
        assert!(hides_nothing(dir.path()) && hides_nothing(&dir.path().join("new")));
        std::fs::write(dir.path().join("data"), "").unwrap();
        for path in [dir.path(), &dir.path().join("data"), Path::new("/dev/shm"), Path::new("/tmp")] {
            assert!(!hides_nothing(path), "{}", path.display());
        }
    }
}
