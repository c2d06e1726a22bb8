//! What a cgroup's path says about its owner. Only the last name decides, so nested runtimes give the innermost.

use super::Kind;
use crate::host::cgroup::CgroupPath;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Shape {
    Pod {
        uid: String,
    },
    PodContainer {
        uid: String,
        id: String,
        runtime: Option<&'static str>,
    },
    Container {
        kind: Kind,
        id: String,
    },
    /// `id` is a job number or a SLUID.
    Job {
        id: String,
    },
    /// Made by Apptainer or SingularityCE, for an instance or not.
    Instance {
        kind: Kind,
        pid: String,
    },
}

/// The prefixes that runtimes give a pod's containers, with the scheme of their ids.
const POD_RUNTIMES: [(&str, &str); 4] =
    [("cri-containerd", "containerd"), ("crio", "cri-o"), ("docker", "docker"), ("pouch", "pouch")];

pub(crate) fn classify(cgroup: &CgroupPath) -> Option<Shape> {
    let path = cgroup.text();
    let (above, name) = path.rsplit_once('/')?;
    let parent = above.rsplit('/').next()?;
    let stem = name.strip_suffix(".scope").unwrap_or(name);
    let in_kubernetes = path.contains("kubepods");
    in_kubernetes
        .then(|| kubernetes(parent, stem))
        .flatten()
        .or_else(|| container(parent, stem))
        .or_else(|| instance(parent, stem))
        .or_else(|| above.contains("slurm").then(|| job(parent, stem)).flatten())
        .or_else(|| other_container(parent, stem))
}

fn kubernetes(parent: &str, stem: &str) -> Option<Shape> {
    // A cgroupfs runtime under a systemd kubelet takes `SLICE:PREFIX:ID` for a plain name.
    let (pod, container) = stem.split_once(':').unwrap_or((parent, stem));
    if let Some(uid) = pod_uid(pod) {
        let known = POD_RUNTIMES
            .iter()
            .find_map(|(prefix, scheme)| Some((container.strip_prefix(prefix)?.strip_prefix(['-', ':'])?, *scheme)));
        let unlisted = || (whole_id_in(container).unwrap_or(container), None);
        let (id, runtime) =
            known.filter(|(id, _)| is_container_id(id)).map_or_else(unlisted, |(id, scheme)| (id, Some(scheme)));
        return is_container_id(id).then(|| Shape::PodContainer { uid, id: id.to_owned(), runtime });
    }
    pod_uid(stem).map(|uid| Shape::Pod { uid })
}

fn pod_uid(name: &str) -> Option<String> {
    let uid = match name.strip_suffix(".slice") {
        Some(slice) => slice.rsplit_once("-pod")?.1,
        None => name.strip_prefix("pod")?,
    };
    let valid = uid.len() >= 8 && uid.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-' || byte == b'_');
    valid.then(|| uid.replace('_', "-"))
}

fn container(parent: &str, stem: &str) -> Option<Shape> {
    let (kind, id) = if let Some(id) = stem.strip_prefix("libpod-") {
        (Kind::Podman, id.strip_prefix("payload-").unwrap_or(id))
    } else {
        (Kind::Docker, if parent == "docker" { stem } else { stem.strip_prefix("docker-")? })
    };
    is_container_id(id).then(|| Shape::Container { kind, id: id.to_owned() })
}

/// Any runtime, under any parent. Podman names a pod's cgroup with an id too, and that is no container.
fn other_container(parent: &str, stem: &str) -> Option<Shape> {
    let id = whole_id_in(stem).filter(|_| parent != "libpod_parent")?;
    Some(Shape::Container { kind: Kind::Container, id: id.to_owned() })
}

/// The id of 64 digits that ends a name, alone or after any prefix but that of a container's monitor.
fn whole_id_in(name: &str) -> Option<&str> {
    let id = name.rsplit(['-', '_', ':']).next()?;
    (id.len() == 64 && is_container_id(id) && !name.contains("conmon")).then_some(id)
}

fn instance(parent: &str, stem: &str) -> Option<Shape> {
    [Kind::Apptainer, Kind::Singularity].into_iter().find_map(|kind| {
        let pid = if parent == kind.as_str() { stem } else { stem.strip_prefix(kind.as_str())?.strip_prefix('-')? };
        is_number(pid).then(|| Shape::Instance { kind, pid: pid.to_owned() })
    })
}

fn job(parent: &str, stem: &str) -> Option<Shape> {
    let id = match stem.strip_prefix("job_") {
        Some(number) => is_number(number).then_some(number)?,
        None => (parent.ends_with("slurmstepd.scope") && is_sluid(stem)).then_some(stem)?,
    };
    Some(Shape::Job { id: id.to_owned() })
}

/// Whether it is a service in `system.slice`, with only slices between.
pub(crate) fn is_system_service(cgroup: &CgroupPath) -> bool {
    let path = cgroup.text();
    let Some((slices, name)) = path.rsplit_once('/') else { return false };
    let mut slices = slices.split('/').skip(1);
    name.ends_with(".service") && slices.next() == Some("system.slice") && slices.all(|slice| slice.ends_with(".slice"))
}

fn is_container_id(text: &str) -> bool {
    text.len() >= 12 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

pub(crate) fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Slurm's unique job name: `s` and 13 characters of Crockford's base 32.
pub(crate) fn is_sluid(text: &str) -> bool {
    let is_digit = |byte: u8| byte.is_ascii_digit() || (byte.is_ascii_uppercase() && !b"ILOU".contains(&byte));
    text.strip_prefix('s').is_some_and(|digits| digits.len() == 13 && digits.bytes().all(is_digit))
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";
    const UID: &str = "2fc932ce-fdcc-454b-97bd-aadfdeb4c340";

    fn shape(template: &str) -> Option<Shape> {
        let path = template.replace("{id}", ID).replace("{uid}", UID).replace("{u_}", &UID.replace('-', "_"));
        classify(&CgroupPath::new(path).unwrap())
    }

    #[test]
    fn pods_under_both_drivers() {
        for path in [
            "/kubepods.slice/kubepods-pod{u_}.slice",
            "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{u_}.slice",
            "/kubepods/besteffort/pod{uid}",
            "/kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-pod{u_}.slice",
        ] {
            assert_eq!(shape(path), Some(Shape::Pod { uid: UID.into() }), "{path}");
        }
        assert_eq!(shape(&format!("/kubepods/pod{:.32}", ID)), Some(Shape::Pod { uid: ID[..32].into() }));
    }

    #[test]
    fn pod_containers_under_every_runtime() {
        for (path, runtime) in [
            ("/kubepods.slice/kubepods-pod{u_}.slice/cri-containerd-{id}.scope", Some("containerd")),
            ("/kubepods.slice/kubepods-pod{u_}.slice/crio-{id}", Some("cri-o")),
            ("/kubepods.slice/kubepods-pod{u_}.slice/docker-{id}.scope", Some("docker")),
            ("/kubepods/pod{uid}/{id}", None),
            ("/kubepods/pod{uid}/kata_{id}", None),
            ("/kubepods.slice/kubepods-pod{u_}.slice/isulad-{id}.scope", None),
            ("/kubepods.slice/kubepods-pod{u_}.slice/docker-runsc-{id}.scope", None),
            ("/kubepods/burstable/pod{uid}/crio-{id}", Some("cri-o")),
            (
                "/system.slice/containerd.service/kubepods-burstable-pod{u_}.slice:cri-containerd:{id}",
                Some("containerd"),
            ),
            ("/machine.slice/libpod-aaaaaaaaaaaaaaaa.scope/container/kubelet/kubepods/pod{uid}/{id}", None),
        ] {
            assert_eq!(shape(path), Some(Shape::PodContainer { uid: UID.into(), id: ID.into(), runtime }), "{path}");
        }
    }

    #[test]
    fn containers_jobs_and_instances() {
        let container = |kind| Some(Shape::Container { kind, id: ID.into() });
        assert_eq!(shape("/system.slice/docker-{id}.scope"), container(Kind::Docker));
        assert_eq!(shape("/docker/{id}"), container(Kind::Docker));
        assert_eq!(shape("/machine.slice/libpod-{id}.scope"), container(Kind::Podman));
        assert_eq!(shape("/a.service/libpod-payload-{id}"), container(Kind::Podman));
        for path in [
            "/ecs/{uid}/{id}",
            "/default/{id}",
            "/{id}",
            "/system.slice/nerdctl-{id}.scope",
            "/system.slice/crio-{id}.scope",
            "/system.slice/containerd.service/custom.slice:moby:{id}",
            "/slurm/uid_1000/job_7/{id}",
        ] {
            assert_eq!(shape(path), container(Kind::Container), "{path}");
        }
        let job = |id: &str| Some(Shape::Job { id: id.into() });
        assert_eq!(shape("/system.slice/NODE_slurmstepd.scope/job_7"), job("7"));
        assert_eq!(shape("/slurm_n1/uid_1000/job_7"), job("7"));
        assert_eq!(shape("/system.slice/slurmstepd.scope/sEKNKTV3WPV500"), job("sEKNKTV3WPV500"));
        assert_eq!(shape("/apptainer/12"), Some(Shape::Instance { kind: Kind::Apptainer, pid: "12".into() }));
        assert_eq!(shape("/singularity-12.scope"), Some(Shape::Instance { kind: Kind::Singularity, pid: "12".into() }));
    }

    #[test]
    fn system_services_lie_in_slices_alone() {
        for (path, expected) in [
            ("/system.slice/kubelet.service", true),
            ("/system.slice/system-getty.slice/getty@tty1.service", true),
            ("/system.slice/udev.service/udev", false),
            ("/system.slice/docker-1.scope/system.slice/cron.service", false),
            ("/user.slice/user-1.slice/user@1.service", false),
        ] {
            assert_eq!(is_system_service(&CgroupPath::new(path).unwrap()), expected, "{path}");
        }
    }

    #[test]
    fn monitors_and_inner_cgroups_are_no_workloads() {
        for path in [
            "/",
            "/kubepods.slice/kubepods-burstable.slice",
            "/kubepods/pod{uid}/crio-conmon-{id}",
            "/kubepods/pod{uid}/crio-{id}/container",
            "/machine.slice/libpod-conmon-{id}.scope",
            "/system.slice/docker.service",
            "/system.slice/crio-conmon-{id}.scope",
            "/system.slice/{id}.service",
            "/system.slice/run-containerd-{id}-rootfs.mount",
            "/system.slice/run-r0123456789abcdef0123456789abcdef.scope",
            "/machine.slice/machine-libpod_pod_{id}.slice",
            "/libpod_parent/{id}",
            "/system.slice/slurmstepd.scope/system",
            "/system.slice/slurmstepd.scope/job_7/step_0",
            "/batch/job_7",
            "/apptainer",
        ] {
            assert_eq!(shape(path), None, "{path}");
        }
    }
}
