//! Listing directories, and checking who could have changed them.

use std::borrow::Cow;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Lists a directory. One that cannot be read counts as empty.
pub fn entries(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Lists, in order, the entries of a directory whose names meet a condition.
pub fn files_named(dir: &Path, is_wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let mut paths: Vec<_> = entries(dir).filter(|path| is_wanted(&name_of(path))).collect();
    paths.sort();
    paths
}

/// Lists the directories in a directory, without following links.
pub fn subdirectories(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path())
}

/// Returns the last component of a path as text.
pub fn name_of(path: &Path) -> Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}

/// Whether a user is root or this process's own user. Either could control this process anyway.
pub fn is_trusted(uid: u32) -> bool {
    uid == 0 || uid == nix::unistd::geteuid().as_raw()
}

/// Whether a trusted user owns the directory and it is not writable by all, so that no other user
/// could have made or renamed its entries.
pub fn is_protected(dir: &Path) -> bool {
    dir.metadata().is_ok_and(|dir| is_trusted(dir.uid()) && dir.mode() & 0o002 == 0)
}
