//! Clocks lowered by heat or power.

use std::collections::{BTreeMap, HashSet};

use model::evidence::{Comparison, Evidence, RoutineCapping, ThrottleReason, Throttled};
use model::metrics::{self, Metric};
use model::{Code, Finding};

use super::peers::PeerValues;
use super::{Context, Gpu};
use crate::interval::Interval;
use crate::slowdown;

/// A GPU stands out if it is capped for this much more of the run than its peers.
const CAPPED_GAP: f64 = 0.3;
/// A GPU that is less than this share as busy as its peers draws less for that reason alone.
const AS_BUSY: f64 = 0.9;
/// Routine capping is mentioned only if it lasts for more than this share of the run.
const ROUTINE_SHARE: f64 = 0.5;

/// The GPUs that earlier rules found throttled through a fault of their node.
pub struct ThrottledGpus(HashSet<usize>);

impl ThrottledGpus {
    pub fn found(cx: &Context) -> Self {
        let faults = cx.found.iter().filter(|finding| matches!(finding.evidence, Evidence::Throttled(_)));
        Self(faults.flat_map(|fault| fault.gpus.iter().copied()).collect())
    }

    pub fn has(&self, gpu: &Gpu) -> bool {
        self.0.contains(&gpu.position)
    }

    /// Whether the GPU is among them, and was slowed for at least half of the interval.
    pub fn during(&self, gpu: &Gpu, interval: Interval) -> bool {
        let mut timelines = metrics::SLOWDOWNS.iter().filter_map(|reason| gpu.figures().timeline(reason));
        self.has(gpu) && timelines.any(|timeline| interval.mean(timeline) >= Some(0.5))
    }
}

fn counters(reason: ThrottleReason) -> &'static [&'static Metric] {
    match reason {
        ThrottleReason::Heat => &[metrics::SW_THERMAL, metrics::HW_THERMAL],
        ThrottleReason::Brake => &[metrics::POWER_BRAKE, metrics::HW_SLOWDOWN],
        ThrottleReason::PowerLimit => &[metrics::POWER_CAP],
    }
}

/// How long the GPU was throttled. A reason's counters overlap, so this is the longest of them.
fn seconds(gpu: &Gpu, reason: ThrottleReason) -> f64 {
    counters(reason).iter().filter_map(|counter| gpu.figures().total(counter)).fold(0.0, f64::max)
}

/// The share of the run in which the power limit slowed kernels. The driver's count goes on between
/// bursts of work, so it can far exceed the time that kernels ran.
fn capped_share(gpu: &Gpu) -> f64 {
    let counted = seconds(gpu, ThrottleReason::PowerLimit) / gpu.elapsed_seconds.max(1e-9);
    counted.min(busy_share(gpu).unwrap_or(1.0))
}

fn busy_share(gpu: &Gpu) -> Option<f64> {
    gpu.busy()?.mean
}

/// Whether the GPU really was slowed for this reason, and for long enough to matter.
fn was_slowed(cx: &Context, gpu: &Gpu, reason: ThrottleReason) -> bool {
    let least = cx.advice.least_slowdown(gpu.elapsed_seconds);
    counters(reason).iter().any(|counter| {
        gpu.figures().total(counter) >= Some(least) && slowdown::is_real(cx.job, gpu, counter, cx.advice)
    })
}

pub fn thermal(cx: &Context) -> Option<Finding> {
    let hot = cx.gpus().filter(|gpu| was_slowed(cx, gpu, ThrottleReason::Heat));
    Some(Finding { code: Code::ThermalThrottled, ..fault(cx, hot.collect(), ThrottleReason::Heat)? })
}

/// Leaves out the GPUs that [`thermal`] has already blamed.
pub fn power(cx: &Context) -> Option<Finding> {
    let hot = ThrottledGpus::found(cx);
    let gpus: Vec<Gpu> = cx.gpus().filter(|gpu| !hot.has(gpu)).collect();
    let braked = gpus.iter().copied().filter(|gpu| was_slowed(cx, gpu, ThrottleReason::Brake));
    fault(cx, braked.collect(), ThrottleReason::Brake)
        .or_else(|| fault(cx, unfairly_capped(cx, &gpus), ThrottleReason::PowerLimit))
}

/// The finding for these throttled GPUs, if there are any. It lists the worst first.
fn fault(cx: &Context, mut gpus: Vec<Gpu>, reason: ThrottleReason) -> Option<Finding> {
    gpus.sort_by(|a, b| seconds(b, reason).total_cmp(&seconds(a, reason)));
    let worst = gpus.first()?;
    let throttled_seconds = seconds(worst, reason);
    let counter =
        counters(reason).iter().find(|one| worst.figures().total(one) == Some(throttled_seconds))?;
    let buckets = worst.figures().timeline(counter).into_iter().flat_map(|series| series.buckets());
    let slowed: Vec<_> = buckets.filter(|(.., share)| *share >= 0.5).collect();
    let clock_meanwhile = |gpu: &Gpu| {
        let timeline = gpu.figures().timeline(metrics::SM_CLOCK)?;
        let mut clocks: Vec<f64> =
            slowed.iter().filter_map(|(from, to, _)| timeline.mean_between(*from, *to)).collect();
        // The median, because the buckets at either end hold some of the usual clock.
        clocks.sort_by(f64::total_cmp);
        clocks.get(clocks.len() / 2).copied()
    };
    let is_peer = |other: &Gpu| {
        other.identity().model == worst.identity().model
            && !cx.is_idle(other)
            && seconds(other, reason) < throttled_seconds / 2.0
    };
    let clock = clock_meanwhile(worst);
    let peers_clocks = cx.gpus().filter(is_peer).filter_map(|other| clock_meanwhile(&other));
    let clocks = clock.and_then(|own| PeerValues::new([own].into_iter().chain(peers_clocks).collect()));
    let evidence = Throttled {
        throttled_seconds,
        peak_celsius: worst.figures().max(metrics::TEMPERATURE).filter(|_| reason == ThrottleReason::Heat),
        power_limit_watts: worst.record.gpu.power_limit().filter(|_| reason == ThrottleReason::PowerLimit),
        reason,
        since: slowed.first().map(|(from, ..)| *from),
        clock,
        peers_clock: clocks.map(|clocks| clocks.compare(0).peers),
        were_all_idle: gpus.iter().all(|gpu| cx.is_idle(gpu)),
        lost_seconds: None,
        delayed_gpus: None,
    };
    Some(evidence.finding().on(&gpus))
}

/// The GPUs whose power limit is lower than their peers', or that are capped without drawing more.
/// A GPU with more work than its peers meets its cap sooner, which is no fault of the node.
fn unfairly_capped<'a>(cx: &Context, gpus: &[Gpu<'a>]) -> Vec<Gpu<'a>> {
    let mut by_model: BTreeMap<_, Vec<Gpu>> = BTreeMap::new();
    for gpu in gpus.iter().filter(|gpu| gpu.is_whole() && !cx.is_idle(gpu)) {
        by_model.entry(&gpu.identity().model).or_default().push(*gpu);
    }
    let mut capped = Vec::new();
    for peers in by_model.values() {
        let compare = |value: fn(&Gpu) -> Option<f64>| -> BTreeMap<usize, Comparison> {
            let (positions, values): (Vec<_>, _) =
                peers.iter().filter_map(|gpu| Some((gpu.position, value(gpu)?))).unzip();
            let Some(values) = PeerValues::new(values) else { return BTreeMap::new() };
            positions.into_iter().zip((0..).map(|index| values.compare(index))).collect()
        };
        let limits = compare(|gpu| gpu.record.gpu.power_limit());
        let shares = compare(|gpu| gpu.figures().total(metrics::POWER_CAP).map(|_| capped_share(gpu)));
        let draws = compare(|gpu| gpu.figures().mean(metrics::POWER));
        let clocks = compare(|gpu| gpu.figures().mean(metrics::SM_CLOCK));
        let loads = compare(busy_share);
        capped.extend(peers.iter().filter(|gpu| {
            let [limit, share, draw, clock, load] =
                [&limits, &shares, &draws, &clocks, &loads].map(|all| all.get(&gpu.position));
            let has_lower_limit = limit.is_some_and(|limit| limit.own < 0.95 * limit.peers);
            let stands_out = share.is_some_and(|share| share.own - share.peers >= CAPPED_GAP);
            // Peers just under the limit draw a little less, but then they are hardly faster.
            let is_slow = clock.is_some_and(|clock| clock.own < cx.advice.slow_clock * clock.peers);
            let margin = if is_slow { 1.1 } else { 1.01 };
            let draws_no_more = draw.is_some_and(|draw| draw.own <= margin * draw.peers);
            let works_in_bursts = !is_slow && load.is_some_and(|load| load.own < AS_BUSY * load.peers);
            was_slowed(cx, gpu, ThrottleReason::PowerLimit)
                && (has_lower_limit || (stands_out && draws_no_more && !works_in_bursts))
        }));
    }
    capped
}

/// Capping that is nobody's fault.
pub fn routine_capping(cx: &Context) -> Option<Finding> {
    let is_known = |gpu: &Gpu| cx.covered(gpu.figures().get(metrics::POWER_CAP)).is_some();
    let working: Vec<Gpu> = cx.gpus().filter(|gpu| !cx.is_idle(gpu) && is_known(gpu)).collect();
    let capped_ratio = working.iter().map(capped_share).sum::<f64>() / working.len().max(1) as f64;
    (capped_ratio > ROUTINE_SHARE).then(|| RoutineCapping { capped_ratio }.finding())
}
