//! The runtime directory, where hooks, commands and the sampler meet.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::unistd::Pid;
use sys::{clock, dirs, files};

use super::hook_event::HookEvent;

#[derive(Clone)]
pub struct RuntimeDir(PathBuf);

impl RuntimeDir {
    pub fn new(path: &Path) -> Self {
        Self(path.to_owned())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    fn inbox(&self) -> PathBuf {
        self.0.join("inbox")
    }

    pub fn pid_file(&self) -> PathBuf {
        self.0.join("sampler.pid")
    }

    pub fn sampler_pid(&self) -> Option<Pid> {
        fs::read_to_string(self.pid_file()).ok()?.trim().parse().ok().map(Pid::from_raw)
    }

    /// The directory of the runs that the store has not taken.
    pub fn spill(&self) -> PathBuf {
        self.0.join("unsaved")
    }

    /// Holds the settings with which a sampler last started.
    pub fn config_file(&self) -> PathBuf {
        self.0.join("config.json")
    }

    pub fn create(&self) -> io::Result<()> {
        files::create_dirs(&self.0)?;
        DirBuilder::new().recursive(true).mode(0o700).create(self.inbox())
    }

    /// Holds a lock until the file is closed. `None` if another process has it.
    pub fn try_lock(&self, name: &str) -> io::Result<Option<File>> {
        let file = OpenOptions::new().create(true).append(true).mode(0o600).open(self.0.join(name))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// Puts a hook event in the inbox.
    pub fn post(&self, event: &HookEvent) -> io::Result<()> {
        self.create()?;
        let name = format!("{:015}-{}.json", event.stamp.boot_ms, std::process::id());
        files::replace(&self.inbox().join(name), &serde_json::to_vec(event)?, 0o600)
    }

    /// The files of the posted events, oldest stamp first.
    pub fn event_files(&self) -> Vec<PathBuf> {
        dirs::files_named(&self.inbox(), |name| name.ends_with(".json"))
    }

    fn release_file(&self) -> PathBuf {
        self.0.join("driver-released")
    }

    /// Tells every sampler to keep off the driver for a while, or with `None` to go back to it.
    pub fn release_driver(&self, period: Option<Duration>) -> io::Result<()> {
        match period {
            Some(period) => {
                let until_ms = clock::boot_ms().saturating_add(clock::millis(period));
                files::replace(&self.release_file(), until_ms.to_string().as_bytes(), 0o644)
            }
            None if self.release_file().exists() => fs::remove_file(self.release_file()),
            None => Ok(()),
        }
    }

    pub fn is_driver_released(&self) -> bool {
        let until_ms = fs::read_to_string(self.release_file()).ok().and_then(|text| text.parse::<i64>().ok());
        until_ms.is_some_and(|until_ms| clock::boot_ms() < until_ms)
    }
}
