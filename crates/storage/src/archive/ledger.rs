//! The archive's own bookkeeping: how far collecting and pruning have come.

use std::collections::HashSet;

use jiff::Timestamp;
use model::RECORD_VERSION;

use super::sql::{Statement, Value};
use super::{Archive, Delivery};
use crate::sqlite::DatabaseError;

#[derive(Clone, Copy)]
pub enum Mark<'a> {
    /// The named spool's folders from before this time will not be read again.
    Collected(&'a str),
    /// When a collector last finished a pass.
    LastPass,
    /// Jobs that ended before this time have been removed.
    PrunedBefore,
}

impl Mark<'_> {
    fn name(self) -> String {
        match self {
            Self::Collected(spool) => format!("collected {spool}"),
            Self::LastPass => "last pass".to_owned(),
            Self::PrunedBefore => "pruned before".to_owned(),
        }
    }

    fn set(self, time: Timestamp) -> Statement<'static> {
        let sql = "INSERT INTO marks VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET value = excluded.value";
        (sql, vec![self.name().into(), time.as_millisecond().into()])
    }
}

/// One state of one of a spool's files.
#[derive(PartialEq, Eq, Hash)]
pub struct SpoolFile {
    pub name: String,
    /// The time of its folder, or for a file that is overwritten, of its writing. It is
    /// remembered until the watermark passes this.
    pub stamp_ms: i64,
}

/// Names a folder in the table `collected`. The one of running jobs has no time.
fn folder_key(spool: &str, folder: Option<Timestamp>) -> Vec<Value> {
    vec![spool.to_owned().into(), folder.map_or(-1, Timestamp::as_millisecond).into()]
}

/// Records whose job has no later one, so that a job goes whole or not at all, and none from a
/// newer release. The parameters are those of [`limits`].
const OUTDATED: &str = "end_time < ?1 AND NOT EXISTS (
    SELECT 1 FROM records AS other WHERE other.job_id = records.job_id AND other.cluster = records.cluster
    AND (other.version > ?2 OR other.end_time >= ?1 AND other.start_time < records.end_time + 600000))";

fn limits(before: Timestamp) -> Vec<Value> {
    vec![before.as_millisecond().into(), RECORD_VERSION.into()]
}

impl Archive {
    pub fn mark(&self, mark: Mark) -> Result<Option<Timestamp>, DatabaseError> {
        let times =
            self.0.rows("SELECT value FROM marks WHERE name = ?1", vec![mark.name().into()], |row| {
                row.get(0)
            })?;
        Ok(times.into_iter().find_map(|unix_ms| Timestamp::from_millisecond(unix_ms).ok()))
    }

    pub fn set_mark(&self, mark: Mark, time: Timestamp) -> Result<(), DatabaseError> {
        let mut statements = vec![mark.set(time)];
        if let Mark::Collected(spool) = mark {
            let values = vec![spool.to_owned().into(), time.as_millisecond().into()];
            statements
                .push(("DELETE FROM collected WHERE spool = ?1 AND folder_time < ?2 AND stamp < ?2", values));
        }
        self.0.write(&statements).map(drop)
    }

    /// Those of a folder's files that have not been read in this state.
    pub fn uncollected(
        &self,
        spool: &str,
        folder: Option<Timestamp>,
        mut files: Vec<SpoolFile>,
    ) -> Result<Vec<SpoolFile>, DatabaseError> {
        // Padded, so that there are only a few statements to prepare.
        let (mut values, count) = (folder_key(spool, folder), files.len().next_power_of_two());
        values.extend((0..count).map(|at| files.get(at).map(|file| file.name.clone()).into()));
        let names: Vec<_> = (3..=values.len()).map(|number| format!("?{number}")).collect();
        let sql = format!(
            "SELECT file, stamp FROM collected WHERE spool = ?1 AND folder_time = ?2 AND file IN ({})",
            names.join(", ")
        );
        let read =
            self.0.rows(&sql, values, |row| Ok(SpoolFile { name: row.get(0)?, stamp_ms: row.get(1)? }))?;
        let read: HashSet<_> = read.into_iter().collect();
        files.retain(|file| !read.contains(file));
        Ok(files)
    }

    /// Adds the records of some of a folder's files, and notes those files as read.
    pub fn put_collected(
        &self,
        spool: &str,
        folder: Option<Timestamp>,
        files: Vec<(SpoolFile, Vec<Delivery>)>,
    ) -> Result<(), DatabaseError> {
        let sql = "INSERT INTO collected VALUES (?1, ?2, ?3, ?4)
                   ON CONFLICT (spool, folder_time, file) DO UPDATE SET stamp = excluded.stamp";
        let statements = files.into_iter().flat_map(|(file, records)| {
            let values = [folder_key(spool, folder), vec![file.name.into(), file.stamp_ms.into()]].concat();
            records.into_iter().map(Delivery::statement).chain([(sql, values)])
        });
        self.0.write(&statements.collect::<Vec<_>>()).map(drop)
    }

    /// How many records [`Self::prune`] would remove.
    pub fn count_outdated(&self, before: Timestamp) -> Result<u64, DatabaseError> {
        let sql = format!("SELECT count(*) FROM records WHERE {OUTDATED}");
        let counts: Vec<i64> = self.0.rows(&sql, limits(before), |row| row.get(0))?;
        Ok(counts.into_iter().sum::<i64>() as u64)
    }

    /// Removes the jobs that ended before a time. Returns the number of their records.
    pub fn prune(&self, before: Timestamp) -> Result<u64, DatabaseError> {
        let time = || vec![before.as_millisecond().into()];
        let removed = self.0.write(&[(&format!("DELETE FROM records WHERE {OUTDATED}"), limits(before))])?;
        if removed > 0 {
            let orphans = ["accounting", "announcements"].map(|table| {
                format!(
                    "DELETE FROM {table} WHERE start_time < ?1 AND NOT EXISTS (SELECT 1 FROM records
                     WHERE records.job_id = {table}.job_id AND records.cluster = {table}.cluster AND records.start_time < ?1)"
                )
            });
            let latest = self.mark(Mark::PrunedBefore)?.map_or(before, |earlier| earlier.max(before));
            self.0.write(&[(&orphans[0], time()), (&orphans[1], time()), Mark::PrunedBefore.set(latest)])?;
        }
        Ok(removed)
    }

    /// Removes a node's own copies of old runs between hooks.
    pub fn prune_node_copies(&self, before: Timestamp) -> Result<(), DatabaseError> {
        let sql = "DELETE FROM records WHERE end_time < ?1 AND version <= ?2 AND origin = 'hooks' AND status <> 'running'";
        self.0.write(&[(sql, limits(before))]).map(drop)
    }
}
