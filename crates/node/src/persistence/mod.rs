//! Keeping runs in the store and records in the archive, whatever state those are in.
//!
//! Runs live in memory, and recording goes on while a database is locked, full or corrupt.
//! What could not be written is spilled, and tried again.

pub mod refold;
pub mod reopening_db;
pub mod spill;
pub mod undelivered_mark;

use std::borrow::Cow;
use std::time::{Duration, Instant};

use config::RetentionConfig;
use jiff::Timestamp;
use model::{Frame, Origin, Record, Run, Status};
use refold::refold;
use reopening_db::ReopeningDb;
use spill::{Progress, Spill, SpilledRun};
use storage::StorageLocation;
use storage::archive::{Archive, Mark};
use storage::sqlite::DatabaseError;
use storage::store::{Store, StoredRun, Update};
use sys::log::Log;
use undelivered_mark::Backlog;

use crate::runs::live::{Ending, LiveRun, Plan, Saving};

/// The most that a killed sampler loses, besides the time to restart it, unless `interval` is longer.
const MAX_UNSAVED: Duration = Duration::from_secs(8);
/// Long chunks spread their fixed costs over many readings.
const FRAMES_A_CHUNK: usize = 600;
/// With thousands of ranks, sealing that many frames would hold up a hook.
const ROWS_A_CHUNK: usize = 120_000;
const BUSY_TIMEOUT: Duration = Duration::from_millis(250);
/// Finished records held in memory while a database will not take them.
const MAX_WAITING: usize = 2000;
/// Of those, the newest also keep their raw readings.
const MAX_WAITING_WITH_FRAMES: usize = 16;

/// A finished run on its way to the store's outbox and the archive.
struct Finished {
    /// `None` once the store has closed it.
    closing: Option<Closing>,
    record: Record,
    is_archived: bool,
}

struct Closing {
    run: Run,
    plan: Plan,
    end_ms: i64,
    frames: Vec<Frame>,
    is_spilled: bool,
}

pub struct Persistence {
    log: Log,
    /// Only where records go on to the cluster.
    backlog: Option<Backlog>,
    /// Whether a record has become outbound since the uploader last asked.
    has_news: bool,
    store: ReopeningDb<Store>,
    archive: ReopeningDb<Archive>,
    spill: Option<Spill>,
    finished: Vec<Finished>,
    saved_at: Instant,
}

impl Persistence {
    pub fn new(home: &StorageLocation, log: &Log) -> Self {
        let (store_dir, archive_dir, access) =
            (home.state_dir.clone(), home.state_dir.clone(), home.access.clone());
        Self {
            backlog: home.destination.as_ref().map(|_| Backlog::new(&home.state_dir)),
            has_news: false,
            log: log.clone(),
            store: ReopeningDb::new(storage::store::path(&home.state_dir), move || {
                Store::create(&store_dir, BUSY_TIMEOUT)?.spare_memory()
            }),
            archive: ReopeningDb::new(storage::archive::path(&home.state_dir), move || {
                Archive::create(&archive_dir, &access, BUSY_TIMEOUT)
            }),
            spill: None,
            finished: Vec::new(),
            saved_at: Instant::now(),
        }
    }

    /// Returns the open runs that an earlier sampler left there. They are ahead of the store.
    pub fn use_spill(&mut self, mut spill: Spill) -> Vec<LiveRun> {
        let mut runs = Vec::new();
        for SpilledRun { run, plan, progress, .. } in spill.load() {
            let (run, plan) = (run.into_owned(), plan.into_owned());
            match progress {
                Progress::Open(summary) => {
                    let mut live = LiveRun::new(run, plan);
                    (live.summary, live.saving.needs_checkpoint) = (summary.into_owned(), true);
                    runs.push(live);
                }
                Progress::Finished { end_ms, record } => {
                    let closing = Closing { run, plan, end_ms, frames: Vec::new(), is_spilled: true };
                    self.hold(Some(closing), record.into_owned());
                }
            }
        }
        self.spill = Some(spill);
        runs
    }

    /// The store's open runs, and takes up the records that an earlier sampler had not archived.
    pub fn recover(&mut self) -> Option<Vec<LiveRun>> {
        let log = &self.log;
        let (mut runs, mut outbox) = self.store.with(log, |store, generation| {
            let resume = |StoredRun { run, plan, .. }| {
                let mut live = LiveRun::new(run, plan);
                let (summary, staged) = refold(store, &live, i64::MAX, log)?;
                live.summary = summary;
                live.saving = Saving { generation: Some(generation), staged, ..Saving::default() };
                Ok(live)
            };
            let report = |problem| log.warn(problem);
            Ok((
                store.open_runs(report)?.into_iter().map(resume).collect::<Result<Vec<_>, _>>()?,
                store.outbox(report)?,
            ))
        })?;
        runs.retain(|live| !self.has_finished(&live.run.id));
        outbox.retain(|record| !self.has_finished(&record.run_id));
        outbox.into_iter().for_each(|record| self.hold(None, record));
        Some(runs)
    }

    pub fn has_finished(&self, run_id: &str) -> bool {
        self.unsettled().any(|record| record.run_id == run_id)
    }

    /// The finished records that are not yet safely in the archive.
    pub fn unsettled(&self) -> impl Iterator<Item = &Record> {
        self.finished.iter().map(|finished| &finished.record)
    }

    /// The closed runs with this job ID, and whether the store could add its own.
    pub fn closed_runs(&mut self, job_id: &str) -> (Vec<StoredRun<Plan>>, bool) {
        let stored = self.store.with(&self.log, |store, _| store.runs_of(job_id));
        let is_complete = stored.is_some();
        let closings = self.finished.iter().filter_map(|finished| finished.closing.as_ref());
        let unsaved = closings.filter(|closing| closing.run.job.job_id == job_id).map(|closing| StoredRun {
            run: closing.run.clone(),
            plan: closing.plan.clone(),
            end_ms: Some(closing.end_ms),
        });
        (
            stored.into_iter().flatten().filter(|run| run.end_ms.is_some()).chain(unsaved).collect(),
            is_complete,
        )
    }

    /// Writes what is new of the runs and closes the finished ones. Readings may wait for the next
    /// call, if `next_in` says when that is. Returns whether every start and end would outlive
    /// this process.
    ///
    /// It is one transaction, because runs that share a GPU would otherwise be taken up from
    /// different moments, and both be charged for the time between.
    pub fn save(&mut self, runs: &mut [LiveRun], next_in: Option<Duration>) -> bool {
        let is_time = next_in.is_none_or(|pause| self.saved_at.elapsed() + pause > MAX_UNSAVED);
        let is_due =
            runs.iter().any(|live| live.saving.header_changed || (is_time && !live.saving.frames.is_empty()))
                || self.finished.iter().any(|finished| finished.closing.is_some());
        if is_due && is_time {
            self.saved_at = Instant::now();
        }
        (!is_due || self.write(runs) || self.spill_unsaved(runs, is_time))
            && runs.iter().all(|live| live.ending.is_none())
    }

    fn write(&mut self, runs: &mut [LiveRun]) -> bool {
        let is_outbound = self.backlog.is_some();
        let closings = || {
            self.finished.iter().filter_map(|finished| Some((finished.closing.as_ref()?, &finished.record)))
        };
        let written = self.store.with(&self.log, |store, generation| {
            let open = runs.iter().map(|live| Update {
                run: &live.run,
                plan: (live.saving.generation != Some(generation) || live.saving.header_changed)
                    .then_some(&live.plan),
                frames: &live.saving.frames,
                checkpoint: seals(&live.saving, generation).then_some(&live.summary),
                ending: None,
                is_outbound,
            });
            let closed = closings().map(|(closing, record)| Update {
                run: &closing.run,
                plan: Some(&closing.plan),
                frames: &closing.frames,
                checkpoint: None,
                ending: Some((closing.end_ms, record)),
                is_outbound,
            });
            store.save(&open.chain(closed).collect::<Vec<_>>()).map(|()| generation)
        });
        let Some(generation) = written else {
            return false;
        };
        if let (Some(backlog), Some(end)) = (&self.backlog, closings().map(|(_, record)| record.end).min()) {
            backlog.reach_back_to(end);
            self.has_news = true;
        }
        let mut release = |run: &Run| self.spill.iter_mut().for_each(|spill| spill.release(&run.id));
        for live in runs {
            let saving = &live.saving;
            let staged = if seals(saving, generation) { 0 } else { saving.staged + saving.frames.len() };
            live.saving = Saving { staged, generation: Some(generation), ..Saving::default() };
            release(&live.run);
        }
        let closed = self.finished.iter_mut().filter_map(|finished| finished.closing.take());
        closed.for_each(|closing| release(&closing.run));
        self.saved_at = Instant::now();
        true
    }

    fn spill_unsaved(&mut self, runs: &[LiveRun], is_time: bool) -> bool {
        let Some(spill) = &mut self.spill else {
            return false;
        };
        let has_new = runs.iter().any(|live| !spill.holds(&live.run.id))
            || self.finished.iter().flat_map(|finished| &finished.closing).any(|closing| !closing.is_spilled);
        let mut is_safe = true;
        for live in runs.iter().filter(|_| is_time || has_new) {
            is_safe &= spill.put(&live.run, &live.plan, Progress::Open(Cow::Borrowed(&live.summary).into()));
        }
        for Finished { closing, record, .. } in &mut self.finished {
            if let Some(closing) = closing.as_mut().filter(|closing| !closing.is_spilled) {
                let progress =
                    Progress::Finished { end_ms: closing.end_ms, record: Cow::Borrowed(&*record).into() };
                closing.is_spilled = is_safe && spill.put(&closing.run, &closing.plan, progress);
                is_safe = closing.is_spilled;
            }
        }
        is_safe
    }

    /// Makes the record of a run that has ended. Hands the run back if it has readings from
    /// after its end, and the store cannot be read just now to leave them out.
    pub fn finish(&mut self, mut live: LiveRun, ending: Ending) -> Result<Record, Box<LiveRun>> {
        let (end_ms, log) = (ending.end_ms, &self.log);
        if !ending.has_snapshot && live.summary.last_ms().is_some_and(|last_ms| last_ms > end_ms) {
            let has_stored = live.saving.generation.is_some() || live.saving.needs_checkpoint;
            let stored =
                has_stored.then(|| self.store.with(log, |store, _| refold(store, &live, end_ms, log)));
            live.summary = match stored {
                Some(Some((summary, _))) => summary,
                Some(None) => return Err(Box::new(live)),
                None => live.empty_summary(),
            };
            live.saving.frames.retain(|frame| frame.at_ms <= end_ms);
            live.saving.frames.iter().for_each(|frame| live.summary.add(frame));
        }
        let record = Record::finished(&live.run, &live.summary, end_ms);
        // An end snapshot comes after any reading that was taken while its epilog was on the way.
        let reach_ms = live.summary.last_ms().unwrap_or(0).max(end_ms);
        self.close(live, reach_ms, record.clone());
        Ok(record)
    }

    pub fn close(&mut self, live: LiveRun, end_ms: i64, record: Record) {
        let LiveRun { run, plan, saving, .. } = live;
        self.hold(Some(Closing { run, plan, end_ms, frames: saving.frames, is_spilled: false }), record);
        let mut closings = self.finished.iter_mut().rev().filter_map(|finished| finished.closing.as_mut());
        if let Some(older) = closings.nth(MAX_WAITING_WITH_FRAMES) {
            older.frames = Vec::new();
        }
    }

    fn hold(&mut self, closing: Option<Closing>, record: Record) {
        if self.finished.len() >= MAX_WAITING {
            // One that is in the outbox or the spill is left to the next sampler.
            let oldest = self.finished.remove(0);
            if oldest.closing.is_some_and(|closing| !closing.is_spilled) && !oldest.is_archived {
                self.log
                    .warn(format!("job {}: its record could be written nowhere", oldest.record.job.job_id));
            }
        }
        self.finished.push(Finished { closing, record, is_archived: false });
    }

    /// Archives the finished records, and these provisional ones.
    pub fn archive(&mut self, provisional: &[Record]) {
        let waiting =
            self.finished.iter().filter(|finished| !finished.is_archived).map(|finished| &finished.record);
        let records: Vec<&Record> = waiting.chain(provisional).collect();
        if !records.is_empty()
            && self.archive.with(&self.log, |archive, _| archive.put(records.iter().copied())).is_some()
        {
            self.finished.iter_mut().for_each(|finished| finished.is_archived = true);
        }
    }

    /// Empties the outbox of what is safely in the archive. It waits for the disk, so it
    /// belongs after the hooks have had their answer.
    pub fn settle(&mut self, retention: &RetentionConfig) {
        let tidy = |archive: &Archive, _| {
            // A node's copies may go only if they are copies: sent on, and not a collector's own.
            let horizon = Timestamp::now().checked_sub(retention.node_records).ok();
            if let (Some(horizon), true) =
                (horizon, self.backlog.is_some() && archive.mark(Mark::LastPass)?.is_none())
            {
                archive.prune_node_copies(horizon)?;
            }
            archive.sync()
        };
        let is_done = |finished: &&Finished| finished.closing.is_none() && finished.is_archived;
        let done: Vec<_> =
            self.finished.iter().filter(is_done).map(|done| done.record.run_id.clone()).collect();
        if !done.is_empty() && self.archive.with(&self.log, tidy).is_some() {
            let settled = self.store.with(&self.log, |store, _| {
                store.mark_archived(&done)?;
                store.prune(retention.samples, false)?;
                store.sync()
            });
            self.finished.retain(|finished| settled.is_none() || !is_done(&finished));
        }
    }

    /// Whether the store may have more for the uploader than when it last asked.
    pub fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news) || self.store.was_lost
    }

    /// The oldest records that the cluster lacks. `None` while the store cannot say.
    pub fn undelivered(&mut self, most: usize) -> Option<Vec<Record>> {
        let (log, backlog) = (&self.log, self.backlog.as_ref()?);
        let outbound = |store: &Store, _| store.outbound(most, |problem| log.warn(problem));
        let mut records = self.store.with(log, outbound)?;
        if let Some(since) = self.store.was_lost.then(|| backlog.since()).flatten() {
            let mut owed = self.archive.with(log, |archive, _| archive.ended_since(since))?;
            owed.retain(|record| record.status != Status::Running && record.job.origin != Origin::Import);
            self.store.with(log, |store, _| store.add_outbound(&owed))?;
            records = self.store.with(log, outbound)?;
        }
        self.store.was_lost = false;
        if records.is_empty() {
            backlog.clear();
        }
        Some(records)
    }

    pub fn mark_sent(&mut self, run_ids: &[String]) -> bool {
        run_ids.is_empty() || self.store.with(&self.log, |store, _| store.mark_sent(run_ids)).is_some()
    }

    pub fn is_settled(&self) -> bool {
        self.finished.is_empty()
    }

    /// Whether another process's lock was in the way of the last write.
    pub fn is_busy(&self) -> bool {
        self.store.is_busy() || self.archive.is_busy()
    }

    pub fn is_archived(&self) -> bool {
        self.finished.iter().all(|finished| finished.is_archived)
    }

    /// `None` while the archive cannot say.
    pub fn archived(
        &mut self,
        query: impl Fn(&Archive) -> Result<Vec<Record>, DatabaseError>,
    ) -> Option<Vec<Record>> {
        self.archive.with(&self.log, |archive, _| query(archive))
    }

    pub fn sync_store(&self) {
        if let Some(Err(error)) = self.store.if_open().map(Store::sync) {
            self.log.warn(error);
        }
    }
}

/// Whether this save must bring a checkpoint, because the staged frames are many or not all.
fn seals(saving: &Saving, generation: u32) -> bool {
    let lost_its_store = saving.generation.is_some_and(|known| known != generation);
    let frames = saving.staged + saving.frames.len();
    let rows = frames * saving.frames.last().map_or(0, |frame| frame.rows.len());
    frames >= FRAMES_A_CHUNK || rows >= ROWS_A_CHUNK || lost_its_store || saving.needs_checkpoint
}
