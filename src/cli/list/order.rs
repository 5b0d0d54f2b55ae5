//! Jobs in sacct's order, read one at a time.

use anyhow::Result;
use cluster::JobRepository;
use model::{Job, Origin};
use storage::archive::JobCursor;

use super::filter::Filter;

pub struct OrderedJobs<'a> {
    repository: &'a JobRepository<'a>,
    filter: &'a Filter<'a>,
    cursor: JobCursor,
}

impl<'a> OrderedJobs<'a> {
    /// Finds the jobs' IDs, and reads no record yet.
    pub fn find(repository: &'a JobRepository<'a>, filter: &'a Filter<'a>) -> Result<Self> {
        let cursor = JobCursor::by_submission(repository.archives(), &filter.query())?;
        Ok(Self { repository, filter, cursor })
    }

    /// Visits the wanted attempts, with only one raw ID's in memory at a time.
    pub fn visit(&self, mut visit: impl FnMut(Job) -> Result<()>) -> Result<()> {
        let mut last = None;
        while let Some(position) = self.cursor.after(last.as_ref())? {
            for job in self.wanted(&position.job_id)? {
                let submit = job.accounting.as_ref().and_then(|facts| facts.submit);
                if self.cursor.is_turn_of(&position, submit)? {
                    visit(job)?;
                }
            }
            last = Some(position);
        }
        Ok(())
    }

    /// Loads the attempts with this raw ID that are to be shown. As in sacct, duplicates are dropped
    /// after filtering, so `-s RQ` finds an earlier attempt.
    fn wanted(&self, id: &str) -> Result<Vec<Job>> {
        let attempts = self.repository.attempts(id, |job| self.filter.admits(job))?;
        let mut wanted: Vec<Job> = Vec::new();
        for job in attempts.into_iter().filter(|job| self.filter.admits_findings(job)) {
            // Each `gpuacct run` in an allocation is work of its own, and replaces none.
            let is_replaced = |earlier: &Job| {
                [earlier, &job].iter().all(|job| job.info.origin == Origin::Hooks)
                    && earlier.info.cluster == job.info.cluster
            };
            wanted.retain(|earlier| self.filter.wants_duplicates() || !is_replaced(earlier));
            wanted.push(job);
        }
        Ok(wanted)
    }
}
