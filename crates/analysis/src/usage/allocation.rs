//! GPU time as Slurm counts it: a MIG slice is a whole GPU, and a shard is none.

use jiff::Timestamp;
use model::{Job, JobFacts, Status};
use serde::Serialize;

use crate::aggregate::holds;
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

/// The part of Slurm's allocation that this attempt's records stand for, and when that began.
/// Slurm's own row is used where a collector has fetched it, so that a whole record counts as whole.
pub(super) fn recorded_gpu_seconds(job: &Job, period: Period) -> (f64, Timestamp) {
    let Some(start) = job.accounting.as_ref().and_then(|row| row.start) else {
        let own = holds(job).filter(|(gpu, _)| !gpu.record.gpu.shared);
        return (own.filter_map(|(_, span)| period.clip(span)).map(Span::seconds).sum(), job.start);
    };
    let recorded = |row: &JobFacts| {
        let to = match row.end {
            Some(end) if job.status == Status::Complete => end,
            end => end.map_or(job.end, |end| end.min(job.end)),
        };
        let span = period.clip(Span { from: row.start?, to })?;
        Some(f64::from(row.gpus).min(job.gpus.len() as f64) * span.seconds())
    };
    (job.accounted_sizes.iter().filter_map(recorded).sum(), start)
}
