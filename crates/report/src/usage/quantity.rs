//! The figures of a row: their names, and sorting by them.

use std::cmp::Ordering;
use std::str::FromStr;

use analysis::usage::{Key, Row, Totals, Usage};
use clap::ValueEnum;
use model::{Tariff, TimeClass};

use super::Statement;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Quantity {
    Jobs,
    Attempts,
    Allocated,
    Used,
    Idle,
    Unmeasured,
    Busy,
    Energy,
    Coverage,
    Class(TimeClass),
    Charge,
    Uncharged,
    Cost,
    Co2,
    Host,
}
use Quantity::*;

impl Quantity {
    /// Those that come first in CSV.
    pub const BASIC: [Self; 9] = [Jobs, Attempts, Allocated, Used, Idle, Unmeasured, Busy, Energy, Coverage];

    fn all() -> impl Iterator<Item = Self> {
        Self::BASIC
            .into_iter()
            .chain(TimeClass::measured().map(Class))
            .chain([Host, Charge, Uncharged, Cost, Co2])
    }

    /// Its name in machine formats, and its meaning.
    pub fn declaration(self) -> (String, &'static str) {
        let (name, help) = match self {
            Jobs => ("jobs", "Jobs that held a GPU."),
            Attempts => ("attempts", "Attempts of those jobs."),
            Allocated => {
                ("allocated_gpu_seconds", "GPU time held; a slice or a shared GPU counts by its share.")
            }
            Used => ("used_gpu_seconds", "GPU time in which a kernel was running."),
            Idle => ("idle_gpu_seconds", "GPU time in which no kernel was running."),
            Unmeasured => ("unmeasured_gpu_seconds", "GPU time without a reading of utilisation."),
            Busy => ("gpu_utilization_ratio", "Used GPU time as a share of the measured."),
            Energy => ("gpu_energy_joules", "Energy drawn by the GPUs."),
            Coverage => ("gpu_energy_coverage_ratio", "Share of the GPU time that the energy covers."),
            Class(class) => return (class.key().replace("_seconds", "_gpu_seconds"), class.metric().help),
            Charge => ("charge", "Charge for the GPU time, in the site's currency."),
            Uncharged => ("uncharged_gpu_seconds", "GPU time of models that have no rate."),
            Cost => {
                ("energy_cost", "Price of the GPUs' and hosts' energy times the PUE, in the site's currency.")
            }
            Co2 => ("co2_grams", "CO2 emitted for the GPUs' and hosts' energy times the PUE."),
            Host => (
                "host_energy_joules",
                "Energy that unshared nodes drew besides the jobs' GPUs, where measured.",
            ),
        };
        (name.to_owned(), help)
    }

    /// Its name for people to type.
    fn short_name(self) -> String {
        match self {
            Class(class) => class.key().trim_end_matches("_seconds").to_owned(),
            other => format!("{other:?}").to_lowercase(),
        }
    }

    pub fn of(self, totals: &Totals, tariff: &Tariff) -> Option<f64> {
        let amounts = &totals.amounts;
        match self {
            Jobs => Some(totals.jobs as f64),
            Attempts => Some(totals.attempts as f64),
            Allocated => Some(amounts.allocated),
            Used => Some(amounts.used),
            Idle => Some(amounts.idle),
            Unmeasured => Some(amounts.unmeasured),
            Busy => totals.busy(),
            Energy => amounts.joules,
            Coverage => totals.energy_coverage(),
            Class(class) => Some(amounts.time[class]),
            Charge => totals.charge,
            Uncharged => Some(totals.uncharged),
            Cost => tariff.price(amounts.priced_joules()?),
            Co2 => tariff.co2_grams(amounts.priced_joules()?),
            Host => Some(amounts.host_joules).filter(|joules| *joules > 0.0),
        }
    }
}

impl Statement<'_> {
    /// All quantities but those that need a setting which the site has not made.
    pub(super) fn quantities(&self) -> impl Iterator<Item = Quantity> {
        Quantity::all().filter(|quantity| match quantity {
            Charge | Uncharged => self.has_rates(),
            Cost => self.tariff.price_per_kwh.is_some(),
            Co2 => self.tariff.co2_grams_per_kwh.is_some(),
            _ => true,
        })
    }
}

#[derive(Clone, Copy, Debug)]
enum SortField {
    Key(Key),
    Quantity(Quantity),
}

/// One field of `--sort`.
#[derive(Clone, Copy, Debug)]
pub struct SortKey {
    field: SortField,
    is_descending: bool,
}

impl SortKey {
    pub fn key(self) -> Option<Key> {
        if let SortField::Key(key) = self.field { Some(key) } else { None }
    }
}

impl FromStr for SortKey {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.strip_prefix(['-', '+']).unwrap_or(text).to_lowercase();
        let quantity = Quantity::all().find(|it| [it.short_name(), it.declaration().0].contains(&name));
        let field = quantity.map(SortField::Quantity).or(Key::from_str(&name, true).ok().map(SortField::Key));
        let names = || Vec::from_iter(Quantity::all().map(Quantity::short_name)).join(", ");
        let field = field.ok_or_else(|| format!("it is neither a key of --by nor one of {}", names()))?;
        Ok(Self { field, is_descending: text.starts_with('-') })
    }
}

/// Orders the rows. What is unknown comes last either way, and ties keep their order.
pub fn sort(usage: &mut Usage, order: &[SortKey], tariff: &Tariff) {
    let compare = |a: &Row, b: &Row, key: &SortKey| {
        let (is_unknown, order) = match key.field {
            SortField::Key(key) => {
                let Some(at) = usage.keys.iter().position(|other| *other == key) else {
                    return Ordering::Equal;
                };
                ([a, b].map(|row| row.keys[at].is_none()), Row::by_keys(&a.keys[at..=at], &b.keys[at..=at]))
            }
            SortField::Quantity(quantity) => {
                let [a, b] = [a, b].map(|row| quantity.of(&row.totals, tariff));
                ([a.is_none(), b.is_none()], a.partial_cmp(&b).unwrap_or(Ordering::Equal))
            }
        };
        is_unknown[0].cmp(&is_unknown[1]).then(if key.is_descending { order.reverse() } else { order })
    };
    usage.rows.sort_by(|a, b| {
        order.iter().fold(Ordering::Equal, |order, key| order.then_with(|| compare(a, b, key)))
    });
}
