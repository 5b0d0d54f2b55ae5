//! NVIDIA's management library, opened at run time. Any symbol may be missing.

mod board;
mod buffer;
mod counters;
mod gpm;
mod inventory;
mod processes;
#[allow(unsafe_code)]
mod raw;
mod recipes;
mod status;
mod units;

use std::path::Path;

use model::device_status::System;
use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

use crate::gpu::limits::*;
use crate::gpu::{Board, Driver, GpuError};

pub struct NvmlDriver {
    nvml: Nvml,
    board_count: u32,
    version: Option<String>,
    use_gpm: bool,
}

impl NvmlDriver {
    pub fn open(library: &Path, use_gpm: bool) -> Result<Self, GpuError> {
        let nvml = Nvml::builder().lib_path(library.as_os_str()).init()?;
        // The wrapper's destructor would call the missing symbol.
        if nvml.lib().nvmlShutdown.is_err() {
            std::mem::forget(nvml);
            return Err(GpuError::Failed(format!("{} has no nvmlShutdown", library.display())));
        }
        Ok(Self { board_count: nvml.device_count()?, version: nvml.sys_driver_version().ok(), nvml, use_gpm })
    }
}

impl Driver for NvmlDriver {
    fn board_count(&self) -> u32 {
        self.board_count
    }

    fn board(&self, index: u32) -> Result<Box<dyn Board + '_>, GpuError> {
        match board::NvmlBoard::new(self, index) {
            Ok(board) => Ok(Box::new(board)),
            // This is what a GPU answers that was off the bus before the driver was opened.
            Err(NvmlError::Unknown) => Err(GpuError::Lost),
            // A device cgroup blocks it.
            Err(NvmlError::OperatingSystem) => Err(GpuError::Forbidden),
            Err(error) => Err(error.into()),
        }
    }

    fn system(&self) -> System {
        let cuda = self.nvml.sys_cuda_driver_version().ok();
        System {
            driver_version: self.version.clone(),
            nvml_version: self.nvml.sys_nvml_version().ok(),
            cuda_version: cuda.map(|version| format!("{}.{}", version / 1000, version % 1000 / 10)),
            units: units::describe(&self.nvml),
        }
    }
}

impl From<NvmlError> for GpuError {
    fn from(error: NvmlError) -> Self {
        match error {
            NvmlError::LibloadingError(cause) => {
                let detail = std::error::Error::source(&cause).map(ToString::to_string);
                Self::NoDriver(detail.unwrap_or(cause.to_string()))
            }
            NvmlError::DriverNotLoaded | NvmlError::LibraryNotFound => {
                Self::NoDriver("the kernel module is not loaded".to_owned())
            }
            NvmlError::GpuLost | NvmlError::ResetRequired => Self::Lost,
            NvmlError::NoPermission => Self::Forbidden,
            other => Self::Failed(other.to_string()),
        }
    }
}
