//! Turns outcomes into records, and merges the records of several machines.
//!
//! [`results`] is the JSON report of one run, and [`records`] keeps this machine's latest ones.
//! [`evidence`] is what a set of reports says about the book as it is now. [`log`], [`github`] and
//! [`junit`] are the same results for other readers. Nothing here runs a snippet, and a skip
//! is never counted as a pass.

mod coverage;
pub(crate) mod evidence;
pub(crate) mod github;
pub(crate) mod junit;
pub(crate) mod log;
pub(crate) mod markup;
pub(crate) mod records;
pub(crate) mod results;
