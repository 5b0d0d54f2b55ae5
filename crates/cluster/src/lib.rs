//! The work of login nodes: collecting the nodes' records, reading jobs from the archives,
//! announcing their reports, acting on idle jobs and sending digests.

mod accounting;
pub mod allocated;
pub mod announce;
mod archives;
pub mod collect;
pub mod digest;
pub mod enforce;
pub mod personal;
mod postgres;
pub mod prune;
mod repository;
mod threads;

pub use accounting::fetch_accounting;
pub use archives::{central_place, manage_archive, open_archive};
pub use personal::caller;
pub use repository::{JobRepository, LookupError, Summing, job_from_records};
