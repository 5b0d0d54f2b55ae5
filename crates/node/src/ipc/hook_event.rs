//! What a hook leaves for the sampler.

use model::{GpuSelector, JobInfo};
use scheduler::hook::Allocation;
use serde::{Deserialize, Serialize};
use storage::StorageError;
use storage::codec::from_versioned;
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

/// One call of a prolog or an epilog.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HookEvent {
    version: u32,
    pub hook: Hook,
    /// When the scheduler called the hook. This bounds the run, however late the event is read.
    pub stamp: Stamp,
    pub boot_id: String,
    /// For this long after the stamp the hook holds the scheduler back, so no job is on its GPUs.
    pub deadline_ms: i64,
    /// Repeats `job.sluid`, because the first release reads and writes it here.
    pub sluid: Option<String>,
    #[serde(flatten)]
    pub allocation: Allocation,
}

impl HookEvent {
    /// Raised only for a change that an older sampler, which may still be running, would misread.
    const VERSION: u32 = 2;

    /// Makes an event of the lowest version that can hold it. An older sampler then takes it
    /// itself, and leaves only one of a higher version to its successor.
    pub fn new(hook: Hook, stamp: Stamp, boot_id: String, deadline_ms: i64, allocation: Allocation) -> Self {
        let is_new_kind = |gpu: &GpuSelector| {
            matches!(gpu, GpuSelector::NthMinor(_) | GpuSelector::Render(_) | GpuSelector::DetectedAmd { .. })
        };
        let version = if allocation.gpus.selectors.iter().any(is_new_kind) { 2 } else { 1 };
        Self { version, hook, stamp, boot_id, deadline_ms, sluid: allocation.job.sluid.clone(), allocation }
    }

    pub fn read(json: &[u8]) -> Result<Self, StorageError> {
        from_versioned(json, Self::VERSION)
    }

    pub fn job(&self) -> &JobInfo {
        &self.allocation.job
    }

    /// The ID of the run that this event opens. Reading an event twice gives the same run.
    pub fn run_id(&self) -> String {
        let Stamp { unix_ms, boot_ms } = self.stamp;
        self.job().run_id(&format!("{}/{unix_ms}.{boot_ms}", self.allocation.node))
    }
}
