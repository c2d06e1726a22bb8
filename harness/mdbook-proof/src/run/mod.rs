//! Runs snippets in bash, and finds the ways in which each differs from its page.
//!
//! From the bottom up: [`shell`] is one bash process, [`session`] gives it a folder and an environment,
//! [`execute`] takes one snippet through it, and [`runner`] schedules the shells. [`failures`] reads what
//! bash's traps saw inside each command, and [`faults`] judges it all against the page.
//! Every selected snippet gets exactly one outcome, and no process outlives its shell, even if
//! the harness is killed. Nothing here prints.

pub(crate) mod captures;
pub(crate) mod environment;
mod execute;
mod failures;
pub(crate) mod faults;
mod inspect;
pub(crate) mod interrupt;
mod jobs;
mod marks;
pub(crate) mod options;
pub(crate) mod output;
mod path_names;
mod pipelines;
mod probes;
mod programs;
mod python;
pub(crate) mod runner;
mod scratch;
mod servers;
mod session;
mod shell;
pub(crate) mod supervisor;
pub(crate) mod terminal;
mod tracing;
mod typist;
