//! Totals over a period: from the archive's sums where they are up to date, and else from records.

use std::collections::BTreeSet;

use analysis::calendar::Calendar;
use analysis::usage::{Idlest, JobUse, Key, Usage, UsageTotals};
use analysis::{Period, sums};
use jiff::tz::TimeZone;
use model::Job;
use model::sums::Sums;
use storage::DatabaseError;
use storage::archive::{Detail, Grouping, JobCursor, Query};
use sys::log::Log;

use super::JobRepository;

/// Unpacking this many job IDs takes seconds, which deserves a word.
const MANY_UNSUMMED: usize = 20_000;

impl JobRepository<'_> {
    /// The totals of the matching jobs within the query's period, with so many of the worst jobs.
    pub fn usage(&self, query: &Query, keys: &[Key], most_worst: usize) -> Result<Usage, DatabaseError> {
        let (advice, rates) = (&self.config.advice, &self.config.charge);
        let period = Period { since: query.since, until: query.until };
        let mut totals = UsageTotals::new(keys, period, TimeZone::system(), rates);
        let detail = |key: &Key| match key {
            Key::User => Some(Detail::User),
            Key::Account => Some(Detail::Account),
            Key::Partition => Some(Detail::Partition),
            Key::Node => Some(Detail::Node),
            Key::Model => Some(Detail::Model),
            Key::Finding => Some(Detail::Finding),
            Key::Day | Key::Week | Key::Month | Key::Cluster => None,
        };
        let charged = (!rates.per_gpu_hour.is_empty()).then_some(Detail::Model);
        let details = Vec::from_iter(keys.iter().filter_map(detail).chain(charged));
        let idlest =
            self.each_sums(query, &details, &totals.calendar(), most_worst, |rows| totals.add(rows))?;

        // Only these few are read from their records, for their verdicts.
        let mut worst = Idlest::new(most_worst);
        for id in idlest {
            for job in self.admitted_jobs(&id, query)? {
                worst.offer(&id, &sums::of_job(&job, advice), period, || {
                    JobUse::new(&job, period, advice, rates)
                });
            }
        }
        Ok(Usage { worst: worst.into_items().collect(), ..totals.finish() })
    }

    /// Visits the rows of each matching job, or one row for many jobs that lie within the period and
    /// within one stretch of the calendar. Such a row has only the labels of `details`.
    ///
    /// Returns raw IDs among which are those of the jobs with the most idle time, so many of them.
    pub fn each_sums(
        &self,
        query: &Query,
        details: &[Detail],
        calendar: &Calendar,
        most_idle: usize,
        mut visit: impl FnMut(&[Sums]),
    ) -> Result<BTreeSet<String>, DatabaseError> {
        let period = Period { since: query.since, until: query.until };
        let mut idlest = Idlest::new(most_idle);
        let mut visit = |id: Option<&str>, rows: &[Sums]| {
            id.inspect(|id| idlest.offer(id, rows, period, || (*id).to_owned()));
            visit(rows);
        };
        let (unsummed, found) = match self.summed_archive()?.filter(|_| query.jobs.is_empty()) {
            Some(summed) => {
                let stretch_at = |time| {
                    let stretch = calendar.stretch_at(time);
                    [stretch.from, stretch.to]
                };
                let others = self.archives.iter().filter(|other| !std::ptr::eq(*other, summed));
                let grouping = Grouping { details, stretch_at: &stretch_at, idlest: most_idle };
                let remainder = summed.visit_sums(others, query, &grouping, &mut visit)?;
                (remainder.unsummed, remainder.idlest)
            }
            None => (JobCursor::by_id(&self.archives, query)?, Vec::new()),
        };
        let mut unpacked = 0;
        unsummed.each_id(|id| {
            unpacked += 1;
            if unpacked == MANY_UNSUMMED && query.jobs.is_empty() {
                Log::default().note(
                    "this is slow, because many jobs have no sums yet from a `gpuacct collect` of this release \
                     with the same [advice]",
                );
            }
            for job in self.admitted_jobs(id, query)? {
                visit(Some(id), &sums::of_job(&job, &self.config.advice));
            }
            Ok(())
        })?;
        Ok(idlest.into_items().chain(found).collect())
    }

    /// The archive whose sums are what this process would work out itself. The cluster's comes after a
    /// node's own, and is the larger.
    fn summed_archive(&self) -> Result<Option<&storage::archive::Archive>, DatabaseError> {
        let rules = sums::rules(&self.config.advice);
        for archive in self.archives.iter().rev() {
            if archive.is_summed_by(&rules)? {
                return Ok(Some(archive));
            }
        }
        Ok(None)
    }

    /// Loads each job that has had a raw ID, with those of its attempts that a query admits.
    fn admitted_jobs(&self, id: &str, query: &Query) -> Result<Vec<Vec<Job>>, DatabaseError> {
        let admitted =
            |job: Vec<Job>| self.judge_all(job.into_iter().filter(|attempt| query.admits(attempt)));
        Ok(separate_steps(self.load(id)?).map(admitted).filter(|job| !job.is_empty()).collect())
    }
}

/// Makes each `gpuacct run` within an allocation a job of its own.
pub(super) fn separate_steps(lineages: Vec<Vec<Job>>) -> impl Iterator<Item = Vec<Job>> {
    lineages.into_iter().flat_map(|attempts| match attempts[0].info.step {
        Some(_) => attempts.into_iter().map(|step| vec![step]).collect(),
        None => vec![attempts],
    })
}
