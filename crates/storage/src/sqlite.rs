//! Opening and migrating the SQLite files: what the store and the archive have in common.

use std::fs::{self, OpenOptions};
use std::io::{self, BufWriter};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use zstd::zstd_safe::CParameter;

#[derive(Debug, thiserror::Error)]
#[error("{}: {fault}", path.display())]
pub struct DatabaseError {
    /// For PostgreSQL, its URL.
    pub path: PathBuf,
    pub fault: StorageError,
}

#[derive(Debug, thiserror::Error)]
pub enum StorageError {
    #[error(transparent)]
    Sql(#[from] rusqlite::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("{0}")]
    Server(String),
    #[error("damaged entry: {0}")]
    Damaged(String),
    #[error("format version {found} is from a newer gpuacct; this one reads up to {known}")]
    Newer { found: u32, known: u32 },
}

impl From<serde_json::Error> for StorageError {
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

impl DatabaseError {
    /// Whether the file is sound, and only one entry in it is not.
    pub fn is_damaged_entry(&self) -> bool {
        matches!(self.fault, StorageError::Damaged(_))
    }

    /// Whether the file itself is beyond use.
    pub fn is_corruption(&self) -> bool {
        matches!(self.code(), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
    }

    pub fn is_busy(&self) -> bool {
        self.code() == Some(ErrorCode::DatabaseBusy)
    }

    fn code(&self) -> Option<ErrorCode> {
        match &self.fault {
            StorageError::Sql(error) => error.sqlite_error_code(),
            _ => None,
        }
    }
}

pub struct Database {
    path: PathBuf,
    connection: Connection,
    /// How many migrations this release has.
    known: u32,
}

impl Database {
    /// Opens for writing, creating and migrating as needed. A new file is private.
    pub fn create(path: &Path, migrations: &[&str], busy_timeout: Duration) -> Result<Self, DatabaseError> {
        Self::opened(path, migrations, || {
            sys::files::create_dirs(path.parent().unwrap_or(path))?;
            let mut private = OpenOptions::new();
            private.write(true).mode(0o600);
            // Processes that race to turn on WAL can fail whatever their busy timeout.
            let turn = private.clone().create(true).open(path.with_extension("lock"))?;
            turn.lock()?;
            // Closing any descriptor of a database drops this process's locks on it.
            if !path.exists() {
                private.create_new(true).open(path)?;
            }
            let mut connection = Connection::open(path)?;
            connection.busy_timeout(busy_timeout)?;
            // Keeps the WAL files in place, without which a user cannot read root's database.
            connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
            let version = known_version(&connection, migrations.len() as u32)?;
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

    /// Opens for reading. `None` where nothing has been written yet.
    pub fn read(path: &Path, migrations: &[&str]) -> Result<Option<Self>, DatabaseError> {
        let mut version = 0;
        let opened = Self::opened(path, migrations, || {
            // SQLite would say only "unable to open", whatever the cause.
            nix::unistd::eaccess(path, nix::unistd::AccessFlags::R_OK).map_err(io::Error::from)?;
            let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
            version = known_version(&connection, migrations.len() as u32)?;
            Ok(connection)
        });
        match opened {
            Err(DatabaseError { fault: StorageError::Io(error), .. })
                if error.kind() == io::ErrorKind::NotFound =>
            {
                Ok(None)
            }
            opened => Ok(Some(opened?).filter(|_| version > 0)),
        }
    }

    fn opened(
        path: &Path,
        migrations: &[&str],
        open: impl FnOnce() -> Result<Connection, StorageError>,
    ) -> Result<Self, DatabaseError> {
        let path = path.to_owned();
        match open() {
            Ok(connection) => Ok(Self { path, connection, known: migrations.len() as u32 }),
            Err(fault) => Err(DatabaseError { path, fault }),
        }
    }

    pub fn query<T>(
        &self,
        read: impl FnOnce(&Connection) -> Result<T, StorageError>,
    ) -> Result<T, DatabaseError> {
        read(&self.connection).map_err(|fault| DatabaseError { path: self.path.clone(), fault })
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
            known_version(&transaction, self.known)?;
            let outcome = write(&transaction)?;
            transaction.commit()?;
            Ok(outcome)
        })
    }

    /// Moves what has been committed from the WAL to the disk. Unless a reader is in the way it
    /// also empties the WAL, all of which the next process to open the file would have to read.
    pub fn sync(&self) -> Result<(), DatabaseError> {
        self.query(|connection| {
            let version = known_version(connection, self.known)? as u32;
            let timeout: u32 = connection.pragma_query_value(None, "busy_timeout", |row| row.get(0))?;
            connection.busy_timeout(Duration::ZERO)?;
            let synced = connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()));
            // The first write to a new WAL waits for the disk, so it had better not be a hook's.
            let _ = self.write(|db| Ok(db.pragma_update(None, "user_version", version)?));
            connection.busy_timeout(Duration::from_millis(timeout.into()))?;
            Ok(synced?)
        })
    }
}

fn known_version(connection: &Connection, known: u32) -> Result<usize, StorageError> {
    let found: u32 = connection.prepare_cached("PRAGMA user_version")?.query_row([], |row| row.get(0))?;
    if found > known { Err(StorageError::Newer { found, known }) } else { Ok(found as usize) }
}

/// A database file and its two companions.
pub fn files(path: &Path) -> [PathBuf; 3] {
    ["", "-wal", "-shm"].map(|suffix| {
        let mut name = path.as_os_str().to_owned();
        name.push(suffix);
        name.into()
    })
}

/// Renames a corrupt database, so that a new one can take its place. Returns the new name.
pub fn set_aside(path: &Path) -> io::Result<PathBuf> {
    let aside = path.with_added_extension(format!("corrupt-{}", jiff::Timestamp::now().as_millisecond()));
    for (from, to) in files(path).into_iter().zip(files(&aside)).filter(|(from, _)| from.exists()) {
        fs::rename(from, to)?;
    }
    Ok(aside)
}

/// Compressed JSON: the form of records and checkpoints in both databases.
pub fn pack(value: &impl Serialize) -> Result<Vec<u8>, StorageError> {
    compressed(|out| Ok(serde_json::to_writer(out, value)?))
}

/// Compresses while it is written, in little memory: a checkpoint's JSON can be a megabyte.
/// There is a checksum, because SQLite has none, and a flipped bit must not become a figure.
pub fn compressed(
    write: impl FnOnce(&mut BufWriter<zstd::Encoder<Vec<u8>>>) -> Result<(), StorageError>,
) -> Result<Vec<u8>, StorageError> {
    let mut encoder = zstd::Encoder::new(Vec::new(), 1)?;
    for setting in [CParameter::WindowLog(15), CParameter::HashLog(12), CParameter::ChecksumFlag(true)] {
        encoder.set_parameter(setting)?;
    }
    let mut out = BufWriter::new(encoder);
    write(&mut out)?;
    Ok(out.into_inner().map_err(io::Error::from)?.finish()?)
}

pub fn decompress(packed: &[u8]) -> Result<Vec<u8>, StorageError> {
    zstd::decode_all(packed).map_err(|error| StorageError::Damaged(error.to_string()))
}

pub fn unpack<T: DeserializeOwned>(packed: &[u8]) -> Result<T, StorageError> {
    Ok(serde_json::from_slice(&decompress(packed)?)?)
}

/// Reads a JSON object, unless its `version` is higher than the known one.
pub fn from_versioned<T: DeserializeOwned>(json: &[u8], known: u32) -> Result<T, StorageError> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let Versioned { version: found } = serde_json::from_slice(json)?;
    if found > known { Err(StorageError::Newer { found, known }) } else { Ok(serde_json::from_slice(json)?) }
}
