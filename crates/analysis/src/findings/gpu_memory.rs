//! GPU memory that is full, or on its way there.

use model::activity::WORKING_BUSY;
use model::evidence::{GpuMemoryFull, GpuMemoryGrowing};
use model::{Finding, Severity, metrics};

use super::{Context, Gpu, ending};
use crate::interval::Interval;

/// Memory is full from this share of the GPU's. The driver keeps up to 2% for itself.
const FULL: f64 = 0.97;
/// Growth is a warning once it has reached this share.
const NEARLY_FULL: f64 = 0.9;
/// Memory grows steadily if the time at work, cut into so many parts, shows a rise of this share of the
/// GPU's memory from each part to the next, with one exception at most. A cache that fills soon levels off.
const PARTS: usize = 8;
const LEAST_RISE: f64 = 0.01;

/// The GPU's peak and its size, if it is the job's alone.
fn peak_and_total(gpu: &Gpu) -> Option<(f64, f64)> {
    let is_own = !gpu.record.gpu.shared && gpu.foreign_seconds().is_none();
    let total = gpu.identity().memory_total_bytes.filter(|total| is_own && *total > 0)?;
    Some((gpu.figures().max(metrics::GPU_MEMORY)?, total as f64))
}

/// Some frameworks take all of the memory at the start, so this is only a note unless the job failed.
pub fn full(cx: &Context) -> Option<Finding> {
    let is_full = |gpu: &Gpu| peak_and_total(gpu).is_some_and(|(peak, total)| peak >= FULL * total);
    let gpus: Vec<Gpu> = cx.gpus().filter(is_full).collect();
    let (peak_bytes, total_bytes) =
        gpus.iter().filter_map(peak_and_total).max_by(|a, b| a.0.total_cmp(&b.0))?;
    let has_failed = ending::has_failed_by_itself(cx);
    let severity = if has_failed { Severity::Fault } else { Severity::Note };
    Some(Finding { severity, ..GpuMemoryFull { peak_bytes, total_bytes, has_failed }.finding().on(&gpus) })
}

pub fn growing(cx: &Context) -> Option<Finding> {
    let mut growing: Vec<_> = cx.gpus().filter_map(|gpu| Some((gpu, growth(cx, &gpu)?))).collect();
    let fill = |growth: &GpuMemoryGrowing| growth.peak_bytes / growth.total_bytes;
    growing.sort_by(|(_, a), (_, b)| fill(b).total_cmp(&fill(a)));
    let (gpus, growths): (Vec<Gpu>, Vec<_>) = growing.into_iter().unzip();
    let worst = growths.into_iter().next()?;
    let severity = if fill(&worst) >= NEARLY_FULL { Severity::Warning } else { Severity::Note };
    Some(Finding { severity, ..worst.finding().on(&gpus) })
}

fn growth(cx: &Context, gpu: &Gpu) -> Option<GpuMemoryGrowing> {
    let (peak_bytes, total_bytes) = peak_and_total(gpu)?;
    let memory = cx.covered(gpu.figures().get(metrics::GPU_MEMORY))?.timeline.as_ref()?;
    let mut at_work = gpu.busy()?.timeline.as_ref()?.buckets().filter(|(.., busy)| *busy >= WORKING_BUSY);
    // The first and the last bucket may hold some time without the program.
    let (from, to) = (at_work.next()?.1, at_work.last()?.0);
    let part_seconds = Some((to - from) / PARTS as f64).filter(|seconds| *seconds > 0.0)?;
    let part = |index: usize| from + index as f64 * part_seconds;
    let means = (0..PARTS).map(|index| Interval { from: part(index), to: part(index + 1) }.mean(memory));
    let means: Vec<f64> = means.collect::<Option<_>>()?;
    let rises = means.windows(2).filter(|pair| pair[1] - pair[0] >= LEAST_RISE * total_bytes).count();
    let bytes_per_second = (means[PARTS - 1] - means[0]) / (part(PARTS - 1) - from);
    let first_bytes = (means[0] - bytes_per_second * part_seconds / 2.0).max(0.0);
    (rises >= PARTS - 2 && bytes_per_second > 0.0).then_some(GpuMemoryGrowing {
        bytes_per_second,
        first_bytes,
        peak_bytes,
        total_bytes,
    })
}
