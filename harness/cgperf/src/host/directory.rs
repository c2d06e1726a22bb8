//! Looks up users who are not in `/etc/passwd`, such as those of LDAP or SSSD.
//!
//! `getent` does the asking, in a process of its own. A static program crashes if it loads the host's NSS modules, and
//! a call into one cannot be interrupted while its server is silent. Answers are cached for the whole program.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::{Arc, Condvar, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Signal, set_parent_process_death_signal};

/// A lookup is killed after this long.
const TIME_LIMIT: Duration = Duration::from_secs(10);
const MOST_CONCURRENT_LOOKUPS: usize = 16;
/// How long an account is cached, and how long the lack of one.
const HIT_LIFETIME: Duration = Duration::from_secs(3600);
const MISS_LIFETIME: Duration = Duration::from_secs(30);

pub(super) static DIRECTORY: LazyLock<Directory> = LazyLock::new(|| Directory::new(getent));

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Account {
    pub name: String,
    pub uid: u32,
    pub home: Option<String>,
}

impl Account {
    /// Parses a line of `/etc/passwd`.
    pub(super) fn parse(line: &str) -> Option<Self> {
        let fields: Vec<&str> = line.split(':').collect();
        let (uid, home) = (fields.get(2)?.parse().ok()?, fields.get(5).map(|home| (*home).to_owned()));
        // Under `compat`, these lines import and exclude the directory's users.
        (!line.starts_with(['+', '-', '#'])).then(|| Self { name: fields[0].to_owned(), uid, home })
    }
}

struct Entry {
    /// The latest that was found. It is kept while the directory is down.
    account: Option<Account>,
    asked: Instant,
    is_running: bool,
    /// Whether the key has been looked up before, so that the latest answer will do meanwhile.
    is_refresh: bool,
}

impl Entry {
    fn is_stale(&self) -> bool {
        !self.is_running && self.asked.elapsed() > if self.account.is_some() { HIT_LIFETIME } else { MISS_LIFETIME }
    }
}

/// A cache whose keys are names and decimal uids.
#[derive(Clone)]
pub(super) struct Directory {
    ask: fn(&str) -> Option<Account>,
    entries: Arc<Mutex<HashMap<String, Entry>>>,
    answered: Arc<Condvar>,
}

impl Directory {
    fn new(ask: fn(&str) -> Option<Account>) -> Self {
        Self { ask, entries: Arc::default(), answered: Arc::default() }
    }

    pub(super) fn cached(&self, key: &str) -> Option<Account> {
        self.entries().get(key)?.account.clone()
    }

    /// Looks up the keys that are not cached, side by side, and waits at most `timeout` for the answers.
    ///
    /// A lookup that has run for longer than `timeout` is not waited for again, and neither is the refresh of an
    /// answer. Both go on in the background.
    pub(super) fn fetch(&self, keys: &[String], timeout: Duration) {
        let deadline = Instant::now() + timeout;
        let mut entries = self.entries();
        loop {
            let mut unasked: Vec<&String> =
                keys.iter().filter(|key| entries.get(*key).is_none_or(Entry::is_stale)).collect();
            let mut running = entries.values().filter(|entry| entry.is_running).count();
            while running < MOST_CONCURRENT_LOOKUPS
                && let Some(key) = unasked.pop()
            {
                running += 1;
                self.start(key, &mut entries);
            }
            // Any answer makes room for a key that is still to be asked.
            let awaited =
                entries.iter().filter(|(key, entry)| !entry.is_refresh && (!unasked.is_empty() || keys.contains(key)));
            let latest = awaited.filter(|(_, entry)| entry.is_running).map(|(_, entry)| entry.asked).max();
            let left = latest.and_then(|asked| (asked + timeout).min(deadline).checked_duration_since(Instant::now()));
            let Some(left) = left else { return };
            entries = self.answered.wait_timeout(entries, left).unwrap_or_else(PoisonError::into_inner).0;
        }
    }

    fn start(&self, key: &str, entries: &mut HashMap<String, Entry>) {
        let (directory, its_key) = (self.clone(), key.to_owned());
        let thread = std::thread::Builder::new().spawn(move || {
            let account = (directory.ask)(&its_key);
            if let Some(entry) = directory.entries().get_mut(&its_key) {
                (entry.account, entry.is_running) = (account.or(entry.account.take()), false);
            }
            directory.answered.notify_all();
        });
        let earlier = entries.remove(key);
        let (is_refresh, account) = (earlier.is_some(), earlier.and_then(|entry| entry.account));
        entries
            .insert(key.to_owned(), Entry { account, asked: Instant::now(), is_running: thread.is_ok(), is_refresh });
    }

    fn entries(&self) -> MutexGuard<'_, HashMap<String, Entry>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn getent(key: &str) -> Option<Account> {
    // It would be taken for an option.
    if key.starts_with('-') {
        return None;
    }
    Account::parse(&first_line_of("getent", &["passwd", key])?)
}

/// The first line that a program such as `getent` or `id` prints. `None` if it prints none within the time limit.
pub(crate) fn first_line_of(program: &str, arguments: &[&str]) -> Option<String> {
    let output = run(program, arguments).inspect_err(|error| log::debug!("{program} {arguments:?}: {error}")).ok()?;
    String::from_utf8_lossy(&output).lines().next().map(str::to_owned)
}

#[allow(unsafe_code)]
fn run(program: &str, arguments: &[&str]) -> io::Result<Vec<u8>> {
    let mut path = std::env::var_os("PATH").filter(|path| !path.is_empty()).map_or(OsString::new(), |mut path| {
        path.push(":");
        path
    });
    path.push("/usr/bin:/bin");
    let mut command = Command::new(program);
    command.args(arguments).env("PATH", path).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    // SAFETY: the closure makes one system call, which ends a hung lookup when this program exits.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
    let mut child = command.spawn()?;
    let output = read_first_line(child.stdout.take().expect("it is piped"));
    let _ = child.kill();
    let _ = child.wait();
    output
}

fn read_first_line(mut pipe: std::process::ChildStdout) -> io::Result<Vec<u8>> {
    let (deadline, mut output, mut buffer) = (Instant::now() + TIME_LIMIT, Vec::new(), [0; 4096]);
    while !output.contains(&b'\n') {
        let left = deadline.checked_duration_since(Instant::now()).ok_or(io::ErrorKind::TimedOut)?;
        match poll(&mut [PollFd::new(&pipe, PollFlags::IN)], Timespec::try_from(left).ok().as_ref()) {
            Ok(0) | Err(rustix::io::Errno::INTR) => continue,
            ready => ready?,
        };
        match pipe.read(&mut buffer)? {
            0 => return Err(io::ErrorKind::NotFound.into()),
            length => output.extend(&buffer[..length]),
        }
    }
    Ok(output)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    const FOR_EVER: Duration = Duration::from_secs(3600);

    fn account(uid: &str) -> Option<Account> {
        Account::parse(&format!("user{uid}:x:{uid}"))
    }

    #[test]
    fn each_key_is_asked_for_once_whether_or_not_it_is_found() {
        static CALLS: AtomicUsize = AtomicUsize::new(0);
        let directory = Directory::new(|key| {
            CALLS.fetch_add(1, Ordering::Relaxed);
            account(key)
        });
        let keys: Vec<String> = (0..100).map(|uid| uid.to_string()).chain(["nobody".to_owned()]).collect();
        directory.fetch(&keys, FOR_EVER);
        directory.fetch(&keys, FOR_EVER);
        assert_eq!(CALLS.load(Ordering::Relaxed), keys.len());
        assert!(keys.iter().all(|key| directory.cached(key) == account(key)));
    }

    #[test]
    fn a_hung_lookup_is_waited_for_once_and_its_late_answer_is_kept() {
        static SERVER: Mutex<()> = Mutex::new(());
        let directory = Directory::new(|key| {
            let _answering = (key == "1").then(|| SERVER.lock());
            account(key)
        });
        let silence = SERVER.lock();
        // A wait at each of these calls would add up to hours.
        (0..100_000).for_each(|_| directory.fetch(&["1".to_owned()], Duration::from_millis(100)));
        directory.fetch(&["2".to_owned()], FOR_EVER);
        assert_eq!([directory.cached("1"), directory.cached("2")], [None, account("2")]);
        drop(silence);
        directory.fetch(&["1".to_owned()], FOR_EVER);
        assert_eq!(directory.cached("1"), account("1"));
    }
}
