//! What a board and its slices are, and how the board is set.

use model::metrics;
use model::{GpuIdentity, Slice, Snapshot, Vendor};
use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::Clock;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper_sys::bindings::field_id::*;

use super::{MAX_BYTES, MAX_MEGAHERTZ, MAX_MILLIWATTS, at_most, raw};

pub struct Memory {
    pub total: i64,
    pub used: i64,
    pub free: i64,
    /// Unknown to old drivers, which count it as used.
    pub reserved: Option<i64>,
}

pub fn memory(device: &Device) -> Option<Memory> {
    let (total, used, free, reserved) = match device.memory_info() {
        Ok(memory) => (memory.total, memory.used, memory.free, Some(memory.reserved)),
        Err(_) => raw::memory_v1(device)
            .map(|(total, used)| (total, used, total.saturating_sub(used), None))
            .ok()?,
    };
    Some(Memory {
        total: at_most(MAX_BYTES, total).filter(|total| *total > 0)?,
        used: at_most(MAX_BYTES, used)?,
        free: at_most(MAX_BYTES, free)?,
        reserved: reserved.and_then(|reserved| at_most(MAX_BYTES, reserved)),
    })
}

pub fn board(device: &Device, index: u32, driver_version: Option<String>) -> Result<GpuIdentity, NvmlError> {
    let max_clock = device.max_clock_info(Clock::SM).ok().and_then(|clock| at_most(MAX_MEGAHERTZ, clock));
    Ok(GpuIdentity {
        vendor: Vendor::Nvidia,
        uuid: Some(device.uuid()?),
        index: Some(index),
        minor: device.minor_number().ok(),
        pci_address: device.pci_info().ok().map(|pci| pci.bus_id),
        model: device.name().ok(),
        serial: device.serial().ok(),
        vbios: device.vbios_version().ok(),
        compute_capability: device
            .cuda_compute_capability()
            .ok()
            .map(|cc| format!("{}.{}", cc.major, cc.minor)),
        driver_version,
        memory_total_bytes: memory(device).map(|memory| memory.total as u64),
        max_sm_clock_hertz: max_clock.map(|clock| metrics::SM_CLOCK.unit.to_base(clock as f64)),
        mig: None,
        includes_cpu: false,
    })
}

pub fn slices<'nvml>(device: &Device<'nvml>, board: &GpuIdentity) -> Vec<(Device<'nvml>, GpuIdentity)> {
    if !device.mig_mode().is_ok_and(|mode| mode.current == 1) {
        return Vec::new();
    }
    // This is a maximum, the board's number of compute slices. The indices in use have holes.
    let capacity = device.mig_device_count().unwrap_or(0).min(64);
    let found: Vec<_> = (0..capacity)
        .filter_map(|index| {
            let slice = device.mig_device_by_index(index).ok()?;
            let size = slice.attributes().map_or(1, |size| match size.compute_instance_slice_count {
                0 => size.gpu_instance_slice_count.max(1),
                count => count,
            });
            Some((slice.uuid().ok()?, f64::from(size), slice))
        })
        .collect();
    let whole = found.iter().map(|(_, size, _)| size).sum::<f64>().max(capacity.into());
    let describe = |(uuid, size, slice): (String, f64, Device<'nvml>)| {
        let [gpu_instance, compute_instance] = raw::instance_ids(&slice);
        let board_uuid = board.uuid.clone().unwrap_or_default();
        let identity = GpuIdentity {
            uuid: Some(uuid),
            model: slice.name().ok().or(board.model.clone()),
            memory_total_bytes: memory(&slice).map(|memory| memory.total as u64),
            mig: Some(Slice { board_uuid, gpu_instance, compute_instance, fraction: size / whole }),
            ..board.clone()
        };
        (slice, identity)
    };
    found.into_iter().map(describe).collect()
}

pub fn watts(milliwatts: Result<u32, NvmlError>) -> Option<f64> {
    Some(metrics::POWER.unit.to_base(at_most(MAX_MILLIWATTS, milliwatts.ok()?)? as f64))
}

pub fn settings(device: &Device) -> Snapshot {
    let mig = device.mig_mode().ok();
    let rows = raw::remapped_rows(device);
    let flag = |field| raw::field(device, (field, 0)).map(|value| value != 0);
    Snapshot {
        power_limit_watts: watts(device.enforced_power_limit()),
        default_power_limit_watts: watts(device.power_management_limit_default()),
        mig_enabled: mig.as_ref().map(|mode| mode.current == 1),
        mig_enabled_after_reset: mig.map(|mode| mode.pending == 1),
        ecc_enabled: device.is_ecc_enabled().ok().map(|mode| mode.currently_enabled),
        persistence_enabled: device.is_in_persistent_mode().ok(),
        row_remap_pending: rows
            .as_ref()
            .map(|rows| rows.pending)
            .or_else(|| flag(NVML_FI_DEV_REMAPPED_PENDING)),
        row_remap_failed: rows.map(|rows| rows.failed).or_else(|| flag(NVML_FI_DEV_REMAPPED_FAILURE)),
        page_retirement_pending: device
            .are_pages_pending_retired()
            .ok()
            .or_else(|| flag(NVML_FI_DEV_RETIRED_PENDING)),
        pcie_generation: device.max_pcie_link_gen().ok(),
        pcie_lanes: device.max_pcie_link_width().ok(),
        ..Snapshot::default()
    }
}
