//! When each row of a log was read: by its timestamp, or at a fixed interval.

use std::time::SystemTime;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::calendar::{Calendar, FIRST_YEAR};
use crate::kind::Kind;
use crate::omissions::Occurrences;
use crate::problem::Problem;
use crate::row::Row;
use crate::{LogOptions, dmon};

/// A clock that is set back by less than this counts as standing still.
const JITTER_MS: i64 = 2000;
const HOUR_MS: i64 = 3_600_000;
const DAY_MS: i64 = 24 * HOUR_MS;

/// The steps from each time to the next, shortest first.
pub fn sorted_steps(times: &[i64]) -> Vec<i64> {
    let mut steps: Vec<i64> = times.windows(2).map(|pair| pair[1] - pair[0]).collect();
    steps.sort_unstable();
    steps
}

/// The lower median of sorted values.
pub fn median(sorted: &[i64]) -> Option<i64> {
    sorted.get(sorted.len().saturating_sub(1) / 2).copied()
}

pub struct Clock {
    /// `None` where rounds are timed by counting them.
    calendar: Option<Calendar>,
    /// The time of the first round, where rounds are counted.
    start_ms: i64,
    interval_ms: i64,
    latest_ms: Option<i64>,
    hour_pauses: Occurrences,
    guesses: Vec<String>,
}

impl Clock {
    /// `modified` is the file's own time, from which a log without dates gets them.
    pub fn new(
        preview: &[Row],
        kind: Kind,
        options: &LogOptions,
        modified: Option<SystemTime>,
    ) -> Result<Self, Problem> {
        let zone = TimeZone::system();
        let modified = modified.and_then(|time| Timestamp::try_from(time).ok());
        let modified = modified
            .filter(|time| zone.to_datetime(*time).year() > FIRST_YEAR)
            .unwrap_or_else(Timestamp::now);
        let given_start =
            options.log_start.map(|start| zone.to_timestamp(start)).transpose().map_err(Problem::new)?;
        let stamps: Vec<_> =
            preview.iter().map_while(|row| Some((row.line, row.timestamp.as_deref()?))).collect();
        let calendar = Calendar::detect(&stamps, options, zone.to_datetime(modified));
        let mut clock = Self {
            calendar: None,
            start_ms: modified.as_millisecond(),
            interval_ms: options.log_interval.map_or(0, sys::clock::millis).min(DAY_MS),
            latest_ms: None,
            hour_pauses: Occurrences::default(),
            guesses: Vec::new(),
        };
        if clock.interval_ms == 0 && !stamps.is_empty() {
            let calendar = calendar?;
            clock.guesses.extend(calendar.guess());
            clock.calendar = Some(calendar);
            return Ok(clock);
        }
        if clock.interval_ms == 0 {
            if kind != Kind::Dmon {
                return Err(Problem::new(
                    "it has no timestamps; give the time between readings with --log-interval",
                ));
            }
            clock.interval_ms = dmon::DEFAULT_INTERVAL_MS;
            let guess = "the log has no times, so its readings are taken to be 1s apart, as dmon's are without -d \
                         (if that is wrong, give --log-interval)";
            clock.guesses.push(guess.to_owned());
        }
        let stamped = calendar.ok().zip(stamps.first()).and_then(|(calendar, (line, text))| {
            Some((calendar.unix_ms(*line, text, None).ok()?, calendar.guess()))
        });
        let day = preview[0].date.as_deref().and_then(|date| zone.to_timestamp(date.parse().ok()?).ok());
        let dated = |from| {
            format!("the log does not say when it began, so it starts at {from} (or give --log-start)")
        };
        let (start_ms, guess) = match (given_start, stamped, day) {
            (Some(start), ..) => (start.as_millisecond(), None),
            (_, Some(stamped), _) => stamped,
            (.., Some(day)) => (day.as_millisecond(), Some(dated("midnight of its date"))),
            _ => (clock.start_ms, Some(dated("the file's last change"))),
        };
        clock.start_ms = start_ms;
        clock.guesses.extend(guess);
        Ok(clock)
    }

    /// The times of the preview's rows, or none where rounds are counted.
    pub fn times(&self, preview: &[Row]) -> Result<Vec<i64>, Problem> {
        let mut times: Vec<i64> = Vec::new();
        if let Some(calendar) = &self.calendar {
            for (line, text) in preview.iter().map_while(|row| Some((row.line, row.timestamp.as_ref()?))) {
                times.push(calendar.unix_ms(
                    line,
                    text,
                    times.last().map(|latest_ms| latest_ms - JITTER_MS),
                )?);
            }
        }
        Ok(times)
    }

    /// Takes the usual step between the first GPU's times for the interval.
    pub fn learn_interval(&mut self, first: &Row, times: &[i64]) -> Result<(), Problem> {
        if self.calendar.is_none() {
            return Ok(());
        }
        self.interval_ms = median(&sorted_steps(times)).unwrap_or(1000);
        if self.interval_ms != 0 {
            return Ok(());
        }
        let cause = format!(
            "timestamps such as {:?} are too coarse to tell readings apart, as when a spreadsheet drops the seconds, \
             or several nodes wrote to one file; use each node's original log, or give the time between readings \
             with --log-interval",
            first.timestamp.as_deref().unwrap_or_default()
        );
        Err(Problem::at(first.line, cause))
    }

    /// Sets the time of the next row, which never runs back. Where rounds are counted, it stays zero.
    pub fn stamp(&mut self, row: &mut Row) -> Result<(), Problem> {
        let Some(calendar) = &self.calendar else {
            return Ok(());
        };
        let text = row.timestamp.as_ref();
        let text =
            text.ok_or_else(|| Problem::at(row.line, "unlike the rows before, it has no timestamp"))?;
        let unix_ms =
            calendar.unix_ms(row.line, text, self.latest_ms.map(|latest_ms| latest_ms - JITTER_MS))?;
        let step_ms = unix_ms - self.latest_ms.unwrap_or(unix_ms);
        // Under the wrong zone, a change of the clocks adds an hour to one step, or takes one from it.
        let is_usual = |step_ms: i64| (-JITTER_MS..=self.max_gap_ms()).contains(&step_ms);
        if step_ms < -JITTER_MS {
            let set_zone = format!(
                "set TZ to the zone in which the log was written, such as TZ=Europe/Berlin (it was read in {})",
                calendar.zone_name(unix_ms)
            );
            let advice = match step_ms + HOUR_MS {
                rest_ms if is_usual(rest_ms) => {
                    format!(" by an hour, as when the clocks go back; {set_zone}")
                }
                0.. => format!("; if the clocks went back, {set_zone}, and otherwise sort the log by time"),
                _ => "; sort the log by time".to_owned(),
            };
            return Err(Problem::at(row.line, format!("{text:?} is earlier than the row before{advice}")));
        }
        if !is_usual(step_ms) && is_usual(step_ms - HOUR_MS) {
            self.hour_pauses.add(row.line, 1);
        }
        row.unix_ms = unix_ms - step_ms.min(0);
        self.latest_ms = Some(row.unix_ms);
        Ok(())
    }

    /// The time of a round by its number, where rounds are counted.
    pub fn counted_ms(&self, round: i64) -> Option<i64> {
        self.calendar.is_none().then(|| self.start_ms + round * self.interval_ms)
    }

    /// A longer pause means that the logger was not running.
    pub fn max_gap_ms(&self) -> i64 {
        (5 * self.interval_ms).max(2000)
    }

    pub fn notes(&self) -> impl Iterator<Item = String> {
        let pauses = self.hour_pauses.note("pauses of just one hour, which may be a change of the clocks");
        let pauses = pauses.map(|note| note + "; if so, set TZ to the zone in which the log was written");
        self.guesses.iter().cloned().chain(pauses)
    }
}
