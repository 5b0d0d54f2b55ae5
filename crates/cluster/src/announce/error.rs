//! Why a report or a mail did not go out.

use std::io;
use std::path::{Path, PathBuf};

use nix::unistd::Uid;
use scheduler::client::JobError;
use storage::DatabaseError;
use sys::subprocess::SubprocessError;

pub type Result<T, Error = AnnounceError> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum AnnounceError {
    #[error("cannot {action} {path}: {cause}")]
    Failed { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("cannot send mail through {program}: {cause}")]
    MailProgram { program: PathBuf, cause: SubprocessError },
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
    Append(#[from] SubprocessError),
    #[error(transparent)]
    Scheduler(#[from] JobError),
    #[error(transparent)]
    Archive(#[from] DatabaseError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Makes the function for `map_err` that adds an action and a path to an I/O error.
pub(super) fn cannot(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> AnnounceError {
    move |cause| AnnounceError::Failed { action, path: path.to_owned(), cause }
}
