//! Setting a job's AdminComment in Slurm's database.

use std::path::Path;

use model::{AccountedAttempt, Job, JobFacts, JobState};

use super::sacct::{self, SlurmError};
use super::sacct_row::AccountingRow;
use crate::client::JobError;

/// The first sacctmgr that does not lower-case the value.
const KEEPS_CASE: (u32, u32) = (23, 2);
/// Slurm's database silently cuts off a longer comment.
const MAX_BYTES: usize = 65_535;
const FIELDS: [&str; 7] = ["JobIDRaw", "JobID", "State", "Submit", "Start", "End", "AdminComment"];

/// Asks for the version, such as `slurm-wlm 22.05.8`.
pub fn version(dir: Option<&Path>) -> Result<String, SlurmError> {
    Ok(sacct::output(sacct::command(dir, "sacctmgr").arg("--version"))?.trim().to_owned())
}

pub fn check_version(version: &str) -> Result<(), JobError> {
    let mut numbers = version.rsplit(' ').next().unwrap_or_default().split('.').map_while(|n| n.parse().ok());
    match numbers.next().zip(numbers.next()) {
        Some(release) if release >= KEEPS_CASE => Ok(()),
        Some(_) => Err(JobError::OldVersion(version.to_owned())),
        None => Err(JobError::UnknownVersion(version.to_owned())),
    }
}

pub fn set_admin_comment(dir: Option<&Path>, job: &Job, comment: &str) -> Result<bool, JobError> {
    if comment.len() > MAX_BYTES {
        return Err(JobError::CommentTooLong(MAX_BYTES));
    }
    let Some(facts) = facts_if_latest(dir, job)? else {
        return Ok(false);
    };
    if facts.admin_comment.is_some() {
        return Err(JobError::CommentExists);
    }
    let (cluster, id) = (&job.info.cluster, &job.info.job_id);
    // The bare ID of an array or a heterogeneous job stands for all of its parts.
    let leads = |shown: &&str| shown.split_once(['_', '+']).is_some_and(|(leader, _)| leader == id);
    let target = facts.printed.id.as_deref().filter(leads).unwrap_or(id);
    let mut sacctmgr = sacct::command(dir, "sacctmgr");
    sacctmgr.args(["--immediate", "modify", "job", "where", &format!("jobid={target}")]);
    sacctmgr.args((!cluster.is_empty()).then(|| format!("cluster={cluster}")));
    sacct::output(sacctmgr.args(["set", &format!("AdminComment={comment}")]))?;
    Ok(true)
}

/// Fetches the job's latest attempt, which is the one that sacctmgr changes, if it is this attempt.
/// It is asked for anew, to leave another tool the least time to write unseen.
fn facts_if_latest(dir: Option<&Path>, job: &Job) -> Result<Option<JobFacts>, JobError> {
    let id = job.info.job_id.as_str();
    let rows = sacct::ask(dir, &sacct::jobs(&job.info.cluster, &[id]), &FIELDS, sacct::TIMEOUT)?;
    let rows: Vec<_> = rows.iter().map(AccountingRow::facts).filter(|facts| facts.job_id == id).collect();
    let attempts = AccountedAttempt::all(&rows).into_iter().map(|attempt| attempt.whole);
    let latest = attempts.max_by_key(|facts| facts.submit);
    let (latest, ours) = latest.zip(job.accounting.as_ref()).ok_or(JobError::EndUnknown)?;
    if latest.start != ours.start || latest.state == JobState::Requeued || job.state() == JobState::Requeued {
        return Ok(None);
    }
    if latest.is_over() { Ok(Some(latest)) } else { Err(JobError::EndUnknown) }
}
