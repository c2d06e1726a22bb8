//! Transparent hugepages: the host's use of them, and the settings that allow it.

use std::path::Path;

use serde::Serialize;

use crate::host::Host;
use crate::host::memory::{Meminfo, THP, selected};

/// The host's use of transparent hugepages.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub(crate) struct Transparent {
    /// For private memory: `always`, `madvise` or `never`.
    pub mode: Option<String>,
    /// In private memory.
    pub anon_bytes: Option<u64>,
    /// In shared memory and tmpfs.
    pub shmem_bytes: Option<u64>,
    /// In the page cache.
    pub file_bytes: Option<u64>,
    /// For shared memory, such as `never` or `within_size`. A tmpfs mount has its own `huge=` option instead.
    pub shmem_mode: Option<String>,
    /// How hard a page fault tries to make room for one, such as `madvise` or `defer`.
    pub defrag: Option<String>,
    /// Since Linux 6.8, each size can overrule the modes above.
    pub(crate) sizes: Vec<SizeModes>,
}

/// The settings of one size. `inherit` defers to the host's.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub(crate) struct SizeModes {
    pub size_bytes: u64,
    pub mode: Option<String>,
    pub shmem_mode: Option<String>,
}

impl Transparent {
    pub(super) fn in_use(host: &Host, meminfo: &Meminfo) -> Self {
        Self {
            mode: None,
            anon_bytes: host.known(meminfo.bytes("AnonHugePages")),
            shmem_bytes: host.known(meminfo.bytes("ShmemHugePages")),
            file_bytes: host.known(meminfo.bytes("FileHugePages")),
            shmem_mode: None,
            defrag: None,
            sizes: Vec::new(),
        }
    }

    pub(super) fn read_settings(&mut self, host: &Host) {
        let setting = |dir: &Path, name: &str| {
            let expected = "modes with one in brackets, such as `always [madvise] never`";
            host.known(host.parse(dir.join(name), expected, selected))
        };
        let top = Path::new(THP);
        [self.mode, self.shmem_mode, self.defrag] =
            ["enabled", "shmem_enabled", "defrag"].map(|name| setting(top, name));
        for (size_bytes, dir) in host.tolerate(host.pool_dirs(top)).unwrap_or_default() {
            let [mode, shmem_mode] = ["enabled", "shmem_enabled"].map(|name| setting(&dir, name));
            self.sizes.push(SizeModes { size_bytes, mode, shmem_mode });
        }
    }
}
