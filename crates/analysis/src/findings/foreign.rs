//! Processes from outside the job on its GPUs.

use model::evidence::ForeignProcesses;
use model::{Finding, JobGpu, Severity, metrics};

use super::{Context, Gpu};

/// Foreign processes that take these shares of a GPU may have slowed the job, or kept it off that GPU.
const CONTENDED_BUSY: f64 = 0.05;
const CONTENDED_MEMORY: f64 = 0.25;

/// Whether foreign processes took so much of the GPU that the job's use of it says little about the
/// job. Where their utilisation is unknown, they count as busy whenever they were present.
pub fn is_contended(gpu: &JobGpu) -> bool {
    gpu.foreign_seconds().is_some_and(|seconds| {
        let presence = seconds / gpu.elapsed_seconds;
        let memory = gpu.figures().mean(metrics::FOREIGN_MEMORY).zip(gpu.identity().memory_total_bytes);
        presence * gpu.figures().mean(metrics::FOREIGN_UTILIZATION).unwrap_or(1.0) >= CONTENDED_BUSY
            || memory.is_some_and(|(used, total)| presence * used / total as f64 >= CONTENDED_MEMORY)
    })
}

/// Whether the job may have worked on a contended GPU, so that its other GPUs waited for that one.
pub fn may_explain_waiting(cx: &Context) -> bool {
    cx.gpus().any(|gpu| is_contended(&gpu) && !cx.is_idle(&gpu))
}

pub fn find(cx: &Context) -> Option<Finding> {
    let gpus: Vec<Gpu> = cx.gpus().filter(|gpu| gpu.foreign_seconds().is_some()).collect();
    let most = |value: fn(&JobGpu) -> Option<f64>| gpus.iter().filter_map(|gpu| value(gpu)).reduce(f64::max);
    let evidence = ForeignProcesses {
        foreign_seconds: most(JobGpu::foreign_seconds)?,
        foreign_busy_ratio: most(|gpu| gpu.figures().mean(metrics::FOREIGN_UTILIZATION)),
        foreign_peak_bytes: most(|gpu| gpu.figures().max(metrics::FOREIGN_MEMORY)),
    };
    let severity = if gpus.iter().any(|gpu| is_contended(gpu)) { Severity::Warning } else { Severity::Note };
    Some(Finding { severity, ..evidence.finding().on(&gpus) })
}
