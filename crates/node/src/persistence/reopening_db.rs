//! A database that is opened when needed, and again after it has failed.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use storage::sqlite::{self, DatabaseError};
use sys::log::Log;

pub const RETRY_AFTER: Duration = Duration::from_secs(1);
/// Against some locks that a mere reader can hold, SQLite tries for ten seconds whatever its timeout.
const STALL: Duration = Duration::from_secs(8);
const RETRY_AFTER_STALL: Duration = Duration::from_mins(10);

pub struct ReopeningDb<T> {
    open: Box<dyn Fn() -> Result<T, DatabaseError>>,
    handle: Option<T>,
    path: PathBuf,
    /// Of the file that was last open.
    inode: Option<u64>,
    /// With the time to try again.
    failure: Option<(Instant, DatabaseError)>,
    /// How many files have been set aside, moved away or replaced.
    generation: u32,
    /// Whether a file has been lost in one of those ways, until somebody has made up for it.
    pub was_lost: bool,
}

impl<T> ReopeningDb<T> {
    pub fn new(path: PathBuf, open: impl Fn() -> Result<T, DatabaseError> + 'static) -> Self {
        Self {
            open: Box::new(open),
            handle: None,
            path,
            inode: None,
            failure: None,
            generation: 0,
            was_lost: false,
        }
    }

    /// `act` also gets the generation. After a corrupt file it is run again, on a new one.
    pub fn with<R>(
        &mut self,
        log: &Log,
        mut act: impl FnMut(&T, u32) -> Result<R, DatabaseError>,
    ) -> Option<R> {
        if let Some((_, problem)) = self.failure.as_ref().filter(|(at, _)| Instant::now() < *at) {
            log.warn(problem);
            return None;
        }
        let began = Instant::now();
        let mut outcome = self.attempt(&mut act);
        if let Some(error) = outcome.as_ref().err().filter(|error| error.is_corruption()) {
            match sqlite::set_aside(&error.path) {
                Ok(aside) => log.warn(format!("{error}; it is now {}", aside.display())),
                Err(cause) => log.warn(format!("{error}; cannot set it aside: {cause}")),
            }
            self.was_lost = true;
            outcome = self.attempt(&mut act);
        }
        self.failure = None;
        let pause = if began.elapsed() > STALL { RETRY_AFTER_STALL } else { RETRY_AFTER };
        outcome
            .inspect_err(|error| log.warn(error))
            .map_err(|error| self.failure = Some((Instant::now() + pause, error)))
            .ok()
    }

    /// Whether another process's lock was in the way of the last use.
    pub fn is_busy(&self) -> bool {
        self.failure.as_ref().is_some_and(|(_, error)| error.is_busy())
    }

    pub fn if_open(&self) -> Option<&T> {
        self.handle.as_ref()
    }

    fn attempt<R>(
        &mut self,
        act: &mut impl FnMut(&T, u32) -> Result<R, DatabaseError>,
    ) -> Result<R, DatabaseError> {
        // Writes to a file that has been moved or replaced would succeed, and be read by nobody.
        let inode = |path: &PathBuf| path.metadata().ok().map(|file| file.ino());
        if self.inode.take_if(|known| inode(&self.path) != Some(*known)).is_some() {
            (self.handle, self.generation, self.was_lost) = (None, self.generation + 1, true);
        }
        let handle = self.handle.take().map_or_else(|| (self.open)(), Ok)?;
        self.inode = inode(&self.path);
        let outcome = act(&handle, self.generation)?;
        self.handle = Some(handle);
        Ok(outcome)
    }
}
