//! How far back the records go that the cluster does not have yet.
//!
//! The store lists them. This file lets the archive supply them again if the store is lost.

use std::fs;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use sys::files;

pub struct Backlog(PathBuf);

impl Backlog {
    pub fn new(state_dir: &Path) -> Self {
        Self(state_dir.join("undelivered-since"))
    }

    /// No undelivered record ended before this.
    pub fn since(&self) -> Option<Timestamp> {
        fs::read_to_string(&self.0).ok()?.trim().parse().ok()
    }

    pub fn reach_back_to(&self, end: Timestamp) {
        if self.since().is_none_or(|since| end < since) {
            // Only a second fault would make it matter.
            let _ = files::replace(&self.0, format!("{end}\n").as_bytes(), 0o600);
        }
    }

    pub fn clear(&self) {
        let _ = fs::remove_file(&self.0);
    }
}
