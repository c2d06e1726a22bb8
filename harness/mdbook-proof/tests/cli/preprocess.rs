//! Books built by mdBook, with the command as their preprocessor.

use super::*;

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

    book.build();
    book.assert_shows("evidence", &["built without a report"]);
    book.assert_shows("deep/index", &["Not run for this build"]);

    book.command("check --report target/proof/r.json").env("PROOF_LABEL", "a|<b>").assert().success();
    book.build();
    book.assert_shows("evidence", &["1 passed", "<b>a|&lt;b&gt;</b>", r#"href="deep/index.html#snippet-"#]);
    book.assert_shows("deep/index", &[r#"<a href="../evidence.html#result-"#, r#">Passed on a|&lt;b&gt;</a>"#]);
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
    book.build();
    let copied = "data-copy=\"use small\necho &#39;&lt;b&gt;&#39;\ntrue\n\"";
    book.assert_shows("a", &[copied, "Fixture <code>small</code>", "Passed on host", "Failed on host"]);
    book.assert_shows(
        "a",
        &["needs real hardware", "Live, needs <code>gpu</code>", "accepts N -100,000.5 to 1,000,000\">"],
    );
    book.assert_shows("a", &["Not checked: it reboots"]);
}

#[test]
fn badges_use_the_books_own_words() {
    let need = |name, label| format!("needs.{name} = {{ probe = 'true', reason = '', label = '{label}' }}\n");
    let settings = need("a", "<root>") + &need("b", "<root>") + &need("c", "perf") + &need("d", "a GPU");
    let page = block("fixture=small", "$ true") + &block("needs=a+b+c+d", "$ true");
    let book = Folder::book(&(settings + "fixture-labels.small = 'made <up>'"), &page);
    book.build();
    book.assert_shows("a", &["<code>small</code> (made &lt;up&gt;)", "Live, needs &lt;root&gt;, perf and a GPU<"]);
}

#[test]
fn markdown_around_a_snippet_is_untouched() {
    let page = "1. one\n   ```console\n   $ printf 'a\\n\\n*b*'\n   a\n\n   *b*\n   ```\n   *after*\n2. two\n\n> ```console\n> $ true\n> ```\n> `quoted`\n";
    for newline in ["\n", "\r\n"] {
        let book = Folder::book("", &page.replace('\n', newline));
        book.build();
        book.assert_shows(
            "a",
            &["a\n\n*b*</span></samp>", "<em>after</em></li>\n<li>two", "<code>quoted</code></p>\n</blockquote>"],
        );
    }
}

#[test]
fn no_mistake_in_a_page_or_a_report_stops_the_build() {
    let page = format!(
        "{{{{#include gone.md}}}}\n\n{}{}\n{{{{#proof evidence}}}}\n",
        block("", "only output"),
        block("", "$ true")
    );
    let book = Folder::book("", &page);
    book.write("target/proof/other.json", "{}");
    book.write("target/proof/cut.json", "{\"schema\":");
    book.build();
    book.assert_shows("a", &["language-console", "Not run for this build", "cut.json is not a report"]);
    book.run("check").code(1).stderr(contains("cannot include `gone.md`"));
}

#[test]
fn a_malformed_snippet_shows_on_its_page_as_text() {
    let book = Folder::book("", &format!("# Title\n\n{}", block("<b>*x*", "$ true")));
    book.build();
    book.assert_shows("a", &["blockquote-tag-caution", "src/a.md:3: ", "&lt;b&gt;*x*", "<h1 id=\"title\">"]);

    book.write("src/a.md", block("", "$ true"));
    book.build();
    assert!(!book.read("book/a.html").contains("until this is fixed"));
}

#[test]
fn the_edits_of_another_preprocessor_stay() {
    let book = Folder::book("", &(block("", "$ echo v@V@\nv@V@") + "\n@MORE@\n"));
    book.run("check").success();
    let script = r"test $# = 0 || exit 0; sed 's/.*,{.items/{\x22items/; s/]$//; s/@V@/1.2/g; s/@MORE@/'$MORE/";
    let settings = "[preprocessor.proof]\n[preprocessor.fill]\ncommand = 'sh fill.sh'\nbefore = ['proof']";
    book.write("book.toml", settings);
    book.write("fill.sh", format!("MORE=\n{script}"));
    book.build();
    book.assert_shows("a", &["<kbd>echo v1.2</kbd>\nv1.2", "Passed on host", "before another preprocessor edited it"]);

    book.write("src/a.md", "@MORE@\n\n".to_owned() + &block("", "$ true"));
    book.run("check").success();
    book.write("fill.sh", format!("MORE='~~~console\\\\n$\\x20false\\\\n~~~'\n{script}"));
    book.build();
    book.assert_shows("a", &["language-console\">$ false", "<kbd>true</kbd>"]);
}

#[test]
fn a_book_for_an_older_mdbook_passes_through() {
    let book = Folder::new();
    let chapters = r#"{"__non_exhaustive":null,"sections":[]}"#;
    let result = book.command("").write_stdin(format!(r#"[{{"mdbook_version":"0.4.52"}},{chapters}]"#)).assert();
    result.success().stdout(chapters).stderr(contains("badges need mdBook 0.5"));
}

#[test]
fn search_finds_a_command_once() {
    let book = Folder::book("", &format!("# A\n\n{}", block("", "$ true zebra")));
    book.build();
    let files = fs::read_dir(book.path("book")).unwrap().map(|entry| entry.unwrap().path());
    let index = files.into_iter().find(|path| path.to_string_lossy().contains("searchindex")).unwrap();
    assert_eq!(fs::read_to_string(index).unwrap().matches("true zebra").count(), 1);
}

#[test]
fn mdbooks_overrides_hold() {
    let book = Folder::book("", &block("", "$ false"));
    book.write("other/SUMMARY.md", "- [B](<b c.md>)\n<!-- - [Gone](gone.md) -->\n");
    book.write("other/b c.md", block("", "$ echo $X\n1"));
    let variables = [("MDBOOK_BOOK__SRC", "other"), ("MDBOOK_PREPROCESSOR__PROOF__SETUP", "X=1")];
    book.command("check").envs(variables).assert().success().stdout(contains("ok   other/b c.md"));
}
