//! A snippet and its badge, as HTML on a single line.

use crate::book::page::Page;
use crate::book::snippet::Snippet;
use crate::compare::pattern::{ANY_TEXT, is_any_lines};
use crate::report::evidence::Standing;
use crate::report::markup::escape;
use crate::report::results::Status;
use crate::site::Site;

/// It travels in the page, so a book has no copy to install or to keep up to date.
pub(crate) fn style() -> String {
    format!("<style>{}</style>", include_str!("badge.css").replace(['\r', '\n'], " "))
}

pub(crate) fn anchor(snippet: &Snippet) -> String {
    format!("snippet-{}", snippet.id)
}

pub(crate) fn snippet(site: &Site<'_>, page: &Page, snippet: &Snippet, to_top: &str) -> String {
    let standing = site.evidence.standing(site.book, &page.name, snippet);
    let class = match standing {
        Standing::Passed => "passed",
        Standing::Failed => "failed",
        Standing::Excused => "unchecked",
        Standing::NeedsRealHardware => "hardware",
        Standing::RanNowhere => "unknown",
    };
    let fixture = snippet.attributes.fixture.as_deref();
    let first = site.book.config.paste.line(fixture);
    let commands = snippet.steps.iter().map(|step| step.command.as_str());
    let copied: Vec<_> = [&*first].into_iter().filter(|line| !line.is_empty()).chain(commands).collect();

    let mut result = escape(&result(site, page, snippet, standing));
    if let Some(path) = &site.evidence_page {
        result = format!(r#"<a href="{to_top}{}">{result}</a>"#, escape(path));
    }
    let mut badge = vec![format!(r#"<b class="proof-result">{result}</b>"#)];
    badge.extend(remarks(snippet).into_iter().map(|remark| format!("<span>{remark}</span>")));
    if fixture.is_some() && !first.is_empty() {
        badge.push(format!(r#"<span class="proof-paste">Copying adds <code>{}</code></span>"#, escape(&first)));
    }
    // mdBook's button copies the `code` element, and its highlighter takes output such as `97%`
    // for a prompt. So `code` holds only what to copy, and readers see the `samp` beside it.
    let html = format!(
        r#"<figure class="proof proof-{class}" id="{}"><pre><code class="nohighlight" style="display: none">{}
</code><samp class="hljs" tabindex="0">{}</samp></pre><figcaption>{}</figcaption></figure>"#,
        anchor(snippet),
        escape(&copied.join("\n")),
        transcript(snippet),
        badge.join(" "),
    );
    html.replace('\n', "&#10;")
}

fn transcript(snippet: &Snippet) -> String {
    let wildcard = |text, title| format!(r#"<span class="proof-wildcard" title="{title}">{text}</span>"#);
    let any_text = wildcard(ANY_TEXT, "Text that differs from run to run");
    let mut lines = Vec::new();
    for step in &snippet.steps {
        let command = escape(&step.command);
        lines.push(format!(r#"<span class="proof-prompt">$ </span><kbd>{command}</kbd>"#));
        lines.extend(step.expected.iter().map(|line| match is_any_lines(line) {
            true => wildcard(line, "Lines left out"),
            false => escape(line).replace(ANY_TEXT, &any_text),
        }));
    }
    lines.join("\n")
}

fn result(site: &Site<'_>, page: &Page, snippet: &Snippet, standing: Standing) -> String {
    const NAMED: usize = 3;
    let machines = |wanted| {
        let runs = site.evidence.runs(&page.name, snippet);
        let runs = runs.iter().filter(|(status, _)| *status == wanted);
        let labels: Vec<_> = runs.map(|(_, report)| report.label.as_str()).collect();
        match labels.split_at_checked(NAMED) {
            Some((named, more @ [_, ..])) => {
                format!("{} and {} more", named.join(", "), more.len())
            }
            _ => labels.join(", "),
        }
    };
    match standing {
        Standing::Passed => format!("Passed on {}", machines(Status::Passed)),
        Standing::Failed => format!("Failed on {}", machines(Status::Failed)),
        Standing::Excused => format!("Not checked: {}", snippet.attributes.skip.as_deref().unwrap_or("")),
        Standing::NeedsRealHardware => "Not run: needs real hardware".into(),
        Standing::RanNowhere => "Not run for this build".into(),
    }
}

/// How the snippet runs and how strictly it is compared, as HTML.
fn remarks(snippet: &Snippet) -> Vec<String> {
    let attributes = &snippet.attributes;
    if attributes.skip.is_some() {
        return Vec::new();
    }
    let code = |text: &String| format!("<code>{}</code>", escape(text));
    let mut place = attributes.fixture.as_ref().map_or("Live".into(), |name| format!("Fixture {}", code(name)));
    if !attributes.needs.is_empty() {
        place += &format!(", needs {}", attributes.needs.iter().map(code).collect::<Vec<_>>().join(" + "));
    }
    let mut remarks = vec![place];
    remarks.extend((attributes.exit != 0).then(|| format!("Exits with {}", attributes.exit)));
    remarks.extend(attributes.vary.then(|| "Numbers vary".into()));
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
