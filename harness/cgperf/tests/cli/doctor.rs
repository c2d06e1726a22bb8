//! `doctor` reasoning from files. Its real opens are tested in `tests/live`.

use predicates::prelude::*;
use predicates::str::contains;
use serde_json::json;

use crate::root::{Root, reading};

fn at_level(level: i32, build: &str) -> Root {
    let root = Root::v2();
    root.file("proc/sys/kernel/perf_event_paranoid", format!("{level}\n")).file("proc/sys/kernel/version", build);
    root
}

#[test]
fn it_says_that_it_reasons_from_files() {
    let root = at_level(2, "#1 SMP");
    root.run("doctor")
        .success()
        .stdout(contains("no open was tried").and(contains("setcap cap_perfmon=ep")).and(contains("Security cost")));
    let report = root.json("doctor");
    assert_eq!(json!([report["live"], report["cause"], report["has_cpi"]]), json!([false, "paranoid_level", null]));
    assert_eq!(at_level(0, "").json("doctor")["can_count_cgroups"], true);
}

#[test]
fn debian_needs_level_2_as_well_as_the_capability() {
    let report = at_level(3, "#1 SMP Debian 6.1.0").json("doctor");
    assert_eq!(json!([report["cause"], report["can_count_own_processes"]]), json!(["distribution_patch", false]));
    assert_eq!(report["fixes"][0]["commands"][0], "sudo sysctl kernel.perf_event_paranoid=2");
    let unsure = at_level(3, "#1 SMP").json("doctor");
    assert_eq!(json!([unsure["can_count_own_processes"], unsure["fixes"]]), json!([null, report["fixes"]]));
}

#[test]
fn a_backported_capability_is_offered() {
    let offers_perfmon = |last_capability| {
        let root = at_level(2, "#1 SMP");
        root.file("proc/sys/kernel/osrelease", "4.18.0-553.el8_10.x86_64\n")
            .file("proc/sys/kernel/cap_last_cap", last_capability);
        root.json("doctor")["fixes"].to_string().contains("cap_perfmon")
    };
    assert_eq!([offers_perfmon("40\n"), offers_perfmon("37\n")], [true, false]);
}

#[test]
fn capabilities_prove_nothing_without_the_user_namespace() {
    let root = at_level(2, "#1 SMP");
    root.file("proc/self/status", "CapEff:\t000001ffffffffff\nSeccomp:\t0\n");
    assert!(root.json("doctor")["can_count_cgroups"].is_null());
    assert_eq!(root.file("proc/self/uid_map", "0 0 4294967295\n").json("doctor")["can_count_cgroups"], true);
}

#[test]
fn it_says_what_the_processor_offers_and_what_the_watchdog_takes() {
    let root = at_level(0, "");
    root.file("sys/bus/event_source/devices/cpu/type", "4\n").file("proc/sys/kernel/nmi_watchdog", "1\n");
    root.file("proc/cpuinfo", "vendor_id\t: AuthenticAMD\ncpu family\t: 25\nmodel\t\t: 17\n");
    root.run("doctor").stdout(contains("Zen 4: top-down with memory against core").and(contains("holds a counter")));
    root.fails("doctor --verify", "usage", &["cannot judge a saved one"]);
}

#[test]
fn what_a_dump_lacks_is_named() {
    let root = Root::new();
    root.run("doctor")
        .success()
        .stdout(contains("perf_event_paranoid is missing").and(contains("proc/mounts are missing")));
    assert!(root.json("doctor")["can_count_cgroups"].is_null());
}

#[test]
fn a_missing_controller_is_not_a_missing_pmu() {
    let root = at_level(0, "");
    root.file("proc/cgroups", "#subsys_name\thierarchy\tnum_cgroups\tenabled\nperf_event\t7\t1\t1\n")
        .file("sys/bus/event_source/devices/cpu/type", "4\n");
    let report = root.json("doctor");
    assert_eq!(json!([report["cause"], report["has_cpi"]]), json!(["missing_controller", true]));
    let root = at_level(0, "");
    let report = root.file("sys/bus/event_source/devices/software/type", "1\n").json("doctor");
    assert_eq!(json!([report["cause"], report["has_cpi"]]), json!([null, false]));
}

#[test]
fn a_busy_second_of_395_instructions_is_implausible() {
    for (instructions, is_implausible) in [(395, true), (395_000_000, false)] {
        let root = at_level(0, "");
        root.recording(
            &["cycles", "instructions"],
            &[reading(0, "/a", 0, [0, 0], &[0, 0]), reading(1, "/a", 0, [1000, 1000], &[900, instructions])],
        );
        root.run("doctor").stdout(predicate::function(|out: &str| out.contains("implausible") == is_implausible));
    }
}
