//! The summary: a pure fold over frames, whose bounded state is also its checkpoint.

pub mod counter;
pub mod gauge;
pub mod histogram;
pub mod timeline;

use std::collections::BTreeMap;

use counter::Counter;
use gauge::Gauge;
use serde::{Deserialize, Serialize};

use crate::activity::{Activity, Booking, HostUse, IdleSpell, Reading, Recent, RecentFold};
use crate::figure::{Figure, Figures, Source};
use crate::frame::{Frame, Subject};
use crate::metrics::{self, Kind, Metric, MetricId, SortedMap, Values};

/// A counter gives way to its stand-in only when that covers this much more of the run.
const STAND_IN_MARGIN: f64 = 0.25;

/// Where one reading stands among its subject's readings.
pub struct Step {
    pub at_ms: i64,
    pub previous_ms: Option<i64>,
    pub reading: u64,
    /// The run's start, in Unix milliseconds.
    pub origin_ms: i64,
    pub keeps_timelines: bool,
    earliest_bridge_ms: i64,
}

impl Step {
    /// Whether a reading at that time is near enough to assume a straight line from it.
    pub fn bridges(&self, from_ms: i64) -> bool {
        from_ms >= self.earliest_bridge_ms
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    origin_ms: i64,
    max_gap_ms: i64,
    /// When sampling last resumed; nothing is assumed across that moment.
    resumed_ms: Option<i64>,
    frames: u64,
    last_ms: Option<i64>,
    node: Accumulators,
    gpus: BTreeMap<u32, Accumulators>,
    ranks: BTreeMap<u32, Accumulators>,
}

impl Summary {
    /// `origin_ms` is the run's start in Unix milliseconds. Readings more than `max_gap_ms`
    /// apart leave a gap in coverage.
    pub fn new(origin_ms: i64, max_gap_ms: i64) -> Self {
        Self {
            origin_ms,
            max_gap_ms,
            resumed_ms: None,
            frames: 0,
            last_ms: None,
            node: Accumulators::default(),
            gpus: BTreeMap::new(),
            ranks: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, frame: &Frame) {
        self.frames += 1;
        let previous_ms = self.last_ms.replace(frame.at_ms);
        let mut node = frame.rows.get(&Subject::Node).cloned().unwrap_or_default();
        if node.get(metrics::INTERRUPTED).is_some() {
            self.resumed_ms = Some(frame.at_ms);
        }
        for (subject, values) in &frame.rows {
            if let Subject::Gpu(_) = subject {
                // The peak of a sum can be had only from the sum itself.
                if let Some(power) = values.get(metrics::POWER) {
                    node.add(metrics::POWER, (power as f64 * energy_share(values)) as i64);
                }
                if let Some(memory) = values.get(metrics::GPU_MEMORY) {
                    node.add(metrics::GPU_MEMORY, memory);
                }
            }
        }
        let before = self.node.host_use();
        self.add_row(Subject::Node, frame.at_ms, &node, Meanwhile::default());
        let seconds = (frame.at_ms - previous_ms.unwrap_or(0)).max(1) as f64 / 1e3;
        let meanwhile = Meanwhile {
            host: self.node.host_use().plus(before, -1.0).times(1.0 / seconds),
            suspended: node.in_base(metrics::SUSPENDED).unwrap_or(0.0) / seconds,
        };
        for (subject, values) in frame.rows.iter().filter(|(subject, _)| **subject != Subject::Node) {
            self.add_row(*subject, frame.at_ms, values, meanwhile);
        }
    }

    fn add_row(&mut self, subject: Subject, frame_ms: i64, values: &Values, meanwhile: Meanwhile) {
        let accumulators = match subject {
            Subject::Node => &mut self.node,
            Subject::Gpu(position) => self.gpus.entry(position).or_default(),
            Subject::Rank(position) => self.ranks.entry(position).or_default(),
        };
        let read_ms = frame_ms - values.get(metrics::READING_AGE).unwrap_or(0);
        let at_ms = read_ms.max(accumulators.last_ms.unwrap_or(0));
        accumulators.readings += 1;
        let step = Step {
            at_ms,
            previous_ms: accumulators.last_ms.replace(at_ms),
            reading: accumulators.readings,
            origin_ms: self.origin_ms,
            keeps_timelines: !matches!(subject, Subject::Rank(_)),
            earliest_bridge_ms: (at_ms - self.max_gap_ms).max(self.resumed_ms.unwrap_or(0)),
        };
        accumulators.add_values(&step, values);
        if values.get(metrics::COUNTERS_DEFERRED).is_none() {
            accumulators.counted_ms = Some(at_ms);
        }
        if let Subject::Gpu(_) = subject {
            accumulators.add_stand_ins(&step, values);
            accumulators.add_held_share(&step, values);
            accumulators.add_activity(&step, values, meanwhile);
        }
    }

    pub fn frames(&self) -> u64 {
        self.frames
    }

    /// The time of the newest frame.
    pub fn last_ms(&self) -> Option<i64> {
        self.last_ms
    }

    /// The newest raw value of a counter.
    pub fn last_count(&self, subject: Subject, metric: &Metric) -> Option<i64> {
        self.accumulators(subject)?.last_count(metric)
    }

    /// The mean part of the board that the run held, once that has been seen over some time.
    pub(crate) fn held_share(&self, gpu: u32) -> Option<f64> {
        let (weight_ms, integral) = self.gpus.get(&gpu)?.held;
        (weight_ms > 0.0).then(|| integral / weight_ms)
    }

    /// `None` for a GPU whose first readings were folded by a release that kept no activity.
    pub(crate) fn activity(&self, gpu: u32) -> Option<Activity> {
        match self.gpus.get(&gpu) {
            Some(own) => Some(own.booking.as_ref()?.activity()),
            None => Some(Activity::default()),
        }
    }

    /// The spell in which a GPU is idle now. `None` also if it has not been read lately.
    pub fn idle(&self, gpu: u32) -> Option<IdleSpell> {
        let recent = self.gpus.get(&gpu)?.recent.as_ref()?;
        recent
            .idle(self.origin_ms)
            .filter(|_| recent.last_ms() >= self.last_ms.map(|ms| ms - self.max_gap_ms))
    }

    pub(crate) fn recent(&self, gpu: u32) -> Recent {
        let recent = self.gpus.get(&gpu).and_then(|own| own.recent.as_ref());
        recent.map(|recent| recent.recent(self.idle(gpu))).unwrap_or_default()
    }

    /// The subject's figures, with coverage measured against `from_ms..to_ms`.
    pub(crate) fn figures(&self, subject: Subject, from_ms: i64, to_ms: i64, live: bool) -> Figures {
        let mut figures = Figures::default();
        let Some(accumulators) = self.accumulators(subject) else {
            return figures;
        };
        for metric in Metric::reported() {
            let figure = if metric.is_total() {
                accumulators.total(metric, from_ms, to_ms)
            } else {
                let newest = live.then_some(accumulators.readings);
                let gauge = accumulators.gauges.get(metric.id);
                gauge.and_then(|gauge| gauge.distribution(metric, (to_ms - from_ms) as f64, newest))
            };
            if let Some(figure) = figure {
                figures.insert(metric, figure);
            }
        }
        let errors = [metrics::PCIE_REPLAYS, metrics::NVLINK_ERRORS, metrics::FABRIC_ERRORS];
        errors.iter().chain(&metrics::HOST_TRAFFIC).for_each(|metric| figures.drop_timeline_if_zero(metric));
        figures
    }

    fn accumulators(&self, subject: Subject) -> Option<&Accumulators> {
        match subject {
            Subject::Node => Some(&self.node),
            Subject::Gpu(position) => self.gpus.get(&position),
            Subject::Rank(position) => self.ranks.get(&position),
        }
    }
}

/// The state of one subject.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Accumulators {
    readings: u64,
    last_ms: Option<i64>,
    /// The newest reading that did not defer its slow counters.
    counted_ms: Option<i64>,
    /// Under the ID of a total, the rate that stands in for its counter.
    gauges: SortedMap<MetricId, Gauge>,
    counters: SortedMap<MetricId, Counter>,
    /// Milliseconds seen, and the integral of the held share over them.
    held: (f64, f64),
    #[serde(default, skip_serializing_if = "Option::is_none")]
    booking: Option<Box<Booking>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    recent: Option<Box<RecentFold>>,
}

/// What the job did on the host since the previous frame.
#[derive(Clone, Copy, Default)]
struct Meanwhile {
    /// Per second.
    host: HostUse,
    /// The share of that time for which it was suspended.
    suspended: f64,
}

fn share(values: &Values, metric: &Metric) -> f64 {
    values.in_base(metric).unwrap_or(1.0)
}

fn energy_share(values: &Values) -> f64 {
    share(values, metrics::ENERGY_SHARE)
}

impl Accumulators {
    fn gauge(&mut self, metric: &Metric) -> &mut Gauge {
        self.gauges.or_default(metric.id)
    }

    fn counter(&mut self, metric: &Metric) -> &mut Counter {
        self.counters.or_default(metric.id)
    }

    fn last_count(&self, metric: &Metric) -> Option<i64> {
        self.counters.get(metric.id)?.last_value()
    }

    fn add_values(&mut self, step: &Step, values: &Values) {
        // A sampler that did not tell the kinds of NVLink error apart summed other fields for their total.
        let kind = metrics::NVLINK_CRC_ERRORS;
        if values.get(kind).is_some() && self.last_count(kind).is_none() {
            self.counter(metrics::NVLINK_ERRORS).rebase();
        }
        for (id, value) in values.iter() {
            let Some(metric) = Metric::by_id(id) else {
                continue;
            };
            let is_board_energy = id == metrics::ENERGY.id || id == metrics::POWER.id;
            let share = if is_board_energy { energy_share(values) } else { 1.0 };
            let peak =
                (metric == metrics::UTILIZATION).then(|| values.get(metrics::UTILIZATION_PEAK)).flatten();
            match (metric.kind, peak) {
                (Kind::Gauge, None) => self.gauge(metric).point(metric, step, value as f64, share),
                (Kind::Gauge | Kind::Window, _) => {
                    let peak = peak.unwrap_or(value) as f64;
                    self.gauge(metric).window(metric, step, value as f64, peak);
                }
                (Kind::Counter | Kind::Accrued, _) => {
                    self.counter(metric).reading(metric, step, value, share);
                }
                (kind, _) if kind == Kind::Increment || metric == metrics::NODE_ENERGY_ESTIMATE => {
                    let since_ms = self.counted_ms;
                    self.counter(metric).increment(metric, step, since_ms, value);
                }
                (Kind::Input, _) if metric == metrics::MEMORY_PEAK => {
                    self.gauge(metrics::MEMORY).raise_peak(value as f64);
                }
                _ => {}
            }
        }
    }

    /// Integrates the rates that replace missing counters, in stored units per millisecond.
    fn add_stand_ins(&mut self, step: &Step, values: &Values) {
        if let Some(milliwatts) = values.get(metrics::POWER) {
            let (energy, rate) = (metrics::ENERGY, milliwatts as f64 / 1e3);
            self.gauge(energy).point(energy, step, rate, energy_share(values));
        }
        if let Some(mask) = values.get(metrics::CLOCK_REASONS) {
            for (bit, reason) in metrics::REASONS.into_iter().enumerate() {
                let known = mask >> metrics::KNOWN_REASONS_SHIFT;
                if known == 0 || (known >> bit) & 1 == 1 {
                    self.gauge(reason).point(reason, step, ((mask >> bit) & 1) as f64, 1.0);
                }
            }
        }
        for (total, rate) in metrics::TRAFFIC {
            if let Some(value) = values.get(rate) {
                let per_ms = rate.unit.to_base(value as f64) / 1e3;
                self.gauge(total).window(total, step, per_ms, per_ms);
            }
        }
    }

    fn add_held_share(&mut self, step: &Step, values: &Values) {
        let length = (step.at_ms - step.previous_ms.unwrap_or(step.at_ms)) as f64;
        self.held.0 += length;
        self.held.1 += length * share(values, metrics::HELD_SHARE);
    }

    fn add_activity(&mut self, step: &Step, values: &Values, meanwhile: Meanwhile) {
        if step.previous_ms.is_none() {
            self.booking = Some(Box::default());
        }
        let Some(reading) = Reading::of(values) else {
            return;
        };
        let others_work = values.get(metrics::FOREIGN_TIME).is_some()
            && values.get(metrics::FOREIGN_UTILIZATION) != Some(0);
        self.recent.get_or_insert_default().add(step, &reading, meanwhile.suspended > 0.0, others_work);
        if let Some(booking) = &mut self.booking {
            let times_ms = [step.earliest_bridge_ms, step.previous_ms.unwrap_or(step.at_ms), step.at_ms];
            booking.add(reading, times_ms.map(|ms| ms as f64 / 1e3), meanwhile.host, meanwhile.suspended);
        }
    }

    /// The node's totals so far.
    fn host_use(&self) -> HostUse {
        let total =
            |metric: &Metric| metric.unit.to_base(self.counters.get(metric.id).map_or(0.0, Counter::total));
        HostUse {
            cpu_seconds: total(metrics::CPU_TIME),
            read_bytes: total(metrics::IO_READ),
            written_bytes: total(metrics::IO_WRITE),
            fabric_bytes: total(metrics::FABRIC_TRANSMIT) + total(metrics::FABRIC_RECEIVE),
        }
    }

    fn total(&self, metric: &Metric, from_ms: i64, to_ms: i64) -> Option<Figure> {
        if let Some(estimate) = self.counters.get(metrics::NODE_ENERGY_ESTIMATE.id)
            && metric == metrics::NODE_ENERGY
        {
            return Some(Figure { source: Source::Estimated, ..estimate.figure(metric, from_ms, to_ms)? });
        }
        let counter = self.counters.get(metric.id);
        let counted = counter.and_then(|counter| counter.figure(metric, from_ms, to_ms));
        let is_reason = metrics::REASONS.contains(&metric);
        let source = if is_reason { Source::Sampled } else { Source::Estimated };
        let rate = self.gauges.get(metric.id);
        let stand_in = rate.and_then(|rate| rate.total(metric, source, from_ms, to_ms));
        if metrics::PCIE_BYTES.contains(&metric)
            && !metrics::are_pcie_counters_wide(|bytes| self.last_count(bytes))
        {
            // What a counter that may have wrapped has counted is only a lower bound.
            let least = counted.and_then(|counted| counted.total).unwrap_or(0.0);
            return stand_in
                .map(|estimate| Figure { total: estimate.total.map(|total| total.max(least)), ..estimate });
        }
        match (counted, stand_in) {
            (Some(counted), Some(stand_in)) if stand_in.coverage > counted.coverage + STAND_IN_MARGIN => {
                Some(stand_in)
            }
            (counted, stand_in) => counted.or(stand_in),
        }
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// The total of a metric over one GPU's rows, which are ten seconds apart.
    fn total(metric: &Metric, rows: impl IntoIterator<Item = Vec<(&'static Metric, i64)>>) -> Option<f64> {
        let mut summary = Summary::new(0, 15_000);
        for (round, row) in (0..).zip(rows) {
            let values = row.into_iter().map(|(metric, value)| (metric.id, value)).collect();
            summary.add(&Frame { at_ms: 10_000 * round, rows: [(Subject::Gpu(0), values)].into() });
        }
        summary.figures(Subject::Gpu(0), 0, summary.last_ms()?, false).total(metric)
    }

    #[test]
    fn pcie_traffic_is_right_or_unknown_whatever_the_width_of_its_counter() {
        const KIB_PER_SECOND: i64 = 8_457_031;
        let rows = |bits: u32, has_rate: bool| {
            (0..=10).map(move |round| {
                let counter = (metrics::PCIE_RECEIVE, 10 * round * 1024 * KIB_PER_SECOND % (1 << bits));
                let rate = has_rate.then_some((metrics::PCIE_RECEIVE_RATE, KIB_PER_SECOND));
                [counter].into_iter().chain(rate).collect()
            })
        };
        let gigabytes =
            |bits, has_rate| Some((total(metrics::PCIE_RECEIVE, rows(bits, has_rate))? / 1e9).round());
        assert_eq!(
            [gigabytes(32, true), gigabytes(62, false), gigabytes(32, false)],
            [Some(866.0), Some(866.0), None]
        );
    }

    #[test]
    fn an_upgrade_under_a_job_does_not_charge_it_with_a_hopper_s_old_nvlink_errors() {
        let released = vec![(metrics::NVLINK_ERRORS, 0)];
        let upgraded = |count| vec![(metrics::NVLINK_ERRORS, count), (metrics::NVLINK_CRC_ERRORS, count)];
        let rows = [released.clone(), released, upgraded(900_000), upgraded(900_004)];
        assert_eq!(total(metrics::NVLINK_ERRORS, rows), Some(4.0));
    }
}
