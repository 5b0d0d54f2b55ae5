//! A directory that the sampler keeps up to date for others.
//!
//! It may be on a file system that hangs, so a worker of its own writes to it. A write that fails or
//! hangs is tried again, with a growing pause.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

use sys::files;
use sys::log::Log;
use sys::worker::Worker;

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LAST_RETRY: Duration = Duration::from_mins(1);

type Write = Box<dyn FnOnce() -> io::Result<()> + Send>;

pub struct OutputDir {
    path: PathBuf,
    log: Log,
    timeout: Duration,
    worker: Worker<Write, io::Result<()>>,
    /// When to write next. `None` while the directory is up to date.
    due_at: Option<Instant>,
    retry_pause: Duration,
}

impl OutputDir {
    pub fn new(path: &Path, timeout: Duration, log: &Log) -> Self {
        let worker = Worker::spawn("files", |worker| worker.serve(|write: Write| write()));
        Self {
            path: path.to_owned(),
            log: log.clone(),
            timeout,
            worker,
            due_at: None,
            retry_pause: FIRST_RETRY,
        }
    }

    pub fn mark_outdated(&mut self) {
        self.due_at = Some(Instant::now());
    }

    pub fn is_outdated(&self) -> bool {
        self.due_at.is_some()
    }

    /// If a write is due, has `prepare` make it, and waits for it. Returns whether one has succeeded.
    pub fn flush<W>(&mut self, prepare: impl FnOnce() -> W) -> bool
    where
        W: FnOnce(&Path) -> io::Result<()> + Send + 'static,
    {
        // A write that has hung is repeated once it returns, because what it wrote may be old by now.
        let has_returned = self.worker.late_answer().is_some();
        if self.due_at.is_none_or(|at| Instant::now() < at && !has_returned) {
            return false;
        }
        if !self.worker.is_overdue() {
            let write = prepare();
            let path = self.path.clone();
            self.worker.ask(Box::new(move || write(&path)));
        }
        let dir = self.path.display();
        let answer = self.worker.answer(Instant::now() + self.timeout);
        let result = answer.unwrap_or_else(|| Err(io::Error::other(format!("{dir} does not answer"))));
        let is_written = self.log.outcome(&format!("writing to {dir}"), result).is_some();
        self.due_at = (!is_written).then(|| Instant::now() + self.retry_pause);
        self.retry_pause = if is_written { FIRST_RETRY } else { (2 * self.retry_pause).min(LAST_RETRY) };
        is_written
    }
}

/// Replaces a file that anyone may read, or with `None` removes it.
pub fn put(path: &Path, contents: Option<&str>) -> io::Result<()> {
    let (verb, result) = match contents {
        Some(text) => ("write", files::replace(path, text.as_bytes(), 0o644)),
        None => ("remove", fs::remove_file(path)),
    };
    match result {
        Err(error) if contents.is_some() || error.kind() != io::ErrorKind::NotFound => {
            Err(io::Error::other(format!("cannot {verb} {}: {error}", path.display())))
        }
        _ => Ok(()),
    }
}
