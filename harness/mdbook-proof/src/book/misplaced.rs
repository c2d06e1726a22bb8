//! Finds settings that were meant for `[preprocessor.proof]`, and stand where nothing would read them.

use toml::{Table, Value};

use crate::book::misspelt::is_near;

/// Those of our keys that mean nothing to mdBook.
const OUR_KEYS: &str = "pages also fences fixtures fixture-variable reports working-folder include-folders \
                        tty env setup teardown inputs programs varies placeholders real-hardware needs live paste \
                        recorded fixture-labels defaults other-attributes include-paths";

pub(crate) fn check(file: &Table) -> Result<(), String> {
    match find(file, "") {
        Some(place) => Err(format!("`{place}` would be ignored. These settings belong under [preprocessor.proof]")),
        None => Ok(()),
    }
}

/// The dotted path of the first stray setting in `table`, which is at `path`.
fn find(table: &Table, path: &str) -> Option<String> {
    let holds_plugins = matches!(path, "preprocessor." | "output.");
    for (key, value) in table {
        let place = format!("{path}{key}");
        if (path, key.as_str()) == ("preprocessor.", "proof") || place == "output.html.redirect" {
            continue;
        }
        let Some(inner) = value.as_table() else {
            if is_our_key(key) {
                return Some(place);
            }
            continue;
        };
        let command = inner.get("command").and_then(Value::as_str);
        let is_named_like_us = key.split(['-', '_', '.']).any(|word| is_near(&word.to_lowercase(), "proof"));
        let is_ours = command.map_or(is_named_like_us, |command| command.contains("mdbook-proof"));
        let is_our_table =
            matches!(key.as_str(), "live" | "paste" | "needs" | "placeholders" | "fixture-labels" | "defaults")
                && command.is_none();
        if is_our_table || (is_ours && inner.keys().any(|key| is_our_key(key))) {
            return Some(place);
        }
        // Another plugin's settings are its own, whatever they are called.
        let is_built_in = matches!(place.as_str(), "output.html" | "preprocessor.links" | "preprocessor.index");
        let is_other_plugin = holds_plugins && !is_built_in;
        if !is_other_plugin && let Some(found) = find(inner, &format!("{place}.")) {
            return Some(found);
        }
    }
    None
}

fn is_our_key(key: &str) -> bool {
    OUR_KEYS.split_whitespace().any(|ours| ours == key)
}
