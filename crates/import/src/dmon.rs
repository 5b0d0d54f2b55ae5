//! The rows of `nvidia-smi dmon`, in aligned columns or, with `--format csv`, between commas.
//!
//! Its columns depend on the driver and on `-s`, so they are found by their headings.
//!
//! ```text
//! #Date       Time        gpu    pwr  gtemp  mtemp     sm    mem
//! #YYYYMMDD   HH:MM:SS    Idx      W      C      C      %      %
//!  20260314   09:00:00      0    312     61      -     97     40
//! ```

use model::metrics;

use crate::columns::{CELSIUS, COUNT, Column, Columns, MEGAHERTZ, MIB, MIB_PER_SECOND, PERCENT, WATTS};
use crate::kind::Reader;
use crate::numbers::{self, starts_with_digit};
use crate::omissions::Omissions;
use crate::problem::Problem;
use crate::row::Row;
use crate::text::{Line, Lines};

/// What dmon waits between rounds without `-d`.
pub const DEFAULT_INTERVAL_MS: i64 = 1000;

fn column(heading: &str) -> Column {
    let percent = |metric| Column::Metric(metric, PERCENT);
    match heading.to_lowercase().as_str() {
        "date" => Column::Date,
        "time" => Column::Timestamp,
        "gpu" => Column::Index,
        "pwr" => Column::Metric(metrics::POWER, WATTS),
        "temp" | "gtemp" => Column::Metric(metrics::TEMPERATURE, CELSIUS),
        "mtemp" => Column::Metric(metrics::MEMORY_TEMPERATURE, CELSIUS),
        // Despite its name, this is `utilization.gpu`, and not the share of SMs at work.
        "sm" => percent(metrics::UTILIZATION),
        "mem" => percent(metrics::MEMORY_BUSY),
        "mclk" => Column::Metric(metrics::MEMORY_CLOCK, MEGAHERTZ),
        "pclk" => Column::Metric(metrics::SM_CLOCK, MEGAHERTZ),
        "fb" => Column::Metric(metrics::GPU_MEMORY, MIB),
        "sbecc" => Column::Metric(metrics::ECC_CORRECTED, COUNT),
        "dbecc" => Column::Metric(metrics::ECC_UNCORRECTED, COUNT),
        "pci" => Column::Metric(metrics::PCIE_REPLAYS, COUNT),
        "rxpci" => Column::Spare(metrics::PCIE_RECEIVE_RATE, MIB_PER_SECOND),
        "txpci" => Column::Spare(metrics::PCIE_TRANSMIT_RATE, MIB_PER_SECOND),
        // The rest come with `--gpm-metrics`.
        "gract" => percent(metrics::GRAPHICS_ACTIVE),
        "smutil" => percent(metrics::SM_ACTIVE),
        "smocc" => percent(metrics::SM_OCCUPANCY),
        "intutil" => percent(metrics::INTEGER_ACTIVE),
        "mmaact" => percent(metrics::TENSOR_ACTIVE),
        "dram" => percent(metrics::DRAM_ACTIVE),
        "fp64" => percent(metrics::FP64_ACTIVE),
        "fp32" => percent(metrics::FP32_ACTIVE),
        "fp16" => percent(metrics::FP16_ACTIVE),
        "pcirx" => Column::Metric(metrics::PCIE_RECEIVE_RATE, MIB_PER_SECOND),
        "pcitx" => Column::Metric(metrics::PCIE_TRANSMIT_RATE, MIB_PER_SECOND),
        "nvlrx" => Column::Metric(metrics::NVLINK_RECEIVE_RATE, MIB_PER_SECOND),
        "nvltx" => Column::Metric(metrics::NVLINK_TRANSMIT_RATE, MIB_PER_SECOND),
        _ => Column::Ignored,
    }
}

/// A spreadsheet may have saved dmon's CSV with semicolons and quotes.
fn cells(line: &str) -> Vec<&str> {
    match [';', ','].into_iter().find(|delimiter| line.contains(*delimiter)) {
        Some(delimiter) => line.split(delimiter).map(|cell| cell.trim_matches([' ', '"'])).collect(),
        None => line.split_whitespace().collect(),
    }
}

/// The columns, if these are dmon's headings: `gpu`, after the date and time if there are any,
/// and then a reading. pmon has `pid` in that place.
fn columns<'a>(headings: impl Iterator<Item = &'a str>) -> Option<Columns> {
    let columns: Columns = headings.map(|name| (name.to_owned(), column(name))).collect();
    let mut after_time =
        columns.iter().skip_while(|(_, column)| matches!(column, Column::Date | Column::Timestamp));
    let starts_well = after_time.next()?.1 == Column::Index;
    let (name, first) = after_time.next()?;
    (starts_well && (first.is_reading() || name == "pviol")).then_some(columns)
}

pub fn header(line: &str) -> Option<Columns> {
    columns(cells(line.trim_start_matches('"').strip_prefix('#')?).into_iter())
}

pub struct Dmon {
    lines: Lines,
    /// Empty before the first header.
    columns: Columns,
    /// Of the previous row, if its columns were aligned.
    row_length: Option<usize>,
    has_megabytes_per_second: bool,
    omissions: Omissions,
}

impl Dmon {
    /// `given` are the headings of a log that has none.
    pub fn new(lines: Lines, given: &[String]) -> Self {
        let mut dmon = Self {
            lines,
            columns: Columns::new(),
            row_length: None,
            has_megabytes_per_second: false,
            omissions: Omissions::default(),
        };
        dmon.set_columns(columns(given.iter().map(String::as_str)).unwrap_or_default());
        dmon
    }

    fn set_columns(&mut self, columns: Columns) {
        self.omissions.add_unread(&columns);
        self.has_megabytes_per_second |= columns.iter().any(|(name, _)| name == "rxpci");
        self.columns = columns;
    }

    /// Whether these cells are a row, or the start of one. Other programs' lines may start with a
    /// number too, but seldom go on with numbers.
    fn is_row(&self, cells: &[&str]) -> bool {
        let fits = |(cell, (_, column)): (&&str, &(String, Column))| {
            *column == Column::Ignored || starts_with_digit(cell) || numbers::is_missing(cell)
        };
        cells.first().is_some_and(|cell| starts_with_digit(cell)) && cells.iter().zip(&self.columns).all(fits)
    }

    /// Whether a row has all of its cells. A last line without its ending may stop within its
    /// last number, unless it is as long as the aligned row before it.
    fn is_whole(&self, line: &Line, cells: &[&str]) -> bool {
        cells.len() == self.columns.len() && (line.has_ending || self.row_length == Some(line.text.len()))
    }
}

impl Reader for Dmon {
    fn next_row(&mut self) -> Result<Option<Row>, Problem> {
        while let Some(line) = self.lines.next_line()? {
            // A dmon that was killed leaves half a row, to which the next one appends its header.
            let (text, comment) = line.text.split_at(line.text.find('#').unwrap_or(line.text.len()));
            let cells = cells(text.trim_end_matches('"'));
            let is_row = self.is_row(&cells);
            let mut row = None;
            if line.has_hole {
                self.omissions.holes.add(line.number, 1);
            } else if is_row && comment.is_empty() && self.is_whole(&line, &cells) {
                row = Some(Row::parse(line.number, &self.columns, &cells)?);
            } else if is_row && !self.columns.is_empty() {
                self.omissions.cut_lines.add(line.number, 1);
            } else if !cells.is_empty() && (is_row || !self.columns.is_empty()) {
                self.omissions.remarks.add(line.number, 1);
            }
            if let Some(row) = row {
                self.row_length = text.trim_start().contains("  ").then_some(text.len());
                self.omissions.impossible_values.add(line.number, row.impossible_values);
                return Ok(Some(row));
            }
            if let Some(columns) = header(comment).filter(|_| line.has_ending) {
                self.set_columns(columns);
            }
        }
        Ok(None)
    }

    fn notes(&self) -> Vec<String> {
        let unit = self
            .has_megabytes_per_second
            .then(|| "the MB/s of rxpci and txpci are taken as MiB/s".to_owned());
        unit.into_iter().chain(self.omissions.notes()).chain(self.omissions.unread()).collect()
    }
}
