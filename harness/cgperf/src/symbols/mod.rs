//! Turns addresses in a workload's code into names, lines and callers, inside containers too.
//!
//! A workload's files are never touched by this process, since a read through FUSE can hang beyond the reach of
//! SIGKILL. A `reader` process does that: it `locate`s each file with the workload's own rights, and sends back what an
//! `elf` file or a `listing` of names holds, by the `protocol`. [`Files`] keeps the answers, each as a `binary`.
//!
//! A file is read as soon as a sample needs it, while its container still runs.

pub(crate) mod binary;
mod demangle;
mod elf;
mod listing;
mod locate;
mod protocol;
pub(crate) mod reader;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::error::Result;
use binary::Binary;
pub(crate) use protocol::{Identity, Kind};
use protocol::{Reply, Request, Task};
use reader::Reader;

/// A sample waits this long for a file, and the end of a profile this long for all of them.
const READ_TIMEOUT: Duration = Duration::from_secs(3);
/// A process may end before its file is found, so this many others that map it are tried.
const MOST_ATTEMPTS: usize = 32;
/// A JIT compiler's map grows, and is read again this often while its code is being sampled.
const JIT_PAUSE: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct FileId(u32);

/// A place in the code: an offset in a file, or for the kernel and JIT code an address.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Location {
    pub file: FileId,
    pub offset: u64,
}

/// Where a file can be found.
pub(crate) struct Mapper {
    /// The thread that maps it, and then others of the workload that may have it at the same path.
    pub pids: Vec<u32>,
    pub start: u64,
    pub end: u64,
}

struct File {
    identity: Identity,
    binary: Option<Binary>,
    /// Why it has no names.
    problem: Option<String>,
    /// The threads through which it has been asked for, and when it last was.
    tried: Vec<u32>,
    asked: Option<Instant>,
    is_being_read: bool,
    has_asked_for_lines: bool,
}

pub(crate) struct Files {
    files: Vec<File>,
    ids: HashMap<Identity, FileId>,
    reader: Reader,
    unanswered: usize,
}

impl Files {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self { files: Vec::new(), ids: HashMap::new(), reader: Reader::start()?, unanswered: 0 })
    }

    /// A file that is new here is held open from now on, in case it is deleted.
    pub(crate) fn add(&mut self, identity: Identity, mapper: impl FnOnce() -> Option<Mapper>) -> FileId {
        if let Some(&id) = self.ids.get(&identity) {
            return id;
        }
        let id = FileId(self.files.len() as u32);
        self.ids.insert(identity.clone(), id);
        self.files.push(File {
            identity,
            binary: None,
            problem: None,
            tried: Vec::new(),
            asked: None,
            is_being_read: false,
            has_asked_for_lines: false,
        });
        if let Some(mapper) = mapper() {
            self.ask(Task::Hold, id, Some(mapper));
        }
        id
    }

    fn file(&self, id: FileId) -> &File {
        &self.files[id.0 as usize]
    }

    pub(crate) fn binary(&self, id: FileId) -> Option<&Binary> {
        self.file(id).binary.as_ref()
    }

    pub(crate) fn kind(&self, id: FileId) -> Kind {
        self.file(id).identity.kind()
    }

    /// Has the file read, unless that has been tried through this thread. Returns whether it is worth waiting for.
    pub(crate) fn read(&mut self, id: FileId, tid: u32, mapper: impl FnOnce() -> Mapper) -> bool {
        let file = &mut self.files[id.0 as usize];
        let is_due = match file.identity.kind() {
            Kind::Nameless => false,
            Kind::Kernel => file.asked.is_none(),
            Kind::Jit => file.asked.is_none_or(|asked| asked.elapsed() > JIT_PAUSE),
            Kind::Elf => file.binary.is_none() && file.tried.len() < MOST_ATTEMPTS && !file.tried.contains(&tid),
        };
        if is_due && !file.is_being_read {
            file.tried.extend((file.identity.kind() == Kind::Elf).then_some(tid));
            (file.asked, file.is_being_read) = (Some(Instant::now()), true);
            self.ask(Task::Symbols, id, Some(mapper()));
        }
        let file = self.file(id);
        let is_in_time = || file.asked.is_some_and(|asked| asked.elapsed() < READ_TIMEOUT);
        file.is_being_read && file.identity.kind() != Kind::Jit && is_in_time()
    }

    /// Has the file's debug information read, once.
    pub(crate) fn read_lines(&mut self, id: FileId) {
        let file = &mut self.files[id.0 as usize];
        if file.binary.as_ref().is_some_and(Binary::offers_lines)
            && !std::mem::replace(&mut file.has_asked_for_lines, true)
        {
            self.ask(Task::Lines, id, None);
        }
    }

    /// For the end: JIT maps may have grown, and a file without a build id may have been overwritten.
    pub(crate) fn renew(&mut self) {
        for id in (0..self.files.len() as u32).map(FileId) {
            let File { identity, binary, asked, .. } = self.file(id);
            match identity.kind() {
                Kind::Jit if asked.is_some() => self.ask(Task::Symbols, id, None),
                Kind::Elf if binary.is_some() && identity.build_id.is_empty() => self.ask(Task::Check, id, None),
                _ => {}
            }
        }
    }

    fn ask(&mut self, task: Task, id: FileId, mapper: Option<Mapper>) {
        let Mapper { pids, start, end } = mapper.unwrap_or(Mapper { pids: Vec::new(), start: 0, end: 0 });
        let identity = self.file(id).identity.clone();
        self.reader.send(&Request { task: task.into(), file: id.0, identity, pids, start, end });
        self.unanswered += usize::from(task != Task::Hold);
    }

    /// Takes in the answers that have come. Returns whether there were any.
    pub(crate) fn take_answers(&mut self) -> bool {
        let before = self.unanswered;
        while let Some(reply) = self.reader.receive(Duration::ZERO) {
            self.take(reply);
        }
        self.unanswered < before
    }

    /// Waits for every answer. Returns false if the reader fell silent first.
    pub(crate) fn await_answers(&mut self) -> bool {
        while self.unanswered > 0 {
            let Some(reply) = self.reader.receive(READ_TIMEOUT) else {
                self.unanswered = 0;
                return false;
            };
            self.take(reply);
        }
        true
    }

    fn take(&mut self, reply: Reply) {
        self.unanswered = self.unanswered.saturating_sub(1);
        let Some(file) = self.files.get_mut(reply.file as usize) else { return };
        match reply.task() {
            Task::Symbols => {
                file.is_being_read = false;
                file.binary = reply.contents.map(Binary::new).or(file.binary.take());
                file.problem = reply.problem;
            }
            Task::Lines => {
                file.binary.iter_mut().zip(Some(reply.debug_sections)).for_each(|(it, all)| it.add_lines(all))
            }
            Task::Check if reply.problem.is_some() => (file.binary, file.problem) = (None, reply.problem),
            Task::Check | Task::Hold => {}
        }
    }

    /// The file's name without its directory.
    pub(crate) fn library(&self, id: FileId) -> String {
        let path = &self.file(id).identity.path;
        String::from_utf8_lossy(path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)).into_owned()
    }

    /// Why a file that was asked for could not be read.
    pub(crate) fn problem(&self, id: FileId) -> Option<&str> {
        let file = self.file(id);
        let is_missing = file.binary.is_none() && file.asked.is_some();
        is_missing.then(|| file.problem.as_deref().unwrap_or("reading it did not end in time"))
    }

    /// The start of the function around a location, if that is known.
    pub(crate) fn function_of(&self, location: Location) -> Location {
        // A later reading of a JIT map may tell more.
        let binary = self.binary(location.file).filter(|_| self.kind(location.file) != Kind::Jit);
        Location {
            offset: binary.and_then(|it| it.function_start(location.offset)).unwrap_or(location.offset),
            ..location
        }
    }

    /// The name of the function around a location. Without a symbol, it is the library and the function's offset in it.
    pub(crate) fn name(&self, location: Location) -> String {
        let Location { file, offset } = self.function_of(location);
        let binary = self.binary(file);
        match (binary.and_then(|binary| binary.symbol(offset)), self.kind(file)) {
            (Some(symbol), Kind::Jit) => symbol.into_owned(),
            (Some(symbol), _) => demangle::demangle(&symbol),
            (None, Kind::Elf) => {
                let address = binary.and_then(|binary| binary.address_of(offset)).unwrap_or(offset);
                format!("{}+{address:#x}", self.library(file))
            }
            (None, _) => self.library(file),
        }
    }
}
