//! The benchmark's own child processes: loads, the two ends of a ping-pong, and the model collectors.

use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Signal, set_parent_process_death_signal};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::measure::median;
use crate::{cgroup, models};

/// Cgroups that are busy: the first spins, and the others work for 0.2 ms in every 5 ms.
pub(crate) const BUSY: usize = 8;
const TRIPS: u32 = 100;
const BURSTS: usize = 101;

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

/// The time of a switch within a cgroup, with a pipe's write and read, and how much longer one between two cgroups takes.
pub(crate) fn switch_ns() -> (f64, f64) {
    let output = own("ping", 0).output().expect("the ping-pong runs");
    let parse = |(within, extra): (&str, &str)| within.parse().ok().zip(extra.parse().ok());
    String::from_utf8_lossy(&output.stdout)
        .trim()
        .split_once(' ')
        .and_then(parse)
        .expect("the ping-pong prints its times")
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

/// Short bursts with a peer in the same cgroup and with one in another take turns, so the machine's drift cancels.
fn ping() -> std::io::Result<()> {
    let allowed = sched_getaffinity(None)?;
    let mut one = CpuSet::new();
    (0..CpuSet::MAX_CPU).rfind(|&cpu| allowed.is_set(cpu)).inspect(|&cpu| one.set(cpu));
    sched_setaffinity(None, &one)?;
    let peer = |number| own("pong", number).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().map(Job);
    let (mut near, mut far) = (peer(0)?, peer(1)?);
    let burst = |Job(peer): &mut Job| {
        let (to, from) = peer.stdin.as_mut().zip(peer.stdout.as_mut()).expect("both pipes were asked for");
        let start = Instant::now();
        (0..TRIPS).try_for_each(|_| to.write_all(&[0]).and_then(|()| from.read_exact(&mut [0])))?;
        std::io::Result::Ok(start.elapsed().as_nanos() as f64 / f64::from(2 * TRIPS))
    };
    let (mut within, mut extra) = (Vec::new(), Vec::new());
    for _ in 0..BURSTS {
        let base = burst(&mut near)?;
        extra.push(burst(&mut far)? - base);
        within.push(base);
    }
    println!("{} {}", median(within), median(extra));
    Ok(())
}

fn pong() -> std::io::Result<()> {
    while rustix::io::read(std::io::stdin(), &mut [0])? == 1 {
        rustix::io::write(std::io::stdout(), &[0])?;
    }
    Ok(())
}
