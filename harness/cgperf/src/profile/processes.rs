//! What each sampled process is called, and which code it maps where, kept up to date from the kernel's records.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::records::identity_of;
use crate::host::{Host, process};
use crate::symbols::{FileId, Files, Identity, Kind, Location, Mapper};

/// Where launchers put a rank. Slurm's is last, since a launcher inside a job passes it on unchanged.
const RANK_VARIABLES: [&str; 4] = ["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"];
/// How many of its ancestors may stand in for a process that has ended.
const MOST_ANCESTORS: usize = 4;
/// An ended process is kept this long, for the samples of its exit.
const LINGER_NS: u64 = 1_000_000_000;

#[derive(Debug, Clone, Copy)]
pub(super) struct Mapping {
    pub start: u64,
    pub end: u64,
    pub file: FileId,
    /// The offset of its start.
    pub offset: u64,
}

/// A process's executable mappings, by their starts.
#[derive(Debug, Clone, Default)]
pub(super) struct AddressSpace(BTreeMap<u64, Mapping>);

impl AddressSpace {
    /// What it covers of earlier mappings is gone.
    pub(super) fn map(&mut self, new: Mapping) {
        let overlapping = self.0.range(..new.end).rev().map(|(_, old)| *old).take_while(|old| old.end > new.start);
        for old in overlapping.collect::<Vec<_>>() {
            self.0.remove(&old.start);
            let before = Mapping { end: new.start, ..old };
            let after = Mapping { start: new.end, offset: old.offset.wrapping_add(new.end - old.start), ..old };
            self.0.extend(
                [before, after].into_iter().filter(|rest| rest.start < rest.end).map(|rest| (rest.start, rest)),
            );
        }
        self.0.insert(new.start, new);
    }

    pub(super) fn find(&self, address: u64) -> Option<(Location, &Mapping)> {
        let mapping = self.0.range(..=address).next_back().map(|(_, mapping)| mapping).filter(|it| address < it.end)?;
        Some((Location { file: mapping.file, offset: mapping.offset.wrapping_add(address - mapping.start) }, mapping))
    }
}

#[derive(Debug, Clone, Default)]
pub(super) struct Process {
    pub name: Arc<str>,
    /// `None` until its environment has been read.
    pub rank: Option<Option<u32>>,
    pub space: Arc<AddressSpace>,
    /// The nearest first.
    pub ancestors: Arc<[u32]>,
    /// Tells the program that it runs from every other.
    program: u64,
    /// Whether records of its mappings may have been lost.
    is_stale: bool,
    ended: Option<u64>,
}

pub(super) struct Processes {
    host: Host,
    by_pid: HashMap<u32, Process>,
    programs: u64,
    /// The ancestors of one whose fork was not seen.
    first_ancestors: Arc<[u32]>,
}

impl Processes {
    /// `launcher` is this process, if it starts the others.
    pub(super) fn new(host: &Host, launcher: Option<u32>) -> Self {
        Self {
            host: host.clone(),
            by_pid: HashMap::new(),
            programs: 0,
            first_ancestors: launcher.into_iter().collect(),
        }
    }

    fn new_program(&mut self) -> u64 {
        self.programs += 1;
        self.programs
    }

    pub(super) fn is_known(&self, pid: u32) -> bool {
        self.by_pid.get(&pid).is_some_and(|process| !process.is_stale)
    }

    /// Takes a process's state from `/proc`, through one of its threads.
    pub(super) fn read(&mut self, pid: u32, tid: u32, files: &mut Files) {
        let name = self.host.process_stat(pid).map(|stat| stat.comm.into());
        let (program, ancestors) = (self.new_program(), self.first_ancestors.clone());
        let process = self.by_pid.entry(pid).or_insert_with(|| Process { program, ancestors, ..Process::default() });
        (process.space, process.is_stale) = (Arc::default(), false);
        name.into_iter().for_each(|name| process.name = name);
        let maps = self.host.read_bytes(process::file(tid, "maps")).ok().flatten().unwrap_or_default();
        for (range, offset, identity) in maps.split(|&byte| byte == b'\n').filter_map(executable_mapping) {
            self.map(pid, tid, range, offset, identity, files);
        }
    }

    pub(super) fn map(
        &mut self,
        pid: u32,
        tid: u32,
        [start, end]: [u64; 2],
        offset: u64,
        identity: Identity,
        files: &mut Files,
    ) {
        let process = self.by_pid.entry(pid).or_default();
        let (identity, offset) = match identity.kind() {
            Kind::Jit => (Identity { generation: process.program, ..Identity::of(Kind::Jit, identity.path) }, start),
            _ => (identity, offset),
        };
        let is_file = identity.kind() == Kind::Elf;
        let file = files.add(identity, || is_file.then(|| mapper(tid, &process.ancestors, start, end)));
        Arc::make_mut(&mut process.space).map(Mapping { start, end, file, offset });
    }

    pub(super) fn fork(&mut self, pid: u32, parent: u32) {
        let child = self.by_pid.get(&parent).map(|its| {
            let ancestors = [parent].into_iter().chain(its.ancestors.iter().copied().take(MOST_ANCESTORS)).collect();
            Process { ancestors, ended: None, ..its.clone() }
        });
        self.by_pid.remove(&pid);
        let program = self.new_program();
        self.by_pid.extend(child.map(|child| (pid, Process { program, ..child })));
    }

    pub(super) fn exec(&mut self, pid: u32, name: &str) {
        let ancestors = self.by_pid.get(&pid).map_or(&self.first_ancestors, |process| &process.ancestors).clone();
        let program = self.new_program();
        self.by_pid.insert(pid, Process { name: name.into(), ancestors, program, ..Process::default() });
    }

    pub(super) fn rename(&mut self, pid: u32, name: &str) {
        self.by_pid.get_mut(&pid).into_iter().for_each(|process| process.name = name.into());
    }

    pub(super) fn exit(&mut self, pid: u32, time: u64) {
        self.by_pid.get_mut(&pid).into_iter().for_each(|process| process.ended = Some(time));
    }

    pub(super) fn forget_ended(&mut self, now: u64) {
        self.by_pid.retain(|_, process| process.ended.is_none_or(|ended| now < ended + LINGER_NS));
    }

    pub(super) fn doubt_all(&mut self) {
        self.by_pid.values_mut().for_each(|process| process.is_stale = true);
    }

    /// A process that has been sampled.
    pub(super) fn get(&mut self, pid: u32) -> &Process {
        let process = self.by_pid.entry(pid).or_default();
        // The first samples of a command come before its name.
        if process.name.is_empty() {
            process.name = "[unknown]".into();
        }
        process.rank.get_or_insert_with(|| {
            let variables = self.host.variables(pid, |name| RANK_VARIABLES.contains(&name) || name == "SLURM_STEP_ID");
            // A batch script has SLURM_PROCID too.
            let is_rank = |name: &&&str| **name != "SLURM_PROCID" || variables.contains_key("SLURM_STEP_ID");
            RANK_VARIABLES.iter().filter(is_rank).find_map(|&name| variables.get(name)?.parse().ok())
        });
        process
    }
}

pub(super) fn mapper(tid: u32, ancestors: &[u32], start: u64, end: u64) -> Mapper {
    Mapper { pids: [tid].into_iter().chain(ancestors.iter().copied()).collect(), start, end }
}

/// A line of `maps` is `START-END PERMISSIONS OFFSET MAJOR:MINOR INODE NAME`, and a name need not be text.
fn executable_mapping(line: &[u8]) -> Option<([u64; 2], u64, Identity)> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut next = || str::from_utf8(fields.next()?).ok();
    let (range, _, offset, device, inode) = (next()?, next().filter(|it| it.contains('x'))?, next()?, next()?, next()?);
    let number = |text| u64::from_str_radix(text, 16).ok();
    let ((start, end), (major, minor)) = range.split_once('-').zip(device.split_once(':'))?;
    let identity = Identity {
        device: rustix::fs::makedev(number(major)? as u32, number(minor)? as u32),
        inode: inode.parse().ok()?,
        ..identity_of(fields.next().unwrap_or_default().trim_ascii_start())
    };
    Some(([number(start)?, number(end)?], number(offset)?, identity))
}
