//! Counting a board's errors once, though every job that was on it at the time saw them.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};

use crate::Span;

/// One round of readings gets slightly different times in different runs.
const SAME_MOMENT: SignedDuration = SignedDuration::from_secs(1);

/// How far an error counter rose during one run.
pub struct Rise {
    pub span: Span,
    /// Where the counter stood at the start.
    pub from: Option<f64>,
    pub by: f64,
}

pub fn total_rise(rises: &mut [Rise]) -> f64 {
    rises.sort_by_key(|rise| rise.span.from);
    let (mut total, mut first, mut reach) = (0.0, 0, Timestamp::MIN);
    for next in 0..rises.len() {
        if rises[next].span.from >= reach {
            total += overlapping(&rises[first..next]);
            first = next;
        }
        reach = reach.max(rises[next].span.to);
    }
    total + overlapping(&rises[first..])
}

/// The counter's own values tell exactly. Without them, or across a reset, this is the most
/// that runs which did not overlap saw between them. `rises` are in order of their start.
fn overlapping(rises: &[Rise]) -> f64 {
    let mut most_from = vec![0.0_f64; rises.len() + 1];
    for (at, rise) in rises.iter().enumerate().rev() {
        let after = rises.partition_point(|other| other.span.from < rise.span.to);
        most_from[at] = most_from[at + 1].max(rise.by + most_from[after]);
    }
    let (mut low, mut high) = (f64::INFINITY, f64::NEG_INFINITY);
    for (from, by) in rises.iter().filter_map(|rise| Some((rise.from?, rise.by))) {
        (low, high) = (low.min(from), high.max(from + by));
    }
    let is_possible = high - low <= rises.iter().map(|rise| rise.by).sum();
    if is_possible { most_from[0].max(high - low) } else { most_from[0] }
}

/// An event as one holder of the board saw it.
pub struct Sighting {
    pub time: Timestamp,
    pub holder: u64,
    pub count: u64,
}

/// Each burst counts as often as the holder that saw most of it says.
pub fn total_events(sightings: &mut [Sighting]) -> u64 {
    sightings.sort_by_key(|sighting| sighting.time);
    let bursts = sightings.chunk_by(|a, b| b.time.duration_since(a.time) <= SAME_MOMENT);
    let most = |burst: &[Sighting]| {
        let mut by_holder: HashMap<u64, u64> = HashMap::new();
        burst.iter().for_each(|sighting| *by_holder.entry(sighting.holder).or_default() += sighting.count);
        by_holder.into_values().max()
    };
    bursts.filter_map(most).sum()
}
