//! A stretch of the run in which GPUs were clearly less busy than in the rest.

use model::activity::{Mean, WORKING_BUSY};
use model::evidence::Slowdown;
use model::{Finding, Series, TimeClass};

use super::context::{mean_over, sum_of};
use super::losses::{AFFECTED_SHARE, Loss};
use super::{Context, Gpu};
use crate::interval::Interval;

/// A slowdown leaves the GPUs no more than this share as busy as usual.
const SLOWED_RATIO: f64 = 0.8;

fn timeline<'a>(gpu: &Gpu<'a>) -> Option<&'a Series> {
    gpu.gpu.busy()?.timeline.as_ref()
}

/// The buckets in which there was work, but for the last, which may hold the start of the tail.
fn at_work(timeline: &Series) -> Vec<(f64, f64, f64)> {
    let mut buckets: Vec<_> = timeline.buckets().filter(|(.., busy)| *busy >= WORKING_BUSY).collect();
    buckets.pop();
    buckets
}

/// The mean of the buckets that start at such times.
fn level(buckets: &[(f64, f64, f64)], starts: impl Fn(f64) -> bool) -> Mean {
    let mut mean = Mean::default();
    buckets.iter().filter(|(from, ..)| starts(*from)).for_each(|(from, to, busy)| mean.add(*busy, to - from));
    mean
}

/// The run of buckets whose shortfalls from the mean add up to most.
fn slowest_stretch(buckets: &[(f64, f64, f64)]) -> Option<Interval> {
    let mean = level(buckets, |_| true).value()?;
    let (mut slowest, mut most) = (None, 0.0);
    let (mut since, mut shortfall) = (0.0, 0.0);
    for (from, to, busy) in buckets {
        if shortfall <= 0.0 {
            (since, shortfall) = (*from, 0.0);
        }
        shortfall += mean - busy;
        if shortfall > most {
            (slowest, most) = (Some(Interval { from: since, to: *to }), shortfall);
        }
    }
    slowest
}

pub fn find(cx: &Context) -> Option<Finding> {
    let mut gpus = cx.working_gpus()?;
    let timelines = gpus.iter().map(|gpu| Some((timeline(gpu)?, gpu.record.share)));
    let joint = Series::combine(&timelines.collect::<Option<Vec<_>>>()?, false)?;
    let (buckets, step) = (at_work(&joint), joint.step as f64);
    let stretch = slowest_stretch(&buckets)?;
    let is_slow = |time: f64| (stretch.from..stretch.to).contains(&time);
    let own = |gpu: &Gpu, slow: bool| level(&at_work(timeline(gpu)?), |time| is_slow(time) == slow).value();
    let fall = |gpu: &Gpu| Some(own(gpu, false)? - own(gpu, true)?);
    let worst = gpus.iter().filter_map(fall).reduce(f64::max)?;
    gpus.retain(|gpu| fall(gpu) >= Some(AFFECTED_SHARE * worst));
    let busy_ratio = mean_over(&gpus, |gpu| own(gpu, true))?;
    let usual_busy_ratio = mean_over(&gpus, |gpu| own(gpu, false))?;

    let (start, end) = cx.job.span();
    let [before, during, after] =
        [(f64::MIN, stretch.from), (stretch.from, stretch.to), (stretch.to, f64::MAX)]
            .map(|(from, to)| level(&buckets, |time| (from..to).contains(&time)).seconds);
    // A stretch that reaches the last bucket includes it.
    let slow_seconds = during + if after > 0.0 { 0.0 } else { step.min(end - stretch.to) };
    let shares: f64 = gpus.iter().map(|gpu| gpu.record.share).sum();
    let lost = (usual_busy_ratio - busy_ratio) * slow_seconds * shares;
    // A burst at either end does not show the usual pace, and a short warm-up is ordinary.
    let follows_work = before >= cx.min_seconds().max(2.0 * step);
    let is_long_warm_up = during > cx.trifling_seconds() && after >= during / 2.0;
    // Pauses lower a timeline too, and have findings of their own.
    let starved = sum_of(&gpus, TimeClass::Starved);
    if busy_ratio > SLOWED_RATIO * usual_busy_ratio
        || starved < lost / 2.0
        || !(follows_work || is_long_warm_up)
    {
        return None;
    }
    let evidence = Slowdown {
        busy_ratio,
        usual_busy_ratio,
        slow_seconds,
        since: stretch.from,
        before: cx.meanwhile(Interval { from: start, to: stretch.from }).filter(|_| follows_work),
    };
    let named = if gpus.len() < cx.job.gpus.len() { &gpus[..] } else { &[] };
    let finding = Finding { meanwhile: cx.meanwhile(stretch), ..evidence.finding().on(named) };
    cx.weigh(finding, lost.min(starved), Loss::OneOff, cx.advice.loss_share)
}
