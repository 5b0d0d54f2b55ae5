//! How much of each resource the job used, over the whole run.

use model::metrics::{self, human};
use model::{Figure, Job, TimeClass};

use super::{CYAN, DIM, Lines, paint};
use crate::table::{DASH, WIDTH, cut};

const BAR_CELLS: usize = 20;
/// A figure that covers less of the run than this says so.
pub(super) const WELL_COVERED: f64 = 0.9;

pub struct Bar {
    pub label: &'static str,
    /// `None` where the use or the capacity is unknown.
    pub ratio: Option<f64>,
    pub remark: String,
    /// `measured for only 40% of the run`
    pub coverage: Option<String>,
    pub is_measured: bool,
}

fn bar(label: &'static str, ratio: Option<f64>, remark: &str, figure: Option<&Figure>) -> Bar {
    let partial = figure.filter(|figure| figure.coverage < WELL_COVERED && figure.samples > 0);
    let coverage =
        partial.map(|figure| format!("measured for only {} of the run", human::percent(figure.coverage)));
    Bar { label, ratio, remark: remark.to_owned(), coverage, is_measured: figure.is_some() }
}

/// A bar that is filled to a ratio.
pub(super) fn picture(ratio: f64, style: anstyle::Style) -> String {
    let filled = (ratio.clamp(0.0, 1.0) * BAR_CELLS as f64).round() as usize;
    paint(style, &"█".repeat(filled)) + &paint(DIM, &"░".repeat(BAR_CELLS - filled))
}

fn line(Bar { label, ratio, remark, coverage, is_measured }: Bar) -> Lines {
    let picture = match ratio {
        Some(ratio) => format!("{} {:>4}  ", picture(ratio, CYAN), human::percent(ratio)),
        None if is_measured => String::new(),
        None => format!("{DASH}  "),
    };
    let room = WIDTH - 14 - textwrap::core::display_width(&picture);
    // The last clause is the least needed.
    let fits = |text: &&str| text.len() <= room;
    let remark =
        Some(&*remark).filter(fits).or(remark.rsplit_once(", ").map(|(start, _)| start)).unwrap_or(&remark);
    let line = format!("  {label:<11} {picture}{}", cut(remark, room));
    std::iter::once(line)
        .chain(coverage.map(|coverage| paint(DIM, &format!("{:14}{coverage}", ""))))
        .collect()
}

pub(super) fn lines(job: &Job) -> Lines {
    of(job).into_iter().flat_map(line).collect()
}

pub fn of(job: &Job) -> Vec<Bar> {
    let mut bars = Vec::new();
    if !job.gpus.is_empty() {
        let busy = job.busy();
        let remark = match busy {
            None if job.gpus.iter().all(|gpu| gpu.identity().mig.is_some()) => {
                "not available for a slice of this GPU"
            }
            None => "not measured",
            Some(_) if job.gpu_time[TimeClass::Waiting] >= 0.01 * job.gpu_seconds => {
                "including time spent waiting"
            }
            Some(_)
                if job.gpus.iter().any(|gpu| gpu.record.gpu.shared || gpu.foreign_seconds().is_some()) =>
            {
                "own processes on shared GPUs"
            }
            Some(_) => "time with a kernel running",
        };
        bars.push(bar("GPU busy", busy.and_then(|busy| busy.mean), remark, busy));
        for (label, metric, remark) in [
            ("SM active", metrics::SM_ACTIVE, "share of the chip with work"),
            ("Tensor", metrics::TENSOR_ACTIVE, "tensor cores at work"),
        ] {
            let figure = job
                .metrics
                .get(metric)
                .filter(|figure| metric == metrics::SM_ACTIVE || figure.max > Some(0.0));
            bars.extend(figure.map(|figure| bar(label, figure.mean, remark, Some(figure))));
        }
        let peaks = job.gpus.iter().filter_map(|gpu| {
            Some((gpu.figures().max(metrics::GPU_MEMORY)?, gpu.identity().memory_total_bytes))
        });
        let fullest = if job.gpus.len() > 1 { ", fullest GPU" } else { "" };
        bars.push(memory_bar("GPU memory", peaks, fullest, job.metrics.get(metrics::GPU_MEMORY)));
    }
    if job.info.origin != model::Origin::Import {
        let cpu = job.metrics.get(metrics::CPU_TIME);
        let time = cpu.and_then(|cpu| cpu.total).map(human::duration);
        let (ratio, remark) = match (job.mean_cores(), job.cpus(), time) {
            (Some(used), Some(held @ 1..), Some(time)) => (
                Some(used / f64::from(held)),
                format!("mean {used:.1} of {}, {time} in all", human::count(held as usize, "core")),
            ),
            (Some(used), _, Some(time)) => (None, format!("{time} of CPU time, mean {used:.1} cores")),
            (.., time) => {
                (None, time.map_or("not measured".to_owned(), |time| format!("{time} of CPU time")))
            }
        };
        bars.push(bar("CPU", ratio, &remark, cpu));
        let peaks = job
            .nodes
            .iter()
            .filter_map(|node| Some((node.metrics.max(metrics::MEMORY)?, node.memory_limit_bytes)));
        let fullest = if job.nodes.len() > 1 { ", fullest node" } else { "" };
        let memory = job.metrics.get(metrics::MEMORY);
        bars.push(if job.ran_out_of_memory() && job.metrics.max(metrics::MEMORY).is_none() {
            bar("Host memory", None, "ran out between two readings", None)
        } else {
            memory_bar("Host memory", peaks, fullest, memory)
        });
    }
    bars
}

/// The fullest of several peaks, each with its capacity where that is known.
fn memory_bar(
    label: &'static str,
    peaks: impl Iterator<Item = (f64, Option<u64>)>,
    which: &str,
    figure: Option<&Figure>,
) -> Bar {
    let fill =
        |(peak, capacity): &(f64, Option<u64>)| peak / capacity.map_or(f64::MAX, |capacity| capacity as f64);
    match peaks.max_by(|a, b| fill(a).total_cmp(&fill(b))) {
        Some(fullest @ (peak, Some(capacity))) => {
            let (peak, capacity) = (human::bytes(peak), human::bytes(capacity as f64));
            let unit = capacity.split_once(' ').map_or("", |(_, unit)| unit);
            let peak = peak.strip_suffix(&format!(" {unit}")).unwrap_or(&peak);
            bar(label, Some(fill(&fullest)), &format!("peak {peak} of {capacity}{which}"), figure)
        }
        Some((peak, None)) => bar(label, None, &format!("peak {}{which}", human::bytes(peak)), figure),
        None => bar(label, None, "not measured", None),
    }
}
