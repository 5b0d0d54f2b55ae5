//! Reading the table `sums` for totals over a period.

use jiff::Timestamp;
use model::sums::Sums;

use super::query::Condition;
use super::sql::{list, text};
use super::sum_columns::{self, Detail, READ_COLUMNS};
use super::{Archive, JobCursor, Query};
use crate::DatabaseError;

/// What to read, besides which jobs.
pub struct Grouping<'a> {
    pub details: &'a [Detail],
    /// The start and the end of the stretch of the calendar, such as a day, that a time lies in. No rows
    /// are added up across its edges.
    pub stretch_at: &'a dyn Fn(Timestamp) -> [Timestamp; 2],
    /// How many of the jobs with the most idle time to find.
    pub idlest: usize,
}

/// What the sums of an archive do not answer.
pub struct Remainder {
    /// The IDs whose jobs must be read from their records.
    pub unsummed: JobCursor,
    /// The IDs with the most idle time, of the jobs that lie wholly within the period and have uniform rows.
    pub idlest: Vec<String>,
}

impl Archive {
    /// Visits the sums of the matching jobs, and of some that lie just outside the period. `visit` gets
    /// either all rows of one job with its ID, or one row that the database has added up.
    ///
    /// Jobs that `others` have records of are left to the remainder, since their records must be merged.
    /// The query's `jobs` are not looked at.
    pub fn visit_sums<'a>(
        &self,
        others: impl Iterator<Item = &'a Archive>,
        query: &Query,
        grouping: &Grouping,
        visit: &mut dyn FnMut(Option<&str>, &[Sums]),
    ) -> Result<Remainder, DatabaseError> {
        let unsummed = JobCursor::by_id(others, query)?;
        let matching = matching(query, &unsummed.ids()?);
        let since = query.since.unwrap_or(Timestamp::MIN).as_millisecond();
        let until = query.until.unwrap_or(Timestamp::MAX).as_millisecond();
        let _snapshot = self.0.snapshot()?;

        // Each job belongs to the stretch in which it ended.
        let mut from = since;
        while let Some(end) = self.end_after(from, 0)?.filter(|end| *end <= until) {
            let stretch = (grouping.stretch_at)(Timestamp::from_millisecond(end - 1).unwrap_or_default());
            let [start, to] = stretch.map(Timestamp::as_millisecond);
            let limit = self.0.most_rows_grouped().map(|rows| self.end_after(from, rows)).transpose()?;
            let to = to.min(limit.flatten().unwrap_or(to)).clamp(end, until);
            let mut ended = matching.and("job_end >", from).and("job_end <=", to);
            let is_within = format!("is_uniform = 1 AND job_start >= {}", ended.bind(start.max(since)));
            self.visit_groups(&ended.with(&is_within), grouping.details, visit)?;
            self.visit_jobs(&ended.with(&format!("NOT ({is_within})")), visit)?;
            from = to;
        }
        self.visit_jobs(&matching.and("job_end >", until).and("job_start <", until), visit)?;

        let within = matching.and("job_start >=", since).and("job_end >=", since).and("job_end <=", until);
        let idlest = self.idlest(within, grouping.idlest)?;
        unsummed.add_unsummed(self, query)?;
        Ok(Remainder { unsummed, idlest })
    }

    /// The first `job_end` after a time, once so many rows have been skipped.
    fn end_after(&self, time: i64, skipped: u32) -> Result<Option<i64>, DatabaseError> {
        let sql =
            format!("SELECT job_end FROM sums WHERE job_end > ?1 ORDER BY job_end LIMIT 1 OFFSET {skipped}");
        Ok(self.0.rows(&sql, vec![time.into()], |row| row.get(0))?.pop())
    }

    fn visit_groups(
        &self,
        Condition { sql, values }: &Condition,
        details: &[Detail],
        visit: &mut dyn FnMut(Option<&str>, &[Sums]),
    ) -> Result<(), DatabaseError> {
        let (columns, labels) = sum_columns::of_groups(details);
        let sql = format!("SELECT {columns} FROM sums WHERE {sql} GROUP BY {labels}");
        self.0.visit_rows(&sql, values.clone(), &mut |row| {
            sum_columns::read(&row).map(|sums| visit(None, &[sums]))
        })
    }

    fn visit_jobs(
        &self,
        Condition { sql, values }: &Condition,
        visit: &mut dyn FnMut(Option<&str>, &[Sums]),
    ) -> Result<(), DatabaseError> {
        let sql = format!(
            "SELECT {}, job_id, job_number FROM sums WHERE {sql} ORDER BY job_end, job_id, job_number, part",
            sum_columns::of_rows()
        );
        let (mut job, mut rows) = ((String::new(), 0u32), Vec::new());
        self.0.visit_rows(&sql, values.clone(), &mut |row| {
            let next = (row.get(READ_COLUMNS)?, row.get(READ_COLUMNS + 1)?);
            if next != job && !rows.is_empty() {
                visit(Some(&job.0), &std::mem::take(&mut rows));
            }
            job = next;
            sum_columns::read(&row).map(|sums| rows.push(sums))
        })?;
        if !rows.is_empty() {
            visit(Some(&job.0), &rows);
        }
        Ok(())
    }

    fn idlest(
        &self,
        Condition { sql, values }: Condition,
        most: usize,
    ) -> Result<Vec<String>, DatabaseError> {
        let sql = format!(
            "SELECT job_id FROM sums WHERE is_first = 1 AND is_uniform = 1 AND job_idle_gpu_seconds > 0 AND {sql}
             ORDER BY job_idle_gpu_seconds DESC, length(job_id), job_id COLLATE BINARY LIMIT {}",
            most.min(i32::MAX as usize)
        );
        self.0.rows(&sql, values, |row| row.get(0))
    }
}

/// Selects the rows of `sums` that are up to date and match a query but for its times.
fn matching(query: &Query, except: &[String]) -> Condition {
    let mut condition = Condition::default();
    // PostgreSQL tests plain comparisons before a row's security policy, which costs far more.
    condition.require_owners_in(["uid", "user_name"], &query.owners);
    for (column, names, ignores_case) in [
        ("cluster", &query.clusters, false),
        ("partition_name", &query.partitions, false),
        ("account", &query.accounts, true),
        ("job_name", &query.names, true),
    ] {
        let term = |name: &String| match ignores_case {
            true => format!(
                "lower({column} COLLATE BINARY) = {}",
                condition.bind(text(name).to_ascii_lowercase())
            ),
            false => format!("{column} = {}", condition.bind(text(name))),
        };
        let terms = names.iter().map(term).collect();
        condition.require_any(terms);
    }
    if !except.is_empty() {
        let ids = condition.bind(list(except));
        condition.sql += &format!(" AND job_id NOT IN (SELECT value FROM json_each({ids}))");
    }
    condition.with("NOT EXISTS (SELECT 1 FROM unsummed WHERE unsummed.job_id = sums.job_id)")
}
