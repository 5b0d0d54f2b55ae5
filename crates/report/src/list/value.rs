//! A cell's value: as people read it, as programs do, and in order.

use std::cmp::Ordering;

use jiff::fmt::strtime::{BrokenDownTime, Config, PosixCustom};
use jiff::{Timestamp, ZonedDateTime};
use model::metrics::human;
use serde_json::json;

const STANDARD_TIME: &str = "%Y-%m-%dT%H:%M:%S";
/// Each is 1024 of the one before, starting from bytes.
const UNITS: &str = "KMGTP";

#[derive(Clone, Debug)]
pub enum Value {
    Text(String),
    /// Text that a job's owner chose, and which must not pass for further fields.
    Name(String),
    /// A text of sacct's that stands for a number in base units, or for none as `UNLIMITED` does.
    Worded(String, Option<f64>),
    Number(f64),
    Seconds(f64),
    CpuSeconds(f64),
    Time(Timestamp),
    Ratio(f64),
    /// An amount that is shown to one decimal.
    Tenths(f64),
    Gpus(f64),
    Bytes(f64),
    /// Memory as sacct words it: `1.50G`.
    Memory(String),
    /// `cpu=1,mem=30M`
    Resources(String),
}

/// A power of 1024, by its letter.
#[derive(Clone, Copy, Debug)]
pub struct Unit(char, f64);

#[derive(Debug, thiserror::Error)]
#[error("choose from K, M, G, T and P")]
pub struct UnknownUnit;

impl std::str::FromStr for Unit {
    type Err = UnknownUnit;

    fn from_str(text: &str) -> Result<Self, UnknownUnit> {
        let units = UNITS.chars().zip(1..).map(|(letter, power)| Self(letter, 1024f64.powi(power)));
        let first = text.chars().next().map(|letter| letter.to_ascii_uppercase());
        units.into_iter().find(|unit| Some(unit.0) == first).ok_or(UnknownUnit)
    }
}

impl Unit {
    /// In which Slurm counts allocated memory.
    const MEBIBYTE: Self = Self('M', 1_048_576.0);

    fn show(self, bytes: f64) -> String {
        match bytes / self.1 {
            0.0 => "0".to_owned(),
            amount if amount.fract() == 0.0 => format!("{amount}{}", self.0),
            amount => format!("{amount:.2}{}", self.0),
        }
    }
}

/// `1.50G` in bytes, or `2K` as a count. sacct scales a size only where that loses nothing.
pub fn scaled(text: &str) -> Option<f64> {
    let (amount, letter) = text.split_at_checked(text.len().checked_sub(1)?)?;
    Some(amount.parse::<f64>().ok()? * letter.parse::<Unit>().ok()?.1)
}

pub struct Style {
    pub now: ZonedDateTime,
    /// `relative` or a pattern for strftime; `None` is the standard.
    pub time_format: Option<String>,
    pub unit: Option<Unit>,
    /// Sizes stay in the unit in which they are kept, unless `unit` says otherwise.
    pub unconverted: bool,
}

impl Style {
    fn time(&self, time: Timestamp) -> String {
        let local = time.to_zoned_datetime(self.now.time_zone().clone());
        let (date, today) = (local.date(), self.now.date());
        let pattern = match self.time_format.as_deref() {
            Some("relative") if date.year() != today.year() => "%-d %b %Y",
            Some("relative") => match date.day_of_year() - today.day_of_year() {
                -1 => "Ystday %H:%M",
                0 => "%H:%M:%S",
                1 => "Tomorr %H:%M",
                2..=6 => "%a %H:%M",
                _ => "%-d %b %H:%M",
            },
            pattern => pattern.unwrap_or(STANDARD_TIME),
        };
        let like_libc = Config::new().custom(PosixCustom::new()).lenient(true);
        BrokenDownTime::from(&local).to_string_with_config(&like_libc, pattern).unwrap_or_default()
    }

    fn memory(&self, text: &str) -> String {
        let unit = self.unit.or(self.unconverted.then_some(Unit::MEBIBYTE));
        unit.zip(scaled(text)).map_or(text.to_owned(), |(unit, bytes)| unit.show(bytes))
    }
}

impl Value {
    pub fn text(&self, style: &Style) -> String {
        match *self {
            Self::Text(ref text) | Self::Name(ref text) | Self::Worded(ref text, _) => text.clone(),
            Self::Number(number) => ((number * 1e4).round() / 1e4).to_string(),
            Self::CpuSeconds(seconds) if seconds < 3600.0 => {
                let ms = (seconds * 1e3) as u64;
                format!("{:02}:{:02}.{:03}", ms / 60_000, ms / 1000 % 60, ms % 1000)
            }
            Self::Seconds(seconds) | Self::CpuSeconds(seconds) => clock_time(seconds as u64),
            Self::Time(time) => style.time(time),
            Self::Ratio(ratio) => human::percent(ratio),
            Self::Tenths(amount) if amount > 0.0 && amount < 0.05 => "<0.1".to_owned(),
            // A narrow column would cut the digits that matter.
            Self::Tenths(amount) if amount >= 999.95 => format!("{amount:.0}"),
            Self::Tenths(amount) => format!("{amount:.1}"),
            Self::Gpus(count) => gpu_count(count),
            Self::Bytes(bytes) => match style.unit {
                Some(unit) => unit.show(bytes.round()),
                None if style.unconverted => format!("{bytes:.0}"),
                None => human::bytes(bytes),
            },
            Self::Memory(ref text) => style.memory(text),
            Self::Resources(ref list) => {
                let resource = |item: &str| match item.split_once('=') {
                    Some((name, size)) if name.ends_with("mem") => format!("{name}={}", style.memory(size)),
                    _ => item.to_owned(),
                };
                list.split(',').map(resource).collect::<Vec<_>>().join(",")
            }
        }
    }

    fn number(&self) -> Option<f64> {
        match *self {
            Self::Text(_) | Self::Name(_) | Self::Resources(_) | Self::Time(_) => None,
            Self::Worded(_, number) => number,
            Self::Memory(ref text) => scaled(text),
            Self::Number(number)
            | Self::Seconds(number)
            | Self::CpuSeconds(number)
            | Self::Ratio(number)
            | Self::Tenths(number)
            | Self::Gpus(number)
            | Self::Bytes(number) => Some(number),
        }
    }

    /// For CSV and JSON: base units, and times in UTC. Null where a word stands for no number.
    pub fn datum(&self) -> serde_json::Value {
        match (self, self.number()) {
            (Self::Text(text) | Self::Name(text) | Self::Resources(text), _) => json!(text),
            (Self::Time(time), _) => json!(time),
            (_, Some(number)) if number.fract() == 0.0 && number.abs() < 9e15 => json!(number as i64),
            (_, number) => json!(number.map(|number| (number * 1e6).round() / 1e6)),
        }
    }

    /// `None` for what has no place in an order.
    pub fn key(self) -> Option<Key> {
        match self {
            Self::Text(text) | Self::Name(text) | Self::Resources(text) => Some(Key::Text(text)),
            Self::Time(time) => Some(Key::Number(time.as_duration().as_secs_f64())),
            _ => self.number().map(Key::Number),
        }
    }
}

pub enum Key {
    Number(f64),
    Text(String),
}

impl Key {
    /// Numbers within text count as numbers: `n9` precedes `n10`.
    pub fn compare(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Number(a), Self::Number(b)) => a.total_cmp(b),
            (Self::Text(a), Self::Text(b)) => natord::compare(a, b),
            (Self::Number(_), Self::Text(_)) => Ordering::Less,
            (Self::Text(_), Self::Number(_)) => Ordering::Greater,
        }
    }
}

/// `[D-]HH:MM:SS`
fn clock_time(seconds: u64) -> String {
    let days = if seconds >= 86_400 { format!("{}-", seconds / 86_400) } else { String::new() };
    format!("{days}{:02}:{:02}:{:02}", seconds / 3600 % 24, seconds / 60 % 60, seconds % 60)
}

/// `8`, or `1/7` for a slice.
fn gpu_count(count: f64) -> String {
    let is_whole = |parts: &f64| (count * parts - (count * parts).round()).abs() < 1e-3;
    match [1.0, 2.0, 4.0, 7.0].into_iter().find(is_whole) {
        Some(1.0) => format!("{count:.0}"),
        Some(parts) => format!("{:.0}/{parts}", count * parts),
        None => format!("{count:.2}"),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(testkit::seeded_cases())]

        #[test]
        fn a_size_survives_its_wording(quarters in 1..100_000u32, letter in "[KMGTPkmgtp]", other in ".{0,4}") {
            let unit: Unit = letter.parse().unwrap();
            let bytes = f64::from(quarters) / 4.0 * unit.1;
            prop_assert_eq!(scaled(&unit.show(bytes)), Some(bytes));
            prop_assert!(scaled(&other).is_none() || other.to_uppercase().ends_with(|c| UNITS.contains(c)));
        }
    }
}
