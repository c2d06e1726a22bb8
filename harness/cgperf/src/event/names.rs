//! perf's names for the kernel's generic events. The numbers are those of `linux/perf_event.h`.

pub(crate) const HARDWARE: u32 = 0;
pub(crate) const SOFTWARE: u32 = 1;
pub(crate) const CACHE: u32 = 3;
pub(crate) const RAW: u32 = 4;

/// An event's `type` and `config`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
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

pub(crate) const fn raw(config: u64) -> Code {
    Code { kind: RAW, config }
}

pub(crate) const CYCLES: Code = hardware(0);
pub(crate) const INSTRUCTIONS: Code = hardware(1);
pub(crate) const FRONTEND_STALLS: Code = hardware(7);
pub(crate) const BACKEND_STALLS: Code = hardware(8);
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
    (&["stalled-cycles-frontend", "idle-cycles-frontend"], FRONTEND_STALLS),
    (&["stalled-cycles-backend", "idle-cycles-backend"], BACKEND_STALLS),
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

/// What Arm's PMUs call generic events in sysfs, as the kernel's driver maps them.
pub(crate) const ARM_NAMES: [(&str, Code); 12] = [
    ("cpu_cycles", CYCLES),
    ("inst_retired", INSTRUCTIONS),
    ("l1d_cache", hardware(2)),
    ("l1d_cache_refill", CACHE_MISSES),
    ("br_retired", hardware(4)),
    ("br_mis_pred", BRANCH_MISSES),
    ("bus_cycles", hardware(6)),
    ("stall_frontend", FRONTEND_STALLS),
    ("stall_backend", BACKEND_STALLS),
    ("l1d_cache", Code { kind: CACHE, config: 0 }),
    ("l1d_cache_refill", Code { kind: CACHE, config: 1 << CACHE_RESULT_SHIFT }),
    ("l1d_tlb_refill", Code { kind: CACHE, config: 3 | 1 << CACHE_RESULT_SHIFT }),
];

/// The fields of Intel's PERF_METRICS in the order of their codes. They count only in a group that [`SLOTS`] leads.
const METRICS_FIELDS: [&str; 8] =
    ["retiring", "bad-spec", "fe-bound", "be-bound", "heavy-ops", "br-mispredict", "fetch-lat", "mem-bound"];
pub(crate) const SLOTS: Code = raw(0x400);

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
    generic.or_else(|| cache(name)).or_else(|| parse_raw(name))
}

/// What a core PMU's event is, if its name in sysfs tells.
pub(crate) fn lookup_in_pmu(name: &str) -> Option<Code> {
    let field = name.strip_prefix("topdown-").and_then(|field| METRICS_FIELDS.iter().position(|known| *known == field));
    match name {
        "cpu_cycles" => Some(CYCLES),
        "inst_retired" => Some(INSTRUCTIONS),
        "slots" => Some(SLOTS),
        _ => {
            field.map(|field| raw(0x8000 + 0x100 * field as u64)).or(lookup(name).filter(|code| code.kind != SOFTWARE))
        }
    }
}

/// The main name of a generic event, or else its raw code.
pub(crate) fn name_of(code: Code) -> String {
    let generic = GENERIC.iter().find(|(_, known)| *known == code);
    generic.map_or_else(|| format!("r{:x}", code.config), |(names, _)| names[0].to_owned())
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

fn parse_raw(name: &str) -> Option<Code> {
    let digits = name.strip_prefix("r0x").or(name.strip_prefix('r')).filter(|digits| !digits.starts_with('+'))?;
    Some(raw(u64::from_str_radix(digits, 16).ok()?))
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
