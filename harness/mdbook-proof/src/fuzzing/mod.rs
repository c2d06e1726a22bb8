//! What must hold for any input. cargo-fuzz drives these functions, and seeded tests do under `cargo test`.

#[cfg(test)]
mod properties;

use crate::book::Book;
use crate::book::config::Config;
use crate::book::page::Page;
use crate::book::snippet::Form;
use crate::book::source::SourceFile;
use crate::command::rewrite;
use crate::run::faults::find_faults;
use crate::run::output::{End, Output};
use crate::run::runner::Outcome;
use crate::run::terminal::shown_lines;

/// A book of one page, unless that could not be a page, or would make the parser read other files.
fn book(text: &str) -> Option<Book> {
    let has_link = ["include", "playground", "8<"].iter().any(|kind| text.contains(kind));
    if has_link || text.contains('\0') || text.replace("\r\n", "").contains('\r') {
        return None;
    }
    let config = Config::without_book("/nonexistent".as_ref());
    let file = SourceFile { path: "/nonexistent/a.md".into(), text: text.to_owned(), is_cut_by_number: false };
    let pages = vec![Page::new("a.md".into(), String::new(), vec![file], &config)];
    Some(Book { config, pages, errors: Vec::new(), warnings: Vec::new(), left_out: 0, has_settings: false })
}

/// Parses a page, and checks that each command and each line of output is where the parser says.
/// Gives the number of snippets.
pub fn page(text: &str) -> usize {
    let Some(book) = book(text) else { return 0 };
    let page = &book.pages[0];
    let lines: Vec<&str> = page.source.text.lines().collect();
    for snippet in &page.snippets {
        for command in snippet.commands() {
            let first = command.text.lines().next().unwrap_or_default();
            assert!(lines[command.line - 1].contains(first.trim()), "{command:?}");
        }
        for step in &snippet.steps {
            for (line, expected) in (step.output_line..).zip(&step.expected) {
                assert!(lines[line - 1].contains(expected.trim()), "{step:?}");
            }
            for bound in &snippet.bounds {
                bound.values(&step.expected);
            }
        }
    }
    page.snippets.len()
}

/// Updates the first snippet of a page as if its commands had printed `printed`. Gives the new page,
/// or `None` if there was nothing to update or `update` refused.
pub fn update(text: &str, printed: &[u8]) -> Option<String> {
    let book = book(text)?;
    let page = &book.pages[0];
    let snippet = page.snippets.first().filter(|_| page.errors.is_empty())?;
    let mut outcome = Outcome::new(page, snippet);
    for step in &snippet.steps {
        let endings = vec![End::Status(0).into(); step.commands.len()];
        outcome.outputs.push(Output { lines: shown_lines(printed), endings, ..Output::default() });
    }
    let faults = find_faults(snippet, &outcome.outputs);
    if faults.is_empty() || faults.iter().any(|fault| !fault.updatable) {
        return None;
    }
    let change = rewrite::plan(&outcome).ok()?;
    let new = rewrite::apply(&book, page, &[(&outcome, &change.patch)]).ok()?.source.files.remove(0).text;

    // Every line outside the block that holds the output is still there, in order.
    let holder = snippet.output_span.as_ref().or(Some(&snippet.span).filter(|_| snippet.form != Form::Script));
    let line_of = |offset: usize| page.source.text[..offset].matches('\n').count();
    let inside = holder.map_or(0..0, |span| line_of(span.start)..line_of(span.end) + 1);
    let mut new_lines = new.lines();
    for (_, line) in text.lines().enumerate().filter(|(index, _)| !inside.contains(index)) {
        assert!(new_lines.any(|new| new == line), "lost {line:?}");
    }
    Some(new)
}
