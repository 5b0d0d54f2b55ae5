//! Records on their way from nodes to a login node, and what is done with them there.

mod absence;
mod accounting;
pub mod allocated;
pub mod announce;
mod archives;
pub mod collect;
mod postgres;
pub mod prune;

pub use absence::why_unknown;
pub use accounting::account;
pub use archives::{manage_archive, open_archive};

/// How long somebody at a terminal waits to hear from slurmdbd, for an answer that is only an extra.
const SACCT_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(5);
