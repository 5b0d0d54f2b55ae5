//! Why a log cannot be read.

use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct LogError {
    pub(super) path: PathBuf,
    pub(super) problem: Problem,
}

/// The cause, and the line where there is one.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{}{cause}", line.map(|line| format!("line {line}: ")).unwrap_or_default())]
pub struct Problem {
    pub line: Option<u64>,
    pub cause: String,
}

impl Problem {
    pub fn new(cause: impl ToString) -> Self {
        Self { line: None, cause: cause.to_string() }
    }

    pub fn at(line: u64, cause: impl ToString) -> Self {
        Self { line: Some(line), cause: cause.to_string() }
    }
}
