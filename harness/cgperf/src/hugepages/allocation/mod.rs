//! Whether a program would get some pool pages now, how it would fail, and what cures that.
//!
//! `program` finds out who asks. The other modules each make some of the kernel's checks: `supply` of the pool and the
//! NUMA nodes, `limits` of cgroups and resource limits, `shm` of System V, and `mounts` of hugetlbfs. This one puts them
//! in the kernel's order for each way of asking, since the first check that fails decides the error. `boot`,
//! `groups` and `held` serve the cures.

mod boot;
mod groups;
mod held;
mod limits;
mod mounts;
mod program;
mod service;
mod shm;
mod supply;

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use serde::Serialize;

pub(crate) use self::program::{Program, Who};
use super::Hugepages;
use crate::error::{Error, Result, listing};
use crate::host::Host;
use crate::host::memory::MEMINFO;
use crate::text::{shell_word, size};

/// How a program asks for pool pages.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Via {
    /// `MAP_HUGETLB`, or `memfd_create` with `MFD_HUGETLB`.
    Mmap,
    Shmget,
    /// A new file in this directory of a hugetlbfs mount.
    Directory(PathBuf),
}

impl std::str::FromStr for Via {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "mmap" => Ok(Self::Mmap),
            "shmget" => Ok(Self::Shmget),
            _ if text.starts_with('/') => Ok(Self::Directory(text.into())),
            _ => Err("give mmap, shmget, or a directory in a hugetlbfs mount, such as /dev/hugepages"),
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Request {
    pub bytes: u64,
    /// By default that of the directory, or else the host's default.
    pub page_size: Option<u64>,
    /// By default every way is checked, and `mmap` decides.
    pub via: Option<Via>,
}

/// What the program would get: an errno, or a signal when it touches the pages.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "UPPERCASE")]
#[strum(serialize_all = "UPPERCASE")]
pub(crate) enum Failure {
    Eacces,
    Einval,
    Enomem,
    Enospc,
    Eperm,
    Erofs,
    Sigbus,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub(crate) struct Cure {
    /// What to know before running it.
    pub first: Vec<String>,
    /// Shell commands.
    pub now: Vec<String>,
    /// Shell commands that make the change last.
    pub at_boot: Vec<String>,
    /// What no command does.
    pub note: Option<String>,
}

/// One of the kernel's checks.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub(crate) struct Check {
    pub name: String,
    /// The most that it would allow.
    pub room_bytes: Option<u64>,
    /// `None` if that cannot be told.
    pub fits: Option<bool>,
    pub reason: String,
    /// What the program gets if it does not fit.
    pub error: Option<Failure>,
    pub cure: Option<Cure>,
    /// Why it may fail although it fits.
    pub risk: Option<String>,
}

impl Check {
    fn new(name: impl Into<String>, fits: Option<bool>, reason: impl Into<String>, failure: Failure) -> Self {
        let error = (fits == Some(false)).then_some(failure);
        Self { name: name.into(), room_bytes: None, fits, reason: reason.into(), error, cure: None, risk: None }
    }

    fn of_room(name: impl Into<String>, wanted: u64, room: u64, reason: impl Into<String>, failure: Failure) -> Self {
        Self { room_bytes: Some(room), ..Self::new(name, Some(wanted <= room), reason, failure) }
    }

    fn unknown(name: impl Into<String>, reason: impl Into<String>) -> Self {
        Self::new(name, None, reason, Failure::Enomem)
    }

    fn with_cure(self, cure: impl FnOnce() -> Cure) -> Self {
        Self { cure: (self.fits != Some(true)).then(cure), ..self }
    }
}

/// The outcome of one way of asking.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub(crate) struct Way {
    /// `mmap`, `shmget` or a directory.
    pub via: String,
    pub fits: Option<bool>,
    pub error: Option<Failure>,
    /// The check that fails first, or else the first that cannot be made.
    pub check: Option<String>,
}

impl Way {
    /// `checks` are in the kernel's order, but that a page fault comes after all that a system call checks.
    fn new(via: impl Into<String>, checks: &[Check]) -> Self {
        let failed = checks.iter().filter(|check| check.fits == Some(false));
        let failed = failed.min_by_key(|check| check.error == Some(Failure::Sigbus));
        let decisive = failed.or_else(|| checks.iter().find(|check| check.fits.is_none()));
        Self {
            via: via.into(),
            fits: decisive.map_or(Some(true), |check| check.fits),
            error: decisive.and_then(|check| check.error),
            check: decisive.map(|check| check.name.clone()),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub(crate) struct Prediction {
    /// Whether the first of `ways` is known to work.
    pub fits: bool,
    /// What the first of `ways` would get.
    pub error: Option<Failure>,
    #[serde(rename = "for")]
    pub program: String,
    /// In whole pages.
    pub requested_bytes: u64,
    pub page_size_bytes: u64,
    pub ways: Vec<Way>,
    pub checks: Vec<Check>,
    /// What else could stop it.
    pub unchecked: Vec<String>,
}

/// All that the checks need to know.
struct Attempt<'a> {
    host: &'a Host,
    hugepages: &'a Hugepages,
    program: &'a Program,
    page_size: u64,
    /// A whole number of pages.
    bytes: u64,
    default_size: Option<u64>,
    /// Read only if the pool is short.
    held: OnceCell<held::Held>,
}

pub(crate) fn default_page_size(host: &Host) -> Option<u64> {
    host.known(host.meminfo(MEMINFO).and_then(|meminfo| meminfo.bytes("Hugepagesize")))
}

pub(crate) fn predict(host: &Host, hugepages: &Hugepages, program: &Program, request: &Request) -> Result<Prediction> {
    let all_mounts = program.pid.map_or_else(|| host.hugetlbfs_mounts(), |pid| host.hugetlbfs_mounts_of(pid));
    let named = match &request.via {
        Some(Via::Directory(path)) => Some(mounts::Directory::find(host, &all_mounts, path, request.page_size)?),
        _ => None,
    };
    let default_size = default_page_size(host);
    let only_size = || hugepages.pools.first().map(|pool| pool.size_bytes).filter(|_| hugepages.pools.len() == 1);
    let page_size = named.as_ref().map(mounts::Directory::page_size).or(request.page_size).or(default_size);
    let page_size = page_size.filter(|&bytes| bytes > 0).or_else(only_size).ok_or_else(|| {
        Error::not_found("this host names no default hugepage size")
            .with_fix("give --page-size one of the sizes that `cgperf hugepages` lists, if it lists any")
    })?;
    let bytes = request.bytes.checked_next_multiple_of(page_size).filter(|&bytes| bytes < super::MAX_BYTES);
    let bytes =
        bytes.ok_or_else(|| Error::usage("that is more memory than any machine has").with_fix("ask for less"))?;
    let attempt = Attempt { host, hugepages, program, page_size, bytes, default_size, held: OnceCell::new() };

    let mut ways: Vec<(String, Vec<Check>)> = Vec::new();
    if matches!(request.via, None | Some(Via::Mmap)) {
        ways.push(("mmap".to_owned(), attempt.in_order(Vec::new(), None, 0)));
    }
    if matches!(request.via, None | Some(Via::Shmget)) {
        ways.push(("shmget".to_owned(), attempt.in_order(shm::checks(&attempt), None, 0)));
    }
    let usual = request.via.is_none().then(|| mounts::Directory::usual(&all_mounts, page_size));
    for directory in named.into_iter().chain(usual.into_iter().flatten()) {
        let checks = attempt.in_order(directory.open(&attempt), directory.size(&attempt), directory.prepaid_bytes());
        ways.push((directory.name(), checks));
    }

    let mut checks: Vec<Check> = Vec::new();
    for check in ways.iter().flat_map(|(_, checks)| checks) {
        if !checks.contains(check) {
            checks.push(check.clone());
        }
    }
    let ways: Vec<Way> = ways.into_iter().map(|(via, checks)| Way::new(via, &checks)).collect();
    Ok(Prediction {
        fits: ways[0].fits == Some(true),
        error: ways[0].error,
        program: program.title.clone(),
        requested_bytes: bytes,
        page_size_bytes: page_size,
        ways,
        checks,
        unchecked: program.unchecked.clone(),
    })
}

impl Attempt<'_> {
    /// The order of the kernel's `hugetlb_reserve_pages`, after what comes `first`, and then that of a page fault.
    /// `prepaid_bytes` are reserved already, by a mount's `min_size`.
    fn in_order(&self, first: Vec<Check>, mount_size: Option<Check>, prepaid_bytes: u64) -> Vec<Check> {
        let Some(pool) = self.hugepages.pools.iter().find(|pool| pool.size_bytes == self.page_size) else {
            if self.hugepages.unknown_sizes.contains(&self.page_size) {
                return vec![Check::unknown("pool", "its counters cannot be read")];
            }
            let sizes = listing(self.hugepages.pools.iter().map(|pool| size(pool.size_bytes)));
            let reason = format!("the kernel has no pool of {} pages; its sizes: {sizes}", size(self.page_size));
            return vec![Check::new("page size", Some(false), reason, Failure::Einval)];
        };
        let mut checks = first;
        checks.extend(limits::address_space(self));
        checks.extend(limits::on_reservations(self));
        checks.extend(mount_size);
        checks.extend(supply::checks(self, pool, prepaid_bytes));
        checks.extend(limits::on_use(self));
        checks.extend(limits::on_memory(self));
        checks
    }
}

/// The command that writes `text` to a file as root.
fn write_command(text: impl std::fmt::Display, path: impl AsRef<Path>) -> String {
    tee_command("tee", text, path)
}

/// The command that adds the line `text` to a file as root.
fn append_command(text: impl std::fmt::Display, path: impl AsRef<Path>) -> String {
    tee_command("tee -a", text, path)
}

fn tee_command(tee: &str, text: impl std::fmt::Display, path: impl AsRef<Path>) -> String {
    format!("echo {} | sudo {tee} {}", shell_word(&text.to_string()), shell_word(&path.as_ref().to_string_lossy()))
}

/// Where a cure stores a sysctl. The name sorts after that of any other file which sets it.
fn sysctl_file(name: &str) -> String {
    format!("/etc/sysctl.d/zz-{}.conf", name.rsplit('.').next().unwrap_or(name))
}

/// The cure that raises one sysctl. It does not lower what is stored for the next boot.
fn sysctl_cure(host: &Host, name: &str, value: u64) -> Cure {
    let lasting = value.max(boot::stored_sysctl(host, name).unwrap_or(0));
    Cure {
        now: vec![format!("sudo sysctl {name}={value}")],
        at_boot: vec![write_command(format!("{name}={lasting}"), sysctl_file(name))],
        ..Cure::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_refusal_decides_and_an_unknown_check_is_no_pass() {
        let check = |fits, failure| Check::new(<&str>::from(failure), fits, "", failure);
        let outcome = |checks: &[Check]| {
            let Way { fits, error, .. } = Way::new("mmap", checks);
            (fits, error)
        };
        let (passes, unknown) = (check(Some(true), Failure::Einval), check(None, Failure::Eacces));
        let [denied, short, late] = [Failure::Eperm, Failure::Enomem, Failure::Sigbus].map(|it| check(Some(false), it));
        assert_eq!(outcome(std::slice::from_ref(&passes)), (Some(true), None));
        assert_eq!(outcome(&[passes, unknown.clone()]), (None, None));
        assert_eq!(outcome(&[unknown, denied, short.clone()]), (Some(false), Some(Failure::Eperm)));
        assert_eq!(outcome(&[late, short]), (Some(false), Some(Failure::Enomem)));
    }
}
