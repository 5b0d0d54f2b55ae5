//! Records into the archive and out of it.

use std::collections::HashMap;
use std::io::Write;

use jiff::Timestamp;
use model::{Mapper, RECORD_VERSION, Record};

use super::Archive;
use super::sql::{Statement, Value, key, list};
use crate::codec::{compress, decompress, from_versioned};
use crate::{DatabaseError, StorageError};

#[derive(Debug, thiserror::Error)]
#[error("cannot read the record of job {job_id} on {node}: {fault}")]
pub struct UnreadableRecord {
    job_id: String,
    node: String,
    fault: StorageError,
}

/// A record, ready to be inserted into an archive.
pub struct Delivery {
    pub end: Timestamp,
    columns: Vec<Value>,
}

impl Delivery {
    /// Reads a record, but stores its JSON as it is, with any fields that only a later release knows.
    pub(crate) fn of_json(json: &str) -> Result<Self, StorageError> {
        // Looking for the version first would read every record twice.
        let known =
            serde_json::from_str::<Record>(json).ok().filter(|record| record.version <= RECORD_VERSION);
        let record = known.map_or_else(|| from_versioned(json.as_bytes(), RECORD_VERSION), Ok)?;
        Ok(Self::new(&record, json))
    }

    fn new(record: &Record, json: &str) -> Self {
        let job = &record.job;
        let columns = vec![
            key(&record.run_id).into(),
            record.revision.into(),
            record.status.name().to_owned().into(),
            serde_json::json!(job.origin).as_str().map(str::to_owned).into(),
            key(&job.cluster).into(),
            key(&job.job_id).into(),
            job.array_job_id.as_deref().map(key).into(),
            job.array_task_id.into(),
            job.het_job_id.as_deref().map(key).into(),
            key(&record.node).into(),
            job.uid.into(),
            job.user.as_deref().map(key).into(),
            record.start.as_millisecond().into(),
            record.end.as_millisecond().into(),
            record.version.into(),
            compress(|out| Ok(out.write_all(json.as_bytes())?)).ok().into(),
        ];
        Self { end: record.end, columns }
    }

    pub(super) fn statement(self) -> Statement<'static> {
        let sql = "INSERT INTO deliveries
                   VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15, ?16)";
        (sql, self.columns)
    }
}

/// A row of `records`, still packed.
pub struct Stored {
    job_id: String,
    node: String,
    version: u32,
    packed: Vec<u8>,
}

impl Stored {
    pub fn unpack(self) -> Result<Record, UnreadableRecord> {
        let read = || {
            if self.version > RECORD_VERSION {
                return Err(StorageError::Newer { found: self.version, known: RECORD_VERSION });
            }
            // Checking the whole for UTF-8 at once is faster than checking each string.
            let json = String::from_utf8(decompress(&self.packed)?);
            let record: Record =
                serde_json::from_str(&json.map_err(|error| StorageError::Damaged(error.to_string()))?)?;
            if key(&record.job.job_id) != self.job_id {
                return Err(StorageError::Damaged(format!("it is that of job {}", key(&record.job.job_id))));
            }
            Ok(record)
        };
        read().map_err(|fault| UnreadableRecord { job_id: self.job_id, node: self.node, fault })
    }
}

impl Archive {
    /// Adds records. One that is here already, in this or a later revision, changes nothing.
    pub fn put<'a>(&self, records: impl IntoIterator<Item = &'a Record>) -> Result<(), DatabaseError> {
        let statement = |record| {
            let json = serde_json::to_string(record).expect("a record's keys are all text or numbers");
            Delivery::new(record, &json).statement()
        };
        self.0.write(&records.into_iter().map(statement).collect::<Vec<_>>()).map(drop)
    }

    /// Every record with this raw job ID. One that cannot be read spoils no other.
    pub fn records_of(
        &self,
        job_id: &str,
        mapper: &impl Mapper,
    ) -> Result<Vec<Result<Record, UnreadableRecord>>, DatabaseError> {
        let stored = self.stored("job_id = ?1", job_id.to_owned().into())?;
        Ok(mapper.map(stored.len(), stored, Stored::unpack))
    }

    /// The same for several IDs in one query, still packed, and by ID.
    pub fn packed_records(&self, job_ids: &[String]) -> Result<HashMap<String, Vec<Stored>>, DatabaseError> {
        let mut by_id = HashMap::<_, Vec<_>>::new();
        for stored in self.stored("job_id IN (SELECT value FROM json_each(?1))", list(job_ids))? {
            by_id.entry(stored.job_id.clone()).or_default().push(stored);
        }
        Ok(by_id)
    }

    /// The readable records that ended at or after a time, oldest first.
    pub fn ended_since(&self, time: Timestamp) -> Result<Vec<Record>, DatabaseError> {
        let stored = self.stored("end_time >= ?1 ORDER BY end_time", time.as_millisecond().into())?;
        Ok(stored.into_iter().flat_map(Stored::unpack).collect())
    }

    /// The run IDs of the finished records that ended at or after a time, without imported logs.
    pub fn finished_since(&self, time: Timestamp) -> Result<Vec<String>, DatabaseError> {
        let sql =
            "SELECT run_id FROM records WHERE end_time >= ?1 AND status <> 'running' AND origin <> 'import'
                   ORDER BY end_time";
        self.0.rows(sql, vec![time.as_millisecond().into()], |row| row.get(0))
    }

    /// A run's record, if the run has finished.
    pub fn finished_record(
        &self,
        run_id: &str,
    ) -> Result<Option<Result<Record, UnreadableRecord>>, DatabaseError> {
        Ok(self.stored("run_id = ?1 AND status <> 'running'", key(run_id).into())?.pop().map(Stored::unpack))
    }

    /// The provisional records that this node's hooks have left.
    pub fn running_on(&self, node: &str) -> Result<Vec<Record>, DatabaseError> {
        let stored =
            self.stored("status = 'running' AND origin = 'hooks' AND node = ?1", key(node).into())?;
        Ok(stored.into_iter().flat_map(Stored::unpack).collect())
    }

    fn stored(&self, condition: &str, value: Value) -> Result<Vec<Stored>, DatabaseError> {
        let sql = format!("SELECT job_id, node, version, record FROM records WHERE {condition}");
        self.0.rows(&sql, vec![value], |row| {
            Ok(Stored { job_id: row.label(0), node: row.label(1), version: row.get(2)?, packed: row.get(3)? })
        })
    }
}
