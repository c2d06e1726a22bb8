//! Ctrl-C: ends the running shells early, so that what has been found so far can still be told.

use std::io::{self, PipeReader};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

struct Interrupt {
    has_come: Arc<AtomicBool>,
    signal: Arc<AtomicUsize>,
    /// Becomes readable when it comes, and is never read.
    wake: PipeReader,
}

static INTERRUPT: OnceLock<Interrupt> = OnceLock::new();

/// From now on, the first SIGINT or SIGTERM ends the run, and the second ends the process.
pub(crate) fn catch() -> io::Result<()> {
    let (wake, writer) = io::pipe()?;
    let has_come = Arc::new(AtomicBool::new(false));
    let caught = Arc::new(AtomicUsize::new(0));
    for signal in [SIGINT, SIGTERM] {
        flag::register_conditional_default(signal, has_come.clone())?;
        flag::register_usize(signal, caught.clone(), signal as usize)?;
        flag::register(signal, has_come.clone())?;
        signal_hook::low_level::pipe::register(signal, writer.try_clone()?)?;
    }
    let _ = INTERRUPT.set(Interrupt { has_come, signal: caught, wake });
    Ok(())
}

pub(crate) fn has_come() -> bool {
    INTERRUPT.get().is_some_and(|interrupt| interrupt.has_come.load(Ordering::SeqCst))
}

/// Ends the process by the signal that was caught, so that a calling shell stops too.
pub(crate) fn end_process_if_caught() {
    if let Some(interrupt) = INTERRUPT.get().filter(|_| has_come()) {
        let _ = signal_hook::low_level::emulate_default_handler(interrupt.signal.load(Ordering::SeqCst) as i32);
    }
}

/// What to poll, to be woken by it.
pub(crate) fn waker() -> Option<&'static PipeReader> {
    INTERRUPT.get().map(|interrupt| &interrupt.wake)
}
