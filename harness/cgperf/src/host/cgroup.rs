//! The name of a cgroup, and its text.
//!
//! A name is any bytes but `/`, NUL and a line break. Two cgroups never have the same text, also after
//! [`printable`](crate::text::printable) has escaped it, and the text reads back as the cgroup.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::ffi::OsStr;
use std::fmt::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};
use std::sync::Arc;

use crate::text::is_active;

/// A cgroup's path within its hierarchy, with a leading slash. A parent sorts just before its descendants.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct CgroupPath(Arc<[u8]>);

impl CgroupPath {
    pub(crate) fn root() -> Self {
        Self(b"/"[..].into())
    }

    /// Tidies slashes and dots. `None` if the path holds `..` or a NUL, which no cgroup's does.
    pub(crate) fn new(path: impl AsRef<Path>) -> Option<Self> {
        let mut tidy = Vec::new();
        for part in path.as_ref().components() {
            match part {
                Component::ParentDir => return None,
                Component::Normal(name) if name.as_bytes().contains(&0) => return None,
                Component::Normal(name) => tidy.extend(b"/".iter().chain(name.as_bytes())),
                _ => {}
            }
        }
        Some(if tidy.is_empty() { Self::root() } else { Self(tidy.into()) })
    }

    /// The cgroup whose [`Self::text`] this is.
    pub(crate) fn from_text(text: &str) -> Option<Self> {
        Self::new(OsStr::from_bytes(&unescape(text)))
    }

    /// The path itself.
    pub fn as_path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0))
    }

    /// The path as text. Bytes that are not UTF-8 read `\xNN`. Backslashes stay as they are, as in systemd's `\x2d`,
    /// unless they would be taken for an escape of ours; then they read `\x5c`.
    pub(crate) fn text(&self) -> Cow<'_, str> {
        if let Some(text) = str::from_utf8(&self.0).ok().filter(|text| !text.contains('\\')) {
            return text.into();
        }
        let plain = escape(&self.0, "\\");
        if unescape(&plain) == *self.0 { plain.into() } else { escape(&self.0, r"\x5c").into() }
    }

    pub(crate) fn is_root(&self) -> bool {
        self.0.len() == 1
    }

    /// The path without the root's slash, so that `/` and a name can follow.
    fn prefix(&self) -> &[u8] {
        if self.is_root() { &[] } else { &self.0 }
    }

    pub(crate) fn child(&self, name: impl AsRef<OsStr>) -> Self {
        Self([self.prefix(), b"/", name.as_ref().as_bytes()].concat().into())
    }

    fn parents_prefix(&self) -> Option<&[u8]> {
        Some(&self.0[..self.prefix().iter().rposition(|&byte| byte == b'/')?])
    }

    pub(crate) fn parent(&self) -> Option<Self> {
        self.parents_prefix().map(|prefix| if prefix.is_empty() { Self::root() } else { Self(prefix.into()) })
    }

    /// Itself, its parent, and so on up to the root.
    pub(crate) fn and_ancestors(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::successors(Some(self.clone()), Self::parent)
    }

    pub(crate) fn is_child_of(&self, parent: &Self) -> bool {
        self.parents_prefix() == Some(parent.prefix())
    }

    /// Whether `other` is this cgroup or lies below it.
    pub(crate) fn contains(&self, other: &Self) -> bool {
        other.0.strip_prefix(self.prefix()).is_some_and(|rest| matches!(rest, [] | [b'/', ..]))
    }

    pub(crate) fn depth(&self) -> usize {
        self.prefix().iter().filter(|&&byte| byte == b'/').count()
    }
}

fn escape(bytes: &[u8], backslash: &str) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text.push_str(&chunk.valid().replace('\\', backslash));
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text
}

/// Undoes [`escape`] and `printable`. Any other backslash stands for itself.
fn unescape(text: &str) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(text.len());
    let mut rest = text;
    while let Some(backslash) = rest.find('\\') {
        bytes.extend_from_slice(&rest.as_bytes()[..backslash]);
        rest = &rest[backslash..];
        let high_bytes = high_bytes(rest);
        let used = if let Some((character, used)) = escaped_character(rest) {
            bytes.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
            used
        } else if str::from_utf8(&high_bytes).is_err() {
            bytes.extend_from_slice(&high_bytes);
            high_bytes.len() * r"\xNN".len()
        } else {
            // systemd writes a letter that is not ASCII in this way, and we never do.
            let literal = (high_bytes.len() * r"\xNN".len()).max(1);
            bytes.extend_from_slice(&rest.as_bytes()[..literal]);
            literal
        };
        rest = &rest[used..];
    }
    bytes.extend_from_slice(rest.as_bytes());
    bytes
}

/// The backslash or control character whose escape begins `text`, with the length of that escape.
fn escaped_character(text: &str) -> Option<(char, usize)> {
    for (escape, character) in [(r"\x5c", '\\'), (r"\t", '\t'), (r"\r", '\r'), (r"\n", '\n')] {
        if text.starts_with(escape) {
            return Some((character, escape.len()));
        }
    }
    let (digits, _) = text.strip_prefix(r"\u{")?.split_once('}')?;
    let character = char::from_u32(u32::from_str_radix(digits, 16).ok()?).filter(|&c| is_active(c) && c != '\0')?;
    Some((character, digits.len() + r"\u{}".len()))
}

/// The bytes of the run of escapes from `\x80` to `\xff` that begins `text`.
fn high_bytes(text: &str) -> Vec<u8> {
    let byte = |escape: &[u8]| u8::from_str_radix(str::from_utf8(escape.strip_prefix(br"\x")?).ok()?, 16).ok();
    text.as_bytes()
        .chunks_exact(r"\xNN".len())
        .map_while(|escape| byte(escape).filter(|byte| !byte.is_ascii()))
        .collect()
}

impl Ord for CgroupPath {
    /// By bytes, but with the slash first.
    fn cmp(&self, other: &Self) -> Ordering {
        let common = self.0.iter().zip(other.0.iter()).take_while(|(ours, theirs)| ours == theirs).count();
        let rank = |path: &Self| path.0.get(common).map(|&byte| if byte == b'/' { 0 } else { byte });
        rank(self).cmp(&rank(other))
    }
}

impl PartialOrd for CgroupPath {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Debug for CgroupPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CgroupPath").field(&self.as_path()).finish()
    }
}

impl fmt::Display for CgroupPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text())
    }
}

impl serde::Serialize for CgroupPath {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.text())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_tidied_or_refused() {
        assert_eq!(CgroupPath::new("a//b/./").unwrap().text(), "/a/b");
        assert_eq!(CgroupPath::new("/a/../b"), None);
        assert_eq!(CgroupPath::root().child(OsStr::from_bytes(b"caf\xe9")).text(), "/caf\\xe9");
    }

    #[test]
    fn names_that_look_like_escapes_keep_their_own_text() {
        for (name, text) in [
            (&br"a\x2db.scope"[..], r"/a\x2db.scope"),
            (br"caf\xc3\xa9", r"/caf\xc3\xa9"),
            (b"caf\xe9", r"/caf\xe9"),
            (br"caf\xe9", r"/caf\x5cxe9"),
            (b"\x1b[2J", r"/\u{1b}[2J"),
            (br"\u{1b}[2J", r"/\x5cu{1b}[2J"),
        ] {
            let cgroup = CgroupPath::root().child(OsStr::from_bytes(name));
            assert_eq!(crate::text::printable(&cgroup.text()), text);
            assert_eq!(CgroupPath::from_text(text), Some(cgroup));
        }
    }

    #[test]
    fn containment_goes_by_whole_names() {
        let path = |text| CgroupPath::new(text).unwrap();
        assert!(path("/job_1").contains(&path("/job_1/step")));
        assert!(!path("/job_1").contains(&path("/job_12")));
        assert!(path("/a/b") < path("/a-b"));
    }
}
