//! The time-weighted fold of a value that goes up and down.

use serde::{Deserialize, Serialize};

use super::Step;
use super::histogram::Histogram;
use super::timeline::Timeline;
use crate::figure::{Figure, Source, coverage};
use crate::metrics::{Metric, Unit};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Gauge {
    last: Option<Point>,
    samples: u64,
    /// Time integrated over, which bridges a few failed readings.
    weight_ms: f64,
    /// The same, less the share of those failed readings.
    covered_ms: f64,
    integral: f64,
    extremes: Option<(f64, f64)>,
    /// A peak that is known from elsewhere than the readings.
    known_peak: Option<f64>,
    apportioned: bool,
    histogram: Histogram,
    timeline: Timeline,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Point {
    at_ms: i64,
    /// Which of the subject's readings this was.
    reading: u64,
    /// Of the whole board; the job's part is `value * share`.
    value: f64,
    share: f64,
}

impl Gauge {
    /// Folds a value of one instant, by the trapezoid rule.
    ///
    /// The share applies to both ends of the stretch, so that the shares of all jobs on a
    /// board add up to no more than the board.
    pub fn point(&mut self, metric: &Metric, step: &Step, value: f64, share: f64) {
        if let Some(last) = self.last.filter(|last| step.bridges(last.at_ms)) {
            let ends = [last.value * share, value * share];
            let tries = step.reading - last.reading;
            self.stretch(metric, step, last.at_ms, ends, tries);
        }
        self.accept(step, value, share);
    }

    /// Folds the mean since the subject's previous reading. The first has no known start,
    /// and may be older than the run, so it is left out.
    pub fn window(&mut self, metric: &Metric, step: &Step, mean: f64, peak: f64) {
        let Some(from_ms) = step.previous_ms.filter(|from| step.bridges(*from)) else {
            return;
        };
        self.stretch(metric, step, from_ms, [mean; 2], 1);
        self.accept(step, mean, 1.0);
        self.raise_peak(peak);
    }

    fn stretch(&mut self, metric: &Metric, step: &Step, from_ms: i64, ends: [f64; 2], tries: u64) {
        let length = (step.at_ms - from_ms) as f64;
        let mean = (ends[0] + ends[1]) / 2.0;
        self.weight_ms += length;
        self.covered_ms += length / tries as f64;
        self.integral += mean * length;
        for value in ends {
            self.touch(value);
            if !metric.is_total() && length > 0.0 {
                let steps = value / metric.unit.resolution() as f64;
                self.histogram.add(steps, length / 2.0);
            }
        }
        if metric.buckets > 0 && step.keeps_timelines {
            let (from, to) = (step.origin_ms + from_ms, step.origin_ms + step.at_ms);
            self.timeline.add(from, to, mean, ends[0].max(ends[1]), metric.buckets);
        }
    }

    fn accept(&mut self, step: &Step, value: f64, share: f64) {
        self.samples += 1;
        self.apportioned |= share < 1.0;
        self.touch(value * share);
        self.last = Some(Point { at_ms: step.at_ms, reading: step.reading, value, share });
    }

    pub fn raise_peak(&mut self, peak: f64) {
        self.known_peak = Some(self.known_peak.map_or(peak, |known| known.max(peak)));
    }

    fn touch(&mut self, value: f64) {
        let (min, max) = self.extremes.unwrap_or((value, value));
        self.extremes = Some((min.min(value), max.max(value)));
    }

    /// `newest` is the number of the subject's latest reading, while it is still being read.
    pub fn distribution(&self, metric: &Metric, span_ms: f64, newest: Option<u64>) -> Option<Figure> {
        let base = |value| metric.unit.to_base(value);
        let Some((min, max)) = self.extremes else {
            let max = Some(base(self.known_peak?));
            return Some(Figure { max, ..self.provenance(Source::Counter, span_ms) });
        };
        let mean = if self.weight_ms > 0.0 {
            (self.integral / self.weight_ms).clamp(min, max)
        } else {
            (min + max) / 2.0
        };
        let current = self.last.filter(|last| Some(last.reading) == newest);
        let mut figure = Figure {
            mean: Some(base(mean)),
            min: Some(base(min)),
            max: Some(base(max.max(self.known_peak.unwrap_or(max)))),
            current: current.map(|last| base(last.value * last.share)),
            // Only ratios have percentiles across GPUs and nodes.
            histogram: (metric.unit == Unit::Permille).then(|| self.histogram.clone()),
            timeline: self.timeline.series(base),
            ..self.provenance(Source::Sampled, span_ms)
        };
        figure.set_percentiles(&self.histogram, metric);
        Some(figure)
    }

    /// The total of a rate that was given in the metric's stored units per millisecond.
    pub fn total(&self, metric: &Metric, source: Source, from_ms: i64, to_ms: i64) -> Option<Figure> {
        // Readings go on between an epilog's stamp and its arrival.
        let last = self.last?;
        let excess = (last.at_ms - to_ms).max(0) as f64 * last.value * last.share;
        (self.weight_ms > 0.0).then(|| Figure {
            total: Some(metric.unit.to_base((self.integral - excess).max(0.0))),
            timeline: self.timeline.series(|rate| metric.unit.to_base(rate * 1e3)),
            ..self.provenance(source, (to_ms - from_ms) as f64)
        })
    }

    fn provenance(&self, source: Source, span_ms: f64) -> Figure {
        Figure {
            source,
            coverage: coverage(self.covered_ms, span_ms),
            samples: self.samples,
            apportioned: self.apportioned,
            ..Figure::default()
        }
    }
}
