//! GPUs behind a small synchronous interface: the driver's, or a replayed log's.

mod lookup;
pub mod nvidia;
mod readers;
pub mod remote;
mod session;
pub mod survey;

use std::sync::Arc;

pub use lookup::resolve;
use model::metrics::Values;
use model::{GpuIdentity, Snapshot, Xid, device_status};
use serde::{Deserialize, Serialize};
pub use session::{LONGEST_START, Session};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum GpuError {
    #[error("no NVIDIA driver: {0}")]
    NoDriver(String),
    #[error("the GPU is lost: it has fallen off the bus or needs a reset")]
    Lost,
    #[error("no permission to use this GPU")]
    Forbidden,
    #[error("the driver does not answer")]
    Unresponsive,
    #[error("the driver failed: {0}")]
    Failed(String),
}

/// Opens a driver. It is closed when the last reference is dropped.
pub type Opener = Arc<dyn Fn() -> Result<Arc<dyn Driver>, GpuError> + Send + Sync>;

pub trait Driver: Send + Sync {
    /// Inaccessible boards count too.
    fn board_count(&self) -> u32;

    fn board(&self, index: u32) -> Result<Box<dyn Board + '_>, GpuError>;

    fn system(&self) -> device_status::System {
        device_status::System::default()
    }
}

/// A physical GPU. Any call may block for good.
pub trait Board: Send {
    /// Looks afresh, because MIG slices come and go.
    fn inventory(&mut self) -> Result<Inventory, GpuError>;

    fn read(&mut self, depth: Depth) -> Reading;

    /// Saves for the next reading what the driver's buffers would drop before it.
    fn catch_up(&mut self) {}

    /// The current value of everything that the board can tell.
    fn status(&mut self) -> device_status::BoardStatus {
        device_status::BoardStatus::default()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Inventory {
    pub board: GpuIdentity,
    pub slices: Vec<GpuIdentity>,
    /// Whether its readings bring the profiling metrics with them.
    pub is_profiled: bool,
    /// Whether persistence mode is on. Without it, the driver is slow to start.
    pub is_persistent: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Depth {
    /// Only who is using the board, for one that no job holds.
    Processes,
    /// What is lost if it is not read now. Counters keep until a deeper reading.
    Gauges,
    Metrics,
    /// Metrics and settings, without the calls that block, since a hook is waiting.
    Snapshot,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Reading {
    pub values: Values,
    /// Mean and peak of utilisation since the previous reading, from the driver's buffer.
    pub buffered_utilization: Option<(i64, i64)>,
    /// What each MIG slice has of its own, by UUID.
    pub slices: Vec<(String, Values)>,
    /// `None` when the driver would not say.
    pub processes: Option<Vec<GpuProcess>>,
    /// NVML's events since the previous reading. `None` when nothing listens.
    pub xids: Option<Vec<Xid>>,
    pub snapshot: Option<Snapshot>,
    pub lost: bool,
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

impl GpuProcess {
    /// The memory and utilisation of several processes on one GPU. A sum that lacks a term
    /// is unknown; that of no process is zero.
    pub fn total<'a>(processes: impl Iterator<Item = &'a Self> + Clone) -> (Option<i64>, Option<i64>) {
        let memory = processes.clone().map(|process| process.memory_bytes).sum();
        let utilization: Option<i64> = processes.map(|process| process.utilization).sum();
        (memory, utilization.map(|permille| permille.min(1000)))
    }
}
