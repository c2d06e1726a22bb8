//! Opens the counters for a selection, falling back to a workload's processes where its cgroup is of no use.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Feed, Live};
use crate::access;
use crate::counter::group::OpenGroup;
use crate::counter::probe;
use crate::counter::recording::write::Tape;
use crate::counter::threads::ThreadCounters;
use crate::error::{Error, ErrorKind, Result, listing};
use crate::event::plan::{Binding, Plan};
use crate::event::{Events, Scope};
use crate::host::Host;
use crate::host::cgroup::CgroupPath;
use crate::measure::Layout;
use crate::monitor::backend::{Backend, Counters};
use crate::monitor::follow::{Extent, Follower};
use crate::monitor::{Options, Selection, advise_unavailable, selection, unix_time_s};
use crate::workload::Workload;
use crate::workload::members::Members;
use crate::workload::runtime::apptainer;
use crate::workload::target::{Subject, Target};

/// How long a refusal watches `cpu.stat` in order to say how busy the cgroup is.
const USAGE_SAMPLE: Duration = Duration::from_millis(200);

impl Live {
    pub(in crate::monitor) fn start(host: &Host, selection: &Selection, options: &Options) -> Result<Self> {
        let (events, shortfall) = choose_events(host, options);
        let mut live = Self {
            host: host.clone(),
            layout: Arc::new(Layout::new(&events, Scope::UserKernel)),
            backend: options.backend,
            hierarchy: None,
            follower: None,
            counters: None,
            entries: Vec::new(),
            rows: Vec::new(),
            next_id: 0,
            started: Instant::now(),
            schedule: Default::default(),
            tape: options.record.then(|| Tape::new(&events, unix_time_s())),
            events,
        };
        let denied = |error| explain_denial(host, error, access::Goal::Cgroup);
        match selection {
            Selection::Targets(targets) => live.start_targets(targets)?,
            Selection::All => live.start_following(Extent::Everything).map_err(denied)?,
            Selection::Under(target) => {
                let parent = selection::parent(host, target, &workloads_for(host, std::slice::from_ref(target))?)?;
                require_cgroup(host, &parent)?;
                live.start_following(Extent::ChildrenOf(parent)).map_err(denied)?;
            }
        }
        shortfall.inspect(|why| host.advise(why));
        advise_unavailable(host, &live.events, Scope::UserKernel);
        live.take_baselines(0);
        Ok(live)
    }

    fn start_following(&mut self, extent: Extent) -> Result<()> {
        let hierarchy = self.host.perf_hierarchy()?;
        self.follower = Some(Follower::new(hierarchy.clone(), extent));
        let wanted = self.wanted();
        let mut counters = Counters::open(&hierarchy, &self.events, self.backend, wanted.len())?;
        // With nothing to count yet, the top cgroup shows whether the events will open.
        if let (true, Some(top)) = (wanted.is_empty(), hierarchy.open(&hierarchy.top)?) {
            counters.watch(&top).map(|slot| counters.release(slot))?;
            self.host.advise("there is nothing to count yet; cgroups are picked up as they appear");
        }
        (self.hierarchy, self.counters) = (Some(hierarchy), Some(counters));
        for (inode, subject) in wanted {
            let slot = self.open_cgroup(&subject, inode)?;
            self.push(subject, Feed::Cgroup { inode, slot });
        }
        Ok(())
    }

    fn start_targets(&mut self, targets: &[Target]) -> Result<()> {
        let host = self.host.clone();
        let subjects = selection::resolve(&host, targets, &workloads_for(&host, targets)?)?;
        let cgroups: Vec<CgroupPath> = subjects.iter().filter_map(|(_, subject)| subject.cgroup.clone()).collect();
        let mut refusal = None;
        if !cgroups.is_empty() {
            let hierarchy = host.perf_hierarchy()?;
            cgroups.iter().try_for_each(|cgroup| require_cgroup(&host, cgroup))?;
            match Counters::open(&hierarchy, &self.events, self.backend, cgroups.len()) {
                Ok(counters) => self.counters = Some(counters),
                Err(error) if error.kind() == ErrorKind::Denied && self.backend != Backend::Bpf => {
                    refusal = Some(error)
                }
                Err(error) => return Err(explain_denial(&host, error, access::Goal::Cgroup)),
            }
            self.follower = Some(Follower::new(hierarchy.clone(), Extent::These(cgroups)));
            self.hierarchy = Some(hierarchy);
        }
        for (target, subject) in subjects {
            let feed = match (&subject.cgroup, &refusal) {
                (Some(cgroup), None) => {
                    let inode =
                        self.follower.as_ref().and_then(|follower| follower.tree.get(cgroup).copied()).unwrap_or(0);
                    self.open_cgroup(&subject, inode)
                        .map(|slot| Feed::Cgroup { inode, slot })
                        .map_err(|error| explain_denial(&host, error, access::Goal::Cgroup))
                }
                (Some(_), Some(refusal)) if !target.allows_processes() || self.tape.is_some() => {
                    Err(explain_denial(&host, refusal.clone(), access::Goal::Cgroup))
                }
                _ => self.follow_processes(target, &subject),
            };
            let feed = feed.map_err(|error| self.with_cpu_usage(error, &subject))?;
            self.push(subject, feed);
        }
        Ok(())
    }

    fn follow_processes(&self, target: &Target, subject: &Subject) -> Result<Feed> {
        let (members, why) = match (&subject.cgroup, &subject.workload) {
            (Some(cgroup), _) => (
                Members::Cgroup { controller: "perf_event", cgroup: cgroup.clone() },
                format!("you may not count the cgroup of {target}"),
            ),
            (None, Some(workload @ Workload { members: Some(members), .. })) => {
                let why = if workload.is_instance() {
                    apptainer::why_no_cgroup(&self.host, workload)
                } else {
                    "Slurm makes none for perf_event on cgroup v1"
                };
                (members.clone(), format!("{target} has no cgroup of its own ({why})"))
            }
            (None, _) => unreachable!("a subject without a cgroup is a stray workload"),
        };
        if self.tape.is_some() || self.backend == Backend::Bpf {
            return Err(Error::unsupported(why).with_fix("count its processes with plain `cgperf stat`"));
        }
        let threads = ThreadCounters::attach(&self.host, &self.events, members).map_err(|error| {
            explain_denial(&self.host, error, access::Goal::OwnProcesses)
                .and(format_args!("\n  {why}, so its processes were tried"))
        })?;
        let mode = if threads.scope == Scope::User { ", in user mode only" } else { "" };
        self.host.advise(format!("{why}; following its processes{mode}"));
        self.host.advise("their new children are counted, but not processes that join from outside, such as a later `exec` or job step");
        advise_unavailable(&self.host, &self.events, threads.scope);
        Ok(Feed::Threads(Box::new(threads)))
    }

    /// Adds to a refusal what anyone may read about the cgroup.
    fn with_cpu_usage(&self, error: Error, subject: &Subject) -> Error {
        let sample = || {
            let (hierarchy, cgroup) =
                match (&subject.cgroup, subject.workload.as_ref().and_then(|workload| workload.members.as_ref())) {
                    (Some(cgroup), _) => (self.hierarchy.clone()?, cgroup),
                    (None, Some(Members::Cgroup { controller, cgroup })) => {
                        (self.host.hierarchy(controller).ok()??, cgroup)
                    }
                    _ => return None,
                };
            let (before, start) = (hierarchy.cpu_usage_us(cgroup)?, Instant::now());
            std::thread::sleep(USAGE_SAMPLE);
            let after = hierarchy.cpu_usage_us(cgroup)?;
            let cpus = Duration::from_micros(after.checked_sub(before)?).div_duration_f64(start.elapsed());
            let file = if hierarchy.is_v2() { "cpu.stat" } else { "cpuacct.usage" };
            Some(format!(
                "\n  {file} of {cgroup}: {:.2} s of CPU used so far, {cpus:.2} CPUs busy now",
                after as f64 / 1e6
            ))
        };
        if error.kind() == ErrorKind::Denied { error.and(sample().unwrap_or_default()) } else { error }
    }
}

/// The events to count, and why there will be no CPI if they had to be software events.
fn choose_events(host: &Host, options: &Options) -> (Events, Option<String>) {
    if let Some(events) = &options.events {
        return (events.clone(), None);
    }
    if probe::lacks_pmu() {
        return (Events::software(), Some(format!("no CPI: {}; counting software events", probe::NO_PMU)));
    }
    let opens = |events: &Events| {
        let plan = Plan::new(host, events, Scope::User, Binding::Thread);
        plan.is_ok_and(|plan| {
            plan.kinds
                .iter()
                .flat_map(|kind| kind.groups.iter().flatten())
                .all(|group| OpenGroup::open(group, |_| {}).is_ok())
        })
    };
    (options.preferred.clone().filter(opens).unwrap_or_else(Events::cpi), None)
}

/// The workloads that `targets` can name. Paths need only their own cgroups looked at, which spares a walk.
fn workloads_for(host: &Host, targets: &[Target]) -> Result<Vec<Workload>> {
    let Some(cgroups) = targets.iter().map(|target| target.cgroup(host)).collect::<Result<Option<Vec<_>>>>()? else {
        return host.workloads();
    };
    Ok(crate::workload::in_cgroups(
        host,
        host.hierarchy("perf_event")?.as_ref(),
        &cgroups,
        crate::workload::Search::ForNames,
    ))
}

fn require_cgroup(host: &Host, cgroup: &CgroupPath) -> Result<()> {
    let hierarchy = host.perf_hierarchy()?;
    if hierarchy.open(cgroup)?.is_some() {
        return Ok(());
    }
    let nearest = std::iter::successors(cgroup.parent(), CgroupPath::parent)
        .find(|above| hierarchy.exists(above))
        .unwrap_or(hierarchy.top.clone());
    let children = hierarchy.children(&nearest).unwrap_or_default();
    let cause = format!(
        "there is no cgroup {cgroup} under {}; candidates: {}",
        host.shown(&hierarchy.mount.point).display(),
        listing(children.iter().map(|(child, _)| child))
    );
    Err(Error::not_found(cause).with_fix("take a name from `cgperf ls`, or the path from /proc/PID/cgroup"))
}

/// Gives a bare refusal the cause and the fix that the doctor finds.
fn explain_denial(host: &Host, error: Error, goal: access::Goal) -> Error {
    if error.kind() == ErrorKind::Denied && error.fix().is_none() { access::explain(host, error, goal) } else { error }
}
