//! Why a report or a mail did not go out.

use std::io;
use std::path::{Path, PathBuf};

use nix::unistd::Uid;
use storage::sqlite::DatabaseError;

pub type Result<T, Error = AnnounceError> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum AnnounceError {
    #[error("cannot {action} {path}: {cause}")]
    Failed { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("no mail goes to {0:?}, which is not a list of addresses")]
    NotAddresses(String),
    #[error("this host knows no user with uid {0}")]
    UnknownUser(Uid),
    #[error("it is root's, and no file is written as root")]
    RootsJob,
    #[error("only a collector that runs as root can act for uid {0}")]
    NotRoot(Uid),
    #[error("set aside {path}: {why}")]
    SetAside { path: PathBuf, why: Box<dyn std::error::Error + Send + Sync> },
    #[error("mail stays queued: {0}")]
    StaysQueued(Box<Self>),
    #[error(transparent)]
    Archive(#[from] DatabaseError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// For `map_err`.
pub(super) fn cannot(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> AnnounceError {
    move |cause| AnnounceError::Failed { action, path: path.to_owned(), cause }
}
