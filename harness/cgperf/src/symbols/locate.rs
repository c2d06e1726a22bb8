//! Finds a process's files as it sees them, and opens them with no more rights than it has.
//!
//! Paths are resolved inside the process's root, so its links cannot lead out. The rights are those of the calling
//! thread, which each request has to itself.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::{geteuid, setfsgid, setfsuid};
use rustix::fs::{Mode, OFlags};
use rustix::thread::{CapabilitySet, Gid, capabilities, set_capabilities, set_thread_groups};

use super::protocol::Request;
use crate::host::process::{file, status_field};
use crate::host::{Host, confine};

/// Such a descriptor opens no device and starts no I/O.
const PATH_ONLY: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);
/// A process's start is known to a tick, and a file's time may be rounded down to a second.
const CLOCK_SLACK_S: f64 = 2.0;

/// A process's rights to files.
#[derive(Clone)]
struct Rights {
    uid: u32,
    gid: u32,
    groups: Vec<Gid>,
    capabilities: CapabilitySet,
}

impl Rights {
    fn of(pid: u32, status: &str) -> Option<Self> {
        let numbers = |key| status_field(status, key).into_iter().flat_map(str::split_whitespace).flat_map(str::parse);
        let namespace = |pid| fs::read_link(file(pid, "ns/user")).ok();
        let effective = u64::from_str_radix(status_field(status, "CapEff")?, 16).ok()?;
        // Capabilities in another user namespace are none here.
        let effective = if namespace(pid) == namespace(std::process::id()) { effective } else { 0 };
        Some(Self {
            uid: numbers("Uid").last()?,
            gid: numbers("Gid").last()?,
            groups: numbers("Groups").map(Gid::from_raw).collect(),
            capabilities: CapabilitySet::from_bits_retain(effective),
        })
    }

    /// Does `work` with these rights, unless this program is an ordinary user's.
    fn apply<T>(&self, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        if !geteuid().is_root() {
            return work();
        }
        let own = capabilities(None)?;
        // Root in a user namespace may not set its groups, and has none that its processes lack.
        let _ = set_thread_groups(&self.groups);
        let before = (setfsuid(self.uid.into()), setfsgid(self.gid.into()));
        let lowered = rustix::thread::CapabilitySets { effective: own.effective & self.capabilities, ..own };
        // The calls report no failure, so one is made again.
        let is_lowered = setfsuid(self.uid.into()) == self.uid.into() && set_capabilities(None, lowered).is_ok();
        let result = if is_lowered { work() } else { Err(io::ErrorKind::PermissionDenied.into()) };
        let _ = (setfsuid(before.0), setfsgid(before.1), set_capabilities(None, own));
        result
    }
}

/// A regular file that stays within reach if it is deleted, or its process ends.
pub(super) struct Held {
    path_only: File,
    rights: Rights,
    pub metadata: Metadata,
    /// The process through which it was found, if that has other mounts than this one.
    pub contained: Option<u32>,
}

impl Held {
    fn new(path_only: OwnedFd, view: &View) -> Option<Self> {
        let (path_only, rights) = (File::from(path_only), &view.rights);
        let is_contained = mount_namespace(view.pid) != mount_namespace(std::process::id());
        let contained = status_field(&view.status, "Tgid").and_then(|pid| pid.parse().ok()).filter(|_| is_contained);
        let metadata = rights.apply(|| path_only.metadata()).ok().filter(Metadata::is_file)?;
        Some(Self { path_only, rights: rights.clone(), metadata, contained })
    }

    pub(super) fn open(&self) -> io::Result<File> {
        self.rights.apply(|| File::open(format!("/proc/self/fd/{}", self.path_only.as_raw_fd())))
    }

    /// A file that can no longer be asked, as when its container has ended, has not.
    pub(super) fn has_changed(&self) -> bool {
        let version = |metadata: &Metadata| (metadata.len(), metadata.mtime(), metadata.mtime_nsec());
        self.rights.apply(|| self.path_only.metadata()).is_ok_and(|now| version(&now) != version(&self.metadata))
    }
}

/// `None` once the process has ended.
pub(super) fn mount_namespace(pid: u32) -> Option<PathBuf> {
    fs::read_link(file(pid, "ns/mnt")).ok()
}

/// The files as one process sees them.
pub(super) struct View {
    pid: u32,
    status: String,
    rights: Rights,
}

impl View {
    pub(super) fn of(pid: u32) -> Option<Self> {
        let status = String::from_utf8_lossy(&fs::read(file(pid, "status")).ok()?).into_owned();
        Some(Self { pid, rights: Rights::of(pid, &status)?, status })
    }

    pub(super) fn find(&self, path: &Path) -> Option<Held> {
        let root = self.follow("root")?;
        Held::new(self.rights.apply(|| Ok(confine::open(&root, path, PATH_ONLY)?)).ok()?, self)
    }

    /// Follows one of the kernel's links in the process's directory.
    fn follow(&self, link: &str) -> Option<OwnedFd> {
        rustix::fs::open(file(self.pid, link), PATH_ONLY, Mode::empty()).ok()
    }

    /// The links to a mapping and to the program also lead to a file that has been deleted. The first is root's alone.
    fn find_mapped(&self, way: usize, request: &Request) -> Option<Held> {
        let path = &request.identity.path[..];
        let link = match way {
            0 => format!("map_files/{:x}-{:x}", request.start, request.end),
            1 => "exe".to_owned(),
            _ => return self.find(Path::new(OsStr::from_bytes(path))),
        };
        let target = fs::read_link(file(self.pid, &link)).ok()?;
        let is_that_path = matches!(target.as_os_str().as_bytes().strip_prefix(path), Some(b"" | b" (deleted)"));
        Held::new(is_that_path.then(|| self.follow(&link))??, self)
    }
}

/// The files that may be the one that was mapped. Those with the wrong inode are left out, and the caller checks a build id.
pub(super) fn candidates(request: &Request) -> impl Iterator<Item = Held> {
    let identity = &request.identity;
    let is_same_inode = move |is_mapper: bool, file: &Held| match is_mapper {
        // An overlay shows its files on another device than their mappings, and may put the layer in the inode's high bits.
        true => file.metadata.ino() as u32 == identity.inode as u32,
        false => (file.metadata.dev(), file.metadata.ino()) == (identity.device, identity.inode),
    };
    request.pids.iter().enumerate().flat_map(move |(place, &pid)| {
        let view = View::of(pid);
        let files = (0..3).filter_map(move |way| view.as_ref()?.find_mapped(way, request));
        files.filter(move |file| !identity.build_id.is_empty() || is_same_inode(place == 0, file))
    })
}

/// The map that a process writes under the id that it has in its container. Another user's, or an earlier process's, is not it.
pub(super) fn jit_map(tid: u32) -> Option<Held> {
    let view = View::of(tid)?;
    let ids = status_field(&view.status, "NStgid").or(status_field(&view.status, "Tgid"))?;
    let (outer, inner) = (ids.split_whitespace().next()?.parse().ok()?, ids.split_whitespace().last()?);
    let started_s = crate::host::unix_time_s() - Host::open("/").ok()?.age(outer)?.as_secs_f64();
    let is_its =
        |map: &Held| map.metadata.uid() == view.rights.uid && map.metadata.mtime() as f64 >= started_s - CLOCK_SLACK_S;
    let map = view.find(Path::new(&format!("/tmp/perf-{inner}.map"))).filter(is_its)?;
    // It is read once more after its process has ended.
    Some(Held { contained: None, ..map })
}
