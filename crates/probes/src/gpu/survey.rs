//! All of a node's devices at once, whoever holds them: for `devices` and `watch`.

use std::time::Duration;

use config::GpuConfig;
use model::GpuIdentity;
use model::device_status::{DeviceStatus, NodeStatus, System};
use model::metrics::{self, Values};
use sys::log::Log;

use super::nvidia::dcgm::Profiler;
use super::nvidia::nvml;
use super::{Depth, GpuError, LONGEST_START, Session};

/// A driver may also leave the start of each GPU to the first call about it.
const INVENTORY_TAKES_LONGER: u32 = 4;

pub struct Survey {
    session: Session,
    system: System,
    profiler: Option<Profiler>,
    timeout: Duration,
}

impl Survey {
    pub fn open(config: &GpuConfig, timeout: Duration) -> Result<Self, GpuError> {
        let mut session = Session::new(nvml::opener(config.nvml_library.clone(), config.gpm));
        let system = session.open_within(LONGEST_START, INVENTORY_TAKES_LONGER * timeout, true)?.clone();
        let profiler =
            config.dcgm.then(|| Profiler::new(config.dcgm_library.clone(), config.dcgm_address.clone()));
        Ok(Self { session, system, profiler, timeout })
    }

    pub fn status(mut self, node: String) -> NodeStatus {
        let statuses = self.session.status(self.timeout);
        let mut gpus = Vec::new();
        for ((index, inventory), status) in (0..).zip(self.session.boards()).zip(statuses) {
            let failed = |identity, error: &GpuError| DeviceStatus {
                identity,
                error: Some(error.to_string()),
                ..DeviceStatus::default()
            };
            match (inventory, status) {
                (Err(error), _) => gpus.push(failed(unknown(index), error)),
                (Ok(inventory), None) => gpus.push(failed(inventory.board.clone(), &GpuError::Unresponsive)),
                (Ok(inventory), Some(status)) => {
                    let identities = std::iter::once(&inventory.board).chain(&inventory.slices).cloned();
                    let values = std::iter::once(status.board).chain(status.slices);
                    gpus.extend(identities.zip(values).map(|(identity, values)| DeviceStatus {
                        identity,
                        error: None,
                        values,
                    }));
                }
            }
        }
        self.session.close(self.timeout);
        NodeStatus { node, system: self.system, gpus }
    }

    /// Each board, followed by its slices. Profiling metrics are means since the last call.
    pub fn read(
        &mut self,
        period: Duration,
        may_use_dcgm: bool,
        log: &Log,
    ) -> Vec<(GpuIdentity, Result<Values, GpuError>)> {
        let _ = self.session.open(self.timeout, true);
        let readings = self.session.read(self.timeout, |_| Depth::Metrics);
        let (mut devices, mut unprofiled) = (Vec::new(), Vec::new());
        for ((index, inventory), reading) in (0..).zip(self.session.boards()).zip(readings) {
            match (inventory, reading) {
                (Err(error), _) => devices.push((unknown(index), Err(error.clone()))),
                (Ok(inventory), None) => devices.push((inventory.board.clone(), Err(GpuError::Unresponsive))),
                (Ok(inventory), Some((reading, _))) if reading.lost => {
                    devices.push((inventory.board.clone(), Err(GpuError::Lost)))
                }
                (Ok(inventory), Some((mut reading, _))) => {
                    reading
                        .buffered_utilization
                        .inspect(|(mean, _)| reading.values.set(metrics::UTILIZATION, *mean));
                    devices.push((inventory.board.clone(), Ok(reading.values)));
                    devices.extend(
                        inventory
                            .slices
                            .iter()
                            .cloned()
                            .zip(reading.slices.into_iter().map(|(_, values)| Ok(values))),
                    );
                    let smallest = if inventory.slices.is_empty() {
                        std::slice::from_ref(&inventory.board)
                    } else {
                        &inventory.slices
                    };
                    unprofiled
                        .extend(smallest.iter().filter(|_| may_use_dcgm && !inventory.is_profiled).cloned());
                }
            }
        }
        if let Some(profiler) = &mut self.profiler {
            let profile = profiler.read(unprofiled, period, self.timeout);
            profile.errors.iter().for_each(|error| log.warn(error));
            for (identity, values) in &mut devices {
                if let (Ok(values), Some(more)) =
                    (values, identity.uuid.as_ref().and_then(|uuid| profile.by_uuid.get(uuid)))
                {
                    values.extend(more.iter());
                }
            }
        }
        devices
    }
}

fn unknown(index: u32) -> GpuIdentity {
    GpuIdentity { index: Some(index), ..GpuIdentity::default() }
}
