//! GPU time as Slurm counts it: a MIG slice is a whole GPU, and a shard is none.

use jiff::Timestamp;
use model::JobFacts;
use serde::Serialize;

use crate::{Period, Span};

/// How much of what Slurm allocated has a record, both in Slurm's way of counting.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Recorded {
    pub allocated_gpu_seconds: f64,
    pub recorded_gpu_seconds: f64,
    pub recorded_ratio: f64,
}

impl Recorded {
    /// Nothing where Slurm allocated nothing, which is also how it looks when it does not track GPUs.
    pub fn new(recorded: f64, allocated: f64) -> Option<Self> {
        // Hooks run just outside the times that Slurm notes.
        let recorded = recorded.min(allocated);
        (allocated > 0.0).then(|| Self {
            allocated_gpu_seconds: allocated,
            recorded_gpu_seconds: recorded,
            recorded_ratio: recorded / allocated,
        })
    }
}

/// An attempt that has not ended counts up to `now`.
pub fn allocated_gpu_seconds(row: &JobFacts, period: Period, now: Timestamp) -> f64 {
    let span = row.start.and_then(|from| period.clip(Span { from, to: row.end.unwrap_or(now) }));
    span.map_or(0.0, |span| f64::from(row.gpus) * span.seconds())
}
