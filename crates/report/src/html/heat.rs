//! How busy each GPU was over time: a row for every GPU, however many there are.
//!
//! Many GPUs get thin rows in panels side by side, and those that stand out get a labelled row
//! as well. A panel is one path for each shade, which keeps the file small.

use std::fmt::Write;

use model::metrics::{self, Metric};
use model::{Code, Job, JobGpu, Series};

use super::time_axis::{FORCED, TimeAxis};
use crate::text::{heading, tables};

pub const SHADES: usize = 10;
/// Up to this many GPUs, each row has its own label.
const MOST_LABELLED: usize = 32;
/// The page's height of a label, in pixels.
const LABEL_PIXELS: usize = 16;
const PANELS_ABREAST: usize = 4;
const MOST_PANEL_ROWS: usize = 256;
/// Time is cut more coarsely to keep the whole map to about this many cells.
const MOST_CELLS: usize = 1 << 16;

pub struct HeatMap {
    pub metric: &'static Metric,
    /// Every GPU, or among many those that stand out.
    pub labelled: Option<Panel>,
    /// Every GPU, if there are many.
    pub dense: Vec<Panel>,
    pub ticks: [String; 5],
}

pub struct Panel {
    pub rows: usize,
    pub row_pixels: usize,
    /// Each stands beside the first of `rows_per_label` rows, and says whether a finding is about it.
    pub labels: Vec<(String, bool)>,
    pub rows_per_label: usize,
    /// Path data for each shade, from idle to full. A row is a line one unit thick.
    pub shades: [String; SHADES],
    pub throttled: String,
    /// What the pointer shows on each row.
    pub hovers: Vec<String>,
}

impl HeatMap {
    pub fn of(job: &Job) -> Option<Self> {
        // Ranks that wait keep their GPUs busy, so SM activity tells more.
        let has_sm = job.gpus.iter().all(|gpu| gpu.figures().timeline(metrics::SM_ACTIVE).is_some());
        let map = Map { job, metric: if has_sm { metrics::SM_ACTIVE } else { metrics::UTILIZATION } };
        let axis = |cells| TimeAxis::new(job, job.gpus.iter().filter_map(|gpu| map.timeline(gpu)), cells);
        let all = Vec::from_iter(0..Some(job.gpus.len()).filter(|gpus| *gpus > 1)?);
        let (fine, coarse) = (axis(256)?, axis((MOST_CELLS / all.len()).clamp(16, 128))?);
        let (labelled, dense) = if all.len() <= MOST_LABELLED {
            (all, Vec::new())
        } else {
            let rows = all.len().div_ceil(PANELS_ABREAST).next_multiple_of(8).min(MOST_PANEL_ROWS);
            // A power of two, so that labels fall on the first GPUs of nodes.
            let pixels = (2 * MOST_PANEL_ROWS / rows.next_power_of_two()).min(LABEL_PIXELS / 2);
            (
                tables::outlying_gpus(job),
                all.chunks(rows).map(|gpus| map.panel(&coarse, gpus, pixels)).collect(),
            )
        };
        let labelled = (!labelled.is_empty()).then(|| map.panel(&fine, &labelled, LABEL_PIXELS));
        Some(Self { metric: map.metric, labelled, dense, ticks: heading::ticks(job) })
    }

    pub fn has_throttling(&self) -> bool {
        self.labelled.iter().chain(&self.dense).any(|panel| !panel.throttled.is_empty())
    }
}

struct Map<'a> {
    job: &'a Job,
    metric: &'static Metric,
}

impl Map<'_> {
    fn timeline<'g>(&self, gpu: &'g JobGpu) -> Option<&'g Series> {
        gpu.figures().get(self.metric).or(gpu.busy())?.timeline.as_ref()
    }

    fn panel(&self, axis: &TimeAxis, positions: &[usize], row_pixels: usize) -> Panel {
        let job = self.job;
        let findings = |position| job.findings.iter().filter(move |finding| finding.gpus.contains(&position));
        let (mut shades, mut throttled): ([String; SHADES], String) = Default::default();
        for (row, position) in positions.iter().copied().enumerate() {
            let shade = |mean: Option<f64>| Some(((mean? * SHADES as f64) as usize).min(SHADES - 1));
            let cells: Vec<_> =
                axis.means(self.timeline(&job.gpus[position])).into_iter().map(shade).collect();
            for (shade, from, to) in axis.stretches(&cells) {
                if let Some(shade) = shade {
                    let _ = write!(shades[*shade], "M{from} {row}H{to}");
                }
            }
            // Routine capping would paint every row.
            let is_blamed = findings(position).any(|finding| finding.code == Code::PowerCapped);
            let reasons: &[&Metric] = if is_blamed { &metrics::SLOWDOWNS } else { &FORCED };
            let slowed = axis.slowed(&job.gpus[position..=position], reasons);
            for (_, from, to) in axis.stretches(&slowed).filter(|(is_slowed, ..)| **is_slowed) {
                let _ = write!(throttled, "M{from} {row}H{to}");
            }
        }
        let rows_per_label = if row_pixels < LABEL_PIXELS { 2 * LABEL_PIXELS / row_pixels } else { 1 };
        let label = |position: &usize| {
            let gpu = &job.gpus[*position];
            let noun = if gpu.node.is_empty() { "GPU " } else { "" };
            (
                format!("{noun}{}", tables::short_name(gpu)),
                rows_per_label == 1 && tables::flagged(job).any(|flagged| flagged == *position),
            )
        };
        let labels = positions.iter().step_by(rows_per_label).map(label).collect();
        let hover = |position: &usize| {
            let gpu = &job.gpus[*position];
            let mean = gpu.figures().get(self.metric).or(gpu.busy()).and_then(|figure| figure.mean);
            format!(
                "{}: {}",
                tables::short_name(gpu),
                mean.map_or("not read".to_owned(), metrics::human::percent)
            )
        };
        let hovers = positions.iter().map(hover).collect();
        Panel { rows: positions.len(), row_pixels, labels, rows_per_label, shades, throttled, hovers }
    }
}
