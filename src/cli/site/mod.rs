//! Where records are kept, and who is asking.

mod archives;

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::time::Instant;

pub use archives::Archives;
use config::{ArchiveConfig, Config, Place};
use nix::unistd::{Uid, User};
use node::{ControlRequest, RuntimeDir};
use storage::archive::{self, Owner};
use storage::spool::Spool;
use storage::{Destination, StorageLocation};

/// Where gpuacct keeps files below the caller's home.
pub fn data_dir() -> Option<PathBuf> {
    let named = std::env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(named.or_else(|| Some(std::env::home_dir()?.join(".local/share")))?.join("gpuacct"))
}

/// A user's own data for `run` and `import`. Root has the site's.
///
/// The home directory may be on NFS, so each host has its own databases in it, and hosts
/// exchange records through a spool.
pub fn personal_location() -> Option<StorageLocation> {
    let dir = data_dir().filter(|_| !Uid::effective().is_root())?;
    Some(StorageLocation {
        state_dir: dir.join("hosts").join(nix::unistd::gethostname().unwrap_or_default()),
        access: ArchiveConfig { mode: 0o600, group: None },
        destination: Some(Destination::Spool(Spool::new(&dir.join("spool"), None, 0o600))),
    })
}

/// Where the caller's `run` and `import` keep their data.
pub fn own_location(config: &Config) -> Option<StorageLocation> {
    if Uid::effective().is_root() {
        return Some(StorageLocation::of_site(config));
    }
    let home = personal_location()?;
    // A failure here is reported by the first write.
    let _ = DirBuilder::new().recursive(true).mode(0o700).create(home.destination.as_ref()?.spool()?.root());
    Some(home)
}

pub fn state_dirs(config: &Config) -> Vec<PathBuf> {
    std::iter::once(config.state_dir.clone()).chain(personal_location().map(|home| home.state_dir)).collect()
}

/// What `collect` fills.
pub fn central_place(config: &Config) -> Place {
    let server = config.cluster.deliver_to.clone().filter(|place| matches!(place, Place::Postgres(_)));
    config.cluster.archive.clone().or(server).unwrap_or(Place::Path(archive::path(&config.state_dir)))
}

/// An ID for a job that no scheduler numbered, short enough for `list` to show whole.
pub fn short_id(prefix: &str, hash: u64) -> String {
    let digits = (0..6).filter_map(|place| char::from_digit((hash / 36u64.pow(place) % 36) as u32, 36));
    prefix.chars().chain(digits).collect()
}

pub fn caller() -> Owner {
    let uid = Uid::current();
    Owner { uid: Some(uid.as_raw()), name: User::from_uid(uid).ok().flatten().map(|user| user.name) }
}

/// Asks the node's sampler for its newest figures. Only root can; others get the last published.
pub fn refresh(config: &Config) {
    let until = Instant::now() + config.hook_deadline;
    let _ = node::ring(&RuntimeDir::new(&config.runtime_dir), ControlRequest::Refresh, until);
}
