//! The metrics that NVML offers as fields, read in one call.

use nvml_wrapper::enum_wrappers::device::{EccCounter, MemoryError, PerformancePolicy, RetirementCause};
use nvml_wrapper::{Device, FieldIdScheme};
use nvml_wrapper_sys::bindings::field_id::*;

use super::raw::{self, ALL_LINKS, FieldKey};
use super::{MAX_CELSIUS, MAX_COUNT, at_most, is_unsupported};
use crate::metrics::{self, Metric, Values};

const MAX_LINKS: i64 = 64;

/// One way to get a metric: the sum of some fields, converted to the stored unit.
struct Recipe {
    metric: &'static Metric,
    keys: Vec<FieldKey>,
    convert: fn(i64) -> Option<i64>,
}

/// The recipe for each metric is chosen once. Another would count from another base, and
/// the step between the two would pass for a burst of errors.
#[derive(Default)]
pub struct Counters {
    chosen: Option<Vec<Recipe>>,
}

impl Counters {
    /// Without `with_counters`, reads only the gauge among the fields.
    pub fn read(&mut self, device: &Device, values: &mut Values, with_counters: bool) {
        if self.chosen.is_none() {
            self.chosen = choose(device);
        }
        let Some(recipes) = &self.chosen else {
            return;
        };
        let is_due = |recipe: &&Recipe| with_counters || !recipe.metric.is_total();
        let keys: Vec<_> =
            recipes.iter().take_while(is_due).flat_map(|recipe| &recipe.keys).copied().collect();
        let answers = (!keys.is_empty()).then(|| raw::fields(device, &keys).ok()).flatten();
        let mut answers = answers.into_iter().flatten();
        for recipe in recipes.iter().take_while(is_due) {
            // A sum that lacks a term would look like a reset.
            let terms = recipe.keys.iter().map(|_| at_most(MAX_COUNT, answers.next()?.ok()?));
            let sum = terms.reduce(|sum, term| sum?.checked_add(term?)).flatten();
            values.put(recipe.metric, sum.and_then(recipe.convert));
        }
        for (metric, read) in SINGLE_CALLS.into_iter().filter(|_| with_counters) {
            if !recipes.iter().any(|recipe| recipe.metric == metric) {
                values.put(metric, read(device).and_then(|count| at_most(MAX_COUNT, count)));
            }
        }
    }
}

/// `None` when the driver failed to say what it supports.
fn choose(device: &Device) -> Option<Vec<Recipe>> {
    let mut chosen: Vec<Recipe> = Vec::new();
    for mut recipe in candidates(device) {
        if recipe.keys.is_empty() || chosen.iter().any(|other| other.metric == recipe.metric) {
            continue;
        }
        let mut answers = match raw::fields(device, &recipe.keys) {
            Ok(answers) => answers.into_iter(),
            Err(error) if is_unsupported(&error) => continue,
            Err(_) => return None,
        };
        recipe.keys.retain(|_| {
            !answers.next().is_some_and(|answer| answer.is_err_and(|error| is_unsupported(&error)))
        });
        if !recipe.keys.is_empty() {
            chosen.push(recipe);
        }
    }
    Some(chosen)
}

/// The gauge and then the counters; for each metric, best first.
fn candidates(device: &Device) -> Vec<Recipe> {
    let links =
        raw::field(device, (NVML_FI_DEV_NVLINK_LINK_COUNT, 0)).unwrap_or(0).clamp(0, MAX_LINKS) as u32;
    let scoped = |fields: &[u32], scope| fields.iter().map(|field| (*field, scope)).collect::<Vec<_>>();
    let board = |fields: &[u32]| scoped(fields, 0);
    let each_link = |fields: &[u32]| (0..links).flat_map(|link| scoped(fields, link)).collect::<Vec<_>>();
    // Drivers from 580.82 on moved three reasons up, and gave their IDs to other fields.
    let moved = if device.nvml().field_id_scheme() == FieldIdScheme::V12 { 0 } else { 18 };

    let mut recipes = Vec::new();
    let mut add = |metric, keys, convert| recipes.push(Recipe { metric, keys, convert });
    add(metrics::MEMORY_TEMPERATURE, board(&[NVML_FI_DEV_MEMORY_TEMP]), |celsius| {
        // Boards without the sensor answer 0.
        at_most(MAX_CELSIUS, celsius).filter(|celsius| *celsius > 0)
    });
    for (metric, field) in [
        (metrics::POWER_CAP, NVML_FI_DEV_CLOCKS_EVENT_REASON_SW_POWER_CAP),
        (metrics::SYNC_BOOST, NVML_FI_DEV_CLOCKS_EVENT_REASON_SYNC_BOOST),
        (metrics::SW_THERMAL, NVML_FI_DEV_CLOCKS_EVENT_REASON_SW_THERM_SLOWDOWN + moved),
        (metrics::HW_THERMAL, NVML_FI_DEV_CLOCKS_EVENT_REASON_HW_THERM_SLOWDOWN + moved),
        (metrics::POWER_BRAKE, NVML_FI_DEV_CLOCKS_EVENT_REASON_HW_POWER_BRAKE_SLOWDOWN + moved),
    ] {
        add(metric, board(&[field]), |nanoseconds| Some(nanoseconds / 1_000_000));
    }
    for (metric, fields) in [
        (metrics::ECC_CORRECTED, &[NVML_FI_DEV_ECC_SBE_VOL_TOTAL][..]),
        (metrics::ECC_CORRECTED, &[NVML_FI_DEV_ECC_SBE_AGG_TOTAL]),
        (metrics::ECC_UNCORRECTED, &[NVML_FI_DEV_ECC_DBE_VOL_TOTAL]),
        (metrics::ECC_UNCORRECTED, &[NVML_FI_DEV_ECC_DBE_AGG_TOTAL]),
        (metrics::RETIRED_PAGES, &[NVML_FI_DEV_RETIRED_SBE, NVML_FI_DEV_RETIRED_DBE]),
        (metrics::REMAPPED_ROWS, &[NVML_FI_DEV_REMAPPED_COR, NVML_FI_DEV_REMAPPED_UNC]),
        (metrics::PCIE_REPLAYS, &[NVML_FI_DEV_PCIE_REPLAY_COUNTER]),
        (metrics::PCIE_TRANSMIT, &[NVML_FI_DEV_PCIE_COUNT_TX_BYTES]),
        (metrics::PCIE_RECEIVE, &[NVML_FI_DEV_PCIE_COUNT_RX_BYTES]),
        (metrics::NVLINK_ERRORS, &NVLINK_ERROR_TOTALS.map(|(_, field)| field)),
    ] {
        add(metric, board(fields), Some);
    }
    let link_errors = [
        NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY,
        NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY,
        NVML_FI_DEV_NVLINK_ERROR_DL_CRC,
    ];
    add(metrics::NVLINK_ERRORS, each_link(&link_errors), Some);
    add(metrics::NVLINK_ERRORS, scoped(&link_errors, ALL_LINKS), Some);
    for (metric, kib_field, byte_field) in [
        (
            metrics::NVLINK_TRANSMIT,
            NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX,
            NVML_FI_DEV_NVLINK_COUNT_XMIT_BYTES,
        ),
        (metrics::NVLINK_RECEIVE, NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX, NVML_FI_DEV_NVLINK_COUNT_RCV_BYTES),
    ] {
        add(metric, scoped(&[kib_field], ALL_LINKS), |kib| kib.checked_mul(1024));
        add(metric, each_link(&[kib_field]), |kib| kib.checked_mul(1024));
        add(metric, each_link(&[byte_field]), Some);
        add(metric, scoped(&[byte_field], ALL_LINKS), Some);
    }
    recipes
}

pub const NVLINK_ERROR_TOTALS: [(&str, u32); 4] = [
    ("crc_flit", NVML_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL),
    ("crc_data", NVML_FI_DEV_NVLINK_CRC_DATA_ERROR_COUNT_TOTAL),
    ("replay", NVML_FI_DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL),
    ("recovery", NVML_FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL),
];

type SingleCall = fn(&Device) -> Option<u64>;

/// The older calls, for a driver that lacks the field.
const SINGLE_CALLS: [(&Metric, SingleCall); 7] = [
    (metrics::POWER_CAP, |device| violation_ms(device, PerformancePolicy::Power)),
    (metrics::SYNC_BOOST, |device| violation_ms(device, PerformancePolicy::SyncBoost)),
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
