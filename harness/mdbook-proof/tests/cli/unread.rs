//! Nothing that was meant as a test or a rule is ignored in silence.

use super::*;

/// One run over all of the pages names a mistake with `message` in each.
#[track_caller]
fn are_all_refused(pages: &[String], message: &str) {
    let folder = Folder::new();
    for (index, page) in pages.iter().enumerate() {
        folder.write(&format!("p{index}.md"), block("", "$ true") + page);
    }
    let result = folder.run("check").code(1).stdout("");
    let errors = String::from_utf8_lossy(&result.get_output().stderr);
    let is_named = |index| errors.lines().any(|line| line.contains(&format!("p{index}.md:")) && line.contains(message));
    let missed: Vec<_> = pages.iter().enumerate().filter(|(index, _)| !is_named(index.to_owned())).collect();
    assert!(missed.is_empty(), "{missed:#?}\n{errors}");
}

#[test]
fn a_block_that_looks_like_a_session_is_refused() {
    let session = "$ echo a\nWRONG\n";
    let fences =
        ["", "sh", "bash exit=1", "shell-session", "{.sh}", "consle vary", "text", "{code-block} bash", "{note}"];
    let mut pages = fences.map(|name| format!("```{name}\n{session}```\n")).to_vec();
    let prompts = ["me@host:~$", "[me@host ~]$", "[root@host ~]#", "(venv) $", "~/src $", "%", "❯"];
    pages.extend(prompts.map(|prompt| format!("```sh\n{prompt} echo a\n```\n")));
    let openings = ["``", "'''", "Run: ```", ":::{codeblock} ", "{% highlight ", "{{< highlight ", "::: "];
    pages.extend(openings.map(|start| format!("{start}console\n{session}")));
    let containers = ["```toml\nkey = 1\n", "<!-- a note\n", "```{note}"];
    pages.extend(containers.map(|opening| format!("{opening}\n{}", block("", session))));
    let containers = ["ad-note", "admonition", "note", "tabs"];
    pages.extend(containers.map(|name| format!("````{name}\n{}````\n", block("", session))));
    pages.extend(
        [
            "\n    ```console\n    $ echo a\n    ```\n",
            "\n    $ echo a\n",
            "!! note\n    ```console\n    $ echo a\n    ```\n",
            "Text\n    ```sh\n    $ echo a\n    ```\n",
            "!!! note\n\n        ```console\n        $ echo a\n        ```\n",
            "<pre>$ echo a</pre>\n",
            "```python\n>>> 1\n2\n```\n",
            "\n    >>> 1\n    2\n",
            "```sql\nsqlite> select 1;\n2\n```\n",
            "````tabs\n```pycon\n>>> 1\n2\n```\n````\n",
            "```shell-session\n$echo a\n```\n",
            "```sh exit=1\nfalse\n```\n",
            ":::{code-block} bash\n$ echo a\n:::\n",
            "```{codeblock} console\n:caption: A\n\n$ echo a\n```\n",
            "```{eval-rst}\n.. code-block:: console\n\n   $ echo a\n```\n",
            "```{literalinclude} session.txt\n:language: console\n```\n",
        ]
        .map(String::from),
    );
    let deep =
        (4..16).fold(block("", session), |inner, length| format!("{0}{{note}}\n{inner}{0}\n", "`".repeat(length)));
    pages.push(deep);
    are_all_refused(&pages, "would not run");
    are_all_refused(&["<details>\n```sh\n$ echo a\n```\n".into()], "inside HTML");
}

#[test]
fn a_misspelt_word_on_a_fence_is_refused() {
    for (info, meant) in [
        ("sh rnu", "`run`"),
        ("text ouptut", "`output`"),
        ("json flie=a.json", "`file=`"),
        ("sh run file=a.sh", "`run` does nothing on a file"),
    ] {
        is_refused(&format!("```{info}\nfalse\n```\n\n{}", block("", "$ true")), meant);
    }
}

#[test]
fn a_rule_is_refused_in_any_comment_but_ours() {
    let spellings = [
        "<!- proof @ -->",
        "<!— proof\n@\n—>",
        "<-- proof @ -->",
        "<!--- proof @ --->",
        "<!-- Proof @ -->",
        "<!-- PROOF: @ -->",
        "<!-- proof: @ -->",
        "<!-- prof\n@\n-->",
        "<!-- mdbook-proof @ -->",
        "<!-- mdbook_proof\n@\n-->",
        "<!-- proof-@ -->",
        "<!-- @ -->",
        "<!-- rules\n@\n-->",
        "<!-- proof -->\n@",
        "<!-- proof\nvaries a -->\n@\n-->",
        "&lt;!-- proof @ --&gt;",
        "\n[//]: # (proof @)",
        "\n[comment]: <> (proof @)",
        "\n[proof]: # (@)",
        "% proof @",
        "% proof\n% @",
        "{/* proof @ */}",
        "{# proof @ #}",
        "{{#proof @}}",
        "// proof @",
    ];
    for rule in ["range N 1..2", r"varies \d+", "optional warning"] {
        are_all_refused(&spellings.map(|comment| comment.replace('@', rule)), "would do nothing");
    }
    let others = [
        "<!-- rnage N 1..2 -->",
        "<!-- range: N=1-2 -->",
        "<!-- Proof rnage N ..2 -->",
        "<!-- Proof varise x -->",
        "<!-- $ test -e x -->",
        "<!-- Proof\n$ test -e x\n-->",
        "% proof\n% $ test -e x",
        "<!-- Proof default vary -->",
        "<!-- proof: next ignore -->",
    ];
    are_all_refused(&others.map(String::from), "would do nothing");
}

#[test]
fn prose_and_other_comments_are_left_in_peace() {
    for text in [
        "<!-- Proofread on page 3 -->\nThe\nrange is 1..2\n\nWrite `<!-- proof` after ``console`` in\n$ terms.\n",
        "<!-- Proof of concept -->\n\n## Proof\n\n% proof of the theorem\n\n[proof]: https://example.com/\n",
        "<!-- markdownlint-disable MD014 -->\n<!-- TODO: stop using this -->\n",
        "```{admonition} Run the output\nText.\n```\n\n```rust ignore\n/*\n~~~console\n*/\n```\n",
        "````md\n````{note}\n````\n\n!!! error in prose\n\n<!--\n```console\n$ false\n```\n-->\n",
    ] {
        passes(&(block("", "$ true") + text));
    }
}

#[test]
fn a_session_behind_another_tools_include_must_be_checked_too() {
    for link in [
        "```{include} ../README.md\n```\n",
        "{%\n  include-markdown \"../README.md\"\n%}\n",
        "{% include 'README.md' %}\n",
        "{! README.md !}\n",
    ] {
        let folder = Folder::new();
        folder.write("docs/a.md", block("", "$ true") + link);
        folder.write("README.md", "No session\n");
        folder.run("check docs").success();
        folder.write("README.md", block("", "$ true"));
        folder.run("check docs").code(1).stderr(contains("a.md:4: the sessions of README.md would not run"));
        folder.run("check").success().stdout(contains("2 passed"));
        folder.write("docs/proof.toml", "also = ['../README.md']");
        folder.run("check docs").success().stdout(contains("2 passed"));
    }
}

#[test]
fn colour_codes_on_a_page_are_named() {
    is_refused(&block("", "$ \x1b[1mls\x1b[0m"), "colour codes");
    fails(&block("", "$ echo a\n\x1b[32ma\x1b[0m"), "colour code");
}
