//! The arithmetic of `stat`, through recordings.

use predicates::prelude::PredicateBooleanExt;
use predicates::str::contains;
use serde_json::{Value, json};

use crate::root::{Root, column, reading};

const CPI: &[&str] = &["cycles", "instructions"];

/// The row of `/a`, where each CPU goes from 0 to the given times and values in a second.
fn one_second(cpus: &[([u64; 2], [u64; 2])]) -> Value {
    let start = (0..).zip(cpus).map(|(cpu, _)| reading(0, "/a", cpu, [0, 0], &[0, 0]));
    let end = (0..).zip(cpus).map(|(cpu, (times, values))| reading(1, "/a", cpu, *times, values));
    Root::new().recording(CPI, &start.chain(end).collect::<Vec<_>>()).json("stat /a")
}

fn summary(row: &Value) -> Value {
    json!([row["status"], row["counts"]["cycles"], row["counts"]["instructions"], row["running_ratio"], row["cpi"]])
}

fn with(mut row: Value, key: &str, value: Value) -> Value {
    row[key] = value;
    row
}

#[test]
fn a_row_has_the_fields_of_the_contract() {
    assert_eq!(
        one_second(&[([800, 400], [900, 600])]),
        json!({"schema": 1, "time": 1.0, "host": null, "cgroup": "/a", "kind": null, "name": null, "id": null, "pod_name": null, "namespace": null,
               "source": "replay", "scope": "user+kernel", "elapsed_s": 1.0, "status": "ok", "counts": {"cycles": 1800, "instructions": 1200},
               "running_ratio": 0.5, "cpi": 1.5, "cpus": 0.8,
               "ended": false, "complete": true, "parent": null, "metrics": {"cpi": 1.5}, "notes": [],
               "warnings": [{"code": "capture", "message": "reading a capture, from CGPERF_ROOT"}]})
    );
}

#[test]
fn each_cpu_is_scaled_by_its_own_times() {
    // Scaling the sums would give 1760 cycles.
    assert_eq!(
        summary(&one_second(&[([1000, 250], [100, 100]), ([1000, 1000], [1000, 300])])),
        json!(["ok", 1400, 700, 0.625, 2.0])
    );
}

#[test]
fn idle_and_not_counted_are_told_apart() {
    assert_eq!(summary(&one_second(&[([0, 0], [0, 0])])), json!(["idle", 0, 0, null, null]));
    assert_eq!(summary(&one_second(&[([500, 0], [0, 0])])), json!(["not_counted", null, null, 0.0, null]));
}

#[test]
fn counts_without_time_are_not_idle_and_the_jump_after_them_is_not_trusted() {
    let at = |second, time| reading(second, "/a", 0, [time; 2], &[second * 20, second * 10]);
    let root = Root::new();
    root.recording(CPI, &[at(0, 0), at(1, 0), at(2, 900_000), at(3, 901_000)]);
    assert_eq!(column(&root.rows("stat /a -I 1s"), "status"), json!(["partial", "partial", "ok"]));
}

#[test]
fn cpus_that_never_counted_may_hold_one_percent() {
    assert_eq!(one_second(&[([990, 990], [20, 10]), ([10, 0], [0, 0])])["cpi"], 2.0);
    assert_eq!(
        summary(&one_second(&[([989, 989], [20, 10]), ([11, 0], [0, 0])])),
        json!(["partial", 20, 10, 0.989, null])
    );
}

#[test]
fn instructions_without_cycles_is_a_failed_measurement() {
    assert_eq!(
        summary(&one_second(&[([1000, 1000], [0, 3_470_000_000])])),
        json!(["partial", null, 3_470_000_000u64, 1.0, null])
    );
    assert_eq!(summary(&one_second(&[([1000, 1000], [5, 0])])), json!(["partial", 5, null, 1.0, null]));
}

#[test]
fn a_count_too_large_to_scale_is_not_wrapped() {
    assert_eq!(summary(&one_second(&[([1000, 1], [u64::MAX, 1])])), json!(["partial", null, 1000, 0.001, null]));
}

#[test]
fn a_failed_missing_or_reset_cpu_makes_the_sum_partial() {
    let good = |second, cpu| reading(second, "/a", cpu, [second * 1000; 2], &[100 + second * 20, 100 + second * 10]);
    let failed = json!({"t_ns": 1_000_000_000, "cgroup": "/a", "cpu": 0, "error": "EIO"});
    for fault in [Some(failed), None, Some(reading(1, "/a", 0, [1000; 2], &[1, 1]))] {
        let mut rows = vec![good(0, 0), good(0, 1), good(1, 1), good(2, 0), good(2, 1), good(3, 0), good(3, 1)];
        let is_reset = fault.as_ref().is_some_and(|row| row["error"].is_null());
        rows.extend(fault);
        let root = Root::new();
        let intervals = root.recording(CPI, &rows).rows("stat /a -I 1s");
        assert_eq!(summary(&intervals[0]), json!(["partial", 20, 10, 1.0, null]));
        assert_eq!(column(&intervals[1..], "status"), json!([if is_reset { "ok" } else { "partial" }, "ok"]));
        assert_eq!(root.json("stat /a")["status"], "partial");
    }
}

#[test]
fn a_whole_run_is_scaled_once_and_intervals_each_by_their_own() {
    let root = Root::new();
    root.recording(
        CPI,
        &[
            reading(0, "/a", 0, [50, 50], &[7, 7]),
            reading(1, "/a", 0, [1050, 1050], &[107, 57]),
            reading(2, "/a", 0, [2050, 1300], &[507, 157]),
        ],
    );
    assert_eq!(summary(&root.json("stat /a")), json!(["ok", 800, 240, 0.625, 800.0 / 240.0]));
    assert_eq!(column(&root.rows("stat /a -I 1s"), "cpi"), json!([2.0, 4.0]));
}

#[test]
fn a_cgroup_can_vanish_and_come_back_as_a_new_one() {
    let at = |second, cgroup, ticks: u64| reading(second, cgroup, 0, [ticks * 100; 2], &[ticks * 30, ticks * 10]);
    let mut rows: Vec<Value> = (0..5).map(|second| at(second, "/stays", second)).collect();
    rows.extend([
        at(0, "/a", 5),
        at(1, "/a", 6),
        json!({"t_ns": 2_000_000_000u64, "cgroup": "/a", "gone": true}),
        at(3, "/a", 0),
        at(4, "/a", 2),
    ]);
    let root = Root::new();
    let intervals = root.recording(CPI, &rows).rows("stat /a -I 1s");
    assert_eq!(column(&intervals, "status"), json!(["ok", "partial", "ok"]));
    assert_eq!(column(&intervals, "ended"), json!([false, true, false]));
    assert_eq!(summary(&intervals[1]), json!(["partial", null, null, null, null]));
    let whole: Vec<Value> = root.rows("stat /a").iter().map(summary).collect();
    assert_eq!(whole, [json!(["gone", 30, 10, 1.0, 3.0]), json!(["ok", 60, 20, 1.0, 3.0])]);
}

#[test]
fn readings_that_just_stop_are_not_taken_for_complete() {
    let at = |second, cgroup| reading(second, cgroup, 0, [second * 100; 2], &[second * 30, second * 10]);
    let root = Root::new();
    root.recording(CPI, &[at(0, "/a"), at(0, "/b"), at(1, "/a"), at(1, "/b"), at(2, "/b")]);
    assert_eq!(column(&root.rows("stat /a /b"), "status"), json!(["partial", "ok"]));
}

#[test]
fn groups_are_scaled_apart_and_misses_come_per_thousand_instructions() {
    let root = Root::new();
    let second_group = |row| with(row, "group", 1.into());
    root.recording(
        &["cycles", "instructions", "cache-misses"],
        &[
            reading(0, "/a", 0, [0, 0], &[0, 0]),
            second_group(reading(0, "/a", 0, [0, 0], &[0])),
            reading(1, "/a", 0, [1000, 1000], &[8000, 4000]),
            second_group(reading(1, "/a", 0, [1000, 250], &[5])),
        ],
    );
    let row = root.json("stat /a");
    assert_eq!(
        json!([row["running_ratio"], row["counts"]["cache-misses"], row["metrics"]["cache-misses/ki"]]),
        json!([0.25, 20, 5.0])
    );
    assert_eq!(summary(&root.json("stat /a -e cpu-cycles,instructions")), json!(["ok", 8000, 4000, 1.0, 2.0]));
    assert_eq!(root.json("stat /a -e cache-misses")["counts"], json!({"cache-misses": 20}));
    root.fails("stat /a -e branches", "unsupported", &["does not hold branches", "cycles,instructions,cache-misses"]);
}

/// One second of `/a`, in which the second group never gets a counter.
fn with_a_starved_group() -> Root {
    let root = Root::new();
    let second_group = |row| with(row, "group", 1.into());
    root.recording(
        &["cycles", "instructions", "cache-misses"],
        &[
            reading(0, "/a", 0, [0, 0], &[0, 0]),
            second_group(reading(0, "/a", 0, [0, 0], &[0])),
            reading(1, "/a", 0, [1000, 1000], &[8000, 4000]),
            second_group(reading(1, "/a", 0, [1000, 0], &[0])),
            json!({"t_ns": 1_000_000_000, "cgroup": "/a", "gone": true}),
        ],
    );
    root
}

#[test]
fn an_ended_row_keeps_its_cpi_beside_a_starved_group_and_shows_that_it_is_incomplete() {
    let root = with_a_starved_group();
    let row = root.json("stat /a");
    assert_eq!(json!([row["status"], row["ended"], row["complete"]]), json!(["partial", true, false]));
    assert_eq!(row["metrics"], json!({"cpi": 2.0, "cache-misses/ki": null}));
    assert_eq!(column(row["notes"].as_array().unwrap(), "code"), json!(["not_scheduled"]));
    root.run("stat /a").stdout(contains("gone,partial  2.000")).stderr(contains("cache-misses never got a counter"));
    root.run("stat /a --format csv").stdout(contains(",true,false,,not_scheduled\n"));
}

#[test]
fn a_metric_that_is_asked_for_and_was_not_recorded_is_null_and_says_why() {
    let row = with_a_starved_group().json("stat /a -e cycles,instructions -M branch,CPI");
    let metrics = json!({"cpi": 2.0, "branch-misses/ki": null, "branch_mpki": null});
    assert_eq!(json!([row["complete"], row["metrics"]]), json!([true, metrics]));
    let codes = |list: &str| column(row[list].as_array().unwrap(), "code");
    assert_eq!(codes("notes"), json!(["generic_events", "events_missing"]));
    assert_eq!(codes("warnings"), json!(["capture", "generic_events", "events_missing"]));
    with_a_starved_group().fails("stat /a -M speed", "usage", &["cpi, cache, branch, tlb, topdown, frequency"]);
}

/// As the release wrote it when `auto` moved to BPF: the new counters start from 0, after an error without a code.
#[test]
fn a_recording_whose_counters_start_over_keeps_what_came_before() {
    let reopened = json!({"t_ns": 2_000_000_000u64, "cgroup": "/a", "error": "the counters were opened anew"});
    let at = |second, ticks: u64| reading(second, "/a", 0, [ticks; 2], &[ticks * 3, ticks]);
    let row = Root::new().recording(CPI, &[at(0, 0), at(1, 300), reopened, at(2, 0), at(3, 57)]).json("stat /a");
    assert_eq!(json!([row["counts"]["instructions"], row["complete"]]), json!([357, false]));
}

#[test]
fn time_runs_from_the_start_and_a_shorter_window_is_shown() {
    let at = |second: u64, cgroup| reading(second, cgroup, 0, [second * 100; 2], &[second * 30, second * 10]);
    let root = Root::new();
    let born = with(at(0, "/p/b"), "t_ns", 2_750_000_000u64.into());
    let gone = json!({"t_ns": 1_000_000_000u64, "cgroup": "/p/a", "gone": true});
    root.recording(CPI, &[at(0, "/q"), at(0, "/p/a"), at(1, "/p/a"), gone, born, at(3, "/p/b")]);
    root.run("stat /p/b -I 1s").stdout(contains("SECONDS\n3.00  /p/b").and(contains("0.25\n")));
}

#[test]
fn debug_logging_goes_to_standard_error_only_when_asked_for() {
    let root = with_a_starved_group();
    let plain = root.run("stat /a --format json").stderr(contains("debug:").not());
    root.run("stat /a --format json --debug").stdout(plain.get_output().stdout.clone()).stderr(contains("1 rows"));
}

#[test]
fn in_user_mode_context_switches_are_unavailable() {
    let root = Root::new();
    let rows = [reading(0, "/a", 0, [0, 0], &[0, 0]), reading(1, "/a", 0, [9, 9], &[4, 0])];
    root.file(
        "counters.jsonl",
        format!("{}\n{}\n{}", json!({"format": 1, "events": ["faults", "cs"], "scope": "user"}), rows[0], rows[1]),
    );
    assert_eq!(root.json("stat /a")["counts"], json!({"faults": 4, "cs": null}));
}

#[test]
fn targets_are_paths_in_any_spelling_and_under_takes_direct_children() {
    let root = Root::v2();
    root.steady(&["/p", "/p/a", "/p/a/deep", "/p/b"]);
    assert_eq!(column(&root.rows("stat p/a //p/a/ /sys/fs/cgroup/p/a /p"), "cgroup"), json!(["/p/a", "/p"]));
    assert_eq!(column(&root.rows("stat --under /p"), "cgroup"), json!(["/p/a", "/p/b"]));
    root.fails("stat /q", "not_found", &["/p/a/deep"]);
}

#[test]
fn usage_errors_exit_with_2() {
    let root = Root::v2();
    root.steady(&["/a"]);
    for args in [
        "stat",
        "stat /a --all",
        "stat /a -d 5",
        "stat /a -I 0s",
        "stat /a/../b",
        "stat pod:",
        "stat web:1",
        "stat /a -e {cycles",
        "top",
        "capture x -d 1s",
    ] {
        root.run(args).code(2).stdout("");
    }
    root.command("stat").arg("").assert().code(2).stderr(contains("it is empty"));
}

#[test]
fn a_root_without_a_recording_says_how_to_make_one() {
    Root::v2().fails("stat /", "not_found", &["counters.jsonl", "cgperf capture"]);
}
