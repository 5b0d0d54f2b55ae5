//! What the scheduler has given a job on this node, as a prolog or an epilog learns it.
//!
//! Slurm says it in the hook's environment and in its own files. Another scheduler's script passes
//! [`HookArgs`], which also override what Slurm says.

use std::path::Path;

use jiff::Timestamp;
use model::{GpuSelector, JobIdError, JobInfo, check_job_id};
use nix::unistd::User;
use serde::{Deserialize, Serialize};

use crate::slurm::hook_env::{HookEnv, split_gpus};
use crate::slurm::hook_gpus;

#[derive(Clone, Debug, clap::Args)]
pub struct HookArgs {
    /// The job, for a scheduler other than Slurm [default: $SLURM_JOB_ID]
    #[arg(long, value_name = "ID")]
    job_id: Option<String>,
    /// The job's owner, by name or number
    #[arg(long)]
    user: Option<String>,
    /// The job's GPUs: UUIDs, or indices as nvidia-smi shows them
    #[arg(long, value_name = "LIST")]
    gpus: Option<String>,
}

/// A job's part of one node. The field names are stored, as part of a hook event.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Allocation {
    /// In an epilog, `attempt` may already count the requeue that ended the run.
    pub job: JobInfo,
    pub node: String,
    /// When the job started, if the scheduler says so.
    #[serde(rename = "slurm_start")]
    pub start: Option<Timestamp>,
    pub cpus: Option<u32>,
    #[serde(flatten)]
    pub gpus: AllocatedGpus,
    /// Whether the job's owner has asked for DCGM to be kept off the node.
    pub refuses_dcgm: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AllocatedGpus {
    #[serde(rename = "claims")]
    pub selectors: Vec<GpuSelector>,
    /// Why the selectors are only a guess.
    pub mapping_problem: Option<String>,
    /// Whether the job holds only a part of its GPU, or may do so: shards or MPS.
    #[serde(rename = "uses_mps")]
    pub is_partial: bool,
    /// Whether the scheduler gives these GPUs to one job at a time. `None` if that is unknown.
    pub is_exclusive: Option<bool>,
}

#[derive(Debug, thiserror::Error)]
pub enum HookError {
    #[error("SLURM_JOB_ID is not set, and there is no --job-id")]
    NoJobId,
    #[error(transparent)]
    BadJobId(#[from] JobIdError),
}

impl Allocation {
    /// Describes the job that this process is a hook of. `gres_conf` is the site's own path of
    /// that file, if it has set one.
    pub fn of_this_hook(
        args: &HookArgs,
        gres_conf: Option<&Path>,
        proc_root: &Path,
    ) -> Result<Self, HookError> {
        let env = HookEnv::current();
        let job_id = args.job_id.clone().or(env.job_id()).ok_or(HookError::NoJobId)?;
        let mut job = env.job(check_job_id(&job_id)?);
        if let Some(user) = &args.user {
            let uid = user.parse().ok();
            job.user = uid.is_none().then(|| user.clone());
            job.uid = uid.or_else(|| Some(User::from_name(user).ok()??.uid.as_raw()));
        }
        let select = |name: &String| GpuSelector::parse(name, GpuSelector::Index);
        let gpus = match &args.gpus {
            // Nothing says that another scheduler keeps its jobs apart.
            Some(list) => AllocatedGpus {
                selectors: split_gpus(list).iter().map(select).collect(),
                is_exclusive: Some(false),
                ..AllocatedGpus::default()
            },
            None => hook_gpus::find(&env, &job.cluster, gres_conf, proc_root),
        };
        Ok(Self {
            job,
            node: env.node(),
            start: env.start_time(),
            cpus: env.cpus(),
            gpus,
            refuses_dcgm: env.refuses_dcgm(),
        })
    }
}
