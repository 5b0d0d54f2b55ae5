//! The table that plain `nvidia-smi` prints, saved again and again.
//!
//! Its widths and headings have changed since driver 304, but a GPU has kept two lines of
//! three cells. Text between the tables is passed over, as are the lists of MIG devices and
//! processes.
//!
//! ```text
//! |   0  Tesla T4            On   | 00000000:3B:00.0 Off |                    0 |
//! | N/A   61C    P0    68W /  70W |   9000MiB / 15360MiB |     97%      Default |
//! ```

use crate::columns::{Column, Columns};
use crate::kind::Reader;
use crate::numbers::starts_with_digit;
use crate::omissions::{Occurrences, Omissions};
use crate::problem::Problem;
use crate::row::Row;
use crate::text::{Line, Lines};

/// The fields of `--query-gpu` that a table has, in the order of the cells in [`Table::row`].
const FIELDS: [&str; 12] = [
    "timestamp",
    "driver_version",
    "index",
    "name",
    "pci.bus_id",
    "ecc.errors.uncorrected.volatile.total",
    "temperature.gpu",
    "power.draw",
    "power.limit",
    "memory.used",
    "memory.total",
    "utilization.gpu",
];
/// What follows the model: the persistence mode, or the driver model of Windows.
const MODES: [&str; 7] = ["On", "Off", "N/A", "ERR!", "TCC", "WDDM", "MCDM"];

pub fn is_title(line: &str) -> bool {
    line.strip_prefix('|').is_some_and(|rest| rest.trim_start().starts_with("NVIDIA-SMI "))
}

pub struct Tables {
    lines: Lines,
    columns: Columns,
    /// The latest date since the previous table began.
    next_date: Option<String>,
    /// The table whose GPUs are being read. `None` among its lists, and after damage.
    table: Option<Table>,
    /// Whether the first table had a date. `None` until there is one.
    is_dated: Option<bool>,
    has_mig: bool,
    driver_errors: Occurrences,
    undated: Occurrences,
    omissions: Omissions,
}

struct Table {
    date: Option<String>,
    driver: String,
    /// The first line of the GPU whose second is to come.
    first_line: Option<Line>,
}

impl Tables {
    pub fn new(lines: Lines) -> Self {
        Self {
            lines,
            columns: FIELDS.map(|name| (name.to_owned(), Column::named(name))).into(),
            next_date: None,
            table: None,
            is_dated: None,
            has_mig: false,
            driver_errors: Occurrences::default(),
            undated: Occurrences::default(),
            omissions: Omissions::default(),
        }
    }

    fn begin_table(&mut self, title: &Line) {
        self.end_table();
        let date = self.next_date.take();
        if *self.is_dated.get_or_insert(date.is_some()) && date.is_none() {
            self.undated.add(title.number, 1);
            return;
        }
        // "Driver Version:" became "KMD Version:" in driver 610.
        let driver = title.text.split("Version:").nth(1).and_then(|rest| rest.split_whitespace().next());
        self.table = Some(Table { date, driver: driver.unwrap_or_default().to_owned(), first_line: None });
    }

    fn end_table(&mut self) {
        if let Some(alone) = self.table.take().and_then(|table| table.first_line) {
            self.omissions.cut_lines.add(alone.number, 1);
        }
    }

    /// Takes a line among a table's GPUs, and gives a row when it is a GPU's second line.
    fn read_gpu_line(&mut self, line: Line) -> Result<Option<Row>, Problem> {
        let Some(table) = &mut self.table else {
            return Ok(None);
        };
        let Some([left, ..]) = cells(&line.text) else {
            return Ok(None);
        };
        if left.split_whitespace().next().is_some_and(|word| word.parse::<u32>().is_ok()) {
            if let Some(alone) = table.first_line.replace(line) {
                self.omissions.cut_lines.add(alone.number, 1);
            }
            return Ok(None);
        }
        let Some(first_line) = table.first_line.take() else {
            return Ok(None);
        };
        let row = table.row(&self.columns, &first_line, &line)?;
        self.driver_errors.add(line.number, line.text.contains("ERR!").into());
        self.omissions.impossible_values.add(line.number, row.impossible_values);
        Ok(Some(row))
    }
}

impl Table {
    fn row(&self, columns: &Columns, first: &Line, second: &Line) -> Result<Row, Problem> {
        let [name, bus, ecc] = cells(&first.text).unwrap_or_default();
        // "N/A" would be split at its slash, and the "MB" of old drivers is a mebibyte.
        let readings = second.text.replace("N/A", "-").replace("MB", "MiB");
        let [state, memory, busy] = cells(&readings).unwrap_or_default();
        let (index, model) = name.split_once(' ').unwrap_or((name, ""));
        let model =
            model.rsplit_once(' ').filter(|(_, mode)| MODES.contains(mode)).map_or(model, |cut| cut.0);
        let temperature = state.split_whitespace().find(|word| word.ends_with('C')).unwrap_or_default();
        let [power, power_limit] = around_slash(state);
        let [used, total] = around_slash(memory);
        let cells = [
            self.date.as_deref().unwrap_or_default(),
            &self.driver,
            index,
            model.trim(),
            first_number(bus),
            first_number(ecc),
            first_number(temperature),
            power,
            power_limit,
            used,
            total,
            first_number(busy),
        ];
        let mut row = Row::parse(second.number, columns, &cells)?;
        row.timestamp.clone_from(&self.date);
        Ok(row)
    }
}

impl Reader for Tables {
    fn next_row(&mut self) -> Result<Option<Row>, Problem> {
        while let Some(line) = self.lines.next_line()? {
            let text = line.text.trim_start();
            if line.has_hole {
                // What follows may be the middle of a later table.
                self.omissions.holes.add(line.number, 1);
                self.table = None;
                self.next_date = None;
            }
            if self.table.is_some() && is_cut(text) {
                self.omissions.cut_lines.add(line.number, 1);
                self.table = None;
            }
            if let Some(date) = date_at_end(text) {
                self.next_date = Some(date);
            } else if is_title(text) {
                self.begin_table(&line);
            } else if text.starts_with("| MIG devices") {
                self.has_mig = true;
                self.end_table();
            } else if text.starts_with("| Processes") || text.starts_with("| Compute processes") {
                self.end_table();
            } else if let Some(row) = self.read_gpu_line(line)? {
                return Ok(Some(row));
            }
        }
        self.end_table();
        Ok(None)
    }

    fn notes(&self) -> Vec<String> {
        let mig =
            "a GPU in MIG mode is reported as a whole board, whose utilisation nvidia-smi does not give";
        let own = [
            self.has_mig.then(|| mig.to_owned()),
            self.driver_errors.note("readings in which nvidia-smi printed ERR! for a value"),
            self.undated.note("tables left out because they have no date"),
        ];
        own.into_iter().flatten().chain(self.omissions.notes()).collect()
    }
}

/// Whether a line of the table lacks its right edge. Other programs' lines may start with a
/// plus, as a shell's trace does, but not with a rule.
fn is_cut(line: &str) -> bool {
    (line.starts_with('|') || line.starts_with("+-")) && !line.ends_with(['|', '+'])
}

fn cells(line: &str) -> Option<[&str; 3]> {
    let inside = line.trim_start().strip_prefix('|')?.strip_suffix('|')?;
    Vec::from_iter(inside.split('|').map(str::trim)).try_into().ok()
}

/// The first word if it is a number. The driver has many words for "no value", and none starts so.
fn first_number(cell: &str) -> &str {
    let word = cell.split_whitespace().next();
    word.filter(|word| starts_with_digit(word)).unwrap_or_default()
}

/// The two numbers of "68W / 70W".
fn around_slash(cell: &str) -> [&str; 2] {
    let (before, after) = cell.split_once('/').unwrap_or_default();
    [first_number(before.split_whitespace().next_back().unwrap_or_default()), first_number(after)]
}

/// Finds "Jul 14 09:00:26 2026", as nvidia-smi prints it above its table, or the same with a zone
/// before the year, as `date` prints it. Whatever was printed just before may share the line.
fn date_at_end(line: &str) -> Option<String> {
    let mut words = line.split_whitespace().rev();
    let year = words.next().filter(|year| year.len() == 4 && year.parse::<u16>().is_ok())?;
    let time = words.by_ref().take(2).find(|word| word.contains(':'))?;
    let date = format!("{} {} {year} {time}", words.next()?, words.next()?);
    jiff::civil::DateTime::strptime("%d %b %Y %H:%M:%S", &date).is_ok().then_some(date)
}
