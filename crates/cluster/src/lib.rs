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
