//! The lasting records, indexed for queries, in SQLite or PostgreSQL.

mod accounting;
mod announcements;
mod ledger;
mod postgres;
mod query;
pub mod spool;
mod sql;

use std::fmt;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use nix::unistd::Group;
use serde::{Deserialize, Serialize};

pub use accounting::Unaccounted;
pub use ledger::Mark;
pub use query::{Owner, Query};

use crate::config::{ArchiveConfig, ClusterConfig};
use crate::database::{self, Database, DatabaseError, Fault, pack, unpack};
use crate::summary::{RECORD_VERSION, Record};
use postgres::Postgres;
use sql::{Backend, Statement, Value};

const MIGRATIONS: &[&str] = &[include_str!("../../schema/sqlite/001-records.sql")];

pub fn path(state_dir: &Path) -> PathBuf {
    state_dir.join("archive.db")
}

/// A path, or the URL of a PostgreSQL database.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Place {
    Path(PathBuf),
    Postgres(String),
}

impl TryFrom<String> for Place {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.split_once("://") {
            Some(("postgres" | "postgresql", _)) => postgres::settings(&text).map(|_| Self::Postgres(text)),
            Some((scheme, _)) => Err(format!("expected a path or a postgres:// URL, not {scheme}://")),
            None => Ok(Self::Path(text.into())),
        }
    }
}

impl From<Place> for String {
    fn from(place: Place) -> Self {
        place.to_string()
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Path(path) => path.display().fmt(f),
            Self::Postgres(url) => url.fmt(f),
        }
    }
}

pub struct Archive(Backend);

#[derive(Debug, thiserror::Error)]
#[error("cannot read the record of job {job_id} on {node}: {fault}")]
pub struct UnreadableRecord {
    job_id: String,
    node: String,
    fault: Fault,
}

impl Archive {
    /// The SQLite archive in a state directory, for writing.
    pub fn create(
        state_dir: &Path,
        access: &ArchiveConfig,
        busy_timeout: Duration,
    ) -> Result<Self, DatabaseError> {
        Self::create_file(&path(state_dir), access, busy_timeout)
    }

    fn create_file(
        path: &Path,
        access: &ArchiveConfig,
        busy_timeout: Duration,
    ) -> Result<Self, DatabaseError> {
        let database = Database::create(path, MIGRATIONS, busy_timeout)?;
        database.query(|_| Ok(grant(path, access)?))?;
        Ok(Self(Backend::Sqlite(database)))
    }

    /// For the archive's owner, who makes and migrates its tables.
    pub fn manage(
        place: &Place,
        access: &ArchiveConfig,
        cluster: &ClusterConfig,
    ) -> Result<Self, DatabaseError> {
        match place {
            Place::Path(path) => Self::create_file(path, access, Duration::from_secs(30)),
            Place::Postgres(url) => {
                let server = Postgres::connect(url, cluster)?;
                server.migrate()?;
                Ok(Self(Backend::Postgres(Box::new(server))))
            }
        }
    }

    /// An archive as it is; `None` where nobody has made it yet. SQLite is opened read-only.
    pub fn open(place: &Place, cluster: &ClusterConfig) -> Result<Option<Self>, DatabaseError> {
        let backend = match place {
            Place::Path(path) => Database::read(path, MIGRATIONS)?.map(Backend::Sqlite),
            Place::Postgres(url) => {
                let server = Postgres::connect(url, cluster)?;
                server.is_set_up()?.then(|| Backend::Postgres(Box::new(server)))
            }
        };
        Ok(backend.map(Self))
    }

    /// The SQLite archive in a state directory, for reading.
    pub fn read(state_dir: &Path) -> Result<Option<Self>, DatabaseError> {
        Self::open(&Place::Path(path(state_dir)), &ClusterConfig::default())
    }

    /// Adds records. One that is here already, in this or a later revision, changes nothing.
    pub fn put<'a>(&self, records: impl IntoIterator<Item = &'a Record>) -> Result<(), DatabaseError> {
        self.0.write(&records.into_iter().map(delivery).collect::<Vec<_>>()).map(drop)
    }

    pub fn sync(&self) -> Result<(), DatabaseError> {
        match &self.0 {
            Backend::Sqlite(database) => database.sync(),
            Backend::Postgres(_) => Ok(()),
        }
    }

    /// The raw IDs of the matching jobs.
    pub fn job_ids(&self, query: &Query) -> Result<Vec<String>, DatabaseError> {
        let (condition, values) = query.condition();
        self.0
            .rows(&format!("SELECT DISTINCT job_id FROM records WHERE {condition}"), values, |row| row.get(0))
    }

    /// The start, in Unix milliseconds, and the ID of the matching job that started last.
    pub fn latest(&self, query: &Query) -> Result<Option<(i64, String)>, DatabaseError> {
        let (condition, values) = query.condition();
        let sql = format!(
            "SELECT start_time, job_id FROM records WHERE {condition} ORDER BY start_time DESC LIMIT 1"
        );
        Ok(self.0.rows(&sql, values, |row| Ok((row.get(0)?, row.get(1)?)))?.pop())
    }

    /// Every record with this raw job ID. One that cannot be read spoils no other.
    pub fn records_of(&self, job_id: &str) -> Result<Vec<Result<Record, UnreadableRecord>>, DatabaseError> {
        self.records("job_id = ?1", job_id.to_owned().into())
    }

    pub fn ended_since(&self, time: Timestamp) -> Result<Vec<Record>, DatabaseError> {
        let records = self.records("end_time >= ?1 ORDER BY end_time", time.as_millisecond().into())?;
        Ok(records.into_iter().flatten().collect())
    }

    /// The provisional records that this node's hooks have left.
    pub fn running_on(&self, node: &str) -> Result<Vec<Record>, DatabaseError> {
        let condition = "status = 'running' AND origin = 'hooks' AND node = ?1";
        Ok(self.records(condition, node.to_owned().into())?.into_iter().flatten().collect())
    }

    fn records(
        &self,
        condition: &str,
        value: Value,
    ) -> Result<Vec<Result<Record, UnreadableRecord>>, DatabaseError> {
        let sql = format!("SELECT job_id, node, version, record FROM records WHERE {condition}");
        self.0.rows(&sql, vec![value], |row| {
            let (job_id, node, found) = (row.get(0)?, row.get(1)?, row.get(2)?);
            let record = if found > RECORD_VERSION {
                Err(Fault::Newer { found, known: RECORD_VERSION })
            } else {
                unpack(&row.get::<Vec<u8>>(3)?)
            };
            Ok(record.map_err(|fault| UnreadableRecord { job_id, node, fault }))
        })
    }
}

fn delivery(record: &Record) -> Statement<'static> {
    let job = &record.job;
    let values = vec![
        record.run_id.clone().into(),
        record.revision.into(),
        record.status.name().to_owned().into(),
        serde_json::json!(job.origin).as_str().map(str::to_owned).into(),
        job.cluster.clone().into(),
        job.job_id.clone().into(),
        job.array_job_id.clone().into(),
        job.array_task_id.into(),
        job.het_job_id.clone().into(),
        record.node.clone().into(),
        job.uid.into(),
        job.user.clone().into(),
        record.start.as_millisecond().into(),
        record.end.as_millisecond().into(),
        record.version.into(),
        pack(record).ok().into(),
    ];
    (
        "INSERT INTO deliveries VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15, ?16)",
        values,
    )
}

/// The group that may read records, if the site names one.
pub fn reader_group(access: &ArchiveConfig) -> io::Result<Option<u32>> {
    let group = access.group.as_deref().map(|name| {
        Group::from_name(name)?.ok_or(io::Error::other(format!("`archive.group` names no group: {name}")))
    });
    Ok(group.transpose()?.map(|group| group.gid.as_raw()))
}

/// Opens the files to their readers. With an unknown group they stay as they are.
fn grant(path: &Path, access: &ArchiveConfig) -> io::Result<()> {
    let gid = reader_group(access)?;
    for file in database::files(path).iter().filter(|file| file.exists()) {
        chown(file, None, gid)?;
        fs::set_permissions(file, Permissions::from_mode(access.mode))?;
    }
    Ok(())
}
