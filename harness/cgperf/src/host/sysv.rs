//! System V shared memory segments, in this process's IPC namespace.

use rustix::io::Errno;

use super::Host;
use crate::error::Result;

const SEGMENTS: &str = "/proc/sysvipc/shm";
/// Far above the highest address that a process can map, and a multiple of every page size.
const UNMAPPABLE_ADDRESS: u64 = 1 << 62;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Segment {
    pub id: u32,
    pub size_bytes: u64,
    /// The mappings of it, in any process.
    pub attachments: u64,
    pub was_attached: bool,
    pub uid: u32,
    rss: u64,
    swap: u64,
}

impl Segment {
    /// Whether its figures rule out pool pages of `page_size` or larger.
    pub(crate) fn has_small_pages(&self, page_size: u64) -> bool {
        self.swap > 0 || !self.rss.is_multiple_of(page_size)
    }

    /// The bytes that it has touched, if its pages are of `page_size`. They are known to be at most `ceiling`.
    ///
    /// From Linux 6.7 on, `rss` is too large by the number of small pages in a hugepage, until a kernel has the fix.
    pub(crate) fn used_bytes(&self, page_size: u64, small_page: u64, ceiling: u64) -> u64 {
        let factor = (page_size / small_page).max(1);
        let is_impossible = self.rss > self.size_bytes.next_multiple_of(page_size).min(ceiling);
        if is_impossible && self.rss.is_multiple_of(page_size.saturating_mul(factor)) {
            self.rss / factor
        } else {
            self.rss
        }
    }
}

impl Host {
    pub(crate) fn segments(&self) -> Result<Vec<Segment>> {
        let expected = "a table with the columns shmid, size, nattch, uid, atime, rss and swap";
        Ok(self.parse(SEGMENTS, expected, parse_segments)?.unwrap_or_default())
    }

    /// Which of `page_sizes`, smallest first, a segment's pages have: `Ok(None)` for small pages. Fails with the reason.
    ///
    /// No file says so, and attaching the segment would change its times and its reservation. So this asks to attach it
    /// where nothing can be mapped. The kernel first refuses an address that is no multiple of the page size, with
    /// EINVAL, and only then one that is too high, with ENOMEM.
    pub(crate) fn segment_page_size(&self, id: u32, page_sizes: &[u64]) -> Result<Option<u64>, &'static str> {
        if !self.is_live() {
            return Err("only the running kernel knows its page size");
        }
        // With this setting even a failed attempt removes a segment that nobody has attached yet.
        if std::fs::read_to_string("/proc/sys/kernel/shm_rmid_forced").ok().is_none_or(|text| text.trim() != "0") {
            return Err("kernel.shm_rmid_forced may be set, and asking would then remove it");
        }
        let small_page = rustix::param::page_size() as u64;
        for &alignment in [small_page].iter().chain(page_sizes) {
            match attach_error(id, UNMAPPABLE_ADDRESS + alignment) {
                Some(Errno::NOMEM) => return Ok(Some(alignment).filter(|&size| size > small_page)),
                Some(Errno::INVAL) => {}
                Some(Errno::ACCESS) => return Err("it takes root or its owner to ask"),
                _ => return Err("the kernel does not tell its page size"),
            }
        }
        // It has been removed.
        Ok(None)
    }
}

#[allow(unsafe_code, reason = "no safe wrapper of shmat takes an address")]
fn attach_error(id: u32, address: u64) -> Option<Errno> {
    let address = std::ptr::without_provenance(usize::try_from(address).ok()?);
    // SAFETY: without SHM_REMAP the call replaces no mapping. Should it make one, that is removed unused.
    unsafe {
        let attached = libc::shmat(id.try_into().ok()?, address, libc::SHM_RDONLY);
        if attached as isize != -1 {
            libc::shmdt(attached);
            return None;
        }
    }
    Errno::from_io_error(&std::io::Error::last_os_error())
}

fn parse_segments(text: &str) -> Option<Vec<Segment>> {
    let mut lines = text.lines();
    let headings: Vec<&str> = lines.next()?.split_whitespace().collect();
    let segment = |line: &str| {
        let cells: Vec<&str> = line.split_whitespace().collect();
        let number = |name| cells.get(headings.iter().position(|heading| *heading == name)?)?.parse::<u64>().ok();
        Some(Segment {
            id: number("shmid")?.try_into().ok()?,
            size_bytes: number("size").filter(|&bytes| bytes <= i64::MAX as u64)?,
            attachments: number("nattch")?,
            was_attached: number("atime")? > 0,
            uid: number("uid")?.try_into().ok()?,
            rss: number("rss")?,
            swap: number("swap")?,
        })
    };
    lines.map(segment).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    #[test]
    fn columns_are_found_by_name() {
        let table = "key shmid perms size cpid lpid nattch uid gid cuid cgid atime dtime ctime rss swap\n\
                     -5 3 600 16777216 70 71 2 1001 1001 1001 1001 0 0 9 4194304 0";
        let expected = Segment {
            id: 3,
            size_bytes: 16 * MIB,
            attachments: 2,
            was_attached: false,
            uid: 1001,
            rss: 4 * MIB,
            swap: 0,
        };
        assert_eq!(parse_segments(table), Some(vec![expected]));
        assert_eq!(parse_segments("key shmid\n1 2"), None);
    }

    #[test]
    fn an_inflated_rss_is_told_from_a_true_one() {
        // The segment's size, its rss, the most that the pool allows, and its use, in MiB.
        for [size, rss, ceiling, used] in
            [[16, 4, 64, 4], [16, 2048, 64, 4], [4096, 2048, 2048, 2048], [4096, 2048, 4, 4], [1, 2, 64, 2]]
        {
            let segment = Segment {
                id: 0,
                size_bytes: size * MIB,
                attachments: 0,
                was_attached: true,
                uid: 0,
                rss: rss * MIB,
                swap: 0,
            };
            assert_eq!(segment.used_bytes(2 * MIB, 4096, ceiling * MIB), used * MIB, "{size} {rss} {ceiling}");
        }
    }
}
