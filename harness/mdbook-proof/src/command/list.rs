//! `list`: every command that a check would run and every file that it would write, without doing either.

use std::fmt::Write;

use crate::book::Book;
use crate::book::page::Page;
use crate::book::snippet::{Form, Snippet};
use crate::error::shown;
use crate::report::log;

/// The shell code of the settings, and then each page's files and commands.
pub(super) fn list(book: &Book) -> String {
    let config = &book.config;
    let mut text = log::warnings(book);
    let around = [
        ("setup", &config.setup),
        ("teardown", &config.teardown),
        ("live.wrapper", &config.live.wrapper),
        ("live.setup", &config.live.setup),
        ("live.teardown", &config.live.teardown),
    ];
    let mut code: Vec<_> = around.into_iter().map(|(key, code)| (key.to_owned(), code)).collect();
    code.extend(config.needs.iter().map(|(name, need)| (format!("needs.{name}.probe"), &need.probe)));
    for (key, code) in code.into_iter().filter(|(_, code)| !code.trim().is_empty()) {
        let _ = writeln!(text, "{}: would run as `{key}`: {}", shown(&config.file()), indented(code.trim()));
    }
    for page in &book.pages {
        text.extend(page.snippets.iter().map(|snippet| list_snippet(page, snippet)));
    }
    text
}

fn list_snippet(page: &Page, snippet: &Snippet) -> String {
    let mut text = String::new();
    for file in &snippet.files {
        let _ = writeln!(text, "{}: would write: {}", page.place(file.line), file.path);
    }
    let attributes = &snippet.attributes;
    if let Some(reason) = &attributes.skip {
        return text + &format!("{}: would skip ({reason}): {}\n", page.place(snippet.line), snippet.title());
    }
    let mut notes = Vec::new();
    notes.extend(snippet.is_hidden().then(|| "hidden".to_owned()));
    notes.extend((snippet.form == Form::Python).then(|| "Python".to_owned()));
    notes.extend(attributes.fixture.iter().map(|name| format!("fixture {name}")));
    notes.extend((!attributes.needs.is_empty()).then(|| format!("needs {}", attributes.needs.join("+"))));
    let notes = if notes.is_empty() { String::new() } else { format!(" ({})", notes.join(", ")) };
    for command in snippet.commands() {
        let _ = writeln!(text, "{}: would run{notes}: {}", page.place(command.line), indented(&command.text));
    }
    text
}

/// Shell code with its later lines set off, and with no control character that could hide any of it on a terminal.
fn indented(code: &str) -> String {
    code.replace(|c: char| c.is_control() && c != '\n' && c != '\t', "\u{fffd}").replace('\n', "\n    ")
}

/// The last line of a list.
pub(super) fn summary(books: &[Book]) -> String {
    let snippets: usize = books.iter().flat_map(|book| &book.pages).map(|page| page.snippets.len()).sum();
    let mistakes: usize = books.iter().map(|book| book.errors.len()).sum();
    let ignored: usize = books.iter().map(Book::ignored).sum();
    let ignored = if ignored > 0 { format!(" Ignored: {ignored}.") } else { String::new() };
    format!("Snippets found: {snippets}.{ignored} Mistakes: {mistakes}")
}
