//! The lasting records, indexed for queries, in SQLite or PostgreSQL.

mod accounting;
mod agenda;
mod announcements;
mod ledger;
mod postgres;
mod query;
mod records;
pub mod spool;
mod sql;

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::unistd::Group;

pub use accounting::Unaccounted;
pub use agenda::Agenda;
pub use ledger::{Mark, SpoolFile};
pub use query::{Owner, Query};
pub use records::Delivery;

use crate::config::{ArchiveConfig, ClusterConfig, Place};
use crate::database::{self, Database, DatabaseError};
use postgres::Postgres;
use sql::Backend;

const MIGRATIONS: &[&str] = &[include_str!("../../schema/sqlite/001-records.sql")];

pub fn path(state_dir: &Path) -> PathBuf {
    state_dir.join("archive.db")
}

pub struct Archive(Backend);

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
            Place::Path(path) => {
                let archive = Self::create_file(path, access, Duration::from_secs(30))?;
                if let Backend::Sqlite(database) = &archive.0 {
                    // A batch's pages must fit the cache, and each insert's undo log must not be a file.
                    let settings = "PRAGMA cache_size = -2048; PRAGMA temp_store = MEMORY";
                    database.query(|db| Ok(db.execute_batch(settings)?))?;
                }
                Ok(archive)
            }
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

    pub fn sync(&self) -> Result<(), DatabaseError> {
        match &self.0 {
            Backend::Sqlite(database) => database.sync(),
            Backend::Postgres(_) => Ok(()),
        }
    }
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
