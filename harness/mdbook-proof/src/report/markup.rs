//! Escapes text for XML and HTML.

/// Makes text safe in XML and HTML. XML has no way to write most control characters.
pub(crate) fn escape(text: &str) -> String {
    let text = text.replace(|c: char| c.is_control() && c != '\n' && c != '\t', "\u{fffd}");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
