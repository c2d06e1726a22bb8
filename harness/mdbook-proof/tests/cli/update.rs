//! `update` changes what it must, and nothing else.

use std::os::unix::fs::{PermissionsExt, symlink};

use super::*;

#[track_caller]
fn updates(before: &str, after: &str) {
    let book = Folder::book(NEEDS, before);
    book.run("check").code(1);
    book.run("update --report new.json").success();
    assert_eq!(book.read("src/a.md"), after);
    book.run("check").success();
    book.run("coverage . new.json").success();
}

#[test]
fn only_output_changes_however_the_page_is_saved() {
    let layouts = [
        "\u{feff}```console\n$ printf 'a\\n\\n\\tb\\n'\n@```",
        "~~~~ console\n$\tprintf 'a\\n\\n\\tb\\n'  \n@\n~~~~  \ntext \n\n",
    ];
    for layout in layouts {
        for newline in ["\n", "\r\n"] {
            let page = |output| layout.replace('@', output).replace('\n', newline);
            updates(&page("old\n"), &page("a\n\n\tb\n"));
        }
    }
}

#[test]
fn fences_in_lists_and_quotes_keep_their_margin() {
    for (first, margin) in
        [("- ", "  "), ("10. ", "    "), ("> ", "> "), ("> 1. > ", ">    > "), ("-\t", " \t"), ("  ", "  ")]
    {
        let page = |lines: &[&str]| {
            let lines = lines.iter().map(|line| format!("{margin}{line}").trim_end().to_owned() + "\n");
            let output: String = lines.collect();
            format!("{first}```console\n{margin}$ printf ' a\\n\\nb\\n'\n{output}{margin}```\n")
        };
        updates(&page(&["old"]), &page(&[" a", "", "b"]));
    }
}

#[test]
fn valid_numbers_and_wildcards_stay() {
    let page = |word| {
        block(
            "vary",
            &format!("$ printf '%s\\n' 'took 7 s' 'id xyz' a b 'state new'\ntook  1.5 s\nid [..]\n...\nstate {word}"),
        )
    };
    updates(&page("old"), &page("new"));
}

#[test]
fn a_block_with_optional_lines_gets_one_runs_output() {
    let page = |shown| block("vary", &format!("$ printf 'a 2\\nb\\n'\n{shown}")) + &rules("optional ^note");
    updates(&page("a 1\nnote"), &page("a 2\nb"));
}

#[test]
fn a_shown_number_out_of_range_is_replaced() {
    let page = |shown| block("vary", &format!("$ echo CPI 2\nCPI {shown}")) + "<!-- proof range CPI 1..3 -->\n";
    updates(&page(9), &page(2));
}

#[test]
fn output_is_written_as_a_terminal_shows_it() {
    let command = r"$ printf '%b\n' '\e[1;31merror\e[0m' '1%\r99%' $PWD $PROOF_BOOK/a";
    updates(&block("", command), &block("", &format!("{command}\nerror\n99%\n[..]\n$PROOF_BOOK/a")));
}

#[test]
fn output_that_looks_like_markup_reads_back_as_output() {
    let command = r"$ printf '%b\n' '$ ls' '\x60\x60\x60' ... 'a[..]'";
    let after = format!("````console \n{command}\n$ ls\n```\n...\na[..]\n````\n");
    updates(&block("", command), &(after + &rules("literal $ ls\nliteral ...\nliteral a[..]")));
}

#[test]
fn a_changed_line_keeps_its_wildcards_and_a_block_its_comments() {
    let page = |number| {
        let body = format!(
            "# First\n$ echo build 2 took $RANDOM ms as p$$\nbuild {number} took [..] ms as [ID]\n\n$ # Next\n$ true"
        );
        block("", &body) + &rules(r"placeholder ID p\d+")
    };
    updates(&page(1), &page(2));
}

#[test]
fn a_comment_that_a_program_prints_is_output() {
    let page = |word| block("", &format!("$ echo '# TYPE pages gauge'\n# TYPE pages {word}"));
    updates(&page("count"), &page("gauge"));
}

#[test]
fn a_script_gets_its_output_block() {
    let script = "- ```sh run\n  seq 2\n  ```\n";
    updates(script, &format!("{script}\n  ```text output\n  1\n  2\n  ```\n"));
    let page = |shown| format!("```sh run\nprintf a\necho b\n```\n\nIt prints:\n\n```text output\n{shown}```\n");
    updates(&page(""), &page("ab\n"));
}

#[test]
fn long_output_is_replaced_whole() {
    let page = |word| {
        let lines: Vec<String> = (1..=20_000).map(|number| format!("{word} {number}")).collect();
        block("", &format!("$ seq -f 'new %g' 20000\n{}", lines.join("\n")))
    };
    updates(&page("old"), &page("new"));
}

#[test]
fn new_output_counts_as_checked_only_after_another_run() {
    let book = Folder::book("", &block("", "$ date +%s.%N"));
    book.run("update").success();
    book.run("coverage").code(1);
    book.run("check --changed").code(1);
}

#[test]
fn a_hidden_session_is_updated_too() {
    updates(&rules("$ seq 1\n7"), &rules("$ seq 1\n1"));
}

#[track_caller]
fn is_left_alone(page: &str, why: &str) {
    let book = Folder::book(NEEDS, page);
    book.run("update").code(1).stdout(contains("left alone").and(contains(why)));
    assert_eq!(book.read("src/a.md"), page);
}

#[test]
fn what_the_author_wrote_is_not_taken_for_stale_output() {
    let shells = [" $ ls", "$ls", "$", "% ls", "me@host:~$ ls", "[me@host d]# ls", "(venv) $ ls", "~/my dir $ ls"];
    let others = [r"PS C:\> dir", "❯ ls", "＄ ls", "\u{200b}$ ls", "calc> 1"];
    for prompt in shells.iter().chain(&others) {
        is_left_alone(&block("", &format!("$ seq 1\n1\n{prompt}\nits output")), "a.md:4 looks like a command");
    }
    for remark in [
        "# why",
        "1 # one",
        "1 <-- here",
        "(output omitted)",
        "^C",
        "<Ctrl-C>",
        "1 (may differ)",
        "... more ...",
        "/* why */",
    ] {
        is_left_alone(&block("", &format!("$ seq 1\n{remark}")), "a.md:3 looks like a comment");
    }
    for (command, shown) in [
        ("echo Name?; read n || :; echo Hi $n", "Name?\nAda\nHi Ada"),
        ("echo Your guess.; read n || :; echo You said: $n", "Your guess.\n6\nYou said: 6"),
        ("printf 'Name: '; read n || :; echo Hi $n", "Name: Ada\nHi Ada"),
        ("read -p 'Name: ' n || :; echo Hi $n", "Name: Ada\nHi Ada"),
        ("printf 'Go on? [y/N] '; read n || :; echo stopped", "Go on? [y/N] y\ndone"),
    ] {
        is_left_alone(&block("", &format!("$ {command}\n{shown}")), "looks like typed input");
    }
    is_left_alone(&block("", "$ seq 1\n1\n$\u{a0}seq 2"), "no-break space");
    is_left_alone(&block("", "$ echo a \\ \n  b\na b"), "a.md:2 has a space after its `\\`");
    is_left_alone(&block("", "$ seq 3\n    | tail -1\n3"), "a.md:3 looks like more of the command");
    is_left_alone(&block("", "$ seq 3\n1\n⋮"), "Write `...`");
    is_left_alone(&block("", "$ seq 1\n1\n\nThat is all."), "a.md:5 looks like a sentence");
    is_left_alone(&block("", "$ cat > notes\nmy notes\n$ wc -l < notes\n1"), "the command printed nothing");
    is_left_alone(&block("", "$ seq 2\n2\n1"), "in another order");
    is_left_alone(&block("", "$ seq 3; echo took $$\ntook [..]\n1\n2\n3"), "has moved or gone");
    is_left_alone(&block("", "$ echo there was an error\nv[..]"), "has no place in the new line");
}

#[test]
fn a_missing_closing_fence_costs_no_text() {
    for (closing, next) in [("", "json"), ("``", "json"), ("~~~", "toml"), ("", "console")] {
        let page = format!("```console\n$ echo a\n...\n{closing}\n\nsome prose\n\n```{next}\n{{}}\n```\n");
        let book = Folder::book("", &page);
        for command in ["check", "update --force"] {
            book.run(command).code(1).stderr(contains("a.md:8: this fence lies in a block that was never closed"));
        }
        assert_eq!(book.read("src/a.md"), page);
    }
    let nameless = "```console\n$ echo a\na\n\nsome prose\n\n```\nkey = 1\n```\n";
    is_left_alone(nameless, "has no partner");
    is_left_alone(&format!("{nameless}\nmore\n\n```json\n{{}}\n```\n"), "has no partner");
    is_left_alone(&block("", "$ echo a\na\n``\nsome prose"), "looks like a fence");
}

#[test]
fn an_interpreters_error_is_not_written() {
    is_left_alone(&block("", "$ python3 -q\n>>> import no_such"), "`>>> import no_such` failed");
}

#[test]
fn a_command_that_lost_its_prompt_is_not_deleted() {
    for lost in ["seq 2 2\n2", "ls", "cd build", "./configure --help", "X=$(date)", "greet you\nhello you"] {
        let page = block("", &format!("$ greet() {{ echo hello $1; }}\n$ echo one\none\n{lost}"));
        is_left_alone(&page, "a.md:5 looks like a command that lacks its `$ `");
    }
    is_left_alone(&block("", "$ echo two\none\nseq 2 2\n2"), "lacks its `$ `");
}

#[test]
fn usage_lines_and_arrows_are_plain_output() {
    for (old, new) in [
        ("Usage: pack <FILE> [DIR]", "Usage: pack <FILE> [OUT]"),
        ("Usage: pack <FILE>\nPacks a file", "Usage: pack <FILE>\nMakes an archive"),
        ("  -t, --type <TYPE>  Select a type\n  -v  Be loud", "  -t, --type <TYPE>  Select a type\n  -v  Be louder"),
        ("a -> b", "a -> c"),
        ("latest -> v1", "current => release-2"),
        ("error: bad\n --> src/main.rs:4:5\n  |\n4 | a", "error: bad\n --> src/lib.rs:10:1\n   |\n10 | b"),
        ("<ul>\n<li>a</li> one", "<ul>\nnone"),
        ("test a ... ok\ntest b ... ok\ndone", "test a ... ok\ntest c ... ok\ndone"),
    ] {
        let page = |shown| block("", &format!("$ printf '{}\\n'\n{shown}", new.replace('\n', "\\n")));
        updates(&page(old), &page(new));
    }
}

#[test]
fn a_path_that_varies_keeps_its_sample_and_a_listing_gets_no_wildcard() {
    let page = |version| {
        block("", &format!("$ echo \"demo v2 ($PWD)\"\ndemo {version} (/projects/demo)")) + &rules(r"varies \(/[^)]*\)")
    };
    updates(&page("v1"), &page("v2"));
    let page = |output| block("", &format!("$ echo \"($PWD)\"{output}")) + &rules(r"varies \(/[^)]*\)");
    updates(&page(""), &page("\n(/tmp/work)"));
    let book = Folder::book("", &block("", "{{#include output.txt}}"));
    book.write("src/output.txt", "$ pwd\n/projects/demo\n");
    book.run("update --force").code(1).stdout(contains("`varies` rule"));
    assert_eq!(book.read("src/output.txt"), "$ pwd\n/projects/demo\n");
}

#[test]
fn output_that_cannot_be_trusted_is_not_written() {
    let reader = block("", "$ ls\ndata");
    is_left_alone(&(block("", "$ cp /no/such data") + &reader), "a.md:1, which failed");
    is_left_alone(&(block("needs=gpu", "$ touch data") + &reader), "a.md:1, which did not run");
    for command in ["cat no-such; echo", "echo $(cat no-such)", "cat no-such; echo $?", "cat no-such && echo; echo"] {
        is_left_alone(&block("", &format!("$ {command}\n1.4.2")), "`cat no-such` failed");
    }
    is_left_alone(&block("", "$ cat no-such; echo"), "`cat no-such` failed");
    is_left_alone(&block("", "$ sh -c 'cat no-such; echo'\n1.4.2"), "looks like an error message");

    let book = Folder::book("", &(block("skip=slow", "$ touch data") + &reader));
    book.run("update --force").success();
    assert!(!book.read("src/a.md").contains("\ndata"));
}

#[test]
fn a_failure_does_not_hold_up_a_fresh_shell() {
    let page = |shown| block("", "$ false") + &block("fresh", &format!("$ seq 1\n{shown}"));
    let book = Folder::book("", &page(7));
    book.run("update").code(1);
    assert_eq!(book.read("src/a.md"), page(1));
}

#[test]
fn real_failures_and_skips_are_not_written_over() {
    let page = [
        block("", "$ echo a; false"),
        block("needs=gpu", "$ echo a"),
        block("", "$ echo N 5") + "<!-- proof range N 1..2 -->\n",
    ];
    let book = Folder::book(NEEDS, &page.concat());
    book.run("update").code(1).stdout(contains("0 passed, 2 failed, 1 skipped"));
    assert_eq!(book.read("src/a.md"), page.concat());
}

#[test]
fn an_edit_made_during_the_run_is_not_lost() {
    let page = block("", "$ echo edit | tee -a $PROOF_BOOK/src/a.md");
    let book = Folder::book("", &page);
    book.run("update").code(1).stdout(contains("it changed while its snippets ran"));
    assert_eq!(book.read("src/a.md"), page + "edit\n");
}

#[test]
fn the_page_is_replaced_whole_and_keeps_its_mode_and_links() {
    let folder = Folder::new();
    let before = block("", "$ echo a");
    folder.write("real.md", &before);
    fs::set_permissions(folder.path("real.md"), fs::Permissions::from_mode(0o640)).unwrap();
    symlink("real.md", folder.path("link.md")).unwrap();
    let reader = fs::File::open(folder.path("real.md")).unwrap();
    folder.run("update link.md").success();
    assert_eq!(std::io::read_to_string(reader).unwrap(), before);
    assert_eq!(folder.read("real.md"), block("", "$ echo a\na"));
    assert!(folder.path("link.md").is_symlink());
    assert_eq!(folder.path("real.md").metadata().unwrap().permissions().mode() & 0o777, 0o640);
    assert_eq!(fs::read_dir(folder.root()).unwrap().count(), 2);
}
