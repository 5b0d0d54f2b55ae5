//! A region in which one rank spends far longer than its peers.

use model::instrumentation::{Instrumented, RegionKind, RegionSpread};
use model::metrics::human;
use model::{Code, Finding, Owner, Severity};

use super::Case;

/// The slowest rank takes at least this many times as long as the median one.
const LEAST_RATIO: f64 = 1.25;

/// Exclusive time, so that the region named is the one to look into, not all that enclose it.
fn excess(region: &RegionSpread) -> f64 {
    region.exclusive_seconds.max.value - region.exclusive_seconds.median.value
}

fn times_mpi(launch: &Instrumented) -> bool {
    launch.regions.iter().any(|region| region.kind == RegionKind::Mpi)
}

/// `others` are the findings so far. If one of them blames the same rank, this only says where.
pub fn slow_region(case: &Case, others: &[Finding]) -> Option<Finding> {
    let least_seconds = case.advice.slow_region_share * case.job.elapsed_seconds;
    let regions = case
        .job
        .instrumented
        .iter()
        .flat_map(|launch| launch.regions.iter().map(move |region| (launch, region)));
    let uneven = regions.filter(|(launch, region)| {
        let times = &region.exclusive_seconds;
        // Of two ranks, one works longer and the other waits longer. Only MPI's own time tells which.
        region.ranks >= if times_mpi(launch) { 2 } else { 3 }
            && region.kind != RegionKind::Mpi
            && excess(region) >= least_seconds
            && times.max.value > LEAST_RATIO * times.median.value
    });
    let (launch, region) = uneven.max_by(|a, b| excess(a.1).total_cmp(&excess(b.1)))?;
    let (name, times) = (&region.name, &region.exclusive_seconds);
    let rank = times.max.rank?;

    let own = case
        .job
        .ranks
        .iter()
        .find(|own| own.identity().launch == launch.launch && own.identity().rank == Some(rank));
    let gpus: Vec<_> = case.gpus().filter(|gpu| own.is_some_and(|own| own.uses(gpu))).collect();
    let message = format!(
        "Rank {rank} spent {} in the region \"{name}\" itself, against {} for the median of {}.",
        human::duration(times.max.value),
        human::duration(times.median.value),
        human::count(region.ranks, "rank"),
    );
    let headline =
        format!("rank {rank} spent {} longer in \"{name}\" than its peers", human::duration(excess(region)));
    let mut action = format!("See why rank {rank} has more to do in \"{name}\"");
    if !times_mpi(launch) {
        action += ". If it only waits there, it has too little work; `gpuacct exec --mpi` shows which";
    }
    let mut finding =
        Finding::new(Code::SlowRegion, Severity::Warning, Owner::Job, headline, message, action).on(&gpus);
    let slows_rank = |other: &&Finding| {
        [Code::ThermalThrottled, Code::PowerCapped, Code::Straggler].contains(&other.code)
            && other.severity != Severity::Note
            && !case.advice.disabled.contains(&other.code)
            && gpus.iter().any(|gpu| other.gpus.contains(&gpu.position))
    };
    if let Some(cause) = others.iter().filter(slows_rank).min_by_key(|other| (other.severity, other.code)) {
        let (caused_by, evidence) = (cause.caused_by.or(Some(cause.code)), finding.evidence);
        finding = Finding {
            code: finding.code,
            message: finding.message,
            gpus: finding.gpus,
            caused_by,
            evidence,
            ..cause.clone()
        };
    }
    (finding.ranks, finding.region) = (vec![rank], Some(name.clone()));
    Some(finding.with("own_seconds", times.max.value).with("median_seconds", times.median.value))
}
