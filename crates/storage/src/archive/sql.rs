//! The little SQL that SQLite and PostgreSQL share, so that each query is written once.
//!
//! Statements number their parameters `?1`, `?2`, ... and hold no other question mark. They may use
//! SQLite's `json_each` on a [`list`], and `COLLATE BINARY`, which other backends must translate.

use std::fs::TryLockError;

use rusqlite::params_from_iter;
pub use rusqlite::types::Value;
use rusqlite::types::{FromSql, ValueRef};

use crate::sqlite::{Database, lock_file};
use crate::{DatabaseError, StorageError};

const MAX_KEY_BYTES: usize = 256;

pub struct Row(pub Vec<Value>);

impl Row {
    pub fn get<T: FromSql>(&self, column: usize) -> Result<T, StorageError> {
        let value = self.0.get(column).unwrap_or(&Value::Null);
        T::column_result(value.into()).map_err(|error| StorageError::Damaged(error.to_string()))
    }

    /// A column as text for a message. It works on a damaged value too.
    pub(super) fn label(&self, column: usize) -> String {
        let value = ValueRef::from(self.0.get(column).unwrap_or(&Value::Null));
        String::from_utf8_lossy(value.as_bytes().unwrap_or(b"?")).into_owned()
    }
}

/// A statement with its parameters.
pub type Statement<'a> = (&'a str, Vec<Value>);

/// Ends a transaction or frees a lock when it is dropped.
pub struct Guard<'a>(Option<Box<dyn FnOnce() + 'a>>);

impl<'a> Guard<'a> {
    /// `end` cannot report an error. If the connection has failed, the next query says so.
    pub fn new<T>(end: impl FnOnce() -> T + 'a) -> Self {
        Self(Some(Box::new(|| drop(end()))))
    }
}

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(|end| end());
    }
}

/// A database that can hold an archive.
pub trait Backend {
    /// Runs a query and visits its rows one at a time. The read is open meanwhile, so `visit` must
    /// not wait for anybody. SQLite has no checksums, so there a row that `visit` finds damaged is
    /// named and passed over.
    fn visit_rows(
        &self,
        sql: &str,
        values: Vec<Value>,
        visit: &mut dyn FnMut(Row) -> Result<(), StorageError>,
    ) -> Result<(), DatabaseError>;

    /// Runs statements in one transaction. Returns how many rows they changed.
    fn write(&self, statements: &[Statement]) -> Result<u64, DatabaseError>;

    /// Whether a table exists. One that was added later is missing until a writer has opened the archive.
    fn has_table(&self, name: &str) -> Result<bool, DatabaseError>;

    /// Runs statements that have no parameters and return no rows.
    fn execute(&self, sql: &str) -> Result<(), DatabaseError>;

    /// The statement that starts a transaction whose queries all see the same data.
    fn begin_snapshot(&self) -> &'static str;

    /// About how many rows one GROUP BY should be given, if several small ones are faster than a large one.
    fn most_rows_grouped(&self) -> Option<u32> {
        None
    }

    /// Takes the archive's one lock, unless another process has it. A process that is killed frees it.
    fn try_lock(&self) -> Result<Option<Guard<'_>>, DatabaseError>;

    /// Waits until what has been committed is on the disk, where a commit does not.
    fn sync(&self) -> Result<(), DatabaseError> {
        Ok(())
    }
}

impl dyn Backend + '_ {
    /// While the guard exists, queries see nothing that others have written since the first of them.
    pub(super) fn snapshot(&self) -> Result<Guard<'_>, DatabaseError> {
        self.execute(self.begin_snapshot()).map(|()| Guard::new(|| self.execute("ROLLBACK")))
    }

    /// Runs a query, and returns what `read` makes of each row.
    pub fn rows<T>(
        &self,
        sql: &str,
        values: Vec<Value>,
        read: impl Fn(Row) -> Result<T, StorageError>,
    ) -> Result<Vec<T>, DatabaseError> {
        let mut all = Vec::new();
        self.visit_rows(sql, values, &mut |row| read(row).map(|item| all.push(item)))?;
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
            let mut rows = statement.query(params_from_iter(values))?;
            while let Some(row) = rows.next()? {
                let owned =
                    || Row((0..width).map(|column| owned_value(row.get_ref_unwrap(column))).collect());
                match visit(owned()) {
                    Err(damage @ StorageError::Damaged(_)) => {
                        let (path, name) = (self.path().display(), owned().label(0));
                        self.log.warn(format!("{path}: the row of {name} is passed over: {damage}"));
                    }
                    outcome => outcome?,
                }
            }
            Ok(())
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

    fn has_table(&self, name: &str) -> Result<bool, DatabaseError> {
        self.query(|db| Ok(db.table_exists(None, name)?))
    }

    fn execute(&self, sql: &str) -> Result<(), DatabaseError> {
        self.query(|db| Ok(db.execute_batch(sql)?))
    }

    fn begin_snapshot(&self) -> &'static str {
        "BEGIN"
    }

    /// SQLite groups rows by sorting them, and writes them to a file once they outgrow its cache.
    fn most_rows_grouped(&self) -> Option<u32> {
        Some(4096)
    }

    fn try_lock(&self) -> Result<Option<Guard<'_>>, DatabaseError> {
        self.query(|_| {
            let file = lock_file(&self.path().with_extension("sums.lock"))?;
            match file.try_lock() {
                Ok(()) => Ok(Some(Guard::new(move || file.unlock()))),
                Err(TryLockError::WouldBlock) => Ok(None),
                Err(TryLockError::Error(error)) => Err(error.into()),
            }
        })
    }

    fn sync(&self) -> Result<(), DatabaseError> {
        self.sync()
    }
}

/// Copies a value. Text that is not UTF-8 becomes a blob, which it may well have been before a bit flipped.
fn owned_value(value: ValueRef) -> Value {
    value.try_into().unwrap_or_else(|_| Value::Blob(value.as_bytes().unwrap_or_default().to_vec()))
}

/// Makes any text fit for a column. PostgreSQL refuses a NUL, and one record must not block the rest.
/// The record itself keeps the text whole.
pub(super) fn text(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}

/// The same for an indexed column, since PostgreSQL also refuses a long entry in an index.
pub(super) fn key(whole: &str) -> String {
    text(&whole[..whole.floor_char_boundary(MAX_KEY_BYTES)])
}

/// Any number of texts as one parameter, for `IN (SELECT value FROM json_each(?1))`.
pub(super) fn list<'a>(texts: impl IntoIterator<Item = &'a String>) -> Value {
    serde_json::json!(Vec::from_iter(texts)).to_string().into()
}
