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

// Each module uses only those declared before it. The blank lines keep rustfmt from sorting them.
mod text;

mod error;

mod host;

mod workload;

mod hugepages;

mod event;

mod measure;

mod counter;

mod access;

mod monitor;

mod kubernetes;

mod app;

#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzzing;

/// The program's entry point. Not part of the library's API.
#[doc(hidden)]
pub mod cli {
    pub use crate::app::main;
}

pub use error::{Error, ErrorKind, Result};
pub use event::Events;
pub use host::Host;
pub use host::cgroup::CgroupPath;
pub use hugepages::{Hugepages, Node, NodePool, Pool, Transparent};
pub use measure::Status;
pub use monitor::{Backend, Monitor, Options, Row, Selection, Source, Sweep};
pub use workload::target::Target;
pub use workload::{Kind, Workload};
