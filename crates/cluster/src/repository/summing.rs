//! Writing the sums of finished jobs into a collector's archive. It can be cut short anywhere.

use std::time::{Duration, Instant};

use analysis::sums;
use indicatif::ProgressBar;
use model::Mapper;
use model::metrics::human;
use model::sums::Sums;
use storage::DatabaseError;
use storage::archive::{Archive, Stored};
use sys::log::Log;

use super::totals::separate_steps;
use super::{JobRepository, judged, merged};
use crate::threads::Threads;

const JOBS_PER_TRANSACTION: u32 = 256;
/// How often a backlog is reported where there is no terminal for a progress bar.
const REPORT_EVERY: Duration = Duration::from_secs(10);
const LOCK_RETRY: Duration = Duration::from_millis(200);

type JobRows = Vec<Sums>;

pub struct Summing<'a> {
    /// Whether to make all sums anew. That waits for any other process that is summing.
    pub everything: bool,
    /// Whether to return at the first report of a backlog, and leave the rest to the next call.
    pub may_pause: bool,
    pub progress: &'a ProgressBar,
    pub log: &'a Log,
}

impl JobRepository<'_> {
    /// Brings the sums of a collector's archive up to date, unless another process is doing so.
    pub fn update_sums(&self, summing: &Summing) -> Result<(), DatabaseError> {
        let (archive, rules) = (&self.archives[0], sums::rules(&self.config.advice));
        let mut lock = archive.lock_sums()?;
        if lock.is_none() && !summing.everything {
            return Ok(());
        }
        while lock.is_none() {
            std::thread::sleep(LOCK_RETRY);
            lock = archive.lock_sums()?;
        }
        if summing.everything || !archive.is_summed_by(&rules)? {
            archive.outdate_sums(&rules)?;
        }
        if !summing.progress.is_hidden() {
            summing.progress.set_length(archive.count_unsummed()?);
        }
        let (mut batch, mut reported) = (archive.unsummed("", JOBS_PER_TRANSACTION)?, Instant::now());
        while let Some(last) = batch.last() {
            let ids = Vec::from_iter(batch.iter().map(|unsummed| unsummed.job_id.clone()));
            let rows = batch.iter().zip(self.sums_of(archive, &ids)?);
            archive.put_sums(&Vec::from_iter(rows.filter_map(|(unsummed, rows)| Some((unsummed, rows?)))))?;
            summing.progress.inc(ids.len() as u64);
            if reported.elapsed() >= REPORT_EVERY {
                if summing.progress.is_hidden() {
                    let left = human::count(archive.count_unsummed()? as usize, "job");
                    summing.log.note(format!("summing the archive's jobs: {left} to go"));
                }
                if summing.may_pause {
                    break;
                }
                reported = Instant::now();
            }
            batch = archive.unsummed(&last.job_id, JOBS_PER_TRANSACTION)?;
        }
        Ok(())
    }

    /// For each raw ID, the rows of every job that has had it. An ID with a record that cannot be read has
    /// `None`, and so is left to readers, who name that record. So has one with absurd figures.
    fn sums_of(&self, archive: &Archive, ids: &[String]) -> Result<Vec<Option<Vec<JobRows>>>, DatabaseError> {
        let (mut packed, mut accounting) = (archive.packed_records(ids)?, archive.accounting_by_id(ids)?);
        let of_id = |id| (packed.remove(id).unwrap_or_default(), accounting.remove(id).unwrap_or_default());
        let config = self.config;
        Ok(Threads.map(
            ids.len(),
            ids.iter().map(of_id).collect(),
            |(packed, accounting): (Vec<Stored>, Vec<_>)| {
                let records = Threads.map(packed.len(), packed, |stored| stored.unpack().ok());
                let records = records.into_iter().collect::<Option<_>>()?;
                let rows = |job: Vec<_>| {
                    let attempts = Vec::from_iter(job.into_iter().map(|attempt| judged(attempt, config)));
                    sums::of_job(&attempts, &config.advice)
                };
                let jobs = Vec::from_iter(separate_steps(merged(records, &accounting, config)).map(rows));
                jobs.iter().flatten().all(|row: &Sums| row.amounts.is_sane()).then_some(jobs)
            },
        ))
    }
}
