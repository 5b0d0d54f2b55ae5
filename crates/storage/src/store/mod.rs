//! The node's private store: open runs, their raw readings and checkpoints, and the queues of
//! finished records.

mod chunk;
mod packing;
mod queue;

use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use model::{Frame, Origin, Record, Run, Summary};
pub use queue::Queue;
use rusqlite::{Connection, OptionalExtension, Params, Row, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::codec::{pack, unpack};
use crate::sqlite::Database;
use crate::{DatabaseError, StorageError};

const MIGRATIONS: &[&str] = &[include_str!("../../../../schema/store/001-runs.sql")];

pub fn path(state_dir: &Path) -> PathBuf {
    state_dir.join("store.db")
}

pub struct Store(Database);

/// A run as the store has it. `Plan` is whatever the writer needs to resume it.
pub struct StoredRun<Plan> {
    pub run: Run,
    pub plan: Plan,
    pub end_ms: Option<i64>,
}

/// The rows that a query found. One that cannot be read holds up no other.
pub struct Entries<T> {
    pub sound: Vec<T>,
    pub unreadable: Vec<Unreadable>,
}

impl<T> Default for Entries<T> {
    fn default() -> Self {
        Self { sound: Vec::new(), unreadable: Vec::new() }
    }
}

/// A row that is damaged, or from a newer release.
#[derive(Debug, thiserror::Error)]
#[error("run {run_id} in the {place}: {error}")]
pub struct Unreadable {
    rowid: i64,
    place: &'static str,
    /// May itself be damaged.
    pub run_id: String,
    error: StorageError,
    /// A queue's record, if only the key beside it is damaged.
    pub record: Option<Record>,
}

impl Unreadable {
    /// The row's first two columns must be its rowid and its run's ID.
    fn new(row: &Row, place: &'static str, error: StorageError) -> Result<Self, StorageError> {
        let run_id = String::from_utf8_lossy(bytes(row, 1)).into_owned();
        Ok(Self { rowid: row.get(0)?, place, run_id, error, record: None })
    }

    /// Whether it is damaged. If not, it must be left for the release that wrote it.
    pub fn is_damaged(&self) -> bool {
        matches!(self.error, StorageError::Damaged(_))
    }
}

/// What has changed of a run since it was last saved.
pub struct Update<'a, Plan> {
    pub run: &'a Run,
    /// Given when the run's header has changed.
    pub plan: Option<&'a Plan>,
    pub frames: &'a [Frame],
    /// Seals the staged chunks. It must be the fold of every frame so far.
    pub checkpoint: Option<&'a Summary>,
    pub end: Option<RunEnd<'a>>,
}

/// Closes a run, and puts its record in the outbox.
#[derive(Clone, Copy)]
pub struct RunEnd<'a> {
    /// Counts from the run's start.
    pub end_ms: i64,
    pub record: &'a Record,
    /// Whether the record must also go to the cluster's spool or database.
    pub is_outbound: bool,
}

/// Which of a run's chunks to read.
#[derive(Clone, Copy, PartialEq)]
pub enum Chunks {
    All,
    /// Those that came after the checkpoint.
    Staged,
}

impl Store {
    /// Opens the store for writing, and creates it if need be.
    pub fn create(state_dir: &Path, busy_timeout: Duration) -> Result<Self, DatabaseError> {
        Database::create(&path(state_dir), MIGRATIONS, busy_timeout).map(Self)
    }

    /// Has all of this process's databases cache only a few pages. A recorder seldom reads one twice.
    pub fn limit_memory(self) -> Result<Self, DatabaseError> {
        self.0.query(|db| Ok(db.pragma_update(None, "soft_heap_limit", 400_000)?))?;
        Ok(self)
    }

    /// Opens the store for reading. Returns `None` if nobody has made it yet.
    pub fn read(state_dir: &Path) -> Result<Option<Self>, DatabaseError> {
        Ok(Database::read(&path(state_dir), MIGRATIONS)?.map(Self))
    }

    /// Writes all of the updates, or none.
    pub fn save<Plan: Serialize>(&self, updates: &[Update<Plan>]) -> Result<(), DatabaseError> {
        self.0.write(|db| updates.iter().try_for_each(|update| save(db, update)))
    }

    /// The runs between hooks that no epilog has closed, oldest first.
    pub fn open_runs<Plan: DeserializeOwned>(&self) -> Result<Entries<StoredRun<Plan>>, DatabaseError> {
        self.runs("hooked = 1 AND end_ms IS NULL", [])
    }

    /// Every sound run with this job ID, oldest first.
    pub fn runs_of<Plan: DeserializeOwned>(
        &self,
        job_id: &str,
    ) -> Result<Vec<StoredRun<Plan>>, DatabaseError> {
        Ok(self.runs("job_id = ?", [job_id])?.sound)
    }

    fn runs<Plan: DeserializeOwned>(
        &self,
        condition: &str,
        values: impl Params,
    ) -> Result<Entries<StoredRun<Plan>>, DatabaseError> {
        let read = |row: &Row| {
            let plan = serde_json::from_slice(bytes(row, 3))?;
            Ok(StoredRun { run: unpack(bytes(row, 2))?, plan, end_ms: row.get(4)? })
        };
        self.0.query(|db| {
            // A damaged key parts a run from its header. The outer join lets that show.
            let mut statement = db.prepare_cached(&format!(
                "SELECT runs.rowid, id, header, plan, end_ms FROM runs LEFT JOIN headers ON run = id
                 WHERE {condition}"
            ))?;
            let mut rows = statement.query(values)?;
            let mut runs = Entries::default();
            while let Some(row) = rows.next()? {
                match read(row) {
                    Ok(run) => runs.sound.push(run),
                    Err(error) => runs.unreadable.push(Unreadable::new(row, "store", error)?),
                }
            }
            runs.sound.sort_by_key(|stored| stored.run.start);
            Ok(runs)
        })
    }

    /// Marks an open run that cannot be read as ended, so that it is pruned like any other.
    pub fn close_unreadable(&self, run: &Unreadable) -> Result<(), DatabaseError> {
        self.0.write(|db| {
            Ok(db.execute("UPDATE runs SET end_ms = 0 WHERE rowid = ?", [run.rowid]).map(drop)?)
        })
    }

    /// The summary of a run's sealed chunks, if it has any and is still open.
    pub fn checkpoint(&self, run_id: &str) -> Result<Option<Summary>, DatabaseError> {
        self.0.query(|db| {
            let sql = "SELECT summary FROM checkpoints WHERE run = ?";
            db.query_row(sql, [run_id], |row| Ok(unpack(bytes(row, 0)))).optional()?.transpose()
        })
    }

    /// Visits a run's frames in order, holding one chunk in memory at a time. A damaged chunk
    /// is an error, but only after the others have been visited.
    pub fn frames(
        &self,
        run_id: &str,
        chunks: Chunks,
        mut visit: impl FnMut(Frame),
    ) -> Result<(), DatabaseError> {
        // One transaction, or chunks that are being sealed could be missed in both forms.
        self.0.query(|db| each_frame(&*db.unchecked_transaction()?, run_id, chunks, &mut visit))
    }

    /// Forgets the raw readings of runs that are over and older than `keep`, and counts those runs.
    pub fn prune(&self, keep: Duration, only_count: bool) -> Result<usize, DatabaseError> {
        const OUTDATED: &str = "FROM runs WHERE touched < ? AND (end_ms IS NOT NULL OR NOT hooked)";
        let horizon = Timestamp::now().as_second().saturating_sub_unsigned(keep.as_secs());
        self.0.write(|db| {
            Ok(if only_count {
                db.query_row(&format!("SELECT count(*) {OUTDATED}"), [horizon], |row| row.get::<_, u32>(0))?
                    as usize
            } else {
                db.execute(&format!("DELETE {OUTDATED}"), [horizon])?
            })
        })
    }

    /// Waits until what has been saved is on the disk.
    pub fn sync(&self) -> Result<(), DatabaseError> {
        self.0.sync()
    }
}

fn save<Plan: Serialize>(db: &Connection, update: &Update<Plan>) -> Result<(), StorageError> {
    let Run { id, job, .. } = update.run;
    // An open run between hooks is never pruned, so its row and indexes need no rewriting.
    // Closing it writes every column, in case one has been damaged.
    db.prepare_cached(
        "INSERT INTO runs VALUES (?1, ?2, ?3, ?4, ?5)
         ON CONFLICT (id) DO UPDATE SET job_id = ?2, hooked = ?3, touched = ?4, end_ms = ?5
         WHERE ?5 IS NOT NULL OR NOT hooked",
    )?
    .execute(params![
        id,
        job.job_id,
        job.origin == Origin::Hooks,
        Timestamp::now().as_second(),
        update.end.map(|end| end.end_ms),
    ])?;
    if let Some(plan) = update.plan {
        let mut insert = db.prepare_cached("INSERT OR REPLACE INTO headers VALUES (?, ?, ?)")?;
        insert.execute(params![id, pack(update.run)?, serde_json::to_string(plan)?])?;
    }
    if let Some(summary) = update.checkpoint {
        seal(db, id, update.frames)?;
        db.execute("INSERT INTO checkpoints VALUES (?, ?)", params![id, pack(summary)?])?;
    } else if !update.frames.is_empty() {
        add_chunk(db, id, false, &chunk::encode_staged(update.frames)?)?;
    }
    if let Some(end) = update.end {
        let packed = pack(end.record)?;
        Queue::Outbox.insert(db, id, &packed)?;
        if end.is_outbound {
            Queue::Outbound.insert(db, id, &packed)?;
        }
    }
    Ok(())
}

/// Replaces a run's staged chunks by one sealed chunk of their frames and the newer ones. Removes
/// the checkpoint, which no longer covers all sealed chunks.
fn seal(db: &Connection, run_id: &str, newer: &[Frame]) -> Result<(), StorageError> {
    let mut sealed = chunk::Sealed::default();
    match each_frame(db, run_id, Chunks::Staged, &mut |frame| sealed.push(&frame)) {
        // Some raw readings are lost, which must not keep the run from ending.
        Ok(()) | Err(StorageError::Damaged(_)) => {}
        Err(fault) => return Err(fault),
    }
    newer.iter().for_each(|frame| sealed.push(frame));
    db.execute("DELETE FROM chunks WHERE run = ? AND sealed = 0", [run_id])?;
    db.execute("DELETE FROM checkpoints WHERE run = ?", [run_id])?;
    sealed.encode()?.map_or(Ok(()), |chunk| add_chunk(db, run_id, true, &chunk))
}

fn add_chunk(db: &Connection, run_id: &str, is_sealed: bool, chunk: &[u8]) -> Result<(), StorageError> {
    let mut insert = db.prepare_cached("INSERT INTO chunks (run, sealed, frames) VALUES (?, ?, ?)")?;
    Ok(insert.execute(params![run_id, is_sealed, chunk]).map(drop)?)
}

/// A column's bytes. A flipped bit can turn a blob into text, which does no harm, or into any other
/// type, which reads as no bytes.
fn bytes<'a>(row: &'a Row, column: usize) -> &'a [u8] {
    row.get_ref(column).ok().and_then(|value| value.as_bytes().ok()).unwrap_or_default()
}

fn each_frame(
    db: &Connection,
    run_id: &str,
    chunks: Chunks,
    visit: &mut dyn FnMut(Frame),
) -> Result<(), StorageError> {
    // Sealed chunks are older than staged ones, and in this order the index spares a sort.
    let mut statement =
        db.prepare_cached("SELECT frames FROM chunks WHERE run = ? AND sealed = ? ORDER BY seq")?;
    let mut outcome = Ok(());
    for is_sealed in [true, false].into_iter().filter(|is_sealed| !is_sealed || chunks == Chunks::All) {
        let mut rows = statement.query(params![run_id, is_sealed])?;
        while let Some(row) = rows.next()? {
            match chunk::decode(bytes(row, 0), is_sealed) {
                Ok(frames) => frames.into_iter().for_each(&mut *visit),
                Err(fault) => outcome = Err(fault),
            }
        }
    }
    outcome
}
