//! Words for what the next run of many jobs should ask for. The margins are those of one job's findings.

use analysis::summary::{GpuNeed, Need, Requests};
use analysis::sums::{MEMORY_HEADROOM, SLOWED_BUSY};
use model::metrics::human::{bytes, percent};

use super::requests::{GIB, TIME_HEADROOM, mem_option, time_option};

/// The options for sbatch. A limit at which a job was killed is doubled. One that sufficed is never raised,
/// because it may be the most that the site allows.
pub fn options(requests: &Requests) -> Vec<String> {
    let option = |need: Need, headroom: f64, word: fn(f64) -> String| {
        let is_lower =
            |enough: &f64| need.limit.is_none_or(|limit| *enough < limit && word(*enough) != word(limit));
        let lower = need.used.map(|used| used * headroom).filter(is_lower);
        need.exceeded
            .map(|exceeded| (2.0 * exceeded).max(need.used.unwrap_or(0.0) * headroom))
            .or(lower)
            .map(word)
    };
    let time = option(requests.seconds, TIME_HEADROOM, time_option);
    time.into_iter().chain(option(requests.memory_bytes, MEMORY_HEADROOM, mem_option)).collect()
}

/// `None` unless half of the GPU's memory would do.
pub fn smaller_gpu(need: GpuNeed, busy_ratio: Option<f64>) -> Option<String> {
    let gibibytes = (MEMORY_HEADROOM * need.peak_bytes / GIB).ceil().max(1.0);
    let caveat = busy_ratio
        .filter(|busy| *busy >= SLOWED_BUSY)
        .map(|busy| format!(" At {} busy, each would probably run slower there.", percent(busy)));
    (2.0 * gibibytes * GIB <= need.total_bytes).then(|| {
        format!(
            "GPU memory peaked at {} of {}, so a {} or a smaller GPU with {gibibytes:.0} GiB would hold each.{}",
            bytes(need.peak_bytes),
            bytes(need.total_bytes),
            crate::vendor::terms(need.vendor).slice,
            caveat.unwrap_or_default()
        )
    })
}
