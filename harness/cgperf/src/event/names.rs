//! perf's names for the kernel's generic events. The numbers are those of `linux/perf_event.h`.

pub(crate) const HARDWARE: u32 = 0;
pub(crate) const SOFTWARE: u32 = 1;
pub(crate) const CACHE: u32 = 3;
pub(crate) const RAW: u32 = 4;

/// An event's `type` and `config`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Code {
    pub kind: u32,
    pub config: u64,
}

const fn hardware(config: u64) -> Code {
    Code { kind: HARDWARE, config }
}

const fn software(config: u64) -> Code {
    Code { kind: SOFTWARE, config }
}

pub(crate) const CYCLES: Code = hardware(0);
pub(crate) const INSTRUCTIONS: Code = hardware(1);
pub(crate) const CPU_CLOCK: Code = software(0);
pub(crate) const TASK_CLOCK: Code = software(1);
const CONTEXT_SWITCHES: Code = software(3);
const MIGRATIONS: Code = software(4);
pub(crate) const DUMMY: Code = software(9);
pub(crate) const CGROUP_SWITCHES: Code = software(11);
const CACHE_MISSES: Code = hardware(3);
const BRANCH_MISSES: Code = hardware(5);

/// Events that happen only in the kernel, and so would read 0 in user mode.
pub(crate) const KERNEL_ONLY: [Code; 3] = [CONTEXT_SWITCHES, MIGRATIONS, CGROUP_SWITCHES];

const GENERIC: [(&[&str], Code); 20] = [
    (&["cycles", "cpu-cycles"], CYCLES),
    (&["instructions"], INSTRUCTIONS),
    (&["cache-references"], hardware(2)),
    (&["cache-misses"], CACHE_MISSES),
    (&["branches", "branch-instructions"], hardware(4)),
    (&["branch-misses"], BRANCH_MISSES),
    (&["bus-cycles"], hardware(6)),
    (&["stalled-cycles-frontend", "idle-cycles-frontend"], hardware(7)),
    (&["stalled-cycles-backend", "idle-cycles-backend"], hardware(8)),
    (&["ref-cycles"], hardware(9)),
    (&["cpu-clock"], CPU_CLOCK),
    (&["task-clock"], TASK_CLOCK),
    (&["page-faults", "faults"], software(2)),
    (&["context-switches", "cs"], CONTEXT_SWITCHES),
    (&["cpu-migrations", "migrations"], MIGRATIONS),
    (&["minor-faults"], software(5)),
    (&["major-faults"], software(6)),
    (&["alignment-faults"], software(7)),
    (&["emulation-faults"], software(8)),
    (&["cgroup-switches"], CGROUP_SWITCHES),
];

const CACHES: [&str; 7] = ["L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node"];
/// For each operation, the names of its accesses and of its misses.
const OPERATIONS: [[&str; 2]; 3] =
    [["loads", "load-misses"], ["stores", "store-misses"], ["prefetches", "prefetch-misses"]];
const CACHE_RESULT_SHIFT: u32 = 16;

impl Code {
    /// Whether it counts cache, TLB or branch misses, which are also shown per thousand instructions.
    pub(crate) fn counts_misses(self) -> bool {
        self == CACHE_MISSES || self == BRANCH_MISSES || (self.kind == CACHE && self.config >> CACHE_RESULT_SHIFT == 1)
    }
}

pub(crate) fn lookup(name: &str) -> Option<Code> {
    let generic = GENERIC.iter().find(|(names, _)| names.contains(&name)).map(|(_, code)| *code);
    generic.or_else(|| cache(name)).or_else(|| raw(name))
}

/// The main name of each generic event.
pub(crate) fn generic() -> impl Iterator<Item = &'static str> {
    GENERIC.iter().map(|(names, _)| names[0])
}

fn cache(name: &str) -> Option<Code> {
    let (cache, rest) = (0..).zip(CACHES).find_map(|(id, cache)| {
        let (start, rest) = name.split_at_checked(cache.len())?;
        Some((id, rest.strip_prefix('-').filter(|_| start.eq_ignore_ascii_case(cache))?))
    })?;
    (0u64..).zip(OPERATIONS).find_map(|(operation, results)| {
        let result = results.iter().position(|result| *result == rest)? as u64;
        Some(Code { kind: CACHE, config: cache | operation << 8 | result << CACHE_RESULT_SHIFT })
    })
}

fn raw(name: &str) -> Option<Code> {
    let digits = name.strip_prefix("r0x").or(name.strip_prefix('r')).filter(|digits| !digits.starts_with('+'))?;
    Some(Code { kind: RAW, config: u64::from_str_radix(digits, 16).ok()? })
}

#[cfg(test)]
mod tests {
    use super::*;
    use perf_event::Builder;
    use perf_event::events::{Cache, CacheId, CacheOp, CacheResult, Hardware, Software};

    #[test]
    fn codes_agree_with_the_kernel_bindings() {
        let tlb = Cache { which: CacheId::DTLB, operation: CacheOp::WRITE, result: CacheResult::MISS };
        for (name, builder) in [
            ("ref-cycles", Builder::new(Hardware::REF_CPU_CYCLES)),
            ("branch-misses", Builder::new(Hardware::BRANCH_MISSES)),
            ("cache-misses", Builder::new(Hardware::CACHE_MISSES)),
            ("major-faults", Builder::new(Software::PAGE_FAULTS_MAJ)),
            ("migrations", Builder::new(Software::CPU_MIGRATIONS)),
            ("dTLB-store-misses", Builder::new(tlb)),
        ] {
            assert_eq!(
                lookup(name),
                Some(Code { kind: builder.attrs().type_, config: builder.attrs().config }),
                "{name}"
            );
        }
        assert_eq!(lookup("r1a8"), Some(Code { kind: RAW, config: 0x1a8 }));
        assert_eq!(lookup("LLC-hits"), None);
    }
}
