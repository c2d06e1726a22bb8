//! Finds and reads saved reports. Their owners can write anything in their place, so nothing there is trusted.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::name::{DirectoryName, Wanted};
use super::{EXTENSION, NOTICE, changed, names_in, open_directory, open_top, users};
use crate::error::{Error, ErrorKind, Result, Topic};
use crate::host::Host;
use crate::note::{Code, Note};
use crate::report::saved::{self, MAX_BYTES, Saved};
use crate::report::{Report, merge, runs};

/// A report that the recorder saves takes a few KiB.
const MAX_SAVED_BYTES: u64 = 1 << 20;
/// A file server's clock may be behind a host's by less than this.
const CLOCK_SLACK_S: f64 = 24.0 * 60.0 * 60.0;

/// A file that the user has named. Lines that are cut off become a warning on `host`.
pub(in crate::app) fn read_file(host: &Host, path: &Path) -> Result<Vec<Report>> {
    let fix = if path.is_dir() {
        "for the directory of `cgperf record`, use `cgperf report --from DIR`; for a capture, `cgperf --root DIR explain --all`"
    } else if path.to_str().is_some_and(|text| text.parse::<Wanted>().is_ok()) {
        "name the directory of `cgperf record` too: `cgperf report --from DIR TARGET`"
    } else {
        "give a file that `cgperf run -o FILE` wrote; to compare commands, put --run before each"
    };
    let unreadable = |error| Error::file("read", path, error).about(Topic::Reports).with_fix(fix);
    let Saved { reports, damage } = parse(File::open(path).map_err(unreadable)?, path, MAX_BYTES, unreadable)?;
    damage.iter().for_each(|error| host.warn(Code::Malformed, error.cause()));
    Ok(reports)
}

fn parse(file: File, path: &Path, limit: u64, unreadable: impl Fn(io::Error) -> Error) -> Result<Saved> {
    let mut bytes = Vec::with_capacity(file.metadata().map_or(0, |metadata| metadata.len().min(limit) as usize + 1));
    let decoder = DecodeReaderBytesBuilder::new().utf8_passthru(true).build(file);
    if decoder.take(limit + 1).read_to_end(&mut bytes).map_err(unreadable)? as u64 > limit {
        let cause = format!("{} is over the limit of {} MiB", path.display(), limit >> 20);
        return Err(Error::new(ErrorKind::Limit, cause)
            .about(Topic::Reports)
            .with_fix("check that it is the right file, or keep fewer reports in one"));
    }
    saved::parse(&path.display().to_string(), &bytes)
}

/// Which runs to read.
#[derive(Debug, Default)]
pub(in crate::app) struct Filter {
    pub target: Option<Wanted>,
    pub uid: Option<u32>,
    /// In seconds of Unix time. A run counts if any of it lies between them.
    pub since: Option<f64>,
    pub until: Option<f64>,
}

impl Filter {
    pub(in crate::app) fn is_in_time(&self, run: &Report) -> bool {
        self.since.is_none_or(|since| run.ended() >= since) && self.until.is_none_or(|until| run.started <= Some(until))
    }
}

/// Gives `each` every run that the caller may read, merged. What is damaged becomes a warning on `host`.
/// Returns whether there are other users' reports, which the caller may not read.
pub(in crate::app) fn each_run(host: &Host, dir: &Path, filter: &Filter, mut each: impl FnMut(Report)) -> Result<bool> {
    let unreadable = |errno| {
        Error::file("read", dir, errno).about(Topic::Reports).with_fix("give the directory that `cgperf record` writes")
    };
    let top = open_top(dir).map_err(unreadable)?;
    let (users, mut has_others) = (users(&top).map_err(unreadable)?, false);
    if users.is_empty() && !dir.join(NOTICE).exists() {
        return Err(Error::not_found(format!("no recorder has written to {}", dir.display()))
            .about(Topic::Reports)
            .with_fix(format!("give the directory that `cgperf record` writes, which holds {NOTICE}")));
    }
    for user in users.into_iter().filter(|&user| filter.uid.is_none_or(|uid| uid == user)) {
        let path = dir.join(user.to_string());
        let (own, names) = match open_directory(&top, &user.to_string()).and_then(|own| Ok((names_in(&own)?, own))) {
            Ok((names, own)) => (own, names),
            Err(Errno::ACCESS) => {
                has_others = true;
                continue;
            }
            Err(errno) => {
                host.warn(Code::Unreadable, Error::file("read", &path, errno).cause());
                continue;
            }
        };
        for directories in directories_by_workload(&names, filter.target.as_ref()) {
            let (mut parts, mut damage) = (Vec::new(), Vec::new());
            for name in directories {
                read_directory(&own, name, &path, filter, &mut parts, &mut damage);
            }
            damage.iter().for_each(|error| host.warn(Code::Malformed, error.cause()));
            for mut run in runs::split(parts).into_iter().map(merge::merge).filter(|run| filter.is_in_time(run)) {
                if let Some(error) = damage.first() {
                    let why = format!("a report that may be part of it was left out: {}", error.cause());
                    run.mark_incomplete(&Note::new(Code::PartUnreadable, why));
                }
                each(run);
            }
        }
    }
    Ok(has_others)
}

/// A workload has two directories if one of its hosts never learnt its alias.
fn directories_by_workload<'a>(names: &'a [String], target: Option<&Wanted>) -> Vec<Vec<&'a str>> {
    let directories: Vec<(&str, DirectoryName)> =
        names.iter().filter_map(|name| Some((name.as_str(), DirectoryName::parse(name)?))).collect();
    let wanted = directories.iter().filter(|(_, directory)| target.is_none_or(|target| target.matches(directory)));
    let mut workloads: BTreeMap<_, Vec<&str>> =
        wanted.map(|(_, directory)| ((directory.sort, &directory.id), Vec::new())).collect();
    for (name, directory) in &directories {
        workloads.get_mut(&(directory.sort, &directory.id)).into_iter().for_each(|names| names.push(name));
    }
    workloads.into_values().collect()
}

fn read_directory(
    own: &OwnedFd,
    name: &str,
    above: &Path,
    filter: &Filter,
    parts: &mut Vec<Report>,
    damage: &mut Vec<Error>,
) {
    let path = above.join(name);
    let (directory, files) =
        match open_directory(own, name).and_then(|directory| Ok((names_in(&directory)?, directory))) {
            Ok((files, directory)) => (directory, files),
            // It has just been pruned.
            Err(Errno::NOENT) => return,
            Err(errno) => return damage.push(Error::file("read", &path, errno)),
        };
    if filter.since.is_some_and(|since| changed(&directory).is_ok_and(|changed| changed + CLOCK_SLACK_S < since)) {
        return;
    }
    for file in files.iter().filter(|file| file.ends_with(EXTENSION)) {
        let path = path.join(file);
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let unreadable = |error| Error::file("read", &path, error);
        let opened =
            rustix::fs::openat(&directory, file, flags, Mode::empty()).map_err(|errno| unreadable(errno.into()));
        match opened.and_then(|fd| parse(fd.into(), &path, MAX_SAVED_BYTES, unreadable)) {
            Ok(saved) => {
                parts.extend(saved.reports);
                damage.extend(saved.damage);
            }
            Err(error) => damage.push(error),
        }
    }
}
