//! What a hook leaves for the sampler.

use jiff::Timestamp;
use model::{GpuSelector, JobInfo};
use serde::{Deserialize, Serialize};
use storage::sqlite::{StorageError, from_versioned};
use sys::clock::Stamp;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Hook {
    Prolog,
    Epilog,
}

impl Hook {
    pub fn name(self) -> &'static str {
        match self {
            Self::Prolog => "prolog",
            Self::Epilog => "epilog",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HookEvent {
    pub version: u32,
    pub hook: Hook,
    /// When Slurm called the hook. This bounds the run, however late the notice is read.
    pub stamp: Stamp,
    pub boot_id: String,
    /// For this long after the stamp the hook holds Slurm back, so no job is on its GPUs.
    pub deadline_ms: i64,
    /// In an epilog, `attempt` may already count the requeue that ended the run.
    pub job: JobInfo,
    pub node: String,
    /// Repeats `job.sluid`, because the first release's sampler reads it here.
    pub sluid: Option<String>,
    pub slurm_start: Option<Timestamp>,
    pub cpus: Option<u32>,
    pub claims: Vec<GpuSelector>,
    pub mapping_problem: Option<String>,
    pub uses_mps: bool,
    pub refuses_dcgm: bool,
}

impl HookEvent {
    /// Raised only for a change that an older sampler, which may still be running, would misread.
    const VERSION: u32 = 2;

    /// The lowest version that can hold these claims. An older sampler takes such a notice itself,
    /// and leaves one of a higher version to its successor.
    pub fn version_for(claims: &[GpuSelector]) -> u32 {
        if claims.iter().any(|claim| matches!(claim, GpuSelector::NthMinor(_))) { 2 } else { 1 }
    }

    pub fn read(json: &[u8]) -> Result<Self, StorageError> {
        from_versioned(json, Self::VERSION)
    }

    /// The ID of the run that this notice opens. Reading a notice twice gives the same run.
    pub fn run_id(&self) -> String {
        let Self { job, node, stamp, .. } = self;
        job.run_id(&format!("{node}/{}.{}", stamp.unix_ms, stamp.boot_ms))
    }
}
