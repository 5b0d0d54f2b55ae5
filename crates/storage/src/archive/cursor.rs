//! The jobs of a query, in order, however many they are.
//!
//! They are listed in a temporary SQLite database of the reader's own, which goes to a file once
//! it outgrows its small cache. That joins several archives, and keeps none of them open for a
//! read while the output waits for a pager.

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, params};

use super::query::Condition;
use super::{Archive, Query};
use crate::{DatabaseError, StorageError};

const SCHEMA: &str = "
    PRAGMA cache_size = -256;
    PRAGMA journal_mode = OFF;
    BEGIN;
    CREATE TABLE positions (submit, array, task, number, job_id, PRIMARY KEY (job_id, submit)) WITHOUT ROWID;
    CREATE INDEX in_order ON positions (submit, array, task, number, job_id);";

/// Stands for the submit time of an attempt that sacct has not reported, and sorts last.
const UNKNOWN_SUBMIT: i64 = i64::MAX;

/// A place in the order, for the attempts that share a raw ID and a time of submission.
pub struct Position {
    pub job_id: String,
    submit_ms: i64,
    task: Option<ArrayTask>,
}

#[derive(Clone, Copy)]
struct ArrayTask {
    array: i64,
    task: i64,
}

/// An ID as a number to sort by. One that is no number comes after all that are.
fn number(id: &str) -> i64 {
    id.parse().unwrap_or(i64::MAX)
}

fn failure(fault: impl Into<StorageError>) -> DatabaseError {
    DatabaseError { path: "the list of jobs in $TMPDIR or /var/tmp".into(), fault: fault.into() }
}

fn select_id(condition: &str) -> String {
    format!("SELECT job_id FROM records WHERE {condition}")
}

pub struct JobCursor(Connection);

impl JobCursor {
    /// Orders the jobs by raw ID.
    pub fn by_id<'a>(
        archives: impl IntoIterator<Item = &'a Archive>,
        query: &Query,
    ) -> Result<Self, DatabaseError> {
        Self::of(archives, query, select_id)
    }

    /// Adds the matching IDs that have no current sums, to a cursor that is ordered by ID.
    pub(super) fn add_unsummed(&self, archive: &Archive, query: &Query) -> Result<(), DatabaseError> {
        self.add_matching(archive, Condition::of_unsummed(query), select_id)
    }

    pub(super) fn ids(&self) -> Result<Vec<String>, DatabaseError> {
        let mut select = self.0.prepare("SELECT job_id FROM positions").map_err(failure)?;
        select.query_map([], |row| row.get(0)).and_then(Iterator::collect).map_err(failure)
    }

    /// Orders the jobs as sacct does: by submit time, which a requeue renews, then by array, task and ID.
    /// Attempts that sacct has not reported come last, by ID, with an array's tasks together.
    pub fn by_submission(archives: &[Archive], query: &Query) -> Result<Self, DatabaseError> {
        Self::of(archives, query, |condition| {
            format!(
                "SELECT job_id, submit_time, array_job_id, array_task_id
                 FROM (SELECT job_id, cluster, array_job_id, array_task_id FROM records WHERE {condition}) AS found
                 LEFT JOIN accounting USING (job_id, cluster)"
            )
        })
    }

    fn of<'a>(
        archives: impl IntoIterator<Item = &'a Archive>,
        query: &Query,
        select: fn(&str) -> String,
    ) -> Result<Self, DatabaseError> {
        let cursor = Self(Connection::open("").map_err(failure)?);
        cursor.0.execute_batch(SCHEMA).map_err(failure)?;
        for archive in archives {
            for condition in archive.conditions(query)? {
                cursor.add_matching(archive, condition, select)?;
            }
        }
        Ok(cursor)
    }

    fn add_matching(
        &self,
        archive: &Archive,
        Condition { sql, values }: Condition,
        select: fn(&str) -> String,
    ) -> Result<(), DatabaseError> {
        let mut added = Ok(());
        archive.0.visit_rows(&select(&sql), values, &mut |row| {
            let array = row.get::<Option<String>>(2)?.as_deref().map(number);
            let position = Position {
                job_id: row.get(0)?,
                submit_ms: row.get::<Option<_>>(1)?.unwrap_or(UNKNOWN_SUBMIT),
                task: array.zip(row.get(3)?).map(|(array, task)| ArrayTask { array, task }),
            };
            // A failure here is not the archive's, and must not be given its name.
            if added.is_ok() {
                added = self.add(&position);
            }
            Ok(())
        })?;
        added
    }

    fn add(&self, position: &Position) -> Result<(), DatabaseError> {
        let sql = "INSERT INTO positions VALUES (?1, ?2, ?3, ?4, ?5)
                   ON CONFLICT DO UPDATE SET array = ?2, task = ?3 WHERE ?3 > task";
        self.0.prepare_cached(sql).map_err(failure)?.execute(position.key()).map(drop).map_err(failure)
    }

    /// Visits the ID of each position, in order.
    pub fn each_id(
        &self,
        mut visit: impl FnMut(&str) -> Result<(), DatabaseError>,
    ) -> Result<(), DatabaseError> {
        let mut last = None;
        while let Some(position) = self.after(last.as_ref())? {
            visit(&position.job_id)?;
            last = Some(position);
        }
        Ok(())
    }

    /// The position after this one, or with `None` the first.
    pub fn after(&self, position: Option<&Position>) -> Result<Option<Position>, DatabaseError> {
        let sql = "SELECT job_id, submit, array, task FROM positions
                   WHERE (submit, array, task, number, job_id) > (?1, ?2, ?3, ?4, ?5)
                   ORDER BY submit, array, task, number, job_id LIMIT 1";
        let key = position.map_or((i64::MIN, 0, 0, 0, ""), Position::key);
        let next = self.0.prepare_cached(sql).map_err(failure)?.query_row(key, |row| {
            let task = Some(ArrayTask { array: row.get(2)?, task: row.get(3)? }).filter(|it| it.task >= 0);
            Ok(Position { job_id: row.get(0)?, submit_ms: row.get(1)?, task })
        });
        next.optional().map_err(failure)
    }

    /// Whether the attempt with this position's ID and this submit time belongs here. If the cursor
    /// lacks that time, because a collector has asked sacct meanwhile, the attempt goes with those
    /// that sacct has not reported.
    pub fn is_turn_of(&self, position: &Position, submit: Option<Timestamp>) -> Result<bool, DatabaseError> {
        let submit_ms = submit.map_or(UNKNOWN_SUBMIT, Timestamp::as_millisecond);
        if submit_ms == position.submit_ms {
            return Ok(true);
        }
        let mut find = self
            .0
            .prepare_cached("SELECT 1 FROM positions WHERE job_id = ?1 AND submit = ?2")
            .map_err(failure)?;
        if find.exists(params![position.job_id, submit_ms]).map_err(failure)? {
            return Ok(false);
        }
        self.add(&Position {
            job_id: position.job_id.clone(),
            submit_ms: UNKNOWN_SUBMIT,
            task: position.task,
        })?;
        Ok(position.submit_ms == UNKNOWN_SUBMIT)
    }
}

impl Position {
    /// Its row of `positions`. A job that is no task has the task -1.
    fn key(&self) -> (i64, i64, i64, i64, &str) {
        let number = number(&self.job_id);
        let array = if self.submit_ms == UNKNOWN_SUBMIT { number } else { 0 };
        let ArrayTask { array, task } = self.task.unwrap_or(ArrayTask { array, task: -1 });
        (self.submit_ms, array, task, number, &self.job_id)
    }
}
