//! Keeping runs in the store and records in the archive, whatever state those are in.
//!
//! Runs live in memory, so recording goes on while a database is locked, full or corrupt. A
//! finished record takes these steps, each of which is tried again until it works:
//!
//! 1. [`Persistence::save`] closes its run in the store, and puts it in the store's outbox and
//!    outbound queue. While the store fails, it goes to a spill file.
//! 2. [`Persistence::archive`] writes it to the node's archive.
//! 3. [`Persistence::settle`] waits for the disk, and takes it out of the outbox and out of memory.
//! 4. The uploader delivers it, and has it taken out of the outbound queue.
//!
//! A database's *generation* rises whenever its file is replaced, as after corruption. Whatever was
//! written in an earlier generation has to be written again.

mod finished;
mod node_archive;
mod outbound;
mod recover;
mod refold;
pub mod reopening_db;
mod save;
pub mod spill;

use std::time::Instant;

use config::RetentionConfig;
use finished::{Closing, FinishedRuns};
use model::Record;
use node_archive::NodeArchive;
use outbound::Outbound;
use refold::refold;
use reopening_db::{ReopeningDb, Unavailable};
use spill::Spill;
use storage::archive::Archive;
use storage::store::{Store, StoredRun};
use storage::{DatabaseError, StorageLocation};
use sys::log::Log;

use crate::runs::live::{Ending, LiveRun};
use crate::runs::plan::Plan;

pub struct Persistence {
    log: Log,
    store: ReopeningDb<Store>,
    archive: NodeArchive,
    /// Only the node's sampler has one.
    spill: Option<Spill>,
    /// Only where records go on to the cluster.
    outbound: Option<Outbound>,
    finished: FinishedRuns,
    saved_at: Instant,
}

impl Persistence {
    pub fn new(location: &StorageLocation, log: &Log) -> Self {
        let dir = location.state_dir.clone();
        Self {
            log: log.clone(),
            store: ReopeningDb::new(storage::store::path(&dir), log, move |busy_timeout| {
                Store::create(&dir, busy_timeout)?.limit_memory()
            }),
            archive: NodeArchive::new(location, log),
            spill: None,
            outbound: location.destination.as_ref().map(|_| Outbound::new(&location.state_dir)),
            finished: FinishedRuns::default(),
            saved_at: Instant::now(),
        }
    }

    /// Makes the record of a run that has ended. Hands the run back if it has readings from
    /// after its end, and the store cannot be read just now to leave them out.
    pub fn finish(&mut self, mut live: LiveRun, ending: Ending) -> Result<Record, Box<LiveRun>> {
        let end_ms = ending.end_ms;
        if !ending.has_snapshot && live.summary.last_ms().is_some_and(|last_ms| last_ms > end_ms) {
            live.summary = if live.saving.generation.is_some() || live.saving.needs_checkpoint {
                match self.store.with(|store, _| refold(store, &live, end_ms, &self.log)) {
                    Ok(refolded) => refolded.summary,
                    Err(Unavailable) => return Err(Box::new(live)),
                }
            } else {
                live.empty_summary()
            };
            live.saving.frames.retain(|frame| frame.at_ms <= end_ms);
            live.saving.frames.iter().for_each(|frame| live.summary.add(frame));
        }
        let record = Record::finished(&live.run, &live.summary, end_ms);
        // An end snapshot comes after any reading that was taken while its epilog was on the way.
        let last_frame_ms = live.summary.last_ms().unwrap_or(0).max(end_ms);
        self.close(live, last_frame_ms, record.clone());
        Ok(record)
    }

    /// Ends a run with a record that the caller has made.
    pub fn close(&mut self, live: LiveRun, end_ms: i64, record: Record) {
        let LiveRun { run, plan, saving, .. } = live;
        let closing = Closing { run, plan, end_ms, frames: saving.frames, is_spilled: false };
        self.finished.push(Some(closing), record, &self.log);
    }

    /// Writes the finished records to the archive, and these provisional ones.
    pub fn archive(&mut self, provisional: &[Record]) {
        let waiting = || self.finished.held.iter().filter(|finished| finished.archived_in.is_none());
        let records = || waiting().map(|finished| &finished.record).chain(provisional);
        if records().next().is_some()
            && let Ok(generation) =
                self.archive.db.with(|archive, generation| archive.put(records()).map(|()| generation))
        {
            for finished in &mut self.finished.held {
                finished.archived_in.get_or_insert(generation);
            }
        }
    }

    /// Drops from memory the records that are safely in the archive, and does the databases' upkeep.
    /// It waits for the disk, so it belongs after the hooks have had their answer.
    pub fn settle(&mut self, retention: &RetentionConfig) {
        // A failure has been logged, and leaves `is_settled` false.
        let _ = self.release_archived(retention).and_then(|()| self.reload_overflow());
        self.archive.repair_if_due(self.spill.is_some());
    }

    fn release_archived(&mut self, retention: &RetentionConfig) -> Result<(), Unavailable> {
        if !self.finished.held.iter().any(|finished| finished.is_done()) {
            return Ok(());
        }
        let generation = self.archive.sync(self.outbound.as_ref().map(|_| retention.node_records))?;
        for finished in &mut self.finished.held {
            // The file that had the record may have been set aside since.
            finished.archived_in.take_if(|earlier| *earlier != generation);
        }
        let done = self.finished.held.iter().filter(|finished| finished.is_done());
        let run_ids: Vec<_> = done.map(|finished| finished.record.run_id.clone()).collect();
        self.store.with(|store, _| {
            store.mark_archived(&run_ids)?;
            store.prune(retention.samples, false)?;
            store.sync()
        })?;
        self.finished.held.retain(|finished| !finished.is_done());
        Ok(())
    }

    /// Whether [`Self::settle`] has nothing left to do.
    pub fn is_settled(&self) -> bool {
        self.finished.held.is_empty() && self.finished.overflow.is_empty() && !self.archive.is_under_repair()
    }

    /// Whether every finished record has been written to the archive.
    pub fn is_archived(&self) -> bool {
        let FinishedRuns { held, overflow } = &self.finished;
        overflow.is_empty() && held.iter().all(|finished| finished.archived_in.is_some())
    }

    /// Whether another process's lock was in the way of the last write.
    pub fn is_busy(&self) -> bool {
        self.store.is_busy() || self.archive.db.is_busy()
    }

    /// Whether this run has ended, and its record is not yet settled.
    pub fn has_finished(&self, run_id: &str) -> bool {
        self.unsettled().map(|record| &record.run_id).chain(&self.finished.overflow).any(|id| id == run_id)
    }

    /// The finished records in memory that are not yet settled.
    pub fn unsettled(&self) -> impl Iterator<Item = &Record> {
        self.finished.held.iter().map(|finished| &finished.record)
    }

    /// The closed runs with this job ID, and whether those in the store could be read.
    pub fn closed_runs(&mut self, job_id: &str) -> (Vec<StoredRun<Plan>>, bool) {
        let stored = self.store.with(|store, _| store.runs_of(job_id));
        let is_complete = stored.is_ok();
        let closings = self.finished.closings().map(|(closing, _)| closing);
        let unsaved = closings.filter(|closing| closing.run.job.job_id == job_id).map(|closing| StoredRun {
            run: closing.run.clone(),
            plan: closing.plan.clone(),
            end_ms: Some(closing.end_ms),
        });
        let stored = stored.into_iter().flatten().filter(|run| run.end_ms.is_some());
        (stored.chain(unsaved).collect(), is_complete)
    }

    /// Queries the archive. Returns `None` while that cannot be read.
    pub fn archived(
        &mut self,
        query: impl Fn(&Archive) -> Result<Vec<Record>, DatabaseError>,
    ) -> Option<Vec<Record>> {
        self.archive.db.with(|archive, _| query(archive)).ok()
    }

    /// Waits until what has been saved is on the disk.
    pub fn sync_store(&self) {
        if let Some(Err(error)) = self.store.if_open().map(Store::sync) {
            self.log.warn(error);
        }
    }
}
