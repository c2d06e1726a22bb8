//! Runs the `console` blocks of a README, an mdBook or any other Markdown, and fails when a page no longer tells the truth.
//!
//! The manual is in the crate's `manual` directory.
//!
//! [`Suite`] makes each chapter a test under `cargo test`, and [`Proof`] is the preprocessor that
//! tells readers how each snippet was checked. [`Book`] runs snippets from a program of your own:
//!
//! ```no_run
//! use mdbook_proof::{Book, Options, Status};
//!
//! let report = Book::open("book")?.check(&Options::from_env()?, &mut std::io::stdout())?;
//! assert_eq!(report.count(Status::Failed), 0);
//! # Ok::<(), mdbook_proof::Error>(())
//! ```

// Each module may use only those listed before it, as `tests/layers.rs` checks.
// Layers: error, files, compare, book, run, report, site, command, suite, fuzzing
mod book;
mod command;
mod compare;
mod error;
mod files;
mod report;
mod run;
mod site;
mod suite;

#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzzing;

pub use book::Book;
pub use command::cli;
pub use error::{Error, Mistake, Result};
pub use report::evidence::Evidence;
pub use report::results::{Entry, Report, Status};
pub use run::options::{Kind, Options, Place};
pub use site::preprocess::Proof;
pub use suite::Suite;
