//! A log's timestamps: their spelling, and what their rhythm says.

use jiff::civil::{DateTime, date};
use jiff::fmt::strtime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

/// Two-digit years come first, because `%Y` would take "26" for the year 26.
const DATES: [&str; 18] = [
    "%d/%m/%y",
    "%m/%d/%y",
    "%d.%m.%y",
    "%d-%m-%y",
    "%m-%d-%y",
    "%d-%b-%y",
    "%Y/%m/%d",
    "%Y-%m-%d",
    "%Y.%m.%d",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d.%m.%Y",
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%d-%b-%Y",
    "%d %b %Y",
    "%b %d, %Y",
    "%B %d, %Y",
];
const TIMES: [&str; 7] = [
    " %H:%M:%S%.f",
    "T%H:%M:%S%.f",
    " %I:%M:%S%.f %p",
    " %H:%M",
    " %I:%M %p",
    "T%H:%M:%S%.f%:z",
    " %H:%M:%S%.f%:z",
];
/// No GPU kept logs before this year.
const FIRST_YEAR: i16 = 2000;

/// The format of a bare number: seconds since 1970, or a spreadsheet's days since 1899-12-30.
const NUMBER: &str = "%s";
/// As days this is in 2173, and as seconds in 1970, so no log's time could be either.
const MOST_DAYS: f64 = 100_000.0;

pub struct Calendar {
    format: String,
    /// nvidia-smi writes local time, and no zone.
    zone: TimeZone,
}

impl Calendar {
    /// Finds the one format that fits these timestamps, each given with its line.
    pub fn detect(stamps: &[(u64, &str)], given: Option<&str>) -> Result<Self, String> {
        let calendar = |format| Self { format, zone: TimeZone::system() };
        if let Some(format) = given {
            // Fractions of a second are optional, whether or not the user thought of them.
            let lenient =
                if format.contains('f') { format.to_owned() } else { format.replace("%S", "%S%.f") };
            return Ok(calendar(lenient));
        }
        let (line, text) = stamps[0];
        let formats = DATES.iter().flat_map(|date| TIMES.iter().map(move |time| format!("{date}{time}")));
        let mut fitting: Vec<Self> = formats
            .chain([NUMBER.to_owned()])
            .map(calendar)
            .filter(|calendar| calendar.read(text, None).is_some())
            .collect();
        let fits_all = |calendar: &Self| stamps.iter().all(|(_, text)| calendar.read(text, None).is_some());
        if fitting.iter().any(fits_all) {
            fitting.retain(fits_all);
        }
        let mut fitting = fitting.into_iter();
        let first = fitting.next().ok_or_else(|| {
            if text.contains(':') && text.chars().all(|c| c.is_ascii_digit() || ":.,".contains(c)) {
                return format!(
                    "line {line}: {text:?} has no date, as when a spreadsheet saves only what it shows; use the \
                     original log, or give the time between readings with --log-interval"
                );
            }
            format!("line {line}: {text:?} is not a date and time that gpuacct knows; give its form with --time-format")
        })?;
        let differs =
            |other: &Self| stamps.iter().any(|(_, text)| other.read(text, None) != first.read(text, None));
        match fitting.find(differs) {
            Some(other) => Err(format!(
                "line {line}: day and month of {text:?} could be either way round; choose --time-format '{}' or '{}'",
                first.format, other.format
            )),
            None => Ok(first),
        }
    }

    /// When clocks go back an hour comes twice; the first that is not before `earliest_ms` is meant.
    pub fn unix_ms(&self, line: u64, text: &str, earliest_ms: Option<i64>) -> Result<i64, String> {
        let time = self.read(text, earliest_ms);
        time.ok_or_else(|| format!("line {line}: {text:?} is not a time of the form '{}'", self.format))
    }

    fn read(&self, text: &str, earliest_ms: Option<i64>) -> Option<i64> {
        if self.format == NUMBER {
            let number: f64 = text.replace(',', ".").parse().ok()?;
            if number >= MOST_DAYS {
                let time = Timestamp::from_millisecond((number * 1e3).round() as i64).ok()?;
                return (TimeZone::UTC.to_datetime(time).year() >= FIRST_YEAR).then(|| time.as_millisecond());
            }
            let since = SignedDuration::from_millis((number * 86_400_000.0).round() as i64);
            return self.local_ms(date(1899, 12, 30).at(0, 0, 0, 0).checked_add(since).ok()?, earliest_ms);
        }
        let mut text = text.strip_suffix('Z').map_or(text.to_owned(), |utc| format!("{utc}+00:00"));
        if let Some(comma) = text.rfind(',').filter(|comma| text[..*comma].contains(':')) {
            text.replace_range(comma..=comma, ".");
        }
        let parts = strtime::parse(&self.format, text).ok()?;
        let local = parts.to_datetime().ok()?;
        if parts.offset().is_some() && local.year() >= FIRST_YEAR {
            return Some(parts.to_timestamp().ok()?.as_millisecond());
        }
        self.local_ms(local, earliest_ms)
    }

    fn local_ms(&self, local: DateTime, earliest_ms: Option<i64>) -> Option<i64> {
        if local.year() < FIRST_YEAR {
            return None;
        }
        let candidates = self.zone.to_ambiguous_timestamp(local);
        let usual = candidates.compatible().ok()?.as_millisecond();
        if earliest_ms.is_some_and(|earliest_ms| usual < earliest_ms) {
            return Some(candidates.later().ok()?.as_millisecond());
        }
        Some(usual)
    }
}

/// How many GPUs take turns in rows with these times: they come in bursts of equal length,
/// with a much longer pause between bursts. `None` where the times cannot tell.
pub fn turns(times: &[i64]) -> Option<usize> {
    let steps: Vec<i64> = times.windows(2).map(|pair| pair[1] - pair[0]).collect();
    // Whole seconds could be several GPUs, or one that was read several times a second.
    let has_fractions = times.iter().any(|time| time % 1000 != 0);
    let is_burst_of = |count: &usize| {
        let (mut within, mut between) = (0, i64::MAX);
        for (position, step) in (1..).zip(&steps) {
            if position % count == 0 {
                between = between.min(*step);
            } else {
                within = within.max(*step);
            }
        }
        between > 2 * within.max(1) && (within < 500 || !has_fractions)
    };
    let bursts = (2..=(times.len() / 2).min(64)).find(is_burst_of);
    let repeats = steps.iter().filter(|step| **step == 0).count();
    match bursts {
        Some(count) if has_fractions => Some(count),
        // A pause of several seconds cannot come from a fast poll that lost its fractions.
        Some(count) if steps[0] == 0 && steps[count - 1] > 1000 => Some(count),
        _ => (repeats * 10 <= steps.len()).then_some(1),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn a_time_in_any_spelling_is_read_rightly_or_called_ambiguous(
            minute in 17_000_000..33_000_000i64, date in select(&DATES[..]), time in select(&TIMES[..]),
        ) {
            let moment = Timestamp::from_second(60 * minute).unwrap().to_zoned_datetime(TimeZone::system());
            let text = moment.strftime(&format!("{date}{time}")).to_string();
            match Calendar::detect(&[(1, &text)], None) {
                Ok(calendar) => prop_assert_eq!(calendar.unix_ms(1, &text, Some(60_000 * minute)), Ok(60_000 * minute), "{}", text),
                Err(problem) => prop_assert!(moment.day() <= 12 && problem.contains("either way round"), "{problem}"),
            }
        }

        #[test]
        fn bursts_tell_how_many_gpus_take_turns(gpus in 1..=16i64, apart_ms in 0..20i64, interval_ms in 1000..60_000i64) {
            let times: Vec<i64> = (0..5 * gpus).map(|row| 7 + row / gpus * interval_ms + row % gpus * apart_ms).collect();
            prop_assert_eq!(turns(&times), Some(gpus as usize));
        }
    }
}
