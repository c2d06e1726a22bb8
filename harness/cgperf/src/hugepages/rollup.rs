//! A process's `smaps_rollup`, and the transparent hugepages that it leaves out.
//!
//! Some kernels, such as Debian 12's, list no hugepage that NUMA balancing has marked and that has not been touched since.
//! The counters in `status` still have it, and small pages are never left out, so the difference is all hugepages.

use crate::error::Result;
use crate::host::memory::kilobytes;
use crate::host::{Host, process};

/// The counters in `status` are approximate, so a gap of less than one part in this many means nothing.
const TOLERANCE: u64 = 16;
const HUGEPAGE: u64 = 2 << 20;

pub(crate) struct Rollup {
    text: String,
    /// The transparent hugepages that `text` lacks.
    pub unlisted_private_bytes: u64,
    pub unlisted_shared_bytes: u64,
}

impl Rollup {
    /// `None` if the process has ended.
    pub(crate) fn read(host: &Host, pid: u32) -> Result<Option<Self>> {
        let is_balancing = host.number("/proc/sys/kernel/numa_balancing").ok().flatten() > Some(0);
        let status = || is_balancing.then(|| host.status(pid)).flatten().unwrap_or_default();
        let before = status();
        let Some(text) = host.read(process::file(pid, "smaps_rollup"))? else { return Ok(None) };
        let after = status();
        // The process may grow or shrink meanwhile.
        let resident = |key| size_in(&before, key).min(size_in(&after, key)).unwrap_or(0);
        let gap = |key, listed: Option<u64>| {
            let bytes = listed.map_or(0, |listed| resident(key).saturating_sub(listed));
            if bytes > resident("VmRSS") / TOLERANCE { bytes - bytes % HUGEPAGE } else { 0 }
        };
        let private = gap("RssAnon", size_in(&text, "Anonymous"));
        let shared = gap("VmRSS", size_in(&text, "Rss").map(|bytes| bytes.saturating_add(private)));
        let shared = shared.min(resident("RssShmem"));
        Ok(Some(Self { text, unlisted_private_bytes: private, unlisted_shared_bytes: shared }))
    }

    pub(crate) fn bytes(&self, key: &str) -> Option<u64> {
        size_in(&self.text, key)
    }
}

pub(super) fn size_in(text: &str, key: &str) -> Option<u64> {
    process::status_field(text, key).and_then(kilobytes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::testing;

    /// All sizes are MiB, of private and of shared memory.
    fn unlisted(balancing: &str, resident: [u64; 2], listed: [u64; 2]) -> [u64; 2] {
        let [[anon, shmem], [private, shared]] = [resident, listed].map(|sizes| sizes.map(|size| size << 10));
        let (_dir, host) = testing::host(&[
            ("proc/sys/kernel/numa_balancing", balancing),
            ("proc/7/status", &format!("VmRSS: {} kB\nRssAnon: {anon} kB\nRssShmem: {shmem} kB", anon + shmem)),
            ("proc/7/smaps_rollup", &format!("Rss: {} kB\nAnonymous: {private} kB", private + shared)),
        ]);
        let rollup = Rollup::read(&host, 7).unwrap().unwrap();
        [rollup.unlisted_private_bytes >> 20, rollup.unlisted_shared_bytes >> 20]
    }

    #[test]
    fn what_numa_balancing_hides_is_hugepages() {
        assert_eq!(unlisted("1", [448, 0], [47, 0]), [400, 0]);
        assert_eq!(unlisted("1", [100, 300], [40, 100]), [60, 200]);
        assert_eq!(unlisted("1", [448, 0], [440, 0]), [0, 0]);
        assert_eq!(unlisted("0", [448, 0], [47, 0]), [0, 0]);
    }
}
