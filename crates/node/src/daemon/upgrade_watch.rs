//! Noticing that the program has been upgraded or removed under the sampler.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use sys::detach;

/// An installer may remove the old file first, and take a while to write the new one.
const SETTLED_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    None,
    UnderWay,
    Replaced,
    Removed,
}

/// Inode, size and time of modification. `None` where there is no file.
type Identity = Option<(u64, u64, i64)>;

pub struct Executable {
    path: PathBuf,
    own: Identity,
    /// What was last found at the path, and since when.
    seen: (Identity, Instant),
}

fn identity(path: &Path) -> Identity {
    path.metadata().ok().map(|file| (file.ino(), file.len(), file.mtime()))
}

impl Executable {
    pub fn of_this_process() -> Self {
        let path = detach::installed_path();
        let own = identity(&path);
        Self { path, own, seen: (own, Instant::now()) }
    }

    pub fn look(&mut self) -> Change {
        let found = identity(&self.path);
        if found != self.seen.0 {
            self.seen = (found, Instant::now());
        }
        match found {
            Some(_) if found == self.own => Change::None,
            _ if self.seen.1.elapsed() < SETTLED_AFTER => Change::UnderWay,
            Some(_) => Change::Replaced,
            None => Change::Removed,
        }
    }
}
