//! Collecting the records of a step's nodes under `gpuacct run`, so that one node prints one report.
//!
//! Each node's recorder puts a file in a directory below the user's home when it starts, and its
//! record into that file when it ends. The last to end takes all the records. So no node waits for
//! another's command, and one that is killed delays no other.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use model::Record;
use sys::dirs::entries;

/// A step's tasks start together. A node that has not appeared by then cannot see the directory.
const ARRIVAL_TIMEOUT: Duration = Duration::from_secs(5);
const POLL_EVERY: Duration = Duration::from_millis(100);
/// The directory of a step that was killed is removed after this, which few jobs outlast.
const ABANDONED_AFTER: Duration = Duration::from_hours(30 * 24);
const RUNNING: &str = "running";
const FINISHED: &str = "json";

pub struct Rendezvous {
    dir: PathBuf,
    own_file: PathBuf,
    nodes: usize,
    joined_at: Instant,
}

impl Rendezvous {
    /// Announces this node. `step` is a name that all of the step's `nodes` agree on, and `node` is this one's.
    pub fn join(parent: &Path, step: &str, node: &str, nodes: usize) -> io::Result<Self> {
        remove_abandoned(parent);
        let dir = parent.join(step.replace('/', "_"));
        DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
        let own_file = dir.join(format!("{}.{RUNNING}", node.replace('/', "_")));
        fs::write(&own_file, "")?;
        Ok(Self { dir, own_file, nodes, joined_at: Instant::now() })
    }

    /// Returns the records that this node must report: those of all nodes if it is the last, none
    /// if another will be, and only its own if the nodes have not found each other.
    pub fn finish(self, record: Record) -> Vec<Record> {
        while self.files().len() < self.nodes && self.joined_at.elapsed() < ARRIVAL_TIMEOUT {
            std::thread::sleep(POLL_EVERY);
        }
        if self.files().len() < self.nodes || self.submit(&record).is_err() {
            return vec![record];
        }
        self.take_all().unwrap_or_default()
    }

    fn files(&self) -> Vec<PathBuf> {
        entries(&self.dir).collect()
    }

    fn submit(&self, record: &Record) -> io::Result<()> {
        fs::write(&self.own_file, serde_json::to_vec(record)?)?;
        fs::rename(&self.own_file, self.own_file.with_extension(FINISHED))
    }

    /// Takes all records if all nodes have finished. If two nodes try at once, only one can rename the
    /// directory.
    fn take_all(&self) -> Option<Vec<Record>> {
        if self.files().iter().any(|file| file.extension().is_some_and(|end| end == RUNNING)) {
            return None;
        }
        let taken = self.dir.with_added_extension("taken");
        fs::rename(&self.dir, &taken).ok()?;
        let read = |file: PathBuf| serde_json::from_slice(&fs::read(file).ok()?).ok();
        let records = entries(&taken).filter_map(read).collect();
        let _ = fs::remove_dir_all(taken);
        Some(records)
    }
}

/// A node that submits no record removes its file, so that the others report for themselves.
impl Drop for Rendezvous {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.own_file).and_then(|()| fs::remove_dir(&self.dir));
    }
}

fn remove_abandoned(parent: &Path) {
    let age = |dir: &PathBuf| dir.metadata().ok()?.modified().ok()?.elapsed().ok();
    for dir in entries(parent).filter(|dir| age(dir) > Some(ABANDONED_AFTER)) {
        let _ = fs::remove_dir_all(dir);
    }
}
