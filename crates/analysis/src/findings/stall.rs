//! GPUs that are busy but draw next to nothing, as in a collective that never completes.

use std::collections::HashSet;

use model::metrics::{self, Metric, human};
use model::{Code, Finding, Owner, Series, Severity};

use super::peers::{Grid, Mean, onset};
use super::{Case, Gpu};

const SPINNING: f64 = 0.9;
/// A collective that spins occupies only a few SMs.
const COMPUTING: f64 = 0.5;
/// A shorter stretch is a barrier or a checkpoint, whatever `min_runtime` is.
const LEAST_SHARE: f64 = 0.02;

/// `faults` are the node's slowdowns. A throttled GPU draws little too, and makes its peers spin.
pub fn find(case: &Case, faults: &[Finding]) -> Option<Finding> {
    let is_comparable = |gpu: &Gpu| {
        let has_power = case.covered(gpu.figures().get(metrics::POWER)).is_some()
            && gpu.record.gpu.power_limit().is_some();
        gpu.is_whole() && case.busy(gpu).is_some() && has_power
    };
    // A log's GPUs are not parted by their memory here: a rank that has died holds none.
    let gpus: Vec<Gpu> = case.gpus().filter(is_comparable).collect();
    let throttled: HashSet<usize> = faults.iter().flat_map(|fault| fault.gpus.iter().copied()).collect();
    let mean = |gpu: &Gpu, metric: &Metric, (from, to): (f64, f64)| {
        gpu.figures().timeline(metric)?.mean_between(from, to)
    };
    let grid =
        Grid::new(case.job.span(), gpus.iter().filter_map(|gpu| gpu.figures().timeline(metrics::POWER)));
    let mut counts = vec![0; grid.cells.len()];
    for spins in gpus.iter().map(|gpu| spinning_of(case, gpu)) {
        counts.iter_mut().zip(&grid.cells).for_each(|(count, cell)| *count += usize::from(spins(*cell)));
    }
    let cells: Vec<_> = grid.cells.iter().zip(counts).collect();
    let stretches = cells
        .split(|(_, count)| 2 * count < gpus.len().max(1))
        .filter_map(|cells| Some((cells.first()?.0.0, cells.last()?.0.1)));
    let span = stretches.max_by(|a, b| (a.1 - a.0).total_cmp(&(b.1 - b.0)))?;
    let seconds = span.1 - span.0;
    if seconds < case.min_seconds().max(LEAST_SHARE * case.job.elapsed_seconds) {
        return None;
    }

    let (spinning, odd): (Vec<Gpu>, Vec<Gpu>) = gpus.iter().partition(|gpu| spinning_of(case, gpu)(span));
    let was_slowed = |gpu: &Gpu| {
        throttled.contains(&gpu.position)
            && metrics::SLOWDOWNS.iter().any(|reason| mean(gpu, reason, span) >= Some(0.5))
    };
    if gpus.iter().any(was_slowed) {
        return None;
    }
    let average = |gpus: &[Gpu], metric| {
        let mut all = Mean::default();
        gpus.iter().filter_map(|gpu| mean(gpu, metric, span)).for_each(|value| all.add(value, 1.0));
        all.value()
    };
    let (busy, watts) = (average(&spinning, metrics::UTILIZATION)?, average(&spinning, metrics::POWER)?);
    let limit = spinning.first()?.record.gpu.power_limit()?;
    let mut message = format!(
        "For {}, {}, {} {} {} busy but drew only {} of {}.",
        human::duration(seconds),
        onset(case.job, span.0),
        human::count(spinning.len(), "GPU"),
        if spinning.len() == 1 { "was" } else { "were" },
        human::percent(busy),
        human::watts(watts),
        human::watts(limit),
    );
    let mut action =
        "Check whether the output advanced meanwhile; if not, take a stack trace with gdb or py-spy"
            .to_owned();
    if let Some(odd_busy) = average(&odd, metrics::UTILIZATION) {
        let subject = if odd.len() == 1 { "one out is" } else { "ones out are" };
        message += &format!(" The odd {subject} {}, {} busy.", case.names(&odd), human::percent(odd_busy));
        message += case.one_program_caveat();
        let name = case.rank_name(&odd[0]).unwrap_or(format!("the process for {}", odd[0].name()));
        action = format!("Look at what {name} was doing: its log, or a stack trace with gdb or py-spy");
    }
    let headline = format!("the job may have hung for {}", human::duration(seconds));
    let finding =
        Finding::new(Code::PossibleStall, Severity::Warning, Owner::Job, headline, message, action).on(&odd);
    Some(
        finding
            .with("stalled_seconds", seconds)
            .with("busy_ratio", busy)
            .with("power_watts", watts)
            .with("power_limit_watts", limit),
    )
}

/// Tells whether the GPU spun between two times.
fn spinning_of(case: &Case, gpu: &Gpu) -> impl Fn((f64, f64)) -> bool {
    let near_idle = gpu.record.gpu.power_limit().map(|limit| limit * case.advice.stall_power);
    let [power, busy, active] = [metrics::POWER, metrics::UTILIZATION, metrics::SM_ACTIVE]
        .map(|metric| gpu.figures().timeline(metric));
    move |(from, to)| {
        let mean = |timeline: Option<&Series>| timeline?.mean_between(from, to);
        mean(power).is_some_and(|watts| Some(watts) <= near_idle)
            && mean(busy) >= Some(SPINNING)
            && mean(active) < Some(COMPUTING)
    }
}
