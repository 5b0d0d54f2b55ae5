//! GPU time as Slurm counts it: a MIG slice is a whole GPU, and a shard is none.

use jiff::Timestamp;
use model::{Accounting, Job, Status};
use serde::Serialize;

use super::{Period, Span, holds};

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

/// `gres/gpu=2,gres/gpu:a100=2` is two GPUs. A site may track either form, or both.
fn gpus(row: &Accounting) -> f64 {
    let counts = || {
        let pairs =
            row.text("AllocTRES").unwrap_or_default().split(',').filter_map(|tres| tres.split_once('='));
        pairs.filter_map(|(name, count)| Some((name, f64::from(count.parse::<u32>().ok()?))))
    };
    let typed = counts().filter(|(name, _)| name.starts_with("gres/gpu:")).fold(0.0, |sum, (_, n)| sum + n);
    counts().find(|(name, _)| *name == "gres/gpu").map_or(typed, |(_, count)| count)
}

/// An attempt that has not ended counts up to `now`.
pub fn allocated_gpu_seconds(row: &Accounting, period: Period, now: Timestamp) -> f64 {
    let span = row.start().and_then(|from| period.clip(Span { from, to: row.time("End").unwrap_or(now) }));
    span.map_or(0.0, |span| gpus(row) * span.seconds())
}

/// The part of Slurm's allocation that this attempt's records stand for, and when that began.
/// Slurm's own row is used where a collector has fetched it, so that a whole record counts as whole.
pub(super) fn recorded_gpu_seconds(job: &Job, period: Period) -> (f64, Timestamp) {
    let Some(start) = job.accounting.as_ref().and_then(Accounting::start) else {
        let own = holds(job).filter(|(gpu, _)| !gpu.record.gpu.shared);
        return (own.filter_map(|(_, span)| period.clip(span)).map(Span::seconds).sum(), job.start);
    };
    let recorded = |row: &Accounting| {
        let to = match row.time("End") {
            Some(end) if job.status == Status::Complete => end,
            end => end.map_or(job.end, |end| end.min(job.end)),
        };
        let span = period.clip(Span { from: row.start()?, to })?;
        Some(gpus(row).min(job.gpus.len() as f64) * span.seconds())
    };
    (job.accounted_sizes.iter().filter_map(recorded).sum(), start)
}
