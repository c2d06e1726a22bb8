//! One open group of counters, and the descriptors that it takes.

use std::io;
use std::os::fd::{FromRawFd, IntoRawFd, OwnedFd};
use std::time::Duration;

use perf_event::{Builder, Counter};
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::error::{Error, ErrorKind, Result};
use crate::event::MAX_EVENTS;
use crate::event::names::SOFTWARE;
use crate::event::plan::Attribute;
use crate::measure::TIMES;

/// Descriptors left for files, sockets and pipes.
const SPARE_DESCRIPTORS: u64 = 64;

/// The pauses between reads that meet a fork or an exit. The child may be preempted, so they double.
const FIRST_PAUSE: Duration = Duration::from_micros(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// The events, and a clock that may be added to them.
const MAX_MEMBERS: usize = MAX_EVENTS + 1;

/// Room for any group: the number of members, both times and the values.
pub(crate) type Buffer = [[u8; 8]; 1 + TIMES + MAX_MEMBERS];
pub(crate) type Words = [u64; TIMES + MAX_MEMBERS];

/// The leader's descriptor, then the members'.
#[derive(Debug)]
pub(crate) struct OpenGroup(Box<[OwnedFd]>);

/// The event that the kernel would not open.
#[derive(Debug)]
pub(crate) struct Refusal {
    pub event: String,
    pub is_member: bool,
    /// Whether the kernel counts it without a PMU.
    pub is_software: bool,
    pub error: io::Error,
}

impl OpenGroup {
    /// Opens and starts a group. `aim` says what each attribute is to observe.
    pub(crate) fn open<'a>(attributes: &[Attribute], aim: impl Fn(&mut Builder<'a>)) -> Result<Self, Refusal> {
        Self::open_with(attributes, aim, true)
    }

    pub(crate) fn open_disabled<'a>(attributes: &[Attribute], aim: impl Fn(&mut Builder<'a>)) -> Result<Self, Refusal> {
        Self::open_with(attributes, aim, false)
    }

    fn open_with<'a>(attributes: &[Attribute], aim: impl Fn(&mut Builder<'a>), start: bool) -> Result<Self, Refusal> {
        let mut counters: Vec<Counter> = Vec::with_capacity(attributes.len());
        let refusal = |at: usize, error| Refusal {
            event: attributes[at].name.clone(),
            is_member: at > 0,
            is_software: attributes[at].builder.attrs().type_ == SOFTWARE,
            error,
        };
        for (at, attribute) in attributes.iter().enumerate() {
            let mut builder: Builder<'a> = attribute.builder.clone();
            aim(&mut builder);
            let counter = build(builder, counters.first_mut());
            counters.push(counter.map_err(|error| refusal(at, error))?);
        }
        if start {
            counters[0].enable().map_err(|error| refusal(0, error))?;
        }
        Ok(Self(counters.into_iter().map(into_descriptor).collect()))
    }

    pub(crate) fn descriptors(&self) -> &[OwnedFd] {
        &self.0
    }

    /// Whether some child has inherited only a part of the group, which makes reads fail.
    pub(crate) fn has_partial_copy(&self) -> bool {
        let mut buffer: Buffer = [[0; 8]; _];
        rustix::io::read(&self.0[0], buffer.as_flattened_mut()) == Err(Errno::CHILD)
    }

    /// Reads both times and every value with one system call and no allocation.
    /// A short read fails too: the kernel takes a group apart when its CPU goes offline.
    pub(crate) fn read<'w>(&self, words: &'w mut Words) -> Option<&'w [u64]> {
        let mut buffer: Buffer = [[0; 8]; _];
        let length = TIMES + self.0.len();
        let bytes = buffer[..=length].as_flattened_mut();
        let mut result = rustix::io::read(&self.0[0], &mut *bytes);
        let mut pause = FIRST_PAUSE;
        // A child's copy of an inherited group is partial while it is being made or taken apart.
        while result == Err(Errno::CHILD) && pause < LONGEST_PAUSE {
            std::thread::sleep(pause);
            pause *= 2;
            result = rustix::io::read(&self.0[0], &mut *bytes);
        }
        if result != Ok(bytes.len()) {
            return None;
        }
        for (word, bytes) in words.iter_mut().zip(&buffer[1..=length]) {
            *word = u64::from_ne_bytes(*bytes);
        }
        Some(&words[..length])
    }
}

/// Apple's cores, and hosts that lend their PMU to guests, count only where the time in guests is left out.
pub(crate) fn build(mut builder: Builder<'_>, mut leader: Option<&mut Counter>) -> io::Result<Counter> {
    let mut attempt = |builder: &Builder<'_>| match &mut leader {
        Some(leader) => builder.build_with_group(&mut **leader),
        None => builder.build(),
    };
    attempt(&builder).or_else(|error| match error.raw_os_error() {
        Some(libc::EOPNOTSUPP | libc::EBUSY) => attempt(builder.exclude_guest(true)).map_err(|_| error),
        _ => Err(error),
    })
}

/// A `Counter` allocates at each group read and is many times the size of its descriptor.
#[allow(unsafe_code)]
pub(crate) fn into_descriptor(counter: Counter) -> OwnedFd {
    // SAFETY: `into_raw_fd` gives up the ownership of an open descriptor.
    unsafe { OwnedFd::from_raw_fd(counter.into_raw_fd()) }
}

/// Raises the soft limit so that `counters` descriptors fit. `sum` shows the user how that number comes about.
pub(crate) fn reserve_descriptors(counters: usize, sum: impl FnOnce() -> String) -> Result<()> {
    let needed = counters as u64 + SPARE_DESCRIPTORS;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    if let Some(maximum) = maximum.filter(|&maximum| maximum < needed) {
        let cause = format!(
            "counting needs {needed} descriptors ({}, and {SPARE_DESCRIPTORS} spare), but the hard limit is {maximum}",
            sum()
        );
        return Err(Error::new(ErrorKind::Limit, cause).with_fix(format!(
            "raise it with `ulimit -n {needed}` as root or LimitNOFILE= in a unit, count less, or use --backend bpf for cgroups"
        )));
    }
    // Twice the need leaves room for a server's clients and for a backend that is being replaced.
    if current.is_some_and(|current| current < 2 * needed) {
        let raised = maximum.map_or(2 * needed, |maximum| maximum.min(2 * needed));
        setrlimit(Resource::Nofile, Rlimit { current: Some(raised), maximum })
            .map_err(|errno| Error::system("raise the limit on descriptors", errno))?;
    }
    Ok(())
}
