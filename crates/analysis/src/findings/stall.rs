//! GPUs that are busy but draw almost no power, as in a collective that never completes.

use model::activity::{MANY_SMS, Mean, SPINNING_BUSY};
use model::evidence::Stall;
use model::{Advice, Finding, JobState, MUCH_MORE, Series, Severity, TimeClass, metrics};

use super::throttling::ThrottledGpus;
use super::{Context, Gpu, peers};
use crate::interval::Interval;

/// A stretch shorter than this share of the run is a barrier or a checkpoint, unless it lasts so long.
const LEAST_SHARE: f64 = 0.02;
const ENOUGH_SECONDS: f64 = 3600.0;
/// A kernel that hangs leaves no gaps. GPUs that are less busy than this are still being given new ones.
const HUNG_BUSY: f64 = 0.97;
/// A stall has no peak of power above this many times the highest mean that it may have.
const PEAK_MARGIN: f64 = 1.5;

pub fn find(cx: &Context) -> Option<Finding> {
    let is_comparable = |gpu: &Gpu| {
        gpu.is_whole() && cx.busy(gpu).is_some() && cx.covered(gpu.figures().get(metrics::POWER)).is_some()
    };
    // A log's GPUs are not grouped by their memory here, because a rank that has died holds none.
    let gpus: Vec<Gpu> = cx.gpus().filter(is_comparable).collect();
    let least_seconds = cx.min_seconds().max(ENOUGH_SECONDS.min(LEAST_SHARE * cx.job.elapsed_seconds));
    let (stall, step) = longest_spin(cx, &gpus).filter(|(stall, _)| stall.seconds() >= least_seconds)?;
    // A throttled GPU draws little too, and makes its peers spin.
    let throttled = ThrottledGpus::found(cx);
    if gpus.iter().any(|gpu| throttled.during(gpu, stall)) {
        return None;
    }
    let average = |gpus: &[Gpu], metric| {
        let mut all = Mean::default();
        let timelines = gpus.iter().filter_map(|gpu| gpu.figures().timeline(metric));
        timelines.filter_map(|timeline| stall.mean(timeline)).for_each(|value| all.add(value, 1.0));
        all.value()
    };
    // A GPU that is as busy as the rest, and draws only a little more, is no different from them.
    let low_watts = average(
        &Vec::from_iter(gpus.iter().copied().filter(|gpu| spin_test(cx, gpu)(stall))),
        metrics::POWER,
    )?;
    let spins = |gpu: &&Gpu| {
        let [busy, watts, active] = [metrics::UTILIZATION, metrics::POWER, metrics::SM_ACTIVE]
            .map(|metric| average(&[**gpu], metric));
        busy >= Some(SPINNING_BUSY) && watts < Some(MUCH_MORE * low_watts) && active < Some(MANY_SMS)
    };
    let (spinning, odd): (Vec<Gpu>, Vec<Gpu>) = gpus.iter().partition(spins);
    let first = spinning.first()?;
    let power_watts = average(&spinning, metrics::POWER)?;
    let working_watts = first.working_watts().filter(|top| *top >= MUCH_MORE * power_watts);
    let timed_out = cx.job.state() == JobState::Timeout;
    let busy_ratio = average(&spinning, metrics::UTILIZATION)?;
    // Power that was low from first to last, or with gaps between kernels, may be all that the work needs.
    let may_be_light_work =
        (working_watts.is_none() || busy_ratio < HUNG_BUSY) && odd.is_empty() && !timed_out;
    let reaches_end = stall.to + 2.0 * step >= cx.job.span().1 - first.gpu_time[TimeClass::Tail];
    // The stall reaches into the buckets at either end, but no further than their mean power allows. The
    // budget has those parts exactly, together with any other stalls.
    let part_of = |from: f64| {
        let watts = first.figures().timeline(metrics::POWER)?.mean_between(from, from + step)?;
        Some(working_watts.map_or(1.0, |top| ((top - watts) / (top - power_watts)).clamp(0.0, 1.0)) * step)
    };
    let at_ends: f64 = [stall.from - step, stall.to].into_iter().filter_map(part_of).sum();
    let stalled_seconds = first.spinning().0.clamp(stall.seconds(), stall.seconds() + at_ends);
    let evidence = Stall {
        stalled_seconds,
        busy_ratio,
        power_watts,
        power_limit_watts: first.record.gpu.power_limit(),
        working_watts,
        since: stall.from,
        spinning_gpus: spinning.iter().map(|gpu| gpu.position).collect(),
        odd_busy_ratio: average(&odd, metrics::UTILIZATION),
        is_hang: reaches_end
            && !may_be_light_work
            && (timed_out || (working_watts.is_some() && cx.job.state() != JobState::Completed)),
    };
    let finding = Finding { meanwhile: cx.meanwhile(stall), ..evidence.finding().on(&odd) };
    if may_be_light_work {
        return (spinning.len() > 1).then_some(Finding { severity: Severity::Note, ..finding });
    }
    Some(cx.charge(finding, stalled_seconds * gpus.len() as f64))
}

/// The longest stretch in which at least half of the GPUs spun, and the length of a timeline's bucket.
fn longest_spin(cx: &Context, gpus: &[Gpu]) -> Option<(Interval, f64)> {
    let tests: Vec<_> = gpus.iter().map(|gpu| spin_test(cx, gpu)).collect();
    let few_spin = |cell: &Interval| 2 * tests.iter().filter(|spun| spun(*cell)).count() < gpus.len().max(1);
    let cells = peers::cells(Interval::of(cx.job), gpus, metrics::POWER);
    let longest = (cells.split(few_spin))
        .filter_map(|cells| Some(Interval { from: cells.first()?.from, to: cells.last()?.to }))
        .max_by(|a, b| a.seconds().total_cmp(&b.seconds()));
    longest.zip(cells.iter().map(|cell| cell.seconds()).reduce(f64::max))
}

/// Returns a function that tells whether the GPU spun during an interval.
fn spin_test(cx: &Context, gpu: &Gpu) -> impl Fn(Interval) -> bool {
    // A small card rests at over a quarter of its limit, and a log may not give the limit. So the card's
    // own levels count too, and the site's setting scales both.
    let by_limit = gpu.record.gpu.power_limit().unwrap_or(0.0) * cx.advice.stall_power;
    let scale = (cx.advice.stall_power / Advice::default().stall_power).min(1.0);
    let near_idle = by_limit.max(scale * gpu.spinning_watts(gpu.activity.bands.top_watts().unwrap_or(0.0)));
    let [power, busy, active] = [metrics::POWER, metrics::UTILIZATION, metrics::SM_ACTIVE]
        .map(|metric| gpu.figures().timeline(metric));
    move |interval| {
        let mean = |timeline: Option<&Series>| interval.mean(timeline?);
        let peak = power.and_then(|power| power.max_between(interval.from, interval.to));
        mean(power).is_some_and(|watts| watts <= near_idle)
            && peak <= Some(PEAK_MARGIN * near_idle)
            && mean(busy) >= Some(SPINNING_BUSY)
            && mean(active) < Some(MANY_SMS)
            && mean(cx.job.metrics.timeline(metrics::SUSPENDED)).is_none()
    }
}
