//! Jobs with known behaviour, which the test program runs when it is started with `--job`.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use rustix::process::{Gid, Signal, Uid, set_parent_process_death_signal};

use crate::rig::Cgroup;

pub(crate) const FAULTS: u64 = 4000;
/// The faults of a process's start and end, on top of those that it makes on purpose.
pub(crate) const SLACK: u64 = 600;
pub(crate) const NOBODY: u32 = 65534;

/// `job` is steps joined with `+`: `nobody`, `faults`, `spin`, `tick`, `sleep`, or `fork`, whose child runs the rest.
pub(crate) fn command(cgroup: Option<&Cgroup>, job: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--job", job]).args(cgroup.map(Cgroup::dir)).stdin(Stdio::null());
    command
}

pub(crate) fn run_if_asked() {
    let args: Vec<String> = std::env::args().collect();
    let [_, flag, job, cgroup @ ..] = &args[..] else { return };
    if flag != "--job" {
        return;
    }
    if let [dir] = cgroup {
        std::fs::write(format!("{dir}/cgroup.procs"), std::process::id().to_string()).unwrap();
    }
    let mut rest = job.as_str();
    while !rest.is_empty() {
        set_parent_process_death_signal(Some(Signal::KILL)).unwrap();
        let step;
        (step, rest) = rest.split_once('+').unwrap_or((rest, ""));
        match step {
            "nobody" => {
                rustix::thread::set_thread_gid(Gid::from_raw(NOBODY)).unwrap();
                rustix::thread::set_thread_uid(Uid::from_raw(NOBODY)).unwrap();
                rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::Dumpable).unwrap();
            }
            "faults" => fault(FAULTS),
            "sleep" => loop {
                std::thread::park();
            },
            // Never idle for long, and far cheaper than spinning on an emulated machine.
            "tick" => loop {
                fault(20);
                std::thread::sleep(std::time::Duration::from_millis(20));
            },
            "spin" => {
                // On one CPU, as a solver is.
                let mut here = rustix::thread::CpuSet::new();
                here.set(rustix::thread::sched_getcpu());
                rustix::thread::sched_setaffinity(None, &here).unwrap();
                loop {
                    std::hint::black_box(());
                }
            }
            "fork" => {
                command(None, std::mem::take(&mut rest)).arg0("child").status().unwrap();
            }
            _ => panic!("no step {step}"),
        }
    }
    std::process::exit(0);
}

/// Touches fresh pages, in mappings too small for a transparent hugepage.
#[allow(unsafe_code)]
fn fault(pages: u64) {
    use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};
    for _ in 0..pages {
        // SAFETY: the page is ours alone from its mapping to its unmapping.
        unsafe {
            let page = mmap_anonymous(std::ptr::null_mut(), 1, ProtFlags::WRITE, MapFlags::PRIVATE).unwrap();
            page.cast::<u8>().write_volatile(1);
            munmap(page, 1).unwrap();
        }
    }
}
