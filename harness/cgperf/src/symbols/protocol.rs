//! What a profiler and its reader say to each other: Protocol Buffers, each after its length.

use std::collections::HashMap;
use std::io::{self, Read, Write};

use prost::{Enumeration, Message};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Enumeration)]
pub(crate) enum Kind {
    Elf = 0,
    /// One process's anonymous code, which its `/tmp/perf-PID.map` may name.
    Jit = 1,
    Kernel = 2,
    /// Such as the vDSO, or an address that nothing maps.
    Nameless = 3,
}

/// What tells one file from another.
#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub(crate) struct Identity {
    #[prost(enumeration = "Kind", tag = 1)]
    pub kind: i32,
    /// As the workload sees it.
    #[prost(bytes, tag = 2)]
    pub path: Vec<u8>,
    /// Where the kernel tells this, it leaves the rest out.
    #[prost(bytes, tag = 3)]
    pub build_id: Vec<u8>,
    #[prost(uint64, tag = 4)]
    pub device: u64,
    #[prost(uint64, tag = 5)]
    pub inode: u64,
    /// The inode's, or for JIT code a number for the program that the process runs.
    #[prost(uint64, tag = 6)]
    pub generation: u64,
}

impl Identity {
    pub(crate) fn of(kind: Kind, path: impl Into<Vec<u8>>) -> Self {
        Self { kind: kind.into(), path: path.into(), ..Self::default() }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Enumeration)]
pub(super) enum Task {
    /// Keep it within reach. This alone has no reply.
    Hold = 0,
    Symbols = 1,
    Lines = 2,
    /// Whether it has changed since it was read.
    Check = 3,
}

#[derive(Clone, Message)]
pub(super) struct Request {
    #[prost(enumeration = "Task", tag = 1)]
    pub task: i32,
    #[prost(uint32, tag = 2)]
    pub file: u32,
    #[prost(message, required, tag = 3)]
    pub identity: Identity,
    #[prost(uint32, repeated, tag = 4)]
    pub pids: Vec<u32>,
    #[prost(uint64, tag = 5)]
    pub start: u64,
    #[prost(uint64, tag = 6)]
    pub end: u64,
}

#[derive(Clone, Message)]
pub(super) struct Reply {
    #[prost(enumeration = "Task", tag = 1)]
    pub task: i32,
    #[prost(uint32, tag = 2)]
    pub file: u32,
    #[prost(string, optional, tag = 3)]
    pub problem: Option<String>,
    #[prost(message, optional, tag = 4)]
    pub contents: Option<Contents>,
    /// By name, uncompressed.
    #[prost(map = "string, bytes", tag = 5)]
    pub debug_sections: HashMap<String, Vec<u8>>,
}

/// Addresses are those of the file's own tables, as `nm` prints them.
#[derive(Clone, Message)]
pub(super) struct Contents {
    /// None for a listing, whose addresses need no translation.
    #[prost(message, repeated, tag = 1)]
    pub segments: Vec<Segment>,
    /// In order of address.
    #[prost(message, repeated, tag = 2)]
    pub symbols: Vec<Symbol>,
    /// Each ends with a NUL.
    #[prost(bytes, tag = 3)]
    pub names: Vec<u8>,
    #[prost(message, optional, tag = 4)]
    pub eh_frame: Option<Section>,
    #[prost(message, optional, tag = 5)]
    pub eh_frame_hdr: Option<Section>,
    #[prost(bool, tag = 6)]
    pub has_lines: bool,
}

#[derive(Clone, Copy, Message)]
pub(super) struct Segment {
    #[prost(uint64, tag = 1)]
    pub offset: u64,
    #[prost(uint64, tag = 2)]
    pub address: u64,
    #[prost(uint64, tag = 3)]
    pub size: u64,
}

#[derive(Clone, Copy, Message)]
pub(super) struct Symbol {
    #[prost(uint64, tag = 1)]
    pub address: u64,
    #[prost(uint64, tag = 2)]
    pub size: u64,
    /// Where its name starts.
    #[prost(uint64, tag = 3)]
    pub name: u64,
}

#[derive(Clone, Message)]
pub(super) struct Section {
    #[prost(uint64, tag = 1)]
    pub address: u64,
    #[prost(bytes, tag = 2)]
    pub data: Vec<u8>,
}

pub(super) fn name_at(names: &[u8], start: u64) -> &[u8] {
    names.get(start as usize..).and_then(|rest| rest.split(|&byte| byte == 0).next()).unwrap_or_default()
}

pub(super) fn write(out: &mut impl Write, message: &impl Message) -> io::Result<()> {
    let mut bytes = (message.encoded_len() as u64).to_ne_bytes().to_vec();
    message.encode(&mut bytes)?;
    out.write_all(&bytes)
}

pub(super) fn read<M: Message + Default>(input: &mut impl Read) -> io::Result<M> {
    let (mut length, mut bytes) = ([0; 8], Vec::new());
    input.read_exact(&mut length)?;
    input.take(u64::from_ne_bytes(length)).read_to_end(&mut bytes)?;
    Ok(M::decode(&bytes[..])?)
}
