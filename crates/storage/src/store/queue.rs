//! The store's two queues of finished records.

use model::{RECORD_VERSION, Record};
use rusqlite::{Connection, Params, params};

use super::{Entries, Store, Unreadable, bytes, seal};
use crate::codec::{pack, unpack_versioned};
use crate::{DatabaseError, StorageError};

#[derive(Clone, Copy, PartialEq)]
pub enum Queue {
    /// Records that are not yet known to be in the node's archive.
    Outbox,
    /// Records that are not yet known to be in the cluster's spool or database.
    Outbound,
}

impl Queue {
    fn table(self) -> &'static str {
        match self {
            Self::Outbox => "outbox",
            Self::Outbound => "outbound",
        }
    }

    pub(super) fn insert(self, db: &Connection, run_id: &str, packed: &[u8]) -> Result<(), StorageError> {
        let sql = format!("INSERT OR REPLACE INTO {} (run, record) VALUES (?, ?)", self.table());
        Ok(db.prepare_cached(&sql)?.execute(params![run_id, packed]).map(drop)?)
    }

    fn delete(self, db: &Connection, run_id: &str) -> Result<(), StorageError> {
        let table = self.table();
        if db.prepare_cached(&format!("DELETE FROM {table} WHERE run = ?"))?.execute([run_id])? == 0 {
            // If the index's copy of the key is damaged, the row would stay and be handled for ever.
            db.execute(&format!("DELETE FROM {table} NOT INDEXED WHERE run = ?"), [run_id])?;
        }
        Ok(())
    }
}

impl Store {
    /// The oldest records of a queue, until `limit` sound ones have been found.
    pub fn queued(&self, queue: Queue, limit: usize) -> Result<Entries<Record>, DatabaseError> {
        self.select_queued(queue, "ORDER BY rowid", [], limit)
    }

    /// One run's record, if the queue has it and it is sound.
    pub fn queued_record(&self, queue: Queue, run_id: &str) -> Result<Option<Record>, DatabaseError> {
        Ok(self.select_queued(queue, "WHERE run = ?", [run_id], 1)?.sound.pop())
    }

    fn select_queued(
        &self,
        queue: Queue,
        clause: &str,
        values: impl Params,
        limit: usize,
    ) -> Result<Entries<Record>, DatabaseError> {
        self.0.query(|db| {
            let sql = format!("SELECT rowid, run, record FROM {} {clause}", queue.table());
            let mut statement = db.prepare_cached(&sql)?;
            let mut rows = statement.query(values)?;
            let mut records = Entries::default();
            while records.sound.len() < limit
                && let Some(row) = rows.next()?
            {
                let unreadable = |error| Unreadable::new(row, "outbox", error);
                match unpack_versioned::<Record>(bytes(row, 2), RECORD_VERSION) {
                    Ok(record) if row.get_ref(1)? == record.run_id.as_str().into() => {
                        records.sound.push(record)
                    }
                    // The record has a checksum, so it is the key that is wrong.
                    Ok(record) => records.unreadable.push(Unreadable {
                        run_id: record.run_id.clone(),
                        record: Some(record),
                        ..unreadable(StorageError::Damaged("its key has changed".to_owned()))?
                    }),
                    Err(error) => records.unreadable.push(unreadable(error)?),
                }
            }
            Ok(records)
        })
    }

    pub fn is_queued(&self, queue: Queue, run_id: &str) -> Result<bool, DatabaseError> {
        let sql = format!("SELECT 1 FROM {} WHERE run = ?", queue.table());
        self.0.query(|db| Ok(db.prepare_cached(&sql)?.exists([run_id])?))
    }

    /// Adds a record to a queue, in place of any earlier one of its run.
    pub fn enqueue(&self, queue: Queue, record: &Record) -> Result<(), DatabaseError> {
        self.0.write(|db| queue.insert(db, &record.run_id, &pack(record)?))
    }

    /// Removes a damaged row from its queue, and adds a sound copy of its record if there is one.
    pub fn replace_damaged(
        &self,
        queue: Queue,
        damaged: &Unreadable,
        copy: Option<&Record>,
    ) -> Result<(), DatabaseError> {
        self.0.write(|db| {
            db.execute(&format!("DELETE FROM {} WHERE rowid = ?", queue.table()), [damaged.rowid])?;
            copy.map_or(Ok(()), |record| queue.insert(db, &record.run_id, &pack(record)?))
        })
    }

    /// Takes records out of the outbox. Also seals their runs' last readings, for which no epilog
    /// should have to wait.
    pub fn mark_archived(&self, run_ids: &[String]) -> Result<(), DatabaseError> {
        self.0.write(|db| {
            run_ids.iter().try_for_each(|id| {
                Queue::Outbox.delete(db, id)?;
                seal(db, id, &[])
            })
        })
    }

    /// Takes records out of the outbound queue.
    pub fn mark_sent(&self, run_ids: &[String]) -> Result<(), DatabaseError> {
        self.0.write(|db| run_ids.iter().try_for_each(|id| Queue::Outbound.delete(db, id)))
    }
}
