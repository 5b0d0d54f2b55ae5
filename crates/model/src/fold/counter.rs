//! The reset-safe fold of a running total.

use serde::{Deserialize, Serialize};

use super::Step;
use super::timeline::Timeline;
use crate::figure::{Figure, Source, coverage};
use crate::metrics::{Kind, Metric, Unit};

/// Time counters are updated in bursts, so they may briefly run ahead of the clock.
const TIME_COUNTER_SLACK_MS: i64 = 2000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counter {
    first_ms: Option<i64>,
    /// Time and value of the newest reading.
    last: Option<(i64, i64)>,
    samples: u64,
    covered_ms: i64,
    total: f64,
    apportioned: bool,
    timeline: Timeline,
}

/// Whether the metric counts a part of the time that passes, and so cannot exceed it.
fn counts_wall_time(metric: &Metric) -> bool {
    metric.kind == Kind::Counter && metric.unit == Unit::Milliseconds
}

impl Counter {
    /// Folds a reading. A counter keeps counting while nobody reads it, so gaps cost nothing.
    pub fn reading(&mut self, metric: &Metric, step: &Step, value: i64, share: f64) {
        self.samples += 1;
        let first_ms = *self.first_ms.get_or_insert(step.at_ms);
        let Some((last_ms, last)) = self.last.replace((step.at_ms, value)) else {
            if metric.kind == Kind::Accrued {
                self.total = value as f64;
            }
            return;
        };
        // After a reset the counter holds what came since; what came just before is lost.
        let was_reset = value < last;
        let increase = if was_reset { value } else { value.saturating_sub(last) };
        // Against the whole run so far, so that many small excesses are caught like one large one.
        let unclaimed_ms = step.at_ms - first_ms + TIME_COUNTER_SLACK_MS - self.total as i64;
        if counts_wall_time(metric) && increase > unclaimed_ms {
            return;
        }
        self.apportioned |= share < 1.0;
        if was_reset {
            self.total += increase as f64 * share;
        } else {
            self.stretch(metric, step, last_ms, increase as f64 * share);
        }
    }

    /// Folds the amount since an earlier reading. It is not trusted across a gap in readings.
    pub fn increment(&mut self, metric: &Metric, step: &Step, since_ms: Option<i64>, amount: i64) {
        if let Some((from_ms, previous_ms)) = since_ms.zip(step.previous_ms) {
            self.samples += 1;
            let covered_from = if step.bridges(previous_ms) { from_ms } else { step.at_ms };
            self.stretch(metric, step, covered_from, amount as f64);
            self.first_ms.get_or_insert(from_ms);
        }
    }

    fn stretch(&mut self, metric: &Metric, step: &Step, from_ms: i64, increase: f64) {
        let length = step.at_ms - from_ms;
        self.total += increase;
        self.covered_ms += length;
        if metric.buckets > 0 && step.keeps_timelines && length > 0 {
            let rate = increase / length as f64;
            let (from, to) = (step.origin_ms + from_ms, step.origin_ms + step.at_ms);
            self.timeline.add(from, to, rate, rate, metric.buckets);
        }
    }

    /// Makes the next reading a new base, for a counter that has begun to count something else.
    pub fn rebase(&mut self) {
        self.last = None;
    }

    /// What has been counted so far, in stored units.
    pub fn total(&self) -> f64 {
        self.total
    }

    pub fn last_value(&self) -> Option<i64> {
        self.last.map(|(_, value)| value)
    }

    pub fn figure(&self, metric: &Metric, from_ms: i64, to_ms: i64) -> Option<Figure> {
        let first_ms = self.first_ms?;
        let before_first = match metric.kind {
            Kind::Accrued => (first_ms - from_ms).max(0),
            // One reading of a counter says nothing about the run.
            Kind::Counter if self.samples < 2 => return None,
            _ => 0,
        };
        let span_ms = (to_ms - from_ms) as f64;
        let total = if counts_wall_time(metric) { self.total.min(span_ms) } else { self.total };
        Some(Figure {
            total: Some(metric.unit.to_base(total)),
            source: Source::Counter,
            coverage: coverage((self.covered_ms + before_first) as f64, span_ms),
            samples: self.samples,
            apportioned: self.apportioned,
            timeline: self.timeline.series(|rate| metric.unit.to_base(rate * 1e3)),
            ..Figure::default()
        })
    }
}
