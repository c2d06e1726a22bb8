//! The commands and output of a snippet, as the HTML that readers see.

use crate::book::snippet::{Form, Snippet};
use crate::compare::pattern::{Gap, Pattern};
use crate::report::markup::escape;

pub(super) fn render(snippet: &Snippet) -> String {
    if snippet.form == Form::Script {
        return render_script(snippet);
    }
    let prompt = |text: &str| format!(r#"<span class="proof-prompt">{text}</span>"#);
    let mut lines: Vec<String> = snippet.heading.iter().map(|line| escape(line)).collect();
    for step in &snippet.steps {
        for command in &step.commands {
            let [first, later] = command.prompts;
            let later = if later.is_empty() { String::new() } else { prompt(&escape(later)) };
            let text = escape(&command.text).replace('\n', &format!("\n{later}"));
            lines.push(format!("{}<kbd>{text}</kbd>", prompt(&escape(first))));
        }
        lines.extend(step.expected.iter().map(|line| render_output(&Pattern::new(line, &snippet.rules))));
        if step.is_interrupted {
            lines.push(prompt("^C"));
        }
    }
    lines.join("\n")
}

/// Its output stays in a block of its own.
fn render_script(snippet: &Snippet) -> String {
    let mut lines: Vec<String> = snippet.heading.iter().map(|line| escape(line)).collect();
    let is_remark = |line: &&String| line.trim().is_empty() || line.trim_start().starts_with('#');
    let first_line = snippet.steps[0].line() - snippet.heading.iter().take_while(is_remark).count();
    for command in snippet.commands() {
        let first = command.line - first_line;
        lines[first].insert_str(0, "<kbd>");
        lines[first + command.text.matches('\n').count()].push_str("</kbd>");
    }
    lines.join("\n")
}

fn render_output(pattern: &Pattern<'_>) -> String {
    let text = pattern.text();
    let wildcard = |text, title| format!(r#"<span class="proof-wildcard" title="{title}">{}</span>"#, escape(text));
    if pattern.is_any_lines() {
        return wildcard(text, "Lines left out");
    }
    let (mut html, mut copied) = (String::new(), 0);
    for (span, _) in pattern.gaps().into_iter().filter(|(_, gap)| !matches!(gap, Gap::Varying(_))) {
        html += &escape(&text[copied..span.start]);
        copied = span.end;
        html += &wildcard(&text[span], "Text that differs from run to run");
    }
    html + &escape(&text[copied..])
}
