//! The program's reports of cgroups that were made and removed. Unlike inotify's, they carry ids and times.

use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use aya::maps::{MapData, RingBuf};

use super::log::Log;
use crate::host::notify::{Notice, Notifier};

/// The size of the ring that holds the reports until they are read. Its memory is resident from the start.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) enum RingSize {
    /// For some 9,000 new cgroups at once, with a runtime's long names.
    #[default]
    Large,
    /// For some 2,000, which no runtime makes between two reads.
    #[cfg_attr(not(feature = "serve"), expect(dead_code))]
    Small,
}

impl RingSize {
    pub(super) fn bytes(self) -> u32 {
        match self {
            Self::Large => 1 << 20,
            Self::Small => 256 << 10,
        }
    }
}

pub(crate) struct TreeEvents {
    pub(super) ring: RingBuf<MapData>,
    pub(super) log: Log,
}

impl Notifier for TreeEvents {
    fn take(&mut self) -> Vec<Notice> {
        let mut notices = Vec::new();
        while let Some(event) = self.ring.next() {
            notices.push(parse(&event).unwrap_or(Notice::Lost));
        }
        if self.log.take_tree_events_lost() {
            notices.push(Notice::Lost);
        }
        notices
    }

    fn fd(&self) -> BorrowedFd<'_> {
        self.ring.as_fd()
    }
}

/// Reads a `struct tree_event`.
fn parse(event: &[u8]) -> Option<Notice> {
    let (id, rest) = event.split_first_chunk()?;
    let (time_ns, rest) = rest.split_first_chunk()?;
    let (parent, name) = rest.split_first_chunk()?;
    let (id, at) = (u64::from_ne_bytes(*id), Duration::from_nanos(u64::from_ne_bytes(*time_ns)));
    Some(match u64::from_ne_bytes(*parent) {
        0 => Notice::Removed { id, at },
        parent => Notice::Created { id, parent, name: OsStr::from_bytes(name).to_owned(), at },
    })
}
