//! Cycles per instruction by cgroup, and hugepages by NUMA node.
//!
//! Start from a [`Host`], which lists [workloads](Host::workloads) and [pools](Host::hugepages).
//! A [`Monitor`] counts a [`Selection`] on it. Whatever is not known is `None`, never 0.
//!
//! ```no_run
//! use cgperf::{Host, Monitor, Options, Selection};
//!
//! let host = Host::open("/")?;
//! let web = Selection::Targets(vec!["instance://web".parse()?]);
//! let mut monitor = Monitor::start(&host, &web, &Options::default())?;
//! std::thread::sleep(std::time::Duration::from_secs(1));
//! for row in monitor.sweep().iter().flat_map(|sweep| sweep.rows) {
//!     println!("{}: CPI {:?}", row.status().as_str(), row.cpi());
//! }
//! # Ok::<(), cgperf::Error>(())
//! ```

mod capture;
#[doc(hidden)]
pub mod cli;
mod counters;
mod doctor;
mod error;
mod events;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzzing;
mod host;
mod hugepages;
mod metrics;
mod monitor;
mod output;
mod quantity;
#[cfg(feature = "serve")]
mod serve;
mod top;
mod topology;
mod workloads;

pub use error::{Error, ErrorKind, Result};
pub use events::Events;
pub use host::Host;
pub use host::cgroup::CgroupPath;
pub use hugepages::{Hugepages, Node, NodePool, Pool, Transparent};
pub use metrics::Status;
pub use monitor::{Backend, Monitor, Options, Row, Selection, Source, Sweep};
pub use workloads::target::Target;
pub use workloads::{Kind, Workload};
