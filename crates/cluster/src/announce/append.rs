//! Appending to a file that a user names, with that user's rights alone.
//!
//! It takes a process of its own: dropping root is for good, and a home directory can hang.

use std::fs::{Metadata, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use config::Config;
use nix::unistd::{Uid, User};
use sys::privileges;

use super::error::{AnnounceError, Result, cannot};
use super::program;

const TIMEOUT: Duration = Duration::from_secs(20);

/// Starts the process, which is [`work`].
pub(super) fn as_user(config: &Config, uid: u32, candidates: &[PathBuf], text: &str) -> io::Result<()> {
    let mut command = Command::new("/proc/self/exe");
    command.env_clear().envs(config.path.iter().map(|path| ("GPUACCT_CONFIG", path))).current_dir("/");
    command.args(["collect", "--append-as", &uid.to_string(), "--"]).args(candidates);
    program::feed(&mut command, text, TIMEOUT)
}

/// Becomes the user, and appends standard input to the first candidate that exists.
pub fn work(uid: u32, candidates: &[PathBuf]) -> Result<()> {
    let text = io::read_to_string(io::stdin())?;
    act_for(Uid::from_raw(uid))?;
    let existing = candidates.iter().find(|path| path.symlink_metadata().is_ok());
    let path = existing.or(candidates.first()).ok_or(io::Error::other("no file is named"))?;
    let regular =
        |facts: Metadata| facts.is_file().then_some(()).ok_or(io::Error::other("it is not a regular file"));
    let append = || {
        // Before, because merely opening a device can act on it; after, because of a swap.
        regular(path.symlink_metadata()?)?;
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK | libc::O_NOCTTY;
        let mut file = OpenOptions::new().append(true).custom_flags(flags).open(path)?;
        regular(file.metadata()?)?;
        file.write_all(text.as_bytes())?;
        // NFS tells of a full quota only now.
        file.sync_data()
    };
    append().map_err(cannot("append to", path))
}

fn act_for(uid: Uid) -> Result<()> {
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
