//! What a context switch costs the workloads: processes on one CPU pass a byte back and forth.

use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Instant;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::cgroup;
use crate::jobs::{self, Job};

/// How far below its counted cgroup each of the deep pair lies.
const DEPTH: usize = 20;
const TRIPS: u32 = 100;
const BURSTS: usize = 300;

/// Nanoseconds for a switch, with a pipe's write and read: within a cgroup, between two, and between two deep ones.
pub(crate) type SwitchTimes = [f64; 3];

/// The cgroups of the two ends, for each of the [`SwitchTimes`].
fn pairs() -> [[PathBuf; 2]; 3] {
    let deep = |number| cgroup(number).join("d/".repeat(DEPTH));
    [[cgroup(0), cgroup(0)], [cgroup(0), cgroup(1)], [deep(2), deep(3)]]
}

pub(crate) fn make_cgroups() -> io::Result<()> {
    pairs().iter().flatten().try_for_each(std::fs::create_dir_all)
}

pub(crate) fn remove_cgroups() -> io::Result<()> {
    let [.., deep] = pairs();
    deep.iter().flat_map(|leaf| leaf.ancestors().take(DEPTH)).try_for_each(std::fs::remove_dir)
}

pub(crate) fn measure() -> SwitchTimes {
    [0, 1, 2].map(|pair| {
        let output = jobs::own("ping", pair).output().expect("the ping-pong runs");
        String::from_utf8_lossy(&output.stdout).trim().parse().expect("the ping-pong prints its time")
    })
}

/// Noise only ever adds time, so the best of many runs is the estimate.
pub(crate) fn best(runs: impl Iterator<Item = SwitchTimes>) -> SwitchTimes {
    runs.fold([f64::INFINITY; 3], |best, run| std::array::from_fn(|pair| best[pair].min(run[pair])))
}

/// Prints the time of a switch in the fastest of many short bursts.
pub(crate) fn ping(pair: usize) -> io::Result<()> {
    jobs::join(&pairs()[pair][0])?;
    let allowed = sched_getaffinity(None)?;
    let mut one = CpuSet::new();
    (0..CpuSet::MAX_CPU).rfind(|&cpu| allowed.is_set(cpu)).inspect(|&cpu| one.set(cpu));
    sched_setaffinity(None, &one)?;
    let mut peer = Job(jobs::own("pong", pair).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?);
    let (to, from) = peer.0.stdin.as_mut().zip(peer.0.stdout.as_mut()).expect("both pipes were asked for");
    let mut fastest_ns = f64::INFINITY;
    for _ in 0..BURSTS {
        let start = Instant::now();
        (0..TRIPS).try_for_each(|_| to.write_all(&[0]).and_then(|()| from.read_exact(&mut [0])))?;
        fastest_ns = fastest_ns.min(start.elapsed().as_nanos() as f64 / f64::from(2 * TRIPS));
    }
    println!("{fastest_ns}");
    Ok(())
}

pub(crate) fn pong(pair: usize) -> io::Result<()> {
    jobs::join(&pairs()[pair][1])?;
    while rustix::io::read(io::stdin(), &mut [0])? == 1 {
        rustix::io::write(io::stdout(), &[0])?;
    }
    Ok(())
}
