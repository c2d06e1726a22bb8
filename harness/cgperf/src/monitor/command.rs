//! Counts one command from its start to its end. Nothing comes or goes meanwhile, so it needs no loop.

use std::sync::Arc;
use std::time::Duration;

use super::Options;
use super::live::explain_denial;
use crate::access::Goal;
use crate::counter::inherited::InheritedCounters;
use crate::counter::perf::PerfCounters;
use crate::counter::{Counters, choice};
use crate::error::{Error, Result};
use crate::event::plan::{Binding, Plan};
use crate::event::{Events, Scope};
use crate::host::Host;
use crate::measure::{Accounted, Audit, Fault, Layout, Measurement, Row, Sample, Source, Tally, Totals};
use crate::note::Code;
use crate::workload::target::Subject;

/// Room for what the child does before its `exec` starts the counters.
const START_UP: Duration = Duration::from_millis(10);

pub(crate) struct CommandCounters {
    counters: Box<dyn Counters>,
    layout: Arc<Layout>,
    subject: Arc<Subject>,
    /// Since the start.
    tally: Tally,
}

impl CommandCounters {
    /// Counts the subject's cgroup, which is still empty, if it has one and that is allowed. Otherwise it counts the
    /// next program that this process starts.
    pub(crate) fn open(host: &Host, options: &Options, subject: &Subject) -> Result<Self> {
        let choice = choice::choose(host, &options.request, false)?;
        let by_cgroup =
            open_on_cgroup(host, &choice.events, subject).inspect_err(|error| log::debug!("{}", error.cause()));
        let (counters, scope): (Box<dyn Counters>, Scope) = match by_cgroup {
            Ok(counters) => (Box::new(counters), Scope::UserKernel),
            Err(_) => {
                let inherited = InheritedCounters::new(host, &choice.events);
                let mut counters = inherited.map_err(|error| explain_denial(host, error, Goal::OwnProcesses))?;
                counters.watch(0, 0, subject)?;
                let scope = counters.scope;
                (Box::new(counters), scope)
            }
        };
        let (layout, subject) = (Arc::new(Layout::new(choice, scope)), Arc::new(subject.clone()));
        Ok(Self { counters, layout, subject, tally: Tally::default() })
    }

    /// The counts since the start. `user` and `system` are the command's times by the kernel's accounts, against which
    /// the counted time is held.
    pub(crate) fn row(&mut self, elapsed: Duration, user: Duration, system: Duration) -> Row {
        self.counters.read(&mut |_, sample| self.tally.add(sample));
        if self.counters.trouble().is_some() {
            self.tally.add(Sample::Fault(Fault::everywhere(Code::CpuHotplug, "a CPU went offline or came online")));
        }
        let mut tally = self.tally.clone();
        let (mut totals, mut measurement) = (Totals::default(), Box::<Measurement>::default());
        totals.set(&self.layout, &tally);
        let counted = Duration::from_nanos(totals.busy_ns() as u64);
        let source = self.counters.source();
        let accounted =
            Accounted { at_least: (user + system).saturating_sub(START_UP), system, ..Accounted::default() };
        if (Audit { counted, accounted: Some(accounted), ..Audit::default() }).missing().is_some() {
            let (code, why) = match source {
                Source::Process => (Code::ProcessMissed, "a setuid or execute-only program drops its counters"),
                _ => (Code::LeftCgroup, "it ran outside its cgroup"),
            };
            let (counted_s, used_s) = (counted.as_secs_f64(), (user + system).as_secs_f64());
            let message = format!("only {counted_s:.2} s of its {used_s:.2} s of CPU time were counted: {why}");
            tally.add(Sample::Fault(Fault::everywhere(code, message)));
        }
        totals.set(&self.layout, &tally);
        measurement.set(&self.layout, &totals, true);
        let (subject, layout) = (self.subject.clone(), self.layout.clone());
        Row { id: 0, subject, parent: None, source, layout, elapsed, measurement: Some(measurement) }
    }
}

fn open_on_cgroup(host: &Host, events: &Events, subject: &Subject) -> Result<PerfCounters> {
    let hierarchy = host.perf_hierarchy()?;
    let cgroup = subject.cgroup.as_ref().filter(|_| hierarchy.is_v2());
    let id = cgroup.map(|cgroup| hierarchy.id(cgroup)).transpose()?.flatten();
    let id = id.ok_or_else(|| Error::unsupported("the command has no cgroup in perf_event's tree"))?;
    let mut counters = PerfCounters::new(&hierarchy, &Plan::new(host, events, Scope::UserKernel, Binding::Cpu)?, 1)?;
    counters.watch(0, id, subject)?;
    Ok(counters)
}
