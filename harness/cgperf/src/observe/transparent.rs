//! What decides whether a process gets transparent hugepages: the host's modes, a tmpfs mount's, and its own wishes.

use std::path::Path;

use procfs::process::MountInfo;

use crate::host::memory::{THP, kilobytes, selected};
use crate::host::mounts::unescape;
use crate::host::{Host, process};
use crate::hugepages::mappings;
use crate::report::facts::ModeSource;

/// A mode, and where it is set unless that is the host's usual file.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Mode {
    pub name: Option<String>,
    pub source: Option<ModeSource>,
}

impl Mode {
    /// `file` is `enabled` or `shmem_enabled`. Since Linux 6.8, a page size can have its own.
    pub(super) fn of_host(host: &Host, file: &str, page_bytes: Option<u64>) -> Self {
        let read = |path: &Path| host.read(path).ok().flatten().as_deref().and_then(selected);
        let usual = Self { name: read(&Path::new(THP).join(file)), source: None };
        let of_size = page_bytes.filter(|_| !usual.overrules_all()).and_then(|bytes| {
            let path = format!("{THP}/hugepages-{}kB/{file}", bytes / 1024);
            let name = read(Path::new(&path)).filter(|name| name != "inherit")?;
            Some(Self { name: Some(name), source: Some(ModeSource::File(path)) })
        });
        of_size.unwrap_or(usual)
    }

    fn overrules_all(&self) -> bool {
        matches!(self.name.as_deref(), Some("deny" | "force"))
    }
}

/// What one process shows.
#[derive(Debug, Default)]
pub(super) struct Inspection {
    pub has_disabled_hugepages: bool,
    pub asks_for_hugepages: bool,
    pub is_java: bool,
    /// The mode of the tmpfs mount that holds its largest shared mapping.
    mount_mode: Option<Mode>,
}

impl Inspection {
    /// Finding out whether it asks takes a walk of its pages, and so is done only if `were_any_refused`.
    pub(super) fn of(host: &Host, pid: u32, were_any_refused: bool) -> Self {
        let read = |name| host.read(process::file(pid, name)).ok().flatten().unwrap_or_default();
        let (status, maps) = (read("status"), read(if were_any_refused { "smaps" } else { "maps" }));
        let mut flags = maps.lines().filter_map(|line| line.strip_prefix("VmFlags:"));
        let mappings = mappings::parse(maps.lines()).unwrap_or_default();
        let has_shared = process::status_field(&status, "RssShmem").and_then(kilobytes) > Some(0);
        let largest_shared = mappings.iter().filter(|it| has_shared && it.is_shared).max_by_key(|it| it.length);
        Self {
            has_disabled_hugepages: process::status_field(&status, "THP_enabled") == Some("0"),
            asks_for_hugepages: flags.any(|flags| flags.split(' ').any(|flag| flag == "hg")),
            is_java: mappings.iter().any(|mapping| mapping.name.ends_with("/libjvm.so")),
            mount_mode: largest_shared.and_then(|mapping| tmpfs_mode(&read("mountinfo"), mapping.device)),
        }
    }

    /// The mode of its shared memory, given the host's.
    pub(super) fn shared_mode<'a>(&'a self, of_host: &'a Mode) -> &'a Mode {
        self.mount_mode.as_ref().filter(|_| !of_host.overrules_all()).unwrap_or(of_host)
    }
}

/// `None` if no tmpfs is mounted from `device`, as for anonymous memory, a memfd or a System V segment.
fn tmpfs_mode(mountinfo: &str, device: u64) -> Option<Mode> {
    let numbers = format!("{}:{}", rustix::fs::major(device), rustix::fs::minor(device));
    let mounts = mountinfo.lines().filter(|line| line.contains(" - tmpfs "));
    let mount = mounts.filter_map(|line| MountInfo::from_line(line).ok()).find(|mount| mount.majmin == numbers)?;
    let name = mount.super_options.get("huge").cloned().flatten().unwrap_or_else(|| "never".to_owned());
    let point = unescape(mount.mount_point.to_str()?).display().to_string();
    Some(Mode { name: Some(name), source: Some(ModeSource::Mount(point)) })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::testing;

    fn shared_mode(usual: &str, of_size: &str, device: &str) -> (String, Option<ModeSource>) {
        let (_dir, host) = testing::host(&[
            ("sys/kernel/mm/transparent_hugepage/shmem_enabled", &format!("[{usual}]")),
            ("sys/kernel/mm/transparent_hugepage/hugepages-2048kB/shmem_enabled", &format!("[{of_size}]")),
            ("proc/7/status", "RssShmem:\t4 kB"),
            ("proc/7/maps", &format!("1000-2000 rw-s 0 00:21 1 /small\n4000-9000 rw-s 0 {device} 2 /large")),
            (
                "proc/7/mountinfo",
                "1 0 0:32 / /a\\040b rw - tmpfs none rw\n2 0 0:33 / /c rw - tmpfs none rw,huge=advise",
            ),
        ]);
        let of_host = Mode::of_host(&host, "shmem_enabled", Some(2 << 20));
        let Mode { name, source } = Inspection::of(&host, 7, false).shared_mode(&of_host).clone();
        (name.unwrap(), source)
    }

    #[test]
    fn a_mount_or_a_size_overrules_the_hosts_mode_unless_that_denies_all() {
        let mount = |point: &str| Some(ModeSource::Mount(point.to_owned()));
        let of_size = Some(ModeSource::File(format!("{THP}/hugepages-2048kB/shmem_enabled")));
        assert_eq!(shared_mode("always", "inherit", "00:01"), ("always".into(), None));
        assert_eq!(shared_mode("always", "never", "00:01"), ("never".into(), of_size));
        assert_eq!(shared_mode("always", "inherit", "00:20"), ("never".into(), mount("/a b")));
        assert_eq!(shared_mode("never", "never", "00:21"), ("advise".into(), mount("/c")));
        assert_eq!(shared_mode("deny", "always", "00:21"), ("deny".into(), None));
    }
}
