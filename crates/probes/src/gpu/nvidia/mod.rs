//! NVIDIA's GPUs. NVML is the driver; DCGM and the XIDs in the kernel's log make up the monitor.

pub mod dcgm;
pub mod kernel_log;
mod nvml;
mod visible;
mod xids;

use std::collections::HashMap;
use std::time::Duration;

use config::GpuConfig;
use dcgm::Profiler;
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
            dcgm: config.dcgm.then(|| Profiler::new(config)),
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
        let outcomes = self.dcgm.as_mut().map(|dcgm| dcgm.read(devices, period, timeout)).unwrap_or_default();
        // DCGM counts as working again only once no device fails.
        let is_sound = outcomes.iter().all(Result::is_ok);
        for outcome in outcomes.iter().filter(|outcome| is_sound || outcome.is_err()) {
            self.log.outcome("DCGM", outcome.as_ref());
        }
        outcomes.into_iter().flatten().collect()
    }
}
