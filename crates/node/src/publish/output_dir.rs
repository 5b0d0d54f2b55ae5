//! A directory that the sampler keeps up to date for others.
//!
//! It may be on a file system that hangs, so a worker of its own writes to it. A write that fails is
//! tried again, with a growing pause. One that is slow is waited for once, and counts when it returns.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

use sys::files;
use sys::log::Log;
use sys::worker::{Worker, next_retry_pause};

type Write = Box<dyn FnOnce() -> io::Result<()> + Send>;

pub struct OutputDir {
    path: PathBuf,
    log: Log,
    timeout: Duration,
    worker: Worker<Write, io::Result<()>>,
    /// When to write next. `None` while nothing has changed since the last write began.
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
            retry_pause: Duration::ZERO,
        }
    }

    pub fn mark_outdated(&mut self) {
        self.due_at = Some(Instant::now());
    }

    pub fn is_outdated(&self) -> bool {
        self.due_at.is_some() || self.worker.is_overdue()
    }

    /// If a write is due and none is under way, has `prepare` make it, and waits for it.
    pub fn flush<W>(&mut self, prepare: impl FnOnce() -> W)
    where
        W: FnOnce(&Path) -> io::Result<()> + Send + 'static,
    {
        if self.worker.is_overdue() {
            self.await_write();
        }
        if !self.worker.is_overdue() && self.due_at.take_if(|at| *at <= Instant::now()).is_some() {
            let write = prepare();
            let path = self.path.clone();
            self.worker.ask(Box::new(move || write(&path)));
            self.await_write();
        }
    }

    /// Logs how the write has gone, and plans a retry if it has failed.
    fn await_write(&mut self) {
        let dir = self.path.display();
        let answer = self.worker.answer(Instant::now() + self.timeout);
        let result = answer.unwrap_or_else(|| Err(io::Error::other(format!("{dir} does not answer"))));
        if self.log.outcome(&format!("writing to {dir}"), result).is_some() {
            self.retry_pause = Duration::ZERO;
        } else if !self.worker.is_overdue() {
            self.retry_pause = next_retry_pause(self.retry_pause);
            self.due_at.get_or_insert(Instant::now() + self.retry_pause);
        }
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

#[cfg(test)]
mod tests {
    use std::sync::mpsc::channel;

    use super::*;

    /// How many writes follow one that succeeds only after its timeout.
    fn writes_after_a_slow_one(has_changed_meanwhile: bool) -> usize {
        let mut dir = OutputDir::new(Path::new("dir"), Duration::ZERO, &Log::default());
        let (finish, gate) = channel();
        dir.mark_outdated();
        dir.flush(|| move |_: &Path| gate.recv().map_err(io::Error::other));
        assert!(dir.is_outdated());
        if has_changed_meanwhile {
            dir.mark_outdated();
        }
        finish.send(()).unwrap();
        let mut writes = 0;
        while dir.is_outdated() && writes < 2 {
            dir.flush(|| {
                writes += 1;
                |_: &Path| Ok(())
            });
        }
        writes
    }

    #[test]
    fn a_slow_write_is_repeated_only_if_something_has_changed_meanwhile() {
        assert_eq!([false, true].map(writes_after_a_slow_one), [0, 1]);
    }
}
