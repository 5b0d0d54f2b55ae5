//! Taking a node's records to the cluster's spool or database, however long that is away.
//!
//! Finished records wait in the store until their delivery is confirmed. One thread makes
//! all attempts, so a destination that hangs costs that thread and nothing else.

use std::io;
use std::time::{Duration, Instant};

use model::Record;
use storage::Destination;
use sys::log::Log;
use sys::worker::Worker;

use super::delegate::Task;
use crate::persistence::Persistence;
use crate::runs::live::LiveRun;

const RECORDS_PER_BATCH: usize = 50;
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LAST_RETRY: Duration = Duration::from_mins(1);

struct Batch {
    finished: Vec<Record>,
    /// Who is writing, and all that it has running.
    running: Option<(Vec<String>, Vec<Record>)>,
}

pub struct Uploader {
    log: Log,
    worker: Worker<Batch, io::Result<()>>,
    provisional_every: Duration,
    /// The finished runs in the batch that is under way.
    under_way: Option<Vec<String>>,
    sent_at: Instant,
    /// Whether the store may hold undelivered records.
    has_backlog: bool,
    /// After a failure, when to try again, and the pause before that.
    retry: Option<(Instant, Duration)>,
    /// When the destination was last told of running jobs, under what name, and of which.
    shown: (Instant, Vec<String>, Vec<String>),
    /// Tells this recorder from the node's others.
    suffix: Option<String>,
}

impl Uploader {
    pub fn new(
        destination: Destination,
        provisional_every: Duration,
        suffix: Option<String>,
        log: &Log,
    ) -> Self {
        let worker = Worker::spawn("uploader", move |worker| {
            worker.serve(|batch| send(&destination, batch));
        });
        let shown = (Instant::now(), Vec::new(), Vec::new());
        Self {
            log: log.clone(),
            worker,
            provisional_every,
            under_way: None,
            sent_at: Instant::now(),
            has_backlog: true,
            retry: None,
            shown,
            suffix,
        }
    }

    /// Sends what is due, and waits for a destination that answers promptly.
    pub fn dispatch(&mut self, persistence: &mut Persistence, runs: &[LiveRun], timeout: Duration) {
        self.has_backlog |= persistence.take_news();
        let until = Instant::now() + timeout;
        loop {
            self.take_receipt(persistence, until);
            if self.under_way.is_some() || Instant::now() > until {
                return;
            }
            if let Some((at, _)) = self.retry
                && Instant::now() < at
            {
                return;
            }
            let finished =
                if self.has_backlog { persistence.undelivered(RECORDS_PER_BATCH) } else { Some(Vec::new()) };
            self.has_backlog = finished.as_ref().is_none_or(|records| !records.is_empty());
            let finished = finished.unwrap_or_default();
            let running = self.running(runs, finished.first());
            if finished.is_empty() && running.is_none() {
                return;
            }
            self.under_way = Some(finished.iter().map(|record| record.run_id.clone()).collect());
            self.sent_at = Instant::now();
            self.worker.ask(Batch { finished, running });
        }
    }

    /// The running jobs, when their turn has come or the destination has one that is over.
    fn running(&mut self, runs: &[LiveRun], finished: Option<&Record>) -> Option<(Vec<String>, Vec<Record>)> {
        let (shown_at, writer, shown_ids) = &mut self.shown;
        let open: Vec<&LiveRun> = runs.iter().filter(|live| live.ending.is_none()).collect();
        let is_due = !open.is_empty() && shown_at.elapsed() >= self.provisional_every;
        let is_outdated = shown_ids.iter().any(|id| open.iter().all(|live| live.run.id != *id));
        // An earlier sampler may have left its file behind.
        let is_first_end = writer.is_empty() && finished.is_some();
        if !is_due && !is_outdated && !is_first_end {
            return None;
        }
        let records: Vec<Record> =
            open.iter().map(|live| Record::provisional(&live.run, &live.summary)).collect();
        if let (true, Some(record)) = (writer.is_empty(), records.first().or(finished)) {
            *writer = [record.job.cluster.clone(), record.node.clone()]
                .into_iter()
                .chain(self.suffix.clone())
                .collect();
        }
        (*shown_at, *shown_ids) =
            (Instant::now(), records.iter().map(|record| record.run_id.clone()).collect());
        Some((writer.clone(), records))
    }

    fn take_receipt(&mut self, persistence: &mut Persistence, until: Instant) {
        let Some(ids) = self.under_way.take() else {
            return;
        };
        let outcome = match self.worker.answer(until) {
            Some(outcome) => outcome,
            None if self.worker.is_overdue() => {
                if self.sent_at.elapsed() > LAST_RETRY {
                    self.log.warn("a delivery of records hangs; they are kept until it returns");
                }
                self.under_way = Some(ids);
                return;
            }
            None => Err(io::Error::other("the thread that delivers records has died")),
        };
        let is_done =
            outcome.inspect_err(|problem| self.log.warn(problem)).is_ok() && persistence.mark_sent(&ids);
        let pause = self.retry.map_or(FIRST_RETRY, |(_, pause)| (2 * pause).min(LAST_RETRY));
        self.retry = (!is_done).then(|| (Instant::now() + pause, pause));
        if !is_done {
            self.shown.1.clear();
        }
    }

    pub fn is_busy(&self) -> bool {
        self.has_backlog || self.under_way.is_some()
    }
}

/// Delivers one finished record at once, in this thread.
pub fn deliver(destination: &Destination, record: Record) -> io::Result<()> {
    send(destination, Batch { finished: vec![record], running: None })
}

/// Hands a batch to the destination. Doing it again does no harm. It may block for good.
fn send(destination: &Destination, Batch { finished, running }: Batch) -> io::Result<()> {
    match destination {
        Destination::Spool(spool) => {
            let sent = finished.iter().try_for_each(|record| spool.deliver(record));
            sent.and_then(|()| {
                running.map_or(Ok(()), |(writer, records)| spool.show_running(&writer, &records))
            })
            .map_err(|error| {
                io::Error::other(format!("cannot deliver to {}: {error}", spool.root().display()))
            })
        }
        // Each batch makes its own connection, because a server cannot hold one for every node.
        Destination::Postgres(place, cluster) => {
            let records: Vec<Record> =
                finished.into_iter().chain(running.into_iter().flat_map(|(_, records)| records)).collect();
            if records.is_empty() {
                return Ok(());
            }
            Task::Deliver { to: place.clone(), cluster: cluster.clone(), records }.run()
        }
    }
}
