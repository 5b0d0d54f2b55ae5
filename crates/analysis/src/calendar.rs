//! Days, weeks and months in the reader's time zone.

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};

use crate::{Period, Span};

/// Weeks start on Monday, as in ISO 8601.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Unit {
    Day,
    Week,
    Month,
}

impl Unit {
    /// The first day of the one that a date lies in, and of the next.
    fn around(self, date: Date) -> [Date; 2] {
        let (first, length) = match self {
            Self::Day => (date, 1.day()),
            Self::Week => (date.saturating_sub(date.weekday().to_monday_zero_offset().days()), 1.week()),
            Self::Month => (date.first_of_month(), 1.month()),
        };
        [first, first.saturating_add(length)]
    }

    /// `2026-03-10`, `2026-W11` or `2026-03`. These sort as time does.
    pub fn label(self, time: Timestamp, zone: &TimeZone) -> String {
        let layout = match self {
            Self::Day => "%F",
            Self::Week => "%G-W%V",
            Self::Month => "%Y-%m",
        };
        zone.to_datetime(time).date().strftime(layout).to_string()
    }
}

/// Time, divided wherever one of some units turns. Without any it is one stretch.
#[derive(Clone)]
pub struct Calendar {
    pub units: Vec<Unit>,
    pub zone: TimeZone,
}

impl Calendar {
    /// The stretch that a time lies in.
    pub fn stretch_at(&self, time: Timestamp) -> Span {
        let date = self.zone.to_datetime(time).date();
        let mut stretch = Span { from: Timestamp::MIN, to: Timestamp::MAX };
        let soon = time.checked_add(1.hour()).unwrap_or(Timestamp::MAX);
        for unit in &self.units {
            let [from, to] = unit.around(date).map(|day| self.zone.to_timestamp(day.at(0, 0, 0, 0)).ok());
            stretch.from = stretch.from.max(from.unwrap_or(Timestamp::MIN));
            // Where clocks go back across midnight, the next day may have begun once already.
            stretch.to = stretch.to.min(to.filter(|to| *to > time).unwrap_or(soon));
        }
        stretch
    }

    /// The part of a span in each stretch.
    pub fn divide(&self, span: Span) -> impl Iterator<Item = Span> {
        let part =
            move |from| (from < span.to).then(|| Span { from, to: self.stretch_at(from).to.min(span.to) });
        std::iter::successors(part(span.from), move |last| part(last.to))
    }
}

/// The period that comes before one and is as long. Whole months give as many whole months, and whole days
/// as many whole days.
pub fn period_before(span: Span, zone: &TimeZone) -> Option<Period> {
    let [from, to] = [span.from, span.to].map(|time| zone.to_datetime(time));
    let is_month = |time: jiff::civil::DateTime| time == time.date().first_of_month().at(0, 0, 0, 0);
    let largest = if is_month(from) && is_month(to) { jiff::Unit::Month } else { jiff::Unit::Day };
    let since = from.checked_sub(from.until((largest, to)).ok()?).ok()?;
    Some(Period { since: Some(zone.to_timestamp(since).ok()?), until: Some(span.from) })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn berlin() -> TimeZone {
        TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap()
    }

    fn span(from: &str, to: &str) -> Span {
        let [from, to] = [from, to].map(|time| berlin().to_timestamp(time.parse().unwrap()).unwrap());
        Span { from, to }
    }

    #[test]
    fn a_span_is_divided_wherever_a_unit_turns() {
        let parts = |units: &[Unit], span| {
            let calendar = Calendar { units: units.to_vec(), zone: berlin() };
            let show =
                |part: Span| format!("{} {}h", units[0].label(part.from, &berlin()), part.seconds() / 3600.0);
            Vec::from_iter(calendar.divide(span).map(show))
        };
        let spring = span("2026-03-28T18:00", "2026-03-30T06:00");
        assert_eq!(parts(&[Unit::Day], spring), ["2026-03-28 6h", "2026-03-29 23h", "2026-03-30 6h"]);
        let new_year = span("2026-12-31T00:00", "2027-01-05T00:00");
        assert_eq!(parts(&[Unit::Week], new_year), ["2026-W53 96h", "2027-W01 24h"]);
        assert_eq!(
            parts(&[Unit::Week, Unit::Month], new_year),
            ["2026-W53 24h", "2026-W53 72h", "2027-W01 24h"]
        );
    }

    #[test]
    fn the_period_before_follows_the_calendar() {
        for (from, to, since) in [
            ("2026-03-01", "2026-04-01", "2026-02-01"),
            ("2026-04-01", "2026-07-01", "2026-01-01"),
            ("2026-03-30", "2026-04-06", "2026-03-23"),
            ("2026-03-10T06:00", "2026-03-10T10:00", "2026-03-10T02:00"),
        ] {
            let before = period_before(span(from, to), &berlin()).unwrap();
            let expected = span(since, from);
            assert_eq!(
                (before.since, before.until),
                (Some(expected.from), Some(expected.to)),
                "{from} to {to}"
            );
        }
    }
}
