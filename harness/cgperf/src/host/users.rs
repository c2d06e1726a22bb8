//! Who owns a process or a cgroup, and what a process was started with.
//!
//! An owner comes from the kernel. Arguments and environments are the user's own words, and may hold secrets: no capture
//! gets them from here, and a reader keeps the few that a replay needs.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;

use nix::unistd::{Uid, User};

use super::Host;
use super::cgroup::CgroupPath;
use super::hierarchy::Hierarchy;
use super::process::{file, status_field};

/// What a user namespace shows for every user that it does not map.
const OVERFLOW_UID: u32 = 65534;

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

    /// Those of `names` that a process was started with. Only its owner and root may read them.
    pub(crate) fn variables(&self, pid: u32, names: &[&'static str]) -> HashMap<&'static str, String> {
        let mut variables = HashMap::new();
        for assignment in self.strings(pid, "environ") {
            if let Some((name, value)) = assignment.split_once('=')
                && let Some(name) = names.iter().find(|wanted| **wanted == name)
            {
                variables.entry(*name).or_insert_with(|| value.to_owned());
            }
        }
        variables
    }

    fn strings(&self, pid: u32, name: &str) -> Vec<String> {
        let bytes = self.read_bytes(file(pid, name)).ok().flatten().unwrap_or_default();
        bytes.split(|&byte| byte == 0).map(|string| String::from_utf8_lossy(string).into_owned()).collect()
    }

    /// A user's login name, or else the number, as `ps` shows it.
    pub(crate) fn user_name(&self, uid: u32) -> String {
        let Some((name, _)) = self.account(uid) else { return uid.to_string() };
        self.keep_line("/etc/passwd", &format!("{name}:x:{uid}"));
        name
    }

    pub(crate) fn home_of(&self, uid: u32) -> Option<String> {
        self.account(uid)?.1
    }

    /// A user's name and home. On this machine they may come from a directory service, as on most clusters.
    fn account(&self, uid: u32) -> Option<(String, Option<String>)> {
        if self.is_local() {
            let user = User::from_uid(Uid::from_raw(uid)).ok()??;
            return Some((user.name, user.dir.to_str().map(str::to_owned)));
        }
        self.read("/etc/passwd").ok()??.lines().find_map(|line| {
            let fields: Vec<&str> = line.split(':').collect();
            let home = fields.get(5).map(|home| (*home).to_owned());
            (fields.get(2)?.parse() == Ok(uid)).then(|| (fields[0].to_owned(), home))
        })
    }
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
