//! Hugepages: the host's pools, their split across NUMA nodes, and which cgroups use them.
//!
//! - [`pools`] reads the pools from sysfs and `meminfo`.
//! - [`cgroups`] reads each cgroup's use and limits from the hugetlb controller.
//! - [`mappings`] sums the mappings of a workload's processes where that controller is off.
//!
//! Sizes are bytes and pool figures are pages. A figure whose file is missing is `None`, never 0.

pub(crate) mod cgroups;
pub(crate) mod mappings;
mod pools;

pub use pools::{Hugepages, Node, NodePool, Pool, Transparent};
