//! Something wrong at one line of a page, before it is known which file that line came from.

#[derive(Debug, Clone)]
pub(crate) struct Problem {
    pub line: usize,
    /// The cause and the fix.
    pub message: String,
    /// An error keeps the book from being checked. Anything else is a warning.
    pub is_error: bool,
}

pub(crate) type Parsed<T> = Result<T, Problem>;

impl Problem {
    pub(crate) fn error(line: usize, message: impl Into<String>) -> Self {
        Self { line, message: message.into(), is_error: true }
    }

    /// For what pages could always do, and `strict` forbids.
    pub(crate) fn error_if(strict: bool, line: usize, message: impl Into<String>) -> Self {
        Self { line, message: message.into(), is_error: strict }
    }
}
