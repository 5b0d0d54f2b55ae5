//! Totals as CSV, JSON and Prometheus series.

use analysis::usage::{JobUse, Key, Totals};
use model::prometheus::{self, Exposition, Sample};
use serde_json::{Value, json};

use super::Statement;
use super::quantity::Quantity;
use super::tables::verdict;
use crate::overview::{Fields, csv_table, fields, number, object, rounded};

impl Statement<'_> {
    fn figures(&self, totals: &Totals) -> Fields {
        self.quantities().map(|it| (it.declaration().0, number(it.of(totals, self.tariff)))).collect()
    }

    fn row(&self, values: &[Option<String>], totals: &Totals) -> Fields {
        let key = |(at, key): (usize, &Key)| (key.name().to_owned(), json!(values.get(at)));
        self.usage.keys.iter().enumerate().map(key).chain(self.figures(totals)).collect()
    }

    pub(super) fn csv(&self) -> String {
        let usage = self.usage;
        let row = |scope: &str, mut row: Fields| {
            let slurm = usage.slurm.filter(|_| scope == "total");
            // Later columns go last, so that the others keep the positions that scripts know.
            let later = row.split_off(usage.keys.len() + Quantity::BASIC.len());
            let between = fields([
                ("slurm_allocated_gpu_seconds", number(slurm.map(|slurm| slurm.allocated_gpu_seconds))),
                ("slurm_recorded_ratio", number(slurm.map(|slurm| slurm.recorded_ratio))),
                ("scope", scope.into()),
            ]);
            [row, between, later].concat()
        };
        let total = row("total", self.row(&[], &usage.total));
        let groups = usage.rows.iter().map(|group| row("group", self.row(&group.keys, &group.totals)));
        csv_table(&total, groups.chain([total.clone()]))
    }

    pub(super) fn json(&self) -> Value {
        let usage = self.usage;
        let job = |job: &JobUse| {
            let info = &job.attempt.info;
            let own = fields([
                ("cluster", json!(info.cluster)),
                ("job_id", json!(info.display_id())),
                ("name", json!(info.name)),
                ("user", json!(job.user)),
                ("findings", json!(job.findings)),
                ("verdict", json!(verdict(&job.attempt))),
            ]);
            object(own.into_iter().chain(self.figures(&job.totals).split_off(1)).collect())
        };
        object(fields([
            ("version", json!(1)),
            ("start", json!(usage.period.since)),
            ("end", json!(usage.period.until)),
            ("by", usage.keys.iter().map(|key| key.name()).collect()),
            ("rows", usage.rows.iter().map(|row| object(self.row(&row.keys, &row.totals))).collect()),
            ("total", object(self.figures(&usage.total))),
            ("worst_jobs", usage.worst.iter().map(job).collect()),
            ("running_attempts", json!(usage.running_attempts)),
            ("attempts_missing_nodes", json!(usage.attempts_missing_nodes)),
            ("slurm", json!(usage.slurm)),
            ("charge_currency", json!(self.rates.currency)),
            ("energy_currency", json!(self.tariff.currency)),
            ("pue", json!(self.tariff.pue)),
        ]))
    }

    /// The total has no series, since it would be counted again by every `sum`.
    pub(super) fn series(&self) -> String {
        let (usage, mut exposition) = (self.usage, Exposition::default());
        for row in &usage.rows {
            let pairs = usage.keys.iter().zip(&row.keys).map(|(key, value)| (key.name(), value.as_deref()));
            let labels = prometheus::labels("", pairs);
            exposition.extend(self.quantities().filter_map(|quantity| {
                let ((name, help), value) = (quantity.declaration(), quantity.of(&row.totals, self.tariff)?);
                Some(Sample::new(format!("usage_{name}"), help, &labels, rounded(value)))
            }));
        }
        exposition.extend(usage.slurm.into_iter().flat_map(|slurm| {
            [
                (
                    "usage_slurm_allocated_gpu_seconds",
                    "GPU time that Slurm allocated.",
                    slurm.allocated_gpu_seconds,
                ),
                (
                    "usage_slurm_recorded_ratio",
                    "Share of Slurm's GPU time that has a record.",
                    slurm.recorded_ratio,
                ),
            ]
            .map(|(name, help, value)| Sample::new(name, help, "", rounded(value)))
        }));
        exposition.render(true)
    }
}
