//! Removes old reports. The hosts take turns: whichever finds the directory's notice stale touches it, and prunes.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use rustix::fs::{AtFlags, Timespec, Timestamps, UTIME_NOW};

use super::name::DirectoryName;
use super::retention::Notice;
use super::write::{Archive, OWNER, UNFINISHED, open_users_directory};
use super::{DAY, EXTENSION, changed, names_in, open_directory, open_top, users};
use crate::app::private::as_user;

const SHORTEST_PAUSE_S: f64 = 1.0;
const LONGEST_PAUSE_S: f64 = 3600.0;

impl Archive {
    /// Returns how soon to call it again. Without a known retention, nothing is removed.
    pub(in crate::app) fn prune_if_due(&mut self) -> Duration {
        if let Some(retention) = self.unsaved_retention {
            let _ = self.set_retention(retention);
        }
        let period_s = self.try_pruning().inspect_err(|error| log::debug!("cannot prune: {error}"));
        Duration::from_secs_f64(period_s.unwrap_or(LONGEST_PAUSE_S).clamp(SHORTEST_PAUSE_S, LONGEST_PAUSE_S))
    }

    /// Returns the seconds between two prunings.
    fn try_pruning(&mut self) -> io::Result<f64> {
        let top = open_top(&self.path)?;
        let notice = self.read_notice(&top);
        // On a full disk the notice cannot take a new retention, and pruning is needed the most.
        let retention = self.unsaved_retention.or(notice.as_ref().map(|notice| notice.retention));
        let keep_s = retention.ok_or_else(|| io::Error::other("the directory states no retention"))?.seconds();
        let period_s = (keep_s / 10.0).min(DAY.as_secs_f64());
        // The clock that stamped the reports tells their age, and this host's may be wrong.
        let now = touch(&top)?;
        let must_prune = std::mem::take(&mut self.must_prune) || self.unsaved_retention.is_some();
        if let Some(Notice { file, .. }) = &notice {
            if !must_prune && (now - changed(file)?).abs() < period_s {
                log::debug!("not due");
                return Ok(period_s);
            }
            // If we may not, another host prunes again.
            let _ = touch(file);
        }
        for user in users(&top)? {
            let pruned = as_user(user, || prune_directory(&open_users_directory(&top, user)?, now - keep_s));
            pruned.unwrap_or_else(|error| log::debug!("cannot prune the reports of user {user}: {error}"));
        }
        log::debug!("pruned what is over {keep_s} s old");
        Ok(period_s)
    }
}

/// Has the file system stamp a file with its present time, which on NFS is the server's, and returns that time.
fn touch(file: impl AsFd) -> io::Result<f64> {
    let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
    rustix::fs::futimens(&file, &Timestamps { last_access: now, last_modification: now })?;
    Ok(changed(file)?)
}

/// Only files with our names go, and then the directories that this leaves empty.
fn prune_directory(own: &OwnedFd, oldest_kept: f64) -> io::Result<()> {
    for name in names_in(own)?.iter().filter(|name| DirectoryName::parse(name).is_some()) {
        let Ok(directory) = open_directory(own, name) else { continue };
        for file in names_in(&directory)?
            .iter()
            .filter(|file| [EXTENSION, UNFINISHED, OWNER].iter().any(|end| file.ends_with(end)))
        {
            let saved =
                rustix::fs::statat(&directory, file, AtFlags::SYMLINK_NOFOLLOW).map(|file| file.st_mtime as f64);
            if saved.is_ok_and(|saved| saved + 1.0 < oldest_kept) {
                let _ = rustix::fs::unlinkat(&directory, file, AtFlags::empty());
            }
        }
        // A host that was about to save a report there tries again.
        let _ = rustix::fs::unlinkat(own, name, AtFlags::REMOVEDIR);
    }
    Ok(())
}
