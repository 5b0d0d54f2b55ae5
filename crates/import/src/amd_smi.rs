//! What the field names of `amd-smi metric --csv` and `amd-smi monitor --csv` mean.

use model::metrics;

use crate::columns::{CELSIUS, COUNT, Column, MEGAHERTZ, MIB, PERCENT, Scale, WATTS};

const JOULES: Scale = Scale { unit: "J", factor: 1000.0, limit: 1e15, whole: false };
/// Names that nobody would give a column of their own.
const OWN_NAMES: [&str; 9] = [
    "gfx",
    "gfx_activity",
    "gfx_clk",
    "gfx_0_clk",
    "socket_power",
    "max_power",
    "hotspot",
    "hotspot_temperature",
    "used_vram",
];
/// No card has less memory than this.
const LEAST_MEMORY_BYTES: u64 = 1 << 30;

/// The columns, if these are amd-smi's headings.
pub fn columns(headings: &[&str]) -> Option<Vec<Column>> {
    let names = Vec::from_iter(headings.iter().map(|heading| heading.to_lowercase().replace(' ', "_")));
    let has = |wanted: &str| names.iter().any(|name| name == wanted);
    let column = |name: &String| match name.as_str() {
        "timestamp" => Column::Timestamp,
        "gpu" => Column::AmdIndex,
        "gfx_activity" | "gfx" => Column::Metric(metrics::UTILIZATION, PERCENT),
        // `metric` lists it among the temperatures, and `monitor` among the activities.
        "mem" if has("hotspot") => Column::Metric(metrics::MEMORY_TEMPERATURE, CELSIUS),
        "umc_activity" | "mem" => Column::Metric(metrics::MEMORY_BUSY, PERCENT),
        "socket_power" | "power_usage" => Column::Metric(metrics::POWER, WATTS),
        "max_power" => Column::PowerLimit,
        // On some cards and releases this counter stays at 0, freezes or runs backwards.
        "total_energy_consumption" if !has("socket_power") => Column::Metric(metrics::ENERGY, JOULES),
        "hotspot" | "hotspot_temperature" => Column::Metric(metrics::TEMPERATURE, CELSIUS),
        "edge" => Column::Spare(metrics::TEMPERATURE, CELSIUS),
        "memory_temperature" => Column::Metric(metrics::MEMORY_TEMPERATURE, CELSIUS),
        "gfx_0_clk" | "gfx_clk" | "gfx_clock" => Column::Metric(metrics::SM_CLOCK, MEGAHERTZ),
        "gfx_0_max_clk" => Column::MaxClock,
        "mem_0_clk" | "mem_clock" => Column::Metric(metrics::MEMORY_CLOCK, MEGAHERTZ),
        "used_vram" | "vram_used" => Column::Metric(metrics::GPU_MEMORY, MIB),
        "total_vram" | "vram_total" => Column::MemoryTotal,
        "free_vram" | "vram_free" => Column::MemoryFree,
        "total_correctable_count" | "single_bit_ecc" => Column::Metric(metrics::ECC_CORRECTED, COUNT),
        "total_uncorrectable_count" | "double_bit_ecc" => Column::Metric(metrics::ECC_UNCORRECTED, COUNT),
        "replay_count" | "pcie_replay" => Column::Metric(metrics::PCIE_REPLAYS, COUNT),
        _ => Column::Ignored,
    };
    (has("gpu") && OWN_NAMES.iter().any(|name| has(name))).then(|| names.iter().map(column).collect())
}

/// Corrects memory that was read as MiB but is in GiB. `monitor` writes it so when it is given no
/// options, and then leaves out the free memory.
pub fn mend_memory(total_bytes: &mut Option<u64>, values: &mut metrics::Values) {
    if let Some(total) = total_bytes.as_mut().filter(|total| **total < LEAST_MEMORY_BYTES) {
        *total *= 1024;
        values.put(metrics::GPU_MEMORY, values.get(metrics::GPU_MEMORY).map(|used| used * 1024));
    }
}
