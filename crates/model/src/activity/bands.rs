//! A GPU's time in use, by band of power and by how full the chip was.
//!
//! A GPU that spins on a peer looks fully busy but draws little more than at rest. Neither its resting
//! nor its working power is known until later, so the fold keeps these bands, and the reader decides.

use serde::{Deserialize, Serialize};

use crate::metrics::SortedMap;

/// A GPU that spins is at least this busy.
pub const SPINNING_BUSY: f64 = 0.9;
/// A collective that spins occupies fewer of the SMs than this.
const FEW_SMS: f64 = 0.2;
/// A GPU with this much SM activity is computing, whatever it draws.
pub const MANY_SMS: f64 = 0.4;
/// Each band's power is this many times that of the band below. It is part of the record's format.
const BAND_RATIO: f64 = 1.08;
/// A level counts as one that the GPU has shown once it has lasted this long, or this share of its use.
const SHOWN_SECONDS: f64 = 60.0;
const SHOWN_SHARE: f64 = 0.05;

/// Kernel seconds by band. Band N stands for 1.08^N watts, and band 0 for an unknown power.
type Band = SortedMap<u8, f64>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PowerBands {
    /// Fully busy, with few SMs active.
    few_sms: Band,
    /// Fully busy, with an SM activity that is middling or unknown.
    saturated: Band,
    /// With many SMs active.
    many_sms: Band,
    /// Too little busy to have been spinning.
    other: Band,
}

fn watts_of(band: u8) -> f64 {
    BAND_RATIO.powi(band.into())
}

fn seconds_where(band: &Band, keep: impl Fn(u8) -> bool) -> f64 {
    band.entries().iter().filter(|(band, _)| keep(*band)).fold(0.0, |sum, (_, seconds)| sum + seconds)
}

impl PowerBands {
    pub(super) fn add(&mut self, busy: f64, sm_active: Option<f64>, watts: Option<f64>, seconds: f64) {
        let bands = match sm_active {
            Some(MANY_SMS..) => &mut self.many_sms,
            _ if busy < SPINNING_BUSY => &mut self.other,
            Some(..FEW_SMS) => &mut self.few_sms,
            _ => &mut self.saturated,
        };
        *bands.or_default(watts.map_or(0, |watts| watts.log(BAND_RATIO).round() as u8)) += seconds;
    }

    fn all(&self) -> [&Band; 4] {
        [&self.few_sms, &self.saturated, &self.many_sms, &self.other]
    }

    fn least_shown_seconds(&self) -> f64 {
        let in_use: f64 = self.all().iter().map(|band| seconds_where(band, |_| true)).sum();
        SHOWN_SECONDS.min(SHOWN_SHARE * in_use)
    }

    /// The highest power that the GPU kept up for a while.
    pub fn top_watts(&self) -> Option<f64> {
        let mut bands: Vec<_> = self.all().iter().flat_map(|band| band.entries()).copied().collect();
        bands.sort_by_key(|(band, _)| std::cmp::Reverse(*band));
        let mut missing = self.least_shown_seconds();
        let (band, _) = bands.into_iter().find(|(_, seconds)| {
            missing -= seconds;
            missing <= 0.0
        })?;
        (band > 0).then(|| watts_of(band))
    }

    /// Whether it kept many SMs active for a while.
    pub fn has_filled_the_chip(&self) -> bool {
        seconds_where(&self.many_sms, |_| true) > self.least_shown_seconds()
    }

    /// The fully busy seconds at no more than `most_watts`, and those with few SMs active at no more
    /// than `few_sms_watts`. Each is the seconds and their mean power, where that is known.
    pub fn spinning(&self, most_watts: f64, few_sms_watts: f64) -> (f64, Option<f64>) {
        let low =
            self.saturated.entries().iter().filter(|(band, _)| *band > 0 && watts_of(*band) <= most_watts);
        let few_sms_watts = few_sms_watts.max(most_watts);
        let is_sparse =
            |band: u8| if band > 0 { watts_of(band) <= few_sms_watts } else { few_sms_watts.is_infinite() };
        let (mut seconds, mut metered, mut joules) = (0.0, 0.0, 0.0);
        for (band, own) in low.chain(self.few_sms.entries().iter().filter(|(band, _)| is_sparse(*band))) {
            seconds += own;
            if *band > 0 {
                metered += own;
                joules += own * watts_of(*band);
            }
        }
        (seconds, (metered > 0.0).then(|| joules / metered))
    }
}
