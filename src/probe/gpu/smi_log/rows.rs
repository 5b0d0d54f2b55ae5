//! From a log's lines to its rows, past the lines that are no data.

use std::fs::File;
use std::io::{Cursor, Read, Take};
use std::path::Path;

use csv::StringRecord;

use super::columns::{Column, Columns};
use super::layout::{self, HEAD_BYTES, Layout, width};
use super::row::Row;
use crate::files;

/// All of nvidia-smi's fields together make a line of under 10 KiB.
const MAX_LINE_BYTES: u64 = 1 << 20;
/// Appended to the file. If it lands in a cell, the last line had no line ending.
const END_MARK: &str = "\u{4}";

pub struct Rows {
    reader: csv::Reader<Take<Box<dyn Read>>>,
    columns: Columns,
    /// What follows the whole number in the last cell of every row so far, if that never varied.
    usual_ending: Option<Option<String>>,
    has_begun: bool,
    /// A line that is too short, and of which it is not yet known whether the logger stopped there.
    short_line: Option<u64>,
    /// Whether the rows so far have said which GPU they are of.
    names_gpus: bool,
    /// The first line and the count of each kind of thing passed over.
    cut_lines: Option<(u64, u64)>,
    remarks: Option<(u64, u64)>,
    out_of_range: Option<(u64, u64)>,
}

impl Rows {
    pub fn open(path: &Path, given: &[String]) -> Result<Self, String> {
        let mut source = files::decoded(File::open(path).map_err(|error| error.to_string())?);
        let mut head = Vec::new();
        source.by_ref().take(HEAD_BYTES).read_to_end(&mut head).map_err(|error| error.to_string())?;
        let Layout { delimiter, line_end, columns } = Layout::of(&head, given)?;
        let whole: Box<dyn Read> = Box::new(Cursor::new(head).chain(source).chain(END_MARK.as_bytes()));
        Ok(Self {
            reader: layout::reader(whole.take(MAX_LINE_BYTES), delimiter, line_end),
            columns,
            usual_ending: None,
            has_begun: false,
            short_line: None,
            names_gpus: false,
            cut_lines: None,
            remarks: None,
            out_of_range: None,
        })
    }

    /// Reads one line, or several that a quotation joins. False at the end.
    fn read(&mut self, record: &mut StringRecord) -> Result<bool, String> {
        let line = self.reader.position().line().max(self.reader.position().record() + 1);
        self.reader.get_mut().set_limit(MAX_LINE_BYTES);
        let outcome = self.reader.read_record(record);
        if self.reader.get_ref().limit() == 0 {
            return Err(format!(
                "line {line}: it is longer than 1 MiB, or opens a quotation that never ends"
            ));
        }
        if record.iter().next_back().is_some_and(|cell| cell.ends_with(END_MARK) && cell.contains('\n')) {
            return Err(format!("line {line}: it opens a quotation that never ends"));
        }
        outcome.map_err(|error| error.to_string())
    }

    pub fn next_row(&mut self) -> Result<Option<Row>, String> {
        let mut record = StringRecord::with_capacity(256, self.columns.len());
        while self.read(&mut record)? {
            let is_unterminated = record.iter().next_back().is_some_and(|cell| cell.ends_with(END_MARK));
            // A record's own position would be that of the blank lines before it.
            let position = self.reader.position();
            let line = (position.line() - u64::from(!is_unterminated)).max(position.record());
            let cells: Vec<&str> = record.iter().map(|cell| cell.trim_end_matches(END_MARK).trim()).collect();
            let filled = width(cells.iter().copied());
            if filled == 0 {
                continue;
            }
            if self.is_cut_by_header(&cells[..filled]) {
                tally(&mut self.cut_lines, line, 1);
            } else if let Some(columns) = layout::header(&cells) {
                layout::check(&columns).map_err(|problem| format!("line {line}: {problem}"))?;
                self.names_gpus &= columns == self.columns;
                (self.columns, self.has_begun) = (columns, true);
                self.take_short_line_for_cut();
            } else if let Some(short) = self.short_line {
                return Err(format!(
                    "line {short}: it has fewer than the {} fields of the other lines",
                    self.expected()
                ));
            } else if self.is_remark(&cells[..filled]) {
                tally(&mut self.remarks, line, self.has_begun.into());
            } else if filled > self.columns.len() || (cells.len() < self.expected() && !self.has_begun) {
                return Err(format!(
                    "line {line}: it has {filled} fields, but {} are named",
                    self.expected()
                ));
            } else if cells.len() < self.expected() || self.is_cut(cells[filled - 1], is_unterminated) {
                self.short_line = Some(line);
            } else {
                let row = Row::parse(line, &self.columns, &cells)?;
                // The row of a GPU that is lost may not even have its number.
                if self.names_gpus && row.key.is_none() {
                    tally(&mut self.remarks, line, 1);
                    continue;
                }
                (self.has_begun, self.names_gpus) = (true, row.key.is_some());
                tally(&mut self.out_of_range, line, row.impossible_values);
                return Ok(Some(row));
            }
        }
        self.take_short_line_for_cut();
        Ok(None)
    }

    fn take_short_line_for_cut(&mut self) {
        if let Some(line) = self.short_line.take() {
            tally(&mut self.cut_lines, line, 1);
        }
    }

    /// A logger that was killed leaves half a line, to which the next one appends its header.
    fn is_cut_by_header(&self, cells: &[&str]) -> bool {
        let names = &self.columns[..self.expected()];
        let Some(start) = cells.len().checked_sub(names.len()) else {
            return false;
        };
        cells[start..].iter().zip(names).all(|(cell, (name, _))| cell.ends_with(name.as_str()))
            && cells[0].starts_with(|c: char| c.is_ascii_digit())
    }

    fn expected(&self) -> usize {
        width(self.columns.iter().map(|(name, _)| name.as_str()))
    }

    /// A title, a comment, or one of nvidia-smi's own messages, or a spreadsheet's row of totals.
    fn is_remark(&self, cells: &[&str]) -> bool {
        let starts_with_digit = |cell: &&str| cell.starts_with(|c: char| c.is_ascii_digit());
        let numbers = cells.iter().copied().filter(starts_with_digit).count();
        let most_numbers = usize::from(!self.has_begun);
        let mut stamps =
            self.columns.iter().zip(cells).filter(|((_, column), _)| *column == Column::Timestamp);
        let is_timeless = stamps.any(|(_, cell)| !cell.contains(|c: char| c.is_ascii_digit()));
        cells[0].starts_with('#') || is_timeless || (cells.len() < self.expected() && numbers <= most_numbers)
    }

    /// A last line without its ending is whole unless its last number lacks the decimals or
    /// the unit that all the others had.
    fn is_cut(&mut self, last_cell: &str, is_unterminated: bool) -> bool {
        if !last_cell.starts_with(|c: char| c.is_ascii_digit()) {
            return is_unterminated && last_cell.starts_with('[') && !last_cell.ends_with(']');
        }
        let ending = last_cell
            .trim_start_matches(|c: char| c.is_ascii_digit())
            .replace(|c: char| c.is_ascii_digit(), "0");
        let usual = self.usual_ending.get_or_insert(Some(ending.clone()));
        let is_cut = is_unterminated && usual.as_ref().is_some_and(|usual| ending.len() < usual.len());
        usual.take_if(|usual| *usual != ending);
        is_cut
    }

    pub fn notes(&self) -> Vec<String> {
        let counted = |what: &str, (first, count)| format!("{what}: {count}, the first on line {first}");
        let notes = [
            self.cut_lines.map(|tally| match tally {
                (line, 1) => format!("line {line} of the log is cut short and was left out"),
                _ => counted("lines of the log that are cut short and were left out", tally),
            }),
            self.remarks.map(|tally| counted("lines of the log that hold no readings", tally)),
            self.out_of_range.map(|tally| counted("impossible values left out", tally)),
        ];
        notes.into_iter().flatten().collect()
    }
}

fn tally(count: &mut Option<(u64, u64)>, line: u64, more: u64) {
    if more > 0 {
        count.get_or_insert((line, 0)).1 += more;
    }
}
