//! A snippet and its badge, as HTML on a single line, which fits into any list or quote.

use crate::book::config::is_include_folder;
use crate::book::snippet::Snippet;
use crate::compare::pattern::{Gap, Pattern};
use crate::report::evidence::Verdict;
use crate::report::markup::escape;
use crate::site::{Site, appearance, describe, transcript};

/// They travel in the page, so a book has no copy to install or to keep up to date.
pub(super) fn style_and_script() -> String {
    format!("<style>{}</style><script>{}</script>", include_str!("badge.css"), include_str!("badge.js"))
        .replace(['\r', '\n'], " ")
}

pub(super) fn anchor(snippet: &Snippet) -> String {
    format!("snippet-{}", snippet.id)
}

/// `shown` is the block as mdBook has it. `checked` is the same block on disk, which another
/// preprocessor may have changed.
pub(super) fn render(
    site: &Site<'_>,
    shown: &Snippet,
    checked: &Snippet,
    verdict: &Verdict<'_>,
    to_top: &str,
) -> String {
    let fixture = checked.attributes.fixture.as_deref();
    let first = site.book.config.paste.line(fixture);
    let mut copied = shown.command_texts();
    if !first.is_empty() {
        copied.insert(0, &first);
    }

    let mut result = escape(&describe(verdict));
    if let Some(path) = &site.evidence_page {
        result = format!(r#"<a href="{to_top}{}">{result}</a>"#, escape(path));
    }
    let mut badge = vec![format!(r#"<b class="proof-result">{result}</b>"#)];
    badge.extend(remarks(checked).into_iter().map(|remark| format!("<span>{remark}</span>")));
    let transcript = transcript::render(shown);
    if checked.attributes.skip.is_none() && transcript != transcript::render(checked) {
        badge.push("<span>Checked before another preprocessor edited it</span>".into());
    }
    if fixture.is_some_and(|name| !is_include_folder(name)) && !first.is_empty() {
        badge.push(format!(r#"<span class="proof-paste">Copying adds <code>{}</code></span>"#, escape(&first)));
    }
    // mdBook's button copies the `code` element, and its highlighter takes output such as `97%`
    // for a prompt. So `code` holds only what to copy, and readers see the `samp` beside it.
    let (class, sign, _) = appearance(verdict.standing);
    let columns = table_width(shown);
    let html = format!(
        r#"<figure class="proof proof-{class}" id="{}" style="--proof-sign: '{sign}'; --proof-columns: {columns}"><pre><code class="nohighlight" style="display: none" data-copy="{}
"></code><samp class="hljs" tabindex="0"><span class="proof-lines">{transcript}</span></samp></pre><figcaption>{}</figcaption></figure>"#,
        anchor(checked),
        escape(&copied.join("\n")),
        badge.join(" "),
    );
    html.replace('\n', "&#10;")
}

/// The characters in the longest line of output that is laid out in columns. Sentences and commands may wrap, but a row
/// that wraps has its cells under the wrong headings.
fn table_width(snippet: &Snippet) -> usize {
    let output = snippet.steps.iter().flat_map(|step| &step.expected);
    let aligned = output.filter(|line| line.trim().contains("  "));
    aligned.map(|line| line.chars().count()).max().unwrap_or(1)
}

/// How the snippet runs and how strictly it is compared, as HTML.
fn remarks(snippet: &Snippet) -> Vec<String> {
    let attributes = &snippet.attributes;
    if attributes.skip.is_some() {
        return Vec::new();
    }
    let code = |text: &String| format!("<code>{}</code>", escape(text));
    let mut place = match &attributes.fixture {
        None => "Live".into(),
        Some(name) if is_include_folder(name) => "In its listing's folder".into(),
        Some(name) => format!("Fixture {}", code(name)),
    };
    if !attributes.needs.is_empty() {
        place += &format!(", needs {}", attributes.needs.iter().map(code).collect::<Vec<_>>().join(" + "));
    }
    let mut remarks = vec![place];
    if attributes.exits_text() != "0" {
        remarks.push(format!("Exits with {}", attributes.exits_text().replace('+', ", then ")));
    }
    let varies =
        |line: &String| Pattern::new(line, &snippet.rules).gaps().iter().any(|(_, gap)| matches!(gap, Gap::Varying(_)));
    for (applies, remark) in [
        (attributes.vary, "Numbers vary"),
        (snippet.steps.iter().flat_map(|step| &step.expected).any(varies), "Some text varies"),
        (attributes.unordered, "Lines in any order"),
        (attributes.quiet, "Output not compared"),
        (attributes.server, "Keeps running"),
    ] {
        if applies {
            remarks.push(remark.into());
        }
    }
    for bound in &snippet.bounds {
        let (from, to) = (grouped(bound.low), grouped(bound.high));
        let limits = match (bound.low, bound.high) {
            (low, high) if low == high => format!("exactly {from}"),
            (_, f64::INFINITY) => format!("at least {from}"),
            (f64::NEG_INFINITY, _) => format!("at most {to}"),
            _ => format!("{from} to {to}"),
        };
        remarks.push(format!("{} {limits}", code(&bound.name)));
    }
    remarks
}

/// With commas between the thousands.
fn grouped(value: f64) -> String {
    let mut text = value.to_string();
    let first = usize::from(text.starts_with('-'));
    let point = text.find('.').unwrap_or(text.len());
    for at in (first + 1..=point).rev().step_by(3).skip(1) {
        text.insert(at, ',');
    }
    text
}
