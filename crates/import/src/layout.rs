//! How a CSV log is laid out: its delimiter, its line ending and its header.

use std::io::Read;

use csv::{ReaderBuilder, Terminator};

use crate::columns::{self, Column, Columns, suspected_typo};
use crate::numbers::starts_with_digit;
use crate::problem::Problem;
use crate::text::{HOLE, Text};

/// The header must be within so many lines of the start.
const HEAD_LINES: usize = 1000;
/// nvidia-smi has some 200 fields.
const MAX_COLUMNS: usize = 2000;

pub struct Layout {
    pub delimiter: u8,
    pub columns: Columns,
}

/// Ending records at one byte keeps line numbers right; the CR of a CRLF goes when cells are trimmed.
pub fn reader<R: Read>(source: R, delimiter: u8, line_end: u8) -> csv::Reader<R> {
    let mut builder = ReaderBuilder::new();
    builder.has_headers(false).flexible(true).terminator(Terminator::Any(line_end));
    builder.delimiter(delimiter).from_reader(source)
}

/// The columns, if these cells are a header.
pub fn header(cells: &[&str]) -> Option<Columns> {
    // This is asked of every line, and most are told by the number that they start with.
    if starts_with_digit(cells.first()?) {
        return None;
    }
    // A line split at the wrong delimiter is one cell, which may well start with a field's name.
    if cells.iter().any(|name| name.contains([',', ';', '\t', '|'])) {
        return None;
    }
    let columns = columns::named(cells);
    let known = columns.iter().filter(|(_, column)| *column != Column::Ignored).count();
    (known > 1 || columns.iter().any(|(_, column)| column.is_reading())).then_some(columns)
}

/// Gives a header's columns the meanings of the user's names, and keeps its headings. `None` if
/// the names are for other columns: their number differs, or a known heading says otherwise.
pub fn renamed(headings: &[&str], given: &[String]) -> Option<Columns> {
    let rename = |((heading, own), (_, named)): ((String, Column), (String, Column))| {
        (own == named || [own, named].contains(&Column::Ignored)).then_some((heading, named))
    };
    let is_as_wide = !given.is_empty() && width(headings.iter().copied()) == given.len();
    is_as_wide.then(|| columns::named(headings).into_iter().zip(as_given(given)).map(rename).collect())?
}

fn as_given(given: &[String]) -> Columns {
    columns::named(&Vec::from_iter(given.iter().map(String::as_str)))
}

pub fn check(columns: &Columns) -> Result<(), Problem> {
    if columns.len() > MAX_COLUMNS {
        return Err(Problem::new(format!("it has more than {MAX_COLUMNS} columns")));
    }
    for (name, column) in columns {
        if let Some(meant) =
            suspected_typo(name).filter(|_| [*column, Column::named(name)] == [Column::Ignored; 2])
        {
            return Err(Problem::new(format!("unknown field {name:?}; did you mean {meant}?")));
        }
        if let Some(scale) = column.scale().filter(|scale| scale.is_other_unit(name)) {
            return Err(Problem::new(format!(
                "the field {name:?} must be in {}, as nvidia-smi writes it",
                scale.unit
            )));
        }
    }
    if !columns.iter().any(|(_, column)| column.is_reading()) {
        return Err(Problem::new(
            "none of its fields is a reading, such as utilization.gpu or power.draw; if they have other names, \
             give nvidia-smi's with --columns",
        ));
    }
    Ok(())
}

/// The number of cells, without the empty ones that a spreadsheet leaves at the end.
pub fn width<'a>(cells: impl DoubleEndedIterator<Item = &'a str>) -> usize {
    cells.rev().skip_while(|cell| cell.is_empty()).count()
}

/// The delimiter and the columns of the first line in the head that `columns_of` accepts.
fn first_line(text: &Text, columns_of: impl Fn(&[&str]) -> Option<Columns>) -> Option<Layout> {
    let line_end = text.line_end();
    let head = text.head.replace(HOLE, char::from(line_end).encode_utf8(&mut [0]));
    b";\t,|".iter().find_map(|&delimiter| {
        let records = reader(head.as_bytes(), delimiter, line_end).into_records().map_while(Result::ok);
        let columns = records
            .take(HEAD_LINES)
            .find_map(|record| columns_of(&Vec::from_iter(record.iter().map(str::trim))))?;
        Some(Layout { delimiter, columns })
    })
}

pub fn has_header(text: &Text) -> bool {
    first_line(text, header).is_some()
}

impl Layout {
    /// From the start of a log, and the names of its fields if the user has given them.
    pub fn of(text: &Text, given: &[String]) -> Result<Self, Problem> {
        let layout = if given.is_empty() {
            first_line(text, header).ok_or(Problem::new(
                "found no header with nvidia-smi's or amd-smi's field names; name the fields with --columns, such as \
                 --columns timestamp,utilization.gpu,power.draw",
            ))?
        } else {
            let named = || as_given(given);
            first_line(text, |cells| (width(cells.iter().copied()) == given.len()).then(named))
                .unwrap_or(Self { delimiter: b',', columns: named() })
        };
        check(&layout.columns)?;
        Ok(layout)
    }
}
