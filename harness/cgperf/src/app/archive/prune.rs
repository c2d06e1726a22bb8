//! Removes old reports. The hosts take turns: whichever finds the folder's notice stale rewrites it, and prunes.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::fs::AtFlags;

use super::name::FolderName;
use super::write::{Archive, OWNER, UNFINISHED, open_users_folder};
use super::{EXTENSION, NOTICE, names_in, open_folder, open_top, unix_time_s, users};
use crate::app::private::as_user;
use crate::error::{Error, Result};
use crate::report::SCHEMA;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

impl Archive {
    /// How often the folder is pruned.
    pub(in crate::app) fn pruning_period(&self) -> Duration {
        (self.keep / 10).min(DAY)
    }

    pub(in crate::app) fn prune_if_due(&self) -> Result<()> {
        let prune = || {
            let (top, now) = (open_top(&self.path)?, unix_time_s());
            let age =
                rustix::fs::statat(&top, NOTICE, AtFlags::SYMLINK_NOFOLLOW).map(|notice| now - notice.st_mtime as f64);
            if age.is_ok_and(|age| age.abs() < self.pruning_period().as_secs_f64()) {
                return Ok(());
            }
            // On a full disk the notice cannot be written, and pruning is needed the most.
            let noticed = self.replace(&top, NOTICE, &self.notice(), 0o644);
            for user in users(&top)? {
                let pruned =
                    as_user(user, || prune_folder(&open_users_folder(&top, user)?, now - self.keep.as_secs_f64()));
                pruned.unwrap_or_else(|error| log::debug!("cannot prune the reports of user {user}: {error}"));
            }
            noticed
        };
        prune().map_err(|error| Error::file("prune", &self.path, error))
    }

    fn notice(&self) -> String {
        let days = self.keep.as_secs_f64() / DAY.as_secs_f64();
        format!(
            "`cgperf record` saves reports here, as JSON of schema {SCHEMA}. Read yours with `cgperf report --from THIS_FOLDER`.\n\
             A report is removed {} days after it was saved.\n",
            (days * 1e5).round() / 1e5
        )
    }
}

/// Only files with our names go, and then the folders that this leaves empty.
fn prune_folder(own: &OwnedFd, oldest_kept: f64) -> io::Result<()> {
    for name in names_in(own)?.iter().filter(|name| FolderName::parse(name).is_some()) {
        let Ok(folder) = open_folder(own, name) else { continue };
        for file in names_in(&folder)?
            .iter()
            .filter(|file| [EXTENSION, UNFINISHED, OWNER].iter().any(|end| file.ends_with(end)))
        {
            let saved = rustix::fs::statat(&folder, file, AtFlags::SYMLINK_NOFOLLOW).map(|file| file.st_mtime as f64);
            if saved.is_ok_and(|saved| saved + 1.0 < oldest_kept) {
                let _ = rustix::fs::unlinkat(&folder, file, AtFlags::empty());
            }
        }
        // A host that was about to save a report there tries again.
        let _ = rustix::fs::unlinkat(own, name, AtFlags::REMOVEDIR);
    }
    Ok(())
}
