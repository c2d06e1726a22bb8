//! `run`, `compare` and `report` on real commands. They hold for any user, by whichever method that user gets.

use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

const CGPERF: &str = env!("CARGO_BIN_EXE_cgperf");

/// A shell script in which `cgperf` is ours.
fn script(folder: &Path, text: &str) -> Command {
    let mut shell = Command::new("bash");
    let path = format!("{}:{}", Path::new(CGPERF).parent().unwrap().display(), std::env::var("PATH").unwrap());
    shell.args(["-c", text]).env("PATH", path).env_remove("CGPERF_ROOT").current_dir(folder);
    shell
}

fn sh(text: &str) -> Output {
    script(tempfile::tempdir().unwrap().path(), text).output().unwrap()
}

fn printed(text: &str) -> String {
    String::from_utf8(sh(text).stdout).unwrap()
}

fn last_json(bytes: &[u8]) -> Value {
    let text = String::from_utf8_lossy(bytes);
    serde_json::from_str(text.lines().last().unwrap_or_default()).unwrap_or_else(|error| panic!("{error}: {text}"))
}

#[test]
fn the_command_keeps_its_input_output_and_status() {
    let output = sh("echo in | cgperf run --format json -- sh -c 'cat; echo said >&2; exit 42'");
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(42), &b"in\n"[..]));
    assert!(output.stderr.starts_with(b"said\n"));
    assert_eq!(last_json(&output.stderr)["exit"], json!({"code": 42, "signal": null}));
    let statuses = "for command in no-such-program /dev/null; do cgperf run -- $command; echo $?; done; \
        cgperf run -- sh -c 'kill -SEGV $$'; echo $?";
    assert_eq!(printed(&format!("ulimit -c 0; {statuses}")), "127\n126\n139\n");
}

#[test]
fn each_error_links_to_the_entry_that_is_about_it() {
    for (arguments, entry) in [
        ("run -- ./missing", "command"),
        ("compare --run ./missing --run true", "command"),
        ("run -o missing/report.jsonl -- true", "reports"),
        ("run -o /dev/full -- true", "reports"),
        ("report --from missing", "reports"),
        ("report missing.json", "reports"),
        ("compare missing.json missing.json", "reports"),
        ("--root missing ls", "captures"),
        ("capture /proc/missing/saved", "files"),
        ("stat / -d 5x", "usage"),
        ("stat --no-such-option", "usage"),
        ("no-such-command", "usage"),
    ] {
        let said = printed(&format!("cgperf {arguments} 2>&1"));
        assert!(said.contains(&format!("\n  see: troubleshooting.html#{entry} in the guide\n")), "{arguments}: {said}");
    }
    for (arguments, status) in [("--help", 0), ("--version", 0), ("", 2)] {
        let said = printed(&format!("cgperf {arguments} 2>&1; echo $?"));
        assert!(!said.contains("see: troubleshooting") && said.ends_with(&format!("\n{status}\n")), "{said}");
    }
}

#[test]
fn the_command_inherits_just_what_it_would_have() {
    let state = "sh -c 'ulimit -Sn; env | grep -v ^_= | sort; ls /proc/self/fd; cut -d\" \" -f 5,6,7 /proc/self/stat'";
    let signals = "grep -E '^Sig(Blk|Ign)' /proc/self/status";
    let both = printed(&format!(
        "ulimit -Sn 70; trap '' HUP CHLD; exec 7</dev/null; \
         {state}; {signals}; echo ---; cgperf run -- {state}; cgperf run -- {signals}; true"
    ));
    let (alone, wrapped) = both.split_once("---\n").unwrap();
    assert!(alone.starts_with("70\n"));
    assert_eq!(alone, wrapped);
}

#[test]
fn signals_reach_the_command() {
    for signal in [Signal::USR1, Signal::USR2, Signal::HUP, Signal::TERM, Signal::INT, Signal::ALARM] {
        let number = signal.as_raw();
        let waits = format!("trap 'kill -KILL $!; exit 9' {number}; sleep 600 & echo ready; wait");
        let mut run = Command::new("env");
        run.args(["--default-signal", CGPERF, "run", "--format", "json", "--", "sh", "-c", &waits]);
        let mut run = run.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        BufReader::new(run.stdout.as_mut().unwrap()).skip_until(b'\n').unwrap();
        kill_process(Pid::from_child(&run), signal).unwrap();
        let output = run.wait_with_output().unwrap();
        assert_eq!(
            (output.status.code(), &last_json(&output.stderr)["exit"]["code"]),
            (Some(9), &json!(9)),
            "{number}"
        );
    }
    let interrupted = sh("exec env --default-signal cgperf run -- sh -c 'kill -INT $$'");
    assert_eq!(interrupted.status.signal(), Some(libc::SIGINT));
}

#[test]
fn its_cpu_time_is_the_kernels_and_an_orphans_is_in_it() {
    // Each shell prints its own time and its children's. The orphan holds the pipe, and so is waited for.
    let work = "i=0; while [ $i -lt 100000 ]; do i=$((i+1)); done; times";
    let output = sh(&format!("cgperf run --format json -- bash -c '(({work}) &) | cat; {work}; sleep 0.2'"));
    let seconds = |word: &str| word.trim_start_matches("0m").trim_end_matches('s').parse::<f64>().unwrap();
    let told: f64 = String::from_utf8(output.stdout).unwrap().split_whitespace().map(seconds).sum();
    let report = last_json(&output.stderr);
    let reported = report["cpu"]["user_s"].as_f64().unwrap() + report["cpu"]["system_s"].as_f64().unwrap();
    assert!(told > 0.1 && (told * 0.97..told * 1.1 + 0.05).contains(&reported), "{told}: {report}");
    assert_eq!(report["complete"], true, "{report}");
}

#[test]
fn what_it_leaves_running_lives_on_and_is_told() {
    let output = sh("cgperf run --format json -- sh -c 'sleep 600 > /dev/null 2>&1 & echo $! > pid'; \
        grep -c cgperf-run /proc/$(< pid)/cgroup; kill $(< pid) && echo alive");
    let report = last_json(&output.stderr);
    assert_eq!(output.stdout, b"0\nalive\n");
    assert!(report["complete"] == false && report["notes"].to_string().contains("left_running"), "{report}");
}

#[test]
fn reports_are_appended_and_shown_with_names_as_text() {
    let text = printed(
        "printf torn > f; cgperf run -r 2 -o f -- true $'=\\e[2J'; cgperf run -r 3 -o f -- false; wc -l < f; \
         sed 1d f > g; cgperf report g | grep -c 'status 0'; cgperf report g --format csv | wc -l; \
         cgperf report g | grep -c $'\\e'; cgperf report f 2>&1 | cut -c 1-16 | head -n 1",
    );
    assert_eq!(text, "4\n2\n4\n0\nnote: f: skipped\n");
}

#[test]
fn a_report_that_cannot_be_saved_is_shown_and_costs_the_job_nothing() {
    for file in ["no/such", "/dev/full"] {
        let text =
            printed(&format!("cgperf run -o {file} -- echo ran 2> said; echo $?; grep -c '^not saved: {{' said"));
        assert_eq!(text, "ran\n0\n1\n", "{file}");
    }
}

#[test]
fn runs_that_failed_get_no_verdict_and_mixed_ones_a_warning() {
    let text = printed(
        "cgperf run -r 3 -o a -- sleep 0.2; for i in 1 2 3; do cgperf run -o b -- false $i; done; \
         cgperf compare a b --format json",
    );
    let comparison: Value = serde_json::from_str(&text).unwrap();
    assert_eq!(comparison["measures"][0]["verdict"], "undecided");
    let warnings = comparison["warnings"].to_string();
    assert!(warnings.contains("B's with status 1") && warnings.contains("B mixes runs"), "{warnings}");
}

#[test]
fn live_runs_alternate_after_a_warm_up() {
    let output = sh("cgperf compare -r 3 --format json --run 'printf a >> log' --run 'printf b >> log; echo noise' \
        && cat log >&2");
    assert!(output.stderr.ends_with(b"abababab"));
    let comparison: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!((&comparison["runs"], &comparison["measures"][0]["name"]), (&json!([3, 3]), &json!("elapsed_s")));
    let refusals = "cgperf compare --run true --run 'exit 3' 2>&1 | head -n 1; cgperf compare --run true; echo $?";
    assert_eq!(printed(refusals), "error: `exit 3` ended with status 3\n2\n");
}

#[test]
fn two_files_are_compared() {
    let folder = tempfile::tempdir().unwrap();
    for (name, times, processor) in [("a", [2.0, 2.1, 1.9], "one"), ("b", [1.0, 1.05, 0.95], "another")] {
        let line = |time| json!({"schema": 1, "elapsed_s": time, "cpu": {}, "processor": processor}).to_string() + "\n";
        std::fs::write(folder.path().join(name), times.map(line).concat()).unwrap();
    }
    let comparison = last_json(&script(folder.path(), "cgperf compare a b --format json").output().unwrap().stdout);
    let [elapsed, cpu, _] = &comparison["measures"].as_array().unwrap()[..] else { panic!("{comparison}") };
    assert_eq!([&elapsed["change"], &elapsed["verdict"], &cpu["a"]], [&json!(-0.5), &json!("lower"), &Value::Null]);
    assert_eq!(comparison["warnings"][0]["code"], "different_processors");
}

/// The file came from `cgperf run -r 2 -o`. It must open in every later release, so it is never made again.
#[test]
fn reports_of_schema_1_open_whole() {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/reports-schema-1.jsonl");
    let parse = |text: String| text.lines().map(|line| serde_json::from_str(line).unwrap()).collect::<Vec<Value>>();
    let saved = parse(std::fs::read_to_string(file).unwrap());
    let shown = parse(printed(&format!("cgperf report --format json '{file}'")));
    assert_eq!((saved.len(), shown.len(), &saved[0]["findings"][0]["id"]), (2, 2, &json!("fault-storm")));
    for (saved, shown) in saved.iter().zip(&shown) {
        for (key, value) in saved.as_object().unwrap() {
            assert_eq!(&shown[key], value, "{key}");
        }
    }
}
