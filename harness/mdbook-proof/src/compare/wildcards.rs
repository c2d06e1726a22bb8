//! Carries the wildcards of a line over to its new text, so that `update` does not freeze what varies.

use crate::compare::diff::{Edit, Expected, align};
use crate::compare::pattern::{Gap, Pattern};

struct Word<'a> {
    text: &'a str,
    is_wildcard: bool,
}

impl Expected for Word<'_> {
    fn text(&self) -> &str {
        self.text
    }

    fn is_wildcard(&self) -> bool {
        self.is_wildcard
    }

    fn accepts(&self, actual: &str) -> bool {
        self.text == actual
    }
}

/// `actual`, with the wildcards of `old` in the places that they had. Gives `None` if the lines have
/// so little in common that a wildcard would only hide the change.
pub(crate) fn carry_over(old: &Pattern<'_>, actual: &str) -> Option<String> {
    let fixed = |text| split(text).into_iter().map(|text| Word { text, is_wildcard: false });
    let mut old_words = Vec::new();
    let mut copied = 0;
    for (span, _) in old.gaps().into_iter().filter(|(_, gap)| !matches!(gap, Gap::Varying(_))) {
        old_words.extend(fixed(&old.text()[copied..span.start]));
        copied = span.end;
        old_words.push(Word { text: &old.text()[span], is_wildcard: true });
    }
    old_words.extend(fixed(&old.text()[copied..]));

    let new_words = split(actual);
    let mut line = String::new();
    let mut shares_a_word = false;
    let mut wildcards_left = old_words.iter().filter(|word| word.is_wildcard).count();
    for edit in align(&old_words, &new_words) {
        match edit {
            Edit::Keep(index) => {
                let word = &old_words[index];
                shares_a_word |= word.text.starts_with(char::is_alphanumeric);
                wildcards_left -= usize::from(word.is_wildcard);
                line += word.text;
            }
            Edit::Add(index) | Edit::Replace(_, index) => line += new_words[index],
            Edit::Remove(_) => {}
        }
    }
    let is_related = shares_a_word || new_words.len() == old_words.len();
    (is_related && wildcards_left == 0).then_some(line)
}

/// Runs of letters, of digits and of spaces, and each other character alone.
fn split(mut text: &str) -> Vec<&str> {
    let kinds: [fn(char) -> bool; 3] = [char::is_alphabetic, char::is_numeric, char::is_whitespace];
    let mut words = Vec::new();
    while let Some(first) = text.chars().next() {
        let length = match kinds.iter().find(|is_kind| is_kind(first)) {
            Some(is_kind) => text.find(|c| !is_kind(c)).unwrap_or(text.len()),
            None => first.len_utf8(),
        };
        words.push(&text[..length]);
        text = &text[length..];
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compare::pattern::Rules;

    #[test]
    fn wildcards_keep_their_places() {
        for (old, actual, new) in [
            ("build 1 took [..] ms", "build 2 took 8812 ms", Some("build 2 took [..] ms")),
            ("took [..]ms", "took 1.5s", Some("took [..]s")),
            ("[..] INFO started v1 on [..]", "12:01 WARN started v2 on a.b", Some("[..] WARN started v2 on [..]")),
            ("took [..]", "elapsed 15", Some("elapsed [..]")),
            ("version [..]", "error: cannot open the file", None),
        ] {
            assert_eq!(carry_over(&Pattern::new(old, &Rules::default()), actual).as_deref(), new);
        }
    }
}
