//! AMD's Zen 2 to 5, after the pipeline utilisation formulas that AMD publishes for perf.

use super::{Method, Misses, Model, Needs, Rates, Shares, UNKNOWN};
use crate::event::names::{CYCLES, FRONTEND_STALLS, INSTRUCTIONS};

/// A family holds more than one generation.
pub(super) fn model(family: u32, model: u32) -> Option<&'static Model> {
    Some(match (family, model) {
        (0x17, 0x30..=0x4f | 0x60..=0x7f | 0x90..=0x91 | 0xa0..=0xaf) => &ZEN_2,
        (0x19, 0x00..=0x0f | 0x20..=0x5f) => &ZEN_3,
        (0x19, 0x10..=0x1f | 0x60..=0xaf) => &ZEN_4,
        (0x1a, 0x00..=0x2f | 0x40..=0x4f | 0x60..=0x7f | 0xd0..=0xd7) => &ZEN_5,
        _ => return None,
    })
}

/// The last level's own counters belong to no core, so its misses are the demand fills that came from memory.
const MISSES: Misses = Misses { l1d: &[0xff44], l2: &[0x964], llc: &[0x4843], branch: &[0xc3], dtlb: &[0xf045] };

static ZEN_3: Model = Model {
    name: "Zen 3",
    generic: &[(CYCLES, 0x76), (INSTRUCTIONS, 0xc0), (FRONTEND_STALLS, 0xa9)],
    misses: MISSES,
    top_down: &[],
};

static ZEN_2: Model = Model { name: "Zen 2", misses: Misses { l1d: &[], ..MISSES }, ..ZEN_3 };
static ZEN_4: Model = Model { name: "Zen 4", top_down: &[method(|rate| shares(rate, 6.0))], ..ZEN_3 };
static ZEN_5: Model = Model { name: "Zen 5", top_down: &[method(|rate| shares(rate, 8.0))], ..ZEN_3 };

// The slots in which nothing was dispatched, by cause.
const EMPTY_FOR_FRONTEND: u64 = 0x1_0000_01a0;
const EMPTY_FOR_BACKEND: u64 = 0x1_0000_1ea0;
const EMPTY_FOR_SIBLING: u64 = 0x1_0000_60a0;
const OPS_DISPATCHED: u64 = 0x7aa;
const OPS_RETIRED: u64 = 0xc1;
// The cycles in which nothing retired, because the oldest load or any oldest op was not complete.
const LOAD_NOT_COMPLETE: u64 = 0xa2d6;
const NOT_COMPLETE: u64 = 0x2d6;

const fn method(formula: fn(Rates<'_>) -> Shares) -> Method {
    Method { needs: Needs::Nothing, base: CYCLES, rare: &[EMPTY_FOR_SIBLING], formula }
}

fn shares(rate: Rates<'_>, width: f64) -> Shares {
    let [dispatched, retiring, frontend, backend, smt] =
        [OPS_DISPATCHED, OPS_RETIRED, EMPTY_FOR_FRONTEND, EMPTY_FOR_BACKEND, EMPTY_FOR_SIBLING]
            .map(|code| rate(code) / width);
    Shares { frontend, bad_speculation: dispatched - retiring, retiring, backend, smt, ..UNKNOWN }
        .split(backend * rate(LOAD_NOT_COMPLETE) / rate(NOT_COMPLETE))
}
