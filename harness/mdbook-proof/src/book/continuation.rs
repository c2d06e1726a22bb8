//! Decides whether a command goes on to the next line. Running it is bash's job, not ours.

use std::iter::Peekable;
use std::str::Chars;

/// False while a quote or a here-document is open, and after a trailing `\`, `|` or `&&`.
pub(crate) fn is_complete(command: &str) -> bool {
    let mut scanner = Scanner::default();
    command.split('\n').for_each(|line| scanner.line(line));
    scanner.open.is_empty() && scanner.documents.is_empty() && !scanner.dangling
}

#[derive(Clone, Copy, PartialEq)]
enum Open {
    Single,
    /// `$'...'`, in which a backslash escapes.
    Ansi,
    Double,
    Substitution,
    Arithmetic,
}

struct HereDocument {
    end: String,
    strips_tabs: bool,
}

#[derive(Default)]
struct Scanner {
    open: Vec<Open>,
    documents: Vec<HereDocument>,
    in_document: bool,
    dangling: bool,
}

impl Scanner {
    fn line(&mut self, line: &str) {
        if self.in_document {
            let HereDocument { end, strips_tabs } = &self.documents[0];
            if end == if *strips_tabs { line.trim_start_matches('\t') } else { line } {
                self.documents.remove(0);
            }
            self.in_document = !self.documents.is_empty();
        } else {
            let escaped_newline = self.code(line);
            self.dangling |= escaped_newline;
            self.in_document = !self.documents.is_empty() && !escaped_newline;
        }
    }

    /// Scans a line of code, and tells whether it ends in a backslash.
    fn code(&mut self, line: &str) -> bool {
        use Open::{Ansi, Arithmetic, Double, Single, Substitution};
        let mut chars = line.chars().peekable();
        let mut previous = ' ';
        while let Some(c) = chars.next() {
            if c == '#' && previous.is_whitespace() && self.in_code() {
                break;
            }
            if !c.is_whitespace() {
                self.dangling = c == '|' || (c == '&' && previous == '&');
            }
            match (self.open.last().copied(), c) {
                (Some(Single | Ansi), '\'') | (Some(Double), '"') | (Some(Substitution | Arithmetic), ')') => {
                    _ = self.open.pop()
                }
                (Some(Single), _) => {}
                (_, '\\') if chars.peek().is_none() => return true,
                (_, '\\') => _ = chars.next(),
                (Some(Ansi), _) => {}
                (Some(Arithmetic), '(') => self.open.push(Arithmetic),
                (Some(Double), '(') if previous != '$' => {}
                (_, '(') if chars.peek() == Some(&'(') => self.open.push(Arithmetic),
                (_, '(') => self.open.push(Substitution),
                (Some(Double | Arithmetic), _) => {}
                (_, '\'') => self.open.push(if previous == '$' { Ansi } else { Single }),
                (_, '"') => self.open.push(Double),
                (_, '<') if chars.next_if_eq(&'<').is_some() => {
                    self.documents.extend(here_document(&mut chars));
                }
                _ => {}
            }
            previous = c;
        }
        false
    }

    fn in_code(&self) -> bool {
        matches!(self.open.last(), None | Some(Open::Substitution))
    }
}

/// Reads what follows `<<`. Gives `None` for a here-string.
fn here_document(chars: &mut Peekable<Chars<'_>>) -> Option<HereDocument> {
    if chars.next_if_eq(&'<').is_some() {
        return None;
    }
    let strips_tabs = chars.next_if_eq(&'-').is_some();
    while chars.next_if(|c| c.is_whitespace()).is_some() {}
    let mut end = String::new();
    while let Some(c) = chars.next_if(|&c| !c.is_whitespace() && !";|&<>()".contains(c)) {
        match c {
            '\'' | '"' => end.extend(chars.by_ref().take_while(|&inner| inner != c)),
            '\\' => end.extend(chars.next()),
            _ => end.push(c),
        }
    }
    Some(HereDocument { end, strips_tabs })
}

#[cfg(test)]
mod tests {
    use super::is_complete;

    #[test]
    fn finished_commands() {
        for command in [
            "echo a\\\\",
            "echo a \\\n b",
            "echo '<<EOF' \"it's\" # don't",
            "echo $((1 << (2 + 1))) $# ${#x}",
            "cat <<< word",
            "cat <<-'E F' | wc\n\tit's\n\tE F",
            "cat <<A <<\\B\nA\n$ x\nB",
            "echo \"$(echo \"it's (\")\" $'\\''",
            "case a in a) echo;; esac",
            "sleep 1 &",
            "echo \\| '|'",
        ] {
            assert!(is_complete(command), "{command}");
        }
    }

    #[test]
    fn unfinished_commands() {
        for command in ["a \\", "a |", "a && # b", "awk '{", "x=$(a", "cat <<E\n E", "cat <<A <<B\nA"] {
            assert!(!is_complete(command), "{command}");
        }
    }
}
