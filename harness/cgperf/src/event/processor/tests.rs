//! Holds each table to what a real perf opens and derives. `ci/oracle` makes the file of its answers.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::{Method, Model, Needs, model_of};
use crate::host::pmu::Pmu;
use crate::host::processor::{CoreKind, Identity};

/// Events are written as `TYPE:CONFIG`, in hexadecimal.
#[derive(Deserialize)]
struct Answer {
    name: String,
    cpuid: String,
    pmu: String,
    smt: bool,
    events: BTreeMap<String, Vec<String>>,
    trials: Vec<Trial>,
}

#[derive(Deserialize)]
struct Trial {
    counts: BTreeMap<String, f64>,
    percent: BTreeMap<String, f64>,
}

fn answers() -> Vec<Answer> {
    let lines = include_str!("perf-answers.jsonl").lines();
    let answers: Vec<Answer> = lines.map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(answers.len() > 20);
    answers
}

fn hex(text: &str) -> u64 {
    u64::from_str_radix(text.rsplit([':', 'x']).next().unwrap(), 16).unwrap()
}

fn kind(identity: Identity, pmu: &str) -> CoreKind {
    CoreKind { identity, pmu: Some(Pmu { name: pmu.to_owned(), kind: 4, cpus: None }) }
}

impl Answer {
    fn model(&self) -> &'static Model {
        let identity = match self.cpuid.split('-').collect::<Vec<_>>()[..] {
            ["GenuineIntel", "6", model, _] => Identity::Intel { family: 6, model: hex(model) as u32 },
            [_, family, model, _] => Identity::Amd { family: family.parse().unwrap(), model: hex(model) as u32 },
            _ => Identity::of_midr(hex(&self.cpuid) as u32),
        };
        model_of(&kind(identity, &self.pmu)).expect(&self.name)
    }

    fn codes(&self, purpose: &str) -> BTreeSet<u64> {
        self.events.get(purpose).into_iter().flatten().map(|event| hex(event)).collect()
    }

    fn methods(&self) -> Vec<&'static Method> {
        self.model().top_down.iter().filter(|method| method.suits(Some(self.smt))).collect()
    }

    fn base(&self, method: &Method) -> u64 {
        let generic = self.model().generic.iter().find(|(code, _)| *code == method.base);
        generic.map_or(method.base.config, |&(_, raw)| raw)
    }

    fn codes_of(&self, method: &Method) -> BTreeSet<u64> {
        method.events().into_iter().chain([self.base(method)]).collect()
    }
}

#[test]
fn misses_are_the_events_that_perf_knows_by_those_names() {
    for answer in answers() {
        let misses = answer.model().misses;
        let ours = [
            ("l1d", misses.l1d),
            ("l2", misses.l2),
            ("llc", misses.llc),
            ("branch", misses.branch),
            ("dtlb", misses.dtlb),
        ];
        for (purpose, codes) in ours {
            let mut theirs = answer.codes(purpose);
            // AMD's unit masks add up, so one counter does for several of perf's names.
            if answer.cpuid.contains("AMD") {
                theirs = theirs.into_iter().reduce(|all, code| all | code).into_iter().collect();
            }
            assert_eq!(BTreeSet::from_iter(codes.iter().copied()), theirs, "{} {purpose}", answer.name);
        }
    }
}

#[test]
fn top_down_opens_what_perf_opens() {
    for answer in answers() {
        let ours: Vec<BTreeSet<u64>> = answer.methods().into_iter().map(|method| answer.codes_of(method)).collect();
        let opened = answer.trials.first().map(|trial| trial.counts.keys().map(|event| hex(event)).collect());
        // perf has no formula for these two, but knows their events by name.
        let (for_split, by_counters) = (answer.codes("split"), Some(answer.codes("counters")));
        let theirs = opened.map(|opened: BTreeSet<u64>| &opened | &for_split).into_iter();
        assert_eq!(
            ours,
            Vec::from_iter(theirs.chain(by_counters.filter(|codes| !codes.is_empty()))),
            "{}",
            answer.name
        );
    }
}

#[test]
fn shares_of_random_counts_are_perfs() {
    for answer in answers() {
        for trial in &answer.trials {
            let method = answer.methods()[0];
            let count =
                |code| trial.counts.iter().find(|(event, _)| hex(event) == code).map_or(f64::NAN, |(_, &count)| count);
            let shares = (method.formula)(&|code| count(code) / count(answer.base(method)));
            let ours = BTreeMap::from([
                ("retiring", shares.retiring),
                ("frontend_bound", shares.frontend),
                ("bad_speculation", shares.bad_speculation),
                ("backend_bound", shares.backend),
                ("smt_contention", shares.smt),
                ("memory_bound", shares.memory),
                ("core_bound", shares.core),
            ]);
            assert_eq!(shares.known(), trial.percent.len(), "{}", answer.name);
            for (name, &percent) in &trial.percent {
                let ours = 100.0 * ours[name.as_str()];
                // Some of perf's formulas stop at 0.
                let agrees = (ours - percent).abs() < 1e-3 || (percent == 0.0 && ours < 0.0);
                assert!(agrees, "{} {name}: {ours}, and perf has {percent}", answer.name);
            }
        }
    }
}

#[test]
fn ordinary_counters_give_what_the_register_gives() {
    for answer in answers().iter().filter(|answer| answer.methods().len() > 1) {
        let [register, counters] = answer.methods()[..] else { panic!("{}", answer.name) };
        assert_eq!((register.needs, counters.needs), (Needs::MetricsRegister, Needs::Nothing));
        let rate = |code| match code {
            0x8000 | 0x2c2 => 0.3,
            0x8100 => 0.1,
            0x8200 | 0x19c => 0.2,
            0x8300 | 0x2a4 => 0.4,
            0x8700 | 0x10a4 => 0.25,
            _ => 0.01,
        };
        let [a, b] = [register, counters].map(|method| (method.formula)(&rate));
        let pairs = a.first_level().into_iter().zip(b.first_level()).take(4).chain([(a.memory, b.memory)]);
        assert!(pairs.clone().all(|(a, b)| (a - b).abs() < 1e-9), "{}: {:?}", answer.name, Vec::from_iter(pairs));
    }
}

#[test]
fn a_processor_that_is_not_listed_gets_no_other_ones_codes() {
    let zen_6 = Identity::Amd { family: 0x1a, model: 0x50 };
    let (broadwell, nova_lake) = (Identity::Intel { family: 6, model: 0x4f }, Identity::Intel { family: 18, model: 1 });
    let (cortex_a57, other_maker) = (Identity::of_midr(0x411f_d070), Identity::of_midr(0x480f_d0c0));
    for identity in [zen_6, broadwell, nova_lake, cortex_a57, other_maker, Identity::Other] {
        assert!(model_of(&kind(identity, "cpu")).is_none(), "{identity:?}");
    }
}
