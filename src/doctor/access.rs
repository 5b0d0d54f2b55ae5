//! Who can read and write a path. Each `check_` function says what is wrong, and returns whether
//! all is well.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::unistd::{AccessFlags, Uid, eaccess};

use super::CheckContext;
use super::finding::{fault, reaching, warning};

const STICKY: u32 = 0o1000;

pub fn nearest_existing(path: &Path) -> &Path {
    path.ancestors().find(|path| path.exists()).unwrap_or(path)
}

pub fn mode(path: &Path) -> Option<u32> {
    path.metadata().ok().map(|file| file.mode() & 0o7777)
}

/// Checks that no other user can change or replace something that root runs or relies on.
pub fn check_trusted(path: &Path) -> bool {
    let Ok(file) = path.metadata() else {
        return true;
    };
    let is_open = |dir: &&Path| mode(dir).is_some_and(|mode| mode & (STICKY | 0o002) == 0o002);
    let open = Some(path).filter(|_| file.mode() & 0o002 != 0).or(path.ancestors().skip(1).find(is_open));
    let (name, owner) = (path.display(), Uid::from_raw(file.uid()));
    if let Some(open) = open {
        fault(format!("any user can change {name}"), format!("chmod o-w {}", open.display()));
    } else if !owner.is_root() && owner != Uid::effective() {
        warning(format!("root relies on {name}, which belongs to uid {owner}"), format!("chown root {name}"));
    } else {
        return true;
    }
    false
}

pub fn check_private(path: &Path) -> bool {
    let open = mode(path).filter(|mode| mode & 0o077 != 0);
    if let Some(mode) = open {
        let name = path.display();
        fault(format!("{name} has mode {mode:04o}, but is for root alone"), format!("chmod go= {name}"));
    }
    open.is_none()
}

/// Whether the directory that a key names can be written, or else be made.
pub fn check_writable(context: &CheckContext, key: &str, dir: &Path) -> bool {
    reaching(dir.display());
    let existing = nearest_existing(dir);
    let problem = match eaccess(existing, AccessFlags::W_OK | AccessFlags::X_OK) {
        _ if !existing.is_dir() => "it is not a directory",
        Err(error) if context.is_admin() => error.desc(),
        _ => return true,
    };
    let message = format!("cannot write to {}: {problem}", existing.display());
    fault(message, format!("Make it a writable directory, or change `{key}`"));
    false
}

/// The first directory on the way to `path` that keeps its readers out, who are everybody or
/// else the members of `group`.
pub fn barrier(path: &Path, group: Option<u32>) -> Option<&Path> {
    let admits = |dir: std::fs::Metadata| {
        dir.mode() & 0o001 != 0 || (Some(dir.gid()) == group && dir.mode() & 0o010 != 0)
    };
    path.ancestors().skip(1).find(|dir| dir.metadata().is_ok_and(|dir| !admits(dir)))
}
