//! Copying sacct's rows into an archive. Every step can be repeated or cut short.

use std::collections::HashMap;
use std::path::Path;

use jiff::{SignedDuration, Timestamp};
use model::{AccountedAttempt, JobFacts};
use scheduler::client::{AccountingRow, Client, CommandError, is_job_id};
use storage::DatabaseError;
use storage::archive::{Archive, Unaccounted};
use sys::log::Log;

const JOBS_PER_QUERY: u32 = 500;
/// sacct is no longer asked about a job that it does not know this long after the job's end.
const GIVE_UP_AFTER: SignedDuration = SignedDuration::from_hours(24);

/// Asks sacct about the jobs whose final rows the archive lacks. Returns how many it knew.
pub fn fetch_accounting(
    archive: &Archive,
    slurm_dir: Option<&Path>,
    log: &Log,
) -> Result<usize, DatabaseError> {
    let (mut known, mut next) = (0, archive.unaccounted_cluster(None)?);
    while let Some(cluster) = next {
        let mut batch = archive.unaccounted(&cluster, "", JOBS_PER_QUERY)?;
        while let Some(last) = batch.last() {
            let ids: Vec<&str> = batch.iter().map(|job| job.job_id.as_str()).collect();
            match Client::new(slurm_dir).accounting(&cluster, &ids) {
                Ok(rows) => known += store_rows(archive, &batch, &rows)?,
                Err(error) => {
                    log.warn(format!("{error}; carrying on without names, states and limits from Slurm"));
                    match error {
                        CommandError::Absent(_) => return Ok(known),
                        CommandError::Failed(..) => break,
                    }
                }
            }
            batch = archive.unaccounted(&cluster, &last.job_id, JOBS_PER_QUERY)?;
        }
        next = archive.unaccounted_cluster(Some(&cluster))?;
    }
    Ok(known)
}

/// Stores sacct's rows for these jobs. Returns how many of the jobs it knew.
fn store_rows(
    archive: &Archive,
    jobs: &[Unaccounted],
    rows: &[AccountingRow],
) -> Result<usize, DatabaseError> {
    let mut by_id: HashMap<String, (Vec<&AccountingRow>, Vec<JobFacts>)> = HashMap::new();
    for row in rows {
        let facts = row.facts();
        by_id.entry(facts.job_id.clone()).or_default().extend([(row, facts)]);
    }
    let (mut known, now) = (0, Timestamp::now());
    let answers = jobs.iter().map(|job| {
        let Unaccounted { job_id, last_end, .. } = job;
        let (rows, facts) = by_id.remove(job_id.as_str()).unwrap_or_default();
        let attempts = AccountedAttempt::all(&facts);
        // An older job with the same ID is over, but says nothing of this one.
        let covers_our_run = attempts.iter().any(|attempt| attempt.whole.span().end() >= last_end);
        let is_final = attempts.iter().all(|attempt| attempt.whole.is_over())
            && (covers_our_run || !is_job_id(job_id) || now.duration_since(*last_end) > GIVE_UP_AFTER);
        known += usize::from(covers_our_run);
        (job, rows, is_final)
    });
    archive.put_accounting(&answers.collect::<Vec<_>>())?;
    Ok(known)
}
