//! Recognises lines that a person wrote, among those that `update` would take out as stale output.
//!
//! Nothing marks such lines, so this goes by their looks. A wrong guess loses nothing: the block is left
//! alone, and its author is told why.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::Regex;

use crate::book::directives::parse_directive;
use crate::book::markdown::split_fence;
use crate::book::program::find_on_path;
use crate::compare::diff::Edit;
use crate::compare::pattern::Pattern;
use crate::run::output::Output;
use crate::run::runner::Outcome;

/// `$ ls`, `$ls`, `% ls`, `>>> 1`, `user@host:~$ ls`, `[me@host dir]$ ls`, `(venv) $ ls`, `PS C:\> dir` and the like.
static PROMPT: LazyLock<Regex> = LazyLock::new(|| {
    let forms = [
        r"\$([a-z./]|$)",
        r"\p{Cf}*(\(\S+\) ?)?([$＄%❯➜λ»]|>{1,3})\s+\S",
        r"[~/].* [$#%] \S",
        r"(\((gdb|lldb|Pdb)\)|In \[\d+\]:) \S",
        r"(\(\S+\) ?)?(\[[^\]]+\]|\S+@\S+( \S+)? ?|[~/]\S* ?|[a-z][\w.-]*=?)[$#%>]\s+\S",
        r"(PS\b.*|[A-Z]:\\.*)>",
    ];
    Regex::new(&format!(r"^\s*({})", forms.join("|"))).expect("a valid expression")
});

/// An indented line that starts with an operator or an option.
static CONTINUATION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^\s+(\||&&|\d?[<>]|--?[a-zA-Z])").expect("a valid expression"));

/// How programs, and the scripts that go on after them, say that something went wrong.
static ERROR: LazyLock<Regex> = LazyLock::new(|| {
    let forms = [
        r"^(\S+: )?(?i:error|fatal)(\[\w+\])?:",
        r"^Traceback \(|panicked at",
        r": (No such file or directory|Permission denied|Connection refused|(command )?not found)",
        r": (unrecognized|invalid|unknown|illegal) (option|argument|command)",
    ];
    Regex::new(&forms.join("|")).expect("a valid expression")
});

/// The first expected line that `edits` would lose and that does not look like output, and why not.
pub(super) fn find_loss(
    expected: &[String],
    output: &Output,
    edits: &[Edit],
    outcome: &Outcome<'_>,
) -> Option<(usize, &'static str)> {
    let rules = &outcome.snippet.rules;
    let (mut removed, mut added) = (Vec::new(), Vec::new());
    for &edit in edits {
        if let Edit::Remove(index) | Edit::Replace(index, _) = edit {
            removed.push(index);
        }
        if let Edit::Add(index) | Edit::Replace(_, index) = edit {
            added.push(output.lines[index].as_str());
        }
    }
    let first = *removed.first()?;
    let mut sorted = [
        expected.iter().map(|line| line.trim_end()).collect::<Vec<_>>(),
        output.lines.iter().map(String::as_str).collect(),
    ];
    sorted.iter_mut().for_each(|lines| lines.sort_unstable());
    if sorted[0] == sorted[1] {
        return Some((
            first,
            "is printed, but in another order. If a terminal shows this order, add `tty`; if any will do, `unordered`",
        ));
    }

    let unreplaced: HashSet<&Edit> = edits.iter().filter(|edit| matches!(edit, Edit::Remove(_))).collect();
    let mut from_jobs: HashSet<&str> = output.other_views.iter().flatten().map(String::as_str).collect();
    for line in &output.lines {
        from_jobs.remove(line.as_str());
    }
    for (position, &index) in removed.iter().enumerate() {
        let line = expected[index].trim_end();
        let (removed, added) = (around(&removed, position), around(&added, position));
        let has_successor = || added.iter().any(|new| is_new_version(line, new));
        // A line that changes in place keeps its wildcards. One that comes back elsewhere would not.
        let may_have_moved = !added.is_empty() && unreplaced.contains(&Edit::Remove(index));
        let why = if line.trim().is_empty() {
            continue;
        } else if Pattern::new(line, rules).is_any_lines() {
            "is a wildcard, in output too long to compare line by line"
        } else if may_have_moved && Pattern::new(line, rules).has_wildcard() {
            "has a wildcard, and has moved or gone"
        } else if line.starts_with("$\u{a0}") {
            "has a no-break space (U+00A0) after its `$`, and so is not run"
        } else if PROMPT.is_match(line) && !rules.is_literal(line) && !has_successor() {
            "looks like a command, but only `$ ` at the start of a line is a prompt. For an interpreter, add a `prompt` rule"
        } else if index == 0 && CONTINUATION.is_match(line) && !has_successor() {
            "looks like more of the command, which would need a `\\` at the end of the line before"
        } else if ["…", "⋮", "[...]", "[…]", "(...)"].contains(&line.trim()) && !has_successor() {
            "looks like a wildcard. Write `...` for any number of lines"
        } else if is_remark(line) && !has_successor() {
            "looks like a comment. To keep one, write `$ # text`"
        } else if is_like_fence(line) && !has_successor() {
            "looks like a fence, so the closing fence of this block may be missing or mistyped"
        } else if line.starts_with("range ") && parse_directive(line, 0).is_ok() {
            "looks like a rule. Rules go before the first `$ ` of a comment"
        } else if is_typed(expected, index, removed, added) {
            "looks like typed input. Give it a `type` rule"
        } else if (index > 0 || unreplaced.contains(&Edit::Remove(0)))
            && !has_successor()
            && is_command(line, outcome, added.is_empty())
        {
            "looks like a command that lacks its `$ `"
        } else if from_jobs.contains(line) {
            "was printed by a background job"
        } else if is_closing_sentence(expected, index) && !has_successor() {
            "looks like a sentence of the page. Move it out of the block"
        } else {
            continue;
        };
        return Some((index, why));
    }
    let shows_text = removed.iter().any(|&index| !expected[index].trim().is_empty());
    if shows_text && added.iter().any(|line| ERROR.is_match(line)) && !expected.iter().any(|line| ERROR.is_match(line))
    {
        return Some((first, "would give way to what looks like an error message"));
    }
    let why = "would go, for the command printed nothing. If it is typed input, give it a `type` rule";
    (shows_text && output.lines.is_empty()).then_some((first, why))
}

/// Whether a line starts with something that the snippet's shell could run. Many programs are named by
/// plain words, so where the output has new lines too, a line with the marks of a sentence is taken for output.
fn is_command(line: &str, outcome: &Outcome<'_>, is_only_loss: bool) -> bool {
    static START: LazyLock<Regex> = LazyLock::new(|| {
        let builtins = "alias|cd|eval|exec|exit|export|popd|pushd|read|set|source|ulimit|umask|unset|wait";
        let forms = format!(
            r"^(({builtins})( |$)|(\.\.?|~)/\S+ \S|\. \S|[A-Za-z_]\w*=[\x22'$]|(for|while|until|if) .*; *(do|then))"
        );
        Regex::new(&forms).expect("a valid expression")
    });
    let name = line.split(' ').next().unwrap_or_default();
    let is_used =
        |command: &str| command.split([' ', '(']).next() == Some(name) || command.contains(&format!("{name}() {{"));
    let is_known = !name.is_empty()
        && (find_on_path(name, &outcome.search_path).is_some()
            || outcome.page.snippets.iter().flat_map(|snippet| snippet.commands()).any(|each| is_used(&each.text)));
    let is_sentence = line.contains(": ") || line.contains("  ") || line.ends_with(['!', ':']);
    (START.is_match(line) || is_known) && (is_only_loss || !is_sentence)
}

fn is_like_fence(line: &str) -> bool {
    let line = line.trim();
    split_fence(line).is_some() || (line.chars().count() >= 2 && line.chars().all(|c| "`'´’".contains(c)))
}

/// Whether a line is prose that stands apart, at the end of a command's output.
fn is_closing_sentence(expected: &[String], index: usize) -> bool {
    let (line, is_blank) = (&expected[index], |line: &String| line.trim().is_empty());
    let stands_apart = expected[..index].last().is_some_and(is_blank) && expected[index + 1..].iter().all(is_blank);
    stands_apart && line.starts_with(char::is_uppercase) && line.trim_end().ends_with(['.', ':', '!'])
}

/// The items near `position`. Comparing each line with all others would take hours on long output.
fn around<T>(items: &[T], position: usize) -> &[T] {
    const REACH: usize = 100;
    let middle = position.min(items.len());
    &items[middle.saturating_sub(REACH)..items.len().min(middle + REACH)]
}

/// A comment, a note in the place of output, or a key that was pressed.
fn is_remark(line: &str) -> bool {
    static REMARK: LazyLock<Regex> = LazyLock::new(|| {
        let forms = [
            r"^(#|// |/\*|<!--)",
            r" (#|<--?|←) ",
            r"^[\[(<]?(…|⋮|\. ?\. ?\.)",
            r"^\W.*(snip|omitted|truncated|elided)",
            r"\(.*\b(differs?|vary|varies)\b.*\)$",
            r"^(\^[a-z\\]|[\[(<]?ctrl[-+ ]\w[\])>]?)$",
        ];
        Regex::new(&format!("(?i){}", forms.join("|"))).expect("a valid expression")
    });
    REMARK.is_match(line.trim())
}

/// Whether the program itself prints such a line, so that the old one was output too.
fn is_new_version(old: &str, new: &str) -> bool {
    let mark = |line: &str| (PROMPT.is_match(line), is_remark(line), line.trim_start().starts_with('#'));
    let start = |line: &str| {
        line.split_whitespace().flat_map(str::chars).filter(|c| !c.is_ascii_digit()).take(200).collect::<String>()
    };
    mark(old) == mark(new) && strsim::normalized_levenshtein(&start(old), &start(new)) >= 0.6
}

/// Without input, a program prints its prompts and nothing after them, and cannot repeat the answers.
fn is_typed(expected: &[String], index: usize, removed: &[usize], added: &[&str]) -> bool {
    let line = expected[index].trim();
    let is_yes_or_no = |text: &str| text.to_lowercase().trim_end_matches([':', ' ', ']', ')']).ends_with("y/n");
    // `<FILE>`, `->` and `-->` end no prompt.
    let is_arrow_prompt =
        |text: &str| text.ends_with('>') && text.trim_end_matches('>').chars().all(char::is_alphanumeric);
    let asks = |text: &str| text.ends_with('?') || is_yes_or_no(text) || is_arrow_prompt(text);
    let has_successor = || added.iter().any(|new| is_new_version(line, new));
    let is_gone = |answer: &str| !added.iter().any(|new| new.split_whitespace().any(|word| word == answer));
    let later = || removed.iter().filter(|&&other| other > index).take(20).map(|&other| expected[other].as_str());

    // An answer on a line of its own.
    let has_word = |text: &str| {
        text.split(|c: char| !c.is_alphanumeric() && c != ' ')
            .any(|part| format!(" {part} ").contains(&format!(" {line} ")))
    };
    let previous =
        index.checked_sub(1).filter(|previous| !removed.contains(previous)).map(|previous| expected[previous].trim());
    let invites = |text: &str| {
        ["enter ", "input ", "type ", "choose ", "select "].iter().any(|verb| text.to_lowercase().contains(verb))
    };
    if previous.is_some_and(|previous| {
        asks(previous) || invites(previous) || later().any(|other| other != line && has_word(other))
    }) {
        return is_gone(line) && !has_successor();
    }
    // An answer after its prompt. The prompt now ends its line, or runs into the next one.
    let next_word = expected.get(index + 1).and_then(|next| next.split_whitespace().next());
    for (at, _) in line.match_indices(' ').filter(|&(at, _)| line[..at].ends_with(['?', ':', '>', ']', ')'])) {
        let prompt = &line[..at];
        let mut rests = added.iter().filter_map(|new| new.trim().strip_prefix(prompt)).map(str::trim);
        let is_unanswered = |rest: &str| {
            rest.is_empty()
                || next_word.is_some_and(|word| {
                    rest.split(' ').next() == Some(word) && !line[at..].trim_start().starts_with(word)
                })
        };
        if is_yes_or_no(prompt) || (asks(prompt) && !has_successor()) || rests.any(is_unanswered) {
            return true;
        }
    }
    // `read -p` shows its prompt only on a terminal.
    line.split_once(": ").is_some_and(|(prompt, answer)| {
        !added.iter().any(|new| new.contains(prompt)) && later().any(|other| other.contains(answer)) && is_gone(answer)
    }) && !has_successor()
}
