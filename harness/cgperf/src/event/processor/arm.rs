//! Arm's Neoverse cores, after the formulas of Arm's telemetry specifications.

use super::{Method, Misses, Model, Needs, Rates, Shares, UNKNOWN};
use crate::event::names::{BACKEND_STALLS, CYCLES, FRONTEND_STALLS, INSTRUCTIONS};

const ARM: u32 = 0x41;
const MICROSOFT: u32 = 0x6d;

pub(super) fn model(implementer: u32, part: u32, revision: (u32, u32)) -> Option<&'static Model> {
    Some(match (implementer, part) {
        (ARM, 0xd0c) => &N1,
        (ARM, 0xd40) => &V1,
        (ARM, 0xd49) if revision >= (0, 3) => &N2,
        // Microsoft's is the Cobalt 100, an N2 r0p0.
        (ARM | MICROSOFT, 0xd49) => &EARLY_N2,
        (ARM, 0xd4f) => &V2,
        (ARM, 0xd8e) => &N3,
        (ARM, 0xd83 | 0xd84) => &V3,
        _ => return None,
    })
}

static N1: Model = Model {
    name: "Neoverse N1",
    generic: &[(CYCLES, 0x11), (INSTRUCTIONS, 0x08), (FRONTEND_STALLS, 0x23), (BACKEND_STALLS, STALL_BACKEND)],
    misses: Misses { l1d: &[0x03], l2: &[0x17], llc: &[0x37], branch: &[0x22], dtlb: &[0x34] },
    top_down: &[],
};

static V1: Model = Model { name: "Neoverse V1", top_down: &[method(v1)], ..N1 };
static N2: Model = Model { name: "Neoverse N2", top_down: &[method(|rate| n2(rate, 5.0, 0.0))], ..N1 };
/// Up to r0p2, an erratum adds one to the stalled slots of the frontend in every cycle.
static EARLY_N2: Model = Model { top_down: &[method(|rate| n2(rate, 5.0, 1.0))], ..N2 };
static V2: Model = Model { name: "Neoverse V2", top_down: &[method(|rate| n2(rate, 8.0, 0.0))], ..N1 };
static N3: Model = Model { name: "Neoverse N3", top_down: &[method(|rate| n3(rate, 5.0))], ..N1 };
static V3: Model = Model { name: "Neoverse V3", top_down: &[method(|rate| n3(rate, 10.0))], ..N1 };

const STALL_SLOT: u64 = 0x3f;
const STALL_SLOT_FRONTEND: u64 = 0x3e;
const STALL_SLOT_BACKEND: u64 = 0x3d;
const OP_RETIRED: u64 = 0x3a;
const OP_SPEC: u64 = 0x3b;
const BR_MIS_PRED: u64 = 0x10;
const STALL_FRONTEND_FLUSH: u64 = 0x8162;
const STALL_BACKEND: u64 = 0x24;
const STALL_BACKEND_MEMBOUND: u64 = 0x8164;

const fn method(formula: fn(Rates<'_>) -> Shares) -> Method {
    Method { needs: Needs::Nothing, base: CYCLES, rare: &[], formula }
}

/// `flushed` is the share that recovery from wrong guesses took from the frontend, and from the backend.
fn shares(rate: Rates<'_>, width: f64, phantom_stalls: f64, flushed: impl Fn() -> (f64, f64)) -> Shares {
    let retired = rate(OP_RETIRED) / rate(OP_SPEC);
    let used = 1.0 - (rate(STALL_SLOT) - phantom_stalls) / width;
    let (frontend, backend) = ((rate(STALL_SLOT_FRONTEND) - phantom_stalls) / width, rate(STALL_SLOT_BACKEND) / width);
    let (of_frontend, of_backend) = flushed();
    Shares {
        frontend: frontend - of_frontend,
        bad_speculation: used * (1.0 - retired) + of_frontend + of_backend,
        retiring: used * retired,
        backend: backend - of_backend,
        ..UNKNOWN
    }
}

fn v1(rate: Rates<'_>) -> Shares {
    shares(rate, 8.0, 0.0, || (4.0 * rate(BR_MIS_PRED), 0.0))
}

fn n2(rate: Rates<'_>, width: f64, phantom_stalls: f64) -> Shares {
    shares(rate, width, phantom_stalls, || (rate(BR_MIS_PRED), 3.0 * rate(BR_MIS_PRED)))
}

fn n3(rate: Rates<'_>, width: f64) -> Shares {
    let shares = shares(rate, width, 0.0, || (rate(STALL_FRONTEND_FLUSH), 0.0));
    shares.split(shares.backend * rate(STALL_BACKEND_MEMBOUND) / rate(STALL_BACKEND))
}
