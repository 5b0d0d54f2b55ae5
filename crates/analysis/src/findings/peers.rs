//! Comparing each GPU with its peers over time.

use model::evidence::Comparison;
use model::metrics::Metric;

use super::Gpu;
use crate::interval::Interval;

/// Cuts an interval into cells as long as the coarsest buckets that these GPUs have of a metric.
pub fn cells(whole: Interval, gpus: &[Gpu], metric: &Metric) -> Vec<Interval> {
    const MAX_CELLS: f64 = 512.0;
    let steps = gpus.iter().filter_map(|gpu| Some(gpu.figures().timeline(metric)?.step as f64));
    whole.cut(steps.fold(1.0, f64::max).max(whole.seconds() / MAX_CELLS))
}

/// One value for each of at least two GPUs.
pub struct PeerValues {
    values: Vec<f64>,
    sorted: Vec<f64>,
}

impl PeerValues {
    pub fn new(values: Vec<f64>) -> Option<Self> {
        let mut sorted = values.clone();
        sorted.sort_unstable_by(f64::total_cmp);
        (values.len() >= 2).then_some(Self { values, sorted })
    }

    /// For each cell, every GPU's mean of a metric, if they all have one.
    pub fn in_cells(cells: &[Interval], gpus: &[Gpu], metric: &Metric) -> Vec<Option<Self>> {
        let mut means = vec![Vec::with_capacity(gpus.len()); cells.len()];
        for timeline in gpus.iter().filter_map(|gpu| gpu.figures().timeline(metric)) {
            means.iter_mut().zip(cells).for_each(|(values, cell)| values.extend(cell.mean(timeline)));
        }
        means
            .into_iter()
            .map(|values| Self::new(values).filter(|all| all.values.len() == gpus.len()))
            .collect()
    }

    /// Compares the value at `index` with the median of the others.
    pub fn compare(&self, index: usize) -> Comparison {
        let own = self.values[index];
        let others = self.sorted.len() - 1;
        let other = |nth: usize| if self.sorted[nth] < own { self.sorted[nth] } else { self.sorted[nth + 1] };
        Comparison { own, peers: (other((others - 1) / 2) + other(others / 2)) / 2.0 }
    }

    pub fn mean(&self) -> f64 {
        self.values.iter().sum::<f64>() / self.values.len() as f64
    }
}
