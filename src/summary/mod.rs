//! From readings to figures, records, jobs and findings. Nothing here does I/O.

mod accounting;
mod combine;
mod cost;
mod counter;
mod errors;
mod figure;
pub mod findings;
pub mod fleet;
mod fold;
mod frame;
mod gauge;
mod gpu;
mod histogram;
pub mod inside;
mod job;
mod merge;
mod oom;
pub mod parallel;
mod parts;
mod record;
mod reduce;
mod run;
mod slowdown;
mod timeline;
mod xid;

#[cfg(test)]
mod tests;

pub use accounting::{AccountedAttempt, Accounting, NO_TIME_LIMIT_SECONDS};
pub use cost::Tariff;
pub use errors::{ERRORS, ErrorKind};
pub use figure::{Figure, Figures, Source};
pub use fold::Summary;
pub use frame::{Frame, Subject};
pub use gpu::{Cause, Event, EventKind, GpuIdentity, RunGpu, Slice, Snapshot};
pub use job::Job;
pub use merge::{Lineage, merge};
pub use parts::{JobGpu, JobRank};
pub use record::{FINAL_REVISION, RECORD_VERSION, Record, Status};
pub use reduce::{Held, Launch, Reduction};
pub use run::{JobInfo, Note, NoteCode, Origin, RankIdentity, Run, RunRank, SRUN_FIRST};
pub use timeline::Series;
pub use xid::Xid;
