//! Finding corruption in a SQLite archive, and making a new one of what can still be read.

use std::path::Path;
use std::time::Duration;

use config::ArchiveConfig;
use jiff::Timestamp;
use model::metrics::human;
use sys::log::Log;

use super::sql::{Backend, Row, Statement};
use super::{Archive, Delivery, MIGRATIONS, Mark};
use crate::DatabaseError;
use crate::codec::decompress;
use crate::sqlite::{self, Database};

/// Short transactions leave the sampler room for its own writes.
const ROWS_PER_TRANSACTION: usize = 100;
const BUSY_TIMEOUT: Duration = Duration::from_secs(10);
/// An empty file in the state directory, whose time is that of the last complete [`repair`].
const LAST_CHECK: &str = "archive.checked";

/// The tables that a salvage copies as they are, each with the rest of its INSERT. `?1` is the rowid.
/// What has been collected is left out, so that a collector reads the spool again and brings back the
/// records that were lost.
const COPIED: [(&str, &str); 5] = [
    ("marks", "SELECT ?2, ?3 WHERE ?2 NOT LIKE 'collected %'"),
    ("announcements", "VALUES (?2, ?3, ?4, ?5)"),
    ("accounting", "VALUES (?2, ?3, ?4, ?5, ?6, ?7)"),
    ("acts", "VALUES (?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)"),
    ("digests", "VALUES (?2, ?3, ?4)"),
];

/// Reads all of an archive file. The first defect is the error. Returns false if the timeout came first.
pub fn check_integrity(path: &Path, timeout: Duration) -> Result<bool, DatabaseError> {
    Database::read(path, MIGRATIONS)?.map_or(Ok(true), |database| database.check_integrity(timeout))
}

/// Whether it is time to [`repair`] the archive in a state directory. A check reads the whole file,
/// so the time between two grows with its size.
pub fn is_check_due(state_dir: &Path) -> bool {
    let bytes = super::path(state_dir).metadata().map_or(0, |file| file.len());
    let pause = Duration::from_mins(10 * (bytes / (2 << 20))).min(Duration::from_hours(24));
    let age = || state_dir.join(LAST_CHECK).metadata().ok()?.modified().ok()?.elapsed().ok();
    age().is_none_or(|age| age >= pause)
}

/// Checks the archive in a state directory, and sets it aside if it is corrupt. Then salvages the
/// archives that have been set aside, unless that has been done.
///
/// It may take minutes. Others can use the new archive meanwhile, and if it is cut short, the next
/// call starts again.
pub fn repair(state_dir: &Path, access: &ArchiveConfig, log: &Log) -> Result<(), DatabaseError> {
    let path = super::path(state_dir);
    if let Err(error) = check_integrity(&path, Duration::MAX)
        && !(error.is_corruption() && sqlite::set_aside(&path, &error, log))
    {
        return Err(error);
    }
    // The newest comes first, because its marks say which older ones it holds already.
    for aside in sqlite::set_aside_files(&path).iter().rev() {
        let archive = Archive::create_with_log(state_dir, access, BUSY_TIMEOUT, log)?;
        let name = sys::dirs::name_of(aside);
        if archive.mark(Mark::Salvaged(&name))?.is_none() {
            let records = human::count(archive.salvage(aside, log)?, "record");
            archive.set_mark(Mark::Salvaged(&name), Timestamp::now())?;
            archive.sync()?;
            log.note(format!("{} has been rebuilt with {records} from {name}", path.display()));
        }
    }
    // A failure only brings the next check forward.
    let _ = sys::files::replace(&state_dir.join(LAST_CHECK), b"", 0o600);
    Ok(())
}

impl Archive {
    /// Adds what can be read of a corrupt archive. Returns the number of records.
    fn salvage(&self, corrupt: &Path, log: &Log) -> Result<usize, DatabaseError> {
        let mut source = match Database::read(corrupt, MIGRATIONS) {
            Ok(Some(source)) => source,
            Err(error) if !error.is_corruption() => return Err(error),
            _ => return Ok(0),
        };
        source.log = log.clone();
        for (table, values) in COPIED {
            let insert = format!("INSERT OR IGNORE INTO {table} {values}");
            self.salvage_table(&source, table, "*", |row| Some((&insert, row.0)))?;
        }
        // Only the record itself has a checksum, so the other columns are derived from it again.
        self.salvage_table(&source, "records", "record", |row| {
            let json = String::from_utf8(decompress(&row.get::<Vec<u8>>(1).ok()?).ok()?).ok()?;
            Some(Delivery::of_json(&json).ok()?.statement())
        })
    }

    /// Copies a table's readable rows, and counts them. `insert` is given each one's rowid and `columns`.
    fn salvage_table<'a>(
        &self,
        source: &dyn Backend,
        table: &str,
        columns: &str,
        insert: impl Fn(Row) -> Option<Statement<'a>>,
    ) -> Result<usize, DatabaseError> {
        let sql = format!("SELECT rowid, {columns} FROM {table} WHERE rowid >= ?1 ORDER BY rowid LIMIT 1");
        let row_from = |rowid: i64| Ok(source.rows(&sql, vec![rowid.into()], Ok)?.pop());
        let mut next = Some(0);
        let rows = std::iter::from_fn(|| {
            let start = next?;
            let (readable, row) = first_readable(start, row_from)?;
            let row = row?;
            // A damaged rowid may be lower than the one that was asked for.
            next = row.get::<i64>(0).ok()?.max(readable).checked_add(1);
            Some(row)
        });
        let mut statements = rows.filter_map(insert);
        let mut count = 0;
        loop {
            let batch: Vec<_> = statements.by_ref().take(ROWS_PER_TRANSACTION).collect();
            if batch.is_empty() {
                return Ok(count);
            }
            count += match self.0.write(&batch) {
                // A value whose type has changed costs only its own row.
                Err(error) if error.is_index_mismatch() => {
                    batch.chunks(1).filter(|row| self.0.write(row).is_ok()).count()
                }
                written => written.map(|_| batch.len())?,
            };
        }
    }
}

/// Finds the first rowid from `start` on at which `read` works, and returns it with what was read.
/// It doubles its steps to get past a damaged page, and then bisects back to that page's end.
fn first_readable<T>(start: i64, read: impl Fn(i64) -> Result<T, DatabaseError>) -> Option<(i64, T)> {
    let mut failed = start - 1;
    let mut step = 1i64;
    let (mut readable, mut found) = loop {
        let rowid = failed.checked_add(step)?;
        if let Ok(found) = read(rowid) {
            break (rowid, found);
        }
        failed = rowid;
        step = step.checked_mul(2)?;
    };
    while readable - failed > 1 {
        let middle = failed.midpoint(readable);
        match read(middle) {
            Ok(earlier) => {
                readable = middle;
                found = earlier;
            }
            Err(_) => failed = middle,
        }
    }
    Some((readable, found))
}
