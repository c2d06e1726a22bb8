//! Collects warnings until a caller takes them. A failure of one item among many becomes a warning, and work goes on.

use std::collections::HashSet;
use std::fmt::Display;
use std::sync::{MutexGuard, PoisonError};

use super::Host;
use crate::error::{ErrorKind, Result};
use crate::note::{Code, Note};

/// The most warnings that are remembered, so that a long run does not grow.
const MAX_WARNINGS: usize = 200;

#[derive(Debug, Default)]
pub(super) struct Warnings {
    /// The lasting states that have been told of.
    given: HashSet<Note>,
    pending: Vec<Note>,
}

impl Host {
    /// Takes the warnings that have come up since the last call.
    ///
    /// One about a lasting state is given once. One about an event, such as CPU hotplug, is given each time.
    pub fn take_warnings(&self) -> Vec<Note> {
        std::mem::take(&mut self.warnings().pending)
    }

    pub(crate) fn warn(&self, code: Code, message: impl Display) {
        self.add_warning(Note::new(code, message));
    }

    pub(crate) fn add_warning(&self, warning: Note) {
        let mut warnings = self.warnings();
        if warnings.pending.len() >= MAX_WARNINGS || warnings.given.contains(&warning) {
            return;
        }
        if !warning.code.is_event() {
            if warnings.given.len() == MAX_WARNINGS {
                warnings.given.clear();
            }
            warnings.given.insert(warning.clone());
        }
        warnings.pending.push(warning);
    }

    /// Turns the failure to read one item among many into a warning.
    pub(crate) fn tolerate<T>(&self, result: Result<T>) -> Option<T> {
        if let Err(error) = &result {
            let code = if error.kind() == ErrorKind::Malformed { Code::Malformed } else { Code::Unreadable };
            self.warn(code, error.cause());
        }
        result.ok()
    }

    /// A figure that is unknown if its file is missing, and also, with a warning, if it cannot be read.
    pub(crate) fn known<T>(&self, result: Result<Option<T>>) -> Option<T> {
        self.tolerate(result).flatten()
    }

    fn warnings(&self) -> MutexGuard<'_, Warnings> {
        self.shared.warnings.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::testing;

    #[test]
    fn a_state_is_told_once_and_an_event_each_time() {
        let (_dir, host) = testing::host(&[]);
        for expected in [&["state", "event"][..], &["event"]] {
            host.warn(Code::NoPmu, "state");
            host.warn(Code::CpuHotplug, "event");
            assert_eq!(Vec::from_iter(host.take_warnings().iter().map(Note::message)), expected);
        }
    }

    #[test]
    fn warnings_that_nobody_takes_are_bounded() {
        let (_dir, host) = testing::host(&[]);
        (0..10_000).for_each(|number| host.warn(Code::Unreadable, number));
        assert_eq!(host.take_warnings().len(), MAX_WARNINGS);
    }
}
