//! NVIDIA's GPUs. NVML is the driver; DCGM and the XIDs in the kernel's log make up the monitor.

pub mod dcgm;
pub mod kernel_log;
mod nvml;
mod visible;
mod xids;

use std::collections::HashMap;
use std::time::Duration;

use config::GpuConfig;
use dcgm::{DcgmError, Profiler};
use model::GpuIdentity;
use model::metrics::Values;
pub(super) use nvml::NvmlDriver;
use sys::log::Log;
pub(super) use visible::visible;
pub(super) use xids::Xid;
use xids::XidWatch;

use super::{BoardEvents, BoardReading, Monitor};

pub(super) struct NvidiaMonitor {
    xids: XidWatch,
    /// `None` unless DCGM is configured.
    dcgm: Option<Profiler>,
    log: Log,
}

impl NvidiaMonitor {
    pub fn new(config: &GpuConfig, log: &Log) -> Self {
        Self {
            xids: XidWatch::new(config.kernel_log.clone()),
            dcgm: config
                .dcgm
                .then(|| Profiler::new(config.dcgm_library.clone(), config.dcgm_address.clone())),
            log: log.clone(),
        }
    }
}

impl Monitor for NvidiaMonitor {
    fn events(&mut self, gpus: &[&GpuIdentity], readings: &[BoardReading]) -> Vec<BoardEvents> {
        self.xids.read(gpus, readings)
    }

    fn stop_events(&mut self) {
        self.xids.close();
    }

    fn profiler(&self) -> Option<&'static str> {
        self.dcgm.as_ref().map(|_| "DCGM")
    }

    fn profile(
        &mut self,
        devices: Vec<GpuIdentity>,
        period: Duration,
        timeout: Duration,
    ) -> HashMap<String, Values> {
        let profile = self.dcgm.as_mut().map(|dcgm| dcgm.read(devices, period, timeout)).unwrap_or_default();
        for error in &profile.errors {
            self.log.outcome::<()>("DCGM", Err(error));
        }
        if profile.errors.is_empty() && !profile.by_uuid.is_empty() {
            self.log.outcome("DCGM", Ok::<(), DcgmError>(()));
        }
        profile.by_uuid
    }
}
