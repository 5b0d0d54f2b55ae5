//! GPUs that were in use, but did little with that time.

use model::activity::{Mean, WORKING_BUSY};
use model::evidence::{LowGpuUse, OversizedGpu, ShallowGpuUse, Slowdown, UnevenGpus};
use model::{Advice, Code, Finding, Series, TimeClass, metrics};

use super::context::{busy_in_use, mean_over, sum_of};
use super::losses::Loss;
use super::{Context, Gpu};
use crate::interval::Interval;

/// A GPU that is this busy looks well used to anyone who goes by utilisation alone.
const LOOKS_BUSY: f64 = 0.7;
/// GPUs that are less busy than this while in use are short of work.
const FED_BUSY: f64 = 0.6;
/// GPUs that are equally busy, and under [`LOOKS_BUSY`], are short of work once that has cost this much.
const STARVED_GPU_SECONDS: f64 = 8.0 * 3600.0;
/// A GPU is left behind if it is less than this share as busy as the busiest. Pipeline stages differ by less.
const UNEVEN_RATIO: f64 = 0.5;
/// A slowdown leaves the GPUs no more than this share as busy as before.
const SLOWED_RATIO: f64 = 0.8;
/// Under this utilisation a GPU's work could be done by a smaller one in about the same time.
const SPARE_BUSY: f64 = 0.5;
/// A GPU with this much memory or less is already small.
const SMALL_GPU_BYTES: u64 = 12 << 30;

/// Leaves the starved time to [`slowdown`] or [`uneven`] where they explain most of it.
pub fn low_use(cx: &Context) -> Option<Finding> {
    let gpus = cx.working_gpus()?;
    let busy_ratio = cx.mean_busy(&gpus)?;
    let in_use_busy_ratio = busy_in_use(&gpus)?;
    let starved = sum_of(&gpus, TimeClass::Starved);
    let explains = |other: &Finding| {
        matches!(other.code, Code::Slowdown | Code::UnevenGpus)
            && other.lost_gpu_seconds >= Some(starved / 2.0)
    };
    let is_alike = |gpu: &Gpu| busy_in_use(&[*gpu]) < Some(LOOKS_BUSY);
    let is_short_of_work =
        in_use_busy_ratio < FED_BUSY || (starved >= STARVED_GPU_SECONDS && gpus.iter().all(is_alike));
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
    let is_reported = is_wanted && is_short_of_work && !cx.found.iter().any(explains);
    cx.weigh(finding, starved, Loss::Recurrent, cx.advice.loss_share).filter(|_| is_reported)
}

pub fn uneven(cx: &Context) -> Option<Finding> {
    let gpus = cx.unawaited_gpus()?;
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

/// Finds the moment after which the GPUs were most clearly less busy than before.
pub fn slowdown(cx: &Context) -> Option<Finding> {
    let gpus = cx.working_gpus()?;
    let timeline = |gpu: &Gpu<'_>| Some((gpu.busy()?.timeline.clone()?, gpu.record.share));
    let timelines: Vec<_> = gpus.iter().map(timeline).collect::<Option<_>>()?;
    let joint =
        Series::combine(&Vec::from_iter(timelines.iter().map(|(series, share)| (series, *share))), false)?;
    let mut buckets: Vec<_> = joint.buckets().filter(|(.., busy)| *busy >= WORKING_BUSY).collect();
    // The last may hold the start of the tail, so it adds to the length but not to the level.
    let (last_from, last_to, _) = buckets.pop()?;
    let mean = |buckets: &[(f64, f64, f64)]| {
        let mut mean = Mean::default();
        buckets.iter().for_each(|(from, to, busy)| mean.add(*busy, to - from));
        mean
    };
    let splits =
        (1..buckets.len()).map(|split| (buckets[split].0, mean(&buckets[..split]), mean(&buckets[split..])));
    // This is the split that leaves the least variance within the two parts.
    let clarity = |(_, before, after): &(f64, Mean, Mean)| {
        (before.value().unwrap_or(0.0) - after.value().unwrap_or(0.0))
            * (before.seconds * after.seconds).sqrt()
    };
    let (since, before, after) = splits.max_by(|a, b| clarity(a).total_cmp(&clarity(b)))?;
    let (busy_before_ratio, busy_after_ratio) = (before.value()?, after.value()?);
    let shares: f64 = gpus.iter().map(|gpu| gpu.record.share).sum();
    let (start, end) = cx.job.span();
    let slow_seconds = after.seconds + last_to.min(end) - last_from;
    let fall = (busy_before_ratio - busy_after_ratio) * slow_seconds * shares;
    // Pauses lower a timeline too, and have findings of their own. A burst at the start sets no pace.
    let starved = sum_of(&gpus, TimeClass::Starved);
    let is_real = busy_after_ratio <= SLOWED_RATIO * busy_before_ratio
        && starved >= fall / 2.0
        && before.seconds >= cx.min_seconds().max(2.0 * joint.step as f64);
    let evidence = Slowdown {
        busy_before_ratio,
        busy_after_ratio,
        since,
        before: cx.meanwhile(Interval { from: start, to: since }),
    };
    let finding =
        Finding { meanwhile: cx.meanwhile(Interval { from: since, to: end }), ..evidence.finding() };
    cx.weigh(finding, fall.min(starved), Loss::OneOff, cx.advice.loss_share).filter(|_| is_real)
}

pub fn shallow_use(cx: &Context) -> Option<Finding> {
    let gpus = cx.working_gpus()?;
    let busy_ratio = cx.mean_busy(&gpus).filter(|busy| *busy >= LOOKS_BUSY)?;
    let sm_active_ratio =
        mean_over(&gpus, |gpu| cx.unsuspended_mean(gpu, gpu.figures().get(metrics::SM_ACTIVE)))?;
    let is_shallow = sm_active_ratio < cx.advice.shallow_sm_active;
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
