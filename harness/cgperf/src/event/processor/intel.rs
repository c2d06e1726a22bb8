//! Intel's cores since Skylake, after the formulas that Intel publishes for perf.

use super::{Method, Misses, Model, Needs, Rates, Shares, UNKNOWN};
use crate::event::names::{CYCLES, Code, INSTRUCTIONS, raw};

/// A hybrid processor with one PMU has only its performance cores turned on.
pub(super) fn model(model: u32, pmu: &str) -> Option<&'static Model> {
    Some(match (model, pmu) {
        (0x55 | 0x4e | 0x5e | 0x8e | 0x9e | 0xa5 | 0xa6, _) => &SKYLAKE,
        (0x6a | 0x6c | 0x7d | 0x7e | 0x8c | 0x8d | 0xa7, _) => &ICE_LAKE,
        (0xbe, _) | (0x97 | 0x9a | 0xb7 | 0xba | 0xbf, "cpu_atom") => &GRACEMONT,
        (0xaf, _) | (0xaa | 0xac | 0xb5, "cpu_atom") | (0xc5, "cpu_lowpower") => &CRESTMONT,
        (0xbd | 0xc5 | 0xc6, "cpu_atom") => &SKYMONT,
        (0x8f | 0xcf | 0x97 | 0x9a | 0xb7 | 0xba | 0xbf, _) => &GOLDEN_COVE,
        (0xad | 0xae | 0xaa | 0xac | 0xb5, _) => &REDWOOD_COVE,
        (0xbd | 0xc5 | 0xc6, _) => &LION_COVE,
        _ => return None,
    })
}

const GENERIC: &[(Code, u64)] = &[(CYCLES, 0x3c), (INSTRUCTIONS, 0xc0)];

/// Loads that missed each level, and page walks for loads and stores.
const P_CORE_MISSES: Misses =
    Misses { l1d: &[0x8d1], l2: &[0x10d1], llc: &[0x20d1], branch: &[0xc5], dtlb: &[0xe08, 0xe49] };
const COVE_MISSES: Misses = Misses { dtlb: &[0xe12, 0xe13], ..P_CORE_MISSES };
const GRACEMONT_MISSES: Misses = Misses { llc: &[0x412e], ..P_CORE_MISSES };
const CRESTMONT_MISSES: Misses = Misses { l1d: &[0x40d1], l2: &[0x80d1], ..GRACEMONT_MISSES };

const UOPS_NOT_DELIVERED: u64 = 0x19c;
const UOPS_RETIRED: u64 = 0x2c2;

const UOPS_ISSUED: u64 = 0x10e;
const RECOVERY_CYCLES: u64 = 0x10d;
/// Of both threads of the core, which only those may count who may count the whole CPU.
const RECOVERY_CYCLES_ANY: u64 = 0x20_010d;
const CLOCK_ALONE_ON_CORE: u64 = 0x23c;
const CLOCK: u64 = 0x13c;
const SKYLAKE_STORES_FULL: u64 = 0x40a6;

static SKYLAKE: Model = Model {
    name: "Skylake",
    generic: GENERIC,
    misses: P_CORE_MISSES,
    top_down: &[
        Method {
            needs: Needs::Smt(false),
            base: CYCLES,
            rare: &[SKYLAKE_STORES_FULL],
            formula: |rate| skylake(rate, 4.0, rate(RECOVERY_CYCLES)),
        },
        Method {
            needs: Needs::Smt(true),
            base: CYCLES,
            rare: &[CLOCK_ALONE_ON_CORE, SKYLAKE_STORES_FULL],
            // A thread has all four slots while its sibling sleeps, and otherwise two.
            formula: |rate| {
                skylake(rate, 2.0 * (1.0 + rate(CLOCK_ALONE_ON_CORE) / rate(CLOCK)), rate(RECOVERY_CYCLES_ANY) / 2.0)
            },
        },
    ],
};

fn skylake(rate: Rates<'_>, slots: f64, recovery_cycles: f64) -> Shares {
    let (frontend, retiring) = (rate(UOPS_NOT_DELIVERED) / slots, rate(UOPS_RETIRED) / slots);
    let used = (rate(UOPS_ISSUED) + 4.0 * recovery_cycles) / slots;
    let shares =
        Shares { frontend, retiring, bad_speculation: used - retiring, backend: 1.0 - frontend - used, ..UNKNOWN };
    split_by_stalls(shares, rate, SKYLAKE_STORES_FULL)
}

/// Before Golden Cove, the backend's slots are split in proportion to stalled cycles.
fn split_by_stalls(shares: Shares, rate: Rates<'_>, stores_full: u64) -> Shares {
    let (stalls_on_loads, stalls) = (rate(0x1400_14a3), rate(0x400_04a3));
    let few_ports_used = rate(0x2a6) + shares.retiring * rate(0x4a6);
    shares.split(shares.backend * (stalls_on_loads + rate(stores_full)) / (stalls + few_ports_used + rate(stores_full)))
}

/// The fields of PERF_METRICS: retiring, bad speculation, frontend, backend and memory. Each moves in steps of 0.4%.
const FIELDS: [u64; 5] = [0x8000, 0x8100, 0x8200, 0x8300, 0x8700];

/// From the register, in a group that the fixed counter of slots must lead.
const fn by_register(formula: fn(Rates<'_>) -> Shares, rare: &'static [u64]) -> Method {
    Method { needs: Needs::MetricsRegister, base: raw(0x400), rare, formula }
}

const fn by_counters(formula: fn(Rates<'_>) -> Shares, rare: &'static [u64]) -> Method {
    Method { needs: Needs::Nothing, base: raw(0x1a4), rare, formula }
}

/// The first four fields add up to the slots only roughly, so their own sum is the whole.
fn field(rate: Rates<'_>, place: usize) -> f64 {
    let whole: f64 = FIELDS[..4].iter().map(|&code| rate(code)).sum();
    rate(FIELDS[place]) / whole
}

fn register(rate: Rates<'_>) -> Shares {
    let [retiring, bad_speculation, frontend, backend] = [0, 1, 2, 3].map(|place| field(rate, place));
    Shares { retiring, bad_speculation, frontend, backend, ..UNKNOWN }
}

fn counters(rate: Rates<'_>) -> Shares {
    corrected(
        Shares { frontend: rate(UOPS_NOT_DELIVERED), retiring: rate(UOPS_RETIRED), backend: rate(0x2a4), ..UNKNOWN },
        0.0,
        0.0,
    )
}

/// Moves slots that the hardware books wrongly, and leaves the rest to bad speculation.
fn corrected(shares: Shares, dropped_uops: f64, clears: f64) -> Shares {
    let (frontend, backend) = (shares.frontend - dropped_uops, shares.backend + clears);
    Shares { frontend, backend, bad_speculation: 1.0 - frontend - backend - shares.retiring, ..shares }
}

const ICE_LAKE_DROPPED: u64 = 0x100d;
const ICE_LAKE_CLEARS: u64 = 0x104_010d;
const ICE_LAKE_STORES_FULL: u64 = 0x200_40a6;
const ICE_LAKE_RARE: &[u64] = &[FIELDS[1], FIELDS[2], FIELDS[3], ICE_LAKE_DROPPED, ICE_LAKE_STORES_FULL];

static ICE_LAKE: Model = Model {
    name: "Ice Lake",
    generic: GENERIC,
    misses: P_CORE_MISSES,
    top_down: &[
        by_register(|rate| ice_lake(register(rate), rate), ICE_LAKE_RARE),
        by_counters(|rate| ice_lake(counters(rate), rate), ICE_LAKE_RARE),
    ],
};

fn ice_lake(shares: Shares, rate: Rates<'_>) -> Shares {
    split_by_stalls(corrected(shares, rate(ICE_LAKE_DROPPED), 5.0 * rate(ICE_LAKE_CLEARS)), rate, ICE_LAKE_STORES_FULL)
}

const COVE_DROPPED: u64 = 0x10ad;
const MEMORY_BOUND_SLOTS: u64 = 0x10a4;
const COVE_RARE: &[u64] = &[FIELDS[1], FIELDS[2], FIELDS[3], FIELDS[4], COVE_DROPPED];

static GOLDEN_COVE: Model = Model {
    name: "Golden Cove",
    generic: GENERIC,
    misses: COVE_MISSES,
    top_down: &[
        by_register(|rate| corrected(register(rate), rate(COVE_DROPPED), 0.0).split(field(rate, 4)), COVE_RARE),
        by_counters(
            |rate| corrected(counters(rate), rate(COVE_DROPPED), 0.0).split(rate(MEMORY_BOUND_SLOTS)),
            COVE_RARE,
        ),
    ],
};

static REDWOOD_COVE: Model = Model { name: "Redwood Cove", ..GOLDEN_COVE };

static LION_COVE: Model = Model {
    name: "Lion Cove",
    top_down: &[
        by_register(|rate| register(rate).split(field(rate, 4)), COVE_RARE),
        by_counters(|rate| counters(rate).split(rate(MEMORY_BOUND_SLOTS)), &[]),
    ],
    ..GOLDEN_COVE
};

/// An efficient core counts the slots of each share itself.
const fn e_core(formula: fn(Rates<'_>) -> Shares) -> Method {
    Method { needs: Needs::Nothing, base: CYCLES, rare: &[], formula }
}

fn counted_slots(rate: Rates<'_>, width: f64, events: [u64; 4]) -> Shares {
    let [frontend, bad_speculation, retiring, backend] = events.map(|code| rate(code) / width);
    Shares { frontend, bad_speculation, retiring, backend, ..UNKNOWN }
}

static GRACEMONT: Model = Model {
    name: "Gracemont",
    generic: GENERIC,
    misses: GRACEMONT_MISSES,
    top_down: &[e_core(|rate| {
        let [frontend, retiring, backend] = [0x71, 0xc2, 0x74].map(|code| rate(code) / 5.0);
        corrected(Shares { frontend, retiring, backend, ..UNKNOWN }, 0.0, 0.0)
    })],
};

static CRESTMONT: Model = Model {
    name: "Crestmont",
    generic: GENERIC,
    misses: CRESTMONT_MISSES,
    top_down: &[e_core(|rate| counted_slots(rate, 6.0, [0x71, 0x73, 0x72, 0x74]))],
};

static SKYMONT: Model = Model {
    name: "Skymont",
    top_down: &[e_core(|rate| counted_slots(rate, 8.0, [UOPS_NOT_DELIVERED, 0x73, UOPS_RETIRED, 0x2a4]))],
    ..CRESTMONT
};
