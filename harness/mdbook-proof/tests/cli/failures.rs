//! A command that fails fails its block, wherever it stands, unless the page owns up to it.

use super::*;

#[test]
fn a_failure_anywhere_in_a_pipeline_fails() {
    for commands in [
        "cat no-such | sort",
        "cat no-such | yes | head -1",
        "cat no-such | sort; echo done",
        "cat no-such | sort && echo done",
        "x=$(cat no-such | sort)",
        "(cd .; cat no-such | sort)",
        "for n in 1; do cat no-such | sort; true; done",
        "f() { cat no-such | sort; true; }\n$ g() { f; }\n$ g",
        "sh -c 'exit 3' |\n  cat",
        "f() { cat no-such | sort; }\n$ f",
        "f() { cat no-such | sort; }\n$ x=$(f); true",
        "grep -E 'a+(b)' no-such | sort",
        "echo 'cat no-such | sort' >s\n$ . ./s",
        "printf 'f() { cat no-such \\174 sort; true; }' >s; source s\n$ f",
        "cat no-such | sort; echo 'a & b'",
        "cat no-such | sort; rm no-such || true",
        "cat no-such | sort # || true",
        "true | true\n$ cat no-such | sort; echo ${PIPESTATUS[1]}",
    ] {
        let page = block("", &format!("$ {commands}\n..."));
        fails(&page, "a command in a pipeline failed");
    }
}

#[test]
fn a_closed_pipe_and_a_failure_that_the_page_owns_are_fine() {
    passes(&block("", "$ seq 999999 | head -1\n1\n$ x=$(yes | head -1); echo $x\ny"));
    passes(&block("", "$ false | grep x || echo none\nnone\n$ false | cat || true"));
    passes(&block("", "$ for n in 1 2; do false |\n  tr ';' , || true; done # It may fail"));
    passes(&block("exit=3", "$ (exit 3) | cat"));
    passes(&block("exit=any", "$ (exit 3) | cat"));
}

#[test]
fn a_failure_inside_a_command_fails_although_no_output_shows_it() {
    for commands in [
        "cp no-such copy; echo installed",
        "cp no-such copy 2>/dev/null; echo installed",
        "false; true",
        "for name in no-such /dev/null; do cat $name; done",
        "echo no-such | while read -r name; do cat $name; echo; done",
        "if true; then cat no-such; echo; fi",
        "echo $(cat no-such)",
        "echo `cat no-such`",
        "export X=$(cat no-such)",
        "cat <<E\n$(cat no-such)\nE",
        "source <(cat no-such)",
        "diff <(cat no-such) /dev/null",
        "(cat no-such; true)",
        "if [ -z \"$(cat no-such)\" ]; then echo clean; fi",
        "eval 'cat no-such; true'",
        "f() { cat no-such; true; }\n$ f",
        "alias a='cat no-such; true'\n$ a",
        "echo 'cat no-such; true' >s\n$ . ./s",
        "echo 'f() { cat no-such; true; }' >s\n$ . ./s\n$ f",
        "f() { false; true; }; name=f\n$ $name",
        "cp no-such copy && echo copied; echo installed",
        "(cat no-such) && echo read; true",
        "echo $(cat no-such) && true",
        "f() { cat no-such; true; }\n$ f && true",
        "cat no-such; rm no-such || true",
        "trap 'echo oops' ERR\n$ false; true",
        "trap : DEBUG\n$ false; true",
        "trap 'echo oops' ERR\n$ trap - ERR\n$ false; true",
        "for n in {1..6000}; do :; done; false; true",
    ] {
        for (attributes, shown) in [("quiet", ""), ("", "\n..."), ("tty", "\n...")] {
            fails(&block(attributes, &format!("$ {commands}{shown}")), "` failed, with status 1");
        }
    }
    fails(&block("", "$ printf 'v: '; cat no-such; echo\nv: [..]"), "`cat no-such` failed");
    fails(&block("", "$ echo starting; false; echo done\nstarting\ndone"), "`false` failed");
    fails(&block("quiet", "$ false; echo $?"), "`false` failed");
    fails(&block("exit=2", "$ false; ls no-such\n..."), "`false` failed");
    fails(&block("server", "$ cat no-such; echo Up; sleep 600\n...\nUp"), "`cat no-such` failed");
}

#[test]
fn a_failure_that_the_page_shows_names_or_tests_is_fine() {
    let message = "cat: no-such: No such file or directory";
    for body in [
        format!("$ cat no-such; echo done\n{message}\ndone"),
        format!("$ echo $(cat no-such) done\n{message}\ndone"),
        format!("$ cat no-such && echo read; echo done\n{message}\ndone"),
        "$ cat $PWD/no-such; true\ncat: [..]/no-such: No such file or directory".into(),
        "$ f() { echo usage; return 2; }; f; echo done\nusage\ndone".into(),
        "$ (echo usage; exit 2); echo done\nusage\ndone".into(),
        "$ grep -c x /dev/null; echo done\n0\ndone".into(),
        "$ false; echo \"status $?\"\nstatus 1".into(),
    ] {
        passes(&block("", &body));
        passes(&block("tty", &body));
    }
    for commands in [
        "cat no-such || true; true",
        "cat no-such && echo read || echo none; true",
        "x=$(cat no-such) || x=none; true",
        "if cat no-such; then :; else :; fi",
        "until cat later; do touch later; done",
        "! cat no-such; true",
        "if x=$(cat no-such); then :; fi",
        "if [ -z \"$(cat no-such || true)\" ]; then :; fi",
        "until [ \"$(cat later)\" ]; do echo a >later; done",
        "[ -e no-such ] && echo there; true",
        "grep -q x /dev/null && echo there; true",
        "f() { cat no-such && true; }\n$ f || true",
        "f() { cat no-such || true; }\n$ f && true",
        "n=0; ((n++)); true",
        "false; test $? = 1",
        "head -1 <(yes)",
    ] {
        passes(&block("quiet", &format!("$ {commands}")));
    }
    passes(&block("quiet exit=1", "$ cat no-such; true"));
    passes(&block("quiet exit=any", "$ cat no-such; true"));
}

#[test]
fn a_job_that_fails_fails_the_block_that_started_it() {
    for (start, later) in [
        ("ls --no-such &", "true"),
        ("ls --no-such &", "wait"),
        ("ls --no-such &>/dev/null & sleep 600 &", "sleep 0.2"),
        ("ls --no-such & wait", "true"),
        ("(ls --no-such & wait)", "true"),
        ("ls --no-such | cat &", "wait"),
        ("(ls --no-such &)", "true"),
        ("ls --no-such & disown", "true"),
        ("echo a | tee >(read -r; ls --no-such)", "true"),
        ("{ ls --no-such; true; } &", "wait"),
        ("f() { ls --no-such & }; f", "wait"),
        ("mkfifo go; sh -c 'read x <go; exit 2' &", "echo >go; wait"),
    ] {
        let page = block("", &format!("$ {start}\n...")) + &block("", &format!("$ {later}"));
        let failure = predicate::str::is_match("a.md:2: `.*` failed, with status 2.*\n(.*\n)*1 passed, 1 failed");
        Folder::book("", &page).run("check").code(1).stdout(failure.unwrap());
    }
    fails(&block("quiet", "$ sh -c 'kill -SEGV $$' &\n$ wait"), "with status 139");
    fails(&block("quiet", "$ sh -c 'kill -ABRT $$' | cat &\n$ wait"), "with status 134");
    // The shell is held until the job is gone, so no trap can see it run.
    let held = "$ sh -c 'kill -SEGV $$' & (while test -e /proc/$!; do sleep 0.01; done)";
    fails(&block("quiet", held), "with status 139");
}

#[test]
fn a_job_that_is_stopped_waited_for_or_shown_is_fine() {
    passes(&block("", "$ sleep 600 &\n$ kill $!"));
    passes(&block("", "$ sleep 600 &\n$ echo all\nall"));
    passes(&block("", "$ sleep 600 &\n$ kill $!; wait $!; true"));
    passes(&block("", "$ sleep 600 & disown\n$ true & disown\n$ wait; type -t disown\nbuiltin"));
    passes(&block("exit=3", "$ sh -c 'exit 3' &\n$ wait $!"));
    passes(&block("", "$ (sh -c 'exit 3'; exit) &\n$ wait $! || true"));
    passes(&block("exit=3+0", "$ sh -c 'exit 3' &\n$ wait"));
    passes(&block("", "$ cat no-such &\ncat: no-such: No such file or directory\n$ wait"));
}

#[test]
fn a_failed_stage_is_named() {
    fails(&block("quiet", "$ cat no-such | while read -r line; do :; done"), "status 1: `cat`, stage 1 of 2");
    fails(&block("quiet", "$ true; echo | false | cat"), "status 1: `false`, stage 2 of 3");
}

#[test]
fn an_interpreters_error_fails_unless_the_page_shows_it() {
    let python = |session: &str| block("", &format!("$ python3 -q\n{session}"));
    fails(&python(">>> print(1); 1/0\n1\n..."), "`>>> print(1); 1/0` failed");
    fails(&python(">>> 1 +\n..."), "`>>> 1 +` failed");
    passes(&python(">>> 1/0\n...\nZeroDivisionError: division by zero"));
    passes(&python(">>> 1/0\nTraceback (most recent call last):\n..."));
}
