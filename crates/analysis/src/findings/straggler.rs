//! One GPU that its peers wait for.
//!
//! Ranks that wait in MPI or NCCL spin, so CPU time says nothing, and utilisation may be 100% on
//! all GPUs. The straggler is the GPU whose SMs stay active while its peers' fall idle. Without SM
//! activity, it is the one that is busier, or the one whose clock is low while all are busy.
//! In such a moment it is said to lead its peers.

use std::collections::HashSet;

use model::activity::Mean;
use model::evidence::{Comparison, Straggler};
use model::metrics::{self, Metric};
use model::{Finding, JobRank, Owner, Severity, TimeClass};

use super::peers::{self, PeerValues};
use super::throttling::ThrottledGpus;
use super::{Context, Gpu, programs};
use crate::interval::Interval;

/// Peers that are less busy than this have no work at all, so they are not waiting.
const PEERS_WORKING: f64 = 0.02;
/// A GPU that is this busy may be spinning in a collective.
const MAY_SPIN: f64 = 0.8;
/// A GPU with a slow clock need lead by only this part of `straggler_gap`.
const SLOW_GAP_SHARE: f64 = 1.0 / 3.0;
/// Where the time at the power cap is unknown, drawing this share of the limit counts as capped.
const AT_LIMIT: f64 = 0.9;

/// GPUs that work together, and when they did.
struct Group<'a> {
    gpus: Vec<Gpu<'a>>,
    interval: Interval,
}

/// One GPU's figures over the time in which it led its group.
struct Lead<'a> {
    gpu: Gpu<'a>,
    /// The metric that stands for work: SM activity, or else utilisation.
    signal: &'static Metric,
    group: Vec<usize>,
    totals: LeadTotals,
}

#[derive(Default)]
struct LeadTotals {
    since: Option<f64>,
    own: Mean,
    peers: Mean,
    own_clock: Mean,
    peers_clock: Mean,
    slow_seconds: f64,
    lost_to_clock: f64,
    lost_to_work: f64,
}

pub fn find(cx: &Context) -> Option<Finding> {
    let throttled = ThrottledGpus::found(cx);
    let candidates = groups(cx).into_iter().filter_map(|group| worst_lead(cx, &group, &throttled));
    let Lead { gpu, signal, group, totals: lead } =
        candidates.max_by(|a, b| a.totals.own.seconds.total_cmp(&b.totals.own.seconds))?;

    let is_node_fault = lead.slow_seconds >= lead.own.seconds / 2.0
        && (throttled.has(&gpu) || !was_at_power_limit(&gpu, lead.slow_seconds));
    let gap = lead.own.value().zip(lead.peers.value()).map(|(own, peers)| own - peers);
    // A slow clock is evidence only against the node. To blame the job takes the whole gap.
    if !is_node_fault && gap? < cx.advice.straggler_gap {
        return None;
    }
    let lost = if is_node_fault && lead.lost_to_clock > 0.0 { lead.lost_to_clock } else { lead.lost_to_work };
    let clocks = lead.own_clock.value().zip(lead.peers_clock.value());
    let evidence = Straggler {
        lost_seconds: (lost > 0.0).then_some(lost),
        waiting_seconds: lead.own.seconds,
        own_ratio: lead.own.value(),
        peers_ratio: lead.peers.value(),
        since: lead.since.unwrap_or(0.0),
        signal,
        group: group.clone(),
        clocks: clocks.map(|(own, peers)| Comparison { own, peers }),
        is_busier: gap.unwrap_or(0.0) >= cx.advice.straggler_gap * SLOW_GAP_SHARE,
    };
    let lost_gpu_seconds = evidence.lost_seconds.map(|lost| lost * group.len() as f64);
    let finding = Finding { lost_gpu_seconds, ..evidence.finding().on(&[gpu]) };
    Some(match lost_gpu_seconds {
        _ if is_node_fault => Finding { severity: Severity::Fault, owner: Owner::Node, ..finding },
        // The stages of a pipeline are never quite even.
        Some(lost) if cx.share(lost) < cx.advice.loss_share => {
            Finding { severity: Severity::Note, ..finding }
        }
        lost => cx.charge(finding, lost.unwrap_or(0.0)),
    })
}

/// The GPUs of each launch, while it ran. With no ranks to go by, those of each program.
fn groups<'a>(cx: &Context<'a>) -> Vec<Group<'a>> {
    let eligible: Vec<Gpu> =
        cx.gpus().filter(|gpu| gpu.is_whole() && cx.busy(gpu).is_some() && !cx.is_idle(gpu)).collect();
    if cx.job.ranks.iter().filter(|rank| !rank.identity().gpus.is_empty()).count() <= 1 {
        let programs = programs::group(cx, eligible).into_iter();
        return programs.map(|gpus| Group { gpus, interval: Interval::of(cx.job) }).collect();
    }
    let of_launch = |ranks: &[JobRank]| {
        let used: HashSet<_> = ranks
            .iter()
            .flat_map(|rank| rank.identity().gpus.iter().map(|uuid| (&rank.node, uuid)))
            .collect();
        let is_used =
            |gpu: &Gpu| gpu.identity().uuid.as_ref().is_some_and(|uuid| used.contains(&(&gpu.node, uuid)));
        let from = ranks.iter().map(|rank| rank.record.start).min()?.as_duration().as_secs_f64();
        let to = ranks.iter().map(|rank| rank.record.end).max()?.as_duration().as_secs_f64();
        Some(Group {
            gpus: eligible.iter().copied().filter(is_used).collect(),
            interval: Interval { from, to },
        })
    };
    // Processes without ranks are separate programs, which wait for nobody.
    cx.job
        .ranks_by_launch()
        .filter(|ranks| ranks[0].identity().rank.is_some())
        .filter_map(of_launch)
        .collect()
}

/// The lead that cost the group most, among those that lasted long enough.
fn worst_lead<'a>(cx: &Context, group: &Group<'a>, throttled: &ThrottledGpus) -> Option<Lead<'a>> {
    let group_size = Some(group.gpus.len()).filter(|size| *size >= 2)?;
    let has_sm = group.gpus.iter().all(|gpu| cx.covered(gpu.figures().get(metrics::SM_ACTIVE)).is_some());
    let signal = if has_sm { metrics::SM_ACTIVE } else { metrics::UTILIZATION };
    let leaders: Vec<Lead> = (group.gpus.iter().zip(lead_totals(cx, group, signal, throttled)))
        .filter(|(_, totals)| totals.own.seconds >= cx.advice.straggler_share * cx.job.elapsed_seconds)
        // A GPU that spins looks busier than the one that it waits for.
        .filter(|(gpu, totals)| {
            gpu.gpu_time[TimeClass::Waiting] < cx.advice.straggler_gap * totals.own.seconds
        })
        .map(|(gpu, totals)| Lead { gpu: *gpu, signal, group: Vec::new(), totals })
        .collect();
    // Where half or more lead, the others are doing something else, not waiting.
    let is_minority = 2 * leaders.len() < group_size.max(3);
    let lost = |lead: &Lead| lead.totals.lost_to_clock.max(lead.totals.lost_to_work);
    let worst = leaders.into_iter().max_by(|a, b| lost(a).total_cmp(&lost(b))).filter(|_| is_minority)?;
    Some(Lead { group: group.gpus.iter().map(|gpu| gpu.position).collect(), ..worst })
}

/// Compares the group's GPUs cell by cell, and returns the totals of each.
fn lead_totals(cx: &Context, group: &Group, signal: &Metric, throttled: &ThrottledGpus) -> Vec<LeadTotals> {
    let Group { gpus, interval } = group;
    let is_one_model = gpus.iter().all(|gpu| gpu.identity().model == gpus[0].identity().model);
    let mut leads: Vec<LeadTotals> = gpus.iter().map(|_| LeadTotals::default()).collect();
    let cells = peers::cells(*interval, gpus, signal);
    let [signals, clocks] =
        [signal, metrics::SM_CLOCK].map(|metric| PeerValues::in_cells(&cells, gpus, metric));
    for ((cell, signals), clocks) in cells.iter().zip(signals).zip(clocks) {
        let Some(signals) = signals else { continue };
        let mean_signal = signals.mean();
        let seconds = cell.seconds();
        for (index, (gpu, lead)) in gpus.iter().zip(&mut leads).enumerate() {
            let Comparison { own, peers } = signals.compare(index);
            let clock = clocks.as_ref().filter(|_| is_one_model).map(|clocks| clocks.compare(index));
            let is_slow = match clock {
                Some(clock) => clock.own < cx.advice.slow_clock * clock.peers,
                None => throttled.during(gpu, *cell),
            };
            let is_busier =
                own - peers >= cx.advice.straggler_gap * if is_slow { SLOW_GAP_SHARE } else { 1.0 };
            let all_may_spin = signal == metrics::UTILIZATION && own.min(peers) >= MAY_SPIN;
            if peers < PEERS_WORKING || !(is_busier || (is_slow && all_may_spin)) {
                continue;
            }
            lead.since.get_or_insert(cell.from);
            lead.own.add(own, seconds);
            lead.peers.add(peers, seconds);
            if is_slow {
                lead.slow_seconds += seconds;
            }
            if let Some(clock) = clock.filter(|_| is_slow) {
                lead.own_clock.add(clock.own, seconds);
                lead.peers_clock.add(clock.peers, seconds);
                lead.lost_to_clock += seconds * (1.0 - clock.own / clock.peers);
            }
            if is_busier {
                // Spread evenly, the same work would have taken `mean_signal / own` of the time.
                lead.lost_to_work += seconds * (1.0 - mean_signal / own).max(0.0);
            }
        }
    }
    leads
}

/// Whether the power limit explains the GPU's slow clock. The GPU with the most work meets its limit
/// first, so that is the job's doing.
fn was_at_power_limit(gpu: &Gpu, slow_seconds: f64) -> bool {
    let draws_its_limit = || {
        let watts = gpu.figures().get(metrics::POWER).and_then(|power| power.p95);
        watts.zip(gpu.record.gpu.power_limit()).is_some_and(|(watts, limit)| watts >= AT_LIMIT * limit)
    };
    gpu.figures()
        .total(metrics::POWER_CAP)
        .map_or_else(draws_its_limit, |capped| capped >= slow_seconds / 2.0)
}
