//! Runs that the store will not take, kept in the runtime directory so that they outlive the sampler.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;

use model::{Record, Run, Summary};
use serde::{Deserialize, Serialize};
use storage::sqlite::{StorageError, decompress, from_versioned, pack};
use sys::files;
use sys::log::Log;

use crate::runs::live::Plan;

const VERSION: u32 = 1;
const ENDING: &str = ".json.zst";

/// All of a run but its raw readings.
#[derive(Serialize, Deserialize)]
pub struct SpilledRun<'a> {
    version: u32,
    pub run: Cow<'a, Run>,
    pub plan: Cow<'a, Plan>,
    pub progress: Progress<'a>,
}

#[derive(Serialize, Deserialize)]
pub enum Progress<'a> {
    Open(Box<Cow<'a, Summary>>),
    Finished { end_ms: i64, record: Box<Cow<'a, Record>> },
}

pub struct Spill {
    dir: PathBuf,
    log: Log,
    /// The IDs of the runs that have a file.
    held: HashSet<String>,
}

impl Spill {
    pub fn new(dir: PathBuf, log: &Log) -> Self {
        Self { dir, log: log.clone(), held: HashSet::new() }
    }

    fn path(&self, run_id: &str) -> PathBuf {
        self.dir.join(run_id.replace('/', ",") + ENDING)
    }

    /// What an earlier sampler left. A file that cannot be read is named, and stays.
    pub fn load(&mut self) -> Vec<SpilledRun<'static>> {
        let paths = fs::read_dir(&self.dir).into_iter().flatten().flatten().map(|entry| entry.path());
        let read = |path: PathBuf| {
            let json = fs::read(&path).map_err(StorageError::from).and_then(|packed| decompress(&packed));
            let spilled = json.and_then(|json| from_versioned::<SpilledRun>(&json, VERSION));
            spilled.inspect_err(|fault| self.log.warn(format!("{}: {fault}", path.display()))).ok()
        };
        let runs: Vec<_> =
            paths.filter(|path| path.to_string_lossy().ends_with(ENDING)).filter_map(read).collect();
        self.held.extend(runs.iter().map(|spilled| spilled.run.id.clone()));
        runs
    }

    pub fn holds(&self, run_id: &str) -> bool {
        self.held.contains(run_id)
    }

    /// Returns whether the run is safe.
    pub fn put(&mut self, run: &Run, plan: &Plan, progress: Progress) -> bool {
        let spilled =
            SpilledRun { version: VERSION, run: Cow::Borrowed(run), plan: Cow::Borrowed(plan), progress };
        let written =
            pack(&spilled).and_then(|packed| Ok(files::replace(&self.path(&run.id), &packed, 0o600)?));
        match &written {
            Ok(()) => drop(self.held.insert(run.id.clone())),
            Err(fault) => self.log.warn(format!("cannot write to {}: {fault}", self.dir.display())),
        }
        written.is_ok()
    }

    /// For a run that the store has taken.
    pub fn release(&mut self, run_id: &str) {
        if self.held.remove(run_id) {
            let _ = fs::remove_file(self.path(run_id));
        }
    }
}
