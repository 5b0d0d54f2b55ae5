//! The jobs of a query, in order, however many they are.
//!
//! They are listed in a temporary SQLite database of the reader's own, which goes to a file once
//! it outgrows its small cache. That joins several archives, and keeps none of them open for a
//! read while the output waits for a pager.

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, params};

use super::query::Condition;
use super::{Archive, Query};
use crate::sqlite::{DatabaseError, StorageError};

const SCHEMA: &str = "
    PRAGMA cache_size = -256;
    PRAGMA journal_mode = OFF;
    BEGIN;
    CREATE TABLE turns (submit, array, task, number, job_id, PRIMARY KEY (job_id, submit)) WITHOUT ROWID;
    CREATE INDEX in_order ON turns (submit, array, task, number, job_id);";

/// The submission of attempts that sacct has not told of.
const UNHEARD: i64 = i64::MAX;

/// A place in the order, for the attempts that share a raw ID and a time of submission.
pub struct Turn {
    pub job_id: String,
    submit_ms: i64,
    /// The array as a number, and the task.
    task: Option<(i64, i64)>,
}

/// Other schedulers' IDs come after all numbers.
fn number(id: &str) -> i64 {
    id.parse().unwrap_or(i64::MAX)
}

fn failure(fault: impl Into<StorageError>) -> DatabaseError {
    DatabaseError { path: "the list of jobs in $TMPDIR or /var/tmp".into(), fault: fault.into() }
}

pub struct JobCursor(Connection);

impl JobCursor {
    /// A turn for each raw ID, in their order.
    pub fn by_id(archives: &[Archive], query: &Query) -> Result<Self, DatabaseError> {
        Self::of(archives, query, |condition| format!("SELECT job_id FROM records WHERE {condition}"))
    }

    /// sacct goes by the time of submission, which a requeue renews, then by array, task and ID.
    /// Attempts on which it has not been heard come last, by ID, with an array's tasks together.
    pub fn by_submission(archives: &[Archive], query: &Query) -> Result<Self, DatabaseError> {
        Self::of(archives, query, |condition| {
            format!(
                "SELECT job_id, submit_time, array_job_id, array_task_id
                 FROM (SELECT job_id, cluster, array_job_id, array_task_id FROM records WHERE {condition}) AS found
                 LEFT JOIN accounting USING (job_id, cluster)"
            )
        })
    }

    fn of(
        archives: &[Archive],
        query: &Query,
        select: impl Fn(&str) -> String,
    ) -> Result<Self, DatabaseError> {
        let cursor = Self(Connection::open("").map_err(failure)?);
        cursor.0.execute_batch(SCHEMA).map_err(failure)?;
        for archive in archives {
            for Condition { sql, values } in archive.conditions(query)? {
                let mut added = Ok(());
                archive.0.each_row(&select(&sql), values, |row| {
                    let turn = Turn {
                        job_id: row.get(0)?,
                        submit_ms: row.get::<Option<_>>(1)?.unwrap_or(UNHEARD),
                        task: row.get::<Option<String>>(2)?.as_deref().map(number).zip(row.get(3)?),
                    };
                    // A failure here is not the archive's, and must not be given its name.
                    if added.is_ok() {
                        added = cursor.add(&turn);
                    }
                    Ok(())
                })?;
                added?;
            }
        }
        Ok(cursor)
    }

    fn add(&self, turn: &Turn) -> Result<(), DatabaseError> {
        let sql = "INSERT INTO turns VALUES (?1, ?2, ?3, ?4, ?5)
                   ON CONFLICT DO UPDATE SET array = ?2, task = ?3 WHERE ?3 > task";
        self.0.prepare_cached(sql).map_err(failure)?.execute(turn.place()).map(drop).map_err(failure)
    }

    /// The turn after this one, or without one the first.
    pub fn after(&self, turn: Option<&Turn>) -> Result<Option<Turn>, DatabaseError> {
        let sql = "SELECT job_id, submit, array, task FROM turns
                   WHERE (submit, array, task, number, job_id) > (?1, ?2, ?3, ?4, ?5)
                   ORDER BY submit, array, task, number, job_id LIMIT 1";
        let place = turn.map_or((i64::MIN, 0, 0, 0, ""), Turn::place);
        let next = self.0.prepare_cached(sql).map_err(failure)?.query_row(place, |row| {
            let task = Some((row.get(2)?, row.get(3)?)).filter(|(_, task)| *task >= 0);
            Ok(Turn { job_id: row.get(0)?, submit_ms: row.get(1)?, task })
        });
        next.optional().map_err(failure)
    }

    /// Whether this is the turn of an attempt with its ID. One whose submission has no turn, as
    /// when a collector has heard from sacct meanwhile, is given one among the unheard.
    pub fn is_turn_of(&self, turn: &Turn, submit: Option<Timestamp>) -> Result<bool, DatabaseError> {
        let submit_ms = submit.map_or(UNHEARD, Timestamp::as_millisecond);
        if submit_ms == turn.submit_ms {
            return Ok(true);
        }
        let mut find = self
            .0
            .prepare_cached("SELECT 1 FROM turns WHERE job_id = ?1 AND submit = ?2")
            .map_err(failure)?;
        if find.exists(params![turn.job_id, submit_ms]).map_err(failure)? {
            return Ok(false);
        }
        self.add(&Turn { job_id: turn.job_id.clone(), submit_ms: UNHEARD, task: turn.task })?;
        Ok(turn.submit_ms == UNHEARD)
    }
}

impl Turn {
    /// Its row of `turns`. A job that is no task has the task -1.
    fn place(&self) -> (i64, i64, i64, i64, &str) {
        let number = number(&self.job_id);
        let (array, task) = self.task.unwrap_or((if self.submit_ms == UNHEARD { number } else { 0 }, -1));
        (self.submit_ms, array, task, number, &self.job_id)
    }
}
