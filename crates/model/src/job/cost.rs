//! What a job's energy cost.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::Job;
use crate::metrics;

/// What the site pays for energy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tariff {
    pub price_per_kwh: Option<f64>,
    pub currency: Option<String>,
    pub co2_grams_per_kwh: Option<f64>,
    /// Power usage effectiveness: the building draws this many times what its computers do.
    pub pue: Option<f64>,
}

impl Tariff {
    pub fn price(&self, joules: f64) -> Option<f64> {
        Some(self.price_per_kwh? * self.site_kwh(joules))
    }

    pub fn co2_grams(&self, joules: f64) -> Option<f64> {
        Some(self.co2_grams_per_kwh? * self.site_kwh(joules))
    }

    fn site_kwh(&self, joules: f64) -> f64 {
        self.pue.unwrap_or(1.0) * joules / 3.6e6
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Cost {
    pub energy_joules: f64,
    /// The parts of the machine whose energy is counted.
    pub covers: Vec<&'static str>,
    pub price: Option<f64>,
    pub currency: Option<String>,
    pub co2_grams: Option<f64>,
    /// The factor by which the price and the CO2 are of more energy than `energy_joules`.
    pub pue: Option<f64>,
}

impl Job {
    /// Prices the energy that is the job's own: that of a shared node's CPUs is not.
    pub fn apply_tariff(&mut self, tariff: &Tariff) {
        let mut meters = vec![("GPUs", metrics::ENERGY)];
        if !self.nodes.iter().any(|node| node.shared) {
            meters.extend([("CPUs", metrics::CPU_ENERGY), ("DRAM", metrics::DRAM_ENERGY)]);
        }
        let (covers, joules): (Vec<_>, Vec<_>) =
            meters.into_iter().filter_map(|(part, metric)| Some((part, self.metrics.total(metric)?))).unzip();
        let energy_joules: f64 = joules.iter().sum();
        let (price, co2_grams) = (tariff.price(energy_joules), tariff.co2_grams(energy_joules));
        self.cost = (!covers.is_empty() && price.or(co2_grams).is_some()).then(|| Cost {
            energy_joules,
            covers,
            price,
            currency: price.and(tariff.currency.clone()),
            co2_grams,
            pue: tariff.pue,
        });
    }
}
