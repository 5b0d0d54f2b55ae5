//! GPUs behind a small synchronous interface, whoever made them.
//!
//! A vendor's folder implements [`Driver`] and [`Board`]. This file and the [`Monitor`] join the vendors.

mod amd;
mod joined;
mod limits;
mod lookup;
mod monitor;
pub mod nvidia;
mod reading;
pub mod remote;
mod session;
pub mod survey;

use std::sync::Arc;

use amd::AmdDriver;
use config::Config;
use joined::{Joined, Unusable};
pub use lookup::{LookupError, resolve};
use model::{GpuIdentity, Vendor, device_status};
pub use monitor::Monitor;
pub use reading::*;
use serde::{Deserialize, Serialize};
pub use session::{LONGEST_START, Session};

/// Opens all of this node's GPUs. It may block for good, so give a [`Session`] an [`opener`].
/// NVIDIA's boards come first, and keep their places even if their driver fails.
pub fn open(config: &Config) -> Result<Arc<dyn Driver>, GpuError> {
    let sys_root = &config.host.sys_root;
    let nvml = nvidia::NvmlDriver::open(&config.gpu.nvml_library, config.gpu.gpm);
    let nvidia_boards = || nvml.as_ref().map_or_else(|_| nvidia::count_on_bus(sys_root), Driver::board_count);
    let Some(amd) = AmdDriver::open(sys_root, nvidia_boards) else {
        return Ok(Arc::new(nvml?));
    };
    let nvidia: Arc<dyn Driver> = match nvml {
        Ok(nvml) => Arc::new(nvml),
        Err(error) => Arc::new(Unusable { count: amd.first_index(), error }),
    };
    Ok(Arc::new(Joined(vec![nvidia, Arc::new(amd)])))
}

/// Returns a closure that calls [`open`].
pub fn opener(config: &Config) -> Opener {
    let config = config.clone();
    Arc::new(move || open(&config))
}

/// Finds the devices that a program with this process's environment would use. Where only one
/// vendor's variables are set, that vendor is meant.
pub fn visible(boards: &Boards) -> Visible {
    let (nvidia, amd) = by_vendor(boards);
    let has_nvidia = nvidia.iter().any(|board| *board != Err(GpuError::Forbidden));
    let mut views = Vec::from_iter((has_nvidia || amd.is_empty()).then(|| nvidia::visible(nvidia)));
    views.extend((!amd.is_empty()).then(|| amd::visible(amd, has_nvidia)));
    let setting = views.iter().filter_map(|view| view.setting.clone()).reduce(|a, b| format!("{a} with {b}"));
    views.retain(|view| view.setting.is_some() == setting.is_some());
    Visible { gpus: views.into_iter().flat_map(|view| view.gpus).collect(), setting }
}

type Boards = [Result<Inventory, GpuError>];

/// Splits the boards into NVIDIA's and AMD's. An AMD board always gives its inventory to a process
/// that may use it, so the first one that does marks the border.
fn by_vendor(boards: &Boards) -> (&Boards, &Boards) {
    let is_amd =
        |board: &Result<Inventory, _>| board.as_ref().is_ok_and(|own| own.board.vendor == Vendor::Amd);
    boards.split_at(boards.iter().position(is_amd).unwrap_or(boards.len()))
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
    /// The number of the KFD node of each of an AMD board's usable devices.
    #[serde(default)]
    pub kfd_nodes: Vec<u32>,
}

impl Inventory {
    /// The board, followed by its slices.
    pub fn devices(&self) -> impl Iterator<Item = &GpuIdentity> {
        std::iter::once(&self.board).chain(&self.slices)
    }

    /// Whether DCGM could add the profiling metrics that its own readings lack.
    pub fn needs_profiler(&self) -> bool {
        self.board.vendor == Vendor::Nvidia && !self.is_profiled
    }

    /// What a program can be given: the slices of a partitioned board, or else the board.
    pub fn usable_devices(&self) -> &[GpuIdentity] {
        if self.slices.is_empty() { std::slice::from_ref(&self.board) } else { &self.slices }
    }
}
