//! What the kernel writes into a ring, in the terms that a profile needs.

use perf_event::data::parse::Parser;
use perf_event::data::{self, SampleRegsAbi};

use super::events::Ring;
use super::registers;
use crate::symbols::{Identity, Kind};

/// Bits of a record's `misc`.
const MODE: u16 = 7;
const KERNEL_MODE: u16 = 1;
const IS_EXEC: u16 = 1 << 13;
/// From here on, the entries of a call chain are markers.
const FIRST_MARKER: u64 = -4095_i64 as u64;

#[derive(Clone)]
pub(super) struct Record {
    /// In nanoseconds of the monotonic clock.
    pub time: u64,
    pub pid: u32,
    pub tid: u32,
    pub what: What,
}

#[derive(Clone)]
pub(super) enum What {
    Sample(Box<Sample>),
    Mapped {
        start: u64,
        end: u64,
        offset: u64,
        identity: Identity,
    },
    Named {
        name: String,
        is_exec: bool,
    },
    Forked {
        parent: u32,
    },
    Exited,
    /// The ring was full, or a record could not be parsed.
    Lost(u64),
}

#[derive(Clone)]
pub(super) struct Sample {
    /// The ring that it came through, and the event that wrote it there.
    pub source: (u32, u64),
    pub is_instructions: bool,
    /// How many events it stands for.
    pub period: u64,
    pub address: u64,
    pub is_in_kernel: bool,
    /// The innermost first.
    pub kernel_callers: Vec<u64>,
    /// The program counter and registers in user mode, and the stack from their stack pointer on.
    pub registers: Option<(u64, registers::Registers)>,
    pub stack: Vec<u8>,
}

/// Empties a ring. `number` tells it from the others.
pub(super) fn drain(ring: &mut Ring, number: u32, now: u64, mut each: impl FnMut(Record)) {
    let (config, is_instructions, period) = (ring.sampler.config().clone(), ring.is_instructions, ring.period);
    while let Some(raw) = ring.sampler.next_record() {
        let bytes = raw.to_contiguous();
        let header = perf_event_open_sys::bindings::perf_event_header {
            type_: raw.ty(),
            misc: raw.misc(),
            size: (bytes.len() + size_of::<u64>()) as u16,
        };
        let parser = || Parser::new(&*bytes, config.clone());
        let time = || parser().parse_metadata_with_header(header).ok()?.1.sample_id().time();
        let at = |pid, tid, what| Record { time: time().unwrap_or(now), pid, tid, what };
        each(match data::Record::parse_with_header(&mut parser(), header) {
            Ok(data::Record::Sample(sample)) => Record {
                time: sample.time().unwrap_or(now),
                pid: sample.pid().unwrap_or(0),
                tid: sample.tid().unwrap_or(0),
                what: What::Sample(Box::new(copy(&sample, raw.misc(), number, is_instructions, period))),
            },
            Ok(data::Record::Mmap2(map)) => at(map.pid, map.tid, mapped(&map)),
            Ok(data::Record::Comm(comm)) => {
                let name = String::from_utf8_lossy(&comm.comm).into_owned();
                at(comm.pid, comm.tid, What::Named { name, is_exec: raw.misc() & IS_EXEC != 0 })
            }
            Ok(data::Record::Fork(fork)) => at(fork.pid, fork.tid, What::Forked { parent: fork.ppid }),
            Ok(data::Record::Exit(exit)) => at(exit.pid, exit.tid, What::Exited),
            Ok(data::Record::Lost(lost)) => at(0, 0, What::Lost(lost.lost)),
            Ok(_) => continue,
            Err(_) => at(0, 0, What::Lost(1)),
        });
    }
}

fn copy(sample: &data::Sample<'_>, misc: u16, ring: u32, is_instructions: bool, period: Option<u64>) -> Sample {
    let is_in_kernel = misc & MODE == KERNEL_MODE;
    let chain = sample.callchain().unwrap_or_default().iter().copied().filter(|&entry| entry < FIRST_MARKER);
    let registers = sample.regs_user().filter(|registers| registers.abi == SampleRegsAbi::ABI_64);
    Sample {
        source: (ring, sample.id().unwrap_or(0)),
        is_instructions,
        period: sample.period().or(period).unwrap_or(1),
        address: sample.ip().unwrap_or(0),
        is_in_kernel,
        kernel_callers: if is_in_kernel { chain.skip(1).collect() } else { Vec::new() },
        registers: registers.and_then(|registers| registers::unpack(&registers.regs)),
        stack: sample.stack_user().unwrap_or_default().to_vec(),
    }
}

fn mapped(map: &data::Mmap2<'_>) -> What {
    let identity = Identity {
        build_id: map.build_id().unwrap_or_default().to_vec(),
        device: rustix::fs::makedev(map.maj().unwrap_or(0), map.min().unwrap_or(0)),
        inode: map.ino().unwrap_or(0),
        generation: map.ino_generation().unwrap_or(0),
        ..identity_of(&map.filename)
    };
    What::Mapped { start: map.addr, end: map.addr.saturating_add(map.len), offset: map.pgoff, identity }
}

/// For a mapping's name, as records and `/proc/PID/maps` have it.
pub(super) fn identity_of(name: &[u8]) -> Identity {
    let name = name.strip_suffix(b" (deleted)").unwrap_or(name);
    let is_anonymous = [&b"//anon"[..], b"/dev/zero", b"/anon_hugepage", b"/SYSV", b"[heap]", b"[anon", b"[stack"];
    match name {
        _ if name.is_empty() || is_anonymous.iter().any(|start| name.starts_with(start)) => {
            Identity::of(Kind::Jit, "[jit]")
        }
        [b'/', ..] => Identity::of(Kind::Elf, name),
        _ => Identity::of(Kind::Nameless, name),
    }
}
