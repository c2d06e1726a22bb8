//! Compares the output that a page shows with the output of a run.
//!
//! Everything here is a pure function of lines of text: it knows nothing of pages, files or shells.
//! [`pattern`] decides whether they match, and [`diff`] finds the smallest edit if they do not. The two
//! must agree: a diff is empty exactly when the lines match. [`range`] bounds the numbers in them.

pub(crate) mod diff;
pub(crate) mod number;
pub(crate) mod pattern;
pub(crate) mod range;
