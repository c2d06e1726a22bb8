//! The rules on made-up facts, the statistics on seeded noise, and damaged files. The lab tries real sicknesses.

use super::compare::{self, Measure, Verdict};
use super::facts::{Memory, *};
use super::*;
use crate::error::ErrorKind;
use crate::workload::Kind;

const MIB: u64 = 1 << 20;

/// One thread that keeps its one CPU busy for ten seconds.
fn healthy() -> Facts {
    let none = Stall { some_s: Some(0.0), full_s: Some(0.0) };
    Facts {
        elapsed_s: 10.0,
        runtime: Some(Kind::Slurm),
        work: Work {
            cpu_s: Some(10.0),
            user_s: Some(9.9),
            system_s: Some(0.1),
            faults: Some(100.0),
            major_faults: Some(0.0),
            refaults: Some(0.0),
        },
        pressure: Pressure { cpu: none, memory: none, io: none },
        threads: Some(threads(1.0, 1)),
        allowed_cpus: Some(1),
        reservation: Reservation::Job,
        quotas: Some(Vec::new()),
        memory: Memory {
            oom_kills: Some(0),
            anon_bytes: Some(10 * MIB),
            huge_bytes: Some(0),
            host_nodes: Some(1),
            ..Memory::default()
        },
        hugetlb: Some(Vec::new()),
        ..Facts::default()
    }
}

fn threads(runnable: f64, usable_cpus: u32) -> Threads {
    let wanted_cpus = runnable.min(usable_cpus.into());
    let queued = Some(runnable - wanted_cpus);
    Threads {
        samples: 50,
        runnable,
        wanted_cpus,
        cpus_when_awake: wanted_cpus,
        usable_cpus,
        queued,
        ..Threads::default()
    }
}

fn stall(some_s: f64, full_s: f64) -> Stall {
    Stall { some_s: Some(some_s), full_s: Some(full_s) }
}

fn quota(throttled_s: f64) -> Option<Vec<Quota>> {
    let (cpus, period_s, periods) = (0.5, 0.1, 100);
    let (owner, holds_all) = (Some(Kind::Kubernetes), true);
    Some(vec![Quota {
        owner,
        holds_all,
        cpus,
        period_s,
        periods,
        throttled_periods: periods,
        throttled_s,
        ..Quota::default()
    }])
}

fn findings(change: impl FnOnce(&mut Facts)) -> Vec<Finding> {
    let mut facts = healthy();
    change(&mut facts);
    rules::check(&facts, &BTreeMap::new()).0
}

fn ids(change: impl FnOnce(&mut Facts)) -> Vec<String> {
    findings(change).into_iter().map(|finding| finding.id).collect()
}

#[test]
fn a_healthy_job_has_no_finding_and_only_top_down_unchecked() {
    let (findings, unchecked) = rules::check(&healthy(), &BTreeMap::new());
    assert_eq!(findings, []);
    assert!(unchecked.len() == 5 && unchecked.iter().all(|rule| rule.why.contains("top-down")), "{unchecked:?}");
}

#[test]
fn without_facts_every_rule_is_unchecked_and_every_figure_unknown() {
    let (subject, refusal) = (Subject { cgroup: None, workload: None }, Error::usage("no"));
    let report = Report::new(&subject, &Facts { elapsed_s: 5.0, ..Facts::default() }, Err(&refusal));
    assert_eq!((report.findings.len(), report.unchecked.len()), (0, rules::RULES.len()));
    assert_eq!((report.cpu, report.memory, report.waited), Default::default());
}

#[test]
fn a_denial_does_not_hide_that_there_is_no_pmu() {
    let (subject, denial) = (Subject { cgroup: None, workload: None }, Error::new(ErrorKind::Denied, "it is denied"));
    let why = |lacks_pmu| Report::new(&subject, &Facts { lacks_pmu, ..Facts::default() }, Err(&denial)).notes.remove(0);
    assert_eq!(why(true).message, "this host has no hardware counters (no PMU), and it is denied");
    assert_eq!(why(false).message, "it is denied");
}

#[test]
fn the_book_has_a_section_for_each_finding() {
    let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../book/src/why-slow.md")).unwrap();
    for (id, _) in rules::RULES {
        assert!(page.contains(&format!("<a id=\"{id}\"></a>")), "{id}");
    }
}

#[test]
fn a_quota_and_a_neighbour_are_told_apart_and_the_costlier_comes_first() {
    let waiting =
        |throttled_s: f64| ids(|facts| (facts.pressure.cpu, facts.quotas) = (stall(7.0, 7.0), quota(throttled_s)));
    assert_eq!(waiting(7.0), ["throttled"]);
    assert_eq!(waiting(5.0), ["throttled", "starved"]);
    assert_eq!(waiting(2.0), ["starved", "throttled"]);
    assert_eq!(waiting(0.0), ["starved"]);
    // A parent's quota runs out because of a sibling, while this workload sleeps.
    assert_eq!(ids(|facts| facts.quotas = quota(7.0)), [""; 0]);
}

#[test]
fn advice_is_in_the_terms_of_whoever_set_the_limit() {
    let advice = |change: fn(&mut Facts)| findings(change).remove(0).advice;
    assert!(advice(|facts| (facts.pressure.cpu, facts.quotas) = (stall(5.0, 5.0), quota(5.0))).contains("limits.cpu"));
    assert!(advice(|facts| facts.allowed_cpus = Some(2)).starts_with("Ask for -c1"));
    assert!(advice(|facts| facts.threads = Some(threads(16.0, 1))).contains("OMP_NUM_THREADS=1, or ask for -c16"));
    assert!(advice(|facts| (facts.threads, facts.allowed_cpus) = (Some(threads(4.0, 1)), Some(4))).contains("bound"));
}

/// The ids and advice for a job on `cpus` CPUs, whose `runnable` threads belong to `processes` and may use `usable` CPUs.
fn advice_on_cpus(cpus: u32, cores: u32, usable: u32, runnable: f64, processes: f64) -> Vec<String> {
    let found = findings(|facts| {
        (facts.allowed_cpus, facts.reserved_cores) = (Some(cpus), Some(cores));
        facts.work.cpu_s = Some(runnable.min(usable.into()) * facts.elapsed_s);
        facts.threads = Some(Threads { busy_processes: processes, ..threads(runnable, usable) });
    });
    found.into_iter().map(|finding| format!("{}: {}", finding.id, finding.advice)).collect()
}

#[test]
fn one_thread_for_each_core_is_full_use() {
    assert_eq!([advice_on_cpus(2, 1, 2, 1.0, 1.0), advice_on_cpus(64, 32, 64, 32.0, 32.0)], [[""; 0]; 2]);
    let advice = "idle-cpus: Ask for -c2 with --hint=nomultithread, or run more threads, as with OMP_NUM_THREADS=8.";
    assert_eq!(advice_on_cpus(16, 8, 16, 2.0, 1.0), [advice]);
    let cpu =
        Cpu { used: Some(6.0), allocated: Some(16.0), cores_allocated: Some(8.0), is_reserved: true, ..Cpu::default() };
    assert_eq!(Report { cpu, elapsed_s: 10.0, ..Report::default() }.wasted_s(), Some(40.0));
}

#[test]
fn a_thread_count_is_for_each_process() {
    let more = "or ask for 4 CPUs on each node, over all its tasks.";
    let each = format!("oversubscribed: Run one thread for each CPU, as with OMP_NUM_THREADS=1, {more}");
    assert_eq!(advice_on_cpus(2, 2, 2, 4.0, 2.0), [each]);
    let fewer = format!("oversubscribed: Run no more than 2 of its processes at a time, with one thread each, {more}");
    assert_eq!(advice_on_cpus(2, 2, 2, 4.0, 4.0), [fewer]);
    assert!(
        advice_on_cpus(8, 8, 8, 2.0, 2.0)[0]
            .ends_with("all its tasks, or run more threads, as with OMP_NUM_THREADS=4.")
    );
    assert!(advice_on_cpus(8, 8, 8, 5.0, 5.0)[0].ends_with("or run 8 processes."));
}

#[test]
fn threads_that_are_bound_together_are_not_told_to_be_more() {
    let [advice] = &advice_on_cpus(4, 4, 1, 4.0, 1.0)[..] else { panic!("one cause should give one finding") };
    assert!(advice.contains("bound"), "{advice}");
}

#[test]
fn a_job_that_computes_throughout_is_not_said_to_do_nothing() {
    let summary = |cpu_s: f64| {
        findings(|facts| (facts.pressure.io, facts.work.cpu_s) = (stall(4.0, 4.0), Some(cpu_s))).remove(0).summary
    };
    assert!(summary(6.0).contains("nothing but") && !summary(11.0).contains("nothing but"));
}

#[test]
fn suspects_need_a_real_size_and_must_account_for_the_wait() {
    let suspects = |ran_s: &[f64]| {
        let neighbour =
            |(name, &ran_s): (usize, &f64)| Neighbour { name: name.to_string(), ran_s, ..Neighbour::default() };
        let busiest = ran_s.iter().enumerate().map(neighbour).collect();
        let neighbours = Neighbours { watched_s: 10.0, total_s: ran_s.iter().sum(), busiest };
        let starved =
            findings(|facts| (facts.pressure.cpu, facts.neighbours) = (stall(5.0, 5.0), neighbours)).remove(0);
        starved.suspects.len()
    };
    assert_eq!([suspects(&[3.0, 1.9, 0.1]), suspects(&[1.0]), suspects(&[0.5; 10]), suspects(&[])], [2, 0, 0, 0]);
}

#[test]
fn waits_for_io_are_memorys_only_while_it_reads_in_what_it_lost() {
    let reading = |refaults: f64| {
        ids(|facts| {
            (facts.pressure.io, facts.pressure.memory) = (stall(3.7, 3.7), stall(0.2, 0.2));
            facts.memory.limits = vec![MemoryLimit { bytes: 16 * MIB, hits: 900, ..MemoryLimit::default() }];
            facts.work.refaults = Some(refaults);
        })
    };
    assert_eq!([reading(50_000.0), reading(0.0)], [["memory-pressure"], ["io-wait"]]);
}

#[test]
fn memory_that_is_touched_once_is_no_storm() {
    let faulting = |gained_pages| {
        ids(|facts| {
            (facts.work.faults, facts.work.system_s, facts.work.user_s) = (Some(400_000.0), Some(9.0), Some(1.0));
            facts.memory.gained_pages = Some(gained_pages);
        })
    };
    assert_eq!([faulting(256), faulting(399_000)], [vec!["fault-storm"], vec![]]);
}

#[test]
fn cpus_are_idle_only_if_they_are_set_aside() {
    let idle = |reservation, runnable: f64| {
        !ids(|facts| {
            (facts.allowed_cpus, facts.reservation, facts.threads) = (Some(8), reservation, Some(threads(runnable, 8)));
            facts.work.cpu_s = Some(10.0 * runnable);
        })
        .is_empty()
    };
    assert_eq!(
        [idle(Reservation::Cpus, 1.0), idle(Reservation::None, 1.0), idle(Reservation::Cpus, 7.0)],
        [true, false, false]
    );
    assert_eq!([idle(Reservation::Job, 0.0), idle(Reservation::Cpus, 0.0)], [true, false]);
}

#[test]
fn a_reservation_is_no_promise_of_pages_on_its_own_node() {
    let short = |local_free_bytes, available_bytes| {
        let (usage_bytes, reserved_bytes) = (Some(4 * MIB), Some(16 * MIB));
        let pool = Hugetlb {
            size_bytes: 2 * MIB,
            usage_bytes,
            reserved_bytes,
            available_bytes,
            local_free_bytes,
            ..Hugetlb::default()
        };
        ids(|facts| facts.hugetlb = Some(vec![pool]))
    };
    assert_eq!(
        [short(Some(2 * MIB), Some(64 * MIB)), short(Some(12 * MIB), Some(0))],
        [vec!["hugepages-short"], vec![]]
    );
}

#[test]
fn top_down_shares_become_findings() {
    let found = |shares: &[(&str, f64)]| {
        let metrics = shares.iter().map(|&(name, share)| (name.to_owned(), Some(share))).collect();
        rules::check(&healthy(), &metrics).0.into_iter().map(|finding| finding.id).collect::<Vec<_>>()
    };
    assert_eq!(
        found(&[("backend_bound", 0.6), ("memory_bound", 0.488), ("core_bound", 0.114)]),
        ["memory-bound", "core-bound"]
    );
    assert_eq!(found(&[("backend_bound", 0.15), ("core_bound", 0.14), ("frontend_bound", 0.1)]), [""; 0]);
    let all = [("frontend_bound", 0.2), ("bad_speculation", 0.3), ("smt_contention", 0.4)];
    assert_eq!(found(&all), ["smt-contention", "bad-speculation", "frontend-bound"]);
}

/// Draws times around 1, with a relative spread of about `spread`.
type Noise = fn(&mut fastrand::Rng, f64) -> f64;

fn normal(random: &mut fastrand::Rng, spread: f64) -> f64 {
    1.0 + spread * ((0..12).map(|_| random.f64()).sum::<f64>() - 6.0)
}

/// The share of 4,000 comparisons that reach a verdict, where B takes `factor` times as long as A.
fn decided(noise: Noise, runs: [usize; 2], spreads: [f64; 2], factor: f64) -> f64 {
    let mut random = fastrand::Rng::with_seed(12);
    let is_decided = |_: &u32| {
        let a: Vec<f64> = (0..runs[0]).map(|_| noise(&mut random, spreads[0])).collect();
        let b: Vec<f64> = (0..runs[1]).map(|_| factor * noise(&mut random, spreads[1])).collect();
        Measure::new("", Some(&a), Some(&b)).verdict != Verdict::Undecided
    };
    (0..4000).filter(is_decided).count() as f64 / 4000.0
}

#[test]
fn equal_sides_are_called_different_no_more_than_one_time_in_twenty() {
    let skewed: Noise = |random, spread| 1.0 - spread * (1.0 - random.f64()).ln();
    let with_outliers: Noise = |random, spread| normal(random, spread) * if random.u8(..10) == 0 { 2.0 } else { 1.0 };
    for noise in [normal, skewed, with_outliers] {
        for runs in [[2, 2], [5, 5], [10, 10], [30, 30], [4, 8]] {
            let rate = decided(noise, runs, [0.1, 0.1], 1.0);
            assert!(rate <= 0.05, "{rate} at {runs:?}");
        }
    }
    assert!(decided(normal, [5, 10], [0.05, 0.1], 1.0) <= 0.05);
    assert!(decided(normal, [10, 10], [0.05, 0.05], 1.1) > 0.9, "a real change is found");
}

#[test]
fn the_interval_is_that_of_a_table_of_t() {
    // Each mean has a relative standard error of 1/(10 * sqrt(3)), and t(0.98) is 4.849 at two degrees of freedom.
    let measure = Measure::new("", Some(&[9.0, 10.0, 11.0]), Some(&[18.0, 20.0, 22.0]));
    let margin = 4.849 * (2.0_f64 / 300.0).sqrt();
    assert!((measure.low.unwrap() - (2.0 * (-margin).exp() - 1.0)).abs() < 1e-3, "{measure:?}");
    assert_eq!((measure.change, measure.verdict), (Some(1.0), Verdict::Higher));
    for (a, b) in [(&[1.0][..], &[9.0][..]), (&[0.0, 0.0], &[1.0, 2.0]), (&[0.1; 3], &[0.1; 7])] {
        assert_eq!(Measure::new("", Some(a), Some(b)).verdict, Verdict::Undecided);
    }
}

#[test]
fn a_comparison_says_when_its_sides_are_unlike() {
    let on = |processor: &str, scope: &str| {
        let (processor, scope) = (Some(processor.to_owned()), Some(scope.to_owned()));
        [1.0, 1.1].map(|elapsed_s| Report {
            elapsed_s,
            cpi: Some(1.0),
            processor: processor.clone(),
            scope: scope.clone(),
            ..Report::default()
        })
    };
    let unlike = compare::compare(&on("Zen 4", "user"), &on("Zen 5", "user+kernel"));
    assert_eq!(unlike.doubts.iter().map(Note::code).collect::<Vec<_>>(), ["different_processors", "unlike_runs"]);
    assert_eq!((unlike.measures[2].name.as_str(), unlike.measures[2].a), ("cpi", None));
    assert_eq!(compare::compare(&on("Zen 4", "user"), &on("Zen 4", "user")).doubts, []);
}

#[test]
fn a_sampled_peak_is_neither_0_nor_above_the_limit() {
    let peak = |peak_mib: u64, anon_mib: u64, peak_is_exact| {
        let limits = vec![MemoryLimit { bytes: 100 * MIB, holds_all: true, ..MemoryLimit::default() }];
        let (peak_bytes, anon_bytes) = (Some(peak_mib * MIB), Some(anon_mib * MIB));
        Memory { peak_bytes, peak_is_exact, anon_bytes, limits, ..Memory::default() }.peak().map(|bytes| bytes / MIB)
    };
    assert_eq!([peak(90, 60, false), peak(130, 60, false), peak(101, 60, true)], [Some(90), Some(60), Some(101)]);
    assert_eq!([peak(0, 0, false), peak(130, 120, false)], [None, None]);
}
