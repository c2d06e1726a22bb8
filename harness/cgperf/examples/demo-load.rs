//! The book's workloads: small jobs whose right measurements are known in advance.
//!
//! It needs no crate, so `rustc --edition 2024 -O demo-load.rs` builds it too.
#![allow(unsafe_code, reason = "the workloads are inline assembly and raw mappings")]

use std::ffi::{c_int, c_void};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::ExitCode;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::{Duration, Instant};

const USAGE: &str = "\
usage: demo-load loop INSTRUCTIONS       retire that many instructions, or `forever`
       demo-load reserve PAGE_SIZE PAGES map hugepages, and hold them in the background
       demo-load touch PAGES             have the holder in this folder fault in its next pages
       demo-load walk small|huge SIZE    read SIZE of memory at random, on pages of that kind; add `forever` to go on
       demo-load spin THREADS SECONDS    keep that many threads busy; add a PERCENT to work only in bursts
       demo-load fill fresh|same ROUNDS  fill a buffer that many times or `forever`, mapped afresh or the same
Sizes end in K, M or G.";

/// Where `touch` finds the process that `reserve` left behind.
const HOLDER_SOCKET: &str = "demo-load.sock";
const TOUCHED: u8 = b'.';
const BUS_ERROR: u8 = b'!';

// These values are the same on x86-64 and arm64.
const PROT_READ_WRITE: c_int = 0x3;
const MAP_PRIVATE_ANONYMOUS: c_int = 0x22;
const MAP_HUGETLB: c_int = 0x4_0000;
const MAP_HUGE_SHIFT: u32 = 26;
const MADV_HUGEPAGE: c_int = 14;
const MADV_NOHUGEPAGE: c_int = 15;
const SIGBUS: c_int = 7;

unsafe extern "C" {
    fn mmap(at: *mut c_void, len: usize, prot: c_int, flags: c_int, fd: c_int, offset: i64) -> *mut c_void;
    fn munmap(at: *mut c_void, len: usize) -> c_int;
    fn madvise(at: *mut c_void, len: usize, advice: c_int) -> c_int;
    fn fork() -> c_int;
    fn daemon(keep_folder: c_int, keep_stdio: c_int) -> c_int;
    fn signal(number: c_int, handler: extern "C" fn(c_int)) -> usize;
    fn write(fd: c_int, bytes: *const c_void, len: usize) -> isize;
    fn _exit(status: c_int) -> !;
}

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

fn main() -> ExitCode {
    let args: Vec<_> = std::env::args_os().skip(1).map(|arg| arg.to_string_lossy().into_owned()).collect();
    match run(&args.iter().map(String::as_str).collect::<Vec<_>>()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("demo-load: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(args: &[&str]) -> Outcome {
    match *args {
        ["loop", instructions] => retire(count_or_forever(instructions)?),
        ["reserve", page_size, pages] => reserve(size(page_size)?, count(pages)?),
        ["touch", pages] => touch(count(pages)?),
        ["walk", pages @ ("small" | "huge"), bytes] => walk(size(bytes)?, pages == "huge", 5_000_000),
        ["walk", pages @ ("small" | "huge"), bytes, "forever"] => walk(size(bytes)?, pages == "huge", u64::MAX),
        ["spin", threads, seconds] => spin(count(threads)?, count(seconds)?, 100),
        ["spin", threads, seconds, percent] => spin(count(threads)?, count(seconds)?, count(percent)?),
        ["fill", buffer @ ("fresh" | "same"), rounds] => fill(buffer == "fresh", count_or_forever(rounds)?),
        _ => Err(format!("expected one of these commands\n{USAGE}").into()),
    }
}

fn count(text: &str) -> Outcome<usize> {
    let number = text.replace('_', "").parse().ok().filter(|&number| number > 0);
    Ok(number.ok_or_else(|| format!("`{text}` is not a count. Give a whole number above 0."))?)
}

fn count_or_forever(text: &str) -> Outcome<usize> {
    if text == "forever" { Ok(usize::MAX) } else { count(text) }
}

fn size(text: &str) -> Outcome<usize> {
    [('K', 1 << 10), ('M', 1 << 20), ('G', 1 << 30)]
        .into_iter()
        .find_map(|(suffix, unit)| count(text.strip_suffix(suffix)?).ok()?.checked_mul(unit))
        .ok_or_else(|| format!("`{text}` is not a size. Write it like 64K, 2M or 1G.").into())
}

/// Runs a loop of two instructions. It is assembly, so no compiler setting changes the count.
fn retire(instructions: usize) -> Outcome {
    let turns = instructions.div_ceil(2);
    // SAFETY: the loop changes only its own register and the flags.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("2: dec {0}", "jnz 2b", inout(reg) turns => _, options(nomem, nostack));
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("2: subs {0}, {0}, 1", "b.ne 2b", inout(reg) turns => _, options(nomem, nostack));
    }
    if cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) {
        Ok(())
    } else {
        Err(format!("cannot run {turns} turns: the loop is written for x86-64 and arm64 only").into())
    }
}

/// Each thread computes for `percent` of every fifth of a second, and sleeps for the rest.
fn spin(threads: usize, seconds: usize, percent: usize) -> Outcome {
    const PERIOD_MS: u128 = 200;
    if percent > 100 {
        return Err("a percentage is at most 100".into());
    }
    let start = Instant::now();
    let work = move || {
        while start.elapsed().as_secs() < seconds as u64 {
            let into_period_ms = start.elapsed().as_millis() % PERIOD_MS;
            if into_period_ms < PERIOD_MS * percent as u128 / 100 {
                (0..10_000).for_each(|turn| _ = std::hint::black_box(turn));
            } else {
                std::thread::sleep(Duration::from_millis((PERIOD_MS - into_period_ms) as u64));
            }
        }
    };
    for _ in 1..threads {
        std::thread::Builder::new().spawn(work)?;
    }
    work();
    Ok(())
}

/// Fills a buffer over and over, as a solver does with a temporary array in its inner loop.
fn fill(is_fresh: bool, rounds: usize) -> Outcome {
    // Too small for a transparent hugepage.
    const BYTES: usize = 1 << 20;
    let mut buffer = map(BYTES, 0)?;
    for round in 0..rounds {
        if is_fresh {
            // SAFETY: the mapping is ours, and the only reference to it is replaced before it is used again.
            unsafe { munmap(buffer.as_mut_ptr().cast(), BYTES) };
            buffer = map(BYTES, 0)?;
        }
        // SAFETY: the buffer is that long, and any bytes make a valid `u64`. This is fast in an unoptimised build too.
        unsafe { buffer.as_mut_ptr().cast::<u8>().write_bytes(round as u8, BYTES) };
        std::hint::black_box(&mut *buffer);
    }
    Ok(())
}

/// Maps zeroed memory, which stays until it is unmapped or the process ends.
fn map(bytes: usize, flags: c_int) -> io::Result<&'static mut [u64]> {
    // SAFETY: a new anonymous mapping overlaps nothing.
    let start = unsafe { mmap(std::ptr::null_mut(), bytes, PROT_READ_WRITE, MAP_PRIVATE_ANONYMOUS | flags, -1, 0) };
    if start as isize == -1 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the mapping is page-aligned, `bytes` long, and known to nobody else.
    Ok(unsafe { std::slice::from_raw_parts_mut(start.cast(), bytes / 8) })
}

/// The connection on which the holder reports a SIGBUS.
static CLIENT: AtomicI32 = AtomicI32::new(-1);

extern "C" fn report_bus_error(_: c_int) {
    // SAFETY: both calls are async-signal-safe, and the buffer holds the one byte written.
    unsafe {
        write(CLIENT.load(Ordering::Relaxed), [BUS_ERROR].as_ptr().cast(), 1);
        _exit(128 + SIGBUS);
    }
}

/// Returns to the shell once the pages are reserved. A child holds them, and serves `touch`.
fn reserve(page_size: usize, pages: usize) -> Outcome {
    if !page_size.is_power_of_two() {
        return Err("a page size is a power of two. /sys/kernel/mm/hugepages lists this host's.".into());
    }
    if UnixStream::connect(HOLDER_SOCKET).is_ok() {
        return Err("this folder already has a holder. End it, or use another folder.".into());
    }
    let bytes = page_size.checked_mul(pages).ok_or("that is more memory than can be addressed")?;
    let (mut verdict, mut tell_parent) = io::pipe()?;
    // A private reservation belongs to the process that maps it, and a child does not inherit it. So the holder
    // maps, while a second process waits in the foreground for its verdict.
    // SAFETY: the process has one thread.
    match unsafe { fork() } {
        -1 => return Err(io::Error::last_os_error().into()),
        0 => drop(verdict),
        _ => {
            drop(tell_parent);
            let failure = io::read_to_string(&mut verdict)?;
            if !failure.is_empty() {
                return Err(format!("cannot reserve {pages} pages: {failure}").into());
            }
            println!("pages reserved: {pages}");
            return Ok(());
        }
    }
    let (memory, listener) = become_holder(bytes, page_size).inspect_err(|error| {
        let _ = write!(tell_parent, "{error}");
    })?;
    drop(tell_parent);

    let mut untouched = memory.chunks_mut(page_size / 8);
    for client in listener.incoming() {
        let mut client = client?;
        CLIENT.store(client.as_raw_fd(), Ordering::Relaxed);
        let mut wanted = [0; size_of::<usize>()];
        if client.read_exact(&mut wanted).is_err() {
            continue;
        }
        for page in untouched.by_ref().take(usize::from_ne_bytes(wanted)) {
            page[0] = 1;
            std::hint::black_box(page);
            client.write_all(&[TOUCHED])?;
        }
    }
    Ok(())
}

fn become_holder(bytes: usize, page_size: usize) -> io::Result<(&'static mut [u64], UnixListener)> {
    // SAFETY: the process has one thread, and the handler is async-signal-safe.
    unsafe {
        if daemon(1, 0) != 0 {
            return Err(io::Error::last_os_error());
        }
        signal(SIGBUS, report_bus_error);
    }
    let memory = map(bytes, MAP_HUGETLB | (page_size.ilog2() << MAP_HUGE_SHIFT) as c_int)?;
    // An earlier holder's socket outlives it.
    let _ = std::fs::remove_file(HOLDER_SOCKET);
    Ok((memory, UnixListener::bind(HOLDER_SOCKET)?))
}

fn touch(pages: usize) -> Outcome {
    let mut holder = UnixStream::connect(HOLDER_SOCKET)
        .map_err(|error| format!("no holder answers in this folder: {error}. Run `demo-load reserve` first."))?;
    holder.write_all(&pages.to_ne_bytes())?;
    let mut reply = Vec::new();
    holder.read_to_end(&mut reply)?;
    let touched = reply.iter().filter(|&&byte| byte == TOUCHED).count();
    println!("pages touched: {touched}");
    if reply.last() == Some(&BUS_ERROR) {
        Err("the holder got SIGBUS on the next page, and has ended".into())
    } else if touched < pages {
        Err("the holder has no more pages. Reserve more.".into())
    } else {
        Ok(())
    }
}

/// Fills a table, then reads it at places that each depend on the last read, as a hash join or a graph search does.
fn walk(bytes: usize, on_hugepages: bool, reads: u64) -> Outcome {
    const ALIGNMENT: usize = 2 << 20;
    let mapping = map(bytes.saturating_add(ALIGNMENT), 0).map_err(|error| format!("cannot map the table: {error}"))?;
    let advice = if on_hugepages { MADV_HUGEPAGE } else { MADV_NOHUGEPAGE };
    let start = mapping.as_ptr().align_offset(ALIGNMENT);
    let table = &mut mapping[start..start + bytes / 8];
    // SAFETY: the range is ours, and this advice does not change its contents.
    if unsafe { madvise(table.as_mut_ptr().cast(), bytes, advice) } != 0 {
        let error = io::Error::last_os_error();
        return Err(format!("madvise: {error}. The kernel must have transparent hugepages.").into());
    }

    let began = Instant::now();
    table.fill(1);
    let table = std::hint::black_box(table);
    let filled = Instant::now();
    let mut state = 1_u64;
    for _ in 0..reads {
        let index = (u128::from(state) * table.len() as u128) >> 64;
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(table[index as usize]);
    }
    std::hint::black_box(state);
    let walked = filled.elapsed();

    let rollup = std::fs::read_to_string("/proc/self/smaps_rollup")?;
    let huge_kib = rollup
        .lines()
        .find_map(|line| line.strip_prefix("AnonHugePages:")?.trim().strip_suffix(" kB")?.parse::<usize>().ok())
        .ok_or("/proc/self/smaps_rollup has no AnonHugePages line")?;
    println!("on hugepages: {} of {} MiB", huge_kib >> 10, bytes >> 20);
    println!("fill: {} ms", (filled - began).as_millis());
    println!("read: {} ns each", walked.as_nanos() / u128::from(reads));
    Ok(())
}
