//! The CSV of `nvidia-smi --query-gpu` or amd-smi: from its lines to its rows, past the lines that are no data.

use std::io::{Read, Take};

use csv::StringRecord;
use model::Vendor;
use model::metrics::human;

use crate::columns::{Column, Columns, MIB, WATTS};
use crate::kind::Reader;
use crate::layout::{self, Layout, width};
use crate::numbers::{self, starts_with_digit};
use crate::omissions::Omissions;
use crate::problem::Problem;
use crate::row::{Follows, Row};
use crate::text::{HOLE, MAX_LINE_BYTES, Text};

/// Appended to the file. If it lands in a cell, the last line had no line ending.
const END_MARK: &str = "\u{4}";

pub struct Query {
    reader: csv::Reader<Take<Box<dyn Read>>>,
    columns: Columns,
    /// The names from `--columns`.
    given: Vec<String>,
    /// The first header that those names do not fit.
    other_header_line: Option<u64>,
    /// What follows the whole number in the last cell of every row so far, if that never varied.
    usual_ending: Option<Option<String>>,
    has_begun: bool,
    /// A line that is too short, and of which it is not yet known whether the logger stopped there.
    short_line: Option<u64>,
    /// Whether the rows so far have said which GPU they are of.
    names_gpus: bool,
    /// For the next row.
    follows: Follows,
    /// The units that the first row and its headings leave out. `None` before that row.
    assumed_units: Option<Vec<String>>,
    omissions: Omissions,
}

impl Reader for Query {
    fn next_row(&mut self) -> Result<Option<Row>, Problem> {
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
            if cells.iter().any(|cell| cell.contains(HOLE)) {
                self.pass_hole(line, &cells)?;
            } else if self.is_cut_by_header(&cells[..filled]) {
                self.omissions.cut_lines.add(line, 1);
                self.follows = Follows::Header;
            } else if is_unterminated && self.is_part_of_header(&cells[..filled]) {
                self.omissions.cut_lines.add(line, 1);
            } else if let Some(columns) = self.header(&cells) {
                self.take_header(line, &cells, columns)?;
            } else if let Some(short) = self.short_line {
                let cause = format!("it has fewer than the {} fields of the other lines", self.expected());
                return Err(Problem::at(short, cause));
            } else if self.is_remark(&cells[..filled]) {
                self.omissions.remarks.add(line, self.has_begun.into());
            } else if filled > self.columns.len() || (cells.len() < self.expected() && !self.has_begun) {
                return Err(Problem::at(
                    line,
                    format!("it has {filled} fields, but {} are named", self.expected()),
                ));
            } else if cells.len() < self.expected() || self.is_cut(cells[filled - 1], is_unterminated) {
                self.short_line = Some(line);
            } else if let Some(row) = self.take_row(line, &cells)? {
                return Ok(Some(row));
            }
        }
        self.take_short_line_for_cut();
        Ok(None)
    }

    fn notes(&self) -> Vec<String> {
        let units = human::list(self.assumed_units.clone().unwrap_or_default(), 6);
        let hint = if self.given.is_empty() { " (--columns can give them nvidia-smi's names)" } else { "" };
        let own = [
            self.other_header_line.map(|line| {
                format!("the header on line {line} was used in place of --columns, which does not fit it")
            }),
            (!units.is_empty())
                .then(|| format!("units that the log leaves out are taken to be nvidia-smi's: {units}")),
            self.omissions.unread().map(|note| note + hint),
        ];
        own.into_iter().flatten().chain(self.omissions.notes()).collect()
    }
}

impl Query {
    pub fn new(text: Text, given: &[String]) -> Result<Self, Problem> {
        let Layout { delimiter, columns } = Layout::of(&text, given)?;
        let line_end = text.line_end();
        let whole: Box<dyn Read> = Box::new(text.into_reader().chain(END_MARK.as_bytes()));
        Ok(Self {
            reader: layout::reader(whole.take(MAX_LINE_BYTES), delimiter, line_end),
            columns,
            given: given.to_vec(),
            other_header_line: None,
            usual_ending: None,
            has_begun: false,
            short_line: None,
            names_gpus: false,
            follows: Follows::Header,
            assumed_units: None,
            omissions: Omissions::default(),
        })
    }

    /// Reads one line, or several that a quotation joins. False at the end.
    fn read(&mut self, record: &mut StringRecord) -> Result<bool, Problem> {
        let line = self.reader.position().line().max(self.reader.position().record() + 1);
        self.reader.get_mut().set_limit(MAX_LINE_BYTES);
        let outcome = self.reader.read_record(record);
        if self.reader.get_ref().limit() == 0 {
            return Err(Problem::at(line, "it is longer than 1 MiB, or opens a quotation that never ends"));
        }
        if record.iter().next_back().is_some_and(|cell| cell.ends_with(END_MARK) && cell.contains('\n')) {
            return Err(Problem::at(line, "it opens a quotation that never ends"));
        }
        outcome.map_err(Problem::new)
    }

    /// The columns, if these cells are a header. Before the first row, `--columns` makes one of
    /// any line of words that it fits, and later of the repeats of that line.
    fn header(&self, cells: &[&str]) -> Option<Columns> {
        let is_wordy = || {
            !cells
                .iter()
                .any(|cell| starts_with_digit(cell) || (numbers::is_missing(cell) && !cell.is_empty()))
        };
        let is_repeat = || self.columns.iter().zip(cells).all(|((name, _), cell)| name == cell);
        let own = layout::header(cells);
        let can_rename = own.is_some() || (self.assumed_units.is_none() && is_wordy()) || is_repeat();
        can_rename.then(|| layout::renamed(cells, &self.given)).flatten().or(own)
    }

    fn take_header(&mut self, line: u64, cells: &[&str], columns: Columns) -> Result<(), Problem> {
        layout::check(&columns).map_err(|problem| Problem::at(line, problem))?;
        if !self.given.is_empty() && layout::renamed(cells, &self.given).is_none() {
            self.other_header_line.get_or_insert(line);
        }
        self.names_gpus &= columns == self.columns;
        self.columns = columns;
        self.has_begun = true;
        self.follows = Follows::Header;
        self.take_short_line_for_cut();
        Ok(())
    }

    /// `None` for the row of a GPU that is so lost that it does not even have its number.
    fn take_row(&mut self, line: u64, cells: &[&str]) -> Result<Option<Row>, Problem> {
        let mut row = Row::parse(line, &self.columns, cells)?;
        if self.names_gpus && row.key.is_none() {
            self.omissions.remarks.add(line, 1);
            return Ok(None);
        }
        row.follows = std::mem::take(&mut self.follows);
        // amd-smi never writes units, and adds a hundred columns that nobody asked for.
        let is_amd = row.gpu.identity.vendor == Vendor::Amd;
        if row.follows != Follows::Row && !is_amd {
            self.omissions.add_unread(&self.columns);
        }
        self.assumed_units
            .get_or_insert_with(|| if is_amd { Vec::new() } else { assumed_units(&self.columns, cells) });
        self.has_begun = true;
        self.names_gpus = row.key.is_some();
        self.omissions.impossible_values.add(line, row.impossible_values);
        Ok(Some(row))
    }

    /// Leaves out a line with a hole, since the text on either side may be part of a row. Only a
    /// header after the hole is used.
    fn pass_hole(&mut self, line: u64, cells: &[&str]) -> Result<(), Problem> {
        self.omissions.holes.add(line, 1);
        self.follows = Follows::Loss;
        self.take_short_line_for_cut();
        let mut after = cells[cells.iter().rposition(|cell| cell.contains(HOLE)).unwrap_or(0)..].to_vec();
        after[0] = after[0].rsplit(HOLE).next().unwrap_or_default().trim();
        if self.is_part_of_header(&after[..width(after.iter().copied())]) {
            self.follows = Follows::Header;
        } else if let Some(columns) = self.header(&after) {
            self.take_header(line, &after, columns)?;
        }
        Ok(())
    }

    /// Whether these cells are the current header, or its start or end.
    fn is_part_of_header(&self, cells: &[&str]) -> bool {
        let names =
            Vec::from_iter(self.columns[..self.expected()].iter().map(|(name, _)| name.as_str())).join(",");
        let text = cells.join(",");
        text.len() > 3 && (names.starts_with(&text) || names.ends_with(&text))
    }

    fn take_short_line_for_cut(&mut self) {
        if let Some(line) = self.short_line.take() {
            self.omissions.cut_lines.add(line, 1);
        }
    }

    /// A logger that was killed leaves half a line, to which the next one appends its header.
    fn is_cut_by_header(&self, cells: &[&str]) -> bool {
        let names = &self.columns[..self.expected()];
        let Some(start) = cells.len().checked_sub(names.len()) else {
            return false;
        };
        cells[start..].iter().zip(names).all(|(cell, (name, _))| cell.ends_with(name.as_str()))
            && starts_with_digit(cells[0])
    }

    fn expected(&self) -> usize {
        width(self.columns.iter().map(|(name, _)| name.as_str()))
    }

    /// A title, a comment, or one of nvidia-smi's own messages, or a spreadsheet's row of totals.
    fn is_remark(&self, cells: &[&str]) -> bool {
        let numbers = cells.iter().filter(|cell| starts_with_digit(cell)).count();
        let most_numbers = usize::from(!self.has_begun);
        let mut stamps =
            self.columns.iter().zip(cells).filter(|((_, column), _)| *column == Column::Timestamp);
        let is_timeless = stamps.any(|(_, cell)| !cell.contains(|c: char| c.is_ascii_digit()));
        cells[0].starts_with('#') || is_timeless || (cells.len() < self.expected() && numbers <= most_numbers)
    }

    /// A last line without its ending is whole unless its last number lacks the decimals or
    /// the unit that all the others had.
    fn is_cut(&mut self, last_cell: &str, is_unterminated: bool) -> bool {
        if !starts_with_digit(last_cell) {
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
}

/// "memory_used in MiB" for each amount of memory or power whose unit is in neither its heading nor its cell.
fn assumed_units(columns: &Columns, cells: &[&str]) -> Vec<String> {
    let assumed = |((name, column), cell): (&(String, Column), &&str)| {
        let unit = column.scale().filter(|scale| [MIB, WATTS].contains(scale))?.unit;
        let is_named = name.split(|c: char| !c.is_alphanumeric()).any(|word| word.eq_ignore_ascii_case(unit));
        (!is_named && cell.ends_with(|c: char| c.is_ascii_digit())).then(|| format!("{name} in {unit}"))
    };
    columns.iter().zip(cells).filter_map(assumed).collect()
}
