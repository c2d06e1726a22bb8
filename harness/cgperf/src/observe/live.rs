//! Samples workloads on the running kernel.

use std::collections::BTreeMap;
use std::os::fd::BorrowedFd;
use std::time::Instant;

use super::exits::ExitPoll;
use super::lifetime::Lifetime;
use super::neighbours::NeighbourNames;
use super::pacing::{CpuBudget, Rounds, cpu_time_of};
use super::place::Machine;
use super::{Sampler, Started};
use crate::error::Result;
use crate::host::Host;
use crate::measure::Row;
use crate::note::{Code, Note};
use crate::report::account::{Account, Progress};
use crate::workload::target::Subject;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pace {
    /// For seconds or minutes, with a search for each workload's neighbours.
    Intensive,
    /// For as long as the host runs.
    Sparing,
}

enum Schedule {
    Rounds(Rounds),
    /// One workload at a time: the next, and when.
    Budget(CpuBudget, Option<(Instant, u64)>),
}

pub(crate) struct LiveSampler {
    machine: Machine,
    exits: ExitPoll,
    boot_id: Option<String>,
    lifetimes: BTreeMap<u64, Lifetime>,
    schedule: Schedule,
    neighbour_names: NeighbourNames,
}

impl LiveSampler {
    pub(crate) fn new(host: &Host, pace: Pace) -> Result<Self> {
        Ok(Self {
            machine: Machine::read(host),
            exits: ExitPoll::new()?,
            boot_id: host.kernel_text("random/boot_id"),
            lifetimes: BTreeMap::new(),
            schedule: match pace {
                Pace::Intensive => Schedule::Rounds(Rounds::beside_workloads()),
                Pace::Sparing => Schedule::Budget(CpuBudget::new(), None),
            },
            neighbour_names: NeighbourNames::default(),
        })
    }
}

impl Sampler for LiveSampler {
    fn start(&mut self, workload: &Started) {
        // Rounds slow down as a measurement goes on, so a new measurement has its own.
        if let (Schedule::Rounds(rounds), true) = (&mut self.schedule, self.lifetimes.is_empty()) {
            *rounds = Rounds::beside_workloads();
        }
        self.lifetimes.extend(Lifetime::new(&self.machine, &self.exits, workload).map(|life| (workload.id, life)));
    }

    fn wakeup(&mut self) -> (Option<BorrowedFd<'_>>, Option<Instant>) {
        let due = match &mut self.schedule {
            Schedule::Rounds(rounds) => (!self.lifetimes.is_empty()).then_some(rounds.due),
            Schedule::Budget(budget, next) => {
                let credit = budget.next_credit();
                // Of those that wait for credit, the one that has waited longest goes first.
                let with_times = |(&id, lifetime): (&u64, &Lifetime)| {
                    let wanted = lifetime.due();
                    (if lifetime.is_urgent() { wanted } else { wanted.max(credit) }, wanted, id)
                };
                *next = self.lifetimes.iter().map(with_times).min().map(|(due, _, id)| (due, id));
                next.map(|(due, _)| due)
            }
        };
        (Some(self.exits.fd()), due)
    }

    fn sample(&mut self) -> Vec<u64> {
        let Self { machine, exits, lifetimes, .. } = self;
        for id in exits.ended() {
            lifetimes.get_mut(&id).into_iter().for_each(|lifetime| lifetime.read_totals(machine, exits));
        }
        match &mut self.schedule {
            Schedule::Rounds(rounds) if rounds.due <= Instant::now() => {
                let mut sampled: Vec<_> = lifetimes.values_mut().filter(|lifetime| lifetime.has_own_threads).collect();
                let cost = cpu_time_of(|| sampled.iter_mut().for_each(|lifetime| lifetime.sample(machine, exits)));
                let mut observers: Vec<_> = sampled.into_iter().map(|lifetime| &mut lifetime.observer).collect();
                rounds.finish(machine, &mut observers, cost);
            }
            Schedule::Budget(_, Some((due, id))) if *due <= Instant::now() => {
                lifetimes.get_mut(id).into_iter().for_each(|lifetime| lifetime.sample(machine, exits));
            }
            _ => {}
        }
        lifetimes.iter_mut().filter_map(|(&id, lifetime)| lifetime.has_just_begun_work().then_some(id)).collect()
    }

    fn add_row(&mut self, row: &Row) -> Option<Progress> {
        Some(self.lifetimes.get_mut(&row.id)?.add_row(row))
    }

    fn account(&mut self, id: u64, _subject: &Subject) -> Account {
        let Some(lifetime) = self.lifetimes.get_mut(&id) else {
            let why = Note::new(Code::EndedEarly, "its cgroup was gone before it could be read");
            return Account { facts: self.machine.facts(), why_timeless: Some(why), ..Account::default() };
        };
        let mut account = lifetime.account(&self.machine, &self.exits);
        account.cgroup_id =
            self.boot_id.as_ref().zip(lifetime.observer.cgroup_id()).map(|(boot, id)| format!("{boot}/{id}"));
        self.neighbour_names.apply(&self.machine, &mut account.facts.neighbours);
        account
    }

    fn stop(&mut self, id: u64) {
        self.lifetimes.remove(&id);
    }
}
