//! Numbers as people read them, and names that stay text wherever they are shown.
//!
//! Anyone can choose the name of a cgroup or a process. Whatever prints one passes it through here first, so that it
//! cannot move a terminal's cursor, forge a line, or run as a formula in a spreadsheet.

use std::borrow::Cow;

/// What a table shows for an unknown value.
pub(crate) const UNKNOWN: &str = "-";

/// Whether a terminal would act on a character, or reorder the line for it, instead of showing it.
pub(crate) fn is_active(c: char) -> bool {
    c.is_control() || matches!(c, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape_active(text: &str, escape: impl Fn(char) -> String) -> Cow<'_, str> {
    if text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
        return text.into();
    }
    text.chars().map(|c| if is_active(c) { escape(c) } else { c.to_string() }).collect::<String>().into()
}

/// Text that is safe to print on a terminal.
pub(crate) fn printable(text: &str) -> Cow<'_, str> {
    escape_active(text, |c| c.escape_default().to_string())
}

/// Compact JSON with the same meaning, which is safe to print too.
pub(crate) fn safe_json(json: &str) -> Cow<'_, str> {
    escape_active(json, |c| format!("\\u{:04x}", u32::from(c)))
}

/// A CSV field that a spreadsheet takes for text, never for a formula.
pub(crate) fn csv_field(text: &str) -> String {
    let guard = if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    let text = printable(text);
    if text.contains([',', ';', '"']) {
        format!("\"{guard}{}\"", text.replace('"', "\"\""))
    } else {
        format!("{guard}{text}")
    }
}

/// One word for a POSIX shell.
pub(crate) fn shell_word(text: &str) -> String {
    let is_plain = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-:=@+".contains(c));
    if is_plain { text.to_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

/// `1,234,567`.
pub(crate) fn grouped(number: u64) -> String {
    let digits = number.to_string();
    digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect::<Vec<_>>().join(",")
}

/// A size in its largest binary unit, to one decimal place unless it is whole: `2Mi`, `3.8Gi`.
pub(crate) fn size(bytes: u64) -> String {
    let unit = bytes.checked_ilog(1024).unwrap_or(0);
    let (divisor, suffix) = (1u64 << (10 * unit), ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"][unit as usize]);
    if bytes.is_multiple_of(divisor) {
        format!("{}{suffix}", bytes / divisor)
    } else {
        format!("{:.1}{suffix}", bytes as f64 / divisor as f64)
    }
}

/// A running ratio. Only all of the time reads 100%.
pub(crate) fn percent(ratio: f64) -> String {
    format!("{:.0}%", if ratio < 1.0 { (ratio * 100.0).min(99.0) } else { 100.0 })
}

pub(crate) fn or_unknown<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map_or_else(|| UNKNOWN.to_owned(), show)
}

/// A value for CSV, where unknown is an empty field.
pub(crate) fn or_empty(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_text() {
        assert_eq!(printable("a\x1b[2J\n\u{202e}é"), "a\\u{1b}[2J\\n\\u{202e}é");
        assert_eq!(safe_json("\"\u{9b}\""), "\"\\u009b\"");
        assert_eq!(csv_field("=cmd|' /c calc'!A0"), "'=cmd|' /c calc'!A0");
        assert_eq!(csv_field(" @a,\"b\""), "\"' @a,\"\"b\"\"\"");
        assert_eq!(shell_word("it's"), r"'it'\''s'");
    }

    #[test]
    fn numbers() {
        assert_eq!([0, 999, 1000, 1_234_567].map(grouped), ["0", "999", "1,000", "1,234,567"]);
        assert_eq!([0, 65_536, 2 << 20, 3 << 29, u64::MAX].map(size), ["0", "64Ki", "2Mi", "1.5Gi", "16.0Ei"]);
        assert_eq!([0.5, 0.999, 1.0].map(percent), ["50%", "99%", "100%"]);
    }
}
