//! What a recording's events give, on the processor that its root describes.

use std::collections::BTreeMap;

use super::read::Recording;
use crate::counter::choice::Request;
use crate::error::Result;
use crate::event::{Event, MAX_EVENTS};
use crate::host::Host;
use crate::host::cpus::CpuSet;
use crate::host::pmu::Pmu;
use crate::host::processor::{CoreKind, Processor};
use crate::measure::{Choice, Layout, TIMES, metric};

/// No work goes this long without a miss of any kind.
const SURELY_MISSES_NS: u64 = 10_000_000;

impl Recording {
    /// Keeps only what `request` needs, if that names its events.
    pub(crate) fn choose(&mut self, host: &Host, request: &Request) -> Result<Choice> {
        let mut choice = Choice { events: self.events.clone(), ..request.choice(self.events.clone()) };
        choice.processor = self.processor(host);
        choice.silent = self.header.silent.clone().unwrap_or_else(|| self.silent_events(&choice.processor));
        choice.units = self.header.units.clone();
        if let Some(wanted) = &request.events {
            let mut metrics = Layout::new(choice.clone(), self.scope).metrics;
            metrics.retain(|metric| request.topics.iter().any(|topic| metric.belongs_to(topic)));
            self.keep_only(wanted, &metrics.iter().flat_map(|metric| metric.places()).collect::<Vec<_>>())?;
            choice.events = self.events.clone();
            return Ok(choice);
        }
        choice.named.clear();
        // A newer cgperf may know more names.
        choice.optional_topics.extend(self.header.metrics.iter().filter_map(|name| metric::topic(name).ok()));
        Ok(choice)
    }

    /// Where the root lists no PMU, the events that name one tell the kinds of core and their CPUs.
    fn processor(&self, host: &Host) -> Processor {
        let mut processor = host.processor();
        let pmu_of = |event: &Event| event.code.and(event.pmu()).map(str::to_owned);
        if processor.kinds[0].pmu.is_some() || !self.events.list.iter().any(|event| pmu_of(event).is_some()) {
            return processor;
        }
        let pmus: Vec<Option<String>> = self.events.each_group().map(|group| group.iter().find_map(pmu_of)).collect();
        let mut cpus: BTreeMap<&String, CpuSet> = pmus.iter().flatten().map(|name| (name, CpuSet::new())).collect();
        for reading in self.records.iter().filter_map(|record| self.reading(record)) {
            if let Some(name) = &pmus[reading.group] {
                cpus.entry(name).or_default().insert(reading.cpu_or_thread);
            }
        }
        let identity = processor.kinds[0].identity;
        let kind = |(name, cpus): (&String, CpuSet)| CoreKind {
            identity,
            pmu: Some(Pmu { name: name.clone(), kind: 0, cpus: Some(cpus) }),
        };
        processor.kinds = cpus.into_iter().map(kind).collect();
        processor
    }

    /// The counters of misses that read 0 throughout, for every cgroup.
    fn silent_events(&self, processor: &Processor) -> Vec<String> {
        let (mut has_counted, mut longest_ns) = ([false; MAX_EVENTS], [0; MAX_EVENTS]);
        for reading in self.records.iter().filter_map(|record| self.reading(record)) {
            let Some(words) = reading.words else { continue };
            for (place, &count) in self.events.groups[reading.group].clone().zip(&words[TIMES..]) {
                let column = self.events.column_of(place);
                has_counted[column] |= count > 0;
                longest_ns[column] = longest_ns[column].max(words[1]);
            }
        }
        let is_silent = |&(column, event): &(usize, &Event)| {
            !has_counted[column] && longest_ns[column] > SURELY_MISSES_NS && event.counts_misses(processor)
        };
        self.events.distinct().enumerate().filter(is_silent).map(|(_, event)| event.name.clone()).collect()
    }
}
