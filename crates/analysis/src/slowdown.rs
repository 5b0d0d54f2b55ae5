//! Whether a slowdown that the driver reports was a real one.
//!
//! Thermal time accrues on some cold cards, and the hardware-slowdown bit also shows while a GPU
//! changes its performance state. So these need support from the temperature or the clock.

use model::metrics::{self, Metric};
use model::{Advice, Job, JobGpu};

/// GPUs slow down from about 83 °C, or 95 °C in their memory. Readings may miss the very peak.
const HOT_CELSIUS: f64 = 75.0;
const HOT_MEMORY_CELSIUS: f64 = 85.0;
/// Below this, only a lowered clock can show that a card has trouble with heat.
pub const COLD_CELSIUS: f64 = 50.0;

pub fn is_real(job: &Job, gpu: &JobGpu, reason: &Metric, advice: &Advice) -> bool {
    let is_slow = || Some(clock_ratio(job, gpu, reason)? < advice.slow_clock);
    if [metrics::SW_THERMAL, metrics::HW_THERMAL].contains(&reason) {
        // Where the clock tells nothing, the driver is believed unless the card was cold.
        let peak = gpu.figures().max(metrics::TEMPERATURE);
        peak >= Some(HOT_CELSIUS)
            || gpu.figures().max(metrics::MEMORY_TEMPERATURE) >= Some(HOT_MEMORY_CELSIUS)
            || is_slow().unwrap_or(peak.is_none_or(|peak| peak >= COLD_CELSIUS))
    } else {
        reason != metrics::HW_SLOWDOWN || is_slow().unwrap_or(true)
    }
}

/// The SM clock while the reason was on, as a share of the least that the GPU's work would explain.
/// An idle GPU lowers its clock by itself, so one that is half busy may average half of its usual.
fn clock_ratio(job: &Job, gpu: &JobGpu, reason: &Metric) -> Option<f64> {
    let slowed = gpu.figures().timeline(reason)?;
    let busy = gpu.busy()?.timeline.as_ref()?;
    let (mut slowed_clock, mut slowed_busy) = (0.0, 0.0);
    let (mut free_clock, mut free_busy) = (0.0, 0.0);
    for (from, to, clock) in gpu.figures().timeline(metrics::SM_CLOCK)?.buckets() {
        match slowed.mean_between(from, to).zip(busy.mean_between(from, to)) {
            Some((share, busy)) if share > 0.0 => {
                slowed_clock += share * clock;
                slowed_busy += share * busy;
            }
            Some((_, busy)) => {
                free_clock += busy * clock;
                free_busy += busy;
            }
            None => {}
        }
    }
    let usual = (free_busy > 0.0)
        .then(|| free_clock / free_busy)
        .or_else(|| neighbours_clock(job, gpu, reason))
        .or(gpu.identity().max_sm_clock_hertz)?;
    // For a GPU that was idle throughout, this is infinite.
    (slowed_clock > 0.0).then(|| slowed_clock / (slowed_busy * usual))
}

/// The highest mean clock among the job's GPUs of the same model and node that lacked the reason.
fn neighbours_clock(job: &Job, gpu: &JobGpu, reason: &Metric) -> Option<f64> {
    let is_comparable = |other: &&JobGpu| {
        other.identity().model == gpu.identity().model && other.figures().total(reason) == Some(0.0)
    };
    let neighbours = job.gpus_of(&gpu.node).iter().filter(is_comparable);
    neighbours.filter_map(|other| other.figures().mean(metrics::SM_CLOCK)).reduce(f64::max)
}
