//! The sampler's side of the hooks' notices: each has its effect once, in the order of the stamps.

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use storage::sqlite::StorageError;
use sys::log::Log;

use super::hook_event::HookEvent;
use super::runtime_dir::RuntimeDir;

/// A hook may be killed between posting and ringing.
const LIST_EVERY: Duration = Duration::from_secs(4);

pub struct Inbox {
    runtime: RuntimeDir,
    log: Log,
    /// Read, but without effect so far. One that came through the doorbell has no file.
    waiting: Vec<(HookEvent, Option<PathBuf>)>,
    /// These have had their effect in memory. Their files stay until it would outlive the sampler.
    taken: Vec<PathBuf>,
    /// The files of both kinds, and those that are left to a newer release.
    known: HashSet<PathBuf>,
    listed_at: Option<Instant>,
}

impl Inbox {
    pub fn new(runtime: &RuntimeDir, log: &Log) -> Self {
        let (runtime, log) = (runtime.clone(), log.clone());
        Self { runtime, log, waiting: Vec::new(), taken: Vec::new(), known: HashSet::new(), listed_at: None }
    }

    /// For a notice that its hook could not post.
    pub fn hand_in(&mut self, json: &[u8]) {
        match HookEvent::read(json) {
            Ok(notice) => self.waiting.push((notice, None)),
            Err(fault) => self.log.warn(format!("cannot read a hook's notice: {fault}")),
        }
    }

    /// `take` returns false for a notice that has to wait.
    pub fn offer(&mut self, is_rung: bool, mut take: impl FnMut(&HookEvent) -> bool) {
        if is_rung || self.listed_at.is_none_or(|at| at.elapsed() > LIST_EVERY) {
            self.listed_at = Some(Instant::now());
            for path in self.runtime.notices() {
                if !self.known.contains(&path) {
                    self.read(path);
                }
            }
        }
        self.waiting.sort_by_key(|(notice, _)| notice.stamp.boot_ms);
        let taken = self.waiting.extract_if(.., |(notice, _)| take(notice));
        self.taken.extend(taken.filter_map(|(_, path)| path));
    }

    fn read(&mut self, mut path: PathBuf) {
        match fs::read(&path).map_err(StorageError::from).and_then(|json| HookEvent::read(&json)) {
            Ok(notice) => {
                self.known.insert(path.clone());
                self.waiting.push((notice, Some(path)));
            }
            Err(fault) => {
                match fault {
                    StorageError::Newer { .. } => drop(self.known.insert(path.clone())),
                    StorageError::Damaged(_)
                        if fs::rename(&path, path.with_extension("unreadable")).is_ok() =>
                    {
                        path.set_extension("unreadable");
                    }
                    _ => {}
                }
                self.log.warn(format!("cannot read the hook's notice {}: {fault}", path.display()));
            }
        }
    }

    /// Returns whether there were any.
    pub fn remove_taken(&mut self) -> bool {
        let has_any = !self.taken.is_empty();
        for path in self.taken.extract_if(.., |path| fs::remove_file(&*path).is_ok() || !path.exists()) {
            self.known.remove(&path);
        }
        has_any
    }

    pub fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }
}
