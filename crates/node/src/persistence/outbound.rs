//! The queue of records that the cluster does not have yet.
//!
//! It is a table of the store. Whatever that loses is queued again from the node's archive.

use std::path::Path;

use jiff::Timestamp;
use model::Record;
use model::metrics::human;
use storage::UndeliveredMark;
use storage::store::{Queue, Unreadable};
use sys::log::Log;

use super::Persistence;
use super::reopening_db::Unavailable;

pub struct Outbound {
    mark: UndeliveredMark,
    /// Whether a record has been queued since the uploader last asked.
    has_new_records: bool,
    /// The generation of the store that is known to have every undelivered record.
    complete_in: Option<u32>,
    /// The end of the oldest undelivered record when this process started.
    oldest_at_start: Option<Timestamp>,
}

impl Outbound {
    pub fn new(state_dir: &Path) -> Self {
        let mark = UndeliveredMark::new(state_dir);
        let oldest_at_start = mark.since();
        let complete_in = oldest_at_start.is_none().then_some(0);
        Self { mark, has_new_records: false, complete_in, oldest_at_start }
    }

    /// Notes that a record which ended at this time has been queued.
    pub fn note_queued(&mut self, end: Timestamp, log: &Log) {
        self.has_new_records = true;
        log.outcome("marking undelivered records", self.mark.cover(end));
    }
}

impl Persistence {
    /// Returns whether the queue may have changed since the last call.
    pub fn take_queue_changed(&mut self) -> bool {
        self.outbound.as_mut().is_some_and(|outbound| {
            std::mem::take(&mut outbound.has_new_records)
                || outbound.complete_in != Some(self.store.generation())
        })
    }

    /// The oldest records that the cluster lacks. An empty list means that it has them all.
    pub fn undelivered(&mut self, limit: usize) -> Result<Vec<Record>, Unavailable> {
        let mut queued = self.store.with(|store, _| store.queued(Queue::Outbound, limit))?;
        // The mending may have to wait for the archive, which must not hold up the sound records.
        let mut mended = Ok(false);
        for entry in &queued.unreadable {
            self.log.warn(entry);
            if entry.is_damaged() {
                mended = mended.and_then(|_| self.replace_damaged(entry)).map(|()| true);
            }
        }
        let mended = mended.and_then(|has_changed| Ok(self.queue_lost(&queued.sound)? || has_changed));
        if mended == Ok(true) {
            queued = self.store.with(|store, _| store.queued(Queue::Outbound, limit))?;
        }
        if queued.sound.is_empty() {
            mended?;
            self.outbound.iter().for_each(|outbound| outbound.mark.clear());
        }
        Ok(queued.sound)
    }

    /// Takes delivered records out of the queue.
    pub fn mark_sent(&mut self, run_ids: &[String]) -> Result<(), Unavailable> {
        if run_ids.is_empty() { Ok(()) } else { self.store.with(|store, _| store.mark_sent(run_ids)) }
    }

    /// Replaces a damaged entry by another copy of its record.
    fn replace_damaged(&mut self, entry: &Unreadable) -> Result<(), Unavailable> {
        let run_id = &entry.run_id;
        let in_outbox = self.store.with(|store, _| store.queued_record(Queue::Outbox, run_id))?;
        let copy = match entry.record.clone().or(in_outbox) {
            None => self.archive.finished_record(run_id)?,
            copy => copy,
        };
        self.store.with(|store, _| store.replace_damaged(Queue::Outbound, entry, copy.as_ref()))?;
        match copy {
            Some(_) => self.log.note(format!("run {run_id} will be delivered from a sound copy")),
            None => self.log.warn(format!("run {run_id} cannot be delivered: it has no sound copy")),
        }
        Ok(())
    }

    /// Queues again what the store has lost. It looks once after a start, and once for each new
    /// store. `head` is the start of the queue. Returns whether it has queued anything.
    fn queue_lost(&mut self, head: &[Record]) -> Result<bool, Unavailable> {
        let generation = Some(self.store.generation());
        let Some(outbound) = self.outbound.as_ref().filter(|outbound| outbound.complete_in != generation)
        else {
            return Ok(false);
        };
        let mut count = 0;
        // A store that still has the oldest undelivered record has the later ones too.
        let is_intact = head.iter().any(|record| Some(record.end) == outbound.oldest_at_start);
        if let Some(since) = outbound.mark.since().filter(|_| !is_intact) {
            if !self.is_archived() || self.archive.is_under_repair() {
                return Err(Unavailable);
            }
            let run_ids = self.archive.db.with(|archive, _| archive.finished_since(since))?;
            // The oldest comes last, so that a store which has only some of them does not look intact.
            for run_id in run_ids.iter().rev() {
                if !self.store.with(|store, _| store.is_queued(Queue::Outbound, run_id))? {
                    count += usize::from(self.queue_from_archive(run_id)?);
                }
            }
        }
        if count > 0 {
            let records = human::count(count, "record");
            self.log
                .note(format!("the store lacks {records} that may be undelivered; sending from the archive"));
        }
        self.outbound.iter_mut().for_each(|outbound| outbound.complete_in = generation);
        Ok(count > 0)
    }

    /// Queues the archive's copy of a record, if records are delivered. Returns false if there is no copy.
    pub(super) fn queue_from_archive(&mut self, run_id: &str) -> Result<bool, Unavailable> {
        let record = self.archive.finished_record(run_id)?;
        if let (Some(outbound), Some(record)) = (&mut self.outbound, &record) {
            self.store.with(|store, _| store.enqueue(Queue::Outbound, record))?;
            outbound.note_queued(record.end, &self.log);
        }
        Ok(record.is_some())
    }
}
