//! Runs snippets in bash, and finds the ways in which each differs from its page.
//!
//! From the bottom up: [`shell`] is one bash process, [`session`] gives it a folder and an environment,
//! and [`runner`] probes requirements and schedules the shells. Every selected snippet gets exactly one
//! outcome, and no process outlives its shell, even if the harness is killed. Nothing here prints.

pub(crate) mod environment;
pub(crate) mod faults;
pub(crate) mod options;
pub(crate) mod runner;
pub(crate) mod session;
pub(crate) mod shell;
