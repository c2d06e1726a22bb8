//! The events and top-down formulas of the processors that cgperf knows, in one table for each family.
//!
//! Codes are raw `config` values, as in `-e r19c`. The same code means something else on another processor, so one that
//! is not listed gets none of them. `tests` holds the tables to perf's answers and to published counts.

mod amd;
mod arm;
mod intel;
#[cfg(test)]
mod tests;

use std::cell::RefCell;

use super::names::Code;
use crate::host::processor::{CoreKind, Identity};

/// Shares come from different turns on the PMU, so they may stray this far outside 0 to 1...
const SHARE_TOLERANCE: f64 = 0.05;
/// ...and their sum this far from 1.
const SUM_TOLERANCE: f64 = 0.1;

#[derive(Debug)]
pub(crate) struct Model {
    pub name: &'static str,
    /// The raw codes of generic events.
    pub generic: &'static [(Code, u64)],
    pub misses: Misses,
    /// The ways to top-down, the best first.
    pub top_down: &'static [Method],
}

/// For each kind of miss, the events that add up to it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Misses {
    pub l1d: &'static [u64],
    pub l2: &'static [u64],
    pub llc: &'static [u64],
    pub branch: &'static [u64],
    pub dtlb: &'static [u64],
}

impl Misses {
    pub(crate) fn all(self) -> impl Iterator<Item = u64> {
        [self.l1d, self.l2, self.llc, self.branch, self.dtlb].into_iter().flatten().copied()
    }
}

/// An event's count over that of the method's base. NaN if it is unknown, which makes whatever needs it unknown too.
pub(crate) type Rates<'a> = &'a dyn Fn(u64) -> f64;

#[derive(Debug)]
pub(crate) struct Method {
    pub needs: Needs,
    /// Cycles or slots. It leads each group, so that groups which took different turns can be put together.
    pub base: Code,
    /// The events that working counters may leave at 0.
    pub rare: &'static [u64],
    pub formula: fn(Rates<'_>) -> Shares,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Needs {
    Nothing,
    /// Simultaneous multithreading must be on, or off.
    Smt(bool),
    /// Intel's PERF_METRICS register, which most hypervisors hide.
    MetricsRegister,
}

/// What became of the pipeline's slots. NaN is unknown. `memory` and `core` are the two parts of `backend`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Shares {
    pub frontend: f64,
    pub bad_speculation: f64,
    pub retiring: f64,
    pub backend: f64,
    pub smt: f64,
    pub memory: f64,
    pub core: f64,
}

const UNKNOWN: Shares = Shares {
    frontend: f64::NAN,
    bad_speculation: f64::NAN,
    retiring: f64::NAN,
    backend: f64::NAN,
    smt: f64::NAN,
    memory: f64::NAN,
    core: f64::NAN,
};

pub(crate) fn model_of(kind: &CoreKind) -> Option<&'static Model> {
    match kind.identity {
        Identity::Intel { family: 6, model } => intel::model(model, kind.pmu_name()),
        Identity::Amd { family, model } => amd::model(family, model),
        Identity::Arm { implementer, part, revision } => arm::model(implementer, part, revision),
        _ => None,
    }
}

impl Model {
    /// The method that gives the most shares from the events that `has` accepts, if any gives one.
    pub(crate) fn best_method(
        &self,
        has_smt: Option<bool>,
        has: impl Fn(&Method, u64) -> bool,
    ) -> Option<&'static Method> {
        let known = |method: &Method| method.dry_run(|code| has(method, code)).known();
        let methods = self.top_down.iter().filter(|method| method.suits(has_smt) && known(method) > 0);
        methods.rev().max_by_key(|method| known(method))
    }
}

impl Method {
    pub(crate) fn suits(&self, has_smt: Option<bool>) -> bool {
        !matches!(self.needs, Needs::Smt(needed) if has_smt != Some(needed))
    }

    /// Its events besides the base, in the order in which the formula asks for them.
    pub(crate) fn events(&self) -> Vec<u64> {
        let asked = RefCell::new(Vec::new());
        self.dry_run(|code| {
            let mut asked = asked.borrow_mut();
            if !asked.contains(&code) {
                asked.push(code);
            }
            true
        });
        asked.into_inner()
    }

    /// Shares that mean nothing, but are known just where the events that `has` accepts would give them.
    pub(crate) fn dry_run(&self, has: impl Fn(u64) -> bool) -> Shares {
        (self.formula)(&|code| if has(code) { 1.0 } else { f64::NAN })
    }

    /// `None` if no pipeline could have such shares. A split of the backend that cannot be is left unknown.
    pub(crate) fn shares(&self, rates: Rates<'_>) -> Option<Shares> {
        let mut shares = (self.formula)(rates);
        let is_impossible = |share: f64| !share.is_nan() && (share - 0.5).abs() > 0.5 + SHARE_TOLERANCE;
        let first_level = shares.first_level();
        let sum: f64 = first_level.iter().filter(|share| !share.is_nan()).sum();
        let possible = self.dry_run(|_| true).first_level();
        let is_whole = first_level.iter().zip(possible).all(|(share, possible)| share.is_nan() == possible.is_nan());
        // Whatever ran retired something.
        if first_level.into_iter().any(is_impossible)
            || shares.retiring == 0.0
            || sum > 1.0 + SUM_TOLERANCE
            || (is_whole && sum < 1.0 - SUM_TOLERANCE)
        {
            return None;
        }
        if is_impossible(shares.memory) || is_impossible(shares.core) {
            (shares.memory, shares.core) = (f64::NAN, f64::NAN);
        }
        Some(shares)
    }
}

impl Shares {
    fn first_level(&self) -> [f64; 5] {
        [self.frontend, self.bad_speculation, self.retiring, self.backend, self.smt]
    }

    pub(crate) fn known(&self) -> usize {
        self.first_level().into_iter().chain([self.memory, self.core]).filter(|share| !share.is_nan()).count()
    }

    /// With `memory` of the slots waiting for memory, and the rest of the backend's for the core.
    fn split(self, memory: f64) -> Self {
        Self { memory, core: self.backend - memory, ..self }
    }
}
