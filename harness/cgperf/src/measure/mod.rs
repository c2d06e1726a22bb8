//! The arithmetic, from raw readings to rows. It is pure: it opens no file, reads no clock, and cannot tell a live
//! counter from a recorded one.
//!
//! ```text
//! cumulative readings ─► Differences ─► Tally ─► Totals ─► Measurement ─► Row
//!        (BPF gives differences itself) ──┘
//! ```
//!
//! Two rules hold throughout:
//!
//! - **Trust belongs to a group of counters.** A [`Fault`] names the group that it invalidates, or all of them. A metric
//!   has a value whenever the groups of its own events are valid, also for a workload that has ended.
//! - **An interval is scaled once for each CPU and group**, however often the counters were read during it.
//!
//! `metric` is the table of metrics, `binding` ties each to a run's events, and `layout` holds the result. On a hybrid
//! processor a metric is worked out for each kind of core, and those values are then weighed together. `audit`
//! holds per-thread counters against the kernel's CPU accounting.

mod audit;
mod binding;
mod layout;
mod measurement;
pub(crate) mod metric;
mod reading;
mod row;
mod tally;

pub(crate) use audit::{Accounted, Audit};
pub(crate) use layout::{BoundMetric, Choice, Layout, Unit};
pub(crate) use measurement::Measurement;
pub use measurement::Status;
pub(crate) use reading::{Differences, Fault, Reading, Sample, TIMES, thread_on_kind};
pub(crate) use row::Source;
pub use row::{Row, Sweep};
pub(crate) use tally::{Tally, Totals, scale};

#[cfg(test)]
pub(crate) mod tests;
