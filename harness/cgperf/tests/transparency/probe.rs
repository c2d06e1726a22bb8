//! The command under test: this program, started with `--probe LOG MODE`. It writes what happens to it into the log.

use std::fs::File;
use std::io::Write;
use std::time::Duration;

use nix::sys::signal::{SigSet, Signal, killpg};
use nix::sys::signalfd::SignalFd;
use nix::unistd::{Pid, getpgrp, setpgid};

/// It ends at this signal, which the kernel delivers after any other.
pub(crate) fn last_signal() -> i32 {
    libc::SIGRTMAX()
}

pub(crate) fn run_if_asked() {
    let arguments: Vec<String> = std::env::args().collect();
    let [_, flag, log, mode] = &arguments[..] else { return };
    if flag != "--probe" {
        return;
    }
    // Of repeated runs, only the one that finds the log there acts.
    let Ok(mut log) = File::options().append(true).open(log) else {
        File::create(log).unwrap();
        std::process::exit(0);
    };
    if log.metadata().unwrap().len() > 0 {
        log.write_all(b"ran again\n").unwrap();
        std::process::exit(0);
    }
    let mut caught = SigSet::all();
    match mode.as_str() {
        "leaves-its-group" => _ = setpgid(Pid::from_raw(0), Pid::from_raw(0)),
        "stops" => caught.remove(Signal::SIGTSTP),
        _ => {}
    }
    caught.thread_block().unwrap();
    let signals = SignalFd::new(&caught).unwrap();
    log.write_all(b"ready\n").unwrap();
    match mode.as_str() {
        "signals-its-group" => killpg(getpgrp(), Signal::SIGUSR1).unwrap(),
        "closes-its-output" => nix::unistd::close(1).unwrap(),
        _ => {}
    }
    loop {
        let info = signals.read_signal().unwrap().unwrap();
        if info.ssi_signo as i32 == last_signal() {
            std::process::exit(0);
        }
        log.write_all(format!("signal {} with {}\n", info.ssi_signo, info.ssi_int).as_bytes()).unwrap();
        if mode == "cleans-up" {
            std::thread::sleep(Duration::from_secs(600));
        }
    }
}
