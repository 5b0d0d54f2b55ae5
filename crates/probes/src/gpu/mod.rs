//! GPUs behind a small synchronous interface, whoever made them.
//!
//! A vendor's folder implements [`Driver`] and [`Board`], and [`Monitor`] if it has sources beside
//! its driver. The functions of this file are the only ones that choose a vendor.

mod lookup;
pub mod nvidia;
mod reading;
pub mod remote;
mod session;
pub mod survey;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use config::GpuConfig;
pub use lookup::{LookupError, resolve};
use model::metrics::Values;
use model::{GpuIdentity, device_status};
pub use reading::*;
use serde::{Deserialize, Serialize};
pub use session::{LONGEST_START, Session};
use sys::log::Log;

/// Opens all of this node's GPUs. It may block for good, so give a [`Session`] an [`opener`].
pub fn open(config: &GpuConfig) -> Result<Arc<dyn Driver>, GpuError> {
    Ok(Arc::new(nvidia::NvmlDriver::open(&config.nvml_library, config.gpm)?))
}

/// Returns a closure that calls [`open`].
pub fn opener(config: &GpuConfig) -> Opener {
    let config = config.clone();
    Arc::new(move || open(&config))
}

/// Returns the sources of events and profiling metrics that go with [`open`]'s GPUs.
pub fn monitor(config: &GpuConfig, log: &Log) -> Box<dyn Monitor> {
    Box::new(nvidia::NvidiaMonitor::new(config, log))
}

/// Finds the devices that a program with this process's environment would use.
pub fn visible(boards: &[Result<Inventory, GpuError>]) -> Visible {
    nvidia::visible(boards)
}

pub struct Visible {
    pub gpus: Vec<GpuIdentity>,
    /// The variable that chose them, as `NAME=value`. Without one, all are visible.
    pub setting: Option<String>,
}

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

/// Opens a driver, which is closed when the last reference to it is dropped.
pub type Opener = Arc<dyn Fn() -> Result<Arc<dyn Driver>, GpuError> + Send + Sync>;

/// An open driver. Any call may block for good, so use it through a [`Session`].
pub trait Driver: Send + Sync {
    /// The number of boards, including those that cannot be opened.
    fn board_count(&self) -> u32;

    fn board(&self, index: u32) -> Result<Box<dyn Board + '_>, GpuError>;

    fn system(&self) -> device_status::System {
        device_status::System::default()
    }
}

/// A physical GPU. Any call may block for good.
pub trait Board: Send {
    /// Describes the board and its slices. It must not cache them, because slices come and go.
    fn inventory(&mut self) -> Result<Inventory, GpuError>;

    fn read(&mut self, depth: Depth) -> Reading;

    /// Saves for the next reading what the driver's buffers would drop before it.
    fn catch_up(&mut self) {}

    /// Reads the current value of everything that the board can tell.
    fn status(&mut self) -> device_status::BoardStatus {
        device_status::BoardStatus::default()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Inventory {
    pub board: GpuIdentity,
    pub slices: Vec<GpuIdentity>,
    /// Whether its readings include the profiling metrics.
    pub is_profiled: bool,
    /// Whether persistence mode is on. Without it, the driver is slow to start.
    pub is_persistent: Option<bool>,
}

impl Inventory {
    /// The board, followed by its slices.
    pub fn devices(&self) -> impl Iterator<Item = &GpuIdentity> {
        std::iter::once(&self.board).chain(&self.slices)
    }

    /// What a program can be given: the slices of a partitioned board, or else the board.
    pub fn usable_devices(&self) -> &[GpuIdentity] {
        if self.slices.is_empty() { std::slice::from_ref(&self.board) } else { &self.slices }
    }
}

/// A vendor's sources beside its driver. They keep working while the driver hangs or is released,
/// and no call blocks for longer than its timeout.
pub trait Monitor {
    /// Returns the new events of these GPUs' boards, each once, from the `readings` of this round
    /// and from any other source. A board whose events cannot be known has no entry.
    fn events(&mut self, gpus: &[&GpuIdentity], readings: &[BoardReading]) -> Vec<BoardEvents>;

    /// Stops listening, so that what happens before the next call of [`Self::events`] is left out.
    fn stop_events(&mut self);

    /// The name of the service behind [`Self::profile`], if one is configured.
    fn profiler(&self) -> Option<&'static str>;

    /// Profiles exactly these devices, and returns their means over the last `period` by UUID.
    /// It is for boards whose own readings lack the profiling metrics. With no devices, it stops.
    fn profile(
        &mut self,
        devices: Vec<GpuIdentity>,
        period: Duration,
        timeout: Duration,
    ) -> HashMap<String, Values>;
}
