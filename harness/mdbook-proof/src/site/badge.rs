//! A snippet and its badge, as HTML on a single line, which fits into any list or quote.

use crate::book::config::{Config, is_include_folder};
use crate::book::python;
use crate::book::snippet::{Form, Snippet};
use crate::compare::pattern::{Gap, Pattern};
use crate::compare::range::Bound;
use crate::report::evidence::Standing;
use crate::report::markup::escape;
use crate::site::{
    Site, appearance, describe, describe_recorded, evidence_page, inline_assets, recorded_run, transcript,
};

pub(super) fn style_and_script() -> String {
    inline_assets(include_str!("badge.css"), include_str!("badge.js"))
}

pub(super) fn anchor(snippet: &Snippet) -> String {
    format!("snippet-{}", snippet.id)
}

/// `shown` is the block as mdBook has it, which another preprocessor may have changed. On disk it is the snippet at
/// `index` of the page at `page_index`.
pub(super) fn render(site: &Site<'_>, shown: &Snippet, page_index: usize, index: usize, to_top: &str) -> String {
    let page = &site.book.pages[page_index];
    let checked = &page.snippets[index];
    // The badge gives the worst result of the block and its hidden checks.
    let checks = page.snippets[index + 1..].iter().take_while(|snippet| snippet.form == Form::HiddenCheck).count();
    let verdicts = &site.verdicts[page_index];
    let is_excused = verdicts[index].standing == Standing::Excused;
    let counts = |&at: &usize| !is_excused || at == index || verdicts[at].standing == Standing::Failed;
    let worst = (index..=index + checks).filter(counts).min_by_key(|&at| verdicts[at].standing).unwrap_or(index);
    let verdict = &verdicts[worst];

    let mut result = escape(&describe(verdict, if worst == index { "" } else { ", in a hidden check" }));
    if let Some(path) = &site.evidence_page {
        let row = evidence_page::anchor(page, &page.snippets[worst]);
        result = format!(r#"<a href="{to_top}{}#{row}">{result}</a>"#, escape(path));
    }
    let mut badge = vec![format!(r#"<b class="proof-result">{result}</b>"#)];
    if let Some(run) = recorded_run(site, page, &page.snippets[index..=index + checks], verdict) {
        let aside = if run.entry.id == checked.id { "" } else { ", in a hidden check" };
        badge.push(format!(r#"<span class="proof-recorded">{}{aside}</span>"#, escape(&describe_recorded(&run))));
    }
    badge.extend(remarks(checked, &site.book.config).into_iter().map(|remark| format!("<span>{remark}</span>")));
    let transcript = transcript::render(shown);
    if checked.attributes.skip.is_none() && transcript != transcript::render(checked) {
        badge.push("<span>Checked before another preprocessor edited it</span>".into());
    }
    let (paste, fixture) = (&site.book.config.paste, checked.attributes.fixture.as_deref());
    let is_python = shown.form == Form::Python;
    let copied = if is_python { python::copied(shown) } else { paste.copied(fixture, &shown.command_texts()) };
    if let Some(name) = fixture.filter(|name| !is_python && !is_include_folder(name) && paste.selects_fixtures()) {
        badge.push(format!(r#"<span class="proof-paste">Copying adds {}</span>"#, code(&paste.additions(name))));
    }
    // mdBook's button copies the `code` element, and its highlighter takes output such as `97%`
    // for a prompt. So `code` holds only what to copy, and readers see the `samp` beside it.
    let (class, sign, _) = appearance(verdict.standing);
    let columns = table_width(shown);
    let html = format!(
        r#"<figure class="proof proof-{class}" id="{}" style="--proof-sign: '{sign}'; --proof-columns: {columns}"><pre><code class="nohighlight" style="display: none" data-copy="{}
"></code><samp class="hljs" tabindex="0"><span class="proof-lines">{transcript}</span></samp></pre><figcaption>{}</figcaption></figure>"#,
        anchor(checked),
        escape(&copied),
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
fn remarks(snippet: &Snippet, config: &Config) -> Vec<String> {
    let attributes = &snippet.attributes;
    if attributes.skip.is_some() {
        return Vec::new();
    }
    let mut place = match &attributes.fixture {
        None => "Live".into(),
        Some(name) if is_include_folder(name) => "In its listing's directory".into(),
        Some(name) => match config.fixture_labels.get(name) {
            Some(label) => format!("Fixture {} ({})", code(name), escape(label)),
            None => format!("Fixture {}", code(name)),
        },
    };
    let mut needs = Vec::new();
    for name in &attributes.needs {
        let label = config.needs.get(name).and_then(|need| need.label.as_deref()).map_or_else(|| code(name), escape);
        if !needs.contains(&label) {
            needs.push(label);
        }
    }
    match needs.as_slice() {
        [] => {}
        [only] => place += &format!(", needs {only}"),
        [first @ .., last] => place += &format!(", needs {} and {last}", first.join(", ")),
    }
    let mut remarks = vec![place];
    if attributes.exits_text() != "0" {
        remarks.push(format!("Exits with {}", attributes.exits_text().replace('+', ", then ")));
    }
    let varies =
        |line: &String| Pattern::new(line, &snippet.rules).gaps().iter().any(|(_, gap)| matches!(gap, Gap::Varying(_)));
    let has_varying_text = snippet.steps.iter().flat_map(|step| &step.expected).any(varies);
    for (applies, remark) in [
        (attributes.vary, "Numbers vary"),
        (has_varying_text || !snippet.rules.optional.is_empty(), "Some text varies"),
        (attributes.unordered, "Lines in any order"),
        (attributes.quiet, "Output not compared"),
        (attributes.server, "Keeps running"),
    ] {
        if applies {
            remarks.push(remark.into());
        }
    }
    // In plain sight, a test's wide bounds would read as the range that is healthy.
    if !snippet.bounds.is_empty() {
        let bounds = Vec::from_iter(snippet.bounds.iter().map(describe_bound)).join("; ");
        remarks.push(format!(r#"<span title="The test accepts {}">Key figures checked</span>"#, escape(&bounds)));
    }
    remarks
}

fn code(text: &str) -> String {
    format!("<code>{}</code>", escape(text))
}

fn describe_bound(bound: &Bound) -> String {
    let (name, from, to) = (&bound.name, grouped(bound.low), grouped(bound.high));
    match (bound.low, bound.high) {
        (low, high) if low == high => format!("{name} exactly {from}"),
        (_, f64::INFINITY) => format!("{name} at least {from}"),
        (f64::NEG_INFINITY, _) => format!("{name} at most {to}"),
        _ => format!("{name} {from} to {to}"),
    }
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
