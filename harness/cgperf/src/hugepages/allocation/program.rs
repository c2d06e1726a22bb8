//! The program that would ask: its user and groups, its cgroup, and the NUMA nodes that it is bound to.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};

use super::{Cure, append_command, service, write_command};
use crate::error::{Error, Result};
use crate::host::cgroup::CgroupPath;
use crate::host::directory::first_line_of;
use crate::host::hierarchy::Hierarchy;
use crate::host::process::{self, status_field};
use crate::host::{Host, cpus, users};
use crate::hugepages::account::touched_bytes;
use crate::text::shell_word;
use crate::workload::selection::{self, Selection};
use crate::workload::target::Target;

const CAP_DAC_OVERRIDE: u64 = 1 << 1;
const CAP_IPC_LOCK: u64 = 1 << 14;

/// Whom a prediction is for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Who {
    User(String),
    /// A systemd unit, with its ending.
    Service(String),
    Target(Target),
}

impl std::str::FromStr for Who {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_name = |name: &str| !name.is_empty() && !name.starts_with('-') && !name.contains(['/', '*', '?', '[']);
        match text.split_once(':') {
            Some(("user", name)) if is_name(name) => Ok(Self::User(name.to_owned())),
            Some(("service", name)) if is_name(name) => {
                Ok(Self::Service(format!("{}.service", name.strip_suffix(".service").unwrap_or(name))))
            }
            None if text.ends_with(".service") && is_name(text) => Ok(Self::Service(text.to_owned())),
            None if !text.starts_with('/') => {
                Err("write user:NAME, service:NAME, or a cgroup's path from /".to_owned())
            }
            _ => text.parse().map(Self::Target).map_err(|error: Error| {
                format!(
                    "{}; write user:NAME, service:NAME, job:N, instance://NAME, container:ID or pid:N",
                    error.cause()
                )
            }),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Identity {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    /// CAP_IPC_LOCK, in the host's user namespace.
    pub may_lock_memory: bool,
    /// CAP_DAC_OVERRIDE, in the host's user namespace.
    pub overrides_permissions: bool,
}

impl Identity {
    /// What a user has after logging in.
    pub(super) fn of_user(name: &str) -> Option<Self> {
        let numbers = |option| -> Option<Vec<u32>> {
            first_line_of("id", &[option, "--", name])?.split_whitespace().map(|id| id.parse().ok()).collect()
        };
        // `id -G` gives the primary group first.
        let (uid, groups) = (users::uid_of(name)?, numbers("-G")?);
        Some(Self { uid, gid: *groups.first()?, groups, may_lock_memory: uid == 0, overrides_permissions: uid == 0 })
    }

    fn of_process(host: &Host, pid: u32, status: &str) -> Option<Self> {
        let ids = |key| -> Option<Vec<u32>> {
            status_field(status, key)?.split_whitespace().map(|id| id.parse().ok()).collect()
        };
        let capabilities = u64::from_str_radix(status_field(status, "CapEff")?, 16).ok()?;
        let counts = !is_in_a_user_namespace(host, pid);
        let has = |capability| counts && capabilities & capability != 0;
        // The last id of each line is the one that files and groups go by.
        Some(Self {
            uid: *ids("Uid")?.last()?,
            gid: *ids("Gid")?.last()?,
            groups: ids("Groups")?,
            may_lock_memory: has(CAP_IPC_LOCK),
            overrides_permissions: has(CAP_DAC_OVERRIDE),
        })
    }

    pub(super) fn is_in(&self, group: u32) -> bool {
        self.gid == group || self.groups.contains(&group)
    }

    /// Whether a directory with this mode, owner and group grants it the bits `wanted`.
    pub(super) fn may(&self, wanted: u32, mode: u32, uid: u32, gid: u32) -> bool {
        let shift = match (self.uid == uid, self.is_in(gid)) {
            (true, _) => 6,
            (false, true) => 3,
            (false, false) => 0,
        };
        self.overrides_permissions || (mode >> shift) & wanted == wanted
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Program {
    pub(super) title: String,
    /// A running process that stands for it.
    pub(super) pid: Option<u32>,
    /// Without a process: the cgroup that it would start in, or the nearest above that.
    pub(super) cgroup: Option<CgroupPath>,
    pub(super) identity: Option<Identity>,
    pub(super) user: Option<String>,
    pub(super) unit: Option<String>,
    /// Its name in the account of a pool.
    pub(super) holder: Option<String>,
    /// `None` if it may use any.
    pub(super) nodes: Option<BTreeSet<u32>>,
    pub(super) address_space_limit: Option<u64>,
    pub(super) unchecked: Vec<String>,
}

impl Program {
    /// With nobody named, it is a program that is started as cgperf was.
    pub(crate) fn find(host: &Host, who: Option<&Who>) -> Result<Self> {
        let mut program = match who {
            None if host.is_local() => {
                Self { title: "a program started here".to_owned(), ..Self::running(host, std::process::id()) }
            }
            None => Self {
                title: "a program on that host".to_owned(),
                unchecked: vec!["any cgroup and NUMA binding, which --for brings in".to_owned()],
                ..Self::default()
            },
            Some(Who::User(name)) => Self::of_user(host, name)?,
            Some(Who::Service(unit)) => service::program(host, unit)?,
            Some(Who::Target(target)) => Self::of_target(host, target)?,
        };
        if let Some(uid) = program.identity.as_ref().map(|identity| identity.uid) {
            program.user = host.user_names(&[uid].into(), users::FULL_WAIT).remove(&uid);
            program.title += &format!(", as {}", program.user.clone().unwrap_or_else(|| format!("uid {uid}")));
        }
        Ok(program)
    }

    fn of_user(host: &Host, name: &str) -> Result<Self> {
        if !host.is_local() {
            return Err(Error::unsupported("a user's groups are known only on the host itself")
                .with_fix("run this there, without --root"));
        }
        let identity = Identity::of_user(name).ok_or_else(|| {
            Error::not_found(format!("there is no user {name}")).with_fix("give a name that `id` knows")
        })?;
        let slice = CgroupPath::root().child("user.slice").child(format!("user-{}.slice", identity.uid));
        Ok(Self { title: "a new login".to_owned(), identity: Some(identity), ..Self::starting_in(host, slice) })
    }

    fn of_target(host: &Host, target: &Target) -> Result<Self> {
        let subjects = selection::subjects(host, &Selection::Targets(vec![target.clone()]))?;
        let [subject] = &subjects[..] else {
            return Err(
                Error::usage(format!("{target} stands for {} workloads", subjects.len())).with_fix("name one of them")
            );
        };
        let named = target.to_string().strip_prefix("pid:").and_then(|pid| pid.parse().ok());
        let pids = || subject.members().and_then(|members| host.known(members.pids(host))).unwrap_or_default();
        Ok(match (named.or_else(|| representative(host, pids())), subject.cgroup.clone()) {
            (Some(pid), _) if named.is_some() => Self { title: target.to_string(), ..Self::running(host, pid) },
            (Some(pid), _) => Self {
                title: format!("{target}, by its process {pid}"),
                holder: Some(subject.title()),
                ..Self::running(host, pid)
            },
            (None, Some(cgroup)) => Self { title: target.to_string(), ..Self::starting_in(host, cgroup) },
            (None, None) => {
                return Err(Error::not_found(format!("{target} has no cgroup, and no process that can be seen"))
                    .with_fix("run this on its host, as its user or as root"));
            }
        })
    }

    pub(super) fn running(host: &Host, pid: u32) -> Self {
        let status = host.status(pid).unwrap_or_default();
        let mut program = Self {
            pid: Some(pid),
            identity: Identity::of_process(host, pid, &status),
            nodes: status_field(&status, "Mems_allowed_list").and_then(cpus::parse_list),
            address_space_limit: address_space_limit(host, pid),
            ..Self::default()
        };
        match first_mapping(host, pid) {
            Ok(line) => program.bind_to(line.as_deref().and_then(bound_nodes)),
            Err(_) => program.unchecked.push("its NUMA policy, which only its user and root may read".to_owned()),
        }
        program
    }

    /// A program in `cgroup`, which need not exist yet.
    pub(super) fn starting_in(host: &Host, cgroup: CgroupPath) -> Self {
        let tree = host.hierarchy("cpuset").ok().flatten();
        let nodes = tree.and_then(|tree| {
            let file = if tree.is_v2() { "cpuset.mems.effective" } else { "cpuset.effective_mems" };
            let nodes = |above: CgroupPath| cpus::parse_list(&host.read(tree.dir(&above).ok()?.join(file)).ok()??);
            cgroup.and_ancestors().find_map(nodes).filter(|nodes| !nodes.is_empty())
        });
        Self { cgroup: Some(cgroup), nodes, ..Self::default() }
    }

    /// The kernel ignores a binding that shares no node with the cpuset.
    pub(super) fn bind_to(&mut self, nodes: Option<BTreeSet<u32>>) {
        let allowed = nodes.map(|nodes| self.nodes.as_ref().map_or(nodes.clone(), |cpuset| cpuset & &nodes));
        self.nodes = allowed.filter(|nodes| !nodes.is_empty()).or(self.nodes.take());
    }

    /// Its cgroup in the tree that has `controller`, if there is such a tree. Fails with why that is not known.
    pub(super) fn cgroup_in(
        &self,
        host: &Host,
        controller: &'static str,
    ) -> Result<Option<(Hierarchy, CgroupPath)>, String> {
        let cause = |error: Error| error.cause().to_owned();
        if host.mount_table().map_err(cause)?.mounts.is_empty() {
            return Err("no cgroup tree is mounted here; ask on the host, with --for".to_owned());
        }
        let Some(tree) = host.hierarchy(controller).map_err(cause)? else { return Ok(None) };
        let cgroup = match self.pid {
            Some(pid) => {
                Some(tree.cgroup_of(pid).map_err(cause)?.ok_or(format!("the cgroup of process {pid} is not known"))?)
            }
            None => self.cgroup.clone(),
        };
        Ok(cgroup.map(|cgroup| (tree, cgroup)))
    }

    /// The cure that puts it in a group.
    pub(super) fn join_group(&self, group: &str) -> Cure {
        let (now, note) = match (&self.unit, &self.user) {
            (Some(unit), _) => {
                let directory = format!("/etc/systemd/system/{unit}.d");
                let file = format!("{directory}/group-{group}.conf");
                let commands = [
                    format!("sudo mkdir -p {}", shell_word(&directory)),
                    write_command("[Service]", &file),
                    append_command(format!("SupplementaryGroups={group}"), &file),
                    "sudo systemctl daemon-reload".to_owned(),
                ];
                (commands.to_vec(), "The membership lasts, and holds from the service's next start.".to_owned())
            }
            (None, Some(user)) => {
                let command = format!("sudo usermod -a -G {group} {}", shell_word(user));
                (vec![command], "The membership lasts, and holds from the user's next login.".to_owned())
            }
            (None, None) => (Vec::new(), format!("Start it with the supplementary group {group}.")),
        };
        Cure { now, note: Some(note), ..Cure::default() }
    }
}

/// The process that stands for a workload: the one with most pool pages, or else the newest that is not root's. A
/// runtime's own processes are the oldest, and often root's.
pub(super) fn representative(host: &Host, pids: impl IntoIterator<Item = u32>) -> Option<u32> {
    let rank = |pid: u32| {
        let started = host.process_stat(pid).map(|stat| stat.starttime);
        Some((touched_bytes(host, pid), host.real_user(pid)? != 0, started, pid))
    };
    pids.into_iter().filter_map(rank).max().map(|(.., pid)| pid)
}

/// Its capabilities and ids are then not the host's.
pub(super) fn is_in_a_user_namespace(host: &Host, pid: u32) -> bool {
    let uid_map = host.read(process::file(pid, "uid_map")).ok().flatten();
    uid_map.is_some_and(|map| !map.split_whitespace().eq(["0", "0", "4294967295"]))
}

fn address_space_limit(host: &Host, pid: u32) -> Option<u64> {
    let limits = host.read(process::file(pid, "limits")).ok()??;
    limits.lines().find_map(|line| line.strip_prefix("Max address space"))?.split_whitespace().next()?.parse().ok()
}

/// The first line of `numa_maps`, which shows the process's own policy. The rest would walk all its page tables.
fn first_mapping(host: &Host, pid: u32) -> Result<Option<String>> {
    let Some(file) = host.open_file(&process::file(pid, "numa_maps"), u64::MAX)? else { return Ok(None) };
    let line = BufReader::with_capacity(256, file).split(b'\n').next().and_then(std::io::Result::ok);
    Ok(line.map(|line| String::from_utf8_lossy(&line).into_owned()))
}

/// The nodes of a policy such as `bind:0-1` or `bind=static:1`. The other policies fall back on any node.
fn bound_nodes(numa_maps_line: &str) -> Option<BTreeSet<u32>> {
    let (mode, nodes) = numa_maps_line.split(' ').nth(1)?.split_once(':')?;
    (mode.split('=').next() == Some("bind")).then(|| cpus::parse_list(nodes))?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_bind_policy_binds() {
        let nodes = |policy| bound_nodes(&format!("55d0 {policy} file=/a:b mapped=1")).map(Vec::from_iter);
        assert_eq!([nodes("bind:0-1,3"), nodes("bind=static:1")], [Some(vec![0, 1, 3]), Some(vec![1])]);
        assert_eq!([nodes("default"), nodes("prefer:1"), nodes("interleave:0-1")], [None, None, None]);
    }

    #[test]
    fn the_owners_bits_hold_for_the_owner_even_where_others_have_more() {
        let user = Identity { uid: 7, gid: 7, groups: vec![9], may_lock_memory: false, overrides_permissions: false };
        let may_create = |mode, uid, gid| user.may(0o3, mode, uid, gid);
        assert!(may_create(0o700, 7, 0) && may_create(0o770, 0, 9) && may_create(0o1777, 0, 0));
        assert!(!may_create(0o755, 0, 9) && !may_create(0o577, 7, 7) && !may_create(0o707, 0, 7));
    }
}
