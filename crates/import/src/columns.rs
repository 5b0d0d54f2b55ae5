//! What nvidia-smi's field names mean.

use model::metrics::{self, Metric};

/// How a number is written, and how it becomes a stored integer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scale {
    pub unit: &'static str,
    pub factor: f64,
    /// Anything higher is a driver's mark for "no value".
    pub limit: f64,
    pub whole: bool,
}

impl Scale {
    /// Whether a heading ends in a unit in which the numbers would be misread, as `memory.used [GiB]`
    /// and `mem_gb` do.
    pub fn is_other_unit(self, heading: &str) -> bool {
        let last_word = || heading.rsplit(|c: char| !c.is_ascii_alphanumeric()).next();
        let note = heading.split(['[', '(', ']', ')']).nth(1).or_else(last_word).unwrap_or_default();
        let note = note.trim().trim_start_matches('°');
        const UNITS: [&str; 13] =
            ["b", "bytes", "kb", "kib", "gb", "gib", "mw", "kw", "hz", "khz", "ghz", "f", "k"];
        !self.unit.is_empty() && UNITS.iter().any(|unit| note.eq_ignore_ascii_case(unit))
    }
}

pub const PERCENT: Scale = Scale { unit: "%", factor: 10.0, limit: 100.0, whole: true };
pub const MIB: Scale = Scale { unit: "MiB", factor: 1_048_576.0, limit: 6e7, whole: true };
pub const WATTS: Scale = Scale { unit: "W", factor: 1000.0, limit: 5000.0, whole: false };
pub const CELSIUS: Scale = Scale { unit: "C", factor: 1.0, limit: 200.0, whole: true };
pub const MEGAHERTZ: Scale = Scale { unit: "MHz", factor: 1.0, limit: 5e4, whole: true };
pub const MIB_PER_SECOND: Scale = Scale { unit: "MiB/s", factor: 1024.0, limit: 1e8, whole: true };
const MICROSECONDS: Scale = Scale { unit: "us", factor: 1e-3, limit: 1e16, whole: true };
pub const COUNT: Scale = Scale { unit: "", factor: 1.0, limit: 1e15, whole: true };

/// Each with its heading.
pub type Columns = Vec<(String, Column)>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Column {
    /// With the date, unless that has a column of its own.
    Timestamp,
    Date,
    Index,
    /// An index that also says that the GPU is AMD's.
    AmdIndex,
    Uuid,
    BusId,
    Serial,
    Model,
    Vbios,
    Driver,
    GpuCount,
    MemoryTotal,
    MemoryFree,
    PowerLimit,
    MaxClock,
    Metric(&'static Metric, Scale),
    /// Gives the metric only where no plain column does.
    Spare(&'static Metric, Scale),
    ReasonMask,
    /// One clock-event reason, by its bit.
    Reason(u32),
    Ignored,
}

/// The columns with these headings. They are amd-smi's only if none is a reading of nvidia-smi's.
pub fn named(headings: &[&str]) -> Columns {
    let nvidia = Vec::from_iter(headings.iter().map(|heading| Column::named(heading)));
    let amd = crate::amd_smi::columns(headings).filter(|_| !nvidia.iter().any(|column| column.is_reading()));
    headings.iter().map(|heading| (*heading).to_owned()).zip(amd.unwrap_or(nvidia)).collect()
}

impl Column {
    /// Takes a heading such as `power.draw [W]`.
    pub fn named(heading: &str) -> Self {
        // People retype headings with blanks or underscores, so all separators count as dots.
        let name = heading.split(['[', '(']).next().unwrap_or_default().trim_start_matches('#').trim();
        let name = name.to_lowercase().replace([' ', '_'], ".").replace("clocks.throttle", "clocks.event");
        let reason = |prefix| {
            let position =
                REASON_NAMES.iter().position(|reason| name.strip_prefix(prefix) == Some(reason))?;
            Some((position as u32, metrics::REASONS[position]))
        };
        if let Some((bit, _)) = reason("clocks.event.reasons.") {
            return Self::Reason(bit);
        }
        if let Some((_, metric)) = reason("clocks.event.reasons.counters.") {
            return Self::Metric(metric, MICROSECONDS);
        }
        match name.as_str() {
            "timestamp" => Self::Timestamp,
            "index" => Self::Index,
            "uuid" | "gpu.uuid" => Self::Uuid,
            "pci.bus.id" | "gpu.bus.id" => Self::BusId,
            "serial" | "gpu.serial" => Self::Serial,
            "name" | "gpu.name" => Self::Model,
            "vbios.version" => Self::Vbios,
            "driver.version" => Self::Driver,
            "count" => Self::GpuCount,
            "memory.total" => Self::MemoryTotal,
            "memory.free" => Self::MemoryFree,
            "power.limit" | "enforced.power.limit" => Self::PowerLimit,
            "clocks.max.sm" => Self::MaxClock,
            "clocks.event.reasons.active" => Self::ReasonMask,
            "utilization.gpu" => Self::Metric(metrics::UTILIZATION, PERCENT),
            "utilization.memory" => Self::Metric(metrics::MEMORY_BUSY, PERCENT),
            "memory.used" => Self::Metric(metrics::GPU_MEMORY, MIB),
            "power.draw" => Self::Metric(metrics::POWER, WATTS),
            "power.draw.average" | "power.draw.instant" => Self::Spare(metrics::POWER, WATTS),
            "temperature.gpu" => Self::Metric(metrics::TEMPERATURE, CELSIUS),
            "temperature.memory" => Self::Metric(metrics::MEMORY_TEMPERATURE, CELSIUS),
            "clocks.current.sm" | "clocks.sm" => Self::Metric(metrics::SM_CLOCK, MEGAHERTZ),
            "clocks.current.graphics" | "clocks.gr" => Self::Spare(metrics::SM_CLOCK, MEGAHERTZ),
            "clocks.current.memory" | "clocks.mem" => Self::Metric(metrics::MEMORY_CLOCK, MEGAHERTZ),
            "ecc.errors.corrected.volatile.total" => Self::Metric(metrics::ECC_CORRECTED, COUNT),
            "ecc.errors.uncorrected.volatile.total" => Self::Metric(metrics::ECC_UNCORRECTED, COUNT),
            _ => Self::Ignored,
        }
    }

    /// `None` for a column that holds no number.
    pub fn scale(self) -> Option<Scale> {
        match self {
            Self::Metric(_, scale) | Self::Spare(_, scale) => Some(scale),
            Self::MemoryTotal | Self::MemoryFree => Some(MIB),
            Self::PowerLimit => Some(WATTS),
            Self::MaxClock => Some(MEGAHERTZ),
            Self::Index | Self::AmdIndex | Self::GpuCount => Some(COUNT),
            _ => None,
        }
    }

    pub fn is_reading(self) -> bool {
        matches!(self, Self::Metric(..) | Self::Spare(..) | Self::ReasonMask | Self::Reason(_))
    }
}

/// In the order of [`metrics::REASONS`].
const REASON_NAMES: [&str; 8] = [
    "gpu.idle",
    "applications.clocks.setting",
    "sw.power.cap",
    "hw.slowdown",
    "sync.boost",
    "sw.thermal.slowdown",
    "hw.thermal.slowdown",
    "hw.power.brake.slowdown",
];

/// The field that an unknown name probably meant. Other unknown fields are passed over.
pub fn suspected_typo(name: &str) -> Option<&'static str> {
    const READ: [&str; 8] = [
        "timestamp",
        "index",
        "utilization.gpu",
        "utilization.memory",
        "memory.used",
        "memory.total",
        "power.draw",
        "temperature.gpu",
    ];
    let bare = name.split(['[', '(']).next().unwrap_or_default().trim();
    let is_near =
        |known: &&str| bare.len().abs_diff(known.len()) <= 2 && strsim::damerau_levenshtein(bare, known) <= 2;
    READ.into_iter().find(is_near)
}
