//! Books built by mdBook, with the command as their preprocessor.

use mdbook_driver::MDBook;

use super::*;

fn build(book: &Folder) -> Result<(), mdbook_driver::errors::Error> {
    let mut built = MDBook::load(book.root())?;
    built.config.set("preprocessor.proof.command", format!("'{PROGRAM}'"))?;
    MDBook::load_with_config(book.root(), built.config)?.build()
}

#[track_caller]
fn assert_shows(book: &Folder, page: &str, expected: &[&str]) {
    let html = book.read(&format!("book/{page}.html"));
    let main = html.split_once("<main>").unwrap().1.split_once("</main>").unwrap().0;
    for text in expected {
        assert!(main.contains(text), "no {text} in {main}");
    }
}

#[test]
fn init_sets_up_a_book_whose_evidence_follows_its_reports() {
    let book = Folder::new();
    book.write("book.toml", "[book]\r\nsrc = 'text' # kept");
    book.write("text/SUMMARY.md", "- [A](deep/README.md)");
    book.write("text/deep/README.md", block("", "$ true"));
    book.run("init").success();
    let settings = book.read("book.toml");
    assert!(settings.starts_with("[book]\r\nsrc = 'text' # kept\r\n\r\n[preprocessor.proof]\r\n"));
    book.run("init").success().stdout(contains("set up already"));
    assert_eq!(book.read("book.toml"), settings);

    build(&book).unwrap();
    assert_shows(&book, "evidence", &["built without a report"]);
    assert_shows(&book, "deep/index", &["Not run for this build"]);

    book.command("check --report target/proof/r.json").env("PROOF_LABEL", "a|<b>").assert().success();
    build(&book).unwrap();
    assert_shows(&book, "evidence", &["1 passed", "<td>a|&lt;b&gt;</td>", r#"href="deep/index.html""#]);
    assert_shows(&book, "deep/index", &[r#"<a href="../evidence.html">Passed on a|&lt;b&gt;</a>"#]);
}

#[test]
fn badges_say_how_each_snippet_is_checked() {
    let settings = format!("{NEEDS}real-hardware = ['gpu']\npaste.fixture = 'use {{name}}'");
    let page = [
        block("fixture=small", "$ echo '<b>'\n<b>\n$ true"),
        block("needs=gpu vary", "$ echo N 1\nN 1") + "<!-- proof range N -100000.5..1e6 -->\n",
        block("skip=\"it reboots\"", "$ reboot"),
        block("", "$ false"),
    ];
    let book = Folder::book(&settings, &page.concat());
    book.run("check --report target/proof/r.json").code(1);
    build(&book).unwrap();
    let copied = "use small\necho '&lt;b&gt;'\ntrue\n</code>";
    assert_shows(&book, "a", &[copied, "Fixture <code>small</code>", "Passed on host", "Failed on host"]);
    assert_shows(
        &book,
        "a",
        &["needs real hardware", "Live, needs <code>gpu</code>", "<code>N</code> -100,000.5 to 1,000,000"],
    );
    assert_shows(&book, "a", &["Not checked: it reboots"]);
}

#[test]
fn markdown_around_a_snippet_is_untouched() {
    let page = "1. one\n   ```console\n   $ printf 'a\\n\\n*b*'\n   a\n\n   *b*\n   ```\n   *after*\n2. two\n\n> ```console\n> $ true\n> ```\n> `quoted`\n";
    for newline in ["\n", "\r\n"] {
        let book = Folder::book("", &page.replace('\n', newline));
        build(&book).unwrap();
        assert_shows(
            &book,
            "a",
            &["a\n\n*b*</samp>", "<em>after</em></li>\n<li>two", "<code>quoted</code></p>\n</blockquote>"],
        );
    }
}

#[test]
fn a_missing_include_stops_the_build() {
    assert!(build(&Folder::book("", "{{#include gone.md}}")).is_err());
}
