//! How many errors of each kind sound hardware has. The rates of a GPU's links are DCGM's.

use model::evidence::Burst;
use model::metrics::{self, Metric};
use model::{Advice, Figure, JobGpu, Snapshot};

/// For PCIe generations 1 to 6: what a bit error rate of 1e-12 gives on one lane in a minute.
const REPLAYS_PER_LANE: [f64; 6] = [0.15, 0.3, 0.48, 0.96, 1.92, 3.84];
/// A link that the record does not describe is taken for Gen5 x16.
const USUAL_LINK: (u32, u32) = (5, 16);
const NVLINK_ERRORS_PER_MINUTE: f64 = 100.0 * 60.0;
/// About what the same bit error rate gives on an InfiniBand link.
pub const FABRIC_ERRORS_PER_MINUTE: f64 = 2.0;

/// These XIDs follow other errors, or an ordinary kill, and mean nothing alone.
pub const AFTERMATH_XIDS: [u64; 2] = [45, 154];

pub struct ErrorCounter {
    pub metric: &'static Metric,
    pub noun: &'static str,
    pub kind: ErrorKind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ErrorKind {
    /// Memory that has failed. One is a fault.
    Memory,
    /// Judged by their number, `advice.corrected_errors`.
    CorrectedMemory,
    /// NVLink errors of every kind, judged by their rate.
    Nvlink,
    /// Errors that interrupt a link, or that it could not correct. One is a fault.
    LinkFailure,
    /// Judged by their rate, which depends on the link's speed.
    PcieReplay,
}

pub const ERRORS: [ErrorCounter; 9] = {
    const fn counter(metric: &'static Metric, noun: &'static str, kind: ErrorKind) -> ErrorCounter {
        ErrorCounter { metric, noun, kind }
    }
    [
        counter(metrics::ECC_UNCORRECTED, "uncorrected ECC error", ErrorKind::Memory),
        counter(metrics::RETIRED_PAGES, "retired memory page", ErrorKind::Memory),
        counter(metrics::REMAPPED_ROWS, "remapped memory row", ErrorKind::Memory),
        counter(metrics::ECC_CORRECTED, "corrected ECC error", ErrorKind::CorrectedMemory),
        counter(metrics::NVLINK_ERRORS, "NVLink error", ErrorKind::Nvlink),
        counter(metrics::PCIE_REPLAYS, "PCIe replay", ErrorKind::PcieReplay),
        counter(metrics::NVLINK_REPLAY_ERRORS, "NVLink replay error", ErrorKind::LinkFailure),
        counter(metrics::NVLINK_RECOVERY_ERRORS, "NVLink recovery error", ErrorKind::LinkFailure),
        counter(metrics::XGMI_ERRORS, "uncorrected XGMI error", ErrorKind::LinkFailure),
    ]
};

impl ErrorCounter {
    /// The most that a sound link of this board has in a minute. `None` if the rate is not what counts.
    pub fn tolerated_rate(&self, board: Option<&Snapshot>) -> Option<f64> {
        match self.kind {
            ErrorKind::Nvlink => Some(NVLINK_ERRORS_PER_MINUTE),
            ErrorKind::PcieReplay => {
                let link = board.and_then(|board| board.pcie_generation.zip(board.pcie_lanes));
                let (generation, lanes) = link.unwrap_or(USUAL_LINK);
                let per_lane = REPLAYS_PER_LANE[(generation as usize).clamp(1, REPLAYS_PER_LANE.len()) - 1];
                Some((per_lane * f64::from(lanes)).ceil())
            }
            _ => None,
        }
    }

    /// The worst stretch of a run in which the GPU's link had more of these than a sound one.
    pub fn burst(&self, gpu: &JobGpu, advice: &Advice) -> Option<Burst> {
        let tolerated_rate = self.tolerated_rate(gpu.record.gpu.snapshot())?;
        find_burst(gpu.figures().get(self.metric)?, gpu.elapsed_seconds, tolerated_rate, advice)
    }
}

/// Returns a burst unless so many errors in so long are tolerable. Less than a minute counts as one.
pub fn burst_of(count: f64, seconds: f64, tolerated_rate: f64, advice: &Advice) -> Option<Burst> {
    let rate = count / (seconds / 60.0).max(1.0);
    (count >= f64::from(advice.link_errors.max(1)) && rate > tolerated_rate)
        .then_some(Burst { rate, tolerated_rate })
}

/// Finds the worst burst among a whole run of `seconds` and every stretch of its timeline.
pub fn find_burst(errors: &Figure, seconds: f64, tolerated_rate: f64, advice: &Advice) -> Option<Burst> {
    let total = errors.total.filter(|total| *total >= f64::from(advice.link_errors))?;
    let buckets: Vec<_> = errors.timeline.iter().flat_map(|series| series.buckets()).collect();
    // A run covers only a part of its first and last buckets, so their counts come out too high.
    let estimated: f64 = buckets.iter().map(|(from, to, rate)| rate * (to - from)).sum();
    let scale = (total / estimated).min(1.0);
    let stretches = (0..buckets.len()).flat_map(|first| {
        let start = buckets[first].0;
        buckets[first..].iter().scan(0.0, move |count, (from, to, rate)| {
            *count += rate * (to - from) * scale;
            Some((*count, to - start))
        })
    });
    let candidates = stretches.chain([(total, seconds * errors.coverage)]);
    worst_burst(candidates.filter_map(|(count, seconds)| burst_of(count, seconds, tolerated_rate, advice)))
}

pub fn worst_burst(bursts: impl Iterator<Item = Burst>) -> Option<Burst> {
    bursts.max_by(|a, b| a.rate.total_cmp(&b.rate))
}
