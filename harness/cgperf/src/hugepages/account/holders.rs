//! Names the holder of some pages: a workload, a service, a process, or a file or segment that no process uses.

use std::cell::OnceCell;
use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::scan::{Backing, Claim, File};
use crate::host::Host;
use crate::host::cgroup::CgroupPath;
use crate::host::hierarchy::Hierarchy;
use crate::host::{process, users};
use crate::hugepages::cgroups::CgroupUsage;
use crate::workload::target::Subject;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub(crate) enum HolderKind {
    Workload,
    Service,
    Process,
    /// Any other cgroup that the hugetlb controller has charged.
    Cgroup,
    File,
    Segment,
    Mount,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Holder {
    pub kind: HolderKind,
    /// A workload's target, `service:NAME`, a program's name, a path, or `segment ID`.
    pub name: String,
    pub user: Option<String>,
}

pub(super) struct Names<'a> {
    host: &'a Host,
    by_cgroup: HashMap<&'a CgroupPath, &'a Subject>,
    without_cgroup: Vec<&'a Subject>,
    /// The processes of the workloads that have no cgroup.
    by_pid: OnceCell<HashMap<u32, &'a Subject>>,
    /// The trees in which workloads and services have their cgroups. On cgroup v2 they are one.
    trees: Vec<Hierarchy>,
    processes: HashMap<u32, Holder>,
    users: HashMap<u32, String>,
}

impl<'a> Names<'a> {
    pub(super) fn new(host: &'a Host, usages: &'a [CgroupUsage]) -> Self {
        let workloads = usages.iter().map(|usage| &usage.subject).filter(|subject| subject.workload.is_some());
        let mut trees: Vec<Hierarchy> =
            ["perf_event", "hugetlb", "pids"].into_iter().filter_map(|name| host.hierarchy(name).ok()?).collect();
        trees.dedup_by(|a, b| a.mount == b.mount);
        Self {
            host,
            by_cgroup: workloads.clone().filter_map(|subject| Some((subject.cgroup.as_ref()?, subject))).collect(),
            without_cgroup: workloads.filter(|subject| subject.cgroup.is_none()).collect(),
            by_pid: OnceCell::new(),
            trees,
            processes: HashMap::new(),
            users: HashMap::new(),
        }
    }

    pub(super) fn of_claim(&mut self, claim: &Claim) -> Holder {
        let (kind, uid) = match (claim.pid, &claim.backing) {
            (Some(pid), _) => return self.of_process(pid),
            (None, Backing::Segment { uid, .. }) => (HolderKind::Segment, *uid),
            (None, Backing::File(file)) => (HolderKind::File, Some(file.inode.uid)),
            (None, _) => (HolderKind::Mount, None),
        };
        Holder { kind, name: String::new(), user: uid.map(|uid| self.user(uid)) }
    }

    pub(super) fn of_cgroup(&self, cgroup: &CgroupPath) -> Holder {
        let other = || Holder { kind: HolderKind::Cgroup, name: cgroup.to_string(), user: None };
        self.workload_at(cgroup).map(of_workload).or_else(|| of_service(cgroup)).unwrap_or_else(other)
    }

    fn of_process(&mut self, pid: u32) -> Holder {
        if let Some(holder) = self.processes.get(&pid) {
            return holder.clone();
        }
        let cgroups: Vec<CgroupPath> = self.trees.iter().filter_map(|tree| tree.cgroup_of(pid).ok()?).collect();
        let workload = self.workload_with(pid).or_else(|| cgroups.iter().find_map(|cgroup| self.workload_at(cgroup)));
        let holder = workload.map(of_workload).or_else(|| cgroups.iter().find_map(of_service)).unwrap_or_else(|| {
            let name = self.host.read(process::file(pid, "comm")).ok().flatten().unwrap_or_default();
            Holder { kind: HolderKind::Process, name, user: None }
        });
        let holder = Holder { user: holder.user.or_else(|| Some(self.user(self.host.real_user(pid)?))), ..holder };
        self.processes.insert(pid, holder.clone());
        holder
    }

    /// The innermost workload whose cgroup holds `cgroup`.
    fn workload_at(&self, cgroup: &CgroupPath) -> Option<&'a Subject> {
        cgroup.and_ancestors().find_map(|above| self.by_cgroup.get(&above).copied())
    }

    fn workload_with(&self, pid: u32) -> Option<&'a Subject> {
        let members = |&subject: &&'a Subject| {
            let pids = subject.members().and_then(|members| members.pids(self.host).ok()?);
            pids.into_iter().flatten().map(move |pid| (pid, subject))
        };
        self.by_pid.get_or_init(|| self.without_cgroup.iter().flat_map(members).collect()).get(&pid).copied()
    }

    fn user(&mut self, uid: u32) -> String {
        self.users
            .entry(uid)
            .or_insert_with(|| {
                let mut names = self.host.user_names(&[uid].into(), users::BRIEF_WAIT);
                names.remove(&uid).unwrap_or_else(|| uid.to_string())
            })
            .clone()
    }
}

fn of_workload(subject: &Subject) -> Holder {
    let user = subject.workload.as_ref().and_then(|workload| workload.user.clone());
    Holder { kind: HolderKind::Workload, name: subject.title(), user }
}

/// The innermost systemd service around a cgroup. A user's manager holds all that user's programs, and is none.
fn of_service(cgroup: &CgroupPath) -> Option<Holder> {
    let path = cgroup.text();
    let unit = path.rsplit('/').find_map(|name| name.strip_suffix(".service")).filter(|it| !it.starts_with("user@"))?;
    Some(Holder { kind: HolderKind::Service, name: format!("service:{unit}"), user: None })
}

impl Backing {
    /// Its name, and what that shares with the names of the files that share its row. DPDK has a numbered file for
    /// each page.
    pub(super) fn name_and_stem(&self) -> (String, String) {
        let name = match self {
            Self::Anonymous => "anonymous memory".to_owned(),
            Self::Segment { id, .. } => format!("segment {id}"),
            Self::Mount(point) => format!("min_size of {}", point.display()),
            Self::Nameless(path) | Self::File(File { path, .. }) => {
                let name = path.display().to_string();
                let stem = name.trim_end_matches(" (deleted)").trim_end_matches(|c: char| c.is_ascii_digit());
                return (name.clone(), stem.to_owned());
            }
        };
        (name.clone(), name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_service_is_the_innermost_and_never_a_users_manager() {
        let name = |path| of_service(&CgroupPath::from_text(path).unwrap()).map(|holder| holder.name);
        assert_eq!(name("/system.slice/a.slice/db@1.service/main").as_deref(), Some("service:db@1"));
        assert_eq!(name("/user.slice/user@7.service/app.slice/web.service").as_deref(), Some("service:web"));
        assert_eq!(name("/user.slice/user@7.service/app.slice/shell.scope"), None);
    }
}
