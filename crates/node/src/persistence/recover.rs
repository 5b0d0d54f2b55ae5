//! Reading runs and records back: those of an earlier sampler, and those that memory had no room for.

use storage::store::{Queue, StoredRun};

use super::Persistence;
use super::finished::Closing;
use super::refold::refold;
use super::reopening_db::Unavailable;
use super::spill::{Progress, Spill, SpilledRun};
use crate::runs::live::{LiveRun, Saving};

/// Few enough that writing them holds up no hook.
const RELOADED_AT_ONCE: usize = 200;

impl Persistence {
    /// Starts to use spill files. Returns the open runs that an earlier sampler left in them, which
    /// are newer than the store's.
    pub fn use_spill(&mut self, mut spill: Spill) -> Vec<LiveRun> {
        let runs = spill.load().filter_map(|spilled| self.restore(spilled)).collect();
        self.spill = Some(spill);
        runs
    }

    /// Returns the store's open runs, and takes over the records that an earlier sampler had not
    /// archived. Returns `None` while the store cannot be read.
    pub fn recover(&mut self) -> Option<Vec<LiveRun>> {
        let log = &self.log;
        let read = self.store.with(|store, generation| {
            let open = store.open_runs()?;
            for entry in &open.unreadable {
                log.warn(entry);
                // The archive has its provisional record, from which it will be ended.
                if entry.is_damaged() {
                    store.close_unreadable(entry)?;
                }
            }
            let mut outbox = store.queued(Queue::Outbox, usize::MAX)?;
            for entry in &outbox.unreadable {
                log.warn(entry);
                if entry.is_damaged() {
                    let copy = entry.record.clone().or(store.queued_record(Queue::Outbound, &entry.run_id)?);
                    store.replace_damaged(Queue::Outbox, entry, copy.as_ref())?;
                    outbox.sound.extend(copy);
                }
            }
            let resume = |StoredRun { run, plan, .. }| {
                let mut live = LiveRun::new(run, plan);
                let refolded = refold(store, &live, i64::MAX, log)?;
                live.summary = refolded.summary;
                live.saving =
                    Saving { generation: Some(generation), staged: refolded.frames, ..Saving::default() };
                Ok(live)
            };
            Ok((open.sound.into_iter().map(resume).collect::<Result<Vec<_>, _>>()?, outbox.sound))
        });
        let (mut runs, mut outbox) = read.ok()?;
        runs.retain(|live| !self.has_finished(&live.run.id));
        outbox.retain(|record| !self.has_finished(&record.run_id));
        outbox.into_iter().for_each(|record| self.finished.push(None, record, &self.log));
        Some(runs)
    }

    /// Once the databases have taken all that was in memory, brings back some of the overflow.
    pub(super) fn reload_overflow(&mut self) -> Result<(), Unavailable> {
        let count = if self.finished.held.is_empty() { RELOADED_AT_ONCE } else { 0 };
        for run_id in Vec::from_iter(self.finished.overflow.iter().take(count).cloned()) {
            let spilled = self.spill.as_ref().and_then(|spill| spill.read(&run_id));
            if let Some(spilled @ SpilledRun { progress: Progress::Finished { .. }, .. }) = spilled {
                self.restore(spilled);
            } else if let Some(record) =
                self.store.with(|store, _| store.queued_record(Queue::Outbox, &run_id))?
            {
                self.finished.push(None, record, &self.log);
            } else if !self.queue_from_archive(&run_id)? {
                self.log.warn(format!("the record of run {run_id} has been lost while it was waiting"));
            }
            self.finished.overflow.pop_front();
        }
        Ok(())
    }

    /// Returns a spilled run if it is open, and otherwise adds it to the finished ones.
    fn restore(&mut self, spilled: SpilledRun) -> Option<LiveRun> {
        let run = spilled.run.into_owned();
        let plan = spilled.plan.into_owned();
        match spilled.progress {
            Progress::Open(summary) => {
                let mut live = LiveRun::new(run, plan);
                live.summary = summary.into_owned();
                live.saving.needs_checkpoint = true;
                Some(live)
            }
            Progress::Finished { end_ms, record } => {
                let closing = Closing { run, plan, end_ms, frames: Vec::new(), is_spilled: true };
                self.finished.push(Some(closing), record.into_owned(), &self.log);
                None
            }
        }
    }
}
