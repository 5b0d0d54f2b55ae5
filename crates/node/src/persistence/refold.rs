//! Making a run's summary again from what the store has of it.

use model::Summary;
use storage::sqlite::DatabaseError;
use storage::store::{Chunks, Store};
use sys::log::Log;

use crate::runs::live::LiveRun;

/// The fold of the stored frames up to a time, and how many of them came after the checkpoint.
/// What is damaged is named and left out.
pub fn refold(
    store: &Store,
    live: &LiveRun,
    until_ms: i64,
    log: &Log,
) -> Result<(Summary, usize), DatabaseError> {
    let forgive = |error: DatabaseError| {
        if !error.is_damaged_entry() {
            return Err(error);
        }
        log.warn(format!("job {}: {error}", live.run.job.job_id));
        Ok(())
    };
    let checkpoint = store.checkpoint(&live.run.id).or_else(|error| forgive(error).map(|()| None))?;
    let checkpoint = checkpoint.filter(|summary| summary.last_ms() <= Some(until_ms));
    let chunks = if checkpoint.is_some() { Chunks::Staged } else { Chunks::All };
    let (mut summary, mut count) = (checkpoint.unwrap_or_else(|| live.empty_summary()), 0);
    let folded = store.frames(&live.run.id, chunks, |frame| {
        if frame.at_ms <= until_ms {
            summary.add(&frame);
            count += 1;
        }
    });
    folded.or_else(forgive).map(|()| (summary, count))
}
