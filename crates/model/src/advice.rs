//! The site's thresholds. `slurm/gpuacct.toml` explains each.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Code;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
pub struct Advice {
    #[serde(with = "humantime_serde")]
    pub min_runtime: Duration,
    pub min_coverage: f64,
    pub disabled: Vec<Code>,
    pub link: Option<String>,
    pub contact: Option<String>,
    pub min_working: f64,
    pub loss_share: f64,
    pub idle_gpu_busy: f64,
    pub low_gpu_busy: f64,
    pub shallow_sm_active: f64,
    pub idle_phase_share: f64,
    pub straggler_gap: f64,
    pub straggler_share: f64,
    pub slow_region_share: f64,
    pub slow_clock: f64,
    pub stall_power: f64,
    pub cpu_bound_use: f64,
    pub low_cpu_use: f64,
    pub oversized_memory: f64,
    pub low_memory_use: f64,
    pub spare_memory_gib: u32,
    pub low_time_use: f64,
    pub throttled_share: f64,
    pub corrected_errors: u32,
    pub link_errors: u32,
}

impl Default for Advice {
    fn default() -> Self {
        Self {
            min_runtime: Duration::from_mins(5),
            min_coverage: 0.8,
            disabled: Vec::new(),
            link: None,
            contact: None,
            min_working: 0.7,
            loss_share: 0.2,
            idle_gpu_busy: 0.005,
            low_gpu_busy: 0.25,
            shallow_sm_active: 0.25,
            idle_phase_share: 0.25,
            straggler_gap: 0.15,
            straggler_share: 0.2,
            slow_region_share: 0.1,
            slow_clock: 0.88,
            stall_power: 0.25,
            cpu_bound_use: 0.9,
            low_cpu_use: 0.5,
            oversized_memory: 0.2,
            low_memory_use: 0.5,
            spare_memory_gib: 1,
            low_time_use: 0.5,
            throttled_share: 0.05,
            corrected_errors: 100,
            link_errors: 100,
        }
    }
}

impl Advice {
    /// A slowdown of this length counts, however long the job is.
    const ALWAYS_SECONDS: f64 = 600.0;
    /// A slowdown shorter than this never counts.
    pub const NEVER_SECONDS: f64 = 1.0;

    /// The shortest slowdown that counts in a run of this length, in seconds.
    pub fn least_slowdown(&self, seconds: f64) -> f64 {
        (self.throttled_share * seconds).clamp(Self::NEVER_SECONDS, Self::ALWAYS_SECONDS)
    }
}
