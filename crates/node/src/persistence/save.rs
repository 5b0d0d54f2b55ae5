//! Writing runs to the store, or to spill files while the store fails.

use std::borrow::Cow;
use std::time::{Duration, Instant};

use model::Run;
use storage::store::{RunEnd, Update};

use super::Persistence;
use super::finished::Finished;
use super::reopening_db::Unavailable;
use super::spill::Progress;
use crate::runs::live::{LiveRun, Saving};

/// The most that a killed sampler loses, besides the time to restart it, unless `interval` is longer.
const MAX_UNSAVED: Duration = Duration::from_secs(8);
/// Long chunks spread their fixed costs over many readings.
const FRAMES_PER_CHUNK: usize = 600;
/// With thousands of ranks, sealing that many frames would hold up a hook.
const ROWS_PER_CHUNK: usize = 120_000;

impl Persistence {
    /// Writes what is new of the runs and closes the finished ones. Readings may wait for the next
    /// call, if `next_in` says when that is. Returns false if a start or an end is only in memory.
    ///
    /// It is one transaction, because runs that share a GPU would otherwise be resumed from
    /// different moments, and both be charged for the time between.
    pub fn save(&mut self, runs: &mut [LiveRun], next_in: Option<Duration>) -> bool {
        let are_readings_due = next_in.is_none_or(|pause| self.saved_at.elapsed() + pause > MAX_UNSAVED);
        let has_changed = |live: &LiveRun| {
            live.saving.header_changed || (are_readings_due && !live.saving.frames.is_empty())
        };
        let is_due = runs.iter().any(has_changed) || self.finished.closings().next().is_some();
        if is_due && are_readings_due {
            self.saved_at = Instant::now();
        }
        let is_saved =
            !is_due || self.write(runs).or_else(|_| self.spill_unsaved(runs, are_readings_due)).is_ok();
        is_saved && runs.iter().all(|live| live.ending.is_none())
    }

    fn write(&mut self, runs: &mut [LiveRun]) -> Result<(), Unavailable> {
        let is_outbound = self.outbound.is_some();
        let generation = self.store.with(|store, generation| {
            let open = runs.iter().map(|live| Update {
                run: &live.run,
                plan: (live.saving.generation != Some(generation) || live.saving.header_changed)
                    .then_some(&live.plan),
                frames: &live.saving.frames,
                checkpoint: needs_checkpoint(&live.saving, generation).then_some(&live.summary),
                end: None,
            });
            let closed = self.finished.closings().map(|(closing, record)| Update {
                run: &closing.run,
                plan: Some(&closing.plan),
                frames: &closing.frames,
                checkpoint: None,
                end: Some(RunEnd { end_ms: closing.end_ms, record, is_outbound }),
            });
            store.save(&open.chain(closed).collect::<Vec<_>>()).map(|()| generation)
        })?;
        if let Some(outbound) = &mut self.outbound
            && let Some(end) = self.finished.closings().map(|(_, record)| record.end).min()
        {
            outbound.note_queued(end, &self.log);
        }
        let mut release = |run: &Run| self.spill.iter_mut().for_each(|spill| spill.release(&run.id));
        for live in runs {
            let saving = &live.saving;
            let is_sealed = needs_checkpoint(saving, generation);
            let staged = if is_sealed { 0 } else { saving.staged + saving.frames.len() };
            live.saving = Saving { staged, generation: Some(generation), ..Saving::default() };
            release(&live.run);
        }
        let closed = self.finished.held.iter_mut().filter_map(|finished| finished.closing.take());
        closed.for_each(|closing| release(&closing.run));
        self.saved_at = Instant::now();
        Ok(())
    }

    /// Writes the open runs first, so that no run's end is stored ahead of the runs that shared its GPU.
    fn spill_unsaved(&mut self, runs: &[LiveRun], are_readings_due: bool) -> Result<(), Unavailable> {
        let spill = self.spill.as_mut().ok_or(Unavailable)?;
        let has_new = runs.iter().any(|live| !spill.holds(&live.run.id))
            || self.finished.closings().any(|(closing, _)| !closing.is_spilled);
        let mut outcome = Ok(());
        for live in runs.iter().filter(|_| are_readings_due || has_new) {
            let progress = Progress::Open(Cow::Borrowed(&live.summary).into());
            outcome = spill.put(&live.run, &live.plan, progress).and(outcome);
        }
        outcome?;
        for Finished { closing, record, .. } in &mut self.finished.held {
            if let Some(closing) = closing.as_mut().filter(|closing| !closing.is_spilled) {
                let record = Cow::Borrowed(&*record).into();
                spill.put(
                    &closing.run,
                    &closing.plan,
                    Progress::Finished { end_ms: closing.end_ms, record },
                )?;
                closing.is_spilled = true;
            }
        }
        Ok(())
    }
}

/// Whether this save must seal the staged frames and write a checkpoint: when they are many, or
/// when the store lacks some of the run's frames.
fn needs_checkpoint(saving: &Saving, generation: u32) -> bool {
    let lost_its_store = saving.generation.is_some_and(|known| known != generation);
    let frames = saving.staged + saving.frames.len();
    let rows = frames * saving.frames.last().map_or(0, |frame| frame.rows.len());
    frames >= FRAMES_PER_CHUNK || rows >= ROWS_PER_CHUNK || lost_its_store || saving.needs_checkpoint
}
