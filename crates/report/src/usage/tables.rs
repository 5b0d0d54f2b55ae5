//! The words and the columns that text and HTML share.

use analysis::usage::{Key, Totals};
use model::metrics::human;
use model::text::plain;
use model::{Job, TimeClass};

use super::Statement;
use super::quantity::Quantity;
use crate::findings::Verdicts;
use crate::overview::{hours_beside, period_in_words};
use crate::table::Column;
use crate::vendor::short_model;

pub const BUDGET_TITLE: &str = "Where the allocated time went";
pub const COST_TITLE: &str = "What it cost";
pub const WORST_TITLE: &str = "Jobs with the most idle GPU-hours";

/// The first line of an attempt's report.
pub fn verdict(job: &Job) -> String {
    let Verdicts { leading, summary, .. } = Verdicts::of(job);
    leading.first().map(|verdict| verdict[0].first_line()).or(summary).unwrap_or_default()
}

/// A share that is short of the whole never reads as 100%.
fn share_of_whole(ratio: f64) -> String {
    if (0.995..0.999_999).contains(&ratio) { ">99%".to_owned() } else { human::percent(ratio) }
}

impl Statement<'_> {
    pub(super) fn hours(&self, seconds: f64) -> String {
        hours_beside(self.usage.total.amounts.allocated, seconds)
    }

    /// A figure of some totals, for people.
    pub(super) fn show(&self, quantity: Quantity, totals: &Totals) -> Option<String> {
        let value = quantity.of(totals, self.tariff)?;
        Some(match quantity {
            Quantity::Jobs | Quantity::Attempts => value.to_string(),
            Quantity::Busy | Quantity::Coverage => human::percent(value),
            Quantity::Energy | Quantity::Host => human::energy(value),
            Quantity::Charge => human::money(value, self.rates.currency.as_deref()),
            Quantity::Cost => human::money(value, self.tariff.currency.as_deref()),
            Quantity::Co2 => human::mass(value),
            _ => self.hours(value),
        })
    }

    pub(super) fn title(&self) -> String {
        format!(
            "GPU-hours by {}",
            human::list(self.usage.keys.iter().map(|key| key.name().to_owned()).collect(), 10)
        )
    }

    pub(super) fn subtitle(&self) -> String {
        let jobs = match self.selection {
            "" => "All jobs".to_owned(),
            selection => format!("Jobs of {selection}"),
        };
        format!("{jobs} {}", period_in_words(self.usage.period)).trim_end().to_owned()
    }

    /// The rows, then the total.
    fn all_totals(&self) -> impl Iterator<Item = &Totals> {
        self.usage.rows.iter().map(|row| &row.totals).chain([&self.usage.total])
    }

    pub(super) fn key_columns(&self) -> Vec<Column> {
        let column = |(at, key): (usize, &Key)| {
            let show = |value: &str| plain(if *key == Key::Model { short_model(value) } else { value });
            let cells = self.usage.rows.iter().map(|row| row.keys[at].as_deref().map(show));
            let heading = key.name()[..1].to_uppercase() + &key.name()[1..];
            Column::left(&heading, cells.chain([Some(if at == 0 { "Total" } else { "" }.to_owned())]))
        };
        self.usage.keys.iter().enumerate().map(column).collect()
    }

    fn columns(&self, wanted: &[(&str, Quantity)]) -> Vec<Column> {
        let available = wanted.iter().filter(|(_, quantity)| self.quantities().any(|it| it == *quantity));
        let cells = |quantity| self.all_totals().map(move |totals| self.show(quantity, totals));
        available.map(|(heading, quantity)| Column::right("", heading, cells(*quantity))).collect()
    }

    pub(super) fn figure_columns(&self) -> Vec<Column> {
        use Quantity::*;
        self.columns(&[
            ("Jobs", Jobs),
            ("Allocated", Allocated),
            ("Used", Used),
            ("Idle", Idle),
            ("Unmeasured", Unmeasured),
            ("Busy", Busy),
            ("Energy", Energy),
        ])
    }

    /// Empty unless the site has set rates or prices.
    pub(super) fn cost_columns(&self) -> Vec<Column> {
        self.columns(&[("Charge", Quantity::Charge), ("Energy cost", Quantity::Cost), ("CO2", Quantity::Co2)])
    }

    /// The share of each class that the total has any of.
    pub(super) fn budget_columns(&self) -> Vec<Column> {
        let column = |class: TimeClass| {
            let share = |Totals { amounts, .. }: &Totals| {
                Some(human::percent(amounts.time[class] / amounts.allocated.max(1e-9)))
            };
            Column::right("", class.metric().label, self.all_totals().map(share))
        };
        TimeClass::measured()
            .filter(|class| self.usage.total.amounts.time[*class] > 0.0)
            .map(column)
            .collect()
    }

    /// What a reader needs to know to trust the totals.
    pub(super) fn notes(&self) -> Vec<String> {
        let (usage, total) = (self.usage, &self.usage.total);
        let attempts = |count: u64, what: &str| {
            (count > 0).then(|| format!("{what}: {}.", human::count(count as usize, "attempt")))
        };
        let slurm = usage.slurm.map(|slurm| {
            let allocated = human::gpu_time(slurm.allocated_gpu_seconds);
            format!(
                "Slurm allocated {allocated}, of which {} was recorded.",
                share_of_whole(slurm.recorded_ratio)
            )
        });
        let coverage =
            total.energy_coverage().filter(|share| total.amounts.joules.is_some() && *share < 0.995);
        let some_time = |seconds: f64| (seconds > 0.0).then(|| human::gpu_time(seconds));
        let is_priced = [Quantity::Cost, Quantity::Co2].iter().any(|it| it.of(total, self.tariff).is_some());
        let host = Quantity::Host.of(total, self.tariff).map(human::energy);
        let pue = self.tariff.pue.map(|pue| format!(" times a PUE of {pue}"));
        let notes = [
            usage.rows.is_empty().then(|| "No job that held a GPU is recorded.".to_owned()),
            slurm,
            some_time(usage.outside_hooks)
                .map(|time| format!("The totals include {time} from gpuacct run and import.")),
            some_time(total.uncharged)
                .filter(|_| self.has_rates())
                .map(|time| format!("No charge is made for {time}, whose model has no rate in [charge].")),
            coverage
                .map(|share| format!("The energy covers {} of the allocated time.", human::percent(share))),
            host.as_ref().map(|host| format!("Nodes that a job had to itself drew {host} besides its GPUs.")),
            (is_priced && (host.is_some() || pue.is_some())).then(|| {
                let what = if host.is_some() { "that and the GPUs'" } else { "the GPUs'" };
                format!("Cost and CO2 are of {what} energy{}.", pue.unwrap_or_default())
            }),
            attempts(usage.running_attempts, "Still running, and counted as far as recorded"),
            attempts(usage.attempts_missing_nodes, "Counted without a node that sent no record"),
        ];
        notes.into_iter().flatten().collect()
    }
}
