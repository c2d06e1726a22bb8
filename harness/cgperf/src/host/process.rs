//! Processes, as `/proc` shows them. Any of them may end between two reads, so most answers are optional.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use super::Host;
use crate::error::Result;

/// Enough of a command line for the titles that monitors give themselves.
const TITLE_BYTES: u64 = 512;

pub(crate) fn file(pid: u32, name: &str) -> PathBuf {
    format!("/proc/{pid}/{name}").into()
}

/// The value on the line `key: value` of a `status` file.
pub(crate) fn status_field<'a>(status: &'a str, key: &str) -> Option<&'a str> {
    status.lines().find_map(|line| Some(line.strip_prefix(key)?.strip_prefix(':')?.trim()))
}

impl Host {
    fn ids_in(&self, dir: &Path) -> Result<Vec<u32>> {
        Ok(self.names(dir)?.iter().filter_map(|name| name.parse().ok()).collect())
    }

    pub(crate) fn pids(&self) -> Vec<u32> {
        self.tolerate(self.ids_in(Path::new("/proc"))).unwrap_or_default()
    }

    pub(crate) fn threads(&self, pid: u32) -> Result<Vec<u32>> {
        self.ids_in(&file(pid, "task"))
    }

    /// The first word of a command line, which is where a process that renames itself puts its title.
    pub(crate) fn title(&self, pid: u32) -> Option<String> {
        let mut bytes = Vec::with_capacity(TITLE_BYTES as usize);
        self.open_file(&file(pid, "cmdline"), u64::MAX).ok()??.take(TITLE_BYTES).read_to_end(&mut bytes).ok()?;
        Some(String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next()?).trim().to_owned())
    }

    pub(crate) fn status(&self, pid: u32) -> Option<String> {
        self.read(file(pid, "status")).ok()?
    }

    /// The parent of every process that has not ended.
    pub(crate) fn parents(&self) -> BTreeMap<u32, u32> {
        let parent = |pid| {
            let status = self.status(pid)?;
            let ended = status_field(&status, "State").is_some_and(|state| state.starts_with('Z'))
                && status_field(&status, "Threads").is_none_or(|threads| threads == "1");
            Some((pid, status_field(&status, "PPid").filter(|_| !ended)?.parse().ok()?))
        };
        self.pids().into_iter().filter_map(parent).collect()
    }

    /// The name of a process's PID namespace, which only its owner may see.
    pub(crate) fn pid_namespace(&self, pid: u32) -> Option<Vec<u8>> {
        let dir = self.open_dir(&file(pid, "ns")).ok()??;
        Some(rustix::fs::readlinkat(dir, "pid", Vec::new()).ok()?.into_bytes())
    }

    /// Whether ids under the root's `/proc` mean the same to this process's system calls.
    pub(crate) fn shares_our_pids(&self) -> bool {
        let status = self.read("/proc/self/status").ok().flatten().unwrap_or_default();
        status_field(&status, "NSpid").or(status_field(&status, "Pid")) == Some(&std::process::id().to_string())
    }
}

/// Whether `pid` is one of `ancestors` or descends from one.
pub(crate) fn descends(parents: &BTreeMap<u32, u32>, pid: u32, ancestors: &BTreeSet<u32>) -> bool {
    // The bound ends a cycle, which reused ids can make.
    std::iter::successors(Some(pid), |pid| parents.get(pid).copied())
        .take(parents.len() + 1)
        .any(|pid| ancestors.contains(&pid))
}
