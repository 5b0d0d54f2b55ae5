//! GPUs that are busy but draw almost no power, as in a collective that never completes.

use model::evidence::Stall;
use model::{Finding, Series, metrics};

use super::throttling::ThrottledGpus;
use super::{Context, Gpu, peers};
use crate::interval::Interval;

/// A GPU that spins is at least this busy.
const SPINNING_BUSY: f64 = 0.9;
/// A GPU with this much SM activity is computing. A collective that spins occupies only a few SMs.
const COMPUTING_SM_ACTIVE: f64 = 0.5;
/// A stretch shorter than this share of the run is a barrier or a checkpoint.
const LEAST_SHARE: f64 = 0.02;

pub fn find(cx: &Context) -> Option<Finding> {
    let is_comparable = |gpu: &Gpu| {
        let has_power =
            cx.covered(gpu.figures().get(metrics::POWER)).is_some() && gpu.record.gpu.power_limit().is_some();
        gpu.is_whole() && cx.busy(gpu).is_some() && has_power
    };
    // A log's GPUs are not grouped by their memory here, because a rank that has died holds none.
    let gpus: Vec<Gpu> = cx.gpus().filter(is_comparable).collect();
    let least_seconds = cx.min_seconds().max(LEAST_SHARE * cx.job.elapsed_seconds);
    let stall = longest_spin(cx, &gpus).filter(|stall| stall.seconds() >= least_seconds)?;
    // A throttled GPU draws little too, and makes its peers spin.
    let throttled = ThrottledGpus::found(cx);
    if gpus.iter().any(|gpu| throttled.during(gpu, stall)) {
        return None;
    }
    let (spinning, odd): (Vec<Gpu>, Vec<Gpu>) = gpus.iter().partition(|gpu| spin_test(cx, gpu)(stall));
    let average = |gpus: &[Gpu], metric| {
        let mut all = peers::Mean::default();
        let timelines = gpus.iter().filter_map(|gpu| gpu.figures().timeline(metric));
        timelines.filter_map(|timeline| stall.mean(timeline)).for_each(|value| all.add(value, 1.0));
        all.value()
    };
    let evidence = Stall {
        stalled_seconds: stall.seconds(),
        busy_ratio: average(&spinning, metrics::UTILIZATION)?,
        power_watts: average(&spinning, metrics::POWER)?,
        power_limit_watts: spinning.first()?.record.gpu.power_limit()?,
        since: stall.from,
        spinning_gpus: spinning.len(),
        odd_busy_ratio: average(&odd, metrics::UTILIZATION),
    };
    Some(evidence.finding().on(&odd))
}

/// The longest stretch in which at least half of the GPUs spun.
fn longest_spin(cx: &Context, gpus: &[Gpu]) -> Option<Interval> {
    let tests: Vec<_> = gpus.iter().map(|gpu| spin_test(cx, gpu)).collect();
    let few_spin = |cell: &Interval| 2 * tests.iter().filter(|spun| spun(*cell)).count() < gpus.len().max(1);
    (peers::cells(Interval::of(cx.job), gpus, metrics::POWER).split(few_spin))
        .filter_map(|cells| Some(Interval { from: cells.first()?.from, to: cells.last()?.to }))
        .max_by(|a, b| a.seconds().total_cmp(&b.seconds()))
}

/// Returns a function that tells whether the GPU spun during an interval.
fn spin_test(cx: &Context, gpu: &Gpu) -> impl Fn(Interval) -> bool {
    let near_idle = gpu.record.gpu.power_limit().map(|limit| limit * cx.advice.stall_power);
    let [power, busy, active] = [metrics::POWER, metrics::UTILIZATION, metrics::SM_ACTIVE]
        .map(|metric| gpu.figures().timeline(metric));
    move |interval| {
        let mean = |timeline: Option<&Series>| interval.mean(timeline?);
        mean(power).is_some_and(|watts| Some(watts) <= near_idle)
            && mean(busy) >= Some(SPINNING_BUSY)
            && mean(active) < Some(COMPUTING_SM_ACTIVE)
    }
}
