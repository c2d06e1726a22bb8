//! What the names in a cgroup's path look like.

use crate::host::cgroup::CgroupPath;

/// A cgroup's path, taken apart. Runtimes decide by its last name, so nested ones give the innermost.
pub(super) struct CgroupName<'a> {
    /// The parent's path.
    pub above: &'a str,
    /// The parent's name.
    pub parent: &'a str,
    /// Its own name, without `.scope`.
    pub stem: &'a str,
}

impl<'a> CgroupName<'a> {
    pub(super) fn new(path: &'a str) -> Option<Self> {
        let (above, name) = path.rsplit_once('/')?;
        Some(Self { above, parent: above.rsplit('/').next()?, stem: name.strip_suffix(".scope").unwrap_or(name) })
    }
}

/// The id of 64 digits that ends a name, alone or after any prefix but that of a container's monitor.
pub(super) fn whole_id_in(name: &str) -> Option<&str> {
    let id = name.rsplit(['-', '_', ':']).next()?;
    (id.len() == 64 && is_container_id(id) && !name.contains("conmon")).then_some(id)
}

/// Whether it is a service in `system.slice`, with only slices between.
pub(crate) fn is_system_service(cgroup: &CgroupPath) -> bool {
    let path = cgroup.text();
    let Some((slices, name)) = path.rsplit_once('/') else { return false };
    let mut slices = slices.split('/').skip(1);
    name.ends_with(".service") && slices.next() == Some("system.slice") && slices.all(|slice| slice.ends_with(".slice"))
}

pub(super) fn is_container_id(text: &str) -> bool {
    text.len() >= 12 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

pub(crate) fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::{Kind, Workload, identify};

    const ID: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";
    const UID: &str = "2fc932ce-fdcc-454b-97bd-aadfdeb4c340";

    fn shape(template: &str) -> Option<Workload> {
        let path = template.replace("{id}", ID).replace("{uid}", UID).replace("{u_}", &UID.replace('-', "_"));
        identify(&CgroupPath::new(path).unwrap()).map(|workload| Workload { cgroup: None, ..workload })
    }

    fn in_pod(uid: &str, id: &str, runtime: Option<&'static str>) -> Option<Workload> {
        Some(Workload { pod_uid: Some(uid.into()), runtime, ..Workload::new(Kind::Kubernetes, id) })
    }

    #[test]
    fn pods_under_both_drivers() {
        for path in [
            "/kubepods.slice/kubepods-pod{u_}.slice",
            "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{u_}.slice",
            "/kubepods/besteffort/pod{uid}",
            "/kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-pod{u_}.slice",
        ] {
            assert_eq!(shape(path), in_pod(UID, UID, None), "{path}");
        }
        assert_eq!(shape(&format!("/kubepods/pod{:.32}", ID)), in_pod(&ID[..32], &ID[..32], None));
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
            assert_eq!(shape(path), in_pod(UID, ID, runtime), "{path}");
        }
    }

    #[test]
    fn containers_jobs_and_instances() {
        let container = |kind| Some(Workload::new(kind, ID));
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
        let job = |id: &str| Some(Workload::new(Kind::Slurm, id));
        assert_eq!(shape("/system.slice/NODE_slurmstepd.scope/job_7"), job("7"));
        assert_eq!(shape("/slurm_n1/uid_1000/job_7"), job("7"));
        assert_eq!(shape("/system.slice/slurmstepd.scope/sEKNKTV3WPV500"), job("sEKNKTV3WPV500"));
        assert_eq!(shape("/apptainer/12"), Some(Workload::new(Kind::Apptainer, "12")));
        assert_eq!(shape("/singularity-12.scope"), Some(Workload::new(Kind::Singularity, "12")));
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
