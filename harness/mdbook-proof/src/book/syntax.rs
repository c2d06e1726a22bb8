//! Asks bash where a command ends.
//!
//! One helper process answers every question of a thread, since a process for each would cost more
//! than running the commands. It parses and never executes: each text follows a `return` on the same
//! line, and bash reads a whole command list before it runs the first command of it.

use std::cell::RefCell;
use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

/// A line that is a syntax error wherever it stands. Bash reads it only if the command goes on.
const NEXT_LINE: &str = ";;& ;;& ;;&";

/// Each answer is what bash says, then a NUL. Some syntax errors end a shell or confuse its parser,
/// so the subshell that meets one is replaced.
const HELPER: &str = r#"
shopt -s extglob
exec 2>&1
parse() { eval "return 0; $text"; }
while :; do
  (while read -r length || exit 99; do read -r -N "$length" text; parse || exit 0; printf '\0'; done)
  (($? != 99)) || exit
  printf '\0'
done"#;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Syntax {
    Valid,
    /// Bash would report an error without reading further.
    Invalid,
    /// Bash would read another line.
    Unfinished,
}

/// How many of `lines` the first command takes, and how bash finds it. If it is unfinished, that is all of them.
pub(crate) fn first_command(lines: &[&str]) -> io::Result<(usize, Syntax)> {
    // Lines past the end of a command are not read, so the answer changes only once as lines are added.
    let ask = |count: usize| ask(&lines[..count].join("\n"));
    let (mut too_few, mut enough) = (0, 1);
    let mut syntax = ask(enough)?;
    while syntax == Syntax::Unfinished && enough < lines.len() {
        (too_few, enough) = (enough, lines.len().min(enough * 2));
        syntax = ask(enough)?;
    }
    while syntax != Syntax::Unfinished && too_few + 1 < enough {
        let middle = too_few.midpoint(enough);
        match ask(middle)? {
            Syntax::Unfinished => too_few = middle,
            _ => enough = middle,
        }
    }
    Ok((enough, syntax))
}

/// Whether a line is only words, the first of which is no keyword. Bash need not be asked about that.
fn is_only_words(text: &str) -> bool {
    const KEYWORDS: &str = "case coproc do done elif else esac fi for function if in select then time until while";
    let first = text.split(' ').find(|word| !word.is_empty()).unwrap_or_default();
    text.chars().all(|c| c.is_alphanumeric() || " _-+./:,@%~=".contains(c))
        && !KEYWORDS.split(' ').any(|word| word == first)
}

fn ask(text: &str) -> io::Result<Syntax> {
    if is_only_words(text) {
        return Ok(Syntax::Valid);
    }
    thread_local!(static SHARED: RefCell<Option<Helper>> = const { RefCell::new(None) });
    let mut helper = match SHARED.take() {
        Some(helper) => helper,
        None => Helper::start()?,
    };
    let answer = helper.parse(&format!("{text}\n{NEXT_LINE}\n"))?;
    SHARED.set(Some(helper));
    // Bash has one exit status for every syntax error, so only its words tell them apart.
    let signs_of_reading_on = ["`;;&", "unexpected EOF", "unexpected end of file", "by end-of-file"];
    let quotes_own_line = answer.contains("`return 0; ") && !answer.contains(NEXT_LINE);
    Ok(if !quotes_own_line && signs_of_reading_on.iter().any(|sign| answer.contains(sign)) {
        Syntax::Unfinished
    } else if answer.is_empty() {
        Syntax::Valid
    } else {
        Syntax::Invalid
    })
}

struct Helper {
    process: Child,
    answers: BufReader<ChildStdout>,
}

impl Helper {
    fn start() -> io::Result<Self> {
        let mut bash = Command::new("bash");
        bash.args(["--norc", "-c", HELPER]).env_clear().env("LC_ALL", "C");
        bash.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        let mut process = bash.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let answers = BufReader::new(process.stdout.take().expect("stdout is piped"));
        Ok(Self { process, answers })
    }

    fn parse(&mut self, text: &str) -> io::Result<String> {
        // The shell cannot hold a NUL, and would wait for one more byte in its place.
        let text = text.replace('\0', " ");
        let questions = self.process.stdin.as_mut().expect("stdin is piped");
        questions.write_all(format!("{}\n{text}", text.len()).as_bytes())?;
        let mut answer = Vec::new();
        self.answers.read_until(0, &mut answer)?;
        if answer.pop() != Some(0) {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(String::from_utf8_lossy(&answer).into_owned())
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        // Waiting closes its input, at the end of which it exits.
        let _ = self.process.wait();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_ends_where_bash_stops_reading() {
        for command in [
            "echo a\\\\",
            "echo a \\\n b",
            "echo '<<EOF' \"it's é\" # don't",
            "echo $((1 << (2 + 1))) $# ${#x}",
            "cat <<-'E F' | wc\n\tit's\n\tE F",
            "cat <<A <<\\B\nA\n$ x\nB",
            "x=$(\ncase a in a) echo;; esac\n)",
            "for n in 1 2\ndo\n  if a; then\n b\n fi\ndone",
            "f()\n{\n:\n}",
            "a=(1\n2)",
            "[[ a &&\nb ]]",
            "a && # b\n\nc",
            "ls !(a|b)",
            "# only a comment",
        ] {
            let mut lines: Vec<&str> = command.split('\n').collect();
            let count = lines.len();
            if count > 1 {
                assert_eq!(first_command(&lines[..count - 1]).unwrap().1, Syntax::Unfinished, "{command}");
            }
            lines.extend(["it's output", "(", "more"]);
            assert_eq!(first_command(&lines).unwrap(), (count, Syntax::Valid), "{command}");
        }
    }

    #[test]
    fn nothing_is_executed() {
        let folder = tempfile::tempdir().unwrap();
        let touch = format!("touch {}/ran", folder.path().display());
        for form in ["@", "; @", "|| @", "& @", "}; @; {", "$(@)", "`@`", "<(@)", "a\n@", "cat <<E\n$(@)", "if then\n@"]
        {
            first_command(&form.replace('@', &touch).split('\n').collect::<Vec<_>>()).unwrap();
        }
        assert_eq!(first_command(&["if then", "x"]).unwrap(), (1, Syntax::Invalid));
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }
}
