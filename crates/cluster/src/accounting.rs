//! From sacct into an archive. Every step can be repeated or cut short.

use std::collections::HashMap;
use std::path::Path;

use jiff::{SignedDuration, Timestamp};
use model::{AccountedAttempt, Accounting};
use scheduler::slurm::sacct::{self, SlurmError};
use storage::archive::{Archive, Unaccounted};
use storage::sqlite::DatabaseError;
use sys::log::Log;

const JOBS_A_QUESTION: u32 = 500;
/// A job that sacct still does not know this long after its end, it never will.
const ASK_FOR: SignedDuration = SignedDuration::from_hours(24);

/// Asks sacct about the jobs on which it has not had its last word. Returns how many it knew.
pub fn account(archive: &Archive, slurm_dir: Option<&Path>, log: &Log) -> Result<usize, DatabaseError> {
    let (mut known, mut next) = (0, archive.unaccounted_cluster(None)?);
    while let Some(cluster) = next {
        let mut batch = archive.unaccounted(&cluster, "", JOBS_A_QUESTION)?;
        while let Some(last) = batch.last() {
            // sacct refuses a whole batch over one ID of another scheduler's.
            let ids: Vec<&str> =
                batch.iter().map(|job| job.job_id.as_str()).filter(|id| is_slurms(id)).collect();
            let rows = if ids.is_empty() {
                Ok(Vec::new())
            } else {
                sacct::ask(slurm_dir, &sacct::jobs(&cluster, &ids), &sacct::FIELDS)
            };
            match rows {
                Ok(rows) => known += keep(archive, &batch, &rows)?,
                Err(error) => {
                    log.warn(format!("{error}; carrying on without names, states and limits from Slurm"));
                    match error {
                        SlurmError::Absent(_) => return Ok(known),
                        SlurmError::Failed(..) => break,
                    }
                }
            }
            batch = archive.unaccounted(&cluster, &last.job_id, JOBS_A_QUESTION)?;
        }
        next = archive.unaccounted_cluster(Some(&cluster))?;
    }
    Ok(known)
}

fn is_slurms(id: &str) -> bool {
    id.parse::<u32>().is_ok()
}

/// Returns how many of the jobs the rows are about.
fn keep(archive: &Archive, jobs: &[Unaccounted], rows: &[Accounting]) -> Result<usize, DatabaseError> {
    let mut by_id: HashMap<&str, Vec<&Accounting>> = HashMap::new();
    for row in rows.iter().filter(|row| !row.is_placeholder()) {
        by_id.entry(row.text("JobIDRaw").unwrap_or_default()).or_default().push(row);
    }
    let (mut known, now) = (0, Timestamp::now());
    let answers = jobs.iter().map(|job| {
        let Unaccounted { job_id, heard, .. } = job;
        let rows = by_id.remove(job_id.as_str()).unwrap_or_default();
        let attempts = AccountedAttempt::all(rows.iter().copied());
        // An older job with the same ID is over, but says nothing of this one.
        let reaches_ours = attempts.iter().any(|attempt| attempt.whole.span().1 >= *heard);
        let is_last_word = attempts.iter().all(|attempt| attempt.whole.is_over())
            && (reaches_ours || !is_slurms(job_id) || now.duration_since(*heard) > ASK_FOR);
        known += usize::from(reaches_ours);
        (job, rows, is_last_word)
    });
    archive.put_accounting(&answers.collect::<Vec<_>>())?;
    Ok(known)
}
