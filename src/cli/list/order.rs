//! Jobs in sacct's order, read one at a time.

use analysis::findings;
use anyhow::Result;
use config::Config;
use model::{Job, Origin};
use storage::archive::JobCursor;

use super::filter::Filter;
use crate::cli::site::Archives;

pub struct Jobs<'a> {
    archives: &'a Archives<'a>,
    filter: &'a Filter<'a>,
    config: &'a Config,
    cursor: JobCursor,
}

impl<'a> Jobs<'a> {
    /// Finds the jobs, and reads no record yet.
    pub fn plan(archives: &'a Archives<'a>, filter: &'a Filter<'a>, config: &'a Config) -> Result<Self> {
        Ok(Self {
            archives,
            filter,
            config,
            cursor: JobCursor::by_submission(archives.all(), &filter.query())?,
        })
    }

    /// Visits the wanted attempts with their findings, holding one raw ID's at a time.
    pub fn visit(&self, mut visit: impl FnMut(Job) -> Result<()>) -> Result<()> {
        let mut last = None;
        while let Some(turn) = self.cursor.after(last.as_ref())? {
            for job in self.wanted(&turn.job_id)? {
                if self.cursor.is_turn_of(&turn, job.accounting.as_ref().and_then(|row| row.submit))? {
                    visit(job)?;
                }
            }
            last = Some(turn);
        }
        Ok(())
    }

    /// As in sacct, duplicates are dropped from what matches: `-s RQ` finds an earlier attempt.
    fn wanted(&self, id: &str) -> Result<Vec<Job>> {
        let attempts = self.archives.jobs(id)?.into_iter().flatten();
        let mut wanted: Vec<Job> = Vec::new();
        for mut job in attempts.filter(|job| self.filter.admits(job)) {
            findings::judge(&mut job, &self.config.advice, &self.config.energy);
            if self.filter.admits_findings(&job) {
                // Each `gpuacct run` in an allocation is work of its own, and replaces none.
                let is_replaced = |earlier: &Job| {
                    [earlier, &job].iter().all(|job| job.info.origin == Origin::Hooks)
                        && earlier.info.cluster == job.info.cluster
                };
                wanted.retain(|earlier| self.filter.wants_duplicates() || !is_replaced(earlier));
                wanted.push(job);
            }
        }
        Ok(wanted)
    }
}
