//! Installed GPUs against those that were allocated and those that worked, by model and period.

mod inventory;
mod smaller;

use std::collections::{BTreeMap, BTreeSet};

use inventory::SeenModels;
use jiff::tz::TimeZone;
use model::InstalledGpus;
use model::sums::{Amounts, Demand, Sums, Waits};
pub use smaller::Fit;

use crate::aggregate::add;
use crate::calendar::{Calendar, Unit};
use crate::sums::{held_in, share_of};
use crate::{Period, Span};

/// A model's name, where it is known.
type Model = Option<String>;

/// Some GPUs over some time.
#[derive(Clone, Default)]
pub struct Load {
    /// As the scheduler has them now. A slice counts as its part of a board.
    pub installed_gpus: Option<f64>,
    pub installed_gpu_seconds: Option<f64>,
    pub amounts: Amounts,
    /// Of the attempts that started in that time.
    pub waits: Waits,
    /// The allocated GPU-seconds of the attempts with each demand.
    demands: BTreeMap<Demand, f64>,
}

impl Load {
    /// The allocated GPU-seconds of which it is known how much memory they needed.
    pub fn sized_gpu_seconds(&self) -> f64 {
        self.demands.values().fold(0.0, |sum, seconds| sum + seconds)
    }

    fn add(&mut self, row: &Sums, part: Span) {
        let share = share_of(row, part);
        self.amounts.add(&row.amounts, share);
        if let Some(demand) = row.labels.demand {
            *self.demands.entry(demand).or_default() += share * row.amounts.allocated;
        }
        if part.from == row.start {
            self.waits.add(row.waits);
        }
    }

    fn install(&mut self, gpus: f64, span: Span) {
        add(&mut self.installed_gpus, Some(gpus));
        add(&mut self.installed_gpu_seconds, Some(gpus * span.seconds()));
    }
}

pub struct Capacity {
    pub unit: Unit,
    pub period: Period,
    /// By the label of a day, week or month, and model.
    pub over_time: BTreeMap<(String, Model), Load>,
    /// Over the whole period.
    pub models: BTreeMap<Model, Load>,
    pub total: Load,
}

pub struct CapacityTotals {
    capacity: Capacity,
    calendar: Calendar,
    seen: SeenModels,
    found: Option<Span>,
}

impl CapacityTotals {
    pub fn new(unit: Unit, period: Period, zone: TimeZone) -> Self {
        let (over_time, models, total, seen, found) = Default::default();
        let capacity = Capacity { unit, period, over_time, models, total };
        Self { capacity, calendar: Calendar { units: vec![unit], zone }, seen, found }
    }

    /// No row that stands for several jobs may reach across the edges of these stretches, or of the period.
    pub fn calendar(&self) -> Calendar {
        self.calendar.clone()
    }

    /// Adds all rows of one job, or one row that stands for many. Only what hooks recorded is known to have
    /// been allocated by the scheduler.
    pub fn add(&mut self, rows: &[Sums]) {
        let Capacity { unit, period, over_time, models, total } = &mut self.capacity;
        for (row, span) in held_in(rows, *period).filter(|(row, _)| row.labels.is_hooked) {
            let model = &row.labels.model;
            self.seen.add(row);
            self.found = Some(span.hull(self.found));
            total.add(row, span);
            models.entry(model.clone()).or_default().add(row, span);
            for part in self.calendar.divide(span) {
                let label = unit.label(part.from, &self.calendar.zone);
                over_time.entry((label, model.clone())).or_default().add(row, part);
            }
        }
    }

    /// The clusters of the jobs so far.
    pub fn clusters(&self) -> BTreeSet<String> {
        self.seen.clusters()
    }

    /// Takes each cluster's GPUs to have been there for the whole period.
    pub fn finish(self, installed: &[(String, InstalledGpus)]) -> Capacity {
        let mut capacity = Capacity { period: self.capacity.period.or(self.found), ..self.capacity };
        let Some(span) = capacity.period.span().filter(|span| span.from < span.to) else { return capacity };
        for (model, gpus) in self.seen.count(installed) {
            capacity.total.install(gpus, span);
            capacity.models.entry(model.clone()).or_default().install(gpus, span);
            for part in self.calendar.divide(span) {
                let label = capacity.unit.label(part.from, &self.calendar.zone);
                capacity.over_time.entry((label, model.clone())).or_default().install(gpus, part);
            }
        }
        capacity
    }
}
