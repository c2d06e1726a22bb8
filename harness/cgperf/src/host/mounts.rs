//! The cgroup mounts in the host's mount table.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use procfs::process::MountInfo;

use super::Host;
use crate::error::{Error, Result};

const MOUNTINFO: &str = "/proc/self/mountinfo";
const USUAL_MOUNT: &str = "/sys/fs/cgroup";

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Mount {
    /// Where it is mounted, under the host's root.
    pub point: PathBuf,
    /// The cgroup at the mount point, seen from the reader's cgroup namespace: `/../..` lies above it.
    pub top: PathBuf,
    /// The options of a v1 mount, among them its controllers. `None` on v2.
    pub v1_options: Option<Vec<String>>,
    device: Option<String>,
}

#[derive(Debug)]
pub(crate) struct MountTable {
    pub mounts: Vec<Mount>,
    /// Whether these are real mounts of the running kernel.
    pub live: bool,
}

impl Host {
    pub(crate) fn mount_table(&self) -> Result<&MountTable> {
        let load = || {
            let live = self.live_mounts();
            log::debug!("live cgroup mounts: {:?}", Vec::from_iter(live.iter().map(|mount| &mount.point)));
            if self.is_local() || !live.is_empty() {
                Ok(MountTable { mounts: live, live: true })
            } else {
                Ok(MountTable { mounts: self.unjournaled().copied_mounts()?, live: false })
            }
        };
        self.shared.mounts.get_or_init(load).as_ref().map_err(Error::clone)
    }

    /// This process's own cgroup mounts under the root, without those that a later mount hides.
    fn live_mounts(&self) -> Vec<Mount> {
        let table = std::fs::read(MOUNTINFO).unwrap_or_default();
        let visible = |mount: &Mount| {
            let device = std::fs::metadata(&mount.point).ok()?.dev();
            let device = format!("{}:{}", rustix::fs::major(device), rustix::fs::minor(device));
            let inside = mount.point.strip_prefix(&self.shared.canonical).ok()?;
            (mount.device == Some(device)).then(|| Mount { point: Path::new("/").join(inside), ..mount.clone() })
        };
        parse_table(&String::from_utf8_lossy(&table)).unwrap_or_default().iter().filter_map(visible).collect()
    }

    fn copied_mounts(&self) -> Result<Vec<Mount>> {
        for path in [MOUNTINFO, "/proc/1/mountinfo", "/proc/mounts", "/proc/self/mounts"] {
            if let Some(text) = self.read(path)? {
                let malformed = |line| Error::malformed(self.shown(path).display(), "a line of a mount table", line);
                return parse_table(&text).map_err(malformed);
            }
        }
        // A dump without a table may still hold the trees at their usual places.
        let usual = |folder: &str, marker: &str, v1_options| {
            let point = Path::new(USUAL_MOUNT).join(folder);
            self.exists(point.join(marker)).then(|| Mount { point, top: "/".into(), v1_options, device: None })
        };
        let v2 = ["", "unified"].map(|folder| usual(folder, "cgroup.controllers", None));
        let v1 = ["perf_event", "hugetlb"].map(|name| usual(name, "", Some(vec![name.to_owned()])));
        Ok(v2.into_iter().chain(v1).flatten().collect())
    }
}

impl Host {
    /// Gives a capture a mount table of the cgroup trees that it has files from. Other lines can hold passwords.
    pub(crate) fn keep_mount_table(&self) -> Result<()> {
        let mut table = String::new();
        for (number, mount) in
            (2..).zip(self.mount_table()?.mounts.iter().filter(|mount| self.has_kept_from(&mount.point)))
        {
            let (kind, options) = match &mount.v1_options {
                Some(options) => ("cgroup", options.join(",")),
                None => ("cgroup2", "rw".to_owned()),
            };
            // Paths in a capture are relative to the mounted tree, whatever cgroup namespace it was made in.
            let top = if mount.top.components().any(|part| part == Component::ParentDir) {
                Path::new("/")
            } else {
                &mount.top
            };
            let (top, point) = (escape(top), escape(&mount.point));
            table += &format!("{number} 1 0:{number} {top} {point} rw - {kind} {kind} {options}\n");
        }
        self.keep(MOUNTINFO, table);
        Ok(())
    }
}

/// The cgroup mounts in a `mountinfo` or `mounts` file, or the first line that is neither.
pub(crate) fn parse_table(text: &str) -> Result<Vec<Mount>, &str> {
    let mut mounts: Vec<Mount> = Vec::new();
    for line in text.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let fields: Vec<&str> = line.split(' ').collect();
        let (kind, point, top, mut options, device) = if fields.contains(&"-") {
            // Other file systems' lines are not ours to judge.
            if !line.contains(" - cgroup") {
                continue;
            }
            let info = MountInfo::from_line(line).map_err(|_| line)?;
            let point = info.mount_point.to_string_lossy().into_owned();
            (info.fs_type, point, info.root, info.super_options.into_keys().collect::<Vec<_>>(), Some(info.majmin))
        } else if let [_, point, kind, options, ..] = fields[..]
            && point.starts_with('/')
        {
            let names = options.split(',').filter_map(|option| option.split('=').next()).map(str::to_owned);
            (kind.to_owned(), point.to_owned(), "/".to_owned(), names.collect(), None)
        } else {
            return Err(line);
        };
        options.sort();
        let v1_options = match kind.as_str() {
            "cgroup" => Some(options),
            "cgroup2" => None,
            _ => continue,
        };
        let mount = Mount { point: unescape(&point), top: unescape(&top), v1_options, device };
        mounts.retain(|earlier| earlier.point != mount.point);
        mounts.push(mount);
    }
    Ok(mounts)
}

/// Undoes the kernel's octal escapes, such as `\040` for a space.
fn unescape(field: &str) -> PathBuf {
    let mut pieces = field.split('\\');
    let mut bytes = pieces.next().unwrap_or_default().as_bytes().to_vec();
    for piece in pieces {
        match piece.split_at_checked(3).and_then(|(code, rest)| Some((u8::from_str_radix(code, 8).ok()?, rest))) {
            Some((byte, rest)) => bytes.extend([byte].iter().chain(rest.as_bytes())),
            None => bytes.extend(b"\\".iter().chain(piece.as_bytes())),
        }
    }
    OsString::from_vec(bytes).into()
}

/// Writes a path as a field of a mount table.
pub(crate) fn escape(path: &Path) -> String {
    let escape = |&byte: &u8| match byte {
        b'!'..=b'~' if byte != b'\\' => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    path.as_os_str().as_encoded_bytes().iter().map(escape).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_are_undone_and_the_last_mount_at_a_place_wins() {
        let mounts = parse_table(
            "1 0 0:1 / /caf\u{fffd} rw - ext4 /dev/a rw\n\
             2 1 0:2 / /my\\040cgroups rw - cgroup2 none rw\n\
             3 2 0:2 /a\\134b /my\\040cgroups rw shared:1 - cgroup2 none rw",
        )
        .unwrap();
        assert_eq!(mounts.len(), 1);
        assert_eq!((mounts[0].point.to_str(), mounts[0].top.to_str()), (Some("/my cgroups"), Some("/a\\b")));
        assert_eq!(escape(&mounts[0].point), "/my\\040cgroups");
    }

    #[test]
    fn both_table_formats_give_v1_controllers() {
        for line in ["none /cg cgroup rw,perf_event 0 0", "4 1 0:3 / /cg rw - cgroup cgroup rw,perf_event"] {
            assert_eq!(parse_table(line).unwrap()[0].v1_options, Some(vec!["perf_event".into(), "rw".into()]));
        }
        assert_eq!(parse_table("not a table"), Err("not a table"));
    }
}
