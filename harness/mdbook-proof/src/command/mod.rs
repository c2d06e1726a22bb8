//! What an author asks for: `check`, `update`, `watch`, `list` and `init`, and the command line that starts them.
//!
//! This is the only layer that changes an author's files, and only [`cli`] chooses an exit status.
//! `update` has three parts: [`update`] decides which snippets may change, [`authored`] protects lines
//! that a person wrote, and [`rewrite`] makes the new text and proves that it passes.

mod authored;
mod check;
pub mod cli;
mod init;
mod list;
mod patch;
pub(crate) mod rewrite;
mod update;
mod watch;
