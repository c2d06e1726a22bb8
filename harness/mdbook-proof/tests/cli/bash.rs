//! Commands behave as they do when a reader types them.

use super::*;

/// Sessions whose output comes from an interactive bash, which is given the same lines.
const SESSIONS: [&[&str]; 14] = [
    &["echo 'start() { sh -c \"echo \\$\\$ >pid\" & }' >s", "source s", "{ start; } 2>&-; wait; grep -cx $! pid"],
    &[
        "f() { seq 2 | tail -1; return 3; }",
        "f || echo $? $_",
        "echo 'g() { f; }' >s; . ./s",
        "g || echo $?",
        "trap -p DEBUG RETURN",
    ],
    &["f() { trap 'echo back' RETURN; echo a | cat; }", "f", "trap - RETURN", "echo 'a+(b)' | cat; echo $_"],
    &["for n in 1 2; do\n  echo $n\ndone", "f() {\n  case $1 in\n    a) echo A;;\n  esac\n}", "f a"],
    &["if false\nthen echo a\nelse echo b\nfi", "a=(1\n2)", "echo ${a[1]} $(\necho c\n)"],
    &["alias hi='echo hello'", "hi there", "unalias -a", "echo ok"],
    &["set -x", "echo hi", "x=$(echo in)", "set +x", "echo quiet"],
    &["(set -x; echo a)", "true | (exit 0); echo b"],
    &["trap 'echo caught' USR1 ERR", "kill -USR1 $$", "true", "trap - ERR", "trap -p USR1"],
    &["trap 'echo step' DEBUG", "echo a | cat; echo b", "trap - DEBUG"],
    &["mkdir made", "cd $_", "echo ${PWD##*/}", "echo x | cat; echo $_"],
    &["yes | head -1 && echo fine", "echo $?", "yes | head -1", "echo ${PIPESTATUS[@]}"],
    &["shopt -s extglob", "touch a.c b.h", "echo !(*.c)", "# a remark", "echo done"],
    &["set -eu", "f() { seq 3 | tail -1; }", "f; echo $(f) $(seq 2 | wc -l)", "false || echo on"],
];

#[test]
fn sessions_print_what_an_interactive_bash_prints() {
    for commands in SESSIONS {
        let folder = Folder::new();
        let mut bash = Command::new("bash");
        bash.args(["-c", "exec setsid -w bash --norc --noediting +H +m -i 2>&1"]).current_dir(folder.root());
        // The prompts are set by the first line, since a shell that is not interactive drops them.
        let typed = format!("PS1='<prompt>' PS2=; unset HISTFILE\n{}\n", commands.join("\n"));
        let printed = String::from_utf8(bash.write_stdin(typed).output().unwrap().stdout).unwrap();
        // It has no terminal, and says so after a command that a signal ended.
        let printed: String = printed.split_inclusive('\n').filter(|line| !line.contains("tcsetattr")).collect();
        let outputs: Vec<&str> = printed.split("<prompt>").skip(1).collect();
        assert_eq!(outputs.len(), commands.len() + 1, "{printed}");
        let body: String =
            commands.iter().zip(outputs).map(|(command, output)| format!("$ {command}\n{output}")).collect();
        for settings in ["", "teardown = 'true'"] {
            Folder::book(settings, &block("", &body)).run("check").success().stdout(contains("warning").not());
        }
    }
}

#[test]
fn any_command_of_a_block_can_be_expected_to_fail() {
    passes(&block("exit=1+0", "$ false\n$ echo $?\n1"));
    fails(&block("", "$ false\n$ echo $?\n1"), "put `exit=1+0` on the fence");
    passes(&block("exit=any+3", "$ false\n$ (exit 3)"));
    fails(&block("exit=1+0", "$ true\n$ true"), "a.md:2: exit status 0, not 1");
    fails(&block("exit=any", "$ ./no-such 2>/dev/null"), "could not be started");
    is_refused(&block("exit=1+0", "$ false"), "lists 2 statuses for 1 commands");
}

#[test]
fn a_snippets_own_exit_trap_runs_and_so_does_each_teardown() {
    let settings = "teardown = 'echo all >>$PROOF_BOOK/log'\nlive.teardown = 'echo live >>$PROOF_BOOK/log'";
    let book = Folder::book(settings, &block("", "$ trap 'echo own >>$PROOF_BOOK/log' EXIT"));
    book.run("check").success();
    assert_eq!(book.read("log"), "live\nall\nown\n");
}

#[test]
fn what_a_job_prints_is_never_blamed_on_another_command() {
    let start = "$ mkfifo go; (read <go; echo started) &";
    let wait = "$ echo >go; wait";
    for body in [format!("{start}\n{wait}"), format!("{start}\nstarted\n{wait}"), format!("{start}\n{wait}\nstarted")] {
        passes(&block("", &body));
    }
    fails(&block("", &format!("{start}\n{wait}\nstopped")), "- stopped");
}

#[test]
fn a_missing_program_fails_however_it_was_started() {
    for command in [
        "./no-such --list | head -3",
        "no-such 2>/dev/null | sort",
        "env no-such 2>&1 | wc -l",
        "no-such 2>&1 | wc -l; true",
        "x=$(no-such 2>&1 | wc -l)",
        "printf 'v: '; echo $(no-such)",
        "f() { no-such; }; f; true",
        "no-such &\n$ wait",
        "no-such 2>&1 | grep x || true; no-such 2>&1 | cat || true",
    ] {
        fails(&block("", &format!("$ {command}\n...")), "Install it");
    }
}
