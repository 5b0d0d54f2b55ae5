//! The current value of everything that NVML knows about a board.

use model::device_status::Properties;
use model::metrics::{self, Metric, Values};
use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::{
    Clock, EccCounter, MemoryError, MemoryLocation, PcieUtilCounter, PerformancePolicy, PerformanceState,
    TemperatureThreshold,
};
use nvml_wrapper_sys::bindings::field_id::*;

use super::counters::Counters;
use super::inventory::{self, watts};
use super::raw::{self, ALL_LINKS};
use super::{MAX_CELSIUS, MAX_COUNT, MAX_MEGAHERTZ, at_most, board, permille, recipes};

/// In the order of their fields.
const ECC_LOCATIONS: [(&str, MemoryLocation); 5] = [
    ("l1", MemoryLocation::L1Cache),
    ("l2", MemoryLocation::L2Cache),
    ("dram", MemoryLocation::Device),
    ("register", MemoryLocation::RegisterFile),
    ("texture", MemoryLocation::Texture),
];

pub fn board(device: &Device) -> Properties {
    let mut counters = Values::default();
    Counters::default().read(device, &mut counters, true);
    let mut sheet = Sheet { device, counters, properties: Properties::default() };
    sheet.utilization();
    sheet.memory();
    sheet.power();
    sheet.temperature();
    sheet.clocks();
    sheet.slowdowns();
    sheet.pcie();
    sheet.nvlink();
    sheet.ecc();
    sheet.video();
    sheet.properties
}

pub fn slice(device: &Device) -> Properties {
    let mut sheet = Sheet { device, counters: Values::default(), properties: Properties::default() };
    sheet.memory();
    sheet.properties.group("Size");
    sheet
        .properties
        .number("gpu_multiprocessors", device.attributes().ok().map(|size| size.multiprocessor_count));
    sheet.properties
}

struct Sheet<'a> {
    device: &'a Device<'a>,
    counters: Values,
    properties: Properties,
}

impl Sheet<'_> {
    fn metric(&mut self, metric: &Metric, stored: Option<i64>) {
        self.properties.number(metric.name, stored.map(|value| metric.unit.to_base(value as f64)));
    }

    fn counter(&mut self, metric: &Metric) {
        self.metric(metric, self.counters.get(metric));
    }

    fn scaled(&mut self, name: impl Into<String>, value: Option<impl TryInto<i64>>, factor: f64) {
        let value = value.and_then(|value| at_most(MAX_COUNT, value));
        self.properties.number(name, value.map(|value| value as f64 * factor));
    }

    fn ratio(&mut self, name: impl Into<String>, percent: Option<u32>) {
        self.properties.number(name, percent.map(|percent| f64::from(percent) / 100.0));
    }

    fn field(&self, field: u32) -> Option<i64> {
        raw::field(self.device, (field, 0))
    }

    fn utilization(&mut self) {
        let device = self.device;
        self.properties.group("Utilisation");
        let rates = device.utilization_rates().ok();
        self.metric(metrics::UTILIZATION, rates.as_ref().and_then(|rates| permille(rates.gpu)));
        self.metric(metrics::MEMORY_BUSY, rates.and_then(|rates| permille(rates.memory)));
        self.ratio("gpu_encoder_busy_ratio", device.encoder_utilization().ok().map(|busy| busy.utilization));
        self.ratio("gpu_decoder_busy_ratio", device.decoder_utilization().ok().map(|busy| busy.utilization));
        self.properties.flag("gpu_persistence_enabled", device.is_in_persistent_mode().ok());
        let mig = device.mig_mode().ok();
        self.properties.flag("gpu_mig_enabled", mig.as_ref().map(|mode| mode.current == 1));
        self.properties.flag("gpu_mig_enabled_after_reset", mig.map(|mode| mode.pending == 1));
    }

    fn memory(&mut self) {
        self.properties.group("Memory");
        let memory = inventory::memory(self.device);
        let memory = memory.as_ref();
        self.scaled("gpu_memory_total_bytes", memory.map(|memory| memory.total), 1.0);
        self.scaled("gpu_memory_reserved_bytes", memory.and_then(|memory| memory.reserved), 1.0);
        self.metric(metrics::GPU_MEMORY, memory.map(|memory| memory.used));
        self.scaled("gpu_memory_free_bytes", memory.map(|memory| memory.free), 1.0);
        let bar1 = self.device.bar1_memory_info().ok();
        self.scaled("gpu_bar1_total_bytes", bar1.as_ref().map(|bar1| bar1.total), 1.0);
        self.scaled("gpu_bar1_used_bytes", bar1.as_ref().map(|bar1| bar1.used), 1.0);
        self.scaled("gpu_bar1_free_bytes", bar1.map(|bar1| bar1.free), 1.0);
    }

    fn power(&mut self) {
        let device = self.device;
        self.properties.group("Power");
        let constraints = || device.power_management_limit_constraints();
        for (name, milliwatts) in [
            (metrics::POWER.name, device.power_usage()),
            ("gpu_power_limit_watts", device.enforced_power_limit()),
            ("gpu_configured_power_limit_watts", device.power_management_limit()),
            ("gpu_default_power_limit_watts", device.power_management_limit_default()),
            ("gpu_min_power_limit_watts", constraints().map(|limits| limits.min_limit)),
            ("gpu_max_power_limit_watts", constraints().map(|limits| limits.max_limit)),
        ] {
            self.properties.number(name, watts(milliwatts));
        }
        self.metric(
            metrics::ENERGY,
            device.total_energy_consumption().ok().and_then(|energy| at_most(MAX_COUNT, energy)),
        );
        let state = device.performance_state().ok().filter(|state| *state != PerformanceState::Unknown);
        self.properties.number("gpu_performance_state", state.map(|state| state.as_c()));
        for fan in 0..device.num_fans().unwrap_or(1).clamp(1, 16) {
            self.ratio(format!("gpu_fan{fan}_speed_ratio"), device.fan_speed(fan).ok());
        }
    }

    fn temperature(&mut self) {
        self.properties.group("Temperature");
        self.metric(metrics::TEMPERATURE, board::temperature(self.device));
        self.counter(metrics::MEMORY_TEMPERATURE);
        for (name, threshold) in [
            ("max", TemperatureThreshold::GpuMax),
            ("slowdown", TemperatureThreshold::Slowdown),
            ("shutdown", TemperatureThreshold::Shutdown),
            ("memory_max", TemperatureThreshold::MemoryMax),
            ("acoustic_min", TemperatureThreshold::AcousticMin),
            ("acoustic", TemperatureThreshold::AcousticCurr),
            ("acoustic_max", TemperatureThreshold::AcousticMax),
            ("gps", TemperatureThreshold::GpsCurr),
        ] {
            let celsius = self
                .device
                .temperature_threshold(threshold)
                .ok()
                .and_then(|limit| at_most(MAX_CELSIUS, limit));
            self.scaled(format!("gpu_{name}_threshold_celsius"), celsius, 1.0);
        }
        // From Ada on, thresholds are signed margins.
        for (name, field) in [
            ("max", NVML_FI_DEV_TEMPERATURE_GPU_MAX_TLIMIT),
            ("slowdown", NVML_FI_DEV_TEMPERATURE_SLOWDOWN_TLIMIT),
            ("shutdown", NVML_FI_DEV_TEMPERATURE_SHUTDOWN_TLIMIT),
            ("memory_max", NVML_FI_DEV_TEMPERATURE_MEM_MAX_TLIMIT),
        ] {
            self.properties
                .number(format!("gpu_{name}_margin_celsius"), self.field(field).map(|margin| margin as i32));
        }
    }

    fn clocks(&mut self) {
        let device = self.device;
        self.properties.group("Clocks");
        for (domain, clock) in [
            ("sm", Clock::SM),
            ("graphics", Clock::Graphics),
            ("memory", Clock::Memory),
            ("video", Clock::Video),
        ] {
            let states = device.supported_performance_states().ok().filter(|states| !states.is_empty());
            let lowest = states
                .unwrap_or(vec![PerformanceState::Zero])
                .into_iter()
                .filter_map(|state| device.min_max_clock_of_pstate(clock, state).ok().map(|(min, _)| min));
            for (which, megahertz) in [
                ("", device.clock_info(clock).ok()),
                ("application_", device.applications_clock(clock).ok()),
                ("default_", device.default_applications_clock(clock).ok()),
                ("min_", lowest.min()),
                ("max_", device.max_clock_info(clock).ok()),
            ] {
                let megahertz = megahertz.and_then(|clock| at_most(MAX_MEGAHERTZ, clock));
                self.scaled(format!("gpu_{which}{domain}_clock_hertz"), megahertz, 1e6);
            }
        }
    }

    fn slowdowns(&mut self) {
        self.properties.group("Clock events");
        let mask = raw::clock_reasons(self.device).and_then(|mask| at_most(1 << 24, mask));
        self.metric(metrics::CLOCK_REASONS, mask);
        self.properties.text("gpu_clock_reasons", mask.map(metrics::reason_names));
        for reason in [
            metrics::POWER_CAP,
            metrics::SYNC_BOOST,
            metrics::SW_THERMAL,
            metrics::HW_THERMAL,
            metrics::POWER_BRAKE,
        ] {
            self.counter(reason);
        }
        for (name, policy, field) in [
            ("power", PerformancePolicy::Power, NVML_FI_DEV_PERF_POLICY_POWER),
            ("thermal", PerformancePolicy::Thermal, NVML_FI_DEV_PERF_POLICY_THERMAL),
            ("sync_boost", PerformancePolicy::SyncBoost, NVML_FI_DEV_PERF_POLICY_SYNC_BOOST),
            ("board_limit", PerformancePolicy::BoardLimit, NVML_FI_DEV_PERF_POLICY_BOARD_LIMIT),
            ("low_utilization", PerformancePolicy::LowUtilization, NVML_FI_DEV_PERF_POLICY_LOW_UTILIZATION),
            ("reliability", PerformancePolicy::Reliability, NVML_FI_DEV_PERF_POLICY_RELIABILITY),
            (
                "application_clocks",
                PerformancePolicy::TotalAppClocks,
                NVML_FI_DEV_PERF_POLICY_TOTAL_APP_CLOCKS,
            ),
            ("base_clocks", PerformancePolicy::TotalBaseClocks, NVML_FI_DEV_PERF_POLICY_TOTAL_BASE_CLOCKS),
        ] {
            let older = || at_most(MAX_COUNT, self.device.violation_status(policy).ok()?.violation_time);
            let nanoseconds = self.field(field).or_else(older);
            self.properties
                .number(format!("gpu_{name}_violation_seconds"), nanoseconds.map(|time| time as f64 / 1e9));
        }
    }

    fn pcie(&mut self) {
        let device = self.device;
        self.properties.group("PCIe");
        self.metric(
            metrics::PCIE_TRANSMIT_RATE,
            device.pcie_throughput(PcieUtilCounter::Send).ok().map(i64::from),
        );
        self.metric(
            metrics::PCIE_RECEIVE_RATE,
            device.pcie_throughput(PcieUtilCounter::Receive).ok().map(i64::from),
        );
        self.counter(metrics::PCIE_REPLAYS);
        self.properties.number("gpu_pcie_generation", device.current_pcie_link_gen().ok());
        self.properties.number("gpu_max_pcie_generation", device.max_pcie_link_gen().ok());
        self.properties.number("gpu_pcie_lanes", device.current_pcie_link_width().ok());
        self.properties.number("gpu_max_pcie_lanes", device.max_pcie_link_width().ok());
    }

    fn nvlink(&mut self) {
        self.properties.group("NVLink");
        self.scaled("gpu_nvlinks", self.field(NVML_FI_DEV_NVLINK_LINK_COUNT), 1.0);
        let speed =
            self.field(NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON).or(self.field(NVML_FI_DEV_NVLINK_GET_SPEED));
        self.scaled("gpu_nvlink_speed_bytes_per_second", speed, 1e6);
        self.counter(metrics::NVLINK_TRANSMIT);
        self.counter(metrics::NVLINK_RECEIVE);
        for (name, field) in [
            ("transmit", NVML_FI_DEV_NVLINK_THROUGHPUT_RAW_TX),
            ("receive", NVML_FI_DEV_NVLINK_THROUGHPUT_RAW_RX),
        ] {
            self.scaled(
                format!("gpu_nvlink_raw_{name}_bytes"),
                raw::field(self.device, (field, ALL_LINKS)),
                1024.0,
            );
        }
        self.counter(metrics::NVLINK_ERRORS);
        self.counter(metrics::NVLINK_CRC_ERRORS);
        let is_counted = recipes::has_old_nvlink_totals(self.device) != Some(false);
        for (name, field) in [
            ("gpu_nvlink_crc_flit_errors", NVML_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL),
            ("gpu_nvlink_crc_data_errors", NVML_FI_DEV_NVLINK_CRC_DATA_ERROR_COUNT_TOTAL),
        ] {
            self.scaled(name, self.field(field).filter(|_| is_counted), 1.0);
        }
        self.counter(metrics::NVLINK_REPLAY_ERRORS);
        self.counter(metrics::NVLINK_RECOVERY_ERRORS);
    }

    fn ecc(&mut self) {
        let device = self.device;
        self.properties.group("ECC");
        let mode = device.is_ecc_enabled().ok();
        self.properties.flag("gpu_ecc_enabled", mode.as_ref().map(|mode| mode.currently_enabled));
        self.properties.flag("gpu_ecc_enabled_after_reset", mode.map(|mode| mode.pending_enabled));
        // The totals are fields 3 to 6. Each span's locations follow in pairs from its first
        // field, and end with an uncorrected count for the convergence barrier unit.
        for (span, counter, first_total, first_location) in [
            ("volatile", EccCounter::Volatile, NVML_FI_DEV_ECC_SBE_VOL_TOTAL, NVML_FI_DEV_ECC_SBE_VOL_L1),
            ("aggregate", EccCounter::Aggregate, NVML_FI_DEV_ECC_SBE_AGG_TOTAL, NVML_FI_DEV_ECC_SBE_AGG_L1),
        ] {
            for (offset, kind, error) in
                [(0, "corrected", MemoryError::Corrected), (1, "uncorrected", MemoryError::Uncorrected)]
            {
                let older = || at_most(MAX_COUNT, device.total_ecc_errors(error, counter).ok()?);
                self.scaled(
                    format!("gpu_{span}_{kind}_errors"),
                    self.field(first_total + offset).or_else(older),
                    1.0,
                );
                for (pair, (name, location)) in (0..).zip(ECC_LOCATIONS) {
                    // An H200 refuses all of these fields, but answers this call for its DRAM.
                    let call =
                        || at_most(MAX_COUNT, device.memory_error_counter(error, counter, location).ok()?);
                    let count = self.field(first_location + 2 * pair + offset).or_else(call);
                    self.scaled(format!("gpu_{span}_{kind}_{name}_errors"), count, 1.0);
                }
            }
            self.scaled(format!("gpu_{span}_uncorrected_cbu_errors"), self.field(first_location + 10), 1.0);
        }
        let snapshot = inventory::settings(device);
        self.counter(metrics::RETIRED_PAGES);
        self.scaled("gpu_single_bit_retired_pages", self.field(NVML_FI_DEV_RETIRED_SBE), 1.0);
        self.scaled("gpu_double_bit_retired_pages", self.field(NVML_FI_DEV_RETIRED_DBE), 1.0);
        self.properties.flag("gpu_page_retirement_pending", snapshot.page_retirement_pending);
        let rows = raw::remapped_rows(device);
        self.counter(metrics::REMAPPED_ROWS);
        let corrected =
            rows.as_ref().map(|rows| rows.corrected.into()).or(self.field(NVML_FI_DEV_REMAPPED_COR));
        self.scaled("gpu_corrected_remapped_rows", corrected, 1.0);
        let uncorrected = rows.map(|rows| rows.uncorrected.into()).or(self.field(NVML_FI_DEV_REMAPPED_UNC));
        self.scaled("gpu_uncorrected_remapped_rows", uncorrected, 1.0);
        self.properties.flag("gpu_row_remap_pending", snapshot.row_remap_pending);
        self.properties.flag("gpu_row_remap_failed", snapshot.row_remap_failed);
    }

    fn video(&mut self) {
        let device = self.device;
        self.properties.group("Video");
        let encoder =
            device.encoder_stats().ok().map(|all| (all.session_count, all.average_fps, all.average_latency));
        let sessions = device.encoder_sessions().unwrap_or_default().into_iter();
        self.video_sessions(
            "encoder",
            encoder,
            sessions.map(|one| (one.session_id, one.average_fps, one.average_latency)),
        );
        let capture =
            device.fbc_stats().ok().map(|all| (all.sessions_count, all.average_fps, all.average_latency));
        let sessions = device.fbc_sessions_info().unwrap_or_default().into_iter();
        self.video_sessions(
            "capture",
            capture,
            sessions.map(|one| (one.session_id, one.average_fps, one.average_latency)),
        );
    }

    /// Each triple is a count or an ID, frames per second, and latency in microseconds.
    fn video_sessions(
        &mut self,
        engine: &str,
        overall: Option<(u32, u32, u32)>,
        sessions: impl Iterator<Item = (u32, u32, u32)>,
    ) {
        self.properties.number(format!("gpu_{engine}_sessions"), overall.map(|(count, ..)| count));
        let each = sessions.map(|session| (format!("{engine}_session{}", session.0), Some(session)));
        for (name, figures) in std::iter::once((engine.to_owned(), overall)).chain(each) {
            self.properties.number(format!("gpu_{name}_frames_per_second"), figures.map(|(_, rate, _)| rate));
            self.properties.number(
                format!("gpu_{name}_latency_seconds"),
                figures.map(|(.., latency)| f64::from(latency) / 1e6),
            );
        }
    }
}
