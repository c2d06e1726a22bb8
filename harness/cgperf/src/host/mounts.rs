//! The cgroup mounts in the host's mount table.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use procfs::process::MountInfo;

use super::Host;
use crate::error::{Error, Result, listing};
use crate::note::Code;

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
        parse_table(&String::from_utf8_lossy(&table)).mounts.iter().filter_map(visible).collect()
    }

    fn copied_mounts(&self) -> Result<Vec<Mount>> {
        for path in [MOUNTINFO, "/proc/1/mountinfo", "/proc/mounts", "/proc/self/mounts"] {
            if let Some(text) = self.read(path)? {
                let Table { mounts, odd_lines } = parse_table(&text);
                if odd_lines.is_empty() {
                    return Ok(mounts);
                }
                let shown = self.shown(path);
                if odd_lines.len() == text.lines().filter(|line| !line.trim().is_empty()).count() {
                    return Err(Error::malformed(shown.display(), "a line of a mount table", &text));
                }
                // The lines themselves can hold passwords.
                let message = format!("{}: skipped what is no mount, in line {}", shown.display(), listing(odd_lines));
                self.warn(Code::Malformed, message);
                return Ok(mounts);
            }
        }
        // A dump without a table may still hold the trees at their usual places.
        let usual = |directory: &str, marker: &str, v1_options| {
            let point = Path::new(USUAL_MOUNT).join(directory);
            self.exists(point.join(marker)).then(|| Mount { point, top: "/".into(), v1_options, device: None })
        };
        let v2 = ["", "unified"].map(|directory| usual(directory, "cgroup.controllers", None));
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

/// What a `mountinfo` or `mounts` file says of cgroups.
#[derive(Debug, Default)]
pub(crate) struct Table {
    pub mounts: Vec<Mount>,
    /// The numbers of the lines that are in neither format. Any file system can put odd text in its source and options.
    odd_lines: Vec<usize>,
}

pub(crate) fn parse_table(text: &str) -> Table {
    let mut table = Table::default();
    for (number, line) in (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty()) {
        match parse_line(line) {
            Line::Cgroup(mount) => {
                table.mounts.retain(|earlier| earlier.point != mount.point);
                table.mounts.push(mount);
            }
            Line::OtherFileSystem => {}
            Line::Odd => table.odd_lines.push(number),
        }
    }
    table
}

enum Line {
    Cgroup(Mount),
    OtherFileSystem,
    Odd,
}

fn parse_line(line: &str) -> Line {
    let is_number = |field: &str| field.parse::<u64>().is_ok();
    let is_path = |field: &str| field.starts_with('/');
    let fields: Vec<&str> = line.split(' ').collect();
    let (kind, point, top, mut options, device) = match fields[..] {
        [id, parent, ..] if is_number(id) && is_number(parent) => {
            // Other file systems' lines are not ours to judge.
            if line.split_once(" - ").is_some_and(|(_, kind)| !kind.starts_with("cgroup")) {
                return Line::OtherFileSystem;
            }
            let Ok(info) = MountInfo::from_line(line) else { return Line::Odd };
            let point = info.mount_point.to_string_lossy().into_owned();
            (info.fs_type, point, info.root, info.super_options.into_keys().collect::<Vec<_>>(), Some(info.majmin))
        }
        // A mount's source, which comes first, may be empty.
        [_, point, kind, options, ..] | [point, kind, options, _, _] if is_path(point) => {
            let names = options.split(',').filter_map(|option| option.split('=').next()).map(str::to_owned);
            (kind.to_owned(), point.to_owned(), "/".to_owned(), names.collect(), None)
        }
        _ => return Line::Odd,
    };
    options.sort();
    let v1_options = match kind.as_str() {
        "cgroup" => Some(options),
        "cgroup2" => None,
        _ => return Line::OtherFileSystem,
    };
    Line::Cgroup(Mount { point: unescape(&point), top: unescape(&top), v1_options, device })
}

/// Undoes the kernel's octal escapes, such as `\040` for a space.
pub(crate) fn unescape(field: &str) -> PathBuf {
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
        .mounts;
        assert_eq!(mounts.len(), 1);
        assert_eq!((mounts[0].point.to_str(), mounts[0].top.to_str()), (Some("/my cgroups"), Some("/a\\b")));
        assert_eq!(escape(&mounts[0].point), "/my\\040cgroups");
    }

    #[test]
    fn both_table_formats_give_v1_controllers() {
        for line in ["none /cg cgroup rw,perf_event 0 0", "4 1 0:3 / /cg rw - cgroup cgroup rw,perf_event"] {
            assert_eq!(parse_table(line).mounts[0].v1_options, Some(vec!["perf_event".into(), "rw".into()]));
        }
    }

    #[test]
    fn an_odd_line_hides_no_cgroup_mount() {
        let odd = ["half a line", "7 1 0:9 / /old rw - cgroup2", "7 1 0:9 / /x rw shared:x - cgroup a rw", "7 1", "\0"];
        let usual = [" /mnt tmpfs rw 0 0", "- /mnt tmpfs rw 0 0", "7 1 0:9 / /mnt rw - 9p  rw,path=C:\\a - cgroup"];
        for cgroups in ["4 1 0:3 / /cg rw - cgroup2  rw", " /cg cgroup2 rw 0 0", "- /cg cgroup2 rw 0 0"] {
            for line in odd.iter().chain(&usual) {
                let table = parse_table(&format!("{line}\n{cgroups}\n{line}"));
                assert_eq!(Vec::from_iter(table.mounts.iter().map(|mount| &mount.point)), ["/cg"], "{line}");
                assert_eq!(table.odd_lines, if odd.contains(line) { vec![1, 3] } else { vec![] }, "{line}");
            }
        }
    }
}
