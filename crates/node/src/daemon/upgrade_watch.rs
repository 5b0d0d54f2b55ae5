//! Noticing that gpuacct has been upgraded or removed while the sampler runs.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use sys::programs;

/// An installer may remove the old files first, and take a while to write the new ones.
const SETTLED_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub enum Installation {
    Unchanged,
    Changing,
    Replaced,
    Removed,
}

/// Tells a file from its replacement.
#[derive(Clone, Copy, PartialEq)]
struct FileId {
    inode: u64,
    bytes: u64,
    modified: i64,
}

impl FileId {
    fn of(path: &Path) -> Option<Self> {
        let file = path.metadata().ok()?;
        Some(Self { inode: file.ino(), bytes: file.len(), modified: file.mtime() })
    }
}

/// Each array is about `gpuacct`, and then about the sampler's own executable.
pub struct UpgradeWatch {
    paths: [PathBuf; 2],
    at_start: [Option<FileId>; 2],
    latest: [Option<FileId>; 2],
    changed_at: Instant,
}

impl UpgradeWatch {
    pub fn start() -> Self {
        let paths = [programs::installed_main(), programs::installed_sampler()];
        let at_start = paths.each_ref().map(|path| FileId::of(path));
        Self { paths, at_start, latest: at_start, changed_at: Instant::now() }
    }

    pub fn check(&mut self) -> Installation {
        let found = self.paths.each_ref().map(|path| FileId::of(path));
        if found != self.latest {
            self.latest = found;
            self.changed_at = Instant::now();
        }
        match found {
            [Some(_), _] if found == self.at_start => Installation::Unchanged,
            _ if self.changed_at.elapsed() < SETTLED_AFTER => Installation::Changing,
            [Some(_), _] => Installation::Replaced,
            [None, _] => Installation::Removed,
        }
    }
}
