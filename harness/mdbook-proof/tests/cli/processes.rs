//! Hangs, floods, scheduling, and what is left when a run ends.

use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use rustix::process::{Pid, Signal};

use super::*;

/// Starts a background job and a daemon, and notes their ids and the working folder.
const STRAYS: &str = "$ sleep 600 & echo $! > $PROOF_BOOK/pids; pwd > $PROOF_BOOK/folder
$ (setsid sh -c 'trap \"\" TERM HUP; echo $$; exec sleep 600 >&-' &) | cat >> $PROOF_BOOK/pids";
const TEARDOWN: &str = "live.teardown = 'echo down >> $PROOF_BOOK/log'";

fn is_clean(book: &Folder) -> bool {
    let pids = book.read("pids");
    assert_eq!(pids.lines().count(), 2);
    pids.lines().all(|pid| !Path::new("/proc").join(pid).exists()) && !Path::new(book.read("folder").trim()).exists()
}

#[test]
fn nothing_outlives_a_run_however_it_ends() {
    for (last, code, message) in [
        (block("", "$ true"), 0, "2 passed"),
        (block("", "$ exit 3"), 1, "the shell itself exited, with status 3"),
        (block("timeout=500ms", "$ sleep 600"), 1, "a.md:6: still running after 500ms"),
        (block("timeout=500ms", "$ while :; do :; done"), 1, "still running after 500ms"),
        (block("timeout=500ms", "$ sh -c 'trap \"\" TERM; sleep 600'"), 1, "still running after 500ms"),
        (block("timeout=500ms", "$ trap 'echo own' EXIT\n$ sleep 600"), 1, "still running after 500ms"),
        (block("timeout=500ms", "$ trap 'echo own' EXIT; sleep 600"), 1, "still running after 500ms"),
        (block("", "$ trap - EXIT\n$ exit 3"), 1, "the shell itself exited, with status 3"),
        (block("", "$ yes 'a line that never ends'"), 1, "a.md:6: cut off after 4 MiB"),
    ] {
        let book = Folder::book(TEARDOWN, &(block("", STRAYS) + &last));
        let result = book.run("check").code(code).stdout(contains(message));
        assert!(result.get_output().stdout.len() < 10_000);
        assert!(is_clean(&book), "{last}");
        assert_eq!(book.read("log"), "down\n", "{last}");
    }
}

#[test]
fn nothing_outlives_a_harness_that_is_killed() {
    let book = Folder::book(TEARDOWN, &block("", &format!("{STRAYS}\n$ touch $PROOF_BOOK/ready; sleep 600")));
    let mut harness = std::process::Command::new(PROGRAM);
    harness.arg("check").arg(book.root()).env_remove("PROOF_REQUIRE").stdout(Stdio::null());
    let mut harness = harness.spawn().unwrap();
    wait_until(|| book.path("ready").exists());
    harness.kill().unwrap();
    harness.wait().unwrap();
    wait_until(|| is_clean(&book));
    assert_eq!(book.read("log"), "down\n");
}

#[test]
fn a_command_can_be_interrupted_even_if_the_harness_cannot() {
    let book = Folder::book("", &block("exit=130", "$ sh -c 'kill -INT $$; echo ignored'"));
    let mut harness = Command::new("sh");
    harness.args(["-c", "trap '' INT; exec \"$0\" check", PROGRAM]);
    harness.current_dir(book.root()).env_remove("PROOF_REQUIRE").assert().success();
}

#[test]
fn the_shell_variable_names_bash_whoever_calls() {
    let book = Folder::book("", &block("", "$ test \"$(printenv SHELL)\" -ef \"$BASH\""));
    book.command("check").env("SHELL", "/bin/false").assert().success();
}

#[test]
fn timeouts_can_be_scaled() {
    let book = Folder::book("", &block("timeout=10ms", "$ sleep 0.2"));
    book.command("check").env("PROOF_TIMEOUT_SCALE", "3000").assert().success();
    book.command("check").env("PROOF_TIMEOUT_SCALE", "0").assert().code(1).stderr(contains("above 0"));
}

#[test]
fn the_wrapper_and_setup_apply_to_live_shells_and_probes() {
    let settings =
        "live = { wrapper = 'env A=1', setup = 'B=2' }\nneeds.ab = { probe = 'test $A$B = 12', reason = 'r' }";
    let page = block("needs=ab", "$ echo $A$B\n12") + &block("fixture=small", "$ echo $A$B");
    Folder::book(settings, &page).run("check").success().stdout(contains("2 passed"));
}

#[test]
fn a_failing_wrapper_setup_or_teardown_fails_the_run() {
    for (settings, message) in [
        ("live.wrapper = 'no-such-wrapper'", "no-such-wrapper: command not found"),
        (r#"live.wrapper = '''sh -c '"$@"; exit 5' -'''"#, "wrapper failed: exit status 5"),
        ("live.setup = 'echo oops; false'", "oops"),
        ("live.teardown = 'false'", "the `teardown` setting failed"),
    ] {
        Folder::book(settings, &block("", "$ true")).run("check").code(1).stdout(contains(message));
    }
}

#[test]
fn fixture_parts_run_together_and_live_parts_alone() {
    let book = Folder::book(NEEDS, "");
    book.write("src/SUMMARY.md", "- [A](a.md)\n- [B](b.md)\n");
    for (own, other) in [("a", "b"), ("b", "a")] {
        let meet = format!("$ cd $PROOF_BOOK; touch {own}; until test -e {other}; do sleep 0.01; done");
        let alone = "$ cd $PROOF_BOOK; test -e a -a -e b && mkdir busy && sleep 0.2 && rmdir busy";
        book.write(&format!("src/{own}.md"), block("needs=met", alone) + &block("fixture=small", &meet));
    }
    book.run("check --jobs 4").success().stdout(contains("4 passed"));
}

#[test]
fn pages_that_share_a_working_directory_take_turns() {
    let book = Folder::book("working-folder = '.'", "");
    book.write("src/SUMMARY.md", "- [A](a.md)\n- [B](b.md)\n");
    for name in ["a", "b"] {
        book.write(&format!("src/{name}.md"), block("", "$ mkdir busy\n$ sleep 0.3\n$ rmdir busy"));
    }
    book.run("check --jobs 4").success();
}

#[test]
fn a_shell_that_floods_is_not_left_blocked_until_it_is_killed() {
    // The grace before a kill is scaled too, and would outlast the test's own limit.
    let book = Folder::book("", &block("quiet", "$ seq 2000000"));
    book.command("check").env("PROOF_TIMEOUT_SCALE", "100").assert().code(1).stdout(contains("cut off after 4 MiB"));
}

#[test]
fn ctrl_c_tells_what_had_already_failed() {
    let page = block("", "$ echo new\nold") + &block("", &format!("{STRAYS}\n$ touch $PROOF_BOOK/ready; sleep 600"));
    for command in ["check", "update"] {
        let book = Folder::book(TEARDOWN, &page);
        let mut harness = std::process::Command::new(PROGRAM);
        harness.arg(command).arg(book.root()).env_remove("PROOF_REQUIRE").stdout(Stdio::piped()).stderr(Stdio::null());
        let harness = harness.spawn().unwrap();
        wait_until(|| book.path("ready").exists());
        rustix::process::kill_process(Pid::from_child(&harness), Signal::INT).unwrap();
        let output = harness.wait_with_output().unwrap();
        assert_eq!(output.status.signal(), Some(libc::SIGINT));
        assert!(String::from_utf8_lossy(&output.stdout).contains("a.md:2: the output differs"));
        assert!(is_clean(&book));
        assert_eq!((book.read("log"), book.read("src/a.md")), ("down\n".into(), page.clone()));
    }
}

#[test]
fn shells_that_follow_each_other_share_nothing() {
    let book = Folder::book("", "");
    book.write("src/SUMMARY.md", "- [A](a.md)\n- [B](b.md)\n- [C](c.md)\n");
    book.write(
        "src/a.md",
        block("fixture=small", &format!("{STRAYS}\n$ touch ~/left; export LEFT=1; trap 'echo bye' EXIT")),
    );
    let is_alone = "$ ls -A ~; echo $LEFT $PROOF_FIXTURE $OLDPWD\n$ for pid in $(cat $PROOF_BOOK/pids); do test ! -e /proc/$pid; done";
    book.write("src/b.md", block("", is_alone) + &block("", "$ exit 0\n$ touch $PROOF_BOOK/unread"));
    book.write("src/c.md", block("", is_alone));
    book.run("check --jobs 1").code(1).stdout(contains("3 passed, 1 failed"));
    assert!(is_clean(&book) && !book.path("unread").exists());
}

#[test]
fn nothing_runs_after_a_command_that_hung_or_killed_its_shell() {
    for (command, message) in [("sleep 600", "still running"), ("kill -KILL 0", "the shell itself exited")] {
        let timeout = if command.starts_with("sleep") { "timeout=300ms" } else { "" };
        let page = block("", "$ true") + &block(timeout, &format!("$ {command}")) + &block("", "$ touch later\n$ true");
        let book = Folder::book("working-folder = '.'", &page);
        book.run("check").code(1).stdout(contains(message).and(contains("1 passed, 2 failed")));
        assert!(!book.path("later").exists());
    }
}
