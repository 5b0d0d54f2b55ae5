//! Appending to a file that a user names, with that user's rights alone.
//!
//! A child process does it, because giving up root's rights is final and a home directory can hang.

use std::fs::{Metadata, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use config::Config;
use nix::unistd::{Uid, User};
use sys::{privileges, subprocess};

use super::error::{AnnounceError, Result, cannot};

const TIMEOUT: Duration = Duration::from_secs(20);

/// Appends `text` in a child process, which runs [`work`].
pub(super) fn as_user(config: &Config, uid: u32, candidates: &[PathBuf], text: &str) -> Result<()> {
    let mut command = Command::new("/proc/self/exe");
    command.env_clear().envs(config.path.iter().map(|path| ("GPUACCT_CONFIG", path))).current_dir("/");
    command.args(["collect", "--append-as", &uid.to_string(), "--"]).args(candidates);
    subprocess::run(&mut command, text.as_bytes(), TIMEOUT)?;
    Ok(())
}

/// Becomes the user, and appends standard input to the first candidate that exists.
pub fn work(uid: u32, candidates: &[PathBuf]) -> Result<()> {
    let text = io::read_to_string(io::stdin())?;
    become_owner(Uid::from_raw(uid))?;
    let existing = candidates.iter().find(|path| path.symlink_metadata().is_ok());
    let path = existing.or(candidates.first()).ok_or(io::Error::other("no file is named"))?;
    let regular =
        |facts: Metadata| facts.is_file().then_some(()).ok_or(io::Error::other("it is not a regular file"));
    let append = || {
        // Check before opening, because merely opening a device can act on it. Check again
        // afterwards, because the user may have swapped the file meanwhile.
        regular(path.symlink_metadata()?)?;
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK | libc::O_NOCTTY;
        let mut file = OpenOptions::new().append(true).custom_flags(flags).open(path)?;
        regular(file.metadata()?)?;
        file.write_all(text.as_bytes())?;
        // NFS reports a full quota only on a sync.
        file.sync_data()
    };
    append().map_err(cannot("append to", path))
}

fn become_owner(uid: Uid) -> Result<()> {
    if uid.is_root() {
        Err(AnnounceError::RootsJob)
    } else if uid == Uid::effective() {
        Ok(())
    } else if !Uid::effective().is_root() {
        Err(AnnounceError::NotRoot(uid))
    } else if User::from_uid(uid).map_err(io::Error::from)?.is_none() {
        Err(AnnounceError::UnknownUser(uid))
    } else {
        Ok(privileges::become_user(uid)?)
    }
}
