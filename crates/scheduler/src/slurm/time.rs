//! Slurm's way of writing times, as `-S` and `-E` take them.

use std::ops::RangeInclusive;

use jiff::civil::{Date, Time};
use jiff::{SignedDuration, Timestamp, ZonedDateTime};

const NAMED_HOURS: [(&str, i8); 6] =
    [("today", 0), ("midnight", 0), ("elevenses", 11), ("noon", 12), ("fika", 15), ("teatime", 16)];
const UNITS: [(&str, i64); 6] =
    [("", 1), ("second", 1), ("minute", 60), ("hour", 3600), ("day", 86_400), ("week", 604_800)];

#[derive(Debug, PartialEq, thiserror::Error)]
#[error(
    "invalid time specification {0:?}: use YYYY-MM-DD[THH:MM[:SS]], MM/DD[/YY][-HH:MM[:SS]], \
     MMDD[YY], HH:MM[:SS] [AM|PM], today, noon or now[-COUNT[minutes|hours|days|weeks]]"
)]
pub struct InvalidTime(String);

/// Reads a time in any of the forms that sacct takes.
///
/// Dates and times of day are local, in the zone of `now`. What is left out is today's, or
/// midnight: as in sacct, a time is never moved to the next day or year for being past.
pub fn parse(text: &str, now: &ZonedDateTime) -> Result<Timestamp, InvalidTime> {
    moment(&text.trim().to_ascii_lowercase(), now).ok_or_else(|| InvalidTime(text.to_owned()))
}

fn moment(text: &str, now: &ZonedDateTime) -> Option<Timestamp> {
    if let Some(seconds) = text.strip_prefix("uts") {
        return Timestamp::from_second(number(seconds, 1..=12)?).ok();
    }
    if let Some(offset) = text.strip_prefix("now") {
        return now.timestamp().checked_add(SignedDuration::from_secs(offset_seconds(offset)?)).ok();
    }
    let today = now.date();
    let date_then_time = |at: usize| Some((date(&text[..at], today)?, time_of_day(text[at + 1..].trim())?));
    let (date, time) = (date(text, today).map(|date| (date, Time::MIN)))
        .or_else(|| Some((today, time_of_day(text)?)))
        .or_else(|| text.match_indices(['t', ' ', '-']).find_map(|(at, _)| date_then_time(at)))?;
    now.time_zone().to_timestamp(date.to_datetime(time)).ok()
}

/// Digits only, and as many as `length` allows.
fn number<T: std::str::FromStr>(text: &str, length: RangeInclusive<usize>) -> Option<T> {
    (length.contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit()))
        .then(|| text.parse().ok())?
}

/// What follows `now`.
fn offset_seconds(text: &str) -> Option<i64> {
    let Some((sign, rest)) = text.trim_start().split_at_checked(1) else {
        return text.is_empty().then_some(0);
    };
    let sign = [("+", 1), ("-", -1)].into_iter().find(|(symbol, _)| *symbol == sign)?.1;
    let (count, unit) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len()));
    let singular = unit.strip_suffix('s').filter(|singular| !singular.is_empty()).unwrap_or(unit);
    let (_, seconds) = UNITS.into_iter().find(|(name, _)| *name == singular)?;
    Some(sign * number::<i64>(count, 1..=12)? * seconds)
}

fn date(text: &str, today: Date) -> Option<Date> {
    let build = |year: i16, month, day| Date::new(year, number(month, 1..=2)?, number(day, 1..=2)?).ok();
    let short_year = |year| Some(2000 + number::<i16>(year, 2..=2)?);
    let parts = |separators: &[char]| text.split(separators).collect::<Vec<_>>();
    match (&parts(&['-'])[..], &parts(&['/', '.'])[..]) {
        (["today"], _) => Some(today),
        (["tomorrow"], _) => today.tomorrow().ok(),
        ([year, month, day], _) => build(number(year, 4..=4)?, month, day),
        (_, [month, day]) => build(today.year(), month, day),
        (_, [month, day, year]) => build(short_year(year)?, month, day),
        _ if !text.is_ascii() => None,
        _ if text.len() == 4 => build(today.year(), &text[..2], &text[2..]),
        _ if text.len() == 6 => build(short_year(&text[4..])?, &text[..2], &text[2..4]),
        _ => None,
    }
}

fn time_of_day(text: &str) -> Option<Time> {
    if let Some((_, hour)) = NAMED_HOURS.into_iter().find(|(name, _)| *name == text) {
        return Time::new(hour, 0, 0, 0).ok();
    }
    let half = [("am", 0), ("pm", 12)].into_iter().find(|(suffix, _)| text.ends_with(suffix));
    let clock = if half.is_some() { text[..text.len() - 2].trim_end() } else { text };
    let parts: Vec<i8> = clock.split(':').map(|part| number(part, 1..=2)).collect::<Option<_>>()?;
    let (hour, minute, second) = match parts[..] {
        [hour, minute] => (hour, minute, 0),
        [hour, minute, second] => (hour, minute, second),
        _ => return None,
    };
    let hour = match half {
        Some(_) if hour > 12 => return None,
        Some((_, first_hour)) => first_hour + hour % 12,
        None => hour,
    };
    Time::new(hour, minute, second, 0).ok()
}

#[cfg(test)]
mod tests {
    use jiff::tz::TimeZone;
    use proptest::prelude::*;

    use super::*;

    /// Two hours ahead of UTC in summer, one in winter.
    fn zoned(time: Timestamp) -> ZonedDateTime {
        time.to_zoned_datetime(TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap())
    }

    fn now() -> ZonedDateTime {
        zoned("2026-12-25T09:24:21Z".parse().unwrap())
    }

    #[test]
    fn each_of_slurms_forms_is_read() {
        for (text, local) in [
            ("now", "2026-12-25T10:24:21"),
            ("now-30", "2026-12-25T10:23:51"),
            ("NOW+5minutes", "2026-12-25T10:29:21"),
            ("now-1week", "2026-12-18T10:24:21"),
            ("today", "2026-12-25T00:00:00"),
            ("midnight", "2026-12-25T00:00:00"),
            ("tomorrow", "2026-12-26T00:00:00"),
            ("tomorrow noon", "2026-12-26T12:00:00"),
            ("fika", "2026-12-25T15:00:00"),
            ("teatime", "2026-12-25T16:00:00"),
            ("9:30PM", "2026-12-25T21:30:00"),
            ("12:05:09 am", "2026-12-25T00:05:09"),
            ("0101", "2026-01-01T00:00:00"),
            ("122425", "2025-12-24T00:00:00"),
            ("12.24.26", "2026-12-24T00:00:00"),
            ("12/24-08:00", "2026-12-24T08:00:00"),
            ("2026-07-24 08:05", "2026-07-24T08:05:00"),
            ("uts1798193907", "2026-12-25T11:18:27"),
        ] {
            assert_eq!(zoned(parse(text, &now()).unwrap()).strftime("%FT%T").to_string(), local, "{text}");
        }
    }

    #[test]
    fn what_slurm_refuses_is_refused() {
        let refused = "yesterday now-1d now-1s now-90min now-1month now- 2026-12-24T08 2026-12-24T08:05:09Z \
                       1798193907 uts 02/30 24:00 13:00PM now-999999999999weeks 1é2";
        for text in refused.split(' ').chain([""]) {
            assert!(parse(text, &now()).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(testkit::seeded_cases())]

        #[test]
        fn every_way_of_writing_a_moment_gives_that_local_time(second in 946_684_800..4_100_000_000i64) {
            let then = zoned(Timestamp::from_second(second).unwrap());
            let dated = ["%FT%T", "%F %I:%M:%S %p", "%m/%d/%y-%T", "%m.%d.%y-%T", "%m%d%y-%T", "uts%s"];
            let undated = ["%T", "%-I:%M:%S%p", "%m/%d-%T"];
            for (format, now) in dated.map(|f| (f, now())).into_iter().chain(undated.map(|f| (f, then.clone()))) {
                let read = zoned(parse(&then.strftime(format).to_string(), &now).unwrap());
                // In the hour that autumn repeats, two moments have one name.
                prop_assert_eq!(read.datetime(), then.datetime(), "{}", format);
            }
            let offset = format!("now{:+}", second - now().timestamp().as_second());
            prop_assert_eq!(parse(&offset, &now()), Ok(then.timestamp()));
        }

        #[test]
        fn any_text_is_read_or_named_in_the_error(text in "(now|uts|noon|[0-9]{1,4}|[-+:/.T é]|pm|days){0,8}") {
            let named = parse(&text, &now()).err().is_none_or(|error| error.to_string().contains(&format!("{text:?}")));
            prop_assert!(named);
        }
    }
}
