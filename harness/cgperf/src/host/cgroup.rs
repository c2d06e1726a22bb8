//! The name of a cgroup.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::fmt::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

/// A cgroup's path within its hierarchy, with a leading slash. A parent sorts just before its descendants.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CgroupPath(PathBuf);

impl CgroupPath {
    pub(crate) fn root() -> Self {
        Self("/".into())
    }

    /// Tidies slashes and dots. `None` if the path holds `..` or a NUL, which no cgroup's does.
    pub(crate) fn new(path: impl AsRef<Path>) -> Option<Self> {
        let mut tidy = PathBuf::from("/");
        for part in path.as_ref().components() {
            match part {
                Component::ParentDir => return None,
                Component::Normal(name) if name.as_bytes().contains(&0) => return None,
                Component::Normal(name) => tidy.push(name),
                _ => {}
            }
        }
        Some(Self(tidy))
    }

    /// The path itself.
    pub fn as_path(&self) -> &Path {
        &self.0
    }

    /// The path as text. Bytes that are not UTF-8 read `\xNN`, so that two cgroups keep two names.
    pub(crate) fn text(&self) -> Cow<'_, str> {
        if let Some(text) = self.0.to_str() {
            return text.into();
        }
        let mut text = String::new();
        for chunk in self.0.as_os_str().as_bytes().utf8_chunks() {
            text.push_str(chunk.valid());
            for byte in chunk.invalid() {
                let _ = write!(text, "\\x{byte:02x}");
            }
        }
        text.into()
    }

    pub(crate) fn is_root(&self) -> bool {
        self.0.parent().is_none()
    }

    pub(crate) fn child(&self, name: impl AsRef<OsStr>) -> Self {
        Self(self.0.join(name.as_ref()))
    }

    pub(crate) fn parent(&self) -> Option<Self> {
        self.0.parent().map(|parent| Self(parent.to_owned()))
    }

    /// Whether `other` is this cgroup or lies below it.
    pub(crate) fn contains(&self, other: &Self) -> bool {
        other.0.starts_with(&self.0)
    }

    pub(crate) fn depth(&self) -> usize {
        self.0.components().count() - 1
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
    fn containment_goes_by_whole_names() {
        let path = |text| CgroupPath::new(text).unwrap();
        assert!(path("/job_1").contains(&path("/job_1/step")));
        assert!(!path("/job_1").contains(&path("/job_12")));
        assert!(path("/a/b") < path("/a-b"));
    }
}
