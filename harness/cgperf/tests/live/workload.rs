//! Jobs with known behaviour, which the test program runs when it is started with `--job`.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::{Arc, Barrier, Mutex, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::process::{Gid, Signal, Uid, set_parent_process_death_signal};
use rustix::thread::CpuSet;
use rustix::time::{ClockId, clock_gettime};

use crate::rig::Cgroup;

pub(crate) const FAULTS: u64 = 4000;
/// The faults of a process's start and end, on top of those that it makes on purpose.
pub(crate) const SLACK: u64 = 600;
pub(crate) const FAULTS_PER_THREAD: u64 = 100;
/// The CPU time of the step `burn`.
pub(crate) const BURN: Duration = Duration::from_millis(300);
/// Large enough that processes share its page tables, which misleads `smaps`.
pub(crate) const SEGMENT_BYTES: usize = 1 << 30;
pub(crate) const NOBODY: u32 = 65534;

/// `job` is steps joined with `+`; see [`run_step`]. After the step `fork`, a child runs the rest.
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
        run_step("join", dir);
    }
    run_job(job);
    std::process::exit(0);
}

fn run_job(mut job: &str) {
    while !job.is_empty() {
        set_parent_process_death_signal(Some(Signal::KILL)).unwrap();
        let step;
        (step, job) = job.split_once('+').unwrap_or((job, ""));
        if step == "fork" {
            command(None, job).arg0("child").status().unwrap();
            return;
        }
        let (name, argument) = step.split_once('=').unwrap_or((step, ""));
        run_step(name, argument);
    }
}

fn run_step(name: &str, argument: &str) {
    match name {
        "nobody" => {
            rustix::thread::set_thread_gid(Gid::from_raw(NOBODY)).unwrap();
            rustix::thread::set_thread_uid(Uid::from_raw(NOBODY)).unwrap();
            rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::Dumpable).unwrap();
        }
        "faults" => fault(FAULTS),
        "touch-segment" => touch_segment(argument),
        "sleep" => loop {
            std::thread::park();
        },
        // Never idle for long, and far cheaper than spinning on an emulated machine.
        "tick" => loop {
            fault(20);
            std::thread::sleep(Duration::from_millis(20));
        },
        "spin" => {
            // On one CPU, as a solver is.
            pin_to(rustix::thread::sched_getcpu());
            loop {
                std::hint::black_box(());
            }
        }
        "compute" => {
            let start = Instant::now();
            while start.elapsed() < Duration::from_millis(30) {}
        }
        "burn" => {
            let used = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
            let start = used();
            while used() < start + BURN {
                (0..10_000).for_each(|number| _ = std::hint::black_box(number));
            }
        }
        "breed" => *BROOD.lock().unwrap() = Some(Brood::start()),
        // Prints the number of threads.
        "stop-breeding" => println!("{}", BROOD.lock().unwrap().as_mut().unwrap().stop()),
        "brood-faults" => BROOD.lock().unwrap().as_ref().unwrap().make_faults(),
        // To the last CPU that it may use.
        "pin" => {
            let allowed = rustix::thread::sched_getaffinity(None).unwrap();
            pin_to((0..CpuSet::MAX_CPU).rfind(|&cpu| allowed.is_set(cpu)).unwrap());
        }
        // Moves itself into the cgroup with this folder.
        "join" => std::fs::write(format!("{argument}/cgroup.procs"), std::process::id().to_string()).unwrap(),
        // Keeps running until it has been moved to the cgroup with this path.
        "await" => while !std::fs::read_to_string("/proc/self/cgroup").unwrap().contains(&format!(":{argument}\n")) {},
        "say" => println!(),
        // Runs each line of its input as a job, and answers it with a line.
        "obey" => {
            for job in std::io::stdin().lines() {
                run_job(&job.unwrap());
                println!();
            }
        }
        _ => crate::memory_steps::run(name, argument),
    }
}

static BROOD: Mutex<Option<Brood>> = Mutex::new(None);

/// Threads that keep being born, and wait to be told to make page faults.
struct Brood {
    stop: mpsc::Sender<()>,
    breeder: Option<JoinHandle<Vec<Arc<Barrier>>>>,
    /// One for each thread, which it passes before its faults and after.
    gates: Vec<Arc<Barrier>>,
}

impl Brood {
    /// The breeder is younger than many threads, so it breeds on while their counters are being opened.
    fn start() -> Self {
        const ELDERS: usize = 100;
        const MOST_THREADS: usize = 400;
        let mut gates: Vec<_> = (0..ELDERS).map(|_| Self::add_thread()).collect();
        let (stop, stopped) = mpsc::channel();
        let breeder = std::thread::spawn(move || {
            while gates.len() < MOST_THREADS && stopped.recv_timeout(Duration::from_micros(500)).is_err() {
                gates.push(Self::add_thread());
            }
            gates
        });
        Self { stop, breeder: Some(breeder), gates: Vec::new() }
    }

    fn add_thread() -> Arc<Barrier> {
        let gate = Arc::new(Barrier::new(2));
        let its_gate = gate.clone();
        std::thread::spawn(move || {
            loop {
                its_gate.wait();
                fault(FAULTS_PER_THREAD);
                its_gate.wait();
            }
        });
        gate
    }

    fn stop(&mut self) -> usize {
        let _ = self.stop.send(());
        self.gates = self.breeder.take().unwrap().join().unwrap();
        self.gates.len()
    }

    fn make_faults(&self) {
        for gate in &self.gates {
            gate.wait();
            gate.wait();
        }
    }
}

fn pin_to(cpu: usize) {
    let mut cpus = CpuSet::new();
    cpus.set(cpu);
    rustix::thread::sched_setaffinity(None, &cpus).unwrap();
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

/// `PATH:FIRST:END` maps a file of 2 MiB pages and touches those pages. Then the process is called `touched`.
#[allow(unsafe_code, reason = "only a mapping can touch a hugepage")]
fn touch_segment(argument: &str) {
    use rustix::mm::{MapFlags, ProtFlags, mmap};
    let [path, first, end] = argument.split(':').collect::<Vec<_>>()[..] else { panic!("{argument}") };
    let file = std::fs::File::options().read(true).write(true).open(path).unwrap();
    let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED | MapFlags::NORESERVE);
    // A hint that is aligned to the segment's size, which page tables need in order to be shared.
    let hint = std::ptr::without_provenance_mut(64 * SEGMENT_BYTES);
    // SAFETY: without MAP_FIXED, a new mapping replaces nothing.
    let start = unsafe { mmap(hint, SEGMENT_BYTES, access, flags, file, 0) }.unwrap().cast::<u8>();
    for page in first.parse::<usize>().unwrap()..end.parse().unwrap() {
        assert!(page << 21 < SEGMENT_BYTES);
        // SAFETY: the byte is inside the mapping, which is never removed.
        unsafe { start.add(page << 21).write_volatile(1) };
    }
    rustix::thread::set_name(c"touched").unwrap();
}
