//! The log in which the program leaves its records. The layout is `credit.bpf.c`'s.
//!
//! A CPU has a record for each cgroup that ran on it since the last flush, and for no other. So the log is sized for
//! how many cgroups can run on one CPU in that time, and not for how many there are.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::shared::SharedWords;

const FLUSH_REQUESTED: usize = 0;
const FIRST_MOVE_NS: usize = 1;
const TREE_EVENTS_LOST: usize = 2;
const CONTROL_WORDS: usize = 72;

const LEVELS: usize = 0;
const FLAGS: usize = 1;
const MISPLACED_NS: usize = 2;
const HEADER_WORDS: usize = 3;
const READ_FAILED: u64 = 1;
const SWITCH_MISSED: u64 = 2;
const SWITCH_INFERRED: u64 = 4;

const BANKS: usize = 2;
const SECOND_BANK: u32 = 1 << 31;
const BANK_OVERFLOWED: u32 = 1 << 30;
const MAX_LEVELS: usize = 128;

/// The depth that a bank is sized for. A Kubernetes container's is 5, with the root.
const USUAL_LEVELS: usize = 7;

/// How many records each bank has room for: a power of two.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LogSize(usize);

impl LogSize {
    pub(crate) const SMALLEST: Self = Self(512);
    const LARGEST_AT_FIRST: usize = 16 << 10;
    const LARGEST: usize = 256 << 10;

    /// Room for each CPU's share of the cgroups, twice over. A bank that is half full is flushed early.
    pub(crate) fn for_host(cgroups: usize, cpus: usize) -> Self {
        Self((2 * cgroups / cpus).clamp(Self::SMALLEST.0, Self::LARGEST_AT_FIRST).next_power_of_two())
    }

    /// The size to try after this one has overflowed.
    pub(crate) fn grown(self) -> Option<Self> {
        (self.0 < Self::LARGEST).then(|| Self((4 * self.0).min(Self::LARGEST)))
    }

    pub(super) fn index_entries(self) -> usize {
        self.0
    }

    /// `count_words` is the length of a record's counts.
    pub(super) fn bank_words(self, count_words: usize) -> usize {
        self.0 * (HEADER_WORDS + count_words + USUAL_LEVELS)
    }

    pub(super) fn log_words(self, count_words: usize, cpu_ids: u32) -> usize {
        CONTROL_WORDS + cpu_ids as usize * BANKS * self.bank_words(count_words)
    }
}

/// The part of the log that a flush has left at rest.
#[derive(Debug, Clone, Copy)]
pub(super) struct Bank {
    start: usize,
    words: usize,
    /// Whether some cgroups found no room.
    pub overflowed: bool,
}

#[derive(Clone)]
pub(super) struct Log {
    memory: Arc<SharedWords>,
    count_words: usize,
    bank_words: usize,
}

impl Log {
    pub(super) fn new(memory: SharedWords, count_words: usize, size: LogSize) -> Self {
        Self { memory: Arc::new(memory), count_words, bank_words: size.bank_words(count_words) }
    }

    /// The bank that the flush program's `result` on `cpu` stands for.
    pub(super) fn bank(&self, cpu: u32, result: u32) -> Bank {
        let number = cpu as usize * BANKS + usize::from(result & SECOND_BANK != 0);
        Bank {
            start: CONTROL_WORDS + number * self.bank_words,
            words: (result & !(SECOND_BANK | BANK_OVERFLOWED)) as usize,
            overflowed: result & BANK_OVERFLOWED != 0,
        }
    }

    pub(super) fn records(&self, bank: Bank) -> impl Iterator<Item = Record<'_>> {
        let mut rest = &self.memory.words()[bank.start..][..bank.words];
        std::iter::from_fn(move || {
            let levels = rest.get(LEVELS)?.load(Relaxed) as usize;
            let words;
            (words, rest) = rest.split_at_checked(HEADER_WORDS + self.count_words + levels)?;
            Some(Record { words, count_words: self.count_words })
        })
    }

    /// Readies a bank for the program, which adds to what it finds.
    pub(super) fn clear(&self, bank: Bank) {
        for word in &self.memory.words()[bank.start..][..bank.words] {
            word.store(0, Relaxed);
        }
    }

    pub(super) fn allow_flush_requests(&self) {
        self.memory.words()[FLUSH_REQUESTED].store(0, SeqCst);
    }

    /// Says that every turn that was running at the time of a move has ended.
    pub(super) fn forget_moves(&self) {
        self.memory.words()[FIRST_MOVE_NS].store(0, SeqCst);
    }

    /// Whether an event of the tree has been dropped since the last call.
    pub(super) fn take_tree_events_lost(&self) -> bool {
        self.memory.words()[TREE_EVENTS_LOST].swap(0, SeqCst) != 0
    }
}

/// What one cgroup did on one CPU.
#[derive(Clone, Copy)]
pub(super) struct Record<'a> {
    words: &'a [AtomicU64],
    count_words: usize,
}

impl Record<'_> {
    /// Each group's times and values, one group after another.
    pub(super) fn counts(&self) -> impl Iterator<Item = u64> {
        self.words[HEADER_WORDS..][..self.count_words].iter().map(|word| word.load(Relaxed))
    }

    /// The id of the cgroup, then of each ancestor.
    pub(super) fn cgroups(&self) -> impl Iterator<Item = u64> {
        self.words[HEADER_WORDS + self.count_words..].iter().map(|word| word.load(Relaxed))
    }

    /// Whether its highest ancestors may be missing.
    pub(super) fn is_cut_short(&self) -> bool {
        self.words[LEVELS].load(Relaxed) == MAX_LEVELS as u64
    }

    pub(super) fn read_failed(&self) -> bool {
        self.words[FLAGS].load(Relaxed) & READ_FAILED != 0
    }

    pub(super) fn switch_missed(&self) -> bool {
        self.words[FLAGS].load(Relaxed) & SWITCH_MISSED != 0
    }

    /// Whether a switch was hidden, and up to [`Self::misplaced_ns`] of another cgroup's work is in the counts.
    pub(super) fn switch_inferred(&self) -> bool {
        self.words[FLAGS].load(Relaxed) & SWITCH_INFERRED != 0
    }

    pub(super) fn misplaced_ns(&self) -> u64 {
        self.words[MISPLACED_NS].load(Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_does_not_grow_with_cgroups_times_cpus() {
        let mebibytes = |cgroups, cpus: u32| {
            let size = LogSize::for_host(cgroups, cpus as usize);
            (size.log_words(4, cpus) * 8 + size.index_entries() * 16 * cpus as usize) >> 20
        };
        assert_eq!([mebibytes(100_000, 2), mebibytes(1_000, 256), mebibytes(100_000, 256)], [7, 30, 60]);
    }
}
