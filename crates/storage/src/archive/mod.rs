//! The lasting records, indexed for queries, in SQLite or PostgreSQL.

mod accounting;
mod announcements;
mod cursor;
mod ledger;
mod query;
mod records;
pub mod sql;

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use accounting::Unaccounted;
use config::ArchiveConfig;
pub use cursor::JobCursor;
pub use ledger::{Mark, SpoolFile};
use nix::unistd::Group;
pub use query::{Owner, Query};
pub use records::Delivery;
use sql::Backend;

use crate::sqlite::{self, Database, DatabaseError};

const MIGRATIONS: &[&str] = &[include_str!("../../../../schema/sqlite/001-records.sql")];

pub fn path(state_dir: &Path) -> PathBuf {
    state_dir.join("archive.db")
}

pub struct Archive(Box<dyn Backend>);

impl Archive {
    pub fn new(backend: impl Backend + 'static) -> Self {
        Self(Box::new(backend))
    }

    /// Opens the SQLite archive in a state directory for writing, and creates it if need be.
    pub fn create(
        state_dir: &Path,
        access: &ArchiveConfig,
        busy_timeout: Duration,
    ) -> Result<Self, DatabaseError> {
        create_file(&path(state_dir), access, busy_timeout).map(Self::new)
    }

    /// Opens a SQLite archive for a collector, which writes large batches.
    pub fn create_for_batches(path: &Path, access: &ArchiveConfig) -> Result<Self, DatabaseError> {
        let database = create_file(path, access, Duration::from_secs(30))?;
        // A batch's pages must fit the cache, and each insert's undo log must not be a file.
        database
            .query(|db| Ok(db.execute_batch("PRAGMA cache_size = -2048; PRAGMA temp_store = MEMORY")?))?;
        Ok(Self::new(database))
    }

    /// Opens the SQLite archive in a state directory for reading. `None` if nobody has made it yet.
    pub fn read(state_dir: &Path) -> Result<Option<Self>, DatabaseError> {
        Self::read_file(&path(state_dir))
    }

    pub fn read_file(path: &Path) -> Result<Option<Self>, DatabaseError> {
        Ok(Database::read(path, MIGRATIONS)?.map(Self::new))
    }

    pub fn sync(&self) -> Result<(), DatabaseError> {
        self.0.sync()
    }
}

fn create_file(
    path: &Path,
    access: &ArchiveConfig,
    busy_timeout: Duration,
) -> Result<Database, DatabaseError> {
    let database = Database::create(path, MIGRATIONS, busy_timeout)?;
    database.query(|_| Ok(grant(path, access)?))?;
    Ok(database)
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
    for file in sqlite::files(path).iter().filter(|file| file.exists()) {
        chown(file, None, gid)?;
        fs::set_permissions(file, Permissions::from_mode(access.mode))?;
    }
    Ok(())
}
