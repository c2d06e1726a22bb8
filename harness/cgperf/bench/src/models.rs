//! Two collectors to compare with: the least that reading descriptors can cost, and a model of koordlet's design.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{FromRawFd, IntoRawFd};

use perf_event::events::{Hardware, Software};
use perf_event::{Builder, Counter, ReadFormat};

use crate::{INTERVAL, cgroup};

/// The group that every collector counts: cycles and instructions, or two software events without a PMU.
pub(crate) fn events() -> (&'static str, [Builder<'static>; 2]) {
    let (names, mut builders) = match Builder::new(Hardware::CPU_CYCLES).build() {
        Ok(_) => ("cycles,instructions", [Hardware::CPU_CYCLES, Hardware::INSTRUCTIONS].map(Builder::new)),
        Err(_) => ("task-clock,page-faults", [Software::TASK_CLOCK, Software::PAGE_FAULTS].map(Builder::new)),
    };
    for builder in &mut builders {
        builder.include_kernel().include_hv().attrs_mut().read_format =
            (ReadFormat::GROUP | ReadFormat::TOTAL_TIME_ENABLED | ReadFormat::TOTAL_TIME_RUNNING).bits();
    }
    (names, builders)
}

/// A started group, leader first, for each cgroup and CPU.
fn open(cgroups: usize, builders: &[Builder<'static>; 2]) -> io::Result<Vec<[Counter; 2]>> {
    let cpus = std::thread::available_parallelism()?.get();
    let mut groups = Vec::new();
    for number in 0..cgroups {
        let dir = File::open(cgroup(number))?;
        for cpu in 0..cpus {
            let [mut leader, mut member]: [Builder<'_>; 2] = builders.clone();
            let mut leader = leader.observe_cgroup(&dir).one_cpu(cpu).build()?;
            let member = member.observe_cgroup(&dir).one_cpu(cpu).build_with_group(&mut leader)?;
            leader.reset_group()?;
            leader.enable_group()?;
            groups.push([leader, member]);
        }
    }
    Ok(groups)
}

#[allow(unsafe_code)]
fn into_file(counter: Counter) -> File {
    // SAFETY: `into_raw_fd` gives up the ownership of an open descriptor.
    unsafe { File::from_raw_fd(counter.into_raw_fd()) }
}

/// One read of each group, and nothing else: no arithmetic and no results.
pub(crate) fn floor(cgroups: usize) -> io::Result<()> {
    let (mut leaders, _members): (Vec<File>, Vec<Counter>) =
        open(cgroups, &events().1)?.into_iter().map(|[leader, member]| (into_file(leader), member)).unzip();
    loop {
        std::thread::sleep(INTERVAL);
        leaders.iter_mut().try_for_each(|leader| leader.read_exact(&mut [0; 40]))?;
        println!();
    }
}

/// Opens, starts, stops, reads and closes every group in every round. It is our model, with none of koordlet's code.
pub(crate) fn reopen(cgroups: usize) -> io::Result<()> {
    let builders = events().1;
    let mut groups = open(cgroups, &builders)?;
    loop {
        std::thread::sleep(INTERVAL);
        for [mut leader, _member] in groups {
            leader.disable_group()?;
            into_file(leader).read_exact(&mut [0; 40])?;
        }
        groups = open(cgroups, &builders)?;
        println!();
    }
}
