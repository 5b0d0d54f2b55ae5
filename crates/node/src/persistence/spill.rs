//! Runs that the store will not take, kept in the runtime directory so that they outlive the sampler.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use model::{Record, Run, Summary};
use serde::{Deserialize, Serialize};
use storage::StorageError;
use storage::codec::{pack, unpack_versioned};
use sys::log::Log;
use sys::{dirs, files};

use super::reopening_db::Unavailable;
use crate::runs::plan::Plan;

const VERSION: u32 = 1;
const SUFFIX: &str = ".json.zst";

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
        self.dir.join(run_id.replace('/', ",") + SUFFIX)
    }

    /// Reads the files that an earlier sampler left. One that cannot be read is logged, and stays.
    pub fn load(&mut self) -> impl Iterator<Item = SpilledRun<'static>> {
        dirs::files_named(&self.dir, |name| name.ends_with(SUFFIX)).into_iter().filter_map(|path| {
            let spilled = self.read_file(&path)?;
            self.held.insert(spilled.run.id.clone());
            Some(spilled)
        })
    }

    pub fn read(&self, run_id: &str) -> Option<SpilledRun<'static>> {
        self.holds(run_id).then(|| self.read_file(&self.path(run_id)))?
    }

    fn read_file(&self, path: &Path) -> Option<SpilledRun<'static>> {
        let packed = fs::read(path).map_err(StorageError::from);
        let spilled = packed.and_then(|packed| unpack_versioned(&packed, VERSION));
        spilled.inspect_err(|error| self.log.warn(format!("{}: {error}", path.display()))).ok()
    }

    pub fn holds(&self, run_id: &str) -> bool {
        self.held.contains(run_id)
    }

    pub fn put(&mut self, run: &Run, plan: &Plan, progress: Progress) -> Result<(), Unavailable> {
        let spilled =
            SpilledRun { version: VERSION, run: Cow::Borrowed(run), plan: Cow::Borrowed(plan), progress };
        let written =
            pack(&spilled).and_then(|packed| Ok(files::replace(&self.path(&run.id), &packed, 0o600)?));
        let written = written.map_err(|error| format!("cannot write to {}: {error}", self.dir.display()));
        self.log.outcome("spilling runs", written).ok_or(Unavailable)?;
        self.held.insert(run.id.clone());
        Ok(())
    }

    /// Removes a run's file, once the store has taken the run.
    pub fn release(&mut self, run_id: &str) {
        if self.held.remove(run_id) {
            let _ = fs::remove_file(self.path(run_id));
        }
    }
}
