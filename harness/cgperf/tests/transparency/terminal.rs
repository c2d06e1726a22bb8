//! Jobs on a terminal, under a shell with job control, whose command makes a process group of its own.

use std::io::Write;
use std::process::{Command, Stdio};

use crate::{Alone, Wrapper, wait_until};

/// Runs `script`, in which WRAP stands for the wrapper, and types each text once the file `seen` has that many lines.
fn session(starter: Wrapper, script: &str, typed: &[(usize, &str)]) -> String {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("job"), script.replace("WRAP", &starter.around("", false))).unwrap();
    let mut terminal = Command::new("script");
    terminal.args(["-qec", "env --default-signal bash -mc '. ./job'", "/dev/null"]).current_dir(&directory);
    terminal.env("SHELL", "/bin/sh").env_remove("CGPERF_ROOT").env_remove("SLURM_JOB_ID");
    let mut terminal = terminal.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    let seen = || std::fs::read_to_string(directory.path().join("seen")).unwrap_or_default();
    for (lines, text) in typed {
        wait_until(&format!("{starter:?} has written {lines} lines for {script}"), || seen().lines().count() >= *lines);
        terminal.stdin.as_ref().unwrap().write_all(text.as_bytes()).unwrap();
    }
    wait_until("the session ends", || terminal.try_wait().unwrap().is_some());
    seen()
}

pub(crate) fn a_group_of_its_own_keeps_the_terminal(wrapper: Wrapper) {
    const READS: &str = "echo ready >> seen; for _ in 1 2; do read line; echo $line >> seen; done";
    let reads = format!("WRAP timeout 90 sh -c '{READS}'; echo status $? >> seen");
    let stops = format!("{reads}; fg; echo status $? >> seen");
    // The command, the rest of its pipeline, and the command again.
    let shares = "mkfifo turn
        WRAP timeout 90 sh -c 'read a; echo $a; read _ < turn; read c; echo $c >> seen' |
            sh -c 'read a; read b < /dev/tty; echo $a $b >> seen; echo > turn; cat'
        wait";
    let cases = [
        (reads.as_str(), &[(1, "one\ntwo\n")][..], "ready\none\ntwo\nstatus 0\n"),
        (&stops, &[(1, "one\n"), (2, "\x1a"), (3, "two\n")], "ready\none\nstatus 148\ntwo\nstatus 0\n"),
        (shares, &[(0, "a\nb\nc\n")], "a b\nc\n"),
    ];
    for (script, typed, expected) in cases {
        for starter in [Alone, wrapper] {
            assert_eq!(session(starter, script, typed), expected, "{starter:?}: {script}");
        }
    }
}
