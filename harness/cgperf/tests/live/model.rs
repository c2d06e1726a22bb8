//! A seeded series of births, moves, nesting, freezes and removals, held against the kernel's own accounting.
//!
//! Every cgroup's rows must agree with its `cpu.stat` and with the page faults that its workers made, or say that they
//! are incomplete. `MODEL_SEED` and `MODEL_STEPS` choose another series.

use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdout, Stdio};

use serde_json::Value;

use crate::lifetimes::stop;
use crate::rig::{Cgroup, Process, Stream, cgperf, wait_until};
use crate::workload::{self, FAULTS, SLACK};

/// A process that makes known faults when it is told to.
struct Worker {
    process: Process,
    answers: BufReader<ChildStdout>,
}

impl Worker {
    fn start() -> Self {
        let mut child = workload::command(None, "obey").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let answers = BufReader::new(child.stdout.take().unwrap());
        let mut worker = Self { process: Process(child), answers };
        worker.tell("");
        worker.wait();
        worker
    }

    fn tell(&mut self, job: &str) {
        writeln!(self.process.0.stdin.as_ref().unwrap(), "{job}").unwrap();
    }

    fn wait(&mut self) {
        assert_ne!(self.answers.skip_until(b'\n').unwrap(), 0);
    }
}

/// One life of one of the counted cgroups.
struct Life {
    name: String,
    /// The faults that were made on purpose in and below it, and how many processes ran there.
    faults: u64,
    visits: u64,
    /// From `cpu.stat`, at its end.
    cpu_time_ns: u64,
}

struct Living {
    /// The counted cgroup, then each below the last. Work is done in the deepest.
    chain: Vec<Cgroup>,
    life: Life,
}

impl Living {
    fn deepest(&self) -> &Cgroup {
        self.chain.last().unwrap()
    }

    fn end(mut self) -> Life {
        self.life.cpu_time_ns = self.chain[0].cpu_time_ns();
        self.chain.into_iter().rev().for_each(drop);
        self.life
    }
}

struct Model<'a> {
    random: fastrand::Rng,
    top: &'a Cgroup,
    /// Where the worker waits, outside everything that is counted.
    home: &'a Cgroup,
    worker: Worker,
    living: Vec<Living>,
    ended: Vec<Life>,
}

impl Model<'_> {
    fn step(&mut self) {
        // There are few names, so that most are used again.
        let name = format!("{}/c{}", self.top, self.random.u8(..5));
        let place = self.living.iter().position(|living| living.life.name == name).unwrap_or_else(|| {
            let chain = vec![self.top.child(name.rsplit('/').next().unwrap())];
            self.living.push(Living { chain, life: Life { name, faults: 0, visits: 0, cpu_time_ns: 0 } });
            self.living.len() - 1
        });
        let living = &mut self.living[place];
        let (there, home) = (living.deepest().dir(), self.home.dir());
        let move_worker = |worker: &Worker, to: &std::path::Path| {
            std::fs::write(to.join("cgroup.procs"), worker.process.0.id().to_string()).unwrap();
        };
        match self.random.u8(..8) {
            0 | 1 => return self.ended.push(self.living.swap_remove(place).end()),
            2 => return living.chain.push(living.deepest().child("below")),
            // A process is born there and exits.
            3 => assert!(workload::command(living.chain.last(), "faults").status().unwrap().success()),
            // A running process moves itself in and out, with work on either side.
            4 => {
                self.worker.tell(&format!("faults+join={}+faults+join={}+faults", there.display(), home.display()));
                self.worker.wait();
            }
            // A sleeping one is moved in, works, and is moved out.
            5 => {
                move_worker(&self.worker, &there);
                self.worker.tell("faults");
                self.worker.wait();
                move_worker(&self.worker, &home);
            }
            // One is moved in and out while it computes, and makes its faults in between.
            6 => {
                self.worker.tell(&format!("await={}+compute+faults+say+await={}", living.deepest(), self.home));
                move_worker(&self.worker, &there);
                self.worker.wait();
                move_worker(&self.worker, &home);
                self.worker.wait();
            }
            // It is frozen at its work, and thawed.
            _ => {
                move_worker(&self.worker, &there);
                self.worker.tell("faults");
                for frozen in ["1", "0"] {
                    std::fs::write(there.join("cgroup.freeze"), frozen).unwrap();
                    let events = || std::fs::read_to_string(there.join("cgroup.events")).unwrap();
                    wait_until("the freezer has acted", || events().contains(&format!("frozen {frozen}")));
                }
                self.worker.wait();
                move_worker(&self.worker, &home);
            }
        }
        living.life.faults += FAULTS;
        living.life.visits += 1;
    }
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

pub(crate) fn run(backend: &str) {
    let (top, home) = (Cgroup::new(), Cgroup::new());
    let first = top.child("first");
    let args = format!("stat --under {top} -e task-clock,page-faults -I 200ms --backend {backend}");
    let stat = Stream::start(&mut cgperf(&args));
    stat.until(|row| first.owns(row));

    let seed = setting("MODEL_SEED", 1);
    let (random, worker) = (fastrand::Rng::with_seed(seed), Worker::start());
    let mut model = Model { random, top: &top, home: &home, worker, living: Vec::new(), ended: Vec::new() };
    (0..setting("MODEL_STEPS", (150.0 / crate::rig::slowness()) as u64)).for_each(|_| model.step());
    let Model { mut ended, living, .. } = model;
    ended.extend(living.into_iter().map(Living::end));
    let mut rows = stop(stat);
    rows.retain(|row| !first.owns(row));

    let (mut counted_faults, mut incomplete) = (0, 0);
    let (mut counted_ns, mut charged_ns) = (0, 0);
    for life in &ended {
        // A name's lives are in the same order among the rows.
        let end = rows.iter().position(|row| row["cgroup"] == life.name && row["ended"] == true);
        let end = end.unwrap_or_else(|| panic!("seed {seed}: {} has no last row", life.name));
        let own: Vec<Value> = rows.extract_if(..=end, |row| row["cgroup"] == life.name).collect();
        let sum = |event: &str| own.iter().filter_map(|row| row["counts"][event].as_u64()).sum::<u64>();
        counted_faults += sum("page-faults").min(life.faults);
        if own.iter().any(|row| row["complete"] == false) {
            incomplete += 1;
        } else {
            let about = format!("seed {seed}: {} faults and {} ns in {own:?}", life.faults, life.cpu_time_ns);
            // A complete row may lack 1%.
            let faults = life.faults * 99 / 100..=life.faults + life.visits * SLACK;
            assert!(faults.contains(&sum("page-faults")), "{about}");
            assert!(agrees(sum("task-clock"), life), "{about}");
            (counted_ns, charged_ns) = (counted_ns + sum("task-clock"), charged_ns + life.cpu_time_ns);
        }
    }
    assert_eq!(rows, Vec::<Value>::new(), "seed {seed}: rows of cgroups that never were");
    let made_faults: u64 = ended.iter().map(|life| life.faults).sum();
    eprintln!("{backend}: {} lives, {incomplete} incomplete; {counted_faults} of {made_faults} faults", ended.len());
    // Over the whole series, what the two clocks make of each turn's ends matters much less.
    eprintln!("{backend}: {counted_ns} ns in complete lives, where cpu.stat has {charged_ns}");
    assert!((charged_ns * 8 / 10..=charged_ns * 3 / 2).contains(&counted_ns), "seed {seed}");
    let least_percent = if backend == "bpf" { 99 } else { 1 };
    assert!(made_faults > 0 && counted_faults * 100 >= made_faults * least_percent, "seed {seed}");
}

/// The two clocks differ at the ends of each turn. `cpu.stat` also charges a moved task's time since the last tick to
/// its new cgroup, and leaves out the time that a hypervisor takes, which task-clock includes.
fn agrees(task_clock_ns: u64, life: &Life) -> bool {
    let ticks_ns = life.visits * 2 * 10_000_000;
    task_clock_ns + ticks_ns >= life.cpu_time_ns * 9 / 10 && task_clock_ns <= life.cpu_time_ns * 2 + ticks_ns
}
