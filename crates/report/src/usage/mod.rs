//! Totals over a period. People get GPU-hours, and programs GPU-seconds.

mod html;
mod machine;
mod quantity;
mod tables;
mod text;

use analysis::usage::Usage;
use config::Format;
pub use html::History;
use model::text::json_text;
use model::{Rates, Tariff};
pub use quantity::{SortKey, sort};

/// The totals, with what is needed to present them.
pub struct Statement<'a> {
    pub usage: &'a Usage,
    /// Says in words whose jobs these are, and is empty for everybody's.
    pub selection: &'a str,
    pub tariff: &'a Tariff,
    pub rates: &'a Rates,
    /// Only HTML shows it.
    pub history: History,
}

impl Statement<'_> {
    pub fn render(&self, format: Format, colour: bool) -> String {
        match format {
            Format::Text => self.text(colour),
            Format::Html => self.html(),
            Format::Csv => self.csv(),
            Format::Json => json_text(&self.json()),
            Format::Prometheus => self.series(),
        }
    }

    fn has_rates(&self) -> bool {
        !self.rates.per_gpu_hour.is_empty()
    }
}
