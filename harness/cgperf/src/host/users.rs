//! Who owns a process or a cgroup, and what a process was started with.
//!
//! An owner comes from the kernel. Arguments and environments are the user's own words, and may hold secrets: no capture
//! gets them from here, and a reader keeps the few that a replay needs.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use super::Host;
use super::cgroup::CgroupPath;
use super::directory::{Account, DIRECTORY};
use super::hierarchy::Hierarchy;
use super::process::{file, status_field};

/// What a user namespace shows for every user that it does not map.
const OVERFLOW_UID: u32 = 65534;

/// How long to wait for a directory service: where a command answers once, and where a loop must go on and asks again.
pub(crate) const FULL_WAIT: Duration = Duration::from_secs(5);
pub(crate) const BRIEF_WAIT: Duration = Duration::from_millis(100);

/// A process's real user, which a setuid program does not change, and its parent.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Credentials {
    pub uid: Option<u32>,
    pub parent: Option<u32>,
}

impl Host {
    pub(crate) fn credentials(&self, pid: u32) -> Credentials {
        let status = self.status(pid).unwrap_or_default();
        let first_number = |key| status_field(&status, key)?.split_whitespace().next()?.parse().ok();
        Credentials { uid: first_number("Uid"), parent: first_number("PPid") }
    }

    /// Gives a capture the real user of a process.
    pub(crate) fn keep_uid(&self, pid: u32, uid: Option<u32>) {
        if let Some(uid) = uid {
            self.keep(file(pid, "status"), format!("Uid:\t{uid}\n"));
        }
    }

    pub(crate) fn arguments(&self, pid: u32) -> Vec<String> {
        self.strings(pid, "cmdline")
    }

    /// The wanted variables that a process was started with. Only its owner and root may read them.
    pub(crate) fn variables(&self, pid: u32, is_wanted: impl Fn(&str) -> bool) -> BTreeMap<String, String> {
        let mut variables = BTreeMap::new();
        for assignment in self.strings(pid, "environ") {
            if let Some((name, value)) = assignment.split_once('=')
                && is_wanted(name)
            {
                variables.entry(name.to_owned()).or_insert_with(|| value.to_owned());
            }
        }
        variables
    }

    /// The names of all the variables that a process was started with, in their order.
    pub(crate) fn variable_names(&self, pid: u32) -> Vec<String> {
        self.strings(pid, "environ").iter().filter_map(|text| Some(text.split_once('=')?.0.to_owned())).collect()
    }

    fn strings(&self, pid: u32, name: &str) -> Vec<String> {
        let bytes = self.read_bytes(file(pid, name)).ok().flatten().unwrap_or_default();
        bytes.split(|&byte| byte == 0).map(|string| String::from_utf8_lossy(string).into_owned()).collect()
    }

    /// The login names of those of `uids` that are known within `timeout`.
    pub(crate) fn user_names(&self, uids: &BTreeSet<u32>, timeout: Duration) -> BTreeMap<u32, String> {
        let keys: Vec<String> = uids.iter().map(u32::to_string).collect();
        let mut names = BTreeMap::new();
        for Account { name, uid, .. } in self.accounts(&keys, timeout) {
            self.keep_line("/etc/passwd", &format!("{name}:x:{uid}"));
            names.insert(uid, name);
        }
        names
    }

    pub(crate) fn home_of(&self, uid: u32, timeout: Duration) -> Option<String> {
        self.accounts(&[uid.to_string()], timeout).pop()?.home
    }

    /// The accounts with these names or uids. On this machine they may come from a directory service.
    fn accounts(&self, keys: &[String], timeout: Duration) -> Vec<Account> {
        if keys.is_empty() {
            return Vec::new();
        }
        let passwd = self.read("/etc/passwd").ok().flatten().unwrap_or_default();
        let listed: Vec<Account> = passwd.lines().filter_map(Account::parse).collect();
        let (mut accounts, mut unlisted) = (Vec::new(), Vec::new());
        for key in keys {
            let uid = key.parse::<u32>().ok();
            match listed.iter().find(|account| uid.map_or(account.name == *key, |uid| account.uid == uid)) {
                Some(account) => accounts.push(account.clone()),
                None => unlisted.push(key.clone()),
            }
        }
        if self.is_local() {
            DIRECTORY.fetch(&unlisted, timeout);
            accounts.extend(unlisted.iter().filter_map(|key| DIRECTORY.cached(key)));
        }
        accounts
    }
}

/// The uid of a user of this machine, whatever root is being read. `None` also if the directory service is silent.
pub(crate) fn uid_of(name: &str) -> Option<u32> {
    Some(Host::open("/").ok()?.accounts(&[name.to_owned()], FULL_WAIT).pop()?.uid)
}

impl Hierarchy {
    /// The user who could make this cgroup, by owning its parent: root, or the one to whom that subtree is delegated.
    pub(crate) fn maker(&self, cgroup: &CgroupPath) -> Option<u32> {
        if self.host().is_live() {
            let parent = self.open(&cgroup.parent()?).ok()??;
            return Some(parent.metadata().ok()?.uid()).filter(|&uid| uid != OVERFLOW_UID);
        }
        // A copy's folders belong to whoever made the copy, but systemd names the subtree that it gives to a user.
        let path = cgroup.text();
        let delegate = path.split('/').find_map(|name| name.strip_prefix("user@")?.strip_suffix(".service"));
        delegate.map_or(Some(0), |uid| uid.parse().ok())
    }
}
