//! How a log is laid out: its delimiter, its line ending and its header.

use std::io::Read;

use csv::{ReaderBuilder, Terminator};

use super::columns::{Column, Columns, suspected_typo};

/// The header must be within this much of the start, and within so many lines.
pub const HEAD_BYTES: u64 = 256 << 10;
const HEAD_LINES: usize = 1000;
/// nvidia-smi has some 200 fields.
const MAX_COLUMNS: usize = 2000;

pub struct Layout {
    pub delimiter: u8,
    pub line_end: u8,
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
    if cells.first()?.starts_with(|c: char| c.is_ascii_digit()) {
        return None;
    }
    // A line split at the wrong delimiter is one cell, which may well start with a field's name.
    if cells.iter().any(|name| name.contains([',', ';', '\t', '|'])) {
        return None;
    }
    let columns: Vec<_> = cells.iter().map(|name| ((*name).to_owned(), Column::named(name))).collect();
    let known = columns.iter().filter(|(_, column)| *column != Column::Ignored).count();
    (known > 1 || columns.iter().any(|(_, column)| column.is_reading())).then_some(columns)
}

pub fn check(columns: &Columns) -> Result<(), String> {
    if columns.len() > MAX_COLUMNS {
        return Err(format!("it has more than {MAX_COLUMNS} columns"));
    }
    for (name, column) in columns {
        if let Some(meant) = suspected_typo(name) {
            return Err(format!("unknown field {name:?}; did you mean {meant}?"));
        }
        let unit = name.split(['[', '(', ']', ')']).nth(1).map(|unit| unit.trim().trim_start_matches('°'));
        if let (Some(unit), Some(scale)) = (unit, column.scale())
            && scale.is_other_unit(unit)
        {
            return Err(format!("the field {name:?} must be in {}, as nvidia-smi writes it", scale.unit));
        }
    }
    if !columns.iter().any(|(_, column)| column.is_reading()) {
        return Err("none of its fields is a reading, such as utilization.gpu or power.draw".into());
    }
    Ok(())
}

/// The number of cells, without the empty ones that a spreadsheet leaves at the end.
pub fn width<'a>(cells: impl DoubleEndedIterator<Item = &'a str>) -> usize {
    cells.rev().skip_while(|cell| cell.is_empty()).count()
}

impl Layout {
    /// From the start of a log, and the names of its fields if the user has given them.
    pub fn of(head: &[u8], given: &[String]) -> Result<Self, String> {
        if head.trim_ascii().is_empty() {
            return Err("it is empty".into());
        }
        if head.contains(&0) {
            return Err("it is not a text file; give the CSV that nvidia-smi wrote, unpacked".into());
        }
        let line_end = if head.contains(&b'\n') { b'\n' } else { b'\r' };
        let first_of = |columns_of: &dyn Fn(&[&str]) -> Option<Columns>| {
            b";\t,|".iter().find_map(|delimiter| {
                let mut records =
                    reader(head, *delimiter, line_end).into_records().map_while(Result::ok).take(HEAD_LINES);
                let columns =
                    records.find_map(|record| columns_of(&Vec::from_iter(record.iter().map(str::trim))));
                Some((*delimiter, columns?))
            })
        };
        let (delimiter, columns) = if given.is_empty() {
            first_of(&header).ok_or(
                "found no header with nvidia-smi's field names; name the fields with --columns, such as \
                 --columns timestamp,utilization.gpu,power.draw",
            )?
        } else {
            let named = || given.iter().map(|name| (name.clone(), Column::named(name))).collect();
            first_of(&|cells| (width(cells.iter().copied()) == given.len()).then(named))
                .unwrap_or((b',', named()))
        };
        check(&columns)?;
        Ok(Self { delimiter, line_end, columns })
    }
}
