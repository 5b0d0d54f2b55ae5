//! Figures of several GPUs or nodes as one.

use crate::Series;
use crate::figure::{Figure, Figures, coverage};
use crate::fold::histogram::Histogram;
use crate::metrics::Metric;

/// One GPU or node. It counts against coverage even where it lacks the metric.
pub struct Part<'a> {
    pub figures: &'a Figures,
    pub seconds: f64,
    /// How many whole GPUs, or nodes, it stands for.
    pub size: f64,
}

/// Totals add up. Power and memory add up too, and their peak is an upper bound on the
/// peak of the sum. Everything else is weighted by the time that each part was measured.
pub fn combine(metric: &Metric, parts: &[Part]) -> Option<Figure> {
    // The floor keeps a run of no length from dividing by zero.
    let weight = |part: &Part| (part.seconds * part.size).max(1e-9);
    let present: Vec<(&Figure, &Part)> =
        parts.iter().filter_map(|part| Some((part.figures.get(metric)?, part))).collect();
    let figures = || present.iter().map(|(figure, _)| *figure);
    let covered: f64 = present.iter().map(|(figure, part)| figure.coverage * weight(part)).sum();
    let timelines: Vec<_> =
        present.iter().filter_map(|(figure, part)| Some((figure.timeline.as_ref()?, part.size))).collect();
    let mut joint = Figure {
        source: figures().map(|figure| figure.source).max()?,
        coverage: coverage(covered, parts.iter().map(weight).sum()),
        samples: figures().map(|figure| figure.samples).sum(),
        apportioned: figures().any(|figure| figure.apportioned),
        timeline: Series::combine(&timelines, metric.adds_up()),
        ..Figure::default()
    };
    let sum = |pick: fn(&Figure) -> Option<f64>| figures().map(pick).sum::<Option<f64>>();
    if let [(only, _)] = present[..] {
        joint = Figure { coverage: joint.coverage, ..only.clone() };
    } else if metric.is_total() {
        joint.total = sum(|figure| figure.total);
    } else if metric.adds_up() {
        joint.mean = sum(|figure| figure.mean);
        joint.min = sum(|figure| figure.min);
        joint.current = sum(|figure| figure.current);
        joint.max = sum(|figure| figure.max).map(|bound| tighter_peak(bound, &joint, figures()));
    } else {
        pool(metric, &mut joint, &present, weight);
    }
    Some(joint)
}

/// Parts that peaked in different buckets of their timelines never peaked together.
fn tighter_peak<'a>(bound: f64, joint: &Figure, parts: impl Iterator<Item = &'a Figure>) -> f64 {
    let mut floor = joint.mean.unwrap_or(0.0);
    for part in parts {
        if part.timeline.is_none() {
            return bound;
        }
        floor = floor.max(part.max.unwrap_or(0.0));
    }
    let buckets = joint.timeline.iter().flat_map(|series| series.max.iter().flatten());
    let peak = buckets.map(|peak| f64::from(*peak)).fold(floor, f64::max);
    // Timelines are rounded to single precision; prefer the exact bound where they agree.
    if peak < bound * (1.0 - 1e-6) { peak } else { bound }
}

fn pool(metric: &Metric, joint: &mut Figure, present: &[(&Figure, &Part)], weight: impl Fn(&Part) -> f64) {
    let (mut integral, mut weights) = (0.0, 0.0);
    let mut histogram = Some(Histogram::default());
    for (figure, part) in present {
        if let Some(mean) = figure.mean {
            let weight = weight(part) * figure.coverage.max(1e-9);
            integral += mean * weight;
            weights += weight;
        }
        match (&mut histogram, &figure.histogram) {
            (Some(joint), Some(own)) => joint.merge(own, part.size),
            _ => histogram = None,
        }
    }
    joint.min = present.iter().filter_map(|(figure, _)| figure.min).reduce(f64::min);
    joint.max = present.iter().filter_map(|(figure, _)| figure.max).reduce(f64::max);
    if let (Some(min), Some(max), true) = (joint.min, joint.max, weights > 0.0) {
        joint.mean = Some((integral / weights).max(min).min(max));
    }
    if let Some(histogram) = histogram {
        joint.set_percentiles(&histogram, metric);
    }
}
