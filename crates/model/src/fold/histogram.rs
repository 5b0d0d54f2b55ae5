//! A bounded, mergeable distribution of a gauge over time.

use serde::{Deserialize, Serialize};

use crate::metrics::SortedMap;

const MAX_BINS: usize = 256;

/// Bin `k` holds the values that round to `k << shift` up to `((k + 1) << shift) - 1` steps.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Histogram {
    shift: u32,
    /// Milliseconds spent in each bin.
    bins: SortedMap<i64, f64>,
}

impl Histogram {
    pub fn add(&mut self, steps: f64, weight: f64) {
        let bin = (steps.round() as i64) >> self.shift;
        *self.bins.or_default(bin) += weight;
        self.fit();
    }

    pub fn merge(&mut self, other: &Self, scale: f64) {
        // A foreign record may hold any shift; from 63 on all bins are one anyway.
        let shift = other.shift.min(63);
        while self.shift < shift {
            self.coarsen();
        }
        for (bin, weight) in other.bins.entries() {
            *self.bins.or_default(bin >> (self.shift - shift)) += weight * scale;
        }
        self.fit();
    }

    /// The value, in steps, that the gauge did not exceed for this share of the time.
    pub fn quantile(&self, share: f64) -> Option<f64> {
        let mut remaining = self.bins.entries().iter().map(|(_, weight)| weight).sum::<f64>() * share;
        let (bin, _) = self.bins.entries().iter().find(|(_, weight)| {
            remaining -= *weight;
            remaining <= 0.0
        })?;
        let width = f64::from(self.shift).exp2();
        Some(*bin as f64 * width + (width - 1.0) / 2.0)
    }

    fn fit(&mut self) {
        while self.bins.entries().len() > MAX_BINS {
            self.coarsen();
        }
    }

    fn coarsen(&mut self) {
        self.shift += 1;
        for (bin, weight) in std::mem::take(&mut self.bins).entries() {
            *self.bins.or_default(bin >> 1) += weight;
        }
    }
}
