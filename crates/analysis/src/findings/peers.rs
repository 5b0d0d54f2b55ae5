//! GPUs side by side over time.

use model::Series;
use model::metrics::Metric;

use super::Gpu;

/// The job's span, cut as finely as the coarsest of some timelines.
pub struct Grid {
    /// Start and end of each cell, in Unix seconds.
    pub cells: Vec<(f64, f64)>,
}

impl Grid {
    pub fn new<'a>((from, to): (f64, f64), timelines: impl Iterator<Item = &'a Series>) -> Self {
        const MAX_CELLS: f64 = 512.0;
        let coarsest = timelines.map(|series| series.step as f64).fold(1.0, f64::max);
        let step = coarsest.max((to - from) / MAX_CELLS);
        let edges = (0..).map(|index| ((from / step).floor() + f64::from(index)) * step);
        let cells = edges.take_while(|edge| *edge < to).map(|edge| (edge.max(from), (edge + step).min(to)));
        Self { cells: cells.collect() }
    }

    /// For each cell, every GPU's mean in it, if they all have one.
    pub fn across(&self, gpus: &[Gpu], metric: &Metric) -> Vec<Option<Spread>> {
        let mut cells = vec![Vec::with_capacity(gpus.len()); self.cells.len()];
        for timeline in gpus.iter().filter_map(|gpu| gpu.figures().timeline(metric)) {
            for (values, (from, to)) in cells.iter_mut().zip(&self.cells) {
                values.extend(timeline.mean_between(*from, *to));
            }
        }
        cells
            .into_iter()
            .map(|values| Spread::new(values).filter(|all| all.values.len() == gpus.len()))
            .collect()
    }
}

/// One value for each of at least two GPUs.
pub struct Spread {
    pub values: Vec<f64>,
    sorted: Vec<f64>,
}

impl Spread {
    pub fn new(values: Vec<f64>) -> Option<Self> {
        let mut sorted = values.clone();
        sorted.sort_unstable_by(f64::total_cmp);
        (values.len() >= 2).then_some(Self { values, sorted })
    }

    /// A GPU's own value, and the median of the others'.
    pub fn own_and_peers(&self, place: usize) -> (f64, f64) {
        let own = self.values[place];
        let others = self.sorted.len() - 1;
        let at =
            |index: usize| if self.sorted[index] < own { self.sorted[index] } else { self.sorted[index + 1] };
        (own, (at((others - 1) / 2) + at(others / 2)) / 2.0)
    }

    pub fn mean(&self) -> f64 {
        self.values.iter().sum::<f64>() / self.values.len() as f64
    }
}

/// A time-weighted mean in the making.
#[derive(Clone, Copy, Default)]
pub struct Mean {
    pub seconds: f64,
    integral: f64,
}

impl Mean {
    pub fn add(&mut self, value: f64, seconds: f64) {
        self.seconds += seconds;
        self.integral += value * seconds;
    }

    pub fn value(self) -> Option<f64> {
        (self.seconds > 0.0).then(|| self.integral / self.seconds)
    }
}

/// `from 2h00m into the run`, for a time in Unix seconds. Findings name no time of day,
/// which would depend on the reader's zone.
pub fn onset(job: &model::Job, time: f64) -> String {
    let offset = time - job.span().0;
    if offset <= 0.02 * job.elapsed_seconds {
        "from the start".to_owned()
    } else {
        // A timeline's buckets blur the moment.
        let grain = if offset >= 300.0 { 60.0 } else { 1.0 };
        let offset = (offset / grain).round() * grain;
        format!("from about {} into the run", model::metrics::human::duration(offset))
    }
}
