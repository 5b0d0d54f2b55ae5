//! The sources of events and profiling metrics. They keep working while the driver hangs or is
//! released, and no call blocks for longer than its timeout.

use std::collections::HashMap;
use std::time::Duration;

use config::GpuConfig;
use model::metrics::Values;
use model::{GpuIdentity, Vendor};
use sys::log::Log;

use super::nvidia::XidWatch;
use super::nvidia::dcgm::Profiler;
use super::{BoardEvents, BoardReading, amd};

pub struct Monitor {
    xids: XidWatch,
    /// `None` unless DCGM is configured.
    dcgm: Option<Profiler>,
    log: Log,
}

impl Monitor {
    pub fn new(config: &GpuConfig, log: &Log) -> Self {
        Self {
            xids: XidWatch::new(config.kernel_log.clone()),
            dcgm: config.dcgm.then(|| Profiler::new(config)),
            log: log.clone(),
        }
    }

    /// Returns the new events of these GPUs' boards, each once, from the `readings` of this round
    /// and from any other source. A board whose events cannot be known has no entry.
    pub fn events(&mut self, gpus: &[&GpuIdentity], readings: &[BoardReading]) -> Vec<BoardEvents> {
        let (amd, others): (Vec<_>, Vec<_>) = gpus.iter().partition(|gpu| gpu.vendor == Vendor::Amd);
        self.xids.read(&others, readings).into_iter().chain(amd::announced(&amd, readings)).collect()
    }

    /// Stops listening, so that what happens before the next call of [`Self::events`] is left out.
    pub fn stop_events(&mut self) {
        self.xids.close();
    }

    /// The name of the service behind [`Self::profile`], if one is configured.
    pub fn profiler(&self) -> Option<&'static str> {
        self.dcgm.as_ref().map(|_| "DCGM")
    }

    /// Profiles exactly these devices, and returns their means over the last `period` by UUID.
    /// It is for boards whose own readings lack the profiling metrics. With no devices, it stops.
    pub fn profile(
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
