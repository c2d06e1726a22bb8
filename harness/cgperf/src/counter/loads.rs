//! Short loads whose effect on a processor is known.

use std::hint::black_box;
use std::io;

use memmap2::{Advice, MmapMut};

/// The size of a cache line, or a part of it.
const LINE_BYTES: usize = 64;

/// Retires this many instructions, and a few. `false` on a processor for which the loop is not written.
#[allow(unsafe_code)]
pub(crate) fn retire(instructions: u64) -> bool {
    let turns = instructions.div_ceil(2).max(1);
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
    let is_written = cfg!(any(target_arch = "x86_64", target_arch = "aarch64"));
    if !is_written {
        (0..turns).for_each(|turn| _ = black_box(turn));
    }
    is_written
}

/// The next of a sequence that visits every number below a power of two, in an order that no prefetcher follows.
fn scramble(number: u64) -> u64 {
    number.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407)
}

/// Branches that no predictor can learn.
pub(crate) struct Guesses(u64);

impl Guesses {
    pub(crate) fn new() -> Self {
        Self(1)
    }

    pub(crate) fn make(&mut self, branches: u32) {
        for _ in 0..branches {
            self.0 = scramble(self.0);
            // What one side alone does cannot become a conditional move.
            if self.0 >> 63 == 1 {
                black_box(self.0);
            }
        }
    }
}

fn small_pages(bytes: usize) -> io::Result<MmapMut> {
    let memory = MmapMut::map_anon(bytes)?;
    // A kernel without transparent hugepages refuses the advice, and has no need of it.
    let _ = memory.advise(Advice::NoHugePage);
    Ok(memory)
}

/// Memory in which each cache line names the next to read.
pub(crate) struct Chain {
    memory: MmapMut,
    line: usize,
}

impl Chain {
    /// `bytes` is a power of two.
    pub(crate) fn new(bytes: usize) -> io::Result<Self> {
        let (mut memory, lines) = (small_pages(bytes)?, (bytes / LINE_BYTES) as u64);
        for (number, line) in (0..).zip(memory.chunks_mut(LINE_BYTES)) {
            line[..8].copy_from_slice(&(scramble(number) % lines).to_ne_bytes());
        }
        Ok(Self { memory, line: 0 })
    }

    pub(crate) fn chase(&mut self, steps: u32) {
        for _ in 0..steps {
            let next = self.memory[self.line * LINE_BYTES..].first_chunk().expect("a line holds a word");
            self.line = u64::from_ne_bytes(*next) as usize;
        }
        black_box(self.line);
    }
}

/// A fraction of a millisecond in which every cache and TLB misses, and branches are guessed wrongly.
pub(crate) fn miss_everything(guesses: &mut Guesses) -> io::Result<()> {
    const PAGES: usize = 32;
    let page_bytes = rustix::param::page_size();
    let mut memory = small_pages(PAGES * page_bytes)?;
    // A page's first use misses the TLB: by a store for half of them, and by a load for the others.
    for pair in memory.chunks_mut(2 * page_bytes) {
        pair[0] = black_box(pair[page_bytes]);
    }
    for _ in 0..8 {
        for byte in memory.iter().step_by(2 * page_bytes) {
            evict(byte);
            black_box(*black_box(byte));
        }
    }
    guesses.make(2000);
    Ok(())
}

/// Takes a byte's line out of every cache, where an ordinary program can.
#[allow(unsafe_code)]
fn evict(byte: &u8) {
    let address = std::ptr::from_ref(byte);
    // SAFETY: the address is readable, and the instructions change no memory and no register.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("clflush [{0}]", "mfence", in(reg) address, options(nostack, preserves_flags));
    }
    // SAFETY: as above. Linux lets programs clean and invalidate their own lines.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("dc civac, {0}", "dsb ish", in(reg) address, options(nostack, preserves_flags));
    }
    black_box(address);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chain_visits_every_line_before_it_repeats() {
        let mut chain = Chain::new(256 * LINE_BYTES).unwrap();
        let visit = |_| {
            chain.chase(1);
            chain.line
        };
        assert_eq!((0..256).map(visit).collect::<std::collections::BTreeSet<_>>().len(), 256);
    }
}
