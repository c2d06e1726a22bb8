//! What an author asks for: `check`, `update` and `init`, and the command line that starts them.
//!
//! This is the only layer that changes an author's files, and only [`cli`] chooses an exit status.

pub(crate) mod check;
pub mod cli;
pub(crate) mod init;
pub(crate) mod update;
