//! What the cells of one line say of one GPU.

use model::metrics::{self, Values};
use model::{RunGpu, Snapshot, Vendor};

use crate::columns::{Column, Columns};
use crate::numbers;
use crate::problem::Problem;

/// What came between a row and the one before it.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Follows {
    #[default]
    Row,
    Header,
    /// A hole, which has taken an unknown number of rows.
    Loss,
}

#[derive(Default)]
pub struct Row {
    pub line: u64,
    pub follows: Follows,
    pub timestamp: Option<String>,
    /// Where the log has a column for it.
    pub date: Option<String>,
    /// What the timestamp means, once the log's clock has read it.
    pub unix_ms: i64,
    /// Tells this row's GPU from the others.
    pub key: Option<String>,
    pub gpu_count: Option<u32>,
    pub gpu: RunGpu,
    pub values: Values,
    /// How many were left out.
    pub impossible_values: u64,
}

impl Row {
    pub fn parse(line: u64, columns: &Columns, cells: &[&str]) -> Result<Self, Problem> {
        let mut row = Self { line, ..Self::default() };
        let (mut spare, mut free_bytes) = (Values::default(), None);
        let identity = &mut row.gpu.identity;
        for ((name, column), cell) in columns.iter().zip(cells) {
            if *column == Column::Timestamp {
                row.timestamp = Some((*cell).to_owned());
            }
            if numbers::is_missing(cell) {
                continue;
            }
            let complain =
                |problem: &str| Problem::at(line, format!("the value {cell:?} of {name} {problem}"));
            let mut stored = 0;
            if let Some(scale) = column.scale() {
                let number = numbers::parse(cell, scale).map_err(|problem| complain(&problem.to_string()))?;
                if !(0.0..=scale.limit).contains(&number) {
                    row.impossible_values += 1;
                    continue;
                }
                stored = (number * scale.factor).round() as i64;
            }
            let text = || Some((*cell).to_owned());
            match *column {
                Column::Date => row.date = text(),
                Column::Index => identity.index = stored.try_into().ok(),
                Column::AmdIndex => (identity.vendor, identity.index) = (Vendor::Amd, stored.try_into().ok()),
                Column::Uuid => identity.uuid = text(),
                Column::BusId => identity.pci_address = text(),
                Column::Serial => identity.serial = text(),
                Column::Model => identity.model = text(),
                Column::Vbios => identity.vbios = text(),
                Column::Driver => identity.driver_version = text(),
                Column::GpuCount => row.gpu_count = stored.try_into().ok(),
                Column::MemoryTotal => identity.memory_total_bytes = Some(stored as u64),
                Column::MemoryFree => free_bytes = Some(stored),
                Column::MaxClock => {
                    identity.max_sm_clock_hertz = Some(metrics::SM_CLOCK.unit.to_base(stored as f64))
                }
                Column::PowerLimit => {
                    let power_limit_watts = Some(metrics::POWER.unit.to_base(stored as f64));
                    row.gpu.start_snapshot = Some(Snapshot { power_limit_watts, ..Snapshot::default() });
                }
                Column::Metric(metric, _) => row.values.set(metric, stored),
                Column::Spare(metric, _) => spare.set(metric, spare.get(metric).unwrap_or(stored)),
                Column::ReasonMask => {
                    let mask = i64::from_str_radix(cell.trim_start_matches("0x"), 16);
                    row.values.set(
                        metrics::CLOCK_REASONS,
                        mask.map_err(|_| complain("is not a hexadecimal mask"))?,
                    );
                }
                Column::Reason(bit) => {
                    let is_active =
                        ["not active", "active"].iter().position(|word| cell.eq_ignore_ascii_case(word));
                    let is_active = is_active.ok_or_else(|| complain("is neither Active nor Not Active"))?;
                    spare.add(
                        metrics::CLOCK_REASONS,
                        (is_active as i64) << bit | 1 << (bit + metrics::KNOWN_REASONS_SHIFT),
                    );
                }
                Column::Timestamp | Column::Ignored => {}
            }
        }
        spare.extend(row.values.iter());
        row.values = spare;
        if identity.vendor == Vendor::Amd && free_bytes.is_none() {
            crate::amd_smi::mend_memory(&mut identity.memory_total_bytes, &mut row.values);
        }
        if let (None, Some(free), Some(used)) =
            (identity.memory_total_bytes, free_bytes, row.values.get(metrics::GPU_MEMORY))
        {
            identity.memory_total_bytes = Some((free + used) as u64);
        }
        if let (Some(date), Some(time)) = (&row.date, &mut row.timestamp) {
            *time = format!("{date} {time}");
        }
        let index = identity.index.map(|index| index.to_string());
        row.key = index.or(identity.uuid.clone()).or(identity.pci_address.clone());
        Ok(row)
    }
}
