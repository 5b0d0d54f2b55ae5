//! Making a run's summary again from what the store has of it.

use model::Summary;
use storage::DatabaseError;
use storage::store::{Chunks, Store};
use sys::log::Log;

use crate::runs::live::LiveRun;

pub struct Refolded {
    pub summary: Summary,
    /// How many frames had to be read, because no checkpoint covers them.
    pub frames: usize,
}

/// Folds a run's stored frames up to a time. What is damaged is logged and left out.
pub fn refold(store: &Store, live: &LiveRun, until_ms: i64, log: &Log) -> Result<Refolded, DatabaseError> {
    let skip_damage = |error: DatabaseError| {
        if !error.is_damaged_entry() {
            return Err(error);
        }
        log.warn(format!("job {}: {error}", live.run.job.job_id));
        Ok(())
    };
    let checkpoint = store.checkpoint(&live.run.id).or_else(|error| skip_damage(error).map(|()| None))?;
    let checkpoint = checkpoint.filter(|summary| summary.last_ms() <= Some(until_ms));
    let chunks = if checkpoint.is_some() { Chunks::Staged } else { Chunks::All };
    let mut summary = checkpoint.unwrap_or_else(|| live.empty_summary());
    let mut frames = 0;
    let folded = store.frames(&live.run.id, chunks, |frame| {
        if frame.at_ms <= until_ms {
            summary.add(&frame);
            frames += 1;
        }
    });
    folded.or_else(skip_damage).map(|()| Refolded { summary, frames })
}
