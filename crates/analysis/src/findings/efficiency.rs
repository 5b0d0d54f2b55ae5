//! GPUs that were in use, but did little with that time.

use model::evidence::{LowGpuUse, OversizedGpu, ShallowGpuUse, UnevenGpus};
use model::{Advice, Code, Finding, GpuTime, Severity, TimeClass, metrics};

use super::context::{busy_in_use, mean_over, sum_of};
use super::losses::{LARGE_GPU_SECONDS, Loss, NOTABLE_GPU_SECONDS};
use super::{Context, Gpu};
use crate::interval::Interval;

/// A GPU that is this busy looks well used to anyone who goes by utilisation alone.
const LOOKS_BUSY: f64 = 0.7;
/// GPUs that are less busy than this while in use are short of work.
const FED_BUSY: f64 = 0.6;
/// A GPU is left behind if it is less than this share as busy as the busiest. Pipeline stages differ by less.
const UNEVEN_RATIO: f64 = 0.5;
/// Under this utilisation a GPU's work could be done by a smaller one in about the same time.
const SPARE_BUSY: f64 = 0.5;
/// A GPU with this much memory or less is already small.
const SMALL_GPU_BYTES: u64 = 12 << 30;

/// Claims only the starved time that no slowdown and no uneven work explains.
pub fn low_use(cx: &Context) -> Option<Finding> {
    let gpus = cx.working_gpus()?;
    let busy_ratio = cx.mean_busy(&gpus)?;
    let in_use_busy_ratio = busy_in_use(&gpus)?;
    let explaining = cx.found.iter().filter(|other| matches!(other.code, Code::Slowdown | Code::UnevenGpus));
    let explained: f64 = explaining.filter_map(|other| other.lost_gpu_seconds).sum();
    let starved = (sum_of(&gpus, TimeClass::Starved) - explained).max(0.0);
    let is_alike = |gpu: &Gpu| busy_in_use(&[*gpu]) < Some(LOOKS_BUSY);
    // Unequal stages of a pipeline leave some GPUs less busy by design.
    let is_short_of_work =
        in_use_busy_ratio < FED_BUSY || (starved >= NOTABLE_GPU_SECONDS && gpus.iter().all(is_alike));
    let held_gpu_seconds: f64 =
        gpus.iter().map(|gpu| gpu.gpu_seconds() - gpu.gpu_time[TimeClass::Suspended]).sum();
    let evidence = LowGpuUse {
        busy_ratio,
        unused_gpu_seconds: held_gpu_seconds * (1.0 - busy_ratio),
        in_use_busy_ratio,
        working_gpus: gpus.len(),
        held_gpu_seconds,
    };
    let unused = evidence.unused_gpu_seconds;
    let finding = Finding { meanwhile: cx.meanwhile(Interval::of(cx.job)), ..evidence.finding() };
    if busy_ratio < cx.advice.low_gpu_busy {
        // It is as serious as all of the unused time, but claims only what no other finding does.
        return Some(Finding { lost_gpu_seconds: Some(starved), ..cx.charge(finding, unused) });
    }
    // A site that has lowered the threshold does not want to hear of such jobs.
    let is_wanted = cx.advice.low_gpu_busy >= Advice::default().low_gpu_busy;
    let is_large = starved >= LARGE_GPU_SECONDS && cx.share(starved) >= cx.advice.loss_share;
    let is_reported = is_wanted && (is_short_of_work || is_large) && starved > explained;
    let finding = if is_short_of_work { finding } else { Finding { severity: Severity::Note, ..finding } };
    cx.weigh(finding, starved, Loss::Recurrent, cx.advice.loss_share).filter(|_| is_reported)
}

pub fn uneven(cx: &Context) -> Option<Finding> {
    let (mut gpus, awaited) = (cx.working_gpus()?, cx.awaited_gpus());
    gpus.retain(|gpu| !awaited.contains(&gpu.position));
    let own = |gpu: &Gpu| busy_in_use(&[*gpu]).unwrap_or(0.0);
    let top = gpus.iter().map(own).reduce(f64::max).filter(|top| *top >= FED_BUSY)?;
    let (behind, ahead): (Vec<Gpu>, Vec<Gpu>) = gpus.iter().partition(|gpu| own(gpu) < UNEVEN_RATIO * top);
    let evidence = UnevenGpus {
        busy_ratio: busy_in_use(&behind)?,
        peers_busy_ratio: busy_in_use(&ahead)?,
        peers: ahead.len(),
    };
    let lost = behind.iter().map(|gpu| gpu.gpu_time.in_use() * (evidence.peers_busy_ratio - own(gpu))).sum();
    cx.weigh(evidence.finding().on(&behind), lost, Loss::OneOff, cx.advice.loss_share)
}

pub fn shallow_use(cx: &Context) -> Option<Finding> {
    let gpus = cx.working_gpus()?;
    let busy_ratio = cx.mean_busy(&gpus).filter(|busy| *busy >= LOOKS_BUSY)?;
    let sm_active_ratio =
        mean_over(&gpus, |gpu| cx.unsuspended_mean(gpu, gpu.figures().get(metrics::SM_ACTIVE)))?;
    // A kernel that spins keeps hardly any SMs busy, which says nothing of the kernels that do work.
    let time: GpuTime = gpus.iter().map(|gpu| gpu.gpu_time).sum();
    let waiting_share = time[TimeClass::Waiting] / time.accountable();
    let is_shallow = sm_active_ratio < cx.advice.shallow_sm_active * (1.0 - waiting_share);
    is_shallow.then(|| ShallowGpuUse { busy_ratio, sm_active_ratio }.finding())
}

/// A job that fills its GPU's memory needs that GPU, however little it computes. So does one that keeps
/// it busy whenever it has work.
pub fn oversized(cx: &Context) -> Option<Finding> {
    let gpus = cx.working_gpus().filter(|gpus| gpus.iter().all(|gpu| gpu.is_whole()))?;
    let is_spare = busy_in_use(&gpus)? < SPARE_BUSY;
    let busy_ratio = cx.mean_busy(&gpus).filter(|busy| is_spare || *busy < cx.advice.low_gpu_busy)?;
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
