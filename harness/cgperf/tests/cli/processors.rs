//! Metrics on particular processors, through recordings.
//!
//! The published counts come from others' runs on real processors, each with the percentages that perf printed: from
//! perf's wiki, the kernel's mailing list and blog posts. All other counts here are synthetic.

use serde_json::{Value, json};

use crate::root::{Root, column, reading};

const SHARES: [&str; 4] = ["frontend_bound", "bad_speculation", "retiring", "backend_bound"];

fn x86(vendor: &str, family: u32, model: u32) -> Root {
    let root = Root::v2();
    root.file(
        "proc/cpuinfo",
        format!("processor\t: 0\nvendor_id\t: {vendor}\ncpu family\t: {family}\nmodel\t\t: {model}\n"),
    );
    root.file("sys/devices/system/cpu/smt/active", "1\n");
    root
}

fn intel(model: u32) -> Root {
    x86("GenuineIntel", 6, model)
}

fn amd(family: u32, model: u32) -> Root {
    x86("AuthenticAMD", family, model)
}

fn arm(midr: &str) -> Root {
    let root = Root::v2();
    root.file("sys/devices/system/cpu/cpu0/regs/identification/midr_el1", format!("0x00000000{midr}\n"));
    root
}

/// The row of a cgroup that counted these, written as `EVENT=COUNT`, in one group and one second.
fn row(root: &Root, counts: &str, topics: &str) -> Value {
    let pairs = counts.split_whitespace().map(|pair| pair.split_once('=').unwrap());
    let (events, values): (Vec<&str>, Vec<u64>) =
        pairs.map(|(event, count)| (event, count.parse::<u64>().unwrap())).unzip();
    let zeros = vec![0; values.len()];
    root.recording(&events, &[reading(0, "/a", 0, [0; 2], &zeros), reading(1, "/a", 0, [1000; 2], &values)]);
    root.json(&format!("stat /a -M {topics}"))
}

#[track_caller]
fn assert_percent(row: &Value, names: &[&str], published: &[f64]) {
    for (name, published) in names.iter().zip(published) {
        let percent = row["metrics"][name].as_f64().map(|share| share * 100.0);
        assert!(
            percent.is_some_and(|percent| (percent - published).abs() <= 0.15),
            "{name} is not {published}%: {row}"
        );
    }
}

fn codes(row: &Value) -> Vec<&str> {
    row["notes"].as_array().unwrap().iter().map(|note| note["code"].as_str().unwrap()).collect()
}

#[test]
fn published_counts_of_skylake_with_smt() {
    let counts = "cycles=31282403841 r19c=3221252522 r10e=45936574074 r2c2=43694353015 r20010d=159418755 \
        r23c=218940885 r13c=224410793";
    assert_percent(&row(&intel(0x55), counts, "topdown"), &SHARES, &[2.6, 2.1, 35.4, 60.0]);
    let hash_lookups = "cycles=30958604463 r19c=3381641335 r10e=45256790039 r2c2=45333783693 r20010d=156868609 \
        r23c=220331304 r13c=222978644 r140014a3=16521345428 r40a6=406136936 r40004a3=17463753247 r2a6=1994383700 \
        r4a6=2772832240";
    assert_percent(&row(&intel(0x55), hash_lookups, "topdown"), &["memory_bound", "core_bound"], &[48.8, 11.4]);
}

#[test]
fn published_counts_of_the_metrics_register() {
    let ice_lake =
        "r400=72813380 r8000=18560273 r8100=4568682 r8200=17703645 r8300=31980778 r100d=43171 r104010d=55052";
    assert_percent(&row(&intel(0x6a), ice_lake, "topdown"), &SHARES, &[24.3, 6.0, 25.5, 44.3]);
    let alder_lake = "r400=122795280 r8000=8817636 r8100=8480817 r8200=66566215 r8300=38958811 r10ad=134194";
    assert_percent(&row(&intel(0x97), alder_lake, "topdown"), &SHARES, &[54.1, 7.0, 7.2, 31.7]);
    // Its author did not count dropped uops.
    let server = "r400=136248990 r8000=32976450 r8100=4651918 r8200=26148695 r8300=72515776 r8700=41635972 r10ad=0";
    let server = row(&intel(0x8f), server, "topdown");
    assert_percent(&server, &SHARES, &[19.2, 3.4, 24.2, 53.2]);
    assert_percent(&server, &["memory_bound", "core_bound"], &[30.5, 22.7]);
}

#[test]
fn published_counts_of_an_efficient_core() {
    let counts = "cpu_atom/cycles/=1670438 cpu_atom/r71/=3239281 cpu_atom/r74/=2037667 cpu_atom/rc2/=811810";
    let names = ["frontend_bound", "retiring", "backend_bound"];
    assert_percent(&row(&intel(0x97), counts, "topdown"), &names, &[38.8, 9.7, 24.4]);
}

#[test]
fn published_counts_of_zen_4_and_5() {
    let zen_4 = "cycles=29557874567 r7aa=74722674738 rc1=64382628404 r1000001a0=99571510280 r100001ea0=2964589640 \
        r1000060a0=87109879";
    assert_percent(&row(&amd(0x19, 0x11), zen_4, "topdown"), &SHARES, &[56.2, 5.8, 36.3, 1.7]);
    let interpreter =
        row(&amd(0x19, 0x61), "r76=4894584247 r100001ea0=3602363546 ra2d6=681847357 r2d6=1068036530", "topdown");
    assert_percent(&interpreter, &["backend_bound", "memory_bound", "core_bound"], &[12.3, 7.8, 4.4]);
    assert_eq!((&interpreter["metrics"]["retiring"], codes(&interpreter)), (&Value::Null, vec!["events_missing"]));
    let chase =
        "cycles=16835340004 r7aa=152510727 rc1=145556518 r1000001a0=299934689 r100001ea0=134229711115 r1000060a0=0";
    assert_percent(&row(&amd(0x1a, 0x02), chase, "topdown"), &SHARES, &[0.2, 0.0, 0.1, 99.6]);
}

#[test]
fn published_counts_of_an_n2_with_its_erratum() {
    // The frontend's and the backend's counts are scaled to the first group's cycles.
    let counts = "cycles=3408960257 r3f=19576079610 r3b=877673452 r3a=876324270 r3e=7967452568 r3d=11724058525 r10=0";
    for midr in ["410fd490", "6d0fd490"] {
        assert_percent(&row(&arm(midr), counts, "topdown"), &SHARES, &[26.7, 0.0, 5.1, 68.8]);
    }
    let mended = row(&arm("410fd493"), counts, "topdown");
    assert_eq!((&mended["metrics"]["retiring"], codes(&mended).contains(&"impossible_shares")), (&Value::Null, true));
    let rate = &row(&arm("410fd490"), "instructions=901495 r22=9004", "branch")["metrics"]["branch_mpki"];
    assert!((rate.as_f64().unwrap() - 10.0).abs() < 0.05);
}

#[test]
fn frequency_is_cycles_over_time_on_a_cpu() {
    assert_eq!(row(&intel(0x6a), "cycles=4429000000", "frequency")["metrics"]["ghz"], 4.429);
}

#[test]
fn no_processor_gets_anothers_formulas() {
    let zen_4 = "cycles=1000 r7aa=2400 rc1=1800 r1000001a0=1800 r100001ea0=1800 r1000060a0=0";
    assert_eq!(row(&amd(0x19, 0x11), zen_4, "topdown")["metrics"]["retiring"], 0.3);
    for (other, why) in
        [(amd(0x19, 0x01), "Zen 3 has no top-down"), (amd(0x1a, 0x50), "no table"), (Root::v2(), "does not say")]
    {
        let row = row(&other, zen_4, "topdown");
        assert!(row["metrics"]["retiring"].is_null() && row["notes"].to_string().contains(why), "{row}");
    }
    let stalls = row(&arm("410fd0c0"), "cycles=1000 r23=100 r24=600", "topdown");
    assert_eq!(
        [&stalls["metrics"]["backend_stalls"], &stalls["metrics"]["backend_bound"]],
        [&json!(0.6), &Value::Null]
    );
}

#[test]
fn impossible_shares_give_no_number() {
    for counts in [
        "cycles=1000 r7aa=5400 rc1=5400 r1000001a0=3000 r100001ea0=3000 r1000060a0=0",
        "cycles=1000 r7aa=600 rc1=600 r1000001a0=600 r100001ea0=600 r1000060a0=0",
        "cycles=1000 r7aa=600 rc1=3000 r1000001a0=2400 r100001ea0=3000 r1000060a0=0",
    ] {
        let row = row(&amd(0x19, 0x11), counts, "topdown");
        assert!(
            SHARES.iter().all(|name| row["metrics"][name].is_null()) && codes(&row).contains(&"impossible_shares"),
            "{row}"
        );
    }
}

#[test]
fn a_dead_miss_counter_is_told_from_a_true_zero() {
    let rates = |others_misses: u64| {
        let at = |second: u64, cgroup, misses: u64| {
            reading(second, cgroup, 0, [second * 400; 2], &[second * 900, second * 600, second * misses])
        };
        let root = Root::v2();
        root.recording(
            &["cycles", "instructions", "cache-misses"],
            &[at(0, "/a", 0), at(0, "/b", 0), at(1, "/a", 0), at(1, "/b", others_misses)],
        );
        root.json("stat /a")
    };
    let (dead, zero) = (rates(0), rates(6));
    assert_eq!(
        json!([dead["metrics"], dead["counts"]["cache-misses"], codes(&dead)]),
        json!([{"cpi": 1.5, "cache-misses/ki": null}, null, ["dead_counter"]])
    );
    assert_eq!(json!([zero["metrics"]["cache-misses/ki"], zero["status"]]), json!([0.0, "ok"]));
}

#[test]
fn shares_are_worked_out_for_each_kind_of_core() {
    let root = intel(0x97);
    for (pmu, kind, cpus) in [("cpu_core", "4", "0"), ("cpu_atom", "10", "1")] {
        root.file(&format!("sys/bus/event_source/devices/{pmu}/type"), kind);
        root.file(&format!("sys/bus/event_source/devices/{pmu}/cpus"), cpus);
    }
    let names = ["r1a4", "r19c", "r2c2", "r2a4", "r10ad"].map(|name| format!("cpu_core/{name}/"));
    let names = [&names[..], &["cycles", "r71", "rc2", "r74"].map(|name| format!("cpu_atom/{name}/"))].concat();
    let mut lines = vec![json!({"format": 1, "events": names, "groups": [5, 4], "scope": "user+kernel"})];
    for second in 0..2 {
        for (kind, milliseconds, values) in [(0, 750, &[1000, 100, 500, 300, 0][..]), (1, 250, &[200, 100, 100, 700])] {
            let values: Vec<u64> = values.iter().map(|value| value * second).collect();
            lines.push(reading(second, "/a", kind, [second * milliseconds; 2], &values));
            lines.last_mut().unwrap()["group"] = kind.into();
        }
    }
    root.file("counters.jsonl", lines.iter().map(|line| format!("{line}\n")).collect::<String>());
    let row = root.json("stat /a -M topdown");
    assert_percent(&row["cores"]["cpu_core"], &SHARES, &[10.0, 10.0, 50.0, 30.0]);
    assert_percent(&row["cores"]["cpu_atom"], &SHARES, &[10.0, 10.0, 10.0, 70.0]);
    assert_percent(&row, &SHARES, &[10.0, 10.0, 40.0, 40.0]);
    assert_eq!([&row["cpus"], &row["cores"]["cpu_atom"]["cpus"]], [1.0, 0.25]);
}

#[test]
fn explain_turns_shares_into_findings() {
    let root = amd(0x19, 0x11);
    let counts = "cycles=3000 instructions=750 r7aa=900 rc1=900 r1000001a0=900 r100001ea0=15300 r1000060a0=900 ra2d6=2250 r2d6=2500";
    row(&root, counts, "topdown");
    assert_eq!(root.json("explain /a")["findings"][0]["id"], "memory-bound");

    // A Neoverse V2 cannot split the backend's slots.
    for (l2_misses, finding) in [(40, "memory-bound"), (1, "core-bound")] {
        let root = arm("410fd4f0");
        let counts = "cycles=1000 instructions=1000 r3a=800 r3b=800 r3e=800 r3f=7200 r3d=6400 r10=0";
        row(&root, &format!("{counts} r17={l2_misses}"), "topdown");
        assert_eq!(column(root.json("explain /a")["findings"].as_array().unwrap(), "id"), json!([finding]));
    }
}
