//! Compares the output that a page shows with the output of a run.
//!
//! Everything here is a pure function of lines of text: it knows nothing of pages, files or shells.
//! [`pattern`] is one expected line, and [`lines`] matches all of a command's lines and finds the
//! smallest edit if they differ. The two must agree: the edit is empty exactly when the lines match.
//! [`range`] bounds the numbers in them.

pub(crate) mod diff;
pub(crate) mod lines;
mod number;
pub(crate) mod pattern;
pub(crate) mod range;
mod unordered;
pub(crate) mod wildcards;
