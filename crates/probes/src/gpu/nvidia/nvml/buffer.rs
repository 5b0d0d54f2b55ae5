//! The driver's own utilisation samples, about six a second, which catch what readings miss.

use nvml_wrapper::Device;

use super::{permille, raw};
use crate::gpu::BufferedUtilization;

#[derive(Default)]
pub struct UtilizationBuffer {
    /// Unix microseconds of the newest entry fetched.
    cursor: u64,
    /// These three are of the entries fetched and not yet taken, in permille.
    count: u32,
    sum: i64,
    peak: i64,
}

impl UtilizationBuffer {
    /// Adds the samples that are new since the last fetch.
    pub fn fetch(&mut self, device: &Device) {
        let _ = raw::utilization_samples(device, self.cursor, |time, percent| {
            self.cursor = self.cursor.max(time);
            if let Some(value) = percent.and_then(permille) {
                self.count += 1;
                self.sum += value;
                self.peak = self.peak.max(value);
            }
        });
    }

    /// Returns the mean and the peak since the last call.
    pub fn take(&mut self, device: &Device) -> Option<BufferedUtilization> {
        self.fetch(device);
        let Self { count, sum, peak, .. } =
            std::mem::replace(self, Self { cursor: self.cursor, ..Self::default() });
        (count > 0)
            .then(|| BufferedUtilization { mean: (sum as f64 / f64::from(count)).round() as i64, peak })
    }
}
