//! The benchmark's own child processes: loads, the two ends of a ping-pong, and the model collectors.

use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Signal, set_parent_process_death_signal};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::{cgroup, models};

/// Cgroups that are busy: the first spins, and the others work for 0.2 ms in every 5 ms.
pub(crate) const BUSY: usize = 8;
const TRIPS: u32 = 2000;
const BURSTS: usize = 25;

/// A child that is killed when it is dropped.
pub(crate) struct Job(pub Child);

impl Drop for Job {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub(crate) fn own_file() -> std::path::PathBuf {
    std::env::current_exe().expect("the benchmark knows its file")
}

pub(crate) fn own(job: &str, number: usize) -> Command {
    let mut command = Command::new(own_file());
    command.args(["--job", job, &number.to_string()]);
    command
}

pub(crate) fn load() -> Vec<Job> {
    (0..BUSY).map(|number| Job(own("load", number).spawn().expect("a load starts"))).collect()
}

/// The time of one switch between two counted cgroups on one CPU, with a pipe's write and read.
pub(crate) fn switch_ns() -> f64 {
    let output = own("ping", 0).output().expect("the ping-pong runs");
    String::from_utf8_lossy(&output.stdout).trim().parse().expect("the ping-pong prints its time")
}

pub(crate) fn run_if_asked() {
    let args: Vec<String> = std::env::args().collect();
    let [_, flag, job, number] = &args[..] else { return };
    let (true, Ok(number)) = (flag == "--job", number.parse()) else { return };
    set_parent_process_death_signal(Some(Signal::KILL)).expect("a job can be tied to its parent");
    let join = || std::fs::write(cgroup(number).join("cgroup.procs"), std::process::id().to_string());
    let done = match job.as_str() {
        "floor" => models::floor(number),
        "reopen" => models::reopen(number),
        "load" => join().map(|()| work(number == 0)),
        "ping" => join().and_then(|()| ping()),
        _ => join().and_then(|()| pong()),
    };
    std::process::exit(done.inspect_err(|error| eprintln!("{error}")).is_err().into());
}

fn work(spins: bool) {
    loop {
        let start = Instant::now();
        while spins || start.elapsed() < Duration::from_micros(200) {
            std::hint::spin_loop();
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Prints the best of several bursts: interference only ever adds time.
fn ping() -> std::io::Result<()> {
    let allowed = sched_getaffinity(None)?;
    let mut one = CpuSet::new();
    (0..CpuSet::MAX_CPU).rfind(|&cpu| allowed.is_set(cpu)).inspect(|&cpu| one.set(cpu));
    sched_setaffinity(None, &one)?;
    let mut peer = Job(own("pong", 1).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?);
    let (mut to, mut from) = peer.0.stdin.take().zip(peer.0.stdout.take()).expect("both pipes were asked for");
    let mut best = Duration::MAX;
    for _ in 0..BURSTS {
        let start = Instant::now();
        for _ in 0..TRIPS {
            to.write_all(&[0])?;
            from.read_exact(&mut [0])?;
        }
        best = best.min(start.elapsed());
    }
    println!("{}", best.as_nanos() as f64 / f64::from(2 * TRIPS));
    Ok(())
}

fn pong() -> std::io::Result<()> {
    while rustix::io::read(std::io::stdin(), &mut [0])? == 1 {
        rustix::io::write(std::io::stdout(), &[0])?;
    }
    Ok(())
}
