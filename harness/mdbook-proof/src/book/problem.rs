//! Something wrong at one line of a page, before it is known which file that line came from.

#[derive(Debug, Clone)]
pub(crate) struct Problem {
    pub line: usize,
    /// The cause and the fix.
    pub message: String,
}

pub(crate) type Parsed<T> = Result<T, Problem>;

impl Problem {
    pub(crate) fn error(line: usize, message: impl Into<String>) -> Self {
        Self { line, message: message.into() }
    }
}
