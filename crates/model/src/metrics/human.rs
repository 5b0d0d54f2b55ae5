//! Quantities as people read them. Inputs are in base units.

use super::{Metric, Unit};

/// Three significant digits, and no exponent.
pub fn number(value: f64) -> String {
    let decimals = match value.abs() {
        size if size >= 99.95 => 0,
        size if size >= 9.995 => 1,
        _ => 2,
    };
    format!("{value:.decimals$}")
}

/// A little is not rounded to nothing.
pub fn percent(ratio: f64) -> String {
    match ratio * 100.0 {
        share if share > 0.0 && share < 0.5 => "<1%".to_owned(),
        share => format!("{share:.0}%"),
    }
}

pub fn duration(seconds: f64) -> String {
    let whole = seconds.round() as u64;
    match whole {
        _ if seconds == 0.0 => "0s".to_owned(),
        _ if seconds < 0.005 => "<0.01s".to_owned(),
        _ if seconds < 0.095 => format!("{seconds:.2}s"),
        _ if seconds < 9.95 => format!("{seconds:.1}s"),
        0..60 => format!("{whole}s"),
        60..3600 => format!("{}m{:02}s", whole / 60, whole % 60),
        3600..172_800 => format!("{}h{:02}m", (whole + 30) / 3600, (whole + 30) / 60 % 60),
        _ => format!("{}d{:02}h", whole / 86_400, whole / 3600 % 24),
    }
}

fn scaled(mut value: f64, base: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value.abs() >= 999.5 && unit + 1 < units.len() {
        (value, unit) = (value / base, unit + 1);
    }
    let digits = if unit == 0 && value.fract() == 0.0 { format!("{value}") } else { number(value) };
    format!("{digits} {}", units[unit])
}

pub fn bytes(bytes: f64) -> String {
    scaled(bytes.round(), 1024.0, &["B", "KiB", "MiB", "GiB", "TiB", "PiB"])
}

/// Always in watt-hours, so that any two amounts compare at a glance.
pub fn energy(joules: f64) -> String {
    match joules / 3600.0 {
        hours if hours > 0.0 && hours < 0.005 => "<0.01 Wh".to_owned(),
        hours => scaled(hours, 1000.0, &["Wh", "kWh", "MWh"]),
    }
}

/// An amount of money, with its currency if the site names one.
pub fn money(amount: f64, currency: Option<&str>) -> String {
    let amount = if amount > 0.0 && amount < 0.005 { "<0.01".to_owned() } else { format!("{amount:.2}") };
    format!("{amount} {}", currency.unwrap_or_default()).trim_end().to_owned()
}

pub fn mass(grams: f64) -> String {
    scaled(grams, 1000.0, &["g", "kg", "t"])
}

pub fn watts(watts: f64) -> String {
    scaled(watts.round(), 1000.0, &["W", "kW", "MW"])
}

pub fn megahertz(hertz: f64) -> String {
    format!("{:.0} MHz", hertz / 1e6)
}

pub fn gpu_time(seconds: f64) -> String {
    match seconds {
        ..60.0 => format!("{} GPU-seconds", number(seconds)),
        ..1800.0 => format!("{:.1} GPU-minutes", seconds / 60.0),
        _ => format!("{:.1} GPU-hours", seconds / 3600.0),
    }
}

/// `1 GPU`, `2 GPUs`
pub fn count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// `a`, `a and b`, `a, b and c`; beyond `most`, the rest are counted.
pub fn list(mut items: Vec<String>, most: usize) -> String {
    if items.len() > most {
        let more = items.split_off(most - 1).len();
        items.push(format!("{more} more"));
    }
    match &items[..] {
        [rest @ .., last] if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        _ => items.concat(),
    }
}

pub fn quantity(metric: &Metric, value: f64) -> String {
    match metric.unit {
        Unit::Permille | Unit::PartsPerMillion => percent(value),
        Unit::Milliwatts => watts(value),
        Unit::Millijoules => energy(value),
        Unit::Milliseconds => duration(value),
        Unit::Bytes => bytes(value),
        Unit::KibPerSecond => format!("{}/s", bytes(value)),
        Unit::Celsius => format!("{value:.0} °C"),
        Unit::Megahertz => megahertz(value),
        Unit::Count => format!("{value:.0}"),
    }
}
