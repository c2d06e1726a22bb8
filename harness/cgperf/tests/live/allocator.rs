//! Programs that take pool pages, which the test program becomes when it is started with `--pages`.
//!
//! - `try WAY PAGES` maps and touches pages of 2 MiB, and prints `ok`, the errno or `SIGBUS`.
//! - `hold WAY PAGES TOUCHED PROCESSES` keeps them mapped in that many processes, until it is killed.
//! - `obey SOCKET CGROUP` does what each line from the socket says.
//!
//! A way is `mmap`, `unreserved`, `shared`, `memfd`, `shmget`, or the path of a file, with `private:` before it or not.
#![allow(unsafe_code, reason = "they map memory and fork")]

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::net::UnixStream;

use rustix::fs::MemfdFlags;
use rustix::process::{Signal, set_parent_process_death_signal};
use rustix::thread::CpuSet;

pub(crate) const PAGE: usize = 2 << 20;

struct Region {
    start: *mut u8,
    pages: usize,
    segment: Option<i32>,
}

fn checked(result: isize) -> io::Result<isize> {
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

impl Region {
    fn map(way: &str, pages: usize) -> io::Result<Self> {
        let (bytes, anonymous) = (pages * PAGE, libc::MAP_ANONYMOUS | libc::MAP_HUGETLB);
        let open = |path| File::options().read(true).write(true).create(true).truncate(false).open(path);
        let mmap = |flags, descriptor| {
            // SAFETY: a new mapping overlaps nothing.
            let start = unsafe {
                libc::mmap(std::ptr::null_mut(), bytes, libc::PROT_READ | libc::PROT_WRITE, flags, descriptor, 0)
            };
            Ok(Self { start: checked(start as isize)? as *mut u8, pages, segment: None })
        };
        match (way, way.strip_prefix("private:")) {
            ("mmap", _) => mmap(libc::MAP_PRIVATE | anonymous, -1),
            ("unreserved", _) => mmap(libc::MAP_PRIVATE | libc::MAP_NORESERVE | anonymous, -1),
            ("shared", _) => mmap(libc::MAP_SHARED | anonymous, -1),
            ("memfd", _) => {
                // The descriptor stays open, and so keeps the pages after they are unmapped.
                mmap(libc::MAP_SHARED, rustix::fs::memfd_create("pages", MemfdFlags::HUGETLB)?.into_raw_fd())
            }
            ("shmget", _) => {
                // SAFETY: the call takes no pointer.
                let id = checked(unsafe { libc::shmget(libc::IPC_PRIVATE, bytes, libc::SHM_HUGETLB | 0o600) } as isize)?
                    as i32;
                // SAFETY: the kernel chooses a free address.
                let start = checked(unsafe { libc::shmat(id, std::ptr::null(), 0) } as isize)?;
                Ok(Self { start: start as *mut u8, pages, segment: Some(id) })
            }
            (_, Some(path)) => mmap(libc::MAP_PRIVATE, open(path)?.as_raw_fd()),
            (path, None) => mmap(libc::MAP_SHARED, open(path)?.as_raw_fd()),
        }
    }

    fn write(&self, page: usize) {
        // SAFETY: the page lies in the region, which is writable.
        unsafe { self.start.add(page % self.pages * PAGE).write_volatile(1) }
    }

    fn read(&self, page: usize) {
        // SAFETY: the page lies in the region.
        unsafe { self.start.add(page % self.pages * PAGE).read_volatile() };
    }

    fn unmap(self) {
        // SAFETY: nothing else refers to the region.
        checked(unsafe { libc::munmap(self.start.cast(), self.pages * PAGE) } as isize).unwrap();
    }
}

/// The child's id in the parent, and `None` in the child.
fn fork() -> Option<i32> {
    // SAFETY: the process has one thread.
    Some(checked(unsafe { libc::fork() } as isize).unwrap() as i32).filter(|&pid| pid != 0)
}

pub(crate) fn run_if_asked() {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let number = |text: &str| text.parse::<usize>().unwrap();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["--pages", "try", way, pages] => println!("{}", outcome(way, number(pages))),
        ["--pages", "hold", way, pages, touched, processes] => {
            hold(way, number(pages), number(touched), number(processes))
        }
        ["--pages", "obey", socket, cgroup] => obey(socket, cgroup),
        _ => return,
    }
    std::process::exit(0);
}

fn outcome(way: &str, pages: usize) -> String {
    let attempt = || {
        let region = Region::map(way, pages)?;
        if let Some(id) = region.segment {
            // SAFETY: this command reads no buffer.
            unsafe { libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut()) };
        }
        (0..pages).for_each(|page| region.write(page));
        io::Result::Ok(())
    };
    let Some(child) = fork() else {
        std::process::exit(attempt().map_or_else(|error| error.raw_os_error().unwrap(), |()| 0))
    };
    let status = nix::sys::wait::waitpid(nix::unistd::Pid::from_raw(child), None).unwrap();
    if way.starts_with('/') {
        let _ = std::fs::remove_file(way);
    }
    match status {
        nix::sys::wait::WaitStatus::Exited(_, 0) => "ok".to_owned(),
        nix::sys::wait::WaitStatus::Exited(_, errno) => format!("{:?}", nix::errno::Errno::from_raw(errno)),
        nix::sys::wait::WaitStatus::Signaled(_, signal, _) => signal.to_string(),
        other => panic!("{other:?}"),
    }
}

/// Every process reads every touched page. The line `ready` follows once all have.
fn hold(way: &str, pages: usize, touched: usize, processes: usize) {
    let region = Region::map(way, pages).unwrap();
    (0..touched).for_each(|page| region.write(page));
    let (done, still_working) = io::pipe().unwrap();
    let is_child = (1..processes).any(|_| fork().is_none());
    if is_child {
        set_parent_process_death_signal(Some(Signal::KILL)).unwrap();
        (0..touched).for_each(|page| region.read(page));
    }
    drop(still_working);
    if !is_child {
        io::read_to_string(done).unwrap();
        println!("ready");
    }
    loop {
        std::thread::park();
    }
}

/// It greets with its id, answers each order with a line, and ends when the socket closes. A child connects anew.
fn obey(socket: &str, cgroup: &str) {
    std::fs::write(format!("{cgroup}/cgroup.procs"), "0").unwrap();
    let connect = || {
        let mut stream = UnixStream::connect(socket).unwrap();
        writeln!(stream, "{}", std::process::id()).unwrap();
        BufReader::new(stream)
    };
    let (mut stream, mut regions) = (connect(), Vec::<Region>::new());
    loop {
        let mut order = String::new();
        if stream.read_line(&mut order).unwrap_or(0) == 0 {
            return;
        }
        let words: Vec<&str> = order.split_whitespace().collect();
        let number = |place: usize| words[place].parse::<usize>().unwrap();
        let mut answer = String::new();
        match words[0] {
            "map" => {
                let region = Region::map(words[1], number(2)).ok();
                answer.extend(region.as_ref().and_then(|region| region.segment).map(|id| id.to_string()));
                regions.extend(region);
            }
            "cpu" => {
                let mut cpus = CpuSet::new();
                cpus.set(number(1));
                rustix::thread::sched_setaffinity(None, &cpus).unwrap();
            }
            "fork" if fork().is_none() => {
                stream = connect();
                continue;
            }
            "write" if !regions.is_empty() => regions[number(1) % regions.len()].write(number(2)),
            "read" if !regions.is_empty() => regions[number(1) % regions.len()].read(number(2)),
            "unmap" if !regions.is_empty() => regions.remove(number(1) % regions.len()).unmap(),
            _ => {}
        }
        writeln!(stream.get_mut(), "{answer}").unwrap();
    }
}
