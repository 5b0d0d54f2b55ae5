//! One reading of one board.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use model::GpuIdentity;
use model::device_status::BoardStatus;
use model::metrics::{self, Values};
use nvml_wrapper::bitmasks::event::EventTypes;
use nvml_wrapper::enum_wrappers::device::{Clock, PcieUtilCounter, TemperatureSensor};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, EventSet};
use sys::clock;

use super::buffer::UtilizationBuffer;
use super::counters::Counters;
use super::processes::ProcessWatch;
use super::{
    MAX_CELSIUS, MAX_COUNT, MAX_MEGAHERTZ, MAX_MILLIWATTS, NvmlDriver, at_most, gpm, inventory, permille,
    raw, status,
};
use crate::gpu::{Board, Depth, DeviceEvent, GpuError, GpuProcess, Inventory, Reading, SliceReading};

/// Polling PCIe throughput blocks for 20 ms in each direction.
const PCIE_POLL_EVERY: Duration = Duration::from_millis(4500);
/// The rest of a storm of XIDs waits for the next reading.
const MAX_XIDS_PER_READING: usize = 256;

pub struct NvmlBoard<'nvml> {
    driver: &'nvml NvmlDriver,
    device: Device<'nvml>,
    index: u32,
    uuid: String,
    slices: Vec<(Device<'nvml>, GpuIdentity)>,
    counters: Counters,
    processes: ProcessWatch,
    /// By the UUID of the board or slice; `None` without GPM.
    chains: Option<BTreeMap<String, gpm::Chain<'nvml>>>,
    xid_listener: Option<EventSet<'nvml>>,
    buffer: UtilizationBuffer,
    /// When PCIe throughput was last polled, and what it was.
    pcie_rates: Option<(Instant, Values)>,
}

impl<'nvml> NvmlBoard<'nvml> {
    pub fn new(driver: &'nvml NvmlDriver, index: u32) -> Result<Self, NvmlError> {
        let device = driver.nvml.device_by_index(index)?;
        Ok(Self {
            driver,
            index,
            uuid: device.uuid()?,
            slices: Vec::new(),
            counters: Counters::default(),
            processes: ProcessWatch::new(driver.version.as_deref()),
            chains: (driver.use_gpm && gpm::is_supported(&device)).then(BTreeMap::new),
            xid_listener: listen_for_xids(&device),
            buffer: UtilizationBuffer::default(),
            pcie_rates: None,
            device,
        })
    }

    /// Reads the gauges, and the energy counter if asked. Returns whether the board is lost.
    fn read_gauges(&self, values: &mut Values, with_energy: bool) -> bool {
        let device = &self.device;
        // Energy is read first, so that it is nearest to the moment that a hook asked for.
        let energy = if with_energy { device.total_energy_consumption() } else { Err(NvmlError::NoData) };
        let rates = device.utilization_rates();
        let power = device.power_usage();
        let errors = [energy.as_ref().err(), rates.as_ref().err(), power.as_ref().err()];
        if errors.into_iter().flatten().any(|error| self.means_lost(error)) {
            return true;
        }
        values.put(metrics::ENERGY, energy.ok().and_then(|energy| at_most(MAX_COUNT, energy)));
        values.put(metrics::POWER, power.ok().and_then(|power| at_most(MAX_MILLIWATTS, power)));
        if let Ok(rates) = rates {
            values.put(metrics::UTILIZATION, permille(rates.gpu));
            values.put(metrics::MEMORY_BUSY, permille(rates.memory));
        }
        values.put(metrics::GPU_MEMORY, inventory::memory(device).map(|memory| memory.used));
        values.put(metrics::TEMPERATURE, temperature(device));
        for (metric, clock) in [(metrics::SM_CLOCK, Clock::SM), (metrics::MEMORY_CLOCK, Clock::Memory)] {
            values.put(metric, device.clock_info(clock).ok().and_then(|clock| at_most(MAX_MEGAHERTZ, clock)));
        }
        values
            .put(metrics::CLOCK_REASONS, raw::clock_reasons(device).and_then(|mask| at_most(1 << 24, mask)));
        false
    }

    fn means_lost(&self, error: &NvmlError) -> bool {
        match error {
            NvmlError::GpuLost | NvmlError::ResetRequired => true,
            // A healthy GPU may also fail one call this way, but it can still be looked up.
            NvmlError::Unknown => matches!(
                self.driver.nvml.device_by_index(self.index),
                Err(NvmlError::Unknown | NvmlError::GpuLost)
            ),
            _ => false,
        }
    }

    /// Polls PCIe throughput, unless GPM has given it or the byte counters are known not to wrap.
    fn add_pcie_rates(&mut self, values: &mut Values, may_block: bool) {
        if values.get(metrics::PCIE_RECEIVE_RATE).is_some()
            || metrics::are_pcie_counters_wide(|metric| values.get(metric))
        {
            self.pcie_rates = None;
            return;
        }
        if may_block && self.pcie_rates.as_ref().is_none_or(|(polled, _)| polled.elapsed() > PCIE_POLL_EVERY)
        {
            let directions = [
                (metrics::PCIE_TRANSMIT_RATE, PcieUtilCounter::Send),
                (metrics::PCIE_RECEIVE_RATE, PcieUtilCounter::Receive),
            ];
            let rates = directions.into_iter().filter_map(|(metric, direction)| {
                Some((metric.id, at_most(1 << 30, self.device.pcie_throughput(direction).ok()?)?))
            });
            self.pcie_rates = Some((Instant::now(), rates.collect()));
        }
        values.extend(self.pcie_rates.iter().flat_map(|(_, rates)| rates.iter()));
    }

    /// Adds GPM's metrics for the board, or for the slice at this position.
    fn profile(&mut self, slice: Option<usize>, values: &mut Values) -> Option<()> {
        let identity = slice.map(|position| &self.slices[position].1);
        let (uuid, gpu_instance) = match identity {
            Some(identity) => (identity.uuid.as_ref()?, Some(identity.mig.as_ref()?.gpu_instance?)),
            None => (&self.uuid, None),
        };
        let chain = self.chains.as_mut()?.entry(uuid.clone()).or_default();
        values.extend(chain.advance(&self.device, gpu_instance).iter());
        Some(())
    }

    fn read_slices(&mut self) -> Vec<SliceReading> {
        let mut readings = Vec::new();
        for position in 0..self.slices.len() {
            let (device, identity) = &self.slices[position];
            let uuid = identity.uuid.clone().unwrap_or_default();
            let mut values = Values::default();
            values.put(metrics::GPU_MEMORY, inventory::memory(device).map(|memory| memory.used));
            self.profile(Some(position), &mut values);
            readings.push(SliceReading { uuid, values, buffered_utilization: None });
        }
        readings
    }

    fn read_processes(&mut self, depth: Depth, utilization: Option<i64>) -> Option<Vec<GpuProcess>> {
        let all_kinds = depth != Depth::Gauges;
        if self.slices.is_empty() {
            let mut listed = self.processes.list(&self.device, &self.uuid, all_kinds)?;
            if depth > Depth::Processes {
                self.processes.add_utilization(&self.device, &mut listed, utilization);
            }
            return Some(listed.processes);
        }
        let lists = self
            .slices
            .iter()
            .filter_map(|(slice, identity)| self.processes.list(slice, identity.uuid.as_ref()?, all_kinds));
        lists.map(|listed| listed.processes).reduce(|all, more| [all, more].concat())
    }

    fn read_xids(&self) -> Option<Vec<DeviceEvent>> {
        let listener = self.xid_listener.as_ref()?;
        let xids = std::iter::from_fn(|| raw::next_xid(&self.device, listener)).take(MAX_XIDS_PER_READING);
        Some(xids.map(|xid| xid.classify(clock::boot_ms())).collect())
    }
}

impl Board for NvmlBoard<'_> {
    fn inventory(&mut self) -> Result<Inventory, GpuError> {
        let board = inventory::board(&self.device, self.index, self.driver.version.clone())?;
        self.slices = inventory::slices(&self.device, &board);
        let slices: Vec<_> = self.slices.iter().map(|(_, identity)| identity.clone()).collect();
        if let Some(chains) = &mut self.chains {
            chains.retain(|uuid, _| {
                *uuid == self.uuid || slices.iter().any(|slice| slice.uuid.as_ref() == Some(uuid))
            });
        }
        let is_persistent = self.device.is_in_persistent_mode().ok();
        Ok(Inventory {
            board,
            slices,
            is_profiled: self.chains.is_some(),
            is_persistent,
            ..Inventory::default()
        })
    }

    fn read(&mut self, depth: Depth) -> Reading {
        let mut reading = Reading { events: self.read_xids(), ..Reading::default() };
        if depth == Depth::Processes {
            reading.processes = self.read_processes(depth, None);
            return reading;
        }
        let with_counters = depth > Depth::Gauges;
        reading.values = Values::with_capacity(if with_counters { 48 } else { 28 });
        let values = &mut reading.values;
        reading.lost = self.read_gauges(values, with_counters);
        if reading.lost {
            return reading;
        }
        self.counters.read(&self.device, values, with_counters);
        if self.slices.is_empty() {
            self.profile(None, values);
            self.add_pcie_rates(values, depth == Depth::Metrics);
            self.catch_up();
            reading.buffered_utilization = self.buffer.take();
        }
        let buffered = reading.buffered_utilization.map(|buffered| buffered.mean);
        reading.processes = self.read_processes(depth, buffered.or(values.get(metrics::UTILIZATION)));
        reading.snapshot =
            (depth == Depth::Snapshot).then(|| inventory::settings(&self.device).with_counters(values));
        reading.slices = self.read_slices();
        if depth == Depth::Snapshot {
            self.chains.iter_mut().flat_map(BTreeMap::values_mut).for_each(gpm::Chain::forget_window);
        }
        reading
    }

    fn catch_up(&mut self) {
        self.buffer.fetch(&self.device);
    }

    fn status(&mut self) -> BoardStatus {
        BoardStatus {
            board: status::board(&self.device),
            slices: self.slices.iter().map(|(slice, _)| status::slice(slice)).collect(),
        }
    }
}

pub fn temperature(device: &Device) -> Option<i64> {
    let older = device.temperature(TemperatureSensor::Gpu).map(i64::from);
    at_most(MAX_CELSIUS, older.or_else(|_| raw::temperature(device).map(i64::from)).ok()?)
}

/// Registers for XIDs. Each board has an event set of its own, because one refused registration frees the whole set.
fn listen_for_xids<'nvml>(device: &Device<'nvml>) -> Option<EventSet<'nvml>> {
    let lib = device.nvml().lib();
    // The wrapper calls the first of these unchecked when the set is dropped.
    let has_calls = lib.nvmlEventSetFree.is_ok() && lib.nvmlEventSetWait_v2.is_ok();
    if !has_calls || !device.supported_event_types().ok()?.contains(EventTypes::CRITICAL_XID_ERROR) {
        return None;
    }
    device.register_events(EventTypes::CRITICAL_XID_ERROR, device.nvml().create_event_set().ok()?).ok()
}
