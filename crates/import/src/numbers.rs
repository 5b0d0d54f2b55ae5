//! Numbers as nvidia-smi writes them and as spreadsheets write them back.

use crate::columns::Scale;

/// Whether a cell says that there is no value: `[N/A]`, `[Not Supported]` and the like.
pub fn is_missing(cell: &str) -> bool {
    let words =
        ["", "-", "n/a", "#n/a", "na", "nan", "null", "none", "not supported", "unknown error", "err!"];
    cell.starts_with('[') || words.iter().any(|word| cell.eq_ignore_ascii_case(word))
}

pub fn starts_with_digit(cell: &str) -> bool {
    cell.starts_with(|c: char| c.is_ascii_digit())
}

/// Why a cell is no number. Each message completes the sentence "The value ...".
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum NumberError {
    #[error("is not a number")]
    Malformed,
    #[error("should be a plain number or end in {0:?}")]
    WrongUnit(&'static str),
    #[error("could be {decimal} or {grouped}; save it without thousands separators")]
    Ambiguous { decimal: f64, grouped: f64 },
    #[error("looks like a fraction, but nvidia-smi writes whole percent")]
    Fraction,
}

/// Reads a number in the scale's own unit.
pub fn parse(cell: &str, scale: Scale) -> Result<f64, NumberError> {
    let cell = cell.trim_start_matches('\'').replace('\u{2212}', "-");
    let end = cell.rfind(|c: char| c.is_ascii_digit()).map_or(0, |last| last + 1);
    let (number, unit) = cell.split_at(end);
    let unit = unit.trim().trim_start_matches('°');
    if end > 0 && !unit.is_empty() && !unit.eq_ignore_ascii_case(scale.unit) {
        return Err(NumberError::WrongUnit(scale.unit));
    }
    let number: String =
        number.chars().filter(|c| !c.is_whitespace() && !['\'', '\u{2019}'].contains(c)).collect();
    let read = |text: String| text.parse::<f64>().map_err(|_| NumberError::Malformed);
    let Some(mark_at) = number.rfind(['.', ',']) else {
        return read(number);
    };
    let (before, after) = (&number[..mark_at], &number[mark_at + 1..]);
    let mark = char::from(number.as_bytes()[mark_at]);
    let groups: Vec<&str> = before.split(['.', ',']).collect();
    if groups.iter().skip(1).any(|group| group.len() != 3) {
        return Err(NumberError::Malformed);
    }
    let grouped = read(format!("{}{after}", groups.concat()));
    if before.contains(mark) {
        return if after.len() == 3 { grouped } else { Err(NumberError::Malformed) };
    }
    let decimal = read(format!("{}.{after}", groups.concat()))?;
    let could_group =
        groups.len() == 1 && after.len() == 3 && (1..=3).contains(&before.len()) && !before.starts_with('0');
    match grouped.ok().filter(|grouped| could_group && *grouped <= scale.limit) {
        // nvidia-smi gives these fields no decimals, so the mark can only be a separator.
        Some(grouped) if scale.whole => Ok(grouped),
        Some(grouped) => Err(NumberError::Ambiguous { decimal, grouped }),
        None if scale.unit == "%" && unit.is_empty() && decimal > 0.0 && decimal < 1.0 => {
            Err(NumberError::Fraction)
        }
        None => Ok(decimal),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::columns::Column;
    use super::*;

    fn scale(name: &str) -> Scale {
        Column::named(name).scale().unwrap()
    }

    proptest! {
        #![proptest_config(testkit::seeded_cases())]

        #[test]
        fn watts_survive_any_locale(hundredths in 0..400_000u32, marks in "\\.,|,\\.| ,|'\\.", unit in "( ?W)?", grouped: bool) {
            let (group, point) = marks.split_at(1);
            let (watts, cents) = (hundredths / 100, hundredths % 100);
            let whole = if grouped && watts > 999 { format!("{}{group}{:03}", watts / 1000, watts % 1000) } else { watts.to_string() };
            let read = parse(&format!("{whole}{point}{cents:02}{unit}"), scale("power.draw"));
            prop_assert_eq!(read, Ok(f64::from(hundredths) / 100.0));
        }

        #[test]
        fn mebibytes_survive_any_separator(mib in 1000..200_000u32, group in "[.,' \u{a0}]?") {
            let read = parse(&format!("{}{group}{:03} MiB", mib / 1000, mib % 1000), scale("memory.used"));
            prop_assert_eq!(read, Ok(f64::from(mib)));
        }
    }

    #[test]
    fn what_could_be_read_two_ways_is_refused() {
        assert!(parse("1,234", scale("power.draw")).unwrap_err().to_string().contains("1.234 or 1234"));
        assert!(parse("0.45", scale("utilization.gpu")).unwrap_err().to_string().contains("fraction"));
        assert!(parse("12 GiB", scale("memory.used")).unwrap_err().to_string().contains("MiB"));
        assert!(parse("30.12.2026", scale("power.draw")).is_err());
    }
}
