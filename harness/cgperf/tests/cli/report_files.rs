//! Files of reports as they come back: cut off, converted by an editor, or not reports at all. And the page of `--html`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use assert_cmd::Command;
use predicates::prelude::*;
use predicates::str::contains;
use serde_json::{Value, json};

use crate::root::{Root, cgperf, column, lines};

fn run_of(elapsed_s: f64) -> Value {
    json!({"schema": 1, "name": "é", "started": 1e9, "elapsed_s": elapsed_s, "complete": true, "cpu": {"used": 1.0}})
}

fn in_dir(dir: &Root, args: &str) -> Command {
    let mut command = cgperf("".as_ref(), args);
    command.current_dir(dir.path(""));
    command
}

/// cgperf under the limits that `ulimit` sets with these options.
fn limited(dir: &Root, limits: &str, args: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", &format!("ulimit {limits} && exec \"$0\" {args}"), env!("CARGO_BIN_EXE_cgperf")]);
    command.current_dir(dir.path(""));
    command
}

fn shown(dir: &Root, file: &str) -> Vec<Value> {
    lines(&in_dir(dir, &format!("report {file} --format json")).assert().success())
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let dir = Root::new();
    let windows = format!("\u{feff}{}\n\n{:#}", run_of(1.0), run_of(2.0)).replace('\n', "\r\n");
    dir.file("clean", format!("{}\n{}\n", run_of(1.0), run_of(2.0))).file("windows", &windows);
    dir.file("utf-16", Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes)));
    assert_eq!([shown(&dir, "windows"), shown(&dir, "utf-16")], [shown(&dir, "clean"), shown(&dir, "clean")]);
}

#[test]
fn a_cut_line_costs_neither_the_reports_before_it_nor_the_next_and_is_told() {
    let dir = Root::new();
    let line = format!("{}\n", run_of(1.5)).into_bytes();
    let within_a_character = line.iter().position(|&byte| byte >= 0x80).unwrap() + 1;
    dir.file("runs", [&line, &line[..within_a_character]].concat());
    assert_eq!(column(&shown(&dir, "runs"), "elapsed_s"), json!([1.5]));
    in_dir(&dir, "run -o runs -- /bin/true").assert().success();
    let reports = shown(&dir, "runs");
    assert_eq!(column(&reports, "name"), json!(["é", "/bin/true"]));
    assert_eq!(reports[0]["warnings"][0]["code"], "malformed");
    for args in ["compare runs runs", "report runs --html page"] {
        in_dir(&dir, args)
            .assert()
            .success()
            .stderr(contains("runs: skipped what is cut off or not JSON, from line 2"));
    }
    assert!(fs::read_to_string(dir.path("page")).unwrap().contains("from line 2"));
}

#[test]
fn a_foreign_file_of_any_shape_is_refused_within_a_few_times_its_size() {
    const BYTES: usize = 6 << 20;
    let dir = Root::new();
    let filled = |start: &str, item: &[u8], end: &str| {
        [start.as_bytes(), &item.repeat(BYTES / item.len()), end.as_bytes()].concat()
    };
    let shapes: [(&str, &[u8], &str); 6] = [
        (r#"{"points":["#, br#"{"x":0},"#, "0]}"),
        (r#"{"schema":""#, b"\x7f", r#""}"#),
        (r#"{""#, br"\nkey", r#"":0}"#),
        (r#"{"schema":1,"cpu":{},"elapsed_s":1,"findings":["#, b"{},", "0]}"),
        ("", b"[", ""),
        ("", b"\xff", ""),
    ];
    for (start, item, end) in shapes {
        dir.file("foreign", filled(start, item, end));
        // Unlike the address space, this leaves out the program's own code.
        limited(&dir, "-d 24576", "report foreign").assert().code(1).stderr(contains("error: foreign"));
    }
}

#[test]
fn runs_that_are_incomplete_get_no_verdict() {
    let dir = Root::new();
    let file = |runs: &[Value]| runs.iter().map(|run| format!("{run}\n")).collect::<String>();
    let mut fast = [1.0, 1.01, 0.99].map(run_of);
    dir.file("slow", file(&[2.0, 2.01, 1.99].map(run_of))).file("fast", file(&fast));
    fast[1]["complete"] = json!(false);
    fast[1]["notes"] = json!([{"code": "left_running", "message": ""}]);
    dir.file("cut-short", file(&fast));
    let compare =
        |args: &str| lines(&in_dir(&dir, &format!("compare --format json {args}")).assert().success()).remove(0);
    assert_eq!(compare("slow fast")["measures"][0]["verdict"], "lower");
    for args in ["slow cut-short", "cut-short slow"] {
        let comparison = compare(args);
        let elapsed = &comparison["measures"][0];
        assert_eq!(json!([elapsed["verdict"], elapsed["change"], elapsed["low"]]), json!(["undecided", null, null]));
        assert!(comparison["warnings"][0]["message"].as_str().unwrap().contains("left_running"), "{comparison}");
    }
}

#[test]
fn a_page_is_never_blank_and_says_when_its_list_is_shortened() {
    let dir = Root::new();
    for job in 0..21 {
        dir.file(&format!("0/job+{job}+/n1+1.json"), run_of(1.0).to_string());
    }
    let page = || fs::read_to_string(dir.path("page")).unwrap();
    in_dir(&dir, "report --from . --html page -n 21").assert().success();
    assert!(page().matches("<article>").count() == 21 && !page().contains("Note:"));
    in_dir(&dir, "report --from . --html page").assert().success();
    let shortened = page();
    assert!(shortened.contains("these are 20 of 21 reports") && shortened.matches("<article>").count() == 20);

    for name in ["page", "new"] {
        for nothing in ["--from . --since 1d", "--from . --user 1", "0/job+1+/n1+1.json --since 1d"] {
            in_dir(&dir, &format!("report {nothing} --html {name}"))
                .assert()
                .code(1)
                .stderr(contains("no report to show"));
        }
        let no_room = limited(&dir, "-f 1", &format!("report --from . -n 21 --html {name}")).assert();
        no_room.code(1).stderr(contains("cannot write").and(contains("too large")));
    }
    assert!(page() == shortened && !dir.path("new").exists());
}

#[test]
fn new_files_are_private_whatever_the_umask_and_old_ones_keep_their_mode() {
    let dir = Root::new();
    let mode = |name: &str| fs::metadata(dir.path(name)).unwrap().permissions().mode() & 0o777;
    let write_all = |capture: &str| {
        for args in ["run -o runs -- true", "report runs --html page", capture] {
            limited(&dir, "-c 0 && umask 0", args).env_remove("CGPERF_ROOT").assert().success();
        }
    };
    write_all("capture new");
    assert_eq!(["runs", "page", "new", "new/proc", "new/ORIGIN.md"].map(mode), [0o600, 0o600, 0o700, 0o700, 0o600]);
    fs::create_dir(dir.path("empty")).unwrap();
    for name in ["runs", "page", "empty"] {
        fs::set_permissions(dir.path(name), fs::Permissions::from_mode(0o755)).unwrap();
    }
    write_all("capture empty");
    assert_eq!(
        ["runs", "page", "empty", "empty/proc", "empty/ORIGIN.md"].map(mode),
        [0o755, 0o755, 0o755, 0o700, 0o600]
    );
}
