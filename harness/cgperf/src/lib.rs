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

// Each module may use only those listed before it. A test holds them to that.
// Layers: text, error, note, heap, host, symbols, workload, hugepages, event, measure, counter, access, report
// Layers: observe, profile, monitor, kubernetes, launch, app, fuzzing
mod access;
mod app;
mod counter;
mod error;
mod event;
mod heap;
mod host;
mod hugepages;
mod kubernetes;
mod launch;
mod measure;
mod monitor;
mod note;
mod observe;
mod profile;
mod report;
mod symbols;
mod text;
mod workload;

#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzzing;

/// The program's entry point. Not part of the library's API.
#[doc(hidden)]
pub mod cli {
    pub use crate::app::main;
    pub use crate::launch::inherited::remember;
}

pub use error::{Error, ErrorKind, Result};
pub use event::Events;
pub use host::Host;
pub use host::cgroup::CgroupPath;
pub use hugepages::{Hugepages, Node, NodePool, Pool};
pub use measure::{Row, Status, Sweep};
pub use monitor::{Backend, Monitor, Options};
pub use note::Note;
pub use workload::selection::Selection;
pub use workload::target::Target;
pub use workload::{Kind, Workload};
