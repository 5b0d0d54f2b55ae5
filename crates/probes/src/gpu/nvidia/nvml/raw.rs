//! The NVML calls that nvml-wrapper lacks or gets wrong.
//!
//! Every block here passes a handle that the `Device` keeps alive, and pointers to
//! initialised locals of the types in `nvml.h`, which the library only fills in.

use std::mem::{size_of, zeroed};

use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper::{Device, EventSet};
use nvml_wrapper_sys::bindings::{
    nvmlEventData_t, nvmlFieldValue_t, nvmlMemory_t, nvmlProcessInfo_v2_t, nvmlProcessUtilizationSample_t,
    nvmlSample_t, nvmlSamplingType_enum_NVML_GPU_UTILIZATION_SAMPLES, nvmlTemperature_t, nvmlValue_t,
};

use crate::gpu::nvidia::Xid;

/// A field's ID as the loaded driver numbers it, and its scope.
pub type FieldKey = (u32, u32);

/// The scope that sums a field over all NVLinks.
pub const ALL_LINKS: u32 = u32::MAX;
const MAX_PROCESSES: u32 = 1 << 16;

/// Reads many fields in one call. The wrapper cannot set a scope and cuts some types short.
pub fn fields(device: &Device, keys: &[FieldKey]) -> Result<Vec<Result<i64, NvmlError>>, NvmlError> {
    let call = nvml_sym(device.nvml().lib().nvmlDeviceGetFieldValues.as_ref())?;
    let blank = |&(field, scope)| nvmlFieldValue_t {
        fieldId: field,
        scopeId: scope,
        timestamp: 0,
        latencyUsec: 0,
        valueType: u32::MAX,
        nvmlReturn: 0,
        value: nvmlValue_t { ullVal: 0 },
    };
    let mut values: Vec<_> = keys.iter().map(blank).collect();
    // SAFETY: the count is the array's length.
    nvml_try(unsafe { call(device.handle(), values.len() as i32, values.as_mut_ptr()) })?;
    Ok(values.iter().map(field_value).collect())
}

fn field_value(field: &nvmlFieldValue_t) -> Result<i64, NvmlError> {
    nvml_try(field.nvmlReturn)?;
    number(field.valueType, field.value).ok_or(NvmlError::NoData)
}

fn number(value_type: u32, value: nvmlValue_t) -> Option<i64> {
    // SAFETY: all eight bytes of the union were initialised, and its members are plain numbers.
    unsafe {
        match value_type {
            0 => Some(value.dVal).filter(|value| value.is_finite()).map(|value| value as i64),
            1 => Some(value.uiVal.into()),
            2 | 3 => value.ullVal.try_into().ok(),
            4 => Some(value.sllVal),
            5 => Some(value.siVal.into()),
            6 => Some(value.usVal.into()),
            _ => None,
        }
    }
}

/// Visits the utilisation buffer's entries from after a time, each with its own time. Times are
/// Unix microseconds. The wrapper asks for the count first, which is a second slow call.
pub fn utilization_samples(
    device: &Device,
    since: u64,
    mut visit: impl FnMut(u64, Option<i64>),
) -> Result<(), NvmlError> {
    /// Drivers keep from 70 to 120 samples.
    const CAPACITY: usize = 160;
    let call = nvml_sym(device.nvml().lib().nvmlDeviceGetSamples.as_ref())?;
    let mut samples = [nvmlSample_t { timeStamp: 0, sampleValue: nvmlValue_t { ullVal: 0 } }; CAPACITY];
    let kind = nvmlSamplingType_enum_NVML_GPU_UTILIZATION_SAMPLES;
    let mut value_type = 0;
    let mut count = CAPACITY as u32;
    // SAFETY: the count is the array's length.
    nvml_try(unsafe {
        call(device.handle(), kind, since, &mut value_type, &mut count, samples.as_mut_ptr())
    })?;
    let newer = samples.iter().take(count as usize).filter(|sample| sample.timeStamp > since);
    newer.for_each(|sample| visit(sample.timeStamp, number(value_type, sample.sampleValue)));
    Ok(())
}

/// The processes' utilisation samples since a time. `room` keeps the buffer size that the driver
/// last asked for, which saves the wrapper's second slow call.
pub fn process_samples(
    device: &Device,
    since: u64,
    room: &mut u32,
) -> Result<Vec<nvmlProcessUtilizationSample_t>, NvmlError> {
    let call = nvml_sym(device.nvml().lib().nvmlDeviceGetProcessUtilization.as_ref())?;
    loop {
        // SAFETY: the struct is six integers.
        let mut samples = vec![unsafe { zeroed::<nvmlProcessUtilizationSample_t>() }; *room as usize];
        let buffer = if samples.is_empty() { std::ptr::null_mut() } else { samples.as_mut_ptr() };
        let mut count = *room;
        // SAFETY: the count is the array's length, and a null array asks for the count.
        match nvml_try(unsafe { call(device.handle(), buffer, &mut count, since) }) {
            Ok(()) if count <= *room => {
                samples.truncate(count as usize);
                return Ok(samples);
            }
            Ok(()) | Err(NvmlError::InsufficientSize(_)) if *room < MAX_PROCESSES => {
                *room = count.max(room.saturating_mul(2)).clamp(1, MAX_PROCESSES);
            }
            outcome => return outcome.and(Err(NvmlError::InsufficientSize(None))),
        }
    }
}

pub fn field(device: &Device, key: FieldKey) -> Option<i64> {
    fields(device, &[key]).ok()?.pop()?.ok()
}

#[derive(Clone, Copy)]
pub enum ProcessList {
    Compute,
    Mps,
    Graphics,
}

/// Each process with its memory, which is `u64::MAX` where unknown.
pub fn processes(device: &Device, list: ProcessList, wide_v3: bool) -> Result<Vec<(u32, u64)>, NvmlError> {
    let lib = device.nvml().lib();
    let (v3, v2) = match list {
        ProcessList::Compute => {
            (&lib.nvmlDeviceGetComputeRunningProcesses_v3, &lib.nvmlDeviceGetComputeRunningProcesses_v2)
        }
        ProcessList::Mps => {
            (&lib.nvmlDeviceGetMPSComputeRunningProcesses_v3, &lib.nvmlDeviceGetMPSComputeRunningProcesses_v2)
        }
        ProcessList::Graphics => {
            (&lib.nvmlDeviceGetGraphicsRunningProcesses_v3, &lib.nvmlDeviceGetGraphicsRunningProcesses_v2)
        }
    };
    // A record is three words; in some drivers' _v3 it is four. Its first two never moved.
    let (call, words) = match (v3, v2) {
        (Ok(v3), _) => (v3, if wide_v3 { 4 } else { 3 }),
        (_, v2) => (nvml_sym(v2.as_ref())?, 3),
    };
    const _: () = assert!(size_of::<nvmlProcessInfo_v2_t>() == 3 * size_of::<u64>());
    let mut room = 16;
    loop {
        let mut buffer = vec![0u64; 4 * room as usize];
        let mut count = room;
        // SAFETY: the buffer is aligned and holds `count` records of the widest kind.
        match nvml_try(unsafe { call(device.handle(), &mut count, buffer.as_mut_ptr().cast()) }) {
            Ok(()) => {
                let records = buffer.chunks_exact(words).take(count.min(room) as usize);
                return Ok(records.map(|record| (record[0] as u32, record[1])).collect());
            }
            // The list may grow again before the next call.
            Err(NvmlError::InsufficientSize(_)) if room < MAX_PROCESSES => {
                room = count.max(room).saturating_mul(2).min(MAX_PROCESSES);
            }
            Err(error) => return Err(error),
        }
    }
}

/// Total and used bytes by the first version of the call, in which `used` includes the reserve.
pub fn memory_v1(device: &Device) -> Result<(u64, u64), NvmlError> {
    let call = nvml_sym(device.nvml().lib().nvmlDeviceGetMemoryInfo.as_ref())?;
    let mut memory = nvmlMemory_t { total: 0, free: 0, used: 0 };
    // SAFETY: see the module's comment.
    nvml_try(unsafe { call(device.handle(), &mut memory) })?;
    Ok((memory.total, memory.used))
}

/// The successor of the deprecated temperature call.
pub fn temperature(device: &Device) -> Result<i32, NvmlError> {
    let call = nvml_sym(device.nvml().lib().nvmlDeviceGetTemperatureV.as_ref())?;
    // SAFETY: the struct is three integers, and sensor 0 is the GPU die.
    let mut request: nvmlTemperature_t = unsafe { zeroed() };
    request.version = size_of::<nvmlTemperature_t>() as u32 | 1 << 24;
    // SAFETY: see the module's comment.
    nvml_try(unsafe { call(device.handle(), &mut request) })?;
    Ok(request.temperature)
}

/// The active clock-event reasons, with the bits that the wrapper would drop.
pub fn clock_reasons(device: &Device) -> Option<u64> {
    let lib = device.nvml().lib();
    let calls = [&lib.nvmlDeviceGetCurrentClocksEventReasons, &lib.nvmlDeviceGetCurrentClocksThrottleReasons];
    calls.into_iter().flatten().find_map(|call| {
        let mut mask = 0;
        // SAFETY: see the module's comment.
        nvml_try(unsafe { call(device.handle(), &mut mask) }).ok().map(|()| mask)
    })
}

pub struct RemappedRows {
    pub corrected: u32,
    pub uncorrected: u32,
    pub pending: bool,
    pub failed: bool,
}

pub fn remapped_rows(device: &Device) -> Option<RemappedRows> {
    let call = device.nvml().lib().nvmlDeviceGetRemappedRows.as_ref().ok()?;
    let [mut corrected, mut uncorrected, mut pending, mut failed] = [0; 4];
    // SAFETY: see the module's comment.
    nvml_try(unsafe { call(device.handle(), &mut corrected, &mut uncorrected, &mut pending, &mut failed) })
        .ok()?;
    Some(RemappedRows { corrected, uncorrected, pending: pending != 0, failed: failed != 0 })
}

/// The next XID in a set that listens for nothing else. The wrapper drops its MIG instances.
pub fn next_xid(device: &Device, events: &EventSet) -> Option<Xid> {
    let call = device.nvml().lib().nvmlEventSetWait_v2.as_ref().ok()?;
    // SAFETY: the struct is a pointer, which may be null, and four integers.
    let mut event: nvmlEventData_t = unsafe { zeroed() };
    // SAFETY: the set is alive while it is borrowed, and the call only fills in the event.
    nvml_try(unsafe { call(events.handle(), &mut event, 0) }).ok()?;
    let instance = |id| (id != u32::MAX).then_some(id);
    Some(Xid {
        code: event.eventData,
        gpu_instance: instance(event.gpuInstanceId),
        compute_instance: instance(event.computeInstanceId),
        is_fatal: None,
    })
}

/// A MIG slice's GPU instance and compute instance.
pub fn instance_ids(slice: &Device) -> [Option<u32>; 2] {
    let lib = slice.nvml().lib();
    [&lib.nvmlDeviceGetGpuInstanceId, &lib.nvmlDeviceGetComputeInstanceId].map(|call| {
        let call = call.as_ref().ok()?;
        let mut id = 0;
        // SAFETY: see the module's comment.
        nvml_try(unsafe { call(slice.handle(), &mut id) }).ok().map(|()| id)
    })
}
