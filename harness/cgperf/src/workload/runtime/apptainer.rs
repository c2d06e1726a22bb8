//! Apptainer and SingularityCE instances: monitor, then instance file, then PID, then cgroup.
//!
//! The search starts from running monitors, so stale files and those of other hosts never count, and none is touched.

use std::cell::LazyCell;
use std::collections::{BTreeSet, HashSet};
use std::env;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use super::Runtime;
use crate::error::{Error, ErrorKind, Result};
use crate::host::Host;
use crate::host::cgroup::CgroupPath;
use crate::host::hierarchy::Hierarchy;
use crate::note::Code;
use crate::workload::members::Members;
use crate::workload::shapes::{CgroupName, is_number};
use crate::workload::{Kind, Workload, identify, job};

/// An instance file is mostly the environment of one shell. Parsed, a user's file could take 80 times its size.
const LARGEST_FILE: u64 = 1 << 20;

/// The titles of an instance's first process.
const INITS: [&str; 2] = ["appinit", "sinit"];

const KINDS: [Kind; 2] = [Kind::Apptainer, Kind::Singularity];

pub(super) struct Apptainer;

impl Runtime for Apptainer {
    fn has(&self, kind: Kind) -> bool {
        KINDS.contains(&kind)
    }

    fn identify(&self, &CgroupName { parent, stem, .. }: &CgroupName<'_>) -> Option<Workload> {
        KINDS.into_iter().find_map(|kind| {
            let pid =
                if parent == kind.as_str() { stem } else { stem.strip_prefix(kind.as_str())?.strip_prefix('-')? };
            is_number(pid).then(|| Workload::new(kind, pid))
        })
    }

    /// These are the containers that are no instances.
    fn describe(&self, host: &Host, tree: Option<&Hierarchy>, containers: &mut [&mut Workload]) {
        for container in containers {
            container.uid = container.maker(tree);
            container.origin = monitor_of(host, &container.id).and_then(|monitor| job::around(host, monitor));
        }
    }

    fn target(&self, container: &Workload) -> String {
        match (&container.name, &container.cgroup) {
            (Some(name), _) => format!("instance://{name}"),
            (None, Some(cgroup)) => cgroup.to_string(),
            (None, None) => format!("pid:{}", container.id),
        }
    }

    fn scan(&self, host: &Host, tree: Option<&Hierarchy>) -> Vec<Workload> {
        let workload = |Instance { title, monitor, uid, pid, cgroup, .. }| Workload {
            name: Some(title.name),
            user: Some(title.user),
            uid,
            // The monitor stays where the instance was started, also if the instance gets a cgroup elsewhere.
            origin: job::around(host, monitor),
            members: cgroup.is_none().then_some(Members::Instance { init: pid, monitor }),
            cgroup,
            ..Workload::new(title.kind, pid.to_string())
        };
        find(host, tree).into_iter().map(workload).collect()
    }

    /// These serve a container's image, such as `squashfuse_ll` and `fuse-overlayfs`. The monitor starts them beside
    /// the container's first process, and does not move them into its cgroup.
    fn helpers(&self, host: &Host, container: &Workload) -> Vec<u32> {
        let Some((monitor, init)) = monitor_of(host, &container.id).zip(container.id.parse().ok()) else {
            return Vec::new();
        };
        Vec::from_iter(host.descendants(monitor, &BTreeSet::from([init])))
    }
}

/// The process that watches over an instance from outside it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Title {
    pub kind: Kind,
    pub user: String,
    pub name: String,
}

#[derive(Debug)]
struct Instance {
    pub title: Title,
    pub monitor: u32,
    /// The monitor's real user. The title's is only a claim.
    pub uid: Option<u32>,
    /// The container's init.
    pub pid: u32,
    /// The cgroup that it has to itself.
    pub cgroup: Option<CgroupPath>,
    /// Its instance file, without `config`, which holds the environment of the shell that started it.
    pub file: Option<Map<String, Value>>,
}

impl Title {
    /// Parses `Apptainer instance: USER [NAME]`.
    pub(crate) fn parse(title: &str) -> Option<Self> {
        let (program, rest) = title.split_once(" instance: ")?;
        let kind = KINDS.into_iter().find(|&kind| program == program_name(kind))?;
        let (user, name) = rest.strip_suffix(']')?.split_once(" [")?;
        // Anyone can take a title, and both parts become directory names.
        let is_name = |text: &str| !["", ".", ".."].contains(&text) && !text.contains('/');
        (is_name(user) && is_name(name)).then(|| Self { kind, user: user.to_owned(), name: name.to_owned() })
    }

    pub(crate) fn text(&self) -> String {
        format!("{} instance: {} [{}]", program_name(self.kind), self.user, self.name)
    }

    /// The configuration directory in a home that needs no `passwd` to find.
    fn usual_config_dir(&self) -> PathBuf {
        self.config_dir_in(&if self.user == "root" { "/root".into() } else { Path::new("/home").join(&self.user) })
    }

    fn config_dir_in(&self, home: &Path) -> PathBuf {
        home.join(format!(".{}", self.kind.as_str()))
    }

    fn hosts_dir(&self, config_dir: &Path) -> PathBuf {
        config_dir.join("instances").join(if self.kind == Kind::Apptainer { "app" } else { "sing" })
    }

    fn file_in(&self, config_dir: &Path, hostname: &str) -> PathBuf {
        self.hosts_dir(config_dir).join(hostname).join(&self.user).join(&self.name).join(format!("{}.json", self.name))
    }

    fn config_dirs(&self, host: &Host) -> Vec<PathBuf> {
        let passwd = host.read("/etc/passwd").ok().flatten().unwrap_or_default();
        let listed =
            passwd.lines().find_map(|line| line.strip_prefix(&self.user)?.strip_prefix(':')?.split(':').nth(4));
        let homes = [listed.map(PathBuf::from), env::var_os("HOME").map(PathBuf::from)];
        let custom =
            ["APPTAINER_CONFIGDIR", "SINGULARITY_CONFIGDIR"].into_iter().filter_map(env::var_os).map(PathBuf::from);
        custom
            .chain(homes.iter().flatten().map(|home| self.config_dir_in(home)))
            .chain([self.usual_config_dir()])
            .collect()
    }
}

fn program_name(kind: Kind) -> &'static str {
    if kind == Kind::Apptainer { "Apptainer" } else { "Singularity" }
}

fn find(host: &Host, hierarchy: Option<&Hierarchy>) -> Vec<Instance> {
    let parents = LazyCell::new(|| host.parents());
    let instance = |monitor: u32| {
        let title = Title::parse(&host.title(monitor)?)?;
        let file = instance_file(host, &title, monitor);
        let pid = match &file {
            Some(file) => id_in(file, "pid").filter(|pid| host.exists(format!("/proc/{pid}")))?,
            // The file is in a directory that we cannot guess or read. The monitor's other children serve the image.
            None => {
                let children = parents.iter().filter(|(_, parent)| **parent == monitor).map(|(child, _)| *child);
                children.min_by_key(|&child| !host.title(child).is_some_and(|title| INITS.contains(&title.as_str())))?
            }
        };
        let claimed = file.as_ref().and_then(|file| file.get("cgroup")?.as_bool());
        let cgroup = hierarchy.and_then(|tree| own_cgroup(tree, pid, monitor, claimed));
        Some(Instance { title, monitor, uid: host.credentials(monitor).uid, pid, cgroup, file })
    };
    let mut instances: Vec<_> = host.pids().into_iter().filter_map(instance).collect();
    instances.sort_by(|a, b| (&a.title.name, a.pid).cmp(&(&b.title.name, b.pid)));
    if host.is_journaled() {
        keep_for_replay(host, &instances);
    }
    instances
}

/// Gives a capture each instance's two processes and its file. A replay has neither the host's `passwd` nor its
/// environment, so the file goes where it is found without them.
fn keep_for_replay(host: &Host, instances: &[Instance]) {
    let hostname = host.hostname().unwrap_or_else(|| "localhost".to_owned());
    let mut taken = HashSet::new();
    for Instance { title, monitor, uid, pid, cgroup, file } in instances {
        let path = title.file_in(&title.usual_config_dir(), &hostname);
        if !taken.insert(path.clone()) {
            let why = "has a namesake from another configuration directory, and will be missing from replays";
            host.warn(Code::InstanceNotSaved, format_args!("{} {why}", title.text()));
            continue;
        }
        host.keep_process(*monitor, Some(&title.text()));
        host.keep_uid(*monitor, *uid);
        host.keep_process(*pid, None);
        let file = match file {
            Some(file) => Value::from(file.clone()),
            None => {
                json!({"pid": pid, "ppid": monitor, "name": title.name, "user": title.user, "cgroup": cgroup.is_some()})
            }
        };
        host.keep(path, format!("{file}\n"));
    }
}

/// The init's cgroup, if Apptainer made it for this instance: the monitor always stays outside such a one.
fn own_cgroup(hierarchy: &Hierarchy, pid: u32, monitor: u32, claimed: Option<bool>) -> Option<CgroupPath> {
    let cgroup = hierarchy.host().tolerate(hierarchy.cgroup_of(pid))??;
    let made_for_it = claimed
        .unwrap_or_else(|| identify(&cgroup).is_some_and(|owner| owner.is_instance() && owner.id == pid.to_string()));
    let shared = cgroup.is_root() || matches!(hierarchy.cgroup_of(monitor), Ok(Some(outer)) if cgroup.contains(&outer));
    (made_for_it && !shared).then_some(cgroup)
}

fn instance_file(host: &Host, title: &Title, monitor: u32) -> Option<Map<String, Value>> {
    let hostname = host.hostname();
    title.config_dirs(host).iter().find_map(|config_dir| {
        let hostnames = match &hostname {
            Some(hostname) => vec![hostname.clone()],
            None => host.names(title.hosts_dir(config_dir)).unwrap_or_default(),
        };
        hostnames.iter().find_map(|hostname| match read_file(host, &title.file_in(config_dir, hostname)) {
            Err(error) if error.kind() == ErrorKind::Denied => None,
            read => host.tolerate(read)?.filter(|file| id_in(file, "ppid") == Some(monitor)),
        })
    })
}

fn read_file(host: &Host, path: &Path) -> Result<Option<Map<String, Value>>> {
    let Some(text) = host.open_file(path, LARGEST_FILE)?.map(|_| host.read(path)).transpose()?.flatten() else {
        return Ok(None);
    };
    // The message quotes nothing of the file, since any part of it might be `config`.
    let malformed = || {
        let cause =
            format!("{}: expected an instance file, a JSON object with pid and ppid", host.shown(path).display());
        Error::new(ErrorKind::Malformed, cause)
    };
    let mut file: Map<String, Value> = serde_json::from_str(&text).map_err(|_| malformed())?;
    file.retain(|key, _| !key.eq_ignore_ascii_case("config"));
    id_in(&file, "pid").and(id_in(&file, "ppid")).ok_or_else(malformed)?;
    Ok(Some(file))
}

fn id_in(file: &Map<String, Value>, key: &str) -> Option<u32> {
    file.get(key)?.as_u64()?.try_into().ok()
}

/// The process that watches over a container, be it an instance or not. `id` is the container's first process.
fn monitor_of(host: &Host, id: &str) -> Option<u32> {
    let parent = host.credentials(id.parse().ok()?).parent?;
    let title = host.title(parent)?;
    KINDS.iter().any(|&kind| title.starts_with(program_name(kind))).then_some(parent)
}

/// Why an instance has no cgroup, as far as the host shows.
pub(crate) fn why_no_cgroup(host: &Host, workload: &Workload) -> &'static str {
    let only_v2 = host.mount_table().is_ok_and(|table| table.mounts.iter().all(|mount| mount.v1_options.is_none()));
    if workload.user.as_deref() == Some("root") {
        "root gets one under systemd, or with `systemd cgroups = no` in apptainer.conf"
    } else if only_v2 {
        "a user gets one only under systemd, with a session bus (DBUS_SESSION_BUS_ADDRESS) and without --fakeroot"
    } else {
        "a user gets one only on a host with cgroup v2 alone, and this one mounts v1"
    }
}
