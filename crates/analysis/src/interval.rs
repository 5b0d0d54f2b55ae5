//! A stretch of time on a job's timelines.

use model::{Job, Series};

/// Both ends are in Unix seconds.
#[derive(Clone, Copy)]
pub struct Interval {
    pub from: f64,
    pub to: f64,
}

impl Interval {
    pub fn of(job: &Job) -> Self {
        let (from, to) = job.span();
        Self { from, to }
    }

    pub fn seconds(self) -> f64 {
        self.to - self.from
    }

    /// Cuts it at each multiple of `step` seconds, which is where a timeline's buckets begin.
    pub fn cut(self, step: f64) -> Vec<Self> {
        let edges = (0..).map(|index| ((self.from / step).floor() + f64::from(index)) * step);
        let cell = |edge: f64| Self { from: edge.max(self.from), to: (edge + step).min(self.to) };
        edges.take_while(|edge| *edge < self.to).map(cell).collect()
    }

    pub fn mean(self, timeline: &Series) -> Option<f64> {
        timeline.mean_between(self.from, self.to)
    }
}
