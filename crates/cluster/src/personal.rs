//! The caller, and the data that their own `run` and `import` keep in their home directory.

use std::path::PathBuf;
use std::time::Duration;

use config::{ArchiveConfig, Config};
use indicatif::ProgressBar;
use nix::unistd::{Uid, User, gethostname};
use storage::archive::{Archive, Owner};
use storage::spool::Spool;
use storage::{Destination, StorageLocation};
use sys::log::Log;

use crate::collect::{CollectError, Collector};

pub fn caller() -> Owner {
    let uid = Uid::current();
    Owner { uid: Some(uid.as_raw()), name: User::from_uid(uid).ok().flatten().map(|user| user.name) }
}

/// Where gpuacct keeps files below the caller's home.
pub fn data_dir() -> Option<PathBuf> {
    let named = std::env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(named.or_else(|| Some(std::env::home_dir()?.join(".local/share")))?.join("gpuacct"))
}

/// Where a user's records are kept. `None` for root, who uses the site's storage.
///
/// The home directory may be on NFS, so each host has its own databases in it, and hosts
/// exchange records through a spool.
pub fn location() -> Option<StorageLocation> {
    let dir = data_dir().filter(|_| !Uid::effective().is_root())?;
    Some(StorageLocation {
        state_dir: dir.join("hosts").join(gethostname().unwrap_or_default()),
        access: ArchiveConfig { mode: 0o600, group: None },
        destination: Some(Destination::Spool(Spool::new(&dir.join("spool"), None, 0o600))),
    })
}

/// Opens the caller's archive on this host, and collects into it what other hosts have delivered.
pub(crate) fn archive(config: &Config) -> Result<Option<Archive>, CollectError> {
    let Some(home) = location() else {
        return Ok(None);
    };
    let Some(spool) =
        home.destination.as_ref().and_then(Destination::spool).filter(|spool| spool.root().exists())
    else {
        return Ok(Archive::read(&home.state_dir)?);
    };
    let archive = Archive::create(&home.state_dir, &home.access, Duration::from_secs(10))?;
    let collector =
        Collector { spool, archive: &archive, log: &Log::default(), rescan: config.cluster.rescan };
    let (_, watermark) = collector.pass(false, &ProgressBar::hidden())?;
    // If this fails, `prune` only keeps more than it needs to.
    let _ = spool.publish_watermark(&gethostname().unwrap_or_default().to_string_lossy(), watermark);
    Ok(Some(archive))
}
