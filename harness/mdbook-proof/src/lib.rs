//! Runs the `console` blocks of an mdBook, and fails when a page no longer tells the truth.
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

mod align;
mod alter;
mod book;
mod bounds;
mod check;
pub mod cli;
mod config;
mod continuation;
mod error;
mod evidence;
mod evidence_page;
mod include;
mod init;
mod number;
mod options;
mod output;
mod page;
mod part;
mod pattern;
mod preprocess;
mod programs;
#[cfg(test)]
mod properties;
mod render;
mod report;
mod run;
mod session;
mod shell;
mod snippet;
mod suite;
mod update;
mod verdict;

pub use book::Book;
pub use error::{Error, Mistake, Result};
pub use evidence::Evidence;
pub use options::{Kind, Options, Place};
pub use preprocess::Proof;
pub use report::{Entry, Report, Status};
pub use suite::Suite;
