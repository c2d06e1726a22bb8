//! Notices at once when a workload moves into a cgroup that another left behind, as a requeued job does.
//!
//! The counters show that only at the end of an interval, by when a short job's name has gone with its processes.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;

use rustix::event::epoll;

use super::Engine;
use super::entries::Handle;
use crate::host::hierarchy::keyed;
use crate::monitor::roster::Listing;
use crate::report::account::Origin;

#[derive(Default)]
pub(super) struct EmptyCgroups {
    poll: Option<OwnedFd>,
    /// The `cgroup.events` of each, which only cgroup v2 has.
    events: BTreeMap<Handle, File>,
}

impl EmptyCgroups {
    /// Readable when any of them has changed.
    pub(super) fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.poll.as_ref().map(AsFd::as_fd)
    }

    fn watch(&mut self, handle: Handle, events: File) -> Option<()> {
        if self.poll.is_none() {
            self.poll = epoll::create(epoll::CreateFlags::CLOEXEC).ok();
        }
        epoll::add(self.poll.as_ref()?, &events, epoll::EventData::new_u64(0), epoll::EventFlags::PRI).ok()?;
        self.events.insert(handle, events);
        Some(())
    }
}

/// `None` once the cgroup is gone. The read also ends the notice of a change.
fn is_populated(events: &File) -> Option<bool> {
    let mut text = [0; 64];
    let length = events.read_at(&mut text, 0).ok()?;
    Some(keyed(&String::from_utf8_lossy(&text[..length]), "populated")? == 1)
}

impl Engine {
    /// Begins to watch the cgroups that have been found empty since the last call.
    pub(super) fn watch_empty_cgroups(&mut self) {
        let Some(tree) = self.host.unified_hierarchy().filter(|_| self.follows_whole_lives()) else { return };
        for slot in self.entries.awaiting_activity() {
            let handle = self.entries.handle(slot);
            if !self.empty_cgroups.events.contains_key(&handle)
                && let Some(Ok(directory)) = self.entries[slot].subject.cgroup.as_ref().map(|cgroup| tree.dir(cgroup))
                && let Ok(events) = File::open(self.host.absolute(&directory.join("cgroup.events")))
            {
                self.empty_cgroups.watch(handle, events);
            }
        }
    }

    pub(super) fn take_in_requeues(&mut self) {
        let Some(poll) = &self.empty_cgroups.poll else { return };
        let no_wait = rustix::event::Timespec::default();
        if epoll::wait(poll, &mut [std::mem::MaybeUninit::uninit()], Some(&no_wait))
            .is_ok_and(|(ready, _)| ready.is_empty())
        {
            return;
        }
        let (mut events, now) = (std::mem::take(&mut self.empty_cgroups.events), self.clock.now());
        events.retain(|&handle, events| {
            let slot = self.entries.resolve(handle).filter(|&slot| self.entries[slot].listing == Listing::OnceActive);
            let Some((slot, is_populated)) = slot.zip(is_populated(events)) else { return false };
            if is_populated {
                self.entries.show(slot, None);
                (self.entries[slot].since, self.entries[slot].origin) = (now, Origin::Reused);
                self.queue_for_name(slot, now);
            }
            !is_populated
        });
        self.empty_cgroups.events = events;
    }
}
