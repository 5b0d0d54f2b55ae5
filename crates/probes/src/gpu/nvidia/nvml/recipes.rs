//! Which of NVML's fields and calls give each counter, by driver and generation of GPU.

use model::metrics::{self, Metric};
use nvml_wrapper::enum_wrappers::device::{EccCounter, MemoryError, PerformancePolicy, RetirementCause};
use nvml_wrapper::{Device, FieldIdScheme};
use nvml_wrapper_sys::bindings::field_id::*;

use super::raw::{self, ALL_LINKS, FieldKey};
use super::{MAX_CELSIUS, at_most};

const MAX_LINKS: i64 = 64;
/// The major number of Hopper's compute capability.
const HOPPER: i32 = 9;

/// One way to get a metric.
pub struct Recipe {
    pub metric: &'static Metric,
    pub source: Source,
}

pub enum Source {
    Fields(Vec<FieldKey>, Combine),
    Call(Call),
}

/// Turns the fields' values, in the order of their keys, into the metric's stored unit.
type Combine = fn(&[i64]) -> Option<i64>;
type Call = fn(&Device) -> Option<u64>;

fn recipe(metric: &'static Metric, keys: Vec<FieldKey>, combine: Combine) -> Recipe {
    Recipe { metric, source: Source::Fields(keys, combine) }
}

fn scoped(fields: &[u32], scope: u32) -> Vec<FieldKey> {
    fields.iter().map(|field| (*field, scope)).collect()
}

fn each_link(fields: &[u32], links: u32) -> Vec<FieldKey> {
    (0..links).flat_map(|link| scoped(fields, link)).collect()
}

fn sum(values: &[i64]) -> Option<i64> {
    values.iter().try_fold(0_i64, |sum, value| sum.checked_add(*value))
}

/// Every recipe that may work on this device. Those for one metric are in order of preference.
pub fn candidates(device: &Device) -> Vec<Recipe> {
    let links =
        raw::field(device, (NVML_FI_DEV_NVLINK_LINK_COUNT, 0)).unwrap_or(0).clamp(0, MAX_LINKS) as u32;
    let mut recipes = board_fields(device);
    recipes.extend(nvlink_traffic(links));
    match has_old_nvlink_totals(device) {
        Some(true) => recipes.extend(old_nvlink_errors().chain(newer_nvlink_errors(links))),
        Some(false) => recipes.extend(newer_nvlink_errors(links)),
        None => recipes.extend(newer_nvlink_errors(links).chain(old_nvlink_errors())),
    }
    recipes.extend(OLDER_CALLS.map(|(metric, call)| Recipe { metric, source: Source::Call(call) }));
    recipes
}

/// Whether fields 38, 45, 52 and 59 count errors. From Hopper on they succeed, but stay at zero.
pub fn has_old_nvlink_totals(device: &Device) -> Option<bool> {
    Some(device.cuda_compute_capability().ok()?.major < HOPPER)
}

fn board_fields(device: &Device) -> Vec<Recipe> {
    // Boards without the sensor answer 0.
    let celsius: Combine = |values| at_most(MAX_CELSIUS, sum(values)?).filter(|celsius| *celsius > 0);
    let temperature = recipe(metrics::MEMORY_TEMPERATURE, scoped(&[NVML_FI_DEV_MEMORY_TEMP], 0), celsius);
    // Drivers from 580.82 on moved three reasons up, and gave their IDs to other fields.
    let moved = if device.nvml().field_id_scheme() == FieldIdScheme::V12 { 0 } else { 18 };
    let milliseconds: Combine = |nanoseconds| Some(sum(nanoseconds)? / 1_000_000);
    let times = [
        (metrics::POWER_CAP, NVML_FI_DEV_CLOCKS_EVENT_REASON_SW_POWER_CAP),
        (metrics::SYNC_BOOST, NVML_FI_DEV_CLOCKS_EVENT_REASON_SYNC_BOOST),
        (metrics::SW_THERMAL, NVML_FI_DEV_CLOCKS_EVENT_REASON_SW_THERM_SLOWDOWN + moved),
        (metrics::SW_THERMAL, NVML_FI_DEV_PERF_POLICY_THERMAL),
        (metrics::HW_THERMAL, NVML_FI_DEV_CLOCKS_EVENT_REASON_HW_THERM_SLOWDOWN + moved),
        (metrics::POWER_BRAKE, NVML_FI_DEV_CLOCKS_EVENT_REASON_HW_POWER_BRAKE_SLOWDOWN + moved),
    ]
    .map(|(metric, field)| recipe(metric, scoped(&[field], 0), milliseconds));
    let counts = [
        (metrics::ECC_CORRECTED, &[NVML_FI_DEV_ECC_SBE_VOL_TOTAL][..]),
        (metrics::ECC_CORRECTED, &[NVML_FI_DEV_ECC_SBE_AGG_TOTAL]),
        (metrics::ECC_UNCORRECTED, &[NVML_FI_DEV_ECC_DBE_VOL_TOTAL]),
        (metrics::ECC_UNCORRECTED, &[NVML_FI_DEV_ECC_DBE_AGG_TOTAL]),
        (metrics::RETIRED_PAGES, &[NVML_FI_DEV_RETIRED_SBE, NVML_FI_DEV_RETIRED_DBE]),
        (metrics::REMAPPED_ROWS, &[NVML_FI_DEV_REMAPPED_COR, NVML_FI_DEV_REMAPPED_UNC]),
        (metrics::PCIE_REPLAYS, &[NVML_FI_DEV_PCIE_REPLAY_COUNTER]),
        (metrics::PCIE_TRANSMIT, &[NVML_FI_DEV_PCIE_COUNT_TX_BYTES]),
        (metrics::PCIE_RECEIVE, &[NVML_FI_DEV_PCIE_COUNT_RX_BYTES]),
    ]
    .map(|(metric, fields)| recipe(metric, scoped(fields, 0), sum));
    [temperature].into_iter().chain(times).chain(counts).collect()
}

/// KiB of payload up to NVLink 4, and bytes from NVLink 5 on.
fn nvlink_traffic(links: u32) -> impl Iterator<Item = Recipe> {
    let kibibytes: Combine = |values| sum(values)?.checked_mul(1024);
    let directions = [
        (
            metrics::NVLINK_TRANSMIT,
            NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX,
            NVML_FI_DEV_NVLINK_COUNT_XMIT_BYTES,
        ),
        (metrics::NVLINK_RECEIVE, NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX, NVML_FI_DEV_NVLINK_COUNT_RCV_BYTES),
    ];
    directions.into_iter().flat_map(move |(metric, kib_field, byte_field)| {
        [
            recipe(metric, scoped(&[kib_field], ALL_LINKS), kibibytes),
            recipe(metric, each_link(&[kib_field], links), kibibytes),
            recipe(metric, each_link(&[byte_field], links), sum),
            recipe(metric, scoped(&[byte_field], ALL_LINKS), sum),
        ]
    })
}

/// A recipe for each kind of NVLink error, and one for their total.
fn nvlink_errors(crc: Vec<FieldKey>, replay: Vec<FieldKey>, recovery: Vec<FieldKey>) -> [Recipe; 4] {
    [
        recipe(metrics::NVLINK_ERRORS, [&crc[..], &replay, &recovery].concat(), sum),
        recipe(metrics::NVLINK_CRC_ERRORS, crc, sum),
        recipe(metrics::NVLINK_REPLAY_ERRORS, replay, sum),
        recipe(metrics::NVLINK_RECOVERY_ERRORS, recovery, sum),
    ]
}

fn old_nvlink_errors() -> impl Iterator<Item = Recipe> {
    let crc = [NVML_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL, NVML_FI_DEV_NVLINK_CRC_DATA_ERROR_COUNT_TOTAL];
    let replay = scoped(&[NVML_FI_DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL], 0);
    let recovery = scoped(&[NVML_FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL], 0);
    nvlink_errors(scoped(&crc, 0), replay, recovery).into_iter()
}

/// Hopper counts errors for each link. Blackwell has other fields, and no replays.
fn newer_nvlink_errors(links: u32) -> impl Iterator<Item = Recipe> {
    let of_links = |field| if links > 0 { each_link(&[field], links) } else { scoped(&[field], ALL_LINKS) };
    let hopper = nvlink_errors(
        of_links(NVML_FI_DEV_NVLINK_ERROR_DL_CRC),
        of_links(NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY),
        of_links(NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY),
    );
    let blackwell = [
        recipe(metrics::NVLINK_ERRORS, scoped(&NVLINK5_ERRORS, ALL_LINKS), nvlink5_errors),
        recipe(metrics::NVLINK_CRC_ERRORS, scoped(&NVLINK5_ERRORS[3..], ALL_LINKS), sum),
        recipe(metrics::NVLINK_RECOVERY_ERRORS, scoped(&NVLINK5_ERRORS[..3], ALL_LINKS), nvlink5_errors),
    ];
    hopper.into_iter().chain(blackwell)
}

/// Three counts of link recoveries, and then those of damaged or dropped packets.
const NVLINK5_ERRORS: [u32; 11] = [
    NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_SUCCESSFUL_EVENTS,
    NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_FAILED_EVENTS,
    NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS,
    NVML_FI_DEV_NVLINK_COUNT_MALFORMED_PACKET_ERRORS,
    NVML_FI_DEV_NVLINK_COUNT_BUFFER_OVERRUN_ERRORS,
    NVML_FI_DEV_NVLINK_COUNT_RCV_ERRORS,
    NVML_FI_DEV_NVLINK_COUNT_RCV_REMOTE_ERRORS,
    NVML_FI_DEV_NVLINK_COUNT_RCV_GENERAL_ERRORS,
    NVML_FI_DEV_NVLINK_COUNT_LOCAL_LINK_INTEGRITY_ERRORS,
    NVML_FI_DEV_NVLINK_COUNT_XMIT_DISCARDS,
    NVML_FI_DEV_NVLINK_COUNT_EFFECTIVE_ERRORS,
];

/// Each recovery is counted by its outcome and again among all. A driver may lack either count.
fn nvlink5_errors(values: &[i64]) -> Option<i64> {
    let (&[successful, failed, all], packets) = values.split_first_chunk()?;
    sum(&[successful, failed])?.max(all).checked_add(sum(packets)?)
}

/// For a driver that lacks the field.
const OLDER_CALLS: [(&Metric, Call); 8] = [
    (metrics::POWER_CAP, |device| violation_ms(device, PerformancePolicy::Power)),
    (metrics::SYNC_BOOST, |device| violation_ms(device, PerformancePolicy::SyncBoost)),
    (metrics::SW_THERMAL, |device| violation_ms(device, PerformancePolicy::Thermal)),
    (metrics::ECC_CORRECTED, |device| {
        device.total_ecc_errors(MemoryError::Corrected, EccCounter::Volatile).ok()
    }),
    (metrics::ECC_UNCORRECTED, |device| {
        device.total_ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile).ok()
    }),
    (metrics::PCIE_REPLAYS, |device| device.pcie_replay_counter().ok().map(u64::from)),
    (metrics::REMAPPED_ROWS, |device| {
        raw::remapped_rows(device).map(|rows| u64::from(rows.corrected) + u64::from(rows.uncorrected))
    }),
    (metrics::RETIRED_PAGES, |device| {
        let causes = [RetirementCause::MultipleSingleBitEccErrors, RetirementCause::DoubleBitEccError];
        causes.into_iter().map(|cause| Some(device.retired_pages(cause).ok()?.len() as u64)).sum()
    }),
];

fn violation_ms(device: &Device, policy: PerformancePolicy) -> Option<u64> {
    Some(device.violation_status(policy).ok()?.violation_time / 1_000_000)
}
