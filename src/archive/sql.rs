//! The little SQL that SQLite and PostgreSQL share, so that each query is written once.
//!
//! Statements number their parameters `?1`, `?2`, ... and hold no other question mark.

use rusqlite::params_from_iter;
use rusqlite::types::FromSql;
pub use rusqlite::types::Value;

use super::postgres::Postgres;
use crate::database::{Database, DatabaseError, Fault};

const MAX_KEY_BYTES: usize = 256;

pub enum Backend {
    Sqlite(Database),
    Postgres(Box<Postgres>),
}

pub struct Row(pub Vec<Value>);

impl Row {
    pub fn get<T: FromSql>(&self, column: usize) -> Result<T, Fault> {
        let value = self.0.get(column).unwrap_or(&Value::Null);
        T::column_result(value.into()).map_err(|error| Fault::Damaged(error.to_string()))
    }
}

/// A statement with its parameters.
pub type Statement<'a> = (&'a str, Vec<Value>);

impl Backend {
    pub fn rows<T>(
        &self,
        sql: &str,
        values: Vec<Value>,
        read: impl Fn(Row) -> Result<T, Fault>,
    ) -> Result<Vec<T>, DatabaseError> {
        let mut all = Vec::new();
        self.each_row(sql, values, |row| read(row).map(|item| all.push(item)))?;
        Ok(all)
    }

    /// Holds one row at a time. The read is open meanwhile, so `visit` must not wait for anybody.
    pub fn each_row(
        &self,
        sql: &str,
        values: Vec<Value>,
        mut visit: impl FnMut(Row) -> Result<(), Fault>,
    ) -> Result<(), DatabaseError> {
        match self {
            Self::Postgres(server) => server.each_row(sql, &values, visit),
            Self::Sqlite(database) => database.query(|db| {
                let mut statement = db.prepare_cached(sql)?;
                let width = statement.column_count();
                let rows = statement.query_and_then(params_from_iter(values), |row| {
                    visit(Row((0..width).map(|column| row.get(column)).collect::<Result<_, _>>()?))
                })?;
                rows.collect()
            }),
        }
    }

    /// Runs statements in one transaction. Returns how many rows they changed.
    pub fn write(&self, statements: &[Statement]) -> Result<u64, DatabaseError> {
        match self {
            Self::Postgres(server) => server.write(statements),
            Self::Sqlite(database) => database.write(|db| {
                let run = |(sql, values): &Statement| {
                    Ok(db.prepare_cached(sql)?.execute(params_from_iter(values))? as u64)
                };
                statements.iter().map(run).sum()
            }),
        }
    }
}

/// Anybody's text, for a column that is searched. PostgreSQL refuses a NUL, and a long entry in
/// an index, and one record must not block the rest. The record itself keeps the text whole.
pub fn key(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_KEY_BYTES)].replace('\0', "\u{fffd}")
}
