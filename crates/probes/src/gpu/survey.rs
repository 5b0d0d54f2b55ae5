//! Reads all of a node's devices, whoever holds them, for `devices` and `watch`.

use std::time::Duration;

use config::Config;
use model::GpuIdentity;
use model::device_status::{DeviceStatus, NodeStatus, System};
use model::metrics::{self, Values};
use sys::log::Log;

use super::{BufferedUtilization, Depth, GpuError, LONGEST_START, Monitor, Session};

/// The first inventory gets this many timeouts, because a driver may leave the start of each GPU
/// to the first call about it.
const FIRST_INVENTORY_TIMEOUTS: u32 = 4;

pub struct Survey {
    session: Session,
    system: System,
    monitor: Monitor,
    timeout: Duration,
}

/// The values of a board or a slice, or why it has none.
pub struct DeviceReading {
    pub identity: GpuIdentity,
    pub values: Result<Values, GpuError>,
}

impl Survey {
    pub fn open(config: &Config) -> Result<Self, GpuError> {
        let timeout = config.hook_deadline;
        let mut session = Session::new(super::opener(config));
        let system = session.open_within(LONGEST_START, FIRST_INVENTORY_TIMEOUTS * timeout, true)?.clone();
        Ok(Self { session, system, monitor: Monitor::new(&config.gpu, &Log::default()), timeout })
    }

    /// Reads everything that the devices can tell, and closes the driver.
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
                    let values = std::iter::once(status.board).chain(status.slices);
                    for (identity, values) in inventory.devices().cloned().zip(values) {
                        gpus.push(DeviceStatus { identity, error: None, values });
                    }
                }
            }
        }
        self.session.close(self.timeout);
        NodeStatus { node, system: self.system, gpus }
    }

    /// Reads each board, followed by its slices. Profiling metrics are means since the last call,
    /// which was `period` ago. Without `may_use_profiler`, only the driver's own are read.
    pub fn read(&mut self, period: Duration, may_use_profiler: bool) -> Vec<DeviceReading> {
        let _ = self.session.open(self.timeout, true);
        let readings = self.session.read(self.timeout, |_| Depth::Metrics);
        let mut devices = Vec::new();
        let mut unprofiled = Vec::new();
        for ((index, inventory), reading) in (0..).zip(self.session.boards()).zip(readings) {
            let mut add = |identity, values| devices.push(DeviceReading { identity, values });
            match (inventory, reading.map(|board| board.reading)) {
                (Err(error), _) => add(unknown(index), Err(error.clone())),
                (Ok(inventory), None) => add(inventory.board.clone(), Err(GpuError::Unresponsive)),
                (Ok(inventory), Some(reading)) if reading.lost => {
                    add(inventory.board.clone(), Err(GpuError::Lost))
                }
                (Ok(inventory), Some(reading)) if reading.silent_ms.is_some() => {
                    add(inventory.board.clone(), Err(GpuError::Unresponsive))
                }
                (Ok(inventory), Some(reading)) => {
                    add(inventory.board.clone(), Ok(shown(reading.values, reading.buffered_utilization)));
                    for (identity, slice) in inventory.slices.iter().zip(reading.slices) {
                        add(identity.clone(), Ok(shown(slice.values, slice.buffered_utilization)));
                    }
                    if may_use_profiler && inventory.needs_profiler() {
                        unprofiled.extend_from_slice(inventory.usable_devices());
                    }
                }
            }
        }
        let profiles = self.monitor.profile(unprofiled, period, self.timeout);
        for device in &mut devices {
            let profile = device.identity.uuid.as_ref().and_then(|uuid| profiles.get(uuid));
            if let (Ok(values), Some(profile)) = (&mut device.values, profile) {
                values.extend(profile.iter());
            }
        }
        devices
    }

    /// Waits for the next reading, without losing what the driver buffers meanwhile.
    pub fn sleep(&mut self, pause: Duration) {
        self.session.sleep(pause, self.timeout);
    }
}

/// A device's own values since the last reading.
fn shown(mut values: Values, buffered: Option<BufferedUtilization>) -> Values {
    values.extend(buffered.map(|buffered| (metrics::UTILIZATION.id, buffered.mean)));
    values.apportion_power();
    values
}

/// The identity of a board that has never answered.
fn unknown(index: u32) -> GpuIdentity {
    GpuIdentity { index: Some(index), ..GpuIdentity::default() }
}
