//! An instrumented region in which one rank spends far longer than its peers.

use model::Finding;
use model::evidence::SlowRegion;
use model::instrumentation::{Instrumented, RegionKind, RegionSpread};

use super::{Context, foreign};

/// The slowest rank must take more than this many times as long as the median one.
const LEAST_RATIO: f64 = 1.25;

/// The slowest rank's time over the median. It is exclusive time, so that the finding names the
/// region to look into, and not those that enclose it.
fn excess(region: &RegionSpread) -> f64 {
    region.exclusive_seconds.max.value - region.exclusive_seconds.median.value
}

fn is_mpi_timed(launch: &Instrumented) -> bool {
    launch.regions.iter().any(|region| region.kind == RegionKind::Mpi)
}

pub fn slow_region(cx: &Context) -> Option<Finding> {
    let job = cx.job;
    if job.active_seconds() < cx.min_seconds() || foreign::may_explain_waiting(cx) {
        return None;
    }
    let regions = job.instrumented.iter().flat_map(|one| one.regions.iter().map(move |region| (one, region)));
    let uneven = regions.filter(|(launch, region)| {
        // Of two ranks, one works longer and the other waits longer. Only the time in MPI tells which.
        region.ranks >= if is_mpi_timed(launch) { 2 } else { 3 }
            && region.kind != RegionKind::Mpi
            && excess(region) >= cx.advice.slow_region_share * job.elapsed_seconds
            && region.exclusive_seconds.max.value > LEAST_RATIO * region.exclusive_seconds.median.value
    });
    let (launch, region) = uneven.max_by(|(_, a), (_, b)| excess(a).total_cmp(&excess(b)))?;
    let rank = region.exclusive_seconds.max.rank?;
    let gpus = cx.gpus_of_rank(&launch.launch, rank);
    let evidence = SlowRegion {
        own_seconds: region.exclusive_seconds.max.value,
        median_seconds: region.exclusive_seconds.median.value,
        region: region.name.clone(),
        rank,
        ranks: region.ranks,
        is_mpi_timed: is_mpi_timed(launch),
    };
    Some(Finding { ranks: vec![rank], ..evidence.finding().on(&gpus) })
}
