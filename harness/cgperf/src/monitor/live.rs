//! Sets the loop up on the running kernel, falling back to a workload's processes where its cgroup is of no use.

use std::time::{Duration, Instant};

use super::Options;
use super::backend::{Backend, KernelOpener, NoCounters};
use super::clock::SystemClock;
use super::engine::{Ending, Engine, Parts};
use super::follower::{Extent, Follower};
use super::roster::{Roster, Rule};
use super::v1_jobs::V1Jobs;
use crate::access::{self, Goal};
use crate::counter::choice;
use crate::counter::process::ProcessCounters;
use crate::error::{Error, ErrorKind, Result};
use crate::event::{Events, Scope};
use crate::host::Host;
use crate::host::cgroup::CgroupPath;
use crate::host::hierarchy::MAX_DEPTH;
use crate::measure::{Choice, Layout};
use crate::note::Code;
use crate::workload::members::Members;
use crate::workload::runtime::apptainer;
use crate::workload::selection::{self, Selection};
use crate::workload::target::{Subject, Target};

/// How long a refusal watches `cpu.stat` in order to say how busy the cgroup is.
const USAGE_SAMPLE: Duration = Duration::from_millis(200);

const WITHOUT_PRIVILEGE: &str = "pid:N means that process's whole cgroup; `cgperf explain pid:N` reports on it \
    without privilege, and `cgperf run -- COMMAND` counts a command of your own";

pub(super) fn start(host: &Host, selection: &Selection, options: &Options) -> Result<Engine> {
    let is_open_ended = !matches!(selection, Selection::Targets(_));
    let may_use_bpf = options.backend == Backend::Bpf || (options.backend == Backend::Auto && is_open_ended);
    let choice = choice::choose(host, &options.request, may_use_bpf)?;
    log::debug!("counting {}", choice.events);
    let setup = Setup { host, options, choice };
    let Plan { mut roster, extent, subjects } = plan(host, selection)?;
    roster.follows_whole_lives = options.whole_lives;
    roster.takes_services = options.with_services;
    let (mut engine, refusal) = match setup.engine(roster, extent) {
        Ok(engine) => (engine, None),
        // A target may still be counted through its processes.
        Err(error) if error.kind() == ErrorKind::Denied && !subjects.is_empty() && options.backend != Backend::Bpf => {
            (setup.engine(Roster::new(Rule::named(&subjects), host, []), None)?, Some(error))
        }
        Err(error) => return Err(error),
    };
    setup.fall_back_to_processes(&mut engine, &subjects, refusal.as_ref())?;
    // A recording holds only cgroups.
    if *selection == Selection::All
        && !options.record
        && let Some(finder) = V1Jobs::new(host)?
    {
        let counters = ProcessCounters::new(host, &setup.choice.events);
        let layout = setup.layout(counters.scope);
        engine.follow_v1_jobs(finder, Box::new(counters), layout);
    }
    if !engine.has_rows_to_come() {
        host.warn(Code::NoWorkloads, "there is nothing to count yet; cgroups are picked up as they appear");
    }
    engine.start(options.record);
    Ok(engine)
}

/// A loop that only follows the selection's cgroups as they come and go, if it has any. Its rows mean nothing else.
pub(super) fn start_without_counters(host: &Host, selection: &Selection) -> Result<Engine> {
    let (roster, extent) = match plan(host, selection) {
        Ok(Plan { roster, extent, .. }) => (roster, extent),
        Err(_) => (Roster::new(Rule::named(&[]), host, []), None),
    };
    let follow = |extent| {
        Ok::<_, Error>((Box::new(Follower::new(host.perf_hierarchy()?, extent)) as _, Box::new(NoCounters) as _))
    };
    let mut engine = Engine::new(Parts {
        host: host.clone(),
        layout: Layout::new(Events::software().into(), Scope::User),
        clock: Box::new(SystemClock),
        roster,
        cgroups: extent.map(follow).transpose()?,
        ending: Ending::TargetsEnd,
    });
    engine.open_counters()?;
    engine.start(false);
    Ok(engine)
}

/// What a selection comes to on a host.
pub(super) struct Plan<'a> {
    pub roster: Roster,
    /// `None` if nothing that was named has a cgroup.
    pub extent: Option<Extent>,
    /// What each named target stands for.
    pub subjects: Vec<(&'a Target, Subject)>,
}

pub(super) fn plan<'a>(host: &Host, selection: &'a Selection) -> Result<Plan<'a>> {
    let open_ended = |rule, top: &CgroupPath, levels| Plan {
        roster: Roster::new(rule, host, []),
        extent: Some(Extent::default().with(top, levels)),
        subjects: Vec::new(),
    };
    match selection {
        Selection::All => {
            let top = host.perf_hierarchy()?.top;
            Ok(open_ended(Rule::All, &top, MAX_DEPTH.saturating_sub(top.depth())))
        }
        Selection::Under(target) => {
            let parent =
                selection::parent(host, target, &selection::workloads_for(host, std::slice::from_ref(target))?)?;
            selection::require_cgroup(host, &parent)?;
            Ok(open_ended(Rule::Under(parent.clone()), &parent, 1))
        }
        Selection::Targets(targets) => {
            let workloads = selection::workloads_for(host, targets)?;
            let subjects = selection::resolve(host, targets, &workloads)?;
            let mut extent: Option<Extent> = None;
            for (target, subject) in &subjects {
                let Some(cgroup) = &subject.cgroup else { continue };
                selection::require_cgroup(host, cgroup)?;
                let (top, levels) = where_to_expect(target, subject, cgroup, &host.perf_hierarchy()?.top);
                extent = Some(extent.unwrap_or_default().with(&top, levels));
            }
            Ok(Plan { roster: Roster::new(Rule::named(&subjects), host, workloads), extent, subjects })
        }
    }
}

struct Setup<'a> {
    host: &'a Host,
    options: &'a Options,
    choice: Choice,
}

impl Setup<'_> {
    fn layout(&self, allowed: Scope) -> Layout {
        Layout::new(self.choice.clone(), allowed)
    }

    /// An engine with its counters open for the cgroups in `extent`, or with `None` for no cgroups at all.
    fn engine(&self, roster: Roster, extent: Option<Extent>) -> Result<Engine> {
        let mut parts = Parts {
            host: self.host.clone(),
            layout: self.layout(Scope::UserKernel),
            clock: Box::new(SystemClock),
            roster,
            cgroups: None,
            ending: if self.options.await_restarts { Ending::PodsEnd } else { Ending::TargetsEnd },
        };
        if let Some(extent) = extent {
            let hierarchy = self.host.perf_hierarchy()?;
            let mut opener = KernelOpener::new(&hierarchy, &self.choice.events, self.options.backend)?;
            opener.prefers_bpf = self.options.whole_lives;
            opener.ring_size = self.options.ring_size;
            parts.cgroups = Some((Box::new(Follower::new(hierarchy, extent)), Box::new(opener)));
        }
        let mut engine = Engine::new(parts);
        engine.open_counters().map_err(|error| explain_denial(self.host, error, Goal::Cgroup))?;
        Ok(engine)
    }

    /// Follows the processes of each subject that has no cgroup, or whose cgroup met with `refusal`.
    fn fall_back_to_processes(
        &self,
        engine: &mut Engine,
        subjects: &[(&Target, Subject)],
        refusal: Option<&Error>,
    ) -> Result<()> {
        let needs_processes = |subject: &Subject| subject.cgroup.is_none() || refusal.is_some();
        if !subjects.iter().any(|(_, subject)| needs_processes(subject)) {
            return Ok(());
        }
        let counters = ProcessCounters::new(self.host, &self.choice.events);
        let (scope, layout) = (counters.scope, self.layout(counters.scope));
        engine.set_process_counters(Box::new(counters), layout.clone());
        for (rank, (target, subject)) in
            subjects.iter().enumerate().filter(|(_, (_, subject))| needs_processes(subject))
        {
            let followed = match refusal.filter(|_| subject.cgroup.is_some()) {
                Some(refusal) if target.is_pid() => Err(refusal.clone().with_detail(WITHOUT_PRIVILEGE)),
                Some(refusal) if !target.allows_processes() || self.options.record => Err(refusal.clone()),
                _ => self.follow_processes(engine, target, subject, rank, scope),
            };
            followed.map_err(|error| with_cpu_usage(self.host, error, subject))?;
        }
        layout.warnings().for_each(|note| self.host.add_warning(note));
        Ok(())
    }

    fn follow_processes(
        &self,
        engine: &mut Engine,
        target: &Target,
        subject: &Subject,
        rank: usize,
        scope: Scope,
    ) -> Result<()> {
        let host = self.host;
        let why = match (&subject.cgroup, &subject.workload) {
            (None, Some(instance)) if instance.is_instance() => {
                format!("{target} has no cgroup of its own ({})", apptainer::why_no_cgroup(host, instance))
            }
            (None, _) => {
                format!("{target} has no cgroup of its own (its scheduler has made none for perf_event on cgroup v1)")
            }
            (Some(_), _) => format!("you may not count the cgroup of {target}"),
        };
        if self.options.record || self.options.backend == Backend::Bpf {
            return Err(Error::unsupported(why).with_fix("count its processes with plain `cgperf stat`"));
        }
        let followed = require_process(host, subject).and_then(|()| engine.follow_processes(subject.clone(), rank));
        followed.map_err(|error| {
            explain_denial(host, error, Goal::OwnProcesses)
                .with_detail(format_args!("{why}, so its processes were tried"))
        })?;
        let mode = if scope == Scope::User { ", in user mode only" } else { "" };
        host.warn(Code::FollowingProcesses, format_args!("{why}; following its processes{mode}"));
        Ok(())
    }
}

fn require_process(host: &Host, subject: &Subject) -> Result<()> {
    let pids = subject.members().map(|members| members.pids(host)).transpose()?.flatten();
    if pids.is_none_or(|pids| pids.is_empty()) {
        return Err(Error::not_found("it has no process to follow").with_fix("start its work first"));
    }
    Ok(())
}

/// The part of the tree in which a target may come back: its own path, or for a name, among its siblings. A container
/// may also come back in a new pod.
fn where_to_expect(target: &Target, subject: &Subject, cgroup: &CgroupPath, top: &CgroupPath) -> (CgroupPath, usize) {
    let wanted_levels = match &subject.workload {
        Some(workload) if target.is_name() => 1 + usize::from(workload.pod_uid.is_some() && !workload.is_pod()),
        _ => 0,
    };
    let (mut ancestor, mut levels) = (cgroup.clone(), 0);
    while let Some(parent) = ancestor.parent().filter(|parent| levels < wanted_levels && top.contains(parent)) {
        (ancestor, levels) = (parent, levels + 1);
    }
    (ancestor, levels)
}

/// Gives a bare refusal the cause and the fix that `doctor` would find.
pub(super) fn explain_denial(host: &Host, error: Error, goal: Goal) -> Error {
    if error.kind() == ErrorKind::Denied && error.fix().is_none() { access::explain(host, error, goal) } else { error }
}

/// Adds to a refusal what anyone may read about the cgroup.
fn with_cpu_usage(host: &Host, error: Error, subject: &Subject) -> Error {
    let Some(Members::Cgroup { controller, cgroup }) = subject.members().filter(|_| error.kind() == ErrorKind::Denied)
    else {
        return error;
    };
    let Ok(Some(hierarchy)) = host.hierarchy(controller) else { return error };
    let (Some(before), start) = (hierarchy.cpu_usage_us(&cgroup), Instant::now()) else { return error };
    std::thread::sleep(USAGE_SAMPLE);
    let Some(after) = hierarchy.cpu_usage_us(&cgroup).filter(|&after| after >= before) else { return error };
    let cpus = Duration::from_micros(after - before).div_duration_f64(start.elapsed());
    let file = if hierarchy.is_v2() { "cpu.stat" } else { "cpuacct.usage" };
    let seconds = after as f64 / 1e6;
    error.with_detail(format_args!("{file} of {cgroup}: {seconds:.2} s of CPU used so far, {cpus:.2} CPUs busy now"))
}
