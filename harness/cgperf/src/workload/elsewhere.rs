//! Work that is done for a workload outside its cgroup, and that the cgroup's figures therefore lack.
//!
//! There are two kinds: a container that a job has started in a cgroup elsewhere, and the FUSE helpers that serve
//! a container's image. Their CPU time is measured, so that one which is idle leaves the figures complete.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::{Duration, Instant};

use super::job::{self, Origin};
use super::{Kind, Search, Workload};
use crate::error::listing;
use crate::host::cgroup::CgroupPath;
use crate::host::{Host, process};
use crate::note::{Code, Note};

/// Figures are complete while the work elsewhere is under this share of the workload's own CPU time, or negligible.
const TOLERATED_SHARE: f64 = 0.01;
const NEGLIGIBLE: Duration = Duration::from_millis(1);
/// The pause between two searches of the host is this many times what one takes, and at least the shortest.
const PAUSE_PER_SEARCH_TIME: u32 = 100;
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);

/// The work that was done elsewhere for one workload.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Elsewhere {
    /// Who did it, such as `instance://db` or `squashfuse_ll`.
    workers: BTreeSet<String>,
    cpu_time: Duration,
    /// Whether there was more, which could not be measured.
    has_unmeasured: bool,
}

impl Elsewhere {
    pub(crate) fn add(&mut self, other: &Self) {
        self.workers.extend(other.workers.iter().cloned());
        self.cpu_time += other.cpu_time;
        self.has_unmeasured |= other.has_unmeasured;
    }

    /// Why figures that hold `own_cpu_s` of CPU time are incomplete, if they are.
    pub(crate) fn note(&self, own_cpu_s: f64) -> Option<Note> {
        let cpu_s = self.cpu_time.as_secs_f64();
        let amount = match (self.cpu_time > NEGLIGIBLE && cpu_s > own_cpu_s * TOLERATED_SHARE, self.has_unmeasured) {
            (false, false) => return None,
            (false, true) => "the work".to_owned(),
            (true, false) => format!("{cpu_s:.3} s of CPU time"),
            (true, true) => format!("at least {cpu_s:.3} s of CPU time"),
        };
        let workers = listing(&self.workers);
        Some(Note::new(Code::WorkElsewhere, format_args!("its figures lack {amount} of {workers}, outside its cgroup")))
    }
}

/// What shows how much a worker has done.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
enum Meter {
    Container(CgroupPath),
    Helper(u32),
    /// A Docker or Podman command. Which container it waits for is unknown.
    Client(u32),
}

struct Worker {
    title: String,
    /// Its CPU time at the last reading.
    cpu_time: Duration,
}

/// Follows the work that is done elsewhere for some workloads.
pub(crate) struct Tracker {
    host: Host,
    /// Each with the id of the workload that it works for.
    workers: HashMap<(Owner, Meter), Worker>,
    gathered: HashMap<Owner, Elsewhere>,
    /// From then on, a worker that is found is new, and all its CPU time counts.
    has_begun: bool,
    next_search: Instant,
}

type Owner = (Kind, String);

fn owner(workload: &Workload) -> Owner {
    (workload.kind, workload.id.clone())
}

/// Whether work may be done for it outside its cgroup.
pub(crate) fn may_have_any(workload: &Workload) -> bool {
    workload.is_job() || (workload.is_instance() && workload.cgroup.is_some())
}

/// Whether it is a container that may have been started in a job, or have helpers.
pub(crate) fn is_container(workload: &Workload) -> bool {
    workload.is_instance() || workload.kind.is_lone_container()
}

/// Whether `container` was started in this job or step, and has a cgroup outside it.
pub(super) fn has_left(container: &Workload, job: &Workload) -> bool {
    // An environment can claim any job, so it must be that of the job's owner or of root.
    let may_be_its_own = container.uid.zip(job.uid).is_none_or(|(uid, owner)| uid == owner || uid == 0);
    may_be_its_own
        && is_outside(container, job)
        && container.origin.as_ref().is_some_and(|origin| is_origin(job, origin))
}

fn is_outside(container: &Workload, job: &Workload) -> bool {
    container.cgroup.as_ref().is_some_and(|cgroup| job.cgroup.as_ref().is_none_or(|own| !own.contains(cgroup)))
}

fn is_origin(job: &Workload, origin: &Origin) -> bool {
    job.id == origin.job || origin.step.as_ref().is_some_and(|step| job.id == format!("{}.{step}", origin.job))
}

impl Tracker {
    pub(crate) fn new(host: &Host) -> Self {
        let (workers, gathered) = Default::default();
        Self { host: host.unjournaled(), workers, gathered, has_begun: false, next_search: Instant::now() }
    }

    pub(crate) fn next_search(&self) -> Instant {
        self.next_search
    }

    /// If a search is due, searches the host for what works for `workloads`.
    pub(crate) fn search_host(&mut self, workloads: &[&Workload]) {
        let start = Instant::now();
        // A replay's workloads appear with its first interval.
        if start < self.next_search || (workloads.is_empty() && !self.host.is_live()) {
            return;
        }
        let mut containers = Vec::new();
        if workloads.iter().any(|workload| workload.is_job())
            && let Ok(tree) = self.host.perf_hierarchy()
        {
            let mut cgroups = tree.subtree(&tree.top);
            cgroups.retain(|cgroup| super::identify(cgroup).is_some_and(|workload| is_container(&workload)));
            containers = super::in_cgroups(&self.host, Some(&tree), &cgroups, Search::ForNames);
        }
        self.search_among(workloads, &Vec::from_iter(&containers));
        self.read();
        self.next_search = Instant::now() + (start.elapsed() * PAUSE_PER_SEARCH_TIME).max(SHORTEST_PAUSE);
    }

    /// The same, for a caller that knows all the host's containers.
    pub(crate) fn search_among(&mut self, workloads: &[&Workload], containers: &[&Workload]) {
        let clients = std::cell::LazyCell::new(|| clients(&self.host, containers));
        let mut found = Vec::new();
        for &workload in workloads {
            if workload.is_job() {
                for container in containers.iter().filter(|container| has_left(container, workload)) {
                    let meter = container.cgroup.clone().map(Meter::Container);
                    found.extend(meter.map(|meter| (owner(workload), meter, container.usual_target())));
                }
                for (pid, kind, _) in clients.iter().filter(|(.., origin)| is_origin(workload, origin)) {
                    let title = format!("the container of its {} command", kind.as_str());
                    found.push((owner(workload), Meter::Client(*pid), title));
                }
            } else if may_have_any(workload) && self.host.is_live() && self.host.shares_our_pids() {
                for pid in workload.kind.runtime().helpers(&self.host, workload) {
                    let program = self.host.process_stat(pid).map(|stat| stat.comm);
                    found.extend(program.map(|program| (owner(workload), Meter::Helper(pid), program)));
                }
            }
        }
        for (owner, meter, title) in found {
            let cpu_time = if self.has_begun { None } else { cpu_time(&self.host, &meter) }.unwrap_or_default();
            self.workers.entry((owner, meter)).or_insert(Worker { title: String::new(), cpu_time }).title = title;
        }
        self.has_begun = true;
    }

    fn read(&mut self) {
        self.workers.retain(|(owner, meter), worker| {
            let now = cpu_time(&self.host, meter);
            let used = now.map(|now| now.saturating_sub(std::mem::replace(&mut worker.cpu_time, now)));
            // A helper ends with its container, and has little to do by then.
            let has_unmeasured = used.is_none() && !matches!(meter, Meter::Helper(_));
            if has_unmeasured || used > Some(Duration::ZERO) {
                let workers = BTreeSet::from([worker.title.clone()]);
                let work = Elsewhere { workers, cpu_time: used.unwrap_or_default(), has_unmeasured };
                self.gathered.entry(owner.clone()).or_default().add(&work);
            }
            match meter {
                Meter::Container(cgroup) => self.host.perf_hierarchy().is_ok_and(|tree| tree.exists(cgroup)),
                Meter::Helper(pid) | Meter::Client(pid) => process::cpu_time(*pid).is_some(),
            }
        });
    }

    /// The work since the last call.
    pub(crate) fn take(&mut self) -> Gathered {
        self.read();
        Gathered(std::mem::take(&mut self.gathered))
    }
}

/// The work that was done elsewhere, for each workload.
#[derive(Default)]
pub(crate) struct Gathered(HashMap<Owner, Elsewhere>);

impl Gathered {
    pub(crate) fn of(&self, workload: Option<&Workload>) -> Option<&Elsewhere> {
        self.0.get(&owner(workload.filter(|_| !self.0.is_empty())?))
    }
}

/// `None` if it cannot be measured, as in a capture, or has ended.
fn cpu_time(host: &Host, meter: &Meter) -> Option<Duration> {
    match meter {
        Meter::Container(cgroup) if host.is_live() => {
            host.perf_hierarchy().ok()?.cpu_usage_us(cgroup).map(Duration::from_micros)
        }
        Meter::Helper(pid) => process::cpu_time(*pid),
        Meter::Container(_) | Meter::Client(_) => None,
    }
}

/// The jobs' commands that may be waiting for a container whose origin is unknown.
fn clients(host: &Host, containers: &[&Workload]) -> Vec<(u32, Kind, Origin)> {
    let kinds: HashSet<Kind> = containers.iter().filter(|it| it.origin.is_none()).map(|it| it.kind).collect();
    let clients =
        kinds.into_iter().flat_map(|kind| kind.runtime().clients(host, kind).into_iter().map(move |pid| (pid, kind)));
    clients.filter_map(|(pid, kind)| Some((pid, kind, job::that_started(host, pid)?))).collect()
}
