//! What sacct has said of the archive's jobs.

use std::collections::HashMap;

use jiff::Timestamp;
use model::JobFacts;
use scheduler::client::AccountingRow;

use super::Archive;
use super::sql::{Row, Statement, key, list};
use crate::{DatabaseError, StorageError};

const UNACCOUNTED: &str = "is_accounted = 0 AND origin = 'hooks'";

/// A job whose final row sacct has not given yet.
pub struct Unaccounted {
    pub cluster: String,
    pub job_id: String,
    /// The end of its newest record.
    pub last_end: Timestamp,
}

impl Archive {
    /// Finds the first cluster, or the first after `after`, that has an [`Unaccounted`] job.
    pub fn unaccounted_cluster(&self, after: Option<&str>) -> Result<Option<String>, DatabaseError> {
        let beyond = if after.is_some() { ">" } else { ">=" };
        let sql = format!(
            "SELECT cluster FROM records WHERE {UNACCOUNTED} AND cluster {beyond} ?1 ORDER BY cluster LIMIT 1"
        );
        Ok(self.0.rows(&sql, vec![after.unwrap_or_default().to_owned().into()], |row| row.get(0))?.pop())
    }

    /// Lists up to `most` of those jobs in a cluster, in order of ID, starting after `after`.
    pub fn unaccounted(
        &self,
        cluster: &str,
        after: &str,
        most: u32,
    ) -> Result<Vec<Unaccounted>, DatabaseError> {
        let sql = format!(
            "SELECT cluster, job_id, max(end_time) FROM records WHERE {UNACCOUNTED} AND cluster = ?1 AND job_id > ?2
             GROUP BY cluster, job_id ORDER BY cluster, job_id LIMIT ?3"
        );
        self.0.rows(&sql, vec![cluster.to_owned().into(), after.to_owned().into(), most.into()], |row| {
            let last_end = Timestamp::from_millisecond(row.get(2)?).unwrap_or_default();
            Ok(Unaccounted { cluster: row.get(0)?, job_id: row.get(1)?, last_end })
        })
    }

    /// Stores sacct's rows for each job. A job whose flag is true is marked as not to be asked about again.
    pub fn put_accounting(
        &self,
        answers: &[(&Unaccounted, Vec<&AccountingRow>, bool)],
    ) -> Result<(), DatabaseError> {
        let mut statements: Vec<Statement> = Vec::new();
        for (job, attempts, _) in answers {
            let of_job = || vec![job.cluster.clone().into(), job.job_id.clone().into()];
            for attempt in attempts {
                let facts = attempt.facts();
                let Some(start) = facts.start else { continue };
                let own = vec![
                    start.as_millisecond().into(),
                    facts.user.as_deref().map(key).into(),
                    facts.submit.map(Timestamp::as_millisecond).into(),
                    serde_json::json!(attempt).to_string().into(),
                ];
                let sql = "INSERT INTO accounting VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT (job_id, cluster, start_time)
                           DO UPDATE SET submit_time = excluded.submit_time, facts = excluded.facts";
                statements.push((sql, [of_job(), own].concat()));
                // sacct's array IDs replace those from the job's environment, which its user can forge.
                let times = [*facts.span().start(), *facts.span().end(), facts.eligible.unwrap_or(start)];
                let times = times.map(|time| time.as_millisecond().into());
                let array = [facts.array_job_id.into(), facts.array_task_id.into()];
                let sql = "UPDATE records SET array_job_id = ?3, array_task_id = ?4,
                               queued_time = CASE WHEN ?7 < queued_time THEN ?7 ELSE queued_time END
                           WHERE cluster = ?1 AND job_id = ?2 AND start_time BETWEEN ?5 AND ?6 AND (?7 < queued_time
                               OR array_job_id IS DISTINCT FROM ?3 OR array_task_id IS DISTINCT FROM ?4)";
                statements.push((sql, [&of_job()[..], &array, &times].concat()));
            }
        }
        for answers in answers.chunk_by(|a, b| a.0.cluster == b.0.cluster) {
            let ids = list(answers.iter().filter(|(.., is_final)| *is_final).map(|(job, ..)| &job.job_id));
            let sql = "UPDATE records SET is_accounted = 1
                       WHERE cluster = ?1 AND job_id IN (SELECT value FROM json_each(?2))";
            statements.push((sql, vec![answers[0].0.cluster.clone().into(), ids]));
        }
        self.0.write(&statements).map(drop)
    }

    /// Each attempt of each job with this raw ID, with its cluster.
    pub fn accounting_of(&self, job_id: &str) -> Result<Vec<(String, JobFacts)>, DatabaseError> {
        let sql = "SELECT cluster, facts FROM accounting WHERE job_id = ?1";
        self.0.rows(sql, vec![job_id.to_owned().into()], |row| facts_in(&row))
    }

    /// The same for several IDs in one query, by ID.
    pub fn accounting_by_id(
        &self,
        job_ids: &[String],
    ) -> Result<HashMap<String, Vec<(String, JobFacts)>>, DatabaseError> {
        let sql =
            "SELECT cluster, facts, job_id FROM accounting WHERE job_id IN (SELECT value FROM json_each(?1))";
        let mut by_id = HashMap::<_, Vec<_>>::new();
        self.0.visit_rows(sql, vec![list(job_ids)], &mut |row| {
            by_id.entry(row.get(2)?).or_default().push(facts_in(&row)?);
            Ok(())
        })?;
        Ok(by_id)
    }
}

fn facts_in(row: &Row) -> Result<(String, JobFacts), StorageError> {
    Ok((row.get(0)?, serde_json::from_str::<AccountingRow>(&row.get::<String>(1)?)?.facts()))
}
