//! Removing old folders from the spool, but never one that a collector may still need.

use std::io;
use std::path::PathBuf;

use jiff::Timestamp;
use storage::spool::{FOLDER_SECONDS, Spool};

#[derive(Default)]
pub struct Pruned {
    pub records: usize,
    /// Old records that were kept, because they may not have been collected.
    pub kept: usize,
    /// The watermark of the collector that is furthest behind; `None` if none has ever run.
    pub slowest: Option<(Timestamp, PathBuf)>,
}

pub fn spool(spool: &Spool, before: Timestamp, dry_run: bool) -> io::Result<Pruned> {
    let mut pruned = Pruned { slowest: spool.lowest_watermark()?, ..Pruned::default() };
    for (time, folder) in spool.folders(Timestamp::UNIX_EPOCH)? {
        if time.as_second() + FOLDER_SECONDS > before.as_second() {
            break;
        }
        let records = spool.listing(&folder)?.count();
        if pruned.slowest.as_ref().is_none_or(|(watermark, _)| time >= *watermark) {
            pruned.kept += records;
            continue;
        }
        if !dry_run {
            spool.remove(&folder)?;
        }
        pruned.records += records;
    }
    Ok(pruned)
}
