//! What the cells of one line say of one GPU.

use super::columns::{Column, Columns};
use super::numbers;
use crate::metrics::{self, Values};
use crate::summary::{RunGpu, Snapshot};

#[derive(Default)]
pub struct Row {
    pub line: u64,
    pub timestamp: Option<String>,
    /// Tells this row's GPU from the others.
    pub key: Option<String>,
    pub gpu_count: Option<u32>,
    pub gpu: RunGpu,
    pub values: Values,
    /// How many were left out.
    pub impossible_values: u64,
}

impl Row {
    pub fn parse(line: u64, columns: &Columns, cells: &[&str]) -> Result<Self, String> {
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
            let complain = |problem: &str| format!("line {line}: the value {cell:?} of {name} {problem}");
            let mut stored = 0;
            if let Some(scale) = column.scale() {
                let number = numbers::parse(cell, scale).map_err(|problem| complain(&problem))?;
                if !(0.0..=scale.limit).contains(&number) {
                    row.impossible_values += 1;
                    continue;
                }
                stored = (number * scale.factor).round() as i64;
            }
            let text = || Some((*cell).to_owned());
            match *column {
                Column::Index => identity.index = stored.try_into().ok(),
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
        if let (None, Some(free), Some(used)) =
            (identity.memory_total_bytes, free_bytes, row.values.get(metrics::GPU_MEMORY))
        {
            identity.memory_total_bytes = Some((free + used) as u64);
        }
        let index = identity.index.map(|index| index.to_string());
        row.key = index.or(identity.uuid.clone()).or(identity.pci_address.clone());
        Ok(row)
    }
}
