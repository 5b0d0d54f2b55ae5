//! `RUNTIME_DIR/ranks`: a directory for each run, in which its programs record.
//!
//! Programs know only their job's ID, so a link by that name leads to its newest run's
//! directory. The parent and the links are root's, so no user can redirect them.

use std::collections::HashMap;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, chown, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread::JoinHandle;

pub struct RankDirs {
    root: PathBuf,
    /// For each directory that is being removed, the thread that waits for its `rm`.
    removers: HashMap<PathBuf, JoinHandle<()>>,
}

fn make(dir: &Path, mode: u32) -> io::Result<()> {
    DirBuilder::new().mode(mode).create(dir).or_else(|error| if dir.is_dir() { Ok(()) } else { Err(error) })
}

impl RankDirs {
    pub fn new(runtime_dir: &Path) -> Self {
        Self { root: runtime_dir.join("ranks"), removers: HashMap::new() }
    }

    pub fn path(&self, job_id: &str, start_boot_ms: i64) -> PathBuf {
        self.root.join(format!("{job_id}@{start_boot_ms}"))
    }

    /// Makes a run's directory, or finds the one that an earlier sampler made.
    pub fn provide(&self, dir: &Path, job_id: &str, owner: u32) -> io::Result<()> {
        make(&self.root, 0o755)?;
        make(dir, 0o700)?;
        chown(dir, Some(owner), None)?;
        // Relative, so that it works in a container that mounts the parent elsewhere.
        let target = Path::new(dir.file_name().unwrap_or_default());
        let link = self.root.join(job_id);
        if fs::read_link(&link).is_ok_and(|old| old == target) {
            return Ok(());
        }
        let _ = fs::remove_file(&link);
        symlink(target, link)
    }

    /// Removes all directories and links except those of the `kept` directories.
    pub fn keep_only(&mut self, kept: &[PathBuf]) {
        self.removers.retain(|_, remover| !remover.is_finished());
        for path in sys::dirs::entries(&self.root) {
            let is_skipped = kept.contains(&path) || self.removers.contains_key(&path);
            match fs::read_link(&path) {
                Ok(target) if !kept.contains(&self.root.join(&target)) => drop(fs::remove_file(path)),
                Err(_) if !is_skipped && fs::remove_dir(&path).is_err() => {
                    self.removers.extend(start_removing(&path).map(|remover| (path, remover)));
                }
                _ => {}
            }
        }
    }
}

/// Removes a directory in the background with `rm`. A user can nest directories deeply enough to overflow
/// the stack of `remove_dir_all`, or leave a million files.
fn start_removing(dir: &Path) -> io::Result<JoinHandle<()>> {
    let mut rm = Command::new("/bin/rm");
    let mut rm = rm
        .args(["-rf", "--one-file-system", "--"])
        .arg(dir)
        .stdin(Stdio::null())
        .stderr(Stdio::null())
        .spawn()?;
    std::thread::Builder::new().name("rm".into()).spawn(move || drop(rm.wait()))
}
