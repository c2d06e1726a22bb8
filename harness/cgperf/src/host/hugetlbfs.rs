//! hugetlbfs on a running kernel: its mounts, and the pages that its files hold.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use procfs::process::MountInfo;
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, StatxFlags};

use super::mounts::unescape;
use super::{Host, process};
use crate::error::Error;

const HUGETLBFS_MAGIC: u32 = 0x9584_58f6;
/// The unit of `st_blocks`.
const BLOCK_BYTES: u64 = 512;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Mount {
    /// Where the host's programs find it.
    pub point: PathBuf,
    /// Where this process finds it.
    pub path: PathBuf,
    pub device: u64,
    pub page_size: u64,
    /// `size=`: the most that its files may use and reserve.
    pub max_bytes: Option<u64>,
    /// `min_size=`: what stays reserved for its files.
    pub min_bytes: Option<u64>,
    /// `nr_inodes=`
    pub max_inodes: Option<u64>,
    pub is_read_only: bool,
}

/// A file, with or without a name. Every mapping of pool pages has one, even an anonymous mapping.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Inode {
    pub device: u64,
    pub number: u64,
    pub page_size: u64,
    pub size_bytes: u64,
    /// Its pages, whether any process maps them or not.
    pub used_bytes: u64,
    pub uid: u32,
    pub links: u32,
}

impl Host {
    /// The hugetlbfs mounts under the root. A copy of a host has none.
    pub(crate) fn hugetlbfs_mounts(&self) -> Vec<Mount> {
        let table = if self.is_live() { std::fs::read("/proc/self/mountinfo").unwrap_or_default() } else { Vec::new() };
        let under_root = |mount: Mount| {
            let point = Path::new("/").join(mount.path.strip_prefix(&self.shared.canonical).ok()?);
            Some(Mount { point, ..mount })
        };
        parse_mounts(&String::from_utf8_lossy(&table)).filter_map(under_root).filter(is_on_top).collect()
    }

    /// The hugetlbfs mounts that a process sees, which in a container are not the host's.
    pub(crate) fn hugetlbfs_mounts_of(&self, pid: u32) -> Vec<Mount> {
        if !self.is_live() || self.shares_namespace(pid, "mnt") {
            return self.hugetlbfs_mounts();
        }
        let table = self.known(self.read(process::file(pid, "mountinfo"))).unwrap_or_default();
        let root = self.absolute(&process::file(pid, "root"));
        let inside = |mount: Mount| Mount { path: root.join(super::relative(&mount.point)), ..mount };
        parse_mounts(&table).map(inside).filter(is_on_top).collect()
    }

    /// Whether a process is known to be in this process's namespace of one `kind`, such as `ipc`.
    pub(crate) fn shares_namespace(&self, pid: u32, kind: &str) -> bool {
        let own = std::fs::read_link(Path::new("/proc/self/ns").join(kind));
        let other = self.link_target(&process::file(pid, "ns"), kind);
        own.is_ok_and(|own| other.as_deref() == Some(own.as_os_str().as_encoded_bytes()))
    }

    /// The file behind a process's mapping. It takes CAP_SYS_ADMIN or CAP_CHECKPOINT_RESTORE.
    pub(crate) fn mapped_inode(&self, pid: u32, address: u64, length: u64) -> Option<Inode> {
        let link = process::file(pid, &format!("map_files/{address:x}-{:x}", address.checked_add(length)?));
        regular_file(&self.absolute(&link), AtFlags::empty())
    }

    /// The hugetlbfs files that `pids` hold open, each with its process and its name there.
    pub(crate) fn open_hugetlbfs_files(&self, pids: &[u32], page_sizes: &[u64]) -> Vec<(u32, PathBuf, Inode)> {
        let mut is_hugetlbfs: HashMap<u64, bool> = HashMap::new();
        let mut found = Vec::new();
        for &pid in pids {
            let Ok(descriptors) = std::fs::read_dir(self.absolute(&process::file(pid, "fd"))) else { continue };
            for link in descriptors.flatten().map(|entry| entry.path()) {
                if let Some(inode) = regular_file(&link, AtFlags::empty())
                    && page_sizes.contains(&inode.page_size)
                    && *is_hugetlbfs.entry(inode.device).or_insert_with(|| lies_on_hugetlbfs(&link))
                    && let Ok(name) = std::fs::read_link(&link)
                {
                    found.push((pid, name, inode));
                }
            }
        }
        found
    }
}

impl Mount {
    /// Every name of a file in it, and the failure of each directory that cannot be listed.
    pub(crate) fn files(&self) -> (Vec<(PathBuf, Inode)>, Vec<Error>) {
        let (mut files, mut failures) = (Vec::new(), Vec::new());
        let mut pending = vec![(self.path.clone(), self.point.clone())];
        while let Some((path, shown)) = pending.pop() {
            let entries = match std::fs::read_dir(&path) {
                Ok(entries) => entries.flatten(),
                Err(error) => {
                    failures.push(Error::file("list", &shown, error));
                    continue;
                }
            };
            for entry in entries {
                let name = shown.join(entry.file_name());
                if entry.metadata().is_ok_and(|metadata| metadata.is_dir() && metadata.dev() == self.device) {
                    pending.push((entry.path(), name));
                } else if let Some(inode) = regular_file(&entry.path(), AtFlags::SYMLINK_NOFOLLOW) {
                    files.extend((inode.device == self.device).then_some((name, inode)));
                }
            }
        }
        (files, failures)
    }

    /// The bytes and the inodes that its `size=` and `nr_inodes=` still allow.
    pub(crate) fn room(&self) -> Option<(u64, u64)> {
        let status = rustix::fs::statvfs(&self.path).ok()?;
        Some((status.f_bfree.saturating_mul(self.page_size), status.f_ffree))
    }
}

/// Maps the pages that a file has into this process, whose `numa_maps` then shows their nodes.
///
/// The mapping is private, read-only and unreserved, so the file and the pool stay as they are. That holds for a file
/// without holes: at a hole the kernel would take a page for as long as the mapping lasts.
#[allow(unsafe_code, reason = "mapping a file is unsafe")]
pub(crate) fn map_whole(path: &Path, expected: &Inode) -> Option<memmap2::Mmap> {
    let flags = OFlags::RDONLY | OFlags::NOATIME | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty()).ok()?);
    let metadata = file.metadata().ok()?;
    let is_same = (metadata.dev(), metadata.ino()) == (expected.device, expected.number);
    if !is_same || metadata.len() != metadata.blocks().saturating_mul(BLOCK_BYTES) {
        return None;
    }
    // SAFETY: the mapping is never read, so another program may change or truncate the file meanwhile.
    unsafe { memmap2::MmapOptions::new().no_reserve_swap().populate().map_copy_read_only(&file).ok() }
}

/// It goes by the kernel's cached attributes, so that a descriptor of a dead NFS server cannot block it.
fn regular_file(path: &Path, flags: AtFlags) -> Option<Inode> {
    let status = rustix::fs::statx(CWD, path, flags | AtFlags::STATX_DONT_SYNC, StatxFlags::BASIC_STATS).ok()?;
    (FileType::from_raw_mode(status.stx_mode.into()) == FileType::RegularFile).then(|| Inode {
        device: rustix::fs::makedev(status.stx_dev_major, status.stx_dev_minor),
        number: status.stx_ino,
        page_size: status.stx_blksize.into(),
        size_bytes: status.stx_size,
        used_bytes: status.stx_blocks.saturating_mul(BLOCK_BYTES),
        uid: status.stx_uid,
        links: status.stx_nlink,
    })
}

fn lies_on_hugetlbfs(path: &Path) -> bool {
    rustix::fs::statfs(path).is_ok_and(|status| status.f_type as u32 == HUGETLBFS_MAGIC)
}

/// Whether no later mount is known to hide it.
fn is_on_top(mount: &Mount) -> bool {
    match std::fs::metadata(&mount.path) {
        Ok(metadata) => metadata.dev() == mount.device,
        Err(error) => error.kind() == std::io::ErrorKind::PermissionDenied,
    }
}

fn parse_mounts(mountinfo: &str) -> impl Iterator<Item = Mount> {
    mountinfo.lines().filter(|line| line.contains(" - hugetlbfs ")).filter_map(|line| {
        let info = MountInfo::from_line(line).ok()?;
        let option = |name: &str| info.super_options.get(name)?.as_deref();
        let number = |name: &str| option(name)?.parse().ok();
        let (major, minor) = info.majmin.split_once(':')?;
        let page_size = option("pagesize")?;
        let (count, shift) = page_size.strip_suffix('K').map_or((page_size.trim_end_matches('M'), 20), |kb| (kb, 10));
        let point = unescape(OsStr::to_str(info.mount_point.as_os_str())?);
        Some(Mount {
            path: point.clone(),
            point,
            device: rustix::fs::makedev(major.parse().ok()?, minor.parse().ok()?),
            page_size: count.parse::<u64>().ok()?.checked_mul(1 << shift)?,
            max_bytes: number("size"),
            min_bytes: number("min_size"),
            max_inodes: number("nr_inodes"),
            is_read_only: info.mount_options.contains_key("ro") || info.super_options.contains_key("ro"),
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mounts_have_their_page_sizes_and_limits() {
        let table = "1 0 0:1 / / rw - ext4 /dev/a rw\n\
                     2 1 0:35 / /dev/hugepages rw shared:4 - hugetlbfs hugetlbfs rw,pagesize=2M\n\
                     3 1 0:36 / /mnt/a\\040b ro - hugetlbfs none rw,nr_inodes=9,pagesize=1024M,size=2147483648,min_size=0\n\
                     4 1 0:37 / /small rw - hugetlbfs none rw,pagesize=64K";
        let mounts: Vec<Mount> = parse_mounts(table).collect();
        assert_eq!(Vec::from_iter(mounts.iter().map(|mount| mount.page_size)), [2 << 20, 1 << 30, 64 << 10]);
        let Mount { point, max_bytes, min_bytes, max_inodes, is_read_only, .. } = mounts[1].clone();
        assert_eq!((point.to_str(), is_read_only), (Some("/mnt/a b"), true));
        assert_eq!([max_bytes, min_bytes, max_inodes, mounts[0].max_bytes], [Some(2 << 30), Some(0), Some(9), None]);
    }
}
