//! Tells the attributes of other tools, such as MkDocs's `title=`, from misspellings of ours.
//!
//! Other tools' `key=value` pairs are too many to list, so any pair is tolerated unless it resembles one of ours.
//! A bare word must be known, since `needs=a,b` and `skip=a reason` also end in one.

use crate::book::attributes::Attributes;
use crate::book::info::key;
use crate::book::misspelt::is_near;

/// Bare words that only affect how a block looks, in lower case and without `-` or `_`.
const DISPLAY_FLAGS: &str = "collapse copy editable expandable filename fold highlight linenos linenumbers linenums \
                             lines nocopy nohighlight nolinenumbers noplayground noselect nowrap numberlines select \
                             showlinenumbers wordwrap wrap";

/// What other test tools call our attributes. Tolerating these would drop their meaning.
const SYNONYMS: [(&str, &str); 6] = [
    ("ignore", "norun notest noexec nocheck test exec execute eval disabled"),
    ("exit", "status code rc returncode fail fails shouldfail shouldpanic expect expected"),
    ("needs", "requires require requirements if only os platform"),
    ("cwd", "cd dir directory folder workdir workingdir workingdirectory"),
    ("vary", "varies varying"),
    ("timeout", "time limit"),
];

/// Whether `word` belongs to another tool. `listed` is the `other-attributes` setting.
pub(super) fn is_foreign(word: &str, listed: &[String]) -> bool {
    let key = key(word);
    if Attributes::NAMES.contains(&key) {
        return false;
    }
    let is_known = listed.iter().any(|name| name == key) || has_word(DISPLAY_FLAGS, &squeezed(key));
    is_known || (meant(key).is_none() && (word.contains('=') || word.starts_with(['.', '#', ':'])))
}

/// The attribute of ours that an unknown `key` was probably meant to be.
pub(super) fn meant(key: &str) -> Option<&'static str> {
    let whole = squeezed(key);
    if let Some((name, _)) = SYNONYMS.iter().find(|(_, others)| has_word(others, &whole)) {
        return Some(name);
    }
    let lower = key.to_lowercase();
    Attributes::NAMES.iter().copied().find(|name| {
        let is_part = lower.split(|c: char| !c.is_alphanumeric()).any(|part| is_near(part, name));
        is_part || is_near(&whole, name) || whole.starts_with(name)
    })
}

fn squeezed(key: &str) -> String {
    key.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "")
}

fn has_word(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|known| known == word)
}
