//! Keeping the table `sums` up to date. Triggers note each changed job ID in `unsummed`, and a collector
//! replaces its sums and removes the note in one transaction. So the work can be cut short anywhere.

use jiff::Timestamp;
use model::sums::{Labels, Sums};

use super::sql::{Guard, Statement, Value, list};
use super::{Archive, Mark, sum_columns};
use crate::DatabaseError;

/// Selects the notes that can be dealt with. A job ID with a provisional record keeps its notes.
const IS_DUE: &str = "job_id NOT IN (SELECT job_id FROM records WHERE status = 'running')";
/// A note as one text, which differs after every change.
const NOTE: &str = "job_id || ' ' || run_id || ' ' || changes";
/// One statement for each row would cost a round trip each with PostgreSQL.
const ROWS_PER_STATEMENT: usize = 16;

/// A job ID whose sums are out of date.
pub struct Unsummed {
    pub job_id: String,
    /// The notes that were seen before its records were read.
    notes: Vec<String>,
}

impl Archive {
    /// Whether every job has either sums or a note, which is so once a collector has begun to sum.
    pub(super) fn has_sums(&self) -> Result<bool, DatabaseError> {
        let sql = "SELECT name FROM marks WHERE name LIKE 'summed by %'";
        Ok(self.0.has_table("sums")? && !self.0.rows(sql, Vec::new(), Ok)?.is_empty())
    }

    /// Whether it has sums that were worked out by these rules, which name a release and its settings.
    pub fn is_summed_by(&self, rules: &str) -> Result<bool, DatabaseError> {
        Ok(self.0.has_table("sums")? && self.mark(Mark::SummedBy(rules))?.is_some())
    }

    /// Keeps other processes from summing while the guard exists. `None` if one is at it.
    pub fn lock_sums(&self) -> Result<Option<Guard<'_>>, DatabaseError> {
        self.0.try_lock()
    }

    /// Marks every job's sums as out of date, and names the rules by which they will be made anew.
    pub fn outdate_sums(&self, rules: &str) -> Result<(), DatabaseError> {
        let note_all = "INSERT INTO unsummed (job_id, run_id) SELECT job_id, '' FROM records WHERE TRUE
                        ON CONFLICT DO NOTHING";
        let statements = ["DELETE FROM sums", note_all, "DELETE FROM marks WHERE name LIKE 'summed by %'"];
        let statements = statements.map(|sql| (sql, Vec::new())).into_iter();
        self.0
            .write(&Vec::from_iter(statements.chain([Mark::SummedBy(rules).set(Timestamp::now())])))
            .map(drop)
    }

    /// How many job IDs [`Self::unsummed`] would list.
    pub fn count_unsummed(&self) -> Result<u64, DatabaseError> {
        let sql = format!("SELECT count(DISTINCT job_id) FROM unsummed WHERE {IS_DUE}");
        Ok(self.0.rows(&sql, Vec::new(), |row| row.get::<i64>(0))?.into_iter().sum::<i64>() as u64)
    }

    /// Lists up to `most` of the job IDs that are due, in order, starting after `after`.
    pub fn unsummed(&self, after: &str, most: u32) -> Result<Vec<Unsummed>, DatabaseError> {
        let sql = format!(
            "SELECT job_id, {NOTE} FROM unsummed WHERE job_id IN (
                 SELECT DISTINCT job_id FROM unsummed WHERE job_id > ?1 AND {IS_DUE} ORDER BY job_id LIMIT {most})
             AND job_id > ?1 ORDER BY job_id"
        );
        let notes: Vec<(String, String)> =
            self.0.rows(&sql, vec![after.to_owned().into()], |row| Ok((row.get(0)?, row.get(1)?)))?;
        let of_job = |notes: &[(String, String)]| Unsummed {
            job_id: notes[0].0.clone(),
            notes: notes.iter().map(|(_, note)| note.clone()).collect(),
        };
        Ok(notes.chunk_by(|a, b| a.0 == b.0).map(of_job).collect())
    }

    /// Replaces the sums of some job IDs. Each comes with the rows of every job that has had it.
    pub fn put_sums(&self, summed: &[(&Unsummed, Vec<Vec<Sums>>)]) -> Result<(), DatabaseError> {
        let mut rows = Vec::new();
        for (unsummed, jobs) in summed {
            for (number, job) in (0..).zip(jobs) {
                rows.extend(rows_of_job(&unsummed.job_id, number, job));
            }
        }
        let ids = list(summed.iter().map(|(unsummed, _)| &unsummed.job_id));
        let notes = list(summed.iter().flat_map(|(unsummed, _)| &unsummed.notes));
        let of_ids = "job_id IN (SELECT value FROM json_each(?1))";
        let remove_sums = format!("DELETE FROM sums WHERE {of_ids}");
        let remove_notes =
            format!("DELETE FROM unsummed WHERE {of_ids} AND {NOTE} IN (SELECT value FROM json_each(?2))");
        let [insert_many, insert_one] = [ROWS_PER_STATEMENT, 1].map(insert);
        let (full, rest) = rows.as_chunks::<ROWS_PER_STATEMENT>();
        let mut statements: Vec<Statement> = vec![(&remove_sums, vec![ids.clone()])];
        statements.extend(full.iter().map(|rows| (insert_many.as_str(), rows.concat())));
        statements.extend(rest.iter().map(|row| (insert_one.as_str(), row.clone())));
        statements.push((&remove_notes, vec![ids, notes]));
        self.0.write(&statements).map(drop)
    }
}

/// The columns that [`rows_of_job`] adds to those of a row's own sums.
const OF_JOB: [&str; 8] = [
    "job_id",
    "job_number",
    "job_start",
    "job_end",
    "job_idle_gpu_seconds",
    "is_uniform",
    "part",
    "is_first",
];

fn insert(rows: usize) -> String {
    let names = [&OF_JOB[..], &sum_columns::names()].concat();
    let row =
        |row| Vec::from_iter((1..=names.len()).map(|at| format!("?{}", row * names.len() + at))).join(", ");
    format!(
        "INSERT INTO sums ({}) VALUES ({})",
        names.join(", "),
        Vec::from_iter((0..rows).map(row)).join("), (")
    )
}

fn rows_of_job<'a>(job_id: &'a str, number: u32, rows: &'a [Sums]) -> impl Iterator<Item = Vec<Value>> + 'a {
    let scheduled = rows.iter().filter_map(|row| row.scheduled).flat_map(|it| [it.start, it.end]);
    let times =
        rows.iter().flat_map(|row| [row.start, row.end]).chain(scheduled).map(Timestamp::as_millisecond);
    let (start, end) = (times.clone().min(), times.max());
    let idle: f64 = rows.iter().map(|row| row.amounts.idle).sum();
    // Rows that differ only in their nodes fall into the same group of any query that is not by node.
    // Counting the first of them then counts the job.
    let but_for_node = |row: &Sums| (row.attempt, Labels { node: None, ..row.labels.clone() });
    let is_uniform = rows.is_sorted_by(|a, b| but_for_node(a) == but_for_node(b));
    let first = rows.iter().position(|row| row.labels.has_gpus);
    (0u32..).zip(rows).map(move |(part, row)| {
        let is_first = first == Some(part as usize);
        let of_job: [Value; 8] = [
            job_id.to_owned().into(),
            number.into(),
            start.into(),
            end.into(),
            idle.into(),
            is_uniform.into(),
            part.into(),
            is_first.into(),
        ];
        of_job.into_iter().chain(sum_columns::values(row)).collect()
    })
}
