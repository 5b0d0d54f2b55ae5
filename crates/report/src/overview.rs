//! What the pages about many jobs share.

use analysis::Period;
use anstyle::Style;
use jiff::tz::TimeZone;
use model::text::plain;
use serde_json::{Map, Value};

use crate::table::{self, Column, WIDTH};
use crate::{csv, paint};

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();

pub type Lines = Vec<String>;
/// Named values in their order. JSON and CSV are both made of these, so they cannot differ.
pub type Fields = Vec<(String, Value)>;

/// Six decimals are a microjoule, or a millionth of a ratio.
pub fn rounded(value: f64) -> f64 {
    if value.abs() < 1e9 { (value * 1e6).round() / 1e6 } else { value.round() }
}

/// A whole number is written as one, as counts should be.
pub fn number(value: Option<f64>) -> Value {
    match value.map(rounded) {
        Some(value) if value.fract() == 0.0 && value.abs() < 1e18 => (value as i64).into(),
        value => value.into(),
    }
}

/// GPU-seconds as hours, with as many decimals as their total needs, so that a column lines up. A little
/// is not rounded to nothing.
pub fn hours_beside(total: f64, seconds: f64) -> String {
    let decimals = match total / 3600.0 {
        ..0.1 => 4,
        ..100.0 => 2,
        ..100_000.0 => 1,
        _ => 0,
    };
    let least = 0.1_f64.powi(decimals as i32);
    match rounded(seconds) / 3600.0 {
        hours if hours > 0.0 && hours < least / 2.0 => format!("<{least:.decimals$}"),
        hours => format!("{hours:.decimals$}"),
    }
}

pub fn fields<const N: usize>(named: [(&str, Value); N]) -> Fields {
    named.map(|(name, value)| (name.to_owned(), value)).into()
}

/// What is unknown is absent.
pub fn object(fields: Fields) -> Value {
    Value::Object(fields.into_iter().filter(|(_, value)| !value.is_null()).collect::<Map<_, _>>())
}

pub fn csv_table(header: &Fields, rows: impl Iterator<Item = Fields>) -> String {
    let cell = |(_, value): (String, Value)| match value {
        Value::Null => String::new(),
        Value::String(text) => csv::text(&text),
        value => value.as_f64().map(|number| number.to_string()).unwrap_or_default(),
    };
    let rows = rows.map(|fields| csv::line(fields.into_iter().map(cell)));
    std::iter::once(csv::line(header.iter().map(|(name, _)| name))).chain(rows).collect()
}

/// `from 2026-03-01 00:00 to 2026-04-01 00:00 CEST`; empty if both sides are open.
pub fn period_in_words(period: Period) -> String {
    let sides = [("from", period.since), ("to", period.until)];
    let known: Vec<_> = sides.into_iter().filter_map(|(word, time)| Some((word, time?))).collect();
    let side = |(place, (word, time)): (usize, &(&str, jiff::Timestamp))| {
        let layout = if place + 1 == known.len() { "%Y-%m-%d %H:%M %Z" } else { "%Y-%m-%d %H:%M" };
        format!("{word} {}", time.to_zoned_datetime(TimeZone::system()).strftime(layout))
    };
    known.iter().enumerate().map(side).collect::<Vec<_>>().join(" ")
}

/// Anybody's text, wrapped after a label.
pub fn wrapped(style: Style, label: &str, text: &str) -> Lines {
    let indent = " ".repeat(label.len());
    let options = textwrap::Options::new(WIDTH)
        .initial_indent(label)
        .subsequent_indent(&indent)
        .word_separator(textwrap::WordSeparator::AsciiSpace)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::wrap(&plain(text), options).iter().map(|line| paint(style, line.trim_end())).collect()
}

/// A table with dim headings, below its title if it has one.
pub fn titled(title: Option<&str>, columns: Vec<Column>) -> Lines {
    let (headings, rows) = table::render(columns, WIDTH);
    let headings = headings.iter().map(|line| paint(DIM, line));
    title.map(|title| paint(BOLD, title)).into_iter().chain(headings).chain(rows).collect()
}

pub fn page(mut sections: Vec<Lines>, colour: bool) -> String {
    sections.retain(|lines| !lines.is_empty());
    let text = sections.iter().map(|lines| lines.join("\n") + "\n").collect::<Vec<_>>().join("\n");
    super::coloured_if(colour, text)
}
