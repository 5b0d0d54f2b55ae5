//! What reading a board gives.

use jiff::Timestamp;
use model::metrics::{Metric, Values};
use model::{Cause, Event, EventKind, GpuIdentity, Snapshot};
use serde::{Deserialize, Serialize};

/// How much to read. Each level includes the one before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Depth {
    /// Only the processes, for a board that no job holds.
    Processes,
    /// The gauges, which are lost if they are not read now. Counters can wait.
    Gauges,
    /// Gauges and counters.
    Metrics,
    /// Metrics and settings. The slowest calls are left out, because a hook is waiting.
    Snapshot,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Reading {
    pub values: Values,
    pub buffered_utilization: Option<BufferedUtilization>,
    pub slices: Vec<SliceReading>,
    /// `None` if the driver would not list them.
    pub processes: Option<Vec<GpuProcess>>,
    /// What the driver has announced since the previous reading. `None` if it announces nothing.
    pub events: Option<Vec<DeviceEvent>>,
    pub snapshot: Option<Snapshot>,
    /// Whether the board has fallen off the bus or needs a reset.
    pub lost: bool,
    /// For how many milliseconds the board has refused every reading, as it does during a reset.
    pub silent_ms: Option<i64>,
    /// Why the board gives less than its like, for the reader of a report.
    pub remark: Option<String>,
}

/// A reading, with the board that gave it and when.
pub struct BoardReading {
    pub uuid: String,
    /// For a slow board, this may be a round ago.
    pub boot_ms: i64,
    pub reading: Reading,
}

/// Utilisation since the previous reading, in permille, from the driver's own samples or sums.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct BufferedUtilization {
    pub mean: i64,
    pub peak: i64,
}

/// The values that a slice does not share with its board.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SliceReading {
    pub uuid: String,
    pub values: Values,
    pub buffered_utilization: Option<BufferedUtilization>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuProcess {
    pub pid: u32,
    /// Of the board, or of the slice that it runs on.
    pub gpu_uuid: String,
    pub memory_bytes: Option<i64>,
    /// In permille, since the previous reading.
    pub utilization: Option<i64>,
}

/// What some processes use of one GPU.
#[derive(Clone, Copy, Debug, Default)]
pub struct ProcessUse {
    pub memory_bytes: Option<i64>,
    /// In permille.
    pub utilization: Option<i64>,
}

impl GpuProcess {
    /// Adds up the use of several processes on one GPU. A sum that lacks a term is unknown, and
    /// the sum of no processes is zero.
    pub fn total<'a>(processes: impl Iterator<Item = &'a Self> + Clone) -> ProcessUse {
        let memory_bytes = processes.clone().map(|process| process.memory_bytes).sum();
        let utilization: Option<i64> = processes.map(|process| process.utilization).sum();
        ProcessUse { memory_bytes, utilization: utilization.map(|permille| permille.min(1000)) }
    }
}

/// An error that a driver has announced, classified by its vendor's code.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeviceEvent {
    pub kind: EventKind,
    /// An XID's.
    pub code: Option<u64>,
    pub meaning: String,
    /// `None` if it needs no action.
    pub cause: Option<Cause>,
    /// The instances of the slice that it struck, where the driver names them.
    pub gpu_instance: Option<u32>,
    pub compute_instance: Option<u32>,
    /// When it was read.
    pub boot_ms: i64,
}

impl DeviceEvent {
    /// Whether it concerns this device of its board. One that names no instance concerns all.
    pub fn concerns(&self, device: &GpuIdentity) -> bool {
        let agree =
            |named: Option<u32>, own: Option<u32>| named.zip(own).is_none_or(|(named, own)| named == own);
        device.mig.as_ref().is_none_or(|slice| {
            agree(self.gpu_instance, slice.gpu_instance)
                && agree(self.compute_instance, slice.compute_instance)
        })
    }

    /// The event as a record keeps it.
    pub fn recorded_at(&self, time: Timestamp) -> Event {
        Event {
            code: self.code,
            cause: self.cause,
            gpu_instance: self.gpu_instance,
            ..Event::new(self.kind, time, &self.meaning)
        }
    }
}

/// One board's new events.
pub struct BoardEvents {
    pub uuid: String,
    /// The metric that counts them. `None` if the source leaves some out.
    pub counter: Option<&'static Metric>,
    pub events: Vec<DeviceEvent>,
}
