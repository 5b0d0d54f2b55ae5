//! The little SQL that SQLite and PostgreSQL share, so that each query is written once.
//!
//! Statements number their parameters `?1`, `?2`, ... and hold no other question mark.

use rusqlite::params_from_iter;
use rusqlite::types::FromSql;
pub use rusqlite::types::Value;

use crate::sqlite::{Database, DatabaseError, StorageError};

const MAX_KEY_BYTES: usize = 256;

pub struct Row(pub Vec<Value>);

impl Row {
    pub fn get<T: FromSql>(&self, column: usize) -> Result<T, StorageError> {
        let value = self.0.get(column).unwrap_or(&Value::Null);
        T::column_result(value.into()).map_err(|error| StorageError::Damaged(error.to_string()))
    }
}

/// A statement with its parameters.
pub type Statement<'a> = (&'a str, Vec<Value>);

/// A database that can hold an archive.
pub trait Backend {
    /// Runs a query and visits its rows one at a time. The read is open meanwhile, so `visit` must
    /// not wait for anybody.
    fn visit_rows(
        &self,
        sql: &str,
        values: Vec<Value>,
        visit: &mut dyn FnMut(Row) -> Result<(), StorageError>,
    ) -> Result<(), DatabaseError>;

    /// Runs statements in one transaction. Returns how many rows they changed.
    fn write(&self, statements: &[Statement]) -> Result<u64, DatabaseError>;

    /// Waits until what has been committed is on the disk, where a commit does not.
    fn sync(&self) -> Result<(), DatabaseError> {
        Ok(())
    }
}

impl dyn Backend {
    pub fn each_row(
        &self,
        sql: &str,
        values: Vec<Value>,
        mut visit: impl FnMut(Row) -> Result<(), StorageError>,
    ) -> Result<(), DatabaseError> {
        self.visit_rows(sql, values, &mut visit)
    }

    pub fn rows<T>(
        &self,
        sql: &str,
        values: Vec<Value>,
        read: impl Fn(Row) -> Result<T, StorageError>,
    ) -> Result<Vec<T>, DatabaseError> {
        let mut all = Vec::new();
        self.each_row(sql, values, |row| read(row).map(|item| all.push(item)))?;
        Ok(all)
    }
}

impl Backend for Database {
    fn visit_rows(
        &self,
        sql: &str,
        values: Vec<Value>,
        visit: &mut dyn FnMut(Row) -> Result<(), StorageError>,
    ) -> Result<(), DatabaseError> {
        self.query(|db| {
            let mut statement = db.prepare_cached(sql)?;
            let width = statement.column_count();
            let rows = statement.query_and_then(params_from_iter(values), |row| {
                visit(Row((0..width).map(|column| row.get(column)).collect::<Result<_, _>>()?))
            })?;
            rows.collect()
        })
    }

    fn write(&self, statements: &[Statement]) -> Result<u64, DatabaseError> {
        self.write(|db| {
            let run = |(sql, values): &Statement| {
                Ok(db.prepare_cached(sql)?.execute(params_from_iter(values))? as u64)
            };
            statements.iter().map(run).sum()
        })
    }

    fn sync(&self) -> Result<(), DatabaseError> {
        self.sync()
    }
}

/// Anybody's text, for a column that is searched. PostgreSQL refuses a NUL, and a long entry in
/// an index, and one record must not block the rest. The record itself keeps the text whole.
pub fn key(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_KEY_BYTES)].replace('\0', "\u{fffd}")
}
