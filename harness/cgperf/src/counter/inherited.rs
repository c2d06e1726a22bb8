//! Counts the next program that this process starts, and its descendants, from its first instruction.
//!
//! The counters are opened on this process and never run in it. A child inherits them, its `exec` enables them, and a
//! read adds up every copy. That takes no privilege, but the kernel takes them from a program that is setuid.

use super::group::{OpenGroup, Refusal};
use super::process::widest_scope;
use super::thread::ThreadCounters;
use super::{Counters, Sink, Slot};
use crate::error::Result;
use crate::event::plan::{Attribute, Binding, Plan};
use crate::event::{Events, Scope};
use crate::host::Host;
use crate::measure::Source;
use crate::workload::target::Subject;

pub(crate) struct InheritedCounters {
    events: Events,
    pub scope: Scope,
    /// `None` once released.
    thread: Option<ThreadCounters>,
    slot: Slot,
}

impl InheritedCounters {
    pub(crate) fn new(host: &Host, events: &Events) -> Result<Self> {
        Self::open(host, events, |attributes| {
            OpenGroup::open_disabled(attributes, |builder| {
                builder.enable_on_exec(true);
            })
        })
    }

    /// Counts the calling thread instead, from now on.
    pub(crate) fn of_this_thread(host: &Host, events: &Events) -> Result<Self> {
        let mut counters = Self::open(host, events, |attributes| OpenGroup::open(attributes, |_| {}))?;
        counters.read(&mut |_, _| {});
        Ok(counters)
    }

    fn open(host: &Host, events: &Events, open: fn(&[Attribute]) -> Result<OpenGroup, Refusal>) -> Result<Self> {
        let scope = widest_scope();
        let plan = Plan::new(host, events, scope, Binding::Thread)?;
        let thread = ThreadCounters::open(&plan, 0, open).map_err(|refusal| refusal.explain(None))?;
        Ok(Self { events: events.clone(), scope, thread: Some(thread), slot: 0 })
    }
}

impl Counters for InheritedCounters {
    fn source(&self) -> Source {
        Source::Process
    }

    fn watch(&mut self, slot: Slot, _id: u64, _subject: &Subject) -> Result<()> {
        self.slot = slot;
        self.read(&mut |_, _| {});
        Ok(())
    }

    fn release(&mut self, _slot: Slot, sink: Sink<'_>) {
        self.read(sink);
        self.thread = None;
    }

    fn read(&mut self, sink: Sink<'_>) {
        if let Some(thread) = &mut self.thread {
            thread.read(&self.events, |sample| sink(self.slot, sample));
        }
    }
}
