//! Opening, migrating and checking SQLite files: what the store and the archive have in common.

use std::collections::HashSet;
use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior};
use sys::dirs;
use sys::log::Log;

use crate::{DatabaseError, StorageError};

/// SQLite starts a WAL afresh at 4 MB, unless a reader's open transaction keeps it from doing so.
const MAX_WAL_BYTES: u64 = 8 << 20;

/// The SQL that brings a database from each version to the next.
type Migrations = &'static [&'static str];

pub(crate) struct Database {
    path: PathBuf,
    connection: Connection,
    migrations: Migrations,
    /// Where damaged rows are named.
    pub log: Log,
}

fn error_in(path: &Path, fault: impl Into<StorageError>) -> DatabaseError {
    DatabaseError { path: path.display().to_string(), fault: fault.into() }
}

impl Database {
    /// Opens for writing, creating and migrating as needed. A new file is private.
    pub fn create(
        path: &Path,
        migrations: Migrations,
        busy_timeout: Duration,
    ) -> Result<Self, DatabaseError> {
        Self::open(path, migrations, || {
            sys::files::create_dirs(path.parent().unwrap_or(path))?;
            // Processes that race to turn on WAL can fail whatever their busy timeout.
            let _lock = lock(path)?;
            // Closing any descriptor of a database drops this process's locks on it.
            if !path.exists() {
                OpenOptions::new().write(true).mode(0o600).create_new(true).open(path)?;
            }
            let mut connection = connect(path, busy_timeout)?;
            let version = known_version(&connection, migrations)?;
            connection.pragma_update(None, "synchronous", "NORMAL")?;
            connection.pragma_update(None, "cache_size", -512)?;
            connection.pragma_update(None, "foreign_keys", true)?;
            if version < migrations.len() {
                connection.pragma_update(None, "journal_mode", "WAL")?;
                let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
                for migration in &migrations[version..] {
                    transaction.execute_batch(migration)?;
                }
                transaction.pragma_update(None, "user_version", migrations.len() as u32)?;
                transaction.commit()?;
            }
            Ok(connection)
        })
    }

    /// Opens for reading. Returns `None` where nothing has been written yet.
    pub fn read(path: &Path, migrations: Migrations) -> Result<Option<Self>, DatabaseError> {
        // SQLite would say only "unable to open", whatever the cause.
        match nix::unistd::eaccess(path, nix::unistd::AccessFlags::R_OK) {
            Err(nix::Error::ENOENT) => return Ok(None),
            access => access.map_err(|error| error_in(path, io::Error::from(error)))?,
        }
        let connect = || Ok(Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?);
        let database = Self::open(path, migrations, connect)?;
        let version = database.query(|db| known_version(db, migrations))?;
        Ok((version > 0).then_some(database))
    }

    fn open(
        path: &Path,
        migrations: Migrations,
        connect: impl FnOnce() -> Result<Connection, StorageError>,
    ) -> Result<Self, DatabaseError> {
        let connection = connect().map_err(|fault| error_in(path, fault))?;
        Ok(Self { path: path.to_owned(), connection, migrations, log: Log::default() })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Uses the connection, and names this database in any error.
    pub fn query<T>(
        &self,
        read: impl FnOnce(&Connection) -> Result<T, StorageError>,
    ) -> Result<T, DatabaseError> {
        read(&self.connection).map_err(|fault| {
            // A flipped bit in a table's definition shows only as "no such column", or the like.
            let is_refused = fault.sqlite().is_some_and(|error| error.code == ErrorCode::Unknown);
            let is_corrupt = is_refused && self.has_intact_schema().is_ok_and(|is_intact| !is_intact);
            let corrupt = || StorageError::Corrupt("a table's definition has changed".to_owned());
            error_in(&self.path, if is_corrupt { corrupt() } else { fault })
        })
    }

    /// Whether the file has every table, index and trigger as its migrations define them.
    fn has_intact_schema(&self) -> Result<bool, StorageError> {
        let definitions = |db: &Connection| {
            let mut select = db.prepare("SELECT CAST(sql AS BLOB) FROM sqlite_schema")?;
            select.query_map([], |row| row.get(0))?.collect::<Result<HashSet<Option<Vec<u8>>>, _>>()
        };
        let expected = Connection::open_in_memory()?;
        let version = known_version(&self.connection, self.migrations)?;
        expected.execute_batch(&self.migrations[..version].concat())?;
        Ok(definitions(&expected)?.is_subset(&definitions(&self.connection)?))
    }

    /// Runs one transaction that takes the write lock at once, as a later upgrade could fail.
    pub fn write<T>(
        &self,
        write: impl FnOnce(&Connection) -> Result<T, StorageError>,
    ) -> Result<T, DatabaseError> {
        self.query(|connection| {
            let transaction =
                rusqlite::Transaction::new_unchecked(connection, TransactionBehavior::Immediate)?;
            // A newer release may have migrated the file since it was opened.
            known_version(&transaction, self.migrations)?;
            let outcome = write(&transaction)?;
            transaction.commit()?;
            Ok(outcome)
        })
    }

    /// Moves what has been committed from the WAL to the disk. Unless a reader is in the way it
    /// also empties the WAL, all of which the next process to open the file would have to read.
    pub fn sync(&self) -> Result<(), DatabaseError> {
        self.query(|connection| {
            let version = known_version(connection, self.migrations)? as u32;
            let timeout: u32 = connection.pragma_query_value(None, "busy_timeout", |row| row.get(0))?;
            connection.busy_timeout(Duration::ZERO)?;
            let synced = connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()));
            // The first write to a new WAL waits for the disk. This one spares a hook that wait.
            let _ = self.write(|db| Ok(db.pragma_update(None, "user_version", version)?));
            connection.busy_timeout(Duration::from_millis(timeout.into()))?;
            Ok(synced?)
        })
    }

    /// Reads every page, and compares every index with its table. The first defect is the error.
    /// Returns false if the timeout came before the end.
    pub fn check_integrity(&self, timeout: Duration) -> Result<bool, DatabaseError> {
        self.query(|db| {
            db.pragma_update(None, "cache_size", -256)?;
            let interrupt = db.get_interrupt_handle();
            let (done, wait) = mpsc::channel::<()>();
            std::thread::Builder::new().spawn(move || {
                if wait.recv_timeout(timeout) == Err(RecvTimeoutError::Timeout) {
                    interrupt.interrupt();
                }
            })?;
            let verdict = db.query_row("PRAGMA integrity_check(1)", [], |row| row.get::<_, String>(0));
            drop(done);
            match verdict {
                Ok(verdict) if verdict == "ok" => Ok(true),
                Ok(defect) => {
                    Err(StorageError::Corrupt(defect.lines().last().unwrap_or_default().to_owned()))
                }
                Err(error) if error.sqlite_error_code() == Some(ErrorCode::OperationInterrupted) => Ok(false),
                Err(error) => Err(error.into()),
            }
        })
    }
}

fn connect(path: &Path, busy_timeout: Duration) -> rusqlite::Result<Connection> {
    let connection = Connection::open(path)?;
    connection.busy_timeout(busy_timeout)?;
    // Keeps the WAL files in place, without which a user cannot read root's database.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    Ok(connection)
}

/// Keeps others from creating or renaming the database, until the returned file is closed.
fn lock(path: &Path) -> io::Result<File> {
    let file = lock_file(&path.with_extension("lock"))?;
    file.lock()?;
    Ok(file)
}

/// Opens a file to take a lock on. It is private, so that no user can hold the lock.
pub(crate) fn lock_file(path: &Path) -> io::Result<File> {
    OpenOptions::new().append(true).mode(0o600).create(true).open(path)
}

/// How many migrations the file has had. More than this release has are an error.
fn known_version(connection: &Connection, migrations: Migrations) -> Result<usize, StorageError> {
    let found: u32 = connection.prepare_cached("PRAGMA user_version")?.query_row([], |row| row.get(0))?;
    let known = migrations.len() as u32;
    if found > known { Err(StorageError::Newer { found, known }) } else { Ok(found as usize) }
}

/// The paths of a database file, its WAL and the WAL's index.
pub fn files(path: &Path) -> [PathBuf; 3] {
    ["", "-wal", "-shm"].map(|suffix| {
        let mut name = path.as_os_str().to_owned();
        name.push(suffix);
        name.into()
    })
}

#[derive(Debug, thiserror::Error)]
#[error("{} has grown beyond {} MiB, because a reader keeps a transaction open", .0.display(), MAX_WAL_BYTES >> 20)]
pub struct OversizedWal(PathBuf);

/// Fails if a database's WAL is larger than SQLite would let it grow.
pub fn check_wal(path: &Path) -> Result<(), OversizedWal> {
    let [_, wal, _] = files(path);
    if wal.metadata().is_ok_and(|file| file.len() > MAX_WAL_BYTES) { Err(OversizedWal(wal)) } else { Ok(()) }
}

/// Makes a database's indexes anew from its tables.
pub fn reindex(path: &Path, busy_timeout: Duration) -> Result<(), DatabaseError> {
    connect(path, busy_timeout).and_then(|db| db.execute_batch("REINDEX")).map_err(|e| error_in(path, e))
}

/// Renames a corrupt database, so that a new one can take its place, and logs that with the
/// error that showed the corruption. Returns whether it could.
pub fn set_aside(path: &Path, error: &DatabaseError, log: &Log) -> bool {
    let aside = path.with_added_extension(format!("corrupt-{}", jiff::Timestamp::now().as_millisecond()));
    let renamed = lock(path).and_then(|_lock| {
        let mut names = files(path).into_iter().zip(files(&aside)).filter(|(from, _)| from.exists());
        names.try_for_each(|(from, to)| fs::rename(from, to))
    });
    match &renamed {
        Ok(()) => log.warn(format!("{error}; it is now {}", aside.display())),
        Err(cause) => log.warn(format!("{error}; cannot set it aside: {cause}")),
    }
    renamed.is_ok()
}

/// The files that [`set_aside`] has made of a database, oldest first.
pub fn set_aside_files(path: &Path) -> Vec<PathBuf> {
    let prefix = format!("{}.corrupt-", dirs::name_of(path));
    let is_aside = |name: &str| name.strip_prefix(&prefix).is_some_and(|time| time.parse::<u64>().is_ok());
    dirs::files_named(path.parent().unwrap_or(path), is_aside)
}
