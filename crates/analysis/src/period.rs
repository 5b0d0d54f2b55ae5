//! Stretches of time, and cutting them at a period's edges.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

/// What `-S` and `-E` ask for. No time leaves that side open.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Period {
    #[serde(rename = "start")]
    pub since: Option<Timestamp>,
    #[serde(rename = "end")]
    pub until: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    pub from: Timestamp,
    pub to: Timestamp,
}

impl Period {
    /// The part of the span that lies within, if that takes any time.
    pub fn clip(&self, span: Span) -> Option<Span> {
        let from = self.since.map_or(span.from, |since| since.max(span.from));
        let to = self.until.map_or(span.to, |until| until.min(span.to));
        (from < to).then_some(Span { from, to })
    }

    pub fn contains(&self, time: Timestamp) -> bool {
        self.since.is_none_or(|since| since <= time) && self.until.is_none_or(|until| time <= until)
    }

    /// `None` while a side is open.
    pub fn span(self) -> Option<Span> {
        Some(Span { from: self.since?, to: self.until? })
    }

    /// With its open sides closed at those of what was found.
    pub(crate) fn or(self, found: Option<Span>) -> Self {
        Self {
            since: self.since.or(found.map(|span| span.from)),
            until: self.until.or(found.map(|span| span.to)),
        }
    }
}

impl Span {
    pub fn seconds(self) -> f64 {
        self.to.duration_since(self.from).as_secs_f64()
    }

    pub(crate) fn hull(self, other: Option<Self>) -> Self {
        other.map_or(self, |other| Self { from: self.from.min(other.from), to: self.to.max(other.to) })
    }
}

/// The time that some job has accounted for, as starts and ends that do not overlap.
#[derive(Default)]
pub(crate) struct Claimed(BTreeMap<Timestamp, Timestamp>);

impl Claimed {
    /// Takes the span in, and returns the parts of it that are new.
    pub fn claim(&mut self, span: Span) -> Vec<Span> {
        let earlier = self.0.range(..=span.to).rev().map(|(from, to)| Span { from: *from, to: *to });
        let met: Vec<Span> = earlier.take_while(|old| old.to >= span.from).collect();
        let (mut parts, mut from, mut whole) = (Vec::new(), span.from, span);
        for old in met.into_iter().rev() {
            parts.push(Span { from, to: old.from });
            (from, whole) = (old.to, whole.hull(Some(old)));
            self.0.remove(&old.from);
        }
        parts.push(Span { from, to: span.to });
        parts.retain(|part| part.from < part.to);
        self.0.insert(whole.from, whole.to);
        parts
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(testkit::seeded_cases())]

        #[test]
        fn every_second_is_claimed_once(spans in proptest::collection::vec((0..60i64, 1..20i64), 1..12)) {
            let (mut claimed, mut seen) = (Claimed::default(), BTreeSet::new());
            let at = |second| Timestamp::from_second(second).unwrap();
            for (from, length) in spans {
                let parts = claimed.claim(Span { from: at(from), to: at(from + length) });
                let got: Vec<_> = parts.iter().flat_map(|part| part.from.as_second()..part.to.as_second()).collect();
                let new: Vec<_> = (from..from + length).filter(|second| seen.insert(*second)).collect();
                prop_assert_eq!(got, new);
            }
        }
    }
}
