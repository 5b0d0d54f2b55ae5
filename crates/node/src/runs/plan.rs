//! What a sampler must know to carry on with a run that another began. It is stored with the run.

use std::time::Duration;

use config::Config;
use model::GpuSelector;
use probes::host::{Members, Presence};
use serde::{Deserialize, Serialize};
use sys::clock;

use super::live::timeout;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub boot_id: String,
    pub start_boot_ms: i64,
    /// Until this long after the start, the prolog held the job back.
    pub start_window_ms: i64,
    /// Two readings that are further apart than this have a gap between them.
    pub max_gap_ms: i64,
    pub members: Members,
    /// The GPUs as the scheduler named them.
    #[serde(rename = "asked")]
    pub allocated: Vec<GpuSelector>,
    /// How to find each of the run's GPUs, or `None` once the driver has found it.
    #[serde(rename = "claims")]
    pub pending_gpus: Vec<Option<GpuSelector>>,
    /// Whether the job holds only a part of its GPU, or may do so: shards or MPS.
    pub shares_gpus: bool,
    /// Whether the scheduler gives its GPUs to one job at a time. `None` if that is unknown.
    pub has_exclusive_gpus: Option<bool>,
    /// The UUIDs of its GPUs on which processes of no run have worked.
    #[serde(default, rename = "gpus_with_strangers")]
    pub foreign_used_gpus: Vec<String>,
    pub refuses_dcgm: bool,
    /// The most that has been seen of the job's cgroup.
    pub presence: Presence,
    pub epilog: Option<EpilogSeen>,
}

/// The epilog that ended a run.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct EpilogSeen {
    pub boot_ms: i64,
    pub restart_count: u32,
}

impl Plan {
    /// The plan of a run without GPUs.
    pub fn new(config: &Config, boot_id: String, start_boot_ms: i64, members: Members) -> Self {
        // A reading may be held up by one wait for a GPU, and one for the host.
        let max_gap = config.interval * 3 / 2 + 2 * timeout(config) + Duration::from_secs(1);
        Self {
            boot_id,
            start_boot_ms,
            start_window_ms: clock::millis(config.hook_deadline),
            max_gap_ms: clock::millis(max_gap),
            members,
            allocated: Vec::new(),
            pending_gpus: Vec::new(),
            shares_gpus: false,
            has_exclusive_gpus: None,
            foreign_used_gpus: Vec::new(),
            refuses_dcgm: false,
            presence: Presence::Absent,
            epilog: None,
        }
    }
}
