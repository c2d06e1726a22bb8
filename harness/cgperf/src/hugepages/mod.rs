//! Hugepages: the host's pools, their split across NUMA nodes, and which cgroups use them.
//!
//! - `pools` reads the pools from sysfs and `meminfo`, and `transparent` the hugepages that come from no pool.
//! - [`cgroups`] says who uses them. It takes each cgroup's own files from [`controller`], and from `inherited` what
//!   depends on the cgroups above and below it.
//!   Where that controller is off, `members` sums a workload's processes.
//! - [`account`] gives every used or reserved page one holder. [`mappings`] parses what it reads of a process.
//! - [`allocation`] predicts whether a program would get its pages.
//!
//! Sizes are bytes and pool figures are pages. A figure that is missing, malformed or impossible is `None`, never 0,
//! and takes no other figure with it.

pub(crate) mod account;
pub(crate) mod allocation;
pub(crate) mod cgroups;
pub(crate) mod controller;
mod inherited;
pub(crate) mod mappings;
mod members;
mod pools;
pub(crate) mod rollup;
mod transparent;

pub use pools::{Hugepages, Node, NodePool, Pool};
pub(crate) use transparent::Transparent;

/// 4 PiB is more than any machine has, and leaves room to add up thousands of pools. A counter that the kernel has taken
/// below 0 is far above it.
const MAX_BYTES: u64 = 1 << 52;
