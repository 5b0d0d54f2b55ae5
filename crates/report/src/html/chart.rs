//! A chart over time for each main figure, with slowdowns and errors marked.

use std::collections::BTreeMap;
use std::fmt::Write;

use model::metrics::{self, Metric, Unit, human};
use model::{EventKind, Figures, Job, Series};

use super::band::Band;
use super::time_axis::{FORCED, TimeAxis, WIDTH};
use crate::text::{footer, heading, sparklines};

/// The height of a chart in its own coordinates.
const HEIGHT: f64 = 200.0;
pub const MOST_CELLS: usize = 256;
/// A record has a timeline of temperature only where heat matters.
pub const OF_GPUS: [&Metric; 6] = [
    metrics::UTILIZATION,
    metrics::SM_ACTIVE,
    metrics::GPU_MEMORY,
    metrics::POWER,
    metrics::SM_CLOCK,
    metrics::TEMPERATURE,
];
pub const OF_NODES: [&Metric; 2] = [metrics::CPU_TIME, metrics::MEMORY];

pub struct Timelines {
    pub band: Option<Band>,
    pub charts: Vec<Chart>,
    pub ticks: [String; 5],
    /// What the main line stands for; empty where there is only one GPU or node.
    pub mean_name: String,
    /// The GPU that the verdict singles out.
    pub odd_name: Option<String>,
    /// The left and right edge of each stretch in which some GPU was slowed by force.
    pub throttled: Vec<(i32, i32)>,
    /// The same for the power cap.
    pub capped: Vec<(i32, i32)>,
    /// XIDs and lost GPUs by where they lie, so that a storm of them cannot swell the file.
    pub events: BTreeMap<i32, String>,
}

/// The lines are SVG path data.
pub struct Chart {
    pub metric: &'static Metric,
    pub label: &'static str,
    /// The values at the top, the middle and the bottom.
    pub scale: [String; 3],
    pub hovers: Vec<Hover>,
    pub mean: String,
    /// From the lowest GPU or node to the highest.
    pub range: String,
    pub odd: String,
}

/// What the pointer shows between two edges of a chart.
pub struct Hover {
    pub from: i32,
    pub width: i32,
    pub words: String,
}

impl Hover {
    /// One for each stretch of cells with the same words, which it puts after the stretch's start.
    pub fn all(job: &Job, axis: &TimeAxis, words: &[Option<String>]) -> Vec<Self> {
        let hover = |(words, from, to): (&Option<String>, i32, i32)| {
            let time = heading::time_at(job, f64::from(from) / WIDTH);
            Some(Self { from, width: to - from, words: format!("From {time}: {}", words.as_ref()?) })
        };
        axis.stretches(words).filter_map(hover).collect()
    }
}

impl Chart {
    pub fn is_of_gpus(&self) -> bool {
        OF_GPUS.contains(&self.metric)
    }
}

/// A MIG slice has no utilisation, but its engine's activity says the same.
pub fn timeline<'a>(figures: &'a Figures, metric: &Metric) -> Option<&'a Series> {
    let stand_in = || figures.timeline(metrics::GRAPHICS_ACTIVE).filter(|_| metric == metrics::UTILIZATION);
    figures.timeline(metric).or_else(stand_in)
}

impl Timelines {
    pub fn of(job: &Job) -> Option<Self> {
        let odd = sparklines::singled_out(job).map(|(_, gpu)| gpu);
        let peers = job.gpus.iter().filter(|gpu| odd.is_none_or(|odd| !std::ptr::eq(*gpu, odd)));
        let peers: Vec<&Figures> = peers.map(|gpu| gpu.figures()).collect();
        let nodes: Vec<&Figures> = job.nodes.iter().map(|node| &node.metrics).collect();
        let fine = OF_GPUS.iter().chain(&OF_NODES).filter(|metric| metric.buckets == metrics::FINE_BUCKETS);
        let all = fine.filter_map(|metric| timeline(&job.metrics, metric));
        let axis = TimeAxis::new(job, all, MOST_CELLS)?;

        let of_gpus = OF_GPUS.map(|metric| chart(job, &axis, metric, &peers, odd.map(|gpu| gpu.figures())));
        let of_nodes = OF_NODES.map(|metric| chart(job, &axis, metric, &nodes, None));
        let stretches = |reasons: &[&Metric]| {
            let slowed = axis.slowed(&job.gpus, reasons);
            axis.stretches(&slowed)
                .filter(|(is_slowed, ..)| **is_slowed)
                .map(|(_, from, to)| (from, to))
                .collect()
        };
        let mean_name = match (odd, peers.len(), nodes.len()) {
            (Some(_), 1, _) => "the other GPU".to_owned(),
            (Some(_), others, _) => format!("mean and range of the other {others} GPUs"),
            (None, gpus @ 2.., _) => format!("mean and range of {gpus} GPUs"),
            (None, _, nodes @ 2..) => format!("mean and range of {nodes} nodes"),
            _ => String::new(),
        };
        Some(Self {
            band: Band::of(job, &axis),
            charts: of_gpus.into_iter().chain(of_nodes).flatten().collect(),
            ticks: heading::ticks(job),
            mean_name,
            odd_name: odd.map(|gpu| gpu.name()),
            throttled: stretches(&FORCED),
            capped: stretches(&[metrics::POWER_CAP]),
            events: events(job, &axis),
        })
    }
}

fn events(job: &Job, axis: &TimeAxis) -> BTreeMap<i32, String> {
    let mut marks = BTreeMap::new();
    for gpu in &job.gpus {
        let events = gpu.record.gpu.events.iter();
        for event in events.filter(|event| event.is_announced() || event.kind == EventKind::Lost) {
            let x = axis.x(event.time.as_duration().as_secs_f64());
            marks.entry(x - x % 5).or_insert_with(|| footer::describe(job, gpu, event));
        }
    }
    marks
}

/// The top of a chart: what one GPU or node had of the figure, unless a value is higher.
pub fn top(job: &Job, metric: &Metric, highest: f64) -> f64 {
    let of_gpus = job.gpus.iter().filter_map(|gpu| match metric {
        _ if metric == metrics::GPU_MEMORY => gpu.identity().memory_total_bytes.map(|bytes| bytes as f64),
        _ if metric == metrics::POWER => sparklines::power_scale(gpu),
        _ if metric == metrics::TEMPERATURE => Some(100.0),
        _ => (metric.unit == Unit::Permille).then_some(1.0),
    });
    let of_nodes = job.nodes.iter().filter_map(|node| match metric {
        _ if metric == metrics::CPU_TIME => Some(node.cpus.unwrap_or(1).into()),
        _ => node.memory_limit_bytes.filter(|_| metric == metrics::MEMORY).map(|bytes| bytes as f64),
    });
    let top = of_gpus.chain(of_nodes).fold(highest, f64::max);
    if metric == metrics::CPU_TIME { top.ceil() } else { top }
}

pub fn label(metric: &'static Metric) -> &'static str {
    if metric == metrics::CPU_TIME { "CPU cores" } else { metric.label }
}

/// A timeline of CPU time holds its rate, which is a number of cores.
fn show(metric: &Metric, value: f64) -> String {
    if metric == metrics::CPU_TIME {
        ((value * 10.0).round() / 10.0).to_string()
    } else {
        human::quantity(metric, value)
    }
}

/// The values at the top, the middle and the bottom.
pub fn scale(metric: &Metric, top: f64) -> [String; 3] {
    [show(metric, top), show(metric, top / 2.0), "0".to_owned()]
}

pub fn heights(values: &[Option<f64>], top: f64) -> Vec<Option<i32>> {
    values.iter().map(|value| Some((HEIGHT * (1.0 - (*value)? / top.max(1e-9))).round() as i32)).collect()
}

/// For each cell, the mean of the lines that have a value there.
pub fn mean_of(lines: &[Vec<Option<f64>>], cells: usize) -> Vec<Option<f64>> {
    let in_cell = |cell: usize| lines.iter().filter_map(move |means| means[cell]);
    (0..cells).map(|cell| Some(in_cell(cell).reduce(|a, b| a + b)? / in_cell(cell).count() as f64)).collect()
}

/// `None` where the figure was never read.
fn chart(
    job: &Job,
    axis: &TimeAxis,
    metric: &'static Metric,
    parts: &[&Figures],
    odd: Option<&Figures>,
) -> Option<Chart> {
    let lines: Vec<_> = parts.iter().map(|figures| axis.means(timeline(figures, metric))).collect();
    let in_cell = |cell: usize| lines.iter().filter_map(move |means| means[cell]);
    let per_cell = |reduce: &dyn Fn(usize) -> Option<f64>| Vec::from_iter((0..axis.len()).map(reduce));
    let low = per_cell(&|cell| in_cell(cell).reduce(f64::min));
    let high = per_cell(&|cell| in_cell(cell).reduce(f64::max));
    let mean = mean_of(&lines, axis.len());
    let odd = axis.means(odd.and_then(|figures| timeline(figures, metric)));

    let top = top(job, metric, high.iter().chain(&odd).flatten().copied().reduce(f64::max)?);
    let heights = |values: &[Option<f64>]| heights(values, top);
    let show = |value| show(metric, value);
    let words = |cell: usize| {
        let mut words = show(mean[cell]?);
        let [low, high] = [low[cell]?, high[cell]?].map(show);
        words.extend((low != high).then(|| format!(" ({low} to {high})")));
        words.extend(odd[cell].map(|odd| format!("; {} on the one that stands out", show(odd))));
        Some(words)
    };
    Some(Chart {
        metric,
        label: label(metric),
        scale: scale(metric, top),
        hovers: Hover::all(job, axis, &Vec::from_iter((0..axis.len()).map(words))),
        mean: line(axis, &heights(&mean)),
        range: band(axis, &heights(&low), &heights(&high)),
        odd: line(axis, &heights(&odd)),
    })
}

/// Steps, since a cell holds a mean. The pen lifts at each gap.
pub fn line(axis: &TimeAxis, heights: &[Option<i32>]) -> String {
    let (mut path, mut is_down) = (String::new(), false);
    for (height, from, to) in axis.stretches(heights) {
        let _ = match height {
            Some(y) if is_down => write!(path, "V{y}H{to}"),
            Some(y) => write!(path, "M{from} {y}H{to}"),
            None => Ok(()),
        };
        is_down = height.is_some();
    }
    path
}

fn band(axis: &TimeAxis, low: &[Option<i32>], high: &[Option<i32>]) -> String {
    let bounds: Vec<_> =
        low.iter().zip(high).map(|(low, high)| low.zip(*high).filter(|_| low != high)).collect();
    let block = |(bounds, from, to): (&Option<_>, _, _)| {
        bounds.map(|(low, high)| format!("M{from} {low}V{high}H{to}V{low}z"))
    };
    axis.stretches(&bounds).filter_map(block).collect()
}
