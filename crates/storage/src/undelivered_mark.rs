//! A file that says how far back the records go that the cluster does not have yet.
//!
//! The store lists those records. If it is lost, this time tells which of the archive's to send.

use std::path::{Path, PathBuf};
use std::{fs, io};

use jiff::{SignedDuration, Timestamp};
use sys::files;

/// How long before a damaged mark was written its records may have ended.
const DAMAGED_MARK_MARGIN: SignedDuration = SignedDuration::from_hours(24);

pub struct UndeliveredMark(PathBuf);

impl UndeliveredMark {
    pub fn new(state_dir: &Path) -> Self {
        Self(state_dir.join("undelivered-since"))
    }

    /// The time before which no undelivered record ended. `None` if all have been delivered.
    pub fn since(&self) -> Option<Timestamp> {
        let estimate = || {
            let written = Timestamp::try_from(self.0.metadata().ok()?.modified().ok()?).ok()?;
            written.checked_sub(DAMAGED_MARK_MARGIN).ok()
        };
        String::from_utf8_lossy(&fs::read(&self.0).ok()?).trim().parse().ok().or_else(estimate)
    }

    /// Moves the mark back, if need be, to cover a record that ended at this time.
    pub fn cover(&self, end: Timestamp) -> io::Result<()> {
        if self.since().is_some_and(|since| since <= end) {
            return Ok(());
        }
        files::replace(&self.0, format!("{end}\n").as_bytes(), 0o600)
            .map_err(|error| io::Error::other(format!("cannot write {}: {error}", self.0.display())))
    }

    pub fn clear(&self) {
        let _ = fs::remove_file(&self.0);
    }
}
