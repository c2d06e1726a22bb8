//! Malformed, cut-off, oversized and escaping files.

use std::fs;
use std::os::unix::fs::symlink;

use predicates::prelude::*;
use predicates::str::contains;
use serde_json::json;

use crate::root::{KB_2M, Root, lines, reading};

const HEADER: &str = r#"{"format":1,"events":["cycles","instructions"],"scope":"user+kernel"}"#;

#[test]
fn a_malformed_file_gives_its_path_and_what_was_expected() {
    let fails = |path, text, expected| {
        Root::v2().file(path, text).fails("hugepages --cgroups", "malformed", &[path, expected]);
    };
    fails("proc/meminfo", "\u{1}ELF", "MemTotal");
    fails("proc/meminfo", "Hugepagesize: 2 MB", "a size in kB after Hugepagesize");
    fails("proc/meminfo", "HugePages_Total: 4\nHugePages_Free: 4\n", "size after Hugepagesize");
    fails("proc/self/mountinfo", "not a table", "a mount table");

    // These lose one figure, and the rest is printed.
    for (path, text, expected) in [
        ("sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages", "-1", "a whole number"),
        ("sys/kernel/mm/hugepages/hugepages-2048kB/resv_hugepages", "18446744073709551615", "fits in a machine"),
        ("sys/devices/system/node/node0/cpulist", "0-4294967295", "a CPU list"),
        ("sys/devices/system/node/node0/meminfo", "Node 0 MemTotal: 5 MB", "a size in kB after MemTotal"),
    ] {
        let root = Root::v2();
        root.pool(KB_2M, [1, 1, 0]).node(0, "0", 1 << 20, &[]).file(path, text);
        root.run("hugepages").success().stderr(contains(path).and(contains(expected)));
    }
}

#[test]
fn a_malformed_recording_gives_its_line() {
    let good = reading(0, "/a", 0, [0, 0], &[0, 0]).to_string();
    for (bad, expected) in [
        ("nonsense".to_owned(), "a reading"),
        (good[..30].to_owned(), "a reading"),
        (good.replace("[0,0]", "[0]"), "2 values"),
        (good.replace("[0,0]", "[0,-1]"), "whole numbers"),
        (good.replace("/a", "/../a"), "without `..`"),
        (good.replace(r#""cpu":0,"#, ""), "a reading"),
        (good.clone(), "one reading for each"),
    ] {
        let text = format!("{HEADER}\n{good}\n{bad}\n{}\n", reading(1, "/a", 0, [1, 1], &[1, 1]));
        Root::new().file("counters.jsonl", text).fails("stat /a", "malformed", &["counters.jsonl:3:", expected]);
    }
    for header in ["", &good, r#"{"format":1,"events":[]}"#, r#"{"format":1,"events":["cycles"],"scope":"all"}"#] {
        Root::new().file("counters.jsonl", format!("{header}\n")).fails("stat /a", "malformed", &["a header"]);
    }
}

#[test]
fn a_newer_format_is_refused_by_name() {
    Root::new().file("counters.jsonl", r#"{"format":2,"anything":[]}"#).fails(
        "stat /a",
        "unsupported",
        &["format 2", "upgrade"],
    );
}

#[test]
fn a_recording_cut_anywhere_in_its_last_sweep_replays_up_to_there() {
    let at = |second, cpu| format!("{}\n", reading(second, "/a", cpu, [second * 100; 2], &[second * 30, second * 10]));
    let (whole, last) = (format!("{HEADER}\n{}{}{}{}", at(0, 0), at(0, 1), at(1, 0), at(1, 1)), at(2, 0) + &at(2, 1));
    for cut in [1, 20, last.len() / 2 + 5, last.len() - 2] {
        let root = Root::new();
        let assert = root
            .file("counters.jsonl", format!("{whole}{}", &last[..cut]))
            .run("stat /a --format json")
            .success()
            .stderr(contains("cut off"));
        let [row] = lines(&assert).try_into().unwrap();
        assert_eq!(
            json!([row["status"], row["elapsed_s"], row["counts"]["cycles"]]),
            json!(["ok", 1.0, 60]),
            "cut at {cut}"
        );
    }
}

#[test]
fn a_recording_survives_an_editor() {
    let root = Root::new();
    let text = fs::read_to_string(root.steady(&["/a"]).path("counters.jsonl")).unwrap();
    root.file("counters.jsonl", format!("\u{feff}{}", text.replace('\n', "\r\n\r\n").trim_end()));
    assert_eq!(root.json("stat /a")["cpi"], 1.5);
}

#[test]
fn limits_are_stated() {
    let root = Root::v2();
    root.file("counters.jsonl", format!("{HEADER}\n{}", " ".repeat(300 << 10))).fails(
        "stat /a",
        "limit",
        &["counters.jsonl:2", "256 KiB"],
    );
    for (file, args, limit) in [("counters.jsonl", "stat /a", "1024 MiB"), ("proc/meminfo", "hugepages", "64 MiB")] {
        fs::File::create(root.path(file)).unwrap().set_len(2 << 30).unwrap();
        root.fails(args, "limit", &[file, limit]);
    }
    let root = Root::v2();
    root.cgroup(&"/d".repeat(70))
        .cgroup("/docker/0123456789ab")
        .run("ls")
        .success()
        .stdout(contains("docker"))
        .stderr(contains("limit of 64 levels"));
}

#[test]
fn a_pipe_is_refused_and_not_waited_for() {
    let root = Root::new();
    rustix::fs::mknodat(rustix::fs::CWD, root.path("counters.jsonl"), rustix::fs::FileType::Fifo, 0o600.into(), 0)
        .unwrap();
    root.fails("stat /a", "malformed", &["a regular file"]);
}

#[test]
fn links_never_lead_out_of_the_root() {
    let (outside, root) = (Root::v2(), Root::v2());
    outside.pool(KB_2M, [777, 777, 0]).cgroup("/docker/0123456789ab");
    symlink(outside.path("sys/kernel"), root.path("sys/kernel")).unwrap();
    symlink(outside.path("sys/fs/cgroup/docker"), root.path("sys/fs/cgroup/docker")).unwrap();
    symlink(".", root.path("sys/fs/cgroup/loop")).unwrap();
    root.run("hugepages").success().stdout(contains("777").not());
    assert_eq!(root.json("ls")["workloads"], json!([]));

    let climb = format!("{}{}", "/..".repeat(20), outside.path("sys/fs/cgroup").display());
    root.file("proc/self/mountinfo", format!("1 0 0:1 / {climb} rw - cgroup2 none rw"));
    assert_eq!(root.json("ls")["workloads"], json!([]));
}

#[test]
fn a_missing_root_is_an_error_and_an_empty_variable_is_no_root() {
    Root::new().fails("ls --root /no/such/root", "not_found", &["/no/such/root", "--root"]);
    Root::new().command("hugepages").env("CGPERF_ROOT", "").assert().success();
}

#[test]
fn a_closed_pipe_is_no_error() {
    let root = Root::v2();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut stat = std::process::Command::new(env!("CARGO_BIN_EXE_cgperf"));
    let output =
        stat.args(["stat", "/a", "--root"]).arg(root.steady(&["/a"]).path("")).stdout(writer).output().unwrap();
    let errors = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), &*errors), (Some(0), "note: reading a capture of host n1, from --root\n"));
}

#[test]
fn an_odd_line_in_a_mount_table_is_told_and_hides_no_workload() {
    let root = Root::v2();
    root.instance("ann", "web", 100, Some("/apptainer/100"));
    let clean = root.json("ls")["workloads"].clone();
    root.file("proc/self/mountinfo", "pass=SECRET\n30 1 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n31 1 0:2");
    assert!(root.json("ls")["workloads"] == clean && clean[0]["cgroup"] == "/apptainer/100");
    root.run("ls").stderr(contains("in line 1, 3").and(contains("SECRET").not()));
}
