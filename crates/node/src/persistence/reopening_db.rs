//! A database that is opened when needed, and again after it has failed.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use storage::{DatabaseError, sqlite};
use sys::log::Log;

pub const RETRY_AFTER: Duration = Duration::from_secs(1);
const BUSY_TIMEOUT: Duration = Duration::from_millis(250);
/// Against some locks that a mere reader can hold, SQLite tries for ten seconds whatever its timeout.
const STALL: Duration = Duration::from_secs(8);
const RETRY_AFTER_STALL: Duration = Duration::from_mins(10);

/// Something cannot be read or written just now. The cause has been logged; try again later.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Unavailable;

pub struct ReopeningDb<T> {
    /// Takes the busy timeout.
    open: Box<dyn Fn(Duration) -> Result<T, DatabaseError>>,
    handle: Option<T>,
    path: PathBuf,
    log: Log,
    /// Of the file that was last open.
    inode: Option<u64>,
    failure: Option<Failure>,
    generation: u32,
}

struct Failure {
    error: DatabaseError,
    retry_at: Instant,
}

impl<T> ReopeningDb<T> {
    pub fn new(
        path: PathBuf,
        log: &Log,
        open: impl Fn(Duration) -> Result<T, DatabaseError> + 'static,
    ) -> Self {
        let open = Box::new(open);
        Self { open, handle: None, path, log: log.clone(), inode: None, failure: None, generation: 0 }
    }

    /// Runs `act` with the database and its generation. If that finds the file corrupt, it is run
    /// again: on new indexes if those may be the cause, and otherwise on a new file.
    pub fn with<R>(
        &mut self,
        mut act: impl FnMut(&T, u32) -> Result<R, DatabaseError>,
    ) -> Result<R, Unavailable> {
        if let Some(failure) = self.failure.as_ref().filter(|failure| Instant::now() < failure.retry_at) {
            self.log.warn(&failure.error);
            return Err(Unavailable);
        }
        let began = Instant::now();
        let mut outcome = self.attempt(&mut act);
        if let Some(error) = outcome.as_ref().err().filter(|error| error.is_index_mismatch()) {
            self.log.warn(format!("{error}; rebuilding its indexes"));
            outcome = sqlite::reindex(&self.path, BUSY_TIMEOUT).and_then(|()| self.attempt(&mut act));
        }
        if let Some(error) = outcome.as_ref().err().filter(|error| error.is_corruption())
            && sqlite::set_aside(&self.path, error, &self.log)
        {
            self.start_generation();
            outcome = self.attempt(&mut act);
        }
        if outcome.is_err() || self.failure.take().is_some() {
            self.log.outcome(&self.path.to_string_lossy(), outcome.as_ref());
        }
        outcome.map_err(|error| {
            let pause = if began.elapsed() > STALL { RETRY_AFTER_STALL } else { RETRY_AFTER };
            self.failure = Some(Failure { error, retry_at: Instant::now() + pause });
            Unavailable
        })
    }

    /// How many files have been set aside, removed, emptied or replaced.
    pub fn generation(&self) -> u32 {
        self.generation
    }

    /// Whether another process's lock was in the way of the last use.
    pub fn is_busy(&self) -> bool {
        self.failure.as_ref().is_some_and(|failure| failure.error.is_busy())
    }

    pub fn if_open(&self) -> Option<&T> {
        self.handle.as_ref()
    }

    fn start_generation(&mut self) {
        self.handle = None;
        self.inode = None;
        self.generation += 1;
    }

    fn attempt<R>(
        &mut self,
        act: &mut impl FnMut(&T, u32) -> Result<R, DatabaseError>,
    ) -> Result<R, DatabaseError> {
        // Writes to a file that has been moved or emptied would succeed, and be read by nobody.
        let inode =
            |path: &PathBuf| path.metadata().ok().filter(|file| file.len() > 0).map(|file| file.ino());
        if self.inode.is_some() && self.inode != inode(&self.path) {
            self.log.note(format!("{} has been removed, emptied or replaced", self.path.display()));
            self.start_generation();
        }
        let handle = self.handle.take().map_or_else(|| (self.open)(BUSY_TIMEOUT), Ok)?;
        self.inode = self.inode.or_else(|| inode(&self.path));
        let outcome = act(&handle, self.generation)?;
        self.handle = Some(handle);
        Ok(outcome)
    }
}
