//! The interface for hosts that ask the scheduler about jobs, such as collectors and login nodes.
//! Hooks and the sampler never use it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use model::{InstalledGpus, Job, JobFacts, JobState};

pub use crate::slurm::sacct::SlurmError as CommandError;
pub use crate::slurm::sacct_row::AccountingRow;
pub use crate::slurm::state::{UnknownState, parse as parse_state};
pub use crate::slurm::time::{InvalidTime, parse as parse_time};
use crate::slurm::{controller, sacct, sacctmgr, scontrol};

/// How long somebody at a terminal waits for an answer that is only an extra.
const INTERACTIVE_TIMEOUT: Duration = Duration::from_secs(5);
/// How far a node's clock may be behind the scheduler's.
const CLOCK_SLACK: SignedDuration = SignedDuration::from_mins(2);

/// Why a job's output file was not found, or its admin comment not set.
#[derive(Debug, thiserror::Error)]
pub enum JobError {
    #[error(transparent)]
    Command(#[from] CommandError),
    #[error("Slurm has forgotten it; see MinJobAge")]
    Forgotten,
    #[error("Slurm's job of that ID has another owner")]
    OtherOwner,
    #[error("sacct has yet to learn of a job's end")]
    EndUnknown,
    #[error("the sacctmgr of {0} lower-cases comments, which ruins base64; it takes 23.02 or newer")]
    OldVersion(String),
    #[error("cannot tell sacctmgr's version from {0:?}")]
    UnknownVersion(String),
    #[error("its figures take more than Slurm's {0} bytes")]
    CommentTooLong(usize),
    #[error("it has an AdminComment already")]
    CommentExists,
}

impl JobError {
    /// Whether a later try may succeed.
    pub fn is_temporary(&self) -> bool {
        matches!(self, Self::Command(CommandError::Failed(..)) | Self::EndUnknown)
    }
}

/// A choice of jobs. An empty list admits all, except that no clusters means the local one.
pub struct JobFilter<'a> {
    pub clusters: &'a [String],
    pub accounts: &'a [String],
    pub partitions: &'a [String],
}

/// What the scheduler says of a job at this moment. A fact is `None` if it did not say.
#[derive(Debug)]
pub struct LiveJob {
    /// The ID that means this job alone. An array's last task has the raw ID of the whole array.
    pub(crate) own_id: String,
    pub state: JobState,
    pub(crate) uid: Option<u32>,
    pub(crate) attempt: Option<u32>,
    pub(crate) start: Option<Timestamp>,
    pub nodes: Option<usize>,
    pub partition: Option<String>,
    pub account: Option<String>,
    pub qos: Option<String>,
    pub het_job_id: Option<String>,
}

/// GPUs as the scheduler counts them: a MIG slice is one.
#[derive(Clone, Copy, Debug, Default)]
pub struct GpuSupply {
    pub installed: u32,
    /// On nodes that take jobs.
    pub free: u32,
}

/// Whether the scheduler could have given out this ID. Hooks also accept other schedulers' IDs.
pub fn is_job_id(id: &str) -> bool {
    id.parse::<u32>().is_ok()
}

/// Runs the scheduler's commands, and remembers the answers that are the same for every job.
pub struct Client<'a> {
    bin_dir: Option<&'a Path>,
    local_cluster: Option<String>,
    version: Option<String>,
}

impl<'a> Client<'a> {
    /// The commands come from `bin_dir`, or else from PATH.
    pub fn new(bin_dir: Option<&'a Path>) -> Self {
        Self { bin_dir, local_cluster: None, version: None }
    }

    /// Fetches every attempt of these jobs, in the form that archives store. An empty cluster name
    /// stands for the local cluster.
    pub fn accounting(&self, cluster: &str, ids: &[&str]) -> Result<Vec<AccountingRow>, CommandError> {
        // sacct refuses a whole batch over one ID of another scheduler's.
        let ids: Vec<&str> = ids.iter().copied().filter(|id| is_job_id(id)).collect();
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let mut rows = sacct::ask(self.bin_dir, &sacct::jobs(cluster, &ids), &sacct::FIELDS, sacct::TIMEOUT)?;
        rows.retain(|row| !row.is_placeholder());
        Ok(rows)
    }

    /// Fetches the raw ID, state, start and end of a local job's latest attempt, within seconds.
    pub fn status(&self, id: &str) -> Result<Option<JobFacts>, CommandError> {
        let selection = sacct::jobs("", &[id]);
        let rows = sacct::ask(self.bin_dir, &selection, &sacct::STATUS_FIELDS, INTERACTIVE_TIMEOUT)?;
        Ok(rows.last().map(AccountingRow::facts))
    }

    /// Fails within seconds unless the accounting answers. [`Self::allocations`] may rightly take long.
    pub fn check_accounting(&self) -> Result<(), CommandError> {
        let selection = sacct::jobs("", &["1"]);
        sacct::ask(self.bin_dir, &selection, &sacct::ALLOCATION_FIELDS, INTERACTIVE_TIMEOUT).map(drop)
    }

    /// Fetches the times, GPUs, owner, account and partition of the attempts that ran between two
    /// times, and perhaps of some just outside them.
    pub fn allocations(
        &self,
        filter: &JobFilter,
        from: Timestamp,
        to: Timestamp,
    ) -> Result<Vec<JobFacts>, CommandError> {
        let selection = sacct::window(filter, from, to);
        let rows = sacct::ask(self.bin_dir, &selection, &sacct::ALLOCATION_FIELDS, sacct::TIMEOUT)?;
        Ok(rows.into_iter().map(|row| row.facts()).collect())
    }

    /// Finds the paths that a job's output file may have, the likeliest first. Returns `None` for a
    /// job without one.
    ///
    /// The job's owner can make these any paths, so open them only as `job.info.uid`.
    pub fn output_paths(&mut self, job: &Job) -> Result<Option<Vec<PathBuf>>, JobError> {
        // A heterogeneous job has one script, which is its leader's.
        let Ok(id) = job.info.het_job_id.as_ref().unwrap_or(&job.info.job_id).parse() else {
            return Ok(None);
        };
        scontrol::output_paths(self.bin_dir, self.other_cluster(job)?, id, job)
    }

    /// A job's cluster, unless that is the local one. Naming a cluster to a command needs slurmdbd.
    fn other_cluster<'j>(&mut self, job: &'j Job) -> Result<Option<&'j str>, CommandError> {
        let local = match &self.local_cluster {
            Some(name) => name,
            None => self.local_cluster.insert(scontrol::local_cluster(self.bin_dir)?),
        };
        Ok(Some(job.info.cluster.as_str()).filter(|name| !name.is_empty() && name != local))
    }

    /// Asks how an attempt stands now. `None` if its ID no longer means this attempt.
    pub fn live_job(&mut self, job: &Job) -> Result<Option<LiveJob>, CommandError> {
        if !is_job_id(&job.info.job_id) {
            return Ok(None);
        }
        let live = controller::job(self.bin_dir, self.other_cluster(job)?, &job.info.job_id)?;
        // A job that started after our records did has only been given the same ID.
        let began_in_time = |start: Timestamp| start.duration_since(job.start) <= CLOCK_SLACK;
        Ok(live.filter(|live| {
            live.uid.is_some_and(|uid| job.info.uid == Some(uid))
                && live.attempt == Some(job.info.attempt)
                && live.start.is_some_and(began_in_time)
        }))
    }

    /// Cancels the attempt that [`Self::live_job`] has just found.
    pub fn cancel(&mut self, job: &Job, live: &LiveJob) -> Result<(), CommandError> {
        controller::cancel(self.bin_dir, self.other_cluster(job)?, live)
    }

    /// Fails unless the commands for looking at a job and for cancelling it work. It cancels nothing.
    pub fn check_cancelling(&self) -> Result<(), CommandError> {
        scontrol::local_cluster(self.bin_dir)?;
        controller::job(self.bin_dir, None, "1")?;
        controller::check_scancel(self.bin_dir)
    }

    /// Lists the local cluster's partitions, within seconds.
    pub fn partitions(&self) -> Result<Vec<String>, CommandError> {
        controller::partitions(self.bin_dir, INTERACTIVE_TIMEOUT)
    }

    /// Counts, within seconds, the GPUs of the filter's partitions that are on the wanted nodes.
    pub fn gpu_supply(
        &self,
        filter: &JobFilter,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<GpuSupply, CommandError> {
        controller::gpu_supply(
            self.bin_dir,
            filter.clusters,
            filter.partitions,
            is_wanted,
            INTERACTIVE_TIMEOUT,
        )
    }

    /// Lists the GPUs of a cluster, or with `None` of the local one, in these partitions or else in all.
    pub fn installed_gpus(
        &self,
        cluster: Option<&str>,
        partitions: &[String],
    ) -> Result<Vec<InstalledGpus>, CommandError> {
        controller::installed_gpus(self.bin_dir, cluster, partitions)
    }

    /// Fails unless this version of the scheduler stores an admin comment unchanged.
    pub fn check_admin_comments(&mut self) -> Result<(), JobError> {
        let version = match &self.version {
            Some(version) => version,
            None => self.version.insert(sacctmgr::version(self.bin_dir)?),
        };
        sacctmgr::check_version(version)
    }

    /// Gives an attempt that has ended an admin comment, unless it has one. Returns false for an
    /// attempt that a requeue has replaced, whose comment cannot be set.
    pub fn set_admin_comment(&self, job: &Job, comment: &str) -> Result<bool, JobError> {
        sacctmgr::set_admin_comment(self.bin_dir, job, comment)
    }
}
