//! Runs the `console` blocks of an mdBook, and fails when a page no longer tells the truth.
//!
//! ```no_run
//! use mdbook_proof::{Book, Options, Status};
//!
//! let report = Book::open("book")?.check(&Options::from_env()?, &mut std::io::stdout())?;
//! assert_eq!(report.count(Status::Failed), 0);
//! # Ok::<(), mdbook_proof::Error>(())
//! ```

mod align;
mod book;
mod bounds;
mod check;
mod config;
mod continuation;
mod error;
mod evidence;
mod include;
mod number;
mod options;
mod output;
mod page;
mod pattern;
mod report;
mod run;
mod session;
mod shell;
mod snippet;
mod update;
mod verdict;

pub use book::Book;
pub use error::{Error, Mistake, Result};
pub use evidence::Evidence;
pub use options::{Kind, Options, Place};
pub use report::{Entry, Report, Status};
