//! The process that reads a workload's files, each request on a thread of its own, so that one that hangs holds up no other.

use std::collections::HashMap;
use std::io::{self, BufReader};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{ChildStdin, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::locate::{self, Held};
use super::protocol::{self, Contents, Kind, Reply, Request, Task};
use super::{elf, listing};
use crate::error::{Error, Result};

/// Started under this name, this program calls [`serve`].
pub(crate) const NAME: &str = "symbol-reader";

/// The profiler's end. The process exits when this is dropped.
pub(super) struct Reader {
    requests: Option<ChildStdin>,
    replies: Receiver<Reply>,
}

impl Reader {
    pub(super) fn start() -> Result<Self> {
        let start = || {
            let mut command = Command::new("/proc/self/exe");
            // Ctrl-C ends a profile, whose last files are then still to be read.
            command.arg0(NAME).process_group(0);
            let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
            let (requests, mut output) = child.stdin.take().zip(child.stdout.take()).expect("both are piped");
            let (sender, replies) = channel();
            std::thread::Builder::new().name("symbols".into()).spawn(move || {
                while protocol::read(&mut output).is_ok_and(|reply| sender.send(reply).is_ok()) {}
                drop(output);
                // The channel closes only once it has been reaped.
                child.wait()
            })?;
            Ok(Self { requests: Some(requests), replies })
        };
        start().map_err(|error: io::Error| Error::system("start the reader of symbols", error))
    }

    /// A reader that has died gives no reply, which the caller is ready for.
    pub(super) fn send(&mut self, request: &Request) {
        let _ = self.requests.as_mut().map(|requests| protocol::write(requests, request));
    }

    pub(super) fn receive(&self, timeout: Duration) -> Option<Reply> {
        self.replies.recv_timeout(timeout).ok()
    }
}

impl Drop for Reader {
    /// Leaves no zombie, unless the process hangs.
    fn drop(&mut self) {
        self.requests = None;
        while self.receive(Duration::from_millis(100)).is_some() {}
    }
}

/// What is kept of one file between requests.
#[derive(Default)]
struct Kept {
    file: Option<Held>,
    /// The file that has its debug information, if that is another.
    debug_file: Option<Held>,
}

/// Answers the requests on standard input, until that ends.
pub(crate) fn serve() -> io::Result<()> {
    let most = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
    let output = Arc::new(Mutex::new(std::fs::File::from(io::stdout().as_fd().try_clone_to_owned()?)));
    let (mut input, mut files) = (BufReader::new(io::stdin()), HashMap::<u32, Arc<Mutex<Kept>>>::new());
    let (new_files, all_files) = channel();
    std::thread::Builder::new().spawn(move || release_files_of_ended_containers(&all_files))?;
    let new_file = || {
        let kept = Arc::<Mutex<Kept>>::default();
        let _ = new_files.send(kept.clone());
        kept
    };
    while let Ok(request) = protocol::read::<Request>(&mut input) {
        let (kept, output) = (files.entry(request.file).or_insert_with(new_file).clone(), output.clone());
        // Without a thread there is no reply, and so no names for that file.
        let _ = std::thread::Builder::new().spawn(move || {
            let reply = answer(&request, &mut kept.lock().unwrap_or_else(PoisonError::into_inner));
            reply.map(|reply| protocol::write(&mut *output.lock().unwrap_or_else(PoisonError::into_inner), &reply))
        });
    }
    // Closing a file on FUSE may hang too.
    std::mem::forget(files);
    Ok(())
}

/// An open file would keep a container's image mounted, and its runtime waits for that to end.
fn release_files_of_ended_containers(new_files: &Receiver<Arc<Mutex<Kept>>>) -> ! {
    /// The requests for a process's last samples come within this time.
    const PAUSE: Duration = Duration::from_millis(50);
    let (mut files, mut had_ended) = (Vec::new(), HashMap::new());
    loop {
        std::thread::sleep(PAUSE);
        files.extend(new_files.try_iter());
        let mut has_ended = HashMap::new();
        for mut kept in files.iter().filter_map(|kept| kept.try_lock().ok()) {
            let Some(pid) = kept.file.as_ref().and_then(|file| file.contained) else { continue };
            has_ended.entry(pid).or_insert_with(|| locate::mount_namespace(pid).is_none());
            if had_ended.get(&pid) == Some(&true) {
                *kept = Kept::default();
            }
        }
        had_ended = has_ended;
    }
}

fn answer(request: &Request, kept: &mut Kept) -> Option<Reply> {
    let mut reply = Reply { task: request.task, file: request.file, ..Reply::default() };
    match request.task() {
        Task::Hold => {
            kept.file = kept.file.take().or_else(|| locate::candidates(request).next());
            return None;
        }
        Task::Symbols => match read_symbols(request, kept) {
            Ok(contents) => reply.contents = Some(contents),
            Err(error) => reply.problem = Some(error.to_string()),
        },
        Task::Lines => {
            let file = kept.debug_file.as_ref().or(kept.file.as_ref()).filter(|file| !file.has_changed());
            reply.debug_sections = file.and_then(|file| elf::debug_sections(file).ok()).unwrap_or_default();
        }
        Task::Check => {
            let has_changed = kept.file.as_ref().is_some_and(Held::has_changed);
            reply.problem = has_changed.then(|| "it was overwritten, and has no build id".to_owned());
        }
    }
    Some(reply)
}

fn read_symbols(request: &Request, kept: &mut Kept) -> io::Result<Contents> {
    match request.identity.kind() {
        Kind::Kernel => listing::kernel(),
        Kind::Jit => {
            kept.file = kept.file.take().or_else(|| locate::jit_map(*request.pids.first()?));
            listing::jit(kept.file.as_ref().ok_or_else(|| io::Error::other("it writes no /tmp/perf-PID.map"))?.open()?)
        }
        Kind::Elf | Kind::Nameless => {
            let mut problem = io::Error::other("it was deleted or replaced, may not be read, or its process had ended");
            for file in kept.file.take().into_iter().chain(locate::candidates(request)) {
                match elf::read(&file, request) {
                    Ok((contents, debug_file)) => {
                        *kept = Kept { file: Some(file), debug_file };
                        return Ok(contents);
                    }
                    Err(error) => problem = error,
                }
            }
            Err(problem)
        }
    }
}
