//! The driver's own utilisation samples, about five a second, which catch what readings miss.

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
        let _ = raw::utilization_samples(device, self.cursor, |time, percent| self.add(time, percent));
    }

    fn add(&mut self, time: u64, percent: Option<i64>) {
        self.cursor = self.cursor.max(time);
        if let Some(value) = percent.and_then(permille) {
            self.count += 1;
            self.sum += value;
            self.peak = self.peak.max(value);
        }
    }

    /// Returns the mean and the peak of all that was fetched since the last call.
    pub fn take(&mut self) -> Option<BufferedUtilization> {
        let Self { count, sum, peak, .. } =
            std::mem::replace(self, Self { cursor: self.cursor, ..Self::default() });
        (count > 0)
            .then(|| BufferedUtilization { mean: (sum as f64 / f64::from(count)).round() as i64, peak })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_valid_sample_counts_in_one_reading() {
        let mut buffer = UtilizationBuffer::default();
        for (time, percent) in (1..).zip([Some(100), Some(0), None, Some(101), Some(80), Some(20)]) {
            buffer.add(time, percent);
        }
        assert_eq!(buffer.take().map(|taken| [taken.mean, taken.peak]), Some([500, 1000]));
        assert!(buffer.take().is_none());
        assert_eq!(buffer.cursor, 6);
    }
}
