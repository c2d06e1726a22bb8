//! Pages as people write and save them.

use super::*;

#[test]
fn bad_attributes_are_refused() {
    for (attributes, message) in [
        ("varry", "unknown attribute `varry`"),
        ("needs=met,gpu", "unknown attribute `gpu`"),
        ("needs=tpu", "unknown requirement `tpu`"),
        ("needs=met+", "bad attribute `needs`"),
        ("fixture=big", "unknown fixture `big`"),
        ("fixture=..", "bad attribute `fixture`"),
        ("exit=256", "bad attribute `exit`"),
        ("timeout=5", "bad attribute `timeout`"),
        ("vary=no", "bad attribute `vary`"),
        ("skip", "bad attribute `skip`"),
        ("skip=\"a b", "an attribute's closing"),
        ("exit=0 exit=1", "`exit` is given twice"),
    ] {
        is_refused(&block(attributes, "$ true"), &format!("a.md:1: {message}"));
    }
}

#[test]
fn blocks_that_would_check_nothing_are_refused() {
    is_refused(&block("", "output\n$ true"), "a.md:2: output comes before any command");
    is_refused(&block("", "#\u{a0}First\n$ true"), "a.md:2: a no-break space");
    is_refused(&block("", "\x1b[32m$\x1b[0m true"), "a.md:2: this line holds a terminal's colour codes");
    is_refused(&block("", ""), "a.md:1: this block has no command");
    is_refused(&block("", "$ cat <<E\nx"), "a.md:2: the block ends inside this command");
    is_refused("```console\n$ true\n", "a.md:1: this block is never closed");
    is_refused("> ```console\n> $ true\n\ntext\n", "a.md:1: this block is never closed");
    is_refused("```sh fixture=small\n$ true\n```\n", "a.md:1: this block would not run");
    is_refused(&format!("<details>\n{}", block("", "$ true")), "a.md:2: this block is inside HTML");
    let stray = block("", "$ true") + "text\n\n<!-- proof\nrange A 1..2\n-->\n";
    is_refused(&stray, "a.md:6: this `proof` comment applies to nothing");
}

#[test]
fn a_block_inside_another_is_only_text() {
    passes(&format!("````markdown\n{}````\n{}", block("", "$ false"), block("", "$ true")));
}

#[test]
fn other_encodings_are_refused() {
    let folder = Folder::new();
    for (bytes, message) in [
        (&b"ok\ncaf\xe9\n"[..], "a.md:2: this is not UTF-8"),
        (b"`\0`\0`\0", "a.md:1: this is not UTF-8"),
        (b"```console\r$ true\r```\r", "a.md:1: a line ends in a bare CR"),
    ] {
        folder.write("a.md", bytes);
        folder.run("check a.md").code(1).stderr(contains(message));
    }
}
