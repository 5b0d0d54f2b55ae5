//! The errors of every database and stored file.

use std::io;

use rusqlite::ErrorCode;

/// A [`StorageError`], and the database in which it happened.
#[derive(Debug, thiserror::Error)]
#[error("{path}: {fault}")]
pub struct DatabaseError {
    /// The database as messages name it: a file's path, a server's URL or a description.
    pub path: String,
    pub fault: StorageError,
}

#[derive(Debug, thiserror::Error)]
pub enum StorageError {
    #[error(transparent)]
    Sql(rusqlite::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
    /// What a database server, or the way to it, has reported.
    #[error("{0}")]
    Server(String),
    /// One entry cannot be read, though the file around it can.
    #[error("damaged entry: {0}")]
    Damaged(String),
    /// A check has found the database file itself to be damaged.
    #[error("the database is corrupt: {0}")]
    Corrupt(String),
    #[error("format version {found} is from a newer gpuacct; this one reads up to {known}")]
    Newer { found: u32, known: u32 },
}

impl From<rusqlite::Error> for StorageError {
    /// SQLite has no checksums, so a flipped bit can give a value another type, or break its UTF-8.
    fn from(error: rusqlite::Error) -> Self {
        use rusqlite::Error::{InvalidColumnType, Utf8Error};
        match error {
            InvalidColumnType(..) | Utf8Error(..) => Self::Damaged(error.to_string()),
            error => Self::Sql(error),
        }
    }
}

impl From<serde_json::Error> for StorageError {
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

impl StorageError {
    pub(crate) fn sqlite(&self) -> Option<rusqlite::ffi::Error> {
        match self {
            Self::Sql(rusqlite::Error::SqliteFailure(error, _))
            | Self::Sql(rusqlite::Error::SqlInputError { error, .. }) => Some(*error),
            _ => None,
        }
    }
}

impl DatabaseError {
    /// Whether the file is sound, and only one entry in it is not.
    pub fn is_damaged_entry(&self) -> bool {
        matches!(self.fault, StorageError::Damaged(_))
    }

    /// Whether the file itself is damaged, so that trying again cannot help.
    pub fn is_corruption(&self) -> bool {
        matches!(self.fault, StorageError::Corrupt(_))
            || matches!(self.code(), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
            || self.is_index_mismatch()
    }

    /// Whether the corruption is a key that differs between a table and its index, which
    /// [`crate::sqlite::reindex`] may repair. In a sound file no statement of ours breaks a constraint.
    pub fn is_index_mismatch(&self) -> bool {
        self.fault.sqlite().is_some_and(|error| {
            error.extended_code.get() == rusqlite::ffi::SQLITE_CORRUPT_INDEX
                || error.code == ErrorCode::ConstraintViolation
        })
    }

    /// Whether another process's lock was in the way.
    pub fn is_busy(&self) -> bool {
        self.code() == Some(ErrorCode::DatabaseBusy)
    }

    fn code(&self) -> Option<ErrorCode> {
        self.fault.sqlite().map(|error| error.code)
    }
}
