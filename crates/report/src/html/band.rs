//! The time budget along the timeline.
//!
//! A record has each class's total, but not its course. So each GPU's totals are spread over the cells
//! in which its timelines make them likely. The band shows when; the budget's own figures say how much.

use std::fmt::Write;

use model::evidence::Evidence;
use model::metrics::{self, human};
use model::{GpuTime, Job, JobGpu, TimeClass};

use super::chart::Hover;
use super::time_axis::{FORCED, TimeAxis};

/// The height of the band in its own coordinates.
const HEIGHT: f64 = 200.0;

pub struct Band {
    /// SVG path data for each class that shows.
    pub layers: Vec<(TimeClass, String)>,
    pub hovers: Vec<Hover>,
}

impl Band {
    pub fn of(job: &Job, axis: &TimeAxis) -> Option<Self> {
        let mut cells = vec![GpuTime::default(); axis.len()];
        for gpu in &job.gpus {
            for (cell, own) in cells.iter_mut().zip(course(job, gpu, axis)) {
                *cell = [*cell, own.scaled(gpu.record.share)].into_iter().sum();
            }
        }
        let share = |cell: &GpuTime, class| cell[class] / cell.total().max(1e-9);
        let mut layers = Vec::new();
        for (position, class) in TimeClass::ALL.into_iter().enumerate() {
            let edge = |cell: &GpuTime, classes: usize| {
                let below: f64 = TimeClass::ALL[..classes].iter().map(|class| share(cell, *class)).sum();
                (HEIGHT * (1.0 - below)).round() as i32
            };
            let bounds: Vec<_> =
                cells.iter().map(|cell| (edge(cell, position), edge(cell, position + 1))).collect();
            let mut path = String::new();
            for ((low, high), from, to) in axis.stretches(&bounds).filter(|((low, high), ..)| low != high) {
                let _ = write!(path, "M{from} {low}V{high}H{to}V{low}z");
            }
            layers.extend((!path.is_empty()).then_some((class, path)));
        }
        let words = |cell: &GpuTime| {
            let shown = TimeClass::ALL.into_iter().filter(|class| share(cell, *class) >= 0.005);
            let part =
                |class: TimeClass| format!("{} {}", class.metric().label, human::percent(share(cell, class)));
            Some(shown.map(part).collect::<Vec<_>>().join(", "))
        };
        let hovers = Hover::all(job, axis, &Vec::from_iter(cells.iter().map(words)));
        (!layers.is_empty()).then_some(Self { layers, hovers })
    }
}

/// One GPU's seconds by class in each cell.
fn course(job: &Job, gpu: &JobGpu, axis: &TimeAxis) -> Vec<GpuTime> {
    use TimeClass::*;
    let (time, figures) = (gpu.gpu_time.scaled(1.0 / gpu.record.share.max(1e-9)), gpu.figures());
    let Some(node) = job.node(&gpu.node) else { return Vec::new() };
    let [start, end] = [node.start, node.end].map(|time| time.as_duration().as_secs_f64());
    let busy = axis.means(gpu.busy().and_then(|busy| busy.timeline.as_ref()));
    let suspended = node.metrics.timeline(metrics::SUSPENDED);
    let last_work = gpu.activity.last_rest.map_or(end, |rest| start + rest.start);
    let cell = |((from, to), busy): (&(f64, f64), &Option<f64>)| {
        let overlap = |after: f64, before: f64| (to.min(before) - from.max(after)).max(0.0);
        let (mut cell, seconds) = (GpuTime::default(), overlap(start, end));
        let Some(busy) = busy else {
            cell[Unmeasured] = seconds;
            return cell;
        };
        cell[Suspended] =
            seconds * suspended.and_then(|line| line.mean_between(*from, *to)).unwrap_or(0.0).min(1.0);
        cell[Working] = (seconds * busy).min(seconds - cell[Suspended]);
        // Each class in turn takes what it can of the time that is left. What no pause can explain was starved.
        let never_worked = if time[Unused] > 0.0 { seconds } else { 0.0 };
        let starved = cell[Working] * time[Starved] / time.busy().max(1e-9);
        let startup = overlap(start, start + time[Startup]);
        let among_pauses = gpu.activity.pauses.iter().map(|group| {
            let last_end =
                (group.last_start + group.mean_seconds()).max(group.longest_start + group.longest_seconds);
            overlap(start + group.all.start, start + last_end)
        });
        for (class, most) in [
            (Unused, never_worked),
            (Startup, startup),
            (Tail, overlap(last_work, end)),
            (Starved, starved),
            (Paused, among_pauses.sum()),
            (Starved, seconds),
        ] {
            cell[class] += most.min(seconds - cell.total()).max(0.0);
        }
        cell
    };
    let mut cells: Vec<GpuTime> = axis.cells().iter().zip(&busy).map(cell).collect();

    // Throttling lies where a reason was on, and spinning where the power was low, or else from the time
    // when a straggler appeared.
    let forced = axis.slowed(std::slice::from_ref(gpu), &FORCED);
    spread(&mut cells, Throttled, time[Throttled], forced.into_iter().map(f64::from));
    let top = gpu.activity.bands.top_watts().unwrap_or(0.0);
    let power = axis.means(figures.timeline(metrics::POWER));
    let shortfall = |(watts, busy): (Option<f64>, Option<f64>)| Some((0.9 * top * busy? - watts?).max(0.0));
    let straggling_since = job.findings.iter().find_map(|finding| match &finding.evidence {
        Evidence::Straggler(straggler) => Some(straggler.since),
        _ => None,
    });
    let straggling = |(_, to): &(f64, f64)| f64::from(straggling_since.is_some_and(|since| *to > since));
    let weights = power.into_iter().zip(busy).zip(axis.cells());
    let weights = weights.map(|(levels, cell)| shortfall(levels).unwrap_or(0.0) + straggling(cell));
    spread(&mut cells, Waiting, time[Waiting], weights);
    cells
}

/// Moves `seconds` of working time to `class`, by the cells' weights. Without any, it does so evenly.
fn spread(cells: &mut [GpuTime], class: TimeClass, seconds: f64, weights: impl Iterator<Item = f64>) {
    let weights: Vec<f64> =
        cells.iter().zip(weights).map(|(cell, weight)| cell[TimeClass::Working] * (weight + 1e-9)).collect();
    let sum = weights.iter().sum::<f64>().max(f64::MIN_POSITIVE);
    cells.iter_mut().zip(weights).for_each(|(cell, weight)| cell.raise(class, seconds * weight / sum));
}
