//! How far collecting has come: the spool's files that have been read, and the archive's marks.

use std::collections::HashSet;

use jiff::Timestamp;

use super::sql::{Statement, Value};
use super::{Archive, Delivery};
use crate::DatabaseError;

/// A time that the archive keeps about itself.
#[derive(Clone, Copy)]
pub enum Mark<'a> {
    /// The named spool's folders from before this time will not be read again.
    Collected(&'a str),
    /// When a collector last finished a pass.
    LastPass,
    /// Jobs that ended before this time have been removed.
    PrunedBefore,
    /// When the corrupt archive with this file name was salvaged into this one.
    Salvaged(&'a str),
    /// Since when the table `sums` has followed these rules.
    SummedBy(&'a str),
    /// When a collector's channel of announcing was switched on.
    Announcing { channel: &'a str, collector: &'a str },
}

impl Mark<'_> {
    pub(super) fn name(self) -> String {
        match self {
            Self::Collected(spool) => format!("collected {spool}"),
            Self::LastPass => "last pass".to_owned(),
            Self::PrunedBefore => "pruned before".to_owned(),
            Self::Salvaged(file) => format!("salvaged {file}"),
            Self::SummedBy(rules) => format!("summed by {rules}"),
            Self::Announcing { channel, collector } => format!("announcing {channel} by {collector}"),
        }
    }

    pub(super) fn set(self, time: Timestamp) -> Statement<'static> {
        let sql = "INSERT INTO marks VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET value = excluded.value";
        (sql, vec![self.name().into(), time.as_millisecond().into()])
    }
}

/// One version of a file in the spool.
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

impl Archive {
    pub fn mark(&self, mark: Mark) -> Result<Option<Timestamp>, DatabaseError> {
        let times =
            self.0.rows("SELECT value FROM marks WHERE name = ?1", vec![mark.name().into()], |row| {
                row.get(0)
            })?;
        Ok(times.into_iter().find_map(|unix_ms| Timestamp::from_millisecond(unix_ms).ok()))
    }

    /// Sets a mark. [`Mark::Collected`] also forgets the files that its time has passed.
    pub fn set_mark(&self, mark: Mark, time: Timestamp) -> Result<(), DatabaseError> {
        let mut statements = vec![mark.set(time)];
        if let Mark::Collected(spool) = mark {
            let values = vec![spool.to_owned().into(), time.as_millisecond().into()];
            statements
                .push(("DELETE FROM collected WHERE spool = ?1 AND folder_time < ?2 AND stamp < ?2", values));
        }
        self.0.write(&statements).map(drop)
    }

    /// Those of a folder's files that have not been read in this version.
    pub fn uncollected(
        &self,
        spool: &str,
        folder: Option<Timestamp>,
        mut files: Vec<SpoolFile>,
    ) -> Result<Vec<SpoolFile>, DatabaseError> {
        // Padded, so that there are only a few statements to prepare.
        let count = files.len().next_power_of_two();
        let mut values = folder_key(spool, folder);
        values.extend((0..count).map(|at| files.get(at).map(|file| file.name.clone()).into()));
        let names: Vec<_> = (3..=values.len()).map(|number| format!("(?{number})")).collect();
        // The subquery makes one lookup for each file. Given `IN` or a join, PostgreSQL may scan the
        // whole folder for every batch.
        let sql = format!(
            "SELECT column1,
                    (SELECT stamp FROM collected WHERE spool = ?1 AND folder_time = ?2 AND file = column1)
             FROM (VALUES {}) AS listed",
            names.join(", ")
        );
        let read = self.0.rows(&sql, values, |row| {
            Ok(Option::zip(row.get(0)?, row.get(1)?).map(|(name, stamp_ms)| SpoolFile { name, stamp_ms }))
        })?;
        let read: HashSet<_> = read.into_iter().flatten().collect();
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
}
