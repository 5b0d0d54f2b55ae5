//! GPUs that the job held and did not use, or used little.

use model::evidence::{IdleGpus, IdlePhase, LowGpuUse, OversizedGpu, ShallowGpuUse};
use model::{Code, Finding, Series, metrics};

use super::context::mean_over;
use super::foreign::is_contended;
use super::{Context, Gpu};

/// A GPU that is this busy looks well used to anyone who goes by utilisation alone.
const LOOKS_BUSY: f64 = 0.7;
/// A stretch of the run is idle if no GPU is this busy.
const IDLE_PHASE_BUSY: f64 = 0.02;
/// A GPU with this much memory or less is already small.
const SMALL_GPU_BYTES: u64 = 12 << 30;

/// Leaves out the odd GPUs of a stall, and GPUs that foreign processes may have kept the job off.
pub fn idle_gpus(cx: &Context) -> Option<Finding> {
    let stall = cx.found.iter().find(|finding| finding.code == Code::PossibleStall);
    let is_excused =
        |gpu: &Gpu| is_contended(gpu) || stall.is_some_and(|stall| stall.gpus.contains(&gpu.position));
    let idle: Vec<Gpu> = cx.gpus().filter(|gpu| cx.is_idle(gpu) && !is_excused(gpu)).collect();
    let evidence = IdleGpus {
        busy_ratio: cx.mean_busy(&idle)?,
        idle_gpus: idle.len() as f64,
        wasted_gpu_seconds: idle.iter().map(|gpu| gpu.gpu_seconds()).sum(),
        crowded_gpu: cx.gpus().position(|gpu| !cx.is_idle(&gpu) && cx.job.rank_numbers(&gpu).len() > 1),
    };
    Some(evidence.finding().on(&idle))
}

pub fn low_use(cx: &Context) -> Option<Finding> {
    let gpus = cx.working_gpus()?;
    let busy_ratio = cx.mean_busy(&gpus).filter(|busy| *busy < cx.advice.low_gpu_busy)?;
    let held_gpu_seconds: f64 = gpus.iter().map(|gpu| gpu.gpu_seconds()).sum();
    let unused_gpu_seconds = held_gpu_seconds * (1.0 - busy_ratio);
    Some(LowGpuUse { busy_ratio, unused_gpu_seconds, working_gpus: gpus.len(), held_gpu_seconds }.finding())
}

pub fn shallow_use(cx: &Context) -> Option<Finding> {
    let gpus = cx.working_gpus()?;
    let busy_ratio = cx.mean_busy(&gpus).filter(|busy| *busy >= LOOKS_BUSY)?;
    let sm_active_ratio = mean_over(&gpus, |gpu| cx.covered(gpu.figures().get(metrics::SM_ACTIVE))?.mean)?;
    let is_shallow = sm_active_ratio < cx.advice.shallow_sm_active;
    is_shallow.then(|| ShallowGpuUse { busy_ratio, sm_active_ratio }.finding())
}

pub fn idle_phase(cx: &Context) -> Option<Finding> {
    let gpus = cx.working_gpus()?;
    let timelines: Vec<&Series> =
        gpus.iter().map(|gpu| gpu.busy()?.timeline.as_ref()).collect::<Option<_>>()?;
    // Only time that was measured counts as idle.
    let measured = || timelines.iter().flat_map(|series| series.buckets());
    let working = || measured().filter(|(.., busy)| *busy >= IDLE_PHASE_BUSY);
    let (from, to) = cx.job.span();
    let start = working().map(|(from, ..)| from).reduce(f64::min)?
        - measured().map(|(from, ..)| from).reduce(f64::min)?.max(from);
    let tail = measured().map(|(_, to, _)| to).reduce(f64::max)?.min(to)
        - working().map(|(_, to, _)| to).reduce(f64::max)?;
    let least = cx.min_seconds().max(cx.advice.idle_phase_share * cx.job.elapsed_seconds);
    let phases = [start, tail].map(|seconds| (seconds >= least).then_some(seconds));
    let idle = phases.into_iter().flatten().reduce(|a, b| a + b)?;
    let wasted_gpu_seconds = idle * gpus.iter().map(|gpu| gpu.record.share).sum::<f64>();
    let [idle_start_seconds, idle_tail_seconds] = phases;
    let busy_under = IDLE_PHASE_BUSY;
    Some(IdlePhase { idle_start_seconds, idle_tail_seconds, wasted_gpu_seconds, busy_under }.finding())
}

/// A job that fills its GPU's memory needs that GPU, however little it computes.
pub fn oversized(cx: &Context) -> Option<Finding> {
    let gpus = cx.working_gpus().filter(|gpus| gpus.iter().all(|gpu| gpu.is_whole()))?;
    let busy_ratio = cx.mean_busy(&gpus).filter(|busy| *busy < cx.advice.low_gpu_busy)?;
    let evidence = |gpu: &Gpu| {
        let total_bytes = gpu.identity().memory_total_bytes.filter(|total| *total > SMALL_GPU_BYTES)? as f64;
        let peak_bytes = cx.covered(gpu.figures().get(metrics::GPU_MEMORY))?.max?;
        Some(OversizedGpu { peak_bytes, total_bytes, busy_ratio })
    };
    let fill = |gpu: &OversizedGpu| gpu.peak_bytes / gpu.total_bytes;
    let all: Vec<_> = gpus.iter().map(evidence).collect::<Option<_>>()?;
    let fullest = all.into_iter().max_by(|a, b| fill(a).total_cmp(&fill(b)))?;
    (fill(&fullest) < cx.advice.oversized_memory).then(|| fullest.finding())
}
