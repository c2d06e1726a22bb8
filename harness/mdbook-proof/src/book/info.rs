//! Splits the info string of an opening fence into a language and words, however a Markdown dialect writes them.
//!
//! These are all the same block: `console vary`, `console,vary`, `{ .console .vary }` and `{code-block} console vary`.

use crate::book::attributes::Attributes;

/// The fence names that documents give to sessions, besides `console`. The empty one is a fence without a name.
pub(crate) const SESSION_LANGUAGES: [&str; 11] =
    ["", "sh", "bash", "zsh", "shell", "shell-session", "shellsession", "sh-session", "terminal", "text", "txt"];

/// The MyST directives whose argument is the language of their content.
const CODE_DIRECTIVES: [&str; 4] = ["code-block", "code", "sourcecode", "code-cell"];

#[derive(Debug, Default, Clone)]
pub(crate) struct Info {
    pub language: String,
    pub words: Vec<String>,
    pub role: Role,
    pub has_open_quote: bool,
}

#[derive(Debug, Default, Clone, Copy, PartialEq)]
pub(crate) enum Role {
    #[default]
    Code,
    /// MyST's `{code-block}`, whose content may start with options.
    CodeDirective,
    /// Any other MyST directive, or mdbook-admonish's block. It may hold Markdown.
    Container,
}

impl Info {
    pub(crate) fn parse(info: &str) -> Self {
        let directive = split_directive(info);
        if let Some((_, argument)) = directive.filter(|(name, _)| CODE_DIRECTIVES.contains(name)) {
            return Self { role: Role::CodeDirective, ..Self::parse_plain(argument) };
        }
        let mut info = Self::parse_plain(info);
        let is_shell = info.language == "console" || SESSION_LANGUAGES.contains(&info.language.as_str());
        if info.language == "admonish" || (directive.is_some() && !is_shell) {
            info.role = Role::Container;
            // The other words are a title.
            info.words.retain(|word| word == "ignore" || word.contains('='));
        }
        info
    }

    /// The words of a fence that has no language.
    pub(crate) fn parse_words(words: &str) -> Self {
        Self::parse_plain(&format!("console {words}"))
    }

    fn parse_plain(info: &str) -> Self {
        let (mut words, has_open_quote) = split_words(info);
        // In `{#id .console}` the first class is the language.
        let first_class = words.iter().position(|word| word.starts_with('.'));
        let starts_with_name = words.first().is_some_and(|word| !word.contains('=') && !word.starts_with('#'));
        let language = if starts_with_name { Some(0) } else { first_class };
        let language = language.map(|at| words.remove(at).trim_start_matches('.').to_lowercase()).unwrap_or_default();
        for word in &mut words {
            if word.strip_prefix('.').is_some_and(|class| Attributes::NAMES.contains(&class)) {
                word.remove(0);
            }
        }
        Self { language, words, role: Role::Code, has_open_quote }
    }

    pub(crate) fn has(&self, flag: &str) -> bool {
        self.language == flag || self.words.iter().any(|word| word == flag)
    }

    pub(crate) fn value(&self, key: &str) -> Option<&str> {
        self.words.iter().find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
    }
}

/// What precedes the `=` of an attribute, or all of a flag.
pub(crate) fn key(word: &str) -> &str {
    word.split_once('=').map_or(word, |(key, _)| key)
}

/// The name and the argument of `{name} argument`.
fn split_directive(info: &str) -> Option<(&str, &str)> {
    let (name, argument) = info.trim_start().strip_prefix('{')?.split_once('}')?;
    let name = name.trim();
    let is_name =
        name.starts_with(char::is_alphabetic) && name.chars().all(|c| c.is_alphanumeric() || "-_:".contains(c));
    is_name.then_some((name, argument))
}

/// Splits at spaces, commas and braces, except within quotes, and tells whether a quote was left open.
/// Highlighted lines such as `{1,3-4}` and a `[title]` are dropped.
fn split_words(info: &str) -> (Vec<String>, bool) {
    let (mut words, mut word) = (Vec::new(), String::new());
    let (mut quote, mut in_braces, mut in_title) = (None, false, false);
    let (mut in_value, last_bracket) = (false, info.rfind(']').unwrap_or(0));
    for (at, c) in info.char_indices().chain([(info.len(), ' ')]) {
        in_value = word.ends_with('=') || (in_value && !word.is_empty());
        match c {
            _ if in_title => in_title = c != ']',
            _ if quote == Some(c) => quote = None,
            _ if quote.is_some() => word.push(c),
            '"' => quote = Some(c),
            '\'' if word.ends_with('=') => quote = Some(c),
            '[' if !in_value && at < last_bracket => in_title = true,
            _ if c.is_whitespace() || c == ',' || (c == '{' && !in_value) || (c == '}' && in_braces) => {
                let word = std::mem::take(&mut word);
                let is_line_number = in_braces && word.starts_with(|c: char| c.is_ascii_digit());
                if !word.is_empty() && !is_line_number {
                    words.push(word);
                }
                in_braces = c == '{' || (in_braces && c != '}');
            }
            _ => word.push(c),
        }
    }
    if quote.is_some() {
        words.push(word);
    }
    (words, quote.is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_dialect_gives_the_same_words() {
        for info in [
            "console vary skip=\"a, b\"",
            "Console,vary,skip='a, b'",
            "{ .console .vary skip=\"a, b\" }",
            "{.console vary skip='a, b'}",
            "console {.vary skip=\"a, b\"}",
            "console{1,3-4} vary [A title] skip=\"a, b\"",
            "{code-block} console vary skip=\"a, b\"",
            "{console} vary skip=\"a, b\"",
        ] {
            let Info { language, words, has_open_quote, .. } = Info::parse(info);
            assert_eq!((language.as_str(), words.join("|").as_str()), ("console", "vary|skip=a, b"), "{info}");
            assert!(!has_open_quote);
        }
        assert_eq!(Info::parse("{#first .console}").language, "console");
        assert_eq!(Info::parse("file=a{1}[2].txt").words, ["file=a{1}[2].txt"]);
    }
}
