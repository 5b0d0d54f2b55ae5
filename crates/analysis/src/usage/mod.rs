//! Totals over a period. The state grows with the number of rows, and not of jobs.

mod allocation;
mod key;
mod worst;

use std::collections::{BTreeSet, HashMap};

pub use allocation::{Recorded, allocated_gpu_seconds};
use jiff::Timestamp;
use jiff::tz::TimeZone;
pub use key::Key;
use model::sums::{Amounts, Sums};
use model::{Rates, TimeClass};
pub use worst::{Idlest, JobUse};

use crate::aggregate::add;
use crate::calendar::Calendar;
use crate::sums::{attempts_in, held_in, share_of};
use crate::{Period, Span};

#[derive(Clone, Debug, Default)]
pub struct Totals {
    pub jobs: u64,
    pub attempts: u64,
    pub amounts: Amounts,
    /// In the site's currency. `None` if none of the time has a rate.
    pub charge: Option<f64>,
    /// The GPU-seconds for whose model there is no rate.
    pub uncharged: f64,
    /// The job and the attempt that were counted last.
    last: Serial,
}

/// Running numbers of a job and of an attempt, from 1.
type Serial = (u64, u64);

impl Totals {
    /// Used, as a share of what was measured.
    pub fn busy(&self) -> Option<f64> {
        let measured = self.amounts.used + self.amounts.idle;
        (measured > 0.0).then(|| self.amounts.used / measured)
    }

    pub fn energy_coverage(&self) -> Option<f64> {
        (self.amounts.allocated > 0.0).then(|| self.amounts.metered / self.amounts.allocated)
    }

    /// Counts so many jobs of one attempt each, unless they were the last to be counted.
    fn count(&mut self, serial: Serial, jobs: u64) {
        self.jobs += if self.last.0 == serial.0 { 0 } else { jobs };
        self.attempts += if self.last.1 == serial.1 { 0 } else { jobs };
        self.last = serial;
    }

    /// Adds a part of a row's span, with the figures of the whole spread evenly.
    fn add(&mut self, row: &Sums, part: Span, rates: &Rates) {
        let share = share_of(row, part);
        self.amounts.add(&row.amounts, share);
        let chargeable = share * (row.amounts.allocated - row.amounts.time[TimeClass::Suspended]);
        match rates.of(row.labels.model.as_deref()) {
            Some(rate) => add(&mut self.charge, Some(rate * chargeable / 3600.0)),
            None => self.uncharged += chargeable,
        }
    }
}

pub struct Row {
    /// A value for each key, where it is known.
    pub keys: Vec<Option<String>>,
    pub totals: Totals,
}

#[derive(Default)]
pub struct Usage {
    pub keys: Vec<Key>,
    pub period: Period,
    /// In order of time where that is a key; otherwise, and within one time, the largest first.
    pub rows: Vec<Row>,
    pub total: Totals,
    /// Those with the most idle time first.
    pub worst: Vec<JobUse>,
    pub running_attempts: u64,
    pub attempts_missing_nodes: u64,
    /// GPU-seconds from `run` and `import`.
    pub outside_hooks: f64,
    pub hooked: Hooked,
    pub slurm: Option<Recorded>,
}

/// What the hooks recorded, to be held against sacct.
#[derive(Default)]
pub struct Hooked {
    pub gpu_seconds: f64,
    pub first_start: Option<Timestamp>,
    pub clusters: BTreeSet<String>,
}

pub struct UsageTotals<'a> {
    usage: Usage,
    calendar: Calendar,
    rates: &'a Rates,
    groups: HashMap<Vec<Option<String>>, Totals>,
    found: Option<Span>,
    serial: Serial,
}

impl<'a> UsageTotals<'a> {
    pub fn new(keys: &[Key], period: Period, zone: TimeZone, rates: &'a Rates) -> Self {
        Self {
            usage: Usage { keys: keys.to_vec(), period, ..Usage::default() },
            calendar: Calendar { units: keys.iter().filter_map(|key| key.unit()).collect(), zone },
            rates,
            groups: HashMap::new(),
            found: None,
            serial: Serial::default(),
        }
    }

    /// No row that stands for several jobs may reach across the edges of these stretches, or of the period.
    pub fn calendar(&self) -> Calendar {
        self.calendar.clone()
    }

    /// Adds all rows of one job, or one row that stands for many.
    pub fn add(&mut self, rows: &[Sums]) {
        self.serial.0 += 1;
        for attempt in attempts_in(rows, self.usage.period) {
            self.serial.1 += 1;
            attempt.iter().for_each(|row| self.add_scheduled(row));
            self.add_gpus(attempt);
        }
    }

    fn add_scheduled(&mut self, row: &Sums) {
        let Some(scheduled) = row.scheduled else { return };
        let (hooked, whole) = (&mut self.usage.hooked, Span { from: scheduled.start, to: scheduled.end });
        let share = self.usage.period.clip(whole).map_or(0.0, |part| part.seconds() / whole.seconds());
        hooked.gpu_seconds += share * scheduled.gpu_seconds;
        hooked.first_start = Some(hooked.first_start.map_or(whole.from, |first| first.min(whole.from)));
        hooked.clusters.insert(row.labels.cluster.clone());
    }

    fn add_gpus(&mut self, attempt: &[Sums]) {
        let Self { usage, calendar, rates, serial, .. } = self;
        let is_by_node = usage.keys.contains(&Key::Node);
        for (position, (row, span)) in held_in(attempt, usage.period).enumerate() {
            if position == 0 {
                usage.running_attempts += u64::from(row.labels.is_running) * row.jobs;
                usage.attempts_missing_nodes += u64::from(row.labels.lacks_nodes) * row.jobs;
            }
            if !row.labels.is_hooked {
                usage.outside_hooks += row.amounts.allocated * share_of(row, span);
            }
            self.found = Some(span.hull(self.found));
            usage.total.count(*serial, row.jobs);
            usage.total.add(row, span, rates);
            for part in calendar.divide(span) {
                let keys = usage.keys.iter().map(|key| key.value(&row.labels, part.from, &calendar.zone));
                let totals = self.groups.entry(keys.collect()).or_default();
                // A job counts once in the total, but on each of its nodes.
                totals.count(*serial, if is_by_node { row.runs } else { row.jobs });
                totals.add(row, part, rates);
            }
        }
    }

    pub fn finish(self) -> Usage {
        let mut rows: Vec<Row> = self.groups.into_iter().map(|(keys, totals)| Row { keys, totals }).collect();
        let keys = &self.usage.keys;
        let times = |row: &Row| {
            Vec::from_iter(
                keys.iter().zip(&row.keys).filter_map(|(key, value)| key.unit().and(value.clone())),
            )
        };
        // Sums of the same times in another order may differ in their last digits.
        let size = |row: &Row| std::cmp::Reverse((row.totals.amounts.allocated * 1e3).round() as i64);
        rows.sort_by(|a, b| Row::by_keys(&a.keys, &b.keys));
        rows.sort_by_cached_key(|row| (times(row), size(row)));
        Usage { rows, period: self.usage.period.or(self.found), ..self.usage }
    }
}

impl Row {
    /// Orders values of keys as people would, with `n2` before `n10`.
    pub fn by_keys(a: &[Option<String>], b: &[Option<String>]) -> std::cmp::Ordering {
        let orders = a.iter().zip(b).map(|(a, b)| {
            natord::compare(a.as_deref().unwrap_or_default(), b.as_deref().unwrap_or_default())
        });
        orders.fold(std::cmp::Ordering::Equal, std::cmp::Ordering::then)
    }
}
