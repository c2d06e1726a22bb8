//! The attributes and rules of a block, each with a page that it must pass and one that it must fail.

use super::*;

#[test]
fn an_ignored_block_is_counted_and_gets_no_badge() {
    let page = block("", "$ true")
        + &block("ignore", "only output")
        + "```console,ignore\n$ false\n```\n```sh ignore\n$ false\n```\n";
    let book = Folder::book("", &page);
    book.run("check").success().stdout(contains("1 passed, 0 failed, 0 skipped, 3 ignored\n"));
    book.build();
    assert_eq!(book.read("book/a.html").matches("<figure").count(), 1);
}

#[test]
fn quiet_counts_only_the_status() {
    passes(&block("quiet", "$ seq 3"));
    fails(&block("quiet", "$ seq 3; false"), "exit status 1");
    is_refused(&block("quiet", "$ seq 3\n9"), "a `quiet` block shows no output");
}

#[test]
fn tty_compares_what_a_terminal_shows() {
    passes(&block(
        "tty",
        "$ touch a b c\n$ ls\na  b  c\n$ printf 'a\\tb\\n'; stty size; echo $TERM\na       b\n24 80\nxterm",
    ));
    passes(
        &(block("tty exit=3", "$ test -t 0 -a -t 1 -a -t 2 && (exit 3)")
            + &block("", "$ echo $? $TERM; test ! -t 1\n3 dumb")),
    );
    passes(&block("tty", "$ seq 30000\n1\n...\n30000"));
    fails(&block("", "$ printf 'a\\tb\\n'\na       b"), "+ a⇥b");
    fails(&block("tty timeout=200ms", "$ cat"), "still running");
}

#[test]
fn a_block_with_a_file_name_is_written_before_the_next_snippet() {
    let file = |path: &str| format!("```text file={path}\nit's $A\n```\n");
    passes(
        &(block("", "$ mkdir d; cd d")
            + &file("sub/n.txt")
            + &file("~/.rc")
            + &block("", "$ cat sub/* ~/.rc\nit's $A\nit's $A")),
    );
    passes(&(file("etc/name") + &block("fixture=small", "$ cat etc/name\nit's $A")));
    passes(&("```rust,ignore,file=a.rs\nfn\n```\n".to_owned() + &block("", "$ cat a.rs\nfn")));
    for page in
        [file("../n") + &block("", "$ true"), file("/tmp/n") + &block("", "$ true"), block("", "$ true") + &file("n")]
    {
        Folder::book("", &page).run("check").code(1).stderr(contains("file"));
    }
}

#[test]
fn a_script_is_compared_with_its_output_block() {
    let page =
        |script: &str, shown: &str| format!("```sh run\n{script}\n```\n\nIt prints:\n\n```text output\n{shown}\n```\n");
    passes(&page("# Count\nfor n in 1 2; do\n  echo $n\ndone\n\necho end", "1\n2\nend"));
    fails(&page("seq 2", "1\n3"), "- 3");
    fails(&page("false\necho a", "a"), "a.md:2: exit status 1");
    fails("```sh run\necho a\n```\n", "+ a");
    is_refused(&page("echo 1", "2").replace("output", "output vary"), "a.md:7: `vary` does nothing here");
    let stray = block("", "$ true") + "```text output\na\n```\n";
    Folder::book("", &stray).run("check").code(1).stderr(contains("would not be checked"));
}

#[test]
fn hidden_sessions_set_up_and_check() {
    let set_up = rules("$ echo Ada >names");
    passes(&format!("{set_up}\n{}", block("fixture=small", "$ cat names\nAda")));
    let stand_in = block("skip=slow", "$ download") + "<!-- proof $ touch got -->\n" + &block("", "$ ls\ngot");
    Folder::book("", &stand_in).run("check").success().stdout(contains("2 passed, 0 failed, 1 skipped"));
    passes("<!-- proof exit=1 fixture=small\n  $ cat etc/name; false\n  small\n-->\n");

    let book = Folder::book("", &(block("fixture=small", "$ touch made") + &rules("$ test -e other")));
    book.run("check").code(1).stdout(contains("a.md:5: exit status 1"));
    book.build();
    book.assert_shows("a", &["Failed on host"]);
    assert!(!book.read("book/a.html").contains("<kbd>test"));
}

#[test]
fn input_is_typed_when_it_is_asked_for() {
    let ask = "$ sleep 0.1; echo Name?; read n; read -p 'Age: ' a; read -sp 'PIN: ' p; echo; echo $n $a $p; cat";
    let page = |last: &str| {
        block("", &format!("{ask}\nName?\nAda\nAge: 36\nPIN:\n{last}"))
            + &rules("type Ada\ntype 36\ntype 12 after \"PIN:\"\ntype ^D")
    };
    passes(&page("Ada 36 12"));
    fails(&page("Bob 36 12"), "+ Ada 36 12");
    is_refused(&(block("", "$ read") + &rules("type Ada")), "the block does not show `Ada`");
}

#[test]
fn a_server_is_waited_for_and_stopped() {
    let serve =
        "$ sh -c 'trap \"rm up; exit\" INT; sleep 0.2; touch up; echo Serving; while :; do echo log; sleep 0.05; done'";
    let (is_up, is_down) = (block("", "$ sleep 0.1; ls\nup"), block("", "$ ls"));
    passes(&(block("server", &format!("{serve}\nServing")) + &is_up + &rules("stop") + &is_down));
    passes(&(block("server", &format!("{serve}\nServing\n^C")) + &is_down));
    passes(&(block("server quiet", serve) + &rules("ready ^Serv") + &is_up));
    fails(&(block("server", &format!("{serve}\nUp")) + &rules("ready ^Serv")), "+ Serving");
    fails(&block("server timeout=300ms", "$ sleep 600\nServing"), "the server was not ready within 300ms");
    fails(&block("server", "$ echo no port; false\nServing"), "exit status 1, not 0");
    is_refused(&block("server", "$ no-such\n..."), "nothing says when this server is ready");
    let crash =
        block("server", "$ mkfifo go; echo Serving; read <go; false\nServing") + &block("", "$ echo >go; sleep 1");
    fails(&crash, "a.md:1: the server ended by itself, with status 1");
}

#[test]
fn placeholders_and_rules_free_only_their_own_text() {
    let page = |attributes, printed: &str, shown: &str, rule| {
        block(attributes, &format!("$ echo '{printed}'\n{shown}")) + &rules(rule)
    };
    let (placeholder, varies) = ("placeholder SHA [0-9a-f]{4}", r"varies in \d+\.\d+s");
    passes(&page("", "at 9f3c (1)", "at [SHA] (1)", placeholder));
    passes(&page("vary", "at 9f3c  (22)", "at [SHA] (1)", placeholder));
    fails(&page("", "at none (1)", "at [SHA] (1)", placeholder), "differs");
    fails(&page("", "at 9f3c (2)", "at [SHA] (1)", placeholder), "differs");
    passes(&page("", "3 done in 0.5s", "3 done in 12.25s", varies));
    fails(&page("", "4 done in 0.5s", "3 done in 12.25s", varies), "differs");
    fails(&page("", "3 done in NaNs", "3 done in 12.25s", varies), "differs");
    is_refused(&page("", "a", "a", "varies ("), "Correct its regular expression");
    let settings = r"varies = ['\d+ms']
placeholders.PID = '\d+'";
    Folder::book(settings, &block("", "$ echo $$ ${RANDOM}ms\n[PID] 5ms")).run("check").success();
}

#[test]
fn lines_can_come_in_any_order() {
    passes(&block("unordered", "$ printf 'ab\\na\\n'\na[..]\nab"));
    fails(&block("unordered", "$ printf 'b\\na\\na\\n'\na\nb"), "+ a");
}

#[test]
fn a_wildcard_can_be_meant_literally() {
    let wrong = "$ echo '&text.clone()'\n&text[..]";
    passes(&block("", wrong));
    fails(&block("literal", wrong), "differs");
    fails(&(block("", wrong) + &rules("literal &text[..]")), "differs");
    passes(&block("literal", "$ echo '&text[..]'; echo ...\n&text[..]\n..."));
    fails(&block("literal", "$ seq 2\n..."), "differs");
}

#[test]
fn a_line_that_starts_with_a_hash_is_output_once_a_command_has_run() {
    passes(&block("", "# First\n$ echo a\na\n\n$ # Then\n$ true"));
    fails(&block("", "$ echo a\na\n\n# gone\n$ true"), "Write a comment as `$ # text`");
    fails(&block("", "$ true\n# HELP pages\n$ true"), "- # HELP pages");
}

#[test]
fn lines_at_an_interpreters_prompt_are_typed() {
    let python =
        |session: &str| block("", &format!("$ python3 -q\n{session}\n$ ls /dev/null /dev/zero\n/dev/null\n/dev/zero"));
    passes(&python(">>> n = 41\n>>> n + 1\n42\n>>> exit()"));
    passes(&python(&format!(">>> len('{}')\n200", "x".repeat(200))));
    let looping = ">>> for n in 1, 2:\n...     print(n)\n...";
    passes(&python(&format!("{looping}\n1\n2")));
    fails(&python(&format!("{looping}\n2")), "+ 1");
    fails(&python(">>> 1 + 1\n3"), "+ 2");
    passes(&python(">>> print(1); print(2)\n..."));
    let calculator = "$ while read -p 'calc> ' sum; do echo $((sum)); done\ncalc> 1+1\n2\ncalc> 2*3\n6";
    passes(&(block("", calculator) + &rules("prompt calc>")));
    is_refused(&(block("", "$ true") + &rules("prompt calc>")), "no line of this session starts with its `prompt`");
    passes(&block("", "$ echo '>>> Building'; cat </dev/null\n>>> Building"));
}

#[test]
fn a_fresh_block_starts_a_new_shell_in_a_new_directory() {
    let used = block("", "$ touch old; x=1");
    passes(&format!(
        "{used}\nThen:\n\n{}\n{}{}",
        rules("$ touch new"),
        block("fresh", "$ ls; echo $x\nnew"),
        block("", "$ ls\nnew")
    ));
    passes(&(block("fixture=small", "$ rm etc/name") + &block("fixture=small fresh", "$ cat etc/name\nsmall")));
    let page = block("", "$ ls book.toml\nbook.toml") + &block("fresh", "$ ls");
    Folder::book("working-folder = '.'", &page).run("check").success();
}

#[test]
fn varies_sees_the_real_path() {
    let page =
        |shown| block("", &format!("$ echo \"in ($PWD/src)\"; echo ~\n{shown}\n$HOME")) + &rules(r"varies \(/[^)]*\)");
    passes(&page("in (/projects/demo/src)"));
    fails(&page("at (/projects/demo/src)"), "differs");
}

#[test]
fn settings_choose_pages_fences_folders_and_set_up() {
    let page = "```sh\n$ echo $X; cat name\n1\nsmall\n```\n```sh\nno prompt\n```\n".to_owned()
        + &block("fixture=small cwd=etc", "$ echo $X; cat name\n1\nsmall");
    let settings = "fences = ['sh']\nsetup = 'X=1'\nworking-folder = 'fixtures/small/etc'\n";
    let book = Folder::book(&format!("{settings}pages = ['*.md', '!draft/*']"), &page);
    book.write("src/SUMMARY.md", "- [A](a.md)\n- [B](draft/b.md)\n");
    book.write("src/draft/b.md", block("", "not ready"));
    book.run("check").success().stdout(contains("2 passed").and(contains("leaves out 1 of the chapters")));
    book.write("book.toml", "[preprocessor.proof]\npages = ['c.md']");
    book.run("check").code(1).stderr(contains("`c.md` in `pages` matches no chapter"));
}

#[test]
fn optional_lines_may_be_missing_on_either_side_and_no_others() {
    let page = |printed: &str, shown: &str| {
        block("", &format!("$ printf '{printed}'\n{shown}")) + &rules(r"optional ^note:.*(\n  .*)*")
    };
    passes(&page(r"a\nnote: 1\n  more\nb", "a\nb"));
    passes(&page(r"a\nb", "note: 2\na\nb\nnote: 3\n  more"));
    passes(&page("", "note: 1"));
    fails(&page(r"a\n  more\nb", "a\nb"), "the output differs");
    fails(&page(r"note: 1\nb", "note: 1\nc"), "the output differs");
    fails(&page(r"a\nwarning: 1", "a\nnote: 1"), "the output differs");
    is_refused(&(block("", "$ true") + &rules("optional")), "Give it a regular expression");
}
