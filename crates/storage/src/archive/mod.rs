//! The lasting records, indexed for queries, in SQLite or PostgreSQL.

mod accounting;
mod acts;
mod announcements;
mod collect_state;
mod cursor;
mod query;
mod records;
mod repair;
mod retention;
pub mod sql;
mod sum_columns;
mod summing;
mod totals;

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use accounting::Unaccounted;
pub use collect_state::{Mark, SpoolFile};
use config::ArchiveConfig;
pub use cursor::{JobCursor, Position};
use nix::unistd::Group;
pub use query::{Owner, Query, allows, is_among};
pub use records::{Delivery, Stored};
pub use repair::{check_integrity, is_check_due, repair};
use sql::Backend;
pub use sum_columns::Detail;
pub use summing::Unsummed;
use sys::log::Log;
pub use totals::{Grouping, Remainder};

use crate::DatabaseError;
use crate::sqlite::{self, Database};

const MIGRATIONS: &[&str] = &[include_str!("../../../../schema/sqlite/001-records.sql")];
/// Adds tables without raising the version, since older releases can ignore them. It may be run again.
const ADDITIONS: &str = include_str!("../../../../schema/sqlite/002-enforce.sql");
/// Format 2. Only a collector adds it, since nothing else keeps the sums up to date.
const SUMS: &str = include_str!("../../../../schema/sqlite/003-sums.sql");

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
        Self::create_with_log(state_dir, access, busy_timeout, &Log::default())
    }

    /// The same, but names damaged rows in a log rather than on standard error.
    pub fn create_with_log(
        state_dir: &Path,
        access: &ArchiveConfig,
        busy_timeout: Duration,
        log: &Log,
    ) -> Result<Self, DatabaseError> {
        let mut database = create_file(&path(state_dir), access, busy_timeout)?;
        database.log = log.clone();
        Ok(Self::new(database))
    }

    /// Opens a SQLite archive for a collector, which writes large batches, and migrates it.
    pub fn create_for_batches(path: &Path, access: &ArchiveConfig) -> Result<Self, DatabaseError> {
        let database = create_file(path, access, Duration::from_secs(30))?;
        let has_sums = |db: &rusqlite::Connection| Ok(db.table_exists(None, "sums")?);
        if !database.query(has_sums)? {
            database.write(|db| Ok(db.execute_batch(if has_sums(db)? { "" } else { SUMS })?))?;
        }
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

    /// Waits until what has been written is on the disk.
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
    database.query(|db| Ok(db.execute_batch(ADDITIONS)?))?;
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

#[cfg(test)]
mod tests;
