//! The upkeep of the node's archive: syncing, pruning, and finding and repairing corruption.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use config::ArchiveConfig;
use jiff::Timestamp;
use model::Record;
use storage::archive::{self, Archive, Mark};
use storage::{DatabaseError, StorageLocation, sqlite};
use sys::log::Log;
use sys::worker::Worker;

use super::reopening_db::{ReopeningDb, Unavailable};

/// The least time between two checks by one sampler.
const CHECK_PAUSE: Duration = Duration::from_mins(1);
/// Enough for a small archive. Hooks wait meanwhile, so a longer repair goes on in the background.
const REPAIR_TIMEOUT_IN_SAMPLER: Duration = Duration::from_millis(250);
/// `gpuacct run` is about to exit, which would cut the repair short.
const REPAIR_TIMEOUT_IN_RUN: Duration = Duration::from_mins(1);

pub struct NodeArchive {
    pub db: ReopeningDb<Archive>,
    state_dir: PathBuf,
    access: ArchiveConfig,
    log: Log,
    /// The thread of the repair that is under way.
    repair: Option<Worker<(), Result<(), DatabaseError>>>,
    repair_began: Option<Instant>,
    /// The archive's generation when the last repair began. If it has risen since, a file has been set
    /// aside and must be salvaged.
    repaired_generation: u32,
}

impl NodeArchive {
    pub fn new(location: &StorageLocation, log: &Log) -> Self {
        let open = {
            let (dir, access, log) = (location.state_dir.clone(), location.access.clone(), log.clone());
            move |busy_timeout| Archive::create_with_log(&dir, &access, busy_timeout, &log)
        };
        Self {
            db: ReopeningDb::new(archive::path(&location.state_dir), log, open),
            state_dir: location.state_dir.clone(),
            access: location.access.clone(),
            log: log.clone(),
            repair: None,
            repair_began: None,
            repaired_generation: 0,
        }
    }

    /// Waits until what has been written is on the disk, and returns the generation that has it.
    /// Where records are delivered, `keep_copies` says how long the node keeps its own.
    pub fn sync(&mut self, keep_copies: Option<Duration>) -> Result<u32, Unavailable> {
        let horizon = keep_copies.and_then(|keep| Timestamp::now().checked_sub(keep).ok());
        let generation = self.db.with(|archive, generation| {
            // If a collector fills this archive, its records are the cluster's, and must stay.
            if let Some(horizon) = horizon
                && archive.mark(Mark::LastPass)?.is_none()
            {
                archive.prune_node_copies(horizon)?;
            }
            archive.sync().map(|()| generation)
        })?;
        self.log.outcome("emptying the archive's WAL", sqlite::check_wal(&archive::path(&self.state_dir)));
        Ok(generation)
    }

    /// A run's finished record, if the archive has a sound one.
    pub fn finished_record(&mut self, run_id: &str) -> Result<Option<Record>, Unavailable> {
        match self.db.with(|archive, _| archive.finished_record(run_id))? {
            None if self.is_under_repair() => Err(Unavailable),
            found => Ok(found.and_then(|record| record.inspect_err(|error| self.log.warn(error)).ok())),
        }
    }

    /// Whether records may be missing that a repair will bring back.
    pub fn is_under_repair(&self) -> bool {
        self.repair.is_some() || self.repaired_generation != self.db.generation()
    }

    /// Salvages an archive that has been set aside. The node's sampler also checks the one in use
    /// from time to time, because a damaged page that only readers come across would never be noticed.
    pub fn repair_if_due(&mut self, is_sampler: bool) {
        let is_check_due = || {
            self.repair_began.is_none_or(|began| began.elapsed() >= CHECK_PAUSE)
                && archive::is_check_due(&self.state_dir)
        };
        if self.repair.is_none() && (self.is_under_repair() || (is_sampler && is_check_due())) {
            let (dir, access, log) = (self.state_dir.clone(), self.access.clone(), self.log.clone());
            let repair = move |()| archive::repair(&dir, &access, &log);
            self.repair.insert(Worker::spawn("repair", move |worker| worker.serve(&repair))).ask(());
            self.repair_began = Some(Instant::now());
            self.repaired_generation = self.db.generation();
        }
        if let Some(worker) = &mut self.repair {
            let wait = if is_sampler { REPAIR_TIMEOUT_IN_SAMPLER } else { REPAIR_TIMEOUT_IN_RUN };
            if let Some(outcome) = worker.answer(Instant::now() + wait) {
                self.log.outcome("checking the archive", outcome);
            }
            self.repair.take_if(|worker| !worker.is_overdue());
        }
    }
}
