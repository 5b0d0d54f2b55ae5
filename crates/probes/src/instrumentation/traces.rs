//! Reading a trace file into events on the wall clock.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use gpuacct_format::trace::{self, EXTENSION};
use gpuacct_format::{Error, Process};
use model::instrumentation::{EventDetails, TracedEvent};

use super::UserDir;

/// Ten times the ranks of the largest jobs, and few enough to list in memory.
const MAX_FILES: usize = 1 << 20;

pub struct TraceFile {
    pub path: PathBuf,
    dir: Rc<UserDir>,
    name: String,
}

/// Lists a directory's trace files, in order of name.
pub fn files_in(path: &Path) -> std::io::Result<Vec<TraceFile>> {
    let dir = Rc::new(UserDir::open(path, None)?);
    let mut names = dir.names(EXTENSION, MAX_FILES)?;
    names.sort();
    Ok(names.into_iter().map(|name| TraceFile { path: path.join(&name), dir: dir.clone(), name }).collect())
}

/// Converts a process's monotonic time to nanoseconds since the epoch.
pub fn wall_ns(process: &Process, monotonic_ns: u64) -> i64 {
    let wall_ns = i128::from(process.start_wall_ns) + i128::from(monotonic_ns) - i128::from(process.start_ns);
    wall_ns.clamp(0, i64::MAX.into()) as i64
}

impl TraceFile {
    /// Visits every event that can be read. Returns the writing process, and the error that ended the
    /// reading early, if any.
    pub fn read(&self, mut visit: impl FnMut(TracedEvent)) -> Result<(Process, Option<Error>), Error> {
        let file = self.dir.file(&self.name)?;
        let (process, events) = trace::read(&file)?;
        // Most events have the same details as an earlier one, so they share one copy.
        let mut seen: HashMap<EventDetails, Rc<EventDetails>> = HashMap::new();
        for event in events {
            let event = match event {
                Ok(event) => event,
                Err(damage) => return Ok((process, Some(damage))),
            };
            let details = EventDetails {
                kind: event.timer.map_or(event.kind.name(), |timer| timer.name()),
                is_timer: event.timer.is_some(),
                field: event.field,
                component: event.component,
                grid: event.grid,
                put_index: event.put_index,
                date: event.date,
                action: event.action,
            };
            visit(TracedEvent {
                details: seen.entry(details).or_insert_with_key(|details| Rc::new(details.clone())).clone(),
                thread: event.tid,
                start_ns: wall_ns(&process, event.start_ns),
                end_ns: event.end_ns.map(|end_ns| wall_ns(&process, end_ns)),
            });
        }
        Ok((process, None))
    }
}
