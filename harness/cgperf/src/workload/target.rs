//! Targets: the names that people give for what to count, and what they resolve to.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::path::Path;
use std::str::FromStr;

use super::job::name::JobName;
use super::members::Members;
use super::{Kind, Workload};
use crate::error::{Error, ErrorKind, Result, listing};
use crate::host::Host;
use crate::host::cgroup::CgroupPath;

const FORMS: &str = "use instance://NAME, pod:NAMESPACE/NAME, container:ID, job:N, pid:N or a cgroup path";

/// What to count: `instance://NAME`, `pod:NAMESPACE/NAME`, `container:ID`, `job:N`, `pid:N` or a cgroup path.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Target(Form);

#[derive(Debug, Clone, PartialEq, Eq)]
enum Form {
    Instance(String),
    Pod(String),
    /// A name, or the start of an id.
    Container(String),
    /// One that has turned out to be a name.
    ContainerName(String),
    Job(JobName),
    Pid(u32),
    Path(CgroupPath),
}

/// What is being counted: a cgroup, a workload, or both.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Subject {
    pub cgroup: Option<CgroupPath>,
    pub workload: Option<Workload>,
}

impl Subject {
    /// How to find its processes.
    pub(crate) fn members(&self) -> Option<Members> {
        match (&self.cgroup, &self.workload) {
            (Some(cgroup), _) => Some(Members::Cgroup { controller: "perf_event", cgroup: cgroup.clone() }),
            (None, workload) => workload.as_ref()?.members.clone(),
        }
    }

    /// What tables call it. It works as a target too.
    pub(crate) fn title(&self) -> String {
        match (&self.workload, &self.cgroup) {
            (Some(workload), _) => workload.target(),
            (None, cgroup) => cgroup.as_ref().map(CgroupPath::to_string).unwrap_or_default(),
        }
    }
}

impl From<Workload> for Subject {
    fn from(workload: Workload) -> Self {
        Self { cgroup: workload.cgroup.clone(), workload: Some(workload) }
    }
}

/// A host's workloads by their names and cgroups, so that resolving many targets is not a search for each.
pub(crate) struct Directory<'a> {
    workloads: &'a [Workload],
    by_name: BTreeMap<&'a str, Vec<usize>>,
    by_cgroup: HashMap<&'a CgroupPath, &'a Workload>,
}

impl<'a> Directory<'a> {
    pub(crate) fn new(workloads: &'a [Workload]) -> Self {
        let (mut by_name, mut by_cgroup) = (BTreeMap::<_, Vec<_>>::new(), HashMap::new());
        for (place, workload) in workloads.iter().enumerate() {
            let names = [&workload.name, &workload.pod_name, &workload.pod_uid].map(Option::as_deref);
            for name in names.into_iter().chain([Some(workload.id.as_str())]).flatten() {
                by_name.entry(name).or_default().push(place);
            }
            if let Some(cgroup) = &workload.cgroup {
                by_cgroup.entry(cgroup).or_insert(workload);
            }
        }
        Self { workloads, by_name, by_cgroup }
    }

    pub(crate) fn subject_at(&self, cgroup: CgroupPath) -> Subject {
        Subject { workload: self.by_cgroup.get(&cgroup).copied().cloned(), cgroup: Some(cgroup) }
    }

    /// Every workload that `target` may name, and a few more, in the host's order.
    fn candidates(&self, target: &Target) -> Vec<&'a Workload> {
        let key = match &target.0 {
            Form::Instance(name) | Form::Pod(name) | Form::Container(name) | Form::ContainerName(name) => {
                name.split('/').nth(1).unwrap_or(name)
            }
            Form::Job(_) => return self.workloads.iter().filter(|workload| workload.is_job()).collect(),
            Form::Pid(_) | Form::Path(_) => return Vec::new(),
        };
        let is_prefix = matches!(target.0, Form::Container(_));
        let fitting =
            self.by_name.range(key..).take_while(|(name, _)| **name == key || (is_prefix && name.starts_with(key)));
        let mut places: Vec<usize> = fitting.flat_map(|(_, places)| places).copied().collect();
        places.sort_unstable();
        places.dedup();
        places.into_iter().map(|place| &self.workloads[place]).collect()
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let refuse = |why: &str| Error::usage(format!("{text:?} is not a target: {why}")).with_fix(FORMS);
        let scheme = text.split_once(':').filter(|(scheme, _)| scheme.bytes().all(|byte| byte.is_ascii_alphabetic()));
        let Some((scheme, name)) = scheme else {
            // An unset shell variable must not come to mean the whole machine.
            if text.trim().is_empty() {
                return Err(refuse("it is empty"));
            }
            return CgroupPath::new(text)
                .map(|path| Self(Form::Path(path)))
                .ok_or_else(|| refuse("a cgroup path has no `..`"));
        };
        // kubectl shows ids as `containerd://ID`.
        let name = name.rsplit_once("://").filter(|_| scheme == "container").map_or(name, |(_, id)| id);
        let name = name.trim_start_matches("//");
        Ok(Self(match scheme {
            _ if name.is_empty() => return Err(refuse("the name is missing")),
            "instance" => Form::Instance(name.to_owned()),
            "pod" => Form::Pod(name.to_owned()),
            "container" => Form::Container(name.to_owned()),
            "job" => Form::Job(JobName::parse(name).map_err(refuse)?),
            "pid" => Form::Pid(
                name.parse().ok().filter(|&pid| pid > 0).ok_or_else(|| refuse("a process id is a positive number"))?,
            ),
            _ => return Err(refuse("its prefix is unknown")),
        }))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Form::Instance(name) => write!(f, "instance://{name}"),
            Form::Pod(name) => write!(f, "pod:{name}"),
            Form::Container(id) | Form::ContainerName(id) => write!(f, "container:{id}"),
            Form::Job(id) => write!(f, "job:{id}"),
            Form::Pid(pid) => write!(f, "pid:{pid}"),
            Form::Path(path) => path.as_path().display().fmt(f),
        }
    }
}

impl Target {
    /// Whether it names an instance or a job, which may be counted through its processes instead.
    pub(crate) fn allows_processes(&self) -> bool {
        matches!(self.0, Form::Instance(_) | Form::Job(_))
    }

    pub(crate) fn is_pid(&self) -> bool {
        matches!(self.0, Form::Pid(_))
    }

    /// Whether it gives a workload's name or id, and not a cgroup.
    pub(crate) fn is_name(&self) -> bool {
        !matches!(self.0, Form::Pid(_) | Form::Path(_))
    }

    /// Whether a workload that appears during a run is the one that the target names.
    pub(crate) fn means(&self, workload: &Workload) -> bool {
        match &self.0 {
            Form::Job(job) => !job.is_step() && self.is_of_kind(workload) && job.fits(workload),
            _ => self.fits_kind_of(workload) && self.names(workload),
        }
    }

    /// The target as it was understood. A container's name, such as `db`, is not to take a later one whose id begins so.
    pub(crate) fn as_resolved_to(&self, subject: &Subject) -> Self {
        match (&self.0, &subject.workload) {
            (Form::Container(name), Some(container)) if is_called(container, name) => {
                Self(Form::ContainerName(name.clone()))
            }
            (Form::Job(name), Some(job)) => Self(Form::Job(name.as_resolved_to(job))),
            _ => self.clone(),
        }
    }

    /// Whether it could mean this workload, whatever the workload's name turns out to be.
    pub(crate) fn fits_kind_of(&self, workload: &Workload) -> bool {
        match &self.0 {
            Form::Instance(_) => workload.is_instance(),
            Form::Pod(name) => self.is_of_kind(workload) && names_whole_pod(name) == workload.is_pod(),
            Form::Job(job) => {
                self.is_of_kind(workload)
                    && !job.is_step()
                    && (job.may_need_environment() || workload.has_provisional_id())
            }
            _ => self.is_of_kind(workload),
        }
    }

    /// Whether it names a pod's container by the name that the container keeps across restarts.
    pub(crate) fn survives_restart(&self, container: &Workload) -> bool {
        match &self.0 {
            Form::Pod(name) => !names_whole_pod(name),
            Form::Container(name) | Form::ContainerName(name) => container.name.as_ref() == Some(name),
            _ => false,
        }
    }

    /// What the target stands for: one subject, the parts of an array or a heterogeneous job, or a pod's containers
    /// where they lie outside its cgroup. A cgroup that is named by its path may not exist.
    pub(crate) fn resolve(&self, host: &Host, directory: &Directory<'_>) -> Result<Vec<Subject>> {
        if let Some(cgroup) = self.cgroup(host)? {
            return Ok(vec![directory.subject_at(cgroup)]);
        }
        let found = self.find(directory)?;
        let named = match &self.0 {
            Form::Job(name) => name.parts_of(host, &found, directory.workloads)?,
            _ => found.into_iter().cloned().collect(),
        };
        Ok(named.into_iter().map(Subject::from).collect())
    }

    /// The cgroup, if the target gives it without naming a workload.
    pub(crate) fn cgroup(&self, host: &Host) -> Result<Option<CgroupPath>> {
        match &self.0 {
            Form::Path(path) => cgroup_at(host, path).map(Some),
            Form::Pid(pid) => cgroup_of_process(host, *pid).map(Some),
            _ => Ok(None),
        }
    }

    fn find<'a>(&self, directory: &Directory<'a>) -> Result<Vec<&'a Workload>> {
        let mut found = directory.candidates(self);
        found.retain(|workload| self.is_of_kind(workload) && self.names(workload));
        if let Form::Pod(name) = &self.0
            && names_whole_pod(name)
            && found.iter().all(|workload| workload.pod_uid == found[0].pod_uid)
            && !found.is_empty()
        {
            return Ok(whole_pod(found));
        }
        match &self.0 {
            Form::Job(job) if found.iter().any(|part| job.names_group_of(part)) => {
                found.sort_by_key(|part| part.group);
                return Ok(found);
            }
            // As with Docker and Podman, a whole name goes before the start of an id.
            Form::Container(name) if found.iter().any(|container| is_called(container, name)) => {
                found.retain(|container| is_called(container, name));
            }
            _ => {}
        }
        // Podman can nest two cgroups for one container; the outer comes first.
        found.dedup_by(|inner, outer| inner.id == outer.id && holds(outer, inner));
        match found.len() {
            1 => Ok(found),
            0 => Err(self.not_running(directory)),
            _ => {
                if found.iter().any(|workload| workload.is_pod()) {
                    found.retain(|workload| workload.is_pod());
                }
                Err(Error::new(
                    ErrorKind::Ambiguous,
                    format!(
                        "{self} fits several workloads: {}",
                        listing(found.iter().map(|workload| distinct(workload, &found)))
                    ),
                )
                .with_fix("name one of them as it is written here"))
            }
        }
    }

    fn not_running(&self, directory: &Directory<'_>) -> Error {
        let mut peers: Vec<&Workload> = directory.workloads.iter().filter(|peer| self.is_of_kind(peer)).collect();
        peers.retain(|peer| peer.is_pod() || !matches!(&self.0, Form::Pod(name) if names_whole_pod(name)));
        let mut names: Vec<String> = peers.iter().map(|peer| peer.usual_target()).collect();
        names.dedup();
        let written = self.to_string();
        let listed_pod =
            written.rsplit_once('/').map(|(pod, _)| pod).filter(|pod| names.iter().any(|name| name == pod));
        let advice = match (&self.0, listed_pod) {
            (Form::Job(job), _) => job.advice(&peers).or_else(|| {
                Some("run this on one of its nodes, or after its end use `cgperf report --from DIR`".to_owned())
            }),
            (Form::Pod(_), Some(pod)) => {
                Some(format!("its pod is there, so it may be waiting to restart; name the pod: {pod}"))
            }
            _ if peers.iter().any(|peer| peer.kind == Kind::Docker && peer.name.is_none()) => {
                Some("only the Docker daemon's user can read its names; give the id that `docker ps` shows".to_owned())
            }
            _ => None,
        };
        Error::not_found(format!("{self} is not running here; candidates: {}", listing(names)))
            .with_fix(advice.unwrap_or_else(|| "take a name from `cgperf ls`".to_owned()))
    }

    fn is_of_kind(&self, workload: &Workload) -> bool {
        match self.0 {
            Form::Instance(_) => workload.is_instance() && workload.name.is_some(),
            Form::Pod(_) => workload.kind == Kind::Kubernetes,
            Form::Container(_) | Form::ContainerName(_) => {
                (workload.kind == Kind::Kubernetes && !workload.is_pod()) || workload.kind.is_lone_container()
            }
            Form::Job(_) => workload.is_job(),
            Form::Pid(_) | Form::Path(_) => false,
        }
    }

    fn names(&self, workload: &Workload) -> bool {
        let is = |field: &Option<String>, text: &str| field.as_deref() == Some(text);
        match &self.0 {
            Form::Instance(name) => match name.split_once('/') {
                Some((user, name)) => is(&workload.user, user) && (is(&workload.name, name) || workload.id == name),
                None => is(&workload.name, name),
            },
            Form::Pod(name) => match name.splitn(3, '/').collect::<Vec<_>>()[..] {
                [namespace, pod, ref container @ ..] => {
                    is(&workload.namespace, namespace)
                        && is(&workload.pod_name, pod)
                        && container.iter().all(|container| !workload.is_pod() && is(&workload.name, container))
                }
                _ => is(&workload.pod_name, name) || is(&workload.pod_uid, name),
            },
            Form::Container(id) => workload.id.starts_with(id) || is_called(workload, id),
            Form::ContainerName(name) => is_called(workload, name),
            Form::Job(job) => job.fits(workload),
            Form::Pid(_) | Form::Path(_) => false,
        }
    }
}

/// Whether `text` is a container's `NAME` or `USER/NAME`.
fn is_called(container: &Workload, text: &str) -> bool {
    let (user, name) = text.split_once('/').map_or((None, text), |(user, name)| (Some(user), name));
    container.name.as_deref() == Some(name) && user.is_none_or(|user| container.owner() == Some(user))
}

fn names_whole_pod(name: &str) -> bool {
    name.matches('/').count() < 2
}

fn holds(outer: &Workload, inner: &Workload) -> bool {
    outer.cgroup.as_ref().zip(inner.cgroup.as_ref()).is_some_and(|(outer, inner)| outer.contains(inner))
}

/// The pod alone if its cgroup holds all its containers, since it then counts them once. Otherwise the containers.
fn whole_pod(mut parts: Vec<&Workload>) -> Vec<&Workload> {
    match parts.iter().find(|pod| pod.is_pod() && parts.iter().all(|part| holds(pod, part))) {
        Some(pod) => vec![pod],
        None => {
            parts.retain(|part| !part.is_pod());
            parts
        }
    }
}

/// A target that tells a workload from its namesakes, and what it is.
fn distinct(workload: &Workload, namesakes: &[&Workload]) -> String {
    match (workload.user.as_ref().filter(|_| workload.is_instance()), &workload.cgroup) {
        (Some(user), _) if namesakes.iter().filter(|other| other.user == workload.user).count() == 1 => {
            workload.target().replace("://", &format!("://{user}/"))
        }
        (Some(user), _) => format!("instance://{user}/{} ({})", workload.id, workload.kind.as_str()),
        _ if workload.is_pod() => format!("pod:{} ({})", workload.id, workload.target()),
        (_, Some(cgroup)) if workload.is_job() => cgroup.to_string(),
        _ => {
            let what = match (&workload.name, workload.owner()) {
                (Some(name), Some(owner)) => format!("container:{owner}/{name}, {}", workload.kind.as_str()),
                (Some(_), None) => workload.target(),
                (None, _) => workload.kind.as_str().to_owned(),
            };
            format!("container:{:.20} ({what})", workload.id)
        }
    }
}

/// The cgroup that a typed path stands for. It is read as cgperf prints paths, unless only the literal one exists.
fn cgroup_at(host: &Host, typed: &CgroupPath) -> Result<CgroupPath> {
    let literal = within_hierarchy(host, typed)?;
    let Some(printed) = typed.as_path().to_str().and_then(CgroupPath::from_text).filter(|printed| printed != typed)
    else {
        return Ok(literal);
    };
    let printed = within_hierarchy(host, &printed)?;
    let is_literal = host.hierarchy("perf_event")?.is_some_and(|tree| !tree.exists(&printed) && tree.exists(&literal));
    Ok(if is_literal { literal } else { printed })
}

/// Takes the mount point off a full path such as `/sys/fs/cgroup/a`.
fn within_hierarchy(host: &Host, path: &CgroupPath) -> Result<CgroupPath> {
    let Some(hierarchy) = host.hierarchy("perf_event")? else { return Ok(path.clone()) };
    let below = |mount: &Path| CgroupPath::new(hierarchy.top.as_path().join(path.as_path().strip_prefix(mount).ok()?));
    let mount = &hierarchy.mount.point;
    Ok(below(&host.absolute(mount)).or_else(|| below(mount)).unwrap_or_else(|| path.clone()))
}

fn cgroup_of_process(host: &Host, pid: u32) -> Result<CgroupPath> {
    let cgroup = host.perf_hierarchy()?.cgroup_of(pid)?.ok_or_else(|| {
        Error::not_found(format!("there is no process {pid}"))
            .with_fix("give the id that the host's `ps` shows, not a container's")
    })?;
    if cgroup.is_root() {
        return Err(Error::not_found(format!(
            "process {pid} has no cgroup of its own: it is in /, with everything else"
        ))
        .with_fix("start it with `cgperf run -- COMMAND`, count it with `perf stat -p`, or name the cgroup / if you mean all of it"));
    }
    Ok(cgroup)
}
