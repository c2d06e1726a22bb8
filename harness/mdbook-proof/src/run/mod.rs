//! Runs snippets in bash, and finds the ways in which each differs from its page.
//!
//! From the bottom up: [`shell`] is one bash process, [`session`] gives it a folder and an environment,
//! [`execute`] takes one snippet through it, and [`runner`] schedules the shells. [`faults`] judges what
//! they did. Every selected snippet gets exactly one outcome, and no process outlives its shell, even if
//! the harness is killed. Nothing here prints.

pub(crate) mod environment;
mod execute;
pub(crate) mod faults;
pub(crate) mod options;
pub(crate) mod output;
mod path_names;
mod pipelines;
mod probes;
pub(crate) mod runner;
mod scratch;
mod servers;
mod session;
mod shell;
pub(crate) mod terminal;
