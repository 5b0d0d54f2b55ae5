//! Finding the run that came before a job.

use jiff::SignedDuration;
use model::Job;
use storage::DatabaseError;
use storage::archive::{JobCursor, Owner, Query};

use super::JobRepository;

/// How many days back each search looks, before the last one takes all of the owner's history. An
/// archive has no index of names, so a search reads every job of its period.
const DAYS_BACK: [i64; 4] = [1, 8, 64, 512];

impl JobRepository<'_> {
    /// Finds the finished job of the same owner, cluster and name that last started before this one. For
    /// an array's task, the other tasks are no earlier runs, and of an earlier array only the same task is.
    pub fn previous_run(&self, job: &Job) -> Result<Option<Job>, DatabaseError> {
        let info = &job.info;
        let owner = Owner { uid: info.uid, name: info.user.clone() };
        let owners = Vec::from_iter((owner.uid.is_some() || owner.name.is_some()).then_some(owner));
        let starts = DAYS_BACK.map(|days| job.start.checked_sub(SignedDuration::from_hours(24 * days)).ok());
        for since in starts.into_iter().chain([None]) {
            let query = Query { owners: owners.clone(), since, until: Some(job.start), ..Query::default() };
            let is_earlier_run = |other: &Job| {
                let theirs = &other.info;
                let tasks = info.array_task_id.zip(theirs.array_task_id);
                query.admits(other)
                    && (&theirs.cluster, &theirs.name) == (&info.cluster, &info.name)
                    && theirs.job_id != info.job_id
                    && theirs.step.is_some() == info.step.is_some()
                    && tasks.is_none_or(|(own, theirs)| own == theirs)
                    && since.is_none_or(|since| other.start >= since)
                    && other.state().is_over()
            };
            let mut newest: Option<Job> = None;
            JobCursor::by_id(&self.archives, &query)?.each_id(|id| {
                let found = self.attempts(id, is_earlier_run)?;
                newest = newest.take().into_iter().chain(found).max_by_key(|other| other.start);
                Ok(())
            })?;
            if newest.is_some() {
                return Ok(newest);
            }
        }
        Ok(None)
    }
}
