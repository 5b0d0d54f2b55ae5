//! The node's private store: open runs, their raw readings and checkpoints, and the outbox.

mod codec;
mod packing;

use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use model::{Frame, Origin, RECORD_VERSION, Record, Run, Summary};
use rusqlite::{Connection, OptionalExtension, Params, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::sqlite::{Database, DatabaseError, StorageError, decompress, from_versioned, pack, unpack};

const MIGRATIONS: &[&str] = &[include_str!("../../../../schema/store/001-runs.sql")];

pub fn path(state_dir: &Path) -> PathBuf {
    state_dir.join("store.db")
}

pub struct Store(Database);

/// `Plan` is whatever the writer needs to take the run up again.
pub struct StoredRun<Plan> {
    pub run: Run,
    pub plan: Plan,
    pub end_ms: Option<i64>,
}

/// What has changed of a run since it was last saved.
pub struct Update<'a, Plan> {
    pub run: &'a Run,
    /// Given when the run's header has changed.
    pub plan: Option<&'a Plan>,
    pub frames: &'a [Frame],
    /// Seals the staged chunks. It must be the fold of every frame so far.
    pub checkpoint: Option<&'a Summary>,
    /// Closes the run at this time and puts its record in the outbox.
    pub ending: Option<(i64, &'a Record)>,
    /// Whether that record must also go to the cluster's spool or database.
    pub is_outbound: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Chunks {
    All,
    /// Those that came after the checkpoint.
    Staged,
}

impl Store {
    pub fn create(state_dir: &Path, busy_timeout: Duration) -> Result<Self, DatabaseError> {
        Database::create(&path(state_dir), MIGRATIONS, busy_timeout).map(Self)
    }

    /// Has all of this process's databases cache only a few pages. A recorder seldom reads one twice.
    pub fn spare_memory(self) -> Result<Self, DatabaseError> {
        self.0.query(|db| Ok(db.pragma_update(None, "soft_heap_limit", 400_000)?))?;
        Ok(self)
    }

    pub fn read(state_dir: &Path) -> Result<Option<Self>, DatabaseError> {
        Ok(Database::read(&path(state_dir), MIGRATIONS)?.map(Self))
    }

    /// Writes all of the updates, or none.
    pub fn save<Plan: Serialize>(&self, updates: &[Update<Plan>]) -> Result<(), DatabaseError> {
        self.0.write(|db| updates.iter().try_for_each(|update| save(db, update)))
    }

    /// The runs between hooks that no epilog has closed. A damaged one is named and passed over.
    pub fn open_runs<Plan: DeserializeOwned>(
        &self,
        on_damage: impl Fn(String),
    ) -> Result<Vec<StoredRun<Plan>>, DatabaseError> {
        self.runs("hooked = 1 AND end_ms IS NULL", [], on_damage)
    }

    /// Every sound run with this job ID, oldest first.
    pub fn runs_of<Plan: DeserializeOwned>(
        &self,
        job_id: &str,
    ) -> Result<Vec<StoredRun<Plan>>, DatabaseError> {
        self.runs("job_id = ?", [job_id], drop)
    }

    fn runs<Plan: DeserializeOwned>(
        &self,
        condition: &str,
        values: impl Params,
        on_damage: impl Fn(String),
    ) -> Result<Vec<StoredRun<Plan>>, DatabaseError> {
        self.0.query(|db| {
            let sql = format!(
                "SELECT id, header, plan, end_ms FROM runs JOIN headers ON run = id WHERE {condition}"
            );
            let mut statement = db.prepare_cached(&sql)?;
            let mut runs = Vec::new();
            for row in statement.query_map(values, |row| <(String, Vec<u8>, String, _)>::try_from(row))? {
                let (id, header, plan, end_ms) = row?;
                let read =
                    || Ok(StoredRun { run: unpack(&header)?, plan: serde_json::from_str(&plan)?, end_ms });
                runs.extend(read().inspect_err(|fault: &StorageError| {
                    on_damage(format!("run {id} in the store: {fault}"))
                }));
            }
            runs.sort_by_key(|stored| stored.run.start);
            Ok(runs)
        })
    }

    pub fn checkpoint(&self, run_id: &str) -> Result<Option<Summary>, DatabaseError> {
        self.0.query(|db| {
            let sql = "SELECT summary FROM checkpoints WHERE run = ?";
            let packed: Option<Vec<u8>> = db.query_row(sql, [run_id], |row| row.get(0)).optional()?;
            packed.map(|packed| unpack(&packed)).transpose()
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

    /// The records that are not yet known to be in the archive.
    pub fn outbox(&self, on_damage: impl Fn(String)) -> Result<Vec<Record>, DatabaseError> {
        self.records("SELECT run, record FROM outbox", usize::MAX, on_damage)
    }

    /// The oldest records that the cluster does not have yet.
    pub fn outbound(&self, most: usize, on_damage: impl Fn(String)) -> Result<Vec<Record>, DatabaseError> {
        self.records("SELECT run, record FROM outbound ORDER BY seq", most, on_damage)
    }

    /// One that is damaged, or from a newer release, is named, stays as it is, and holds up no other.
    fn records(
        &self,
        sql: &str,
        most: usize,
        on_damage: impl Fn(String),
    ) -> Result<Vec<Record>, DatabaseError> {
        self.0.query(|db| {
            let mut statement = db.prepare_cached(sql)?;
            let rows = statement.query_map([], |row| <(String, Vec<u8>)>::try_from(row))?;
            let read = |(id, packed): (_, Vec<u8>)| {
                let record = decompress(&packed).and_then(|json| from_versioned(&json, RECORD_VERSION));
                record.inspect_err(|fault| on_damage(format!("run {id} in the outbox: {fault}"))).ok()
            };
            Ok(rows.filter_map(|row| row.map(read).transpose()).take(most).collect::<Result<_, _>>()?)
        })
    }

    pub fn add_outbound(&self, records: &[Record]) -> Result<(), DatabaseError> {
        self.0.write(|db| {
            records.iter().try_for_each(|record| add_outbound(db, &record.run_id, &pack(record)?))
        })
    }

    /// Also seals the runs' last readings, for which no epilog should have to wait.
    pub fn mark_archived(&self, run_ids: &[String]) -> Result<(), DatabaseError> {
        self.0.write(|db| {
            run_ids.iter().try_for_each(|id| {
                db.execute("DELETE FROM outbox WHERE run = ?", [id])?;
                seal(db, id, &[])
            })
        })
    }

    pub fn mark_sent(&self, run_ids: &[String]) -> Result<(), DatabaseError> {
        self.0.write(|db| {
            let mut delete = db.prepare_cached("DELETE FROM outbound WHERE run = ?")?;
            Ok(run_ids.iter().try_for_each(|id| delete.execute([id]).map(drop))?)
        })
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

    pub fn sync(&self) -> Result<(), DatabaseError> {
        self.0.sync()
    }
}

fn save<Plan: Serialize>(db: &Connection, update: &Update<Plan>) -> Result<(), StorageError> {
    let Run { id, job, .. } = update.run;
    // An open run between hooks is never pruned, so its row and indexes need no rewriting.
    db.prepare_cached(
        "INSERT INTO runs VALUES (?1, ?2, ?3, ?4, ?5)
         ON CONFLICT (id) DO UPDATE SET touched = ?4, end_ms = ?5 WHERE ?5 IS NOT NULL OR NOT hooked",
    )?
    .execute(params![
        id,
        job.job_id,
        job.origin == Origin::Hooks,
        Timestamp::now().as_second(),
        update.ending.map(|(end_ms, _)| end_ms),
    ])?;
    if let Some(plan) = update.plan {
        let mut insert = db.prepare_cached("INSERT OR REPLACE INTO headers VALUES (?, ?, ?)")?;
        insert.execute(params![id, pack(update.run)?, serde_json::to_string(plan)?])?;
    }
    if let Some(summary) = update.checkpoint {
        seal(db, id, update.frames)?;
        db.execute("INSERT INTO checkpoints VALUES (?, ?)", params![id, pack(summary)?])?;
    } else if !update.frames.is_empty() {
        add_chunk(db, id, false, &codec::encode_staged(update.frames)?)?;
    }
    if let Some((_, record)) = update.ending {
        let packed = pack(record)?;
        db.execute("INSERT OR REPLACE INTO outbox VALUES (?, ?)", params![id, packed])?;
        if update.is_outbound {
            add_outbound(db, id, &packed)?;
        }
    }
    Ok(())
}

/// Takes a run's staged chunks and checkpoint out, and makes one chunk of those and the newer frames.
fn seal(db: &Connection, run_id: &str, newer: &[Frame]) -> Result<(), StorageError> {
    let mut sealed = codec::Sealed::default();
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

fn add_outbound(db: &Connection, run_id: &str, packed: &[u8]) -> Result<(), StorageError> {
    db.execute("INSERT OR REPLACE INTO outbound (run, record) VALUES (?, ?)", params![run_id, packed])?;
    Ok(())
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
            match codec::decode(&row.get::<_, Vec<u8>>(0)?, is_sealed) {
                Ok(frames) => frames.into_iter().for_each(&mut *visit),
                Err(fault) => outcome = Err(fault),
            }
        }
    }
    outcome
}
