//! What `strict` turns on, and that pages without it keep their meaning.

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
        fails_strictly(&page, "a command in a pipeline failed");
        Folder::book("", &page).run("check").success().stdout(contains("warning: a command in a pipeline failed"));
        Folder::book("", &page).run("check --strict").code(1);
    }
}

#[test]
fn a_closed_pipe_and_a_failure_that_the_page_owns_are_fine() {
    passes_strictly(&block("", "$ seq 999999 | head -1\n1\n$ x=$(yes | head -1); echo $x\ny"));
    passes_strictly(&block("", "$ false | grep x || echo none\nnone\n$ false | cat || true"));
    passes_strictly(&block("", "$ for n in 1 2; do false |\n  tr ';' , || true; done # It may fail"));
    passes_strictly(&block("exit=3", "$ (exit 3) | cat"));
    passes_strictly(&block("exit=any", "$ (exit 3) | cat"));
}

#[test]
fn home_is_scratch_and_the_environment_is_a_listed_few() {
    let page = block("", "$ mkdir ~/projects; echo ~ ${SECRET-unset} $LISTED_A\n$HOME unset 1");
    let book = Folder::book("strict = true\nenv = ['LISTED_*']", &page);
    for _ in 0..2 {
        book.command("check").env("HOME", book.root()).envs([("SECRET", "x"), ("LISTED_A", "1")]).assert().success();
    }
    assert!(!book.path("projects").exists());
}

#[test]
fn a_continuation_prompt_is_no_redirection() {
    let page = block("", "$ echo kept >f\n$ cat \\\n> f\nkept\n$ cat <<E\n> a\n>\n> E\na");
    passes_strictly(&page);
    fails_strictly(&block("", "$ ls \\\n> no-such"), "exit status 2");
    let mixed = Folder::book(STRICT, &block("", "$ cat <<E\ntext\n> quoted\nE"));
    mixed.run("check").code(1).stderr(contains("only some lines"));

    let released = Folder::book("", &block("", "$ echo a \\\n> f\n$ cat f\na"));
    released.run("check").success().stdout(contains("a.md:3: warning: bash gets the `> `"));
}

#[test]
fn a_block_that_looks_like_a_session_is_named_or_refused() {
    let session = "$ echo a\nWRONG\n";
    let fences = ["", "sh", "bash exit=1", "shell-session", "{.console}", "console{1}", "consle vary", "text"];
    let mut blocks = fences.map(|name| format!("```{name}\n{session}```\n")).to_vec();
    blocks.push("    ```console\n    $ echo a\n    ```\n".into());
    blocks.push("    $ echo a\n".into());
    blocks.push(format!("```toml\nkey = 1\n\n{}", block("", session)));
    blocks.push(format!("<!-- a note\n\n{}", block("", session)));
    blocks.push("<pre>$ echo a</pre>\n".into());
    let prompts = ["me@host:~$", "[me@host ~]$", "[root@host ~]#", "(venv) $", "~/src $", "%", "❯"];
    blocks.extend(prompts.map(|prompt| format!("```sh\n{prompt} echo a\n```\n")));
    blocks.push("```shell-session\n$echo a\n```\n".into());
    blocks.extend(["``", "'''", "Run: ```"].map(|start| format!("{start}console\n{session}")));
    for unrun in blocks {
        let book = Folder::book("", &format!("{}\n{unrun}", block("", "$ true")));
        book.run("check").success().stdout(contains(": warning: ").and(contains("would not run")));
        book.run("check --strict").code(1).stderr(contains("would not run"));
    }
}

#[test]
fn a_misspelt_word_on_a_fence_is_named_or_refused() {
    for (info, meant) in [("sh rnu", "`run`"), ("text ouptut", "`output`"), ("json flie=a.json", "`file=`")] {
        let book = Folder::book("", &format!("```{info}\nfalse\n```\n\n{}", block("", "$ true")));
        book.run("check").success().stdout(contains(": warning: ").and(contains(meant)));
        book.run("check --strict").code(1).stderr(contains(meant));
    }
}

#[test]
fn a_rule_that_would_do_nothing_is_named_or_refused() {
    for rule in [
        "<!- proof range N 1..2 -->",
        "<!— proof\nrange N 1..2\n—>",
        "\n[//]: # (proof range N 1..2)",
        "<!-- proof-range N 1..2 -->",
        "<!-- rnage N 1..2 -->",
        "<!-- range: N=1-2 -->",
        "<!-- Proof rnage N ..2 -->",
        "<!-- proof -->\nrange N 1..2",
    ] {
        let book = Folder::book("", &(block("", "$ true") + rule));
        book.run("check").success().stdout(contains(": warning: ").and(contains("would do nothing")));
        book.run("check --strict").code(1).stderr(contains("would do nothing"));
    }
    let prose =
        "<!-- Proofread on page 3 -->\nThe\nrange is 1..2\n\nWrite `<!-- proof` after ``console`` in\n$ terms.\n";
    passes_strictly(&(block("", "$ true") + prose));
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
        passes(&page(cell, ""));
        fails_strictly(&page(cell, ""), "which is no number");
        passes_strictly(&page(cell, &format!(" or n/a {cell}")));
    }
}

#[test]
fn a_broken_probe_is_not_a_skip() {
    let check = |strict: &str, probe: &str| {
        let settings = format!("{strict}needs.a = {{ probe = '{probe}', reason = 'no-such is not installed' }}");
        Folder::book(&settings, &block("needs=a", "$ true")).run("check")
    };
    for probe in ["comand -v git", "! comand -v git >/dev/null 2>&1"] {
        check("", probe).code(1).stderr(contains("is broken: there is no `comand`"));
    }
    for probe in ["other-tool 2>/dev/null", "./probe.sh", "[ -e x", "test a -foo b"] {
        check(STRICT, probe).code(1).stderr(contains("the probe for `a` is broken"));
        check("", probe).success().stdout(contains("may be broken"));
    }
    for probe in ["no-such --version", "command -v other-tool && other-tool", "grep -q x /no/such"] {
        check(STRICT, probe).success().stdout(contains("1 skipped").and(contains("warning").not()));
    }
}
