//! One GPU that its peers wait for.
//!
//! Ranks that wait in MPI or NCCL spin, so CPU time says nothing, and utilisation may be
//! 100% on all. A straggler shows as the GPU whose SMs stay active while its peers' fall
//! idle. Without SM activity, it shows as the one that is busier, or as the one whose clock
//! is low while all are busy.

use std::collections::{HashMap, HashSet};

use model::metrics::{self, Metric, human};
use model::{Code, Finding, Owner, Severity};

use super::peers::{Grid, Mean, onset};
use super::throttling::counted;
use super::{Case, Gpu};

/// Below this, peers are not waiting between steps of their own work; they have none.
const PEERS_WORKING: f64 = 0.02;
/// Above this, a GPU may be spinning in a collective.
const MAY_SPIN: f64 = 0.8;
/// With a slow clock to explain it, this part of the usual lead is enough.
const EXPLAINED_LEAD: f64 = 1.0 / 3.0;
/// Where the time at the power cap is unknown, drawing this much of the limit counts as being there.
const AT_LIMIT: f64 = 0.9;

/// What was seen of one GPU in the cells in which it held the others up.
#[derive(Clone, Copy, Default)]
struct Lead {
    since: Option<f64>,
    own: Mean,
    peers: Mean,
    own_clock: Mean,
    peers_clock: Mean,
    slow_seconds: f64,
    lost_to_clock: f64,
    lost_to_work: f64,
}

struct Group<'a> {
    gpus: Vec<Gpu<'a>>,
    span: (f64, f64),
}

/// The GPUs of each launch, while it ran. With no ranks to go by, all of the job's.
fn groups<'a>(case: &Case<'a>) -> Vec<Group<'a>> {
    let eligible: Vec<Gpu> =
        case.gpus().filter(|gpu| gpu.is_whole() && case.busy(gpu).is_some() && !case.is_idle(gpu)).collect();
    let launches = case.job.ranks_by_launch();
    let mut groups: Vec<Group> = launches
        .filter(|ranks| ranks[0].identity().rank.is_some())
        .filter_map(|ranks| {
            let used: HashSet<_> = ranks
                .iter()
                .flat_map(|rank| rank.identity().gpus.iter().map(|uuid| (&rank.node, uuid)))
                .collect();
            let is_used = |gpu: &Gpu| {
                gpu.identity().uuid.as_ref().is_some_and(|uuid| used.contains(&(&gpu.node, uuid)))
            };
            let seconds = |time: jiff::Timestamp| time.as_duration().as_secs_f64();
            let from = ranks.iter().map(|rank| rank.record.start).min()?;
            let to = ranks.iter().map(|rank| rank.record.end).max()?;
            Some(Group {
                gpus: eligible.iter().copied().filter(is_used).collect(),
                span: (seconds(from), seconds(to)),
            })
        })
        .collect();
    // Separate processes on a GPU each are separate programs, which wait for nobody.
    if case.job.ranks.iter().filter(|rank| !rank.identity().gpus.is_empty()).count() <= 1 {
        groups =
            case.programs(eligible).into_iter().map(|gpus| Group { gpus, span: case.job.span() }).collect();
    }
    groups.retain(|group| group.gpus.len() >= 2);
    groups
}

fn leads(
    case: &Case,
    group: &Group,
    signal: &'static Metric,
    is_throttled: impl Fn(&Gpu) -> bool,
) -> Vec<Lead> {
    let (advice, gpus) = (case.advice, &group.gpus[..]);
    let is_one_model = gpus.iter().all(|gpu| gpu.identity().model == gpus[0].identity().model);
    let mut leads = vec![Lead::default(); gpus.len()];
    let grid = Grid::new(group.span, gpus.iter().filter_map(|gpu| gpu.figures().timeline(signal)));
    let spreads = grid.across(gpus, signal).into_iter().zip(grid.across(gpus, metrics::SM_CLOCK));
    for (&cell, (work, clocks)) in grid.cells.iter().zip(spreads) {
        let Some(work) = work else {
            continue;
        };
        let (clocks, seconds) = (clocks.filter(|_| is_one_model), cell.1 - cell.0);
        let mean_work = work.mean();
        for (place, lead) in leads.iter_mut().enumerate() {
            let (own, peers) = work.own_and_peers(place);
            let clock = clocks.as_ref().map(|clocks| clocks.own_and_peers(place));
            let was_throttled = || is_throttled(&gpus[place]) && slowed_share(&gpus[place], cell) >= 0.5;
            let is_slow = clock.map_or_else(was_throttled, |(own, peers)| own < advice.slow_clock * peers);
            let gap = if is_slow { advice.straggler_gap * EXPLAINED_LEAD } else { advice.straggler_gap };
            let all_may_spin = signal == metrics::UTILIZATION && own.min(peers) >= MAY_SPIN;
            if peers < PEERS_WORKING || !(own - peers >= gap || (is_slow && all_may_spin)) {
                continue;
            }
            lead.add(cell.0, seconds, (own, peers), clock, is_slow);
            if own - peers >= gap {
                // Spread evenly, the same work would have taken the mean's part of the time.
                lead.lost_to_work += seconds * (1.0 - mean_work / own).max(0.0);
            }
        }
    }
    leads
}

fn slowed_share(gpu: &Gpu, (from, to): (f64, f64)) -> f64 {
    let shares =
        metrics::SLOWDOWNS.iter().filter_map(|reason| gpu.figures().timeline(reason)?.mean_between(from, to));
    shares.fold(0.0, f64::max)
}

/// The GPU with the most work meets its power limit first. That is the work's doing.
fn is_held_by_its_limit(gpu: &Gpu, lead: &Lead) -> bool {
    let draws_its_limit = || {
        let watts = gpu.figures().get(metrics::POWER).and_then(|power| power.p95);
        watts.zip(gpu.record.gpu.power_limit()).is_some_and(|(watts, limit)| watts >= AT_LIMIT * limit)
    };
    let capped = gpu.figures().total(metrics::POWER_CAP);
    capped.map_or_else(draws_its_limit, |capped| capped >= lead.slow_seconds / 2.0)
}

impl Lead {
    fn add(
        &mut self,
        from: f64,
        seconds: f64,
        (own, peers): (f64, f64),
        clock: Option<(f64, f64)>,
        is_slow: bool,
    ) {
        self.since.get_or_insert(from);
        self.own.add(own, seconds);
        self.peers.add(peers, seconds);
        if is_slow {
            self.slow_seconds += seconds;
        }
        if let Some((own, peers)) = clock.filter(|_| is_slow) {
            self.own_clock.add(own, seconds);
            self.peers_clock.add(peers, seconds);
            self.lost_to_clock += seconds * (1.0 - own / peers);
        }
    }
}

/// A throttled straggler's loss is written into the throttling's own finding among `faults`.
pub fn find(case: &Case, faults: &mut [Finding]) -> Option<Finding> {
    let blamed =
        faults.iter().enumerate().rev().flat_map(|(at, fault)| fault.gpus.iter().map(move |gpu| (*gpu, at)));
    let blamed: HashMap<usize, usize> = blamed.collect();
    let fault_of = |gpu: &Gpu| blamed.get(&gpu.position).copied();
    let candidates = groups(case).into_iter().filter_map(|group| {
        let has_sm =
            group.gpus.iter().all(|gpu| case.covered(gpu.figures().get(metrics::SM_ACTIVE)).is_some());
        let signal = if has_sm { metrics::SM_ACTIVE } else { metrics::UTILIZATION };
        let least_seconds = case.advice.straggler_share * case.job.elapsed_seconds;
        let leads =
            group.gpus.iter().copied().zip(leads(case, &group, signal, |gpu| fault_of(gpu).is_some()));
        let leaders: Vec<_> = leads.filter(|(_, lead)| lead.own.seconds >= least_seconds).collect();
        // Where half or more lead, the others are doing something else, not waiting.
        let is_minority = 2 * leaders.len() < group.gpus.len().max(3);
        let worst = leaders.into_iter().max_by(|(_, a), (_, b)| {
            a.lost_to_clock.max(a.lost_to_work).total_cmp(&b.lost_to_clock.max(b.lost_to_work))
        });
        worst.filter(|_| is_minority).map(|(gpu, lead)| (gpu, lead, signal, group.gpus.len()))
    });
    let (gpu, lead, signal, group_size) =
        candidates.max_by(|a, b| a.1.own.seconds.total_cmp(&b.1.own.seconds))?;

    let fault = fault_of(&gpu);
    let is_nodes = lead.slow_seconds >= lead.own.seconds / 2.0
        && (fault.is_some() || !is_held_by_its_limit(&gpu, &lead));
    // A slow clock is evidence only against the node. To blame the job takes the whole lead.
    if !is_nodes && lead.own.value()? - lead.peers.value()? < case.advice.straggler_gap {
        return None;
    }
    let lost = if is_nodes && lead.lost_to_clock > 0.0 { lead.lost_to_clock } else { lead.lost_to_work };
    let cost = if lost > 0.0 {
        format!(
            "cost this job up to {} ({})",
            human::duration(lost),
            human::gpu_time(lost * group_size as f64)
        )
    } else {
        "held up this job".to_owned()
    };
    let name = case.rank_name(&gpu).unwrap_or(gpu.name());
    let is_effect =
        is_nodes && fault.is_some_and(|fault| !case.advice.disabled.contains(&faults[fault].code));
    let message = explain(case, &gpu, &lead, signal, group_size - 1, is_effect);
    let mut finding = if is_nodes {
        case.node_fault(
            Code::Straggler,
            &[gpu],
            format!("one slow GPU {cost}"),
            message,
            "Check the clock settings of",
        )
    } else {
        let action = format!("Profile {name} beside one of its peers, and share out the work more evenly");
        Finding::new(
            Code::Straggler,
            Severity::Warning,
            Owner::Job,
            format!("waiting for {name} {cost}"),
            message,
            action,
        )
        .on(&[gpu])
    };
    let lost = Some(lost).filter(|lost| *lost > 0.0);
    if let Some(cause) = fault.filter(|_| is_nodes).map(|fault| &mut faults[fault]) {
        let kind = if cause.code == Code::ThermalThrottled { "hot GPU" } else { "power-limited GPU" };
        cause.headline = format!("{} {cost}", counted(cause.gpus.len(), kind));
        cause.evidence.extend(lost.map(|lost| ("lost_seconds", lost)));
        finding.headline.clone_from(&cause.headline);
        (finding.caused_by, finding.action, finding.admin_action) =
            (Some(cause.code), cause.action.clone(), cause.admin_action.clone());
    }
    Some(
        finding
            .with("lost_seconds", lost)
            .with("waiting_seconds", lead.own.seconds)
            .with("own_ratio", lead.own.value())
            .with("peers_ratio", lead.peers.value()),
    )
}

fn explain(case: &Case, gpu: &Gpu, lead: &Lead, signal: &Metric, peers: usize, is_effect: bool) -> String {
    let (who, noun) = match case.rank_name(gpu) {
        Some(rank) if is_effect => (rank, "rank"),
        Some(rank) => (format!("{rank} ({})", gpu.name()), "rank"),
        None => (gpu.name(), "GPU"),
    };
    let others = if peers == 1 { noun.to_owned() } else { human::count(peers, noun) };
    let [own, theirs] = [lead.own, lead.peers].map(|mean| mean.value().unwrap_or(0.0));
    let what = if signal == metrics::SM_ACTIVE { "SM activity" } else { "utilisation" };
    let sign = if own - theirs >= case.advice.straggler_gap * EXPLAINED_LEAD {
        let their = if peers == 1 { "the other's" } else { "their" };
        format!(", whose {what} was {} against {their} {}", human::percent(own), human::percent(theirs))
    } else {
        format!("; all looked busy ({}), as ranks do that spin while they wait", human::percent(theirs))
    };
    // As an effect, it follows a finding that has given the time and the clocks.
    let when = if is_effect {
        "Meanwhile".to_owned()
    } else {
        let since = onset(case.job, lead.since.unwrap_or(0.0));
        format!("For {}, {since},", human::duration(lead.own.seconds))
    };
    let clocks = lead.own_clock.value().zip(lead.peers_clock.value()).filter(|_| !is_effect);
    let clocks = clocks.map(|(own, peers)| {
        format!(" It ran at {} against {}.", human::megahertz(own), human::megahertz(peers))
    });
    // A fault of the GPU is one whoever waited for it.
    let caveat = if is_effect { "" } else { case.one_program_caveat() };
    format!(
        "{when} the other {others} probably waited for {who}{sign}.{}{caveat}",
        clocks.unwrap_or_default()
    )
}
