//! A systemd service: by its processes while it runs, and otherwise by its unit. A service that did not get its pages
//! has usually stopped.

use std::collections::HashMap;
use std::process::{Command, Stdio};

use super::program::{Identity, Program, representative};
use crate::error::{Error, ErrorKind, Result, listing};
use crate::host::cgroup::CgroupPath;
use crate::host::directory::first_line_of;
use crate::host::{Host, cpus};

const PROPERTIES: &str = "LoadState,User,Group,SupplementaryGroups,DynamicUser,PrivateUsers,AmbientCapabilities,\
                          CapabilityBoundingSet,Slice,AllowedMemoryNodes,NUMAPolicy,NUMAMask,LimitASSoft";

pub(super) fn program(host: &Host, unit: &str) -> Result<Program> {
    let tree = host.hierarchy("pids")?;
    let mut cgroups = tree.as_ref().map(|tree| tree.subtree(&tree.top)).unwrap_or_default();
    cgroups.retain(|cgroup| cgroup.as_path().ends_with(unit));
    let is_the_systems =
        |cgroup: &CgroupPath| cgroup.text().split('/').rev().skip(1).all(|it| it.is_empty() || it.ends_with(".slice"));
    if cgroups.iter().any(is_the_systems) {
        cgroups.retain(is_the_systems);
    }
    if cgroups.len() > 1 {
        return Err(Error::new(
            ErrorKind::Ambiguous,
            format!("several cgroups are called {unit}: {}", listing(&cgroups)),
        )
        .with_fix("name one of them by its path"));
    }
    let pids = tree.zip(cgroups.first()).and_then(|(tree, cgroup)| host.known(tree.processes(cgroup)));
    // A user's own service cannot be given a group.
    let system_unit = cgroups.iter().all(is_the_systems).then(|| unit.to_owned());
    let program = match (representative(host, pids.unwrap_or_default()), cgroups.pop()) {
        (Some(pid), _) => Program { title: format!("{unit}, by its process {pid}"), ..Program::running(host, pid) },
        _ if host.is_local() => from_unit(host, unit, &show(unit)?)?,
        (None, Some(cgroup)) => Program { title: unit.to_owned(), ..Program::starting_in(host, cgroup) },
        (None, None) => {
            return Err(Error::not_found(format!("the root has no cgroup called {unit}"))
                .with_fix("run this on the host itself, where systemd can be asked"));
        }
    };
    let holder = unit.strip_suffix(".service").map(|name| format!("service:{name}"));
    Ok(Program { unit: system_unit, holder, ..program })
}

fn show(unit: &str) -> Result<String> {
    let mut command = Command::new("systemctl");
    command.args(["show", "--property", PROPERTIES, "--", unit]).stdin(Stdio::null());
    let failed = |why: String| {
        Error::not_found(format!("{unit} is not running, and systemd cannot be asked about it: {why}"))
            .with_fix("name its user instead, as in --for user:postgres")
    };
    let output = command.output().map_err(|error| failed(format!("systemctl: {error}")))?;
    if !output.status.success() {
        return Err(failed(String::from_utf8_lossy(&output.stderr).lines().next().unwrap_or_default().to_owned()));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// `shown` is the output of `systemctl show`.
fn from_unit(host: &Host, unit: &str, shown: &str) -> Result<Program> {
    let properties: HashMap<&str, &str> = shown.lines().filter_map(|line| line.split_once('=')).collect();
    let get = |name: &str| properties.get(name).copied().unwrap_or_default();
    if get("LoadState") != "loaded" {
        return Err(Error::not_found(format!("systemd has no usable unit {unit}: it is {}", get("LoadState")))
            .with_fix("take a name from `systemctl list-units --all --type service`"));
    }
    let mut program = Program {
        title: format!("{unit}, by its unit"),
        identity: identity(&get),
        address_space_limit: get("LimitASSoft").parse().ok(),
        unchecked: vec!["what its start script changes, such as its user, its NUMA policy or its limits".to_owned()],
        ..Program::starting_in(host, slice_path(get("Slice")).child(unit))
    };
    let nodes = |name| cpus::parse_list(&get(name).replace(' ', ","));
    program.bind_to(nodes("AllowedMemoryNodes"));
    program.bind_to(nodes("NUMAMask").filter(|_| get("NUMAPolicy") == "bind"));
    Ok(program)
}

fn identity<'a>(get: &impl Fn(&str) -> &'a str) -> Option<Identity> {
    // Such a user has no id until the service starts.
    if get("DynamicUser") == "yes" {
        return None;
    }
    let mut identity = Identity::of_user(Some(get("User")).filter(|name| !name.is_empty()).unwrap_or("root"))?;
    let group_id = |name: &str| -> Option<u32> {
        name.parse().ok().or_else(|| first_line_of("getent", &["group", "--", name])?.split(':').nth(2)?.parse().ok())
    };
    if !get("Group").is_empty() {
        let primary = std::mem::replace(&mut identity.gid, group_id(get("Group"))?);
        identity.groups.retain(|&group| group != primary);
    }
    identity.groups.extend(get("SupplementaryGroups").split_whitespace().map(group_id).collect::<Option<Vec<u32>>>()?);
    let granted = get(if identity.uid == 0 { "CapabilityBoundingSet" } else { "AmbientCapabilities" });
    let has = |name| matches!(get("PrivateUsers"), "" | "no") && granted.split_whitespace().any(|it| it == name);
    Some(Identity { may_lock_memory: has("cap_ipc_lock"), overrides_permissions: has("cap_dac_override"), ..identity })
}

/// `a-b.slice` lies in `a.slice`.
fn slice_path(slice: &str) -> CgroupPath {
    let Some(name) = slice.strip_suffix(".slice").filter(|name| *name != "-") else { return CgroupPath::root() };
    let ends = name.match_indices('-').map(|(end, _)| end).chain([name.len()]);
    ends.fold(CgroupPath::root(), |parent, end| parent.child(format!("{}.slice", &name[..end])))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::testing;

    #[test]
    fn a_stopped_service_is_bound_by_its_slice_and_its_unit() {
        let (_dir, host) = testing::host(&[
            ("proc/self/mountinfo", "1 0 0:1 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw"),
            ("sys/fs/cgroup/a.slice/cpuset.mems.effective", "0-2"),
        ]);
        let program = |more: &str| {
            from_unit(&host, "db.service", &format!("LoadState=loaded\nDynamicUser=yes\nSlice=a-b.slice\n{more}"))
                .unwrap()
        };
        assert_eq!(program("").cgroup.unwrap().to_string(), "/a.slice/a-b.slice/db.service");
        for (more, nodes) in [
            ("AllowedMemoryNodes=\nNUMAPolicy=preferred\nNUMAMask=1", &[0, 1, 2][..]),
            ("AllowedMemoryNodes=0 2-3", &[0, 2]),
            ("AllowedMemoryNodes=1-2\nNUMAPolicy=bind\nNUMAMask=0-1", &[1]),
        ] {
            assert_eq!(Vec::from_iter(program(more).nodes.unwrap()), nodes, "{more}");
        }
        assert!(from_unit(&host, "db.service", "LoadState=not-found").is_err());
    }
}
