//! Sessions where other Markdown dialects put them, with their attributes, and with defaults.

use super::*;

/// `@` marks the margin of each line of the session, and where it goes.
const CONTAINERS: [&str; 20] = [
    "=== \"Linux\"\n\n    @\n\n=== \"Other\"\n\n    Text.\n",
    "!!! note\n    @\n",
    "Text.\n???+ tip \"A title\"\n\n\t@\n",
    "!!! note\n\n    ===+ \"é\"\n\n        @\n",
    "1. Step\n\n    ??? example\n\n        @\n",
    "> !!! note\n>\n>     @\n",
    "/// note | A title\n@\n///\n",
    "````{note}\nText.\n@\n````\n",
    "````{admonition} Example output\n:class: tip\n\n@\n````\n\nText.\n",
    "`````{tab-set}\n````{tab-item} Linux\n@\n````\n`````\n",
    "::::{tab-set}\n:::{tab-item} Linux\n@\n:::\n::::\n",
    "~~~{warning}\n@\n~~~\n",
    "````admonish tip title=\"Run it\"\n@\n````\n",
    "~~~admonish\n@\n~~~",
    "- Item\n\n  ````admonish note\n  @\n  ````\n",
    "> ````{note}\n> @\n> ````\n",
    "````{note}\n!!! tip\n\n    @\n````\n",
    "!!! tip\n\n    ````{note}\n    @\n    ````\n",
    "<details>\n\n@\n\n</details>\n",
    "\u{feff}!!! note\n\n    @\n",
];

fn place(container: &str, text: &str) -> String {
    let (before, after) = container.split_once('@').unwrap();
    let margin = before.rsplit('\n').next().unwrap();
    format!("{before}{}{after}", text.trim_end().replace('\n', &format!("\n{margin}")))
}

/// The page fails as it is, and `update` turns it into `new`, which passes.
#[track_caller]
fn is_updated(old: &str, new: &str) {
    let folder = Folder::new();
    for (name, newline) in [("lf.md", "\n"), ("crlf.md", "\r\n")] {
        folder.write(name, old.replace('\n', newline));
    }
    folder.run("check").code(1).stdout(contains("0 passed, 2 failed"));
    folder.run("update").success();
    assert_eq!((folder.read("lf.md").as_str(), folder.read("crlf.md")), (new, new.replace('\n', "\r\n")));
    folder.run("check").success().stdout(contains("2 passed, 0 failed"));
}

#[test]
fn a_session_in_a_container_runs_and_is_updated_in_place() {
    let command = r#"$ printf '%s\n' '=== "Tab"' '  !!! note' ':::' '$ ls'"#;
    let new = block("", &format!("{command}\n=== \"Tab\"\n  !!! note\n:::\n$ ls")) + &rules("literal $ ls");
    for container in CONTAINERS {
        is_updated(&place(container, &block("", &format!("{command}\nold"))), &place(container, &new));
    }
}

#[test]
fn a_code_block_directive_runs_without_its_options() {
    for (opening, closing) in [
        ("```{code-block} console\n", "```"),
        ("```{code-block} console\n:caption: $ Count\n:linenos:\n\n", "```"),
        ("```{code} console\n---\ncaption: Count\n---\n", "```"),
        (":::{code-block} console\n:caption: Count\n", ":::"),
    ] {
        is_updated(&format!("{opening}$ seq 2\n1\n{closing}\n"), &format!("{opening}$ seq 2\n1\n2\n{closing}\n"));
    }
    let directive = |next, language, text| {
        format!("<!-- proof next {next} -->\n```{{code-block}} {language}\n:name: x\n\n{text}```\n")
    };
    let page = directive("file=a", "text", "A\n") + &directive("run", "sh", "cat a\n");
    is_updated(&(page.clone() + &directive("output", "text", "")), &(page + &directive("output", "text", "A\n")));
}

#[test]
fn a_new_output_block_is_marked_in_a_way_that_mkdocs_can_show() {
    let (container, script) = ("=== \"Tab\"\n\n    @\n", "```{ .sh .run }\nseq 1\n```\n");
    let output = "    <!-- proof next output -->\n    ```text\n    1\n    ```\n";
    is_updated(&place(container, script), &format!("{}\n{output}", place(container, script)));
}

#[test]
fn update_never_breaks_out_of_a_container() {
    let page = place("````{note}\n@\n````\n", &block("", "$ echo '```'\nold"));
    let book = Folder::book("", &page);
    book.run("update").code(1).stdout(contains("left alone"));
    assert_eq!(book.read("src/a.md"), page);
}

#[test]
fn rustdoc_include_gives_a_session_or_a_whole_program() {
    let page = "```rust file=main.rs\n{{#rustdoc_include main.rs:2}}\n```\n\n```console\n{{#rustdoc_include out.txt:a}}\n```\n";
    let book = Folder::book("", page);
    book.write("src/main.rs", "fn main() {\n    todo!()\n}\n");
    book.write("src/out.txt", "ANCHOR: a\n$ wc -l <main.rs\n1\nANCHOR_END: a\n");
    book.run("check").code(1).stdout(contains("src/out.txt:2: the output differs"));
    book.run("update").success();
    assert_eq!(book.read("src/out.txt"), "ANCHOR: a\n$ wc -l <main.rs\n3\nANCHOR_END: a\n");
}

#[test]
fn other_tools_attributes_are_tolerated_beside_ours() {
    let infos = [
        "console title=\"Run it, twice\" linenums='1' hl_lines=\"2 3\" exit=3",
        "{ .console .no-copy #first exit=3 }",
        "console {.line-numbers data-prompt=\"$\" exit=3}",
        "console{1,3-4} showLineNumbers exit=3",
        "console [A title] filename=a.sh exit=3",
        "console,noplayground,hidelines=~,exit=3",
        "console our-theme exit=3",
    ];
    let page = infos.map(|info| format!("```{info}\n$ (exit 3)\n```\n")).concat();
    Folder::book("other-attributes = ['our-theme']", &page).run("check").success().stdout(contains("7 passed"));
}

#[test]
fn a_misspelling_of_ours_is_not_taken_for_another_tools() {
    for (word, meant) in [
        ("exti=1", "exit"),
        ("Exit=1", "exit"),
        ("exit-code=1", "exit"),
        ("status=1", "exit"),
        ("timout=1s", "timeout"),
        ("time-out=1s", "timeout"),
        ("fixtures=small", "fixture"),
        ("need=gpu", "needs"),
        ("requires=gpu", "needs"),
        ("{.varry}", "vary"),
        ("ingore", "ignore"),
        ("no_run", "ignore"),
        ("no-run", "ignore"),
        ("skipped=yes", "skip"),
    ] {
        is_refused(&block(word, "$ true"), &format!("If you mean `{meant}`"));
    }
}

#[test]
fn a_comment_gives_attributes_to_the_next_block() {
    passes(&format!(
        "<!-- proof next exit=1 -->\n{}<!-- proof next ignore -->\n\n{}",
        block("", "$ false"),
        block("", "$ false")
    ));
    for (comment, message) in [
        ("<!-- proof next exit=1 -->\nText.\n", "applies to nothing"),
        ("<!-- proof next exti=1 -->\n", "unknown attribute `exti`"),
        ("<!-- proof next vary\nrange N 1..2 -->\n", "rules go after the block"),
        ("<!-- proof next -->\n", "cannot read this comment"),
        ("<!-- proof next quiet -->\n", "`quiet` is given twice"),
    ] {
        is_refused(&format!("{comment}{}", block("quiet", "$ true")), message);
    }
}

#[test]
fn a_language_can_be_a_file_by_default() {
    let make = |words: &str, text: &str| format!("```make {words}\n{text}\n```\n");
    let page = [
        make("", "unused"),
        make("", "one"),
        make("ignore", "example"),
        make("no-file", "example"),
        make("file=other", "two"),
        block("", "$ cat Makefile other\none\ntwo"),
        make("", "no snippet follows"),
    ];
    Folder::book("defaults.Make = 'file=Makefile'", &page.concat()).run("check").success();
    passes(&format!("<!-- proof default make file=Makefile -->\n{}", page.concat()));
}

#[test]
fn a_block_overrides_its_page_and_a_page_the_settings() {
    let page = [
        block("", "$ (exit 1)"),
        "<!-- proof default exit=2 vary\nvaries [a-z]+\n-->\n".into(),
        block("", "$ echo 7 new; (exit 2)\n8 old"),
        "```sh run\n(exit 2)\n```\n".into(),
        block("exit=3", "$ (exit 3)"),
        block("no-exit no-vary", "$ echo 7\n8"),
        "<!-- proof default console -->\n".into(),
        block("", "$ echo new; (exit 1)\nold"),
    ];
    let book = Folder::book("defaults.console = 'exit=1'", &page.concat());
    let failures = contains("a.md:18: the output differs").and(contains("a.md:23: the output differs"));
    book.run("check").code(1).stdout(failures.and(contains("4 passed, 2 failed")));

    let page = block("", "$ false") + &block("no-ignore", "$ true") + "```sh run\ntrue\n```\n";
    let book = Folder::book("defaults.console = 'ignore'", &page);
    book.run("check").success().stdout(contains("2 passed, 0 failed, 0 skipped, 1 ignored"));
}

#[test]
fn a_default_that_would_do_nothing_is_refused() {
    for (comment, message) in [
        ("default shh run", "no `shh` block follows"),
        ("default varry", "no `varry` block follows"),
        ("default console varry", "unknown attribute `varry`"),
        ("default file=a", "defaults for another language"),
        ("default vary\nrange N 1..2", "can be defaults"),
    ] {
        is_refused(&format!("<!-- proof {comment} -->\n{}", block("", "$ true")), message);
    }
    for (setting, message) in [("shh = 'run'", "`defaults.shh` matches no block"), ("sh = 'rnu'", "unknown attribute")]
    {
        let book = Folder::book(&format!("defaults.{setting}"), &block("", "$ true"));
        book.run("check").code(1).stderr(contains(message));
    }
}

#[test]
fn a_badge_goes_only_where_mdbook_shows_a_block() {
    let book = Folder::book("", &(place("````admonish\n@\n````\n", &block("", "$ : inner")) + &block("", "$ : outer")));
    book.run("check").success().stdout(contains("2 passed"));
    book.build();
    book.assert_shows("a", &["```console \n$ : inner\n```", "<kbd>: outer</kbd>"]);
}
