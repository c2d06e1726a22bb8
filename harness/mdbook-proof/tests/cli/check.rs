//! What passes, what fails and what is skipped.

use super::*;

#[test]
fn a_failure_shows_its_line_command_and_diff() {
    let page = format!("# A\n\n{}", block("", "$ true\n$ seq 3\n1\nzwei\n3"));
    let diff = "src/a.md:5: the output differs (- page, + actual)\n    $ seq 3\n    1\n  - zwei\n  + 2\n    3\n";
    fails(&page, diff);
}

#[test]
fn exit_applies_to_the_last_command_only() {
    passes(&block("exit=3", "$ true\n$ (exit 3)"));
    fails(&block("exit=1", "$ false\n$ false"), "a.md:2: exit status 1, not 0");
    fails(&block("", "$ true\n$ false"), "note: if it is meant to fail, put `exit=1` on the fence");
    fails(&block("exit=1", "$ true"), "a.md:2: exit status 0, not 1");
}

#[test]
fn a_missing_program_fails_even_where_its_status_is_hidden() {
    fails(&block("", "$ no-such-program | cat\n..."), "`no-such-program` is not on PATH");
    passes(&block("exit=127", "$ no-such-program\nbash: no-such-program: command not found"));
}

#[test]
fn a_shell_keeps_its_state_between_blocks() {
    let first = block("exit=4", "$ mkdir d; cd d; declare x=1; f() { echo $x ${PWD##*/}; }\n$ (exit 4)");
    passes(&(first + &block("", "$ echo $?; f\n4\n1 d")));
}

#[test]
fn stdin_is_empty_and_stderr_is_merged_in_order() {
    passes(&block("", "$ cat\n$ echo a; echo b >&2; printf c\na\nb\nc"));
}

#[test]
fn the_callers_locale_and_package_stay_outside() {
    let book =
        Folder::book("env = ['L*', 'CARGO_*']", &block("", "$ echo $LANG $LC_ALL $CARGO_PKG_NAME $LISTED\nC.UTF-8 1"));
    let variables = [("LC_ALL", "C"), ("CARGO_PKG_NAME", "a"), ("LISTED", "1")];
    book.command("check").envs(variables).assert().success();
}

#[test]
fn commands_continue_over_lines() {
    passes(&block("", "$ echo a \\\n  b |\n  cat\na b\n$ wc -l <<E\n$ x\n\nE\n2\n$ echo 'a\nb'\na\nb"));
}

#[test]
fn commands_cannot_confuse_the_harness() {
    passes(&block("", "$ set -eu -o pipefail; IFS=1; PATH=; printf() { :; }\n$ exec >/dev/null\n$ echo a"));
    fails(&block("", "$ if then"), "exit status 2");
    let page = block("", "$ exit 0") + &block("", "$ true");
    fails(&page, "a.md:2: the shell itself exited");
    fails(&page, "a.md:4: not run, because its shell was lost at line 2");
}

#[test]
fn each_fixture_has_its_own_shell_and_copy() {
    let page = [
        block("fixture=small", "$ x=1; echo changed > $HOST/etc/name; echo $HOST\n$HOST"),
        block("fixture=other", "$ echo $x; ls\n\nfile"),
        block("", "$ echo ${HOST-unset} $x; ls\nunset"),
        block("fixture=small", "$ echo $x $(cat etc/name)\n1 changed"),
    ];
    let book = Folder::book("fixture-variable = 'HOST'", &page.concat());
    book.write("fixtures/other/file", "");
    book.command("check").env("HOST", "inherited").assert().success();
    assert_eq!(book.read("fixtures/small/etc/name"), "small\n");
}

#[test]
fn a_range_bounds_the_run_and_the_page() {
    let page = |shown, range| {
        block("vary", &format!("$ echo CPI: 2\nCPI: {shown}")) + &format!("<!-- proof\nrange {range}\n-->\n")
    };
    passes(&page("1.5", "CPI 1..2"));
    fails(&page("1.5", "CPI 1..1.9"), "a.md:6: CPI is 2, outside `range CPI 1..1.9`");
    fails(&page("9", "CPI ..3"), "the page shows CPI as 9");
    fails(&page("2", "IPC 0..9"), "found no number under or beside `IPC`");
    for range in ["CPI 2..1", "CPI ..", "CPI 1...2", "1..2", "CPI nan..1"] {
        is_refused(&page("2", range), "a.md:6: cannot read");
    }
}

#[test]
fn an_unmet_requirement_is_a_visible_skip_unless_required() {
    let page =
        block("needs=met+gpu", "$ false") + &block("needs=met", "$ true") + &block("skip=\"too slow\"", "$ false");
    let book = Folder::book(NEEDS, &page);
    book.run("check")
        .success()
        .stdout(contains("a.md:1: skipped, needs gpu (there is no GPU)"))
        .stdout(contains("a.md:7: skipped, never run: too slow"))
        .stdout(contains("1 passed, 0 failed, 2 skipped"));
    let require = |names| book.command("check").env("PROOF_REQUIRE", names).assert();
    require("met").success();
    require("met+gpu").code(1).stdout(contains("PROOF_REQUIRE demands gpu, but there is no GPU"));
    require("gpus").code(1).stderr(contains("unknown requirement `gpus`"));
}

#[test]
fn a_probe_that_cannot_be_parsed_is_not_a_skip() {
    let book = Folder::book("needs.a = { probe = 'if', reason = 'r' }", &block("needs=a", "$ true"));
    book.run("check").code(1).stderr(contains("the probe for `a` is broken"));
}

#[test]
fn a_book_without_snippets_fails() {
    is_refused("```sh\nls\n```\n", "found no `console` block");
}

#[test]
fn mistakes_in_the_book_are_named() {
    let book = Folder::book("fixture = 'x'", &block("", "$ true"));
    book.run("check").code(1).stderr(contains("unknown field `fixture`"));
    book.write("book.toml", "");
    book.write("src/SUMMARY.md", "- [A](a.md)\n- [Draft]()\n- [B](b.md)\n");
    book.run("check").success().stdout(contains("SUMMARY.md:3: warning: there is no chapter `b.md`"));
    book.write("book.toml", "build.create-missing = false");
    book.run("check").code(1).stderr(contains("SUMMARY.md:3: there is no chapter `b.md`"));
}

#[test]
fn files_outside_the_book_are_checked() {
    let book = Folder::book("also = ['README.md']", &block("", "$ true"));
    book.write("README.md", block("", "$ false"));
    book.run("check").code(1).stdout(contains("README.md:2: exit status 1"));
    fs::remove_file(book.path("book.toml")).unwrap();
    book.run("check src/a.md README.md").code(1).stdout(contains("1 passed, 1 failed"));
}

#[test]
fn a_file_beside_a_book_that_names_it_takes_its_settings() {
    let folder = Folder::new();
    folder.write("README.md", block("needs=met", "$ true"));
    folder.write("guide/book.toml", format!("[preprocessor.proof]{NEEDS}"));
    folder.run("check README.md").code(1).stderr(contains("unknown requirement"));
    folder.write("guide/book.toml", folder.read("guide/book.toml") + "also = ['../README.md']");
    folder.run("check README.md").success();
}

#[test]
fn filters_select_parts_and_lines() {
    let page =
        [block("", "$ x=1"), block("fixture=small", "$ true"), block("needs=met", "$ test $x"), block("", "$ false")];
    let book = Folder::book(NEEDS, &page.concat());
    book.run("check src/a.md:8").success().stdout(contains("2 passed, 0 failed"));
    book.run("check --only a.md:4").success().stdout(contains("1 passed, 0 failed"));
    book.run("check --part fixture").success().stdout(contains("live").not());
    book.run("check --needing met").code(1).stdout(contains("2 passed, 1 failed"));
    book.run("check --only b.md").code(1).stderr(contains("there is no snippet at b.md"));
    book.run("check src/a.md:99").code(1).stderr(contains("there is no snippet at src/a.md:99"));
}

#[test]
fn pasting_finds_a_snippet_that_relies_on_its_working_folder() {
    let settings = "paste = { setup = 'F=$PWD/fixtures', fixture = 'PROOF_FIXTURE=$F/{name}' }";
    let page = block("fixture=small", "$ cat $PROOF_FIXTURE/etc/name\nsmall")
        + &block("fixture=small", "$ cat etc/name\nsmall");
    let book = Folder::book(settings, &page);
    book.run("check").success();
    book.run("check --part pasted").code(1).stdout(contains("a.md:6: exit status 1").and(contains("1 passed")));
}

#[test]
fn a_whole_page_is_pasted_without_what_only_the_tests_have() {
    let settings = "live = { wrapper = 'env WRAPPED=1', setup = 'SET_UP=1' }\n\
                    needs.wrapped = { probe = 'test $WRAPPED', reason = 'it is bare' }";
    for (page, pasted) in [
        (block("", "$ test $WRAPPED"), "1 failed"),
        (block("", "$ test $SET_UP"), "1 failed"),
        (rules("$ touch made") + &block("", "$ ls made\nmade"), "1 failed"),
        (block("needs=wrapped", "$ true"), "0 passed, 0 failed, 1 skipped"),
        (block("", "$ x=1") + &block("", "$ test $x"), "2 passed"),
    ] {
        let book = Folder::book(settings, &page);
        book.run("check").success();
        book.run("check --paste").stdout(contains(pasted));
    }
}

#[test]
fn a_pasted_page_must_leave_things_as_it_found_them() {
    let settings = "paste = { fixture = 'F=$PWD/fixtures/{name}', unchanged = 'ls' }";
    let page = block("fixture=small", "$ cat $F/etc/name\nsmall") + &block("", "$ touch litter");
    let book = Folder::book(settings, &page);
    book.run("check --paste").stdout(contains("left things changed").and(contains("1 passed, 1 failed")));
    fs::remove_file(book.path("litter")).unwrap();
    book.write("src/a.md", page + &block("", "$ rm litter"));
    book.run("check --paste").success();
}

#[test]
fn home_is_scratch_and_the_environment_is_a_listed_few() {
    let page = block("", "$ mkdir ~/projects; echo ~ ${SECRET-unset} $LISTED_A\n$HOME unset 1");
    let book = Folder::book("env = ['LISTED_*']", &page);
    for _ in 0..2 {
        book.command("check").env("HOME", book.root()).envs([("SECRET", "x"), ("LISTED_A", "1")]).assert().success();
    }
    assert!(!book.path("projects").exists());
}

#[test]
fn a_continuation_prompt_is_no_redirection() {
    let page = block("", "$ echo kept >f\n$ cat \\\n> f\nkept\n$ cat <<E\n> a\n>\n> E\na");
    passes(&page);
    fails(&block("", "$ ls \\\n> no-such"), "exit status 2");
    let mixed = Folder::book("", &block("", "$ cat <<E\ntext\n> quoted\nE"));
    mixed.run("check").code(1).stderr(contains("only some lines"));
}

#[test]
fn a_value_under_a_range_must_be_a_number() {
    let page = |cell: &str, or: &str| {
        block("", &format!("$ printf 'NAME CPI\\nweb  1.2\\ndb   {cell}\\n'\n..."))
            + &rules(&format!("range CPI 0.5..5{or}"))
    };
    for cell in ["NaN", "-inf", "+Inf"] {
        fails(&page(cell, ""), &format!("CPI is {cell}, outside"));
    }
    for cell in ["-", "null", "error"] {
        fails(&page(cell, ""), "which is no number");
        passes(&page(cell, &format!(" or n/a {cell}")));
    }
}

#[test]
fn a_broken_probe_is_not_a_skip() {
    let check = |probe: &str| {
        let settings = format!("needs.a = {{ probe = '{probe}', reason = 'no-such is not installed' }}");
        Folder::book(&settings, &block("needs=a", "$ true")).run("check")
    };
    for probe in ["comand -v git", "! comand -v git >/dev/null 2>&1"] {
        check(probe).code(1).stderr(contains("is broken: there is no `comand`"));
    }
    for probe in ["other-tool 2>/dev/null", "./probe.sh", "[ -e x", "test a -foo b"] {
        check(probe).code(1).stderr(contains("the probe for `a` is broken"));
    }
    for probe in ["no-such --version", "command -v other-tool && other-tool", "grep -q x /no/such"] {
        check(probe).stdout(contains("0 failed, 1 skipped"));
    }
}
