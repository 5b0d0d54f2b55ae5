//! The data that all other crates share, and the arithmetic on it: readings are folded into
//! records, and records are merged into jobs. Nothing here does I/O.

mod act;
pub mod activity;
mod advice;
mod charge;
pub mod device_status;
pub mod evidence;
mod figure;
mod finding;
mod fold;
mod frame;
mod gpu;
mod gpu_time;
pub mod hostlist;
pub mod instrumentation;
mod job;
mod job_facts;
mod job_selector;
mod job_state;
mod mapper;
pub mod metrics;
mod policy;
pub mod prometheus;
mod record;
mod run;
pub mod sums;
pub mod text;

#[cfg(test)]
mod tests;

pub use act::{Act, Action, Outcome, Waste, WasteKind};
pub use advice::Advice;
pub use charge::{Rates, names_model};
pub use figure::{Figure, Figures, Source};
pub use finding::{Code, Finding, NotJudged, Owner, Severity};
pub use fold::Summary;
pub use fold::timeline::Series;
pub use frame::{Frame, Subject};
pub use gpu::*;
pub use gpu_time::{GpuTime, TimeClass};
pub use job::Job;
pub use job::budget::MUCH_MORE;
pub use job::cost::Tariff;
pub use job::merge::{Lineage, merge};
pub use job::parts::{JobGpu, JobRank, fullest_memory};
pub use job::present::{GpuState, Present, last_hour};
pub use job::reduce::{Held, Launch, Reduction};
pub use job_facts::{AccountedAttempt, JobFacts, NO_TIME_LIMIT_SECONDS, Printed, PrintedAtStart};
pub use job_selector::{JobIdError, JobSelector, check_job_id, parse_sluid};
pub use job_state::{ExitStatus, JobState};
pub use mapper::{Mapper, Sequential};
pub use policy::{Limits, Policy};
pub use record::{FINAL_REVISION, RECORD_VERSION, Record, Status};
pub use run::{JobInfo, Note, NoteCode, Origin, RankIdentity, Run, RunRank, SRUN_FIRST};
