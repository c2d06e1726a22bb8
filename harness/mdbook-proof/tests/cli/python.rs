//! Sessions that start at Python's prompt.

use super::*;

fn pycon(attributes: &str, body: &str) -> String {
    format!("```pycon {attributes}\n{body}\n```\n")
}

#[test]
fn sessions_run_as_at_the_prompt_and_as_doctest_reads_them() {
    for body in [
        ">>> 6 * 7\n42\n>>> _ + 1\n43\n>>> 'é'\n'é'",
        "# A loop\n>>> for n in 1, 2:\n...     print(n)\n...\n1\n2\n>>>",
        ">>> for n in 1, 2:\n...     print(n)\n1\n2\n\n>>> # only a comment",
        ">>> print('a\\n\\nb\\n')\na\n<BLANKLINE>\nb\n<BLANKLINE>",
        ">>> print('a', end='')\na\n>>> print('$ b\\nc\\nd')\n$ b\n...",
        ">>> 1 / 0\nTraceback (most recent call last):\n  ...\nZeroDivisionError: division by zero",
        ">>> __name__, [name for name in dir() if name[0] != '_']\n('__main__', [])",
        ">>> import io, sys; sys.stdout = io.StringIO()\n>>> print(1)\n>>> exit()\n>>> 2\n2",
        "$ python3 -q\n>>> 1\n1",
    ] {
        passes(&pycon("", body));
    }
}

#[test]
fn a_stale_or_failing_session_fails() {
    fails(
        &pycon("", ">>> (6 *\n...  7)\n41"),
        "a.md:2: the output differs (- page, + actual)\n    >>> (6 *\n    ...  7)\n  - 41\n  + 42",
    );
    fails(&pycon("quiet", ">>> import no_such_module"), "`import no_such_module` failed");
    fails(&pycon("", ">>> 1 / 0\nTraceback (most recent call last):\n..."), "`1 / 0` failed");
    fails(&pycon("quiet", ">>> 1 +"), "`1 +` failed");
    fails(&pycon("", ">>> import os; os._exit(3)"), "exit status 3");
    fails(&pycon("timeout=500ms", ">>> import time; time.sleep(600)"), "still running after 500ms");
    fails(&pycon("quiet", ">>> while True: print('x' * 70)"), "cut off after 4 MiB");
    fails(&(block("", "$ PATH=/nonexistent") + &pycon("quiet", ">>> 1")), "`python3` is not on PATH");
    is_refused(&pycon("server", ">>> 1\n1"), "`$ python3 -q`");
}

#[test]
fn blocks_share_their_variables_until_the_shell_moves() {
    let page = [
        "```python file=answer.py\nN = 42\n```\n".into(),
        pycon("", ">>> import answer"),
        block("", "$ wait; mkdir inner"),
        pycon("", ">>> answer.N\n42"),
        block("", "$ cd inner; set -eux"),
        pycon("", ">>> import os; os.listdir(), 'answer' in dir()\n([], False)"),
        pycon("fresh", ">>> 'os' in dir()\nFalse"),
    ];
    passes(&page.concat());
}

#[test]
fn init_lists_other_fences_that_hold_them() {
    let folder = Folder::new();
    folder.write("a.md", "```python\n>>> 1\n2\n```\n```python\nraise Exception\n```\n");
    folder.run("init").success().stdout(contains("would run (Python): 1\nSnippets found: 1. Mistakes: 0"));
    folder.run("check").code(1).stdout(contains("a.md:2: the output differs"));
}

#[test]
fn update_writes_answers_but_no_new_error() {
    let book = Folder::book("", &pycon("", ">>> if 1:\n...     6 * 7\n41\n>>> 2"));
    book.run("update").success();
    assert_eq!(book.read("src/a.md"), pycon("", ">>> if 1:\n...     6 * 7\n42\n>>> 2\n2"));
    Folder::book("", &pycon("", ">>> n\n41")).run("update").code(1).stdout(contains("left alone: `n` failed"));
}

#[test]
fn readers_see_the_prompts_and_copy_the_statements() {
    let book = Folder::book("", &pycon("", ">>> if 1:\n...     2\n2\n>>> 3\n3"));
    book.run("check").success();
    book.build();
    book.assert_shows("a", &["Passed", "&gt;&gt;&gt; </span><kbd>if 1:", "data-copy=\"if 1:\n    2\n\n3\n\""]);
}
