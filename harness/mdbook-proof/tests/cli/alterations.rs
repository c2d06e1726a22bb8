//! Seeded slips in a book that passes. Each makes the book false, or leaves part of it unchecked, so
//! `check` must fail on every one, however the files are laid out and saved.

use fastrand::Rng;

use super::*;

const SETTINGS: &str = r#"[book]
title = "T"

[preprocessor.proof]
setup = "export WHO=reader"

[preprocessor.proof.live]
setup = """
WHO+=.
"""

[preprocessor.proof.needs.shell]
probe = """
command -v bash
"""
reason = "there is no shell"
"#;

const BLOCKS: [&str; 4] = [
    "```console needs=shell\n$ echo \"$WHO\"\nreader.\n```\n",
    "```console\n$ seq 3 | sort | head -2\n...\n```\n",
    "```console vary\n$ printf 'NAME CPI\\nweb  1.2\\ndb   2.0\\n'\nNAME CPI\n...\n```\n<!-- proof\nrange CPI 0.5..5\n-->\n",
    "```console\n$ touch file; ls \\\n> file >/dev/null\n```\n",
];

/// Text of the book, and what may stand there instead.
const SLIPS: [(&str, &[&str]); 14] = [
    ("seq 3 |", &["cat no-such |", "no-such 2>/dev/null |", "./no-such |", "env no-such |", "false | cat; seq 3 |"]),
    ("seq 3 | sort | head -2", &["f() { false | cat; }; f", "echo $(false | cat)", "false | cat; false || true"]),
    (
        "```console\n$ seq 3 | sort | head -2\n...\n```",
        &["    ```console\n    $ true\n    ```", "``console\n$ true\n``", "<pre>$ true</pre>"],
    ),
    ("| sort |", &["| sort --no-such |", "| (exit 9) |", "; false; true |", "$(false) | sort |"]),
    ("command -v", &["comand -v", "command-v", "if command -v", "[ -x"]),
    ("\nreader.\n", &["\nwriter.\n"]),
    (
        "<!-- proof\n",
        &[
            "<!-- Proof\n",
            "<!-- proof:\n",
            "<!-- prof\n",
            "<!--\n",
            "<!--- proof\n",
            "<!- proof\n",
            "Prose.\n\n<!-- proof\n",
            "<p>x</p><!-- proof\n",
        ],
    ),
    ("range CPI", &["rnage CPI", "Range CPI", "range IPC"]),
    ("db   2.0", &["db   NaN", "db   -", "db   inf", "db   error", "db   9.0"]),
    ("```console\n$ seq", &["```sh\n$ seq", "```\n$ seq", "```consle\n$ seq", "```toml\n\n```console\n$ seq"]),
    ("[preprocessor.proof]", &["[\"preprocessor.proof\"]", "[preprocessor.mdbook_proof]", "[preprocessor.links]"]),
    ("> file", &["> no-such"]),
    (
        "[preprocessor.proof]",
        &["[preprocessor.prof]", "[preprocesor.proof]", "[proof]", "[output.proof]", "[preprocessor.mdbook-proof]", ""],
    ),
    (
        "[preprocessor.proof.needs.shell]",
        &["[preprocessor.needs.shell]", "[preprocessor.proof.need.shell]", "[needs.shell]"],
    ),
];

fn book(rng: &mut Rng, old: &str, new: &str) -> Folder {
    let mut blocks = BLOCKS;
    rng.shuffle(&mut blocks);
    let margin = rng.choice(["", "> "]).unwrap();
    let newline = rng.choice(["\n", "\r\n"]).unwrap();
    let start = rng.choice(["", "\u{feff}"]).unwrap();
    let page = blocks.join("\nProse.\n\n").replace(old, new);
    let page: String = page.lines().map(|line| format!("{margin}{line}{newline}")).collect();
    let book = Folder::book("", &format!("{start}{page}"));
    book.write("book.toml", format!("{start}{}", SETTINGS.replace(old, new).replace('\n', newline)));
    book
}

#[test]
fn no_slip_passes() {
    let slips = SLIPS.iter().flat_map(|(old, news)| news.iter().map(move |new| (old, new)));
    for (seed, (old, new)) in (0..).zip(slips) {
        if seed < 8 {
            book(&mut Rng::with_seed(seed), old, old).run("check").success().stdout(contains("4 passed"));
        }
        let check = book(&mut Rng::with_seed(seed), old, new).run("check");
        check.append_context("slip", format!("seed {seed}: {old:?} became {new:?}")).code(1);
    }
}
