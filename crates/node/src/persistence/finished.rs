//! The finished runs that are on their way to the store and the archive.

use std::collections::VecDeque;

use model::{Frame, Record, Run};
use sys::log::Log;

use crate::runs::plan::Plan;

/// Finished records held in memory while a database will not take them.
const MAX_HELD: usize = 2000;
/// Of those, the newest also keep their raw readings.
const MAX_HELD_WITH_FRAMES: usize = 16;

pub struct Finished {
    /// `None` once the store has closed the run.
    pub closing: Option<Closing>,
    pub record: Record,
    /// The generation of the archive that has the record.
    pub archived_in: Option<u32>,
}

impl Finished {
    /// Whether both databases have it.
    pub fn is_done(&self) -> bool {
        self.closing.is_none() && self.archived_in.is_some()
    }
}

/// What the store needs to close a run.
pub struct Closing {
    pub run: Run,
    pub plan: Plan,
    pub end_ms: i64,
    pub frames: Vec<Frame>,
    pub is_spilled: bool,
}

#[derive(Default)]
pub struct FinishedRuns {
    /// Oldest first.
    pub held: Vec<Finished>,
    /// The IDs of runs for which `held` had no room. A spill file, the outbox or the archive has each.
    pub overflow: VecDeque<String>,
}

impl FinishedRuns {
    /// Adds a run. If memory holds too many, the oldest goes to the overflow.
    pub fn push(&mut self, closing: Option<Closing>, record: Record, log: &Log) {
        if self.held.len() >= MAX_HELD {
            let Finished { closing, record, archived_in } = self.held.remove(0);
            if closing.is_some_and(|closing| !closing.is_spilled) && archived_in.is_none() {
                log.warn(format!("job {}: its record could be written nowhere", record.job.job_id));
            } else {
                log.note(format!("over {MAX_HELD} records are waiting; the oldest now wait in files"));
                self.overflow.push_back(record.run_id);
            }
        }
        self.held.push(Finished { closing, record, archived_in: None });
        let mut closings = self.held.iter_mut().rev().filter_map(|finished| finished.closing.as_mut());
        if let Some(older) = closings.nth(MAX_HELD_WITH_FRAMES) {
            older.frames = Vec::new();
        }
    }

    /// Those that the store has yet to close.
    pub fn closings(&self) -> impl Iterator<Item = (&Closing, &Record)> {
        self.held.iter().filter_map(|finished| Some((finished.closing.as_ref()?, &finished.record)))
    }
}
