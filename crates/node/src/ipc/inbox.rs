//! The sampler's side of the hook events' files. Each event is applied once, in the order of the stamps.

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use storage::StorageError;
use sys::log::Log;

use super::hook_event::HookEvent;
use super::runtime_dir::RuntimeDir;

/// The inbox is also listed unasked, because a hook may be killed between posting and calling.
const LIST_EVERY: Duration = Duration::from_secs(4);

pub struct Inbox {
    runtime: RuntimeDir,
    log: Log,
    /// Read, but not yet applied. One that came through the socket has no file.
    waiting: Vec<(HookEvent, Option<PathBuf>)>,
    /// The files of applied events. They stay until the effect is stored, in case the sampler is killed.
    applied: Vec<PathBuf>,
    /// The files of both kinds, and those that are left to a newer release.
    known: HashSet<PathBuf>,
    listed_at: Option<Instant>,
}

impl Inbox {
    pub fn new(runtime: &RuntimeDir, log: &Log) -> Self {
        let (runtime, log) = (runtime.clone(), log.clone());
        Self {
            runtime,
            log,
            waiting: Vec::new(),
            applied: Vec::new(),
            known: HashSet::new(),
            listed_at: None,
        }
    }

    /// Adds an event that its hook could not post.
    pub fn add(&mut self, json: &[u8]) {
        match HookEvent::read(json) {
            Ok(event) => self.waiting.push((event, None)),
            Err(error) => self.log.warn(format!("cannot read a hook event: {error}")),
        }
    }

    /// Reads the files that are new, if it is time to list them or `must_list` says so.
    pub fn read_files(&mut self, must_list: bool) {
        if must_list || self.listed_at.is_none_or(|at| at.elapsed() > LIST_EVERY) {
            self.listed_at = Some(Instant::now());
            for path in self.runtime.event_files() {
                if !self.known.contains(&path) {
                    self.read(path);
                }
            }
        }
    }

    /// The node's name in each event that is not yet applied.
    pub fn waiting_nodes(&self) -> Vec<String> {
        self.waiting.iter().map(|(event, _)| event.allocation.node.clone()).collect()
    }

    /// Passes each new event to `apply`, which returns false for one that has to wait.
    pub fn drain(&mut self, mut apply: impl FnMut(&HookEvent) -> bool) {
        self.waiting.sort_by_key(|(event, _)| event.stamp.boot_ms);
        let applied = self.waiting.extract_if(.., |(event, _)| apply(event));
        self.applied.extend(applied.filter_map(|(_, path)| path));
    }

    fn read(&mut self, mut path: PathBuf) {
        match fs::read(&path).map_err(StorageError::from).and_then(|json| HookEvent::read(&json)) {
            Ok(event) => {
                self.known.insert(path.clone());
                self.waiting.push((event, Some(path)));
            }
            Err(error) => {
                match error {
                    StorageError::Newer { .. } => drop(self.known.insert(path.clone())),
                    StorageError::Damaged(_)
                        if fs::rename(&path, path.with_extension("unreadable")).is_ok() =>
                    {
                        path.set_extension("unreadable");
                    }
                    _ => {}
                }
                self.log.warn(format!("cannot read the hook event {}: {error}", path.display()));
            }
        }
    }

    /// Removes the files of the applied events. Returns whether there were any.
    pub fn remove_applied(&mut self) -> bool {
        let has_any = !self.applied.is_empty();
        for path in self.applied.extract_if(.., |path| fs::remove_file(&*path).is_ok() || !path.exists()) {
            self.known.remove(&path);
        }
        has_any
    }

    pub fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }
}
