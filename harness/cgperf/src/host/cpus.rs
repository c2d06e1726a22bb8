//! Sets of CPUs, as the kernel writes them.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::Host;
use crate::error::{Error, Result};

pub(crate) const ONLINE: &str = "/sys/devices/system/cpu/online";
pub(crate) const LIST_EXPECTED: &str = "a CPU list such as 0-3,8";

/// Above any CPU's id: eight times the most that Linux can be built for.
pub(crate) const MAX_CPUS: u32 = 65_536;

pub(crate) type CpuSet = BTreeSet<u32>;

/// Parses `0-3,5`. Empty text is the empty set.
pub(crate) fn parse_list(text: &str) -> Option<CpuSet> {
    let mut cpus = CpuSet::new();
    let mut named = 0;
    for range in text.split_terminator(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last): (u32, u32) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
        if first > last || last >= MAX_CPUS {
            return None;
        }
        named += last - first + 1;
        if named > MAX_CPUS {
            return None;
        }
        cpus.extend(first..=last);
    }
    Some(cpus)
}

/// Parses `0000,000000ff`: 32-bit words in hexadecimal, the highest first.
pub(crate) fn parse_mask(text: &str) -> Option<CpuSet> {
    let mut cpus = CpuSet::new();
    for (first, word) in (0..).step_by(32).zip(text.rsplit(',')) {
        let word = u32::from_str_radix(word, 16).ok().filter(|_| first < MAX_CPUS)?;
        cpus.extend((0..32).filter(|bit| word >> bit & 1 == 1).map(|bit| first + bit));
    }
    Some(cpus)
}

/// The list of online CPUs, held open so that a look at it takes one system call.
pub(crate) struct OnlineFile {
    file: Option<File>,
    first: Vec<u8>,
}

impl OnlineFile {
    fn read(&self) -> Vec<u8> {
        let mut page = [0; 4096];
        let length = self.file.as_ref().and_then(|file| file.read_at(&mut page, 0).ok()).unwrap_or(0);
        page[..length].to_vec()
    }

    pub(crate) fn has_changed(&self) -> bool {
        self.read() != self.first
    }
}

impl Host {
    pub(crate) fn open_online_cpus(&self) -> Result<OnlineFile> {
        let mut online = OnlineFile { file: self.open_file(Path::new(ONLINE), u64::MAX)?, first: Vec::new() };
        online.first = online.read();
        Ok(online)
    }

    pub(crate) fn online_cpus(&self) -> Result<Option<CpuSet>> {
        self.parse(ONLINE, LIST_EXPECTED, parse_list)
    }

    /// How many physical cores these CPUs are on. `None` if that cannot be read.
    pub(crate) fn cores_of(&self, cpus: &CpuSet) -> Option<u32> {
        let siblings =
            |cpu| self.read(format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")).ok()?;
        Some(cpus.iter().map(siblings).collect::<Option<BTreeSet<_>>>()?.len() as u32)
    }

    /// The online CPUs, for those who cannot do without them.
    pub(crate) fn require_online_cpus(&self) -> Result<CpuSet> {
        self.online_cpus()?.filter(|cpus| !cpus.is_empty()).ok_or_else(|| {
            Error::not_found(format!("{} is missing or empty", self.shown(ONLINE).display()))
                .with_fix("mount the host's /sys under the root")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn online_cpus_keep_their_ids() {
        assert_eq!(parse_list("0-3,5-15"), Some((0..=15).filter(|&cpu| cpu != 4).collect()));
        assert_eq!(parse_list(""), Some(CpuSet::new()));
        assert_eq!(parse_mask("0001,00000000,0000000c"), Some([2, 3, 64].into()));
    }

    #[test]
    fn a_cpu_that_comes_online_is_noticed() {
        let (dir, host) = crate::host::testing::host(&[(&ONLINE[1..], "0\n")]);
        let online = host.open_online_cpus().unwrap();
        assert!(!online.has_changed());
        std::fs::write(dir.path().join(&ONLINE[1..]), "0-1\n").unwrap();
        assert!(online.has_changed());
    }

    #[test]
    fn nonsense_and_vast_lists_are_refused() {
        for text in ["3-1", "a", "0-", "1,,2", "0-4294967295", "0-65535,0-65535"] {
            assert_eq!(parse_list(text), None, "{text}");
        }
    }
}
