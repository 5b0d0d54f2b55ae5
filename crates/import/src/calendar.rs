//! The spelling of a log's timestamps.

use jiff::civil::{Date, DateTime, Time, date};
use jiff::fmt::strtime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use crate::LogOptions;
use crate::problem::Problem;

/// Two-digit years come first, because `%Y` would take "26" for the year 26.
const DATES: [&str; 19] = [
    "%d/%m/%y",
    "%m/%d/%y",
    "%d.%m.%y",
    "%d-%m-%y",
    "%m-%d-%y",
    "%d-%b-%y",
    "%Y/%m/%d",
    "%Y-%m-%d",
    "%Y.%m.%d",
    "%Y%m%d",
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
pub const FIRST_YEAR: i16 = 2000;

/// A time without a date, as `dmon -o T` writes it.
const TIME_OF_DAY: &str = "%H:%M:%S%.f";
/// A time of day that is this much earlier than the one before is on the next day. A change of the
/// clocks takes back less.
const NEXT_DAY_MS: i64 = 2 * 3_600_000;

/// The format of a bare number: seconds since 1970, or a spreadsheet's days since 1899-12-30.
const NUMBER: &str = "%s";
/// As days this is in 2173, and as seconds in 1970, so no log's time could be either.
const MOST_DAYS: f64 = 100_000.0;

pub struct Calendar {
    format: String,
    /// nvidia-smi writes local time, and no zone.
    zone: TimeZone,
    /// The date of the first row, where timestamps have none.
    first_day: Date,
    /// What had to be assumed, for the report.
    guess: Option<String>,
}

impl Calendar {
    /// Finds the one format that fits these timestamps, each given with its line. `modified` is
    /// when the file was last written.
    pub fn detect(stamps: &[(u64, &str)], options: &LogOptions, modified: DateTime) -> Result<Self, Problem> {
        let first_day = options.log_start.unwrap_or(modified).date();
        let calendar = |format| Self { format, zone: TimeZone::system(), first_day, guess: None };
        let (line, text) = stamps.first().copied().unwrap_or_default();
        let formats: Vec<String> = match options.time_format.as_deref() {
            Some(format) if format.contains('f') => vec![format.to_owned()],
            // Fractions of a second are optional, whether or not the user thought of them.
            Some(format) => vec![format.replace("%S", "%S%.f")],
            None => (DATES.iter().flat_map(|date| TIMES.iter().map(move |time| format!("{date}{time}"))))
                .chain([NUMBER, TIME_OF_DAY].map(str::to_owned))
                .collect(),
        };
        let mut fitting: Vec<Self> = formats
            .into_iter()
            .map(calendar)
            .filter(|calendar| calendar.read(text, None).is_some())
            .collect();
        let fits_all = |calendar: &Self| stamps.iter().all(|(_, text)| calendar.read(text, None).is_some());
        if fitting.iter().any(fits_all) {
            fitting.retain(fits_all);
        }
        let mut fitting = fitting.into_iter();
        let mut first =
            fitting.next().ok_or_else(|| unknown_form(line, text, options.time_format.as_deref()))?;
        let differs =
            |other: &Self| stamps.iter().any(|(_, text)| other.read(text, None) != first.read(text, None));
        if let Some(other) = fitting.find(differs) {
            let cause = format!(
                "day and month of {text:?} could be either way round; choose --time-format '{}' or '{}'",
                first.format, other.format
            );
            return Err(Problem::at(line, cause));
        }
        if first.format == TIME_OF_DAY && options.log_start.is_none() {
            if first.read(text, None) > first.local_ms(modified, None) {
                first.first_day = first_day.yesterday().unwrap_or(first_day);
            }
            first.guess = Some(format!(
                "the log has no dates, so it is taken to begin on {}, by the file's last change (or give --log-start)",
                first.first_day
            ));
        } else if first.format.contains("%y") && options.time_format.is_none() {
            first.guess = Some(format!(
                "dates such as {text:?} are read as '{}' (if that is wrong, give --time-format)",
                first.format
            ));
        }
        Ok(first)
    }

    pub fn guess(&self) -> Option<String> {
        self.guess.clone()
    }

    /// The zone in which a time is read, such as "UTC".
    pub fn zone_name(&self, unix_ms: i64) -> String {
        let time = Timestamp::from_millisecond(unix_ms).unwrap_or_default();
        time.to_zoned_datetime(self.zone.clone()).strftime("%Z").to_string()
    }

    /// When clocks go back an hour comes twice; the first that is not before `earliest_ms` is meant.
    pub fn unix_ms(&self, line: u64, text: &str, earliest_ms: Option<i64>) -> Result<i64, Problem> {
        self.read(text, earliest_ms).ok_or_else(|| unknown_form(line, text, Some(&self.format)))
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
        if self.format == TIME_OF_DAY {
            return self.time_of_day_ms(parts.to_time().ok()?, earliest_ms);
        }
        let local = parts.to_datetime().ok()?;
        if parts.offset().is_some() && local.year() >= FIRST_YEAR {
            return Some(parts.to_timestamp().ok()?.as_millisecond());
        }
        self.local_ms(local, earliest_ms)
    }

    fn time_of_day_ms(&self, time: Time, earliest_ms: Option<i64>) -> Option<i64> {
        let Some(earliest_ms) = earliest_ms else {
            return self.local_ms(self.first_day.to_datetime(time), None);
        };
        let day = self.zone.to_datetime(Timestamp::from_millisecond(earliest_ms).ok()?).date();
        let on = |day: Date| self.local_ms(day.to_datetime(time), Some(earliest_ms));
        on(day).filter(|unix_ms| earliest_ms - unix_ms < NEXT_DAY_MS).or_else(|| on(day.tomorrow().ok()?))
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

fn unknown_form(line: u64, text: &str, format: Option<&str>) -> Problem {
    let is_time_only = text.contains(':') && text.chars().all(|c| c.is_ascii_digit() || ":.,".contains(c));
    let cause = match format {
        Some(format) => format!("{text:?} is not a time of the form '{format}'"),
        None if is_time_only => format!(
            "{text:?} has no date, as when a spreadsheet saves only what it shows; use the original log, or give \
             the time between readings with --log-interval"
        ),
        None => {
            format!("{text:?} is not a date and time that gpuacct knows; give its form with --time-format")
        }
    };
    Problem::at(line, cause)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;

    proptest! {
        #![proptest_config(testkit::seeded_cases())]

        #[test]
        fn a_time_in_any_spelling_is_read_rightly_or_called_ambiguous(
            minute in 17_000_000..33_000_000i64, date in select(&DATES[..]), time in select(&TIMES[..]),
        ) {
            let moment = Timestamp::from_second(60 * minute).unwrap().to_zoned_datetime(TimeZone::system());
            let text = moment.strftime(&format!("{date}{time}")).to_string();
            match Calendar::detect(&[(1, &text)], &LogOptions::default(), moment.datetime()) {
                Ok(calendar) => prop_assert_eq!(calendar.unix_ms(1, &text, Some(60_000 * minute)), Ok(60_000 * minute), "{}", text),
                Err(problem) => prop_assert!(moment.day() <= 12 && problem.cause.contains("either way round"), "{problem}"),
            }
        }
    }
}
