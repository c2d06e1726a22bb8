//! Containers outside Kubernetes, whose cgroups give only their ids.
//!
//! Podman passes the name to `conmon`, the monitor of each container, and any user can read its arguments. Docker has it
//! only in a file beside the container's environment, which the daemon's owner alone can read.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::Runtime;
use crate::host::Host;
use crate::host::hierarchy::Hierarchy;
use crate::host::process::{self, option};
use crate::host::users::BRIEF_WAIT;
use crate::workload::shapes::{CgroupName, is_container_id, whole_id_in};
use crate::workload::{Kind, Workload, job};

const DOCKER_DATA: &str = "/var/lib/docker";
const SNAP_DOCKER_DATA: &str = "/var/snap/docker/common/var-lib-docker";
/// The commands with which a client of Docker or Podman has a container do its work.
const CLIENT_COMMANDS: [&str; 4] = ["run", "start", "exec", "compose"];

pub(super) struct Containers;

impl Runtime for Containers {
    fn has(&self, kind: Kind) -> bool {
        kind.is_lone_container()
    }

    fn identify(&self, &CgroupName { parent, stem, .. }: &CgroupName<'_>) -> Option<Workload> {
        let known = match stem.strip_prefix("libpod-") {
            Some(id) => Some((Kind::Podman, id.strip_prefix("payload-").unwrap_or(id))),
            None if parent == "docker" => Some((Kind::Docker, stem)),
            None => stem.strip_prefix("docker-").map(|id| (Kind::Docker, id)),
        };
        // Any runtime, under any parent. Podman names a pod's cgroup with an id too, and that is no container.
        let other = || Some((Kind::Container, whole_id_in(stem).filter(|_| parent != "libpod_parent")?));
        known.filter(|(_, id)| is_container_id(id)).or_else(other).map(|(kind, id)| Workload::new(kind, id))
    }

    fn describe(&self, host: &Host, tree: Option<&Hierarchy>, containers: &mut [&mut Workload]) {
        let mut names = ContainerNames::default();
        for container in containers {
            container.uid = container.maker(tree);
            container.origin = names.name(host, container).and_then(|monitor| job::that_started(host, monitor));
        }
    }

    fn target(&self, container: &Workload) -> String {
        format!("container:{:.12}", container.id)
    }

    fn clients(&self, host: &Host, kind: Kind) -> Vec<u32> {
        if kind == Kind::Container {
            return Vec::new();
        }
        let waits =
            |&pid: &u32| host.arguments(pid).iter().any(|argument| CLIENT_COMMANDS.contains(&argument.as_str()));
        host.processes_running(kind.as_str()).filter(waits).collect()
    }
}

/// A running `conmon`.
struct Conmon {
    pid: u32,
    uid: Option<u32>,
    name: String,
}

/// Finds containers' names. Each runtime's files are read once, when its first container is met.
#[derive(Default)]
struct ContainerNames {
    /// By the container's id. Each `podman exec` adds one.
    conmons: OnceCell<HashMap<String, Vec<Conmon>>>,
    /// The directories that hold Docker's data, by the daemon's user.
    docker_data: HashMap<u32, Vec<PathBuf>>,
}

impl ContainerNames {
    /// Names a container whose owner has been filled in. Returns its monitor, if that is known.
    fn name(&mut self, host: &Host, container: &mut Workload) -> Option<u32> {
        if container.kind != Kind::Podman {
            container.name = self.docker_name(host, &container.id, container.uid.unwrap_or(0));
            return None;
        }
        let conmons = self.conmons.get_or_init(|| conmons(host)).get(&container.id)?;
        // Anyone can run a program of that name, so only the owner's may name the container.
        let conmon = conmons.iter().find(|conmon| conmon.uid.zip(container.uid).is_none_or(|(a, b)| a == b))?;
        host.keep(process::file(conmon.pid, "cmdline"), format!("conmon\0-c\0{}\0-n\0{}\0", container.id, conmon.name));
        host.keep_process(conmon.pid, None);
        container.name = Some(conmon.name.clone());
        Some(conmon.pid)
    }

    fn docker_name(&mut self, host: &Host, id: &str, uid: u32) -> Option<String> {
        #[derive(Deserialize)]
        struct Config {
            #[serde(rename = "Name")]
            name: String,
        }
        let config_in = |data: &Path| data.join("containers").join(id).join("config.v2.json");
        let directories = self.docker_data.entry(uid).or_insert_with(|| docker_data_directories(host, uid));
        let Config { name } = directories.iter().find_map(|data| read_json(host, &config_in(data)))?;
        // A replay has no daemon to say where its data is, so the name goes to the usual place.
        host.keep(config_in(DOCKER_DATA.as_ref()), format!("{}\n", json!({"Name": name})));
        Some(name.trim_start_matches('/').to_owned())
    }
}

fn conmons(host: &Host) -> HashMap<String, Vec<Conmon>> {
    let mut by_id: HashMap<_, Vec<_>> = HashMap::new();
    for pid in host.processes_running("conmon") {
        let arguments = host.arguments(pid);
        if let (Some(id), Some(name)) = (option(&arguments, &["-c", "--cid"]), option(&arguments, &["-n", "--name"])) {
            by_id.entry(id).or_default().push(Conmon { pid, uid: host.credentials(pid).uid, name });
        }
    }
    by_id
}

/// Where the daemon of this user may keep its data: by its arguments, by its settings, or by default.
fn docker_data_directories(host: &Host, uid: u32) -> Vec<PathBuf> {
    #[derive(Deserialize)]
    struct Settings {
        #[serde(rename = "data-root")]
        data_root: PathBuf,
    }
    let (mut directories, mut settings) = (Vec::new(), Vec::new());
    for pid in host.processes_running("dockerd").filter(|&pid| host.credentials(pid).uid == Some(uid)) {
        let arguments = host.arguments(pid);
        directories.extend(option(&arguments, &["--data-root"]).map(PathBuf::from));
        settings.extend(option(&arguments, &["--config-file"]).map(PathBuf::from));
    }
    let mut defaults = vec![DOCKER_DATA.into(), SNAP_DOCKER_DATA.into()];
    if uid == 0 {
        settings.push("/etc/docker/daemon.json".into());
    } else if let Some(home) = host.home_of(uid, BRIEF_WAIT).map(PathBuf::from) {
        settings.push(home.join(".config/docker/daemon.json"));
        defaults.insert(0, home.join(".local/share/docker"));
    }
    directories.extend(settings.iter().filter_map(|file| Some(read_json::<Settings>(host, file)?.data_root)));
    directories.extend(defaults);
    directories
}

/// A failure is not reported: most users may not read these files, and a parser's message could quote a secret.
fn read_json<T: DeserializeOwned>(host: &Host, path: &Path) -> Option<T> {
    serde_json::from_slice(&host.unjournaled().read_bytes(path).ok()??).ok()
}
