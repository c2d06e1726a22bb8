//! Loads `credit.bpf.o` into the kernel, and says why if that is refused.

use std::fmt::Display;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};

use aya::maps::{Array, Map, MapData, RingBuf};
use aya::programs::{BtfTracePoint, ProgramError, ProgramType, RawTracePoint, RawTracePointRunOptions, TestRun};
use aya::sys::{BpfHelper, is_helper_supported};
use aya::{Btf, Ebpf, EbpfLoader};

use super::log::{Bank, Log, LogSize};
use super::shared::SharedWords;
use super::{Failure, RingSize, TreeEvents};
use crate::counter::probe;
use crate::error::{Error, ErrorKind};
use crate::event::{Events, MAX_EVENTS};
use crate::measure::TIMES;

static OBJECT: &[u8] = aya::include_bytes_aligned!("credit.bpf.o");

/// Each hook, with its tracepoint.
const HOOKS: [(&str, &str); 4] = [
    ("on_mkdir", "cgroup_mkdir"),
    ("on_rmdir", "cgroup_rmdir"),
    ("on_move", "cgroup_attach_task"),
    ("on_switch", "sched_switch"),
];

const FIX: &str =
    "use --backend perf, or run with CAP_BPF and CAP_PERFMON on Linux 5.14 or later with BTF and cgroup v2";

/// The loaded program. Dropping it detaches it.
pub(super) struct Program {
    object: Ebpf,
    /// Each event's counters by CPU. Closing a map would empty it.
    counters: Vec<Array<MapData, RawFd>>,
    flush_requests: RingBuf<MapData>,
    pub log: Log,
    /// Held so that tools which add up a process's BPF maps see this one.
    _log_map: MapData,
    /// Whether the program can read for how long a counter was enabled and running. Debian's 6.12 does not let it.
    pub has_times: bool,
}

impl Program {
    /// `cpu_ids` is one more than the highest CPU's id.
    pub(super) fn load(
        events: &Events,
        cpu_ids: u32,
        size: LogSize,
        ring_size: RingSize,
    ) -> Result<(Self, TreeEvents), Failure> {
        if cfg!(target_endian = "big") {
            return Err(unusable("the program is built for little-endian processors"));
        }
        let has_times = is_helper_supported(ProgramType::RawTracePoint, BpfHelper::BPF_FUNC_perf_event_read_value)
            .map_err(refused)?;
        let count_words = events.groups.len() * TIMES + events.list.len();
        let log_words = size.log_words(count_words, cpu_ids);
        let log_entries = u32::try_from(log_words).map_err(|_| unusable("its log would be over 32 GiB"))?;
        let leaders: u32 = events.groups.iter().map(|group| 1 << group.start).sum();
        log::debug!("loading BPF with a log of {} KiB; it can read times: {has_times}", log_words / 128);

        // A new loader parses the kernel's types, and does not share them. They take 20 MiB, so its copy is dropped
        // and ours is made before anything else is loaded.
        let mut loader = EbpfLoader::new();
        loader.btf(None);
        let kernel_types =
            Btf::from_sys_fs().map_err(|error| unusable(format_args!("the kernel has no BTF ({error})")))?;
        crate::heap::return_freed_memory();
        let mut object = loader
            .btf(Some(&kernel_types))
            .override_global("EVENTS", &(events.list.len() as u32), true)
            .override_global("WORDS", &(count_words as u32), true)
            .override_global("LEADERS", &leaders, true)
            .override_global("BANK_WORDS", &(size.bank_words(count_words) as u32), true)
            .override_global("INDEX_ENTRIES", &(size.index_entries() as u32), true)
            .override_global("HAS_TIMES", &u32::from(has_times), true)
            .map_max_entries("record_log", log_entries)
            .map_max_entries("record_index", size.index_entries() as u32 * cpu_ids)
            .map_max_entries("tree_events", ring_size.bytes())
            .load(OBJECT)
            .map_err(refused)?;
        for (name, tracepoint) in HOOKS {
            program::<BtfTracePoint>(&mut object, name)?.load(tracepoint, &kernel_types).map_err(refused)?;
        }
        program::<RawTracePoint>(&mut object, "flush")?.load().map_err(refused)?;
        drop(kernel_types);
        crate::heap::return_freed_memory();

        let mut counters = Vec::new();
        for event in 0..MAX_EVENTS {
            let map = take_map(&mut object, &format!("event_{event}"));
            if event < events.list.len() {
                // aya 0.14 cannot store an existing counter in a perf event array. The call is a plain array's.
                counters.push(Array::try_from(Map::Array(map)).map_err(refused)?);
            }
        }
        let log_map = take_map(&mut object, "record_log");
        let log = Log::new(SharedWords::map(log_map.fd(), log_words).map_err(refused)?, count_words, size);
        let mut ring = |name| RingBuf::try_from(Map::RingBuf(take_map(&mut object, name))).map_err(refused);
        let tree_events = TreeEvents { ring: ring("tree_events")?, log: log.clone() };
        let flush_requests = ring("flush_requests")?;
        Ok((Self { object, counters, flush_requests, log, _log_map: log_map, has_times }, tree_events))
    }

    pub(super) fn set_counter(&mut self, event: usize, cpu: u32, counter: BorrowedFd<'_>) -> Result<(), Failure> {
        self.counters[event].set(cpu, counter.as_raw_fd(), 0).map_err(refused)
    }

    pub(super) fn attach(&mut self) -> Result<(), Failure> {
        for (name, _) in HOOKS {
            program::<BtfTracePoint>(&mut self.object, name)?.attach().map_err(refused)?;
        }
        Ok(())
    }

    /// Ends the turn on `cpu`, and swaps its banks. `None` if the CPU is offline.
    pub(super) fn flush(&mut self, cpu: u32) -> Option<Bank> {
        let on_cpu = RawTracePointRunOptions { cpu: Some(cpu), ..RawTracePointRunOptions::new() };
        let result = program::<RawTracePoint>(&mut self.object, "flush").ok()?.test_run(on_cpu).ok()?;
        Some(self.log.bank(cpu, result.return_value))
    }

    pub(super) fn flush_requests(&self) -> BorrowedFd<'_> {
        self.flush_requests.as_fd()
    }

    pub(super) fn take_flush_requests(&mut self) {
        while self.flush_requests.next().is_some() {}
        self.log.allow_flush_requests();
    }
}

fn program<'a, P>(object: &'a mut Ebpf, name: &str) -> Result<&'a mut P, Failure>
where
    &'a mut P: TryFrom<&'a mut aya::programs::Program, Error = ProgramError>,
{
    object.program_mut(name).expect("the object has this program").try_into().map_err(refused)
}

fn take_map(object: &mut Ebpf, name: &str) -> MapData {
    match object.take_map(name) {
        Some(Map::Array(data) | Map::PerfEventArray(data) | Map::RingBuf(data)) => data,
        _ => unreachable!("the object has the map {name}"),
    }
}

pub(super) fn unusable(why: impl Display) -> Failure {
    failure(ErrorKind::Unsupported, why)
}

fn failure(kind: ErrorKind, why: impl Display) -> Failure {
    Failure::Unusable(Error::new(kind, format!("BPF cannot be used: {why}")).with_fix(FIX))
}

/// Names the verifier's reason if it gave one, and otherwise the errno at the bottom of one of aya's errors.
fn refused(error: impl std::error::Error + 'static) -> Failure {
    let mut cause: Option<&(dyn std::error::Error + 'static)> = Some(&error);
    while let Some(current) = cause {
        if let Some(ProgramError::LoadError { verifier_log, .. }) = current.downcast_ref() {
            let verifier_log = verifier_log.to_string();
            verifier_log.lines().for_each(|line| log::debug!("verifier: {line}"));
            if let Some(reason) = verifier_log.lines().rfind(|line| !is_summary(line)) {
                return unusable(format_args!("the kernel rejects its program ({reason})"));
            }
        }
        match current.downcast_ref::<std::io::Error>() {
            Some(errno) if probe::is_denial(errno) => {
                return failure(ErrorKind::Denied, "this process may not load it");
            }
            Some(errno) => return unusable(format_args!("the kernel answers {errno}")),
            None => cause = current.source(),
        }
    }
    unusable(error)
}

/// The verifier ends its log with statistics, after the reason for a rejection.
fn is_summary(line: &str) -> bool {
    line.is_empty() || ["processed ", "verification time", "stack depth"].iter().any(|start| line.starts_with(start))
}
