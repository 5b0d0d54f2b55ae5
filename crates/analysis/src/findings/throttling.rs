//! Clocks lowered by heat or power.

use std::collections::BTreeMap;

use model::metrics::{self, Metric, human};
use model::{Code, Finding, Owner, Severity};

use super::peers::{Spread, onset};
use super::{Case, Gpu};
use crate::slowdown;

const THERMAL: [&Metric; 2] = [metrics::SW_THERMAL, metrics::HW_THERMAL];
/// How much more of the run than its peers a GPU must be capped to stand out.
const CAPPED_GAP: f64 = 0.3;
/// A GPU that is capped for more than this share of the run is held by its limit.
const ROUTINE_SHARE: f64 = 0.5;

fn longest(gpu: &Gpu, reasons: &[&Metric]) -> f64 {
    reasons.iter().filter_map(|reason| gpu.figures().total(reason)).fold(0.0, f64::max)
}

fn capped_share(gpu: &Gpu) -> f64 {
    longest(gpu, &[metrics::POWER_CAP]) / gpu.elapsed_seconds.max(1e-9)
}

fn matters(case: &Case, gpu: &Gpu, reasons: &[&Metric]) -> bool {
    let least = case.advice.least_slowdown(gpu.elapsed_seconds);
    reasons.iter().any(|reason| {
        gpu.figures().total(reason) >= Some(least) && slowdown::is_real(case.job, gpu, reason, case.advice)
    })
}

/// The slowdowns that are a node's fault.
pub fn faults(case: &Case) -> Vec<Finding> {
    let (hot, others): (Vec<Gpu>, Vec<Gpu>) = case.gpus().partition(|gpu| matters(case, gpu, &THERMAL));
    [thermal(case, hot), power(case, &others)].into_iter().flatten().collect()
}

/// Whether GPUs were slowed for so long that the job's others may have spent it waiting.
pub fn may_explain_waiting(case: &Case, faults: &[Finding]) -> bool {
    let least = case.advice.straggler_share * case.job.elapsed_seconds;
    let is_long =
        |fault: &Finding| fault.evidence.get("throttled_seconds").is_some_and(|seconds| *seconds >= least);
    faults.iter().any(|fault| is_long(fault) && fault.gpus.len() < case.job.gpus.len())
}

/// Puts the worst first, and says when its slowdown began and at what clock it then ran.
fn worst(case: &Case, gpus: &mut [Gpu], reasons: &[&Metric]) -> Option<(f64, String)> {
    gpus.sort_by(|a, b| longest(b, reasons).total_cmp(&longest(a, reasons)));
    let (gpu, mut details) = (gpus.first()?, String::new());
    let seconds = longest(gpu, reasons);
    let reason = reasons.iter().find(|reason| gpu.figures().total(reason) == Some(seconds))?;
    let buckets = gpu.figures().timeline(reason).into_iter().flat_map(|series| series.buckets());
    let slowed: Vec<_> = buckets.filter(|(.., share)| *share >= 0.5).collect();
    let clock = |gpu: &Gpu| {
        let timeline = gpu.figures().timeline(metrics::SM_CLOCK)?;
        let mut clocks: Vec<f64> =
            slowed.iter().filter_map(|(from, to, _)| timeline.mean_between(*from, *to)).collect();
        // The median, since the buckets at either end hold some of the usual clock.
        clocks.sort_by(f64::total_cmp);
        clocks.get(clocks.len() / 2).copied()
    };
    if let Some((from, ..)) = slowed.first() {
        details = format!(", {}", onset(case.job, *from));
    }
    if let Some(own) = clock(gpu) {
        details += &format!(", at {}", human::megahertz(own));
        let is_peer = |other: &Gpu| {
            other.identity().model == gpu.identity().model
                && !case.is_idle(other)
                && longest(other, reasons) < seconds / 2.0
        };
        let clocks =
            std::iter::once(own).chain(case.gpus().filter(is_peer).filter_map(|other| clock(&other)));
        if let Some(spread) = Spread::new(clocks.collect()) {
            details += &format!(" against {} on the others", human::megahertz(spread.own_and_peers(0).1));
        }
    }
    let more = (gpus.len() > 1)
        .then(|| format!(" So {} {}.", if gpus.len() == 2 { "was" } else { "were" }, case.names(&gpus[1..])));
    Some((seconds, format!("for {}{details}.{}", human::duration(seconds), more.unwrap_or_default())))
}

fn thermal(case: &Case, mut hot: Vec<Gpu>) -> Option<Finding> {
    let (seconds, details) = worst(case, &mut hot, &THERMAL)?;
    let peak = hot[0].figures().max(metrics::TEMPERATURE);
    let reached = peak.map(|peak| format!("reached {peak:.0} C and ")).unwrap_or_default();
    let message = format!("{} {reached}was thermally throttled {details}", case.name(&hot[0]));
    let headline = if hot.iter().all(|gpu| case.is_idle(gpu)) {
        format!("{} overheated with no work to do", counted(hot.len(), "GPU"))
    } else {
        format!("{} slowed this job", counted(hot.len(), "hot GPU"))
    };
    let finding = case.node_fault(Code::ThermalThrottled, &hot, headline, message, "Check the cooling of");
    Some(finding.with("throttled_seconds", seconds).with("peak_celsius", peak))
}

/// `one hot GPU`, `2 hot GPUs`
pub fn counted(count: usize, noun: &str) -> String {
    if count == 1 { format!("one {noun}") } else { human::count(count, noun) }
}

/// A GPU that does more work than its peers meets its cap sooner, through no fault of the
/// node's. It is at fault if its limit is lower, or it is capped without drawing more.
fn unfairly_capped<'a>(case: &Case, gpus: &[Gpu<'a>]) -> Vec<Gpu<'a>> {
    let mut by_model: BTreeMap<_, Vec<Gpu>> = BTreeMap::new();
    for gpu in gpus.iter().filter(|gpu| gpu.is_whole() && !case.is_idle(gpu)) {
        by_model.entry(&gpu.gpu.identity().model).or_default().push(*gpu);
    }
    let mut capped = Vec::new();
    for peers in by_model.values() {
        // Each GPU's own value and its peers' median, by its position in the job.
        let compare = |value: fn(&Gpu) -> Option<f64>| -> BTreeMap<usize, (f64, f64)> {
            let (positions, values): (Vec<_>, _) =
                peers.iter().filter_map(|gpu| Some((gpu.position, value(gpu)?))).unzip();
            let spread = Spread::new(values);
            let pairs = positions.into_iter().enumerate();
            pairs
                .filter_map(|(place, position)| Some((position, spread.as_ref()?.own_and_peers(place))))
                .collect()
        };
        let limits = compare(|gpu| gpu.record.gpu.power_limit());
        let shares = compare(|gpu| gpu.figures().total(metrics::POWER_CAP).map(|_| capped_share(gpu)));
        let draws = compare(|gpu| gpu.figures().mean(metrics::POWER));
        let clocks = compare(|gpu| gpu.figures().mean(metrics::SM_CLOCK));
        capped.extend(peers.iter().filter(|gpu| {
            let has_lower_limit = limits.get(&gpu.position).is_some_and(|(own, peers)| *own < 0.95 * peers);
            let stands_out = shares.get(&gpu.position).is_some_and(|(own, peers)| own - peers >= CAPPED_GAP);
            // Peers just under the limit draw a little less, but are then hardly faster.
            let is_slow =
                clocks.get(&gpu.position).is_some_and(|(own, peers)| *own < case.advice.slow_clock * peers);
            let margin = if is_slow { 1.1 } else { 1.01 };
            let draws_no_more = draws.get(&gpu.position).is_some_and(|(own, peers)| *own <= margin * peers);
            matters(case, gpu, &[metrics::POWER_CAP]) && (has_lower_limit || (stands_out && draws_no_more))
        }));
    }
    capped
}

fn power(case: &Case, gpus: &[Gpu]) -> Option<Finding> {
    let brakes = [metrics::POWER_BRAKE, metrics::HW_SLOWDOWN];
    let mut braked: Vec<Gpu> = gpus.iter().copied().filter(|gpu| matters(case, gpu, &brakes)).collect();
    if let Some((seconds, details)) = worst(case, &mut braked, &brakes) {
        let message =
            format!("{} was slowed by the hardware's own protection {details}", case.name(&braked[0]));
        let headline = format!("{} slowed this job", counted(braked.len(), "power-starved GPU"));
        let finding = case.node_fault(
            Code::PowerCapped,
            &braked,
            headline,
            message,
            "Check the power supply and cooling of",
        );
        return Some(finding.with("throttled_seconds", seconds));
    }
    let cap = [metrics::POWER_CAP];
    let mut capped = unfairly_capped(case, gpus);
    let (seconds, details) = worst(case, &mut capped, &cap)?;
    let limit = capped[0].record.gpu.power_limit();
    let of = limit.map(|limit| format!(" of {}", human::watts(limit))).unwrap_or_default();
    let message =
        format!("Unlike its peers, {} was held back by its power limit{of} {details}", case.name(&capped[0]));
    let headline = format!("{} slowed this job", counted(capped.len(), "power-capped GPU"));
    let finding = case.node_fault(Code::PowerCapped, &capped, headline, message, "Check the power limit of");
    Some(finding.with("throttled_seconds", seconds).with("power_limit_watts", limit))
}

/// Capping that is nobody's fault is worth a word only where it governed most of the run.
pub fn routine_capping(case: &Case) -> Option<Finding> {
    let working: Vec<Gpu> = case
        .gpus()
        .filter(|gpu| !case.is_idle(gpu) && case.covered(gpu.figures().get(metrics::POWER_CAP)).is_some())
        .collect();
    let share = working.iter().map(capped_share).sum::<f64>() / working.len().max(1) as f64;
    let message = format!(
        "The power limit set the clocks for {} of the time. That is routine for GPUs that work hard, and no node is at fault.",
        human::percent(share)
    );
    let headline = "the job ran at the GPUs' power limit".to_owned();
    let action = "Nothing to mend; lower-precision arithmetic does more within the same limit".to_owned();
    let finding = Finding::new(Code::PowerCapped, Severity::Note, Owner::Neither, headline, message, action);
    (share > ROUTINE_SHARE).then(|| finding.with("capped_ratio", share))
}
