//! Groups the GPUs of an imported log by the program that they probably ran. A log names no
//! processes and often covers a whole node, so only their memory use can tell.

use model::metrics;

use super::{Context, Gpu};

/// The GPUs of one program peak within this ratio of each other, even where its work is uneven.
const LEAST_MEMORY_RATIO: f64 = 0.5;
/// A program holds a GPU while its memory is above this share of its peak.
const HELD_SHARE: f64 = 0.1;
/// One program takes and releases its GPUs within this share of the log, or within `SLACK_SECONDS`.
const SLACK_SHARE: f64 = 0.05;
const SLACK_SECONDS: f64 = 120.0;

/// A GPU's peak memory, and when a program held it.
#[derive(Clone, Copy)]
struct MemoryUse {
    peak: f64,
    from: f64,
    to: f64,
}

impl MemoryUse {
    fn of(gpu: &Gpu) -> Option<Self> {
        let memory = gpu.figures().get(metrics::GPU_MEMORY)?;
        let peak = memory.max?;
        let mut held = memory.timeline.as_ref()?.buckets().filter(|(.., bytes)| *bytes >= HELD_SHARE * peak);
        let (from, to, _) = held.next()?;
        Some(Self { peak, from, to: held.last().map_or(to, |(_, to, _)| to) })
    }

    fn resembles(self, other: Self, slack: f64) -> bool {
        self.peak.min(other.peak) >= LEAST_MEMORY_RATIO * self.peak.max(other.peak)
            && (self.from - other.from).abs() <= slack
            && (self.to - other.to).abs() <= slack
    }
}

/// Returns the GPUs of each program. Those of a job that is not from a log stay together.
pub fn group<'a>(cx: &Context, gpus: Vec<Gpu<'a>>) -> Vec<Vec<Gpu<'a>>> {
    if !cx.job.is_from_log() {
        return vec![gpus];
    }
    let slack = (SLACK_SHARE * cx.job.elapsed_seconds).max(SLACK_SECONDS);
    // Each group is kept with the memory use of its first GPU.
    let mut groups: Vec<(Option<MemoryUse>, Vec<Gpu>)> = Vec::new();
    for gpu in gpus {
        let own = MemoryUse::of(&gpu);
        let fits = |first| own.zip(first).is_none_or(|(own, first)| own.resembles(first, slack));
        match groups.iter_mut().find(|(first, _)| fits(*first)) {
            Some((_, members)) => members.push(gpu),
            None => groups.push((own, vec![gpu])),
        }
    }
    groups.into_iter().map(|(_, members)| members).collect()
}
