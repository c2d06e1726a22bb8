//! The BPF backend: one group for each CPU, whose differences `credit.bpf.c` credits to cgroups.

mod shared;

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::Ordering::Relaxed;

use aya::maps::{Array, Map, MapData};
use aya::programs::{PerfEvent, ProgramError, RawTracePoint, RawTracePointRunOptions, TestRun};
use aya::{Ebpf, EbpfLoader};

use super::group::{OpenGroup, Refusal, into_descriptor, reserve_descriptors};
use super::{CgroupCounters, Reading, Sink, Slot, TIMES, probe};
use crate::error::{Error, ErrorKind, Result};
use crate::event::plan::{Plan, plain};
use crate::event::{Events, MAX_EVENTS, Scope, names};
use crate::host::cpus::CpuSet;
use crate::host::hierarchy::Hierarchy;
use shared::SharedWords;

static OBJECT: &[u8] = aya::include_bytes_aligned!("credit.bpf.o");

const BANKS: usize = 2;
const FLUSH_FAILED: u32 = 2;
/// Slots beyond the first cgroups, so that a growing host seldom has the maps made anew.
const SPARE_SLOTS: usize = 256;
/// How every refusal of this backend as a whole begins.
pub(crate) const UNUSABLE: &str = "BPF cannot be used";
const FIX: &str = "use --backend perf, or run with CAP_BPF and CAP_PERFMON on Linux 5.13 or later with cgroup v2";

struct Cpu {
    id: u32,
    _groups: Vec<OpenGroup>,
    _switches: OwnedFd,
}

pub(crate) struct BpfCounters {
    programs: Ebpf,
    /// Each event's counters, then the cgroup-switches event's. Closing a map would empty it.
    _counters: Vec<Array<MapData, RawFd>>,
    cells: SharedWords,
    cpus: Vec<Cpu>,
    /// The length of each group's reading. A cell holds them one after another.
    group_words: Vec<usize>,
    words: usize,
    capacity: usize,
    /// The cgroup id in each slot that has been used.
    ids: Vec<u64>,
    /// What has been taken out of the banks: `[slot][cpu][word]`.
    totals: Vec<u64>,
    /// The inode of the hierarchy's top, until a cgroup below it has shown that the controller is active.
    unproven_top: Option<u64>,
}

impl BpfCounters {
    pub(crate) fn new(
        hierarchy: &Hierarchy,
        events: &Events,
        plan: &Plan,
        cpus: &CpuSet,
        cgroups: usize,
    ) -> Result<Self> {
        if !hierarchy.is_v2() {
            return Err(Error::unsupported(format!("{UNUSABLE}: perf_event is on cgroup v1")).with_fix(FIX));
        }
        if cfg!(target_endian = "big") {
            return Err(Error::unsupported(format!("{UNUSABLE}: the program is built for little-endian processors"))
                .with_fix(FIX));
        }
        let per_cpu = events.list.len() + 2;
        reserve_descriptors(cpus.len() * per_cpu + MAX_EVENTS, || {
            format!("{} CPUs x {per_cpu}, {MAX_EVENTS} maps", cpus.len())
        })?;
        let group_words: Vec<usize> = events.groups.iter().map(|group| TIMES + group.len()).collect();
        let words: usize = group_words.iter().sum();
        let capacity = cgroups + cgroups / 4 + SPARE_SLOTS;
        let cpu_ids = cpus.last().map_or(0, |&last| last as usize + 1);
        let cell_words = cpu_ids * BANKS * capacity * words;
        let too_large = |_| {
            Error::new(ErrorKind::Limit, format!("{UNUSABLE}: its map would be over 32 GiB"))
                .with_fix("count fewer cgroups or events")
        };
        let leaders: u32 = events.groups.iter().map(|group| 1 << group.start).sum();

        let mut programs = EbpfLoader::new()
            .btf(None)
            .override_global("EVENTS", &(events.list.len() as u32), true)
            .override_global("WORDS", &(words as u32), true)
            .override_global("SLOTS", &(capacity as u32), true)
            .override_global("LEADERS", &leaders, true)
            .map_max_entries("slots", capacity as u32)
            .map_max_entries("cells", cell_words.try_into().map_err(too_large)?)
            .load(OBJECT)
            .map_err(refused)?;
        for name in ["flush", "assign"] {
            program::<RawTracePoint>(&mut programs, name)?.load().map_err(refused)?;
        }
        let on_switch = program::<PerfEvent>(&mut programs, "on_switch")?;
        on_switch.load().map_err(refused)?;
        let on_switch = on_switch.fd().map_err(refused)?.as_fd().as_raw_fd();

        // aya 0.14 cannot store an existing counter in a perf event array, but the update call is a plain array's.
        let mut take =
            |name: &str| Array::try_from(Map::Array(map(&mut programs, &format!("event_{name}")))).map_err(refused);
        let names = (0..events.list.len()).map(|event| event.to_string()).chain(["switches".to_owned()]);
        let mut counters = names.map(|name| take(&name)).collect::<Result<Vec<_>>>()?;
        (events.list.len()..MAX_EVENTS).for_each(|unused| drop(take(&unused.to_string())));
        let open = |&cpu: &u32| Cpu::open(cpu, events, plan, on_switch, &mut counters);
        let cpus = cpus.iter().map(open).collect::<Result<_>>()?;
        let mut this = Self {
            cells: SharedWords::map(map(&mut programs, "cells").fd(), cell_words).map_err(refused)?,
            programs,
            _counters: counters,
            cpus,
            group_words,
            words,
            capacity,
            ids: Vec::new(),
            totals: Vec::with_capacity(capacity * cpu_ids * words),
            unproven_top: Some(
                hierarchy.open(&hierarchy.top)?.and_then(|top| top.metadata().ok()).map_or(0, |top| top.ino()),
            ),
        };
        // The first flush also covers the time before the counters were in place.
        if (0..3).any(|_| this.flush()) {
            return Ok(this);
        }
        Err(Error::unsupported(format!("{UNUSABLE}: its program cannot read the counters")).with_fix(FIX))
    }

    fn assign(&mut self, id: u64, slot: Option<Slot>) -> Result<()> {
        let mut options = RawTracePointRunOptions::new();
        options.args[..2].copy_from_slice(&[id, slot.unwrap_or(self.capacity) as u64]);
        match program::<RawTracePoint>(&mut self.programs, "assign")?.test_run(options).map_err(refused)?.return_value {
            0 => Ok(()),
            errno => Err(refused(std::io::Error::from_raw_os_error(errno as i32))),
        }
    }
}

impl Cpu {
    fn open(
        id: u32,
        events: &Events,
        plan: &Plan,
        on_switch: RawFd,
        counters: &mut [Array<MapData, RawFd>],
    ) -> Result<Self> {
        let mut store = |event: usize, fd: &OwnedFd| counters[event].set(id, fd.as_raw_fd(), 0).map_err(refused);
        let mut groups = Vec::new();
        for (number, group) in plan.groups_on(id)? {
            let open = OpenGroup::open(group, |builder| {
                builder.any_pid().one_cpu(id as usize);
            })
            .map_err(|refusal| refusal.explain(None))?;
            events.groups[number].clone().zip(open.descriptors()).try_for_each(|(event, fd)| store(event, fd))?;
            groups.push(open);
        }
        let mut builder = plain(names::CGROUP_SWITCHES, Scope::UserKernel);
        let mut switches = builder.any_pid().one_cpu(id as usize).sample_period(1).build().map_err(refused)?;
        switches.set_bpf(on_switch).and_then(|()| switches.enable()).map_err(refused)?;
        let switches = into_descriptor(switches);
        store(events.list.len(), &switches)?;
        Ok(Self { id, _groups: groups, _switches: switches })
    }
}

impl CgroupCounters for BpfCounters {
    fn has_room_for(&self, cgroups: usize) -> bool {
        cgroups <= self.capacity
    }

    fn watch(&mut self, slot: Slot, dir: &File) -> Result<()> {
        // On cgroup v2 a folder's inode number is the cgroup's id.
        let id = dir.metadata().map_err(|error| Error::system("identify a cgroup", error))?.ino();
        // Without the controller the kernel would report no switches, and say nothing.
        if self.unproven_top.is_some_and(|top| top != id) {
            let cpu = self.cpus[0].id;
            probe::cgroup(dir, cpu).map_err(|error| {
                Refusal { event: "a cgroup".to_owned(), is_member: false, is_software: true, error }
                    .explain(Some((dir, cpu)))
            })?;
            self.unproven_top = None;
        }
        if slot >= self.capacity {
            return Err(Error::new(ErrorKind::Limit, format!("the BPF map is full at {} cgroups", self.capacity)));
        }
        self.assign(id, Some(slot))?;
        if slot >= self.ids.len() {
            self.ids.resize(slot + 1, 0);
            self.totals.resize((slot + 1) * self.cpus.len() * self.words, 0);
        }
        self.ids[slot] = id;
        Ok(())
    }

    /// The slot's totals stay: its next user takes differences, as every reader does.
    fn release(&mut self, slot: Slot) {
        let _ = self.assign(self.ids[slot], None);
    }

    fn flush(&mut self) -> bool {
        let Ok(flush) = program::<RawTracePoint>(&mut self.programs, "flush") else { return false };
        let mut is_whole = true;
        let slot_words = self.cpus.len() * self.words;
        for (place, cpu) in self.cpus.iter().enumerate() {
            let result =
                flush.test_run(RawTracePointRunOptions { cpu: Some(cpu.id), ..RawTracePointRunOptions::new() });
            is_whole &= result.as_ref().is_ok_and(|result| result.return_value & FLUSH_FAILED == 0);
            let Ok(result) = result else { continue };
            let bank = cpu.id as usize * BANKS + (result.return_value as usize & 1);
            let cells = self.cells.words()[bank * self.capacity * self.words..].chunks_exact(self.words);
            for (cell, totals) in cells.zip(self.totals.chunks_exact_mut(slot_words)) {
                for (word, total) in cell.iter().zip(&mut totals[place * self.words..]) {
                    let credited = word.load(Relaxed);
                    if credited != 0 {
                        *total = total.wrapping_add(credited);
                        word.store(0, Relaxed);
                    }
                }
            }
        }
        is_whole
    }

    fn read(&self, slot: Slot, sink: Sink<'_>) {
        let mut rest = &self.totals[slot * self.cpus.len() * self.words..];
        for cpu in &self.cpus {
            for (group, &length) in self.group_words.iter().enumerate() {
                let words;
                (words, rest) = rest.split_at(length);
                sink(Reading { lane: cpu.id, group, words: Some(words) });
            }
        }
    }
}

fn program<'a, P>(programs: &'a mut Ebpf, name: &str) -> Result<&'a mut P>
where
    &'a mut P: TryFrom<&'a mut aya::programs::Program, Error = ProgramError>,
{
    programs.program_mut(name).expect("the object has this program").try_into().map_err(refused)
}

fn map(programs: &mut Ebpf, name: &str) -> MapData {
    match programs.take_map(name) {
        Some(Map::Array(data) | Map::PerfEventArray(data)) => data,
        _ => unreachable!("the object has the map {name}"),
    }
}

/// Names the errno at the bottom of one of aya's errors, and the verifier's reason if it gave one.
fn refused(error: impl std::error::Error + 'static) -> Error {
    let chain = || std::iter::successors(Some(&error as &(dyn std::error::Error + 'static)), |error| error.source());
    let verdict = chain().find_map(|error| match error.downcast_ref() {
        Some(ProgramError::LoadError { verifier_log, .. }) => {
            let is_summary = |line: &&str| {
                ["processed ", "verification time", "stack depth"].iter().any(|start| line.starts_with(start))
            };
            verifier_log.to_string().lines().rfind(|line| !line.is_empty() && !is_summary(line)).map(str::to_owned)
        }
        _ => None,
    });
    match (verdict, chain().find_map(|error| error.downcast_ref::<std::io::Error>())) {
        (Some(verdict), _) => Error::unsupported(format!("{UNUSABLE}: the kernel rejects its program ({verdict})")),
        (_, Some(errno)) if probe::is_denial(errno) => {
            Error::new(ErrorKind::Denied, format!("{UNUSABLE}: this process may not load it"))
        }
        (_, Some(errno)) => Error::unsupported(format!("{UNUSABLE}: the kernel answers {errno}")),
        (_, None) => Error::unsupported(format!("{UNUSABLE}: {error}")),
    }
    .with_fix(FIX)
}
