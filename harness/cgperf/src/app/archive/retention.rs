//! How long a directory keeps its reports. Its notice states that, in a sentence that both people and recorders read.

use std::fmt;
use std::fs::{File, Metadata};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use nix::unistd::geteuid;
use rustix::fs::{AtFlags, Mode, OFlags};

use super::write::{Archive, CREATE_NEW, UNFINISHED};
use super::{DAY, NOTICE, open_top, users};
use crate::error::Error;
use crate::report::SCHEMA;

/// The words on either side of the number of days.
const BEFORE_DAYS: &str = "A report is removed ";
const AFTER_DAYS: &str = " days after it was saved";
const MAX_NOTICE_BYTES: u64 = 64 << 10;
const NOTICE_MODE: u32 = 0o644;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(in crate::app) struct Retention {
    days: f64,
}

impl Retention {
    /// That of a new directory.
    const DEFAULT: Self = Self { days: 90.0 };

    /// Rounds up to the five decimals that the notice has.
    pub(in crate::app) fn of(time: Duration) -> Self {
        Self { days: (time.as_millis() * 100_000).div_ceil(DAY.as_millis()) as f64 / 1e5 }
    }

    pub(super) fn seconds(self) -> f64 {
        self.days * DAY.as_secs_f64()
    }

    fn notice(self) -> String {
        format!(
            "`cgperf record` saves reports here, as JSON of schema {SCHEMA}. Read yours with `cgperf report --from THIS_DIRECTORY`.\n\
             {BEFORE_DAYS}{}{AFTER_DAYS}.\n",
            self.days
        )
    }

    fn from_notice(text: &str) -> Option<Self> {
        let (days, _) = text.split_once(BEFORE_DAYS)?.1.split_once(AFTER_DAYS)?;
        days.parse().ok().filter(|days: &f64| days.is_finite() && *days > 0.0).map(|days| Self { days })
    }
}

impl fmt::Display for Retention {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} day{}", self.days, if self.days == 1.0 { "" } else { "s" })
    }
}

pub(super) struct Notice {
    pub file: File,
    pub retention: Retention,
}

impl Archive {
    /// `None` unless it states a retention, and comes from someone who may set one. Anyone can put a file in a shared directory.
    pub(super) fn read_notice(&self, top: &OwnedFd) -> Option<Notice> {
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::openat(top, NOTICE, flags, Mode::empty()).ok()?);
        let author = file.metadata().ok().filter(Metadata::is_file)?.uid();
        let trusted = [0, geteuid().as_raw(), rustix::fs::fstat(top).ok()?.st_uid];
        if !trusted.contains(&author) && self.owner_of_our_files(top) != Some(author) {
            return None;
        }
        let mut bytes = Vec::new();
        (&file).take(MAX_NOTICE_BYTES).read_to_end(&mut bytes).ok()?;
        Some(Notice { retention: Retention::from_notice(&encoding_rs::UTF_8.decode(&bytes).0)?, file })
    }

    /// Where NFS squashes root, what a recorder writes belongs to another user.
    fn owner_of_our_files(&self, top: &OwnedFd) -> Option<u32> {
        let name = format!(".{}{UNFINISHED}", self.writer);
        let probe = rustix::fs::openat(top, &name, CREATE_NEW, Mode::RUSR).ok()?;
        let owner = rustix::fs::fstat(probe).ok().map(|status| status.st_uid);
        let _ = rustix::fs::unlinkat(top, &name, AtFlags::empty());
        owner
    }

    /// What the directory states now.
    pub(in crate::app) fn retention(&self) -> Option<Retention> {
        Some(self.read_notice(&open_top(&self.path).ok()?)?.retention)
    }

    /// Changes the retention for every recorder of the directory. After a failure, each pruning tries again.
    pub(in crate::app) fn set_retention(&mut self, retention: Retention) -> Result<(), Error> {
        self.unsaved_retention = Some(retention);
        if self.retention() != Some(retention) {
            let write = || self.replace(open_top(&self.path)?, NOTICE, &retention.notice(), NOTICE_MODE);
            write().map_err(|error| Error::file("write", &self.path.join(NOTICE), error))?;
            self.must_prune = true;
        }
        self.unsaved_retention = None;
        Ok(())
    }

    /// Gives a new directory the default. One that holds reports may have lost a longer retention with its notice.
    pub(in crate::app) fn set_default_retention(&self) -> Result<(), Error> {
        let create = || {
            let top = open_top(&self.path)?;
            if !users(&top)?.is_empty() {
                return Ok(());
            }
            // Another node may be starting with --keep at this moment.
            let mut file = match rustix::fs::openat(&top, NOTICE, CREATE_NEW, NOTICE_MODE.into()) {
                Err(rustix::io::Errno::EXIST) => return Ok(()),
                created => File::from(created?),
            };
            rustix::fs::fchmod(&file, NOTICE_MODE.into())?;
            let written = file.write_all(Retention::DEFAULT.notice().as_bytes());
            written.inspect_err(|_| _ = rustix::fs::unlinkat(&top, NOTICE, AtFlags::empty()))
        };
        create().map_err(|error: io::Error| Error::file("write", &self.path.join(NOTICE), error))
    }
}
