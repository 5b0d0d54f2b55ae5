//! A metric's result over a run, with where it came from and how much it covers.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::LazyLock;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Series;
use crate::fold::histogram::Histogram;
use crate::metrics::{self, Metric};

/// Ordered from the strongest to the weakest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    #[default]
    Counter,
    Sampled,
    Estimated,
}

impl Source {
    pub fn name(self) -> &'static str {
        match self {
            Self::Counter => "counter",
            Self::Sampled => "sampled",
            Self::Estimated => "estimated",
        }
    }
}

/// Values are in base units. A total has only `total`; a gauge has the others.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Figure {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mean: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub p50: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub p95: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<f64>,
    /// The newest reading, while the run goes on and the subject answers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current: Option<f64>,
    pub source: Source,
    /// From 0 to 1: of the run, or for a rank of its own lifetime.
    pub coverage: f64,
    /// Valid readings behind the figure.
    pub samples: u64,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub apportioned: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub histogram: Option<Histogram>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeline: Option<Series>,
}

impl Figure {
    /// Sets the percentiles, which never lie outside the exact extremes.
    pub(crate) fn set_percentiles(&mut self, histogram: &Histogram, metric: &Metric) {
        let (Some(min), Some(max)) = (self.min, self.max) else {
            return;
        };
        let step = metric.unit.resolution() as f64;
        let percentile = |share| {
            let steps = histogram.quantile(share)?;
            Some(metric.unit.to_base(steps * step).max(min).min(max))
        };
        (self.p50, self.p95) = (percentile(0.5), percentile(0.95));
    }
}

/// Figures by metric. An unavailable metric is absent. In JSON it is a map by name.
///
/// A large job has half a million figures, so they are not kept under their names.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Figures {
    /// In order of name, with the figure of each at the same place.
    metrics: Vec<&'static Metric>,
    figures: Vec<Figure>,
    /// Those of a later release.
    unknown: BTreeMap<String, Figure>,
}

impl Figures {
    pub fn get(&self, metric: &Metric) -> Option<&Figure> {
        Some(&self.figures[self.metrics.iter().position(|own| *own == metric)?])
    }

    pub fn insert(&mut self, metric: &'static Metric, figure: Figure) {
        match self.metrics.binary_search_by_key(&metric.name, |own| own.name) {
            Ok(place) => self.figures[place] = figure,
            Err(place) => {
                self.metrics.insert(place, metric);
                self.figures.insert(place, figure);
            }
        }
    }

    /// Makes room for just these metrics. Left to grow, the figures of a large job would take twice the memory.
    pub(crate) fn reserve_for(&mut self, metrics: &[&'static Metric]) {
        self.figures.reserve_exact(metrics.iter().filter(|metric| !self.metrics.contains(metric)).count());
    }

    pub fn remove(&mut self, metric: &Metric) -> Option<Figure> {
        let place = self.metrics.iter().position(|own| *own == metric)?;
        self.metrics.remove(place);
        Some(self.figures.remove(place))
    }

    /// How busy the GPUs were. A MIG slice has no utilisation, but its engine's activity says the same.
    pub fn busy(&self) -> Option<&Figure> {
        self.get(metrics::UTILIZATION).or(self.get(metrics::GRAPHICS_ACTIVE))
    }

    pub fn total(&self, metric: &Metric) -> Option<f64> {
        self.get(metric)?.total
    }

    pub fn mean(&self, metric: &Metric) -> Option<f64> {
        self.get(metric)?.mean
    }

    pub fn max(&self, metric: &Metric) -> Option<f64> {
        self.get(metric)?.max
    }

    pub fn timeline(&self, metric: &Metric) -> Option<&Series> {
        self.get(metric)?.timeline.as_ref()
    }

    pub fn is_empty(&self) -> bool {
        self.figures.is_empty() && self.unknown.is_empty()
    }

    pub fn each_mut(&mut self) -> impl Iterator<Item = &mut Figure> {
        self.figures.iter_mut().chain(self.unknown.values_mut())
    }

    /// For a timeline that can only say "never".
    pub(crate) fn drop_timeline_if_zero(&mut self, metric: &Metric) {
        if self.total(metric) == Some(0.0) {
            self.drop_timeline(metric);
        }
    }

    pub(crate) fn drop_timeline(&mut self, metric: &Metric) {
        if let Some(place) = self.metrics.iter().position(|own| *own == metric) {
            self.figures[place].timeline = None;
        }
    }
}

impl Serialize for Figures {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let known = self.metrics.iter().map(|metric| metric.name).zip(&self.figures);
        serializer.collect_map(known.chain(self.unknown.iter().map(|(name, figure)| (name.as_str(), figure))))
    }
}

impl<'de> Deserialize<'de> for Figures {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(FiguresVisitor)
    }
}

struct FiguresVisitor;

impl<'de> Visitor<'de> for FiguresVisitor {
    type Value = Figures;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("figures by the names of their metrics")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Figures, A::Error> {
        static BY_NAME: LazyLock<BTreeMap<&str, &Metric>> =
            LazyLock::new(|| Metric::reported().map(|metric| (metric.name, metric)).collect());
        let mut figures = Figures::default();
        while let Some((name, figure)) = map.next_entry::<String, Figure>()? {
            match BY_NAME.get(name.as_str()) {
                Some(metric) => figures.insert(metric, figure),
                None => drop(figures.unknown.insert(name, figure)),
            }
        }
        figures.figures.shrink_to_fit();
        Ok(figures)
    }
}

/// The share of `span_ms` that was covered, to four places.
pub(crate) fn coverage(covered_ms: f64, span_ms: f64) -> f64 {
    if span_ms > 0.0 { ((covered_ms / span_ms).clamp(0.0, 1.0) * 1e4).round() / 1e4 } else { 0.0 }
}
