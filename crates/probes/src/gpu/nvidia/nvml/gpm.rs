//! Profiling metrics from NVML's own performance monitor, on Hopper and newer.

use std::time::{Duration, Instant};

use model::metrics::{self, Metric, Unit, Values};
use nvml_wrapper::Device;
use nvml_wrapper::enums::gpm::GpmMetricId as Id;
use nvml_wrapper::gpm::{GpmSample, gpm_metrics_get};

/// The driver refuses samples that are not more than 100 ms apart.
const MIN_WINDOW: Duration = Duration::from_millis(110);

const METRICS: [(Id, &Metric); 16] = [
    (Id::GraphicsUtil, metrics::GRAPHICS_ACTIVE),
    (Id::SmUtil, metrics::SM_ACTIVE),
    (Id::SmOccupancy, metrics::SM_OCCUPANCY),
    (Id::Fp16Util, metrics::FP16_ACTIVE),
    (Id::Fp32Util, metrics::FP32_ACTIVE),
    (Id::Fp64Util, metrics::FP64_ACTIVE),
    (Id::IntegerUtil, metrics::INTEGER_ACTIVE),
    (Id::AnyTensorUtil, metrics::TENSOR_ACTIVE),
    (Id::HmmaTensorUtil, metrics::HMMA_ACTIVE),
    (Id::ImmaTensorUtil, metrics::IMMA_ACTIVE),
    (Id::DfmaTensorUtil, metrics::DFMA_ACTIVE),
    (Id::DramBwUtil, metrics::DRAM_ACTIVE),
    (Id::PcieTxPerSec, metrics::PCIE_TRANSMIT_RATE),
    (Id::PcieRxPerSec, metrics::PCIE_RECEIVE_RATE),
    (Id::NvlinkTotalTxPerSec, metrics::NVLINK_TRANSMIT_RATE),
    (Id::NvlinkTotalRxPerSec, metrics::NVLINK_RECEIVE_RATE),
];

pub fn is_supported(device: &Device) -> bool {
    // The wrapper calls this symbol unchecked when a sample is dropped.
    device.nvml().lib().nvmlGpmSampleFree.is_ok() && device.gpm_support().unwrap_or(false)
}

/// Consecutive samples of a board or a slice. Two distant ones would not give a true mean.
#[derive(Default)]
pub struct Chain<'nvml> {
    previous: Option<(GpmSample<'nvml>, Instant)>,
    last_window: Values,
}

impl<'nvml> Chain<'nvml> {
    /// The means since the previous sample. A window too short to measure repeats the last.
    pub fn advance(&mut self, board: &Device<'nvml>, gpu_instance: Option<u32>) -> &Values {
        if self.previous.as_ref().is_some_and(|(_, taken)| taken.elapsed() < MIN_WINDOW) {
            return &self.last_window;
        }
        let sample = match gpu_instance {
            Some(instance) => board.gpm_mig_sample(instance),
            None => board.gpm_sample(),
        };
        let earlier =
            std::mem::replace(&mut self.previous, sample.ok().map(|sample| (sample, Instant::now())));
        let results = earlier.zip(self.previous.as_ref()).and_then(|((earlier, _), (later, _))| {
            gpm_metrics_get(board.nvml(), &earlier, later, &METRICS.map(|(id, _)| id)).ok()
        });
        let results = results.into_iter().flatten().zip(METRICS);
        self.last_window = results
            .filter_map(|(result, (_, metric))| Some((metric.id, stored(metric, result.ok()?.value)?)))
            .collect();
        &self.last_window
    }

    /// Keeps the last window from being repeated, because it may be another job's.
    pub fn forget_window(&mut self) {
        self.last_window = Values::default();
    }
}

/// Converts from percent, or from MiB per second, to the metric's stored unit.
fn stored(metric: &Metric, value: f64) -> Option<i64> {
    match metric.unit {
        Unit::Permille => (0.0..=101.0).contains(&value).then(|| (value.min(100.0) * 10.0).round() as i64),
        _ => (0.0..1e8).contains(&value).then(|| (value * 1024.0).round() as i64),
    }
}
