//! The arithmetic on synthetic counts, and helpers that make rows for other modules' tests.

use std::sync::Arc;
use std::time::Duration;

use super::metric::{self, Formula, Input, METRICS, Metric, Style};
use super::*;
use crate::event::{Events, Scope, names};
use crate::host::cgroup::CgroupPath;
use crate::note::Code;
use crate::workload::target::Subject;

/// A CPU, a group, and what its times and values grew by.
pub(crate) type Counted = (u32, usize, Vec<u64>);

pub(crate) fn layout(events: &str) -> Arc<Layout> {
    Arc::new(Layout::new(events.parse::<Events>().unwrap().into(), Scope::UserKernel))
}

/// With a metric that cgperf does not have, to show that one entry is all that a metric takes.
pub(crate) fn layout_with_new_metric() -> Arc<Layout> {
    static TABLE: &[Metric] = &[Metric {
        name: "ns_per_cycle",
        heading: "NS/CYCLE",
        formula: Formula::Generic {
            inputs: &[Input::Event(names::TASK_CLOCK), Input::Event(names::CYCLES)],
            value: |counts| counts[0] / counts[1],
            groups: &[],
            is_automatic: true,
        },
        style: Style::Decimals(1),
    }];
    Arc::new(Layout::with_table(TABLE, "{task-clock,cycles}".parse::<Events>().unwrap().into(), Scope::UserKernel))
}

fn totals(layout: &Layout, counted: &[Counted], others: Vec<Sample<'_>>) -> Totals {
    let (mut tally, mut totals) = (Tally::default(), Totals::default());
    for (cpu, group, words) in counted {
        tally.add(Sample::Counted { cpu_or_thread: *cpu, group: *group, words });
    }
    others.into_iter().for_each(|sample| tally.add(sample));
    totals.set(layout, &tally);
    totals
}

fn row_of(layout: &Arc<Layout>, cgroup: &str, totals: &Totals, ended: bool) -> Row {
    let mut measurement = Box::<Measurement>::default();
    measurement.set(layout, totals, ended);
    Row {
        id: 0,
        subject: Arc::new(Subject { cgroup: CgroupPath::new(cgroup), workload: None }),
        parent: None,
        source: Source::Replay,
        layout: layout.clone(),
        elapsed: Duration::from_secs(1),
        measurement: Some(measurement),
    }
}

pub(crate) fn row(layout: &Arc<Layout>, cgroup: &str, counted: &[Counted], ended: bool) -> Row {
    row_of(layout, cgroup, &totals(layout, counted, Vec::new()), ended)
}

pub(crate) fn sweep(rows: &[Row]) -> Sweep<'_> {
    Sweep { time_s: 1.0, rows, since_start: Duration::from_secs(1), length: Duration::from_secs(1) }
}

pub(crate) fn codes(row: &Row) -> Vec<&'static str> {
    row.notes().iter().map(|note| note.code()).collect()
}

#[test]
fn every_name_for_a_metric_picks_a_group_that_gives_it() {
    for topic in metric::topics() {
        for (definition, events) in metric::generic_groups(METRICS, topic) {
            let layout = Layout::new(Choice { optional_topics: vec![topic], ..events.into() }, Scope::UserKernel);
            assert!(matches!(&layout.metrics[..], [only] if only.definition.name == definition.name), "{topic}");
        }
    }
}

#[test]
fn a_late_read_of_one_group_adds_no_cpu_time() {
    let layout = layout("{context-switches},{page-faults}");
    let cpus = |first: u64, second: u64| {
        let counted = [(0, 0, vec![first, first, 7]), (0, 1, vec![second, second, 7])];
        row(&layout, "/a", &counted, false).cpus()
    };
    assert_eq!(cpus(1_000_000_000, 1_300_000_000), Some(1.0));
    assert_eq!(cpus(1_000_000_000, 700_000_000), Some(1.0));
}

#[test]
fn a_clock_event_overrules_enabled_time_that_runs_ahead() {
    let counted = [(0, 0, vec![6_700_000_000, 6_700_000_000, 7, 500_000_000])];
    assert_eq!(row(&layout("{page-faults,task-clock}"), "/a", &counted, false).cpus(), Some(0.5));
}

#[test]
fn a_sliver_does_not_decide_the_result() {
    let layout = layout("cycles,instructions");
    let (whole, sliver) = (vec![3_000_000, 3_000_000, 3_000_000, 6_000_000], vec![3_000_000, 5_000, 5_000, 500]);
    let pooled = row(&layout, "/a", &[(0, 0, whole.clone()), (1, 0, sliver.clone())], false);
    assert!((pooled.cpi().unwrap() - 0.5).abs() < 0.01 && pooled.complete(), "{pooled:?}");

    let alone = row(&layout, "/a", &[(1, 0, sliver)], false);
    assert_eq!((alone.cpi(), codes(&alone)), (None, vec!["not_scheduled"]));
    let starved = row(&layout, "/a", &[(0, 0, whole), (1, 0, vec![900_000_000, 5_000, 5_000, 500])], false);
    assert_eq!((starved.cpi(), codes(&starved)), (None, vec!["not_scheduled"]));
}

#[test]
fn slivers_do_not_add_up_to_a_sample() {
    let layout = layout("{cycles,instructions},{cache-misses,instructions}");
    for enabled in [500_000_000, 60_000_000_000] {
        let row_at = |running| {
            let counted = [(0, 0, vec![enabled, enabled / 2, 8, 4]), (0, 1, vec![enabled, running, 6, 2000])];
            row(&layout, "/a", &counted, false)
        };
        let slivers = row_at(enabled / 150);
        assert_eq!((slivers.status(), codes(&slivers)), (Status::Partial, vec!["not_scheduled"]));
        assert_eq!(slivers.measurement().metrics[..], [Some(2.0), None]);

        let rare_turns = row_at(enabled / 100);
        assert_eq!(rare_turns.status(), Status::Ok);
        assert_eq!(rare_turns.measurement().metrics[..], [Some(2.0), Some(3.0)]);
    }
}

#[test]
fn a_light_workload_that_missed_its_turn_on_one_cpu_is_complete() {
    let counted = [(0, 0, vec![400_000, 300_000, 600, 300]), (1, 0, vec![200_000, 0, 0, 0])];
    let row = row(&layout("cycles,instructions"), "/a", &counted, false);
    assert_eq!((row.status(), row.cpi(), row.counts()), (Status::Ok, Some(2.0), &[Some(1200), Some(600)][..]));
}

#[test]
fn a_metric_takes_its_inputs_from_one_group_where_it_can() {
    let layout = layout("instructions,{cache-misses,instructions},{cycles,instructions}");
    let counted = [(0, 0, vec![9, 9, 1]), (0, 1, vec![9, 9, 6, 2000]), (0, 2, vec![9, 9, 8, 4])];
    let row = row(&layout, "/a", &counted, false);
    assert_eq!(row.metrics().collect::<Vec<_>>(), [("cpi", Some(2.0)), ("cache-misses/ki", Some(3.0))]);
    assert_eq!(row.counts(), [Some(1), Some(6), Some(8)]);
}

#[test]
fn a_fault_spoils_its_own_group_alone() {
    let layout = layout("{cycles,instructions},{cache-misses,instructions}");
    let counted = [(0, 0, vec![9, 9, 8, 4]), (0, 1, vec![9, 9, 6, 2000])];
    for (group, metrics, instructions) in [(0, [None, Some(3.0)], 2000), (1, [Some(2.0), None], 4)] {
        let fault = Sample::Fault(Fault::in_group(group, Code::ReadFailed, "scripted"));
        let row = row_of(&layout, "/a", &totals(&layout, &counted, vec![fault]), true);
        assert_eq!((row.ended(), row.complete(), codes(&row)), (true, false, vec!["read_failed"]));
        assert_eq!((&row.measurement().metrics[..], row.counts()[1]), (&metrics[..], Some(instructions)));
    }
}

#[test]
fn work_that_is_known_to_be_missed_matters_from_one_percent() {
    let layout = layout("cycles,instructions");
    let counted = [(0, 0, vec![1_000_000, 1_000_000, 8, 4])];
    for (sample, code) in
        [(Sample::StartedLate as fn(_) -> _, "started_late"), (Sample::Misplaced, "moved_while_running")]
    {
        let missing = |micros| {
            row_of(&layout, "/a", &totals(&layout, &counted, vec![sample(Duration::from_micros(micros))]), false)
        };
        assert_eq!((missing(10).cpi(), missing(10).complete()), (Some(2.0), true));
        assert_eq!((missing(11).cpi(), codes(&missing(11))), (None, vec![code]));
    }
}

#[test]
fn own_work_has_ratios_only_where_it_stands_out_from_the_nested_work() {
    let layout = layout("cycles,instructions");
    let own = |outer: [u64; 4], inner: [u64; 4]| {
        let mut outer = totals(&layout, &[(0, 0, outer.into())], Vec::new());
        outer.subtract(&totals(&layout, &[(0, 0, inner.into())], Vec::new()));
        let row = row_of(&layout, "/a", &outer, false);
        (row.status(), row.counts()[0], row.cpi(), codes(&row))
    };
    let inner = [1000, 1000, 1000, 1000];
    assert_eq!(own([1100, 1100, 1300, 1100], inner), (Status::Ok, Some(300), Some(3.0), vec![]));
    assert_eq!(own(inner, inner), (Status::Idle, Some(0), None, vec!["idle"]));
    assert_eq!(own([1001, 1001, 1007, 1001], inner), (Status::Ok, Some(7), None, vec!["own_work_too_small"]));
    assert_eq!(own([1100, 550, 650, 550], inner), (Status::Ok, Some(300), None, vec!["own_work_too_small"]));
    assert_eq!(own([2000, 2000, 9, 9], [1000, 0, 0, 0]), (Status::Partial, Some(9), None, vec!["nested_incomplete"]));
}

#[test]
fn a_tally_holds_only_the_cpus_that_were_used() {
    let layout = layout("cycles,instructions");
    let mut tally = Tally::default();
    for cpu in [200, 3, 200] {
        tally.add(Sample::Counted { cpu_or_thread: cpu, group: 0, words: &[1, 1, 2, 1] });
    }
    assert_eq!(tally.sums(&layout).collect::<Vec<_>>(), [(3, 0, &[1, 1, 2, 1][..]), (200, 0, &[2, 2, 4, 2][..])]);
}
