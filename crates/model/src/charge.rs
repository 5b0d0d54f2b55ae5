//! What the site charges for GPU time: `[charge]` in the configuration.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Rates {
    /// By part of a model's name. The empty name is part of every model's.
    pub per_gpu_hour: BTreeMap<String, f64>,
    pub currency: Option<String>,
}

impl Rates {
    /// The rate whose name is the longest that fits the model.
    pub fn of(&self, model: Option<&str>) -> Option<f64> {
        let fitting =
            self.per_gpu_hour.iter().filter(|(part, _)| names_model(part, model.unwrap_or_default()));
        fitting.max_by_key(|(part, _)| part.len()).map(|(_, rate)| *rate)
    }
}

/// Whether a model's name has this part, in any case and with any separators between words. The part may
/// not end within a number, because an A10 is no A100 and an L4 no L40S.
pub fn names_model(part: &str, model: &str) -> bool {
    let [part, model] = [part, model].map(|name| name.to_lowercase().replace(['-', '_'], " "));
    let is_digit = |c: char| c.is_ascii_digit();
    let cuts_number = |at: usize| part.ends_with(is_digit) && model[at + part.len()..].starts_with(is_digit);
    model.match_indices(&part).any(|(at, _)| !cuts_number(at))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_name_that_fits_sets_the_rate() {
        let named = [("A10", 1.0), ("a100", 2.0), ("A100 SXM4-80GB", 3.0), ("L4", 4.0)];
        let mut rates =
            Rates { per_gpu_hour: named.map(|(name, rate)| (name.to_owned(), rate)).into(), currency: None };
        let models =
            ["NVIDIA A10G", "NVIDIA A100-PCIE-40GB", "NVIDIA A100-SXM4-80GB", "NVIDIA L4", "NVIDIA L40S"];
        assert_eq!(
            models.map(|model| rates.of(Some(model))),
            [Some(1.0), Some(2.0), Some(3.0), Some(4.0), None]
        );
        rates.per_gpu_hour.insert(String::new(), 0.5);
        assert_eq!(
            [Some("NVIDIA L40S"), None, Some("L4")].map(|model| rates.of(model)),
            [0.5, 0.5, 4.0].map(Some)
        );
    }
}
